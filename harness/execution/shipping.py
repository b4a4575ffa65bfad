"""Carries a user's policy to a machine that does not have its files."""

import sys
from pathlib import Path
from typing import NamedTuple

from allocators.registry import BUILT_IN, Spec, split_spec


class Parcel(NamedTuple):
    spec: Spec
    """As it reads from the folder that holds the `files`."""
    files: tuple[tuple[str, bytes], ...] = ()

    def unpack(self, folder: Path) -> None:
        for name, source in self.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(source)


def pack(spec: Spec) -> Parcel:
    """A policy that has been resolved, with the imported modules that lie beside or below it."""
    if not isinstance(spec, str) or "::" not in (name := split_spec(spec)[0]) or name in BUILT_IN:
        return Parcel(spec)
    source = name.rpartition("::")[0]
    root, paths = Path.cwd(), []
    if source.endswith(".py"):
        path = Path(source).expanduser().resolve()
        root, paths, spec = path.parent, [path], path.name + spec.strip().removeprefix(source)
    for module_name, module in list(sys.modules.items()):
        # Found from `root` under its own name, which nothing installed is.
        stem = root.joinpath(*module_name.split("."))
        file = getattr(module, "__dict__", {}).get("__file__")
        if file in (f"{stem}.py", str(stem / "__init__.py")) and not _ours(module_name):
            paths.append(Path(file))
    return Parcel(spec, tuple((p.relative_to(root).as_posix(), p.read_bytes()) for p in paths))


def _ours(module_name: str) -> bool:
    return module_name.partition(".")[0] in ("allocators", "harness")
