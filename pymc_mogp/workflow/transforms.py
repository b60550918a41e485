"""The scales on which `fit` has NUTS move."""

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import LogExpM1
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable


class Softplus(LogExpM1):
    """A map to positive values that is logarithmic below `knee` and linear above it.

    Where the data cannot tell the noise from zero, its logarithm has a long tail that ends at a wall, and NUTS
    mixes slowly. On this scale the posterior is close to normal.
    """

    name = "softplus"

    def __init__(self, knee: np.ndarray) -> None:
        self.knee = knee

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return super().forward(value / self.knee)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return self.knee * super().backward(value)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return np.log(self.knee) + super().log_jac_det(value)


class KeepOrder(Transform):
    """Length scales, ``(Q, d)``, of which the first `count` keep the order of `start` along each input.

    Two terms that swap their scales are nearly the same model, in another mode. Chains cross between such modes
    too rarely to converge.
    """

    name = "order"

    def __init__(self, start: np.ndarray, count: int) -> None:
        rows, self.columns = np.meshgrid(*map(np.arange, start.shape), indexing="ij")
        self.order = np.vstack([start[:count].argsort(axis=0), rows[count:]])
        self.is_gap = (rows > 0) & (rows < count)
        self.accumulate = np.eye(len(start))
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
