"""The latent function as Cholesky factors applied to standard normal variables."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.lapack import factorise, finite, fortran, transposed_product
from pymc_mogp.backends.ops import OutputType, VJPOp
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.cov.linear import LinearTerms
from pymc_mogp.cov.structure import GPStructure
from pymc_mogp.data.observations import Observations
from pymc_mogp.data.points import Points, triangle
from pymc_mogp.solvers.tables import kernel_tables

Normals = Callable[[tuple], Variable]
"""Creates the model's standard normal variables, given their shape."""

STALE = "`X` has changed since `prior` was sampled. Predict with `conditional` and leave `X` alone, or sample again."


def _apply_factor(jitter: float) -> Callable:
    def apply_factor(table: np.ndarray, Z: np.ndarray, slot: np.ndarray) -> tuple:
        r, n = Z.shape
        if n != len(slot):
            raise ValueError(STALE)
        U, F = np.empty((n, n)), Z.copy()
        for i in range(n):
            for j in range(i, n):
                U[i, j] = table[np.uint32(slot[i, j])]
            U[i, i] *= 1.0 + jitter
            if U[i, i] == 0.0:  # a value that is always zero: any pivot will do
                U[i, i] = 1.0
                F[:, i] = 0.0
        failed = not finite(factorise(U))
        fortran("dtrmm", "L", "L", "N", "N", n, r, np.nan if failed else 1.0, U, n, F, n)
        return F, U

    return apply_factor


def _reverse_factor(jitter: float) -> Callable:
    def reverse_factor(table: np.ndarray, Z: np.ndarray, slot: np.ndarray, U: np.ndarray, dF: np.ndarray) -> tuple:
        r, n = Z.shape
        dZ = dF.copy()
        fortran("dtrmm", "L", "L", "T", "N", n, r, 1.0, U, n, dZ, n)
        # With K = L Lᵀ, dK = L⁻ᵀ M L⁻¹, where M is the lower triangle of dZᵀ Z with half of its diagonal.
        M = transposed_product(Z, dZ)
        for i in range(n):
            M[i, i] *= 0.5
            for j in range(i):
                M[i, j] = 0.0
        fortran("dtrsm", "L", "L", "T", "N", n, n, 1.0, U, n, M, n)
        fortran("dtrsm", "R", "L", "N", "N", n, n, 1.0, U, n, M, n)
        dtable = np.zeros(len(table))
        for i in range(n):
            dtable[slot[i, i]] += M[i, i] * (1.0 + jitter)
            for j in range(i + 1, n):
                dtable[np.uint32(slot[i, j])] += M[i, j] + M[j, i]
            if table[slot[i, i]] == 0.0:
                dZ[:, i] = 0.0
        return dtable, dZ

    return reverse_factor


def apply_cholesky(table: Variable, slot: Variable, Z: Variable, jitter: float) -> Variable:
    """Give each row of `Z`, ``(r, n)``, the covariance ``table[slot]``, whose diagonal grows by `jitter`."""
    results = [OutputType.like(1, Z), OutputType(((1, 1), (1, 1)))]
    return VJPOp(NumbaRoutine(_apply_factor, jitter), NumbaRoutine(_reverse_factor, jitter), results, 2)(
        table, Z, slot
    )[0]


def mix(B: Variable, F: Variable, outputs: int, jitter: float) -> Variable:
    """Give each column of `F`, ``(p, n)``, the covariance `B`. Returns ``(n, p)``."""
    slot = np.arange(outputs**2, dtype=np.int32).reshape(outputs, outputs)
    return apply_cholesky(((B + B.T) / 2).ravel(), pt.constant(slot), F.T, jitter)


def at_points(
    values: Variable, observations: Observations, outputs: int, row: Callable[[Points], np.ndarray]
) -> Variable:
    """Pick the points from `values`, ``(n, p)``, given the `row` of each."""
    [cells] = observations.derive(lambda points: [row(points).astype(np.int64) * outputs + points.output % outputs])
    return values.ravel()[cells]


def factor_size(structure: GPStructure, points: Points) -> int:
    """Return the rows of the largest matrix that `dense_latent` must factorise."""
    return len(points if any(group.per_row for group in structure.groups) else points.inputs)


def dense_latent(structure: GPStructure, observations: Observations, normals: Normals, jitter: float) -> Variable:
    """Factorise each group's ``B`` and ``K``, or the whole covariance where that is the smaller job."""
    groups, p, points = structure.groups, structure.outputs, observations.points
    tables, slot, position = kernel_tables(structure, observations)
    scattered = p > 1 and len(points) ** 3 <= 2 * len(groups) * len(points.inputs) ** 3
    if scattered or any(group.per_row for group in groups):
        output, whole_slot, i, j = observations.derive(lambda points: [points.output, *triangle(len(points))])
        entry = slot[position[i], position[j]]
        pair = output[i].astype("int64") * p + output[j]
        whole = sum(((g.B + g.B.T) / 2).ravel()[pair] * t[entry] for g, t in zip(groups, tables, strict=True))
        return apply_cholesky(whole, whole_slot, normals((output.shape[0],))[None, :], jitter)[0]
    Z = normals((len(groups), p, slot.shape[0]))
    parts = (mix(g.B, apply_cholesky(tables[k], slot, Z[k], jitter), p, jitter) for k, g in enumerate(groups))
    return at_points(sum(parts), observations, p, lambda points: points.position)


def linear_latent(linear: LinearTerms, observations: Observations, Z: Variable, jitter: float) -> Variable:
    """Return the linear terms at the points, given standard normal `Z`, ``(K,)``."""
    features, output = observations.derive(lambda points: [linear.at_points(points), points.output])
    coefficients = mix(linear.covariance(), Z[:, None], linear.size, jitter).reshape((linear.outputs, -1))
    return (coefficients[output] * features).sum(axis=1)
