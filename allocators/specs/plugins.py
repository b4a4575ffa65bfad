"""Finds the class behind `file.py::Class` or `package.module::Class`."""

import functools
import hashlib
import importlib
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from allocators.crashes import BrokenPolicy, describe_crash
from allocators.errors import InputError, suggest


def find_class(source: str, name: str) -> object:
    module = _load_file(Path(source)) if source.endswith(".py") else _load_module(source)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        classes = [
            key
            for key, value in vars(module).items()
            if isinstance(value, type) and value.__module__ == module.__name__
        ]
        remedy = suggest(name, classes) if classes else "define it there"
        raise InputError(f"{source} has no class {name!r}; {remedy}") from None


def _load_module(name: str) -> types.ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is neither a .py file nor a module; write file.py::Class")
    try:
        with _importable(Path.cwd()):
            return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(f"no module {name!r}; install it, or write file.py::Class") from None
        raise BrokenPolicy(f"importing {name} failed: {describe_crash(error)}") from error


def _load_file(path: Path) -> types.ModuleType:
    try:
        location = path.expanduser().resolve()
        source = location.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    # Named by content and compiled afresh: cached bytecode misses an edit made within a second.
    name = "_allocbench_policy_" + hashlib.sha256(bytes(location) + source).hexdigest()[:16]
    if name not in sys.modules:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(location)
        try:
            with _importable(location.parent):
                exec(compile(source, location, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            raise BrokenPolicy(f"importing {path} failed: {describe_crash(error)}") from error
    return sys.modules[name]


@contextmanager
def _importable(folder: Path) -> Iterator[None]:
    """Let a policy import its neighbours, without letting them shadow anything installed."""
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        del sys.path[-1 - sys.path[::-1].index(str(folder))]
