"""Memory bugs kept as small files."""

from harness.formats.cases.library import case_trace, find_cases, is_bundled
from harness.formats.cases.writing import write_case

__all__ = ["case_trace", "find_cases", "is_bundled", "write_case"]
