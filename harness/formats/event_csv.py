"""The text trace: one `alloc`, `free` or `trim` in each row of a CSV file."""

import csv
import functools
import math
from collections.abc import Collection, Iterable, Iterator
from typing import IO

from allocators.api import Request
from allocators.errors import InputError, suggest
from allocators.lifetimes import Form
from allocators.parts.dtypes import parse_dtype
from allocators.parts.tensors import FLAT_SCOPES, UNSCOPED, parse_scope, tensor_request
from harness.formats import cells
from harness.formats.source import Source
from harness.formats.table import column_name, find_header, open_rows
from harness.system.files import protect_cell, unprotect_cell
from harness.traces.builder import TraceBuilder
from harness.traces.trace import TRIM, Trace, check_request

COLUMNS = ("op", "id", "size", "shape", "dtype", "scope", "alignment", "stream", "label")
_OPS = ("alloc", "free", "trim")


def _is_header(names: Collection[str]) -> bool:
    return "op" in names and any(name in names for name in COLUMNS[1:])


def recognise(source: Source) -> bool:
    return find_header(source, _is_header) is not None


def read(source: Source) -> Trace:
    header = find_header(source, _is_header)
    assert header is not None
    check_columns(f"{source.name}:{header.line}", header.names)
    builder = TraceBuilder()
    with open_rows(source, header, COLUMNS) as rows:
        add_events(builder, rows, header.delimiter)
    return builder.build(source.name)


def check_columns(place: str, names: Collection[str]) -> None:
    if "id" not in names or ("size" not in names and "shape" not in names):
        lacking = "id" if "id" not in names else "size"
        raise InputError(
            f"{place}: no {lacking!r} among the columns {', '.join(map(repr, names))}; "
            "name them op, id and either size (in bytes) or shape and dtype"
        )


def add_events(builder: TraceBuilder, rows: Iterable[tuple[str, ...]], delimiter: str) -> None:
    """Add rows whose cells are in the order of `COLUMNS`."""
    parse = functools.lru_cache(1 << 16)(functools.partial(_parse_request, delimiter))
    for row in rows:
        op = row[0] if row[0] in _OPS else row[0].strip().lower()
        id = row[1] if row[1].isdigit() else unprotect_cell(cells.identifier(row[1]))
        if op == "trim":
            builder.trim()
        elif op not in _OPS:
            if column_name(op) != "op":
                raise InputError(f"unknown op {op!r}; {suggest(op, _OPS)}")
            # Files joined end to end repeat their header.
            if any(column_name(c) not in ("", n) for c, n in zip(row, COLUMNS, strict=True)):
                raise InputError("a second header with other columns; give all rows the same ones")
        elif not id:
            raise InputError(f"this {op} has no id; give each allocation one")
        elif op == "free":
            builder.free(id)
        else:
            builder.alloc(id, *parse(*row[2:8]), unprotect_cell(row[8].strip()))


def _parse_request(delimiter: str, *texts: str) -> tuple[int, Form]:
    size, shape, dtype, scope, alignment, stream = map(cells.clean, texts)
    unscoped = scope.lower() == "unscoped"
    dtype, scope = dtype.lower(), parse_scope(UNSCOPED if unscoped else scope.lower())
    nbytes = cells.size("size", size, delimiter) if size else None
    extents = cells.shape(shape) if shape else None
    image = None
    if dtype:
        parse_dtype(dtype)
    if extents is not None and dtype:
        tensor = tensor_request(extents, dtype, scope)
        if nbytes not in (None, tensor.nbytes):
            raise InputError(
                f"size {nbytes} contradicts shape {shape} of {dtype}, which is {tensor.nbytes} "
                "bytes; correct one, or leave the size blank"
            )
        nbytes, image = tensor.nbytes, tensor.image
    elif scope not in FLAT_SCOPES:
        raise InputError(f"an alloc in {scope} has no extent; give its shape and dtype")
    elif nbytes is None:
        raise InputError("this alloc has no size; give a size, or a shape with a dtype")
    elif extents is not None and not _could_hold(nbytes, math.prod(extents)):
        raise InputError(f"size {nbytes} contradicts shape {shape} for any dtype; correct one")
    request = Request(
        nbytes,
        cells.size("alignment", alignment, delimiter) if alignment else 1,
        image,
        UNSCOPED if unscoped else scope,
        cells.integer("stream", stream, delimiter) if stream else 0,
    )
    check_request(request)
    return nbytes, Form.of(request)


def _could_hold(nbytes: int, elements: int) -> bool:
    return nbytes > 0 and nbytes % elements == 0 if elements else nbytes == 0


def write(trace: Trace, stream: IO[str]) -> None:
    """Write the columns that the trace uses."""
    forms = [_form_cells(form) for form in trace.lifetimes.forms]
    labels = [protect_cell(" ".join(label.splitlines())) for label in trace.labels]
    used = [index for index in range(5) if any(form[index] for form in forms)]
    forms = [[form[index] for index in used] for form in forms]
    tails = [[label] if any(labels) else [] for label in labels]
    names = [*COLUMNS[:3], *(COLUMNS[3 + index] for index in used), *["label"] * any(labels)]

    def events() -> Iterator[list[object]]:
        blank = [""] * (len(names) - 2)
        table = trace.lifetimes
        nbytes, form, label = table.nbytes.data, table.form.data, trace.label.data
        for code, id in zip(trace.event_codes.data, _event_ids(trace), strict=True):
            if code >= 0:
                yield ["alloc", id, nbytes[code], *forms[form[code]], *tails[label[code]]]
            else:
                yield ["trim" if code == TRIM else "free", id, *blank]

    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(names)
    writer.writerows(events())


def _form_cells(form: Form) -> list[str]:
    # At rank 3 every texture scope reads a shape as height, width and channels.
    image = form.image
    return [
        f"{image.height}x{image.width}x{image.channels}" if image else "",
        image.dtype if image else "",
        "" if form.scope == "global" else form.scope or "unscoped",
        "" if form.alignment == 1 else str(form.alignment),
        str(form.stream or ""),
    ]


def _event_ids(trace: Trace) -> Iterator[str]:
    """Each event's id. Lifetimes may share one while alive together; events may not."""
    live: dict[int, str] = {}
    taken = {""}
    for code in trace.event_codes.data:
        if code >= 0:
            id = cells.identifier(" ".join(str(trace.ids[code]).splitlines()))
            while id in taken:
                id = f"{id}#{code}"
            taken.add(live.setdefault(code, id))
        elif code == TRIM:
            id = ""
        else:
            taken.remove(id := live.pop(~code))
        yield protect_cell(id)
