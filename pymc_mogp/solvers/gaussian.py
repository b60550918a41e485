"""Small steps that the compiled log densities share."""

import numpy as np

from pymc_mogp.backends.lapack import finite
from pymc_mogp.backends.routine import inner


@inner
def log_normal(deviance: float, count: int) -> np.ndarray:
    """Return the log density of `count` values, given ``rᵀC⁻¹r + log|C|``; −inf if that is not finite."""
    result = np.empty(())
    result[()] = -0.5 * (deviance + count * np.log(2.0 * np.pi)) if finite(deviance) else -np.inf
    return result


@inner
def symmetric(M: np.ndarray) -> None:
    """Overwrite `M` with its symmetric part."""
    for i in range(len(M)):
        for j in range(i):
            M[i, j] = M[j, i] = 0.5 * (M[i, j] + M[j, i])
