"""The child for a Python script: it runs that as `__main__`, and captures its allocations."""

import atexit
import builtins
import os
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import FrameType, ModuleType

from allocators.errors import InputError
from harness.record import opencl, pytorch
from harness.record.alarm import Alarm
from harness.system.signals import unwinding

_ECHO_SECONDS = 0.25


def _interrupt_once() -> None:
    """A SIGINT sent to the whole process group arrives twice: directly, and forwarded."""
    last = -_ECHO_SECONDS

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal last
        if time.monotonic() - last >= _ECHO_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)


def _main(raw: str, kind: str, script: str, *arguments: str) -> None:
    # Ending at exit takes in the script's threads and its own exit handlers.
    stack, process = ExitStack(), os.getpid()
    atexit.register(lambda: stack.close() if os.getpid() == process else None)
    _interrupt_once()
    lost = Alarm(Path(raw)).sound
    if kind == "opencl":
        stack.enter_context(opencl.capture(Path(raw), lost))
    else:
        stack.enter_context(unwinding())
        try:
            stack.enter_context(pytorch.capture(Path(raw), None if kind == "torch" else kind, lost))
        except InputError as error:
            sys.exit(str(error))

    # runpy would drop the script's globals, and so record frees that the program never made.
    path, module = Path(script).absolute(), ModuleType("__main__")
    vars(module).update(__file__=str(path), __builtins__=builtins)
    sys.modules["__main__"], sys.argv = module, [script, *arguments]
    sys.path.insert(0, str(path.resolve().parent))
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


if __name__ == "__main__":
    _main(*sys.argv[1:])
