"""A recording from start to finish: check the output, capture to a raw file, convert that."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from allocators.errors import InputError
from harness.formats import save, writer_for
from harness.loading import load
from harness.record import journal, opencl, pytorch
from harness.system.files import check_folder
from harness.system.signals import undisturbed, unwinding

log = logging.getLogger("allocbench")


class RecordingSession:
    """Its raw file lies beside the output, and is a trace in itself if a crash leaves it there."""

    def __init__(
        self, path: str | os.PathLike[str], torch: bool = False, device: str | None = None
    ) -> None:
        self._name = name = os.fspath(path)
        self._path = Path(name).absolute()  # the program may change directory
        self._torch, self._device = torch, device
        writer_for(name)
        if torch:
            pytorch.check(device)
        self.raw = self._path.with_name(f"allocbench-{secrets.token_hex(4)}.partial")
        check_folder(self._path.parent)
        try:
            if self._path.exists() and not self._path.is_file():
                raise InputError(f"cannot write {name}: it is not a regular file; name another")
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write {name}: {error.strerror}; name another") from None

    def finish(self, failed: bool) -> int:
        """Write the trace and count its allocations. A failed program's own error comes first."""
        try:
            with undisturbed():
                return self._convert()
        except InputError as error:
            if not failed:
                raise
            log.warning("%s", error)
            return 0

    def _convert(self) -> int:
        written = self.raw.stat().st_size if self.raw.exists() else 0
        if written <= len(journal.HEADER):
            self.raw.unlink(missing_ok=True)
            reason = (
                "PyTorch handed over no events; let the program end in Python, not in a crash"
                if self._torch
                else "pyopencl allocated nothing; for a PyTorch program use --torch"
            )
            raise InputError(f"{self._name} was not written: {reason}")
        index = (self._device or "").partition(":")[2]
        trace = load(f"{self.raw}@{self._device}" if index else self.raw)
        save(trace, self._path)
        self.raw.unlink()
        return len(trace)


def record_opencl(path: str | os.PathLike[str]) -> AbstractContextManager[None]:
    """Record pyopencl's allocations in a `with` block, and write them however it ends."""
    recording = RecordingSession(path)
    return _recorded(recording, opencl.capture(recording.raw))


def record_torch(
    path: str | os.PathLike[str], device: object = None
) -> AbstractContextManager[None]:
    """Record PyTorch's allocations in a `with` block, and write them however it ends.

    `device` is `cpu`, `cuda`, `cuda:N` or a `torch.device`; by default CUDA if there is one.
    """
    name = None if device is None else str(device)
    recording = RecordingSession(path, torch=True, device=name)
    return _recorded(recording, pytorch.capture(recording.raw, name))


@contextmanager
def _recorded(recording: RecordingSession, capture: AbstractContextManager[None]) -> Iterator[None]:
    started, failed = False, True
    try:
        with unwinding(), capture:
            started = True
            yield
        failed = False
    finally:
        if started:
            recording.finish(failed)
