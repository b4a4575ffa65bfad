"""Runs a script in a process of its own, so that its parent can save the trace after any crash."""

import atexit
import builtins
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from types import FrameType, ModuleType

from allocators.errors import InputError
from harness.record import opencl, pytorch
from harness.system.signals import STOPS, handling, unwinding

_ECHO_SECONDS = 0.25


def run(command: Sequence[str], raw: Path, torch: bool, device: str | None) -> int:
    """Capture a script and its arguments to `raw`. Return its status as a shell would."""
    kind = (device or "torch") if torch else "opencl"
    with subprocess.Popen([sys.executable, "-P", "-m", __name__, raw, kind, *command]) as child:

        def forward(number: int, frame: FrameType | None) -> None:
            # A terminal sends Ctrl-C to the child as well.
            if number != signal.SIGINT or not _in_foreground():
                child.send_signal(number)

        with handling(forward, *STOPS):
            status = child.wait()
    return status if status >= 0 else 128 - status


def _in_foreground() -> bool:
    with suppress(OSError, AttributeError):  # no terminal, or no process groups
        return os.tcgetpgrp(0) == os.getpgrp()
    return False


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
    if kind == "opencl":
        stack.enter_context(opencl.capture(Path(raw)))
    else:
        stack.enter_context(unwinding())
        try:
            stack.enter_context(pytorch.capture(Path(raw), None if kind == "torch" else kind))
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
