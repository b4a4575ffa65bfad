"""`compare` and `replay`."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from harness import corpus
from harness.cli import options
from harness.cli.inputs import many_traces, one_trace
from harness.cli.output import Exit, Format, exit_for, progress, say, show
from harness.engine.job import Settings
from harness.engine.matrix import load_traces, make_settings, matrix
from harness.engine.result import Result
from harness.execution.executor import Executor
from harness.formats.plan_files import PlanFile
from harness.report import formats, tables, text
from harness.system.files import check_folder
from harness.traces.trace import Trace
from harness.workflows.compare import ranking
from harness.workflows.compare.best_plan import Comparison


def compare(
    traces: options.Traces = None,
    allocators: options.Specs = None,
    devices: options.Devices = None,
    capacity: options.Capacity = None,
    flatten_images: options.FlattenImages = None,
    dims: options.Dims = None,
    repeats: options.Repeats = None,
    budget: options.Budget = None,
    cold: options.Cold = False,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    timeout: options.Timeout = None,
    report: options.Report = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Compare policies on traces.

    The defaults are a representative part of the bundled corpus, and the policies naive,
    pooled, bucketed-1d and texture-2d, with recorded wherever a trace has placements.
    """
    settings = make_settings(
        capacity, budget, repeats, keep="curve" if report else "row", cold=cold
    )
    if report:
        check_folder(report)
    with Executor(jobs, scheduler, timeout) as executor:
        with progress("reading the traces"):
            loaded = many_traces(traces or corpus.REPRESENTATIVE, flatten_images, dims)
        rows, status = _measure(executor, loaded, allocators or None, devices or ["sim"], settings)
    _print(rows, format)
    _report(rows, report, capacity, flatten_images)
    raise typer.Exit(status)


def replay(
    trace: options.Trace,
    allocators: options.Spec,
    devices: options.Device = None,
    capacity: options.Capacity = None,
    flatten_images: options.FlattenImages = None,
    dims: options.Dims = None,
    repeats: options.Repeats = None,
    budget: options.Budget = None,
    cold: options.Cold = False,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    timeout: options.Timeout = None,
    report: options.Report = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the plan: offsets in a .csv or .csv.gz, or a TVM graph again in a .json.",
        ),
    ] = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Replay one trace through one policy.

    With --format json it also gives the block and offset of every allocation.
    """
    allocator = options.only("-a", allocators)
    device = options.only("--device", devices or ["sim"])
    settings = make_settings(capacity, budget, repeats, keep="log", cold=cold)
    if report:
        check_folder(report)
    with progress(f"reading {trace}"):
        loaded = one_trace(trace, None, dims)
        plan_file = PlanFile(output, loaded, flatten_images is not None) if output else None
    with Executor(jobs, scheduler, timeout) as executor:
        flattened = load_traces([loaded], flatten_images)
        rows, status = _measure(executor, flattened, [allocator], [device], settings)
    _print(rows, format, **({"placements": rows[0].placements} if format is Format.JSON else {}))
    _report(rows, report, capacity, flatten_images)
    if plan_file:
        _write_plan(plan_file, rows[0])
    raise typer.Exit(status)


def _write_plan(file: PlanFile, row: Result) -> None:
    if row.outcome != "ok":
        say(f"warning: {file.path} was not written, since the outcome is {row.outcome}")
        return
    with progress(f"writing {file.path}"):
        nbytes = file.write(row)
    say(f"wrote a plan of {text.size(nbytes)} to {file.path}")


def _measure(
    executor: Executor,
    traces: Sequence[Trace],
    specs: Sequence[str] | None,
    devices: Sequence[str],
    settings: Settings,
) -> tuple[list[Result], Exit]:
    """The rows and the exit status. Ctrl-C keeps the finished rows."""
    comparison = Comparison(matrix(traces, specs, devices, replace(settings, isolate=True)))
    try:
        with progress("replaying") as doing:
            comparison.run(executor, doing)
    except KeyboardInterrupt:
        if not comparison.rows:
            raise
        say(f"interrupted after {text.plural(len(comparison.rows), 'row')}")
        return comparison.rows, Exit.INTERRUPTED
    return comparison.rows, exit_for(comparison.rows)


def _print(rows: Sequence[Result], format: Format, **more: Any) -> None:
    records = [row.to_dict() for row in rows]
    if format is Format.JSON:
        sys.stdout.write(formats.as_json({"rows": records, **more}))
    elif format is Format.CSV:
        sys.stdout.write(formats.as_csv(records))
    elif format is Format.MARKDOWN:
        finding = formats.markdown_text(ranking.finding(rows))
        sys.stdout.write(f"{finding}\n\n{tables.rows_markdown(rows)}")
    else:
        show(_for_terminal(rows))


def _for_terminal(rows: Sequence[Result]) -> Iterator[Any]:
    from harness.report import terminal

    yield from terminal.comparison(rows)
    if len(rows) > 1:
        yield from ("", terminal.line(ranking.finding(rows)))


def _report(
    rows: Sequence[Result], folder: Path | None, capacity: str | None, pitch: str | None
) -> None:
    if folder is None:
        return
    with progress("drawing the report"):
        from harness.workflows.compare.document import write_report

        page = write_report(rows, folder, text.conditions(capacity, pitch))
    say(f"report: {page}")
