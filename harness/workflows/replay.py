"""`replay`: one trace through one policy."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from allocators.errors import InputError
from allocators.specs.spec import Spec, SpecLike
from harness.engine.job import Job
from harness.engine.result import Result
from harness.formats.plan_files import PlanFile
from harness.loading import TraceLike
from harness.workflows import self_check
from harness.workflows.answer import Place, Record
from harness.workflows.bench import Bench, Options
from harness.workflows.compare import Comparison, measure
from harness.workflows.compare.page import with_trace

log = logging.getLogger("allocbench")


@dataclass(frozen=True, repr=False)
class SingleReplay(Comparison):
    plan_file: PlanFile | None = None

    def _json(self) -> Record:
        return {**super()._json(), "placements": self.rows[0].placements}

    def write_plan(self) -> int | None:
        """Write the plan that was asked for, if there is one, and return its bytes."""
        (row,), file = self.rows, self.plan_file
        if file is None:
            return None
        if row.outcome != "ok":
            log.warning("%s was not written, since the outcome is %s", file.path, row.outcome)
            return None
        trace, placed = row.detail.trace, row.detail.log
        if trace is None or placed is None:
            raise InputError(
                f"{file.path}: {row.allocator} does not show its placements; use another policy"
            )
        block = placed.block_numbers(trace.lifetimes.allocation_order)
        return file.write(trace, block, placed.offset, placed.blocks.nbytes[placed.block])


def replay(
    trace: TraceLike,
    allocator: SpecLike,
    *,
    output: Place | None = None,
    in_process: bool | None = None,
    **options: Unpack[Options],
) -> Result:
    """Replay one trace through one policy. A failure is an `outcome`, not an exception.

    So that a debugger can follow it, the policy runs in this process, unless `in_process` is
    False or there is a `timeout`. `output` is a file to write the plan to.
    """
    if in_process is None:
        in_process = options.get("timeout") is None
    with Bench(options, in_process=in_process) as bench:
        job, plan_file = _prepare(trace, allocator, output, bench)
        (row,) = self_check.rows_of([job], bench.executor)
    done = SingleReplay([with_trace(row, job)], bench.conditions, plan_file)
    done._reported(bench.report).write_plan()
    return done.rows[0]


def single_replay(
    trace: TraceLike, allocator: SpecLike, output: Place | None, **options: Unpack[Options]
) -> SingleReplay:
    """`replay` as the command does it: in a child, and with the best plan beside it."""
    with Bench(options) as bench:
        job, plan_file = _prepare(trace, allocator, output, bench)
        return SingleReplay(measure([job], bench), bench.conditions, plan_file)


def _prepare(
    source: TraceLike, allocator: SpecLike, output: Place | None, bench: Bench
) -> tuple[Job, PlanFile | None]:
    conditions, trace = bench.conditions, bench.load(source)
    flattened = conditions.flatten_images is not None
    plan_file = None if output is None else PlanFile(Path(output), trace, flattened)
    return Job(conditions.prepare(trace), Spec.parse(allocator), conditions, "log"), plan_file
