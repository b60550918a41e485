"""Factors of covariance matrices, and the small steps that the compiled log densities share."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from pymc_mogp.backends.lapack import finite, fortran, invert_factor
from pymc_mogp.backends.routine import NumbaRoutine, inner


def _inverse_factor() -> Callable:
    def inverse_factor(U: np.ndarray) -> tuple:
        inverse = U.copy()
        invert_factor(inverse)
        return (inverse,)

    return inverse_factor


class Cholesky:
    """``C = L Lᵀ``, from the lower triangle of `C`, which it may `overwrite`.

    Raises
    ------
    numpy.linalg.LinAlgError
        If `C` is not positive definite.
    """

    def __init__(self, C: np.ndarray, overwrite: bool = False) -> None:
        self.L, info = lapack.dpotrf(C, lower=True, overwrite_a=overwrite)
        self.logdet = 2.0 * np.log(self.L.diagonal()).sum() if info == 0 else np.nan
        if not np.isfinite(self.logdet):
            raise np.linalg.LinAlgError("The covariance is not positive definite at these parameter values.")

    def solve(self, b: np.ndarray) -> np.ndarray:
        """Return ``C⁻¹ b``."""
        return lapack.dpotrs(self.L, b, lower=True)[0]

    def whiten(self, b: np.ndarray) -> np.ndarray:
        """Return ``L⁻¹ b``."""
        return lapack.dtrtrs(self.L, b, lower=True)[0]

    def whiten_rows(self, b: np.ndarray) -> np.ndarray:
        """Return ``L⁻¹ b`` for a C-ordered matrix `b`, which it overwrites."""
        return blas.dtrsm(1.0, self.L, b.T, side=1, lower=True, trans_a=True, overwrite_b=True).T

    def inverse_blocks(self, members: np.ndarray) -> np.ndarray:
        """Return the block of ``C⁻¹`` for each row of `members`. These need only ``L⁻¹``."""
        [rows] = NumbaRoutine(_inverse_factor)(self.L.T)
        if members.shape[1] == 1:
            return np.einsum("ij,ij->i", rows, rows)[members, None]
        return rows[members] @ rows[members].mT

    def inverse(self) -> np.ndarray:
        """Return ``C⁻¹``."""
        lower = lapack.dpotri(self.L, lower=True)[0]
        return lower + np.tril(lower, -1).T


@inner
def pivoted_root(C: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return ``Fᵀ``, ``(rank, n)``, with ``F Fᵀ = C``. What is rounding beside `variances` counts as zero."""
    n = len(C)
    scale, inverse, unit = np.empty(n), np.empty(n), np.empty((n, n))
    for i in range(n):
        scale[i] = np.sqrt(variances[i])
        inverse[i] = 1.0 / scale[i] if scale[i] > 0.0 else 0.0
    for i in range(n):
        for j in range(i, n):
            unit[i, j] = C[i, j] * inverse[i] * inverse[j]
    pivots, rank, info = np.empty(n, np.int32), np.zeros(1, np.int32), np.empty(1, np.int32)
    fortran("dpstrf", "L", n, unit, n, pivots, rank, n * 2.0**-53, np.empty(2 * n), info)
    Ft = np.zeros((rank[0], n))
    for k in range(rank[0]):
        for j in range(k, n):
            Ft[k, pivots[j] - 1] = unit[k, j] * scale[pivots[j] - 1]
    return Ft


def _square_root() -> Callable:
    def square_root(C: np.ndarray, variances: np.ndarray) -> tuple:
        return (pivoted_root(C, variances),)

    return square_root


def square_root(C: np.ndarray, variances: np.ndarray | None = None) -> np.ndarray:
    """Return the ``F`` of `pivoted_root`, which needs no jitter. `variances` are by default the diagonal of `C`."""
    variances = C.diagonal() if variances is None else variances
    if not (variances.min() >= 0 and variances.max() < np.inf):
        raise np.linalg.LinAlgError("The covariance has a negative or undefined variance at these parameter values.")
    return NumbaRoutine(_square_root)(np.asarray(C, float), np.asarray(variances, float))[0].T


def draw_remainder(C: np.ndarray, variances: np.ndarray, rng: np.random.Generator, *count: int) -> np.ndarray:
    """Draw from each covariance in `C`, ``(…, n, n)``, which is what is left of one with the `variances`.

    Such a difference may be indefinite by more than rounding, which pivoting would magnify. Eigenvalues can be clipped.
    A `count` of draws makes a first axis.
    """
    scale = np.sqrt(np.abs(variances)) + 1e-150
    values, vectors = np.linalg.eigh(np.clip(C / scale[..., None] / scale[..., None, :], -1, 1))
    normals = np.sqrt(np.maximum(values, 0.0)) * rng.standard_normal((*count, *values.shape))
    return scale * np.einsum("...ij,...j->...i", vectors, normals, optimize=bool(count))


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
