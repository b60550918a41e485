"""`fit` with approximations, on data too large for the exact solvers, and on Dask DataFrames."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pymc_mogp import ApproximationWarning, Hilbert, Inducing, fit, load
from pymc_mogp.workflow import approximate, budget
from tests.reference import assert_close
from tests.tables import LONG, quick, scattered, truth

FRAME, NEW = scattered(300), scattered(20, 1)[["x", "y"]] * 0.9 + 0.05


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr(budget, "_SEARCH", (0.004, 0.004))


@pytest.fixture(scope="module")
def exact():
    return quick(FRAME, kernel="matern52", **LONG)


@pytest.fixture(scope="module")
def dd():
    return pytest.importorskip("dask.dataframe")


def saved(result, tmp_path):
    result.save(tmp_path / "fit.nc")
    loaded = load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(result)
    xr.testing.assert_allclose(loaded.predict(NEW), result.predict(NEW), rtol=1e-9)
    return loaded


@pytest.mark.parametrize("solver", [pytest.param(Hilbert(), marks=pytest.mark.slow), Inducing(60)], ids=repr)
def test_an_approximation_agrees_with_the_exact_fit_and_is_saved(exact, solver, tmp_path):
    result = quick(FRAME, kernel="matern52", solver=solver, **LONG)
    assert result.gp.solver == "lowrank" and "check passed" in repr(result)
    assert np.abs(result.predict(NEW)["mean"] - exact.predict(NEW)["mean"]).max() < 0.02
    assert abs(saved(result, tmp_path).loo().elpd - exact.loo().elpd) < 1
    far = {"x": 9.0, "y": 0.5}
    assert_close(result.predict(far)["mean"], exact.predict(far)["mean"].to_numpy(), 0.01)


def test_a_coarse_basis_is_reported():
    with pytest.warns(ApproximationWarning, match="would do"):
        result = quick(FRAME, solver=Hilbert(3, 1.2), **LONG)
    assert "check FAILED" in repr(result)


@pytest.mark.slow
def test_too_many_values_are_approximated_and_checked():
    result = fit(scattered(30_000), **LONG, method="map", progressbar=False)
    assert "Hilbert(" in repr(result) and "check passed" in repr(result) and "30,000 values" in repr(result)
    assert np.abs(result.predict(NEW)["mean"] - truth(NEW)).max() < 0.04


@pytest.mark.slow
def test_many_inputs_take_inducing_points(monkeypatch):
    monkeypatch.setattr(approximate, "_EXACT", 0.0)
    monkeypatch.setattr(budget, "_SMALL", 0)
    frame = FRAME.assign(u=FRAME.x.to_numpy()[::-1], v=FRAME.y.to_numpy()[::-1])
    result = quick(frame, **LONG | {"inputs": list("xyuv")}, kernel="matern52", solver="auto")
    assert "Inducing(" in repr(result) and "check passed" in repr(result)
    assert np.abs(result.predict(NEW.assign(u=0.5, v=0.5))["mean"] - truth(NEW)).max() < 0.3


def test_a_small_dask_frame_is_fitted_exactly(dd, exact):
    result = quick(dd.from_pandas(FRAME.sort_values("name"), 3), kernel="matern52", **LONG)
    xr.testing.assert_identical(result.predict(NEW), exact.predict(NEW))


def test_partitions_give_the_result_in_memory(dd, tmp_path, monkeypatch):
    monkeypatch.setattr("pymc_mogp.data.dask.IN_MEMORY", 100)
    frame = FRAME.assign(x=pd.Timestamp("2020-01-01") + pd.to_timedelta(FRAME.x, "D"), value=np.exp(FRAME.value))
    parted = dd.from_pandas(pd.concat([frame.assign(value=np.nan), frame.sort_values("name")], ignore_index=True), 20)
    arguments = LONG | {"kernel": "matern52", "transform": "log"}
    result, whole = quick(parted, solver="auto", **arguments), quick(frame, solver=Hilbert(), **arguments)
    xr.testing.assert_allclose(result.predict(frame), whole.predict(frame), rtol=1e-4)
    result.save(tmp_path / "fit.nc")
    xr.testing.assert_allclose(load(tmp_path / "fit.nc").predict(frame), result.predict(frame), rtol=1e-9)
    assert result.plot(resolution=4).shape == (2, 2) and result.correlation()["mean"][0, 1] < 0
    for call in (result.loo, lambda: result.plot("calibration")):
        with pytest.raises(ValueError, match="holds only sums"):
            call()
    with pytest.raises(ValueError, match=r"frame\.compute"):
        quick(parted, **LONG)


def test_errors_in_a_partition_name_the_cause(dd):
    with pytest.raises(ValueError, match="'x' holds nan in row 250"):
        quick(dd.from_pandas(FRAME.assign(x=FRAME.x.where(FRAME.index != 250)), 3), **LONG)


def test_prediction_onto_dask_is_lazy(dd, exact):
    seen = []
    parted = dd.from_pandas(NEW, 4).map_partitions(
        lambda part: seen.append(1) or part[part.index >= 5], meta=NEW.iloc[:0]
    )
    lazy, expected = exact.predict(parted), exact.predict(NEW[5:])
    assert not seen
    table = lazy.compute()
    assert list(table) == ["x", "y", "output", *expected.data_vars] and list(table.index) == list(
        NEW.index[5:].repeat(2)
    )
    assert_close(table["upper"], expected["upper"].to_numpy().ravel())
    own = exact.predict(parted.assign(name="b"), prob=0.5).compute()
    assert_close(own["lower"], exact.predict(NEW[5:], prob=0.5)["lower"].sel(output="b").to_numpy())
    with pytest.raises(ValueError, match="no column 'y'"):
        exact.predict(parted[["x"]])


@pytest.mark.slow
def test_nuts_from_parquet_on_a_cluster(dd, tmp_path):
    distributed, frame = pytest.importorskip("distributed"), scattered(30_000)
    dd.from_pandas(frame, 6).to_parquet(tmp_path / "table")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        arguments = {"solver": Hilbert(), "kernel": "expquad", "random_seed": 0, "progressbar": False}
        result = fit(dd.read_parquet(tmp_path / "table"), **LONG, **arguments)
        table = result.predict(dd.from_pandas(NEW, 2)).compute()
    assert result.converged and "check passed" in repr(result)
    assert_close(table["mean"], saved(result, tmp_path).predict(NEW)["mean"].to_numpy().ravel())
    assert np.abs(table["mean"] - truth(NEW).ravel()).max() < 0.04
