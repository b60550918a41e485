"""Outputs that smooth shared latent functions, each by its own amount."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_mogp.cov.components import Components
from pymc_mogp.cov.stacked import require


class Convolved(Components):
    r"""Gaussian smoothing of ``Q`` shared latent functions (Álvarez and Lawrence 2011).

    Output ``i`` blurs latent function ``q`` with a Gaussian of standard deviation ``ls[i, q]``. With
    :math:`v_{ij} = \ell_i^2 + \ell_j^2 + \lambda^2`, each component contributes

    .. math:: W_i W_j \prod_c (v_{ii} v_{jj} / v_{ij}^2)^{1/4} \exp(-\tau_c^2 / 2 v_{ij}).

    Parameters
    ----------
    input_dim : int
        Columns of the stacked inputs, the index included.
    W : tensor_like, (p, Q) or (p,)
        Signed standard deviation of each component in each output.
    ls : tensor_like, (p, Q, d)
        Width of the smoothing. Axes left off the end, or of size 1, are shared.
    latent_ls : tensor_like, (Q, d)
        ExpQuad length scale of each latent function, shared likewise. The default, 0, is white noise.
    active_dims : sequence of int, optional
        The input columns to read, then the index column.
    """

    def __init__(self, input_dim: int, W: Any, ls: Any, latent_ls: Any = 0.0, active_dims: Sequence[int] | None = None):
        super().__init__(input_dim, W, active_dims)
        self.ls = self._parameter("ls", ls)
        self.latent_ls = self._parameter("latent_ls", latent_ls, ["components", "columns"])
        require(ls, lambda value: value >= 0, "`ls` must not be negative")
        require(latent_ls, lambda value: value >= 0, "`latent_ls` must not be negative")
        if isinstance(latent_ls, int | float) and latent_ls == 0:
            require(ls, lambda value: value > 0, "`ls` must be positive when `latent_ls` is 0")

    def between(self, lags: list[TensorVariable], pair: TensorVariable) -> TensorVariable:
        height, squared_ls = self._envelope(2 * self.ls**2 + self.latent_ls**2)
        decay = -0.5 / squared_ls
        return sum(
            self._lookup(height, pair, q)
            * pt.exp(sum(self._lookup(decay, pair, q, c) * lag**2 for c, lag in enumerate(lags)))
            for q in range(self.num_components)
        )
