"""Workspace limits: MegEngine's two passes, and a guard against the second one overshooting."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from allocators.errors import at
from harness.graphs.algorithms import allowed
from harness.graphs.arenas import Demand, OperatorCall, arena_bytes, as_trace, demands
from harness.graphs.model import Algorithm, Graph
from harness.traces.trace import Trace

log = logging.getLogger("allocbench")

MAX_PROBES = 6
"""How many lower limits the guard tries before it settles for the best one known."""

Chosen = tuple[Algorithm, ...]
"""One algorithm for each of a device's calls."""


class Choice(NamedTuple):
    operator: str
    algorithm: Algorithm
    upstream: Algorithm
    """What it takes without the guard."""
    dynamic: bool
    step: int


@dataclass(frozen=True)
class DevicePlan:
    device: str
    capacity: int
    first_pass_bytes: int
    bound_bytes: int
    """The workspace that any one operator may have, before the guard steps down."""
    arena_bytes: int
    upstream_arena_bytes: int
    dynamic_bytes: int
    """The peak of data-dependent outputs and their workspaces, which lie outside the arena."""
    choices: tuple[Choice, ...]
    trace: Trace
    """Tensors and chosen workspaces, dynamic ones included."""

    @property
    def fits(self) -> bool:
        return self.arena_bytes <= self.capacity

    @property
    def blockers(self) -> list[str]:
        """The operators with no workspace-free algorithm, if they are why it does not fit."""
        if self.fits or self.first_pass_bytes > self.capacity:
            return []
        return [c.operator for c in self.choices if c.algorithm.workspace_bytes and not c.dynamic]

    def to_dict(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "first_pass_bytes": self.first_pass_bytes,
            "bound_bytes": self.bound_bytes,
            "arena_bytes": self.arena_bytes,
            "upstream_arena_bytes": self.upstream_arena_bytes,
            "fits": self.fits,
            "dynamic_bytes": self.dynamic_bytes,
            "choices": [
                {
                    "operator": choice.operator,
                    "algorithm": choice.algorithm.name,
                    "workspace_bytes": choice.algorithm.workspace_bytes,
                    "upstream_algorithm": choice.upstream.name,
                }
                for choice in self.choices
            ],
        }


def plan_workspaces(graph: Graph, capacity: int) -> list[DevicePlan]:
    """Compile and plan a graph once. Each device has `capacity` bytes for its arena."""
    return Compilation(capacity).plan(graph)


class Compilation:
    """One graph's bounds, which outlast changes of shape and end when it is recompiled."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        """What each device has available: free, cached, or already held as this graph's arena."""
        self._bounds: dict[str, int] = {}

    def recompile(self) -> None:
        self._bounds.clear()

    def plan(self, graph: Graph) -> list[DevicePlan]:
        """Plan the graph with its present shapes."""
        return [
            self._plan(f"{graph.name} ({device})" if device else graph.name, device, demand)
            for device, demand in demands(graph).items()
        ]

    def _plan(self, name: str, device: str, demand: Demand) -> DevicePlan:
        first = arena_bytes(name, demand.buffers)
        bound = self._bound(name, device, first)
        with at(name):
            options = [
                allowed(
                    call.operator, call.operator.workspace_limit, None if call.dynamic else bound
                )
                for call in demand.calls
            ]

        @functools.cache
        def arena(chosen: Chosen) -> int:
            if not any(algorithm.workspace_bytes for algorithm in chosen):
                return first
            return arena_bytes(name, demand.with_workspaces(chosen))

        chosen = upstream = tuple(own[0] for own in options)
        if arena(upstream) > self.capacity:
            chosen = _step_down(demand.calls, options, lambda c: arena(c) <= self.capacity)
        buffers = demand.with_workspaces(chosen)
        plan = DevicePlan(
            device=device,
            capacity=self.capacity,
            first_pass_bytes=first,
            bound_bytes=bound,
            arena_bytes=arena(chosen),
            upstream_arena_bytes=arena(upstream),
            dynamic_bytes=as_trace(name, (b for b in buffers if b.dynamic)).peak_live_bytes,
            choices=tuple(
                Choice(call.operator.name, ours, theirs, call.dynamic, call.step)
                for call, ours, theirs in zip(demand.calls, chosen, upstream, strict=True)
            ),
            trace=as_trace(name, buffers),
        )
        if plan.blockers:
            log.warning(
                f"{name}: operator {plan.blockers[0]!r} has no workspace-free algorithm, so the "
                f"arena needs {plan.arena_bytes:,} bytes; give it one, or raise the capacity"
            )
        return plan

    def _bound(self, name: str, device: str, first: int) -> int:
        if device not in self._bounds:
            if first > self.capacity:
                log.warning(
                    f"{name}: needs {first:,} bytes without optional workspaces but has "
                    f"{self.capacity:,}, so the bound is 0; raise the capacity or shrink the model"
                )
            self._bounds[device] = max(self.capacity - first, 0)
        return self._bounds[device]


def _step_down(
    calls: Sequence[OperatorCall],
    options: Sequence[Sequence[Algorithm]],
    fits: Callable[[Chosen], bool],
) -> Chosen:
    """Bisect for a lower limit that fits, or else give every call its smallest workspace.

    A plan's size is not monotonic in the limit, so only a limit that was seen to fit is kept.
    """

    def under(limit: int) -> Chosen:
        # Among all workspaces above the limit the smallest wins, and among the rest the first.
        return tuple(
            own[0] if call.dynamic else min(own, key=lambda a: max(a.workspace_bytes, limit))
            for call, own in zip(calls, options, strict=True)
        )

    static = [own for call, own in zip(calls, options, strict=True) if not call.dynamic]
    failed = max((own[0].workspace_bytes for own in static), default=0)
    sizes = {algorithm.workspace_bytes for own in static for algorithm in own}
    limits, best = sorted(size for size in sizes if 0 < size < failed), 0
    for _ in range(MAX_PROBES):
        if not limits:
            break
        middle = len(limits) // 2
        if fits(under(limits[middle])):
            best, limits = limits[middle], limits[middle + 1 :]
        else:
            limits = limits[:middle]
    return under(best)
