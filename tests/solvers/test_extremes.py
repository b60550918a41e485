"""Exactness far from ordinary scales, and −inf where there is no density."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.gp import cov

from pymc_mogp import ICM
from tests.problems import BY_NAME, trace
from tests.reference import DenseGP, assert_close, finite_differences, kernel, likelihood, random_covariance, stack

solvers = pytest.mark.parametrize("solver", ["dense", "kronecker", "statespace"])
B = random_covariance(np.random.default_rng(0), 3)


def pair(x, Y, solver, ls=1.0, sd=0.3, B=B, name="Matern32"):
    """Our GP, with the logs of factors on `ls` and `sd` free, and the reference as a function of those."""
    with pm.Model():
        factor = pt.exp(pm.Flat("theta", shape=2))
        gp = ICM(getattr(cov, name)(1, ls * factor[0]), 3, B=B, means=0, solver=solver)
        gp.marginal_likelihood("y", x, Y, sd * factor[1])

    def reference(theta=(0, 0)):
        noise = np.diag(np.tile(np.ones(3) * (sd * np.exp(theta[1])) ** 2, len(x)))
        return DenseGP([(B, kernel(name, ls * np.exp(theta[0])))], stack(x, 3), Y.ravel(), noise, np.zeros(3))

    return gp, reference


def assert_exact(gp, reference, x_new):
    value, gradient = likelihood(gp.model, gradient=True)(np.zeros(2))
    assert_close(value, reference().logp())
    assert_close(gradient, finite_differences(lambda theta: reference(theta).logp(), np.zeros(2), 1e-2))
    ours, expected = gp.predict(x_new, {"theta": np.zeros(2)}), reference().conditional(stack(x_new, 3))
    assert_close(ours[0].ravel(), expected[0])
    assert_close(ours[1], expected[1])


def values(n, gaps):
    rng = np.random.default_rng(n)
    return np.where(rng.random((n, 3)) < 0.2 * gaps, np.nan, rng.normal(size=(n, 3)))


@solvers
@pytest.mark.parametrize("gaps", [False, True])
class TestExactWith:
    def test_steps_from_a_billionth_to_a_million_length_scales(self, solver, gaps):
        x = np.cumsum(np.repeat(10.0 ** np.arange(-9, 7), 2))
        assert_exact(*pair(x, values(32, gaps), solver), np.r_[-1, x[[3, 20]], x[20] + 0.3, x[-1] + 0.5])

    def test_noise_a_millionth_of_the_signal(self, solver, gaps):
        x = np.cumsum(np.random.default_rng(0).uniform(0.2, 1, 20))
        assert_exact(*pair(x, values(20, gaps), solver, sd=1e-6), np.r_[-1, x[3], x[5] + 0.1, 30])

    def test_very_different_noise_and_units_among_outputs(self, solver, gaps):
        units = np.array([1e-4, 1e5, 1.0])
        x, sd = np.linspace(0, 5, 15), units * [0.01, 1, 0.1]
        gp, reference = pair(x, values(15, gaps) * units, solver, sd=sd, B=B * units * units[:, None])
        assert_exact(gp, reference, x[:4] + 0.1)
        mean = gp.predict(x + 0.1, {"theta": np.zeros(2)})[0]
        plain = pair(x, values(15, gaps), solver, sd=sd / units)[1]()
        assert_close((mean / units).ravel(), plain.conditional(stack(x + 0.1, 3))[0])

    def test_unix_seconds_and_a_length_scale_of_a_minute(self, solver, gaps):
        x = np.cumsum(np.random.default_rng(0).integers(1, 90, 20)).astype(float)
        gp, _ = pair(1.7e9 + x, values(20, gaps), solver, ls=60.0)
        expected = pair(x, values(20, gaps), solver, ls=60.0)[1]()
        assert_close(likelihood(gp.model)(np.zeros(2)), expected.logp(), 1e-12)
        assert_close(
            gp.predict(1.7e9 + x + 7, {"theta": np.zeros(2)})[0].ravel(), expected.conditional(stack(x + 7, 3))[0]
        )

    def test_a_singular_B(self, solver, gaps):
        x = np.linspace(0, 5, 15)
        assert_exact(*pair(x, values(15, gaps), solver, B=np.outer([1, -2, 0], [1, -2, 0.0])), x[:4] + 0.1)


@pytest.mark.parametrize("solver", ["dense", "kronecker"])
@pytest.mark.parametrize("p", [3, 5])
def test_repeated_eigenvalues_leave_the_gradient_right(solver, p):
    x, Y = np.linspace(0, 1, 40), np.random.default_rng(0).normal(size=(40, p))
    with pm.Model() as model:
        theta = pm.Flat("theta", shape=p + 1)
        gp = ICM(cov.ExpQuad(1, pt.exp(theta[0])), p, W=theta[1:], kappa=1.0, means=0, solver=solver)
        gp.marginal_likelihood("y", x, Y, 0.3)
    expected = finite_differences(likelihood(model), np.zeros(p + 1), 1e-2)
    assert_close(likelihood(model, gradient=True)(np.zeros(p + 1))[1], expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: cov.Gibbs(1, lambda x: 60.0 + 0 * x),
        lambda: cov.WarpedInput(1, cov.ExpQuad(1, 120.0), lambda x: 2 * x),
        lambda: cov.ScaledCov(1, 0.5 * cov.ExpQuad(1, 60.0) + 0.5 * cov.ExpQuad(1, 60.0), lambda x: 1.0 + 0 * x),
    ],
)
def test_kernels_that_wrap_a_distance_are_exact_on_unix_seconds(make):
    x = np.cumsum(np.random.default_rng(0).integers(1, 90, 20)).astype(float)
    with pm.Model() as model:
        ICM(make(), 3, B=B, means=0).marginal_likelihood("y", 1.7e9 + x, values(20, False), 0.3)
    assert_close(likelihood(model)(), pair(x, values(20, False), "dense", 60.0, name="ExpQuad")[1]().logp(), 1e-12)


def answers(problem, solver, **more):
    X, y, _, Xnew = problem.data
    with pm.Model() as model:
        gp, sd, _ = problem.gp(solver)
        gp.marginal_likelihood("y", X, y, sd, **more)
    left_out = gp.compute_log_likelihood(trace(theta=[problem.theta]), "input", progressbar=False)
    moments = gp.predict(Xnew, {"theta": problem.theta})
    return *likelihood(model, gradient=True)(problem.theta), *moments, left_out["log_likelihood"]["y"].values


def test_a_filter_over_several_checkpoints_equals_the_dense_solver():
    problem = replace(BY_NAME["gaps"], n=400)
    for ours, expected in zip(answers(problem, "statespace"), answers(problem, "dense"), strict=True):
        assert_close(ours, expected)


def test_rotated_filters_equal_the_joint_one_on_a_long_series():
    problem = replace(BY_NAME["complete"], n=6000)
    joint = answers(problem, "statespace", yerr=np.zeros((6000, 3)))
    for ours, expected in zip(answers(problem, "statespace"), joint, strict=True):
        assert_close(ours, expected)


@solvers
@pytest.mark.parametrize("gaps", [False, True])
def test_impossible_parameters_give_minus_infinity(solver, gaps):
    with pm.Model() as model:
        ls, sd, matrix = pm.Flat("ls"), pm.Flat("sd"), pm.Flat("B", shape=(3, 3))
        gp = ICM(cov.Matern32(1, ls), 3, B=matrix, solver=solver)
        gp.marginal_likelihood("y", np.linspace(0, 5, 15), values(15, gaps), sd)
    density = likelihood(model, gradient=True)
    assert np.isfinite(density(1.0, 0.3, B)[0])
    lopsided, slightly_negative = B + np.triu(B, 1) * 0.1, B - (np.linalg.eigvalsh(B)[0] + 1e-4) * np.eye(3)
    for matrix in (B * np.nan, B * np.inf, -B, lopsided, slightly_negative):
        assert density(1.0, 0.3, matrix)[0] == -np.inf
    for ls, sd in [(np.nan, 0.3), (1.0, np.nan), (1.0, np.inf), (1e300, 0.0)]:
        assert density(ls, sd, B)[0] == -np.inf
    for ls in (0.0, 1e-300, 1e-30, 1e30, 1e300, np.inf):
        for sd in (0.0, 1e-200, 1e-20, 1.0, 1e200):
            assert density(ls, sd, B)[0] < np.inf
