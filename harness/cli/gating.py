"""`check`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from harness import corpus
from harness.cli import options
from harness.cli.output import Exit, Format, progress, say, show
from harness.engine.matrix import optional_size
from harness.execution.executor import Executor
from harness.graphs.dims import parse_dims
from harness.report import formats
from harness.workflows.check import baseline as baselines
from harness.workflows.check import document as wording
from harness.workflows.check import gate
from harness.workflows.check.selection import Selection

EXITS = {
    "broken": Exit.CRASHED,
    "regressed": Exit.REGRESSION,
    "nothing measured": Exit.NOTHING_MEASURED,
    "passed": Exit.DONE,
}


def check(
    traces: options.Traces = None,
    allocators: options.Specs = None,
    path: Annotated[
        Path | None,
        typer.Option("--baseline", metavar="FILE", help="By default results/baseline.json."),
    ] = None,
    update: Annotated[bool, typer.Option("--update", help="Accept these figures.")] = False,
    tolerance: Annotated[
        list[str] | None,
        typer.Option(
            metavar="METRIC=AMOUNT",
            help="Growth to let through, as in peak_reserved_bytes=1%. --update stores it.",
        ),
    ] = None,
    capacity: options.Capacity = None,
    flatten_images: options.FlattenImages = None,
    dims: options.Dims = None,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    timeout: options.Timeout = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Fail if memory or device calls grew since the baseline.

    With no traces or policies named, it measures what the baseline lists.
    """
    path = path or _default_path()
    if update and not path.exists():
        baseline = baselines.Baseline(baselines.project_root())
        traces = traces or list(corpus.REPRESENTATIVE)
    else:
        baseline = baselines.read(path)
    tolerances = {**baseline.tolerances, **baselines.parse_tolerances(tolerance or ())}
    baseline = replace(baseline, tolerances=tolerances)

    interrupted = True
    with progress("reading the traces") as doing, Executor(jobs, scheduler, timeout) as executor:
        selection = select(baseline, traces, allocators, capacity, flatten_images, dims)
        with suppress(KeyboardInterrupt):
            selection.measure(executor, doing)
            interrupted = False
    findings = [gate.judge(baseline, *row) for row in selection.measured]
    if interrupted:
        say(f"interrupted after {len(findings):,} of {len(selection.cells):,} rows")
        if findings:
            print_findings(findings, "interrupted", False, format)
        raise typer.Exit(Exit.INTERRUPTED)
    verdict = gate.verdict(findings, updating=update)
    if updated := update and verdict == "passed":
        baselines.write(path, gate.accept(baseline, findings))
    print_findings(findings, verdict, updated, format)
    raise typer.Exit(EXITS[verdict])


def select(
    baseline: baselines.Baseline,
    traces: Sequence[str] | None,
    specs: Sequence[str] | None,
    capacity: str | None,
    flatten_images: str | None,
    dims: Sequence[str] | None,
) -> Selection:
    sizes = optional_size("capacity", capacity), optional_size("flatten-images", flatten_images)
    return Selection(baseline, traces or (), specs or (), *sizes, parse_dims(dims or ()))


def _default_path() -> Path:
    """In the working directory, or else at the top of its repository."""
    if baselines.DEFAULT_PATH.exists() or (root := baselines.project_root()) == Path.cwd():
        return baselines.DEFAULT_PATH
    return root / baselines.DEFAULT_PATH


def print_findings(
    findings: Sequence[gate.Finding], verdict: gate.Verdict, updated: bool, format: Format
) -> None:
    headline = wording.headline(findings, verdict, updated)
    advice = wording.advice(findings, verdict, updated)
    table = wording.changes_table([f for f in findings if not (updated and f.status == "new")])
    records = [finding.to_dict() for finding in findings]
    if format is Format.JSON:
        sys.stdout.write(formats.as_json({"verdict": verdict, "updated": updated, "rows": records}))
    elif format is Format.CSV:
        for record in records:
            record["changes"] = ["{metric}:{before}>{after}".format(**c) for c in record["changes"]]
        sys.stdout.write(formats.as_csv(records))
    elif format is Format.MARKDOWN:
        parts = [f"**{formats.markdown_text(headline)}**\n", *[table.markdown()] * bool(table.rows)]
        sys.stdout.write("\n".join([*parts, *(f"{formats.markdown_text(a)}\n" for a in advice)]))
    else:
        from harness.report.terminal import line, plain_table

        shown = [plain_table(table), ""] if table.rows else []
        show([*shown, line(headline, "bold"), *map(line, advice)])  # type: ignore[list-item]
