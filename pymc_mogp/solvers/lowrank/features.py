"""What the low-rank solver needs of a kind of features: their prior, and sums over them in bounded memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.backends.interpret import Tensor
from pymc_mogp.cov.structure import GPStructure, Selection
from pymc_mogp.data.points import Points
from pymc_mogp.solvers.lowrank.regression import PullBack, SufficientStatistics, WeightPrior


class Totals(NamedTuple):
    """Weighted sums over each output's rows, of ``M`` features and ``T`` targets."""

    gram: Tensor
    """``(p, M, M)``, or ``(1, M, M)`` if the outputs share it."""
    cross: Tensor
    """``(p, T, M)``."""
    squares: Tensor
    """``(p, T, T)``."""
    count: Tensor
    """``(p,)``."""
    log_weight: Tensor
    """The sum of the logarithms of the weights, ``(p,)``."""

    def sums(self, mixture: Tensor) -> SufficientStatistics:
        """Return the sums for the new targets that `mixture`, ``(p, T′, T)``, makes. Arrays and tensors both do."""
        half = (mixture[..., None] * self.squares[:, None]).sum(axis=2)
        squares = (half[:, :, None] * mixture[:, None]).sum(axis=3)
        cross = (mixture[..., None] * self.cross[:, None]).sum(axis=2)
        return SufficientStatistics(self.gram, cross.transpose(1, 0, 2), squares, self.count)


@dataclass(frozen=True, eq=False)
class Reducer:
    """Works with the `size` features that `features` makes of an array of rows.

    A *table* holds the features of some rows, and *moments* the products of pairs of them. Here both are plain
    matrices; a subclass may know a shorter form.
    """

    features: Callable[[np.ndarray], np.ndarray]
    size: int

    @property
    def chunk(self) -> int:
        """The rows to take at once."""
        return max(2**19 // self.size, 512)

    @property
    def moments(self) -> int:
        """The number of moments."""
        return self.size**2

    def table(self, X: np.ndarray) -> Tensor:
        """Return the table of the rows `X`. Indexing it picks rows."""
        return self.features(X)

    def products(self, table: Tensor, weight: np.ndarray, weighted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the moments of ``Φᵀ diag(weight) Φ``, and ``weighted @ Φ``."""
        scaled = table * np.sqrt(weight)[:, None]
        return scaled.T @ scaled, weighted @ table

    def gram(self, moments: np.ndarray) -> np.ndarray:
        """Return the ``(M, M)`` matrix that `moments` stand for."""
        return moments.reshape(self.size, self.size)

    def fold(self, matrix: np.ndarray) -> np.ndarray:
        """Prepare an ``(M, M)`` matrix for `quadratic`. Plain features also take a diagonal."""
        return matrix

    def linear(self, table: Tensor, weights: np.ndarray) -> np.ndarray:
        """Return ``Φ @ weights.T``."""
        return table @ weights.T

    def quadratic(self, table: Tensor, folded: np.ndarray) -> np.ndarray:
        """Return the diagonal of ``Φ @ matrix @ Φᵀ``."""
        return np.einsum("ij,ij->i", times(table, folded), table)

    def by_output(self, output: np.ndarray, p: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each output with a chunk of its rows, until all are done."""
        for o in range(p):
            own = np.flatnonzero(output == o)
            yield from ((o, own[start : start + self.chunk]) for start in range(0, len(own), self.chunk))

    def length(self, targets: int) -> int:
        """Return the length of one output's packed sums."""
        return self.moments + targets * (self.size + targets) + 2

    def pack(self, X: np.ndarray, output: np.ndarray, weight: np.ndarray, targets: np.ndarray, p: int) -> np.ndarray:
        """Return the sums over the rows of `X` and `targets`, ``(N, T)``, as ``(p, length)``. Such arrays add up."""
        packed = np.zeros((p, self.length(targets.shape[1])))
        for o, rows in self.by_output(output, p):
            w, values = weight[rows], targets.take(rows, axis=0).T
            weighted = np.multiply(values, w, order="C")
            table = self.table(X.take(rows, axis=0))
            parts = *self.products(table, w, weighted), weighted @ values.T, len(rows), np.log(w).sum()
            packed[o] += np.concatenate(parts, axis=None)
        return packed

    def unpack(self, packed: np.ndarray, targets: int, share: bool = True) -> Totals:
        """Return the `Totals` that `pack` made. Outputs with the same Gram matrix `share` it."""
        bounds = np.cumsum([self.moments, targets * self.size, targets**2, 1])
        p = len(packed)
        moments, cross, squares, count, log_weight = (part.copy() for part in np.split(packed, bounds, axis=1))
        shared = share and np.abs(moments - moments[0]).max() <= 1e-13 * np.abs(moments).max()
        gram = np.array([self.gram(part) for part in moments[: 1 if shared else p]])
        shape = (p, targets, -1)
        return Totals(gram, cross.reshape(shape), squares.reshape(shape), count[:, 0], log_weight[:, 0])

    def sums(
        self, X: np.ndarray, output: np.ndarray, weight: np.ndarray, targets: np.ndarray, p: int, share: bool = True
    ) -> SufficientStatistics:
        """Return the sums for the `targets`, ``(N, T)``, of `p` outputs."""
        totals = self.unpack(self.pack(X, output, weight, targets, p), targets.shape[1], share)
        return SufficientStatistics(totals.gram, totals.cross.transpose(1, 0, 2).copy(), totals.squares, totals.count)

    def differentiable_sums(
        self, X: np.ndarray, output: np.ndarray, weight: np.ndarray, targets: np.ndarray, p: int, in_weights: bool
    ) -> tuple[SufficientStatistics, PullBack]:
        """Return `sums` and their pull-back, which is a second pass. Neither keeps the features."""

        def pull_back(dgram: np.ndarray, dcross: np.ndarray, dsquares: np.ndarray) -> tuple[np.ndarray, ...]:
            dresidual, dweight = np.empty(len(X)), np.zeros(len(X))
            folded = [self.fold(matrix) for matrix in dgram] if in_weights else []
            for o, rows in self.by_output(output, p):
                table, own = self.table(X.take(rows, axis=0)), targets.take(rows, axis=0)
                pull = own @ dsquares[o]
                through = self.linear(table, dcross[:, o] if in_weights else dcross[:1, o])
                dresidual[rows] = weight[rows] * (through[:, 0] + 2 * pull[:, 0])
                if in_weights:
                    dweight[rows] = self.quadratic(table, folded[o]) + np.einsum("it,it->i", own, through + pull)
            return dresidual, dweight, np.zeros((0, 0)), np.zeros((0, 0))

        return self.sums(X, output, weight, targets, p, share=not in_weights), pull_back


def times(Phi: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return ``Phi @ matrix``, where a vector stands for a diagonal matrix."""
    return Phi @ matrix if matrix.ndim == 2 else Phi * matrix


class Features(ABC):
    """``f(x, o) ≈ Σ_j φ_j(x) w[o, j]``, for the groups of `structure`."""

    structure: GPStructure
    size: int
    """``M``."""
    spans: Sequence[np.ndarray]
    """For each spectrum of `prior`, the features at which it is not zero."""
    per_row: bool = False
    """The features read the output index, and all outputs share one set of weights."""
    remainder: bool = False
    """The prior stays exact, and what the features leave of it counts against them, as in Titsias's bound."""
    reducer: Reducer | None = None
    """The way to sum over the features, if they do not depend on the hyperparameters."""

    @property
    def channels(self) -> int:
        """The number of weights that a feature has."""
        return 1 if self.per_row else self.structure.outputs

    def monomials(self, points: Points) -> np.ndarray:
        """Return the linear terms' targets at `points`. With one channel for all outputs, they are the whole design."""
        linear = self.structure.linear
        return linear.design(points).toarray() if self.per_row else linear.at_points(points)

    @abstractmethod
    def describe(self) -> str:
        """Name the features."""

    @abstractmethod
    def prior(self, components: Selection | None = None) -> WeightPrior:
        """Return, as graphs, the prior of the weights that `components` have; by default of all."""

    @abstractmethod
    def graph(self, X: Variable) -> tuple[Variable, Tensor]:
        """Return raw features at `X`, ``(n, M)``, and the covariance that whitens them, or an empty matrix."""

    @abstractmethod
    def reducer_at(self, hyper: Hyperparameters, components: Selection | None = None) -> Reducer:
        """Return the features through which `components` read their weights, at one value of the hyperparameters."""

    def prior_at(self, hyper: Hyperparameters, components: Selection | None = None) -> WeightPrior:
        """Evaluate `prior`."""
        return WeightPrior(*hyper(self._prior, components))

    def require(self, X: np.ndarray, name: str) -> None:  # noqa: B027
        """Raise if the features do not reach the inputs `X`."""

    def _prior(self, components: Selection | None) -> list[Variable]:
        return list(self.prior(components))
