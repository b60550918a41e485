"""Arrays that NumPy derives from data, again whenever ``pm.Data`` changes, and freeing them with their model.

PyTensor's rewriters remember every Op that they have seen, and ours hold the data. Numba also keeps each graph that it
has compiled, for good. That is beyond our reach, but the arrays that its Ops have derived need not stay with it.
"""

import gc
import threading
import weakref
from collections.abc import Callable, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors
from pytensor.graph.rewriting.basic import OpToRewriterTracker

from pymc_mogp.backends.evaluate import current_value, is_frozen, roots
from pymc_mogp.backends.interpret import Interpreted, unmasked
from pymc_mogp.backends.ops import OutputType, RoutineOp

CACHES: weakref.WeakSet[Memo | _Derived] = weakref.WeakSet()
"""Objects whose `last` only saves time."""


def _release() -> None:
    for cache in list(CACHES):
        cache.last = None
    for tracker in gc.get_referrers(OpToRewriterTracker):
        if isinstance(tracker, OpToRewriterTracker):
            tracker.get_trackers.cache_clear()


def release_with(model: object) -> None:
    """Empty those caches when `model` has been deleted."""
    weakref.finalize(model, _release).atexit = False


class Memo[T]:
    """A function of arrays that remembers its last call."""

    def __init__(self, function: Callable[..., T]) -> None:
        self.function = function
        self.last: tuple[list, T] | None = None
        CACHES.add(self)

    def __reduce__(self) -> tuple:
        return type(self), (self.function,)

    def __call__(self, *arrays: np.ndarray) -> T:
        key, last = [(a.shape, a.tobytes()) for a in arrays], self.last
        if last is None or last[0] != key:
            last = self.last = key, self.function(*arrays)
        return last[1]


def _sample(array: np.ndarray) -> bytes:
    """Return all of a small array, and some hundreds of the entries of a large one."""
    plain = np.asarray(array)
    return (plain if plain.size <= 2**15 else plain.flat[:: plain.size // 256]).tobytes()


class _Derived:
    """``function(*tensors)``, as a routine of the `sources` that `tensors` are made of.

    Comparing a million values would take many times as long as a gradient from sums. So arrays that a thread has
    already compared count as unchanged while they lie at the same address, and agree in a sample. That is safe because
    ``pm.set_data`` stores a new array while the old one is held here, and nutpie starts new threads for each run.
    """

    def __init__(
        self, function: Callable[..., Sequence[np.ndarray]], tensors: Sequence[Variable], sources: list[Variable]
    ) -> None:
        self.by_address = all(isinstance(source, SharedVariable) for source in sources)
        read = Interpreted(sources, list(tensors))
        self.memo = Memo(lambda *arrays: function(*read(*arrays)))
        self.last: tuple[list, set[int], tuple, Sequence[np.ndarray]] | None = None
        CACHES.add(self)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"last": None}

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        stamp = [(a.ctypes.data, a.shape, a.strides, _sample(a)) for a in arrays]
        last, thread = self.last, threading.get_native_id()
        if not self.by_address or last is None or last[0] != stamp or thread not in last[1]:
            results = self.memo(*map(unmasked, arrays))
            others = last[1] if last and last[0] == stamp and last[3] is results else set()
            last = self.last = stamp, others | {thread}, arrays, results
        return [a.copy() for a in last[3]]  # later Ops may work in place


def derive(
    function: Callable[..., Sequence[np.ndarray]],
    tensors: Sequence[Variable],
    example: Sequence[np.ndarray] | None = None,
) -> list[Variable]:
    """Return ``function(*tensors)`` as tensors. `example` is its result on today's data, if at hand."""
    arrays = function(*map(current_value, tensors)) if example is None else example
    if all(map(is_frozen, tensors)):
        return [pt.constant(a) for a in arrays]
    sources = roots(tensors, {variable for variable in ancestors(tensors) if variable.name})
    results = [OutputType((None,) * a.ndim, a.dtype.name) for a in arrays]
    return RoutineOp(_Derived(function, tensors, sources), results)(*sources, return_list=True)
