"""From any chart to a figure or an image, in the project's style."""

import io
from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from harness.report import series
from harness.report.plots import (
    heap,
    history,
    images,
    overview,
    pressure,
    split,
    style,
    timeline,
    trade_off,
    tuning,
)
from harness.report.series import Chart

_DRAWERS: dict[type[Chart], Callable[[Any], Figure]] = {
    series.OverviewChart: overview.draw,
    series.TimelineChart: timeline.draw,
    series.SplitChart: split.draw,
    series.TradeOffChart: trade_off.draw,
    series.HeapChart: heap.draw,
    series.ImagesChart: images.draw,
    series.HistoryChart: history.draw,
    series.TuningChart: tuning.draw,
    series.PressureChart: pressure.draw,
}


def draw(chart: Chart) -> Figure:
    with style.drawing():
        return _DRAWERS[type(chart)](chart)


def as_svg(chart: Chart) -> bytes:
    return _saved(chart, format="svg", metadata={"Date": None})


def as_png(chart: Chart) -> bytes:
    return _saved(chart, format="png", dpi=130)


def _saved(chart: Chart, **options: Any) -> bytes:
    stream = io.BytesIO()
    with style.drawing():  # ticks are made, and glyphs found missing, only as a figure is saved
        draw(chart).savefig(stream, **options)
    return stream.getvalue()
