from .devices import open_device
from .engine.matrix import compare, replay
from .engine.result import Result
from .loading import InputError, load
from .traces.trace import Trace
from .workflows.history.frame import load_history

__all__ = [
    "InputError",
    "Result",
    "Trace",
    "compare",
    "load",
    "load_history",
    "open_device",
    "replay",
]
