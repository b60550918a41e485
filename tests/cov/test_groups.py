"""`SameGroup`, as a kernel and as a nugget in the noise."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_mogp import ICM, MultiOutputGP, cov
from tests.reference import assert_close, kernel, likelihood, stack
from tests.tables import coupled

RNG = np.random.default_rng(0)


def test_it_is_one_where_all_active_columns_are_equal():
    X = 1.7e9 + RNG.integers(2, size=(12, 3)) * [1, 1e-6, 1]
    same = cov.SameGroup(3, active_dims=[0, 1])
    np.testing.assert_array_equal(same(X[:5], X).eval(), (X[:5, None, :2] == X[:, :2]).all(axis=-1))
    np.testing.assert_array_equal(same(X, diag=True).eval(), np.ones(12))


def test_batches_share_an_effect():
    X, y = np.column_stack([RNG.random(15), RNG.integers(4, size=15)]), RNG.normal(size=15)
    with pm.Model() as model:
        both = pm.gp.cov.Matern32(2, 0.5, active_dims=[0]) * (1 + cov.SameGroup(2, [1]))
        MultiOutputGP(both, 1, means=0.0).marginal_likelihood("y", X, y, noise=0.3)
    K = kernel("Matern32", 0.5)(X[:, :1], X[:, :1]) * (1 + (X[:, 1:] == X[:, 1]))
    assert_close(likelihood(model)(), stats.multivariate_normal(cov=K + 0.09 * np.eye(15)).logpdf(y))


@pytest.mark.parametrize("solver", ["dense", "statespace"])
def test_new_values_share_a_nugget_with_the_data(solver):
    x, new, B, N = np.array([0, 1, 1, 2.5, 4]), np.array([1, 3.0, 4]), coupled(2, 0.5), coupled(2, -0.8) / 4
    X, y = stack(x, 2)[:-1], RNG.normal(size=9)
    with pm.Model() as model:
        noise = cov.SameGroup(2, [0]) * pm.gp.cov.Coregion(2, B=N, active_dims=[1]) + pm.gp.cov.WhiteNoise(0.1)
        gp = ICM(pm.gp.cov.Matern32(1, 2.0), 2, B=B, means=0.0, solver=solver)
        gp.marginal_likelihood("y", X, y, noise=noise)
    both = np.append(x, new)[:, None]
    signal, kept = np.kron(kernel("Matern32", 2.0)(both, both), B), np.arange(16) != 9
    noisy = signal + np.kron(both == both.T, N) + np.eye(16) / 100
    C = noisy[:9, :9]
    assert_close(likelihood(model)(), stats.multivariate_normal(cov=C).logpdf(y))
    for pred_noise, K in [(False, signal[kept][:, kept]), (True, noisy[kept][:, kept])]:
        mean, covariance = gp.predict(stack(new, 2), pred_noise=pred_noise)
        assert_close(mean, K[9:, :9] @ np.linalg.solve(C, y))
        assert_close(covariance, K[9:, 9:] - K[9:, :9] @ np.linalg.solve(C, K[:9, 9:]))
