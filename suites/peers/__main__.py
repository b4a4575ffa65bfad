"""Runs each planner on each lifetime CSV in a process of its own, and prints one table.

A file named as minimalloc names its hard instances, NAME.CAPACITY.csv, goes to the searches.
Those are summed up as one set. Any other file goes to the greedy planners.

This folder has no __init__.py, which keeps asv from importing it at commits that predate it.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness.report import markdown, text
from harness.report.document import Table

from ..processes import run
from .instances import write_instances

_OURS, _PEER = "allocbench", "omnimalloc"
_SEARCHES = [(_OURS, "search"), (_PEER, "supermalloc"), (_OURS, "greedy:order=best")]
_GREEDY = [
    (_OURS, "greedy:order=size"),
    (_PEER, "greedy_by_size"),
    (_OURS, "greedy:order=best"),
    (_PEER, "greedy_by_all"),
]
_HEADER = ["instance", "planner", "arena bytes", "of bound", "CPU time", "peak memory"]


class _Run(NamedTuple):
    arena_bytes: int | None
    bound_bytes: int | None
    cpu_seconds: float
    peak_bytes: int


def _plan(system: str, planner: str, path: Path, *capacity: str) -> _Run:
    sys.stderr.write(f"{path.name}: {system} {planner}\n")
    done = run([sys.executable, "-m", "suites.peers.plan", system, str(path), planner, *capacity])
    arena_bytes, bound_bytes = json.loads(done.output)
    return _Run(arena_bytes, bound_bytes, done.cpu_seconds, done.peak_bytes)


def _capacity(path: Path) -> str | None:
    suffix = Path(path.stem).suffix[1:]
    return suffix if suffix.isdecimal() else None


def _cost(runs: Sequence[_Run]) -> list[str]:
    return [f"{sum(r.cpu_seconds for r in runs):.1f} s", text.size(max(r.peak_bytes for r in runs))]


def _rows(name: str, paths: Sequence[Path], planners: Sequence[tuple[str, str]]) -> list[list[str]]:
    runs = {planner: [_plan(*planner, path) for path in paths] for planner in planners}
    bounds = [run.bound_bytes or 1 for run in runs[planners[0]]]
    rows = []
    for (system, planner), each in runs.items():
        arenas = [run.arena_bytes or 1 for run in each]
        ratio = statistics.geometric_mean(a / b for a, b in zip(arenas, bounds, strict=True))
        arena = f"{arenas[0]:,}" if len(paths) == 1 else text.UNKNOWN
        rows.append([name, f"{system} {planner}", arena, f"{ratio:.3f}", *_cost(each)])
    return rows


def _fitting(name: str, paths: Sequence[Path]) -> list[str]:
    runs = [_plan(_OURS, "search", path, _capacity(path) or "") for path in paths]
    fitted = f"{sum(run.arena_bytes is not None for run in runs)} of {len(runs)} fit"
    return [name, f"{_OURS} search, told the capacity", fitted, text.UNKNOWN, *_cost(runs)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m suites.peers", description="Planners side by side.")
    parser.add_argument("files", nargs="*", type=Path, help="by default, seeded instances")
    given: list[Path] = parser.parse_args().files
    for path in given:
        if not path.is_file():
            parser.error(f"{path} is not a file; name lifetime CSVs, as in DIR/*.csv")

    with tempfile.TemporaryDirectory() as folder:
        seeded = write_instances(Path(folder))
        hard = [path for path in given or seeded if _capacity(path)]
        # numba compiles once for each installation, which is no part of planning.
        _plan(_OURS, "greedy", seeded[-1])
        for path in hard:
            _plan(_OURS, "search", path)
        rows = []
        if hard:
            name = f"{len(hard)} hard"
            rows += [_fitting(name, hard), *_rows(name, hard, _SEARCHES)]
        for path in given or seeded:
            if path not in hard:
                rows += _rows(path.stem, [path], _GREEDY)
    sys.stdout.write(markdown.table(Table(_HEADER, rows)))


if __name__ == "__main__":
    main()
