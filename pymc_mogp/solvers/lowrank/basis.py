"""Orthonormal bases of sines, and sums over them in ``O(M)`` a row.

In such a basis a stationary kernel's weights have its spectral density as their variance (Solin and Särkkä 2020,
"Hilbert space methods for reduced-rank Gaussian process regression").
``2 sin jθ sin kθ = cos (j − k)θ − cos (j + k)θ``, so in ``d`` columns ``2ᵈM`` cosines give all ``M²`` products.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from types import ModuleType
from typing import NamedTuple

import numpy as np
from pytensor.graph import Variable
from scipy import sparse

from pymc_mogp.backends.interpret import Tensor
from pymc_mogp.solvers.lowrank.features import Reducer


class Sines(NamedTuple):
    """The first `size` sines along `column` that vanish at `low` and `high`."""

    column: int
    low: float
    high: float
    size: int

    @property
    def frequencies(self) -> np.ndarray:
        """Angular frequencies, ``(size,)``."""
        return np.arange(1, self.size + 1) * (np.pi / (self.high - self.low))

    def values(self, x: Tensor, order: int, xp: ModuleType) -> Tensor:
        """Return the derivatives of the given `order` at `x`, ``(n, size)``."""
        omega = self.frequencies
        amplitude = omega**order * np.sqrt(2 / (self.high - self.low))
        return amplitude * xp.sin((x - self.low)[:, None] * omega + np.float64(order * np.pi / 2))


class Fourier(NamedTuple):
    """A constant, then a sine and a cosine for each of `harmonics`, along `column`. `period` may be a tensor."""

    column: int
    period: Tensor
    harmonics: int
    origin: float = 0.0

    @property
    def size(self) -> int:
        """The number of functions."""
        return 2 * self.harmonics + 1

    @property
    def numbers(self) -> np.ndarray:
        """Each function's harmonic, ``(size,)``."""
        return (np.arange(self.size) + 1) // 2

    @property
    def frequencies(self) -> Tensor:
        """Angular frequencies, ``(size,)``."""
        return 2 * np.pi * self.numbers / self.period

    def values(self, x: Tensor, order: int, xp: ModuleType) -> Tensor:
        """Return the derivatives of the given `order` at `x`, ``(n, size)``."""
        omega, phase = self.frequencies, (order + 1 - np.arange(self.size) % 2) * np.pi / 2
        amplitude = xp.sqrt(np.where(self.numbers, 2.0, 1.0) / self.period) * (omega**order if order else 1.0)
        return amplitude * xp.sin((x - self.origin)[:, None] * omega + phase)


def combinations(values: Sequence[np.ndarray]) -> np.ndarray:
    """Return every choice of one entry from each of `values`, ``(choices, len(values))``; the last varies fastest."""
    return np.reshape(np.meshgrid(*values, indexing="ij"), (len(values), prod(map(len, values)))).T


def row_products[T: (np.ndarray, Variable)](factors: Sequence[T]) -> T:
    """Return every product of one column from each of `factors`, which have the same rows. The last varies fastest."""
    result = factors[0]
    for factor in factors[1:]:
        result = (result[:, :, None] * factor[:, None, :]).reshape((factor.shape[0], result.shape[1] * factor.shape[1]))
    return result


class Basis(NamedTuple):
    """Every product of one function from each of `axes`. With no axes it is the constant 1."""

    axes: Sequence[Sines | Fourier]

    @property
    def size(self) -> int:
        """``M``."""
        return prod(axis.size for axis in self.axes)

    @property
    def frequencies(self) -> np.ndarray:
        """Each function's angular frequency along each axis, ``(M, axes)``."""
        return combinations([axis.frequencies for axis in self.axes])

    def features(self, X: Tensor, derivative: Sequence[int] = (), xp: ModuleType = np) -> Tensor:
        """Return the functions at `X`, ``(n, M)``, differentiated ``derivative[k]`` times along axis ``k``.

        With ``xp=pytensor.tensor`` the result is a graph.
        """
        orders = derivative if len(derivative) else [0] * len(self.axes)
        factors = [axis.values(X[:, axis.column], order, xp) for axis, order in zip(self.axes, orders, strict=True)]
        return row_products(factors or [xp.ones_like(X[:, :1])])


@dataclass(frozen=True, eq=False)
class _Waves:
    """For each axis, ``cos kθ`` from ``k = 0`` to ``2m`` and ``sin kθ`` from 1 to ``m``, one row a ``k``."""

    cosines: list[np.ndarray]
    sines: list[np.ndarray]

    def __getitem__(self, rows: np.ndarray) -> _Waves:
        if len(rows) == self.sines[0].shape[1] and (np.diff(rows) == 1).all():
            return self
        return _Waves(*([table.take(rows, axis=1) for table in tables] for tables in (self.cosines, self.sines)))


@dataclass(frozen=True, eq=False)
class _Cosines(Reducer):
    axes: Sequence[Sines]

    @property
    def chunk(self) -> int:
        return max(2**16 // max(*self._lengths, prod(self._lengths[:-1])), 256)

    @property
    def moments(self) -> int:
        return prod(self._lengths)

    def table(self, X: np.ndarray) -> _Waves:
        waves = [_powers(np.exp(1j * a.frequencies[0] * (X[:, a.column] - a.low)), 2 * a.size) for a in self.axes]
        sines = [
            wave.imag[1 : a.size + 1] * np.sqrt(2 / (a.high - a.low)) for wave, a in zip(waves, self.axes, strict=True)
        ]
        return _Waves([wave.real.copy() for wave in waves], sines)

    def products(self, table: _Waves, weight: np.ndarray, weighted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _contract(weight[None], table.cosines), _contract(weighted, table.sines)

    def gram(self, moments: np.ndarray) -> np.ndarray:
        pairs, d = _along_each(self._identities, moments), len(self.axes)
        pairs = pairs.reshape(np.repeat([axis.size for axis in self.axes], 2))
        return pairs.transpose(*range(0, 2 * d, 2), *range(1, 2 * d, 2)).reshape(self.size, self.size)

    def fold(self, matrix: np.ndarray) -> np.ndarray:
        pairs = matrix.reshape(2 * [axis.size for axis in self.axes])
        pairs = pairs.transpose(np.arange(pairs.ndim).reshape(2, -1).T.ravel())
        return _along_each([identity.T for identity in self._identities], pairs)

    def linear(self, table: _Waves, weights: np.ndarray) -> np.ndarray:
        return _expand(weights, table.sines).T

    def quadratic(self, table: _Waves, folded: np.ndarray) -> np.ndarray:
        return _expand(folded[None], table.cosines)[0]

    @property
    def _lengths(self) -> list[int]:
        return [2 * axis.size + 1 for axis in self.axes]

    @cached_property
    def _identities(self) -> list[sparse.sparray]:
        """For each axis, the map from its cosines to the products of pairs of its sines."""
        maps = []
        for axis, length in zip(self.axes, self._lengths, strict=True):
            j = np.arange(1, axis.size + 1)
            cosines = sparse.eye_array(length, format="csr") / (axis.high - axis.low)
            maps.append(cosines[abs(j[:, None] - j).ravel()] - cosines[(j[:, None] + j).ravel()])
        return maps


def _along_each(maps: Sequence[sparse.sparray], array: np.ndarray) -> np.ndarray:
    """Apply ``maps[k]`` along axis ``k`` of `array`. The result is flat."""
    for matrix in maps:
        array = (matrix @ array.reshape(matrix.shape[1], -1)).T
    return array.ravel()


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
    return first @ tables[-1].T


def _expand(weights: np.ndarray, tables: Sequence[np.ndarray]) -> np.ndarray:
    """Return ``Σ_j weights[t, j] Π_k tables[k][j_k, n]``, ``(t, n)``."""
    result = weights.reshape(-1, len(tables[-1])) @ tables[-1]
    for table in tables[-2::-1]:
        result = np.einsum("tjn,jn->tn", result.reshape(-1, *table.shape), table)
    return result


@dataclass(frozen=True, eq=False)
class Bases:
    """Several bases, side by side."""

    bases: Sequence[Basis]

    def __call__(self, X: Tensor, xp: ModuleType = np) -> Tensor:
        parts = [basis.features(X, xp=xp) for basis in self.bases]
        return parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=1)

    def reducer(self) -> Reducer:
        """Return the fastest way to sum over these features."""
        size, axes = sum(basis.size for basis in self.bases), self.bases[0].axes
        sines = [axis for axis in axes if isinstance(axis, Sines)]
        return (
            _Cosines(self, size, sines) if len(self.bases) == 1 and 0 < len(sines) == len(axes) else Reducer(self, size)
        )
