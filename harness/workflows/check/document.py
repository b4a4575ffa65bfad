"""The gate's verdict, for a terminal or a pull request."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from harness.report import text
from harness.report.tables import Table
from harness.workflows.check.gate import Finding, Status, Verdict

_HEADLINES = {
    "broken": "Memory check failed: a policy crashed or made a wrong placement",
    "regressed": "Memory check failed",
    "nothing measured": "Memory check failed: nothing was measured against the baseline",
    "interrupted": "Memory check interrupted, so it has not passed",
    "passed": "Memory check passed",
}


def headline(findings: Sequence[Finding], verdict: Verdict, updated: bool) -> str:
    counts = Counter(finding.status for finding in findings)
    tally = ", ".join(f"{counts[status]} {status}" for status in get_args(Status) if counts[status])
    opening = "Baseline updated" if updated else _HEADLINES[verdict]
    return f"{opening} ({text.plural(len(findings), 'row')}{': ' * bool(tally)}{tally})."


def advice(findings: Sequence[Finding], verdict: Verdict, updated: bool) -> list[str]:
    statuses = {finding.status for finding in findings}
    notes = [
        f"{finding.cell.trace} through {finding.cell.allocator}: {finding.result.message}"
        for finding in findings
        if finding.status in ("broken", "regressed") and finding.result.message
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


def changes_table(findings: Sequence[Finding]) -> Table:
    """One line for each figure that moved, worst first."""
    rows: list[tuple[str, ...]] = []
    for finding in sorted(findings, key=lambda finding: get_args(Status).index(finding.status)):
        conditions = "".join(f", {key} {value}" for key, value in finding.cell.conditions.items())
        row = f"{finding.cell.trace}, {finding.cell.allocator}{conditions}"
        if finding.status in ("new", "trace changed"):
            rows.append((finding.status, row, "", "", "", ""))
        for metric, before, after, status in finding.changes:
            name = metric.removesuffix("_bytes").replace("_", " ")
            rows.append(
                (status, row, name, *text.movement(before, after, metric.endswith("_bytes")))
            )
    return Table(("status", "trace, policy", "metric", "before", "after", "change"), rows)
