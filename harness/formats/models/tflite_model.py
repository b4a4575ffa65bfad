"""TensorFlow Lite models: the first subgraph, with the shapes that the converter stored."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from allocators.parts.dtypes import element_bytes
from harness.formats.models import importing
from harness.formats.source import Source
from harness.graphs.model import Convolution, Dims, Graph, GraphTensor, Operator
from harness.graphs.ordering import checked

_DTYPES = {
    0: "float32",
    1: "float16",
    2: "int32",
    3: "uint8",
    4: "int64",
    6: "bool",
    7: "int16",
    8: "complex64",
    9: "int8",
    10: "float64",
    11: "complex128",
    12: "uint64",
    15: "uint32",
    16: "uint16",
    17: "int4",
    18: "bfloat16",
}
_SHAPE_ONLY = ("SHAPE", "RANK", "ZEROS_LIKE")
_DATA_DEPENDENT = ("WHERE", "UNIQUE")
_OPTIONS = {"CONV_2D": "Conv2DOptions", "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions"}
_OMITTED = -1


class _StoredTensor(NamedTuple):
    name: str
    dtype: str | None
    shape: list[int]
    dynamic_axes: list[int]


class _StoredOperator(NamedTuple):
    kind: str
    inputs: list[int]
    outputs: list[int]
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)


class _Subgraph:
    """Plain values from a FlatBuffer, whose accessors trust every offset and length."""

    def __init__(self, tflite: Any, data: bytearray) -> None:
        self._tflite = tflite
        self._budget = 16 * len(data)  # tables may share a vector, but not without end
        model = tflite.Model.GetRootAs(data, 0)
        if not model.SubgraphsLength():
            raise ValueError
        graph = model.Subgraphs(0)
        self._kinds = [self._kind(code) for code in self._vector(model, "OperatorCodes")]
        self.tensors = [self._tensor(tensor) for tensor in self._vector(graph, "Tensors")]
        self.operators = [self._operator(table) for table in self._vector(graph, "Operators")]
        self.inputs: list[int] = self._vector(graph, "Inputs")
        self.outputs: list[int] = self._vector(graph, "Outputs")

    def _spend(self, count: int) -> int:
        self._budget -= count
        if self._budget < 0:
            raise ValueError
        return count

    def _vector(self, table: Any, field: str) -> list[Any]:
        count = getattr(table, f"{field}Length")()
        self._spend(4 * count)
        return [getattr(table, field)(index) for index in range(count)]

    def _text(self, raw: bytes | None) -> str:
        self._spend(len(raw or b""))
        return (raw or b"").decode(errors="backslashreplace")

    def _kind(self, code: Any) -> str:
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        builtin: str = self._tflite.BUILTIN_OPCODE2NAME.get(number, f"BUILTIN_{number}")
        return self._text(code.CustomCode()) or builtin

    def _tensor(self, table: Any) -> _StoredTensor:
        shape, signature = self._vector(table, "Shape"), self._vector(table, "ShapeSignature")
        dynamic = [
            a for a, extent in enumerate(shape) if extent < 0 or signature[a : a + 1] == [-1]
        ]
        return _StoredTensor(self._text(table.Name()), _DTYPES.get(table.Type()), shape, dynamic)

    def _operator(self, table: Any) -> _StoredOperator:
        kind = self._kinds[table.OpcodeIndex()]
        stored = _StoredOperator(
            kind, self._vector(table, "Inputs"), self._vector(table, "Outputs")
        )
        if kind not in _OPTIONS or (union := table.BuiltinOptions()) is None:
            return stored
        options = getattr(self._tflite, _OPTIONS[kind])()
        options.Init(union.Bytes, union.Pos)
        return stored._replace(
            stride=(options.StrideH(), options.StrideW()),
            dilation=(options.DilationHFactor(), options.DilationWFactor()),
        )


def recognise(source: Source) -> bool:
    """The root's offset, which is small where text is not, and then the file identifier."""
    return source.head[3:8] == b"\0TFL3" and source.head[0] % 4 == 0


def read(source: Source, dims: Dims) -> Graph:
    tflite = importing.library(source, "tflite")
    data = importing.content(source)
    try:
        stored = _Subgraph(tflite, data)
    except (struct.error, IndexError, OverflowError, TypeError, ValueError):
        raise importing.damaged(source, "the TFLite model is damaged or cut short") from None
    if not stored.outputs and not stored.operators:
        raise importing.damaged(source, "the TFLite model has no operators or outputs")
    names = importing.unique(t.name or f"tensor_{i}" for i, t in enumerate(stored.tensors))

    def named(indices: Sequence[int], user: str) -> tuple[str, ...]:
        for index in indices:
            if not _OMITTED <= index < len(names):
                raise importing.damaged(source, f"tensor {index}, used by {user}, does not exist")
        return tuple(names[index] for index in indices if index != _OMITTED)

    inputs = tuple(dict.fromkeys(named(stored.inputs, "the graph's inputs")))
    outputs = named(stored.outputs, "the graph's outputs")
    described = dict(zip(names, stored.tensors, strict=True))
    shapes = _shapes(source, described, inputs, dims)
    tensors = {
        name: GraphTensor(importing.sized(source, name, shapes[name], tensor.dtype))
        for name, tensor in described.items()
    }
    operators = []
    for index, entry in enumerate(stored.operators):
        name = f"{entry.kind}_{index}"
        used, made = (named(own, f"operator {name!r}") for own in (entry.inputs, entry.outputs))
        operator = Operator(name, used, made, entry.kind)
        if entry.kind in _SHAPE_ONLY:
            operator = replace(operator, inputs=(), shape_inputs=used)
        elif entry.kind in _OPTIONS and len(used) > 1 and made:
            own = [shapes[tensor] for tensor in (*used[:2], made[0])]
            convolution = _convolution(entry, described[used[0]].dtype, own)
            operator = replace(operator, convolution=convolution)
        operators.append(operator)

        inherited = any(tensors[tensor].data_dependent for tensor in used)
        for tensor in made:
            axes = described[tensor].dynamic_axes
            if entry.kind in _DATA_DEPENDENT or (inherited and axes):
                # What is stored for such an axis is a placeholder.
                bound = all(f"{tensor}:{axis}" in dims for axis in axes)
                tensors[tensor] = GraphTensor(
                    tensors[tensor].request if bound else None, data_dependent=True
                )
    live = {*inputs, *(name for operator in operators for name in operator.outputs)}
    constants = tuple(name for name in names if name not in live)
    known = frozenset(f"{name}:{axis}" for name, t in described.items() for axis in t.dynamic_axes)
    graph = Graph(source.name, tensors, tuple(operators), inputs, outputs, constants)
    return checked(replace(graph, dimensions=known))


def _shapes(
    source: Source, tensors: dict[str, _StoredTensor], inputs: Sequence[str], dims: Dims
) -> dict[str, list[int] | None]:
    """Without running the model's kernels, only a new batch size can be carried through it."""
    changes = set()
    for name in inputs:
        for axis in tensors[name].dynamic_axes:
            key, old = f"{name}:{axis}", tensors[name].shape[axis]
            new = importing.extent(source, name, key, dims.get(key, old))
            if new != old:
                changes.add(Fraction(new, old) if axis == 0 and old > 0 else None)
    scale = next(iter(changes)) if len(changes) == 1 else None

    shapes: dict[str, list[int] | None] = {}
    given = set(inputs)
    for name, tensor in tensors.items():
        shape = list(tensor.shape)
        for axis in tensor.dynamic_axes:
            if (key := f"{name}:{axis}") in dims:
                shape[axis] = importing.extent(source, name, key, dims[key])
            elif changes and name not in given and shape[axis] >= 0:
                if scale is None:
                    shape[axis] = -1
                elif axis == 0:
                    scaled = shape[0] * scale
                    shape[0] = scaled.numerator if scaled.denominator == 1 else -1
                elif 0 not in tensor.dynamic_axes:  # the batch may have moved to this axis
                    shape[axis] = -1
        shapes[name] = shape if min(shape, default=0) >= 0 else None
    return shapes


def _convolution(
    operator: _StoredOperator, dtype: str | None, shapes: Sequence[list[int] | None]
) -> Convolution | None:
    data, weight, result = shapes
    if not (data and weight and result and dtype and len(data) == len(weight) == len(result) == 4):
        return None
    groups = data[3] if operator.kind == "DEPTHWISE_CONV_2D" else data[3] // max(weight[3], 1)
    if min(*operator.stride, *operator.dilation, groups) < 1:
        return None
    return Convolution(
        element_bytes(dtype),
        batch=data[0],
        in_channels=data[3],
        out_channels=result[3],
        kernel=(weight[1], weight[2]),
        output=(result[1], result[2]),
        stride=operator.stride,
        dilation=operator.dilation,
        groups=groups,
    )


FORMAT = importing.model_format("TFLite model", ".tflite", recognise, read)
