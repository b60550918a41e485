"""`ODEGP` on predator and prey beside probdiffeq and `pm.ode`, and on the lynx and hare counts."""

import logging
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

from pymc_mogp import ODEGP
from tests.benchmarks.harness import Figure, Race, duration, gradient, in_new_process, median_time, once
from tests.dynamics import ode_problems as problems
from tests.dynamics.ode_problems import GUESS
from tests.dynamics.ode_problems import PREDATOR_PREY as CASE

NEAR = 1.001 * CASE.truth


def probdiffeq_gradient(derivatives, substeps=None):
    """A call that gives the isotropic solver's log likelihood and gradient, and that likelihood's error.

    Without `substeps` the steps are adaptive, with the settings of the package's Optax example. A fixed grid needs a
    value at each node, so those between the data get one with a vast noise, whose constant density is taken off.
    """
    import equinox
    import jax
    from probdiffeq import ivpsolve, probdiffeq

    jax.config.update("jax_enable_x64", True)
    every, u0, space = substeps or 1, jax.numpy.asarray(CASE.u0), probdiffeq.state_space_model_isotropic()
    grid = np.linspace(0, CASE.t[-1], (len(CASE.t) - 1) * every + 1)
    y, noise = np.zeros((len(grid), 2)), np.full(len(grid), 1e9)
    y[::every], noise[::every] = CASE.solve(), CASE.noise

    def loop(condition, body, init):
        return equinox.internal.while_loop(condition, body, init, kind="bounded", max_steps=8)

    def logp(log_theta):
        field = probdiffeq.ode(lambda u, /, *, t: jax.numpy.stack(CASE.rhs(u, t, jax.numpy.exp(log_theta))))
        coefficients, _ = probdiffeq.jetexpand_ode_unroll(num=derivatives)(field, [u0], t=0.0)
        prior = space.prior_wiener_integrated(coefficients, output_scale=1.0 if substeps else 10.0)
        strategy = probdiffeq.strategy_smoother_fixedinterval if substeps else probdiffeq.strategy_smoother_fixedpoint
        constraint = space.constraint_ode_ts0(field)
        solver = probdiffeq.solver(strategy=strategy(), constraint=constraint)
        if substeps:
            solution = ivpsolve.solve_fixed_grid(solver=solver)(prior, grid=grid)
        else:
            error = probdiffeq.error_state_std(constraint=constraint)
            solve = ivpsolve.solve_adaptive_save_at(solver=solver, error=error, while_loop=loop)
            solution = solve(prior, save_at=grid, atol=1e-4, rtol=1e-2)
        return probdiffeq.loss_lml_timeseries(average_pdfs=False)(y, posterior=solution.solution_full, std=noise)

    both, x = jax.jit(jax.value_and_grad(logp)), jax.numpy.log(NEAR)
    exact = CASE.exact_logp(NEAR) + 2 * (len(grid) - len(CASE.t)) * stats.norm.logpdf(0, scale=1e9)
    return lambda: jax.block_until_ready(both(x)), abs(float(both(x)[0]) - exact)


def stock_model():
    """The same model through `pm.ode`, whose times must be later than `t0`."""
    equation = pm.ode.DifferentialEquation(
        lambda u, t, theta: CASE.rhs(u, t, [theta[k] for k in range(4)]), CASE.t[1:], n_states=2, n_theta=4, t0=0
    )
    with pm.Model() as model:
        theta = np.exp(pm.Normal("log_theta", np.log(NEAR), 10))
        pm.Normal("y", equation(CASE.u0, [theta[k] for k in range(4)]), CASE.noise, observed=CASE.solve()[1:])
    return model


def likelihood_error(model, call, left_out=0):
    """How far a log density at `NEAR` is from that of SciPy's solver, once the prior is taken off."""
    exact = CASE.exact_logp(NEAR) - left_out * stats.norm.logpdf(0, scale=CASE.noise)
    return abs(call()[0] - model.compile_logp(model.free_RVs, mode="FAST_COMPILE")(model.initial_point()) - exact)


def races():
    model, stock = CASE.model(NEAR)[0], stock_model()
    calls = {name: gradient(model, name.lower()) for name in ("Numba", "C", "JAX")}
    ours = {name: median_time(call) for name, call in calls.items()}
    yield Figure("error of the log likelihood, with the defaults", f"{likelihood_error(model, calls['Numba']):.0e}")
    for settings, arguments, backends, target in [
        ("as in its Optax example", (1,), ours, 4),
        ("order 4, 16 substeps", (4, 16), ["Numba"], 4),
        ("order 2, 1 substep", (2, 1), ["Numba"], None),
    ]:
        call, error = probdiffeq_gradient(*arguments)
        peer, theirs = f"probdiffeq, {settings} (error {error:.0e})", median_time(call)
        yield from (Race(f"value and gradient, {name}", ours[name], peer, theirs, target) for name in backends)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        call = gradient(stock, "c")
    peer = f"`pm.ode` (error {likelihood_error(stock, call, 2):.0e})"
    yield Race("value and gradient, Numba", ours["Numba"], peer, median_time(call), 50)


def first_gradients():
    return [once(lambda case=case: gradient(case.model()[0])) for case in (CASE, problems.FITZHUGH_NAGUMO)]


def first_run():
    cold, warm = (in_new_process(first_gradients, cold=cold)[1] for cold in (True, False))
    yield Figure("model to first gradient, from an empty compile cache", duration(cold[0]))
    yield Figure("the same for a second equation with as many outputs", duration(cold[1]))
    yield Figure("the same for the first, in a later process", duration(warm[0]))


def accuracy():
    likelihoods, fits = [], []
    for case, guess in (problems.in_units(*units) for units in [(1, 1), *problems.UNITS]):
        fits.append(np.abs(case.model(guess)[1].find_start(progressbar=False)["theta"] / case.truth - 1).max())
        model, near = case.model(substeps=16)[0], 1.001 * case.truth
        found = model.compile_logp(model.observed_RVs, mode="FAST_COMPILE")({"log_theta": np.log(near)})
        likelihoods.append(abs(found - case.exact_logp(near)))
    for work, errors, limit in [
        ("error of the log likelihood at 16 substeps", likelihoods, 1e-3),
        ("largest relative error of `find_start`", fits, 1e-4),
    ]:
        result = f"{errors[0]:.0e}; at most {max(errors):.0e} in other units"
        yield Figure(work, result, f"{limit:.0e}", max(errors) < limit)
    gp = CASE.model(GUESS)[1]
    yield Figure("time of `find_start`", duration(median_time(lambda: gp.find_start(progressbar=False))))
    points = [gp.find_start({"log_theta": np.log(start)}, progressbar=False) for start in problems.far_starts()]
    found = sum(np.abs(point["theta"] / CASE.truth - 1).max() < 1e-4 for point in points)
    yield Figure("starts up to 4× off that find the truth", f"{found} of 20", "18", found >= 18)
    error = np.abs(problems.adam(400) / CASE.truth - 1).max()
    yield Figure("largest relative error after 400 steps of Adam", f"{error:.0e}", "1e-02", error < 1e-2)


def lynx_and_hare(data):
    counts, reference = pd.read_csv(data / "lynx_hare.csv"), pd.read_csv(data / "posteriordb_reference.csv")
    reference = reference[reference["posterior"].str.contains("lotka_volterra")]
    with pm.Model():
        theta = pm.TruncatedNormal("theta", [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05], lower=0)
        start, noise = pm.LogNormal("start", np.log(10), 1, shape=2), pm.LogNormal("noise", -1, 1, shape=2)
        gp = ODEGP(problems.log_predator_prey, np.log(start), theta, t0=1900)
        gp.marginal_likelihood("y", counts["year"], np.log(counts[["hare", "lynx"]]), noise)
        traces = []

        def sample(draws):
            options = {"chains": 4, "cores": 1, "random_seed": 0, "progressbar": False, "tune": draws}
            point = gp.find_start(progressbar=False)
            options |= {"compile_kwargs": {"jitter_rvs": set()}, "nuts": {"adaptation": "low_rank"}}
            traces.append(pm.sample(draws, initvals=point, **options))

        with warnings.catch_warnings(action="ignore"):  # early tuning meets the step limit; divergences are counted
            sample(10)
            seconds = once(lambda: sample(1000))
    names, idata = ["theta", "start", "noise"], traces[-1]
    draws = np.hstack([np.vstack(idata.posterior[name].to_numpy()) for name in names])
    shift = np.abs((draws.mean(axis=0) - reference["mean"]) / reference["sd"]).max()
    spread = np.abs(draws.std(axis=0) / reference["sd"] - 1).max()
    least, diverged = min(az.ess(idata)[name].min() for name in names), idata.sample_stats["diverging"].sum()
    result = f"{duration(seconds)}; least effective sample size {least:,.0f}, {diverged.item()} divergences"
    yield Figure("lynx and hare: `find_start` and NUTS, 4 chains of 1000 + 1000 draws", result)
    yield Figure("lynx and hare: largest error of a posterior mean", f"{shift:.2f} sd", "0.15 sd", shift < 0.15)
    yield Figure("lynx and hare: largest error of a posterior sd", f"{spread:.1%}", "15%", spread < 0.15)


def run(data):
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    yield from races()
    yield from first_run()
    yield from accuracy()
    if data is not None:
        yield from lynx_and_hare(data)
