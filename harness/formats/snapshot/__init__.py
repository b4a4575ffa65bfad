"""Reads PyTorch's CUDA memory snapshots."""

import logging
from typing import Any

from allocators.errors import InputError
from harness.formats.snapshot import safe_pickle
from harness.formats.snapshot.forward import to_trace
from harness.formats.snapshot.records import Event, final_state, read_events, read_settings
from harness.formats.snapshot.rewind import rewind
from harness.formats.source import Source, UnknownFormat
from harness.traces.device_choice import choose_device
from harness.traces.trace import Trace

_NO_HISTORY = (
    "the snapshot has no allocation history; call torch.cuda.memory._record_memory_history() "
    "before the work, and _dump_snapshot() after it"
)

log = logging.getLogger("allocbench")


def recognise(source: Source) -> bool:
    return source.head[:1] == b"\x80" and source.head[1:2] in (b"\2", b"\3", b"\4", b"\5")


def read(source: Source) -> Trace:
    with source.binary() as stream:
        data = stream.read()
    try:
        document = safe_pickle.loads(data)
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from None
    return from_document(source, document)


def is_snapshot(document: Any) -> bool:
    return isinstance(document, dict) and "segments" in document


class NoHistory(InputError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name}: {_NO_HISTORY}")


def require_history(trace: Trace) -> Trace:
    """The blocks that were live can be described, but there is nothing to replay."""
    if trace.facts.get("recorded_allocs") == 0:
        raise NoHistory(trace.name)
    return trace


def from_document(source: Source, document: Any) -> Trace:
    """A snapshot with no history gives the blocks that were live, which `info` can describe."""
    name = source.name
    if isinstance(document, list) and document and isinstance(document[0], dict):
        document = {"segments": document}  # what torch.cuda.memory_snapshot() returns
    if not is_snapshot(document):
        raise UnknownFormat(
            f"{name}: this pickle is not a PyTorch memory snapshot; "
            "record one with allocbench record --torch"
        )
    try:
        segments, histories = list(document["segments"]), list(document.get("device_traces") or ())
        devices = {int(segment.get("device", 0)) for segment in segments}
        devices |= {index for index, history in enumerate(histories) if history}
        if not devices:
            raise NoHistory(name)
        lengths = {
            f"cuda:{d}": len(histories[d]) if d < len(histories) else 0 for d in sorted(devices)
        }
        device = int(choose_device(name, source.device, lengths).removeprefix("cuda:"))
        events: list[Event] = read_events(
            name, histories[device] if device < len(histories) else ()
        )
        state = final_state(segment for segment in segments if segment.get("device", 0) == device)
        settings = read_settings(name, document.get("allocator_settings") or {})
        trace = to_trace(name, rewind(state, events, settings), events, settings)
    except InputError:
        raise
    except (TypeError, KeyError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(
            f"{name}: the snapshot has a missing or damaged field ({type(error).__name__}: "
            f"{error!s:.60}); dump it again with torch.cuda.memory._dump_snapshot"
        ) from None
    if not len(trace):
        raise NoHistory(name)
    return trace
