"""What the traced allocator really did."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from allocators.abilities import Segment
from allocators.planned import Plan

BEFORE = -1
"""The event of a call that was made before the recording began."""


class Call(NamedTuple):
    """A call to the driver. For `reserve`, `nbytes` is the page size."""

    event: int
    action: Literal["alloc", "free", "reserve", "map", "unmap"]
    block: int
    offset: int = 0
    nbytes: int = 0


@dataclass(frozen=True, eq=False)
class Recording:
    plan: Plan | None = None
    """Each row's placement."""
    calls: tuple[Call, ...] = ()
    """When the plan's blocks came and went, in order. With none, the plan was made in advance."""
    heap: tuple[Segment, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The allocator's options, as the parameters of the policy that imitates it."""
    digested_settings: Mapping[str, Any] | None = None
    """Those that the digest covers, where they differ: baselines hold the first release's."""
    fixed_digest: str | None = None
    """Where that release read the file into other rows or another heap, the digest of those."""
