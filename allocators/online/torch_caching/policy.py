import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal

from allocators.abilities import Segment
from allocators.api import Device, Placement, Request
from allocators.errors import OutOfMemory
from allocators.online.torch_caching.ranges import ExpandableRange
from allocators.online.torch_caching.rounding import (
    GRANULE,
    MIB,
    SMALL_REQUEST,
    parse_divisions,
    rounder,
)
from allocators.parts.chunks import Chunk, ChunksBySize, SubAllocator, address
from allocators.parts.tensors import GLOBAL_SCOPE
from allocators.parts.units import MAX_BYTES, round_up
from allocators.specs.params import Param

PoolKey = tuple[str, int, bool]
"""Scope, stream, and whether the pool is for small requests."""


class TorchCaching(SubAllocator):
    """Best fit in cached segments, with separate pools for each stream and for small requests.

    PyTorch's CUDA caching allocator. Chunks split and merge within a segment, and a segment
    goes back only when it is wholly free, on a trim or when the device refuses. So one small
    survivor can pin a segment of any size. A search is a bisection.

    PyTorch breaks ties by address, which a trace cannot know; drivers mostly hand out
    descending ones, which is `tie_break=newest`. From 2.14 it takes the `oldest` segment.
    """

    def __init__(
        self,
        device: Device,
        max_split_size_mb: Annotated[
            int | None,
            Param(
                "Never split a chunk of this many MiB or more",
                minimum=20,
                tune=(32, 64, 128, 256, 512),
            ),
        ] = None,
        max_non_split_rounding_mb: Annotated[
            int,
            Param("How far such a chunk may exceed its request", minimum=20, tune=(20, 64, 512)),
        ] = 20,
        roundup_power2_divisions: Annotated[
            int | str,
            Param(
                "Sizes between powers of two: N, or [256:1,>:8]",
                parse=parse_divisions,
                tune=(0, 2, 4, 8, 16),
            ),
        ] = 0,
        expandable_segments: Annotated[
            bool, Param("Map pages of one range per pool", tune=(False, True))
        ] = False,
        tie_break: Annotated[
            Literal["newest", "oldest"], Param("The segment that wins among equal chunks")
        ] = "newest",
    ) -> None:
        super().__init__(device, GRANULE)
        self._max_split = max_split_size_mb * MIB if max_split_size_mb else MAX_BYTES
        self._max_rounding = max_non_split_rounding_mb * MIB
        self._round = rounder(roundup_power2_divisions)
        self._expandable = expandable_segments
        # An adopted heap's segments rank from 0 upwards, in address order.
        self._ranks = itertools.count(-1, -1) if tie_break == "newest" else itertools.count(1 << 32)
        self._pools: dict[PoolKey, ChunksBySize] = {}

    def _pool(self, key: PoolKey) -> ChunksBySize:
        if key not in self._pools:
            scope, stream, small = key
            if self._expandable:
                page_size = 2 * MIB if small else 20 * MIB
                self._pools[key] = ExpandableRange(self._device, scope, stream, page_size)
            else:
                self._pools[key] = ChunksBySize()
        return self._pools[key]

    def _take(self, nbytes: int, request: Request) -> tuple[Chunk, ChunksBySize]:
        nbytes = self._round(nbytes)
        small = nbytes <= SMALL_REQUEST
        key = request.scope or GLOBAL_SCOPE, request.stream, small
        pool = self._pools.get(key) or self._pool(key)
        chunk = pool.take(nbytes)
        limit = self._max_split if nbytes < self._max_split else nbytes + self._max_rounding
        if chunk is None or chunk.nbytes >= limit:
            if chunk:  # a refusal counts as a miss: no other candidate is tried
                chunk.release(pool)
            chunk = self._grow(pool, nbytes, request)

        spare = chunk.nbytes - nbytes
        if (
            spare >= GRANULE
            if small or self._expandable
            else spare > MIB and nbytes < self._max_split
        ):
            chunk.split(nbytes, pool)
        return chunk, pool

    def _grow(self, pool: ChunksBySize, nbytes: int, request: Request) -> Chunk:
        with suppress(OutOfMemory):
            return self._new_chunk(pool, nbytes, request)
        if self._release_oversize(pool, max(nbytes, self._max_split)):
            with suppress(OutOfMemory):
                return self._new_chunk(pool, nbytes, request)
        self.trim()
        return self._new_chunk(pool, nbytes, request)

    def _new_chunk(self, pool: ChunksBySize, nbytes: int, request: Request) -> Chunk:
        if isinstance(pool, ExpandableRange):
            return pool.extend(nbytes)
        size = 20 * MIB if SMALL_REQUEST < nbytes < 10 * MIB else round_up(nbytes, 2 * MIB)
        block = self._device.alloc(Request(size, scope=request.scope, stream=request.stream))
        return Chunk(block, address(next(self._ranks)), 0, size)

    def _release_oversize(self, pool: ChunksBySize, wanted: int) -> bool:
        """Release the smallest oversize segment that is enough, or else the largest ones."""
        if self._expandable:
            return False
        chosen = []
        for chunk in itertools.chain(pool.at_least(wanted), pool.below(wanted)):
            if wanted <= 0 or chunk.nbytes < self._max_split:
                break
            if chunk.is_whole:
                chosen.append(chunk)
                wanted -= chunk.nbytes
        for chunk in chosen:
            self._device.free(chunk.claim().block)
        return wanted <= 0

    def trim(self) -> None:
        for pool in self._pools.values():
            if isinstance(pool, ExpandableRange):
                pool.unmap_free_pages()
        if not self._expandable:
            self._release_empty_blocks()

    def adopt_heap(self, heap: Sequence[Segment]) -> list[Placement] | None:
        if any((segment.range_offset is not None) != self._expandable for segment in heap):
            return None  # with these settings that heap could never have arisen
        placements = []
        for rank, segment in enumerate(heap):
            pool = self._pool((GLOBAL_SCOPE, segment.stream, segment.small))
            if isinstance(pool, ExpandableRange):
                first = pool.map_at(segment.range_offset or 0, segment.nbytes)
            else:
                block = self._device.alloc(Request(segment.nbytes, stream=segment.stream))
                first = Chunk(block, address(rank), 0, segment.nbytes)
                self._emptied[block.id] = first  # in case it has no tenants
            base, end = first.offset, first.offset + segment.nbytes
            rest: Chunk | None = first
            for offset, nbytes in segment.tenants:
                assert rest is not None
                chunk, start = rest, base + offset
                if start > chunk.offset:
                    gap, chunk = chunk, chunk.split(start - chunk.offset)
                    gap.release(pool)
                rest = chunk.split(nbytes) if start + nbytes < end else None
                self._live[chunk.block.id, start] = chunk, pool
                placements.append(Placement(chunk.block, start, chunk.nbytes))
            if rest:
                rest.release(pool)
        return placements
