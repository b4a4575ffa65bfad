"""PyTorch records itself: with its profiler on the CPU, and its memory history on CUDA."""

import importlib
import importlib.util
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from allocators.errors import InputError
from harness.system.signals import undisturbed


def check(device: str | None) -> None:
    """Refuse what cannot be recorded, without the seconds that importing torch takes."""
    if device is not None and not re.fullmatch(r"cpu|cuda(:[0-9]+)?", device):
        raise InputError(f"cannot record PyTorch on {device!r}; use cpu, cuda or cuda:N")
    if importlib.util.find_spec("torch") is None:
        raise InputError("PyTorch is not installed beside allocbench; run: pip install torch")


@contextmanager
def capture(path: Path, device: str | None) -> Iterator[None]:
    """Write a profiler trace or a snapshot when the block ends."""
    torch: Any = importlib.import_module("torch")
    if device == "cpu" or (device is None and not torch.cuda.is_available()):
        activities = [torch.profiler.ProfilerActivity.CPU]
        profiler = torch.profiler.profile(activities=activities, profile_memory=True)
        profiler.start()
        try:
            yield
        finally:
            with undisturbed():
                profiler.stop()
                profiler.export_chrome_trace(str(path))
    elif torch.cuda.is_available():
        memory = torch.cuda.memory
        memory._record_memory_history("all", context="alloc", stacks="python")
        try:
            yield
        finally:
            with undisturbed():
                try:
                    memory._dump_snapshot(str(path))
                finally:
                    memory._record_memory_history(None)
    else:
        raise InputError(f"cannot record on {device}: PyTorch finds no CUDA device; use cpu")
