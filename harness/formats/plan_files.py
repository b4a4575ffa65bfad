"""Writes a replay's placements for another program: as offsets, or as a TVM graph's storage."""

import json
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from allocators.errors import InputError
from allocators.lifetimes import Ints
from allocators.parts.units import MAX_BYTES, round_up
from harness import corpus
from harness.engine.log import Log
from harness.engine.result import Result
from harness.formats import lifetime_csv
from harness.formats.models import tvm
from harness.formats.source import Source
from harness.graphs import liveness
from harness.loading import find_file, save
from harness.system.files import check_folder, replacing, write_text
from harness.traces.trace import Trace

log = logging.getLogger("allocbench")


class _Writer(Protocol):
    def write(self, trace: Trace, placed: Log) -> int:
        """Returns the bytes that the written plan reserves."""
        ...


class PlanFile:
    """Making one refuses whatever can be refused before the replay."""

    def __init__(self, path: Path, trace: Trace, flattened: bool = False) -> None:
        self.path = path
        source, name = _source(trace), path.name.lower()
        if not name.endswith((".csv", ".csv.gz", ".json")):
            raise InputError(
                f"{path}: no plan format by that name; "
                "end it in .csv or .csv.gz for offsets, or in .json for a TVM graph"
            )
        _check_target(path, source.path if source else None)
        self._writer: _Writer = (
            _StorageIds(path, trace, source, flattened)
            if name.endswith(".json")
            else _Offsets(path, trace, source)
        )

    def write(self, row: Result) -> int:
        """Write an `ok` row's placements, and return the bytes that they reserve as a plan."""
        if row.detail.trace is None or row.detail.log is None:
            raise InputError(
                f"{self.path}: {row.allocator} does not show its placements; use another policy"
            )
        return self._writer.write(row.detail.trace, row.detail.log)


def _source(trace: Trace) -> Source | None:
    if found := find_file(trace.name):
        return found[0]
    return Source(corpus.path(trace.name), trace.name) if trace.name in corpus.ORIGINS else None


def _check_target(path: Path, original: Path | None) -> None:
    try:
        check_folder(path.parent)
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file; choose another name")
        if original and original.exists() and path.exists() and path.samefile(original):
            raise InputError(f"{path}: that would overwrite the trace itself; choose another name")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another name") from None


class _Offsets:
    """A lifetime CSV, and beside it the overwrites that excuse its overlaps."""

    def __init__(self, path: Path, trace: Trace, source: Source | None) -> None:
        self._path, self._beside = path, lifetime_csv.overwrites_path(path)
        if path.name.endswith(lifetime_csv.OVERWRITES_ENDING):
            raise InputError(f"{path}: that ending is kept for overwrites; choose another name")
        _check_target(self._beside, lifetime_csv.overwrites_path(source.path) if source else None)
        if self._beside.exists() and not trace.lifetimes.overwrites:
            raise InputError(
                f"{path}: {self._beside} would be read with it; remove that or choose another name"
            )

    def write(self, trace: Trace, placed: Log) -> int:
        table = trace.lifetimes
        offset = self._end_to_end(trace, placed)
        plain = replace(trace, lifetimes=replace(table, overwrites=()))
        save(plain, self._path, lifetimes=True, offset=offset)
        if table.overwrites:
            with (
                replacing(self._beside) as temporary,
                temporary.open("w", encoding="utf-8", newline="") as stream,
            ):
                lifetime_csv.write_overwrites(trace, stream)
            log.warning("%s: buffers may overlap as %s permits", self._path, self._beside)
        if any(form.scope not in ("", "global") for form in table.forms):
            log.warning("%s: a CSV has no images or scopes, so all lie in one arena", self._path)
        return int((offset + table.nbytes).max(initial=0))

    def _end_to_end(self, trace: Trace, placed: Log) -> Ints:
        """Each row's offset once the blocks follow one another, in order of first use."""
        table = trace.lifetimes
        block = placed.block_numbers(table.allocation_order)
        sizes = np.zeros(block.max(initial=-1) + 1, np.int64)
        # An address range reserves nothing itself, so it ends where its last tenant does.
        tops = np.maximum(placed.blocks.nbytes[placed.block], placed.offset + table.nbytes)
        np.maximum.at(sizes, block, tops)
        alignments = [1] * len(sizes)
        for number, alignment in zip(block.data, table.alignment.data, strict=True):
            alignments[number] = math.lcm(alignments[number], alignment)
        bases, top = [], 0
        for nbytes, alignment in zip(sizes.tolist(), alignments, strict=True):
            bases.append(round_up(top, alignment))
            top = bases[-1] + nbytes
        if top > MAX_BYTES:
            raise InputError(
                f"{self._path}: the blocks end to end exceed 63 bits; use a planner such as greedy"
            )
        offset: Ints = np.array(bases, np.int64)[block] + placed.offset
        return offset


class _StorageIds:
    """The TVM graph that the trace came from, with a `storage_id` for each block."""

    def __init__(self, path: Path, trace: Trace, source: Source | None, flattened: bool) -> None:
        if source is None or trace.facts.get("format") != "TVM graph":
            raise InputError(f"{path}: {trace.name} is no TVM graph; write offsets to a .csv")
        if not source.path.is_file():
            raise InputError(f"{path}: a pipe cannot be read again; save the graph to a file")
        if flattened and trace.lifetimes.is_image.any():
            raise InputError(
                f"{path}: the graph's textures stay images; "
                "leave out --flatten-images, or write offsets to a .csv"
            )
        if len(np.unique(trace.ids)) < len(trace):
            raise InputError(f"{path}: a graph holds the plan of one run; leave out --dim")
        self._path = path
        self._document: dict[str, Any] = source.json()

    def write(self, trace: Trace, placed: Log) -> int:
        for row in np.flatnonzero((placed.offset != 0) & (trace.lifetimes.nbytes > 0))[:1]:
            raise InputError(
                f"{self._path}: a storage_id stands for a whole block, but {trace.describe(row)} "
                f"lies at offset {placed.offset[row]}; "
                "use texture-share, or write offsets to a .csv"
            )
        blocks = dict(zip(map(str, trace.ids.tolist()), placed.block.tolist(), strict=True))
        document = tvm.with_storage(trace.name, self._document, blocks)
        write_text(self._path, json.dumps(document, indent=2) + "\n")
        graph = tvm.read(trace.name, document)
        recording = liveness.to_trace([graph], graph.tensors[str(trace.ids[0])].device).recording
        assert recording
        assert recording.plan
        return sum(block.nbytes for block in recording.plan.blocks)
