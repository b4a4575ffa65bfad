"""One device's events in a snapshot, as columns, so that the dictionaries can be let go."""

import operator
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from allocators.errors import InputError
from allocators.lifetimes import Ints, Mask
from harness.formats.snapshot.records import SnapshotState, natural
from harness.formats.snapshot.sites import Sites
from harness.formats.source import Progress
from harness.traces import limits

ALLOC, FREE, SEGMENT_ALLOC, SEGMENT_FREE, MAP, UNMAP = range(6)

_ACTIONS = {
    "alloc": ALLOC,
    "free_completed": FREE,
    "free": FREE,  # its old name
    "segment_alloc": SEGMENT_ALLOC,
    "segment_free": SEGMENT_FREE,
    "segment_map": MAP,
    "segment_unmap": UNMAP,
}
_BATCH_EVENTS = 1 << 17
_LATEST_MICROSECOND = 2**53


class Event(NamedTuple):
    action: int
    address: int
    size: int
    stream: int


class Refusal(NamedTuple):
    """A request that failed."""

    position: int
    """How many of the history's events came before it."""
    size: int
    device_free: int | None
    stream: int
    site: int
    live_bytes: int = 0
    reserved_bytes: int = 0


@dataclass(frozen=True, eq=False)
class History:
    action: Ints
    address: Ints
    size: Ints
    stream: Ints
    """Each event's index into `streams`."""
    streams: Sequence[int]
    time_ns: Ints
    """-1 where it is unknown."""
    sites: Ints
    """Of the allocations alone."""
    refusals: Sequence[Refusal]

    def __len__(self) -> int:
        return len(self.action)

    def where(self, *actions: int) -> Mask:
        return np.isin(self.action, actions)

    def events(self, chosen: Any) -> Iterator[Event]:
        """Those at some positions, or in a mask."""
        columns = (column[chosen].data for column in (self.action, self.address, self.size))
        return map(Event, *columns, map(self.streams.__getitem__, self.stream[chosen].data))

    def refusals_before(self, final: SnapshotState) -> list[Refusal]:
        """With the live and reserved bytes at each, counted back from the state at the end."""
        if not self.refusals:
            return []
        live = self._totals(sum(b.requested for b in final.live.values()), [ALLOC], [FREE])
        reserved = self._totals(final.reserved_bytes, [SEGMENT_ALLOC, MAP], [SEGMENT_FREE, UNMAP])
        return [
            each._replace(live_bytes=live[each.position], reserved_bytes=reserved[each.position])
            for each in self.refusals
        ]

    def _totals(self, last: int, adding: list[int], removing: list[int]) -> memoryview:
        """Before each event, and after them all."""
        steps = self.size * self.where(*adding) - self.size * self.where(*removing)
        totals = np.append(0, np.cumsum(steps))
        return memoryview(np.maximum(totals - totals[-1] + last, 0))


def has_failure(entries: Sequence[Any]) -> bool:
    return any(isinstance(entry, dict) and entry.get("action") == "oom" for entry in entries)


def read_history(name: str, entries: Sequence[Any], sites: Sites, progress: Progress) -> History:
    if len(entries) > limits.MAX_EVENTS:
        raise InputError(
            f"{name}: more than {limits.MAX_EVENTS:,} events; record with lower max_entries"
        )
    actions, addresses, sizes, codes, times, places = (array("q") for _ in range(6))
    streams: dict[Any, int] = {}
    refusals = []
    for first in range(0, len(entries), _BATCH_EVENTS):
        if first:
            progress(f"reading {name}: {first:,} of {len(entries):,} events")
        for entry in entries[first : first + _BATCH_EVENTS]:
            action = _ACTIONS.get(entry["action"])
            if action is None:
                if entry["action"] == "oom":
                    refusals.append(_refusal(len(actions), entry, sites))
                continue
            actions.append(action)
            try:
                addresses.append(entry["addr"])
                sizes.append(entry["size"])
            except OverflowError:
                raise ValueError("a size or address out of range") from None
            codes.append(streams.setdefault(entry.get("stream", 0), len(streams)))
            times.append(nanoseconds(entry.get("time_us")))
            if action == ALLOC:
                places.append(sites.number(entry.get("frames")))
    kind, address, size, stream, time, site = map(
        np.asarray, (actions, addresses, sizes, codes, times, places)
    )
    natural(min(address.min(initial=0), size.min(initial=0)))
    numbers = [operator.index(each) for each in streams]
    return History(kind, address, size, stream, numbers, time, site, refusals)


def nanoseconds(microseconds: Any) -> int:
    """-1 for what is no time."""
    if isinstance(microseconds, (int, float)) and 0 <= microseconds < _LATEST_MICROSECOND:
        return int(microseconds * 1000)
    return -1


def _refusal(position: int, entry: Mapping[str, Any], sites: Sites) -> Refusal:
    free = entry.get("device_free")
    return Refusal(
        position,
        natural(entry["size"]),
        None if free is None else natural(free),
        operator.index(entry.get("stream", 0)),
        sites.number(entry.get("frames")),
    )


def step_positions(history: History, annotations: Any) -> list[int]:
    """How many events came before each of the profiler's marks of a step."""
    times = sorted(
        nanoseconds(each.get("time_us"))
        for each in (annotations if isinstance(annotations, list) else ())
        if isinstance(each, dict)
        and each.get("stage") == "START"
        and isinstance(each.get("name"), str)
        and each["name"].startswith("ProfilerStep#")
    )
    if not times or times[0] < 0 or history.time_ns.max(initial=-1) < 0:
        return []
    positions: list[int] = np.searchsorted(np.maximum.accumulate(history.time_ns), times).tolist()
    if positions.count(0) > 1:  # the oldest events were dropped, so the first step is not whole
        return [position for position in positions if position]
    return positions
