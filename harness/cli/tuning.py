"""`tune`."""

import itertools
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import typer

from harness.cli import options
from harness.cli.inputs import many_traces
from harness.cli.output import Exit, Format, exit_for, progress, say, show
from harness.engine.job import Job
from harness.engine.matrix import make_settings
from harness.engine.result import Result
from harness.execution.executor import Executor
from harness.report import formats, text
from harness.system.files import check_folder
from harness.workflows.tune import document as tuning
from harness.workflows.tune.tuning import Tuning


def tune(
    traces: options.Traces,
    allocators: options.Specs = None,
    max_calls: Annotated[
        int | None,
        typer.Option(metavar="N", help="The most device calls to accept, over all the traces."),
    ] = None,
    max_trials: Annotated[
        int, typer.Option(metavar="N", help="The most settings to try for each policy.")
    ] = 40,
    capacity: options.Capacity = None,
    flatten_images: options.FlattenImages = None,
    dims: options.Dims = None,
    cold: options.Cold = False,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    timeout: options.Timeout = None,
    report: options.Report = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Search the settings of policies, and recommend one.

    By default it searches every online policy. A setting that a spec gives stays fixed.
    """
    settings = replace(make_settings(capacity, None, None, keep="row", cold=cold), isolate=True)
    if report:
        check_folder(report)
    with Executor(jobs, scheduler, timeout) as executor:
        with progress("reading the traces"):
            loaded = many_traces(traces or (), flatten_images, dims)
            found = Tuning(loaded, allocators, settings, max_trials, max_calls)
        status = _search(found, executor)
    _print(found, format)
    if report:
        with progress("drawing the report"):
            from harness.report.tuning_page import write_report

            page = write_report(found, report, text.conditions(capacity, flatten_images))
        say(f"report: {page}")
    raise typer.Exit(status)


def _search(found: Tuning, executor: Executor) -> Exit:
    """Ctrl-C keeps the finished rows."""
    count = itertools.count(1)

    def run(jobs: list[Job]) -> Iterator[tuple[int, Result]]:
        for index, row in executor.run(jobs):
            yield index, row
            doing(f"[{next(count)}] replayed {row.trace} through {row.allocator}")

    try:
        with progress("replaying") as doing:
            found.search(run)
    except KeyboardInterrupt:
        if not found.rows:
            raise
        say(f"interrupted after {text.plural(len(found.rows), 'row')}")
        return Exit.INTERRUPTED
    return exit_for([*found.rows, *(r for s in found.capacities for r in s.tried.values())])


def _print(found: Tuning, format: Format) -> None:
    if format is Format.JSON:
        sys.stdout.write(formats.as_json(tuning.document(found)))
    elif format is Format.CSV:
        sys.stdout.write(formats.as_csv([row.to_dict() for row in found.rows]))
    elif format is Format.MARKDOWN:
        sys.stdout.write(tuning.markdown(found))
    else:
        _show(found)


def _show(found: Tuning) -> None:
    """The advice comes last, where a terminal leaves it in view."""
    from harness.report.terminal import line, plain_table

    for title, table in tuning.tables(found).items():
        show([line(title, "bold"), plain_table(table), ""])
    if notes := tuning.notes(found):
        show([*(line(note, "dim") for note in notes), ""])
    for sentences, to_copy in tuning.advice(found):
        show([line(sentences)])
        if to_copy:  # never wrapped, so that it can be pasted
            sys.stdout.write(f"    {text.printable(to_copy)}\n")
