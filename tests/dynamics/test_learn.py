"""`learn_dynamics` on systems whose laws are known."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.interpolate import CubicSpline
from scipy.linalg import expm

from pymc_mogp import learn_dynamics
from tests.dynamics import learn_problems as problems
from tests.dynamics.learn_problems import DRIFT, TAU, System, drift, heat, spectral

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
slow = pytest.mark.slow


def fitted(system, messy=False, **options):
    return system.learn(system.simulate(messy=messy)[0], **options)


@pytest.fixture(scope="module")
def runs():
    return drift().simulate()[0]


@pytest.fixture(scope="module")
def dynamics(runs):
    return drift().learn(runs)


@pytest.fixture(scope="module")
def burgers():
    return fitted(problems.burgers())


@pytest.mark.parametrize("messy", [False, pytest.param(True, marks=slow)])
def test_convection_and_diffusion(messy):
    system = problems.convection()
    runs, truths = system.simulate(messy=messy)
    dynamics = system.learn(runs)
    np.testing.assert_allclose(dynamics.coefficients.sel(term=["u_xx", "u_yy"]), 0.25, rtol=0.04)
    np.testing.assert_allclose(dynamics.coefficients.sel(term=["u_x", "u_y"]), [-5, -2], rtol=0.01)
    np.testing.assert_allclose(dynamics.noise, 0.02, rtol=0.02)
    assert system.replay_error(dynamics, runs[:4], truths[:4]) < 1e-4
    score = system.score(dynamics, 6, draws=40)
    assert score["error"] < 0.015 and 0.8 < score["coverage"] < 0.97


@slow
def test_a_gp_law_beats_a_linear_one_that_is_flagged():
    system = problems.nonlinear()
    runs = system.simulate()[0]
    with pytest.warns(RuntimeWarning, match="misses 1.% of the change"):
        linear = system.score(system.learn(runs, cov_func=None), 2, draws=20)
    assert linear["coverage"] > 0.8  # the bands widen to hold the law's misfit
    assert system.score(system.learn(runs), 2)["error"] < min(0.02, linear["error"] / 3)


@pytest.mark.parametrize(
    "columns, kind, messy",
    [(2, "fixed", False), (2, "insulated", False), (1, "fixed", True), pytest.param(3, "fixed", False, marks=slow)],
)
def test_heat_in_a_box(columns, kind, messy):
    system = replace(heat(columns, kind == "insulated"), points=[100, 500, 3000][columns - 1], runs=6)
    dynamics = fitted(system, messy, n_basis=11 if columns == 3 else None)
    assert (dynamics.edges == kind).all()
    np.testing.assert_allclose(dynamics.coefficients.sel(term=["u_xx", "u_yy", "u_zz"][:columns]), 0.1, rtol=0.04)
    assert system.score(dynamics, 2)["centred"] < 0.06


def test_a_fixed_inlet_and_a_free_outlet():
    x = np.linspace(0, 1, 101)
    A = np.eye(101, k=-1) * 550 - np.eye(101) * 1000 + np.eye(101, k=1) * 450  # 0.05 u_xx − u_x
    A[0], A[-1, -2] = 0, 1000

    def draw(rng, t):
        u = rng.normal(0, 0.2) + rng.normal(0, 0.3, 4) @ np.sin(np.outer(np.arange(4) + 0.5, np.pi * x))
        path = CubicSpline(x, [expm(A * time) @ u for time in t], axis=1)
        return lambda X: path(X[:, 0])

    system = System(draw, [(0, 1)], False, 0.01, 150, 0.001, 8)
    dynamics = fitted(system)
    assert dynamics.edges.sel(column="x").values.tolist() == ["fixed", "insulated"]
    assert system.score(dynamics, 2)["error"] < 0.02


def test_a_channel_is_periodic_along_one_column_only():
    def draw(rng, t):
        k, m = np.indices((3, 3)).reshape(2, -1, 1) + np.array([0, 1])[:, None, None]
        weights = rng.normal(size=9) + 1j * rng.normal(size=9)
        path = weights * np.exp(np.outer(t, -0.05 * (k**2 + (np.pi * m) ** 2) - 2j * k))
        return lambda X: (path @ (np.exp(1j * k * X[:, 0]) * np.sin(np.pi * m * X[:, 1]))).real

    system = System(draw, [(0, TAU), (0, 1)], [True, False], 0.01, 400, 0.005, 6)
    dynamics = fitted(system)
    assert dynamics.edges.values.tolist() == [["periodic"] * 2, ["fixed"] * 2]
    np.testing.assert_allclose(dynamics.coefficients.sel(term=["u_x", "u_yy"]), [-2, 0.05], rtol=0.02)
    assert system.score(dynamics, 2)["error"] < 0.01


def test_burgers(burgers):
    np.testing.assert_allclose(burgers.coefficients.sel(term="u_xx"), 0.1, rtol=0.04)
    rate = burgers.rate(u=[-0.6, 0, 0.6], u_x=[-1.5, -0.5, 0.5, 1], u_xx=2.0)
    np.testing.assert_allclose(rate, 0.2 - rate.u * rate.u_x, atol=0.03)
    assert problems.burgers().score(burgers)["error"] < 0.02


def test_a_gp_law_is_not_used_far_from_its_data(burgers):
    x = np.linspace(0, TAU, 50)
    with pytest.raises(ValueError, match=r"At t = 0, u lies .* beyond that range"):
        burgers.forecast(x, 4 + np.sin(x), 0.1, progressbar=False)


def test_a_result_survives_pickling(burgers):
    xr.testing.assert_allclose(pickle.loads(pickle.dumps(burgers)).rate(u=[0.3], u_x=1), burgers.rate(u=[0.3], u_x=1))


def test_two_fields():
    system = problems.two_fields()
    dynamics = fitted(system, messy=True, fields=["fast", "slow"])
    found = dynamics.coefficients.sel(field="slow", term=["fast", "slow", "slow_x", "slow_xx"])
    np.testing.assert_allclose(found, [0.6, -0.3, -0.5, 0.1], rtol=0.05)
    rate = dynamics.rate(fast=np.linspace(-0.8, 0.8, 5), slow=0.2).sel(field="fast")
    np.testing.assert_allclose(rate, rate.fast - rate.fast**3 - 0.2, atol=0.02)
    assert system.score(dynamics, 2)["error"] < 0.02
    x = np.linspace(0, TAU, 40)
    start = pd.DataFrame({"slow": np.cos(x) / 2, "fast": np.sin(x) / 2})
    found = dynamics.forecast(x, start, [0], progressbar=False)["mean"]
    np.testing.assert_allclose(found.sel(time=0, field="slow"), start.slow, atol=0.01)


def test_fourth_order():
    def rate(u, d):
        return -0.2 * d(u, 0, 0) + 0.05 * d(u, 0, 0, 0) - 0.02 * d(u, 0, 0, 0, 0)

    system = drift(draw=spectral(rate, 16, 1, 5), noise=0.01)
    dynamics = fitted(system, max_derivative=4)
    np.testing.assert_allclose(dynamics.coefficients[2:5], [-0.2, 0.05, -0.02], rtol=0.03)
    assert system.score(dynamics, 2)["error"] < 0.02


@pytest.mark.parametrize("system", [drift(), drift(runs=2), drift(noise=0.25), heat(1)], ids=range(4))
def test_bands_cover(system):
    scores = [system.score(system.learn(system.simulate(seed)[0]), 6, draws=40) for seed in range(3)]
    assert 0.8 < np.mean([score["coverage"] for score in scores]) < 0.97


@pytest.mark.parametrize("system", [drift(runs=6), pytest.param(drift(runs=24), marks=slow)], ids=["6", "24"])
def test_coefficient_intervals_cover(system):
    assert 0.8 < system.interval_coverage(DRIFT, 25) < 0.97


def test_few_runs_give_no_standard_errors(runs):
    assert drift().learn(runs[:5]).standard_errors.isnull().all()


def test_heavy_noise_does_not_flatten_the_diffusion():
    np.testing.assert_allclose(fitted(drift(noise=0.25, runs=100)).coefficients.sel(term="u_xx"), 0.1, rtol=0.03)


def test_exact_data_give_the_exact_law():
    system = drift(noise=0.0)
    dynamics = fitted(system)
    np.testing.assert_allclose(dynamics.coefficients, DRIFT, atol=2e-4)
    assert system.score(dynamics, 1)["error"] < 1e-3


@pytest.mark.parametrize("n_basis", [None, 33])
def test_a_coarse_grid_is_not_aliased(n_basis):
    rng, t, X = np.random.default_rng(0), np.linspace(0, 0.8, 21), np.linspace(0, TAU, 17)[:, None]
    runs = [(t, X, drift().draw(rng, t)(X) + rng.normal(0, 0.02, (21, 17))) for _ in range(8)]
    np.testing.assert_allclose(drift().learn(runs, n_basis=n_basis).coefficients, DRIFT, atol=0.03)


def test_the_basis_grows_to_hold_a_ripple_in_a_new_field(dynamics):
    x, t = np.random.default_rng(0).uniform(0, TAU, 500), np.array([[0.0], [0.005]])
    truth = sum(a * np.exp(-(0.3 + 0.1 * k**2) * t) * np.sin(k * (x - t)) for a, k in [(1, 1), (0.2, 40)])
    np.testing.assert_allclose(dynamics.forecast(x, truth[0], t[:, 0], progressbar=False)["mean"], truth, atol=0.01)


def test_units_do_not_matter(runs, dynamics):
    moved = [(1.7e9 + 3600 * t, 1e3 + X / 1e3, 273 + Y / 1e4) for t, X, Y in runs]
    other = learn_dynamics(moved, (1e3, 1e3 + TAU / 1e3), True, progressbar=False)
    np.testing.assert_allclose(other.coefficients[:3] * 3600 * [1, 1e3, 1e6], dynamics.coefficients[:3], rtol=1e-3)
    here, there = (
        fit.forecast(X, Y[0], t - t[0], draws=10, random_seed=0, progressbar=False)
        for fit, (t, X, Y) in [(dynamics, runs[0]), (other, moved[0])]
    )
    np.testing.assert_allclose((there["mean"] - 273) * 1e4, here["mean"], atol=1e-3)
    np.testing.assert_allclose(there["sd"] * 1e4, here["sd"], rtol=0.02)


def test_messy_tables_give_the_clean_result(runs, dynamics):
    def messy(t, X, Y):
        rows = np.r_[np.random.default_rng(0).permutation(21), 3]
        dates = pd.Timestamp("2020") + pd.to_timedelta(np.r_[t[rows], 0.5], "s")
        return dates, pd.DataFrame({"depth": X[:, 0]}), np.ma.masked_invalid(np.vstack([Y[rows], np.nan * Y[0]]))

    found = drift().learn(messy(*run) for run in runs)
    assert found.coefficients.term.values.tolist() == ["u", "u_depth", "u_depth_depth", "constant"]
    np.testing.assert_allclose(found.coefficients, dynamics.coefficients, atol=1e-6)


def test_forecast_is_labelled_and_free_of_the_other_times(runs, dynamics, capsys):
    _, X, Y = runs[0]
    found = dynamics.forecast(X, Y[0], [1.0, 0.3, 1.0], [1.0, 1 + TAU], draws=20, prob=0.5, random_seed=1)
    assert "Forecasting" in capsys.readouterr().out
    assert found["mean"].dims == ("time", "point") and found.x.values.tolist() == [1, 1 + TAU]
    np.testing.assert_allclose(found.upper - found.lower, 2 * 0.67449 * found.sd, rtol=1e-5)
    alone = dynamics.forecast(X, Y[0], pd.to_timedelta([1], "s"), [1.0], progressbar=False)
    assert list(alone) == ["mean"]
    np.testing.assert_allclose(found["mean"].sel(time=1.0), alone["mean"].item(), atol=1e-10)


def test_rate_and_repr_agree_with_the_coefficients(dynamics):
    u, u_x, u_xx, constant = dynamics.coefficients.values
    path = xr.DataArray([1.0, 2.0], dims="step")
    np.testing.assert_allclose(dynamics.rate(u=path, u_x=path, u_xx=3), (u + u_x) * path + 3 * u_xx + constant)
    assert f"du/dt = {u:+.3g} u {u_x:+.3g} u_x" in repr(dynamics)


def test_runs_that_leave_the_law_open_are_refused(runs):
    t, X, Y = runs[0]
    noise = np.random.default_rng(0).normal(0, 0.01, Y.shape)
    with pytest.raises(ValueError, match="do not tell u from u_xx"):
        drift().learn([(t, X, np.exp(-0.4 * t[:, None]) * np.sin(X.T - t[:, None]) + noise)])
    with pytest.raises(ValueError, match="leave the law open"):
        drift().learn([(t, X, noise)])


@pytest.mark.parametrize(
    "system, options",
    [(drift(), {"max_derivative": 1}), (drift(points=8), {}), (drift(periodic=False), {"edges": "fixed"})],
    ids=["no diffusion", "too few points", "wrong edges"],
)
def test_a_poor_law_draws_a_warning(system, options):
    with pytest.warns(RuntimeWarning, match="misses .* of the change"):
        fitted(system, **options)


def test_open_edges_give_a_law_but_no_forecast(runs):
    with pytest.warns(RuntimeWarning, match="neither fixed nor insulated"):
        dynamics = learn_dynamics(runs, progressbar=False)
    np.testing.assert_allclose(dynamics.coefficients, DRIFT, atol=0.02)
    with pytest.raises(ValueError, match="end of x, the runs show u neither"):
        dynamics.forecast(runs[0][1], runs[0][2][0], 1.0)


def test_a_blow_up_is_an_error(runs):
    growth = drift().learn([(t, X, Y * np.exp(2 * t[:, None])) for t, X, Y in runs])
    with pytest.raises(ValueError, match="blows up from this field"):
        growth.forecast(runs[0][1], runs[0][2][0], 100.0, progressbar=False)
