"""A snapshot's dictionaries, as checked records."""

import functools
import logging
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from allocators.errors import InputError, at
from allocators.online.torch_caching.rounding import MIB, parse_divisions
from allocators.parts.units import MAX_BYTES
from harness.traces import limits

PAGE = 2 * MIB
"""Every expandable segment is a whole number of these."""

_ACTIONS = {
    "alloc",
    "free_completed",
    "segment_alloc",
    "segment_free",
    "segment_map",
    "segment_unmap",
}
_LONG_STACK = 200
_MOST_FILE_NAME_CHARACTERS = 255
_LIBRARY = re.compile(r"(^|[/\\])(torch|site-packages|dist-packages)[/\\]")

log = logging.getLogger("allocbench")


class Event(NamedTuple):
    action: str
    address: int
    size: int
    stream: int
    label: str


class Held(NamedTuple):
    """A segment, or a page of an expandable one."""

    size: int
    stream: int
    small: bool
    pool: tuple[int, ...] = (0, 0)


class Live(NamedTuple):
    requested: int
    granted: int | None
    """None for a block that is known only from its free."""
    stream: int
    label: str


@dataclass
class SnapshotState:
    """The allocator at one moment, by address."""

    segments: dict[int, Held] = field(default_factory=dict)
    pages: dict[int, Held] = field(default_factory=dict)
    live: dict[int, Live] = field(default_factory=dict)
    private: dict[int, Held] = field(default_factory=dict)
    """The segments of CUDA graphs' own pools, whenever they were made."""

    def map(self, address: int, size: int, page: Held) -> None:
        added = pages(address, size)
        if (len(self.pages) + len(added)) * PAGE > limits.MAX_MAPPED_BYTES:
            raise InputError(
                f"more than the limit of {limits.MAX_MAPPED_BYTES:,} bytes is mapped at once; "
                "dump the snapshot again"
            )
        self.pages |= dict.fromkeys(added, page)


def pages(address: int, size: int) -> range:
    if size > limits.MAX_MAPPED_BYTES or size % PAGE:
        raise ValueError(f"{size} bytes of pages")
    return range(address, address + size, PAGE)


def _natural(value: Any) -> int:
    if not 0 <= operator.index(value) <= MAX_BYTES:
        raise ValueError("a size or address out of range")
    return int(value)


def read_events(name: str, history: Sequence[Any]) -> list[Event]:
    if len(history) > limits.MAX_EVENTS:
        raise InputError(
            f"{name}: more than {limits.MAX_EVENTS:,} events; record with lower max_entries"
        )
    events, sites = [], _CallSites()
    for entry in history:
        action = "free_completed" if entry["action"] == "free" else entry["action"]  # its old name
        if action in _ACTIONS:
            label = sites.of(entry.get("frames")) if action == "alloc" else ""
            place = _natural(entry["addr"]), _natural(entry["size"])
            events.append(Event(action, *place, operator.index(entry.get("stream", 0)), label))
        elif action == "oom":
            log.warning("%s: leaving out a request of %d bytes that failed", name, entry["size"])
    return events


def final_state(segments: Iterable[Mapping[str, Any]]) -> SnapshotState:
    state, sites = SnapshotState(), _CallSites()
    seen: dict[int, object] = {}
    for segment in segments:
        # A pickle can refer to one long list from every segment, at two bytes each.
        if (blocks := segment["blocks"]) and id(blocks) in seen:
            raise InputError("two segments share one list of blocks; dump the snapshot again")
        seen[id(blocks)] = blocks
        address, size = _natural(segment["address"]), _natural(segment["total_size"])
        stream, small = operator.index(segment.get("stream", 0)), segment["segment_type"] == "small"
        pool = segment.get("segment_pool_id") or (0, 0)
        held = Held(size, stream, small, tuple(map(int, pool[:2])))
        if any(held.pool):
            state.private[address] = held
        if segment.get("is_expandable"):
            state.map(address, size, held._replace(size=PAGE))
        else:
            state.segments[address] = held
        for block in blocks:
            granted = _natural(block["size"])
            if block["state"] != "inactive":
                requested = _natural(block.get("requested_size", granted))
                state.live[address] = Live(
                    requested, granted, stream, sites.of(block.get("frames"))
                )
            address += granted
    return state


class _CallSites:
    """Walks a long stack once, however many entries refer to it."""

    def __init__(self) -> None:
        self._known: dict[int, str] = {}

    def of(self, frames: Sequence[Mapping[str, Any]] | None) -> str:
        if not frames or len(frames) < _LONG_STACK:
            return call_site(frames)
        if id(frames) not in self._known:
            self._known[id(frames)] = call_site(frames)
        return self._known[id(frames)]


@functools.lru_cache(1 << 12)
def _in_library(path: str) -> bool:
    return _LIBRARY.search(path) is not None


def call_site(frames: Sequence[Mapping[str, Any]] | None) -> str:
    """The innermost Python frame outside libraries. Folders are left out: they name people."""
    chosen = None
    for frame in frames or ():
        filename = frame.get("filename", "")
        if filename.endswith(".py"):
            if not _in_library(filename):
                chosen = frame
                break
            chosen = chosen or frame
    if chosen is None:
        return ""
    file = re.split(r"[/\\]", chosen["filename"][-_MOST_FILE_NAME_CHARACTERS:])[-1]
    return f"{file}:{int(chosen.get('line', 0))} {chosen.get('name', ''):.40s}".strip()


def read_settings(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not at their defaults, as `torch-caching`'s parameters."""
    settings: dict[str, Any] = {}
    if 0 < given.get("max_split_size", -1) < MAX_BYTES:
        settings["max_split_size_mb"] = int(given["max_split_size"]) // MIB
    if given.get("expandable_segments"):
        settings["expandable_segments"] = True
    # The table is keyed by each band's lowest size in MiB, and the option by its highest.
    table = sorted(
        (int(k), int(n)) for k, n in (given.get("roundup_power2_divisions") or {}).items()
    )
    if any(parts for _, parts in table):
        bands = [f"{2 * low}:{parts}" for low, parts in table[:-1]] + [f">:{table[-1][1]}"]
        text = str(table[0][1]) if len({n for _, n in table}) == 1 else f"[{','.join(bands)}]"
        with at(f"{name}: roundup_power2_divisions"):
            settings["roundup_power2_divisions"] = parse_divisions(text)
    configured = f"{given.get('PYTORCH_CUDA_ALLOC_CONF', ''):s}"
    if rounding := re.search(r"max_non_split_rounding_mb:(\d+)", configured):
        settings["max_non_split_rounding_mb"] = int(rounding[1])
    if given.get("garbage_collection_threshold"):
        log.warning("%s: garbage_collection_threshold is replayed as trims, which free more", name)
    return settings
