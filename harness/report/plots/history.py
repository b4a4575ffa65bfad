"""A panel for each metric across commits, with a line for each parameter."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from harness.report.plots import style
from harness.report.plots.style import Look
from harness.report.series import HistoryChart, MetricPanel

_MOST_TICKS = 7
_SMALL_SPREAD = 0.2
_WORSE, _BETTER = "^", "v"


def draw(chart: HistoryChart) -> Figure:
    columns = 2 if len(chart.panels) in (2, 4) else 3
    rows = max(-(-len(chart.panels) // columns), 1)
    height = max(2.3 * rows, 0.2 * len(chart.series) + 0.8)
    figure = Figure(figsize=(11, height), layout="constrained")
    for place, panel in enumerate(chart.panels, start=1):
        _panel(figure.add_subplot(rows, columns, place), panel, chart.commits)
    if key := _key(chart):
        figure.legend(key.values(), key, loc="outside right upper", fontsize=8)
    return figure


def _key(chart: HistoryChart) -> dict[str, Line2D]:
    key = {}
    for series in chart.series:
        if series.name:
            look = Look.nth(series.index)
            key[series.name] = Line2D([], [], color=look.colour, linestyle=look.dashes)
    steps = [step for panel in chart.panels for step in panel.steps]
    if any(step.regression for step in steps):
        key["regression"] = Line2D([], [], color=style.INK, marker=_WORSE, linestyle="none")
    if any(not step.regression for step in steps):
        key["improvement"] = Line2D([], [], color=style.INK, marker=_BETTER, linestyle="none")
    return key


def _panel(axes: Axes, panel: MetricPanel, commits: Sequence[str]) -> None:
    values = [value for line in panel.lines for value in line.values]
    least, top = min(values), max(values)
    unit, scale = _axis_unit(panel.unit, top)
    for line in panel.lines:
        look = Look.nth(line.series.index)
        axes.plot(
            line.positions,
            np.array(line.values) / scale,
            drawstyle="steps-post",
            color=look.colour,
            linestyle=look.dashes,
            marker=".",
            markersize=4,
        )
    for step in panel.steps:
        marker = _WORSE if step.regression else _BETTER
        point, colour = (step.position, step.value / scale), Look.nth(step.series.index).colour
        axes.plot(*point, marker, color=colour, markeredgecolor=style.INK, markersize=8)

    ticks = _ticks(panel, len(commits))
    axes.set_xticks(ticks, [commits[tick][:7] for tick in ticks], rotation=35, ha="right", size=7)
    axes.set(title=panel.title, xlim=(-0.4, len(commits) - 0.6), ylabel=unit)
    # From zero, unless that would flatten a marked step out of sight.
    bottom = least if panel.steps and top - least < _SMALL_SPREAD * top else 0
    span = (top - bottom) / scale or 1
    axes.set_ylim(bottom / scale - 0.08 * span, bottom / scale + 1.12 * span)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.grid(axis="y")


def _axis_unit(unit: str, top: float) -> tuple[str, float]:
    if unit == "bytes":
        return style.size_unit(top)
    if unit == "seconds" and top < 2:
        return "ms", 1e-3
    return unit, 1


def _ticks(panel: MetricPanel, commits: int) -> list[int]:
    """The commits that made a step are named first, and others wherever there is room."""
    ticks: list[int] = []
    for position in (*(step.position for step in panel.steps), *reversed(range(commits))):
        if all(abs(position - tick) >= max(commits / _MOST_TICKS, 1) for tick in ticks):
            ticks.append(position)
    return ticks
