"""Simulated tables for the tests of `fit`, and the dense reference for a fitted one."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_mogp import fit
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
