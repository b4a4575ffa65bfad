"""One trace's metrics across commits. Call it inside `style.drawing()`."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from harness.report import style, text
from harness.report.style import Look
from harness.workflows.history.steps import REFERENCE, Step

_MOST_TICKS = 7
_SMALL_SPREAD = 0.2
_FIRST = ("peak_reserved_bytes", "fragmentation", "device_calls", "replay_seconds")
_MARKS = {True: ("^", "regression"), False: ("v", "improvement")}


def metrics(frame: pd.DataFrame, steps: Sequence[Step]) -> Figure:
    """A panel for each metric and a line for each parameter, from one machine's rows of a group."""
    measured = frame[(frame["status"] == "ok") & (frame["metric"] != REFERENCE)]
    names = sorted(set(measured["metric"]), key=lambda m: ((*_FIRST, m).index(m), m))
    short = text.short_names(measured["params"], 28)
    looks = {params: Look.nth(index, name) for index, (params, name) in enumerate(short.items())}
    commits = list(dict.fromkeys(frame["commit"]))
    machine, group = frame["machine"].iloc[0], frame["group"].iloc[0]
    own = [step for step in steps if (step.machine, step.group) == (machine, group)]

    columns = 2 if len(names) in (2, 4) else 3
    rows = max(-(-len(names) // columns), 1)
    figure = Figure(figsize=(11, max(2.3 * rows, 0.2 * len(looks) + 0.8)), layout="constrained")
    for index, name in enumerate(names, start=1):
        axes = figure.add_subplot(rows, columns, index)
        marks = [step for step in own if step.metric == name]
        _panel(axes, measured[measured["metric"] == name], commits, looks, marks)
        axes.set_title(name.removesuffix("_bytes").replace("_seconds", " time").replace("_", " "))

    key = {
        look.name: Line2D([], [], color=look.colour, linestyle=look.dashes)
        for look in looks.values()
        if look.name
    }
    for marker, name in (
        _MARKS[worse] for worse in _MARKS if any(s.regression == worse for s in own)
    ):
        key[name] = Line2D([], [], color=style.INK, marker=marker, linestyle="none")
    if key:
        figure.legend(key.values(), key, loc="outside right upper", fontsize=8)
    return figure


def _panel(
    axes: Axes, frame: pd.DataFrame, commits: list[str], looks: dict[str, Look], steps: list[Step]
) -> None:
    unit, top = frame["unit"].iloc[0], frame["value"].max()
    scale: float = 1
    if unit == "bytes":
        unit, scale = style.size_unit(top)
    elif unit == "seconds" and top < 2:
        unit, scale = "ms", 1e-3
    place = {commit: index for index, commit in enumerate(commits)}
    for (params, _), series in frame.groupby(["params", "version"], sort=False):
        look = looks[str(params)]
        line = {"color": look.colour, "linestyle": look.dashes, "marker": ".", "markersize": 4}
        axes.plot(
            series["commit"].map(place), series["value"] / scale, drawstyle="steps-post", **line
        )
    for step in steps:
        marker = _MARKS[step.regression][0]
        point, colour = (place[step.commit], step.after / scale), looks[step.params].colour
        axes.plot(*point, marker, color=colour, markeredgecolor=style.INK, markersize=8)

    # The commits that made a step are named first, and others wherever there is room.
    ticks: list[int] = []
    for index in (*(place[step.commit] for step in steps), *reversed(range(len(commits)))):
        if all(abs(index - tick) >= max(len(commits) / _MOST_TICKS, 1) for tick in ticks):
            ticks.append(index)
    axes.set_xticks(ticks, [commits[tick][:7] for tick in ticks], rotation=35, ha="right", size=7)
    axes.set(xlim=(-0.4, len(commits) - 0.6), ylabel=unit)
    # From zero, unless that would flatten a marked step out of sight.
    least = frame["value"].min()
    bottom = least if steps and top - least < _SMALL_SPREAD * top else 0
    span = (top - bottom) / scale or 1
    axes.set_ylim(bottom / scale - 0.08 * span, bottom / scale + 1.12 * span)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.grid(axis="y")
