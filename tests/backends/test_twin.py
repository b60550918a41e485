"""The dense formula as a plain graph: second derivatives, gradients in new inputs, and the route for an accelerator."""

import jax
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.sampling.jax import get_jaxified_graph
from scipy import stats

from pymc_mogp import ICM, Hilbert
from pymc_mogp.backends import machine, twin_to_jax
from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.backends.machine import TooLargeError
from pymc_mogp.models import marginal
from pymc_mogp.solvers.dense import Dense
from tests.backends.test_ops import with_jax_grad
from tests.problems import BY_NAME, trace
from tests.reference import INTERPRETED, assert_close, finite_differences, likelihood

ROUTES = [
    ("scattered", "dense"),
    ("levels with gaps", "kronecker"),
    ("delays", "statespace"),
    ("correlated ragged", "statespace"),
    ("covariate", "statespace"),
]
DENSE = ["scattered", "levels and delays", "correlated ragged", "polynomial"]


def slopes(graph, model):
    function = Interpreted(model.value_vars, pytensor.grad(graph, model.value_vars[0]))
    return lambda theta: finite_differences(function, theta)


def small(data=np.asarray, **arguments):
    """The library's own priors, and a length scale for each input."""
    rng = np.random.default_rng(0)
    x = rng.random((12, 2))
    with pm.Model() as model:
        gp = ICM(pm.gp.cov.Matern32(2, pm.Gamma("ls", 4, 8, shape=2)), 2, **arguments)
        gp.marginal_likelihood("y", x, data(np.sin(3 * x) + rng.normal(0, 0.1, x.shape)))
    return model, gp


@pytest.fixture
def accelerator(monkeypatch):
    """The CPU counts as one, and the dense routines fail if they are called."""

    def refuse(*_):
        raise AssertionError("The work left the device.")

    monkeypatch.setattr(machine, "has_accelerator", lambda: True)
    monkeypatch.setattr(twin_to_jax, "_BLOCK", 8)
    monkeypatch.setattr(marginal, "_WORTH_A_DEVICE", 0)
    monkeypatch.setattr(marginal, "_ON_DEVICE", 200)
    monkeypatch.setattr(Dense, "evaluate", staticmethod(refuse))
    monkeypatch.setattr(Dense, "condition", refuse)


@pytest.mark.parametrize(("name", "solver"), ROUTES)
@pytest.mark.parametrize("library", ["pytensor", "jax"])
def test_second_derivatives(name, solver, library):
    """The log density enters a function that is not linear, as in a mixture."""
    problem = BY_NAME[name]
    model, _ = problem.model(solver)
    logp = model.logp(model.observed_RVs)
    graph = logp + logp**2 / 100
    if library == "jax":
        function = get_jaxified_graph(model.value_vars, [graph])
        found = jax.jit(jax.hessian(lambda theta: function(theta)[0]))(problem.theta)
    else:
        [theta], v = model.value_vars, pt.vector()
        product = Interpreted([theta, v], pytensor.grad(pytensor.grad(graph, theta) @ v, theta))
        found = [product(problem.theta, unit) for unit in np.eye(len(problem.theta))]
    assert_close(np.asarray(found), slopes(graph, model)(problem.theta), 1e-5)


@pytest.mark.parametrize(
    ("mode", "data"),
    [
        (INTERPRETED, np.asarray),
        pytest.param("NUMBA", np.asarray, marks=pytest.mark.slow),
        pytest.param("JAX", lambda y: pm.Data("values", y), marks=pytest.mark.slow),
    ],
)
def test_d2logp(mode, data):
    model, _ = small(data)
    point = model.initial_point()
    flat, gradient = pm.blocking.DictToArrayBijection.map(point), model.compile_dlogp(mode=INTERPRETED)
    expected = finite_differences(
        lambda x: gradient(pm.blocking.DictToArrayBijection.rmap(flat._replace(data=x))), flat.data
    )
    assert_close(np.asarray(model.compile_d2logp(negate_output=False, mode=mode)(point)), expected, 1e-5)


@pytest.mark.slow
def test_find_map_gives_the_curvature():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, 30))
    with pm.Model() as model:
        gp = ICM(pm.gp.cov.Matern32(1, pm.Gamma("ls", 4, 2)), 2, B=np.eye(2))
        gp.marginal_likelihood("y", x, np.c_[np.sin(x), np.cos(x)], 0.1)
        found = pm.find_MAP(compute_hessian=True, return_inferencedata=True, jitter=False, progressbar=False)
    peak = np.log(found["posterior"]["ls"].to_numpy().ravel())
    gradient = model.compile_dlogp(jacobian=False, mode=INTERPRETED)
    curvature = finite_differences(lambda at: gradient({"ls_log__": at[0]}), peak)
    assert_close(found["fit"]["covariance_matrix"].to_numpy(), -1 / curvature, 1e-4)


def test_jax_differentiates_pytensors_gradient():
    problem = BY_NAME["scattered"]
    model, _ = problem.model("dense")
    gradient = get_jaxified_graph(model.value_vars, [model.dlogp()])
    found = jax.jacrev(lambda theta: gradient(theta)[0])(problem.theta)
    assert_close(np.asarray(found), slopes(model.logp(), model)(problem.theta), 1e-5)


def test_an_approximation_has_no_second_derivatives_and_a_long_series_is_refused():
    with pytest.raises(pytensor.gradient.NullTypeGradError):
        small(solver=Hilbert([4, 4], 2.0))[0].d2logp(negate_output=False)
    with pm.Model() as model:
        gp = ICM(pm.gp.cov.Matern12(1, pm.Gamma("ls", 2, 1)), 1, B=np.eye(1))
        gp.marginal_likelihood("y", np.arange(3e5), np.ones((300_000, 1)), 1.0)
    with pytest.raises(TooLargeError, match="plain dense graph of 300,000 values"):
        model.d2logp(negate_output=False)


@pytest.mark.parametrize(
    "name", [pytest.param("scattered", marks=pytest.mark.slow), "levels with gaps", "correlated ragged", "delays"]
)
@pytest.mark.parametrize("diag", [False, True])
def test_predictions_have_gradients_in_the_new_inputs(name, diag):
    problem = BY_NAME[name]
    (_, gp), point = problem.model("auto"), {"theta": problem.theta}
    Xnew = np.array(problem.data[3], float).reshape(len(problem.data[3]), -1)
    Xnew[:, : problem.d] += np.linspace(0.02, 0.3, len(Xnew))[:, None]  # off the kinks of rough kernels
    where = pt.matrix()
    moments = list(gp.predict(where, point, diag, pred_noise=True))
    for ours, expected in zip(Interpreted([where], moments)(Xnew), gp.predict(Xnew, point, diag, True), strict=True):
        assert_close(ours, expected, 1e-8)
    moments = gp.predict(where, point, diag)

    def total(inputs):
        moved = np.column_stack([inputs.reshape(len(Xnew), -1), Xnew[:, problem.d :]])
        return sum(np.sum(part**2) for part in gp.predict(moved, point, diag))

    slope = Interpreted([where], pytensor.grad(sum(pt.sum(part**2) for part in moments), where))(Xnew)
    assert_close(slope[:, : problem.d].ravel(), finite_differences(total, Xnew[:, : problem.d].ravel()), 1e-5)


@pytest.mark.parametrize("index", [1.5, -1.0, 3.0])
def test_a_symbolic_output_index_is_checked(index):
    problem, where = BY_NAME["correlated ragged"], pt.matrix()
    mean, _ = problem.model("auto")[1].predict(where, {"theta": problem.theta}, diag=True)
    with pytest.raises(ValueError, match="output index in `Xnew` must be a whole number from 0 to 2"):
        Interpreted([where], mean)(np.array([[0.5, index]]))


def test_the_inputs_of_a_conditional_can_be_variables():
    problem = BY_NAME["complete"]
    (model, gp), seen = problem.model("auto"), np.array([[0.3, -0.2, 0.5]])[:, : problem.p]
    with model:
        where = pm.Normal("where", shape=1)
        f = gp.conditional("f", where, pred_noise=True, jitter=0.0, observed=seen)
        drawn = pm.draw(f, mode=INTERPRETED)

    def expected(x):
        mean, covariance = gp.predict(x, {"theta": problem.theta}, pred_noise=True)
        return stats.multivariate_normal.logpdf(seen.ravel(), mean.ravel(), covariance)

    logp, x = model.logp([f]), np.array([0.7])
    value, slope = Interpreted(model.value_vars, [logp, pytensor.grad(logp, model.value_vars[1])])(problem.theta, x)
    assert_close(value, expected(x))
    assert_close(slope, finite_differences(expected, x), 1e-5)
    assert drawn.shape == seen.shape
    with pytest.raises(ValueError, match=r"must have 1 column"):
        gp.predict(pt.matrix(shape=(3, 2)), {"theta": problem.theta})


@pytest.mark.parametrize("name", DENSE)
@pytest.mark.parametrize("mode", ["JAX", "jax.grad"])
def test_value_and_gradient_on_the_device(accelerator, name, mode):
    problem = BY_NAME[name]
    model, _ = problem.model("dense")
    logp = model.logp(model.observed_RVs)
    function = with_jax_grad(model, logp) if mode == "jax.grad" else likelihood(model, mode, gradient=True)
    value, gradient = function(problem.theta)
    assert_close(np.asarray(value), problem.reference().logp(), 1e-9)
    assert_close(np.ravel(gradient), finite_differences(lambda t: problem.reference(t).logp(), problem.theta), 1e-5)
    assert function(problem.theta * np.nan)[0] == -np.inf


def test_other_solvers_stay_on_the_host(accelerator, monkeypatch):
    monkeypatch.setattr(twin_to_jax, "_normal", None)
    problem = BY_NAME["delays"]
    value, _ = likelihood(problem.model("statespace")[0], "JAX", gradient=True)(problem.theta)
    assert_close(np.asarray(value), problem.reference().logp())


@pytest.mark.parametrize("name", DENSE)
def test_predictions_on_the_device(accelerator, name):
    problem = BY_NAME[name]
    (model, gp), Xnew, point = problem.model("dense"), problem.data[3], {"theta": problem.theta}
    mean, covariance = problem.reference().conditional(problem.rows(Xnew))
    assert_close(gp.predict(Xnew, point)[1], covariance, 1e-7)
    summary = gp.predict_posterior(trace(theta=[problem.theta] * 2), Xnew, progressbar=False)
    assert_close(summary["mean"].to_numpy().ravel(), mean, 1e-7)
    assert_close(summary["sd"].to_numpy().ravel() ** 2, covariance.diagonal(), 1e-7)
    with model:
        gp.conditional("f", pm.Data("new", Xnew))
        idata, options = trace(theta=[problem.theta] * 400), {"backend": "jax", "progressbar": False, "random_seed": 0}
        draws = pm.sample_posterior_predictive(idata, var_names=["f"], **options)["posterior_predictive"]["f"]
    sd = np.sqrt(covariance.diagonal())
    scores = (draws.to_numpy().reshape(400, -1) - mean) / sd
    assert np.abs(scores.mean(axis=0)).max() < 0.2
    assert np.abs(scores.T @ scores / 400 - covariance / sd / sd[:, None]).max() < 0.3


def test_containers_and_second_derivatives_on_the_device(accelerator):
    model, _ = small(lambda y: pm.Data("values", y), solver="dense")
    first, *rest = model.initial_point().values()
    function = get_jaxified_graph(model.value_vars, [model.logp()])
    gradient = jax.jit(jax.grad(lambda ls: function(ls, *rest)[0]))
    assert_close(np.asarray(jax.jacfwd(gradient)(first)), finite_differences(gradient, first), 1e-5)
