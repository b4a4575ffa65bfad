"""Readers for the logs and profiles that other tools write."""

from harness.formats.logs import malloc_lab, mtrace, opencl_intercept, rmm, torch_profiler
from harness.formats.source import Reader

READERS: dict[str, Reader] = {
    "PyTorch profile": (torch_profiler.recognise, torch_profiler.read),
    "RMM log": (rmm.recognise, rmm.read),
    "OpenCL intercept log": (opencl_intercept.recognise, opencl_intercept.read),
    "glibc mtrace": (mtrace.recognise, mtrace.read),
    "malloc-lab trace": (malloc_lab.recognise, malloc_lab.read),
}
"""By the format's name, in the order in which they are tried."""
