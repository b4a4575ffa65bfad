"""What a recording does about SIGINT and SIGTERM."""

import signal
from contextlib import AbstractContextManager
from types import FrameType

from harness.system.signals import handling

STOPS = (signal.SIGINT, signal.SIGTERM)


def undisturbed() -> AbstractContextManager[None]:
    """Keep a second Ctrl-C from losing the trace while it is written."""
    return handling(lambda number, frame: None, *STOPS)


def unwinding() -> AbstractContextManager[None]:
    """Make SIGTERM run `finally` blocks, unless the program handles it."""

    def stop(number: int, frame: FrameType | None) -> None:
        raise SystemExit(128 + number)

    fatal = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    return handling(stop, *[signal.SIGTERM] * fatal)
