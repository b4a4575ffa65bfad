"""Turns a stream of events into a `Trace`, keeping their exact order."""

from array import array
from typing import Any

import numpy as np

from allocators.errors import InputError
from allocators.lifetimes import Form
from harness.formats import limits
from harness.traces.trace import Trace, make_lifetimes, pack_ids

FLAT = Form()


def too_many_events() -> InputError:
    return InputError(f"more than the limit of {limits.MAX_EVENTS:,} events; record a shorter run")


class TraceBuilder:
    """Its errors do not say where the event came from; the reader adds that."""

    def __init__(self) -> None:
        self._clock = 0
        self._live: dict[str, int] = {}
        self._ids: list[str] = []
        self._start, self._end, self._nbytes = array("q"), array("q"), array("q")
        self._form, self._label = array("i"), array("i")
        self._forms: dict[Form, int] = {}
        self._labels: dict[str, int] = {}
        self._trims: list[int] = []

    def __len__(self) -> int:
        return len(self._ids)

    def alloc(self, id: str, nbytes: int, form: Form = FLAT, label: str = "") -> None:
        if id in self._live:
            raise InputError(f"id {id!r} is still live; free it first, or use another id")
        self._live[id] = len(self._ids)
        self._ids.append(id)
        self._start.append(self._clock)
        self._end.append(-1)
        self._nbytes.append(nbytes)
        self._form.append(self._forms.setdefault(form, len(self._forms)))
        self._label.append(self._labels.setdefault(label, len(self._labels)))
        self._clock += 1
        if self._clock > limits.MAX_EVENTS:
            raise too_many_events()

    def free(self, id: str) -> None:
        row = self._live.pop(id, None)
        if row is None:
            if id in self._ids:
                raise InputError(f"double free: id {id!r} is already freed; remove one free")
            raise InputError(f"free of unknown id {id!r}; allocate it first, or remove this free")
        self._end[row] = self._clock
        self._clock += 1
        if self._clock > limits.MAX_EVENTS:
            raise too_many_events()

    def trim(self) -> None:
        self._trims.append(self._clock)
        self._clock += 1
        if self._clock > limits.MAX_EVENTS:
            raise too_many_events()

    def build(self, name: str, **facts: Any) -> Trace:
        freed = np.asarray(self._end) >= 0
        lifetimes = make_lifetimes(
            name, self._start, self._end, freed, self._nbytes, self._form, tuple(self._forms)
        )
        label, trims = np.asarray(self._label, np.int32), np.array(self._trims, np.int64)
        return Trace(name, lifetimes, pack_ids(self._ids), label, tuple(self._labels), trims, facts)
