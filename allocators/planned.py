"""Offline planners, and the adapter that serves a plan as an `Allocator`."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Protocol

import numpy as np

from allocators.api import Device, Limits, Placement, Request
from allocators.errors import OutOfMemory
from allocators.lifetimes import Ints, Lifetimes
from allocators.parts.units import format_size


@dataclass(frozen=True, eq=False)
class Plan:
    """The blocks to reserve, and for each row of the lifetimes an index into them and an offset.

    `granted` is each row's extent. Without it a flat row gets what it asked for and an image
    its whole block. `optimal` says whether no smaller plan exists, and `note` is the row's message.
    """

    blocks: Sequence[Request]
    block: Sequence[int] | Ints
    offset: Sequence[int] | Ints
    granted: Sequence[int] | Ints | None = None
    _: KW_ONLY
    optimal: bool | None = None
    note: str = ""


class Planner(Protocol):
    """A policy that sees all lifetimes in advance. It is built as `cls(**params)`."""

    def plan(self, lifetimes: Lifetimes, limits: Limits) -> Plan:
        """Place every row, or raise `OutOfMemory` or `Unsupported`."""
        ...


class BelowBound(OutOfMemory):
    """The `rows`, which are alive together, alone exceed the capacity."""

    def __init__(self, message: str, rows: Ints) -> None:
        super().__init__(message)
        self.rows = rows


def require_room(lifetimes: Lifetimes, capacity: int | None) -> None:
    """Refuse a capacity below the peak of live bytes, with the fewest rows that prove it."""
    if capacity is None or lifetimes.peak_live_bytes <= capacity:
        return
    moment = lifetimes.start[lifetimes.event_codes[np.argmax(lifetimes.live_bytes())]]
    live = np.flatnonzero((lifetimes.start <= moment) & (moment < lifetimes.end))
    live = live[np.argsort(-lifetimes.nbytes[live], kind="stable")]
    enough = np.searchsorted(np.cumsum(lifetimes.nbytes[live]), capacity, "right") + 1
    raise BelowBound(
        f"at time {moment}, {lifetimes.peak_live_bytes:,} bytes are live, "
        f"so no plan fits the capacity of {capacity:,}",
        live[:enough],
    )


class Planned:
    """Reserve a plan's blocks at once, then hand out its placements in allocation order."""

    def __init__(self, device: Device, lifetimes: Lifetimes, plan: Plan) -> None:
        if not isinstance(plan, Plan):
            raise TypeError(f"plan() returned {type(plan).__name__}, not a Plan")
        block = _column("block", plan.block, len(lifetimes))
        if np.any((block < 0) | (block >= len(plan.blocks))):
            raise ValueError(f"Plan.block must index the plan's {len(plan.blocks)} blocks")
        offset = _column("offset", plan.offset, len(lifetimes))

        self.optimal = None if plan.optimal is None else bool(plan.optimal)
        self.note = str(plan.note)
        try:
            self._blocks = [device.alloc(request) for request in plan.blocks]
        except OutOfMemory as error:
            total = format_size(sum(request.nbytes for request in plan.blocks))
            raise OutOfMemory(f"the plan needs {total} in all, and {error}") from None
        if plan.granted is None:
            sizes = np.array([held.nbytes for held in self._blocks], np.int64)
            granted = np.where(lifetimes.is_image, sizes[block], lifetimes.nbytes)
        else:
            granted = _column("granted", plan.granted, len(lifetimes))
        order = lifetimes.allocation_order
        self._placements = self._serve(block[order], offset[order], granted[order])

    def _serve(self, block: Ints, offset: Ints, granted: Ints) -> Iterator[Placement]:
        # A memoryview yields plain integers one at a time, with no list of them all.
        for index, start, nbytes in zip(block.data, offset.data, granted.data, strict=True):
            yield Placement(self._blocks[index], start, nbytes)

    def alloc(self, request: Request) -> Placement:
        return next(self._placements)

    def free(self, placement: Placement) -> None:
        """The plan already knows who comes next."""

    def trim(self) -> None:
        """A plan keeps its blocks."""


def _column(name: str, values: Sequence[int] | Ints, rows: int) -> Ints:
    column = np.asarray(values)
    if column.shape != (rows,) or (rows and column.dtype.kind not in "iu"):
        raise ValueError(f"Plan.{name} must hold one integer for each of the {rows} lifetimes")
    return column.astype(np.int64, copy=False)
