"""One cell of the matrix: replay it, check it, time it, and give its row."""

import statistics
from contextlib import chdir
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from allocators.api import Device
from allocators.manager import RealMemory
from allocators.parts.units import MAX_BYTES
from allocators.registry import Spec, resolve, spec_name
from allocators.specs.plugins import BrokenPolicy
from harness.engine import checker, metrics
from harness.engine.ledger import Ledger
from harness.engine.log import Log, Outcome
from harness.engine.result import Detail, Result
from harness.engine.runners import black_box
from harness.engine.runners import python as loop
from harness.traces.trace import Trace

REAL_DEVICE_REPEATS = 3


@dataclass(frozen=True, kw_only=True)
class Settings:
    capacity: int | None = None
    budget: int | None = None
    """For real devices only; None takes the device's default."""
    repeats: int | None = None
    cold: bool = False
    """Whether to withhold a recorded heap from the policies that could take it over."""
    isolate: bool = False
    """Whether a user's policy runs in a child process even on the simulated device."""
    patient: bool = False
    """Whether the job is the harness's own, to which the user's time limit does not apply."""
    keep: Literal["row", "curve", "log"] = "row"
    """How much `Detail` a result carries. Each level includes the one before."""


class Job(NamedTuple):
    trace: Trace
    spec: Spec
    device: str | Device
    settings: Settings


def failed(trace: Trace, spec: Spec, device_name: str, outcome: Outcome, message: str) -> Result:
    """A row with only the figures that the trace itself gives."""
    return Result(
        trace=trace.name,
        allocator=spec_name(spec),
        device=device_name,
        outcome=outcome,
        message=message,
        allocations=len(trace),
        images=int(trace.lifetimes.is_image.sum()),
        peak_live_bytes=trace.peak_live_bytes,
    )


def name_of(device: Device) -> str:
    return getattr(device, "name", type(device).__name__)


def run_job(trace: Trace, spec: Spec, device: Device, settings: Settings) -> Result:
    with chdir("."):  # a policy that changes the folder must not break the next relative spec
        return _run_job(trace, spec, device, settings)


def _run_job(trace: Trace, spec: Spec, device: Device, settings: Settings) -> Result:
    """On real memory the first pass reads every allocation back, so it is not one of the timed."""
    try:
        policy = resolve(spec)
    except BrokenPolicy as error:
        return failed(trace, spec, name_of(device), "error", str(error))

    read_back, budget = _real_device_guards(device, settings)
    repeats = settings.repeats or (REAL_DEVICE_REPEATS if read_back else 1)
    if policy.black_box:
        row = replace(failed(trace, spec, name_of(device), "ok", ""), foresight=False)
        limit = min(n for n in (settings.capacity, budget, MAX_BYTES) if n is not None)
        try:
            runs = [black_box.run(trace, policy, device, limit) for _ in range(repeats)]
        except Exception as error:
            stop = loop.classify(error, "", 0)
            return replace(row, outcome=stop.outcome, message=stop.message)
        return _timed(replace(row, **runs[0]), [run["seconds"] for run in runs])

    ledger = Ledger(device, settings.capacity, budget)
    log = loop.run(trace, policy, ledger, read_back, settings.cold)
    outcome, message = _verdict(trace, log, read_back.faults if read_back else {})
    if outcome == "ok" and read_back and ledger.refusal:
        message = f"figures may differ from the simulated ones: {ledger.refusal}"
    result = replace(
        failed(trace, spec, name_of(device), outcome, message),
        foresight=log.foresight,
        proven_optimal=log.optimal,
        detail=_detail(trace, log, settings),
    )
    if log.stop:
        return result

    result = replace(result, **metrics.measure(trace, log))
    times = [] if read_back else [log.seconds]
    del log, ledger
    while len(times) < repeats:
        again = loop.run(
            trace, policy, Ledger(device, settings.capacity, budget), cold=settings.cold
        )
        if again.stop:
            message = f"a timed repeat failed though the first pass did not: {again.stop.message}"
            return result if outcome != "ok" else replace(result, outcome="error", message=message)
        times.append(again.seconds)
    return _timed(result, times)


def _timed(result: Result, times: list[float]) -> Result:
    return replace(
        result,
        seconds=statistics.median(times),
        seconds_min=min(times),
        seconds_max=max(times),
        repeats=len(times),
    )


def _real_device_guards(device: Device, settings: Settings) -> tuple[Any, int | None]:
    """The read-back and the memory budget; neither for a device with no memory behind it."""
    if not isinstance(device, RealMemory):
        return None, None
    from harness.devices.budget import default_budget
    from harness.devices.opencl import OpenCLDevice
    from harness.devices.readback import ReadBack

    if not isinstance(device, OpenCLDevice):
        return None, settings.budget
    budget = default_budget(device.global_bytes) if settings.budget is None else settings.budget
    return ReadBack(device), budget


def _verdict(trace: Trace, log: Log, faults: dict[int, str]) -> tuple[Outcome, str]:
    """A wrong placement outranks whatever stopped the replay after it."""
    findings = [violation.message for violation in checker.check(trace, log)]
    for row, fault in list(faults.items())[:1]:
        more = f" (and {len(faults) - 1:,} more)" if len(faults) > 1 else ""
        findings.append(f"on the device's read-back, {trace.describe(row)} {fault}{more}")
    if findings:
        return "invalid", "; ".join(findings + ([f"then {log.stop.message}"] if log.stop else []))
    return (log.stop.outcome, log.stop.message) if log.stop else ("ok", log.note)


def _detail(trace: Trace, log: Log, settings: Settings) -> Detail:
    if settings.keep == "row":
        return Detail()
    curve = metrics.curve(trace, log) if len(trace) and not log.stop else None
    return Detail(curve, trace, log) if settings.keep == "log" else Detail(curve)
