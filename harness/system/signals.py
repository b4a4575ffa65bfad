"""Signal handlers that last for a block."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

Handler = Callable[[int, FrameType | None], object] | int


@contextmanager
def handling(handler: Handler, *numbers: int) -> Iterator[None]:
    """Handle signals for the length of a block. Only the main thread can.

    One that is ignored, as under nohup, stays ignored.
    """
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                previous = signal.getsignal(number)
                if previous not in (None, signal.SIG_IGN):
                    signal.signal(number, handler)
                    stack.callback(_restore, number, handler, previous)
        yield


def _restore(number: int, ours: object, previous: Any) -> None:
    if signal.getsignal(number) is ours:
        signal.signal(number, previous)
