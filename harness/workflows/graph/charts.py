"""What the chart of a graph's memory pressure shows."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.report import text
from harness.report.series import PressureChart


def pressure(records: Sequence[Mapping[str, Any]]) -> PressureChart | None:
    """From the record of each step; None if there are no steps."""
    if not records:
        return None
    alive = tuple(record["used_memory_bytes"] for record in records)
    peak = alive.index(max(alive))
    return PressureChart(
        alive_bytes=alive,
        backends=tuple(record["backend"] for record in records),
        peak_step=peak,
        peak_label=f"{text.clip(records[peak]['name'])}: {text.size(alive[peak])}",
    )
