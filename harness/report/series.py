"""What each kind of chart shows, as plain data. `harness.report.plots` draws them.

Sizes are in bytes and times in seconds; whatever draws a chart chooses the unit of its axes.
An *overhead* is peak reserved over peak live bytes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from allocators.lifetimes import Ints

Floats = NDArray[np.float64]

# From the palette of Masataka Okabe and Kei Ito (2008), for colour-vision deficiencies.
SPLIT_COLOURS = {
    "live": "#999999",
    "internal": "#e69f00",
    "external": "#000000",
    "cached": "#56b4e9",
    "transient": "#cc79a7",
}
"""The parts that reserved memory is split into, in the order in which they are stacked."""


@dataclass(frozen=True)
class SeriesName:
    """A series' short name. Its `index` gives it one look in every chart of a report."""

    index: int
    name: str


@dataclass(frozen=True)
class OverviewPanel:
    """One figure for each policy, and how it is written. An unknown one is None and unlabelled."""

    title: str
    unit: Literal["ratio", "calls", "seconds"]
    values: tuple[float | None, ...]
    labels: tuple[str, ...]


@dataclass(frozen=True)
class OverviewChart:
    """Several figures side by side, in the order of the ranking."""

    policies: tuple[SeriesName, ...]
    panels: tuple[OverviewPanel, ...]
    footnote: str


@dataclass(frozen=True, eq=False)
class ReservedLine:
    policy: SeriesName
    reserved_bytes: Ints


@dataclass(frozen=True, eq=False)
class TimelineChart:
    """One trace's live bytes, and each policy's reserved bytes, over the events."""

    event_edges: Ints
    """Value n of each curve is the most from edge n until edge n + 1."""
    live_bytes: Ints
    lines: tuple[ReservedLine, ...]
    best_plan_bytes: int | None
    top_bytes: int = 0
    """The least that the axis reaches, so that charts side by side can share a scale."""


@dataclass(frozen=True)
class SplitBar:
    policy: SeriesName
    part_bytes: Mapping[str, int]
    """By the keys of `SPLIT_COLOURS`. A part that is unknown is absent."""
    label: str
    """The peak, or the outcome where there is none."""
    unsplit_bytes: int = 0
    """The rest of the peak, where its parts are unknown."""


@dataclass(frozen=True)
class SplitChart:
    """What each policy's peak on one trace is made of."""

    bars: tuple[SplitBar, ...]
    top_bytes: int = 0
    """As in `TimelineChart`."""


@dataclass(frozen=True)
class PolicyCloud:
    """A point for each trace that a policy served, and their geometric mean."""

    policy: SeriesName
    calls_per_allocation: tuple[float, ...]
    overheads: tuple[float, ...]
    mean_calls_per_allocation: float
    mean_overhead: float


@dataclass(frozen=True)
class TradeOffChart:
    """Memory against device calls, for each policy."""

    clouds: tuple[PolicyCloud, ...]


@dataclass(frozen=True, eq=False)
class HeapLayer:
    """Boxes of one part of `SPLIT_COLOURS`. Sizes are floats: stacked, they can pass 63 bits."""

    part: str
    label: str
    start_event: Ints
    end_event: Ints
    offset_bytes: Floats
    height_bytes: Floats


@dataclass(frozen=True)
class HeapChart:
    """Offset against time. Each layer covers those before it."""

    events: int
    top_bytes: float
    layers: tuple[HeapLayer, ...]
    marked_events: tuple[int, ...]


@dataclass(frozen=True)
class ImageTile:
    """One image. Widths and heights are in texels."""

    width: int
    height: int
    dtype: str
    nbytes: int
    tenants: int
    tenant_extents: tuple[tuple[int, int], ...]
    """Each distinct width and height, largest area first."""


@dataclass(frozen=True)
class ImagesChart:
    """Images with the outlines of their tenants, largest first."""

    tiles: tuple[ImageTile, ...]


@dataclass(frozen=True)
class MetricLine:
    """One version of a benchmark with one set of parameters."""

    series: SeriesName
    positions: tuple[int, ...]
    """Indexes into the chart's commits."""
    values: tuple[float, ...]


@dataclass(frozen=True)
class StepMark:
    """Where a line moved, and to what value."""

    series: SeriesName
    position: int
    value: float
    regression: bool


@dataclass(frozen=True)
class MetricPanel:
    title: str
    unit: str
    """The benchmark's own, such as `bytes` or `seconds`."""
    lines: tuple[MetricLine, ...]
    steps: tuple[StepMark, ...]


@dataclass(frozen=True)
class HistoryChart:
    """Metrics across commits, oldest first."""

    commits: tuple[str, ...]
    series: tuple[SeriesName, ...]
    panels: tuple[MetricPanel, ...]


@dataclass(frozen=True)
class SettingPoint:
    spec: str
    device_calls: int
    overhead: float


@dataclass(frozen=True)
class SettingCloud:
    policy: SeriesName
    points: tuple[SettingPoint, ...]


@dataclass(frozen=True)
class TuningChart:
    """Memory against device calls, for every setting that served all the traces."""

    clouds: tuple[SettingCloud, ...]
    frontier: tuple[SettingPoint, ...]
    """The settings that no other beats in both, least memory first."""
    recommended: SettingPoint | None
    default: SettingPoint | None
    max_calls: int | None
    overhead_of_interest: float
    """The largest among the settings worth choosing between."""
    traces: int
    """Over several, overheads are geometric means and calls are sums."""


@dataclass(frozen=True)
class PressureChart:
    """The bytes alive at each step of a graph."""

    alive_bytes: tuple[int, ...]
    backends: tuple[str | None, ...]
    """Where each step runs; None is the host."""
    peak_step: int
    peak_label: str


Chart = (
    OverviewChart
    | TimelineChart
    | SplitChart
    | TradeOffChart
    | HeapChart
    | ImagesChart
    | HistoryChart
    | TuningChart
    | PressureChart
)
