"""Compiles the loops that numpy cannot express, once they have enough to do.

A *kernel* is a plain function in the subset of Python that numba accepts. Loading numba takes
longer than interpreting a small job, and both ways give the same answer.
"""

import functools
import inspect
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

INTERPRETED_STEPS = 500_000
"""A kernel's allowance in one process: about as long as numba takes to load."""

_steps: Counter[object] = Counter()


def kernel(function: Function, steps: int) -> Function:
    """The function to call for a job of about this many inner steps."""
    _steps[function] += steps
    return function if _steps[function] < INTERPRETED_STEPS else cast(Function, _compile(function))


@functools.cache
def _compile(function: Any) -> Any:
    """numba's disk cache watches only the kernel's own file, so its helpers must be there too."""
    import numba
    from numba.extending import register_jitable

    for helper in filter(inspect.isfunction, list(function.__globals__.values())):
        if helper.__module__ == function.__module__:
            register_jitable(helper)
    try:
        return numba.njit(cache=True)(function)
    except RuntimeError:  # neither the package nor the home folder can be written
        return numba.njit(function)
