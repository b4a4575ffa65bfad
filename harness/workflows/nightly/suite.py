"""The asv suite of a user's repository: today's baseline and traces, and each commit's policies."""

import functools
import os
from dataclasses import replace
from pathlib import Path

from allocators.errors import InputError
from allocators.specs.spec import Spec
from harness.engine.conditions import Conditions
from harness.engine.job import Job
from harness.engine.result import Result
from harness.execution.checkout import Checkout
from harness.execution.executor import Executor
from harness.history.suite import Workload, benchmarks
from harness.traces.digest import digest
from harness.traces.trace import Trace
from harness.workflows.check import baseline as baselines
from harness.workflows.check.selection import load_listed
from harness.workflows.nightly import devices

TIMEOUT_VARIABLE = "ALLOCBENCH_TIMEOUT"
DEVICE_VARIABLE = "ALLOCBENCH_DEVICE"
"""They carry `nightly --timeout` and `--device` through asv."""


def from_baseline(path: Path) -> dict[str, type]:
    baseline = baselines.read(path)
    commit = Path(os.environ.get("ASV_BUILD_DIR", baseline.root))
    timeout = float(os.environ.get(TIMEOUT_VARIABLE, 0)) or None
    # Its child starts in the process that measures, and ends with it.
    executor = Executor(timeout=timeout, folder=commit, checkout=Checkout(commit, baseline.root))

    device = os.environ.get(DEVICE_VARIABLE)

    groups: dict[tuple[str, Conditions], list[str]] = {}
    for cell, entry in baseline.entries.items():
        if entry.outcome == "ok":
            # The machine's label names a device that serves every row, so the benchmarks do not.
            conditions = replace(cell.conditions, device="sim") if device else cell.conditions
            specs = groups.setdefault((cell.trace, conditions), [])
            if cell.allocator not in specs:
                specs.append(cell.allocator)
    workloads = []
    for (name, conditions), specs in groups.items():
        trace = load_listed(name, baseline.root)
        suffix = "".join(f"_{key}_{value}" for key, value in conditions.defining.items())
        if device:
            conditions = replace(conditions, device=device)
        run = functools.partial(_replay, executor, conditions.prepare(trace), conditions)
        workloads.append(Workload(name + suffix, digest(trace), specs, run))
    return benchmarks(workloads)


def _replay(executor: Executor, trace: Trace, conditions: Conditions, spec: str) -> Result:
    try:
        return executor.rows([Job(trace, Spec.parse(spec), conditions)])[0]
    except InputError:
        # A policy that the commit lacks is skipped, but a device that is gone fails the row.
        try:
            devices.full_name(str(conditions.device))
        except InputError as error:
            raise RuntimeError(str(error)) from None
        raise
