"""Reads PyTorch's CUDA memory snapshots."""

from typing import Any

from allocators.errors import InputError, at
from harness.formats.format import Format
from harness.formats.snapshot import safe_pickle
from harness.formats.snapshot.forward import to_trace
from harness.formats.snapshot.records import Event, final_state, read_events, read_settings
from harness.formats.snapshot.rewind import rewind
from harness.formats.source import Source, UnknownFormat, read_whole
from harness.traces.device_choice import choose_device
from harness.traces.trace import NoHistory, Trace

NAME = "PyTorch snapshot"


def recognise(source: Source) -> bool:
    return source.head[:1] == b"\x80" and source.head[1:2] in (b"\2", b"\3", b"\4", b"\5")


def read(source: Source) -> Trace:
    with source.binary() as stream:
        data = read_whole(stream)
    with at(source.name):
        document = safe_pickle.loads(data)
    return from_document(source.name, document, source.device)


def is_snapshot(document: Any) -> bool:
    return isinstance(document, dict) and "segments" in document


def from_document(name: str, document: Any, wanted_device: str | None = None) -> Trace:
    """A snapshot with no history gives the blocks that were live, which `info` can describe."""
    if isinstance(document, list) and document and isinstance(document[0], dict):
        document = {"segments": document}  # what torch.cuda.memory_snapshot() returns
    if not is_snapshot(document):
        raise UnknownFormat(
            f"{name}: this is not a PyTorch memory snapshot; "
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
        device = int(choose_device(name, wanted_device, lengths).removeprefix("cuda:"))
        events: list[Event] = read_events(
            name, histories[device] if device < len(histories) else ()
        )
        with at(name):
            state = final_state(each for each in segments if each.get("device", 0) == device)
        settings = read_settings(name, document.get("allocator_settings") or {})
        with at(name):
            first = rewind(state, events, settings)
        trace = to_trace(name, first, events, settings)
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


PICKLE = Format(NAME, recognise, read)
JSON = Format(
    NAME,
    lambda source: is_snapshot(source.document),
    lambda source: from_document(source.name, source.document, source.device),
)
