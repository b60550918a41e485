"""Simulated tables for the tests of `fit`, and the dense reference for a fitted one."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_mogp import FitResult, fit
from pymc_mogp.solvers.choice import Exact
from tests import reference

LABELS = ["Rodriguez, R.", "PM2.5/h", "$x_1$", "température"]
LONG = {"inputs": ["x", "y"], "outputs": "value", "by": "name"}


def draw(rng, x, terms, noise):
    """Values ``(n, p)`` of ``Σ B k`` plus noise. Each term is ``(B, kernel's name, length scale)``."""
    x, p = np.reshape(x, (len(x), -1)), len(terms[0][0])
    values = rng.normal(size=(len(x), p)) * noise
    for B, name, ls in terms:
        L = np.linalg.cholesky(reference.kernel(name, ls)(x, x) + 1e-10 * np.eye(len(x)))
        values += L @ rng.normal(size=(len(x), p)) @ np.linalg.cholesky(B).T
    return values


def coupled(p, correlation):
    return correlation + (1 - correlation) * np.eye(p)


def series(labels=("a", "b"), n=60, seed=0):
    """Positive daily values that are correlated 0.9, with a gap in the last output."""
    values = 10 + draw(np.random.default_rng(seed), np.arange(n), [(coupled(len(labels), 0.9), "Matern32", 6.0)], 0.1)
    values[n // 3 : n // 2, -1] = np.nan
    frame = pd.DataFrame(values, columns=list(labels))
    frame.insert(0, "date", pd.date_range("2021-01-01", periods=n))
    return frame


def survey(n=60, seed=0):
    """A long table over the plane, in which zinc is known at all sites and lead at half of them."""
    rng = np.random.default_rng(seed)
    sites = rng.random((n, 2)) * [1000, 10]
    values = draw(rng, sites, [(coupled(2, 0.9), "Matern32", np.array([300, 3]))], 0.1)
    values[::2, 0] = np.nan
    wide = pd.DataFrame(np.column_stack([sites, values]), columns=["x", "y", "lead", "zinc"])
    return wide.melt(["x", "y"], var_name="metal", value_name="ppm").dropna()


def truth(frame):
    wave = np.sin(4 * frame.x) * np.cos(3 * frame.y)
    return np.column_stack([wave, 10 - 2 * wave + frame.y])


def scattered(n, seed=0):
    rng = np.random.default_rng(seed)
    frame, output = pd.DataFrame(rng.random((n, 2)), columns=["x", "y"]), rng.integers(2, size=n)
    return frame.assign(
        name=np.array(["a", "b"])[output], value=truth(frame)[np.arange(n), output] + rng.normal(0, 0.2, n)
    )


def coverage(sets, **arguments):
    """The share of held-out values in their 90% intervals over `sets` simulated tables, and which fits converged.

    Three outputs with random correlations, scales and noise lack a quarter of 80 random times, and one has a gap.
    """
    inside, converged = [], []
    for seed in range(sets):
        rng = np.random.default_rng(seed)
        t, name = rng.uniform(0, 100, 80), rng.choice(["Matern12", "Matern32", "Matern52"])
        term = reference.random_covariance(rng, 3), name, rng.lognormal(np.log(10), 0.5)
        values = draw(rng, t, [term], rng.uniform(0.05, 0.5, 3)) * rng.lognormal(0, 2, 3)
        hidden = rng.random(values.shape) < 0.25
        hidden[:, 0] |= abs(t - 50) < 10
        frame = pd.DataFrame(np.where(hidden, np.nan, values), t)
        result = fit(frame, random_seed=seed, progressbar=False, **arguments)
        predicted = result.predict(frame)
        inside.extend(((predicted["lower"] <= values) & (values <= predicted["upper"])).to_numpy()[hidden])
        converged.append(result.converged)
    return np.mean(inside), converged


def quick(frame, inputs="date", **arguments):
    """A fit that needs only the dense routine."""
    return fit(
        frame, inputs, **{"kernel": "matern32", "method": "map", "solver": "dense", "progressbar": False} | arguments
    )


def dense_gp(result, X, y, chain=0, draw=0, known_levels=False):
    """The reference GP on stacked data, at one draw of a result that has one Matérn 3/2 term."""
    at, output = result.idata["posterior"].to_dataset().isel(chain=chain, draw=draw), X[:, -1].astype(int)
    terms = [(at["LCM_B"].to_numpy()[0], reference.kernel("Matern32", at["ls"].to_numpy()[0]))]
    gp = reference.with_unknown_levels(terms, X, y, np.diag(at["y_noise"].to_numpy()[output] ** 2))
    return replace(gp, levels=None) if known_levels else gp


def with_solver(result, name):
    saved = result._stored()
    return FitResult(saved._replace(spec=replace(saved.spec, solver=Exact(name))))


def business(n=40):
    """Quarterly values with a trend, a season, two covariates, partly shared noise and a gap. Longer ones go on."""
    rng, t = np.random.default_rng(0), np.arange(400)
    price, shop = rng.uniform(8, 12, 400), rng.integers(3, size=400)
    common = 0.3 * t + 2 * np.sin(np.pi * t / 2) + np.cos(np.pi * t) + shop - 1 + np.sin(t / 3) / 3
    values = 30 + np.outer(common + rng.normal(0, 0.1, 400), [1, 2]) + np.outer(price, [-0.5, 0.25])
    values += rng.normal(0, 0.1, values.shape)
    values[18:24, 1] = np.nan
    frame = pd.DataFrame(values, columns=["a", "b"]).assign(price=price, shop=np.array(["east", "north", "west"])[shop])
    return frame.assign(date=pd.date_range("2000", periods=400, freq="QS"))[:n]


class Written:
    """The model of the manual as dense matrices, at the optimum of a fit to the `first` rows of `business`."""

    def __init__(self, result, frame, errors=0.0, first=None):
        self.at = {name: x.to_numpy()[0, 0] for name, x in result.idata["posterior"].data_vars.items()}
        self.kernels, self.frame = [name.title() for name in result._spec.kernels], frame
        first = frame if first is None else first
        self.first = first.melt(["date", "price", "shop"], ["a", "b"]).dropna()
        self.level, self.spread = first[["a", "b"]].mean().to_numpy(), first[["a", "b"]].std(ddof=0).to_numpy()
        y = (frame[["a", "b"]] - self.level).to_numpy().ravel()
        self.seen = ~np.isnan(y)
        self.y, self.shared = y[self.seen], self.at.get("y_noise_B", np.zeros((2, 2)))
        self.own = self.at["y_noise"] ** 2 - self.shared.diagonal()
        C = self.signal(frame, frame) + self.nugget(frame, frame)
        self.C = (C + np.diag((np.tile(self.own, (len(frame), 1)) + errors**2).ravel()))[self.seen][:, self.seen]

    def days(self, frame):
        return ((frame.date - self.first.date.min()).dt.days).to_numpy(float)[:, None]

    def signal(self, A, B):
        at, a, b, t = self.at, self.days(A), self.days(B), self.days(self.first)
        kernels = [
            reference.kernel(name, ls)(a, b) for name, ls in zip([*self.kernels, "Matern12"], at["ls"], strict=True)
        ]
        kernels[-1] *= sum(
            w * np.cos(2 * np.pi * h * (a - b.T) / 365.2425) for h, w in enumerate(at["season_0_shares"], 1)
        )
        line = at["trend_weight"] ** 2 * (a - t.mean()) * (b - t.mean()).T / t.var()
        trend = line + reference.kernel("Matern32", at["trend_ls"])(a, b)
        price, (slope, step) = self.first.price, at["covariates_weight"] ** 2
        effects = slope * np.outer(A.price - price.mean(), B.price - price.mean()) / price.var(ddof=0)
        effects += step * np.equal.outer(A.shop.to_numpy(), B.shop.to_numpy())
        matrices = [*at["LCM_B"], at["trend_B"], at["covariates_B"], np.diag((10 * self.spread) ** 2)]
        return sum(map(np.kron, [*kernels, trend, effects, np.ones(line.shape)], matrices, strict=True))

    def nugget(self, A, B):
        return np.kron(self.days(A) == self.days(B).T, self.shared)

    def conditional(self, new, pred_noise=True):
        """A value that is missing at a known date shares the nugget there. One that is known gets a new one."""
        cross, prior = self.signal(new, self.frame), self.signal(new, new)
        if pred_noise:
            alike = (
                new[["date", "price", "shop"]].to_numpy()[:, None] == self.frame[["date", "price", "shop"]].to_numpy()
            ).all(-1)
            missing = ~np.kron(alike, np.eye(2))[:, self.seen].any(axis=1)
            cross += missing[:, None] * self.nugget(new, self.frame)
            prior += (missing[:, None] == missing) * self.nugget(new, new) + np.diag(np.tile(self.own, len(new)))
        weights = np.linalg.solve(self.C, cross[:, self.seen].T)
        return np.tile(self.level, len(new)) + self.y @ weights, prior - cross[:, self.seen] @ weights

    def coefficients(self):
        """The mean and the sd of the slope in the price, and of each shop less the average shop."""
        price, shops = self.frame.price - self.first.price.mean(), pd.get_dummies(self.frame.shop).to_numpy(float)
        variances = self.at["covariates_weight"][[0, 1, 1, 1]] ** 2 / [self.first.price.var(ddof=0), 1, 1, 1]
        P = np.kron(np.diag(variances), self.at["covariates_B"])
        cross = np.kron(np.column_stack([price, shops]), np.eye(2))[self.seen] @ P
        contrasts = np.kron(np.eye(4) - np.outer(*[[0, 1, 1, 1]] * 2) / 3, np.eye(2))
        covariance = contrasts @ (P - cross.T @ np.linalg.solve(self.C, cross)) @ contrasts.T
        mean = contrasts @ cross.T @ np.linalg.solve(self.C, self.y)
        return mean.reshape(4, 2), np.sqrt(covariance.diagonal()).reshape(4, 2)


def sines(seed):
    """Three noisy copies of one sine, so that every correlation is as near to one as the data can tell."""
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, 20, 80))
    return pd.DataFrame(np.sin(t)[:, None] + rng.normal(0, 0.1, (80, 3)), t)


def varied(seed):
    """One of many small tables that are hard on NUTS, with its inputs in the index."""
    rng, kind = np.random.default_rng([1, seed]), seed % 10
    if kind == 0:
        return sines(seed)
    p, n = int(rng.integers(2, 5)), int(rng.integers(30, 100))
    x = np.sort(rng.uniform(0, 100, n)) if seed % 3 else np.arange(n) * 100 / n
    name, ls = rng.choice(["Matern12", "Matern32", "Matern52"]), rng.lognormal(np.log(10), 0.6)
    terms, noise = [(reference.random_covariance(rng, p), name, ls)], rng.uniform(0.05, 0.5, p)
    if kind == 1:  # near-perfect correlations
        terms = [(coupled(p, 0.999), name, ls)]
    elif kind == 2:  # vanishing noise
        noise[: 1 + seed % 2 * p] = 1e-3
    elif kind == 3:  # two scales
        terms = [(coupled(p, 0.7) / 4, "Matern32", 2.0), (reference.random_covariance(rng, p), name, 40.0)]
    elif kind == 4:  # mostly noise
        noise *= 5
    elif kind == 5:  # a plane
        x, p = rng.uniform(0, 100, (40, 2)), 2
        terms, noise = [(coupled(2, 0.8), name, 30.0)], noise[:2]
    values = draw(rng, x, terms, noise)
    if kind == 6:  # random walks with a drift
        values = np.cumsum(rng.normal(0.2, 1, (n, p)) @ np.linalg.cholesky(coupled(p, 0.6)).T, axis=0)
    elif kind == 7:  # heavy tails
        values += 0.2 * rng.standard_t(2, values.shape)
    elif kind == 8:  # a short record
        values[12:, 0] = np.nan
    values[rng.random(values.shape) < 0.15 * (seed // 10 % 2)] = np.nan
    index = pd.MultiIndex.from_arrays(x.T, names=["x", "y"]) if x.ndim > 1 else x
    return pd.DataFrame(values * rng.lognormal(0, 2, p), index)
