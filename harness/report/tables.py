"""The cells of the tables that the terminal, Markdown and HTML share."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.engine.result import Result
from harness.report import text
from harness.report.formats import figure_columns, markdown_table, markdown_text
from harness.workflows.compare import ranking

SPLIT = {
    "live": "requested by the program",
    "internal": "granted beyond the request",
    "external": "gaps in occupied blocks",
    "cached": "idle blocks",
    "transient": "held only during one event",
}


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @property
    def figures(self) -> list[bool]:
        return figure_columns(self.rows)

    def markdown(self) -> str:
        return markdown_table(self.header, self.rows)


def waste_parts(rows: Sequence[Result]) -> list[str]:
    """The kinds of waste to show. Transient bytes are rare, so they appear only when present."""
    parts = ["internal", "external", "cached"]
    return [*parts, "transient"] if any(row.transient_bytes for row in rows) else parts


def figures(row: Result, parts: Sequence[str]) -> dict[str, str]:
    """A row's figures, by column."""
    time = text.duration(row.seconds)
    if row.seconds and row.seconds_max and row.seconds_min and (row.repeats or 0) > 1:
        time += f" \u00b1{(row.seconds_max - row.seconds_min) / 2 / row.seconds:.0%}"
    return {
        "reserved": text.size(row.peak_reserved_bytes),
        "of live": text.ratio(None if row.fragmentation is None else row.fragmentation + 1),
        "of plan": text.ratio(None if row.over_best_plan is None else row.over_best_plan + 1),
        **{part: text.size(getattr(row, f"{part}_bytes")) for part in parts},
        "calls": text.count(row.device_calls),
        "time": time,
    }


def caption(row: Result) -> str:
    """What a row says about its trace."""
    images = f" ({text.plural(row.images, 'image')})" if row.images else ""
    live = text.size(row.peak_live_bytes)
    plan = f", best plan {text.size(row.best_plan_bytes)}" if row.best_plan else ""
    return f"{text.plural(row.allocations, 'allocation')}{images}, peak live {live}{plan}"


def trace_table(group: Sequence[Result], parts: Sequence[str]) -> Table:
    """One trace's rows."""
    header = ["policy", "outcome", *figures(group[0], parts), "notes"]
    body = [
        [
            row.allocator,
            row.outcome,
            *figures(row, parts).values(),
            ", ".join(filter(None, [*notes, row.message])),
        ]
        for row, notes in zip(group, ranking.notes(group), strict=True)
    ]
    return Table(header, body)


def ranking_table(rows: Sequence[Result]) -> Table:
    """The policies over one device's rows, best first."""
    total = len({row.trace for row in rows})
    mixed = len({row.images > 0 for row in rows}) > 1
    kinds = {"flat traces": False, "texture traces": True} if mixed else {}
    header = ["policy", "traces served", "reserved / live", *kinds]
    header += ["reserved / best plan", "calls per allocation"]
    body = [
        [
            standing.allocator + " (foresight)" * standing.foresight,
            f"{len(standing.rows)} of {total}",
            *(text.ratio(standing.overhead(kind)) for kind in (None, *kinds.values())),
            text.ratio(standing.of_best_plan),
            f"{calls:.3f}" if (calls := standing.calls_per_allocation) else text.UNKNOWN,
        ]
        for standing in ranking.rank(rows)
    ]
    return Table(header, body)


def rows_markdown(rows: Sequence[Result]) -> str:
    parts = waste_parts(rows)
    return "\n".join(
        f"### {markdown_text(group[0].trace)} on {markdown_text(group[0].device)}\n\n"
        f"{caption(group[0])}\n\n{trace_table(group, parts).markdown()}"
        for group in ranking.by_trace(rows)
    )
