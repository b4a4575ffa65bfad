"""Keeps each policy's own modules apart from every other's, and always as new as their source."""

import importlib
import pkgutil
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

_SHARED = sys.stdlib_module_names | {"__main__", "allocbench", "allocators", "harness"}
_INSTALLED = {"site-packages", "dist-packages"}

_lock = threading.RLock()


class Neighbourhood:
    """What one policy has imported, apart from Python's, ours and installed packages.

    Those modules are in `sys.modules` only while it is `entered`. So an old and a new copy of a
    policy can each have a neighbour of one name, and can import it at any time.
    """

    def __init__(self, folder: Path, comes_first: bool) -> None:
        """With `comes_first`, the folder's modules hide others of their names, as a script's do."""
        self._folder, self._comes_first = folder, comes_first
        self._inside = False
        self._forget()

    def _forget(self) -> None:
        self.modules: dict[str, ModuleType] = {}
        self._sources: dict[str, bytes] = {}
        self._paths: list[str] = []
        found = pkgutil.iter_modules([str(self._folder)]) if self._comes_first else ()
        self._names = {module.name for module in found} - _SHARED

    @contextmanager
    def entered(self) -> Iterator[None]:
        with _lock:
            if self._inside:
                yield
                return
            if not self.modules or self._edited():
                importlib.invalidate_caches()
                self._forget()
            hidden = {
                name: sys.modules.pop(name) for name in list(sys.modules) if self._hides(name)
            }
            others, path = set(sys.modules), list(sys.path)
            sys.modules.update(self.modules)
            sys.path[:] = [*self._paths, *path, str(self._folder)]
            sys.meta_path.insert(0, self)
            self._inside = True
            try:
                yield
            finally:
                self._inside = False
                sys.meta_path.remove(self)
                self._paths = [p for p in sys.path if p not in (*path, str(self._folder))]
                sys.path[:] = path
                own = [name for name in sys.modules.keys() - others if self._owns(name)]
                self.modules = {name: sys.modules.pop(name) for name in sorted(own)}
                sys.modules.update(hidden)

    def source(self, path: str) -> bytes:
        """Read a module's file, and watch it for edits from now on."""
        self._sources[path] = content = Path(path).read_bytes()
        return content

    def _edited(self) -> bool:
        with suppress(OSError):
            return any(Path(path).read_bytes() != old for path, old in self._sources.items())
        return True

    def _hides(self, name: str) -> bool:
        """What the caller itself has imported from this folder is shared with it."""
        if name in self.modules:
            return True
        top = name.partition(".")[0]
        if top not in self._names:
            return False
        return not any(Path(p).is_relative_to(self._folder) for p in _places(sys.modules[name]))

    def _owns(self, name: str) -> bool:
        return any(self._is_own(name, place) for place in _places(sys.modules[name]))

    def _is_own(self, name: str, place: str) -> bool:
        path = Path(place)
        if self._comes_first and path.is_relative_to(self._folder):
            path = path.relative_to(self._folder)
        return name.partition(".")[0] not in _SHARED and _INSTALLED.isdisjoint(path.parts)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """As a finder on `sys.meta_path`."""
        spec = PathFinder.find_spec(name, [str(self._folder)]) if name in self._names else None
        for finder in sys.meta_path:
            if spec is None and finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
        plain = spec is not None and type(spec.loader) is SourceFileLoader
        if spec and spec.origin and plain and self._is_own(name, spec.origin):
            spec.loader = FreshLoader(name, spec.origin, self)
        return spec


class FreshLoader(SourceFileLoader):
    """Never uses cached bytecode, which misses an edit of the same length within one second."""

    def __init__(self, name: str, path: str, neighbourhood: Neighbourhood) -> None:
        super().__init__(name, path)
        self._neighbourhood = neighbourhood

    def get_code(self, fullname: str) -> CodeType:
        source = self._neighbourhood.source(self.path)
        return compile(source, self.path, "exec", dont_inherit=True)


def _places(module: object) -> list[str]:
    """A module's file, or else the folders of a namespace package."""
    members = getattr(module, "__dict__", {})
    if isinstance(file := members.get("__file__"), str):
        return [file]
    with suppress(KeyError, TypeError):  # a namespace's path is computed from its parent's
        return [place for place in members.get("__path__", ()) if isinstance(place, str)]
    return []
