"""The low-rank solver: its gradient as the data grow, its sampling and prediction, and PyMC's own approximations."""

import time
import warnings

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

from pymc_mogp import ICM, ApproximationWarning, Hilbert, Inducing
from pymc_mogp.data.scales import DefaultPriors
from pymc_mogp.models.priors import full_rank
from tests.benchmarks.harness import Figure, Race, duration, gradient, median_time, once
from tests.reference import DenseGP, kernel, likelihood, stack

P, M, C = 4, [16, 16], 1.6
MIXING = np.linalg.cholesky(0.5 * np.eye(P) + 0.5)


def field(X, seed=0):
    """Four correlated, nearly Matérn 5/2 fields of length scale 0.3, by random features."""
    rng = np.random.default_rng(seed)
    omega = rng.normal(size=(2, 100)) / np.sqrt(rng.chisquare(5, 100) / 5) / 0.3
    phase, weights = rng.uniform(0, 2 * np.pi, 100), rng.normal(size=(100, P)) @ MIXING.T * np.sqrt(2 / 100)
    return np.cos((X @ omega + phase).astype("float32")) @ weights


def simulate(values, shared, seed=1):
    """Wide data if the outputs share their inputs, and else stacked data."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(values // P if shared else values, 2))
    Y = field(X) + 0.3 * rng.normal(size=(len(X), P))
    output = rng.integers(P, size=len(X))
    return (X, Y) if shared else (np.column_stack([X, output]), Y[np.arange(len(X)), output])


def priors(input_dim=2):
    ls = pm.LogNormal("ls", np.log(0.3), 0.5)
    B = pm.Deterministic("B", full_rank("B", DefaultPriors.standard(tuple(range(P))), None))
    return pm.gp.cov.Matern52(input_dim, ls, active_dims=[0, 1]), B, pm.HalfNormal("noise", shape=P)


def ours(X, y, solver):
    with pm.Model() as model:
        own, B, noise = priors()
        gp = ICM(own, P, B=B, means=0.0, solver=solver)
        gp.marginal_likelihood("y", X, y, noise)
    return model, gp


def hand_built(X, Y, summed):
    """An ICM on `pm.gp.HSGP`, centred as suits so much data. If `summed`, the same density comes from sums."""
    with pm.Model() as model:
        own, B, noise = priors()
        Phi, root = pm.gp.HSGP(m=M, c=C, cov_func=own).prior_linearized(X)
        Phi, L = Phi.eval(mode="FAST_COMPILE"), pt.linalg.cholesky(B)
        W = pm.Flat("W", shape=(Phi.shape[1], P))
        Z = pt.linalg.solve_triangular(L, (W / root[:, None]).T, lower=True)
        pm.Potential("prior", -(Z**2).sum() / 2 - P * pt.log(root).sum() - len(Phi.T) * pt.log(pt.diag(L)).sum())
        if summed:
            squares = (Y**2).sum(axis=0) + (W * (Phi.T @ Phi @ W - 2 * Phi.T @ Y)).sum(axis=0)
            pm.Potential("y", -(squares / noise**2 / 2 + len(Y) * pt.log(noise * np.sqrt(2 * np.pi))).sum())
        else:
            pm.Normal("y", Phi @ W, noise, observed=Y)
    return model


def sample(compiled, adaptation):
    """Return the trace, its least effective sample size, and the gradients and seconds, tuning included."""
    start = time.perf_counter()
    idata = nutpie.sample(compiled, draws=400, tune=400, chains=1, seed=0, progress_bar=False, adaptation=adaptation)
    seconds, effective = time.perf_counter() - start, az.ess(idata, var_names=["ls", "B", "noise"]).to_dataset()
    steps = sum(int(idata[group]["n_steps"].sum()) for group in ("sample_stats", "warmup_sample_stats"))
    return idata, min(float(part.min()) for part in effective.values()), steps, seconds


def marginal_approx(X, y, Z):
    with pm.Model() as model:
        own, B, noise = priors(3)
        gp = pm.gp.MarginalApprox(cov_func=own * pm.gp.cov.Coregion(3, B=B, active_dims=[2]), approx="VFE")
        gp.marginal_likelihood("y", X, stack(Z, P), y, noise[0], jitter=1e-10)
    return model


def agreeing(*models):
    """Return each model's gradient call, once they have given the same log density."""
    calls = list(map(gradient, models))
    np.testing.assert_allclose(*(call()[0] for call in calls), rtol=1e-6)
    return calls


def accuracy():
    rng, X = np.random.default_rng(0), simulate(2000, False)[0]
    terms, noise = [(MIXING @ MIXING.T, kernel("ExpQuad", 0.2))], (0.09 * np.eye(2000), np.zeros(P))
    y = np.linalg.cholesky(DenseGP(terms, X, np.zeros(2000), *noise).C) @ rng.normal(size=2000)
    exact, new = DenseGP(terms, X, y, *noise), stack(rng.uniform(size=(250, 2)), P)
    mean = exact.conditional(new)[0]
    solvers = [Hilbert(8, 2.4), Hilbert(16, 2.4), Hilbert(24, 2.4), Hilbert(), Inducing(50), Inducing(200)]
    for solver in solvers:
        with pm.Model() as model:
            own = pm.gp.cov.ExpQuad(2, pm.LogNormal("ls", np.log(0.2), 0.3))
            gp = ICM(own, P, B=terms[0][0], means=0.0, solver=solver)
            gp.marginal_likelihood("y", X, y, 0.3)
        error = np.abs(gp.predict(new, {"ls": 0.2}, diag=True)[0] - mean).max() / y.std()
        gap, verdict = likelihood(model)(np.log(0.2)) - exact.logp(), gp.check_approximation({"ls": 0.2}).ok
        found = f"{gap:+.2g}; {100 * error:.2g}%; {'passes' if verdict else 'fails'}"
        target = "means within 1%" if solver == Hilbert() else ""
        label = f"`{solver!r}` on 2,000 values: error in the log density; worst mean; check"
        yield Figure(label, found, target, not target or error < 0.01)


def run(data):
    warnings.simplefilter("ignore", ApproximationWarning)
    yield from accuracy()
    for shared, layout in [(True, "shared inputs"), (False, "scattered inputs")]:
        few, many = (gradient(ours(*simulate(n, shared), Hilbert(M, C))[0]) for n in (10**4, 10**6))
        few, many = np.median([[median_time(call, 0.3) for call in (few, many)] for _ in range(3)], axis=0)
        label = f"Hilbert gradient, {layout}: 10,000 values, then 1,000,000"
        yield Figure(label, f"{duration(few)}, {duration(many)}", "within 20%", abs(many / few - 1) < 0.2)
    arrays = simulate(10**6, False)
    seconds = once(lambda: ours(*arrays, Hilbert(M, C))[0].logp())
    yield Figure("Hilbert, 1,000,000 scattered values: building the model and its sums", duration(seconds))

    X, Y = simulate(100_000, True)
    model, gp = ours(X, Y, Hilbert(M, C))
    each = median_time(agreeing(summed := hand_built(X, Y, True), hand_built(X, Y, False))[1])
    compiled = [nutpie.compile_pymc_model(part) for part in (model, summed)]
    for adaptation, label in [("diag", "default"), ("low_rank", "low-rank")]:
        (idata, effective, _, seconds), (_, theirs, steps, on_sums) = (sample(part, adaptation) for part in compiled)
        label = f"100,000 values, {label} adaptation: one effective sample"
        yield Race(label, seconds / effective, "an ICM on `pm.gp.HSGP`", steps * each / theirs, 10)
        yield Race(label, seconds / effective, "the same, rewritten by hand on sums", on_sums / theirs)
    new, thinned = np.random.default_rng(0).uniform(size=(10_000, 2)), idata["posterior"].isel(draw=slice(100))
    seconds = once(lambda: gp.predict_posterior(thinned, new, progressbar=False))
    yield Figure("Hilbert `predict_posterior`: 100 draws at 10,000 inputs × 4 outputs", duration(seconds))

    X, y = simulate(20_000, False)
    model, gp = ours(X, y, Inducing(100))
    times = map(median_time, agreeing(model, marginal_approx(X, y, gp.approximation.Z)))
    label = "Inducing gradient: 20,000 scattered values, 100 points"
    yield Race(label, next(times), "`pm.gp.MarginalApprox`", next(times), 3)
