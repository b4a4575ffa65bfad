from .api import Allocator, Block, Device, Image, Limits, Placement, Request
from .errors import InputError, OutOfMemory, Unsupported
from .lifetimes import Lifetimes
from .manager import MemoryManager
from .planned import Plan, Planner
from .specs.params import Param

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
    "Unsupported",
]
