"""Sums of products of features and targets over rows, in bounded memory. Sums over parts of the data add up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pymc_mogp.solvers.lowrank.basis import Basis, Sines
from pymc_mogp.solvers.lowrank.regression import Sums


class Totals(NamedTuple):
    """Weighted sums over each output's rows, of ``M`` features and ``T`` targets."""

    gram: Any
    """``(p, M, M)``, or ``(1, M, M)`` if the outputs share it."""
    cross: Any
    """``(p, T, M)``."""
    squares: Any
    """``(p, T, T)``."""
    count: Any
    """``(p,)``."""
    log_weight: Any
    """The sum of the logarithms of the weights, ``(p,)``."""

    def sums(self, mixture: Any) -> Sums:
        """Return the sums for the values ``targets @ mixture[o]``. Arrays and tensors both do."""
        squares = (mixture[:, :, None] * self.squares * mixture[:, None, :]).sum(axis=(1, 2))
        return Sums(self.gram, (mixture[:, :, None] * self.cross).sum(axis=1)[None], squares, self.count)


@dataclass(frozen=True)
class Reducer:
    """Sums over the `size` features that `features` makes of an array of rows."""

    features: Callable[[np.ndarray], np.ndarray]
    size: int

    @property
    def chunk(self) -> int:
        """The rows to take at once."""
        return max(2**19 // self.size, 512)

    def length(self, targets: int) -> int:
        """Return the length of one output's packed sums."""
        return self._moments + targets * (self.size + targets) + 2

    def pack(self, X: np.ndarray, output: np.ndarray, weight: np.ndarray, targets: np.ndarray, p: int) -> np.ndarray:
        """Return the sums over the rows of `X` and `targets`, ``(N, T)``, as an array ``(p, length)``."""
        packed = np.zeros((p, self.length(targets.shape[1])))
        for o, total in enumerate(packed):
            own = np.flatnonzero(output == o)
            for rows in (own[start : start + self.chunk] for start in range(0, len(own), self.chunk)):
                w, values = weight[rows], targets[rows].T
                weighted = values * w
                parts = *self._products(X[rows], w, weighted), weighted @ values.T, len(rows), np.log(w).sum()
                total += np.concatenate(parts, axis=None)
        return packed

    def unpack(self, packed: np.ndarray, targets: int) -> Totals:
        """Return the `Totals` that `pack` made."""
        bounds, p = np.cumsum([self._moments, targets * self.size, targets**2, 1]), len(packed)
        moments, cross, squares, count, log_weight = (part.copy() for part in np.split(packed, bounds, axis=1))
        shared = np.abs(moments - moments[0]).max() <= 1e-13 * np.abs(moments).max()
        gram = np.array([self._gram(part) for part in moments[: 1 if shared else p]])
        return Totals(
            gram, cross.reshape(p, targets, -1), squares.reshape(p, targets, -1), count[:, 0], log_weight[:, 0]
        )

    @property
    def _moments(self) -> int:
        return self.size**2

    def _products(self, X: np.ndarray, weight: np.ndarray, weighted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = self.features(X)
        cross = weighted @ features
        features *= np.sqrt(weight)[:, None]
        return features.T @ features, cross

    def _gram(self, moments: np.ndarray) -> np.ndarray:
        return moments.reshape(self.size, self.size)


@dataclass(frozen=True)
class _SineReducer(Reducer):
    """``2 sin jθ sin kθ = cos (j − k)θ − cos (j + k)θ``, so ``2ᵈM`` sums of cosines give all ``M²`` products."""

    axes: Sequence[Sines]

    @property
    def chunk(self) -> int:
        sizes = [2 * axis.size + 1 for axis in self.axes]
        return max(2**16 // max(*sizes, prod(sizes[:-1])), 256)

    @property
    def _moments(self) -> int:
        return prod(2 * axis.size + 1 for axis in self.axes)

    def _products(self, X: np.ndarray, weight: np.ndarray, weighted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        waves = [_powers(np.exp(1j * a.frequencies[0] * (X[:, a.column] - a.low)), 2 * a.size) for a in self.axes]
        sines = [wave.imag[1 : axis.size + 1] for wave, axis in zip(waves, self.axes, strict=True)]
        amplitude = prod(np.sqrt(2 / (axis.high - axis.low)) for axis in self.axes)
        return _contract(weight[None], [wave.real for wave in waves]), amplitude * _contract(weighted, sines)

    def _gram(self, moments: np.ndarray) -> np.ndarray:
        gram, d = moments.reshape([2 * axis.size + 1 for axis in self.axes]), len(self.axes)
        for k, axis in enumerate(self.axes):
            j = np.arange(1, axis.size + 1)
            gram = (gram.take(abs(j[:, None] - j), 2 * k) - gram.take(j[:, None] + j, 2 * k)) / (axis.high - axis.low)
        return gram.transpose(*range(0, 2 * d, 2), *range(1, 2 * d, 2)).reshape(self.size, self.size)


def _powers(z: np.ndarray, highest: int) -> np.ndarray:
    """Return ``z⁰`` to ``z^highest``, one a row."""
    powers, known = np.empty((highest + 1, len(z)), complex), 1
    powers[0] = 1.0
    while known <= highest:
        more = min(known, highest + 1 - known)
        np.multiply(powers[:more], z, out=powers[known : known + more])
        z, known = z * z, known + more
    return powers


def _contract(first: np.ndarray, tables: Sequence[np.ndarray]) -> np.ndarray:
    """Return ``Σ_n first[t, n] Π_k tables[k][j_k, n]``, flat in ``t, j_1, j_2, …``."""
    for table in tables[:-1]:
        first = (first[:, None] * table).reshape(-1, first.shape[1])
    return first @ np.ascontiguousarray(tables[-1]).T


class Bases(NamedTuple):
    """Several bases, side by side."""

    bases: Sequence[Basis]

    def __call__(self, X: Any, xp: Any = np) -> Any:
        parts = [basis.features(X, xp=xp) for basis in self.bases]
        return parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=1)

    def reducer(self) -> Reducer:
        """Return the fastest way to sum over these features."""
        size, axes = sum(basis.size for basis in self.bases), self.bases[0].axes
        sines = [axis for axis in axes if isinstance(axis, Sines)]
        if len(self.bases) == 1 and 0 < len(sines) == len(axes):
            return _SineReducer(self, size, sines)
        return Reducer(self, size)
