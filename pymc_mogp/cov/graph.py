"""A covariance among outputs that are the nodes of a network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.gp.cov import Coregion
from pytensor.tensor import TensorVariable
from scipy import sparse
from scipy.sparse.csgraph import laplacian

from pymc_mogp.cov.stacked import checked_index, require
from pymc_mogp.data.arrays import as_float, as_numbers
from pymc_mogp.data.labels import by_name


class Graph(Coregion):
    r"""The graph Matérn covariance (Borovitskiy et al. 2021): a `Coregion` whose ``B`` has two parameters.

    .. math:: B \propto (2\nu / \ell^2 + L)^{-\nu},

    with ``L`` the graph Laplacian, scaled so that the variances average 1.

    Parameters
    ----------
    adjacency : array_like or sparse matrix, (p, p)
        Fixed, symmetric, non-negative edge weights. The diagonal is ignored. Given as `B`, the graph of a
        DataFrame is matched to the outputs by its index.
    nu : scalar tensor_like
        Smoothness. ``np.inf`` gives the diffusion kernel ``exp(−ls² L / 2)``.
    ls : scalar tensor_like
        Length scale, in edges of weight 1.
    input_dim : int
        Columns of the stacked inputs, the index included.
    active_dims : sequence of int, optional
        The index column; the last by default.

    Examples
    --------
    >>> gp = ICM(pm.gp.cov.Matern32(1, 1.0), 3, B=cov.Graph([[0, 1, 0], [1, 0, 1], [0, 1, 0]], nu=1.5, ls=2.0))
    """

    def __init__(self, adjacency: Any, nu: Any, ls: Any, input_dim: int = 2, active_dims: Sequence[int] | None = None):
        self.nodes = tuple(adjacency.index) if isinstance(adjacency, pd.DataFrame) else None
        if self.nodes and set(self.nodes) == set(adjacency.columns):
            adjacency = by_name(adjacency, {1: self.nodes}, "adjacency")
        eigenvalues, eigenvectors = np.linalg.eigh(laplacian(read_adjacency(adjacency)))
        # One zero per connected part; rounding there would be magnified by a long length scale.
        eigenvalues[eigenvalues < len(eigenvalues) * np.finfo(float).eps * eigenvalues[-1]] = 0.0
        for name, value in {"nu": nu, "ls": ls}.items():
            require(value, lambda number: number > 0, f"`{name}` must be positive")
            if as_float(value).ndim:
                raise ValueError(f"`{name}` must be a scalar.")
        require(ls, np.isfinite, "`ls` must be finite")
        self.nu, self.ls, self.num_outputs = as_float(nu), as_float(ls), len(eigenvalues)
        decay = self.ls**2 * eigenvalues / 2
        diffusion = isinstance(nu, float) and np.isinf(nu)
        spectrum = pt.exp(-decay if diffusion else -self.nu * pt.log1p(decay / self.nu))
        B = pt.dot(spectrum / spectrum.mean() * eigenvectors, eigenvectors.T)
        columns = [input_dim - 1] if active_dims is None else active_dims
        super().__init__(input_dim, B=(B + B.T) / 2, active_dims=columns)

    def _slice(self, X: Any, Xs: Any = None) -> tuple[TensorVariable, TensorVariable | None]:
        def index(rows: Any) -> TensorVariable:
            return checked_index(rows, int(self.active_dims[0]), self.num_outputs)[:, None]

        return index(X), None if Xs is None else index(Xs)


def read_adjacency(adjacency: Any) -> np.ndarray:
    weights = as_numbers(adjacency.toarray() if sparse.issparse(adjacency) else adjacency, "adjacency")
    if weights.ndim != 2 or weights.shape[0] != weights.shape[1] or not weights.size:
        raise ValueError(f"`adjacency` must be a square matrix, not of shape {weights.shape}.")
    require(weights, lambda w: np.isfinite(w) & (w >= 0), "`adjacency` must be finite and non-negative")
    if len(uneven := np.argwhere(~np.isclose(weights, weights.T, rtol=1e-8, atol=0))):
        i, j = uneven[0]
        raise ValueError(
            f"`adjacency` must be symmetric, but [{i}, {j}] is {weights[i, j]:g} and [{j}, {i}] is "
            f"{weights[j, i]:g}. For a directed graph, pass A + A.T."
        )
    return weights
