"""The baseline file: the figures that a project has accepted, one row to a line."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, Self, get_args

from allocators.errors import InputError, suggest
from allocators.parts.units import parse_size
from allocators.registry import split_file
from harness.engine.log import Outcome
from harness.engine.result import Result
from harness.formats.source import Source
from harness.loading import is_named
from harness.system import git
from harness.system.files import check_version, write_text

FORMAT_VERSION = 1
DEFAULT_PATH = Path("results/baseline.json")
METRICS = ("peak_reserved_bytes", "final_reserved_bytes", "device_allocs", "device_frees")


class Cell(NamedTuple):
    """What a row measures. Paths in `trace` and `allocator` start from the baseline's root."""

    trace: str
    allocator: str
    capacity: int | None = None
    flatten_images: int | None = None

    @property
    def conditions(self) -> dict[str, int]:
        given = {"capacity": self.capacity, "flatten_images": self.flatten_images}
        return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True)
class Entry:
    digest: str
    outcome: Outcome
    figures: Mapping[str, int]

    @classmethod
    def of(cls, result: Result, digest: str) -> Self:
        names = METRICS if result.outcome == "ok" else ()
        return cls(digest, result.outcome, {name: getattr(result, name) for name in names})


@dataclass(frozen=True)
class Baseline:
    root: Path
    entries: Mapping[Cell, Entry] = field(default_factory=dict)
    tolerances: Mapping[str, str] = field(default_factory=dict)


def allowance(tolerance: str, accepted: int) -> Fraction:
    """How much growth `2%`, `4KiB` or `3` lets through."""
    if not tolerance.endswith("%"):
        return Fraction(parse_size(tolerance))
    with suppress(ValueError, ZeroDivisionError):
        if (percent := Fraction(tolerance[:-1])) >= 0:
            return percent * accepted / 100
    raise InputError(f"{tolerance!r} is not a percentage; write it like 2%")


def parse_tolerances(settings: Iterable[str]) -> dict[str, str]:
    tolerances = {}
    for setting in settings:
        metric, equals, amount = (part.strip() for part in setting.partition("="))
        if not equals and metric not in METRICS:
            raise InputError(f"tolerance {setting!r} names no metric; write {METRICS[0]}={setting}")
        if metric not in METRICS:
            raise InputError(f"tolerance for unknown metric {metric!r}; {suggest(metric, METRICS)}")
        try:
            allowance(amount, 0)
        except InputError as error:
            raise InputError(f"tolerance for {metric}: {error}") from None
        tolerances[metric] = amount
    return tolerances


def project_root() -> Path:
    """The repository that holds the working directory, or else that directory."""
    with suppress(InputError):
        return git.top_level(Path.cwd())
    return Path.cwd()


def read(path: Path) -> Baseline:
    if not path.exists():
        raise InputError(f"{path}: no baseline; make one with allocbench check TRACE... --update")
    document = Source(path).json()
    remedy = "restore it from git, or delete it and run check --update"
    if not isinstance(document, dict):
        raise InputError(f"{path}: not a baseline; {remedy}")
    check_version(path, document.get("format_version"), FORMAT_VERSION)
    match document:
        case {"root": str(root), "tolerances": dict(tolerances), "rows": list(rows)}:
            pass
        case _:
            raise InputError(
                f"{path}: not a baseline, for lack of root, tolerances or rows; {remedy}"
            )
    entries: dict[Cell, Entry] = {}
    for number, row in enumerate(rows, start=1):
        if not (parsed := _parse_row(row)) or parsed[0] in entries:
            raise InputError(f"{path}: row {number} is incomplete or repeated; {remedy}")
        entries[parsed[0]] = parsed[1]
    try:
        accepted = parse_tolerances(f"{metric}={amount}" for metric, amount in tolerances.items())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Baseline(_find_root((path.parent / root).resolve(), entries), entries, accepted)


def _parse_row(row: Any) -> tuple[Cell, Entry] | None:
    match row:
        case {
            "trace": str(trace),
            "allocator": str(spec),
            "digest": str(digest),
            "outcome": outcome,
        }:
            cell = Cell(trace, spec, row.get("capacity"), row.get("flatten_images"))
            figures = {name: row.get(name) for name in METRICS if outcome == "ok"}
            numbers = [*figures.values(), *cell.conditions.values()]
            if outcome in get_args(Outcome) and all(type(n) is int and n >= 0 for n in numbers):
                return cell, Entry(digest, outcome, figures)
    return None


def _find_root(recorded: Path, cells: Iterable[Cell]) -> Path:
    """A baseline may have been copied out of its project, say from another branch."""
    files = {cell.trace for cell in cells if not is_named(cell.trace)}
    files |= {file for cell in cells if (file := split_file(cell.allocator)[0])}
    if recorded.is_dir() and all((recorded / name).exists() for name in files):
        return recorded
    here = project_root()
    return (
        here if all((here / name).exists() for name in files) or not recorded.is_dir() else recorded
    )


def write(path: Path, baseline: Baseline) -> None:
    """Sorted, with nothing that varies between runs, so that a diff shows only what moved."""
    rows = [
        {"trace": cell.trace, "allocator": cell.allocator, **cell.conditions}
        | {"outcome": entry.outcome, **entry.figures, "digest": entry.digest}
        for cell, entry in sorted(baseline.entries.items(), key=lambda e: (e[0][:2], str(e[0])))
    ]
    root = Path(os.path.relpath(baseline.root, path.resolve().parent)).as_posix()
    lines = ",\n".join(f"    {json.dumps(row)}" for row in rows)
    write_text(
        path,
        f'{{\n  "format_version": {FORMAT_VERSION},\n  "root": {json.dumps(root)},\n'
        f'  "tolerances": {json.dumps(baseline.tolerances, sort_keys=True)},\n'
        f'  "rows": [\n{lines}\n  ]\n}}\n',
    )
