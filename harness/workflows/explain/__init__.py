"""`explain`: what holds a program's memory, what grows, and what the allocator wastes."""

import os
from pathlib import Path
from typing import Unpack

from allocators.errors import InputError
from allocators.specs.spec import Spec, SpecLike
from harness.loading import TraceLike, load_all
from harness.workflows.bench import Bench, Options
from harness.workflows.explain.explanation import Explanation
from harness.workflows.explain.ranks import Ranks, side_by_side
from harness.workflows.explain.study import study
from harness.workflows.explain.usual import usual_policy


def explain(
    trace: TraceLike, allocator: SpecLike | None = None, **options: Unpack[Options]
) -> Explanation | Ranks:
    """Say why a program ran out of memory, which lines hold it, what leaks and what is wasted.

    With no policy the trace is replayed as recorded if it has placements, and else through pooled.
    A folder of several traces is taken for the ranks of one job.
    """
    with Bench(options) as bench:
        bench.doing("reading the trace")
        loaded = load_all([trace], bench.conditions.dims)
        if len(loaded) > 1 and not _is_folder(trace):
            raise InputError(f"{trace}: stands for {len(loaded)} traces; name one, or use compare")
        if empty := [each.name for each in loaded if not len(each)]:
            raise InputError(f"{empty[0]}: no allocations; give it at least one")
        traces = [bench.conditions.prepare(each) for each in loaded]
        spec = usual_policy(*traces) if allocator is None else Spec.parse(allocator)
        if len(traces) > 1:
            return side_by_side(traces, spec, bench)._reported(bench.report)
        found = study(traces[0], spec, bench)
    return Explanation(found)._reported(bench.report)


def _is_folder(source: TraceLike) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()
