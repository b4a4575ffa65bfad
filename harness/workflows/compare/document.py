"""The report of a comparison: one HTML page, with CSV and Markdown beside it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from harness.engine.result import Result, to_frame
from harness.report import html, plots, style, tables, text
from harness.report.formats import as_csv, markdown_text
from harness.system.files import replacing, write_text
from harness.workflows.compare import ranking


def write_report(rows: Sequence[Result], folder: Path, conditions: str = "") -> Path:
    """Memory is drawn from the first device's rows. Returns the page's path."""
    memory = ranking.on_device(rows)
    devices = " and ".join(dict.fromkeys(row.device for row in rows))
    conditions = f"Replayed on {devices}{conditions}."
    finding, standings = ranking.finding(rows), tables.ranking_table(memory)
    write_text(folder / "report.csv", as_csv([row.to_dict() for row in rows]))
    write_text(
        folder / "report.md",
        f"# Allocator comparison\n\n{markdown_text(finding)}\n\n{markdown_text(conditions)}\n\n"
        "## Ranking\n\n![Memory, device calls and time for each policy](overview.png)\n\n"
        f"{standings.markdown()}\n## All rows\n\n{tables.rows_markdown(rows)}",
    )

    looks, parts = plots.looks_for(rows), tables.waste_parts(rows)
    with style.drawing():
        overview = plots.overview(rows, looks)
        with replacing(folder / "overview.png") as temporary:
            overview.savefig(temporary, format="png", dpi=130)
        page = html.render(
            "comparison.html",
            finding=finding,
            conditions=conditions,
            ranking=standings,
            overview=_embed(overview),
            heat=_heat(memory, looks),
            traces=[
                {
                    "name": group[0].trace,
                    "caption": tables.caption(group[0]),
                    "timeline": _embed(plots.timeline(group, looks)),
                    "split": _embed(plots.split(group, looks)),
                }
                for group in ranking.by_trace(memory)
            ],
            split={part: tables.SPLIT[part] for part in ("live", *parts)},
            colours=style.SPLIT_COLOURS,
            trade_off=_embed(plots.trade_off(memory, looks)),
            details=[(g[0], tables.trace_table(g, parts)) for g in ranking.by_trace(rows)],
        )
    write_text(folder / "report.html", page)
    return folder / "report.html"


def _embed(figure: Figure | None) -> str | None:
    return None if figure is None else style.data_uri(figure)


def _heat(rows: Sequence[Result], looks: plots.Looks) -> dict[str, Any]:
    """Each trace against each policy: the cell's text, and a shade that deepens with waste."""
    frame = to_frame(rows)
    frame["cell"] = [_heat_cell(row) for row in rows]
    policies = [standing.allocator for standing in ranking.rank(rows)]
    grid = frame.pivot(index="trace", columns="allocator", values="cell")
    grid = grid.reindex(index=frame["trace"].unique(), columns=policies)
    return {
        # A zero-width space lets a long spec break after its name.
        "header": [looks[spec].name.replace(":", ":\u200b") for spec in policies],
        "rows": [
            (trace, [cell if isinstance(cell, tuple) else (text.UNKNOWN, 0.0) for cell in cells])
            for trace, *cells in grid.itertuples()
        ],
    }


def _heat_cell(row: Result) -> tuple[str, float]:
    if row.outcome != "ok":
        return row.outcome, 0.0
    overhead = ranking.overhead(row)
    return text.ratio(overhead), min(math.log2(overhead or 1) / 4, 0.75)
