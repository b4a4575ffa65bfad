"""From the file that a recorder captured to a trace."""

from dataclasses import replace
from pathlib import Path

from harness import formats
from harness.formats.source import Source
from harness.record import journal
from harness.traces.trace import Trace


def trim(raw: Path, journals: bool) -> str:
    """Cut off a torn row, and remove a file without events. Give the reason if any was lost."""
    torn = journals and journal.drop_torn_row(raw)
    if raw.exists() and raw.stat().st_size <= len(journal.HEADER):
        raw.unlink()
    return "its last row was cut short" if torn else ""


def read(raw: Path, name: str, device: str | None, folder: Path) -> Trace:
    """`folder` is where the program started."""
    source = Source(raw, name, device if device and ":" in device else None)
    return replace(formats.read(source), name=name, file=None)
