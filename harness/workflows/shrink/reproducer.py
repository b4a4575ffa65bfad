"""The pytest file that `shrink` writes beside its trace."""

import os
import re
from pathlib import Path

from allocators.registry import split_file
from harness.system.files import check_unedited, sealed
from harness.workflows.shrink.shrinker import Condition

_TEMPLATE = '''\
from pathlib import Path

import pytest

from harness import replay

HERE = Path(__file__).parent
TRACE = HERE / {trace!r}


def has_the_problem():
{body}


def test_reproduces():
    """Delete this once the problem is mended."""
    assert has_the_problem()


@pytest.mark.xfail(strict=True, reason="not mended yet; remove this mark when it is")
def test_is_mended():
    assert not has_the_problem()
'''


def path_beside(trace_file: Path) -> Path:
    stem = re.sub(r"\W", "_", trace_file.name.partition(".")[0], flags=re.ASCII)
    path = trace_file.with_name(f"test_{stem}.py")
    check_unedited(path, "delete it, or choose another -o")
    return path


def source(trace_file: Path, condition: Condition, capacity: int | None) -> str:
    def call(spec: str) -> str:
        file, rest = split_file(spec)
        written = repr(spec)
        if file:
            relative = Path(os.path.relpath(Path(file).expanduser(), trace_file.parent))
            written = f"str(HERE / {relative.as_posix()!r}) + {rest!r}"
        return f"replay(TRACE, {written}{f', capacity={capacity}' * (capacity is not None)})"

    lines = [f"bad = {call(condition.bad)}"]
    if condition.good:
        lines += [f"good = {call(condition.good)}", 'assert good.outcome == "ok", good.message']
    if condition.outcome:
        lines.append(f'return bad.outcome == "{condition.outcome}"')
    else:
        lines += [
            'assert bad.outcome == "ok", bad.message',
            "more, less = bad.peak_reserved_bytes, good.peak_reserved_bytes",
            f"return more >= {condition.ratio or 1!r} * less "
            f"and more - less >= {max(condition.min_excess or 0, 1)}",
        ]
    body = "\n".join(f"    {line}" for line in lines)
    return sealed(_TEMPLATE.format(trace=trace_file.name, body=body))
