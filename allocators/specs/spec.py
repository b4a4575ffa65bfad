"""A policy as it was typed, parsed once."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from allocators.errors import InputError


@dataclass(frozen=True)
class Spec:
    """Parsing loads nothing, so any process may hold a spec."""

    typed: str
    """What rows call the policy."""
    name: str
    """A registered name, or the class within `source`."""
    source: str | None = None
    """The file or module before `::`."""
    settings: tuple[str, ...] = ()
    """Each as `key=value`."""
    factory: Callable[..., Any] | None = None
    """The class itself, where the caller gave that and no text."""

    @classmethod
    def parse(cls, spec: "SpecLike") -> "Spec":
        if isinstance(spec, Spec):
            return spec
        if isinstance(spec, str):
            source, separator, rest = spec.strip().rpartition("::")
            name, _, settings = rest.partition(":")
            return cls(spec, name.strip(), source if separator else None, split_settings(settings))
        if not callable(spec):
            raise InputError(f"{spec!r:.60} is not a policy; give one spec, or one class")
        name = str(getattr(getattr(spec, "func", spec), "__name__", spec))
        bound = ",".join(f"{key}={value}" for key, value in getattr(spec, "keywords", {}).items())
        return cls(f"{name}:{bound}" if bound else name, name, factory=spec)

    def __str__(self) -> str:
        return self.typed

    @property
    def target(self) -> str:
        """The spec without its settings."""
        return self.name if self.source is None else f"{self.source}::{self.name}"

    @property
    def fixed(self) -> set[str]:
        """The parameters that it gives a value."""
        typed = {setting.partition("=")[0].strip() for setting in self.settings}
        return typed | set(getattr(self.factory, "keywords", ()))

    @property
    def file(self) -> Path | None:
        if self.source is None or not self.source.endswith(".py"):
            return None
        return Path(os.path.expanduser(self.source))  # noqa: PTH111  (Path's raises for an unknown user)

    def with_settings(self, more: Iterable[str]) -> Self:
        settings = (*self.settings, *more)
        if settings == self.settings:
            return self
        bound = [f"{key}={value}" for key, value in getattr(self.factory, "keywords", {}).items()]
        typed = f"{self.target}:{','.join([*bound, *settings])}"
        return replace(self, typed=typed, settings=settings)

    def found_from(self, folder: Path) -> Self:
        """With its file looked for from a folder. Rows still show it as typed."""
        if self.file is None:
            return self
        return replace(self, source=str(folder.absolute() / self.file))

    def with_file(self, file: str) -> Self:
        """As if typed with another path. Only a spec that has a `file` can be."""
        assert self.source is not None
        rest = self.typed.strip()[self.typed.strip().rindex("::") :]
        return replace(self, typed=file + rest, source=file)

    def relative_to(self, folder: Path) -> Self:
        """As it would be typed in another folder."""
        if self.file is None:
            return self
        path = self.file.parent.resolve() / self.file.name
        return self.with_file(Path(os.path.relpath(path, folder.resolve())).as_posix())


SpecLike = str | Callable[..., Any] | Spec
"""A spec's text, a policy's class, or a `functools.partial` of one."""


def split_settings(settings: str) -> tuple[str, ...]:
    """Each `key=value`. A comma within `[...]` belongs to its value."""
    return tuple(part.strip() for part in re.split(r",(?![^\[]*\])", settings) if part.strip())
