"""Lets a bisection clean up after itself, however it is told to stop."""

import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

from harness.system.signals import handling

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _unwind(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def unwinding() -> AbstractContextManager[None]:
    """Raise on a signal. By default SIGTERM ends Python without running `finally` blocks."""
    return handling(_unwind, *_STOPS)


def ignored() -> AbstractContextManager[None]:
    """Child processes inherit this, so a second Ctrl-C cannot cut a cleanup short."""
    return handling(signal.SIG_IGN, *_STOPS)


@contextmanager
def deferred() -> Iterator[None]:
    """Finish first. An exception would have `subprocess` kill git, and leave its locks behind."""
    received: list[int] = []
    try:
        with handling(lambda number, _: received.append(number), *_STOPS):
            yield
    finally:
        if received:
            _unwind(received[0], None)
