"""Every trace through every policy: `replay` and `compare`."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from allocators.api import Device
from allocators.errors import InputError
from allocators.parts.units import parse_size
from allocators.registry import Spec
from harness import corpus
from harness.engine.job import Job, Settings
from harness.engine.result import Result, to_frame
from harness.execution.executor import Executor, run_jobs
from harness.graphs.dims import DimValues
from harness.loading import TraceLike, load, load_all
from harness.traces.trace import Trace
from harness.workflows.compare.best_plan import Comparison

if TYPE_CHECKING:
    import pandas as pd

REFERENCE_POLICIES = ("naive", "pooled", "bucketed-1d", "texture-2d")

Size = int | str


def replay(
    trace: TraceLike,
    allocator: Spec,
    *,
    device: str | Device = "sim",
    capacity: Size | None = None,
    flatten_images: Size | None = None,
    repeats: int | None = None,
    budget: Size | None = None,
    cold: bool = False,
) -> Result:
    """Replay one trace through one policy. A failure is an `outcome`, not an exception."""
    settings = make_settings(capacity, budget, repeats, keep="log", cold=cold)
    traces = load_traces([load(trace)], flatten_images)
    (result,) = run_jobs(matrix(traces, [allocator], [device], settings))
    return result


def compare(
    traces: TraceLike | Iterable[TraceLike] | None = None,
    allocators: Spec | Iterable[Spec] | None = None,
    *,
    device: str | Device = "sim",
    capacity: Size | None = None,
    flatten_images: Size | None = None,
    repeats: int | None = None,
    budget: Size | None = None,
    cold: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    timeout: float | None = None,
) -> "pd.DataFrame":
    """One row for each trace and policy, in the order given.

    The defaults are a representative part of the corpus and the four reference policies with
    `recorded` wherever a trace has placements.
    """
    if isinstance(traces, Trace | str | os.PathLike):
        traces = [traces]
    if isinstance(allocators, str) or callable(allocators):
        allocators = [allocators]
    settings = make_settings(capacity, budget, repeats, keep="row", cold=cold)
    loaded = load_traces(corpus.REPRESENTATIVE if traces is None else traces, flatten_images)
    specs = None if allocators is None else list(allocators)
    comparison = Comparison(matrix(loaded, specs, [device], settings))
    with Executor(jobs, scheduler, timeout) as executor:
        comparison.run(executor)
    return to_frame(comparison.rows)


def make_settings(
    capacity: Size | None, budget: Size | None, repeats: int | None, keep: Any, cold: bool = False
) -> Settings:
    if repeats is not None and repeats < 1:
        raise InputError(f"repeats: {repeats} is too few; use 1 or more")
    return Settings(
        capacity=optional_size("capacity", capacity),
        budget=optional_size("budget", budget),
        repeats=repeats,
        keep=keep,
        cold=cold,
    )


def optional_size(name: str, size: Size | None) -> int | None:
    try:
        return None if size is None else parse_size(size)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def load_traces(
    sources: Iterable[TraceLike], flatten_images: Size | None, dims: DimValues | None = None
) -> list[Trace]:
    pitch = optional_size("flatten-images", flatten_images)
    return [
        trace if pitch is None else trace.flatten_images(pitch) for trace in load_all(sources, dims)
    ]


def matrix(
    traces: Sequence[Trace],
    specs: Sequence[Spec] | None,
    devices: Sequence[str | Device],
    settings: Settings,
) -> list[Job]:
    """The jobs by device, then trace, then policy."""

    def policies(trace: Trace) -> Sequence[Spec]:
        return (
            [*REFERENCE_POLICIES, *["recorded"] * trace.has_placements] if specs is None else specs
        )

    return [Job(t, spec, d, settings) for d in devices for t in traces for spec in policies(t)]
