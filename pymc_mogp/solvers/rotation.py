"""The change of outputs that makes them independent, when they share one ``B`` and all their inputs.

With ``PᵀΣP = I`` and ``PᵀBP = diag(λ)``, column ``j`` of ``R P`` has covariance ``C_j = λ_j K + I``.

Rakitsch et al. (2013), "It is all in the noise", use it for correlated noise.
"""

from collections.abc import Callable

import numpy as np

from pymc_mogp.backends.lapack import finite, fortran, product, transposed_product
from pymc_mogp.backends.routine import NumbaRoutine, inner
from pymc_mogp.cov.structure import GPStructure


@inner
def rotate(B: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return ``λ``, ``Pᵀ`` and ``log|Σ|``, which is NaN on failure."""
    p = len(B)
    # The small λ keep their accuracy if the outputs come in falling order of signal to noise.
    order = np.empty(p, np.int64)
    for i in range(p):
        k = i
        while k > 0 and B[i, i] * noise[order[k - 1], order[k - 1]] > B[order[k - 1], order[k - 1]] * noise[i, i]:
            order[k] = order[k - 1]
            k -= 1
        order[k] = i
    vectors, factor, total = np.empty((p, p)), np.empty((p, p)), 0.0
    for i in range(p):
        for j in range(p):
            vectors[i, j], factor[i, j] = B[order[i], order[j]], noise[order[i], order[j]]
            total += vectors[i, j] + factor[i, j]
    signal, Pt, info = np.zeros(p), np.zeros((p, p)), np.ones(1, np.int32)
    work, spare = np.empty(1 + 40 * p + 2 * p * p), np.empty(3 + 5 * p, np.int32)
    if finite(total):
        fortran("dsygvd", 1, "V", "L", p, vectors, p, factor, p, signal, work, len(work), spare, len(spare), info)
    logdet = 0.0 if info[0] == 0 else np.nan
    for j in range(p):
        signal[j] = max(signal[j], 0.0)  # B is checked to be a covariance, so anything below is rounding
        logdet += 2.0 * np.log(factor[j, j])
        for i in range(p):
            Pt[j, order[i]] = vectors[j, i]
    return signal, Pt, logdet


@inner
def rotate_back(Pt: np.ndarray, moment: np.ndarray, traces: np.ndarray) -> np.ndarray:
    """Return ``P (moment − diag(traces)) Pᵀ / 2``: the gradient in ``B`` or in ``Σ``. Overwrites `moment`."""
    for i in range(len(Pt)):
        moment[i, i] -= traces[i]
        for j in range(len(Pt)):
            moment[i, j] *= 0.5
    return transposed_product(Pt, product(moment, Pt))


def _rotation() -> Callable:
    def rotation(B: np.ndarray, noise: np.ndarray) -> tuple:
        return rotate(B, noise)

    return rotation


def rotation(B: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Call `rotate` from Python, and raise on failure."""
    signal, Pt, logdet = NumbaRoutine(_rotation)(B, noise)
    if not np.isfinite(logdet):
        raise np.linalg.LinAlgError("The noise covariance is not positive definite at these parameter values.")
    return signal, Pt, float(logdet)


def unrotate(
    values: np.ndarray, Pt: np.ndarray, mixing: np.ndarray, position: np.ndarray, output: np.ndarray
) -> np.ndarray:
    """Return the answers for the sides ``[r, H]`` at some cells, ``(M, 1 + K)``.

    `values`, ``(p, n, 1 + m)``, are each rotated output's answers for its residual and for the monomials. They add up
    with the weights ``mixing[:, o]`` to those of output ``o``.
    """
    first = (values[..., 0].T @ mixing)[position, output]
    if values.shape[2] == 1:
        return first[:, None]
    rest = np.tensordot(values[:, position, 1:] * mixing[:, output, None], Pt, (0, 0))
    return np.column_stack([first, rest.mT.reshape(len(first), -1)])


def project(features: np.ndarray, solved: np.ndarray, Pt: np.ndarray) -> np.ndarray:
    """Return ``HᵀC⁻¹[r, H]``, given the monomials, ``(n, m)``, and the rotated solutions, ``(p, n, 1 + m)``."""
    K, products = len(Pt) * features.shape[1], Pt[:, :, None, None] * (features.T @ solved)[:, None]
    return np.column_stack(
        [products[..., 0].sum(axis=0).ravel(), np.tensordot(products[..., 1:], Pt, (0, 0)).mT.reshape(K, K)]
    )


def rotation_obstacle(structure: GPStructure) -> str | None:
    """Return why the outputs of `structure` cannot be made independent, or None."""
    if len(structure.groups) != 1:
        return f"it needs one matrix B, and the covariance has {len(structure.groups)}"
    if structure.groups[0].delays is not None:
        return "delays give each output its own inputs"
    if structure.groups[0].per_row:
        return "the kernel is not a product of B and a kernel of the inputs"
    if structure.heteroscedastic:
        return "the noise differs from value to value"
    return "the noise is zero or singular" if structure.noise_is_singular else None
