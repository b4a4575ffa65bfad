"""`info` and `convert`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from allocators.errors import InputError
from harness.cli import options
from harness.cli.inputs import one_trace
from harness.cli.output import Format, emit, progress, say
from harness.engine.matrix import load_traces
from harness.formats.snapshot import NoHistory, require_history
from harness.graphs.dims import parse_dims
from harness.loading import save
from harness.report import text
from harness.report.tables import Table
from harness.traces.summary import summarise
from harness.traces.trace import Trace


def info(
    trace: options.Trace,
    flatten_images: options.FlattenImages = None,
    dims: options.Dims = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Describe a trace."""
    with progress(f"reading {trace}"):
        source = one_trace(trace, None, dims) if trace.startswith("case:") else trace
        traces = load_traces([source], flatten_images, parse_dims(dims or ()))
        summaries = [summarise(loaded) for loaded in traces]
    for loaded in traces:
        _warn_of_no_history(loaded)
    tables = {
        summary["trace"]: Table(
            ("figure", "value"),
            [_described(*item) for item in summary.items() if item[0] != "trace"],
        )
        for summary in summaries
    }
    emit(format, summaries[0] if len(summaries) == 1 else {"traces": summaries}, summaries, tables)


def _warn_of_no_history(trace: Trace) -> None:
    try:
        require_history(trace)
    except NoHistory as error:
        say(f"warning: {error}")


def _described(key: str, value: Any) -> tuple[str, str]:
    name = key.removesuffix("_bytes").replace("_", " ")
    if isinstance(value, int) and key.endswith("_bytes"):
        return name, text.size(value) + f" ({value:,} bytes)" * (value >= 1024)
    if isinstance(value, bool):
        return name, "yes" if value else "no"
    if isinstance(value, list):
        return name, ", ".join(map(str, value))
    return name, text.count(value) if isinstance(value, int) else str(value)


def convert(
    trace: options.Trace,
    target: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="A .csv, .csv.gz or .parquet to write.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The same, as an option.")
    ] = None,
    lifetimes: Annotated[
        bool, typer.Option("--lifetimes", help="Write id,lower,upper,size in place of events.")
    ] = False,
    drop_labels: Annotated[
        bool, typer.Option("--drop-labels", help="Leave out labels and ids, for sharing.")
    ] = False,
    flatten_images: options.FlattenImages = None,
    dims: options.Dims = None,
) -> None:
    """Write a trace in another format."""
    path = target or output
    if path is None or (target and output):
        raise InputError("name one file to write, as in: allocbench convert TRACE out.parquet")
    if path.exists() and Path(trace).exists() and path.samefile(trace):
        raise InputError(f"{path}: that would overwrite the trace itself; choose another name")
    with progress(f"reading {trace}") as doing:
        loaded = one_trace(trace, flatten_images, dims)
        doing(f"writing {path}")
        save(loaded.without_names() if drop_labels else loaded, path, lifetimes)
    _warn_of_no_history(loaded)
    if lost := _lost(loaded, path, lifetimes):
        say(f"warning: this format has no {', '.join(lost)}; Parquet keeps everything")
    say(f"wrote {text.plural(len(loaded), 'allocation')} to {path}")


def _lost(trace: Trace, path: Path, lifetimes: bool) -> list[str]:
    forms = trace.lifetimes.forms
    needs = {
        "recorded placements": trace.has_placements and path.suffix.lower() != ".parquet",
        "images or scopes": lifetimes and any(form.scope not in ("", "global") for form in forms),
        "streams": lifetimes and any(form.stream for form in forms),
        "in-place overwrites": bool(trace.lifetimes.overwrites)
        and path.suffix.lower() != ".parquet",
        "trims": lifetimes and len(trace.trims) > 0,
    }
    return [what for what, needed in needs.items() if needed]
