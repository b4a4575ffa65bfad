"""The ways to record a program, and the choice among them."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from allocators.errors import InputError
from harness.record import pytorch
from harness.record.launch import Launch
from harness.record.layer.recorder import LayerRecorder
from harness.record.program import Program


class Recorder(Protocol):
    """Serves one recording."""

    @property
    def journals(self) -> bool:
        """Whether the raw file is an event CSV that grows row by row."""

    @property
    def device(self) -> str | None:
        """The device to read, if the raw file may hold several."""

    def launch(self, command: Sequence[str], raw: Path) -> Launch:
        """How to start the command so that it captures to `raw`."""

    def review(self, raw: Path) -> str:
        """After the program: warn of what was left out, and give any reason that `raw` is unfit."""

    def why_empty(self) -> str: ...


class PyopenclRecorder:
    journals = True
    device = None

    def launch(self, command: Sequence[str], raw: Path) -> Launch:
        return _in_python("opencl", command, raw)

    def review(self, raw: Path) -> str:
        return ""

    def why_empty(self) -> str:
        return "pyopencl allocated nothing; for a PyTorch program use --torch"


class TorchRecorder:
    journals = False

    def __init__(self, device: str | None) -> None:
        pytorch.check(device)
        self.device = device

    def launch(self, command: Sequence[str], raw: Path) -> Launch:
        return _in_python(self.device or "torch", command, raw)

    def review(self, raw: Path) -> str:
        return ""

    def why_empty(self) -> str:
        return "PyTorch handed over no events; let the program end in Python, not in a crash"


def _in_python(kind: str, command: Sequence[str], raw: Path) -> Launch:
    return Launch([sys.executable, "-P", "-m", "harness.record.script", str(raw), kind, *command])


def choose(program: Program, torch: bool = False, device: str | None = None) -> Recorder:
    if device is not None and not torch:
        raise InputError("--device chooses among PyTorch's devices; add --torch, or leave it out")
    if program.is_python:
        return TorchRecorder(device) if torch else PyopenclRecorder()
    if torch:
        raise InputError(
            f"{program.path} is not a Python file; with --torch name the script, without `python`"
        )
    return LayerRecorder()
