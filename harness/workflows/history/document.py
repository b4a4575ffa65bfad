"""The history's tables, and its report: each metric across commits, with the steps marked."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.report import text
from harness.report.formats import as_csv, markdown_text
from harness.report.tables import Table
from harness.system.files import write_text
from harness.workflows.history.steps import Step

if TYPE_CHECKING:
    import pandas as pd


def finding(frame: "pd.DataFrame", steps: Sequence[Step]) -> str:
    commits = text.plural(frame["commit"].nunique(), "commit")
    regressions = [step for step in steps if step.regression]
    if not regressions:
        return f"No regression in {commits}."
    culprits, latest = {step.commit for step in regressions}, regressions[0]
    named = f"{latest.commit[:8]} ({latest.subject}){_doubt(latest)}"
    if len(culprits) == 1:
        return f"Of {commits}, one made a benchmark worse: {named}."
    return f"Of {commits}, {len(culprits)} made a benchmark worse, most recently {named}."


def _doubt(step: Step) -> str:
    """A commit with no value may have made the step that the next one shows."""
    skipped = text.plural(step.commits_between, "unmeasured commit")
    return f", or {skipped} before it" if step.commits_between else ""


def steps_table(steps: Sequence[Step]) -> Table:
    several = len({step.machine for step in steps}) > 1
    rows = [
        (
            step.commit[:8],
            step.subject + _doubt(step),
            " ".join(filter(None, (step.group, step.params, step.metric)))
            + f" on {step.machine}" * several,
            *_movement(step),
        )
        for step in steps
    ]
    return Table(("commit", "subject", "benchmark", "before", "after", "change"), rows)


def _movement(step: Step) -> tuple[str, str, str]:
    before, after = step.before, step.after
    if step.unit == "seconds":
        return text.duration(before), text.duration(after), text.ratio(before and after / before)
    if step.metric == "fragmentation":
        return f"{100 * before:.4g}%", f"{100 * after:.4g}%", f"{100 * (after - before):+.3g}%"
    if step.unit == "ratio" or not (isinstance(before, int) and isinstance(after, int)):
        return f"{before:.6g}", f"{after:.6g}", f"{after - before:+.3g}"
    return text.movement(before, after, step.unit == "bytes")


def failures_table(frame: "pd.DataFrame") -> Table:
    rows = []
    for (_, commit, subject), own in frame.groupby(["position", "commit", "subject"]):
        if failed := int((own["status"] == "failed").sum()):
            rows.append((str(commit)[:8], str(subject), f"{failed} of {len(own)}"))
    return Table(("commit", "subject", "failed benchmarks"), rows[::-1])


def sections(frame: "pd.DataFrame", steps: Sequence[Step]) -> dict[str, Table]:
    tables = {
        "Regressions": steps_table([step for step in steps if step.regression]),
        "Improvements": steps_table([step for step in steps if not step.regression]),
        "Commits that failed": failures_table(frame),
    }
    return {title: table for title, table in tables.items() if table.rows}


def records(frame: "pd.DataFrame") -> list[dict[str, Any]]:
    """The frame's rows, fit for JSON and CSV."""
    rows: list[Any] = frame.to_dict("records")
    for row in rows:
        value = row["value"] if row["status"] == "ok" else None
        row.update(
            date=row["date"].isoformat(), value=int(value) if value and value % 1 == 0 else value
        )
    return rows


def step_records(steps: Sequence[Step], regression: bool) -> list[dict[str, Any]]:
    return [asdict(step) for step in steps if step.regression == regression]


def write_report(frame: "pd.DataFrame", steps: Sequence[Step], folder: Path) -> Path:
    from harness.report import history_plots, html, style

    sentence, tables = finding(frame, steps), sections(frame, steps)
    write_text(folder / "history.csv", as_csv(records(frame)))
    listed = "".join(f"\n## {title}\n\n{table.markdown()}" for title, table in tables.items())
    write_text(folder / "history.md", f"# History\n\n{markdown_text(sentence)}\n{listed}")
    with style.drawing():
        charts = [
            (group, machine, style.data_uri(history_plots.metrics(own, steps)))
            for (machine, group), own in frame.groupby(["machine", "group"], sort=False)
            if (own["status"] == "ok").any()
        ]
    page = html.render("history.html", finding=sentence, tables=tables, charts=charts)
    write_text(folder / "history.html", page)
    return folder / "history.html"
