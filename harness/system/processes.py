"""Child processes: ending one with all that it started, and telling how one ended."""

import os
import signal
import subprocess
from contextlib import suppress
from typing import Any


def kill_group(process: "subprocess.Popen[Any]") -> None:
    """End a child that was started with `process_group=0`, and whatever it started."""
    with suppress(ProcessLookupError, PermissionError, AttributeError):  # Windows has no groups
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()


def obituary(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
