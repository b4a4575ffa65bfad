"""Finds traces by path or bundled name, and reads each by its content."""

import difflib
import fnmatch
import gzip
import io
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from allocators.errors import InputError as InputError  # the package exports it from here
from allocators.errors import suggest
from allocators.lifetimes import Ints
from harness import corpus
from harness.formats import event_csv, lifetime_csv, logs, snapshot
from harness.formats.models import reading
from harness.formats.parquet import file as parquet
from harness.formats.source import Reader, Source, UnknownFormat
from harness.graphs import liveness
from harness.graphs.dims import DimValues, runs, split_dims
from harness.graphs.model import Graph
from harness.system.files import replacing
from harness.traces import generators
from harness.traces.trace import Trace

TraceLike = Trace | str | os.PathLike[str]

log = logging.getLogger("allocbench")

_TRACE_SUFFIXES = {".csv", ".tsv", ".json", ".parquet", ".gz", ".onnx", ".tflite"}


class NoTraces(InputError):
    """A folder or a pattern that stands for no trace."""


_READERS: dict[str, Reader] = {
    "Parquet": (parquet.recognise, parquet.read),
    "PyTorch snapshot": (snapshot.recognise, snapshot.read),
    **logs.READERS,
}
_TABLE_READERS: dict[str, Reader] = {
    "event CSV": (event_csv.recognise, event_csv.read),
    "lifetime CSV": (lifetime_csv.recognise, lifetime_csv.read),
}


def load(source: TraceLike, dims: DimValues | None = None) -> Trace:
    """Read one trace, from a file or by its bundled name. Bad input raises `InputError`.

    `dims` binds a model's symbolic dimensions. Lists of values give one run after another.
    """
    traces = load_all([source], dims)
    if len(traces) > 1:
        raise InputError(f"{source}: stands for {len(traces)} traces; name one, or use compare")
    return traces[0]


def load_all(sources: Iterable[TraceLike], dims: DimValues | None = None) -> list[Trace]:
    """Read files, folders, bundled names and patterns of them. A path wins over a name."""
    traces = []
    for source in sources:
        if isinstance(source, Trace):
            traces.append(source)
        elif os.path.isdir(folder := os.path.expanduser(name := os.fspath(source))):  # noqa: PTH111, PTH112
            traces += _read_folder(Path(folder), dims or {})
        elif found := find_file(name):
            traces.append(_read(found[0], {**(dims or {}), **found[1]}))
        elif name.startswith("gen:"):
            traces.append(replace(generators.generate(name.removeprefix("gen:")), name=name))
        else:
            traces += load_bundled(name)
    return traces


def find_file(name: str) -> tuple[Source, DimValues] | None:
    """The file behind `PATH`, `PATH@DEVICE` or `PATH[DIM=N]`, and those dimensions."""
    # Unlike Path's methods, these do not raise for an overlong name or an unknown user.
    whole = os.path.expanduser(name)  # noqa: PTH111
    for path, dims in ((whole, {}), split_dims(whole)):
        if os.path.lexists(path):
            return Source(Path(path), name), dims
        file, _, device = path.rpartition("@")
        if os.path.isfile(file):  # noqa: PTH113
            return Source(Path(file), name, device), dims
    return None


def load_graphs(name: str, dims: DimValues) -> list[Graph]:
    """A model, once for each run of `dims`."""
    if found := find_file(name):
        source, dims = found[0], {**dims, **found[1]}
    elif name in corpus.ORIGINS:
        source = Source(corpus.path(name), name)
    else:
        raise InputError(f"{name!r} is no file or bundled graph; {suggest(name, corpus.ORIGINS)}")
    model = (
        reading.json_reader(source, source.json())
        if _is_json(source)
        else reading.binary_reader(source)
    )
    if model is None:
        raise InputError(
            f"{name}: not a model; give TVM graph JSON, ONNX, TFLite or our graph JSON"
        )
    return [model[1](run) for run in runs(dims)]


def _is_json(source: Source) -> bool:
    return source.head_text.lstrip().startswith("{")


def is_named(source: str) -> bool:
    """Whether a trace's name stands for itself anywhere, unlike a path."""
    return source in corpus.ORIGINS or source.startswith("gen:")


def load_bundled(pattern: str) -> list[Trace]:
    names = fnmatch.filter(corpus.ORIGINS, "*" if pattern == "all" else pattern)
    if not names:
        hint = _nearest_name(pattern)
        remedy = hint or "check the path, or see allocbench list traces"
        kind = NoTraces if "*" in pattern else InputError
        raise kind(f"{pattern!r} is no file, folder or bundled trace; {remedy}")
    traces = [_read(Source(corpus.path(name), name), {}) for name in names]
    return [replace(t, facts={**t.facts, "origin": corpus.ORIGINS[t.name]}) for t in traces]


def _nearest_name(name: str) -> str | None:
    """Among the files beside a misspelt one, and the bundled names."""
    folder, stem = os.path.split(name)
    beside: list[str] = []
    with suppress(OSError, ValueError, RuntimeError):  # the last is an unknown ~user
        beside = sorted(path.name for path in Path(folder).expanduser().iterdir())
    nearest = difflib.get_close_matches(stem, beside, 1, 0.8) or (
        [] if folder else difflib.get_close_matches(stem.lower(), corpus.ORIGINS, 1)
    )
    return f"did you mean {name.removesuffix(stem) + nearest[0]!r}?" if nearest else None


def _read_folder(folder: Path, dims: DimValues) -> list[Trace]:
    traces, skipped = [], []
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        if path.is_file() and not any(part.startswith(".") for part in parts):
            try:
                traces.append(snapshot.require_history(_read(Source(path), dims)))
            except snapshot.NoHistory as error:
                log.warning("skipped %s", error)
            except UnknownFormat:
                skipped.append("/".join(parts))
    if not traces:
        raise NoTraces(f"{folder}: no trace in this folder; name a file to see why it is not one")
    if skipped:
        more = f" and {len(skipped) - 3} more" if len(skipped) > 3 else ""
        log.warning("%s: skipped what is not a trace: %s%s", folder, ", ".join(skipped[:3]), more)
    return traces


def _read(source: Source, dims: DimValues) -> Trace:
    format_name, trace = _read_by_content(source, dims)
    if not len(trace):
        raise InputError(f"{source.name}:1: no allocations; record at least one")
    return replace(trace, facts={**trace.facts, "format": format_name})


def _read_by_content(source: Source, dims: DimValues) -> tuple[str, Trace]:
    """The surest signs are tried first: a table's header may stand anywhere near the top."""
    for format_name, (recognise, read) in _READERS.items():
        if recognise(source):
            return format_name, read(source)
    if _is_json(source):
        if snapshot.is_snapshot(document := source.json()):
            return "PyTorch snapshot", snapshot.from_document(source, document)
        if not (model := reading.json_reader(source, document)):
            raise UnknownFormat(
                f"{source.name}: this JSON is no graph, snapshot or profile; "
                "record a trace with allocbench record, or save TVM's get_graph_json()"
            )
    else:
        model = reading.binary_reader(source)
    if model:
        graphs = [model[1](run) for run in runs(dims)]
        liveness.report_unsized(graphs[0])
        return model[0], liveness.to_trace(graphs, source.device)
    for format_name, (recognise, read) in _TABLE_READERS.items():
        if recognise(source):
            return format_name, read(source)
    if not source.head_text.strip():
        kind = InputError if source.path.suffix.lower() in _TRACE_SUFFIXES else UnknownFormat
        raise kind(f"{source.name}:1: the file is empty; write a header op,id,size and events")
    if source.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UnknownFormat(f"{source.name}: a workbook or archive; save the trace in it as CSV")
    raise UnknownFormat(
        f"{source.name}:1: not a known kind of trace; "
        "record one with allocbench record, or give a CSV a header such as op,id,size"
    )


def save(trace: Trace, path: Path, lifetimes: bool = False, offset: Ints | None = None) -> None:
    """Write a trace in the format that the name asks for. A CSV holds events, or `lifetimes`."""
    name = path.name.lower()
    if not name.endswith((".csv", ".csv.gz") if lifetimes else (".csv", ".csv.gz", ".parquet")):
        endings = ".csv or .csv.gz" if lifetimes else ".csv, .csv.gz or .parquet"
        raise InputError(f"{path}: no format by that name; end it in {endings}")
    with replacing(path) as temporary:
        if name.endswith(".parquet"):
            parquet.write(trace, temporary)
            return
        with temporary.open("wb") as raw:
            # With no name or time in the gzip header, equal traces give equal files.
            packed = gzip.GzipFile("", "wb", 6, raw, mtime=0) if name.endswith(".gz") else raw
            with io.TextIOWrapper(packed, "utf-8", newline="") as stream:
                if lifetimes:
                    lifetime_csv.write(trace, stream, offset)
                else:
                    event_csv.write(trace, stream)
