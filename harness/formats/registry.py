"""The list of formats, and the choice among them: by content to read, and by name to write."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from allocators.errors import InputError
from harness.formats import event_csv, lifetime_csv, snapshot
from harness.formats.format import Format, warn_of_loss
from harness.formats.logs import malloc_lab, mtrace, opencl_intercept, rmm, torch_profiler
from harness.formats.models import onnx_model, own_json, tflite_model, tvm
from harness.formats.parquet import file as parquet
from harness.formats.source import PLAINLY, Reading, Source, UnknownFormat
from harness.graphs.model import Graph
from harness.traces.columns import FAILURES
from harness.traces.trace import Trace

log = logging.getLogger("allocbench")

FORMATS: list[Format] = [
    parquet.FORMAT,
    snapshot.PICKLE,
    torch_profiler.FORMAT,
    rmm.FORMAT,
    opencl_intercept.FORMAT,
    mtrace.FORMAT,
    malloc_lab.FORMAT,
    snapshot.JSON,
    tvm.FORMAT,
    own_json.FORMAT,
    tflite_model.FORMAT,
    onnx_model.FORMAT,
    event_csv.FORMAT,
    lifetime_csv.FORMAT,
]
"""The surest signs come first: a table's header may stand anywhere near the top. JSON that is
streamed comes before JSON that has to be parsed whole to be recognised."""


def read(source: Source) -> Trace:
    format = next((format for format in FORMATS if format.recognise(source)), None)
    if format is None:
        raise _unknown(source)
    trace = format.read(source)
    if not len(trace):
        raise InputError(f"{source.name}:1: no allocations; record at least one")
    _warn_of_failures(trace, source.reading)
    facts = {**trace.facts, "format": format.name}
    return replace(trace, facts=facts, file=source.path.absolute())


def read_snapshot(document: dict[str, Any], reading: Reading = PLAINLY) -> Trace:
    """What `torch.cuda.memory._snapshot()` returns."""
    trace = snapshot.from_document("snapshot", document, reading=reading)
    _warn_of_failures(trace, reading)
    return replace(trace, facts={**trace.facts, "format": snapshot.NAME})


def _warn_of_failures(trace: Trace, reading: Reading) -> None:
    if reading.failed_device:
        return
    for device, failure in {each.device: each for each in trace.column(FAILURES)}.items():
        log.warning(
            "%s: the recording ran out of memory on %s%s, at a request of %s bytes that is not "
            "replayed; allocbench explain says why",
            trace.name,
            device,
            " (not the device that was read)" if failure.time is None else "",
            f"{failure.requested_bytes:,}",
        )


def read_graphs(source: Source) -> list[Graph]:
    for format in FORMATS:
        if format.read_graphs and format.recognise(source):
            return format.read_graphs(source)
    known = ", ".join(format.name for format in FORMATS if format.read_graphs)
    raise InputError(f"{source.name}: not a model; give one of {known}")


def _unknown(source: Source) -> InputError:
    if source.is_json:
        return UnknownFormat(
            f"{source.name}: this JSON is no graph, snapshot or profile; "
            "record a trace with allocbench record, or save TVM's get_graph_json()"
        )
    if not source.head_text.strip():
        # An empty file with a trace's name is a damaged trace, which a folder does not skip.
        endings = tuple(end for format in FORMATS for end in (*format.endings, *format.also_named))
        kind = InputError if source.path.name.lower().endswith(endings) else UnknownFormat
        return kind(f"{source.name}:1: the file is empty; write a header op,id,size and events")
    if source.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return UnknownFormat(f"{source.name}: a workbook or archive; save the trace in it as CSV")
    return UnknownFormat(
        f"{source.name}:1: not a known kind of trace; "
        "record one with allocbench record, or give a CSV a header such as op,id,size"
    )


def writer_for(path: str | os.PathLike[str], *, lifetimes: bool = False) -> Format:
    """The format that a file's name asks for. A CSV holds events, or else `lifetimes`."""
    writers = [format for format in FORMATS if format.write and format.lifetimes == lifetimes]
    for format in writers:
        if Path(path).name.lower().endswith(format.endings):
            return format
    *others, last = sorted(ending for format in writers for ending in format.endings)
    endings = f"{', '.join(others)} or {last}" if others else last
    raise InputError(f"{os.fspath(path)}: no format by that name; end it in {endings}")


def save(trace: Trace, path: str | os.PathLike[str], *, lifetimes: bool = False) -> None:
    """Write a trace in the format that the name asks for, and warn of all that this leaves out."""
    format = writer_for(path, lifetimes=lifetimes)
    assert format.write
    format.write(trace, Path(path))
    warn_of_loss(Path(path), format, trace.features)
