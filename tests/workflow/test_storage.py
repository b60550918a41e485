"""Saving a fit, and loading it again."""

import enum
import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import pytz
import xarray as xr

from pymc_mogp import load
from pymc_mogp.backends.interpret import Interpreted
from tests import tables
from tests.reference import assert_close, stack
from tests.tables import LABELS, dense_gp, quick

FORMAT_1 = Path(__file__).parent / "fixtures" / "format_1"
PREDICTED = json.loads((FORMAT_1 / "predictions.json").read_text())
"""What the release that wrote each file predicted from it. Never write these again with later code."""
FRAME = tables.series(LABELS, n=30)


@pytest.fixture(scope="module")
def result():
    return quick(FRAME, transform="log")


@pytest.fixture
def path(result, tmp_path):
    result.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def assert_same(loaded, result, new=None):
    xr.testing.assert_identical(loaded.predict(new), result.predict(new))
    xr.testing.assert_identical(loaded.correlation(), result.correlation())
    xr.testing.assert_equal(loaded.idata["posterior"], result.idata["posterior"])
    assert repr(loaded) == repr(result)


def test_a_file_holds_its_priors_and_loading_derives_none(tmp_path, monkeypatch):
    def log_posterior(result):
        model = result.model
        return Interpreted(model.value_vars, model.logp())(*model.initial_point().values())

    result = quick(FRAME, kernel="matern32+matern12", period="week", trend=True)
    result.save(tmp_path / "fit.nc")
    monkeypatch.delattr("pymc_mogp.models.gp.default_priors")
    monkeypatch.delattr("pymc_mogp.workflow.spec.FitSpec.log_ls_at")
    for name in ("spec._LONGER", "defaults._SEASON", "defaults._TREND", "defaults._BEND", "seasons.supported"):
        monkeypatch.delattr(f"pymc_mogp.workflow.{name}")
    loaded = load(tmp_path / "fit.nc")
    assert loaded._spec == result._spec and log_posterior(loaded) == log_posterior(result)
    assert_same(loaded, result)


def test_a_solver_that_is_not_registered_is_named(tmp_path, monkeypatch):
    quick(FRAME, solver="dense").save(tmp_path / "fit.nc")
    monkeypatch.setattr("pymc_mogp.solvers.choice.EXACT", [])
    with pytest.raises(ValueError, match="not 'dense'"):
        load(tmp_path / "fit.nc")


def test_labels_and_predictions_survive(result, path):
    loaded = load(str(path))
    assert_same(loaded, result, FRAME)
    assert list(loaded.predict().output) == list(loaded.idata["posterior"].output) == LABELS
    assert loaded.loo().elpd == result.loo().elpd
    loaded.save(path)  # the file is no longer open
    assert_same(load(path), result)
    assert [file.name for file in path.parent.iterdir()] == ["fit.nc"]


@pytest.mark.parametrize(
    ("frame", "arguments"),
    [
        (tables.series([10, 2]), {}),
        (tables.series(list(enum.Enum("Site", {"N": "north", "S": "south"}, type=str))), {}),
        (tables.series([0.5, "1"]).assign(date=lambda f: f.date.dt.tz_localize("America/Lima")), {"period": "week"}),
        (tables.series().assign(date=lambda f: f.date.dt.tz_localize(pytz.timezone("Europe/Paris"))), {}),
        (tables.series().assign(date=lambda f: f.date.to_numpy("datetime64[s]") - np.timedelta64(250_000, "D")), {}),
        (tables.series([1, "1"]).assign(date=lambda f: f.date - f.date[0]), {"kernel": "matern52+matern12"}),
        (tables.survey(), {"inputs": ["x", "y"], "outputs": "ppm", "by": "metal"}),
    ],
)
def test_other_tables_survive(frame, arguments, tmp_path):
    result = quick(frame, **arguments)
    result.save(tmp_path / "fit.nc")
    loaded = load(tmp_path / "fit.nc")
    assert_same(loaded, result, frame)
    assert_same(loaded, result)
    assert "by" in arguments or list(loaded.predict().output.to_numpy()) == list(frame.columns[1:])


@pytest.mark.slow
def test_a_new_process_predicts_the_same(result, path):
    code = "import sys, pymc_mogp; print(pymc_mogp.load(sys.argv[1]).predict()['upper'].to_numpy().tolist())"
    printed = subprocess.run([sys.executable, "-c", code, path], capture_output=True, check=True).stdout
    assert_close(json.loads(printed), result.predict()["upper"].to_numpy(), 1e-12)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("name", PREDICTED)
def test_format_1_predicts_what_it_did(name, tmp_path):
    expected, new = PREDICTED[name], pd.DataFrame(PREDICTED[name]["new"])
    if "date" in new:
        new["date"] = pd.to_datetime(new["date"])
    load(FORMAT_1 / f"{name}.nc").save(tmp_path / "again.nc")
    for result in (load(FORMAT_1 / f"{name}.nc"), load(tmp_path / "again.nc")):
        for summary, values in result.predict(new).items():
            assert_close(values, expected[summary])
        assert_close(result.predict(new, component=0)["mean"], expected["component"])
        assert_close(result.correlation()["mean"], expected["correlation"])
        if "elpd" in expected:
            assert_close(result.loo().elpd, expected["elpd"])


def test_format_1_keeps_its_labels_and_its_trace(tmp_path):
    """The file holds 2 × 10 NUTS draws for these outputs, with `transform="log"`, Paris time and a Matérn 3/2."""
    result, labels = load(FORMAT_1 / "labels.nc"), LABELS[:2]
    with xr.open_dataset(FORMAT_1 / "labels.nc", group="training", engine="h5netcdf") as training:
        rows = training["rows"].to_numpy()
    new = pd.DatetimeIndex(["2021-01-13 11:00"], tz="UTC")
    means = [
        dense_gp(result, rows[:, :2], rows[:, 2], chain, draw, True).conditional(stack([12.5], 2), component=0)[0]
        for chain in range(2)
        for draw in range(10)
    ]
    predicted = result.predict(new, component=0)
    assert_close(predicted["mean"], np.mean(means, axis=0)[None], 1e-6)
    assert list(predicted.output) == labels and "logarithms" in repr(result) and "NUTS, 2 × 10" in repr(result)
    result.save(tmp_path / "again.nc")
    assert load(tmp_path / "again.nc").idata["sample_stats"]["diverging"].dtype == bool


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"fit\.nc.*truncated"):
        load(path)


def test_a_changed_value_is_noticed(result, path):
    content, value = path.read_bytes(), result.idata["posterior"]["ls"].to_numpy().tobytes()
    assert value in content
    path.write_bytes(content.replace(value, np.float64(3.0).tobytes()))
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_foreign_files(result, path):
    writers = [
        FRAME.to_csv,
        FRAME.to_pickle,
        lambda to: result.idata.to_netcdf(to, engine="h5netcdf"),
        lambda to: xr.Dataset({"a": ("x", [1.0])}).to_netcdf(to, engine="scipy"),
    ]
    for write in writers:
        write(path)
        with pytest.raises(ValueError, match="not a saved fit"):
            load(path)
    with pytest.raises(FileNotFoundError):
        load(path.with_name("none.nc"))


def test_a_later_version_and_a_missing_part(path):
    later = shutil.copy(path, path.with_name("later.nc"))
    with h5py.File(later, "r+") as one, h5py.File(path, "r+") as other:
        one.attrs["format_version"] = 3
        del other["training"]
    with pytest.raises(ValueError, match="format version 3"):
        load(later)
    with pytest.raises(ValueError, match=r"damaged.*training"):
        load(path)


def test_a_failed_save_leaves_the_old_file_and_the_result(result, path):
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            result.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
    assert_same(load(path), result)
    with pytest.raises(FileNotFoundError, match="no folder"):
        result.save(path.parent / "absent" / "fit.nc")


def test_saving_over_a_file_keeps_its_mode(result, path):
    path.chmod(0o600)
    result.save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_name_of_a_time_zone_survives(tmp_path):
    quick(FRAME.assign(date=FRAME.date.dt.tz_localize(pytz.timezone("Europe/Paris")))).save(tmp_path / "fit.nc")
    assert str(load(tmp_path / "fit.nc").predict().date.to_numpy()[0].tz) == "Europe/Paris"
