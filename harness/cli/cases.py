"""`cases`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness.cli import options
from harness.cli.output import Exit, Format, emit, progress
from harness.report import text
from harness.report.tables import Table

if TYPE_CHECKING:
    from harness.workflows.cases.running import Reproduction


def cases(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME",
            help="Bundled cases, case files or folders of them. By default, every bundled case.",
            show_default=False,
        ),
    ] = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Replay known memory bugs, and fail if one does not reproduce.

    Name a single case to see its cause and where each figure came from.
    """
    from harness.formats.cases import find_cases
    from harness.workflows.cases.running import reproduce

    runs = []
    with progress("reading the cases") as doing:
        for case in find_cases(names or ()):
            doing(f"replaying {case.name}")
            runs.append(reproduce(case))

    tables = {"Cases": _overview(runs)}
    sentences = [f"{run.case.name}: {line}" for run in runs for line in run.differences]
    if len(runs) == 1:
        case = runs[0].case
        tables["Figures"] = _figures(runs[0])
        story = [case.cause, case.reported and f"From the report: {case.reported}", case.link]
        sentences = [*filter(None, story), *sentences]
    passed = sum(run.reproduced for run in runs)
    sentences.append(f"{passed} of {text.plural(len(runs), 'case')} reproduced.")
    document = {"cases": [run.to_dict() for run in runs]}
    emit(format, document, list(_records(runs)), tables, *sentences)
    raise typer.Exit(Exit.DONE if passed == len(runs) else Exit.REGRESSION)


def _overview(runs: Sequence["Reproduction"]) -> Table:
    rows = []
    for run in runs:
        sides = [
            [text.size(result.peak_reserved_bytes), text.size(result.final_reserved_bytes)]
            if result.outcome == "ok"
            else [result.outcome, ""]
            for result in (side.result for side in run.sides)
        ]
        failing, mended = [*sides, ["", ""]][:2]
        rows.append([run.case.name, "yes" if run.reproduced else "NO", *failing, *mended])
    return Table(["case", "reproduced", "failing peak", "final", "mended peak", "final"], rows)


def _figures(run: "Reproduction") -> Table:
    rows = []
    for replayed in run.sides:
        side = replayed.side
        rows.append([side.name, side.spec, side.outcome, replayed.result.outcome, ""])
        rows += [
            ["", metric, text.count(expected), text.count(replayed.measured[metric]), source]
            for metric, expected, source in side.figures
        ]
    return Table(["side", "policy and figures", "expected", "measured", "source"], rows)


def _records(runs: Sequence["Reproduction"]) -> Iterator[dict[str, Any]]:
    """One flat record for each side."""
    for run in runs:
        for replayed in run.sides:
            record = replayed.to_dict()
            del record["figures"]
            about = {"name": run.case.name, "reproduced": run.reproduced}
            yield {**about, "side": replayed.side.name, **record}
