from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np

from allocators.api import Limits
from allocators.errors import Unsupported
from allocators.lifetimes import Ints, Lifetimes
from allocators.offline.packing.first_fit import STEPS_PER_BUFFER, first_fit
from allocators.offline.packing.problem import Packing, arena_plan, packings
from allocators.parts.kernels import kernel
from allocators.parts.units import MAX_BYTES
from allocators.planned import Plan
from allocators.specs.params import Param

Order = Literal[
    "size", "area", "neighbours-size", "lifetime", "neighbours", "start", "end", "input", "best"
]

# The keys of each order, ascending, the deciding one last. What still ties goes by row.
_KEYS: dict[str, Callable[[Packing], tuple[Any, ...]]] = {
    "size": lambda p: (-p.size,),
    "area": lambda p: (-p.duration * p.size,),
    "neighbours-size": lambda p: (-p.size, -p.size.astype(float) * p.neighbours),
    "lifetime": lambda p: (-p.duration,),
    "neighbours": lambda p: (-p.size, -p.neighbours),
    "start": lambda p: (-p.size, p.start),
    "end": lambda p: (-p.size, ~p.end),
    "input": lambda p: (p.rows,),
}


class Greedy:
    """Give each buffer in turn the lowest gap that is free throughout its life.

    One arena for each scope. Orders take the largest size, area (size times lifetime), lifetime
    or number of neighbours first, or the earliest start, or the latest end. No order always
    wins, and none bounds the waste. Time and memory grow with the buffers, not with their pairs.
    """

    def __init__(
        self, order: Annotated[Order, Param("Who goes first; best tries every order")] = "best"
    ) -> None:
        self._order = order

    def plan(self, lifetimes: Lifetimes, limits: Limits) -> Plan:
        arenas = packings(lifetimes, limits.capacity)
        return arena_plan(lifetimes, arenas, [pack(arena, self._order) for arena in arenas])


def pack(packing: Packing, order: Order = "best") -> Ints:
    """Each buffer's offset."""
    if not len(packing):
        return np.zeros(0, np.int64)
    best, ceiling = None, MAX_BYTES
    for name in _KEYS if order == "best" else [order]:
        if ceiling < packing.bound:
            break
        turns = np.lexsort(_KEYS[name](packing))
        run = kernel(first_fit, STEPS_PER_BUFFER * len(packing))
        offset, fits = run(turns, *packing.spans, packing.size, packing.alignment, ceiling)
        if fits:
            best, ceiling = offset, packing.height(offset) - 1
    if best is None:
        raise Unsupported("the arena exceeds 63 bits; check the unit of the sizes and alignments")
    return best
