"""An independent dense GP in NumPy, and ways to evaluate a model without compiling it."""

from dataclasses import dataclass

import numpy as np
import pytensor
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


def kernel(name, ls):
    """A stationary kernel as a function of two input matrices."""
    return lambda A, B: FORMULAS[name](np.sqrt((((A[:, None] - B[None]) / ls) ** 2).sum(axis=-1)))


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

    def __post_init__(self):
        seen = ~np.isnan(self.y)
        self.X, self.y, self.noise = self.X[seen], self.y[seen], self.noise[np.ix_(seen, seen)]
        self.C = self.covariance(self.X, self.X) + self.noise
        self.residual = self.y - self.mean(self.X)

    def mean(self, X):
        return self.means[X[:, -1].astype(int)]

    def covariance(self, A, B, terms=None):
        a, b = A[:, -1].astype(int), B[:, -1].astype(int)
        A, B = A[:, :-1], B[:, :-1]
        if self.delays is not None:
            A, B = A - self.delays[a, None], B - self.delays[b, None]
        return sum(matrix[np.ix_(a, b)] * k(A, B) for matrix, k in terms or self.terms)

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
