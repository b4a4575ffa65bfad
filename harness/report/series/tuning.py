"""The settings that were tried."""

from dataclasses import dataclass

from harness.report.series.common import SeriesName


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
