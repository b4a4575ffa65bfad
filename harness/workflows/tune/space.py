"""The settings of one policy that are worth a replay."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from allocators import registry
from allocators.errors import InputError
from allocators.specs.params import Parameter, spell, split_settings
from allocators.specs.plugins import BrokenPolicy
from harness.traces.trace import Trace

Point = tuple[int, ...]
"""A position on each axis."""

_SHORT_AXIS = 10


@dataclass(frozen=True)
class Axis:
    settings: Sequence[str]
    """Each value as `key=value`, or as nothing where the policy would take it anyway."""
    start: int


@dataclass(frozen=True)
class Space:
    typed: str
    """The spec as typed. Its settings stay fixed."""
    axes: Sequence[Axis] = ()
    required: bool = False
    """Whether the typed spec lacks a value that the policy cannot do without."""

    @property
    def start(self) -> Point:
        return tuple(axis.start for axis in self.axes)

    @property
    def default(self) -> str:
        return self.spec(self.start) if self.required else self.typed

    @property
    def size(self) -> int:
        points = math.prod(len(axis.settings) for axis in self.axes)
        return points + (self.default != self.spec(self.start))

    def spec(self, point: Point) -> str:
        chosen = [s for axis, at in zip(self.axes, point, strict=True) if (s := axis.settings[at])]
        name, fixed = registry.split_spec(self.typed)
        settings = ",".join([*split_settings(fixed), *chosen])
        return f"{name}:{settings}" if chosen else self.typed

    def neighbours(self, point: Point) -> Iterator[Point]:
        """The points that differ in one parameter. A long axis is crossed in doubling strides."""
        for index, (axis, here) in enumerate(zip(self.axes, point, strict=True)):
            for there in range(len(axis.settings)):
                stride = abs(there - here)
                if stride and (len(axis.settings) <= _SHORT_AXIS or stride.bit_count() == 1):
                    yield (*point[:index], there, *point[index + 1 :])


def space_of(spec: str, traces: Sequence[Trace]) -> Space:
    name, settings = registry.split_spec(spec)
    try:
        policy = registry.lookup(name)
    except BrokenPolicy:  # reported in its rows
        return Space(spec)
    fixed = {setting.partition("=")[0].strip() for setting in split_settings(settings)}
    free = [p for p in policy.parameters()[0].values() if p.about.tune and p.name not in fixed]
    recorded = [recorded_settings(policy, trace) for trace in traces]
    try:
        axes = [_axis(parameter, recorded) for parameter in free]
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    space = Space(spec, axes, required=any(parameter.required for parameter in free))
    registry.resolve(space.default)
    return space


def recorded_settings(policy: registry.Policy, trace: Trace) -> Mapping[str, Any]:
    """What the policy takes from the trace, wherever its spec is silent."""
    adopts = hasattr(policy.factory, "adopt_heap")
    return trace.recording.settings if adopts and trace.recording else {}


def _axis(parameter: Parameter, recorded: Sequence[Mapping[str, Any]]) -> Axis:
    name = parameter.name
    try:
        declared = [(parameter.parse(text), text) for text in map(spell, parameter.about.tune)]
    except InputError as error:
        raise InputError(f"{name}: in its tune values, {error}") from None
    implied = [settings.get(name, parameter.default) for settings in recorded]
    usual = [] if parameter.required else [parameter.default, *implied]
    undeclared = [(v, spell(v)) for v in usual if all(v != value for value, _ in declared)]

    values, settings = [], []
    for value, text in undeclared + declared:
        if value not in values:
            values.append(value)
            settings.append(f"{name}={text}")
    if parameter.required:
        return Axis(settings, start=0)
    start = values.index(implied[0])
    if all(value == implied[0] for value in implied):
        settings[start] = ""
    return Axis(settings, start)
