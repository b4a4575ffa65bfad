"""`graph`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from allocators.errors import InputError
from harness.cli import options
from harness.cli.output import Format, emit, progress, say
from harness.engine.matrix import optional_size
from harness.graphs import liveness, regions
from harness.graphs.devices import devices, only_on
from harness.graphs.dims import parse_dims
from harness.graphs.model import Graph
from harness.graphs.pressure import computed_peak, pressure
from harness.graphs.workspaces import plan_workspaces
from harness.loading import find_file, load_graphs, save
from harness.system.files import check_folder
from harness.traces.device_choice import choose_device
from harness.workflows.graph import document as wording
from harness.workflows.graph import workspaces


def graph(
    model: Annotated[str, typer.Argument(metavar="FILE", help="A model, or a bundled graph.")],
    dims: options.Dims = None,
    merge: Annotated[bool, typer.Option("--merge", help="Merge backends into regions.")] = False,
    backends: Annotated[
        list[str] | None,
        typer.Option("--backend", metavar="NAME=OP,OP", help="Offload these types. Repeatable."),
    ] = None,
    capacity: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Choose workspaces to fit this, per device.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write it as a trace.")
    ] = None,
    report: options.Report = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Show a model's memory at each operator, its regions and its workspaces."""
    limit = optional_size("capacity", capacity)
    if report:
        check_folder(report)
    if output and output.exists() and Path(model).exists() and output.samefile(model):
        raise InputError(f"{output}: that would overwrite the model itself; choose another name")
    if output and not output.name.lower().endswith((".csv", ".csv.gz", ".parquet")):
        raise InputError(f"{output}: no format by that name; end it in .csv or .parquet")
    with progress(f"reading {model}") as doing:
        runs, device = _load(model, dims or [])
        index = max(range(len(runs)), key=lambda n: computed_peak(runs[n])) if runs[1:] else 0
        if runs[1:]:
            say(f"warning: showing run {index + 1} of {len(runs)}, the one that needs most")
        unsized = liveness.report_unsized(runs[index])
        assigned = regions.assign_backends(runs[index], backends or ())
        host, steps = regions.merge(assigned) if merge else (assigned, regions.unmerged(assigned))
        found, host_peak = pressure(host), None
        if merge:
            host_peak = {"before": computed_peak(assigned), "after": computed_peak(host)}

        records = wording.step_records(steps, found)
        sentences = wording.findings(host, steps, found, host_peak)
        sentences += wording.caveats(unsized, [] if device else list(devices(host)))
        peak = {"step": found.peak_step, "tensors": wording.peak_records(host, found)}
        document: dict[str, Any] = {"steps": records, "io_bytes": found.io_bytes, "peak": peak}
        document |= {"unsized": unsized, "host_peak_bytes": host_peak}
        plans = []
        if limit is not None:
            doing("planning workspaces")
            plans = [p for p in plan_workspaces(host, limit) if device in (None, p.device)]
            document["devices"] = [plan.to_dict() for plan in plans]
            workspaces.add_choices(records, plans)
        plan_tables, plan_sentences = workspaces.sections(plans)
        sentences += plan_sentences + workspaces.caveats(plans, steps)

        if output and plans:
            traces = {plan.device: plan.trace for plan in plans}
            sizes = {name: len(trace) for name, trace in traces.items()}
            save(traces[choose_device(host.name, device, sizes)], output)
        elif output:
            # Runs differ only in their tensors' sizes, so one merge serves them all.
            hosts = [replace(host, tensors=run.tensors) for run in runs]
            save(liveness.to_trace(hosts, device), output)
    emit(format, document, records, wording.sections(host, steps, found) | plan_tables, *sentences)
    if report:
        tables = wording.sections(host, steps, found, wording.PAGE) | plan_tables
        say(f"report: {wording.write_report(model, records, tables, sentences, report)}")


def _load(model: str, dims: list[str]) -> tuple[list[Graph], str | None]:
    """The model's runs, and the device if its name chooses one."""
    runs = load_graphs(model, parse_dims(dims))
    if not runs[0].operators:
        raise InputError(f"{model}: the graph has no operators; check that it is the right file")
    found = find_file(model)
    if found is None or found[0].device is None:
        return runs, None
    device = choose_device(model, found[0].device, devices(runs[0]))
    return [only_on(run, device) for run in runs], device
