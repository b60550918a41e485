"""Whole runs: each sampler works, and posteriors are the known ones."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from pymc.gp import cov
from scipy.optimize import minimize

from pymc_mogp import ICM, MultiOutputMarginal, build_XY
from tests import examples
from tests.reference import kernel, likelihood, stack, with_unknown_levels

slow = pytest.mark.slow
QUIET = {"progressbar": False, "random_seed": 0}


def sample(model, draws=1000, **options):
    return pm.sample(draws, **{"tune": 500, "chains": 2, "model": model, **QUIET, **options})


def assert_means(idata, expected, rounding=0.0):
    """Within four Monte Carlo errors of each expected mean, plus its own uncertainty."""
    for name, value in expected.items():
        mean, error = idata.posterior[name].mean(("chain", "draw")), az.mcse(idata, var_names=name)[name]
        assert (abs(mean.values - value) < 4 * error.values + rounding * np.abs(value)).all(), (name, mean.values)


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"nuts_sampler": "pymc", "cores": 2, "mp_ctx": "spawn"}, marks=slow),
        pytest.param({"backend": "c", "cores": 1}, marks=slow),
        pytest.param({"backend": "jax", "cores": 1}, marks=slow),
        pytest.param({"nuts_sampler": "numpyro", "nuts": {"chain_method": "sequential"}}, marks=slow),
    ],
    ids=["nutpie", "pymc", "c", "jax", "numpyro"],
)
def test_the_three_waves(options):
    model, gp, Xnew = examples.waves()
    idata = sample(model, **options)
    assert_means(idata, {"ell": 0.304, "eta": 1.33, "sigma": 0.156}, 0.01)
    spreads = [idata.posterior[name].std() for name in ("ell", "eta", "sigma")]
    np.testing.assert_allclose(spreads, [0.040, 0.42, 0.009], rtol=0.2)
    thinned = idata.isel(draw=slice(None, None, 5))
    with model:
        gp.conditional("preds", Xnew)
        draws = pm.sample_posterior_predictive(thinned, var_names=["preds"], **QUIET).posterior_predictive["preds"]
    summary = gp.predict_posterior(thinned, Xnew, progressbar=False)
    assert (abs(draws.mean(("chain", "draw")).values - summary["mean"]) < 4.5 * summary["sd"] / 20).all()


@slow
def test_the_two_kernel_variant():
    idata = sample(examples.waves(two_kernels=True)[0], 2000, target_accept=0.9)
    expected = {"ell": [0.342, 4.9], "eta": [0.63, 0.71], "sigma": 0.156, "kappa": [5.2, 5.2, 3.6]}
    assert_means(idata, expected, 0.03)


def correlated(noise, n=60):
    rng, x = np.random.default_rng(0), np.linspace(0, 12, n)
    shared, own = np.sin(x), np.cos(1.7 * x)
    return x, np.column_stack([shared, 0.9 * shared + 0.436 * own]) + rng.normal(size=(n, 2)) * noise


@slow
def test_the_rank_one_default_mixes_and_recovers_unequal_noise():
    x, Y = correlated([0.01, 1.0], 150)
    X, y, _ = build_XY([x, x], list(Y.T))
    with pm.Model() as model:
        gp = MultiOutputMarginal(kernels=[cov.Matern52(1, pm.Gamma("ell", 4, 2))], num_outputs=2)
        gp.marginal_likelihood("y", X, y)
    idata = sample(model, chains=4)
    assert all(values.max() < 1.01 for values in az.rhat(idata).data_vars.values())
    np.testing.assert_allclose(idata.posterior["y_noise"].mean(("chain", "draw")), [0.01, 1.0], rtol=0.15)


@pytest.mark.parametrize("rank", [1, pytest.param(None, marks=slow)])
def test_find_map_finds_the_correlation(rank):
    x, Y = correlated(0.05)
    with pm.Model():
        gp = ICM(cov.Matern52(1, pm.Gamma("ell", 4, 2)), 2, means=Y.mean(axis=0), rank=rank)
        gp.marginal_likelihood("y", x, Y)
        point = pm.find_MAP(progressbar=False, jitter=False, return_inferencedata=rank is None)
    assert (point.posterior["ICM_corr"][0, 0] if rank is None else point["ICM_corr"])[0, 1] > 0.5
    assert np.abs(gp.predict([3.0], point)[0][0, 0] - np.sin(3.0)) < 0.1


@slow
def test_find_map_with_unknown_levels_reaches_the_peak_of_the_dense_formula():
    x, Y = correlated(0.05)
    X, y, spread = stack(x, 2), Y.ravel(), Y.std(axis=0)

    def log_posterior(theta):
        ell, scale, noise, r = np.exp(theta[0]), np.exp(theta[1:3]), np.exp(theta[3:5]), np.tanh(theta[5])
        terms = [(np.array([[1, r], [r, 1]]) * np.outer(scale, scale), kernel("Matern52", ell))]
        priors = 3 * np.log(ell) - 2 * ell - np.sum((scale / (2 * spread)) ** 2 + (noise / spread) ** 2) / 2
        return with_unknown_levels(terms, X, y, np.diag(np.tile(noise**2, len(x)))).logp() + priors

    with pm.Model():
        ICM(cov.Matern52(1, pm.Gamma("ell", 4, 2)), 2).marginal_likelihood("y", X, y)
        point = pm.find_MAP(progressbar=False, jitter=False, return_inferencedata=False)
    best = minimize(lambda theta: -log_posterior(theta), [0.7, 0, 0, -3, -3, 0], method="BFGS", jac="3-point").x
    np.testing.assert_allclose([point["ell"], point["ICM_corr"][0, 1]], [np.exp(best[0]), np.tanh(best[5])], rtol=0.01)


def test_mauna_loa_reaches_the_published_optimum():
    model, gp = examples.co2()
    density = likelihood(model, gradient=True)
    best = minimize(lambda x: [-part for part in density(x)], examples.CO2_START, jac=True, method="BFGS")
    assert best.fun < 296.5984
    assert 380 < gp.predict([2025.0], {"theta": best.x})[0][0] < 430


@slow
def test_sign_and_delay_are_recovered():
    rng, t = np.random.default_rng(0), np.sort(np.random.default_rng(1).uniform(0, 5, 100))

    def signal(t):
        return np.sin(2.1 * t) + 0.6 * np.sin(5.3 * t + 1)

    with pm.Model() as model:
        gp = ICM(cov.Matern52(1, pm.Gamma("ell", 2, 2)), 2, delays=[0, pm.Uniform("lag", -0.3, 0.3)])
        gp.marginal_likelihood("y", t, np.column_stack([signal(t), -signal(t - 0.1)]) + rng.normal(0, 0.05, (100, 2)))
    posterior = sample(model, 400).posterior
    assert gp.solver == "statespace"
    assert abs(posterior["lag"].mean() - 0.1) < 0.01
    assert posterior["ICM_corr"][..., 0, 1].mean() < -0.95


@slow
def test_the_gp_pois_regr_reference_posterior():
    """Data and reference moments from stan-dev/posteriordb."""
    with pm.Model() as model:
        gp = ICM(pm.HalfNormal("alpha", 2) ** 2 * cov.ExpQuad(1, pm.Gamma("rho", 25, 4)), 1, B=[[1.0]])
        f = gp.prior("f", np.arange(-10, 11, 2))
        pm.Poisson("k", pm.math.exp(f), observed=[40, 37, 29, 12, 4, 3, 9, 19, 77, 82, 33])
    f = [3.63574, 3.68861, 3.25467, 2.40917, 1.56153, 1.29526, 1.9312, 3.17961, 4.25292, 4.4151, 3.50682]
    idata = sample(model, 1500, tune=1000, target_accept=0.95)
    assert_means(idata, {"rho": 5.66653, "alpha": 2.92134, "f": f}, 0.002)
    np.testing.assert_allclose([idata.posterior[k].std() for k in ("rho", "alpha")], [0.679021, 0.792822], rtol=0.15)


@slow
def test_counts_and_a_continuous_output_in_one_fit():
    rng, x = np.random.default_rng(0), np.linspace(0, 12, 60)
    with pm.Model() as model:
        gp = ICM(cov.Matern52(1, 2.0), ["count", "level"], means=[2, 0])
        f = gp.prior("f", x)
        pm.Poisson("count", pm.math.exp(f[:40, 0]), observed=rng.poisson(np.exp(2 + np.sin(x[:40]))))
        pm.StudentT("level", 4, mu=f[:, 1], sigma=0.3, observed=-np.sin(x) + 0.3 * rng.standard_t(4, 60))
    idata = sample(model, 300)
    log_rate = gp.predict_posterior(idata.isel(draw=slice(0, None, 5)), x[40:] - 0.1, progressbar=False)["mean"][:, 0]
    assert idata.posterior["ICM_corr"][..., 0, 1].mean() < -0.5
    assert np.corrcoef(log_rate, np.sin(x[40:] - 0.1))[0, 1] > 0.9
