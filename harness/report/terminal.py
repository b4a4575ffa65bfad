"""Tables for a terminal of 100 columns."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from harness.engine.result import Result
from harness.report import tables
from harness.report.text import printable
from harness.workflows.compare import ranking

WIDTH = 100

_MARKS = {
    "best": ("*", "best: least reserved, then fewest calls"),
    "best reuse": ("+", "best that reuses blocks"),
    "foresight": ("f", "had foresight"),
}
_STYLES = {"ok": "", "unsupported": "dim", "oom": "yellow", "invalid": "red", "error": "red"}


def line(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def plain_table(table: tables.Table) -> RichTable:
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, (name, figure) in enumerate(zip(table.header, table.figures, strict=False)):
        # Short columns keep their width, so that only prose is wrapped.
        brief = max(cell_len(row[index]) for row in table.rows) <= 28
        shown.add_column(
            name, justify="right" if figure else "left", overflow="fold", no_wrap=brief
        )
    for row in table.rows:
        shown.add_row(*map(line, row))
    return shown


def comparison(rows: Sequence[Result]) -> Iterator[RenderableType]:
    """A table for each device and trace, all with the same columns, and then a legend."""
    parts = tables.waste_parts(rows)
    widths = {name: len(name) for name in ("policy", *tables.figures(rows[0], parts))}
    for row in rows:
        for name, cell in _cells(row, parts).items():
            widths[name] = max(widths[name], cell_len(cell))
    others = sum(width + 2 for name, width in widths.items() if name != "policy")
    widths["policy"] = min(widths["policy"], max(WIDTH - others - 4, 8))

    device, used = None, set()
    for group in ranking.by_trace(rows):
        if group[0].device != device:
            device = group[0].device
            yield line(f"Device: {device}", "bold underline")
            yield ""
        yield Text.assemble(line(group[0].trace, "bold"), f": {tables.caption(group[0])}")
        table = RichTable(box=None, padding=(0, 0, 0, 2), pad_edge=False, header_style="dim")
        table.add_column(width=2)
        for name, width in widths.items():
            justify = "left" if name == "policy" else "right"
            table.add_column(name, width=width, justify=justify, overflow="fold")  # type: ignore[arg-type]
        for row, notes in zip(group, ranking.notes(group), strict=True):
            used.update(notes)
            marks = "".join(_MARKS[note][0] for note in notes)
            style = "bold" if set(notes) - {"foresight"} else _STYLES[row.outcome]
            table.add_row(marks.rjust(2), *map(line, _cells(row, parts).values()), style=style)
        yield table
        for row in group:
            if row.message:
                said = line(f"{row.allocator} ({row.outcome}): {row.message}", _STYLES[row.outcome])
                yield Padding(said, (0, 0, 0, 4), expand=False)
        yield ""

    if used:
        yield line("   ".join(" ".join(_MARKS[note]) for note in _MARKS if note in used), "dim")
    yield line("of live: over the lower bound   of plan: over the best static plan found", "dim")
    yield line("   ".join(f"{part}: {tables.SPLIT[part]}" for part in parts), "dim")


def _cells(row: Result, parts: Sequence[str]) -> dict[str, str]:
    cells = {"policy": printable(row.allocator), **tables.figures(row, parts)}
    if row.outcome != "ok":
        cells["reserved" if row.peak_reserved_bytes is None else "of live"] = row.outcome
    return cells
