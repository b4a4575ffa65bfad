"""Finds the program that a user names, and tells a Python script from any other executable."""

import ast
import os
import re
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path

from allocators.errors import InputError

_HEAD_BYTES = 1024
_PYTHON = re.compile(rb"#!.*\b(python|pypy)[^/\n]*$", re.MULTILINE)
_SHELL = re.compile(rb"#!.*[/ ](a|ba|c|da|fi|k|tc|z)?sh(\s|$)")
# pip writes such a file for a long path: its shell only starts Python on the file itself.
_SHELL_THAT_IS_PYTHON = re.compile(rb"#!.*\n(#.*\n)*('''|\"\"\"|\"exec\")")


@dataclass(frozen=True)
class Program:
    path: str
    is_python: bool


def find(name: str) -> Program:
    """A file of that name comes before a program on the PATH."""
    path = name if os.access(name, os.F_OK) and Path(name).is_file() else shutil.which(name)
    if path is None:
        raise InputError(
            f"{name}: no such script or program; name a Python file, an executable, "
            "or a program on the PATH"
        )
    if _is_python(Path(path)):
        return Program(path, is_python=True)
    if not os.access(path, os.X_OK):
        raise InputError(f"{path} is not Python, and cannot be executed; run: chmod +x {path}")
    return Program(str(Path(path).absolute()), is_python=False)


def _is_python(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; make it readable") from None
    if path.suffix == ".py":
        return True
    if not head.startswith(b"#!"):
        return b"\0" not in head and path.suffix != ".sh"
    if _PYTHON.match(head):
        return True
    if _SHELL.match(head) and not _SHELL_THAT_IS_PYTHON.match(head):
        return False
    return _parses(path)  # a launcher such as `uv run`, or another language


def _parses(path: Path) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return False
    return True
