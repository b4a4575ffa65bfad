"""The asv suite of a user's repository: today's baseline and traces, and each commit's policies."""

import functools
import os
from contextlib import chdir
from pathlib import Path
from typing import Any

from harness.engine.matrix import replay
from harness.engine.result import Result
from harness.execution import checkout
from harness.history.suite import Workload, benchmarks
from harness.traces.digest import digest
from harness.traces.trace import Trace
from harness.workflows.check import baseline as baselines
from harness.workflows.check.selection import load_listed


def from_baseline(path: Path) -> dict[str, type]:
    baseline = baselines.read(path)
    commit = Path(os.environ.get("ASV_BUILD_DIR", baseline.root))
    checkout.prefer(commit, baseline.root)

    groups: dict[baselines.Cell, list[str]] = {}
    for cell, entry in baseline.entries.items():
        if entry.outcome == "ok":
            groups.setdefault(cell._replace(allocator=""), []).append(cell.allocator)
    workloads = []
    for cell, specs in groups.items():
        with chdir(baseline.root):
            trace = load_listed(cell.trace)
        conditions = "".join(f"_{key}_{value}" for key, value in cell.conditions.items())
        options: dict[str, Any] = cell.conditions
        run = functools.partial(_replay_at, commit, trace, **options)
        workloads.append(Workload(cell.trace + conditions, digest(trace), specs, run))
    return benchmarks(workloads)


def _replay_at(commit: Path, trace: Trace, spec: str, **options: Any) -> Result:
    with chdir(commit):
        checkout.require_policy(spec, commit)
        return replay(trace, spec, **options)
