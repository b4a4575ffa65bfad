"""Call stacks, and which of their frames is the user's own."""

import functools
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

from allocators.lifetimes import Codes

_LIBRARY = re.compile(
    r"(^|[/\\])(torch|site-packages|dist-packages|[lL]ib([/\\]python3[.\d]*t?))[/\\]"
)
_GENERATED = re.compile(r"(^|[/\\])(torchinductor_[^/\\]*|torch_compile_debug)[/\\]")
_TYPED = ("<ipython-input-", "<python-input-", "<stdin>")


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
    if file.startswith(_TYPED):
        return True
    if not file.endswith(".py") or _LIBRARY.search(file) or _GENERATED.search(file):
        return False
    # The profiler gives a path from its folder on `sys.path`, such as `threading.py`.
    return re.split(r"[/\\]", file)[0].removesuffix(".py") not in sys.stdlib_module_names
