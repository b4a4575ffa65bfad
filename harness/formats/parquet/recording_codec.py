"""A trace's recording as JSON and three columns, for the binary format."""

from collections.abc import Callable
from dataclasses import astuple
from typing import Any

import numpy as np

from allocators.abilities import Segment
from allocators.api import Image, Request
from allocators.lifetimes import Ints
from allocators.planned import Plan
from allocators.recording import Call, Recording

_COLUMNS = ("block", "offset", "granted")


def encode(recording: Recording) -> tuple[dict[str, Any], dict[str, Ints]]:
    plan = recording.plan
    document = {
        "blocks": plan and [astuple(request) for request in plan.blocks],
        "calls": recording.calls,
        "heap": recording.heap,
        "settings": dict(recording.settings),
    }
    given = {name: getattr(plan, name, None) for name in _COLUMNS}
    return document, {n: np.asarray(v, np.int64) for n, v in given.items() if v is not None}


def decode(document: Any, column: Callable[[str], Ints], names: list[str]) -> Recording:
    plan = None
    if document["blocks"] is not None:
        blocks = [
            Request(nbytes, alignment, image and Image(*image), scope, stream)
            for nbytes, alignment, image, scope, stream in document["blocks"]
        ]
        plan = Plan(blocks, *(column(name) for name in _COLUMNS if name in names))
    calls = tuple(Call(*call) for call in document["calls"])
    heap = tuple(Segment(*segment) for segment in document["heap"])
    return Recording(plan, calls, heap, dict(document["settings"]))
