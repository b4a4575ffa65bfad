"""The Chrome trace that PyTorch's profiler exports, streamed because it may take gigabytes."""

import io
import logging
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from allocators.errors import InputError
from allocators.lifetimes import Ints
from harness.formats.addresses import AddressBuilder
from harness.formats.format import Format
from harness.formats.logs.json_guard import GuardedJson
from harness.formats.source import Source
from harness.traces import limits
from harness.traces.builder import too_many_events
from harness.traces.device_choice import choose_device
from harness.traces.trace import Trace

_HOW_TO_RECORD = (
    "record with torch.profiler.profile(profile_memory=True) and export_chrome_trace in "
    "PyTorch 2 or later, or with allocbench record --torch"
)
_DEVICE_TYPES = {0: "cpu", 1: "cuda", 6: "hip", 12: "xpu", 13: "mps"}
_OPERATOR_CATEGORIES = ("cpu_op", "Operator")
_BACKWARD = "autograd::engine::evaluate_function: "
_MOST_LABEL_CHARACTERS = 80

log = logging.getLogger("allocbench")


def recognise(source: Source) -> bool:
    head = source.head_text.lstrip()
    if head.startswith("["):
        return re.match(r'\[\s*\{[^{}]{0,4096}"ph"\s*:', head) is not None
    # With much metadata, the events begin beyond the head.
    return head.startswith("{") and bool(re.search(r'"(traceEvents|deviceProperties)"\s*:', head))


def read(source: Source) -> Trace:
    profile = _Profile()
    for index, event in enumerate(_events(source)):
        try:
            profile.add(event)
        except InputError as error:
            raise InputError(f"{source.name}: traceEvents[{index}]: {error}") from None
    tables = {device: np.reshape(rows, (-1, 4)) for device, rows in profile.memory.items()}
    counts = {device: int((table[:, 3] > 0).sum()) for device, table in sorted(tables.items())}
    if not any(counts.values()):
        raise InputError(f"{source.name}: no memory events that allocate; {_HOW_TO_RECORD}")
    device = choose_device(source.name, source.device, counts)
    # Each thread's events are written together, so file order is not time order.
    times, threads, addresses, sizes = tables[device][tables[device][:, 0].argsort(stable=True)].T
    labels, names = profile.labels(times, threads), list(profile.names)
    heap = AddressBuilder()
    for address, nbytes, label in zip(addresses.data, sizes.data, labels.data, strict=True):
        if nbytes > 0:
            heap.alloc(address, nbytes, label=names[label])
        else:
            heap.free(address)
    for _ in range(profile.failures[device]):
        heap.fail()
    return heap.build(source.name, device=device)


def _events(source: Source) -> Iterator[Any]:
    import ijson

    prefix = "item" if source.head_text.lstrip().startswith("[") else "traceEvents.item"
    with source.binary() as stream:
        # The profiler can write stray bytes into a name, and a name is only ever a label.
        text = io.TextIOWrapper(stream, source.head_encoding, "replace", newline="")
        try:
            yield from ijson.items(GuardedJson(text), prefix)
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            reason = str(error).partition("\n")[0][:80]
            if not re.search("premature EOF|Incomplete", reason):
                raise InputError(
                    f"{source.name}: not valid JSON ({reason}); export the profile again"
                ) from None
            log.warning("%s: the profile is cut off; reading its complete events", source.name)


class _Profile:
    """What is kept of the events, as rows of integers laid end to end."""

    def __init__(self) -> None:
        self.memory: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
        """By device: time, thread, address, and bytes (negative for a free)."""
        self.failures: defaultdict[str, int] = defaultdict(int)
        self.names = {"": 0}
        self._operators: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        """By thread: start, end and name."""
        self._threads: dict[tuple[str, str], int] = {}
        self._count = 0

    def add(self, event: Any) -> None:
        if not isinstance(event, dict):
            return
        name = event.get("name")
        if name in ("[memory]", "[OutOfMemory]"):
            self._add_memory(event)
        elif event.get("cat") in _OPERATOR_CATEGORIES and isinstance(name, str):
            start, length = _nanoseconds(event.get("ts")), _nanoseconds(event.get("dur"))
            if start is not None and length is not None:
                name = name.removeprefix(_BACKWARD)[:_MOST_LABEL_CHARACTERS]
                code = self.names.setdefault(name, len(self.names))
                self._operators[self._thread(event)].extend((start, start + length, code))

    def _add_memory(self, event: dict[str, Any]) -> None:
        args = event.get("args")
        if not isinstance(args, dict):
            raise InputError(f"a memory event has no args; {_HOW_TO_RECORD}")
        kind = _integer(args, "Device Type")
        device = _DEVICE_TYPES.get(kind, f"type{kind}")
        if kind:
            device += f":{_integer(args, 'Device Id')}"
        if event["name"] == "[OutOfMemory]":
            self.failures[device] += 1
            return
        if "Addr" not in args:
            raise InputError(f"memory events have no addresses to pair them by; {_HOW_TO_RECORD}")
        if (time := _nanoseconds(event.get("ts"))) is None:
            raise InputError(f"a memory event has no usable time in 'ts'; {_HOW_TO_RECORD}")
        self._count += 1
        if self._count > limits.MAX_EVENTS:
            raise too_many_events()
        if nbytes := _integer(args, "Bytes"):
            self.memory[device].extend((time, self._thread(event), _integer(args, "Addr"), nbytes))

    def _thread(self, event: dict[str, Any]) -> int:
        key = str(event.get("pid")), str(event.get("tid"))
        return self._threads.setdefault(key, len(self._threads))

    def labels(self, times: Ints, threads: Ints) -> Ints:
        """The outermost operator around each event. The innermost is mostly `aten::empty`."""
        labels = np.zeros(len(times), np.int64)
        for thread, operators in self._operators.items():
            table = np.reshape(operators, (-1, 3))
            table = table[np.lexsort((-table[:, 1], table[:, 0]))]
            outermost = np.append(True, table[1:, 1] > np.maximum.accumulate(table[:-1, 1]))
            start, end, name = table[outermost].T
            rows = np.flatnonzero(threads == thread)
            last = np.searchsorted(start, times[rows], "right") - 1
            labels[rows] = np.where((last >= 0) & (times[rows] <= end[last]), name[last], 0)
        return labels


def _integer(args: dict[str, Any], key: str) -> int:
    value = args.get(key)
    if isinstance(value, int | Decimal) and -(2**63) < value < 2**63 and value == int(value):
        return int(value)
    raise InputError(f"{key!r} is missing or no whole number of 63 bits; {_HOW_TO_RECORD}")


def _nanoseconds(microseconds: Any) -> int | None:
    """None unless it is a number small enough that the sum of two fits in 63 bits."""
    usable = isinstance(microseconds, int | Decimal) and -(2**52) < microseconds < 2**52
    return int(microseconds * 1000) if usable else None


FORMAT = Format("PyTorch profile", recognise, read)
