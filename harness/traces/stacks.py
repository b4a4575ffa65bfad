"""Call stacks, and which of their frames is the user's own."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from allocators.lifetimes import Codes

_LIBRARY = re.compile(
    r"(^|[/\\])(torch|site-packages|dist-packages|[lL]ib([/\\]python3[.\d]*t?))[/\\]"
)


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


Stack = tuple[Frame, ...]
"""Innermost first. It is empty where it is unknown."""


class Stacks(NamedTuple):
    """Stacks that rows share: each row's index into `values`."""

    codes: Codes
    values: Sequence[Stack]


def own_frame(stack: Stack) -> Frame | None:
    """The innermost frame of Python outside PyTorch, installed packages and Python's own."""
    return next((frame for frame in stack if _is_own(frame.file)), None)


@functools.lru_cache(1 << 12)
def _is_own(file: str) -> bool:
    return file.endswith(".py") and not _LIBRARY.search(file)
