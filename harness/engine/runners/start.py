"""Builds the allocator for a replay, from the recorded heap where the policy can take it over."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from allocators.abilities import AdoptsHeap
from allocators.api import Allocator, Placement
from allocators.errors import OutOfMemory, Unsupported
from allocators.lifetimes import Ints
from allocators.online.recorded import Recorded
from allocators.parts.units import format_size
from allocators.planned import BelowBound, Planned
from allocators.recording import Recording
from allocators.specs.policy import Policy, PolicyKind
from harness.engine.ledger import Ledger, PolicysDevice
from harness.traces.trace import Trace

_MOST_NAMED = 8


class Start(NamedTuple):
    allocator: Allocator
    foresight: bool
    adopted: Sequence[Placement] = ()
    """The placements of the first rows, which were made before the recording began."""
    note: str = ""
    optimal: bool | None = None
    refused_heap: bool = False


def start(trace: Trace, policy: Policy, ledger: Ledger, cold: bool) -> Start:
    recording, table = trace.recording or Recording(), trace.lifetimes
    if policy.kind is PolicyKind.RECORDED:
        return _as_recorded(trace, recording, ledger)
    device: Any = PolicysDevice(ledger)
    try:
        allocator = policy.as_recorded(recording.settings).build(device, table)
    except BelowBound as error:
        raise OutOfMemory(f"{error}; {_witnesses(trace, error.rows)}") from None
    if isinstance(allocator, Planned):
        return Start(allocator, True, note=allocator.note, optimal=allocator.optimal)
    if cold or not recording.heap or not isinstance(allocator, AdoptsHeap):
        return Start(allocator, policy.foresight)
    try:
        with ledger.inheriting(recording.heap):
            adopted = allocator.adopt_heap(recording.heap)
    except OutOfMemory as error:
        heap = format_size(sum(segment.nbytes for segment in recording.heap))
        raise OutOfMemory(
            f"the recorded heap of {heap} does not fit: {error}; --cold starts without it"
        ) from None
    if adopted is None:
        note = "started cold: the recorded heap had other settings"
        return Start(allocator, False, note=note, refused_heap=True)
    return Start(allocator, False, adopted)


def _witnesses(trace: Trace, rows: Ints) -> str:
    sizes = trace.lifetimes.nbytes
    named = [f"{trace.describe(row)} of {sizes[row]:,}" for row in rows[:_MOST_NAMED].tolist()]
    if len(rest := rows[_MOST_NAMED:]):
        named.append(f"and {len(rest):,} more of {sizes[rest].sum():,} in all")
    return f"these alone exceed it: {', '.join(named)}"


def _as_recorded(trace: Trace, recording: Recording, ledger: Ledger) -> Start:
    if recording.plan is None:
        raise Unsupported("this trace holds no recorded placements")
    if not recording.calls:
        return Start(Planned(ledger, trace.lifetimes, recording.plan), foresight=True)
    allocator = Recorded(ledger)
    with ledger.inheriting(recording.heap):
        allocator.follow(recording.plan, recording.calls, trace.lifetimes, len(trace.events))
    return Start(allocator, foresight=False)
