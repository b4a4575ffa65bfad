"""PyTorch's expandable segments: a pool that is one address range, mapped page by page."""

from allocators.abilities import VirtualMemory
from allocators.api import Device, Request
from allocators.errors import OutOfMemory, Unsupported
from allocators.online.torch_caching.gaps import Gaps
from allocators.parts.chunks import Chunk, ChunksBySize
from allocators.parts.units import round_up

_RANGE_BYTES = 20 << 39  # 10 TiB: a whole number of pages of either size


class ExpandableRange(ChunksBySize):
    def __init__(self, device: Device, scope: str, stream: int, page_size: int) -> None:
        if not isinstance(device, VirtualMemory):
            raise Unsupported("expandable_segments needs a device that can map pages")
        super().__init__()
        self._device = device
        self._page_size = page_size
        self._block = device.reserve(Request(_RANGE_BYTES, scope=scope, stream=stream), page_size)
        self._gaps = Gaps(_RANGE_BYTES // page_size, page_size)
        Chunk(self._block, 0, 0, _RANGE_BYTES).release(self._gaps)
        self._fresh: dict[int, Chunk] = {}
        """The free chunks that no trim has seen, since only they can hold a whole page."""

    def add(self, chunk: Chunk) -> None:
        super().add(chunk)
        self._fresh[chunk.key] = chunk
        self._gaps.widen(chunk)

    def delete(self, key: int) -> None:
        super().delete(key)
        self._fresh.pop(key, None)

    def take(self, nbytes: int) -> Chunk | None:
        """A chunk that could grow into a gap counts as that much larger, so it is chosen late."""
        leader = None
        for chunk in self.at_least(nbytes):
            if leader and self._reach(chunk) >= self._reach(leader):
                break
            leader = chunk
        return leader and leader.claim()

    def _reach(self, chunk: Chunk) -> int:
        after = chunk.after
        return chunk.nbytes + (after.nbytes if after and after.home is self._gaps else 0)

    def extend(self, nbytes: int) -> Chunk:
        """Map the missing pages of the lowest gap that, with its free neighbours, is enough."""
        chunk = self._gaps.lowest(nbytes)
        if chunk is None:
            raise OutOfMemory("the pool's address range is full")
        while chunk.home is not self or chunk.nbytes < nbytes:
            gap, mapped = (chunk.after, chunk.nbytes) if chunk.home is self else (chunk, 0)
            assert gap is not None
            missing = min(round_up(nbytes - mapped, self._page_size), gap.nbytes)
            chunk = self.map_at(gap.offset, missing).release(self)
        return chunk.claim()

    def map_at(self, offset: int, nbytes: int) -> Chunk:
        """Map pages that lie in one gap. The chunk is in no free list."""
        self._device.map(self._block, offset, nbytes)
        gap = next(self._gaps.downwards(offset + 1))
        return _cut(gap, offset, nbytes)

    def unmap_free_pages(self) -> None:
        for chunk in list(self._fresh.values()):
            start = round_up(chunk.offset, self._page_size)
            nbytes = (chunk.offset + chunk.nbytes - start) // self._page_size * self._page_size
            if nbytes > 0:
                self._device.unmap(self._block, start, nbytes)
                _cut(chunk, start, nbytes).release(self._gaps)
        self._fresh.clear()


def _cut(chunk: Chunk, offset: int, nbytes: int) -> Chunk:
    """Claim part of a chunk, and leave the rest in its list."""
    home = chunk.home
    assert home is not None
    chunk.claim()
    if offset > chunk.offset:
        front, chunk = chunk, chunk.split(offset - chunk.offset)
        front.release(home)
    if nbytes < chunk.nbytes:
        chunk.split(nbytes).release(home)
    return chunk
