"""What the model classes state: kernels, means, noise, sums, and their agreement with stock PyMC."""

import numpy as np
import pymc as pm
import pytest
from pymc.gp import cov, mean
from scipy import stats

from pymc_mogp import ICM, LCM, MultiOutputGP, MultiOutputMarginal, build_XY
from tests import examples
from tests.reference import (
    INTERPRETED,
    DenseGP,
    assert_close,
    finite_differences,
    kernel,
    likelihood,
    random_covariance,
    stack,
)

rng = np.random.default_rng(0)
B1, B2 = random_covariance(rng, 2), random_covariance(rng, 2)
x, WIDE, x_new = rng.uniform(0, 3, 10), rng.normal(size=(10, 2)), np.array([-1.0, 0.4, 2.0])
X, y, X_new = stack(x, 2), WIDE.ravel(), stack(x_new, 2)
NOISE = 0.09 * np.eye(20)
TERMS = [(B1, kernel("Matern32", 0.7)), (B2, kernel("Matern12", 2.0))]
K1, K2 = cov.Matern32(1, 0.7), cov.Matern12(1, 2.0)


def value(graph):
    return graph.eval(mode=INTERPRETED)


def observed(make, inputs=X, values=y, noise=0.3, **more):
    with pm.Model():
        gp = make()
        gp.marginal_likelihood("y", inputs, values, noise, **more)
    return gp


def coregion(B):
    return cov.Coregion(2, B=B, active_dims=[1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: LCM([K1, K2], 2, B=[B1, B2], means=0),
        lambda: LCM([K1, K2], 2, W=[np.linalg.cholesky(B - 0.1 * np.eye(2)) for B in (B1, B2)], kappa=0.1, means=0),
        lambda: ICM(K1, 2, B=B1, means=0) + ICM(K2, 2, B=B2, means=0),
        lambda: MultiOutputMarginal(0, [K1, K2], B=[B1, B2]),
        lambda: MultiOutputGP(
            cov.Matern32(2, 0.7, active_dims=[0]) * coregion(B1) + coregion(B2) * cov.Matern12(2, 2.0, active_dims=[0]),
            2,
            means=0,
        ),
        lambda: MultiOutputGP(LCM([K1, K2], 2, B=[B1, B2]).cov_func, 2, means=0),
    ],
)
def test_every_way_to_state_an_lcm_is_the_same_model(make):
    gp, expected = observed(make), DenseGP(TERMS, X, y, NOISE, np.zeros(2))
    assert gp.solver in ("statespace", "dense")
    assert_close(likelihood(gp.model)(), expected.logp(), 1e-12)
    for component in (None, 0, 1):
        assert_close(gp.predict(X_new, component=component)[0], expected.conditional(X_new, component)[0])


def test_a_term_may_be_private_to_one_output():
    gp = observed(lambda: ICM(K1, ["a", "b"], B=B1, means=0) + ICM(K2, ["a", "b"], B=[[0.5]], only="b", means=0))
    terms = [TERMS[0], (np.diag([0, 0.5]), TERMS[1][1])]
    assert_close(likelihood(gp.model)(), DenseGP(terms, X, y, NOISE, np.zeros(2)).logp(), 1e-12)


def test_a_sum_has_the_default_mean_once_and_separate_priors():
    gp = observed(lambda: ICM(K1, 2) + ICM(K2, 2))
    assert {"ICM_B", "ICM2_B"} <= set(gp.model.named_vars)
    point = gp.model.initial_point() | {"ICM_scale": [1e-9] * 2, "ICM2_scale": [1e-9] * 2}
    mean, variance = gp.predict(stack([1e4], 2), point, diag=True)
    assert_close(mean, WIDE.mean(axis=0))
    assert_close(variance, 1 / (1 / (100 * WIDE.var(axis=0)) + 10 / 0.09))


@pytest.mark.parametrize(
    "k",
    [
        cov.RatQuad(1, 1.5, 0.7),
        cov.Periodic(1, 1.3, 0.8),
        cov.WrappedPeriodic(cov.Matern52(1, 0.9), 1.3),
        cov.Linear(1, 0.5) + 0.3,
        cov.Polynomial(1, 0.2, 2, 1.0),
        cov.ExpQuad(1, ls_inv=2.0) ** 2 * cov.Cosine(1, 3.0),
        cov.Gibbs(1, lambda x: 0.5 + x**2),
        cov.WarpedInput(1, cov.ExpQuad(1, 1.0), lambda x: x**2),
        cov.ScaledCov(1, cov.Matern52(1, 1.0), lambda x: 1 + x),
        2.0 * cov.Matern52(1, 1.0) + cov.WhiteNoise(0.2) + cov.Constant(0.5),
    ],
    ids=lambda k: type(k).__name__,
)
def test_any_stock_kernel_gives_what_stock_pymc_gives(k):
    gp = observed(lambda: ICM(k, 2, B=B1, means=0))
    prior, cross = (value(k(a[:, :1], b)) for a, b in [(X, None), (X_new, X[:, :1])])
    C, cross = prior * np.tile(B1, (10, 10)) + NOISE, cross * np.tile(B1, (3, 10))
    assert_close(likelihood(gp.model)(), stats.multivariate_normal(cov=C).logpdf(y), 1e-9)
    mean, variance = gp.predict(X_new, diag=True)
    own = value(k(X_new[:, :1], diag=True)) * np.tile(B1.diagonal(), 3)
    assert_close(mean, cross @ np.linalg.solve(C, y))
    assert_close(variance, own - np.diag(cross @ np.linalg.solve(C, cross.T)))
    assert_close(value(gp.cov_func(X)), C - NOISE, 1e-9)


def test_cov_func_works_in_stock_classes():
    expected = DenseGP(TERMS, X, y, NOISE, np.zeros(2))
    with pm.Model() as model:
        stock = pm.gp.Marginal(cov_func=LCM([K1, K2], 2, B=[B1, B2]).cov_func)
        stock.marginal_likelihood("y", X, y, sigma=0.3, jitter=0.0)
    assert_close(likelihood(model)(), expected.logp(), 1e-11)
    assert_close(value(stock.cov_func(X_new, diag=True)), expected.covariance(X_new, X_new).diagonal())


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(
    ("means", "formula"),
    [
        (WIDE.mean(axis=0), lambda x, o: WIDE.mean(axis=0)[o]),
        (1.5, lambda x, o: 1.5 + 0 * x),
        ([1, -2], lambda x, o: 1.0 - 3 * o),
        (mean.Linear(0.5, 1.0), lambda x, o: 0.5 * x + 1),
        ([mean.Linear([2.0]) + mean.Constant(1.0), 3.0], lambda x, o: np.where(o, 3, 2 * x + 1)),
    ],
)
def test_means(means, formula, wide):
    gp = observed(lambda: ICM(K1, 2, B=B1, means=means), *((x, WIDE) if wide else (X, y)))
    expected = DenseGP(TERMS[:1], X, y - formula(X[:, 0], X[:, 1].astype(int)), NOISE, np.zeros(2))
    assert_close(likelihood(gp.model)(), expected.logp(), 1e-12)
    ahead = expected.conditional(X_new)[0] + formula(X_new[:, 0], X_new[:, 1].astype(int))
    assert_close(gp.predict(x_new if wide else X_new)[0].ravel(), ahead)


@pytest.mark.parametrize("n", [1, 11])
@pytest.mark.parametrize("means", [mean.Constant(1.0), [mean.Linear([0.0], 1.0), mean.Zero() + mean.Constant(1.0)]])
def test_a_mean_function_on_wide_data_of_any_length(means, n):
    inputs, Y = np.arange(n) / 3, np.random.default_rng(n).normal(size=(n, 2))
    gp = observed(lambda: ICM(K1, 2, B=B1, means=means), inputs, Y)
    expected = DenseGP(TERMS[:1], stack(inputs, 2), Y.ravel(), 0.09 * np.eye(2 * n), np.ones(2))
    assert_close(likelihood(gp.model)(), expected.logp(), 1e-12)
    assert_close(gp.predict(x_new)[0].ravel(), expected.conditional(X_new)[0])


@pytest.mark.parametrize("solver", ["dense", "kronecker", "statespace"])
@pytest.mark.parametrize("active_dims", [[0], [1], [0, 0]])
def test_one_output_with_a_column_that_is_unread_or_read_twice(active_dims, solver):
    inputs, k = (
        np.column_stack([x, x[::-1] + 0.5]),
        cov.Matern52(2, np.array([1.0, 0.6])[: len(active_dims)], active_dims=active_dims),
    )
    gp = observed(lambda: MultiOutputGP(k, 1, means=0, solver=solver), inputs, WIDE[:, 0])
    C = value(k(inputs)) + 0.09 * np.eye(10)
    assert_close(likelihood(gp.model)(), stats.multivariate_normal(cov=C).logpdf(WIDE[:, 0]), 1e-9)
    assert_close(gp.predict(inputs[:3] + 0.1)[0], value(k(inputs[:3] + 0.1, inputs)) @ np.linalg.solve(C, WIDE[:, 0]))


def test_noise_may_be_a_kernel():
    own = cov.Matern12(2, 2.0, active_dims=[0]) * coregion(B2) + cov.WhiteNoise(0.3)
    gp, both = observed(lambda: ICM(K1, 2, B=B1, means=0), noise=own), DenseGP(TERMS, X, y, NOISE, np.zeros(2))
    assert_close(likelihood(gp.model)(), both.logp(), 1e-12)
    assert_close(gp.predict(X_new)[1], both.conditional(X_new, 0)[1])
    fresh = both.covariance(X_new, X_new, TERMS[1:]) + 0.09 * np.eye(6)
    assert_close(gp.predict(X_new, pred_noise=True)[1] - gp.predict(X_new)[1], fresh)


def test_error_bars_on_series_of_different_lengths_and_jitter():
    rng = np.random.default_rng(1)
    X, Y, _ = build_XY([rng.random(50), rng.random(25)], [rng.normal(size=50), rng.normal(size=25)])
    yerr = rng.uniform(0.1, 1, Y.shape)
    gp = observed(lambda: ICM(K1, 2, B=B1, means=0), X, Y, None, yerr=yerr, jitter=0.01)
    expected = DenseGP(TERMS[:1], X, Y[:, 0], np.diag(yerr[:, 0] ** 2 + 0.01), np.zeros(2))
    assert not gp.model.free_RVs
    assert_close(likelihood(gp.model)(), expected.logp(), 1e-12)


def test_a_conditional_has_the_density_of_its_moments():
    gp = observed(lambda: LCM([K1, K2], 2, B=[B1, B2]), x, WIDE)
    with gp.model:
        f = gp.conditional("f", x_new, pred_noise=True, jitter=0.0)
    at = np.arange(6.0).reshape(3, 2) / 5
    centre, covariance = gp.predict(x_new, pred_noise=True)
    assert_close(value(pm.logp(f, at)), stats.multivariate_normal(centre.ravel(), covariance).logpdf(at.ravel()))


def test_the_two_kernel_example_creates_a_rank_one_prior():
    with pm.Model() as model:
        MultiOutputMarginal(0, [K1, K2], num_outputs=2).marginal_likelihood("f", X, y, noise=0.1)
    assert {v.name: v.type.shape for v in model.free_RVs} == {"ICM_W": (2, 1), "ICM_kappa": (2,)}


def test_mauna_loa_has_the_published_likelihood_and_gradient():
    model, gp = examples.co2()
    logp, gradient = likelihood(model, gradient=True)(examples.CO2_START)
    assert "478 values" in repr(gp)
    np.testing.assert_allclose(-logp, 392.94231186, atol=1e-7)
    np.testing.assert_allclose(-gradient[[5, 11]], [2339.70174, 60.282681], rtol=1e-7)


def test_a_mean_stated_in_one_part_of_a_sum_is_the_whole_mean():
    gp = observed(lambda: ICM(K1, 2, B=B1, means=340) + ICM(K2, 2, only=1), values=y + 340)
    assert_close(gp.predict(stack([1e4], 2), gp.model.initial_point())[0], [340, 340])
    assert gp.model.coords["output"] == (0, 1)


@pytest.mark.parametrize("correlated", [False, True])
def test_learned_noise_that_is_singular_keeps_its_density(correlated):
    even, noise = np.linspace(0, 30, 40), np.outer([1, 2], [1, 2]) if correlated else np.diag([0, 1])
    Y = np.random.default_rng(0).normal(size=(40, 2))
    with pm.Model() as model:
        sd, gp = pm.Flat("sd"), ICM(K1, 2, B=B1, means=0)
        gp.marginal_likelihood("y", even, Y, **{"noise_cov": sd**2 * noise} if correlated else {"noise": [0.0, sd]})
    expected = DenseGP(TERMS[:1], stack(even, 2), Y.ravel(), np.kron(np.eye(40), 0.09 * noise), np.zeros(2))
    assert_close(likelihood(model)(0.3), expected.logp())


def test_the_gradient_in_the_period_of_a_wrapped_kernel():
    with pm.Model() as model:
        k = cov.WrappedPeriodic(cov.Matern52(2, 0.9), pm.Flat("period", shape=1)[0])
        ICM(k, 2, B=B1).marginal_likelihood("y", np.column_stack([x, x[::-1]]), WIDE, 0.3)
    expected = finite_differences(likelihood(model), np.array([1.3]), 1e-4)
    assert_close(likelihood(model, gradient=True)(np.array([1.3]))[1], expected, 1e-7)
