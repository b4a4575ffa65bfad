"""Delta debugging over lifetimes: the least of a trace that still shows a problem."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from allocators.errors import InputError
from allocators.lifetimes import Ints
from allocators.parts.units import format_size
from harness.engine.result import Result
from harness.traces.trace import Trace

Replay = Callable[[Trace, str], Result]

_LEAST_EXCESS = 64 << 10


@dataclass(frozen=True)
class Condition:
    """Either `bad` has an `outcome`, or it reserves too much beside `good`, which must be `ok`."""

    bad: str
    good: str | None = None
    outcome: str | None = None
    ratio: float | None = None
    min_excess: int | None = None
    crash: str = ""
    """The exception of an `error`, so that shrinking does not slip into another crash."""

    def measure(self, trace: Trace, replay: Replay) -> tuple[Result, Result | None]:
        return replay(trace, self.bad), None if self.good is None else replay(trace, self.good)

    def holds(self, bad: Result, good: Result | None) -> bool:
        if bad.outcome != (self.outcome or "ok") or (good and good.outcome != "ok"):
            return False
        if self.outcome:
            return self.crash in bad.message
        more, less = bad.peak_reserved_bytes or 0, (good.peak_reserved_bytes or 0) if good else 0
        return more >= (self.ratio or 1) * less and more - less >= max(self.min_excess or 0, 1)

    def settled(self, bad: Result, good: Result | None) -> Self:
        """Fill in what was not given from the first measurement, and insist that it holds."""
        settled = self
        if self.outcome == "error":
            found = re.search(r"\w+ at \S+:\d+", bad.message)
            settled = replace(self, crash=found[0] if found else "")
        elif not self.outcome and good and good.peak_reserved_bytes and bad.peak_reserved_bytes:
            excess = max(bad.peak_reserved_bytes - good.peak_reserved_bytes, 0)
            if self.ratio is None:
                half = 1 + int(50 * excess / good.peak_reserved_bytes) / 100
                settled = replace(settled, ratio=min(half, 2))
            if self.min_excess is None:
                # With no floor, everything shrinks to one tiny request rounded up to a page.
                floor = min(excess // 2, _LEAST_EXCESS)
                settled = replace(settled, min_excess=max(excess // 10, floor))
        if not settled.holds(bad, good):
            figures = " and ".join(describe(row) for row in (bad, good) if row)
            raise InputError(
                f"{bad.trace}: it is not true at the start that {settled}: {figures}; "
                "change the condition"
            )
        return settled

    def __str__(self) -> str:
        if self.outcome:
            return f"{self.bad} is {self.outcome}" + f" where {self.good} is ok" * bool(self.good)
        if (self.ratio or 1) == 1 and not self.min_excess:
            return f"{self.bad} reserves more than {self.good}"
        return (
            f"{self.bad} reserves at least {self.ratio or 1:g} times what {self.good} does, "
            f"and {format_size(self.min_excess or 1)} more"
        )


def describe(row: Result) -> str:
    if row.outcome == "ok":
        return f"{row.allocator} reserves {row.peak_reserved_bytes:,} bytes"
    return f"{row.allocator} is {row.outcome} ({row.message})"


class Shrinker:
    """`best` always shows the problem, so the search can be stopped at any moment."""

    def __init__(self, trace: Trace, shows: Callable[[Trace], bool]) -> None:
        self.best = trace
        self.attempts = 0
        self._shows = shows

    def run(self, doing: Callable[[str], None]) -> None:
        """Afterwards no single allocation or trim can be removed."""
        self._doing = doing
        self._keep_largest()
        while True:
            before = len(self.best), len(self.best.trims)
            self._remove_runs(lambda trace: len(trace.trims), _without_trims)
            self._remove_runs(len, _without_rows)
            if before == (len(self.best), len(self.best.trims)):
                return

    def _accept(self, candidate: Trace) -> bool:
        self.attempts += 1
        self._doing(f"{len(self.best):,} allocations left after {self.attempts:,} attempts")
        if len(candidate) and self._shows(candidate):
            self.best = candidate
            return True
        return False

    def _keep_largest(self) -> None:
        """A few large requests explain more than many small ones, so try those first."""
        trace, count = self.best, 1
        by_size = np.argsort(-trace.lifetimes.nbytes, kind="stable")
        while count < len(trace) and not self._accept(trace.take(np.sort(by_size[:count]))):
            count *= 2

    def _remove_runs(
        self, count: Callable[[Trace], int], without: Callable[[Trace, Ints], Trace]
    ) -> None:
        """Try to remove halves, then quarters, and so on down to single items."""
        length = count(self.best)
        while length:
            end = count(self.best)
            while end > 0:
                self._accept(without(self.best, np.arange(max(end - length, 0), end)))
                end -= length
            length = 0 if length == 1 else -(-min(length, count(self.best)) // 2)


def _without_rows(trace: Trace, rows: Ints) -> Trace:
    return trace.take(np.delete(np.arange(len(trace)), rows))


def _without_trims(trace: Trace, indices: Ints) -> Trace:
    return replace(trace, trims=np.delete(trace.trims, indices))
