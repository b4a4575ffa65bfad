"""PyTorch records itself: with its profiler on the CPU, and its memory history on CUDA."""

import importlib
import importlib.util
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from allocators.errors import InputError
from harness.formats.logs.json_guard import GuardedJson
from harness.record.alarm import reason_of
from harness.system.signals import undisturbed

_PROBE_BYTES = 1 << 16


def check(device: str | None) -> None:
    """Refuse what cannot be recorded, without the seconds that importing torch takes."""
    if device is not None and not re.fullmatch(r"cpu|cuda(:[0-9]+)?", device):
        raise InputError(f"cannot record PyTorch on {device!r}; use cpu, cuda or cuda:N")
    if importlib.util.find_spec("torch") is None:
        raise InputError("PyTorch is not installed beside allocbench; run: pip install torch")


@contextmanager
def capture(path: Path, device: str | None, lost: Callable[[str], None]) -> Iterator[None]:
    """Write a profiler trace or a snapshot when the block ends, or give `lost` the reason."""
    torch: Any = importlib.import_module("torch")
    if device == "cpu" or (device is None and not torch.cuda.is_available()):
        activities = [torch.profiler.ProfilerActivity.CPU]
        profiler = torch.profiler.profile(activities=activities, profile_memory=True)
        profiler.start()
        try:
            yield
        finally:
            with _handing_over(lost):
                profiler.stop()
                profiler.export_chrome_trace(str(path))
                _check_export(path, lost)
    elif torch.cuda.is_available():
        memory = torch.cuda.memory
        memory._record_memory_history("all", context="alloc", stacks="python")
        try:
            yield
        finally:
            with _handing_over(lost):
                try:
                    memory._dump_snapshot(str(path))
                finally:
                    memory._record_memory_history(None)
    else:
        raise InputError(f"cannot record on {device}: PyTorch finds no CUDA device; use cpu")


@contextmanager
def _handing_over(lost: Callable[[str], None]) -> Iterator[None]:
    with undisturbed():
        try:
            yield
        except Exception as error:
            lost(reason_of(error))


def _check_export(path: Path, lost: Callable[[str], None]) -> None:
    """The profiler does not raise when its writes fail, and its reader accepts a cut-off file."""
    unfinished = Path(f"{path}.tmp")  # the profiler renames this once it is whole
    if unfinished.exists():
        unfinished.replace(path)
    if path.exists() and _is_json(path):
        return
    with path.open("ab", buffering=0) as file:  # if there is still no room, this raises the reason
        size = file.tell()
        try:
            for _ in range(2):  # the first may only be cut short
                file.write(b" " * _PROBE_BYTES)
        finally:
            os.truncate(path, size)
    lost("PyTorch's profile is cut off or damaged")


def _is_json(path: Path) -> bool:
    import ijson

    with path.open(encoding="utf-8", errors="replace", newline="") as text:
        try:
            for _ in ijson.basic_parse(GuardedJson(text)):
                pass
        except (ijson.JSONError, ValueError, ArithmeticError):
            return False
    return True
