"""`allocbench convert`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from allocators.errors import InputError
from harness.cli import options
from harness.cli.output import progress, say
from harness.report import text
from harness.workflows.convert import WITHOUT, save


@options.replaying(WITHOUT)
def command(
    trace: options.Trace,
    target: Annotated[
        Path | None, Argument(metavar="FILE", help="A .csv, .csv.gz or .parquet to write.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="The same, as an option.")
    ] = None,
    lifetimes: Annotated[
        bool, Option("--lifetimes", help="Write id,lower,upper,size in place of events.")
    ] = False,
    drop_labels: Annotated[
        bool, Option("--drop-labels", help="Leave out labels, ids, stacks and times, for sharing.")
    ] = False,
    **replay: Any,
) -> None:
    """Write a trace in another format."""
    path = target or output
    if path is None or (target and output):
        raise InputError("name one file to write, as in: allocbench convert TRACE out.parquet")
    with progress(f"reading {trace}") as doing:
        written = save(
            trace, path, lifetimes=lifetimes, drop_labels=drop_labels, progress=doing, **replay
        )
    say(f"wrote {text.plural(len(written), 'allocation')} to {path}")
