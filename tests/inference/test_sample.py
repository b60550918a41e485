"""`sample` on model blocks: known posteriors, hard starts, and the options of ``pm.sample``."""

import numba
import numpy as np
import nutpie
import proclimits
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

from pymc_mogp import ICM, sample
from pymc_mogp.inference import nuts
from pymc_mogp.inference.checks import mixing
from tests.reference import assert_close

QUIET = {"random_seed": 0, "quiet": True}
X = np.column_stack([np.ones(20), 1e3 + np.arange(20)])
Y = X @ [-50, 0.05] + np.sin(np.arange(20) ** 2)
COVARIANCE = np.linalg.inv(X.T @ X + np.eye(2) / 1e4)


def regression():
    """Its two coefficients are correlated to within 2e-5 of −1."""
    with pm.Model(coords={"term": ["level", "slope"], "row": range(20)}) as model:
        beta = pm.Normal("beta", 0, 100, dims="term")
        pm.Deterministic("rises", beta[1] > 0.05)
        pm.Normal("y", pm.Data("X", X, dims=("row", "term")) @ beta, 1.0, observed=Y, dims="row")
        pm.HalfNormal("apart", 2.0)
    return model


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


@pytest.mark.parametrize(
    "options",
    [
        {},
        *slow({"backend": "jax"}, {"backend": "c", "cores": 1}, {"nuts_sampler": "numpyro"}),
        *slow({"nuts_sampler": "pymc"}, {"compile_kwargs": {}}),
    ],
)
def test_a_known_posterior_on_each_sampler(options):
    model = regression()
    idata = sample(model=model, **QUIET, **options)
    posterior, sd = idata["posterior"], np.sqrt(COVARIANCE.diagonal())
    assert list(posterior.data_vars) == ["beta", "apart", "rises"] and list(posterior["term"]) == ["level", "slope"]
    assert np.abs((posterior["beta"].mean(["chain", "draw"]) - COVARIANCE @ X.T @ Y) / sd).max() < 0.1
    assert_close(posterior["beta"].std(["chain", "draw"]) / sd, np.ones(2), 0.08)
    assert stats.kstest(posterior["apart"].to_numpy().ravel(), stats.halfnorm(scale=2).cdf).statistic < 0.04
    np.testing.assert_array_equal(posterior["rises"], posterior["beta"].sel(term="slope") > 0.05)
    assert idata["sample_stats"]["n_steps"].mean() < 8
    assert idata["observed_data"]["y"].dims == ("row",) and idata["constant_data"]["X"].dims == ("row", "term")
    assert [variable.name for variable in model.free_RVs] == ["beta", "apart"]


def test_options_that_shape_the_trace():
    options = {"model": regression(), "chains": 2, "tune": 60, **QUIET}
    extras = {"include_transformed": True, "log_likelihood": True}
    idata = sample(50, discard_tuned_samples=False, idata_kwargs=extras, **options)
    assert idata["warmup_posterior"]["beta"].shape == (2, 60, 2) and idata["log_likelihood"]["y"].shape == (2, 50, 20)
    assert_close(np.exp(idata["posterior"]["apart_log__"]), idata["posterior"]["apart"].to_numpy())
    again = sample(50, var_names=["beta"], cores=1, **options)
    xr.testing.assert_equal(again["posterior"].to_dataset(), idata["posterior"].to_dataset()[["beta"]])


@pytest.mark.parametrize("seed", [0, *slow(1, 2, 3, 4)])
def test_every_chain_finds_a_delay_in_a_nearly_periodic_signal(seed):
    rng, lag = np.random.default_rng(seed), [0.35, -0.2, 0.5, 0.1, -0.45][seed]
    t = np.sort(rng.uniform(0, 10, 70))
    values = [np.sin(2 * np.pi * u / 1.1) * (1 + 0.4 * np.sin(u)) + 0.3 * np.sin(2.3 * u) for u in (t, t - lag)]
    with pm.Model():
        gp = ICM(pm.gp.cov.Matern52(1, pm.Gamma("ls", 2, 4)), 2, delays=[0, pm.Normal("lag", 0, 0.3)])
        gp.marginal_likelihood("y", t, np.transpose(values) + rng.normal(0, 0.1, (70, 2)))
        idata = sample(300, **QUIET)
    assert np.abs(idata["posterior"]["lag"].mean("draw") - lag).max() < 0.02


@pytest.mark.parametrize(("where", "side"), [("nowhere", 1), ("call", -1), ("model", -1)])
def test_the_highest_peak_is_taken_unless_a_start_is_given(where, side):
    with pm.Model():
        x = pm.Normal("x", -0.5, 3, initval=-2.0 if where == "model" else None)
        pm.Potential("peaks", 8 * pm.math.tanh(x) - 20 * (x**2 - 4) ** 2)
        idata = sample(100, initvals={"x": -2.0} if where == "call" else None, **QUIET)
    assert np.abs(idata["posterior"]["x"] - 2 * side).max() < 0.3


@pytest.mark.parametrize("seed", range(5))
def test_a_funnel_has_no_peak_to_start_from(seed):
    y, grid = np.random.default_rng(seed).normal(2, 1, 5), np.linspace(0, 6, 600)
    with pm.Model():
        pm.Normal("y", pm.Normal("groups", 0, pm.HalfNormal("sd"), shape=5), 1.0, observed=y)
        idata = sample(**QUIET)
    weights = stats.norm.pdf(grid) * stats.norm.pdf(y[:, None], 0, np.hypot(grid, 1)).prod(axis=0)
    assert abs(idata["posterior"]["sd"].mean() - np.average(grid, weights=weights)) < 0.12


@pytest.mark.parametrize("seed", range(4))
def test_a_hierarchy_whose_peak_misleads_still_mixes(seed):
    with pm.Model():  # Rubin's eight schools
        effects = pm.Normal("mean", 0, 5) + pm.HalfCauchy("sd", 5) * pm.Normal("z", shape=8)
        pm.Normal("y", effects, [15, 10, 16, 11, 9, 11, 10, 18], observed=[28, 8, -3, 7, -1, 1, 18, 12])
        idata = sample(random_seed=seed, quiet=True)
    assert mixing(idata)[1] > 400 and abs(idata["posterior"]["sd"].mean() - 3.6) < 0.4


@pytest.mark.slow
def test_counts_agree_with_pm_sample():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 40)
    with pm.Model():
        f = ICM(pm.gp.cov.Matern32(1, pm.Gamma("ls", 4, 2)), 2).prior("f", x)
        pm.Poisson("counts", pm.math.exp(f), observed=rng.poisson(np.exp(1 + np.outer(np.sin(x), [1, 0.7]))))
        ours, theirs = (call(target_accept=0.9, chains=4, **QUIET)["posterior"]["f"] for call in (sample, pm.sample))
    sd = theirs.std(["chain", "draw"])
    assert (np.abs(ours.mean(["chain", "draw"]) - theirs.mean(["chain", "draw"])) < 0.15 * sd).all()
    assert (np.abs(ours.std(["chain", "draw"]) / sd - 1) < 0.15).all()


@pytest.mark.parametrize(
    ("add", "options", "error", "message"),
    [
        (lambda: pm.Poisson("count", 2), {}, ValueError, "discrete `count`"),
        (lambda: None, {}, ValueError, "no free variables"),
        (lambda: pm.Uniform("y", pm.Uniform("x"), 2, observed=-1), {}, ValueError, "not finite at the start"),
        (lambda: pm.Normal("x"), {"step": 1}, TypeError, "takes no argument `step`"),
        (lambda: pm.Normal("x"), {"chains": 0}, ValueError, "`chains` must be a whole number"),
        (lambda: pm.Normal("x"), {"target_accept": 95}, ValueError, "between 0 and 1"),
        (lambda: pm.Normal("x"), {"var_names": ["z"]}, ValueError, "lists `z`"),
    ],
)
def test_bad_input(add, options, error, message):
    with pm.Model(), pytest.raises(error, match=message):
        add()
        sample(**QUIET, **options)


def test_an_interrupted_run_keeps_its_draws(monkeypatch):
    whole, real = sample(model=regression(), **QUIET), nutpie.sample

    def interrupted(lengths):
        def cut(*arguments, **options):
            idata = real(*arguments, **options)
            posterior = idata["posterior"].to_dataset()
            idata["posterior"] = posterior.where(posterior.draw < xr.DataArray(lengths, dims="chain"))
            return idata

        monkeypatch.setattr(nutpie, "sample", cut)
        return sample(model=regression(), **QUIET)

    idata = interrupted([1000, 20, 700, 0])
    np.testing.assert_array_equal(idata["posterior"]["beta"], whole["posterior"]["beta"][[0, 2], :700])
    assert idata["sample_stats"]["diverging"].shape == (2, 700)
    with pytest.raises(KeyboardInterrupt):
        interrupted([0, 0, 0, 0])


@pytest.mark.parametrize(
    ("options", "cores", "threads"),
    [({}, 4, 2), ({"chains": None, "cores": None}, 4, 2), ({"chains": 16}, 8, 1), ({"cores": 2}, 2, 4)],
)
@pytest.mark.parametrize("library", [nutpie, pm])
def test_chains_and_threads_share_the_cores(monkeypatch, library, options, cores, threads):
    seen = {}

    def stop(*_, **arguments):
        seen.update(arguments, threads={pool["num_threads"] for pool in threadpool_info()})
        raise InterruptedError

    monkeypatch.setattr(numba.config, "NUMBA_DEFAULT_NUM_THREADS", 64)
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: 7.5)  # a container's quota on a large host
    monkeypatch.setattr(library, "sample", stop)
    if library is pm:
        monkeypatch.setattr(nuts, "_DIRECT", set())
    sample_once = {"model": regression(), **QUIET, **options}
    with threadpool_limits(8), pytest.raises(InterruptedError):
        sample(**sample_once)
    assert (seen["cores"], seen["threads"]) == (cores, {threads})
    assert seen.get("blas_cores") is None  # or else, under spawn, PyMC replaces the limit
