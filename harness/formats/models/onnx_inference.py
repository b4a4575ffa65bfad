"""A program that infers shapes: an ONNX model on standard input, its types on standard output.

Inference is native code that a damaged model can crash or stall, so it has its own process.
"""

import sys
from typing import Any

_MAX_PROPAGATED_ELEMENTS = 1 << 20


def _worth_propagating(graph: Any) -> bool:
    """Following computed shapes sizes more tensors, but takes memory for each item of a vector."""
    shapes = [
        v.type.tensor_type.shape.dim for v in (*graph.input, *graph.value_info, *graph.output)
    ]
    lengths = [shape[0].dim_value for shape in shapes if len(shape) == 1]
    lengths += [tensor.dims[0] for tensor in graph.initializer if len(tensor.dims) == 1]
    return max(lengths, default=0) <= _MAX_PROPAGATED_ELEMENTS and any(
        node.op_type in ("Shape", "Size") for node in graph.node
    )


def main() -> None:
    from onnx.shape_inference import infer_shapes

    model = sys.stdin.buffer.read()
    graph = infer_shapes(model).graph
    if _worth_propagating(graph):
        graph = infer_shapes(model, data_prop=True).graph
    graph.ClearField("node")
    graph.ClearField("initializer")
    sys.stdout.buffer.write(graph.SerializeToString())


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        sys.exit(" ".join(str(error).split()))
