"""The prior of length scales that keep their order.

Two terms that swap their scales are nearly the same model, at another peak. Chains cross between such peaks too rarely
to converge, so `fit` finds the highest, and its prior admits only the order that the scales have there.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable


class KeepOrder(Transform):
    """Length scales, ``(Q, d)``. Along input ``j`` those of the terms ``order[:, j]`` rise, and any later are free."""

    name = "order"

    def __init__(self, order: np.ndarray, terms: int) -> None:
        count = len(order)
        rows, self.columns = np.meshgrid(np.arange(terms), np.arange(order.shape[1]), indexing="ij")
        self.order = np.vstack([order, rows[count:]])
        self.is_gap = (rows > 0) & (rows < count)
        self.accumulate = np.eye(terms)
        self.accumulate[:count, :count] = np.tri(count)

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        steps = pt.dot(np.linalg.inv(self.accumulate), pt.log(value)[self.order, self.columns])
        gaps = pt.maximum(steps, 1e-3)
        return pt.switch(self.is_gap, gaps + pt.log1mexp(-gaps), steps)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.exp(self._logs(value))[self.order.argsort(axis=0), self.columns]

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return self._logs(value) - self.is_gap * pt.softplus(-value)

    def _logs(self, value: Variable) -> Variable:
        return pt.dot(self.accumulate, pt.switch(self.is_gap, pt.softplus(value), value))


def ordered_log_normal(name: str, mean: np.ndarray, sd: np.ndarray, order: np.ndarray, dims: tuple) -> Variable:
    """Add log-normal variables, ``(Q, d)``, cut off where they leave `order`. The density is not normalised anew."""
    ranked = order, np.arange(order.shape[1])

    def logp(value: Variable) -> Variable:
        rising = value[ranked][1:] >= value[ranked][:-1]
        return pt.switch(rising.all(), pm.logp(pm.LogNormal.dist(mean, sd), value), -np.inf)

    def random(rng: np.random.Generator, size: tuple) -> np.ndarray:
        logs, left = np.zeros(size), np.ones((*size[:-2], 1, size[-1]), bool)
        while left.any():
            logs = np.where(left, rng.normal(mean, sd, size), logs)
            left = (np.diff(logs[..., *ranked], axis=-2) < 0).any(axis=-2, keepdims=True)
        return np.exp(logs)

    centre = mean.copy()
    centre[ranked] = np.sort(mean[: len(order)], axis=0)
    return pm.CustomDist(
        name,
        logp=logp,
        random=random,
        support_point=lambda *_: pt.constant(np.exp(centre)),
        default_transform=KeepOrder(order, len(mean)),
        shape=mean.shape,
        dims=dims,
    )
