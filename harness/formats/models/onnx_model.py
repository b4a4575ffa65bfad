"""ONNX models. Only shapes matter, so weights in external files are never opened."""

import math
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from allocators.errors import InputError
from allocators.parts.dtypes import element_bytes
from harness.formats.models import importing, onnx_inference
from harness.formats.source import Source
from harness.graphs.model import Convolution, Dims, Graph, GraphTensor, Operator
from harness.graphs.ordering import checked
from harness.traces import limits

_MAX_SHAPE_ELEMENTS = 1024
"""A larger initializer is a weight, whose values no shape depends on."""
_VALUE_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")
_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
}
_RANDOM_LIKE = ("RandomNormalLike", "RandomUniformLike")
_RANDOM = ("RandomNormal", "RandomUniform", "Bernoulli", "Multinomial", *_RANDOM_LIKE)
_SHAPE_ONLY = ("Shape", "Size", "EyeLike", *_RANDOM_LIKE)
_DATA_DEPENDENT = ("NonZero", "Unique", "Compress", "NonMaxSuppression")
_WEIGHT_POSITION = {"Conv": 1, "ConvInteger": 1, "FusedConv": 1, "QLinearConv": 3}
_GRAPH_TAG = 0x3A
_NUMBER_TAGS = (0x08, 0x28)
_BYTES_TAGS = (0x12, 0x1A, 0x22, 0x32, 0x42, 0x72)


class _Type(NamedTuple):
    shape: tuple[int, ...] | None = None
    dtype: str | None = None


def recognise(source: Source) -> bool:
    """ONNX has no magic number, so look for an IR version, a model's fields, and then a graph."""
    head = source.head
    if len(head) < 3 or head[0] != 0x08 or not 0 < head[1] < 0x20:
        return False
    at = 2
    while at < len(head) and (tag := head[at]) != _GRAPH_TAG:
        if tag not in _NUMBER_TAGS + _BYTES_TAGS:
            return False
        value = 0
        for index, byte in enumerate(head[at + 1 : at + 11]):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                break
        else:
            return False
        at += index + 2 + (value if tag in _BYTES_TAGS else 0)
    return at < len(head) or len(head) >= 1 << 16  # a long description can fill the head


def read(source: Source, dims: Dims) -> Graph:
    onnx = importing.library(source, "onnx")
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

    try:
        model = onnx.ModelProto.FromString(bytes(importing.content(source)))
    except (DecodeError, UnicodeError):
        raise importing.damaged(source, "the ONNX model is damaged or cut short") from None
    if not model.graph.output:
        raise importing.damaged(source, "the ONNX model has no outputs")
    weights = _weights(model.graph)
    nodes = model.graph.node
    kinds = [_text(node.op_type) for node in nodes]
    names = importing.unique(_text(n.name) or f"{kinds[i]}_{i}" for i, n in enumerate(nodes))
    node_of = dict(zip(names, nodes, strict=True))
    operators = tuple(_operator(name, node) for name, node in node_of.items())
    inputs = tuple(
        dict.fromkeys(n for v in model.graph.input if (n := _text(v.name)) not in weights)
    )
    outputs = tuple(_text(value.name) for value in model.graph.output)
    every = (*inputs, *weights, *(name for operator in operators for name in operator.outputs))
    unsized = dict.fromkeys(every, GraphTensor(None))
    graph = checked(Graph(source.name, unsized, operators, inputs, outputs, tuple(weights)))

    # Inference takes nodes as they come, so it needs them in an order that can run.
    step = {operator.name: index for index, operator in enumerate(graph.operators)}
    if list(step) != names:
        ordered = [onnx.NodeProto.FromString(node_of[name].SerializeToString()) for name in step]
        del nodes[:]
        nodes.extend(ordered)
        node_of = dict(zip(step, ordered, strict=True))
    graph = replace(graph, dimensions=_bind(source, model.graph, weights, dims))
    inferred = onnx.GraphProto.FromString(_infer(source, model))
    types = dict.fromkeys(every, _Type())
    types |= {_text(v.name): _type(v) for v in (*inferred.value_info, *inferred.input)}
    types |= {_text(v.name): t for v in inferred.output if (t := _type(v)).shape is not None}
    types |= weights
    tensors = {name: GraphTensor(importing.sized(source, name, *types[name])) for name in every}

    constants = dict.fromkeys(weights)
    computed = []
    for operator in graph.operators:
        used = (*operator.inputs, *operator.shape_inputs)
        if operator.kind not in _RANDOM and all(name in constants for name in used):
            constants |= dict.fromkeys(operator.outputs)
            continue
        inherited = any(tensors[name].data_dependent for name in used)
        for name in operator.outputs:
            if operator.kind in _DATA_DEPENDENT or (inherited and tensors[name].request is None):
                tensors[name] = replace(tensors[name], data_dependent=True)
        computed.append(replace(operator, convolution=_convolution(node_of[operator.name], types)))
    return checked(
        replace(graph, tensors=tensors, operators=tuple(computed), constants=tuple(constants))
    )


def _text(name: str | bytes) -> str:
    """Protobuf returns bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _weights(graph: Any) -> dict[str, _Type]:
    stored = [(tensor, tensor.dims) for tensor in graph.initializer]
    stored += [(sparse.values, sparse.dims) for sparse in graph.sparse_initializer]
    return {_text(t.name): _Type(tuple(shape), _DTYPES.get(t.data_type)) for t, shape in stored}


def _type(value: Any) -> _Type:
    tensor = value.type.tensor_type
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim)
    known = tensor.HasField("shape") and min(shape, default=0) >= 0
    return _Type(shape if known else None, _DTYPES.get(tensor.elem_type))


def _operator(name: str, node: Any) -> Operator:
    kind = _text(node.op_type)
    given = [_text(tensor) for tensor in node.input]
    values = 0 if kind in _SHAPE_ONLY else 1 if kind == "CastLike" else len(given)
    return Operator(
        name,
        tuple(filter(None, (*given[:values], *dict.fromkeys(_captured(node))))),
        tuple(_text(tensor) for tensor in node.output if tensor),
        kind,
        shape_inputs=tuple(filter(None, given[values:])),
    )


def _subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _captured(node: Any) -> Iterator[str]:
    """What its branches or its body read from outside. The parser limits their nesting."""
    for graph in _subgraphs(node):
        own = {*_weights(graph), *(_text(value.name) for value in graph.input)}
        own |= {_text(name) for inner in graph.node for name in inner.output}
        used = [name for inner in graph.node for name in (*inner.input, *_captured(inner))]
        used += [value.name for value in graph.output]
        yield from (name for name in map(_text, used) if name not in own)


def _bind(source: Source, graph: Any, weights: Mapping[str, _Type], dims: Dims) -> frozenset[str]:
    """Bind the symbolic dimensions, and name them. Inputs need values; the rest can be inferred."""
    known = set()
    values = [(value, _text(value.name) not in weights) for value in graph.input]
    values += [(value, False) for value in (*graph.value_info, *graph.output)]
    graphs = [graph]
    for outer in graphs:
        for inner in (inner for node in outer.node for inner in _subgraphs(node)):
            graphs.append(inner)
            values += [(value, False) for value in (*inner.input, *inner.value_info, *inner.output)]
    dynamic = []
    for value, needed in values:
        tensor = _text(value.name)
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if not dim.HasField("dim_value") or dim.dim_value < 0:
                known.add(name := _text(dim.dim_param) or f"{tensor}:{axis}")
                dynamic.append((tensor, name, dim, needed))
    if unbound := [
        (tensor, name) for tensor, name, _, needed in dynamic if needed and name not in dims
    ]:
        raise importing.unbound(source, unbound)
    for tensor, name, dim, needed in dynamic:
        if needed or name in dims:
            if (extent := importing.extent(source, tensor, name, dims[name])) >= 1 << 63:
                raise InputError(
                    f"{source.name}: dimension {name!r} of tensor {tensor!r} does not fit in "
                    "63 bits; give --dim a smaller value"
                )
            dim.dim_value = extent
        else:
            dim.ClearField("dim_value")
    return frozenset(known)


def _infer(source: Source, model: Any) -> bytes:
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims[:64]) > _MAX_SHAPE_ELEMENTS:
            for field in _VALUE_FIELDS:
                tensor.ClearField(field)
    try:
        done = subprocess.run(
            [sys.executable, "-P", onnx_inference.__file__],
            input=model.SerializeToString(),
            capture_output=True,
            timeout=limits.MAX_INFERENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise importing.damaged(
            source, f"shape inference did not end in {limits.MAX_INFERENCE_SECONDS} seconds"
        ) from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines() or ["it crashed"]
        raise importing.damaged(source, f"shape inference failed ({lines[-1][:300]})")
    return bytes(done.stdout)


def _convolution(node: Any, types: Mapping[str, _Type]) -> Convolution | None:
    position = _WEIGHT_POSITION.get(node.op_type)
    if position is None or len(node.input) <= position or not node.output:
        return None
    names = (node.input[0], node.input[position], node.output[0])
    (data, dtype), (weight, _), (result, _) = (types.get(_text(name), _Type()) for name in names)
    if not (data and weight and result and dtype and len(data) == len(weight) == len(result) == 4):
        return None
    given = {attribute.name: list(attribute.ints) or [attribute.i] for attribute in node.attribute}
    stride, dilation = given.get("strides", [1, 1]), given.get("dilations", [1, 1])
    groups = given.get("group", [1])[0]
    if len(stride) != 2 or len(dilation) != 2 or min(*stride, *dilation, groups) < 1:
        return None
    return Convolution(
        element_bytes(dtype),
        batch=data[0],
        in_channels=data[1],
        out_channels=result[1],
        kernel=(weight[2], weight[3]),
        output=(result[2], result[3]),
        stride=(stride[0], stride[1]),
        dilation=(dilation[0], dilation[1]),
        groups=groups,
    )


FORMAT = importing.model_format("ONNX model", ".onnx", recognise, read)
