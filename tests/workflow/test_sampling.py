"""How `fit` gets from the optimum to a posterior: the choice of method, convergence, and the order of the scales."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

from pymc_mogp import fit, load
from pymc_mogp.backends import routine
from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.inference.objective import Objective
from pymc_mogp.workflow import sampling, search
from pymc_mogp.workflow.ordering import KeepOrder, ordered_log_normal
from pymc_mogp.workflow.report import Diagnostics
from pymc_mogp.workflow.spec import FitSpec
from tests import tables
from tests.reference import INTERPRETED, assert_close, finite_differences, stack
from tests.tables import quick

FRAME = tables.series()
START = np.array([[1.0, 5.0], [3.0, 0.5], [2.0, 9.0], [0.1, 0.1]])
DRAWN = ["chain", "draw"]


@pytest.mark.parametrize("seed", range(3))
def test_noisy_copies_of_a_sine_converge(seed):
    result = fit(tables.sines(seed), random_seed=seed, progressbar=False)
    assert result.method == "nuts" and result.converged and result.idata["posterior"].sizes["draw"] == 1000


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The posterior has NOT")
def test_varied_tables_converge():
    assert sum(fit(tables.varied(seed), random_seed=seed, progressbar=False).converged for seed in range(20)) >= 19


def test_another_table_needs_no_other_routine():
    def used(frame, kernel):
        result = fit(frame, "date", kernel=kernel, draws=50, chains=1, target_accept=0.8, progressbar=False)
        return result, result.predict(frame, draws=1), routine._compile.cache_info().currsize

    *_, count = used(FRAME, "matern32")
    assert used(tables.series(n=90, seed=1).dropna(), "matern12")[2] == count
    result, predicted, later = used(tables.series(n=100, seed=2), "matern52")
    assert later == count and result.gp.solver == "statespace" and np.isfinite(predicted["mean"]).all()


@pytest.mark.parametrize("n", [60, 200])
def test_the_shared_filter_is_exact(n):
    frame = tables.series(n=n)
    result = fit(frame, "date", kernel="matern32", method="laplace", draws=1, random_seed=0, progressbar=False)
    dense = tables.dense_gp(result, stack(np.arange(n), 2), frame[["a", "b"]].to_numpy().ravel())
    model, at = result.model, result.idata["posterior"].to_dataset().isel(chain=0, draw=0)
    logp = Interpreted(model.free_RVs, pm.logp(model["y"], model.rvs_to_values[model["y"]]))
    assert "a state of 6" in repr(result)
    assert_close(logp(*(at[variable.name].to_numpy() for variable in model.free_RVs)), dense.logp(), 1e-6)
    assert_close(
        result.predict(frame[:3])["mean"].to_numpy().ravel(), dense.conditional(stack(np.arange(3), 2))[0], 1e-6
    )


def test_laplace_agrees_with_nuts_and_can_be_saved(tmp_path):
    frame, options = tables.series(("a", "b", "c"), 300), {"kernel": "matern32", "random_seed": 0, "progressbar": False}
    laplace, nuts = (fit(frame, "date", method=method, **options) for method in ("laplace", "nuts"))
    ours, theirs = (r.idata["posterior"].to_dataset().drop_vars("LCM_corr") for r in (laplace, nuts))
    assert (abs(ours.mean(DRAWN) - theirs.mean(DRAWN)) < 0.2 * theirs.std(DRAWN)).all().to_dataarray().all()
    assert (abs(ours.std(DRAWN) / theirs.std(DRAWN) - 1) < 0.2).all().to_dataarray().all()
    assert laplace.converged and "converged (Pareto k" in repr(laplace) and "sd" in laplace.summary()
    assert abs(laplace.loo(draws=200).elpd - nuts.loo(draws=200).elpd) < 1.5
    laplace.save(tmp_path / "fit.nc")
    again = load(tmp_path / "fit.nc")
    assert repr(again) == repr(laplace) and again.converged
    xr.testing.assert_identical(again.predict(frame[:5], draws=5), laplace.predict(frame[:5], draws=5))


def test_unreliable_weights_warn(monkeypatch):
    real = sampling.run_laplace
    monkeypatch.setattr(sampling, "run_laplace", lambda *arguments: real(*arguments)._replace(pareto_k=0.9))
    with pytest.warns(UserWarning, match=r"NOT converged \(Pareto k 0.90.*method='nuts'"):
        assert quick(FRAME, method="laplace").converged is False


def test_auto_goes_by_the_estimated_time(monkeypatch):
    def method(**options):
        return quick(FRAME, method="auto", random_seed=0, **options).method

    assert method() == "nuts"
    monkeypatch.setattr(sampling, "_PATIENCE", 0.5)
    assert (method(), method(chains=2)) == ("laplace", "nuts")
    monkeypatch.setattr(sampling, "MOST_VARIABLES", 5)
    assert method() == "map"
    with pytest.raises(ValueError, match="at most 5 hyperparameters"):
        quick(FRAME, method="laplace")
    with pytest.raises(TypeError, match="`tune` is for NUTS"):
        quick(FRAME, method="laplace", tune=100)


@pytest.mark.parametrize(("options", "targets"), [({}, [0.85, 0.95, 0.99]), ({"target_accept": 0.9}, [0.9])])
def test_a_failed_run_is_repeated_with_shorter_steps(monkeypatch, options, targets):
    real, asked = sampling.run_nuts, []

    def run(chart, options):
        asked.append(options.get("nuts", {}).get("target_accept"))
        return real(chart, options)

    monkeypatch.setattr(sampling, "run_nuts", run)
    monkeypatch.setattr(sampling, "convergence", lambda _: Diagnostics(1.0, 500, 0.02))
    with pytest.warns(UserWarning, match="NOT converged.*a higher `target_accept`"):
        result = quick(FRAME, method="nuts", draws=20, **options)
    assert asked == targets and result.converged is False


def test_initvals_move_the_start():
    assert quick(FRAME, method="nuts", initvals=[None, None], chains=2, random_seed=0).converged
    with pytest.raises(ValueError, match="not finite at `initvals`"):
        quick(FRAME, method="nuts", initvals={"ls": [[-3.0]]})


@pytest.mark.parametrize("count", [2, 3])
def test_the_ordered_scale_is_a_bijection_with_the_stated_jacobian(count):
    transform, value = KeepOrder(START[:count].argsort(axis=0), 4), pt.matrix()
    methods = transform.forward, transform.backward, transform.log_jac_det
    forward, backward, log_jac_det = (Interpreted([value], method(value)) for method in methods)
    z = np.random.default_rng(0).normal(0, 2, START.shape)
    assert_close(backward(forward(START)), START)
    np.testing.assert_array_equal(backward(z)[:count].argsort(axis=0), START[:count].argsort(axis=0))
    jacobian = finite_differences(lambda flat: backward(flat.reshape(z.shape)).ravel(), z.ravel())
    assert_close(log_jac_det(z).sum(), np.linalg.slogdet(jacobian)[1], 1e-6)


def test_the_ordered_prior_is_a_log_normal_cut_off():
    with pm.Model():
        ls = ordered_log_normal("ls", np.zeros((3, 2)), np.ones((3, 2)), np.array([[0, 1], [1, 0]]), None)
    logs = np.log(pm.draw(ls, 2000, random_seed=0, mode=INTERPRETED))
    assert_close(logs.mean(axis=0), np.array([[-1, 1], [1, -1], [0, 0]]) / np.sqrt(np.pi), 0.12)
    logp = pm.logp(ls, START[:3]).sum().eval(mode=INTERPRETED)
    assert_close(logp, stats.lognorm.logpdf(START[:3], 1).sum())
    assert pm.logp(ls, START[[1, 0, 2]]).sum().eval(mode=INTERPRETED) == -np.inf


@pytest.mark.filterwarnings("ignore:The posterior has NOT")
def test_the_model_of_a_result_holds_the_order_that_was_sampled(tmp_path):
    result = quick(FRAME, kernel="matern32+matern12", method="nuts", draws=100, target_accept=0.8, random_seed=0)
    result.save(tmp_path / "fit.nc")
    ls = result.idata["posterior"]["ls"].to_numpy().reshape(-1, 2)
    for model in (result.model, load(tmp_path / "fit.nc").model):
        prior = pm.draw(model["ls"], 50, random_seed=0, mode=INTERPRETED)[..., 0]
        assert len(set(np.sign(np.diff(np.vstack([ls, prior]))).ravel())) == 1


@pytest.mark.parametrize("swapped", [[0, 1], [0], [1]])
def test_a_higher_peak_in_another_order_is_found(swapped):
    low = np.array([[-2.0, -1.0], [2.0, 3.0]])
    high = low.copy()
    high[:, swapped] = low[::-1, swapped]
    with pm.Model() as model:
        logs = pt.log(pm.LogNormal("ls", 0, 100, shape=(2, 2)))
        pm.Potential("peaks", pt.maximum(-pt.sum((logs - low) ** 2), 6 - pt.sum((logs - high - 0.2) ** 2)))
    spec = FitSpec(None, (1.0, 1.0), (9.0, 9.0)).with_kernels(["matern32", "matern12"])
    first = search.Candidate(spec, None, Objective(model, model.logp()), {}, 0.0).again({"ls_log__": low})
    assert_close(first.point["ls_log__"], low, 0.01)
    assert_close(search.highest_order(first).point["ls_log__"], high + 0.2, 0.01)
