"""Approximations as users meet them: accuracy, sizes, checks, refusals and changing data."""

import functools
import warnings

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pymc.gp import cov
from pytensor.graph import Constant, ancestors

from pymc_mogp import ICM, LCM, ApproximationWarning, Hilbert, Inducing, MultiOutputGP
from pymc_mogp.backends.derived import Memo
from pymc_mogp.backends.machine import TooLargeError
from tests.problems import trace
from tests.reference import INTERPRETED, DenseGP, assert_close, finite_differences, kernel, likelihood, stack

pytestmark = pytest.mark.filterwarnings("error::pymc_mogp.ApproximationWarning")

B = np.array([[1.0, 0.7], [0.7, 2.0]])
NOISE = 0.2


@functools.cache
def simulated(name="ExpQuad", d=1, ls=0.2, count=300):
    """Stacked data on the unit cube from the model itself, and the exact GP."""
    rng = np.random.default_rng(d)
    X = np.column_stack([rng.uniform(size=(count, d)), rng.integers(2, size=count)])
    arguments = [(B, kernel(name, ls))], X
    noise = NOISE**2 * np.eye(count), np.zeros(2)
    y = np.linalg.cholesky(DenseGP(*arguments, np.zeros(count), *noise).C) @ rng.normal(size=count)
    return X, y, DenseGP(*arguments, y, *noise)


def build(solver, kernel, X, y, noise=NOISE, **kwargs):
    """A model and its GP. `kernel` may be a function that adds priors."""
    with pm.Model() as model:
        kernel = kernel if isinstance(kernel, cov.BaseCovariance) else kernel()
        gp = ICM(kernel, 2, B=B, means=kwargs.pop("means", 0.0), solver=solver)
        gp.marginal_likelihood("y", X, y, noise, **kwargs)
    return model, gp


def logp(*arguments, **kwargs):
    return likelihood(build(*arguments, **kwargs)[0])()


def learned(d=1, median=0.2):
    return lambda: cov.ExpQuad(d, pm.LogNormal("ls", np.log(median), 0.3))


def test_the_log_density_approaches_the_exact_one():
    X, y, exact = simulated(d=2, count=2000)
    errors = [abs(logp(Hilbert(m, 2.6), cov.ExpQuad(2, 0.2), X, y) - exact.logp()) for m in (8, 14, 20, 30)]
    assert errors == sorted(errors, reverse=True)
    assert errors[0] > 100
    assert errors[-1] < 1e-5


@pytest.mark.parametrize(("name", "d", "ls"), [("ExpQuad", 2, 0.2), ("Matern52", 1, 0.1)])
def test_the_default_size_predicts_within_one_percent(name, d, ls):
    X, y, exact = simulated(name, d, ls, 2000)
    gp = build(Hilbert(), lambda: getattr(cov, name)(d, pm.LogNormal("ls", np.log(ls), 0.3)), X, y)[1]
    new = stack(np.random.default_rng(0).uniform(size=(200, d)), 2)
    mean, covariance = exact.conditional(new)
    ours, variances = gp.predict(new, {"ls": ls}, diag=True)
    sd = np.array([y[X[:, -1] == o].std() for o in new[:, -1]])
    assert np.abs((ours - mean) / sd).max() < 0.01
    assert np.abs((np.sqrt(variances) - np.sqrt(covariance.diagonal())) / sd).max() < 0.01


@pytest.mark.parametrize("name", ["ExpQuad", "Matern12"])
def test_the_inducing_bound_rises_to_the_exact_value(name):
    (X, y, exact), own = simulated(name, 2), getattr(cov, name)(2, 0.2)
    bounds = [logp(Inducing(count), own, X, y) for count in (1, 10, 50, 150, 300)]
    assert bounds == sorted(bounds)
    assert bounds[-1] <= exact.logp() + 1e-9
    assert_close([bounds[-1], logp(Inducing(X), own, X, y)], [exact.logp()] * 2, 1e-7)


def test_inducing_points_take_any_kernel():
    X, y, _ = simulated(count=60)
    kernels = [
        cov.Coregion(2, B=B, active_dims=[1]) * (cov.Linear(2, 0.5, active_dims=[0]) + cov.Constant(0.3)),
        cov.Coregion(2, B=B, active_dims=[1]) * cov.Gibbs(2, lambda x: 0.1 + x, active_dims=[0]) + cov.WhiteNoise(0.1),
    ]
    for own in kernels:
        found = []
        for solver in ("dense", Inducing(X), Inducing(3)):
            with pm.Model() as model:
                MultiOutputGP(own, 2, solver=solver).marginal_likelihood("y", X, y, NOISE)
            found.append(likelihood(model)())
        assert_close(found[1], found[0], 1e-6)
        assert found[2] <= found[0] + 1e-9


@pytest.mark.parametrize(
    "own",
    [
        cov.Periodic(2, 0.4, 0.7, active_dims=[0]),
        cov.Periodic(2, [0.4, 0.7], [0.9, 1.5]),
        cov.Periodic(2, 0.4, 1.0, active_dims=[1]) * cov.ExpQuad(2, 2.0, active_dims=[1]),
        cov.ExpQuad(2, 0.4, active_dims=[0]) * cov.ExpQuad(2, 0.6, active_dims=[1]) + cov.Constant(2.0),
        cov.RatQuad(2, 4.0, 0.3, active_dims=[1]) + 0.5 * cov.Cosine(2, 0.3, active_dims=[0]) + cov.WhiteNoise(0.1),
    ],
    ids=["periodic", "two periods", "drifting season", "product", "sum"],
)
def test_series_products_and_sums_match_the_dense_solver(own):
    X = simulated(d=2)[0]
    y = pm.draw(build("dense", own, X, 0 * X[:, 0])[0]["y"], random_seed=0, mode="FAST_COMPILE")
    (model, gp), (dense_model, dense) = (build(solver, own, X, y) for solver in (Hilbert(), "dense"))
    assert abs(likelihood(model)() - likelihood(dense_model)()) < 0.3
    assert np.abs(gp.predict(X[:50], diag=True)[0] - dense.predict(X[:50], diag=True)[0]).max() < 0.01 * y.std()


class Wave(pm.gp.mean.Mean):
    def __init__(self, size):
        self.size = size

    def __call__(self, X):
        return self.size * pm.math.sin(9 * X[:, 0])


@pytest.mark.parametrize("errors", ["none", "alone", "with fixed noise"])
@pytest.mark.parametrize("kind", ["linear", "wave"])
def test_means_and_known_noise_match_the_dense_solver(kind, errors):
    X, y, _ = simulated()
    X, y, found = X + np.array([1e6, 0]), y + 1e4, []
    for solver in (Hilbert(50, 4), "dense"):
        with pm.Model() as model:
            beta, ls = pm.Normal("beta", shape=2), pm.Normal("ls")
            own = Wave(beta[0]) + pm.gp.mean.Constant(1e4)
            own = own if kind == "wave" else pm.gp.mean.Linear(beta[0], 1e4 - 1e6 * beta[0])
            gp = ICM(cov.ExpQuad(1, ls), 2, B=B, means=[own, 1e4 + beta[1]], solver=solver)
            noise, yerr = None if errors == "alone" else [0.1, 0.3], np.linspace(0.1, 0.4, len(y))
            gp.marginal_likelihood("y", X, y, noise, yerr=None if errors == "none" else yerr)
        point = {"beta": np.array([0.3, -0.2]), "ls": 0.2}
        left_out = gp.compute_log_likelihood(trace(beta=[point["beta"]], ls=[0.2]), progressbar=False)
        mean, covariance = gp.predict(X[:5], point)
        gradient = np.hstack(likelihood(model, gradient=True)(*point.values()))
        found.append([gradient, mean - 1e4, covariance, left_out["log_likelihood"]["y"].values])
    for ours, expected in zip(*found, strict=True):
        assert_close(ours, expected, 1e-6)


def test_the_graph_of_a_fixed_basis_holds_nothing_as_long_as_the_data():
    X, y, _ = simulated(d=2, count=2000)
    with pm.Model() as model:
        ICM(learned(2)(), 2, means=pm.Normal("means", shape=2), solver=Hilbert(4, 2)).marginal_likelihood("y", X, y)
    assert max(v.data.size for v in ancestors([model.logp()]) if isinstance(v, Constant)) == 2 * 16 * 16


@pytest.mark.parametrize("coarse", [Hilbert(7, 2.5), Hilbert(60, 1.05), Inducing(5)], ids=repr)
def test_a_coarse_approximation_is_reported_with_one_that_would_do(coarse):
    X, y, exact = simulated()
    gp, idata = build(coarse, learned(), X, y)[1], trace(ls=[0.18, 0.2, 0.22])
    check = gp.check_approximation(idata)
    assert not check.ok
    assert f"{check.enough!r} would do" in str(check)
    for call in (
        lambda: gp.predict(X[:3], {"ls": 0.2}),
        lambda: gp.predict_posterior(idata, X[:3], progressbar=False),
        lambda: gp.compute_log_likelihood(idata, progressbar=False),
    ):
        with pytest.warns(ApproximationWarning, match="would do"):
            call()
    with gp.model, pytest.warns(ApproximationWarning, match="would do"):
        pm.draw(gp.conditional("f", X[:3]), random_seed=0, mode="FAST_COMPILE")
    better = build(eval(repr(check.enough)), learned(), X, y)[1]
    assert better.check_approximation(idata).ok
    assert np.std(better.predict(X, {"ls": 0.2}, diag=True)[0] - exact.conditional(X)[0]) < 0.01 * y.std()


@pytest.mark.parametrize("solver", [Hilbert(25, 1.8), Hilbert(45, 1.8), Inducing(15), Inducing(30)], ids=repr)
def test_the_estimated_error_is_near_the_real_one(solver):
    X, y, exact = simulated("Matern32", 1, 0.1, 2000)
    gp = build(solver, cov.Matern32(1, 0.1), X, y)[1]
    with warnings.catch_warnings(action="ignore"):
        real = np.std(gp.predict(X[:500], diag=True)[0] - exact.conditional(X[:500])[0])
    assert 0.5 < gp.check_approximation().error / real < 2


@pytest.mark.parametrize("x", [1.5, -3.0])
def test_a_prediction_at_or_past_the_edge_is_refused_with_a_box_that_would_do(x):
    X, y, exact = simulated()
    gp, new = build(Hilbert(), cov.ExpQuad(1, 0.2), X, y)[1], np.array([[x, 0], [0.5, 1]])
    with pytest.raises(ValueError, match=r"does not reach `Xnew`.*Hilbert\(m=.*box=.*would do"):
        gp.predict(new)
    wider = build(gp.check_approximation(Xnew=new).enough, cov.ExpQuad(1, 0.2), X, y)[1]
    for ours, expected in zip(wider.predict(new), exact.conditional(new), strict=True):
        assert_close(ours, expected, 0.02)


def test_the_default_size_follows_the_prior_and_the_units():
    X, y, _ = simulated()
    short, long = (build(Hilbert(), learned(1, median), X, y)[1].approximation for median in (0.02, 0.2))
    assert short.m > 4 * long.m
    assert np.ptp(short.box) < np.ptp(long.box)
    moved = build(Hilbert(), learned(1, 200.0), X * [1000, 1] + [1.7e9, 0], y)[1].approximation
    assert moved.m == long.m
    np.testing.assert_allclose((moved.box - 1.7e9) / 1000, long.box, atol=1e-6)
    vague = build(Hilbert(), lambda: cov.Matern32(2, pm.HalfCauchy("ls", 0.01)), *simulated(d=2)[:2])[1]
    assert vague._solver.cost() < 0.25


@pytest.mark.parametrize("solver", [Hilbert(), Inducing(20)], ids=repr)
def test_settings_and_pickles_give_the_same_model(solver):
    X, y, _ = simulated()
    model, gp = build(solver, learned(), X, y)
    again = build(type(solver)(**gp.approximation.settings()), learned(), X, y)
    assert again[1].approximation == gp.approximation != solver
    assert likelihood(again[0])(-1.5) == likelihood(model)(-1.5)
    copy = cloudpickle.loads(cloudpickle.dumps(gp))
    np.testing.assert_array_equal(copy.predict(X[:3], {"ls": 0.2})[0], gp.predict(X[:3], {"ls": 0.2})[0])
    assert "approximate" in repr(gp)


@pytest.mark.parametrize("solver", [Hilbert(30, box=(-1, 2)), Inducing(np.linspace(0, 1, 15))], ids=repr)
def test_new_data_give_the_results_of_a_fresh_model(solver):
    rng, own = np.random.default_rng(0), cov.ExpQuad(1, 0.2)
    x, y = rng.uniform(size=50), rng.normal(size=(50, 2))
    with pm.Model() as model:
        gp = ICM(own, 2, B=B, means=0.0, solver=solver)
        gp.marginal_likelihood("y", pm.Data("x", x[:20]), pm.Data("values", y[:20]), NOISE)
        density = likelihood(model)
        y[30:35, 1] = np.nan
        pm.set_data({"x": x, "values": y})
    fresh_model, fresh = build(solver, own, x, y)
    assert_close(density(), likelihood(fresh_model)())
    assert_close(gp.predict(x[:4])[0], fresh.predict(x[:4])[0])
    if isinstance(solver, Hilbert):
        pm.set_data({"x": x + 5}, model)
        with pytest.raises(ValueError, match="outside the basis' box"):
            density()


@pytest.mark.parametrize(
    "mode", [INTERPRETED, "JAX", pytest.param("NUMBA", marks=pytest.mark.slow)], ids=["py", "jax", "numba"]
)
def test_large_containers_are_read_once_and_again_after_any_change(mode, monkeypatch):
    rng, own, solver = np.random.default_rng(0), cov.ExpQuad(1, 0.2), Hilbert(30, box=(-1, 2))
    x, y = rng.uniform(size=20_000), rng.normal(size=(20_000, 2))
    with pm.Model() as model:
        ICM(own, 2, B=B, means=0.0, solver=solver).marginal_likelihood("y", pm.Data("x", x), pm.Data("Y", y), NOISE)
    density, compared, compare = likelihood(model, mode), [], Memo.__call__
    density()
    monkeypatch.setattr(Memo, "__call__", lambda *arguments: compared.append(1) or compare(*arguments))
    density()
    assert mode == "JAX" or not compared  # JAX has copied the data anyway
    for row in (1001, 1002):
        y[row, 1] += 5.0
        pm.set_data({"Y": y}, model)
        assert_close(np.asarray(density()), logp(solver, own, x, y))


def test_inducing_inputs_are_read_by_column_name():
    X, y, _ = simulated(d=2)
    frame, own = pd.DataFrame(X, columns=["a", "b", "index"]), cov.ExpQuad(2, [0.2, 0.5])
    assert logp(Inducing(frame[["b", "a"]][:9]), own, frame, y) == logp(Inducing(X[:9, :2]), own, X, y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Hilbert(0), "positive whole"),
        (lambda: Hilbert(2.5), "positive whole"),
        (lambda: Hilbert(harmonics=[2, 3]), "positive whole"),
        (lambda: Hilbert(8, 1.0), "above 1"),
        (lambda: Hilbert(8, 2, box=(0, 1)), "not both"),
        (lambda: Hilbert(box=(1, 0)), "higher edge"),
        (lambda: Inducing(0), "positive whole"),
        (lambda: Inducing(50_000), "at most 10,000 points"),
        (lambda: Inducing(2.5), "positive whole"),
        (lambda: Inducing([0.0, np.nan]), "finite"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("solver", "own", "kwargs", "message"),
    [
        (Hilbert(), cov.Linear(1, 0.0) * cov.ExpQuad(1, 1.0), {}, "Linear has no spectral density"),
        (Hilbert(), cov.ExpQuad(1, 1.0) ** 2, {}, "Exponentiated has no spectral density"),
        (Hilbert(), lambda: cov.ExpQuad(1, pm.HalfFlat("ls")), {}, "prior of `ls`"),
        (Hilbert([4, 4]), None, {}, "`m` has 2 entries"),
        (Hilbert(box=(0.5, 2)), None, {}, "outside the basis' box"),
        (Hilbert(), None, {"noise_cov": B}, "noise_cov"),
        (Hilbert(), None, {"noise": [0.0, 1.0]}, "noise above zero"),
        (Inducing(5), None, {"noise": None, "yerr": np.arange(300.0)}, "noise above zero"),
        (Inducing(np.ones((4, 3))), None, {}, "1 input column"),
        (Hilbert, None, {}, "must be one of"),
    ],
)
def test_models_that_do_not_apply_are_refused(solver, own, kwargs, message):
    with pytest.raises(ValueError, match=message):
        build(solver, own or cov.ExpQuad(1, 1.0), *simulated()[:2], **kwargs)


def test_a_huge_basis_is_refused_at_once():
    with pytest.raises(TooLargeError, match="smaller"):
        build(Hilbert(3000, 2), cov.ExpQuad(2, 1.0), *simulated(d=2)[:2])


@pytest.mark.slow
@pytest.mark.parametrize("solver", [Hilbert(), Inducing(25)], ids=repr)
def test_sampling_recovers_the_truth(solver):
    X, y, exact = simulated(ls=0.1, count=2000)
    with pm.Model():
        gp = LCM([learned(1, 0.13)()], ["a", "b"], means=0.0, solver=solver)
        gp.marginal_likelihood("y", X, y)
        idata = pm.sample(200, tune=200, chains=1, random_seed=0, nuts={"adaptation": "low_rank"}, progressbar=False)
    assert abs(idata.posterior["ls"].mean() - 0.1) < 3 * idata.posterior["ls"].std() < 0.03
    np.testing.assert_allclose(idata.posterior["y_noise"].mean(["chain", "draw"]), NOISE, rtol=0.07)
    predicted = gp.predict_posterior(idata, X[:100], progressbar=False)
    assert np.abs(predicted["mean"] - exact.conditional(X[:100])[0]).max() < 0.02 * y.std()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NUMBA", "JAX"])
@pytest.mark.parametrize("solver", [Hilbert(20, 2, harmonics=4), Inducing(12)], ids=repr)
def test_a_latent_function_has_its_gradient_on_the_compiled_back_ends(solver, mode):
    if mode == "JAX":
        pytest.importorskip("jax")
    x = np.linspace(0, 1, 30)
    with pm.Model() as model:
        own = learned()() + cov.Periodic(1, 0.4, pm.LogNormal("smoothness"))
        f = ICM(own, 2, B=B, solver=solver).prior("f", x)
        pm.Poisson("counts", pm.math.exp(f), observed=np.arange(60).reshape(30, 2) % 4)
    z = np.random.default_rng(0).normal(size=model.initial_point()["f_rotated_"].shape)
    logp = likelihood(model)
    found = likelihood(model, mode, gradient=True)(-1.5, 0.2, z)
    assert_close(np.array(found[1:3]), finite_differences(lambda x: logp(*x, z), np.array([-1.5, 0.2])), 1e-6)
