"""Feeds a trace's events to a policy. This is the only code that is timed."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from allocators.api import Placement, Request
from allocators.errors import OutOfMemory, Unsupported
from allocators.lifetimes import Mask
from allocators.registry import Policy
from allocators.specs.plugins import describe_crash, message_of
from harness.engine.ledger import Ledger
from harness.engine.log import Log, Stop
from harness.engine.runners.start import start
from harness.system.collector import collector_paused
from harness.traces.trace import TRIM, Trace

_BATCH_EVENTS = 1 << 16


class Observer(Protocol):
    """Sees each placement at both ends of its life."""

    def allocated(self, row: int, request: Request, placement: Placement) -> None: ...

    def freeing(self, row: int) -> None: ...

    def finish(self) -> None: ...


def run(
    trace: Trace,
    policy: Policy,
    ledger: Ledger,
    observer: Observer | None = None,
    cold: bool = False,
) -> Log:
    """Replay a trace. Whatever the policy raises ends the replay and is noted in the log."""
    with collector_paused() as collect_if_grown:
        return _run(trace, policy, _Loop(trace, ledger, observer, collect_if_grown), cold)


def _run(trace: Trace, policy: Policy, loop: "_Loop", cold: bool) -> Log:
    ledger, observer, events = loop.ledger, loop.observer, len(trace.event_codes)
    begun, stop = None, None
    try:
        with loop.timed():
            begun = start(trace, policy, ledger, cold)
        loop.feed(_Adopted(begun.adopted), 0, len(begun.adopted))
        loop.feed(begun.allocator, len(begun.adopted), events)
    except KeyboardInterrupt:
        ledger.close()
        raise
    except BaseException as error:  # a policy that calls sys.exit() fails its own row too
        place = "" if begun is None else f"{_describe_event(trace, ledger.event)}: "
        stop = classify(error, place, ledger.event)
    if observer:
        observer.finish()
    if begun is None:
        return loop.log(policy.foresight, stop)
    return replace(loop.log(begun.foresight, stop), note=begun.note, optimal=begun.optimal)


class _Adopted:
    """Hands out the placements that a policy took over. They are allocations only."""

    def __init__(self, placements: Sequence[Placement]) -> None:
        self._placements = iter(placements)

    def alloc(self, request: Request) -> Placement:
        return next(self._placements)


class _Loop:
    def __init__(
        self, trace: Trace, ledger: Ledger, observer: Observer | None, rest: Callable[[], None]
    ) -> None:
        self.ledger = ledger
        self.observer = observer
        self._trace = trace
        self._rest = rest
        self._seconds = 0.0
        self._live: list[Placement | None] = [None] * len(trace)
        self._block_ids, self._offsets, self._granted = (
            np.zeros(len(trace), np.int64) for _ in range(3)
        )

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._seconds += time.perf_counter() - started

    def feed(self, allocator: Any, first: int, stop: int) -> None:
        """In batches, so that a long trace is never all Python objects at once."""
        codes = self._trace.event_codes[:stop]
        for event in range(first, stop, _BATCH_EVENTS):
            batch = codes[event : event + _BATCH_EVENTS]
            requests = iter(self._trace.lifetimes.requests(batch[batch >= 0]))
            events = enumerate(batch.tolist(), event)
            with self.timed():
                self._serve(allocator, events, requests)
            self._rest()

    def _serve(
        self, allocator: Any, events: Iterator[tuple[int, int]], requests: Iterator[Request]
    ) -> None:
        ledger, live, observer = self.ledger, self._live, self.observer
        # A memoryview is the quickest store that refuses whatever is not a 64-bit integer.
        block_ids, offsets, granted = self._block_ids.data, self._offsets.data, self._granted.data
        for ledger.event, code in events:
            if code >= 0:
                request = next(requests)
                placement = allocator.alloc(request)
                if not isinstance(placement, Placement):
                    raise _nonsense(placement)
                try:
                    block_ids[code] = placement.block.id
                    offsets[code] = placement.offset
                    granted[code] = placement.nbytes
                except (AttributeError, TypeError, ValueError):
                    raise _nonsense(placement) from None
                live[code] = placement
                if observer:
                    observer.allocated(code, request, placement)
            elif code != TRIM:
                row = ~code
                if observer:
                    observer.freeing(row)
                allocator.free(live[row])
                live[row] = None
            else:
                allocator.trim()

    def log(self, foresight: bool, stop: Stop | None) -> Log:
        blocks = self.ledger.close()
        placed = self._placed(stop)
        self._live.clear()
        block, offset, granted = blocks.index_of(self._block_ids), self._offsets, self._granted
        if stop:
            block[~placed], offset[~placed], granted[~placed] = -1, 0, 0
        return Log(blocks, placed, block, offset, granted, foresight, self._seconds, stop)

    def _placed(self, stop: Stop | None) -> Mask:
        if stop is None:
            return np.ones(len(self._trace), np.bool_)
        born = self._trace.spans[0]
        placed = born < stop.event
        for row in np.flatnonzero(born == stop.event):  # it may be the observer that failed
            placed[row] = self._live[row] is not None
        return placed


def _nonsense(value: object) -> TypeError:
    return TypeError(
        f"alloc() returned {value!r:.160}; return Placement(block, offset, nbytes), "
        "with a Block from the device and two integers"
    )


def _describe_event(trace: Trace, event: int) -> str:
    code = int(trace.event_codes[event])
    if code >= 0:
        return f"{trace.describe(code)} of {trace.lifetimes.request(code)}"
    return f"the trim at event {event}" if code == TRIM else f"the free of {trace.describe(~code)}"


def classify(error: BaseException, place: str, event: int) -> Stop:
    if isinstance(error, OutOfMemory):
        return Stop("oom", place + (message_of(error) or "out of memory"), event)
    if isinstance(error, Unsupported):
        return Stop("unsupported", place + (message_of(error) or "not supported"), event)
    return Stop("error", place + describe_crash(error), event)
