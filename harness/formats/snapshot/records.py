"""A snapshot's dictionaries, as checked records."""

import logging
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from allocators.errors import InputError, at
from allocators.online.torch_caching.rounding import MIB, parse_divisions
from allocators.parts.units import MAX_BYTES
from harness.formats.snapshot.sites import Sites
from harness.traces import limits

PAGE = 2 * MIB
"""Every expandable segment is a whole number of these."""

log = logging.getLogger("allocbench")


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
    site: int = 0
    """Its number among the `Sites`."""


@dataclass
class SnapshotState:
    """The allocator at one moment, by address."""

    segments: dict[int, Held] = field(default_factory=dict)
    pages: dict[int, Held] = field(default_factory=dict)
    live: dict[int, Live] = field(default_factory=dict)
    private: dict[int, Held] = field(default_factory=dict)
    """The segments of CUDA graphs' own pools, whenever they were made."""

    @property
    def reserved_bytes(self) -> int:
        return sum(held.size for held in self.segments.values()) + len(self.pages) * PAGE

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


def natural(value: Any) -> int:
    if not 0 <= operator.index(value) <= MAX_BYTES:
        raise ValueError("a size or address out of range")
    return int(value)


def final_state(segments: Iterable[Mapping[str, Any]], sites: Sites) -> SnapshotState:
    state = SnapshotState()
    seen: dict[int, object] = {}
    for segment in segments:
        # A pickle can refer to one long list from every segment, at two bytes each.
        if (blocks := segment["blocks"]) and id(blocks) in seen:
            raise InputError("two segments share one list of blocks; dump the snapshot again")
        seen[id(blocks)] = blocks
        address, size = natural(segment["address"]), natural(segment["total_size"])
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
            granted = natural(block["size"])
            if block["state"] != "inactive":
                requested = natural(block.get("requested_size", granted))
                state.live[address] = Live(
                    requested, granted, stream, sites.number(block.get("frames"))
                )
            address += granted
    return state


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
