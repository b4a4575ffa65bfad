"""What each device must hold while a graph runs, and the arena that holds it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from allocators.api import Limits, Request
from allocators.offline.megengine.pushdown import Pushdown
from harness.graphs.algorithms import algorithms
from harness.graphs.devices import device_of
from harness.graphs.model import Algorithm, Graph, Operator
from harness.graphs.spans import spans
from harness.system.collector import collector_paused
from harness.traces.trace import Trace


class DemandedBuffer(NamedTuple):
    label: str
    lower: int
    upper: int
    request: Request
    dynamic: bool
    """Whether it comes from the dynamic allocator, outside the arena."""


class OperatorCall(NamedTuple):
    """An operator at its step."""

    operator: Operator
    step: int
    dynamic: bool

    def workspace(self, algorithm: Algorithm) -> DemandedBuffer:
        label = f"{self.operator.name}: {algorithm.name} workspace"
        request = Request(algorithm.workspace_bytes)
        return DemandedBuffer(label, self.step, self.step + 1, request, self.dynamic)


@dataclass
class Demand:
    buffers: list[DemandedBuffer] = field(default_factory=list)
    """Tensors and mandatory workspaces."""
    calls: list[OperatorCall] = field(default_factory=list)
    """The operators that choose among algorithms."""

    def with_workspaces(self, chosen: Iterable[Algorithm]) -> list[DemandedBuffer]:
        """Every buffer, given one algorithm for each call."""
        return [*self.buffers, *(c.workspace(a) for c, a in zip(self.calls, chosen, strict=True))]


def demands(graph: Graph) -> dict[str, Demand]:
    """By device. Images count as flat bytes, and unsized tensors are left out."""
    devices: defaultdict[str, Demand] = defaultdict(Demand)
    for name, tensor, lower, upper in spans(graph):
        if tensor.request:
            flat = Request(tensor.request.nbytes, tensor.request.alignment)
            buffer = DemandedBuffer(name, lower, upper, flat, tensor.data_dependent)
            devices[tensor.device].buffers.append(buffer)
    for step, operator in enumerate(graph.operators):
        device = device_of(graph, operator)
        call = OperatorCall(
            operator, step, any(graph.tensors[n].data_dependent for n in operator.outputs)
        )
        if operator.workspace_bytes:
            mandatory = Algorithm("mandatory", operator.workspace_bytes)
            devices[device].buffers.append(call.workspace(mandatory))
        if algorithms(operator):
            devices[device].calls.append(call)
    return dict(sorted(devices.items()))


@collector_paused()
def as_trace(name: str, buffers: Iterable[DemandedBuffer]) -> Trace:
    """The buffers that are not empty, in the order in which MegEngine submits them."""
    kept = sorted((b for b in buffers if b.request.nbytes), key=lambda b: (b.lower, b.upper))
    rows = ((b.lower, b.upper, b.request) for b in kept)
    return Trace.from_rows(rows, name=name, labels=[b.label for b in kept])


@collector_paused()
def arena_bytes(name: str, buffers: Iterable[DemandedBuffer]) -> int:
    """The size of the pushdown plan for the buffers that are not dynamic."""
    trace = as_trace(name, (buffer for buffer in buffers if not buffer.dynamic))
    return sum(block.nbytes for block in Pushdown().plan(trace.lifetimes, Limits()).blocks)
