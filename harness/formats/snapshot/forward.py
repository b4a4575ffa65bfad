"""Plays a snapshot's history forwards from its first state, into a trace and its recording."""

import bisect
import itertools
import logging
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from allocators.abilities import Segment
from allocators.api import Request
from allocators.errors import InputError
from allocators.lifetimes import Form
from allocators.online.torch_caching.rounding import MIB, rounder
from allocators.planned import Plan
from allocators.recording import BEFORE, Call, Recording
from harness.formats.addresses import AddressBuilder
from harness.formats.snapshot.records import PAGE, Event, Held, SnapshotState
from harness.traces.trace import Trace

log = logging.getLogger("allocbench")


def to_trace(
    name: str, first: SnapshotState, events: Sequence[Event], settings: Mapping[str, Any]
) -> Trace:
    """The blocks that were live at the start come first, in address order."""
    builder, streams, memory = AddressBuilder(), _Streams(first), _Memory(first, events)
    rounded = rounder(settings.get("roundup_power2_divisions", 0))

    def allocate(address: int, size: int, granted: int, stream: int, label: str) -> None:
        if address in builder:
            raise InputError(
                f"{name}: address {address:#x} is allocated twice with no free between; "
                "record with _record_memory_history(enabled='all'), and dump before stopping it"
            )
        builder.alloc(address, size, Form(stream=streams.number(address, stream)), label)
        memory.place(address, granted)

    for address, live in sorted(first.live.items()):
        allocate(address, live.requested, live.granted or 0, live.stream, live.label)
    trimming = False
    for event in events:
        releases = event.action in ("segment_free", "segment_unmap")
        if releases and not trimming:  # empty_cache leaves no event but a run of these
            builder.trim()
        trimming = releases
        if event.action == "alloc":
            allocate(event.address, event.size, rounded(event.size), event.stream, event.label)
        elif event.action == "free_completed":
            builder.free(event.address)
        else:
            memory.call(builder.clock - 1 if releases else builder.clock, event)

    heap = _heap(first, streams, events)
    recording = Recording(memory.plan(), tuple(memory.calls), heap or (), settings)
    if heap is None or not memory.consistent:
        log.warning("%s: its history and segments disagree, so only the requests are kept", name)
        recording = Recording(settings=settings)
    trace, recorded = builder.build(name), len(builder) - len(first.live)
    reserved = (*first.segments.values(), *first.pages.values())
    facts = {
        "recorded_allocs": recorded,
        "initial_live_count": len(first.live),
        "initial_reserved_bytes": sum(held.size for held in reserved),
        **trace.facts,
    }
    return replace(trace, facts=facts, recording=recording, has_history=recorded > 0)


class _Streams:
    """Numbers the streams. A CUDA graph's private pool shares no memory, so it counts as one."""

    def __init__(self, first: SnapshotState) -> None:
        self._private = first.private
        self._starts = sorted(first.private)
        self._numbers: dict[object, int] = {(0, None): 0}

    def number(self, address: int, stream: int) -> int:
        pool = None
        if index := bisect.bisect(self._starts, address):
            held = self._private[start := self._starts[index - 1]]
            pool = held.pool if address < start + held.size else None
        return self._numbers.setdefault((stream, pool), len(self._numbers))


class _Memory:
    """Follows the driver's calls. All expandable segments are pages of one range."""

    def __init__(self, first: SnapshotState, events: Sequence[Event]) -> None:
        self.calls: list[Call] = []
        self.consistent = True
        self._blocks: list[Request] = []
        self._starts: list[int] = []
        self._index: dict[int, int] = {}
        self._rows = array("q"), array("q"), array("q")
        spans = [(address, PAGE) for address in first.pages]
        spans += [(e.address, e.size) for e in events if e.action == "segment_map"]
        self._base = min((address for address, _ in spans), default=None)
        if self._base is not None:
            self._blocks.append(Request(max(a + size for a, size in spans) - self._base))
            self.calls.append(Call(BEFORE, "reserve", 0, 0, PAGE))
        for action, held in (("segment_alloc", first.segments), ("segment_map", first.pages)):
            for address in sorted(held):
                self.call(BEFORE, Event(action, address, held[address].size, 0, ""))

    def call(self, clock: int, event: Event) -> None:
        if event.action == "segment_alloc":
            bisect.insort(self._starts, event.address)
            self._index[event.address] = len(self._blocks)
            self.calls.append(Call(clock, "alloc", len(self._blocks)))
            self._blocks.append(Request(event.size))
        elif event.action == "segment_free" and event.address in self._index:
            self._starts.remove(event.address)
            self.calls.append(Call(clock, "free", self._index.pop(event.address)))
        elif event.action != "segment_free" and self._base is not None:
            action: Any = event.action.removeprefix("segment_")
            self.calls.append(Call(clock, action, 0, event.address - self._base, event.size))
        else:
            self.consistent = False

    def place(self, address: int, granted: int) -> None:
        block, base = 0, self._base
        if position := bisect.bisect(self._starts, address):
            index = self._index[start := self._starts[position - 1]]
            if address < start + self._blocks[index].nbytes:
                block, base = index, start
        self.consistent &= base is not None
        for column, value in zip(self._rows, (block, address - (base or 0), granted), strict=True):
            column.append(value)

    def plan(self) -> Plan:
        return Plan(self._blocks, *map(np.asarray, self._rows))


def _heap(
    first: SnapshotState, streams: _Streams, events: Sequence[Event]
) -> tuple[Segment, ...] | None:
    """The first state in address order, or None if its blocks do not tile into its segments."""
    pieces: dict[int, Held] = dict(first.segments)
    bases: dict[tuple[int, bool], int] = {}
    start = None
    for address, page in sorted(first.pages.items()):
        if (
            start is not None
            and start + pieces[start].size == address
            and pieces[start][1:] == page[1:]
        ):
            pieces[start] = page._replace(size=pieces[start].size + PAGE)
        else:
            pieces[start := address] = page
        bases.setdefault((streams.number(address, page.stream), page.small), address)
    # A range may begin below its lowest mapped page. A map there later shows it.
    for event, after in itertools.pairwise(events):
        key = streams.number(event.address, event.stream), after.size <= MIB
        if event.action == "segment_map" and after.action == "alloc" and key in bases:
            bases[key] = min(bases[key], event.address)

    addresses, heap, placed = sorted(first.live), [], 0
    for start, held in sorted(pieces.items()):
        tenants, top = [], 0
        for address in addresses[placed : bisect.bisect_left(addresses, start + held.size)]:
            granted = first.live[address].granted or 0
            if address - start < top or not 0 < granted <= start + held.size - address:
                return None
            tenants.append((address - start, granted))
            top = address - start + granted
        placed += len(tenants)
        stream = streams.number(start, held.stream)
        offset = None if start in first.segments else start - bases[stream, held.small]
        heap.append(Segment(held.size, stream, held.small, offset, tenants))
    return tuple(heap) if placed == len(addresses) else None
