"""What a bisection found, in a table and in sentences."""

from harness.report import cells
from harness.report.cells import Cell
from harness.report.document import Table
from harness.workflows.bisect.measure import Reading
from harness.workflows.bisect.search import Bisection


def _figure(reading: Reading) -> Cell:
    return reading.outcome if reading.value is None else cells.count(reading.value)


def table(found: Bisection) -> Table:
    rows = [
        [
            reading.commit.hash[:8],
            verdict,
            _figure(reading),
            reading.commit.subject,
            reading.message,
        ]
        for reading, verdict in found.measured
    ]
    whole = Table(["commit", "verdict", found.criterion.metric, "subject", "reason"], rows)
    return whole if any(row[-1] for row in rows) else whole.without("reason")


def conclusion(found: Bisection) -> list[str]:
    good, bad, metric = found.good.reading, found.bad.reading, found.criterion.metric
    ends = (
        f"{metric} is {_figure(good)} at {good.commit.hash[:8]} "
        f"and {_figure(bad)} at {bad.commit.hash[:8]}"
    )
    if commit := found.first_bad:
        there = next(reading for reading, _ in found.measured if reading.commit == commit)
        return [
            f"The first bad commit is {commit.hash} ({commit.subject}).",
            f"There {metric} is {_figure(there)}, against {_figure(good)} at the good end.",
        ]
    if found.candidates:
        return [
            f"{ends}, but skipped commits hide where it changed.",
            f"The first bad commit is one of {', '.join(map(str, found.candidates))}.",
        ]
    if bad.value is not None and (good.value is None or bad.value < good.value):
        return [f"BAD is better than GOOD: {ends}; choose a BAD that shows the regression."]
    if good.value != bad.value:
        allowed = found.criterion.tolerance
        return [f"The ends do not differ by more than {allowed}: {ends}; lower --tolerance."]
    return [f"The ends do not differ: {ends}; try an older GOOD, or another trace or --metric."]
