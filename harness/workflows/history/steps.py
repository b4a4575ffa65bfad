"""Where a benchmark's value moved."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

REFERENCE = "reference_seconds"

_TIME_FACTOR, _LONE_TIME_FACTOR, _LEAST_BEFORE = 1.3, 3.0, 3


@dataclass(frozen=True)
class Step:
    machine: str
    position: int
    commit: str
    subject: str
    previous_commit: str
    """The last one measured before. Any between the two may be the cause too."""
    commits_between: int
    benchmark: str
    group: str
    metric: str
    params: str
    unit: str
    before: float
    after: float

    @property
    def regression(self) -> bool:
        return self.after > self.before


def find_steps(frame: "pd.DataFrame") -> list[Step]:
    """Newest first. A new version of a benchmark starts a new series."""
    rows: list[Any] = list(frame[frame["status"] == "ok"].itertuples())
    series: dict[tuple[str, ...], list[Any]] = {}
    speeds: dict[tuple[str, str], dict[str, float]] = {}
    for row in rows:
        if row.metric == REFERENCE:
            speeds.setdefault((row.machine, row.commit), {})[row.group] = row.value
        else:
            # Bytes are the same under any Python, and times are not.
            environment = row.environment if row.unit == "seconds" else ""
            key = (row.machine, environment, row.benchmark, row.params, row.version)
            series.setdefault(key, []).append(row)

    def reference(row: Any) -> float:
        known = speeds.get((row.machine, row.commit), {"": 1.0})
        return known.get(row.group) or statistics.median(known.values())

    steps = []
    for points in series.values():
        values = [point.value for point in points]
        if points[0].unit == "seconds":
            found = _time_steps(values, [reference(point) for point in points])
        else:
            found = _exact_steps(values)
        for index, before, after in found:
            at, previous = points[index], points[index - 1]
            where = (at.machine, int(at.position), at.commit, at.subject, previous.commit)
            between = max(int(at.position - previous.position) - 1, 0)
            what = (at.benchmark, at.group, at.metric, at.params, at.unit)
            steps.append(Step(*where, between, *what, before, after))
    return sorted(steps, key=lambda step: -step.position)


def _exact_steps(values: Sequence[float]) -> Iterator[tuple[int, float, float]]:
    for index, (before, after) in enumerate(itertools.pairwise(values), start=1):
        if after != before:
            yield index, *(int(v) if float(v).is_integer() else v for v in (before, after))  # type: ignore[misc]


def _time_steps(
    times: Sequence[float], references: Sequence[float]
) -> Iterator[tuple[int, float, float]]:
    """asv's steps, less those that are small or brief, or that the machine's own speed explains."""
    from asv.step_detect import detect_steps

    relative = [time / reference for time, reference in zip(times, references, strict=True)]
    levels = [(start, end, level) for start, end, level, _, _ in detect_steps(list(times))]
    # A level of one commit with another after it was a blip.
    levels = [entry for entry in levels if entry[1] - entry[0] > 1 or entry is levels[-1]]
    for (first, last, before), (start, end, after) in itertools.pairwise(levels):
        old, new = statistics.median(relative[first:last]), statistics.median(relative[start:end])
        factor = _TIME_FACTOR if end - start >= _LEAST_BEFORE else _LONE_TIME_FACTOR
        slower = after > before * factor and new > old * factor
        faster = before > after * factor and old > new * factor
        if start >= _LEAST_BEFORE and (slower or faster):
            yield start, before, after
