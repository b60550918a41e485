"""Arrays that NumPy derives from data: at once for constants, and again whenever ``pm.Data`` changes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import current_value, is_constant
from pymc_mogp.backends.ops import Call, Result


class Memo[T]:
    """A function of arrays that remembers its last call."""

    def __init__(self, function: Callable[..., T]) -> None:
        self.function = function
        self.last: tuple[Any, T] | None = None

    def __reduce__(self) -> tuple:
        return type(self), (self.function,)

    def __call__(self, *arrays: np.ndarray) -> T:
        key, last = [(a.shape, a.tobytes()) for a in arrays], self.last
        if last is None or last[0] != key:
            last = self.last = key, self.function(*arrays)
        return last[1]


def derive(
    function: Callable[..., Sequence[np.ndarray]],
    tensors: Sequence[Variable],
    example: Sequence[np.ndarray] | None = None,
) -> list[Variable]:
    """Return ``function(*tensors)`` as tensors. `example` is its result on today's data, if at hand."""
    arrays = function(*map(current_value, tensors)) if example is None else example
    if all(map(is_constant, tensors)):
        return [pt.constant(a) for a in arrays]
    memo = Memo(function)

    def derived(*values: np.ndarray) -> list[np.ndarray]:
        return [a.copy() for a in memo(*values)]  # later Ops may work in place

    return Call(derived, [Result((None,) * a.ndim, a.dtype.name) for a in arrays])(*tensors, return_list=True)
