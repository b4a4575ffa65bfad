from .errors import ProgramFailed
from .session import record_opencl, record_torch

__all__ = ["ProgramFailed", "record_opencl", "record_torch"]
