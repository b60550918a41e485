"""Kernels that sum components with a Gaussian envelope: convolution processes and spectral mixtures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from pymc_mogp.backends.evaluate import shape_of
from pymc_mogp.cov.periodogram import spectral_bands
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

    Examples
    --------
    >>> gp = MultiOutputGP(cov.Convolved(2, W=[1.0, 0.5], ls=[0.1, 0.4]), 2)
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

    Examples
    --------
    >>> gp = MultiOutputGP(cov.SpectralMixture(2, W=[1.0, 0.5], frequency=2.0, ls=3.0, phase=[0.0, 1.0]), 2)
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

        Examples
        --------
        >>> t = np.arange(100) / 10
        >>> kernel = cov.SpectralMixture(2, **cov.SpectralMixture.start(t, np.c_[np.sin(3 * t), np.cos(3 * t)], 1))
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
