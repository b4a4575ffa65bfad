"""`shrink`."""

import enum
import signal
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from allocators.errors import InputError
from allocators.registry import resolve
from allocators.specs.plugins import BrokenPolicy
from harness.cli import options
from harness.cli.inputs import one_trace
from harness.cli.output import Exit, Format, emit, progress, say
from harness.devices import open_device
from harness.engine.job import Job, Settings, run_job
from harness.engine.matrix import optional_size
from harness.engine.result import Result
from harness.execution.worker import Worker, check_timeout
from harness.loading import save
from harness.report import text
from harness.system.files import check_folder, check_unedited, write_text
from harness.traces.trace import Trace
from harness.workflows.shrink import reproducer
from harness.workflows.shrink.shrinker import Condition, Shrinker, describe


class Failure(enum.StrEnum):
    INVALID = "invalid"
    ERROR = "error"
    OOM = "oom"


def shrink(
    trace: options.Trace,
    bad: Annotated[str, typer.Option(metavar="SPEC", help="The policy with the problem.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The CSV to write.")
    ],
    good: Annotated[str | None, typer.Option(metavar="SPEC", help="A policy without it.")] = None,
    ratio: Annotated[
        float | None,
        typer.Option(
            metavar="R",
            min=1,
            help="Keep BAD at R times GOOD's peak; by default half the starting gap, up to 2.",
        ),
    ] = None,
    min_excess: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="Keep BAD this far over GOOD's peak; by default a tenth of the starting gap.",
        ),
    ] = None,
    outcome: Annotated[Failure | None, typer.Option(help="Keep this in place of a gap.")] = None,
    capacity: options.Capacity = None,
    flatten_images: options.FlattenImages = None,
    dims: options.Dims = None,
    timeout: options.Timeout = None,
    case: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a .toml for allocbench cases.")
    ] = None,
    format: options.OutputFormat = Format.TABLE,
) -> None:
    """Cut a trace down to the allocations that show a problem, and write a test for it."""
    if not outcome and not good:
        raise InputError("nothing to keep; give --good for a gap, or --outcome for a failure")
    if outcome and (ratio or min_excess):
        raise InputError("--ratio and --min-excess describe a gap; leave them out with --outcome")
    if not output.name.lower().endswith((".csv", ".csv.gz", ".parquet")):
        raise InputError(f"{output}: no format by that name; end it in .csv")
    if output.exists() and Path(trace).exists() and output.samefile(trace):
        raise InputError(f"{output}: that would overwrite the trace itself; choose another name")
    if "recorded" in (bad, good):
        raise InputError(
            "recorded placements hold only for the whole trace; "
            "name the policy that made them, such as torch-caching"
        )
    if case and case.suffix != ".toml":
        raise InputError(f"{case}: a folder of cases would skip that name; end it in .toml")
    for path in filter(None, (output, case)):
        check_folder(path.parent)
    if case:
        check_unedited(case, "delete it, or choose another --case")
    test = reproducer.path_beside(output)
    settings = Settings(capacity=optional_size("capacity", capacity))
    check_timeout(timeout)
    excess = optional_size("min-excess", min_excess)
    condition = Condition(bad, good, outcome and outcome.value, ratio, excess)

    status, device = Exit.DONE, open_device()
    with closing(Worker()) as worker, progress(f"reading {trace}") as doing:

        def replay(candidate: Trace, spec: str) -> Result:
            if outcome is not Failure.ERROR and timeout is None:
                return run_job(candidate, spec, device, settings)
            # The crash that we are keeping may take its process with it.
            return worker.row(Job(candidate, spec, "sim", settings), timeout)

        for spec in filter(None, (bad, good)):
            with suppress(BrokenPolicy):
                resolve(spec)
        whole = one_trace(trace, flatten_images, dims)
        if whole.recording and (whole.recording.heap or whole.recording.settings):
            say("warning: a CSV has no starting heap or settings, so shrinking starts without them")
        whole = whole.take(np.arange(len(whole)))
        condition = condition.settled(*condition.measure(whole, replay))
        shrinker = Shrinker(whole, lambda t: condition.holds(*condition.measure(t, replay)))
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            shrinker.run(doing)
        except KeyboardInterrupt:
            worker.close()
            say("interrupted; keeping the smallest trace so far")
            status = Exit.INTERRUPTED
        finally:
            signal.signal(signal.SIGTERM, previous)
        save(shrinker.best, output)
        write_text(test, reproducer.source(output, condition, settings.capacity))
        failing, mended = condition.measure(shrinker.best, replay)
        if case:
            from harness.formats.cases import write_case

            write_case(case, output, failing, mended, settings.capacity, f"{condition}.")

    rows = [row for row in (failing, mended) if row]
    records = [row.to_dict() for row in rows]
    emit(
        format,
        {"allocations": len(shrinker.best), "minimal": not status, "rows": records}
        | {"ratio": condition.ratio, "min_excess_bytes": condition.min_excess}
        | {"output": str(output), "test": str(test)},
        records,
        {},
        f"{len(shrinker.best):,} of {text.plural(len(whole), 'allocation')} show that {condition}.",
        f"On them {' and '.join(map(describe, rows))}.",
        f"Wrote {', '.join(str(path) for path in (output, test, case) if path)}.",
    )
    raise typer.Exit(status)
