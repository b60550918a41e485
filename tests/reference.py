"""An independent dense GP in NumPy, and ways to evaluate a model without compiling it."""

import functools
import operator
from dataclasses import dataclass

import numpy as np
import pytensor
from pymc.gp import cov
from pytensor.compile.mode import Mode
from scipy import linalg, stats

INTERPRETED = Mode("py", "merge")

FORMULAS = {
    "ExpQuad": lambda r: np.exp(-(r**2) / 2),
    "Matern12": lambda r: np.exp(-r),
    "Exponential": lambda r: np.exp(-r / 2),
    "Matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "Matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "Cosine": lambda r: np.cos(2 * np.pi * r),
}
POLYNOMIALS = {
    "Constant": lambda products, c: 0 * products + c,
    "Linear": lambda products, c: products,
    "Polynomial": lambda products, c: (products + c) ** 2,
}


def kernel(name, ls):
    """A kernel as a function of two input matrices. "Name@01" reads only those columns.

    For the kernels of `POLYNOMIALS`, `ls` is the centre, and gives the offset or the constant.
    """
    name, _, columns = name.partition("@")
    if columns:
        whole, read = kernel(name, ls), list(map(int, columns))
        return lambda A, B: whole(A[:, read], B[:, read])
    if name in POLYNOMIALS:
        return lambda A, B: POLYNOMIALS[name]((A - ls) @ (B - ls).T, np.ravel(ls)[0])
    return lambda A, B: FORMULAS[name](np.sqrt((((A[:, None] - B[None]) / ls) ** 2).sum(axis=-1)))


def pymc_kernel(name, ls, d):
    """The same for `d` input columns, from `pm.gp.cov`."""
    name, _, columns = name.partition("@")
    more = (2, ls[0]) if name == "Polynomial" else ()
    return getattr(cov, name)(d, ls, *more, active_dims=list(map(int, columns)) or None)


def pymc_product(scale, factors, d):
    """`scale` times kernels, each given as ``(name, ls)``. PyMC cannot scale a `Constant`."""
    if factors[0][0].startswith("Constant"):
        return cov.Constant(scale * factors[0][1][0])
    return scale * functools.reduce(operator.mul, (pymc_kernel(name, ls, d) for name, ls in factors))


def random_covariance(rng, p):
    W = rng.normal(size=(p, p))
    return W @ W.T / p + 0.2 * np.eye(p)


def stack(x, p):
    """The stacked rows of wide inputs, in the order of ``y.ravel()``."""
    x = np.reshape(x, (len(x), -1))
    return np.column_stack([np.repeat(x, p, axis=0), np.tile(np.arange(p), len(x))])


@dataclass
class DenseGP:
    """``Σ B k + noise`` on stacked rows. `noise` is the covariance matrix of the training noise."""

    terms: list
    X: np.ndarray
    y: np.ndarray
    noise: np.ndarray
    means: np.ndarray
    delays: np.ndarray | None = None
    levels: np.ndarray | None = None
    """The prior sd of each output's unknown level about its mean."""
    slopes: np.ndarray | None = None

    def __post_init__(self):
        seen = ~np.isnan(self.y)
        self.X, self.y, self.noise = self.X[seen], self.y[seen], self.noise[np.ix_(seen, seen)]
        self.C = self.covariance(self.X, self.X) + self.noise
        self.residual = self.y - self.mean(self.X)

    def mean(self, X):
        return self.means[X[:, -1].astype(int)] + (0 if self.slopes is None else X[:, :-1] @ self.slopes)

    def covariance(self, A, B, terms=None):
        a, b = A[:, -1].astype(int), B[:, -1].astype(int)
        levels = 0 if terms or self.levels is None else np.diag(self.levels**2)[np.ix_(a, b)]
        A, B = A[:, :-1], B[:, :-1]
        if self.delays is not None:
            A, B = A - self.delays[a, None], B - self.delays[b, None]
        return levels + sum(matrix[np.ix_(a, b)] * k(A, B) for matrix, k in terms or self.terms)

    def logp(self):
        L = np.linalg.cholesky(self.C)
        z = linalg.solve_triangular(L, self.residual, lower=True)
        return stats.norm.logpdf(z).sum() - np.log(L.diagonal()).sum()

    def conditional(self, Xnew, component=None):
        terms = None if component is None else [self.terms[component]]
        cross = self.covariance(Xnew, self.X, terms)
        mean = cross @ np.linalg.solve(self.C, self.residual) + (self.mean(Xnew) if component is None else 0)
        return mean, self.covariance(Xnew, Xnew, terms) - cross @ np.linalg.solve(self.C, cross.T)

    def leave_out(self, block):
        """The log density of the values in `block`, by refitting without them."""
        rest = np.setdiff1d(np.arange(len(self.y)), block)
        gain = np.linalg.solve(self.C[np.ix_(rest, rest)], self.C[np.ix_(rest, block)]).T
        spread = self.C[np.ix_(block, block)] - gain @ self.C[np.ix_(rest, block)]
        return stats.multivariate_normal(gain @ self.residual[rest], spread).logpdf(self.residual[block])


def with_unknown_levels(terms, X, y, noise, delays=None):
    """The `DenseGP` with the default levels: at the sample means, give or take ten sample sds."""
    p, output = len(terms[0][0]), X[:, -1].astype(int)
    own = [y[(output == j) & ~np.isnan(y)] for j in range(p)]
    means = np.array([values.mean() if len(values) else 0.0 for values in own])
    spread = np.array([(values.std() or abs(values[0])) if len(values) else 0.0 for values in own])
    spread[spread == 0] = stats.gmean(spread[spread > 0])
    return DenseGP(terms, X, y, noise, means, delays, 10 * spread)


def finite_differences(function, x, step=1e-3):
    """The gradient by central differences of sixth order."""
    weights = {1: 3 / 4, 2: -3 / 20, 3: 1 / 60}
    return np.array(
        [
            sum(w * (function(x + k * step * e) - function(x - k * step * e)) for k, w in weights.items()) / step
            for e in np.eye(len(x))
        ]
    )


def likelihood(model, mode=INTERPRETED, gradient=False):
    """The log density of the observed variables, and perhaps its gradient, as a function of the value variables."""
    logp, values = model.logp(model.observed_RVs), model.value_vars
    outputs = [logp, *pytensor.grad(logp, values, disconnected_inputs="ignore")] if gradient else logp
    return pytensor.function(values, outputs, mode=mode, on_unused_input="ignore")


def assert_close(actual, expected, tolerance=1e-8):
    """Equal to `tolerance`, relative to the largest expected value."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_drawn_from(draws, mean, covariance):
    """Whitened draws have zero mean and unit covariance, and none leaves the covariance's range."""
    variances, vectors = np.linalg.eigh(covariance)
    wide = variances > 1e-8 * variances.max()
    projected = (np.reshape(draws, (len(draws), -1)) - mean) @ vectors
    white, bound = projected[:, wide] / np.sqrt(variances[wide]), 5 / np.sqrt(len(draws))
    assert np.abs(projected[:, ~wide]).max(initial=0) < 1e-3
    assert np.abs(white.mean(axis=0)).max() < bound
    assert np.abs(white.T @ white / len(draws) - np.eye(wide.sum())).max() < 1.3 * bound
    assert abs(np.mean(white**2) - 1) < bound * np.sqrt(2 / wide.sum())
