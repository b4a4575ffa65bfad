"""Whether the first release, which inferred a whole model at once, found the same sizes."""

from typing import Any

from onnx.shape_inference import infer_shapes

from harness.formats.models.onnx_inference import protos, values
from harness.formats.models.onnx_inference.messages import Inferred

_MAX_PROPAGATED_ELEMENTS = 1 << 20
_SAME_TYPES = {*values.NUMPY_TYPES, 8, 16, 17, 18, 19, 20}
"""It knew these, and gave them as many bytes."""


def agrees(model: Any, ours: Inferred) -> bool:
    """For a model with no bodies, functions or sequences."""
    graph = infer_shapes(model).graph
    if _worth_propagating(graph):
        graph = infer_shapes(model, data_prop=True).graph
    sized = [each for each in graph.output if each.type.tensor_type.HasField("shape")]
    types = {protos.text(v.name): v.type for v in (*graph.value_info, *graph.input, *sized)}
    computed = (made for call in ours.calls if call.kind for made in call.outputs)
    for made in (*ours.inputs, *computed):
        type = types.get(made.name)
        plain = type is not None and type.HasField("tensor_type")
        theirs = values.of_type(type) if plain else values.Operand()
        if (theirs.nbytes if theirs.dtype in _SAME_TYPES else None) != made.nbytes:
            return False
    return True


def _worth_propagating(graph: Any) -> bool:
    """Following computed shapes takes memory for each item of a vector."""
    shapes = [
        v.type.tensor_type.shape.dim for v in (*graph.input, *graph.value_info, *graph.output)
    ]
    lengths = [shape[0].dim_value for shape in shapes if len(shape) == 1]
    lengths += [tensor.dims[0] for tensor in graph.initializer if len(tensor.dims) == 1]
    return max(lengths, default=0) <= _MAX_PROPAGATED_ELEMENTS and any(
        node.op_type in ("Shape", "Size") for node in graph.node
    )
