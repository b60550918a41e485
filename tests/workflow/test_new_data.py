"""`update` and `sample`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pymc_mogp import load
from pymc_mogp.models import predict
from tests import tables
from tests.reference import assert_close
from tests.tables import Written, business, quick

WHOLE = business(48)
FRAME, LATER = WHOLE[:40], WHOLE[40:]


@pytest.fixture(scope="module")
def result():
    return quick(FRAME, kernel="auto", covariates=["price", "shop"])


@pytest.fixture(scope="module")
def sampled():
    return quick(tables.series(), transform={"a": "log"}, method="nuts", draws=200, target_accept=0.9, random_seed=0)


@pytest.mark.parametrize("seed", range(4))
def test_an_update_is_the_dense_formula(result, seed):
    rng = np.random.default_rng(seed)
    fresh = LATER[:5].assign(shop=rng.choice(["east", "south", "abroad"], 5))
    fresh = fresh.drop(columns="b") if seed % 2 else fresh.assign(a=fresh.a.mask(rng.random(5) < 0.4))
    new, before = pd.concat([fresh, LATER[5:]]), result.predict(LATER)
    mean, covariance = Written(result, pd.concat([FRAME, fresh]), first=FRAME).conditional(new)
    predicted = result.update(fresh).predict(new)
    assert_close(predicted["mean"], mean.reshape(-1, 2), 1e-6)
    assert_close(predicted["sd"], np.sqrt(covariance.diagonal()).reshape(-1, 2), 1e-5)
    xr.testing.assert_identical(result.predict(LATER), before)


def test_tables_may_overlap_and_come_in_any_order(result):
    expected = result.update(LATER).predict(WHOLE)
    for other in (
        result.update(WHOLE),
        result.update(LATER[3:]).update(LATER[:6]),
        result.update(LATER).update(LATER[:0]),
    ):
        xr.testing.assert_identical(other.predict(WHOLE), expected)
        assert "fitted to 74 values, and updated with 16 more" in repr(other)
    twice = result.update(pd.concat([LATER, LATER]))
    assert "with 32 more" in repr(twice)


def test_a_second_variable_at_the_target_sites():
    survey = tables.survey(80)
    lead, zinc = (survey[survey.metal == name] for name in ("lead", "zinc"))
    targets = zinc[~zinc.x.isin(lead.x)]
    result = quick(survey.drop(targets.index), ["x", "y"], outputs="ppm", by="metal")
    sd, later = (fitted.predict(targets)["sd"].sel(output="lead") for fitted in (result, result.update(targets)))
    assert (later < sd).all() and list(result.sample(targets, 2).y) == list(targets.y)
    with pytest.raises(ValueError, match="'metal' holds 'tin'"):
        result.update(targets.assign(metal="tin"))
    with pytest.raises(ValueError, match=r"none of the columns of values, \['ppm'\]"):
        result.update(targets.drop(columns="ppm"))


def test_a_column_or_a_row_is_an_update():
    frame = tables.series().set_index("date")
    result = quick(frame[:58], None)
    for series, table in [(frame.a[58:], frame[["a"]][58:]), (frame.iloc[-1], frame[-1:])]:
        xr.testing.assert_identical(result.update(series).predict(frame), result.update(table).predict(frame))
    with pytest.raises(ValueError, match="'B' is not the output 'b'"):
        result.update(frame.rename(columns={"b": "B"}))


def test_an_update_can_be_saved(result, sampled, tmp_path):
    for fitted, rows in [(result, LATER.assign(shop="south")), (sampled, tables.series(n=63)[60:])]:
        later = fitted.update(rows)
        later.save(tmp_path / "fit.nc")
        for again in (load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(later))):
            xr.testing.assert_identical(again.predict(rows), later.predict(rows))
            assert repr(again) == repr(later) and again.model["y"].eval().size == later._table.count


@pytest.mark.parametrize("pred_noise", [True, False])
@pytest.mark.parametrize(("solver", "largest"), [("dense", 3000), ("statespace", 0)])
def test_paths_have_the_joint_distribution(result, pred_noise, solver, largest, monkeypatch):
    monkeypatch.setattr(predict, "_LARGEST_ROOT", largest)
    new, count = WHOLE.iloc[[3, 20, 40, 41]], 20_000 if largest else 1000
    mean, covariance = Written(result, FRAME).conditional(new, pred_noise)
    paths = tables.with_solver(result, solver).sample(new, count, pred_noise, random_seed=0).to_numpy()
    white = np.linalg.solve(np.linalg.cholesky(covariance), (paths.reshape(count, -1) - mean).T)
    assert abs(white.mean(axis=1)).max() < 4 / count**0.5 and abs(np.cov(white) - np.eye(8)).max() < 5 / count**0.5


def test_paths_have_the_quantiles_and_the_labels_of_predict(sampled):
    new = tables.series(n=70)[55:].set_index("date")
    paths, predicted = sampled.sample(new, 10_000, random_seed=1), sampled.predict(new)
    assert paths.dims == ("draw", "point", "output") and paths.point.equals(predicted.point)
    for name, level in {"lower": 0.05, "median": 0.5, "upper": 0.95}.items():
        assert abs((paths < predicted[name]).mean("draw") - level).max() < 0.02
    xr.testing.assert_identical(sampled.sample(new, 3, random_seed=1), sampled.sample(new, 3, random_seed=1))


def test_paths_read_no_values(result):
    xr.testing.assert_identical(
        result.sample(LATER, 5, random_seed=0), result.sample(LATER.drop(columns=["a", "b"]), 5, random_seed=0)
    )
    with pytest.raises(ValueError, match="`draws` must be"):
        result.sample(LATER, 0)
