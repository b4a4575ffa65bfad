"""The traces that a command works on. Beside what `load` takes, `case:NAME` is a case's trace."""

from collections.abc import Sequence

from harness.engine.matrix import load_traces
from harness.graphs.dims import parse_dims
from harness.loading import TraceLike, load
from harness.traces.trace import Trace


def one_trace(name: str, flatten_images: str | None, dims: list[str] | None) -> Trace:
    return load_traces([load(_source(name), parse_dims(dims or ()))], flatten_images)[0]


def many_traces(
    names: Sequence[str], flatten_images: str | None, dims: list[str] | None
) -> list[Trace]:
    return load_traces(map(_source, names), flatten_images, parse_dims(dims or ()))


def _source(name: str) -> TraceLike:
    if not name.startswith("case:"):
        return name
    from harness.formats.cases import case_trace

    return case_trace(name.removeprefix("case:"))
