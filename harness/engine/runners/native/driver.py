"""Runs driver.c in a process of its own. The layouts here are those of that file."""

import ctypes
import enum
import mmap
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from allocators.api import Request
from allocators.native import abi, compiler
from allocators.native.adapter import Library
from harness.engine.conditions import Conditions
from harness.system.processes import wait_for
from harness.traces.trace import Trace

STALL_SECONDS = 60.0
"""Without a timeout, a call that takes half as long may be, and one this long is, a hang."""

_SOURCE = Path(__file__).with_name("driver.c")
_MOST_PRINTED = 1 << 16

PLACEMENT = np.dtype([(name, np.uint64) for name in ("block", "offset", "nbytes", "cookie")])
BLOCK = np.dtype(
    [(name, np.int64) for name in ("nbytes", "made", "released", "host")]
    + [(name, np.uint32) for name in ("scope", "width", "height", "format")]
)


class Stage(enum.IntEnum):
    STARTING = 0
    LOADING = 1
    CREATING = 2
    SERVING = 3
    DESTROYING = 4
    FINISHED = 5


class Fault(enum.IntEnum):
    NONE = 0
    CANNOT_LOAD = 1
    LACKS_SYMBOL = 2
    WRONG_ABI = 3
    INCOMPLETE = 4
    NO_ROOM = 5


class DriverReport(ctypes.Structure):
    _fields_ = (
        *(
            (name, ctypes.c_int64)
            for name in ("stage", "fault", "abi", "number", "event", "status")
        ),
        *((name, ctypes.c_uint64) for name in ("refusal", "refused_bytes", "refused_at")),
        *((name, ctypes.c_int64) for name in ("blocks", "frees", "peak_bytes", "peak_event")),
        *((name, ctypes.c_int64) for name in ("bad_free_event", "bad_free_block", "ns")),
        ("reason", ctypes.c_char * (abi.MOST_REASON + 1)),
    )


@dataclass(frozen=True, eq=False)
class DriverRun:
    report: DriverReport
    returncode: int | None
    """None if it stalled or outlasted the timeout, and was stopped."""
    last_words: str
    """The last line that the policy printed, such as that of a failed assertion."""
    words: abi.Vocabulary
    placements: NDArray[Any] | None
    blocks: NDArray[Any] | None
    """Both are None if the first pass did not come to an end."""


def executable() -> Path:
    return compiler.build(_SOURCE, ["-ldl"], ours=True).path


def largest_alignment(trace: Trace) -> int:
    return max((form.alignment for form in trace.lifetimes.forms), default=1)


def drive(
    trace: Trace, library: Library, conditions: Conditions, sample_seconds: float
) -> DriverRun:
    """The files have no names, so a kill leaves none behind."""
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(4)]
        given, output, told, printed = files
        words = _write_job(given, trace, conditions.capacity, sample_seconds)
        told.truncate(ctypes.sizeof(DriverReport))
        shared = stack.enter_context(mmap.mmap(told.fileno(), 0))
        descriptors = [file.fileno() for file in (given, output, told)]
        command = [str(executable()), str(library.path), library.params, *map(str, descriptors)]
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=printed, stderr=printed, pass_fds=descriptors
        ) as process:
            try:
                returncode = _wait(process, shared, conditions.timeout)
            finally:
                process.kill()
        report = DriverReport.from_buffer_copy(shared)
        placements, blocks = _read_log(output, len(trace), report.blocks)
        return DriverRun(report, returncode, _pass_on(printed), words, placements, blocks)


def _write_job(
    file: IO[bytes], trace: Trace, capacity: int | None, sample_seconds: float
) -> abi.Vocabulary:
    table, words = trace.lifetimes, abi.Vocabulary()
    forms = [words.encode(Request(0, **form._asdict())) for form in table.forms]
    texels = {form.format: form.texel for form in forms if form.width}
    counts = len(trace), len(trace.events), len(forms), len(words.scopes.values), len(texels)
    limit = abi.NO_LIMIT if capacity is None else capacity
    job = *counts, limit, largest_alignment(trace), round(sample_seconds * 1e9)
    file.write(np.array(job, np.uint64).data)
    file.write(b"".join(map(bytes, forms)))
    file.write(np.array(list(texels.values()), np.uint64).data)
    for column, kind in (
        (table.nbytes, np.int64),
        (table.form, np.int32),
        (trace.events.row, np.int32),
        (trace.events.kind, np.int8),
    ):
        file.write(np.ascontiguousarray(column, kind).data)
    file.flush()
    return words


def _wait(
    process: "subprocess.Popen[bytes]", shared: mmap.mmap, timeout: float | None
) -> int | None:
    if timeout:
        with suppress(subprocess.TimeoutExpired):
            return wait_for(process, min(timeout, threading.TIMEOUT_MAX))
        return None
    seen = None
    while (now := shared[: DriverReport.status.offset]) != seen:
        seen = now
        with suppress(subprocess.TimeoutExpired):
            return wait_for(process, STALL_SECONDS / 2)
    return None


def _read_log(file: IO[bytes], rows: int, count: int) -> tuple[Any, Any]:
    if file.seek(0, 2) != rows * PLACEMENT.itemsize + count * BLOCK.itemsize:
        return None, None
    file.seek(0)
    return np.fromfile(file, PLACEMENT, rows), np.fromfile(file, BLOCK, count)


def _pass_on(printed: IO[bytes]) -> str:
    """Send the end of what the policy printed to standard error, and return its last line."""
    printed.seek(max(printed.seek(0, 2) - _MOST_PRINTED, 0))
    text = printed.read().decode(errors="replace")
    sys.stderr.write(text)
    return " ".join(text.strip().rpartition("\n")[2].split())
