"""Every file format: how to recognise, read and write it."""

from harness.formats.format import Format
from harness.formats.registry import FORMATS, read, read_graphs, read_snapshot, save, writer_for

__all__ = ["FORMATS", "Format", "read", "read_graphs", "read_snapshot", "save", "writer_for"]
