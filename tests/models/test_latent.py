"""`prior`: the covariance of the latent function, its gradient, and predictions after it."""

import warnings

import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.gp import cov
from pytensor.graph.traversal import applys_between

from pymc_mogp import ICM, Hilbert
from pymc_mogp.backends.ops import VJPOp
from pymc_mogp.solvers.latent import _apply_factor
from tests.problems import BY_NAME, Problem, trace
from tests.reference import INTERPRETED, DenseGP, assert_close, finite_differences, likelihood

cases = pytest.mark.parametrize(
    ("name", "solver"),
    [
        *((name, solver) for name in ("complete", "repeats", "products") for solver in ("dense", "statespace")),
        ("many outputs", "kronecker"),
        ("scattered", "dense"),
        ("delays", "auto"),
    ],
)


def built(name, solver):
    problem = BY_NAME[name]
    with pm.Model() as model:
        gp = problem.gp(solver)[0]
        f = gp.prior("f", problem.data[0])
        pm.StudentT("y", 4, mu=f, observed=np.nan_to_num(problem.data[1]))
    function = pytensor.function(model.value_vars, model.replace_rvs_by_values([f])[0], mode=INTERPRETED)
    return problem, model, gp, function, model.initial_point()["f_rotated_"].shape


@cases
def test_the_function_has_the_stated_mean_and_covariance(name, solver):
    problem, _, _, f, shape = built(name, solver)
    reference, rows, centre = problem.reference(), problem.rows(problem.data[0]), f(problem.theta, np.zeros(shape))
    root = np.array([(f(problem.theta, z.reshape(shape)) - centre).ravel() for z in np.eye(np.prod(shape))])
    assert centre.shape == problem.data[1].shape
    assert_close(centre.ravel(), reference.mean(rows))
    assert_close(root.T @ root, reference.covariance(rows, rows), 3e-8)  # B and K each get the jitter of 1e-8


@cases
def test_gradient(name, solver):
    problem, model, _, _, shape = built(name, solver)
    rng, density = np.random.default_rng(0), likelihood(model)
    z = rng.normal(size=shape)
    _, dtheta, dz = likelihood(model, gradient=True)(problem.theta, z)
    assert_close(dtheta, finite_differences(lambda x: density(x, z), problem.theta, 1e-4), 1e-6)
    direction = rng.normal(size=shape)
    along = finite_differences(lambda s: density(problem.theta, z + s * direction), np.zeros(1))
    assert_close(np.vdot(dz, direction), along[0])


@cases
def test_predictions_condition_on_the_function(name, solver):
    problem, _, gp, f, shape = built(name, solver)
    z, reference = np.random.default_rng(0).normal(size=shape), problem.reference()
    rows, values = problem.rows(problem.data[0]), f(problem.theta, z).ravel()
    exact = DenseGP(reference.terms, rows, values, 1e-8 * np.eye(len(rows)), reference.means, reference.delays)
    mean, covariance = exact.conditional(problem.rows(problem.data[3]))
    result = gp.predict_posterior(trace(theta=[problem.theta], f_rotated_=[z]), problem.data[3], progressbar=False)
    assert_close(result["mean"].values.ravel(), mean, 1e-3)
    assert_close(result["sd"].values.ravel() ** 2, covariance.diagonal(), 1e-3)


@pytest.mark.parametrize("solver", ["dense", "statespace", Hilbert(60, box=[(-20, 25)] * 2)], ids=str)
def test_linear_terms_are_part_of_the_function(solver):
    problem = Problem("latent trend", "", ("Matern52@1", "Polynomial@0"), d=2, shared_B=False, layout="repeats", n=8)
    with pm.Model() as model:
        f = problem.gp(solver)[0].prior("f", problem.data[0], shape=(8, 3))
    point, names = model.initial_point() | {"theta": problem.theta}, ["f_rotated_", "f_linear_"]
    function = pytensor.function(model.value_vars, model.replace_rvs_by_values([f.ravel()])[0], mode=INTERPRETED)
    units = [{k: unit.reshape(point[k].shape)} for k in names for unit in np.eye(point[k].size)]
    root, rows = (
        np.array([function(**point | unit) - function(**point) for unit in units]),
        problem.rows(problem.data[0]),
    )
    assert_close(root.T @ root, problem.reference().covariance(rows, rows), 1e-7 if isinstance(solver, str) else 1e-3)


def test_a_long_series_takes_the_recursion_and_a_grid_two_factors():
    def factor_sizes(kernel, X):
        """The order of each matrix that the function's graph factorises."""
        with pm.Model():
            f = ICM(kernel, 4, B=np.eye(4)).prior("f", X)
        nodes = [
            n for n in applys_between([], [f]) if isinstance(n.op, VJPOp) and n.op.routine.factory is _apply_factor
        ]
        return sorted(len(node.inputs[2].eval(mode=INTERPRETED)) for node in nodes)

    assert factor_sizes(cov.Matern32(1, 1.0), np.arange(5000)) == [4]
    assert factor_sizes(cov.ExpQuad(2, 1.0), np.random.default_rng(0).random((200, 2))) == [4, 200]


def test_noise_and_leave_one_out_belong_to_the_likelihood():
    gp = built("complete", "auto")[2]
    with pytest.raises(ValueError, match="your own likelihood"):
        gp.predict([1.0], pred_noise=True)
    with pytest.raises(ValueError, match=r"pm\.compute_log_likelihood"):
        gp.compute_log_likelihood(trace())


@pytest.mark.parametrize("other", [np.arange(5.0) ** 2, np.arange(50.0)], ids=["as many", "more"])
@pytest.mark.parametrize("solver", ["dense", "statespace"])
def test_normal_variables_of_other_inputs_are_refused(solver, other):
    options = {"compile_kwargs": {"mode": INTERPRETED}, "progressbar": False}
    with pm.Model() as model:
        gp = ICM(cov.Matern32(1, 1.0), 2, B=np.eye(2), solver=solver)
        f = gp.prior("f", pm.Data("X", np.arange(5.0)))
        pm.Normal("y", f)
        gp.conditional("ahead", [9.0])
        old = trace(f_rotated_=np.random.default_rng(0).normal(size=(3, 1, 2, 5)))
        pm.set_data({"X": other})
        for predict in (
            lambda: gp.predict_posterior(old, [1.0], progressbar=False),
            lambda: pm.sample_posterior_predictive(old, var_names=["ahead"], **options),
            lambda: pm.sample_posterior_predictive(old, var_names=["y"], **options),
        ):
            with (
                warnings.catch_warnings(action="ignore"),
                pytest.raises(ValueError, match="Predict with `conditional`"),
            ):
                predict()
    z, values = pm.draw([model["f_rotated_"], f], random_seed=0, mode=INTERPRETED)  # draws for the new inputs are good
    assert np.abs(values).max() < 5
    assert_close(gp.predict(other, {"f_rotated_": z}, diag=True)[0], values, 1e-5)
