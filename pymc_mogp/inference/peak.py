"""The peak of a log density, and its curvature there."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

type Function = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Returns a log density and its gradient."""

_PATIENCE = 5  # steps over which the gain is taken
_ROUNDING = 0.01  # of a curvature from differences, on the scale of its diagonal
_NEAR = 0.05  # squared standard deviations from the peak


class Peak(NamedTuple):
    """A maximum of a log density."""

    x: np.ndarray
    logp: float
    root: np.ndarray
    """The `inverse_root` of the curvature."""
    reached: bool
    """If not, the density may rise without end, as into a funnel."""


def maximise(
    function: Function,
    start: np.ndarray,
    gain: float = 0.01,
    calls: int = 15_000,
    bounds: np.ndarray | None = None,
) -> tuple[np.ndarray, float]:
    """Return the peak of `function` and its value there, by L-BFGS.

    It stops when several steps together add less than `gain`, or after `calls`. `bounds` is ``(len(start), 2)``.
    """
    base, gains = function(start)[0], [0.0]
    if base == -np.inf:
        return start, base

    def descent(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(start + step)
        return (base - value if value > -np.inf else 1e3), -gradient  # the line search cannot retreat from ∞

    def stop(intermediate_result: OptimizeResult) -> None:
        gains.append(-intermediate_result.fun)
        if len(gains) > _PATIENCE and gains[-1] - gains[-1 - _PATIENCE] < gain:
            raise StopIteration

    steps = None if bounds is None else bounds - start[:, None]
    options = {"maxcor": 50, "ftol": 0.0, "gtol": gain / 10, "maxfun": calls}
    found = minimize(descent, 0 * start, jac=True, method="L-BFGS-B", bounds=steps, callback=stop, options=options)
    return start + found.x, base - found.fun


def curvature(function: Function, peak: np.ndarray) -> np.ndarray:
    """Return minus the Hessian, by differences of the gradient. A step that is out of scale is taken again."""
    slope, rows = function(peak)[1], []
    for k, unit in enumerate(np.eye(len(peak))):
        step = 1e-4
        for _ in range(4):
            value, gradient = function(peak + step * unit)
            row = (slope - gradient) / step
            sds = step * np.sqrt(abs(row[k])) if value > -np.inf else 1e3
            if 1e-6 < sds < 0.2:
                break
            step *= 0.01 / np.clip(sds, 1e-6, 1e3)
        rows.append(row)
    return (np.array(rows) + np.transpose(rows)) / 2


def inverse_root(H: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return ``S`` with ``S Sᵀ = H⁻¹`` and columns near the axes, and whether `H` is that of a maximum.

    If it is not, its eigenvalues count by their size.
    """
    if not np.isfinite(H).all():
        return np.eye(len(H)), False
    scale = np.sqrt(np.abs(H.diagonal()))
    scale[scale < 1e-100] = 1.0
    values, vectors = np.linalg.eigh(H / scale / scale[:, None])
    root = (vectors / np.sqrt(np.maximum(np.abs(values), 1e-8))) @ vectors.T / scale[:, None]
    return root, bool(values[0] > -_ROUNDING)


def climb(function: Function, x: np.ndarray, root: np.ndarray | None = None) -> Peak:
    """Return the peak near `x`. The steps are whitened by the curvature, of which `root` may be a first guess."""
    for _ in range(3):
        if root is not None:
            x = x + root @ maximise(partial(_whitened, function, x, root), 0 * x, 1e-3, 200)[0]
        root, concave = inverse_root(curvature(function, x))
        logp, gradient = function(x)
        if reached := concave and np.sum((gradient @ root) ** 2) < _NEAR:
            break
    assert root is not None
    return Peak(x, logp, root, bool(reached))


def _whitened(function: Function, x: np.ndarray, root: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray]:
    value, gradient = function(x + root @ z)
    return value, gradient @ root
