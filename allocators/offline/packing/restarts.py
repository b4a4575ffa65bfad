"""Runs many short descents with different preferences.

A descent either succeeds quickly or is lost for very long, so many short ones beat one long one.
"""

import random

import numpy as np

from allocators.lifetimes import Ints
from allocators.offline.packing import descent
from allocators.offline.packing.problem import Packing
from allocators.parts.kernels import kernel

# Descending keys, the deciding one first: W is the lifetime, A the area, T the fullest section.
_RANKINGS = ("WAT", "TAW", "TWA")
_NOISE = 0.35
_FAILURES = 50
_SETUP_STEPS = 100_000
_MOST_TRAIL_ROWS = 1 << 22
_MOST_BYTES = 1 << 60


class Restarts:
    def __init__(self, packing: Packing) -> None:
        self.packing = packing
        self.count = 0
        first, stop = packing.spans
        slides = packing.size % packing.common_alignment == 0
        self._buffers = descent.Buffers(first, stop, packing.size, packing.alignment, slides)
        self._blame = np.zeros(len(packing.moments), np.int64)
        self._random = random.Random(0)  # Python promises this sequence for good; numpy does not
        self._fullest: Ints | None = None
        self._pairs = int(packing.neighbours.sum()) // 2
        self._step = descent.STEPS_PER_VISIT * len(packing) + int((stop - first).sum())

    def affordable(self, budget: int) -> bool:
        """Whether a descent that never fails would end within the budget and bounded memory."""
        packing = self.packing
        small = sum(packing.size.tolist()) + sum(packing.alignment.tolist()) < _MOST_BYTES
        return small and self._pairs < _MOST_TRAIL_ROWS and len(packing) * self._step < 2 * budget

    def next(self, capacity: int, budget: int) -> tuple[Ints | None, bool, int]:
        """The offsets if it finds some; whether it proved that there are none; the steps taken."""
        count, buffers = self.count, len(self.packing)
        self.count += 1
        # The periods here and of the aims share no factor, so every combination comes up.
        rank, by_section = self._rank(_RANKINGS[count % 3], noisy=count > 2), count % 4 != 3
        failures = _FAILURES * _luby(count // 5 + 1)
        rows = min(self._pairs + 2 * buffers * failures, _MOST_TRAIL_ROWS)
        state = descent.new_state(buffers, len(self._blame), rows)
        run = kernel(descent.descend, self._step * (buffers + min(failures, buffers**2)) // 2)
        verdict, steps = run(
            self._buffers, state, capacity, rank, self._blame, by_section, failures, budget
        )
        self._blame -= self._blame // 3
        offset = state.low if verdict == descent.PACKED else None
        return offset, verdict == descent.IMPOSSIBLE, int(steps) + _SETUP_STEPS

    def _rank(self, ranking: str, noisy: bool) -> Ints:
        packing = self.packing
        if self._fullest is None:
            load = np.append(packing.per_section(packing.size), 0)
            self._fullest = np.maximum.reduceat(load, np.stack(packing.spans, 1).ravel())[::2]
        draws = np.array([self._random.random() for _ in range(2 * len(packing))]).reshape(2, -1)
        noise = _NOISE if noisy else 0.0
        width, area = packing.duration * (1 + noise * (2 * draws - 1))
        keys = {"W": width, "A": area * packing.size, "T": self._fullest}
        return np.argsort(np.lexsort([-keys[letter] for letter in reversed(ranking)]))


def _luby(index: int) -> int:
    """1, 1, 2, 1, 1, 2, 4, ...: the restart lengths of Luby, Sinclair and Zuckerman."""
    while index & (index + 1):
        index -= (1 << index.bit_length() - 1) - 1
    return (index + 1) // 2
