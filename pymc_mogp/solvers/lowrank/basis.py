"""Orthonormal bases of sines, in which a stationary kernel's weights have its spectral density as their variance."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np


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

    def values(self, x: Any, order: int, xp: Any) -> Any:
        """Return the derivatives of the given `order` at `x`, ``(n, size)``."""
        omega = self.frequencies
        amplitude = omega**order * np.sqrt(2 / (self.high - self.low))
        return amplitude * xp.sin((x - self.low)[:, None] * omega + np.float64(order * np.pi / 2))


class Fourier(NamedTuple):
    """A constant, then a sine and a cosine for each of `harmonics`, along `column`. `period` may be a tensor."""

    column: int
    period: Any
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
    def frequencies(self) -> Any:
        """Angular frequencies, ``(size,)``."""
        return 2 * np.pi * self.numbers / self.period

    def values(self, x: Any, order: int, xp: Any) -> Any:
        """Return the derivatives of the given `order` at `x`, ``(n, size)``."""
        omega, phase = self.frequencies, (order + 1 - np.arange(self.size) % 2) * np.pi / 2
        amplitude = xp.sqrt(np.where(self.numbers, 2.0, 1.0) / self.period) * (omega**order if order else 1.0)
        return amplitude * xp.sin((x - self.origin)[:, None] * omega + phase)


def combinations(values: Sequence[np.ndarray]) -> np.ndarray:
    """Return every choice of one entry from each of `values`, ``(choices, len(values))``; the last varies fastest."""
    return np.reshape(np.meshgrid(*values, indexing="ij"), (len(values), prod(map(len, values)))).T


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

    def features(self, X: Any, derivative: Sequence[int] = (), xp: Any = np) -> Any:
        """Return the functions at `X`, ``(n, M)``, differentiated ``derivative[k]`` times along axis ``k``.

        With ``xp=pytensor.tensor`` the result is a graph.
        """
        result, size = xp.ones_like(X[:, :1]), 1
        for axis, order in zip(self.axes, derivative if len(derivative) else [0] * len(self.axes), strict=True):
            size *= axis.size
            values = axis.values(X[:, axis.column], order, xp)
            result = (result[:, :, None] * values[:, None, :]).reshape((X.shape[0], size))
        return result
