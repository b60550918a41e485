"""Freeing what a deleted model leaves behind.

PyTensor's rewriters remember every Op that they have seen, and ours hold the data. Numba also keeps each graph that it
has compiled, for good. That is beyond our reach, but the arrays that its Ops have derived need not stay with it.
"""

import gc
import weakref
from typing import Any

from pytensor.graph.rewriting.basic import OpToRewriterTracker

CACHES: weakref.WeakSet[Any] = weakref.WeakSet()
"""Objects whose `last` only saves time."""


def _release() -> None:
    for cache in list(CACHES):
        cache.last = None
    for tracker in gc.get_referrers(OpToRewriterTracker):
        if isinstance(tracker, OpToRewriterTracker):
            tracker.get_trackers.cache_clear()


def release_with(model: Any) -> None:
    """Empty those caches when `model` has been deleted."""
    weakref.finalize(model, _release).atexit = False
