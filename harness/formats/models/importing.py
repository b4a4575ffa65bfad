"""What the readers of ONNX and TFLite models share."""

import importlib
import logging
import shlex
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from allocators.api import Request
from allocators.errors import InputError, suggest
from allocators.parts.tensors import tensor_request
from harness.formats.source import Source
from harness.graphs.model import Dims

log = logging.getLogger("allocbench")

_MAX_MODEL_BYTES = 1 << 31
"""Neither a protocol buffer nor a FlatBuffer can be longer."""
_MAX_RANK = 64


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
    return InputError(
        f"{source.name}: dimension {name!r} of tensor {tensor!r} has no value; "
        f"set it{' and the others' * (len(names) > 1)} with {' '.join(map(_option, names[:12]))}"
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
    try:
        return tensor_request(shape, dtype)
    except InputError as error:
        raise InputError(f"{source.name}: tensor {tensor!r}: {error}") from None
