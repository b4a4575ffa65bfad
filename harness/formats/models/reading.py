"""Reads a model in any of its formats."""

import functools
from collections.abc import Callable
from typing import Any

from harness.formats.models import importing, onnx_model, own_json, tflite_model, tvm
from harness.formats.source import Source
from harness.graphs.model import Dims, Graph

Read = Callable[[Dims], Graph]


def binary_reader(source: Source) -> tuple[str, Read] | None:
    """The format's name and a function from dimensions to the graph, if the file is a model."""
    for name, module in (("TFLite model", tflite_model), ("ONNX model", onnx_model)):
        if module.recognise(source):
            return name, functools.partial(module.read, source)
    return None


def json_reader(source: Source, document: Any) -> tuple[str, Read] | None:
    if tvm.recognise(document):
        return "TVM graph", functools.partial(_read_tvm, source, document)
    if own_json.recognise(document):
        return "graph JSON", functools.partial(own_json.read, source.name, document)
    return None


def _read_tvm(source: Source, document: Any, dims: Dims) -> Graph:
    importing.warn_of_unknown(source, dims, ())
    return tvm.read(source.name, document)
