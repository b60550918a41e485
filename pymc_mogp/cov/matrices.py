"""Checking the covariance matrices among outputs that users give."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import current_value, is_frozen, shape_of
from pymc_mogp.backends.lapack import factorise, finite
from pymc_mogp.backends.ops import OutputType, RoutineOp
from pymc_mogp.backends.routine import NumbaRoutine
from pymc_mogp.data.arrays import as_float

_TOLERANCE = 1e-8  # on the scale of correlations


def checked_covariance(matrix: Any, size: int, name: str) -> Variable:
    """Return `matrix` as a tensor. Raise if its shape is wrong, or if it is known and is no covariance."""
    tensor = as_float(matrix)
    if shape_of(tensor) != (size, size):
        raise ValueError(f"{name} must have shape ({size}, {size}), one row an output, not {shape_of(tensor)}.")
    if (value := current_value(tensor)) is None:
        return tensor
    if not np.isfinite(value).all():
        raise ValueError(f"{name} must be finite.")
    scale = np.sqrt(np.abs(value.diagonal())) + 1e-150
    correlation = value / scale / scale[:, None]
    if (uneven := np.argwhere(np.abs(correlation - correlation.T) > _TOLERANCE)).size:
        i, j = uneven[0]
        raise ValueError(
            f"{name} must be symmetric, but [{i}, {j}] is {value[i, j]:g} and [{j}, {i}] is {value[j, i]:g}."
        )
    if np.linalg.eigvalsh(correlation)[0] < -_TOLERANCE:
        lowest = np.linalg.eigvalsh(value)[0]
        raise ValueError(f"{name} must be positive semi-definite, but has the eigenvalue {lowest:.3g}.")
    return pt.specify_shape(tensor, (size, size))


def _log_indicator() -> Callable:
    def log_indicator(matrix: np.ndarray) -> tuple[np.ndarray]:
        p, valid = len(matrix), True
        correlation = np.empty((p, p))
        for i in range(p):
            for j in range(i, p):
                scale = np.sqrt(abs(matrix[i, i])) * np.sqrt(abs(matrix[j, j])) + 1e-300
                correlation[i, j] = matrix[i, j] / scale
                valid &= abs(matrix[i, j] - matrix[j, i]) <= _TOLERANCE * scale
            correlation[i, i] += _TOLERANCE
        result = np.empty(())
        result[()] = 0.0 if valid and finite(factorise(correlation)) else -np.inf
        return (result,)

    return log_indicator


def log_indicator(matrices: Sequence[Variable]) -> Variable:
    """Return 0 if all of `matrices` are covariances and −inf if not. Constants are taken as checked."""
    check = RoutineOp(NumbaRoutine(_log_indicator), [OutputType(())])
    return sum((check(matrix) for matrix in matrices if not is_frozen(matrix)), pt.constant(0.0, dtype="float64"))
