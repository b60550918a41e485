"""Fitting `ODEGP` models: `find_start`, Optax and NUTS."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy.optimize import least_squares

from pymc_mogp import ODEGP
from tests.dynamics import ode_problems as problems
from tests.dynamics.ode_problems import GUESS, PREDATOR_PREY


def error(point, case):
    return np.abs(point["theta"] / case.truth - 1).max()


@pytest.mark.parametrize("units", [(1.0, 1.0), *problems.UNITS])
def test_predator_and_prey_from_the_guess_in_any_units(units):
    case, guess = problems.in_units(*units)
    assert error(case.model(guess)[1].find_start(progressbar=False), case) < 1e-4


@pytest.mark.parametrize("units", [(1.0, 1.0), pytest.param((1e3, 100.0), marks=pytest.mark.slow)])
def test_predator_and_prey_from_far_starts(units):
    case, guess = problems.in_units(*units)
    _, gp = case.model(guess)
    starts = problems.far_starts() * guess / GUESS
    assert sum(error(gp.find_start({"log_theta": np.log(x)}, progressbar=False), case) < 1e-4 for x in starts) >= 18


def test_variables_on_their_own_scale_and_the_default_noise():
    case, guess = problems.in_units(1e3, 100)
    y = case.solve() + case.noise * np.random.default_rng(0).normal(size=(50, 2))
    with pm.Model() as model:
        theta, u0 = pm.Normal("theta", guess, 10 * guess), pm.Normal("u0", 1.2 * case.u0, case.u0)
        gp = ODEGP(case.rhs, u0, theta)
        gp.marginal_likelihood("y", case.t, y)
    point, truth = gp.find_start(progressbar=False), np.r_[case.truth, case.u0]

    def residuals(x):
        return np.ravel((case.solve(*[(x * truth)[:4], None, (x * truth)[4:]]) - y) / point["y_noise"])

    np.testing.assert_allclose(np.r_[point["theta"], point["u0"]] / truth, least_squares(residuals, np.ones(6)).x, 1e-4)
    np.testing.assert_allclose(point["y_noise"], np.std(gp.predict(case.t, point, True)[0] - y, axis=0), 0.03)
    assert set(point) == {variable.name for variable in model.unobserved_value_vars}


def test_sir_with_only_the_infected_observed():
    case = problems.SIR
    _, gp = case.model(case.truth * [0.4, 3], case.solve() * [np.nan, 1, np.nan])
    point = gp.find_start(progressbar=False)
    assert error(point, case) < 1e-4
    np.testing.assert_allclose(gp.predict(case.t, point, diag=True)[0], case.solve(), atol=1e-4)


def test_two_series_share_their_parameters():
    cases = PREDATOR_PREY, replace(PREDATOR_PREY, u0=np.array([10.0, 3.0]))
    with pm.Model():
        theta = pm.LogNormal("theta", np.log(GUESS), 1)
        for name, case in zip("ab", cases, strict=True):
            gp = case.gp(theta)
            gp.marginal_likelihood(name, case.t, case.solve(), case.noise)
    assert error(gp.find_start(progressbar=False), PREDATOR_PREY) < 1e-4


def test_adam_on_the_jax_log_density():
    pytest.importorskip("optax")
    assert np.abs(problems.adam(400) / PREDATOR_PREY.truth - 1).max() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"compile_kwargs": {"jitter_rvs": set()}},
        {"backend": "c", "init": "adapt_diag"},
        {"nuts_sampler": "numpyro", "nuts": {"jitter": False}},
    ],
    ids=["numba", "c", "jax"],
)
def test_nuts_and_the_predictive_samplers(options):
    """The data are so precise that the posterior is the normal one around the least-squares fit."""
    case, backend = PREDATOR_PREY, "jax" if "nuts" in options else options.get("backend", "numba")
    y = case.solve() + case.noise * np.random.default_rng(0).normal(size=(50, 2))
    exact = least_squares(lambda x: np.ravel(case.solve(np.exp(x)) - y) / case.noise, np.log(case.truth))
    sd, t = np.linalg.inv(exact.jac.T @ exact.jac).diagonal() ** 0.5, np.array([3.0, 25.0])
    model, gp = case.model(GUESS, y)
    with model:
        quiet = {"random_seed": 0, "progressbar": False}
        idata = pm.sample(500, tune=300, chains=1, initvals=gp.find_start(progressbar=False), **quiet, **options)
        gp.conditional("u", t)
        few = idata.isel(draw=slice(20))
        drawn = pm.sample_posterior_predictive(few, var_names=["u", "y"], backend=backend, **quiet).posterior_predictive
    draws = idata.posterior["log_theta"].to_numpy()[0]
    assert not idata.sample_stats["diverging"].any()
    assert np.abs((draws.mean(axis=0) - exact.x) / sd).max() < 0.35
    np.testing.assert_allclose(draws.std(axis=0), sd, 0.25)
    np.testing.assert_allclose(drawn["u"][0], [case.solve(np.exp(x), t) for x in draws[:20]], 1e-4)
    np.testing.assert_allclose((drawn["y"][0] - [case.solve(np.exp(x)) for x in draws[:20]]).std(), case.noise, 0.1)
