"""Factors of covariance matrices, in NumPy."""

import numpy as np
from scipy.linalg import blas, lapack


class Cholesky:
    """``C = L Lᵀ``, from the lower triangle of `C`.

    Raises
    ------
    numpy.linalg.LinAlgError
        If `C` is not positive definite.
    """

    def __init__(self, C: np.ndarray) -> None:
        self.L, info = lapack.dpotrf(C, lower=True)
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

    def inverse(self) -> np.ndarray:
        """Return ``C⁻¹``."""
        lower = lapack.dpotri(self.L, lower=True)[0]
        return lower + np.tril(lower, -1).T


def square_root(C: np.ndarray, variances: np.ndarray | None = None) -> np.ndarray:
    """Return ``F``, `(n, rank)`, with ``F Fᵀ = C``, for a positive semi-definite `C`. It needs no jitter.

    Rounding is judged against `variances`, which are by default the diagonal of `C`.
    """
    scale = np.sqrt(C.diagonal() if variances is None else variances)
    if not np.isfinite(scale).all():
        raise np.linalg.LinAlgError("The covariance has a negative or undefined variance at these parameter values.")
    inverse = 1.0 / np.where(scale > 0, scale, 1.0)  # a unit diagonal makes the rank tolerance relative
    unit = C * inverse
    unit *= inverse[:, None]
    L, pivots, rank, _ = lapack.dpstrf(unit.T, tol=len(C) * 2.0**-53, lower=True, overwrite_a=True)
    F = np.empty((len(C), rank))
    F[pivots - 1] = np.tril(L[:, :rank])
    return F * scale[:, None]
