"""The priors that the library supplies for ``B``, in units of each output's spread."""

from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import log
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable
from scipy.linalg import helmert

from pymc_mogp.backends.evaluate import current_value, known_value
from pymc_mogp.cov.mean import Mean
from pymc_mogp.data.observations import Observations
from pymc_mogp.data.scales import DefaultPriors
from pymc_mogp.models.coords import add_coord

ORDER_BOUND = "_partial", "_shift", "_tilt"
"""How the names of those variables end whose meaning depends on the order of the outputs."""


@dataclass(frozen=True)
class Pooling:
    """In place of a ``B``: one that is shrunk towards a multiple of the `full_rank` one called `first`.

    It is a part that the outputs have in common, with the correlations of the first, plus a part of their own.
    """

    size: float
    """The sd of its half-normal size, which is the root mean square of its scales in each output's unit."""
    tilt: float
    """How far the outputs' log scales depart from their centre. A departure is ``tilt · sinh(tails · u)``."""
    follows: float = 1.0
    """That centre is the first's scales to this power. With 0 it is the outputs' units."""
    rigid: bool = False
    """Only the own parts depart, so that one output moves another by a known multiple."""
    shift: float = 0.0
    """How far each partial correlation departs, on Fisher's scale."""
    gain: float = 0.0
    """The sd of the logarithm of one factor on them all."""
    squarings: int = 0
    """So often the correlation matrix is squared, which leaves its leading factors."""
    common: tuple[float, float] | None = None
    """The mean and the sd of the log odds of the common part. None makes it the whole."""
    tails: float = 1.2
    first: str = "LCM_0"


def half_normal(name: str, sigma: np.ndarray, priors: DefaultPriors, dim: str) -> Variable:
    """Add a half-normal size for each output.

    Where fewer than two values hold it up, an optimiser would take it to the prior's peak at zero. So there
    the peak moves to the half-normal's mean.
    """
    sparse = np.less(priors.count or 2, 2)
    if not sparse.any():
        return pm.HalfNormal(name, sigma, shape=len(sigma), dims=dim)
    centre, width = np.where(sparse, np.sqrt(2 / np.pi), 0.0) * sigma, np.where(sparse, 0.5, 1.0) * sigma
    return pm.TruncatedNormal(name, centre, width, lower=0.0, shape=len(sigma), dims=dim, default_transform=log)


def _from_partials(partial: Variable, scale: Variable, p: int) -> Variable:
    """Return ``B``, given the outputs' `scale` and their `partial` correlations, mapped to between 0 and 1."""
    entry, below = np.zeros((p, p), int), np.tri(p, k=-1)
    entry[np.tril_indices(p, -1)] = np.arange(p * (p - 1) // 2)
    u = partial[entry]
    # L[i, j] = z[i, j] Π_{k<j} √(1 − z[i, k]²), with z = 2u − 1 below the diagonal and 1 on it.
    remaining = pt.exp(pt.dot(pt.log(4 * u * (1 - u)) * below, below.T / 2))
    factor = ((2 * u - 1) * below + np.eye(p)) * remaining * scale[:, None]
    return pt.dot(factor, factor.T)


def full_rank(name: str, priors: DefaultPriors, dim: str) -> Variable:
    """Add an LKJ(1) correlation and one half-normal scale an output to the model. Return ``B``.

    The correlation is built from partial correlations, which under LKJ are independent Beta variables (Lewandowski,
    Kurowicka and Joe 2009). ``pm.LKJCorr`` does not name them, and both `pooled` and saved traces need them by name.
    """
    p = len(priors.labels)
    scale = half_normal(f"{name}_scale", np.multiply(priors.scale_sd, priors.spread), priors, dim)
    if p == 1:
        return scale[:, None] ** 2
    shape = (p - np.tril_indices(p, -1)[1]) / 2
    return _from_partials(pm.Beta(f"{name}_partial", shape, shape, shape=len(shape)), scale, p)


def _departures(name: str, count: int, width: float, tails: float) -> Variable:
    """Return heavy-tailed numbers: half are within 0.9 `width` of zero, and yet 20 times it costs under 5 nats.

    They follow Johnson's SU distribution, so that the variables that the sampler sees are normal.
    """
    return width * pt.sinh(tails * pm.Normal(name, shape=count))


def _correlation(name: str, p: int, pooling: Pooling) -> Variable:
    """Return the correlations of the common part."""
    partial = pm.modelcontext(None)[f"{pooling.first}_partial"]
    if pooling.shift:
        gain = pm.LogNormal(f"{name}_gain", 0.0, pooling.gain) if pooling.gain else 1.0
        shift = _departures(f"{name}_shift", p * (p - 1) // 2, pooling.shift, pooling.tails)
        partial = pt.sigmoid(gain * pm.math.logit(partial) + 2 * shift)
    R = _from_partials(partial, pt.constant(np.ones(p)), p)
    for _ in range(pooling.squarings):
        R = pt.dot(R, R)
        sd = pt.sqrt(R[np.diag_indices(p)])
        R = R / sd / sd[:, None]
    return R


def pooled_scales(name: str, priors: DefaultPriors, pooling: Pooling) -> tuple[Variable, Variable]:
    """Add a size and a tilt. Return each output's scale without the tilt, and with it."""
    p, unit = len(priors.labels), np.array(priors.unit or priors.spread)
    size = pm.HalfNormal(f"{name}_size", pooling.size)
    if p == 1:
        return size * unit, size * unit
    centre = pt.constant(np.ones(p))
    if pooling.follows:
        centre = (pm.modelcontext(None)[f"{pooling.first}_scale"] / unit) ** pooling.follows
    tilted = centre * pt.exp(pt.dot(_departures(f"{name}_tilt", p - 1, pooling.tilt, pooling.tails), helmert(p)))
    level, own = (size * unit * shares / pt.sqrt(pt.mean(shares**2)) for shares in (centre, tilted))
    return level, own


def pooled_parts(name: str, priors: DefaultPriors, pooling: Pooling) -> tuple[Variable, Variable]:
    """Add the variables of a pooled ``B``. Return its common part, ``(p, p)``, and its own variances, ``(p,)``."""
    p = len(priors.labels)
    level, tilted = pooled_scales(name, priors, pooling)
    if p == 1:
        return tilted[:, None] ** 2, pt.constant(np.zeros(1))
    scale = level if pooling.rigid else tilted
    common = _correlation(name, p, pooling) * scale * scale[:, None]
    if pooling.common is None:
        return common, pt.constant(np.zeros(p))
    odds = pm.Normal(f"{name}_common", *pooling.common)
    return pt.sigmoid(odds) * common, pt.sigmoid(-odds) * tilted**2


def pooled(name: str, priors: DefaultPriors, dim: str, pooling: Pooling) -> Variable:
    """Add a pooled ``B``, and record its ``{name}_scale``."""
    common, own = pooled_parts(name, priors, pooling)
    B = common + np.eye(len(priors.labels)) * own
    pm.Deterministic(f"{name}_scale", pt.sqrt(B[np.diag_indices(len(priors.labels))]), dims=dim)
    return B


class Bartlett(Transform):
    """``W = basis @ A``, with ``A`` lower triangular and positive on its diagonal.

    This fixes the sign and rotation of `W`. The Jacobian gives ``A[j, j]`` the χ distribution under which
    ``W Wᵀ`` has the same law as with independent normal entries.
    """

    name = "bartlett"

    def __init__(self, basis: np.ndarray, rank: int) -> None:
        self.basis, self.rank = basis, rank
        self.rows, self.columns = np.tril_indices(len(basis), m=rank)
        self.diagonal = self.rows == self.columns

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        M = pt.dot(np.linalg.inv(self.basis), value)
        # Zero, where PyMC starts a normal variable, is a saddle point: start along the data's directions instead.
        M = pt.switch(pt.any(M), M, 0.8 * np.eye(len(self.basis), self.rank))
        top = M[: self.rank]
        if self.rank == 1:
            A = M * pt.sign(top)
        else:
            A = pt.linalg.solve_triangular(pt.linalg.cholesky(top @ top.T), top @ M.T, lower=True).T
        entries = A[self.rows, self.columns]
        return pt.specify_shape(
            pt.switch(self.diagonal, pt.log(abs(entries)), entries).astype(value.dtype), len(self.rows)
        )

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        entry = np.zeros((len(self.basis), self.rank), int)
        entry[self.rows, self.columns] = np.arange(len(self.rows))
        entries = pt.exp(value * self.diagonal) * self.diagonal + value * ~self.diagonal
        return pt.dot(self.basis, entries[entry] * np.tri(*entry.shape)).astype(value.dtype)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.sum(value * (self.diagonal * (self.rank - self.columns))).astype(value.dtype)


def loadings(name: str, priors: DefaultPriors, rank: int, dim: str) -> Variable:
    """Add ``{name}_W``, normal, with its sign and rotation tied to the leading directions of the data."""
    spread = np.array(priors.spread)
    directions = np.linalg.eigh(priors.products or np.ones((len(spread),) * 2))[1][:, ::-1]
    directions = directions * np.where(directions[0] < 0, -1.0, 1.0)
    dims = dim, add_coord(pm.modelcontext(None), f"{name}_rank", tuple(range(rank)), name)
    transform = Bartlett(spread[:, None] * directions, rank)
    return pm.Normal(f"{name}_W", 0.0, spread[:, None], shape=(len(spread), rank), dims=dims, transform=transform)


def default_priors(data: Observations, mean: Mean, with_products: bool, with_unit: bool = False) -> DefaultPriors:
    """Return the numbers for `data`. Spreads are taken about `mean` if it is known, and else about the sample mean."""
    X, y, *_ = data.values
    points = data.points
    known = current_value(mean(pt.constant(data.form.rows(X, "X")))) if mean.parts else None
    values = y.ravel()[points.cell] - (0.0 if known is None else known[points.cell])
    centred = known is None
    priors = DefaultPriors.measure(data.labels, points.output, values, centred)
    products = priors.mean_products(points, values, centred) if with_products else None
    unit = np.divide(priors.comparable(points, values), priors.spread) if with_unit else None
    if data.source:  # the points are only a sample
        affine = np.zeros((len(data.labels), 1 + len(data.centre)))
        if not centred:
            affine = known_value(mean.coefficients(data.centre, data.moments.extent))
        level, variance = data.moments.residuals(affine[:, 0] - affine[:, 1:] @ data.centre, affine[:, 1:])
        priors = DefaultPriors.from_moments(data.labels, data.moments.count, level, variance, centred)
    return replace(priors, products=products, unit=None if unit is None else tuple((unit * priors.spread).tolist()))
