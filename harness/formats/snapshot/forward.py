"""Plays a snapshot's history forwards from its first state, into a trace and its recording."""

import bisect
import logging
from array import array
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from allocators.abilities import Segment
from allocators.api import Request
from allocators.errors import InputError
from allocators.lifetimes import Form, Ints
from allocators.online.torch_caching.rounding import MIB, rounder
from allocators.planned import Plan
from allocators.recording import BEFORE, Call, Recording
from harness.formats.addresses import warn_of_unmatched
from harness.formats.snapshot.history import (
    ALLOC,
    FREE,
    MAP,
    SEGMENT_ALLOC,
    SEGMENT_FREE,
    UNMAP,
    Event,
    History,
    Refusal,
)
from harness.formats.snapshot.records import PAGE, Held, SnapshotState
from harness.formats.snapshot.sites import Sites
from harness.traces import limits
from harness.traces.builder import too_many_events
from harness.traces.columns import (
    ALLOC_TIME,
    FAILURES,
    FREE_TIME,
    LABEL,
    STACK,
    STEPS,
    STREAM_NAMES,
    Interned,
)
from harness.traces.records import Failure, StepStart, StreamName
from harness.traces.stacks import Stacks
from harness.traces.trace import Trace, encode, make_lifetimes

log = logging.getLogger("allocbench")


class Contents(NamedTuple):
    """All that a trace needs of a snapshot."""

    device: str
    first: SnapshotState
    history: History
    settings: Mapping[str, Any]
    sites: Sites
    refusals: Mapping[str, Sequence[Refusal]]
    """Of every device."""
    steps: Sequence[int]
    """Positions in the history."""


def to_trace(name: str, contents: Contents) -> Trace:
    """The blocks that were live at the start come first, in address order."""
    first, history, settings = contents.first, contents.history, contents.settings
    initial = [first.live[address] for address in sorted(first.live)]
    allocs = np.flatnonzero(history.action == ALLOC)
    frees = _frees(name, first, history)
    freed = frees >= 0
    releases = history.where(SEGMENT_FREE, UNMAP)
    # empty_cache leaves no event but a run of releases.
    trims = np.flatnonzero(releases & ~np.append(False, releases)[:-1])
    ticks = np.zeros(len(history), np.int64)
    ticks[allocs] = ticks[frees[freed]] = ticks[trims] = 1
    clock = len(initial) + np.append(0, np.cumsum(ticks))  # before each event, and at the end
    if clock[-1] > limits.MAX_EVENTS:
        raise too_many_events()

    streams, memory = _Streams(first), _Memory(first, history)
    numbers = _play(contents, clock, streams, memory)
    heap = _heap(first, streams, history)
    recording = Recording(memory.plan(), tuple(memory.calls), heap or (), settings)
    if heap is None or not memory.consistent:
        log.warning("%s: its history and segments disagree, so only the requests are kept", name)
        recording = Recording(settings=settings)

    start = _joined(range(len(initial)), clock[allocs])
    nbytes = _joined([live.requested for live in initial], history.size[allocs])
    form, used = encode(numbers)
    forms = tuple(Form(stream=number) for number in used)
    lifetimes = make_lifetimes(name, start, clock[frees], freed, nbytes, form, forms)
    columns = _described(contents, _joined([live.site for live in initial], history.sites))
    if history.time_ns.max(initial=-1) >= 0:
        columns[ALLOC_TIME.name] = _joined([-1] * len(initial), history.time_ns[allocs])
        columns[FREE_TIME.name] = np.where(freed, history.time_ns[frees], -1)
    columns |= _records(contents, clock, streams)
    unmatched = int((history.action == FREE).sum() - freed.sum())
    warn_of_unmatched(name, unmatched)
    facts = {
        "recorded_allocs": len(allocs),
        "initial_live_count": len(initial),
        "initial_reserved_bytes": first.reserved_bytes,
        "frees_without_alloc": unmatched,
    }
    ids = np.arange(len(start))
    return Trace(
        name, lifetimes, ids, clock[trims], columns, facts, recording, has_history=len(allocs) > 0
    )


def _joined(initial: Sequence[int], later: Ints) -> Ints:
    return np.append(np.array(initial, np.int64), later)


def _frees(name: str, first: SnapshotState, history: History) -> Ints:
    """For each row, the position of the event that frees it, or -1."""
    live = {address: row for row, address in enumerate(sorted(first.live))}
    frees = array("q", [-1]) * len(live)
    events = zip(history.action.data, history.address.data, strict=True)
    for position, (action, address) in enumerate(events):
        if action == ALLOC:
            if address in live:
                raise InputError(
                    f"{name}: address {address:#x} is allocated twice with no free between; "
                    "record with _record_memory_history(enabled='all'), and dump before stopping it"
                )
            live[address] = len(frees)
            frees.append(-1)
        elif action == FREE and address in live:
            frees[live.pop(address)] = position
    return np.asarray(frees)


def _play(contents: Contents, clock: Ints, streams: "_Streams", memory: "_Memory") -> list[int]:
    """Place every row among the driver's calls, and give each row's stream."""
    history, numbers = contents.history, []
    for address, live in sorted(contents.first.live.items()):
        numbers.append(streams.number(address, live.stream))
        memory.place(address, live.granted or 0)
    rounded = rounder(contents.settings.get("roundup_power2_divisions", 0))
    chosen = np.flatnonzero(history.action != FREE)
    for after, event in zip(clock[chosen + 1].data, history.events(chosen), strict=True):
        action, address, size, stream = event
        if action == ALLOC:
            numbers.append(streams.number(address, stream))
            memory.place(address, rounded(size))
        else:
            memory.call(after - 1 if action in (SEGMENT_FREE, UNMAP) else after, event)
    return numbers


def _described(contents: Contents, sites: Ints) -> dict[str, Any]:
    """The labels and stacks of rows that were allocated at these sites."""
    used, firsts, indices = np.unique(sites, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    codes, stacks = np.argsort(order).astype(np.int32)[indices], contents.sites.stacks()
    label, labels = encode(contents.sites.labels[site] for site in used[order].tolist())
    return {
        LABEL.name: Interned(label[codes], labels),
        STACK.name: Stacks(codes, tuple(stacks[site] for site in used[order].tolist())),
    }


def _records(contents: Contents, clock: Ints, streams: "_Streams") -> dict[str, Any]:
    stacks = contents.sites.stacks()
    failures = tuple(
        Failure(
            device,
            int(clock[each.position]) if device == contents.device else None,
            each.size,
            each.device_free,
            each.live_bytes,
            each.reserved_bytes,
            streams.outside_pools(each.stream),
            stacks[each.site],
        )
        for device, refusals in contents.refusals.items()
        for each in refusals
    )
    steps = tuple(StepStart(int(clock[position])) for position in contents.steps)
    found = {FAILURES.name: failures, STEPS.name: steps, STREAM_NAMES.name: streams.names()}
    return {name: records for name, records in found.items() if records}


class _Streams:
    """Numbers the streams. A CUDA graph's private pool shares no memory, so it counts as one."""

    def __init__(self, first: SnapshotState) -> None:
        self._private = first.private
        self._starts = sorted(first.private)
        self._numbers: dict[tuple[int, tuple[int, ...] | None], int] = {(0, None): 0}

    def number(self, address: int, stream: int) -> int:
        pool = None
        if index := bisect.bisect(self._starts, address):
            held = self._private[start := self._starts[index - 1]]
            pool = held.pool if address < start + held.size else None
        return self._numbers.setdefault((stream, pool), len(self._numbers))

    def outside_pools(self, stream: int) -> int:
        return self._numbers.setdefault((stream, None), len(self._numbers))

    def names(self) -> tuple[StreamName, ...]:
        """None where there is only the default stream."""
        if len(self._numbers) == 1:
            return ()
        return tuple(StreamName(number, *key) for key, number in self._numbers.items())


class _Memory:
    """Follows the driver's calls. All expandable segments are pages of one range."""

    def __init__(self, first: SnapshotState, history: History) -> None:
        self.calls: list[Call] = []
        self.consistent = True
        self._blocks: list[Request] = []
        self._starts: list[int] = []
        self._index: dict[int, int] = {}
        self._rows = array("q"), array("q"), array("q")
        spans = [(address, PAGE) for address in first.pages]
        spans += [(e.address, e.size) for e in history.events(history.where(MAP))]
        self._base = min((address for address, _ in spans), default=None)
        if self._base is not None:
            self._blocks.append(Request(max(a + size for a, size in spans) - self._base))
            self.calls.append(Call(BEFORE, "reserve", 0, 0, PAGE))
        for action, held in ((SEGMENT_ALLOC, first.segments), (MAP, first.pages)):
            for address in sorted(held):
                self.call(BEFORE, Event(action, address, held[address].size, 0))

    def call(self, clock: int, event: Event) -> None:
        if event.action == SEGMENT_ALLOC:
            bisect.insort(self._starts, event.address)
            self._index[event.address] = len(self._blocks)
            self.calls.append(Call(clock, "alloc", len(self._blocks)))
            self._blocks.append(Request(event.size))
        elif event.action == SEGMENT_FREE and event.address in self._index:
            self._starts.remove(event.address)
            self.calls.append(Call(clock, "free", self._index.pop(event.address)))
        elif event.action != SEGMENT_FREE and self._base is not None:
            action: Any = "map" if event.action == MAP else "unmap"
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
        blocks, offsets, grants = self._rows
        blocks.append(block)
        offsets.append(address - (base or 0))
        grants.append(granted)

    def plan(self) -> Plan:
        return Plan(self._blocks, *map(np.asarray, self._rows))


def _heap(first: SnapshotState, streams: _Streams, history: History) -> tuple[Segment, ...] | None:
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
    maps = np.flatnonzero((history.action[:-1] == MAP) & (history.action[1:] == ALLOC))
    for event, after in zip(history.events(maps), history.events(maps + 1), strict=True):
        key = streams.number(event.address, event.stream), after.size <= MIB
        if key in bases:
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
