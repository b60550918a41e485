"""The kernel of things that are shared within a group."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pymc.gp.cov import Stationary
from pytensor.tensor import TensorVariable

from pymc_mogp.backends.interpret import Tensor
from pymc_mogp.data.arrays import as_float

_APART = 1e-90  # distances are never quite zero, so that they have derivatives


class SameGroup(Stationary):
    """1 where the active columns are exactly equal, and else 0.

    On a column of batches it is an effect that each batch shares. On all input columns it is the nugget of kriging.

    Examples
    --------
    >>> cov.SameGroup(2, active_dims=[1])(np.array([[0.0, 7], [1, 7], [1, 8]])).eval()[0]
    array([1., 1., 0.])
    """

    def __init__(self, input_dim: int, active_dims: Sequence[int] | None = None) -> None:
        super().__init__(input_dim, ls=1.0, active_dims=active_dims)

    def euclidean_dist(self, X: Tensor, Xs: Tensor) -> TensorVariable:
        return abs(as_float(X)[:, None] - as_float(X if Xs is None else Xs)[None]).max(axis=-1)

    def full(self, X: Tensor, Xs: Tensor = None) -> TensorVariable:
        return self.full_from_distance(self.euclidean_dist(*self._slice(X, Xs)))

    def full_from_distance(self, dist: Tensor, squared: bool = False) -> TensorVariable:
        return pt.lt(dist, pt.constant(_APART ** (1 + squared), dtype="float64")).astype("float64")
