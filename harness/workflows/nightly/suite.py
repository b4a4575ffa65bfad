"""The asv suite of a user's repository: today's baseline and traces, and each commit's code."""

import functools
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from allocators.errors import InputError
from allocators.specs.spec import Spec
from harness.engine.conditions import Conditions
from harness.engine.job import Job, bare_row
from harness.engine.result import Result
from harness.history.suite import Workload, benchmarks
from harness.loading import is_run
from harness.record.errors import ProgramFailed
from harness.system.builds import BuildFailed
from harness.traces.digest import digest
from harness.traces.trace import Trace
from harness.workflows.check import baseline as baselines
from harness.workflows.check.selection import load_listed
from harness.workflows.commits.programs import stand_in
from harness.workflows.commits.site import BuiltTree, Origin, StaleLibrary
from harness.workflows.history.workloads import program_version, workloads_of
from harness.workflows.nightly import devices

TIMEOUT_VARIABLE = "ALLOCBENCH_TIMEOUT"
DEVICE_VARIABLE = "ALLOCBENCH_DEVICE"
"""They carry `nightly --timeout` and `--device` through asv."""


class Tracked(NamedTuple):
    """The rows that make one of asv's classes."""

    name: str
    digest: str
    specs: list[str]
    trace: Trace
    conditions: Conditions
    exact: bool
    program: str | None
    """The `run:` name, if `trace` only stands in for each commit's own."""


def tracked(baseline: baselines.Baseline, device: str | None) -> list[Tracked]:
    found = []
    for workload, specs in workloads_of(baseline, on_one_device=bool(device)).items():
        name, conditions, exact = workload
        program = name if is_run(name) else None
        trace = stand_in(name) if program else load_listed(name, baseline.root)
        version = program_version(name) if program else digest(trace)
        if device:
            conditions = replace(conditions, device=device)
        prepared = conditions.prepare(trace)
        found.append(Tracked(workload.name, version, specs, prepared, conditions, exact, program))
    return found


def origin_of(baseline: baselines.Baseline, timeout: float | None) -> Origin:
    served = (cell.allocator for cell, entry in baseline.entries.items() if entry.outcome == "ok")
    specs = tuple(map(Spec.parse, dict.fromkeys(served)))
    return Origin(baseline.root, baseline.root, specs, baseline.build, timeout)


def from_baseline(path: Path) -> dict[str, type]:
    baseline = baselines.read(path)
    timeout = float(os.environ.get(TIMEOUT_VARIABLE, 0)) or None
    root = Path(os.environ.get("ASV_BUILD_DIR", baseline.root))
    commit = _Commit(origin_of(baseline, timeout), root)
    workloads = []
    for group in tracked(baseline, os.environ.get(DEVICE_VARIABLE)):
        replay = functools.partial(commit.replay, group)
        workload = Workload(group.name, group.digest, group.specs, replay)
        workloads.append(workload._replace(exact=group.exact, program=bool(group.program)))
    return benchmarks(workloads)


class _Commit:
    """asv's checkout. It is built by the process that measures, and stays so until that ends."""

    def __init__(self, origin: Origin, root: Path) -> None:
        self._origin, self._root, self._stack = origin, root, ExitStack()
        self._programs: dict[str, Trace | ProgramFailed] = {}

    @functools.cached_property
    def _site(self) -> BuiltTree | BuildFailed:
        try:
            return self._stack.enter_context(self._origin.built_in(self._root))
        except BuildFailed as error:
            return error

    def replay(self, group: Tracked, spec: str) -> Result:
        job = Job(group.trace, Spec.parse(spec), group.conditions)
        if isinstance(self._site, BuildFailed):
            return bare_row(job, "error", str(self._site))
        if group.program:
            if isinstance(trace := self._program(self._site, group.program), ProgramFailed):
                return bare_row(job, "error", str(trace))
            job = job._replace(trace=group.conditions.prepare(trace))
        try:
            return self._site.row(job)
        except StaleLibrary as error:
            return bare_row(job, "error", str(error))
        except InputError:
            # A policy that the commit lacks is skipped, but a device that is gone fails the row.
            try:
                devices.full_name(str(group.conditions.device))
            except InputError as error:
                raise RuntimeError(str(error)) from None
            raise

    def _program(self, site: BuiltTree, name: str) -> Trace | ProgramFailed:
        """It runs once for all its rows. A commit that lacks it raises `InputError`."""
        if name not in self._programs:
            try:
                self._programs[name] = site.program(name)
            except ProgramFailed as error:
                self._programs[name] = error
        return self._programs[name]
