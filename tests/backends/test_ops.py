"""Every routine on Numba, C and JAX, under PyTensor's gradient and ``jax.grad``."""

import subprocess
import sys

import jax
import numpy as np
import pymc as pm
import pytest
from pymc.sampling.jax import get_jaxified_graph

from tests.problems import BY_NAME, trace
from tests.reference import INTERPRETED, assert_close, likelihood

ROUTES = [
    ("complete", "kronecker"),
    ("gaps", "kronecker"),
    ("many outputs", "kronecker"),
    ("complete", "statespace"),
    ("delays", "statespace"),
    ("correlated ragged", "statespace"),
    ("scattered", "dense"),
    ("delays", "dense"),
    ("levels", "kronecker"),
    ("levels with gaps", "kronecker"),
    ("levels and delays", "statespace"),
    ("covariate", "statespace"),
    ("polynomial", "dense"),
]
QUICK = {("gaps", "kronecker"), ("delays", "statespace"), ("scattered", "dense"), ("covariate", "statespace")}
routes = pytest.mark.parametrize(
    ("name", "solver"), [pytest.param(*route, marks=() if route in QUICK else pytest.mark.slow) for route in ROUTES]
)


def with_jax_grad(model, logp):
    function = get_jaxified_graph(model.value_vars, [logp])
    return jax.jit(jax.value_and_grad(lambda *values: function(*values)[0], range(len(model.value_vars))))


@routes
@pytest.mark.parametrize("mode", ["NUMBA", pytest.param("CVM", marks=pytest.mark.slow), "JAX", "jax.grad"])
def test_value_and_gradient(name, solver, mode):
    """The interpreted gradient is itself checked against finite differences, in `test_solvers`."""
    problem = BY_NAME[name]
    model, _ = problem.model(solver)
    if mode == "jax.grad":
        function = with_jax_grad(model, model.logp(model.observed_RVs))
    else:
        function = likelihood(model, mode, gradient=True)
    value, gradient = function(problem.theta)
    assert_close(np.asarray(value), problem.reference().logp(), 1e-11)
    assert_close(np.ravel(gradient), likelihood(model, gradient=True)(problem.theta)[1], 1e-10)
    assert function(problem.theta * np.nan)[0] == -np.inf


@pytest.mark.parametrize("solver", [pytest.param("dense", marks=pytest.mark.slow), "statespace"])
@pytest.mark.parametrize("mode", ["NUMBA", pytest.param("CVM", marks=pytest.mark.slow), "JAX", "jax.grad"])
def test_latent_function_and_gradient(solver, mode):
    problem = BY_NAME["complete"]
    with pm.Model() as model:
        pm.Normal("y", problem.gp(solver)[0].prior("f", problem.data[0]), 1.0, observed=problem.data[1])
    values = problem.theta, np.random.default_rng(0).normal(size=(1, problem.p, problem.n))
    if mode == "jax.grad":
        value, gradients = with_jax_grad(model, model.logp(model.observed_RVs))(*values)
    else:
        value, *gradients = likelihood(model, mode, gradient=True)(*values)
    for ours, expected in zip([value, *gradients], likelihood(model, gradient=True)(*values), strict=True):
        assert_close(np.asarray(ours), expected)


@pytest.mark.parametrize("backend", ["numba", "c", "jax"])
@pytest.mark.parametrize(
    "solver", ["kronecker", *(pytest.param(s, marks=pytest.mark.slow) for s in ("dense", "statespace"))]
)
def test_predictive_draws(backend, solver):
    problem = BY_NAME["levels with gaps"]
    (model, gp), Xnew = problem.model(solver), problem.data[3]
    with model:
        prior = pm.sample_prior_predictive(3, backend=backend, random_seed=0)["prior_predictive"]["y"]
        gp.conditional("f", Xnew)
        idata, options = trace(theta=[problem.theta] * 200), {"backend": backend, "progressbar": False}
        draws = pm.sample_posterior_predictive(idata, var_names=["f"], random_seed=0, **options)
    assert prior.shape == (1, 3, problem.n, problem.p)
    assert np.isfinite(prior).all()
    mean, covariance = problem.reference().conditional(problem.rows(Xnew))
    scores = (draws["posterior_predictive"]["f"].values.reshape(200, -1) - mean) / np.sqrt(covariance.diagonal())
    assert np.abs(scores.mean(axis=0)).max() < 0.3
    assert np.abs(scores.std(axis=0) - 1).max() < 0.25


def test_the_route_from_an_accelerator_gives_the_same(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *arrays, cpu, default: default(*arrays))
    problem = BY_NAME["gaps"]
    model, _ = problem.model("kronecker")
    value, [gradient] = with_jax_grad(model, model.logp(model.observed_RVs))(problem.theta)
    for ours, expected in zip([value, gradient], likelihood(model, gradient=True)(problem.theta), strict=True):
        assert_close(np.asarray(ours), expected)


def test_value_and_gradient_are_one_call():
    model, _ = BY_NAME["complete"].model("kronecker")
    nodes = likelihood(model, INTERPRETED, gradient=True).maker.fgraph.apply_nodes
    assert sum(type(node.op).__name__ == "LogDensityOp" for node in nodes) == 1


def test_second_derivatives_of_a_latent_function_raise_in_jax():
    problem = BY_NAME["complete"]
    with pm.Model() as model:
        pm.Normal("y", problem.gp("dense")[0].prior("f", problem.data[0]), observed=problem.data[1])
    gradient = get_jaxified_graph(model.value_vars, [model.dlogp()])
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.jacrev(lambda *values: gradient(*values)[0])(*model.initial_point().values())


def test_importing_leaves_optional_libraries_alone():
    code = "import sys, pymc_mogp; print({'jax', 'dask', 'statsmodels'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
