"""What the chart of one trace's metrics across commits shows."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from harness.report import text
from harness.report.series import HistoryChart, MetricLine, MetricPanel, SeriesName, StepMark
from harness.workflows.history.steps import REFERENCE, Step

if TYPE_CHECKING:
    import pandas as pd

_FIRST = (
    "peak_reserved_bytes",
    "peak_live_bytes",
    "fragmentation",
    "device_calls",
    "replay_seconds",
)


def metrics(frame: "pd.DataFrame", steps: Sequence[Step]) -> HistoryChart | None:
    """From one machine's rows of a group; None if nothing in them was measured."""
    measured = frame[(frame["status"] == "ok") & (frame["metric"] != REFERENCE)]
    if measured.empty:
        return None
    short = text.short_names(measured["params"], 28)
    names = {params: SeriesName(index, name) for index, (params, name) in enumerate(short.items())}
    positions = {commit: index for index, commit in enumerate(dict.fromkeys(frame["commit"]))}
    machine, group = frame["machine"].iloc[0], frame["group"].iloc[0]
    own = [step for step in steps if (step.machine, step.group) == (machine, group)]

    panels = []
    for metric in sorted(set(measured["metric"]), key=_order):
        rows = measured[measured["metric"] == metric]
        marks = tuple(
            StepMark(names[step.params], positions[step.commit], step.after, step.regression)
            for step in own
            if step.metric == metric
        )
        title = metric.removesuffix("_bytes").replace("_seconds", " time").replace("_", " ")
        lines = _lines(rows, names, positions)
        panels.append(MetricPanel(title, rows["unit"].iloc[0], lines, marks))
    return HistoryChart(tuple(positions), tuple(names.values()), tuple(panels))


def _order(metric: str) -> tuple[int, str]:
    return (_FIRST.index(metric) if metric in _FIRST else len(_FIRST)), metric


def _lines(
    rows: "pd.DataFrame", names: Mapping[str, SeriesName], positions: Mapping[str, int]
) -> tuple[MetricLine, ...]:
    return tuple(
        MetricLine(
            names[str(params)],
            tuple(positions[commit] for commit in line["commit"]),
            tuple(line["value"].tolist()),
        )
        for (params, _), line in rows.groupby(["params", "version"], sort=False, dropna=False)
    )
