"""Which rows a run of the gate measures, and their measurement."""

import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from allocators.errors import InputError
from allocators.registry import split_file
from harness.engine.job import Job, Settings
from harness.engine.matrix import REFERENCE_POLICIES
from harness.engine.result import Result
from harness.execution.executor import Executor
from harness.graphs.dims import DimValues, with_dims
from harness.loading import NoTraces, find_file, is_named, load, load_all
from harness.traces.digest import digest
from harness.traces.trace import Trace
from harness.workflows.check.baseline import Baseline, Cell

log = logging.getLogger("allocbench")


class Selection:
    """What is not named comes from the baseline, and for a new baseline from the defaults."""

    def __init__(
        self,
        baseline: Baseline,
        sources: Sequence[str] = (),
        specs: Sequence[str] = (),
        capacity: int | None = None,
        flatten_images: int | None = None,
        dims: DimValues | None = None,
    ) -> None:
        self._root = baseline.root
        self._dims = dims or {}
        self._traces = {
            trace.name: trace for trace in map(self._rename, _load_found(sources, dims))
        }
        known = list(baseline.entries)
        names = list(self._traces) if sources else [cell.trace for cell in known]
        specs = [self._rebase_spec(spec) for spec in specs]
        usual = [cell.allocator for cell in known] or REFERENCE_POLICIES

        cells: list[Cell] = []
        for name in dict.fromkeys(names):
            listed = [cell for cell in known if cell.trace == name]
            for spec in specs or [cell.allocator for cell in listed] or usual:
                rows = [cell for cell in listed if cell.allocator == spec]
                given = Cell(name, spec, capacity, flatten_images)
                cells += rows if rows and not given.conditions else [given]
        self.cells = list(dict.fromkeys(cells))
        self._finished: dict[int, tuple[Cell, Result, str]] = {}

    def _rename(self, trace: Trace) -> Trace:
        bundled = is_named(trace.name) and not os.path.lexists(trace.name)
        dims = self._dims if "fixed_bytes" in trace.facts else {}  # only models have any
        return trace if bundled else replace(trace, name=with_dims(self._rebase(trace.name), dims))

    def _rebase_spec(self, spec: str) -> str:
        file, rest = split_file(spec)
        return self._rebase(file) + rest if file else spec

    def _rebase(self, name: str) -> str:
        """A path from the root, so that the baseline works from any folder of any clone."""
        given = Path(name).expanduser()
        path = given.parent.resolve() / given.name
        if given.is_absolute() and not path.is_relative_to(self._root):
            return given.as_posix()
        return Path(os.path.relpath(path, self._root)).as_posix()

    @property
    def measured(self) -> list[tuple[Cell, Result, str]]:
        """Each finished cell with its row, from the simulated device, and its trace's digest."""
        return [self._finished[index] for index in sorted(self._finished)]

    def measure(self, executor: Executor, doing: Callable[[str], None]) -> None:
        with chdir(self._root):
            for name in dict.fromkeys(cell.trace for cell in self.cells):
                if name not in self._traces:
                    self._traces[name] = load_listed(name)
            digests = {name: digest(trace) for name, trace in self._traces.items()}
            for index, row in executor.run(list(self._jobs())):
                cell = self.cells[index]
                self._finished[index] = cell, row, digests[cell.trace]
                count = f"[{len(self._finished)}/{len(self.cells)}]"
                doing(f"{count} replayed {cell.trace} through {cell.allocator}")

    def _jobs(self) -> Iterator[Job]:
        for (name, pitch), cells in itertools.groupby(self.cells, lambda c: (c.trace, c[3])):
            trace = self._traces[name]
            trace = trace if pitch is None else trace.flatten_images(pitch)
            for cell in cells:
                yield Job(
                    trace, cell.allocator, "sim", Settings(capacity=cell.capacity, isolate=True)
                )


def _load_found(sources: Iterable[str], dims: DimValues | None) -> Iterator[Trace]:
    """An empty folder selects nothing, which the gate reports in its own way."""
    for source in sources:
        try:
            yield from load_all([source], dims)
        except NoTraces as error:
            log.warning("%s", error)


def load_listed(name: str) -> Trace:
    if not is_named(name) and not find_file(name):
        raise InputError(
            f"{name}: the baseline lists this trace but it is missing; "
            "restore it, or delete its rows from the baseline"
        )
    return load(name)
