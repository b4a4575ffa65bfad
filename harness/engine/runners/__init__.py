"""A runner takes a trace through one kind of policy, and says what happened. It judges nothing."""

from typing import Protocol

from allocators.api import Device
from allocators.specs.policy import Policy, PolicyKind
from harness.engine.conditions import Conditions
from harness.engine.log import Gauged, Log
from harness.engine.runners import black_box, malloc, native, python
from harness.engine.runners.common import Observer
from harness.traces.trace import Trace


class Runner(Protocol):
    def __call__(
        self,
        trace: Trace,
        policy: Policy,
        device: Device,
        conditions: Conditions,
        observer: Observer | None,
    ) -> Log | Gauged:
        """One pass. Whatever the policy raises ends it, and is noted as its `stop`."""
        ...


RUNNERS: dict[PolicyKind, Runner] = {
    PolicyKind.ONLINE: python.run,
    PolicyKind.PLANNER: python.run,
    PolicyKind.RECORDED: python.run,
    PolicyKind.BLACK_BOX: black_box.run,
    PolicyKind.COMPILED: native.run,
    PolicyKind.MALLOC: malloc.run,
}
