"""`SpectralMixture` beside MOGPTK's, and `Convolved` on the Jura soil data."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm

from pymc_mogp import MultiOutputGP, cov
from tests.benchmarks.harness import Figure, Race, gradient, median_time

OUTPUTS, COMPONENTS, NOISE = 4, 3, 0.3
PAPER_MAE, STARTS = 0.4552, 4


def spectral_problem(count):
    """Stacked series, each at its own random times, and a value of every kernel parameter."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.uniform(0, 50, count), np.repeat(np.arange(OUTPUTS), count // OUTPUTS)])
    y = np.sin(2 * X[:, 0] + X[:, 1]) + NOISE * rng.normal(size=count)
    limits = {"W": (0.5, 1), "frequency": (0.1, 0.5), "ls": (2, 8), "delay": (-0.5, 0.5), "phase": (-1, 1)}
    return X, y, {name: rng.uniform(*pair, (OUTPUTS, COMPONENTS)) for name, pair in limits.items()}


def our_spectral(X, y, values):
    with pm.Model() as model:
        kernel = cov.SpectralMixture(2, **{name: pm.Flat(name, shape=value.shape) for name, value in values.items()})
        MultiOutputGP(kernel, OUTPUTS, means=0.0).marginal_likelihood("y", X, y, pm.Flat("noise", shape=OUTPUTS))
    return gradient(model, point=values | {"noise": np.full(OUTPUTS, NOISE)})


def mogptk_spectral(X, y, values):
    from mogptk import gpr

    kernel, ls = gpr.MultiOutputSpectralMixtureKernel(COMPONENTS, OUTPUTS), values["ls"]
    kernel.weight.assign(values["W"] * np.sqrt(ls / np.sqrt(2 * np.pi)))
    kernel.mean.assign(values["frequency"][..., None])
    kernel.variance.assign(ls[..., None] ** -2)
    kernel.delay.assign(-values["delay"][..., None])
    kernel.phase.assign(values["phase"] / (2 * np.pi))
    return gpr.Exact(kernel, X[:, ::-1].copy(), y[:, None], variance=np.full(OUTPUTS, NOISE**2)).loss


def spectral(count, target=None):
    problem = spectral_problem(count)
    ours, theirs = our_spectral(*problem), mogptk_spectral(*problem)
    np.testing.assert_allclose(ours()[0], -theirs().item(), rtol=1e-4)  # the two compute the same model
    work = f"`SpectralMixture`, {count} values, {OUTPUTS} outputs, {COMPONENTS} components"
    return Race(work, median_time(ours, 2.0), "MOGPTK", median_time(theirs, 2.0), target)


def random_start(seed):
    rng = np.random.default_rng(seed)
    W, ls = rng.uniform(0, 1, (3, 2)), np.exp(rng.uniform(np.log(0.02), 0, (1, 2, 1)))
    return {"W": W, "ls": np.broadcast_to(ls, (3, 2, 2))}


def jura(data):
    """Cadmium at the test sites, from two latent functions. The training data choose among the modes."""
    frame = pd.read_csv(data / "jura.csv")
    X, test = frame[["x_km", "y_km"]].to_numpy(), (frame.split == "test").to_numpy()
    Y = frame[["Cd", "Ni", "Zn"]].assign(Cd=frame.Cd.mask(test))
    spread = Y.std().to_numpy()[:, None]
    with pm.Model():
        W = spread * pm.Normal("W", 0.5, 1, shape=(3, 2))
        ls = pm.LogNormal("ls", np.log([[0.1], [1.0]]), 1.5, shape=(3, 2, 2))
        gp = MultiOutputGP(cov.Convolved(3, W, ls), list(Y))
        gp.marginal_likelihood("y", X, Y)
        errors = {}
        for start in [None, *map(random_start, range(1, STARTS))]:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                point, result = pm.find_MAP(start=start, progressbar=False, return_raw=True)
            errors[result.fun] = np.abs(gp.predict(X[test], point, diag=True)[0][:, 0] - frame.Cd[test]).mean()
    best, work = errors[min(errors)], f"`Convolved` on Jura cadmium, {STARTS} starts"
    target = f"{PAPER_MAE} + 0.01 at most"
    yield Figure(f"{work}: mean absolute error at the highest mode", f"{best:.4f}", target, best < PAPER_MAE + 0.01)
    yield Figure(f"{work}: at each mode, from the highest", ", ".join(f"{errors[k]:.4f}" for k in sorted(errors)))


def run(data):
    yield spectral(100)
    yield spectral(1000, target=2)
    if data:
        yield from jura(data)
