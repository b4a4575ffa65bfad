"""`bisect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import options
from harness.cli.inputs import one_trace
from harness.cli.output import Exit, Format, emit, progress, say
from harness.engine.matrix import optional_size
from harness.execution.worker import check_timeout
from harness.report import text
from harness.report.tables import Table
from harness.workflows.check.baseline import METRICS

if TYPE_CHECKING:
    from harness.workflows.bisect.measure import Reading
    from harness.workflows.bisect.search import Bisection


def bisect(
    good: Annotated[str, typer.Argument(metavar="GOOD", help="A commit before the regression.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="A later commit that shows it.")],
    trace: options.Trace,
    allocators: options.Spec,
    repo: options.Repo = Path(),
    metric: Annotated[
        str, typer.Option(metavar="NAME", help=f"One of {', '.join(METRICS)}.")
    ] = METRICS[0],
    tolerance: Annotated[
        str, typer.Option(metavar="AMOUNT", help="Growth that is still good, as in 1% or 4KiB.")
    ] = "0",
    capacity: options.Capacity = None,
    flatten_images: options.FlattenImages = None,
    dims: options.Dims = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="Skip a commit that takes longer.")
    ] = 300,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Find the first commit at which a policy got worse on a trace.

    It works in a temporary worktree, and skips commits that do not run.
    """
    from harness.workflows.bisect.measure import Experiment
    from harness.workflows.bisect.search import Criterion, find

    criterion = Criterion.parse(metric, tolerance)
    check_timeout(timeout)
    allocator = options.only("-a", allocators)
    limit = optional_size("capacity", capacity)
    with progress(f"reading {trace}") as doing:
        loaded = one_trace(trace, flatten_images, dims)
        experiment = Experiment(loaded, allocator, metric, limit, timeout)
        found = find(repo, good, bad, experiment, criterion, doing)

    document = {"trace": loaded.name, "allocator": allocator, **found.to_dict()}
    records = [
        {**row, "first_bad_commit": document["first_bad_commit"]}
        for row in (document["good"], *document["tried"], document["bad"])
    ]
    sentences = _conclusion(found)
    emit(format, document, records, {"Commits measured": _table(found)}, *sentences)
    if found.first_bad is None and format in (Format.JSON, Format.CSV):
        say(" ".join(sentences))
    raise typer.Exit(Exit.DONE if found.candidates else Exit.BAD_INPUT)


def _figure(reading: "Reading") -> str:
    return reading.outcome if reading.value is None else text.count(reading.value)


def _table(found: "Bisection") -> Table:
    rows = [
        [r.commit.hash[:8], verdict, _figure(r), r.commit.subject, r.message]
        for r, verdict in (found.good, *found.tried, found.bad)
    ]
    width = 5 if any(row[4] for row in rows) else 4
    header = ["commit", "verdict", found.criterion.metric, "subject", "reason"]
    return Table(header[:width], [row[:width] for row in rows])


def _conclusion(found: "Bisection") -> list[str]:
    good, bad, metric = found.good.reading, found.bad.reading, found.criterion.metric
    ends = (
        f"{metric} is {_figure(good)} at {good.commit.hash[:8]} "
        f"and {_figure(bad)} at {bad.commit.hash[:8]}"
    )
    if commit := found.first_bad:
        there = next(r for r, _ in (*found.tried, found.bad) if r.commit == commit)
        return [
            f"The first bad commit is {commit.hash} ({commit.subject}).",
            f"There {metric} is {_figure(there)}, against {_figure(good)} at the good end.",
        ]
    if found.candidates:
        return [
            f"{ends}, but skipped commits hide where it changed.",
            f"The first bad commit is one of {', '.join(map(str, found.candidates))}.",
        ]
    if bad.value is not None and (good.value is None or bad.value < good.value):
        return [f"BAD is better than GOOD: {ends}; choose a BAD that shows the regression."]
    if good.value != bad.value:
        allowed = found.criterion.tolerance
        return [f"The ends do not differ by more than {allowed}: {ends}; lower --tolerance."]
    return [f"The ends do not differ: {ends}; try an older GOOD, or another trace or --metric."]
