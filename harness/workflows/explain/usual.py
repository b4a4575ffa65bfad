"""The policy that a trace is replayed through when none is named."""

from allocators.specs.spec import Spec
from harness.traces.trace import Trace

RECORDED = Spec.parse("recorded")


def usual_policy(*traces: Trace) -> Spec:
    return RECORDED if all(trace.has_placements for trace in traces) else Spec.parse("pooled")
