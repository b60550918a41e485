"""The Matérn 7/2 and 9/2 kernels, and the half-integer Matérn formula with its derivatives."""

from math import factorial, gamma, pi, sqrt

import pytensor.tensor as pt
from pymc.gp.cov import Stationary
from pytensor.tensor import TensorVariable

from pymc_mogp.backends.interpret import Tensor
from pymc_mogp.data.arrays import as_float


def matern_coefficients(degree: int, order: int = 0) -> dict[int, float]:
    """``{k: c}`` with ``(−d / z dz)^order`` of the Matérn ``degree + 1/2`` kernel = ``Σ c z^k e^−z``."""
    # The kernel is z^ν K_ν(z) up to a factor, and each application of −d / z dz lowers ν by one.
    lowered = degree - order
    terms = lowered if lowered >= 0 else -lowered - 1
    scale = 2**degree * factorial(degree) / factorial(2 * degree)
    return {
        lowered - k: scale * factorial(terms + k) / (factorial(k) * factorial(terms - k) * 2**k)
        for k in range(terms + 1)
    }


def matern(z: TensorVariable, degree: int, order: int = 0) -> TensorVariable:
    """The sum that `matern_coefficients` describes, at ``z = √(2ν) r``."""
    coefficients = matern_coefficients(degree, order)
    lowest, polynomial = min(coefficients), 0.0
    for coefficient in coefficients.values():
        polynomial = polynomial * z + coefficient
    return polynomial * pt.exp(-z) / z**-lowest if lowest else polynomial * pt.exp(-z)


class HalfIntegerMatern(Stationary):
    """The Matérn kernel with ``ν = degree + 1/2``, whose draws have `degree` derivatives."""

    degree: int

    def square_dist(self, X: Tensor, Xs: Tensor) -> TensorVariable:
        # Subtract, then scale: the expanded square loses everything at Unix timestamps.
        lags = as_float(X)[:, None, :] - as_float(X if Xs is None else Xs)[None, :, :]
        return pt.sum((lags / self.ls) ** 2, axis=-1)

    def full_from_distance(self, dist: Tensor, squared: bool = False) -> TensorVariable:
        r = self._sqrt(as_float(dist)) if squared else as_float(dist)
        return matern(sqrt(2 * self.degree + 1) * r, self.degree)

    def power_spectral_density(self, omega: Tensor) -> TensorVariable:
        """Spectral density at angular frequencies `omega`, ``(m, d)``, as `pm.gp.HSGP` needs it."""
        nu, half = self.degree + 0.5, self.n_dims / 2
        ls = pt.ones(self.n_dims) * self.ls
        constant = (4 * pi) ** half * gamma(nu + half) * (2 * nu) ** nu / gamma(nu)
        return constant * pt.prod(ls) * (2 * nu + pt.dot(pt.square(omega), ls**2)) ** -(nu + half)


class Matern72(HalfIntegerMatern):
    r"""The Matérn 7/2 kernel, three times differentiable. Arguments as for `pm.gp.cov.Matern52`.

    .. math:: k = (1 + z + 2z^2/5 + z^3/15)\, e^{-z}, \qquad z = \sqrt 7\, |x - x'| / \ell

    Examples
    --------
    >>> kernel = cov.Matern72(1, ls=2.0)
    """

    degree = 3


class Matern92(HalfIntegerMatern):
    r"""The Matérn 9/2 kernel, four times differentiable. Arguments as for `pm.gp.cov.Matern52`.

    .. math:: k = (1 + z + 3z^2/7 + 2z^3/21 + z^4/105)\, e^{-z}, \qquad z = 3 |x - x'| / \ell

    Examples
    --------
    >>> kernel = cov.Matern92(1, ls=2.0)
    """

    degree = 4
