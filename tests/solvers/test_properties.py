"""Random models and layouts: each solver that applies equals the reference, and the choice is sound."""

import numpy as np
import pymc as pm
import pytest
from pymc.gp import cov

from pymc_mogp import ICM, LCM
from tests.problems import Problem, trace
from tests.reference import assert_close, finite_differences, likelihood
from tests.solvers.random_models import RandomModel


@pytest.mark.parametrize("seed", [*range(16), *(pytest.param(k, marks=pytest.mark.slow) for k in range(16, 60))])
def test_random_models_equal_the_dense_formula(seed):
    case = RandomModel(seed)
    expected, direction = case.reference(case.theta), np.random.default_rng(seed).normal(size=len(case.theta))
    slope = finite_differences(lambda step: case.reference(case.theta + step * direction).logp(), np.zeros(1), 1e-4)
    left_out = sorted(expected.leave_out([i]) for i in range(len(expected.y)))
    for solver in case.solvers:
        model, gp = case.model(solver)
        value, gradient = likelihood(model, gradient=True)(case.theta)
        assert_close(value, expected.logp(), 1e-9)
        assert abs(gradient @ direction - slope[0]) < 1e-6 * np.linalg.norm(gradient)
        for component in (None, seed % gp.num_components):
            mean, covariance = gp.predict(case.new_inputs, {"theta": case.theta}, component=component)
            moments = expected.conditional(case.new_rows, component)
            assert_close(mean.ravel(), moments[0], 1e-7)
            assert_close(covariance, moments[1], 1e-7)
        terms = gp.compute_log_likelihood(trace(theta=[case.theta]), progressbar=False)["log_likelihood"]["y"]
        assert_close(np.sort(terms.values.ravel()), left_out, 1e-7)


@pytest.mark.parametrize("n", [1, 2, 3, 17, 18, 33, 520])
def test_the_blocked_reduction_at_the_edges_of_its_blocks(n):
    problem = Problem(f"edge {n}", "", ("Matern52",), p=6, d=2, n=n)
    model, _ = problem.model("kronecker")
    value, gradient = likelihood(model, gradient=True)(problem.theta)
    direction, step = np.random.default_rng(n).normal(size=len(gradient)), 1e-5
    ahead, behind = (likelihood(model)(problem.theta + s * direction) for s in (step, -step))
    assert_close(gradient @ direction, (ahead - behind) / (2 * step), 1e-6)
    if n < 100:
        assert_close(value, problem.reference().logp(), 1e-11)


@pytest.mark.parametrize(
    ("kernels", "columns", "gaps", "expected", "reason"),
    [
        ([cov.Matern32(1, 1.0) * cov.Cosine(1, 1.0) + 0.5], 1, 0.3, "statespace", "a filter with a state of"),
        ([cov.Matern32(1, 1.0), cov.Exponential(1, 1.0)], 1, 0, "statespace", "needs one matrix B"),
        ([cov.ExpQuad(1, 1.0)], 1, 0, "kronecker", "ExpQuad is not a Matérn"),
        ([cov.Matern32(2, 1.0)], 2, 0.02, "kronecker", "cells missing"),
        ([cov.Matern32(2, 1.0)], 2, 0.75, "dense", "not kronecker: estimated at"),
        ([cov.ExpQuad(2, 1.0), cov.Matern32(2, 1.0)], 2, 0, "dense", "needs one input column"),
    ],
)
def test_the_choice_and_its_reason(kernels, columns, gaps, expected, reason):
    rng = np.random.default_rng(0)
    y = np.where(rng.random((300, 4)) < gaps, np.nan, rng.normal(size=(300, 4)))
    with pm.Model():
        gp = ICM(kernels[0], 4) if len(kernels) == 1 else LCM(kernels, 4)
        gp.marginal_likelihood("y", rng.random((300, columns)), y)
    assert gp.solver == expected
    assert reason in repr(gp)
