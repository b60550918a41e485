"""Small problems for the solvers, each stated once for PyMC and once for the dense reference."""

import functools
import zlib
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from pymc_mogp import ICM, LCM
from tests.reference import DenseGP, kernel, pymc_product, stack, with_unknown_levels


@dataclass(frozen=True)
class Problem:
    """`kernels` lists products of kernel names. Every hyperparameter comes from one vector, `theta`."""

    name: str
    solvers: str
    kernels: tuple = ("Matern32",)
    p: int = 3
    d: int = 1
    shared_B: bool = True
    layout: str = "complete"
    noise: str = "each"
    delayed: bool = False
    n: int = 14
    levels: bool = False
    """The means are left to the library."""

    @functools.cached_property
    def data(self):
        """`X`, `y`, `yerr` and `Xnew`, wide unless the layout is ragged."""
        rng, n, p = np.random.default_rng(zlib.crc32(self.name.encode())), self.n, self.p
        X = rng.uniform(0, 5, (n, self.d))
        if self.layout == "grid":
            X = np.linspace(0, 5, n + 3)[rng.permutation(n + 3)[:n], None]
        if self.layout in ("repeats", "repeats and gaps"):
            X[-3:] = X[[0, 0, 1]]
        y = rng.normal(size=(n, p)) + np.sin(X[:, :1])
        if "gaps" in self.layout:
            y[rng.random(y.shape) < 0.25] = np.nan
        if self.layout == "unseen output":
            y[:, 1] = np.nan
        yerr = rng.uniform(0.1, 0.5, y.shape) if self.noise == "yerr" else None
        Xnew = np.vstack([X[:2], X[:1], X.min(0) - 1, X.max(0) + 1, rng.uniform(0, 5, (2, self.d))])
        if self.layout == "ragged":
            X = np.column_stack([np.vstack([X, X[:5], X[:2]]), rng.integers(p, size=n + 7)])
            y, Xnew = rng.normal(size=n + 7), rng.permutation(stack(Xnew, p))[:12]
            yerr = None if yerr is None else rng.uniform(0.1, 0.5, y.shape)
        return X, y, yerr, Xnew

    @property
    def theta(self):
        count = [0]

        def take(n):
            count[0] += n
            return np.zeros(n)

        self._parameters(take, np)
        return np.random.default_rng(1).normal(0, 0.4, count[0])

    def _parameters(self, take, xp):
        p = self.p

        def covariance():
            W = take(p * p).reshape((p, p)) + np.eye(p)
            return xp.dot(W, W.T)

        products = [
            [(name, xp.exp(take(len(name.partition("@")[2]) or self.d))) for name in k.split("*")] for k in self.kernels
        ]
        scales = xp.exp(take(len(products)))
        matrices = [covariance() for _ in range(1 if self.shared_B else len(products))]
        noise_cov = 0.1 * covariance() if self.noise == "correlated" else None
        delays = take(p) if self.delayed else None
        return products, scales, matrices, 0.4 * xp.exp(take(p)), noise_cov, take(p), delays

    def parameters(self, theta, xp):
        used = [0]

        def take(n):
            used[0] += n
            return theta[used[0] - n : used[0]]

        return self._parameters(take, xp)

    def gp(self, solver):
        """Add `theta` to the present model, and return a GP without data, its noise and its noise_cov."""
        theta = pm.Normal("theta", shape=len(self.theta))
        products, scales, matrices, sd, noise_cov, means, delays = self.parameters(theta, pt)
        kernels = [pymc_product(scales[q], product, self.d) for q, product in enumerate(products)]
        kind, B = (ICM, matrices[0]) if self.shared_B else (LCM, matrices)
        return (
            kind(kernels, self.p, B=B, means=None if self.levels else means, delays=delays, solver=solver),
            sd,
            noise_cov,
        )

    def model(self, solver):
        X, y, yerr, _ = self.data
        with pm.Model() as model:
            gp, sd, noise_cov = self.gp(solver)
            gp.marginal_likelihood("y", X, y, sd, noise_cov=noise_cov, yerr=yerr)
        return model, gp

    def rows(self, X):
        return X if self.layout == "ragged" else stack(X, self.p)

    def noise_matrix(self, X, theta):
        """The noise covariance of all cells of `X`, without error bars."""
        _, _, _, sd, noise_cov, _, _ = self.parameters(theta, np)
        rows = self.rows(X)
        output = rows[:, -1].astype(int)
        matrix = np.diag(sd[output] ** 2)
        if noise_cov is None:
            return matrix
        if self.layout == "ragged":
            turn = np.array([(rows[:i] == row).all(axis=1).sum() for i, row in enumerate(rows)])
            together = (rows[:, None, :-1] == rows[None, :, :-1]).all(axis=-1) & (turn[:, None] == turn)
        else:
            together = np.kron(np.eye(len(X)), np.ones((self.p, self.p)))
        return matrix + together * noise_cov[np.ix_(output, output)]

    def reference(self, theta=None):
        theta = self.theta if theta is None else theta
        X, y, yerr, _ = self.data
        products, scales, matrices, _, _, means, delays = self.parameters(theta, np)

        def product_of(factors):
            return lambda A, B: np.prod([kernel(*factor)(A, B) for factor in factors], axis=0)

        terms = [(scales[q] * matrices[q % len(matrices)], product_of(f)) for q, f in enumerate(products)]
        noise = self.noise_matrix(X, theta) + (0 if yerr is None else np.diag(yerr.ravel() ** 2))
        if self.levels:
            return with_unknown_levels(terms, self.rows(X), y.ravel(), noise, delays)
        return DenseGP(terms, self.rows(X), y.ravel(), noise, means, delays)


def trace(**values):
    """A trace of one chain, given each variable's draws."""
    arrays = {name: np.asarray(draws, float)[None] for name, draws in values.items()}
    posterior = {k: (("chain", "draw", *(f"{k}_{i}" for i in range(a.ndim - 2))), a) for k, a in arrays.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)})


ALL, SERIES, GRIDS = "dense kronecker statespace", "dense statespace", "dense kronecker"
PROBLEMS = [
    Problem("complete", ALL),
    Problem("grid", ALL, layout="grid"),
    Problem("gaps", ALL, layout="gaps"),
    Problem("repeats", ALL, layout="repeats", noise="correlated"),
    Problem("ragged", ALL, layout="ragged"),
    Problem("unseen output", ALL, layout="unseen output"),
    Problem("correlated gaps", ALL, layout="repeats and gaps", noise="correlated"),
    Problem("correlated ragged", ALL, layout="ragged", noise="correlated"),
    Problem("error bars", SERIES, layout="gaps", noise="yerr"),
    Problem("delays", SERIES, layout="gaps", delayed=True),
    Problem("products", SERIES, ("Matern52", "Matern12*Exponential*Cosine"), 2, shared_B=False, layout="ragged"),
    Problem("many outputs", GRIDS, ("Matern52", "ExpQuad"), p=5, d=2, noise="correlated"),
    Problem(
        "scattered",
        "dense",
        ("ExpQuad*Matern12", "Matern32"),
        d=2,
        shared_B=False,
        layout="ragged",
        noise="yerr",
    ),
    Problem("levels", ALL, levels=True),
    Problem("levels with gaps", ALL, layout="repeats and gaps", noise="correlated", levels=True),
    Problem("level of an unseen output", ALL, layout="unseen output", levels=True),
    Problem("levels and delays", SERIES, ("Matern32", "Constant"), layout="gaps", delayed=True, levels=True),
    Problem("covariate", ALL, ("Matern32@1", "Linear@0"), d=2, shared_B=False, layout="repeats", levels=True),
    Problem("ragged covariate", ALL, ("Linear@1", "Matern32@0"), d=2, shared_B=False, layout="ragged"),
    Problem("polynomial", GRIDS, ("ExpQuad", "Polynomial"), p=5, d=2, shared_B=False, levels=True),
    Problem("regression alone", ALL, ("Constant", "Linear@0*Linear@1"), p=2, d=2, layout="gaps"),
]
BY_NAME = {problem.name: problem for problem in PROBLEMS}
