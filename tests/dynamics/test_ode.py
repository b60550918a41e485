"""`ODEGP`'s likelihood and solution, against SciPy's solvers and a dense GP."""

import pickle
import warnings
from dataclasses import replace

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

from pymc_mogp import ODEGP, build_XY, plot_calibration, plot_components, plot_outputs
from pymc_mogp.dynamics.ode.problem import SolverError
from tests.dynamics import ode_problems as problems
from tests.dynamics.ode_problems import GUESS, PREDATOR_PREY, Case
from tests.dynamics.ode_reference import LINEAR, moments
from tests.reference import INTERPRETED, assert_close, finite_differences, likelihood

slow = pytest.mark.slow


def noisy(case, seed=0, missing=0.0):
    rng, y = np.random.default_rng(seed), case.solve()
    return np.where(rng.random(y.shape) < missing, np.nan, y + case.noise * rng.normal(size=y.shape))


def logp_at(case, params, y=None, **options):
    return float(likelihood(case.model(y=y, **options)[0])(np.log(params)))


LOOSE = {"diffusion": [3e3, 1e3], "substeps": 2}
NEW = np.array([2.9, 0.0, 0.7, 1.0, 2.0])


@pytest.fixture(scope="module")
def linear():
    """A model in which the solution's doubt is larger than the noise."""
    y = noisy(LINEAR)
    y[[1, 4], [0, 1]] = np.nan
    with pm.Model() as model:
        gp = LINEAR.gp(**LOOSE)
        gp.marginal_likelihood("y", LINEAR.t, y, LINEAR.noise)
    return model, gp, y


def dense_data(gp, y, new=()):
    times = np.r_[LINEAR.t, new]
    mean, K = moments(gp, times)
    seen = np.flatnonzero(~np.isnan(y))
    return mean, K, seen, y.ravel()[seen] - mean[seen], K[np.ix_(seen, seen)] + LINEAR.noise**2 * np.eye(len(seen))


def dense_conditional(gp, y):
    (mean, K, seen, residual, C), new = dense_data(gp, y, NEW), slice(y.size, None)
    return mean[new] + K[new, seen] @ np.linalg.solve(C, residual), K[new, new] - K[new, seen] @ np.linalg.solve(
        C, K[seen, new]
    )


def test_the_likelihood_is_that_of_the_dense_gp(linear):
    model, gp, y = linear
    *_, residual, C = dense_data(gp, y)
    assert C.diagonal().max() > 2 * LINEAR.noise**2  # the solver's doubt matters here
    assert_close(likelihood(model)(), stats.multivariate_normal(cov=C).logpdf(residual), 1e-7)


def test_predictions_are_those_of_the_dense_gp(linear):
    _, gp, y = linear
    mean, covariance = dense_conditional(gp, y)
    assert_close(gp.predict(NEW)[0], mean.reshape(-1, 2))
    assert_close(gp.predict(NEW)[1], covariance, 1e-5)  # the wide prior of the first steps costs digits
    variances = covariance.diagonal().reshape(-1, 2)
    assert_close(gp.predict(NEW, diag=True, pred_noise=True)[1], variances + LINEAR.noise**2, 1e-5)


def assert_drawn_from(draws, mean, covariance):
    """Whitened by the covariance, the draws are standard normal."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > 1e-7 * values.max()
    z = (draws.reshape(len(draws), -1) - mean) @ vectors[:, kept] / values[kept] ** 0.5
    assert np.abs(z.mean(axis=0)).max() < 4 / len(z) ** 0.5
    assert np.abs(z.T @ z / len(z) - np.eye(kept.sum())).max() < 5.5 / len(z) ** 0.5


@pytest.mark.parametrize("mode", ["NUMBA", "CVM", pytest.param("JAX", marks=slow)])
def test_draws_follow_the_dense_gp(linear, mode):
    model, gp, y = linear
    with model.copy():
        new = gp.conditional("new", NEW)
    draws = pm.draw([model["y"], new], 1000, random_seed=1, mode=mode)
    mean, K, *_ = dense_data(gp, y)
    assert_drawn_from(draws[0], mean, K + LINEAR.noise**2 * np.eye(y.size))
    assert_drawn_from(draws[1], *dense_conditional(gp, y))


@pytest.mark.parametrize("leave_out", ["cell", "input"])
def test_leaving_out_equals_refitting(linear, leave_out):
    _, gp, y = linear
    *_, seen, residual, C = dense_data(gp, y)
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset(coords={"chain": [0], "draw": [0]})})
    found = gp.compute_log_likelihood(idata, leave_out, progressbar=False)["log_likelihood"]["y"].to_numpy().ravel()
    groups = seen if leave_out == "cell" else LINEAR.t[seen // 2]

    def logp(kept):
        return stats.multivariate_normal(cov=C[np.ix_(kept, kept)]).logpdf(residual[kept])

    assert_close(found, [logp(seen >= 0) - logp(groups != group) for group in np.unique(groups)], 1e-6)


def everything_random():
    rng = np.random.default_rng(2)
    case = replace(PREDATOR_PREY, t=rng.uniform(0, 8, 12))
    with pm.Model() as model:
        x = pm.Normal("x", shape=9)
        scales = np.r_[case.truth, case.u0, 0.1, 0.2, 1e6] * pt.exp(x)
        gp = ODEGP(case.rhs, scales[4:6], scales[:4], diffusion=scales[8])
        gp.marginal_likelihood("y", case.t, noisy(case, missing=0.3), scales[6:8])
    return model, 0.003 * rng.normal(size=9)


@pytest.mark.parametrize(
    "mode", [INTERPRETED, "NUMBA", pytest.param("CVM", marks=slow), "JAX"], ids=["py", "numba", "c", "jax"]
)
def test_the_gradient_matches_finite_differences(mode):
    model, x = everything_random()
    (logp, gradient), reference = likelihood(model, mode, gradient=True)(x), likelihood(model)
    assert_close(logp, reference(x))
    np.testing.assert_allclose(gradient, finite_differences(reference, x, 1e-6), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("units", [(1.0, 1.0), *problems.UNITS])
@pytest.mark.parametrize("substeps", [4, 16])
def test_the_likelihood_is_the_exact_solvers_in_any_units(units, substeps):
    case, _ = problems.in_units(*units)
    assert abs(logp_at(case, 1.001 * case.truth, substeps=substeps) - case.exact_logp(1.001 * case.truth)) < 1e-3


@pytest.mark.parametrize("seed", range(5))
def test_the_likelihood_is_exact_for_uneven_and_missing_data(seed):
    rng = np.random.default_rng(seed)
    base = [PREDATOR_PREY, problems.FITZHUGH_NAGUMO, problems.VAN_DER_POL][seed % 3]
    t = np.repeat(rng.uniform(0, 20, 8), 2) + rng.choice([0, 1e-12, 1e-3], 16)
    case = replace(base, t=t, noise=10 ** rng.uniform(-5, 0))
    y = noisy(case, seed, missing=0.3)
    y[:, 1] = np.nan if seed % 2 else y[:, 1]
    assert abs(logp_at(case, case.truth, y) - case.exact_logp(case.truth, y)) < 2e-3


def test_messy_data_give_the_same_likelihood():
    case, order = PREDATOR_PREY, np.random.default_rng(0).permutation(52)
    y, frame = noisy(case), pd.DataFrame(np.r_[noisy(case), np.full((2, 2), np.nan)], columns=["hare", "lynx"])
    X, stacked, _ = build_XY([case.t] * 2, list(y.T))
    for t, values, options in [
        (np.r_[case.t, 3.3, 25][order], frame.iloc[order, ::-1], {"outputs": ["hare", "lynx"]}),
        (X, stacked, {}),
        (case.t + 1900, y, {"t0": 1900}),
    ]:
        with pm.Model() as model:
            case.gp(**options).marginal_likelihood("y", t, values, sigma=case.noise)
        assert_close(likelihood(model)(), logp_at(case, case.truth, y), 1e-9)


def test_a_table_may_leave_out_an_output_and_give_error_bars():
    case, y = PREDATOR_PREY, noisy(PREDATOR_PREY)
    errors = np.linspace(0.1, 0.3, 50)
    with pm.Model() as model:
        gp = case.gp(outputs=["hare", "lynx"])
        gp.marginal_likelihood("y", case.t, pd.DataFrame({"lynx": y[:, 1]}), 0.1, yerr=pd.DataFrame({"lynx": errors}))
    exact = stats.norm.logpdf(y[:, 1], case.solve()[:, 1], np.hypot(0.1, errors)).sum()
    assert abs(likelihood(model)() - exact) < 1e-3


def test_new_data_give_the_likelihood_of_a_fresh_model():
    case, other = PREDATOR_PREY, replace(PREDATOR_PREY, t=np.linspace(1, 30, 7))
    with pm.Model() as model:
        gp = case.gp()
        gp.marginal_likelihood("y", pm.Data("t", case.t), pm.Data("seen", noisy(case)), case.noise)
        logp = likelihood(model)
        pm.set_data({"t": other.t})
        assert np.abs(pm.draw(model["y"], mode=INTERPRETED, random_seed=0) - other.solve()).max() < 4 * case.noise
        pm.set_data({"seen": noisy(other, missing=0.2)})
    assert_close(logp(), logp_at(other, other.truth, noisy(other, missing=0.2)))


def test_a_model_survives_pickling():
    model, _ = PREDATOR_PREY.model()
    x = np.log(GUESS)
    assert likelihood(pickle.loads(cloudpickle.dumps(model)))(x) == likelihood(model)(x)


CASES = [problems.FITZHUGH_NAGUMO, problems.SIR, problems.VAN_DER_POL]
NAMES = [case.rhs.__name__ for case in CASES]


@pytest.mark.parametrize(("case", "coarsest"), list(zip(CASES, [8, 4, 128], strict=True)), ids=NAMES)
def test_the_solution_converges_at_the_filters_order(case, coarsest):
    """A diffusion that covers the base grid's error keeps that grid. SIR is conditioned on its infected."""
    exact, errors = case.solve(), []
    for substeps in coarsest * 2 ** np.arange(3):
        with pm.Model():
            gp = case.gp(substeps=substeps, diffusion=(case.t[1] / substeps) ** -9, tol=0.1)
            if case is problems.SIR:
                gp.marginal_likelihood("y", case.t, exact * [np.nan, 1, np.nan], 1.0)
        errors.append(np.abs(gp.predict(case.t, diag=True)[0] - exact).max())
    assert (-np.diff(np.log2(errors)) > 4).all()
    assert errors[-1] < 1e-7


@pytest.mark.parametrize("case", CASES, ids=NAMES)
def test_a_coarse_grid_is_refined_and_the_stated_error_covers_the_true_one(case):
    t = case.t[[0, 7, -1]]
    (mean, variance), exact = case.gp(substeps=1).predict(t, diag=True), case.solve(t=t)
    assert_close(mean, exact, 1e-6)
    assert (np.abs(mean - exact) <= 3 * variance**0.5 + 1e-12).all()


@slow
@pytest.mark.parametrize("options", [{"order": 2, "tol": 1e-8}, {"order": 6}])
def test_other_orders_are_as_exact(options):
    case = PREDATOR_PREY
    assert abs(logp_at(case, 1.001 * case.truth, **options) - case.exact_logp(1.001 * case.truth)) < 1e-3


def robertson(u, t, _):
    decay, pairing = 0.04 * u[0] - 1e4 * u[1] * u[2], 3e7 * u[1] ** 2
    return [-decay, decay - pairing, pairing]


def lorenz(u, t, _):
    return [10 * (u[1] - u[0]), u[0] * (28 - u[2]) - u[1], u[0] * u[1] - 8 / 3 * u[2]]


@pytest.mark.parametrize(
    ("rhs", "u0", "t", "method"),
    [
        (robertson, [1, 0, 0], np.logspace(-3, 5, 9), "LSODA"),
        (lorenz, [-8, 7, 27], np.linspace(1, 14, 9), "DOP853"),
        (lambda u, t, _: [-0.1 * u[0], 1e-9 * u[0] * np.cos(9 * t)], [300, 0], np.array([2.0, 5]), "DOP853"),
    ],
    ids=["stiff", "chaotic", "far apart in size"],
)
def test_hard_problems_are_right_in_every_output(rhs, u0, t, method):
    case = Case(rhs, np.array(u0, float), np.zeros(1), t)
    for found, exact in zip(case.gp().predict(t, diag=True)[0].T, case.solve(method=method).T, strict=True):
        assert_close(found, exact, 1e-4)


def test_jumps_in_the_field_are_resolved():
    t = np.linspace(0, 5, 11)
    gp = ODEGP(lambda u, t, _: [1e6 * (t > 2.3) - u[0], -pt.switch(t < 2, 1, 3) * u[1]], [0, 1])
    first, second = gp.predict(t, diag=True)[0].T
    assert_close(first, -1e6 * np.expm1(-np.maximum(t - 2.3, 0)), 1e-5)
    assert_close(second, np.exp(-t - 2 * np.maximum(t - 2, 0)), 1e-5)


def test_an_output_that_is_zero_by_symmetry_stays_so():
    t, gp = np.linspace(0, 5, 6), ODEGP(lambda u, t, _: [-(u[0] ** 2), -(u[1] ** 2), u[0] - u[1]], [1, 1, 0])
    assert_close(gp.predict(t, diag=True)[0], np.c_[1 / (1 + t), 1 / (1 + t), 0 * t], 1e-6)


def unruly(u, t, params):
    return [params[0] * u[0] ** 2, pt.sqrt(params[1] - t) + pt.cos(params[2] * t) - u[1]]


UNRULY = Case(unruly, np.ones(2), np.array([0.1, 9.0, 1.0]), np.arange(5.0))


@pytest.mark.parametrize(
    ("params", "cause"),
    [([1, 9, 1], "blows up.* t = 1\\."), ([0.1, 2, 1], "not finite.* t = 2\\."), ([1e300, 9, 1], "t = 0")],
)
def test_a_blow_up_or_nan_gives_minus_infinity(params, cause):
    model, gp = UNRULY.model(y=np.ones((5, 2)))
    with warnings.catch_warnings(action="error"):
        logp, gradient = likelihood(model, gradient=True)(np.log(params))
    assert logp == -np.inf
    assert not gradient.any()
    with pytest.raises(SolverError, match=cause):
        gp.predict(UNRULY.t, {"log_theta": np.log(params)})
    with pytest.raises(SolverError, match=cause):
        gp.find_start({"log_theta": np.log(params)}, progressbar=False)


def test_a_grid_that_stays_too_coarse_is_reported():
    (model, gp), x = UNRULY.model(y=np.ones((5, 2)), max_steps=2000), np.log([0.1, 9, 1e4])
    with pytest.warns(RuntimeWarning, match="too coarse"):
        assert likelihood(model)(x) == -np.inf
    with pytest.raises(SolverError, match="max_steps"):
        gp.predict(UNRULY.t, {"log_theta": x})
    with pytest.raises(SolverError, match="chaotic"):
        ODEGP(lorenz, [-8, 7, 27], max_steps=10**6).predict([30.0])


def test_prior_draws_survive_a_blow_up():
    with pm.Model() as model:
        rate = pm.Uniform("rate", 0, 0.5)
        UNRULY.gp([rate, 9.0, 1.0]).marginal_likelihood("y", UNRULY.t, np.ones((5, 2)), 1e-6)
        with pytest.warns(RuntimeWarning, match="NaN"):
            rates, y = pm.draw([rate, model["y"]], 20, random_seed=0, mode=INTERPRETED)
    np.testing.assert_allclose(y[:, -1, 0], np.where(rates < 0.25, 1 / (1 - 4 * rates), np.nan), rtol=1e-4)


def test_posterior_predictions_and_plots():
    case, thetas = PREDATOR_PREY, PREDATOR_PREY.truth * [[1.0], [1.01]]
    with pm.Model():
        gp = case.gp(pm.HalfNormal("theta", shape=4), outputs=["hare", "lynx"])
        gp.marginal_likelihood("y", case.t, y := noisy(case, missing=0.2))
    draws = {"theta": (("chain", "draw", "k"), thetas[None]), "y_noise": (("chain", "draw", "o"), [[[0.3, 0.4]] * 2])}
    idata, t = xr.DataTree.from_dict({"posterior": xr.Dataset(draws)}), np.array([30.0, 5.0])
    found, exact = (
        gp.predict_posterior(idata, t, pred_noise=True, progressbar=False),
        [case.solve(x, t) for x in thetas],
    )
    assert list(found.output) == ["hare", "lynx"]
    assert_close(found["mean"], np.mean(exact, axis=0), 1e-5)
    assert_close(found["sd"], np.hypot(np.std(exact, axis=0), [0.3, 0.4]), 1e-4)
    for plot in (plot_outputs, plot_components):
        x, median = plot(gp, idata.isel(draw=[0]))[1].lines[-1].get_data()
        assert_close(median, case.solve(t=x)[:, 1], 1e-5)
    # With known parameters the other values say nothing, so each error is its own noise.
    needed = special.erf(np.abs(y - case.solve()) / [0.3, 0.4] / np.sqrt(2))[~np.isnan(y)]
    mass, covered = plot_calibration(gp, idata.isel(draw=[0])).lines[1].get_data()
    assert_close(covered, (needed <= mass[:, None]).mean(axis=1), 1.01 / len(needed))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rhs": 1}, "must be a function"),
        ({"rhs": lambda u, t, params: None}, "returned None"),
        ({"rhs": lambda u, t, params: u[0]}, "each of the 2 values"),
        ({"rhs": lambda u, t, params: pt.concatenate([u[u > 0], u])}, "each of the 2 values"),
        ({"u0": [1, np.nan]}, "`u0` must be finite"),
        ({"u0": np.ones((2, 2))}, "one value for each output"),
        ({"u0": np.ones(41), "rhs": lambda u, t, params: -u}, "at most 40"),
        ({"params": [1, 1, np.inf, 1]}, "`params` must be finite"),
        ({"params": "abcd"}, "`params` must hold real numbers"),
        ({"t0": pt.scalar()}, "`t0` must be a finite number"),
        ({"order": 1}, "`order`"),
        ({"substeps": 0}, "`substeps`"),
        ({"tol": 0}, "`tol`"),
        ({"diffusion": -1}, "`diffusion` must be zero or more"),
        ({"diffusion": [1, 2, 3]}, "`diffusion` must be one number"),
        ({"outputs": ["a"]}, "2 labels"),
    ],
)
def test_a_bad_problem_is_refused(changes, message):
    case = PREDATOR_PREY
    with pytest.raises((ValueError, TypeError), match=message):
        ODEGP(**{"rhs": case.rhs, "u0": case.u0, "params": case.truth} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"t": [-1.0, 1, 2]}, "starts at t0=0"),
        ({"t": [0, np.nan, 2]}, "finite"),
        ({"t": np.ones((3, 2))}, "one column of times"),
        ({"y": np.ones((3, 3))}, "one column an output"),
        ({"y": np.full((3, 2), np.nan)}, "observed"),
        ({"noise": -1}, "cannot be -1"),
        ({"noise": 1, "sigma": 1}, "only one"),
        ({"noise": pm.gp.cov.WhiteNoise(1)}, "independent"),
    ],
)
def test_bad_data_are_refused_and_leave_the_model_empty(changes, message):
    with pm.Model() as model, pytest.raises((ValueError, TypeError), match=message):
        PREDATOR_PREY.gp().marginal_likelihood("y", **{"t": [0.0, 1, 2], "y": np.ones((3, 2))} | changes)
    assert not model.named_vars


def test_misuse_is_refused():
    with pytest.raises(ValueError, match="no data yet"):
        PREDATOR_PREY.gp().predict([1.0], pred_noise=True)
    (model, gp), point = PREDATOR_PREY.model(), {"log_theta": np.log(GUESS)}
    with model, pytest.raises(ValueError, match="already has the data"):
        gp.marginal_likelihood("z", [1.0], [[1.0, 1.0]])
    with pytest.raises(ValueError, match="lacks `log_theta`"):
        gp.predict([1.0])
    with pytest.raises(ValueError, match="limit"):
        gp.predict([1e9], point)
    with pytest.raises(ValueError, match="`thetas`"):
        gp.find_start({"thetas": GUESS})
