"""Takes policies from another commit's checkout in place of the working tree."""

import importlib
import inspect
import sys
from pathlib import Path
from typing import NamedTuple

from allocators import registry
from allocators.errors import InputError
from allocators.specs.spec import Spec


class Checkout(NamedTuple):
    """Its methods act on the calling process, which is a worker."""

    root: Path
    working_tree: Path

    def prefer(self) -> None:
        """Import from the checkout whatever would be found in the working tree."""
        tree = self.working_tree.resolve()
        entries = [Path(entry).resolve() for entry in sys.path if entry]
        inside = [entry.relative_to(tree) for entry in entries if entry.is_relative_to(tree)]
        sys.path[:0] = [str(self.root / folder) for folder in (Path(), Path("src"), *inside)]
        importlib.invalidate_caches()

    def require(self, spec: Spec) -> None:
        """Raise `InputError` if the commit lacks a loaded policy, and today's copy stood in."""
        if spec.file is None and not registry.is_built_in(spec):
            found = Path(inspect.getfile(sys.modules[registry.home(spec).source or ""])).resolve()
            if not found.is_relative_to(self.root.resolve()):
                raise InputError(
                    f"this commit lacks {spec.target}; refusing to measure {found} in its place"
                )
        self._refuse_working_tree()

    def _refuse_working_tree(self) -> None:
        """An editable install would quietly supply today's copy of what the commit lacks."""
        tree = self.working_tree.resolve()
        prefixes = (Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix))
        allowed = [self.root.resolve(), *(p for p in prefixes if not tree.is_relative_to(p))]
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            ours = name.partition(".")[0] in ("__main__", "allocbench", "allocators", "harness")
            if ours or not isinstance(file, str) or "site-packages" in file:
                continue
            path = Path(file).resolve()
            if path.is_relative_to(tree) and not any(map(path.is_relative_to, allowed)):
                raise InputError(f"this commit lacks {path.relative_to(tree)}")
