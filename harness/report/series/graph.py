"""A model's graph."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PressureChart:
    """The bytes alive at each step of a graph."""

    alive_bytes: tuple[int, ...]
    backends: tuple[str | None, ...]
    """Where each step runs; None is the host."""
    peak_step: int
    peak_label: str
