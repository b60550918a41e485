"""Whole programs on all cores, from a new interpreter: import, compilation, sampling and prediction."""

import importlib

import arviz as az
import pandas as pd
import pymc as pm

from tests.benchmarks.harness import Figure, Race, duration, in_new_process, once

MARGINAL = "`pm.gp.Marginal`"


def load(module):
    importlib.import_module(module)


def two_kernels(stock):
    from tests import examples

    model, gp, Xnew = examples.waves(two_kernels=True, stock=stock)
    with model:
        idata = pm.sample(chains=4, random_seed=0, progressbar=False)
        gp.conditional("preds", Xnew)
        pm.sample_posterior_predictive(idata, var_names=["preds"], progressbar=False)


def spin_rates(path, stock):
    """The lowest bulk ESS of the length scale, the noise and ``B``, and the seconds that `pm.sample` takes."""
    from pymc_mogp import ICM

    table = pd.read_csv(path)
    X, y = table[["x", "output_idx"]].to_numpy(float), table["y"].to_numpy()
    with pm.Model():
        kernel = pm.gp.cov.Matern32(2, pm.Gamma("ell", 2, 0.1), active_dims=[0])
        W, kappa = pm.Normal("W", 0, 1, shape=(5, 2)), pm.Gamma("kappa", 1.5, 1, shape=5)
        pm.Deterministic("B", W @ W.T + pm.math.eye(5) * kappa)
        if stock:
            gp = pm.gp.Marginal(cov_func=kernel * pm.gp.cov.Coregion(2, W, kappa, active_dims=[1]))
        else:
            gp = ICM(kernel, 5, means=0, W=W, kappa=kappa)
        gp.marginal_likelihood("y", X, y, sigma=pm.HalfNormal("sigma", 1))
        runs = []
        pm.sample(1, tune=1, chains=1, progressbar=False, compute_convergence_checks=False)
        seconds = once(lambda: runs.append(pm.sample(500, tune=500, chains=2, random_seed=0, progressbar=False)))
    ess = az.ess(runs[0], var_names=["ell", "sigma", "B"])
    return min(float(values.min()) for values in ess.data_vars.values()), seconds


def run(data):
    ours, base = (min(in_new_process(load, name)[0] for _ in range(3)) for name in ("pymc_mogp", "pymc"))
    yield Figure("`import pymc_mogp`", f"{duration(ours)}, of which `import pymc` takes {duration(base)}")
    label = "two-kernel script: 4 chains, then 4,000 predictive draws"
    for cold, cache, target in [(True, "empty", 1), (False, "warm", 3)]:
        runs = [[in_new_process(two_kernels, stock, cold=cold)[0] for _ in range(2 - cold)] for stock in (False, True)]
        yield Race(f"{label}, {cache} compile cache", runs[0][-1], MARGINAL, runs[1][-1], target)
    if data:
        runs = (in_new_process(spin_rates, str(data / "spin_rates_top5.csv"), stock)[1] for stock in (False, True))
        ours, theirs = (ess / seconds for ess, seconds in runs)
        result = f"{ours:.0f}, against {theirs:.1f} for {MARGINAL}: {ours / theirs:.0f}×"
        yield Figure("spin rates, 251 values: effective samples a second, warm cache", result)
