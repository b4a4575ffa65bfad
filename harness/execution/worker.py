"""A child process that runs jobs, so that a crash in a driver or a policy costs one row.

It is a plain subprocess. `multiprocessing` would either fork a live OpenCL driver, or import
the user's main script a second time.
"""

import functools
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from allocators.errors import InputError
from allocators.registry import Spec, resolve
from allocators.specs.plugins import describe_crash
from harness.devices import open_device
from harness.engine.job import Job, Settings, failed, name_of, run_job
from harness.engine.result import Result
from harness.traces.trace import Trace

T = TypeVar("T")

# The parent's import path comes first, so that the child loads the same code.
_BOOT = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class WorkerFailed(Exception):
    """The child died, or could not do what was asked."""


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not 0 < timeout < math.inf:
        raise InputError(
            f"timeout: {timeout:g} is no time limit; give a positive number of seconds"
        )


class Worker:
    """Starts its child on first use, and again after a crash. Each trace is sent once."""

    def __init__(self, keep_traces: bool = False) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._sent: dict[Trace, int] = {}
        self._keep_traces = keep_traces
        self._dismissed = False

    def device_name(self, device: str) -> str:
        return self._call(None, _device_name, device)

    def check_spec(self, spec: str, timeout: float | None) -> None:
        """Raise `InputError` for a bad spec, without importing its module here."""
        self.device_name("sim")  # so that the child's start does not count against the timeout
        self._call(timeout, _check_spec, spec, Path.cwd())

    def row(self, job: Job, timeout: float | None = None, folder: Path | None = None) -> Result:
        """Run a job on a named device, from `folder` or ours. A crash or a hang is an `error`."""
        trace, spec, device, settings = job
        timeout = None if settings.patient else timeout
        try:
            if trace not in self._sent:
                number = len(self._sent) * self._keep_traces
                self._call(None, _keep_trace, number, trace)
                self._sent = (self._sent if self._keep_traces else {}) | {trace: number}
            place = folder or Path.cwd()
            return self._call(timeout, _run, self._sent[trace], spec, device, settings, place)
        except WorkerFailed as error:
            return failed(trace, spec, str(device), "error", str(error))

    def _call(self, timeout: float | None, function: Callable[..., T], *arguments: object) -> T:
        import cloudpickle  # unlike pickle, it can send a class defined in a script or notebook

        try:
            message = cloudpickle.dumps((function, arguments))
        except Exception as error:
            raise WorkerFailed(f"cannot send the policy to a child process: {error}") from None
        if self._process is None:
            command = [sys.executable, "-P", "-c", _BOOT, *sys.path]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process, late = self._process, threading.Event()
        assert process.stdin is not None
        assert process.stdout is not None
        if self._dismissed:
            process.kill()
        alarm = threading.Timer(min(timeout or 0, threading.TIMEOUT_MAX), _stop, (process, late))
        if timeout:
            alarm.start()
        try:
            pickle.dump(message, process.stdin)
            process.stdin.flush()
            value: T | Exception = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            alarm.cancel()
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=5)
            self.close()
            if late.is_set():
                raise WorkerFailed(f"stopped after {timeout:g} s; see --timeout") from None
            raise WorkerFailed(_obituary(process.returncode)) from None
        finally:
            alarm.cancel()
        if timeout:
            alarm.join()
        if late.is_set():  # the answer came just in time, but the child is gone
            self.close()
        if isinstance(value, Exception):
            raise value
        return value

    def dismiss(self) -> None:
        """End the child, and any that comes after it. Another thread may call this."""
        self._dismissed = True
        if process := self._process:
            process.kill()
            process.wait()

    def close(self) -> None:
        process, self._process, self._sent = self._process, None, {}
        if process is not None:
            process.kill()
            with suppress(OSError), process:
                pass


class Workers:
    """A worker for each thread that asks."""

    def __init__(self) -> None:
        self._by_thread: dict[int, Worker] = {}
        self._closed = False

    def mine(self) -> Worker:
        worker = self._by_thread.setdefault(threading.get_ident(), Worker(keep_traces=True))
        if self._closed:
            worker.dismiss()
        return worker

    def close(self) -> None:
        self._closed = True
        for worker in list(self._by_thread.values()):
            worker.dismiss()


def _stop(process: "subprocess.Popen[bytes]", late: threading.Event) -> None:
    late.set()
    process.kill()


def _obituary(status: int) -> str:
    how = f"exited with status {status}"
    if status < 0:
        how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"the replay process {how}; the policy or the driver crashed"


_open = functools.cache(open_device)
_traces: dict[int, Trace] = {}


def _device_name(device: str) -> str:
    return name_of(_open(device))


def _check_spec(spec: str, folder: Path) -> None:
    os.chdir(folder)
    resolve(spec)


def _keep_trace(number: int, trace: Trace) -> None:
    _traces[number] = trace


def _run(number: int, spec: Spec, device: str, settings: Settings, folder: Path) -> Result:
    os.chdir(folder)
    return run_job(_traces[number], spec, _open(device), settings)


def _outlive_nobody(parent: int) -> None:
    """A policy that hangs would never notice the closed pipe of a parent that was killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def serve() -> None:
    """The child's side: answer calls until the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends us
    threading.Thread(target=_outlive_nobody, args=(os.getppid(),), daemon=True).start()
    # Whatever a policy or a driver reads or prints must not touch the conversation.
    calls, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    # A policy's fork must not hold the pipes open, or the parent would never see us die.
    for pipe in (calls, answers):
        os.register_at_fork(after_in_child=functools.partial(os.dup2, nothing, pipe.fileno()))
    with suppress(EOFError, BrokenPipeError):
        while True:
            message = pickle.load(calls)
            value: Any
            try:
                function, arguments = pickle.loads(message)
                value = function(*arguments)
            except InputError as error:
                value = error
            except Exception as error:
                value = WorkerFailed(describe_crash(error))
            pickle.dump(value, answers)
            answers.flush()
