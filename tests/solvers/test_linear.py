"""Unknown levels and other linear terms, against the equations of co-kriging."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pymc.gp import cov
from scipy import stats

from pymc_mogp import ICM, LCM, MultiOutputGP, MultiOutputMarginal, fit
from tests import tables
from tests.reference import INTERPRETED, DenseGP, assert_close, kernel, likelihood, stack, with_unknown_levels

B = np.array([[1.0, 0.8], [0.8, 2.0]])
TERMS = [(B, kernel("Matern32@0", 0.7))]
rng = np.random.default_rng(0)
t = np.r_[rng.uniform(0, 0.3, 20), 3, 6, 9]  # a cluster, whose sample mean says little of the level
INPUTS = np.column_stack([t, rng.normal(size=23)])
Y = np.column_stack([4 - 3 * (t > 1), 10 + 2 * INPUTS[:, 1]]) + rng.normal(0, 0.3, (23, 2))
Y[:6, 1] = np.nan
NEW, NOISE = np.array([[0.1, 0.5], [100.0, -2.0]]), 0.09 * np.eye(46)
K = cov.Matern32(2, 0.7, active_dims=[0])
solvers = pytest.mark.parametrize("solver", ["dense", "kronecker", "statespace"])


def observed(gp, X=INPUTS, y=Y):
    with pm.Model():
        gp.marginal_likelihood("y", X, y, 0.3)
    return gp


def cokriging(drift):
    """Solve for the weights and the Lagrange multipliers that keep each output unbiased for every `drift` function."""
    gp, new = DenseGP(TERMS, stack(INPUTS, 2), Y.ravel(), NOISE, np.zeros(2)), stack(NEW, 2)
    F, f = (np.column_stack([(X[:, -1] == o) * g(X) for o in (0, 1) for g in drift]) for X in (gp.X, new))
    right = np.vstack([gp.covariance(gp.X, new), f.T])
    solution = np.linalg.solve(np.block([[gp.C, F], [F.T, np.zeros((F.shape[1],) * 2)]]), right)
    return solution[: len(gp.y)].T @ gp.y, gp.covariance(new, new) - solution.T @ right


@solvers
def test_default_means_give_ordinary_cokriging(solver):
    (mean, covariance), expected = observed(ICM(K, 2, B=B, solver=solver)).predict(NEW), cokriging([lambda X: 1])
    # The level's prior is wide but proper, which moves the results by the share that it has in the level's precision.
    assert_close(mean.ravel(), expected[0], 1e-3)
    assert_close(covariance, expected[1], 1e-3)
    assert abs(mean[1, 0] - Y[:, 0].mean()) > 1


@solvers
def test_wide_linear_terms_give_universal_cokriging(solver):
    drift = cov.Linear(2, 0.0, active_dims=[1]) + cov.Constant(1.0)
    gp = observed(LCM([K, drift], 2, B=[B, 1e12 * np.eye(2)], means=0, solver=solver))
    mean, covariance = cokriging([lambda X: 1, lambda X: X[:, 1]])
    assert_close(gp.predict(NEW)[0].ravel(), mean)
    assert_close(gp.predict(NEW)[1], covariance)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ICM(K, 2, B=B),
        lambda: LCM([K], 2, B=[B]),
        lambda: MultiOutputMarginal(kernels=[K], B=B),
        lambda: MultiOutputGP(cov.Matern32(3, 0.7, active_dims=[0]) * cov.Coregion(3, B=B, active_dims=[2]), 2),
    ],
)
def test_each_class_integrates_the_levels_out(make):
    gp, expected = observed(make()), with_unknown_levels(TERMS, stack(INPUTS, 2), Y.ravel(), NOISE)
    assert not gp.model.free_RVs
    assert_close(likelihood(gp.model)(), expected.logp(), 1e-12)
    mean, covariance = expected.conditional(stack(NEW[1:], 2))
    assert_close(gp.predict(NEW[1:], diag=True)[1][0], covariance.diagonal())
    with gp.model:
        density = pm.logp(gp.conditional("f", NEW[1:], jitter=0.0), np.ones((1, 2))).eval(mode=INTERPRETED)
    assert_close(density, stats.multivariate_normal(mean, covariance).logpdf(np.ones(2)))


@pytest.mark.parametrize(
    ("stationary", "n", "solver"), [(cov.Matern32, 2000, "statespace"), (cov.ExpQuad, 300, "kronecker")]
)
@pytest.mark.parametrize("time", [0, 1])
def test_a_covariate_leaves_the_solver_as_it_was(stationary, n, solver, time):
    X = np.roll(np.column_stack([np.arange(n), rng.normal(size=n)]), time, axis=1)
    kernels = [stationary(2, 5.0, active_dims=[time]), cov.Polynomial(2, 0.0, 2, 1.0, active_dims=[1 - time])]
    assert observed(LCM(kernels, 2, B=[B, np.eye(2)]), X, rng.normal(size=(n, 2))).solver == solver


@solvers
def test_a_trend_on_unix_seconds_keeps_its_precision(solver):
    kernels = [cov.Matern32(1, 600.0), 1e-6 * cov.Linear(1, 1.7e9)]
    seconds = np.arange(23) * 420.0
    gp = observed(ICM(kernels, 2, B=B, solver=solver), 1.7e9 + seconds)
    terms = [(B, kernel("Matern32", 600.0)), (1e-6 * B, kernel("Linear", 0.0))]
    assert_close(likelihood(gp.model)(), with_unknown_levels(terms, stack(seconds, 2), Y.ravel(), NOISE).logp(), 1e-11)


@pytest.mark.parametrize(
    "other", [cov.Polynomial(2, 0.0, 30, 1.0), cov.Polynomial(2, 0.0, 2, -1e-3), cov.Constant(-1e-3)]
)
def test_a_polynomial_that_is_huge_or_no_covariance_stays_a_kernel(other):
    X = INPUTS / 20
    gp, C = observed(ICM([K, other], 2, B=B, means=0), X), np.kron((K + other)(X).eval(mode=INTERPRETED), B) + NOISE
    seen = ~np.isnan(Y.ravel())
    assert_close(likelihood(gp.model)(), stats.multivariate_normal(cov=C[seen][:, seen]).logpdf(Y.ravel()[seen]), 1e-6)


@solvers
def test_a_learned_offset_that_makes_no_covariance_has_no_density(solver):
    with pm.Model() as model:
        kernels = [K, cov.Polynomial(2, 9.0, 1, pm.Flat("offset"), active_dims=[1])]
        ICM(kernels, 2, B=B, means=0, solver=solver).marginal_likelihood("y", INPUTS, Y, 0.3)
    assert likelihood(model)(-1.0) == -np.inf < likelihood(model)(0.0)


@pytest.mark.parametrize("noise", [0.0, 1e-7])
def test_a_polynomial_interpolates_few_values_without_noise(noise):
    X, values = INPUTS[-9:] * [0.3, 1], np.nan_to_num(Y[-9:])
    with pm.Model():
        gp = ICM(cov.Polynomial(2, 0.5, 3, 1.0), 2, B=B, means=0)
        gp.marginal_likelihood("y", X, values, noise)
    assert_close(gp.predict(X)[0], values, 1e-6)


def short_record_coverage(seeds, **arguments):
    """The share of a second output's 130 hidden values in their 90% intervals, given only its last 20."""
    inside = []
    for seed in range(seeds):
        terms = [(tables.coupled(2, 0.95), "Matern32", 15.0)]
        values = tables.draw(np.random.default_rng(seed), np.arange(150), terms, 0.1)
        frame = pd.DataFrame(values)
        frame.iloc[:130, 1] = np.nan
        predicted = fit(frame, "index", progressbar=False, random_seed=seed, **arguments).predict(frame[:130])
        inside.append(((predicted["lower"] <= values[:130]) & (values[:130] <= predicted["upper"]))[:, 1].mean())
    return np.mean(inside)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:NUTS has")
def test_the_intervals_of_a_short_record_are_honest():
    assert 0.85 <= short_record_coverage(30, chains=2, draws=200, tune=200) <= 0.95
