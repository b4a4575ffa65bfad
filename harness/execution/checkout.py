"""Takes policies from another commit's checkout in place of the working tree."""

import importlib
import inspect
import sys
from pathlib import Path

from allocators import registry
from allocators.errors import InputError
from allocators.specs.plugins import BrokenPolicy


def prefer(checkout: Path, working_tree: Path) -> None:
    """Make this process import from the checkout whatever it would find in the working tree."""
    entries = [Path(entry).resolve() for entry in sys.path if entry]
    inside = [e.relative_to(working_tree) for e in entries if e.is_relative_to(working_tree)]
    sys.path[:0] = [str(checkout / folder) for folder in (Path(), Path("src"), *inside)]
    importlib.invalidate_caches()


def require_policy(spec: str, checkout: Path) -> None:
    """Raise `InputError` if the commit lacks the policy, even where today's copy is installed.

    File specs are relative, so the checkout must be the working directory.
    """
    name = registry.split_spec(spec)[0]
    if name in registry.BUILT_IN or ".py::" in name:
        return
    target = name if "::" in name else registry.registered().get(name, "")
    try:
        registry.resolve(spec)
    except BrokenPolicy:
        return  # the replay reports it
    found = Path(inspect.getfile(sys.modules[target.partition("::")[0]])).resolve()
    if not found.is_relative_to(checkout.resolve()):
        raise InputError(f"this commit lacks {name}; refusing to measure {found} in its place")
