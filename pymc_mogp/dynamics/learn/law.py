"""The law ``du/dt = F(z)``, where ``z`` holds the fields and their derivatives at one place."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.gp.cov import Covariance

from pymc_mogp.backends.evaluate import roots
from pymc_mogp.cov.derivatives import Order
from pymc_mogp.cov.stacked import Kernel
from pymc_mogp.solvers.lowrank.inducing import spread_out, whitener

INDUCING = 100
CHUNK = 512  # places evaluated at once, so that temporaries stay in the cache


@lru_cache(maxsize=16)
def compiled(kernel: Kernel) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """`kernel` as a function of two arrays of rows. A forecast calls it at every node and stage."""
    rows = [pt.tensor(dtype="float64", shape=(None, kernel.input_dim)) for _ in range(2)]
    return pytensor.function(rows, kernel(*rows), mode="NUMBA")


class LawTerms:
    """The entries of ``z``: by derivative, then by field."""

    def __init__(self, fields: Sequence[str], columns: Sequence[str], max_derivative: int) -> None:
        places = range(len(columns))
        taken = [c for total in range(max_derivative + 1) for c in combinations_with_replacement(places, total)]
        joint = "" if all(len(column) == 1 for column in columns) else "_"
        self.fields = list(fields)
        self.orders: list[Order] = [tuple(along.count(c) for c in places) for along in taken]
        self.labels = [
            f"{u}_{joint.join(columns[c] for c in along)}" if along else u for along in taken for u in fields
        ]
        names = [*self.labels, "constant"], [*columns, "time", "point", "field", "mean", "sd", "lower", "upper"]
        if repeated := [name for group in names for name in group if group.count(name) > 1]:
            raise ValueError(f"The name {repeated[0]!r} is taken: rename that field or column.")

    def check(self, kernel: Kernel) -> None:
        """Raise unless `kernel` can be a GP over the first of these terms."""
        if not isinstance(kernel, Covariance):
            raise TypeError(f"`cov_func` must be a `pm.gp.cov` kernel or None, not {kernel!r}.")
        if kernel.input_dim > len(self.labels):
            raise ValueError(f"`cov_func` has input_dim={kernel.input_dim}, but the terms are only {self.labels}.")
        if variables := roots([kernel(np.zeros((1, kernel.input_dim)))]):
            raise ValueError(f"`cov_func` depends on the variable {variables[0]}. Give it numbers.")


class LawFeatures:
    """What ``F`` is linear in: 1, each standardised term, and the inducing features of any `kernel`.

    `sample` holds typical values of ``z``, ``(places, terms)``.
    """

    def __init__(self, sample: np.ndarray, kernel: Kernel) -> None:
        self.kernel = kernel
        self.centre = sample.mean(axis=0)
        self.spread = sample.std(axis=0) + 1e-150
        self.linear = self.size = 1 + sample.shape[1]
        self.read = np.array([] if kernel is None else kernel.active_dims, int)
        self.low, self.high = sample.min(axis=0), sample.max(axis=0)
        if kernel is not None:
            standard = (sample - self.centre) / self.spread
            self.inducing = standard[spread_out(standard[:, self.read], INDUCING), : kernel.input_dim]
            K = compiled(kernel)(self.inducing, self.inducing)
            self.whitener = whitener(K) / np.sqrt(K.diagonal().mean())
            self.size += self.whitener.shape[1]

    def smooth_part(self, standard: np.ndarray, right: np.ndarray) -> np.ndarray:
        """``k(standard, inducing) @ right``, for places along the first axis."""
        z, covariance = standard[:, : self.kernel.input_dim], compiled(self.kernel)
        return np.concatenate([covariance(z[k : k + CHUNK], self.inducing) @ right for k in range(0, len(z), CHUNK)])

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """The features, ``(..., size)``, of `z`, ``(..., terms)``."""
        standard = (z.reshape(-1, z.shape[-1]) - self.centre) / self.spread
        smooth = [] if self.kernel is None else [self.smooth_part(standard, self.whitener)]
        return np.column_stack([np.ones(len(standard)), standard, *smooth]).reshape(*z.shape[:-1], -1)

    def rate(self, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """``F``, ``(laws, places, p)``, given `z`, ``(laws, places, terms)``, and `weights`, ``(laws, size, p)``."""
        standard = (z - self.centre) / self.spread
        rate = weights[:, :1] + standard @ weights[:, 1 : self.linear]
        if self.kernel is not None:
            for row, places, right in zip(rate, standard, self.whitener @ weights[:, self.linear :], strict=True):
                row += self.smooth_part(places, right)
        return rate

    def tangent(self, sample: np.ndarray) -> np.ndarray:
        """The matrix, ``(1 + terms, size)``, from weights to the mean tangent of ``F``: a constant, then slopes."""
        steps = 1e-4 * np.diag(self.spread)
        slopes = np.array([(self(sample + step) - self(sample - step)).mean(axis=0) for step in steps])
        slopes /= 2e-4 * self.spread[:, None]
        return np.vstack([self(sample).mean(axis=0) - sample.mean(axis=0) @ slopes, slopes])
