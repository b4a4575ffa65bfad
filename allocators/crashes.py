"""How a policy's crash is told."""

import traceback
from pathlib import Path

from allocators.errors import shortened

_ROOT = Path(__file__).parent.parent
_OURS = (str(_ROOT / "allocators"), str(_ROOT / "harness"), "<")


class BrokenPolicy(Exception):
    """A policy exists but cannot be loaded. That costs its rows, not the run."""

    @property
    def crash(self) -> str:
        """What tells this crash from others."""
        return str(self)


def crash_site(error: BaseException) -> str:
    """An exception's type, with the innermost place outside this project if there is one."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(_OURS):
            return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    return type(error).__name__


def describe_crash(error: BaseException) -> str:
    return f"{crash_site(error)}: {message_of(error)}".removesuffix(": ")


def message_of(error: BaseException) -> str:
    try:
        return shortened(" ".join(str(error).split()))
    except Exception:  # a policy's own exception class may be broken too
        return ""
