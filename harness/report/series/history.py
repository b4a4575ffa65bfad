"""Figures across commits."""

from dataclasses import dataclass

from harness.report.series.common import SeriesName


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
