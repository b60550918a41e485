"""The unknowns' Gaussian process priors, and functions drawn from their span."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pytensor.tensor as pt

from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.cov.derivatives import Derivatives, Order
from pymc_mogp.cov.stacked import Kernel
from pymc_mogp.dynamics.pde.terms import Slot, require_fixed

CHUNK = 16_384  # pairs of points evaluated at once, so that temporaries stay in the cache


@lru_cache(maxsize=64)
def block_function(kernel: Kernel, left: tuple[Order, ...], right: tuple[Order, ...]) -> tuple[Interpreted, np.ndarray]:
    """A function from lags to the distinct covariance blocks, and which of them each pair of orders has."""
    orders = list(dict.fromkeys(left + right))
    lags = [pt.dmatrix() for _ in left[0]]
    blocks = Derivatives(kernel, orders).blocks(lags)
    wanted = [blocks[orders.index(a)][orders.index(b)] for a in left for b in right]
    distinct = list(dict.fromkeys(wanted))
    require_fixed(distinct, lags, "`cov_func`")
    return Interpreted(lags, distinct), np.reshape([distinct.index(b) for b in wanted], (len(left), -1))


@dataclass(frozen=True)
class UnknownPrior:
    """One unknown's GP: a constant `mean`, and `kernel` times `variance` with its lengths times `stretch`."""

    kernel: Kernel
    orders: tuple[Order, ...]  # the derivatives that the equations read, the value first
    mean: float
    variance: float
    stretch: float = 1.0

    def covariance(self, orders: Sequence[Order], X: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Kernel matrix of `orders` at `X` with its own orders at `points`. Points run fastest."""
        function, which = block_function(self.kernel, tuple(orders), self.orders)
        K = np.empty((len(orders), len(X), len(self.orders), len(points)))
        for rows in chunks(len(X), len(points)):
            blocks = function(*((X[rows].T[:, :, None] - points.T[:, None, :]) / self.stretch))
            for (i, j), k in np.ndenumerate(which):
                np.multiply(blocks[k], self.stretch ** -sum(orders[i] + self.orders[j]), out=K[i, rows, j])
        return K.reshape(len(orders) * len(X), -1)


def chunks(count: int, width: int) -> Iterable[slice]:
    step = 1 + CHUNK // width
    return (slice(start, start + step) for start in range(0, count, step))


@dataclass(frozen=True)
class Field:
    """Every unknown as a function: ``mean + variance × K(x, points) weights``."""

    priors: Mapping[str, UnknownPrior]
    points: np.ndarray
    weights: Mapping[str, np.ndarray]

    def at(self, X: np.ndarray, slots: Sequence[Slot]) -> dict[Slot, np.ndarray]:
        """The value of each of `slots` at `X`. A second axis of the weights becomes one of the values."""
        z = {}
        for name in dict.fromkeys(name for name, _ in slots):
            prior, weights = self.priors[name], self.weights[name]
            orders = sorted(order for other, order in slots if other == name)
            shape = (len(orders), -1, *weights.shape[1:])
            parts = [
                (prior.covariance(orders, X[rows], self.points) @ weights).reshape(shape)
                for rows in chunks(len(X), len(self.points))
            ]
            for order, part in zip(orders, np.concatenate(parts, axis=1), strict=True):
                z[name, order] = prior.variance * part + (0.0 if any(order) else prior.mean)
        return {slot: z[slot] for slot in slots}
