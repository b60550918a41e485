"""One coregionalized problem, as a model for this library and as the same model for stock PyMC."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm

import pymc_mogp


@dataclass(frozen=True)
class Work:
    """Stacked rows `X` and values `y`. Each kernel has its own length scale and full-rank ``B``."""

    kernels: tuple
    X: np.ndarray
    y: np.ndarray
    ls: float = 1.0

    NOISE = 0.3

    @classmethod
    def simulate(cls, kernels, n, p, d=1, shared=True, gaps=0.0, even=False):
        """Smooth signals plus noise at `n` inputs an output, about ten to a length scale along one column."""
        rng, side = np.random.default_rng(n + p), n / 10 if d == 1 else 5.0
        x = np.linspace(0, side, n)[:, None] if even else rng.uniform(0, side, (n if shared else n * p, d))
        x = x[np.argsort(x[:, 0])]
        X = np.column_stack([np.repeat(x, p, axis=0) if shared else x, np.tile(np.arange(p), n)])
        X = X[rng.random(len(X)) >= gaps]
        return cls(kernels, X, np.sin(X[:, :-1].sum(axis=1) + X[:, -1]) + rng.normal(0, cls.NOISE, len(X)))

    @classmethod
    def from_table(cls, kernels, x, labels, y, ls):
        """A long table's series, each standardised, in order of time."""
        index, y = pd.factorize(labels)[0], pd.Series(np.asarray(y, float))
        y = (y - y.groupby(index).transform("mean")) / y.groupby(index).transform("std")
        order = np.lexsort((index, x))
        return cls(kernels, np.column_stack([x, index]).astype(float)[order], y.to_numpy()[order], ls)

    @property
    def p(self):
        return int(self.X[:, -1].max()) + 1

    @property
    def d(self):
        return self.X.shape[1] - 1

    def start(self, q):
        """The length scale, `W` and `kappa` of kernel `q` at which everything is timed."""
        return (
            self.ls * 3.0**q,
            np.random.default_rng(q).normal(0, self.p**-0.5, (self.p, self.p)),
            np.full(self.p, 0.5),
        )

    @property
    def point(self):
        """Every variable at its starting value, by name."""
        terms = (zip((f"ls{q}", f"W{q}", f"kappa{q}"), self.start(q), strict=True) for q in range(len(self.kernels)))
        return {name: value for term in terms for name, value in term} | {"noise": self.NOISE}

    def _terms(self, input_dim):
        for q, name in enumerate(self.kernels):
            ls, W, kappa = self.start(q)
            ls = pm.Gamma(f"ls{q}", mu=ls, sigma=ls / 2)
            kernel = getattr(pm.gp.cov, name)(input_dim, ls=ls, active_dims=list(range(self.d)))
            yield kernel, pm.Normal(f"W{q}", W, 0.5), pm.Gamma(f"kappa{q}", mu=kappa, sigma=0.25)

    def _noise(self):
        return pm.HalfNormal("noise", self.NOISE)

    def _gp(self, solver, kind="LCM", means=0):
        if kind == "MultiOutputGP":
            return pymc_mogp.MultiOutputGP(self._stock_kernel(), self.p, means=means, solver=solver)
        kernels, W, kappa = (
            list(parts) if kind == "LCM" else parts[0] for parts in zip(*self._terms(self.d), strict=True)
        )
        if kind == "MultiOutputMarginal":
            return pymc_mogp.MultiOutputMarginal(means, [kernels], W=W, kappa=kappa, solver=solver)
        return getattr(pymc_mogp, kind)(kernels, self.p, means=means, W=W, kappa=kappa, solver=solver)

    def _stock_kernel(self):
        d = self.d
        parts = [k * pm.gp.cov.Coregion(d + 1, W, kappa, active_dims=[d]) for k, W, kappa in self._terms(d + 1)]
        return sum(parts[1:], parts[0])

    def _grid(self):
        """The two kernels and two axes of stock PyMC's Kronecker classes."""
        [(kernel, W, kappa)] = self._terms(self.d)
        return [kernel, pm.gp.cov.Coregion(1, W, kappa)], [self.X[:: self.p, :-1], np.arange(self.p)[:, None]]

    def ours(self, solver="auto", kind="LCM", means=0):
        with pm.Model() as model:
            gp = self._gp(solver, kind, means)
            gp.marginal_likelihood("y", self.X, self.y, self._noise())
        return model, gp

    def stock(self):
        with pm.Model() as model:
            gp = pm.gp.Marginal(cov_func=self._stock_kernel())
            gp.marginal_likelihood("y", self.X, self.y, self._noise())
        return model, gp

    def stock_kronecker(self):
        with pm.Model() as model:
            kernels, axes = self._grid()
            pm.gp.MarginalKron(cov_funcs=kernels).marginal_likelihood("y", axes, self.y, self._noise())
        return model

    def latent(self, kind="ours"):
        """The function itself under a Poisson likelihood: "ours", "Latent" or "LatentKron"."""
        with pm.Model() as model:
            if kind == "LatentKron":
                kernels, axes = self._grid()
                f = pm.gp.LatentKron(cov_funcs=kernels).prior("f", axes)
            else:
                gp = self._gp("auto") if kind == "ours" else pm.gp.Latent(cov_func=self._stock_kernel())
                f = gp.prior("f", self.X)
            pm.Poisson("counts", pm.math.exp(f), observed=np.rint(np.exp(self.y)))
        return model

    def __str__(self):
        inputs = len(np.unique(self.X[:, :-1], axis=0))
        return f"{len(self.y):,} values of {self.p} outputs at {inputs:,} {self.d}-D inputs, {' + '.join(self.kernels)}"
