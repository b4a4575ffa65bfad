"""Records what a running OpenCL or PyTorch program asks of its allocator."""

from harness.record.session import record_opencl, record_torch

__all__ = ["record_opencl", "record_torch"]
