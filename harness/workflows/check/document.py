"""The gate's verdict, for a terminal or a pull request."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from harness.report import cells, text
from harness.report.cells import Cell, Unit
from harness.report.document import Document, Sentence, Table, Tone, sentences
from harness.workflows.check.gate import Change, RowStatus, Ruling, Verdict

_HEADLINES = {
    "broken": "Memory check failed: a policy crashed or made a wrong placement",
    "regressed": "Memory check failed",
    "nothing measured": "Memory check failed: nothing was measured against the baseline",
    "interrupted": "Memory check interrupted, so it has not passed",
    "passed": "Memory check passed",
}


def gate_document(rulings: Sequence[Ruling], verdict: Verdict, updated: bool) -> Document:
    headline = Sentence(_headline(rulings, verdict, updated), Tone.STRONG)
    table = _changes([ruling for ruling in rulings if not (updated and ruling.status == "new")])
    findings = [headline, *sentences(_advice(rulings, verdict, updated))]
    return Document("memory check", findings, [table] if table.rows else [])


def _headline(rulings: Sequence[Ruling], verdict: Verdict, updated: bool) -> str:
    counts = Counter(ruling.status for ruling in rulings)
    tally = text.plural(len(rulings), "row")
    if counts:
        tally += ": " + ", ".join(f"{counts[s]} {s}" for s in get_args(RowStatus) if counts[s])
    return f"{'Baseline updated' if updated else _HEADLINES[verdict]} ({tally})."


def _advice(rulings: Sequence[Ruling], verdict: Verdict, updated: bool) -> list[str]:
    statuses = {ruling.status for ruling in rulings}
    notes = [
        f"{ruling.cell.trace} through {ruling.cell.allocator}: {ruling.result.message}"
        for ruling in rulings
        if ruling.status in ("broken", "regressed") and ruling.result.message
    ]
    if updated or verdict in ("broken", "interrupted"):
        return notes
    if "trace changed" in statuses:
        notes.append("A trace's content changed, so its rows were not compared.")
    if "regressed" in statuses:
        notes.append("If this is intended, accept it: run the same command with --update.")
    elif statuses & {"improved", "new", "trace changed"}:
        notes.append("To keep these figures, run the same command with --update.")
    elif verdict == "nothing measured":
        notes.append("Name traces and policies that the baseline lists, or add some with --update.")
    return notes


def _changes(rulings: Sequence[Ruling]) -> Table:
    """One line for each figure that moved, worst first."""
    rows: list[Sequence[Cell]] = []
    for ruling in sorted(rulings, key=lambda ruling: get_args(RowStatus).index(ruling.status)):
        if ruling.status in ("new", "trace changed"):
            rows.append((ruling.status, str(ruling.cell), "", "", "", ""))
        for change in ruling.changes:
            name = change.metric.removesuffix("_bytes").replace("_", " ")
            rows.append((change.status, str(ruling.cell), name, *_movement(change)))
    return Table(("status", "trace, policy", "metric", "before", "after", "change"), rows)


def _movement(change: Change) -> Sequence[Cell]:
    metric, before, after, _ = change
    if isinstance(before, str) or isinstance(after, str):
        return str(before), str(after), ""
    return cells.movement(before, after, Unit.BYTES if metric.endswith("_bytes") else Unit.COUNT)
