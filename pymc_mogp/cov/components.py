"""The base of the kernels that sum components with a Gaussian envelope."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_mogp.backends.evaluate import shape_of
from pymc_mogp.cov.stacked import Stacked, require
from pymc_mogp.data.arrays import as_float


class Components(Stacked):
    """A sum of ``Q`` components, in which output ``i`` has the standard deviation ``|W[i, q]|``.

    Quantities that belong to a pair of outputs are held in small tables, ``(p, p, Q)`` or ``(p, p, Q, d)``,
    so that each pair of rows costs a few look-ups and one exponential a component.
    """

    def __init__(self, input_dim: int, W: Any, active_dims: Sequence[int] | None):
        weights = as_float(W)
        if weights.ndim not in (1, 2):
            raise ValueError(f"`W` must have shape (outputs,) or (outputs, components), not {shape_of(weights)}.")
        p, self.num_components = (*shape_of(weights), 1)[:2]
        super().__init__(input_dim, p, active_dims)
        self.axes = {"outputs": p, "components": self.num_components, "columns": self.n_dims - 1}
        self.W = self._parameter("W", W, ["outputs", "components"])

    def _parameter(self, name: str, value: Any, axes: Sequence[str] = ()) -> TensorVariable:
        """`value` spread over `axes` (all three by default); missing last axes and size 1 are shared."""
        axes = axes or list(self.axes)
        tensor, sizes = as_float(value), tuple(self.axes[axis] for axis in axes)
        shape = shape_of(tensor)
        if len(shape) > len(sizes) or any(got not in (1, n) for got, n in zip(shape, sizes, strict=False)):
            raise ValueError(
                f"`{name}` has shape {shape}, but its axes are ({', '.join(axes)}) = {sizes}. "
                "Axes may be left off the end, or have size 1, to share a value."
            )
        require(value, np.isfinite, f"`{name}` must be finite")
        return pt.broadcast_to(tensor.reshape(shape + (1,) * (len(sizes) - len(shape))), sizes)

    def _envelope(self, squared_ls: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """Height ``(p, p, Q)`` and squared length scale ``(p, p, Q, d)`` of each pair's Gaussian envelope."""
        left, right = squared_ls[:, None], squared_ls[None, :]
        joint = (left + right) / 2
        # Two unit-norm Gaussians overlap by √(geometric / arithmetic mean of their variances).
        overlap = pt.exp(pt.sum((pt.log(left) + pt.log(right)) / 4 - pt.log(joint) / 2, axis=-1))
        return self.W[:, None] * self.W[None, :] * overlap, joint

    @staticmethod
    def _lookup(table: TensorVariable, pair: TensorVariable, *position: int) -> TensorVariable:
        """``table[i, j, *position]`` for each pair of rows."""
        return table[(slice(None), slice(None), *position)].ravel()[pair]
