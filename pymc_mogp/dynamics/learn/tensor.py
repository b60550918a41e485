"""Fields on grids, worked on one column at a time."""

from collections.abc import Sequence

import numpy as np

from pymc_mogp.solvers.lowrank.basis import Fourier


def along(matrices: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Multiply the last axis of `values` by the Kronecker product of `matrices`."""
    lead, after = values.shape[:-1], 1
    for matrix in reversed(matrices):
        rows, columns = matrix.shape
        values = values.reshape(-1, columns) @ matrix.T if after == 1 else matrix @ values.reshape(-1, columns, after)
        after *= rows
    return values.reshape(*lead, after)


class Waves:
    """A constant and `harmonics` pairs of waves along one column, each with a mean square of 1."""

    def __init__(self, low: float, period: float, harmonics: int) -> None:
        self.fourier = Fourier(0, period, harmonics, low)

    def __call__(self, x: np.ndarray, order: int = 0) -> np.ndarray:
        """Each function's derivative of that `order` at `x`, ``(len(x), 2 harmonics + 1)``."""
        return self.fourier.values(x, order, np) * np.sqrt(self.fourier.period)


def scattered(factors: Sequence[np.ndarray]) -> np.ndarray:
    """The products of one function for each column, ``(n, M)``, from each column's at the same points."""
    product = factors[0]
    for factor in factors[1:]:
        product = (product[:, :, None] * factor[:, None, :]).reshape(len(factor), -1)
    return product
