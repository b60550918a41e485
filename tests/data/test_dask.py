"""Dask data give the results of the same data in memory."""

import functools
import os

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr

from pymc_mogp import ICM, Hilbert, Inducing, Summary
from tests.problems import trace
from tests.reference import INTERPRETED, assert_close

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.filterwarnings("error::pymc_mogp.ApproximationWarning")


@functools.cache
def table(rows=6000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(size=(rows, 2)) + np.array([1e6, 0]), columns=["east", "north"])
    wave = np.sin(4 * frame["east"]) * np.cos(3 * frame["north"])
    frame = frame.assign(zinc=500 + 30 * wave + rng.normal(size=rows), lead=-wave + 0.1 * rng.normal(size=rows))
    frame.loc[rng.random(rows) < 0.1, "zinc"] = np.nan
    frame.loc[1000:2200, ["zinc", "lead"]] = np.nan  # a whole partition
    frame["metal"] = rng.integers(2, size=rows)
    return frame.assign(ppm=np.where(frame["metal"], frame["lead"], frame["zinc"]), error=rng.uniform(0.5, 2, rows))


def stacked(frame):
    return frame[["east", "north", "metal"]], frame["ppm"]


def build(X, y=None, solver=None, means=None, noise=None, linear=None, **kwargs):
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(2, pm.LogNormal("ls", -0.7, 0.1))
        gp = ICM(
            [kernel, linear] if linear else kernel,
            ["zinc", "lead"],
            means=means and means(),
            solver=solver or Hilbert(),
        )
        gp.marginal_likelihood("y", X, y, noise and noise(), **kwargs)
    return model, gp


def answers(model, gp):
    """The posterior's log density and gradient, which include the default priors, and a prediction."""
    point = {v.name: np.full(v.type.shape, 0.1) - 0.8 * (v.name == "ls_log__") for v in model.value_vars}
    outputs = [model.logp(), model.dlogp()]
    values = pytensor.function(model.value_vars, outputs, mode=INTERPRETED)(*point.values())
    new = np.array([[1e6 + 0.3, 0.4, 0], [1e6 + 0.9, 0.1, 1]])[:, : 2 if gp._likelihood.form.wide else 3]
    return [*values, *gp.predict(new, point)]


def assert_same(ours, expected):
    assert ours[1].approximation == expected[1].approximation
    for a, b in zip(answers(*ours), answers(*expected), strict=True):
        assert_close(a, b, 1e-8)


@functools.cache
def in_memory():
    return build(*stacked(table()))


def test_arrays_with_different_chunks():
    X, y = (part.to_numpy() for part in stacked(table()))
    model, gp = build(da.from_array(X, (1000, 2)), da.from_array(y[:, None], 1700))
    assert_same((model, gp), in_memory())
    assert f"{table()['ppm'].count():,} values" in repr(gp)
    assert_same(build(X, da.from_array(y, 2500)), in_memory())


def test_unknown_and_empty_partitions():
    frame = dd.from_pandas(table(), npartitions=6)
    X, y = stacked(frame[frame["ppm"].notnull()])
    expected = build(*stacked(table().dropna(subset="ppm")))
    assert_same(build(X.to_dask_array(), y.to_dask_array()), expected)


def test_columns_of_one_parquet_file_that_dask_partitions_differently(tmp_path):
    table().to_parquet(tmp_path / "table.parquet", row_group_size=300)
    X, y = stacked(dd.read_parquet(tmp_path / "table.parquet", split_row_groups=True))
    assert_same(build(X, y.repartition(npartitions=3)), in_memory())


def test_wide_frames_are_read_by_label():
    frame, inputs = dd.from_pandas(table(), npartitions=6), ["east", "north"]
    assert_same(build(frame[inputs], frame[["lead", "zinc"]]), build(table()[inputs], table()[["zinc", "lead"]]))


@pytest.mark.parametrize(
    "means",
    [lambda: [pm.gp.mean.Linear(np.array([2.0, 1.0]), -2e6), 1.0], lambda: pm.Normal("level", shape=2)],
    ids=["known", "learned"],
)
def test_means_and_error_bars(means):
    found = [
        build(*stacked(frame), means=means, noise=lambda: 0.5, yerr=frame["error"])
        for frame in (dd.from_pandas(table(), npartitions=4), table())
    ]
    assert_same(*found)


def test_levels_and_a_polynomial_are_those_of_the_exact_solver():
    frame, linear = table().iloc[:400], pm.gp.cov.Polynomial(2, np.array([1e6, 0]), 2, 1.0)
    ours = build(*stacked(dd.from_pandas(frame, npartitions=3)), solver=Hilbert(24, 6), linear=linear)
    for a, b in zip(answers(*ours), answers(*build(*stacked(frame), solver="dense", linear=linear)), strict=True):
        assert_close(a, b, 1e-5)
    with pytest.raises(ValueError, match="another basis"):
        build(ours[1].summary, solver=Hilbert(24, 6))


def test_a_summary_stands_for_the_data(tmp_path):
    gp = build(*stacked(dd.from_pandas(table(), npartitions=3)))[1]
    assert b"dask.array" not in cloudpickle.dumps(gp)
    gp.summary.to_dataset().to_netcdf(tmp_path / "summary.nc")
    summary = Summary.from_dataset(xr.load_dataset(tmp_path / "summary.nc"))
    settings = gp.approximation.settings()
    assert_same(build(summary, solver=Hilbert(**settings)), in_memory())
    with pytest.raises(ValueError, match="another basis"):
        build(summary, solver=Hilbert(settings["m"], box=settings["box"] + 0.01))
    with pytest.raises(ValueError, match="holds only sums"):
        draws = {name: [values] for name, values in {"ICM_scale": [9, 1], "ICM_partial": [0.3], "ls": 0.5}.items()}
        gp.compute_log_likelihood(trace(y_noise=[[1, 1]], **draws), progressbar=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: {"solver": "auto"}, r"need solver=Hilbert\(\)"),
        (lambda frame: {"solver": Inducing(9)}, r"need solver=Hilbert\(\)"),
        (lambda frame: {"means": lambda: pm.gp.mean.Constant(1) * pm.gp.mean.Constant(2)}, "constants or `Linear`"),
        (lambda frame: {"yerr": frame["error"], "noise": lambda: pm.HalfNormal("sd")}, "learned beside `yerr`"),
        (lambda frame: {"yerr": -frame["error"]}, "In a partition.*not negative"),
        (lambda frame: {"y": frame["ppm"] * np.nan}, "every entry is NaN"),
        (lambda frame: {"y": frame["ppm"].dropna()}, "In a partition.*must have shape"),
        (lambda frame: {"X": stacked(frame.assign(metal=2))[0]}, "whole number from 0 to 1"),
        (lambda frame: {"X": da.ones((5, 3)), "y": da.ones(6)}, "as many rows"),
    ],
)
def test_refusals(change, message):
    frame = dd.from_pandas(table(), npartitions=3)
    with pytest.raises(ValueError, match=message):
        build(**dict(zip("Xy", stacked(frame), strict=True)) | change(frame))


@pytest.mark.slow
def test_a_worker_lost_half_way_changes_nothing(tmp_path):
    table().to_parquet(tmp_path / "table.parquet", row_group_size=300)
    frame = dd.read_parquet(tmp_path / "table.parquet", split_row_groups=True)

    def read(values, block_id=None):
        """The middle partition takes its worker down in the second pass, once."""
        if block_id[0] == middle:
            visits = len(list(tmp_path.glob("visit*")))
            (tmp_path / f"visit{visits}").write_text(str(os.getpid()))
            if visits == 1:
                os._exit(1)
        return values

    values = frame[["east", "north", "metal", "ppm"]].map_partitions(lambda part: part).to_dask_array()
    middle = values.numblocks[0] // 2
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options, local_directory=tmp_path) as cluster, distributed.Client(cluster):
        found = build(values[:, :3], values[:, 3].map_blocks(read, meta=np.empty(0)))
    workers = [int((tmp_path / f"visit{k}").read_text()) for k in range(3)]
    assert os.getpid() not in workers
    assert workers[1] != workers[2]
    assert_same(found, in_memory())


@pytest.mark.slow
def test_sampling_needs_only_the_sums():
    model, gp = build(*stacked(dd.from_pandas(table(), npartitions=3)))
    with model:
        idata = pm.sample(100, tune=150, chains=1, random_seed=0, progressbar=False, nuts={"adaptation": "low_rank"})
    np.testing.assert_allclose(idata.posterior["y_noise"].mean(["chain", "draw"]), [1, 0.1], rtol=0.06)
    predicted = gp.predict_posterior(idata, [[1e6 + 0.5, 0.3, 1]], progressbar=False)
    assert abs(predicted["mean"].item() + np.sin(4e6 + 2) * np.cos(0.9)) < 4 * predicted["sd"].item() < 0.05
