"""What the readers of models share."""

import importlib
import logging
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from allocators.api import Request
from allocators.errors import InputError, at, suggest
from allocators.parts.tensors import tensor_request
from harness.formats.format import Format
from harness.formats.source import Source
from harness.graphs import liveness
from harness.graphs.dims import runs
from harness.graphs.model import Dims, Graph
from harness.traces.trace import Trace

log = logging.getLogger("allocbench")

_MAX_MODEL_BYTES = 1 << 31
"""Neither a protocol buffer nor a FlatBuffer can be longer."""
_MAX_RANK = 64


def model_format(
    name: str,
    ending: str,
    recognise: Callable[[Source], bool],
    read_graph: Callable[[Source, Dims], Graph],
) -> Format:
    """A format whose trace is that of its graph, run once for each binding of the dimensions."""

    def read_graphs(source: Source) -> list[Graph]:
        return [read_graph(source, run) for run in runs(source.dims)]

    def read(source: Source) -> Trace:
        graphs = read_graphs(source)
        liveness.report_unsized(graphs[0])
        return liveness.to_trace(graphs, source.device)

    return Format(name, recognise, read, also_named=(ending,), read_graphs=read_graphs)


def library(source: Source, name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(
            f"{source.name}: reading this model needs the {name} package; run `pip install {name}`"
        ) from None


def content(source: Source) -> bytearray:
    data = bytearray()
    with source.binary() as stream:
        while len(data) < _MAX_MODEL_BYTES and (chunk := stream.read(1 << 20)):
            data += chunk
    return data


def damaged(source: Source, what: str) -> InputError:
    return InputError(f"{source.name}: {what}; copy or export the model again")


def unique(names: Iterable[str]) -> list[str]:
    """The names, with `#` and its position added to each that was seen before."""
    taken: dict[str, None] = {}
    for index, name in enumerate(names):
        while name in taken:
            name += f"#{index}"
        taken[name] = None
    return list(taken)


def unbound(source: Source, missing: Sequence[tuple[str, str]]) -> InputError:
    """Asks at once for every dimension of these (tensor, dimension) pairs."""
    (tensor, name), names = missing[0], list(dict.fromkeys(name for _, name in missing))
    which = "it and the others" if len(names) > 1 else "it"
    return InputError(
        f"{source.name}: dimension {name!r} of tensor {tensor!r} has no value; "
        f"set {which} with {' '.join(map(_option, names[:12]))}"
    )


def _option(dimension: str) -> str:
    return f"--dim {shlex.quote(f'{dimension}=N')}"


def extent(source: Source, tensor: str, name: str, value: int) -> int:
    if value < 0:
        raise InputError(
            f"{source.name}: dimension {name!r} of tensor {tensor!r} is negative ({value}); "
            f"set it with {_option(name)}"
        )
    return value


def warn_of_unknown(source: Source, dims: Dims, known: Collection[str]) -> None:
    for name in dims:
        if name not in known:
            remedy = suggest(name, sorted(known)) if known else "its shapes are all fixed"
            log.warning("%s: the model has no dimension %r; %s", source.name, name, remedy)


def sized(
    source: Source, tensor: str, shape: Sequence[int] | None, dtype: str | None
) -> Request | None:
    if shape is None or dtype is None:
        return None
    if len(shape) > _MAX_RANK:
        raise damaged(source, f"tensor {tensor!r} has {len(shape):,} axes")
    with at(f"{source.name}: tensor {tensor!r}"):
        return tensor_request(shape, dtype)
