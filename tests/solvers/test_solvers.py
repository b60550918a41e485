"""Every solver answers the five questions as the dense reference does."""

import functools

import numpy as np
import pymc as pm
import pytest

from tests.problems import PROBLEMS, trace
from tests.reference import INTERPRETED, assert_close, finite_differences, likelihood

cases = pytest.mark.parametrize(
    ("problem", "solver"),
    [pytest.param(p, solver, id=f"{p.name}-{solver}") for p in PROBLEMS for solver in p.solvers.split()],
)


@functools.cache
def built(problem, solver):
    return problem.model(solver)


def assert_drawn_from(draws, mean, covariance):
    """Whitened draws have zero mean and unit covariance, and none leaves the covariance's range."""
    variances, vectors = np.linalg.eigh(covariance)
    wide = variances > 1e-8 * variances.max()
    projected = (np.reshape(draws, (len(draws), -1)) - mean) @ vectors
    white, bound = projected[:, wide] / np.sqrt(variances[wide]), 5 / np.sqrt(len(draws))
    assert np.abs(projected[:, ~wide]).max(initial=0) < 1e-3
    assert np.abs(white.mean(axis=0)).max() < bound
    assert np.abs(white.T @ white / len(draws) - np.eye(wide.sum())).max() < 1.3 * bound
    assert abs(np.mean(white**2) - 1) < bound * np.sqrt(2 / wide.sum())


@cases
def test_log_density_and_gradient(problem, solver):
    model, gp = built(problem, solver)
    value, gradient = likelihood(model, gradient=True)(problem.theta)
    assert gp.solver == solver
    assert_close(value, problem.reference().logp(), 1e-11)
    step = 1e-4 if problem.delayed or "Cosine" in str(problem.kernels) else 1e-3
    assert_close(gradient, finite_differences(lambda x: problem.reference(x).logp(), problem.theta, step))


@cases
def test_conditional_moments(problem, solver):
    gp, Xnew, point = built(problem, solver)[1], problem.data[3], {"theta": problem.theta}
    for component in (None, len(problem.kernels) - 1):
        mean, covariance = problem.reference().conditional(problem.rows(Xnew), component)
        ours = gp.predict(Xnew, point, component=component)
        assert_close(ours[0].ravel(), mean)
        assert_close(ours[1], covariance)
        assert_close(gp.predict(Xnew, point, diag=True, component=component)[1].ravel(), covariance.diagonal())
    noisy, noise = gp.predict(Xnew, point, pred_noise=True)[1], problem.noise_matrix(Xnew, problem.theta)
    assert_close(noisy - gp.predict(Xnew, point)[1], noise)
    assert_close(gp.predict(Xnew, point, diag=True, pred_noise=True)[1].ravel(), noisy.diagonal())


@cases
def test_leave_out(problem, solver):
    gp, reference = built(problem, solver)[1], problem.reference()
    inputs = [tuple(row[:-1]) for row in reference.X]
    blocks = {
        "cell": [[i] for i in range(len(inputs))],
        "input": [[i for i, x in enumerate(inputs) if x == wanted] for wanted in dict.fromkeys(inputs)],
    }
    for kind, members in blocks.items():
        idata = gp.compute_log_likelihood(trace(theta=[problem.theta]), kind, progressbar=False)
        assert_close(idata["log_likelihood"]["y"].values[0, 0], [reference.leave_out(block) for block in members])


@cases
def test_prior_draws(problem, solver):
    model, reference = built(problem, solver)[0], problem.reference()
    fixed = pm.do(model, {"theta": problem.theta})
    draws = pm.draw(fixed["y"], 600, random_seed=1, mode=INTERPRETED)
    seen = ~np.isnan(problem.data[1].ravel())
    assert_drawn_from(draws.reshape(600, -1)[:, seen], reference.mean(reference.X), reference.C)


@cases
def test_conditional_draws(problem, solver):
    (model, gp), Xnew, last = problem.model(solver), problem.data[3], len(problem.kernels) - 1
    with model:
        gp.conditional("part", Xnew, component=last)
        gp.conditional("noisy", Xnew, pred_noise=True)
    fixed = pm.do(model, {"theta": problem.theta})
    part, noisy = pm.draw([fixed["part"], fixed["noisy"]], 400, random_seed=2, mode=INTERPRETED)
    assert_drawn_from(part, *problem.reference().conditional(problem.rows(Xnew), last))
    mean, covariance = problem.reference().conditional(problem.rows(Xnew))
    assert_drawn_from(noisy, mean, covariance + problem.noise_matrix(Xnew, problem.theta))
