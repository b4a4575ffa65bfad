"""Starts a script in a process of its own, so that its parent can save the trace after a crash."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType

from harness.system.signals import STOPS, handling

_CHILD = "harness.record.script"


def run(
    command: Sequence[str], raw: Path, torch: bool, device: str | None, watch: Callable[[int], None]
) -> int:
    """Capture a script and its arguments to `raw`. Return its status as a shell would.

    `watch` gets the program's process id, and 0 once it has ended.
    """
    kind = (device or "torch") if torch else "opencl"
    with subprocess.Popen([sys.executable, "-P", "-m", _CHILD, raw, kind, *command]) as child:
        watch(child.pid)

        def forward(number: int, frame: FrameType | None) -> None:
            # A terminal sends Ctrl-C to the child as well.
            if number != signal.SIGINT or not _in_foreground():
                child.send_signal(number)

        with handling(forward, *STOPS):
            status = child.wait()
            watch(0)
    return status if status >= 0 else 128 - status


def _in_foreground() -> bool:
    with suppress(OSError, AttributeError):  # no terminal, or no process groups
        return os.tcgetpgrp(0) == os.getpgrp()
    return False
