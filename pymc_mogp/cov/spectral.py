"""The multi-output spectral mixture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from pymc_mogp.cov.components import Components
from pymc_mogp.cov.periodogram import spectral_bands
from pymc_mogp.cov.stacked import require


class SpectralMixture(Components):
    r"""``Q`` Gaussian spectral peaks an output, with delays and phases (Parra and Tobar 2017).

    In output ``i`` a component has covariance :math:`W_i^2 \exp(-\tau^2 / 2\ell_i^2) \cos 2\pi f_i \tau`.
    Two outputs correlate as far as their peaks of the same component overlap.

    Parameters
    ----------
    input_dim : int
        Columns of the stacked inputs, the index included.
    W : tensor_like, (p, Q) or (p,)
        Signed standard deviation of each component in each output.
    frequency : tensor_like, (p, Q, d)
        Cycles per unit of input. Here and below, axes left off the end, or of size 1, are shared.
    ls : tensor_like, (p, Q, d)
        Distance over which the oscillation stays coherent.
    delay : tensor_like, (p, Q, d)
        Output ``i`` at ``x`` reads the component at ``x − delay[i]``.
    phase : tensor_like, (p, Q)
        Radians by which output ``i`` is ahead. Only differences among outputs matter, as for `delay`.
    active_dims : sequence of int, optional
        The input columns to read, then the index column.
    """

    def __init__(
        self,
        input_dim: int,
        W: Any,
        frequency: Any,
        ls: Any,
        delay: Any = 0.0,
        phase: Any = 0.0,
        active_dims: Sequence[int] | None = None,
    ):
        super().__init__(input_dim, W, active_dims)
        self.frequency = self._parameter("frequency", frequency)
        self.ls = self._parameter("ls", ls)
        self.delay = self._parameter("delay", delay)
        self.phase = self._parameter("phase", phase, ["outputs", "components"])
        require(ls, lambda value: value > 0, "`ls` must be positive")

    @staticmethod
    def start(
        X: ArrayLike, y: ArrayLike, num_components: int, max_frequency: float | None = None
    ) -> dict[str, np.ndarray]:
        """Parameters read off the Lomb-Scargle periodogram of time series, evenly spaced or not.

        Parameters
        ----------
        X, y : array_like
            Stacked, ``(N, 2)`` and ``(N,)``, or wide, ``(n,)`` and ``(n, p)``. NaN in `y` is a missing value.
        num_components : int
            ``Q``.
        max_frequency : float, optional
            Highest frequency searched. By default, half a cycle per median spacing of the densest output.

        Returns
        -------
        dict
            ``W``, ``frequency``, ``ls`` and ``phase``, each ``(p, Q)``, the strongest peak first. Pass them
            to the constructor, or centre priors on them.
        """
        return spectral_bands(X, y, num_components, max_frequency)

    def between(self, lags: list[TensorVariable], pair: TensorVariable) -> TensorVariable:
        squared = self.ls**2
        height, joint = self._envelope(squared)
        # The cross-spectrum is the geometric mean of two Gaussian peaks: again a Gaussian, between the two.
        omega = 2 * np.pi * self.frequency
        centre = ((squared * omega)[:, None] + (squared * omega)[None, :]) / (2 * joint)
        gap = (omega[:, None] - omega[None, :]) ** 2 * squared[:, None] * squared[None, :] / (8 * joint)
        height = height * pt.exp(-gap.sum(axis=-1))
        decay = -0.5 / joint
        delay = self.delay[:, None] - self.delay[None, :]
        phase = self.phase[:, None] - self.phase[None, :]

        def component(q: int) -> TensorVariable:
            shifted = [lag - self._lookup(delay, pair, q, c) for c, lag in enumerate(lags)]
            exponent = sum(self._lookup(decay, pair, q, c) * lag**2 for c, lag in enumerate(shifted))
            angle = sum(self._lookup(centre, pair, q, c) * lag for c, lag in enumerate(shifted))
            wave = pt.cos(angle + self._lookup(phase, pair, q))
            return self._lookup(height, pair, q) * pt.exp(exponent) * wave

        return sum(component(q) for q in range(self.num_components))
