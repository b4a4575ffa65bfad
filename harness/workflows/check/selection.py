"""Which rows a run of the gate measures, and their measurement."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from allocators.errors import InputError
from allocators.specs.spec import Spec
from harness.engine.conditions import Conditions
from harness.engine.job import Job, bare_row
from harness.engine.matrix import REFERENCE_POLICIES
from harness.engine.result import Result
from harness.execution.executor import Executor
from harness.graphs.dims import with_dims
from harness.loading import TraceLike, exists, find_file, load, load_all, moved
from harness.traces.digest import digest
from harness.traces.trace import Trace
from harness.workflows.bench import Progress
from harness.workflows.check.baseline import Baseline, RowKey

log = logging.getLogger("allocbench")


class Selection:
    """What is not named comes from the baseline, and for a new baseline from the defaults."""

    def __init__(
        self,
        baseline: Baseline,
        sources: Sequence[TraceLike],
        specs: Sequence[Spec],
        conditions: Conditions,
        names_device: bool,
    ) -> None:
        """`names_device` tells an explicit `sim` from the default."""
        if not isinstance(conditions.device, str):
            raise InputError("a baseline holds a device's name; give one such as opencl")
        self._root, self._conditions = baseline.root, conditions
        self._traces: dict[str, Trace] = {}
        self._prepared: dict[tuple[str, Conditions], Trace] = {}
        # An empty folder selects nothing, which the gate reports in its own way.
        for trace in map(self._rename, load_all(sources, conditions.dims, skip_empty=True)):
            first = self._traces.setdefault(trace.name, trace)
            if first is not trace and digest(first) != digest(trace):
                raise InputError(f"{trace.name}: two traces have this name; save each to a file")
        if conditions.dims and not sources:
            log.warning("--dim is ignored, since a baseline's rows have their own; name a model")
        known = list(baseline.entries)
        names = list(self._traces) if sources else [cell.trace for cell in known]
        named = [self._rebase_spec(spec) for spec in specs]
        usual = [cell.allocator for cell in known] or REFERENCE_POLICIES
        asked = Conditions(**conditions.defining)

        cells: list[RowKey] = []
        for name in dict.fromkeys(names):
            listed = [cell for cell in known if cell.trace == name]
            for spec in named or [cell.allocator for cell in listed] or usual:
                rows = [cell for cell in listed if cell.allocator == spec]
                cells += (
                    rows
                    if rows and not (asked.defining or names_device)
                    else [RowKey(name, spec, asked)]
                )
        self.cells = list(dict.fromkeys(cells))
        self._finished: dict[int, tuple[RowKey, Result, str]] = {}

    def _rename(self, trace: Trace) -> Trace:
        if not exists(trace.name, Path()):
            raise InputError(f"{trace.name}: a baseline names its traces; save this one to a file")
        dims = self._conditions.dims if trace.is_model and find_file(trace.name) else {}
        return replace(trace, name=with_dims(moved(trace.name, self._rebase), dims))

    def _rebase_spec(self, spec: Spec) -> str:
        if spec.factory is not None:
            raise InputError(f"a baseline holds a policy's name; give {spec} as file.py::Class")
        return spec.with_file(self._rebase(str(spec.file))).typed if spec.file else spec.typed

    def _rebase(self, name: str) -> str:
        """A path from the root, so that the baseline works from any folder of any clone."""
        given = Path(name).expanduser()
        path = given.parent.resolve() / given.name
        if given.is_absolute() and not path.is_relative_to(self._root):
            return given.as_posix()
        return Path(os.path.relpath(path, self._root)).as_posix()

    @property
    def measured(self) -> list[tuple[RowKey, Result, str]]:
        """Each finished cell with its row and its trace's digest."""
        return [self._finished[index] for index in sorted(self._finished)]

    @property
    def specs(self) -> tuple[Spec, ...]:
        return tuple(dict.fromkeys(Spec.parse(cell.allocator) for cell in self.cells))

    def measure(self, executor: Executor, doing: Progress, refused: Mapping[Spec, str]) -> None:
        """The rows of a `refused` policy are errors, with the message given for it."""
        jobs = [self.job(cell) for cell in self.cells]
        digests = {name: digest(trace) for name, trace in self._traces.items()}

        def finish(index: int, row: Result) -> None:
            cell = self.cells[index]
            self._finished[index] = cell, row, digests[cell.trace]
            count = f"[{len(self._finished)}/{len(self.cells)}]"
            doing(f"{count} replayed {cell.trace} through {cell.allocator}")

        allowed = [index for index, job in enumerate(jobs) if job.spec not in refused]
        for index, job in enumerate(jobs):
            if job.spec in refused:
                finish(index, bare_row(job, "error", refused[job.spec]))
        for number, row in executor.run([jobs[index] for index in allowed]):
            finish(allowed[number], row)

    def job(self, cell: RowKey) -> Job:
        name, spec, conditions = cell
        if name not in self._traces:
            self._traces[name] = load_listed(name, self._root)
        if (name, conditions) not in self._prepared:
            self._prepared[name, conditions] = conditions.prepare(self._traces[name])
        guarded = replace(conditions, budget=self._conditions.budget)
        return Job(self._prepared[name, conditions], Spec.parse(spec), guarded)


def load_listed(name: str, root: Path) -> Trace:
    if not exists(name, root):
        raise InputError(
            f"{name}: the baseline lists this trace but it is missing; "
            "restore it, or delete its rows from the baseline"
        )
    with chdir(root):
        return load(name)
