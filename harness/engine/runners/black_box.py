"""Replays a trace through somebody else's pool, whose calls pass no ledger and no checker."""

import time
from typing import Any

from allocators.abilities import BlackBox
from allocators.api import Device
from allocators.errors import OutOfMemory, Unsupported
from allocators.manager import RealMemory
from allocators.parts.units import format_size
from allocators.registry import Policy
from harness.devices.limits import admit
from harness.traces.trace import TRIM, Trace


def run(trace: Trace, policy: Policy, device: Device, limit: int) -> dict[str, Any]:
    """The figures that the pool exposes. It cannot be made to flush, so `limit` is final."""
    if not isinstance(device, RealMemory):
        raise Unsupported("this pool needs a real device; add --device opencl, or use binned")
    table = trace.lifetimes
    if table.is_image.any():
        raise Unsupported("this pool has no textures; use --flatten-images")
    real: Any = device
    pool: BlackBox = policy.factory(real.queue, **policy.arguments)
    sizes, codes = table.nbytes.tolist(), trace.event_codes.tolist()
    admit(table.request(int(table.nbytes.argmax())), device.limits, real.name)
    if trace.peak_live_bytes > limit:
        raise OutOfMemory(f"the live bytes alone exceed the limit of {format_size(limit)}")
    buffers: dict[int, Any] = {}
    live = peak = live_at_peak = 0
    started = time.perf_counter()
    for code in codes:
        if code >= 0:
            before = pool.reserved_bytes
            buffers[code] = buffer = pool.alloc(sizes[code])
            live += sizes[code]
            if (reserved := pool.reserved_bytes) > limit:
                raise OutOfMemory(f"{trace.describe(code)}: the pool passed {format_size(limit)}")
            if reserved > before:
                real.touch(buffer, reserved - before)
            if reserved > peak:
                peak, live_at_peak = reserved, live
        elif code == TRIM:
            pool.trim()
        elif (buffer := buffers.pop(~code)) is not None:
            buffer.release()
            live -= sizes[~code]
    return {
        "seconds": time.perf_counter() - started,
        "peak_reserved_bytes": peak,
        "final_reserved_bytes": pool.reserved_bytes,
        "fragmentation": peak / trace.peak_live_bytes - 1 if trace.peak_live_bytes else None,
        "live_bytes": live_at_peak,
    }
