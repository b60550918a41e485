"""The scales on which an output can be modelled, and the way back to its own."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, roots_hermitenorm

type Array = np.ndarray
type Map = Callable[[Array], Array]

_NODES = 64


class Transform(NamedTuple):
    """A rising map from an output's values ``y`` to the model's ``z``."""

    forward: Map
    inverse: Map
    stretch: Map
    """``dy/dz``, given ``z``."""
    admits: Map
    domain: str
    moments: Callable[[Array, Array], tuple[Array, Array]]
    """The mean and the variance of ``y``, given those of a normal ``z``."""


def _log_normal(mean: Array, variance: Array) -> tuple[Array, Array]:
    first = np.exp(mean + variance / 2)
    return first, np.expm1(variance) * first**2


def _squared(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The moments of ``max(z, 0)²``."""
    sd = np.sqrt(variance) + 1e-150
    ratio = np.clip(mean / sd, -40, 40)
    above, edge = ndtr(ratio), sd * np.exp(-(ratio**2) / 2) / np.sqrt(2 * np.pi)
    first = (mean**2 + variance) * above + mean * edge
    second = (mean**4 + 6 * mean**2 * variance + 3 * variance**2) * above + mean * (mean**2 + 5 * variance) * edge
    return first, np.maximum(second - first**2, 0.0)


def _logit_normal(mean: Array, variance: Array) -> tuple[Array, Array]:
    """By Gauss-Hermite quadrature, about the median."""
    nodes, weights = roots_hermitenorm(_NODES)
    median, sd, first, second = expit(mean), np.sqrt(variance), 0 * mean, 0 * mean
    for node, weight in zip(nodes, weights / weights.sum(), strict=True):
        step = expit(mean + node * sd) - median
        first, second = first + weight * step, second + weight * step**2
    return median + first, np.maximum(second - first**2, 0.0)


TRANSFORMS: dict[str | None, Transform] = {
    None: Transform(np.asarray, np.asarray, np.ones_like, np.isfinite, "finite values", lambda m, v: (m, v)),
    "log": Transform(np.log, np.exp, np.exp, lambda y: y > 0, "positive values", _log_normal),
    "sqrt": Transform(
        np.sqrt, lambda z: np.maximum(z, 0) ** 2, lambda z: 2 * z, lambda y: y >= 0, "values of 0 or more", _squared
    ),
    "logit": Transform(
        logit,
        expit,
        lambda z: expit(z) * expit(-z),
        lambda y: (y > 0) & (y < 1),
        "values strictly between 0 and 1",
        _logit_normal,
    ),
}


def by_output(names: Sequence[str | None], part: str, output: Array, values: Array) -> Array:
    """Apply to each of `values` that `part` of its output's transform. `output` goes with their last axis."""
    result = np.empty(values.shape)
    for name in set(names):
        own = np.array([other == name for other in names])[output.astype(int)]
        result[..., own] = getattr(TRANSFORMS[name], part)(values[..., own])
    return result
