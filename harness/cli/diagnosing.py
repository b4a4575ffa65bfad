"""`explain` and `diff`."""

from dataclasses import replace
from typing import Annotated

import typer

from allocators.errors import InputError
from harness.cli import options
from harness.cli.inputs import one_trace
from harness.cli.output import Format, emit, exit_for, progress, say
from harness.engine.job import Job
from harness.engine.matrix import make_settings
from harness.execution.executor import run_jobs
from harness.report import text
from harness.report.tables import Table
from harness.system.files import check_folder
from harness.traces.trace import Trace
from harness.workflows.diff import difference as differences
from harness.workflows.explain import findings as explanations

_MOST_SITES = 10


def _usual_policy(*traces: Trace) -> str:
    return "recorded" if all(trace.has_placements for trace in traces) else "pooled"


def explain(
    trace: options.Trace,
    allocators: options.OptionalSpec = None,
    capacity: options.Capacity = None,
    flatten_images: options.FlattenImages = None,
    dims: options.Dims = None,
    cold: options.Cold = False,
    timeout: options.Timeout = None,
    report: options.Report = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Say why a policy's peak is what it is, or why it ran out of memory.

    With no -a the trace is replayed as recorded if it has placements, and else through pooled.
    """
    settings = replace(make_settings(capacity, None, None, "log", cold), isolate=True)
    if report:
        check_folder(report)
    with progress(f"replaying {trace}"):
        loaded = one_trace(trace, flatten_images, dims)
        allocator = options.only("-a", allocators or [_usual_policy(loaded)])
        (row,) = run_jobs([Job(loaded, allocator, "sim", settings)], timeout)
        findings = explanations.explain(row, settings.capacity)
    records = [{"topic": finding.topic, "sentence": finding.sentence} for finding in findings]
    detailed = [record | f.figures for record, f in zip(records, findings, strict=True)]
    sentences = [finding.sentence for finding in findings]
    emit(format, {"rows": [row.to_dict()], "findings": detailed}, records, {}, *sentences)
    if report:
        with progress("drawing the report"):
            from harness.workflows.explain.document import write_report

            page = write_report(row, findings, report)
        say(f"report: {page}")
    raise typer.Exit(exit_for([row]))


def diff(
    traces: Annotated[list[str], typer.Argument(metavar="TRACE", help="One trace, or two.")],
    allocators: options.Specs = None,
    capacity: options.Capacity = None,
    flatten_images: options.FlattenImages = None,
    dims: options.Dims = None,
    cold: options.Cold = False,
    timeout: options.Timeout = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Contrast two policies on one trace, or two recordings of one workload.

    Two recordings are replayed as recorded where both have placements, and else through pooled.
    """
    specs = allocators or []
    if max(len(traces), len(specs)) != 2:
        raise InputError("diff needs two sides; give one trace and two -a, or two traces")
    settings = replace(make_settings(capacity, None, None, "log", cold), isolate=True)
    with progress("replaying"):
        loaded = [one_trace(trace, flatten_images, dims) for trace in traces]
        specs = specs or [_usual_policy(*loaded)]
        jobs = [Job(loaded[n], specs[n], "sim", settings) for n in (0, -1)]
        before, after = run_jobs(jobs, timeout)
        found = differences.diff(before, after)

    sides = [
        (
            name,
            row.trace,
            row.allocator,
            *map(text.size, (row.peak_live_bytes, row.peak_reserved_bytes)),
            text.count(row.device_calls),
        )
        for name, row in (("before", before), ("after", after))
    ]
    tables = {"Peaks": Table(("side", "trace", "policy", "live", "reserved", "calls"), sides)}
    if sites := [(s.site, *map(text.signed_size, s[1:])) for s in found.sites[:_MOST_SITES]]:
        tables["Call sites by growth"] = Table(("site", "live", "reserved for it"), sites)
    records = [site._asdict() for site in found.sites]
    document = {"rows": [before.to_dict(), after.to_dict()], **found.figures, "sites": records}
    emit(format, document | {"sentences": found.sentences}, records, tables, *found.sentences)
    raise typer.Exit(exit_for([before, after]))
