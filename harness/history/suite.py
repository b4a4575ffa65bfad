"""Builds the asv benchmarks of traces and policies.

allocbench's own suites run today's copy of this file against old commits, so it may use only
the public API, and nothing of it at import.
"""

import gc
import importlib
import os
import re
import signal
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_REVISION = "1"
"""Part of every version. Raise it when a benchmark comes to measure something else."""

_UNITS = {
    "peak_reserved_bytes": "bytes",
    "fragmentation": "ratio",
    "device_calls": "calls",
    "replay_seconds": "seconds",
    "opencl_seconds": "seconds",
}
_TIMING_SECONDS, _LEAST_REPLAYS, _MOST_REPLAYS = 0.2, 3, 40

Figures = dict[str, Any]
"""A row's metrics. None skips a benchmark and a string fails it; `otherwise` is the default."""


Cache = dict[str, dict[str, Figures]]


class Workload(NamedTuple):
    name: str
    digest: str
    specs: Sequence[str]
    replay: Callable[..., Any]
    """`replay(spec, **options)`; raises `InputError` if the commit lacks the policy or device."""
    opencl: bool = False


def benchmarks(workloads: Sequence[Workload]) -> dict[str, type]:
    """A class for each trace, since asv's versions are per benchmark, and a method per metric.

    asv calls `setup_cache` once for all of them, so every metric comes from the same replays.
    """
    if sys.argv[1:2] == ["run_server"]:
        _exit_with_parent()

    def setup_cache(self: object) -> Cache:
        return {w.name: {s: _measure(w.replay, s, w.opencl) for s in w.specs} for w in workloads}

    vars(setup_cache).update(timeout=6 * 3600)
    classes: dict[str, type] = {}
    for workload in workloads:
        members: dict[str, Any] = {"version": f"{_REVISION}-{workload.digest}"}
        members["setup_cache"] = setup_cache
        members["track_reference_seconds"] = _reference_tracker(workload.name)
        for metric, unit in _UNITS.items():
            if workload.opencl or metric != "opencl_seconds":
                members[f"track_{metric}"] = track = _tracker(workload.name, metric)
                vars(track).update(unit=unit, params=[workload.specs], param_names=["allocator"])
        name = re.sub(r"\W+", "_", workload.name, flags=re.ASCII).strip("_") or "trace"
        while name in classes:
            name += f"_{workload.digest[:4]}"
        classes[name] = type(name, (), members)
    return classes


def _exit_with_parent() -> None:
    """asv's fork server would wait for ever after a killed run. Its forks inherit no timer."""
    parent = os.getppid()
    signal.signal(signal.SIGALRM, lambda *_: os.getppid() == parent or sys.exit(1))
    signal.setitimer(signal.ITIMER_REAL, 1, 1)


def _reference_tracker(name: str) -> Callable[..., float]:
    def track(self: object, cache: Cache) -> float:
        times = [row["reference"] for row in cache[name].values() if "reference" in row]
        return statistics.median(times) if times else float("nan")

    vars(track).update(unit="seconds")
    return track


def _tracker(name: str, metric: str) -> Callable[..., float]:
    def track(self: object, cache: Cache, spec: str) -> float:
        value = cache[name][spec].get(metric, cache[name][spec].get("otherwise"))
        if isinstance(value, str):
            raise RuntimeError(value)
        return float("nan") if value is None else value  # to asv, NaN is "skipped"

    return track


def _measure(replay: Callable[..., Any], spec: str, opencl: bool) -> Figures:
    result = _attempt(replay, spec)
    if result is None or isinstance(result, str):
        return {"otherwise": result}
    # The least of several times is the one that a busy machine disturbed least.
    times, references = [result.seconds], [_reference_seconds()]
    deadline = time.perf_counter() + _TIMING_SECONDS
    while len(times) < _MOST_REPLAYS and (
        len(times) < _LEAST_REPLAYS or time.perf_counter() < deadline
    ):
        if isinstance(again := _attempt(replay, spec), str | None):
            return {"otherwise": again}
        times.append(again.seconds)
        references.append(_reference_seconds())
    real = _attempt(replay, spec, device="opencl") if opencl else None
    return {
        "peak_reserved_bytes": result.peak_reserved_bytes,
        "fragmentation": result.fragmentation,
        "device_calls": result.device_allocs + result.device_frees,
        "replay_seconds": min(times),
        "opencl_seconds": getattr(real, "seconds_min", real),
        "reference": min(references),
    }


def _attempt(replay: Callable[..., Any], spec: str, **options: Any) -> Any:
    """An `ok` result, None to skip the row, or the reason to fail it."""
    try:
        result = replay(spec, **options)
    except NotImplementedError:
        return None
    except ValueError as error:
        if not isinstance(error, importlib.import_module("harness").InputError):
            raise
        return None
    if result.outcome in ("ok", "unsupported"):
        return result if result.outcome == "ok" else None
    return f"{spec} on {result.trace} is {result.outcome}: {result.message}"


def _reference_seconds() -> float:
    """Time a fixed piece of Python, so that a slow night can be told from a slow commit."""
    gc.disable()
    started = time.perf_counter()
    pool: dict[int, list[tuple[int, int]]] = {}
    for number in range(10_000):
        pool.setdefault(number % 97, []).append((number, number))
    gc.enable()
    return time.perf_counter() - started
