"""The law's weights, from ``u(t₂) − u(t₁) = ∫ F(z) dt``, which needs no derivative in time.

The integral form is that of Schaeffer and McCalla (2017), "Sparse model selection via integral terms".
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from pymc_mogp.dynamics.learn.law import LawFeatures
from pymc_mogp.solvers.lowrank.regression import SufficientStatistics, WeightPosterior, WeightPrior

SPAN = 4  # intervals in a window
ROWS = 8192  # snapshots × places whose features are held at once
FEWEST_UNITS, MOST_UNITS = 12, 32
FLAT = 1e10  # prior variance of a linear term's weight, against a noise variance of 1
AMPLITUDES = 10.0 ** np.arange(1, 9)  # those tried for the GP


def windows(t: np.ndarray) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Matrices that take snapshots to their change, and to their integral, over each window."""
    span = min(SPAN, len(t) - 1)
    members = np.arange(len(t) - span)[:, None] + np.arange(span + 1)
    length = np.ptp(t[members], axis=1, keepdims=True)
    # The smallest weights that integrate a cubic exactly. Those of an interpolant blow up where times nearly meet.
    powers = np.arange(min(span, 3) + 1)
    moments = (2 * (t[members] - t[members[:, :1]]) / length - 1)[:, None] ** powers[:, None]
    integral = length * (np.linalg.pinv(moments, rcond=0.02) @ ((powers % 2 == 0) / (powers + 1)))
    change = np.broadcast_to(np.r_[-1.0, np.zeros(span - 1), 1.0], members.shape)
    cells = members[:, 0].repeat(span + 1), members.ravel()
    return sparse.csr_array((change.ravel(), cells)), sparse.csr_array((integral.ravel(), cells))


def moments(
    features: LawFeatures, fields: int, runs: Iterable[tuple[np.ndarray, np.ndarray]], count: int
) -> np.ndarray:
    """``[Φ y]ᵀ[Φ y]`` of each unit of the jackknife, from `count` pairs of times and ``z``, ``(T, places, terms)``.

    A unit is a run; several, if there are many; or a slab of the box, if there are few.
    """
    slabs, width = -(-FEWEST_UNITS // count), features.size + fields
    total = np.zeros((min(count * slabs, MOST_UNITS), width, width))
    for run, (t, z) in enumerate(runs):
        change, integral = windows(t)
        for slab, part in enumerate(np.array_split(z, slabs, axis=1)):
            step = 1 + ROWS // len(t)
            for piece in (part[:, k : k + step] for k in range(0, part.shape[1], step)):
                Phi = (integral @ features(piece).reshape(len(t), -1)).reshape(-1, features.size)
                y = (change @ piece[..., :fields].reshape(len(t), -1)).reshape(-1, fields)
                both = np.hstack([Phi, y])
                total[(run * slabs + slab) % len(total)] += both.T @ both
    return total


def solve(total: np.ndarray, features: LawFeatures, amplitudes: Sequence[float]) -> np.ndarray:
    """Posterior mean weights, ``(size, p)``, given summed `moments` and the GP's variance for each field."""
    size, total, weights = features.size, total / total[0, 0], []
    for cross, amplitude in zip(total[size:, :size], amplitudes, strict=True):
        sums = SufficientStatistics(total[None, :size, :size], cross[None, None], np.zeros(1), np.zeros(1))
        prior = WeightPrior.of(np.where(np.arange(size) < features.linear, FLAT, amplitude))
        weights.append(WeightPosterior(sums, prior, np.ones(1)).mean()[0, 0])
    return np.transpose(weights)


def left_out(units: np.ndarray, features: LawFeatures, amplitudes: Sequence[float]) -> np.ndarray:
    """The weights without each unit, ``(units, size, p)``."""
    return np.array([solve(rest, features, amplitudes) for rest in units.sum(axis=0) - units])


def best_amplitudes(units: np.ndarray, features: LawFeatures) -> list[float]:
    """For each field, the GP's variance that best predicts each unit from the others."""
    size, fields = features.size, units.shape[1] - features.size
    if features.kernel is None:
        return [0.0] * fields
    weights = np.array([left_out(units, features, [amplitude] * fields) for amplitude in AMPLITUDES])
    errors = (weights * (units[:, :size, :size] @ weights - 2 * units[:, :size, size:])).sum(axis=(1, 2))
    return AMPLITUDES[errors.argmin(axis=0)].tolist()
