"""Turns a spec such as `pooled:page_size=64KiB` into a policy that can be built."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from allocators.abilities import BlackBox
from allocators.api import Allocator, Device
from allocators.errors import InputError, suggest
from allocators.lifetimes import Lifetimes
from allocators.online.recorded import Recorded
from allocators.planned import Planned
from allocators.specs.params import Parameter, parameters, parse_settings
from allocators.specs.plugins import find_class

ENTRY_POINT_GROUP = "allocbench.allocators"

BUILT_IN = {
    "naive": "allocators.online.naive::Naive",
    "pooled": "allocators.online.pooled::Pooled",
    "bucketed-1d": "allocators.offline.tvm.bucketed_1d::Bucketed1D",
    "texture-2d": "allocators.offline.tvm.texture_2d::Texture2D",
    "workspace": "allocators.online.workspace::Workspace",
    "texture-pool": "allocators.online.texture_pool::TexturePool",
    "torch-caching": "allocators.online.torch_caching.policy::TorchCaching",
    "bfc": "allocators.online.bfc::BFC",
    "binned": "allocators.online.binned::Binned",
    "tlsf": "allocators.online.tlsf::TLSF",
    "pyopencl-pool": "allocators.online.pyopencl_pool::PyOpenCLPool",
    "pushdown": "allocators.offline.megengine.pushdown::Pushdown",
    "best-fit": "allocators.offline.megengine.best_fit::BestFit",
    "interval-move": "allocators.offline.megengine.interval_move::IntervalMove",
    "temp-storage": "allocators.online.temp_storage::TempStorage",
    "greedy": "allocators.offline.packing.greedy::Greedy",
    "search": "allocators.offline.packing.search::Search",
    "texture-share": "allocators.offline.textures.texture_share::TextureShare",
    "recorded": "allocators.online.recorded::Recorded",
}

Spec = str | Callable[..., Any]
"""A spec string, or a policy's class itself."""


@dataclass(frozen=True)
class Policy:
    """An allocator or planner class with its arguments."""

    factory: Callable[..., Any]
    arguments: Mapping[str, object] = field(default_factory=dict)

    @property
    def _class(self) -> object:
        return getattr(self.factory, "func", self.factory)  # looks through functools.partial

    @property
    def foresight(self) -> bool:
        return hasattr(self._class, "plan") and not hasattr(self._class, "alloc")

    @property
    def black_box(self) -> bool:
        return isinstance(self._class, type) and issubclass(self._class, BlackBox)

    @property
    def online(self) -> bool:
        """Whether it can serve any program, through any device, one request at a time."""
        return not (self.foresight or self.black_box or self._class is Recorded)

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self._class) or "").partition("\n")[0]

    def parameters(self) -> tuple[dict[str, Parameter], bool]:
        return parameters(self.factory, skip=0 if self.foresight else 1)

    def build(self, device: Device, lifetimes: Lifetimes) -> Allocator:
        if self.foresight:
            plan = self.factory(**self.arguments).plan(lifetimes, device.limits)
            return Planned(device, lifetimes, plan)
        allocator: Allocator = self.factory(device, **self.arguments)
        return allocator


def registered() -> dict[str, str]:
    """Each policy's name and class. A plug-in cannot replace a built-in."""
    from importlib.metadata import entry_points

    plugins = {e.name: f"{e.module}::{e.attr}" for e in entry_points(group=ENTRY_POINT_GROUP)}
    return BUILT_IN | {name: plugins[name] for name in sorted(plugins) if name not in BUILT_IN}


def spec_name(spec: Spec) -> str:
    """What rows call the policy: the spec as typed, or the class's name."""
    if isinstance(spec, str):
        return spec
    name = str(getattr(getattr(spec, "func", spec), "__name__", spec))
    settings = ",".join(f"{key}={value}" for key, value in getattr(spec, "keywords", {}).items())
    return f"{name}:{settings}" if settings else name


def split_spec(spec: str) -> tuple[str, str]:
    """A spec's name, and its `key=value` list."""
    source, separator, rest = spec.strip().rpartition("::")
    name, _, settings = rest.partition(":")
    return source + separator + name.strip(), settings


def split_file(spec: str) -> tuple[str | None, str]:
    """The `file.py` that a spec names, if any, and all that follows it."""
    stem, separator, rest = spec.partition(".py::")
    return (f"{stem}.py", f"::{rest}") if separator else (None, spec)


def resolve(spec: Spec) -> Policy:
    """Raises `InputError` for a bad spec, and `BrokenPolicy` if its module crashes on import."""
    if not isinstance(spec, str):
        return _policy(spec, spec_name(spec))
    name, settings = split_spec(spec)
    policy = lookup(name)
    try:
        return replace(policy, arguments=parse_settings(settings, *policy.parameters()))
    except InputError as error:
        raise InputError(f"{spec}: {error}") from None


def lookup(name: str) -> Policy:
    """The policy of that name, with no arguments."""
    target = name if "::" in name else BUILT_IN.get(name) or registered().get(name)
    if target is None:
        remedy = f"write {name}::Class" if name.endswith(".py") else suggest(name, registered())
        raise InputError(f"unknown policy {name!r}; {remedy}")
    source, _, class_name = target.rpartition("::")
    return _policy(find_class(source, class_name), name)


def _policy(factory: object, name: str) -> Policy:
    methods = any(hasattr(factory, method) for method in ("alloc", "plan"))
    if not callable(factory) or (isinstance(factory, type) and not methods):
        raise InputError(f"{name} is not a policy; give a class with alloc, free and trim, or plan")
    return Policy(factory)
