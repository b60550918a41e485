"""What the process may use: a container's quota where it has one, and else the machine."""

import functools
import math

import numba
import proclimits
import psutil


@functools.cache
def memory() -> int:
    """Return the bytes of memory."""
    budget = proclimits.get_memory_budget()
    return budget.limit if budget else psutil.virtual_memory().total


def cores() -> int:
    """Return the number of cores."""
    allowed = numba.config.NUMBA_DEFAULT_NUM_THREADS
    return min(allowed, math.ceil(proclimits.get_cpu_limit() or allowed))
