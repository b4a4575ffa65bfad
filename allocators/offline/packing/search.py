import heapq
from dataclasses import replace
from typing import Annotated

from allocators.api import Limits
from allocators.errors import OutOfMemory
from allocators.lifetimes import Ints, Lifetimes
from allocators.offline.packing.constrained import Constrained, arenas_of
from allocators.offline.packing.constrained_search import ConstrainedSearch, Searching
from allocators.offline.packing.greedy import pack
from allocators.offline.packing.problem import Packing, arena_plan
from allocators.offline.packing.restarts import Restarts
from allocators.planned import Plan
from allocators.specs.params import Param

# Where successive descents aim, in eighths of the way from the bound to just under the best plan.
# The bound prunes hardest; only the last aim can prove a plan above the bound optimal.
_AIMS = (0, 4, 0, 6, 0, 7, 8)


class Search:
    """Improve on the best greedy plan by exact search, until it is optimal or the budget is spent.

    With a capacity it stops at the first plan that fits. The budget counts steps, so the plan is
    the same on any machine. `descent.py` has the search, and `restarts.py` what varies it.
    """

    def __init__(
        self,
        budget: Annotated[
            int, Param("Millions of steps; the default is about 5 s", minimum=0, maximum=10**12)
        ] = 4000,
    ) -> None:
        self._budget = budget

    def plan(self, lifetimes: Lifetimes, limits: Limits) -> Plan:
        arenas = arenas_of(lifetimes, limits.capacity)
        # Several arenas share the capacity, so each is made as small as it can be.
        enough = limits.capacity if len(arenas) == 1 else None
        searches: list[Searching] = [
            ConstrainedSearch(a, _ArenaSearch) if isinstance(a, Constrained) else _ArenaSearch(a)
            for a in arenas
        ]
        for search in searches:
            search.run(self._budget * 10**6 // len(searches), enough)

        bound, height = sum(s.bound for s in searches), sum(s.height for s in searches)
        remedy = f"raise the budget from {self._budget}"
        if limits.capacity is not None and height > limits.capacity:
            found = f"the best plan found needs {height:,} bytes"
            if bound > limits.capacity:
                raise OutOfMemory(f"it is proven that no plan fits the capacity; {found}")
            raise OutOfMemory(f"{found}; that none fits the capacity is not proven, so {remedy}")
        note = "proven optimal"
        if height > bound:
            why = "it fits the capacity" if enough is not None else f"to search on, {remedy}"
            note = f"not proven optimal: none is below {bound:,} bytes; {why}"
        plan = arena_plan(lifetimes, arenas, [search.offset for search in searches])
        return replace(plan, optimal=height == bound, note=note)


class _ArenaSearch:
    """Works on whichever independent part is highest. No plan is lower than `bound`."""

    def __init__(self, packing: Packing) -> None:
        self._packing = packing
        self._granule = packing.granule
        self.offset: Ints = pack(packing)
        self.bound = packing.bound

    @property
    def height(self) -> int:
        return self._packing.height(self.offset)

    def run(self, budget: int, enough: int | None) -> None:
        tops = self.offset + self._packing.size
        parts = self._packing.parts(tops > max(self.bound, enough or 0))
        queue = [(-int(tops[part].max()), number) for number, part in enumerate(parts)]
        heapq.heapify(queue)
        begun: dict[int, Restarts] = {}
        while queue and -queue[0][0] > max(self.bound, enough or 0) and budget > 0:
            height, number = -queue[0][0], queue[0][1]
            if number not in begun:
                begun[number] = Restarts(self._packing.take(parts[number]))
            restarts = begun[number]
            if not restarts.affordable(budget) or (enough is not None and self.bound > enough):
                return
            aim = self._aim(height, restarts.count) if enough is None else enough
            offset, impossible, steps = restarts.next(aim, budget)
            budget -= steps
            if offset is not None:
                self.offset[parts[number]] = offset
                heapq.heapreplace(queue, (-restarts.packing.height(offset), number))
            elif impossible:
                self.bound = (aim // self._granule + 1) * self._granule

    def _aim(self, height: int, count: int) -> int:
        granules = (height - self.bound) // self._granule - 1
        return self.bound + granules * _AIMS[count % len(_AIMS)] // 8 * self._granule
