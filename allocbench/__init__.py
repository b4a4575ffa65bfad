"""Replay allocation traces through allocator policies. There is a function for each command."""

from allocators import (
    Allocator,
    Block,
    Device,
    Image,
    InputError,
    Lifetimes,
    Limits,
    MemoryManager,
    OutOfMemory,
    Param,
    Placement,
    Plan,
    Planner,
    Request,
    Unsupported,
)
from harness import Result, Trace, compare, load, load_history, open_device, replay
from harness.workflows.bisect import bisect
from harness.workflows.cases import cases
from harness.workflows.catalogue import devices, policies, traces
from harness.workflows.check import check
from harness.workflows.convert import save
from harness.workflows.diff import diff
from harness.workflows.explain import explain
from harness.workflows.graph import graph
from harness.workflows.history import history
from harness.workflows.info import info
from harness.workflows.init import init
from harness.workflows.nightly import nightly
from harness.workflows.record import record
from harness.workflows.shrink import shrink
from harness.workflows.tune import tune

__all__ = [
    "Allocator",
    "Block",
    "Device",
    "Image",
    "InputError",
    "Lifetimes",
    "Limits",
    "MemoryManager",
    "OutOfMemory",
    "Param",
    "Placement",
    "Plan",
    "Planner",
    "Request",
    "Result",
    "Trace",
    "Unsupported",
    "bisect",
    "cases",
    "check",
    "compare",
    "devices",
    "diff",
    "explain",
    "graph",
    "history",
    "info",
    "init",
    "load",
    "load_history",
    "nightly",
    "open_device",
    "policies",
    "record",
    "replay",
    "save",
    "shrink",
    "traces",
    "tune",
]
