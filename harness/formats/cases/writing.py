"""Keeps a finding as a case file."""

import json
import os
from pathlib import Path

from allocators.registry import split_file
from harness.engine.result import Result
from harness.formats.cases.model import FORMAT_VERSION
from harness.system.files import sealed, write_text

_KEPT = ("peak_live_bytes", "peak_reserved_bytes", "final_reserved_bytes")


def write_case(
    path: Path,
    trace_file: Path,
    failing: Result,
    mended: Result | None,
    capacity: int | None,
    cause: str,
) -> None:
    """The results must be those of `trace_file`. Paths are stored relative to the case."""
    lines = [
        f"format_version = {FORMAT_VERSION}",
        f"cause = {_quoted(cause)}",
        f"trace = {_quoted(_relative(trace_file, path))}",
    ]
    if capacity is not None:
        lines.append(f"capacity = {capacity}")
    for name, result in (("failing", failing), ("mended", mended)):
        if result is None:
            continue
        file, rest = split_file(result.allocator.strip())
        spec = _relative(Path(file), path) + rest if file else result.allocator
        lines += ["", f"[{name}]", f"spec = {_quoted(spec)}", f'outcome = "{result.outcome}"']
        figures = ((metric, getattr(result, metric)) for metric in _KEPT)
        lines += [f"replayed.{metric} = {value}" for metric, value in figures if value is not None]
    write_text(path, sealed("\n".join(lines) + "\n"))


def _relative(file: Path, case: Path) -> str:
    return Path(os.path.relpath(file.expanduser().resolve(), case.parent.resolve())).as_posix()


def _quoted(text: str) -> str:
    """JSON's escapes are TOML's too, but TOML also forbids a bare DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
