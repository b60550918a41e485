"""What the process may use: a container's quota where it has one, and else the machine."""

import functools
import math
import sys

import numba
import numpy as np
import proclimits
import psutil
from threadpoolctl import threadpool_info


@functools.cache
def memory() -> int:
    """Return the bytes of memory."""
    budget = proclimits.get_memory_budget()
    return budget.limit if budget else psutil.virtual_memory().total


def cores() -> int:
    """Return the number of cores."""
    allowed = numba.config.NUMBA_DEFAULT_NUM_THREADS
    return min(allowed, math.ceil(proclimits.get_cpu_limit() or allowed))


def has_accelerator() -> bool:
    """Say whether the program uses JAX, and JAX's device is not the CPU."""
    return "jax" in sys.modules and sys.modules["jax"].default_backend() != "cpu"


def threads(most: int) -> int:
    """Return how many threads BLAS is to take: at most `most`, and no more than it may take already."""
    return max(min([most, *(pool["num_threads"] for pool in threadpool_info())]), 1)


class TooLargeError(MemoryError, ValueError):
    """The work would need more than half of the memory that the process may use."""


def memory_limit() -> float:
    """Return the bytes that one computation may take."""
    return memory() / 2


def reserve(size: float, work: str, way_out: str) -> None:
    """Refuse `work` of `size` bytes at once, before the system would kill the process."""
    if size > 1e8 and size > memory_limit():
        raise TooLargeError(
            f"{work} needs about {size / 1e9:,.0f} GB of memory, and the limit is half of what there is, "
            f"{memory_limit() / 1e9:,.0f} GB. {way_out}"
        )


def keep_freed_memory() -> None:
    """Have the C library reuse blocks of up to 32 MB, which glibc does once it has seen one freed.

    Otherwise each gradient gets its pages from the system anew. On 1,000 scattered values it then takes 60% longer.
    """
    np.empty(4_000_000)
