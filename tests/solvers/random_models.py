"""Seeded combinations of kernels, data forms, means, `only=`, delays and noises, with their dense reference."""

import functools
import operator

import numpy as np
import pandas as pd
import polars
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from pymc_mogp import ICM
from tests.reference import POLYNOMIALS, DenseGP, kernel, pymc_product, stack, with_unknown_levels

MARKOV = ["Matern12", "Matern32", "Exponential*Cosine"]
TABLES = {"pandas": lambda frame: frame, "polars": polars.from_pandas, "xarray": xr.DataArray}


class RandomModel:
    """A sum of up to three `ICM`. Every hyperparameter comes from the vector `theta`."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.p, self.d, n = self.pick(1, 2, 2, 3), self.pick(1, 1, 2), int(rng.integers(4, 14))
        self.labels, time = list("abc")[: self.p], str(rng.integers(self.d))
        self.terms = [(self.product(time), None if k == 0 else self.subset()) for k in range(self.pick(1, 1, 2))]
        self.terms[0] = self.terms[0][0], self.pick(None, list(rng.permutation(self.labels)))
        if rng.random() < 0.6:
            self.terms.append(([f"{self.pick(*POLYNOMIALS)}@{rng.integers(self.d)}"], self.subset()))
        self.means = self.pick("levels", "levels", "numbers", "functions")
        self.noise = self.pick("each", "each", "correlated", "yerr")
        self.delayed = self.d == 1 and self.p > 1 and rng.random() < 0.3
        self.form = self.pick("stacked", "wide", "containers", *TABLES)
        self.theta = rng.normal(0, 0.4, 80)

        self.X = rng.uniform(0, 5, (n, self.d)) if rng.random() < 0.6 else rng.integers(6, size=(n, self.d)) * 0.8
        self.Y = rng.normal(size=(n, self.p)) + np.sin(self.X[:, :1]) + 3
        # Stacked rows at a repeated input pair up in turn, so with gaps their correlated noise is not the wide form's.
        gaps = self.pick(0, 0.3) * (self.form != "stacked" or self.noise != "correlated")
        self.Y[2:][rng.random((n - 2, self.p)) < gaps] = np.nan
        self.errors = rng.uniform(0.1, 0.5, self.Y.shape) * (self.noise == "yerr")
        self.new = np.vstack([self.X[:1], rng.uniform(-1, 6, (3, self.d))])
        self.new_rows, self.order = stack(self.new, self.p), rng.permutation(self.p)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def subset(self):
        return self.pick(None, list(self.rng.permutation(self.labels)[: self.rng.integers(1, self.p + 1)]))

    def product(self, time):
        if self.rng.random() < 0.25:
            return self.pick(["ExpQuad@" + "01"[: self.d]], [f"Matern52@{time}", f"Linear@{self.d - 1}"])
        return [
            f"{name}@{time * self.pick(1, 1, 2)}" if "Matern" in name else f"{name}@{time}"
            for name in self.pick(*MARKOV).split("*")
        ]

    @property
    def solvers(self):
        """Those that must apply."""
        linear = [all(name.partition("@")[0] in POLYNOMIALS for name in names) for names, _ in self.terms]
        if self.delayed:
            linear = [names[0].startswith("Constant") for names, _ in self.terms]
        factors = [name for (names, _), skip in zip(self.terms, linear, strict=True) if not skip for name in names]
        markov = all(name.startswith(("Matern", "Exponential", "Cosine")) for name in factors)
        one_B = (linear.count(False) == 1 or self.p == 1) and not self.delayed and self.noise != "yerr"
        filters = markov and not (self.delayed and self.noise == "correlated")
        return ["dense", *["kronecker"] * one_B, *["statespace"] * filters]

    def parameters(self, theta, xp):
        used = 0

        def take(count):
            nonlocal used
            used += count
            return theta[used - count : used]

        def covariance(size):
            W = take(size * size).reshape((size, size)) + np.eye(size)
            return xp.dot(W, W.T)

        terms = [
            (
                [(name, xp.exp(take(len(name.partition("@")[2])))) for name in names],
                covariance(len(only or self.labels)),
            )
            for names, only in self.terms
        ]
        return terms, 0.4 * xp.exp(take(self.p)), 0.1 * covariance(self.p), take(self.p), take(self.d), take(self.p)

    def table(self, values, names, order):
        return TABLES[self.form](pd.DataFrame(values, columns=names).iloc[:, order])

    @property
    def new_inputs(self):
        if self.form in TABLES:
            return self.table(self.new, ["x", "z"][: self.d], np.arange(self.d)[::-1])
        return self.new_rows if self.form == "stacked" else self.new

    def data(self):
        """`X`, `y` and `yerr`, in the present model."""
        if self.form in TABLES:
            values = [self.table(part, self.labels, self.order) for part in (self.Y, self.errors)]
            return self.table(self.X, ["x", "z"][: self.d], np.arange(self.d)), *values
        if self.form == "stacked":
            return stack(self.X, self.p), self.Y.ravel(), self.errors.ravel()
        if self.form == "containers":
            pm.modelcontext(None).add_coord("series", np.array(self.labels)[self.order].tolist())
            Y = pm.Data("Y", np.nan_to_num(self.Y[:, self.order]), dims=("row", "series"))
            pm.set_data({"Y": self.Y[:, self.order]})
            return pm.Data("X", self.X), Y, pm.Data("errors", self.errors)
        return self.X, self.Y, self.errors

    def model(self, solver):
        with pm.Model() as model:
            terms, sd, noise_cov, means, slopes, delays = self.parameters(pm.Normal("theta", shape=80), pt)
            if self.means == "functions":
                means = [pm.gp.mean.Linear(slopes, means[o]) for o in range(self.p)]
            parts = [
                ICM(
                    pymc_product(1.0, factors, self.d),
                    self.labels,
                    B=B,
                    only=only,
                    means=None if k or self.means == "levels" else means,
                    delays=delays if self.delayed else None,
                    solver=solver,
                )
                for k, ((factors, B), (_, only)) in enumerate(zip(terms, self.terms, strict=True))
            ]
            gp, (X, y, yerr) = functools.reduce(operator.add, parts), self.data()
            noise = {"correlated": {"noise_cov": noise_cov}, "yerr": {"yerr": yerr}}.get(self.noise, {})
            gp.marginal_likelihood("y", X, y, sd, **noise)
        return model, gp

    def reference(self, theta):
        stated, sd, noise_cov, means, slopes, delays = self.parameters(theta, np)

        def product_of(factors):
            return lambda A, B: np.prod([kernel(*factor)(A, B) for factor in factors], axis=0)

        terms = []
        for (factors, B), (_, only) in zip(stated, self.terms, strict=True):
            places, whole = [self.labels.index(label) for label in only or self.labels], np.zeros((self.p, self.p))
            whole[np.ix_(places, places)] = B
            terms.append((whole, product_of(factors)))
        noise = np.kron(np.eye(len(self.X)), np.diag(sd**2) + noise_cov * (self.noise == "correlated"))
        data = stack(self.X, self.p), self.Y.ravel(), noise + np.diag(self.errors.ravel() ** 2)
        delays = delays if self.delayed else None
        if self.means == "levels":
            return with_unknown_levels(terms, *data, delays)
        return DenseGP(terms, *data, means, delays, slopes=slopes * (self.means == "functions"))
