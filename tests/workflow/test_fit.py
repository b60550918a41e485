"""`fit` and its result: values against the dense reference, units, labels and the choice of kernel."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import polars
import pyarrow
import pymc as pm
import pytest
import xarray as xr
from scipy import optimize, stats

from pymc_mogp import fit
from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.workflow import budget
from tests import tables
from tests.reference import assert_close, stack
from tests.tables import coupled, dense_gp, quick

FRAME = tables.series()
X, Y = stack(np.arange(60.0), 2), FRAME[["a", "b"]].to_numpy().ravel()
NEW = pd.DataFrame({"date": pd.to_datetime(["2021-03-09 00:00", "2021-01-25 12:00"])}, index=["late", "gap"])
XNEW = stack([67.0, 24.5], 2)


@pytest.fixture(scope="module")
def result():
    return quick(FRAME)


@pytest.fixture(scope="module")
def sampled():
    return quick(FRAME, method="nuts", random_seed=1)


@pytest.fixture(scope="module")
def field():
    return quick(tables.survey(), ["x", "y"], outputs="ppm", by="metal")


def moments(result, y=Y, **where):
    mean, covariance = dense_gp(result, X, y, **where).conditional(XNEW)
    noise = result.idata["posterior"]["y_noise"].isel({"chain": 0, "draw": 0} | where).to_numpy()
    return mean.reshape(2, 2), covariance.diagonal().reshape(2, 2), noise**2


def test_predictions_are_the_dense_formula(result):
    mean, variance, noise = moments(result)
    predicted, law = result.predict(NEW, prob=0.8), stats.norm(mean, np.sqrt(variance + noise))
    for name, expected in {
        "mean": mean,
        "median": mean,
        "sd": law.std(),
        "lower": law.ppf(0.1),
        "upper": law.ppf(0.9),
    }.items():
        assert predicted[name].dims == ("point", "output")
        assert_close(predicted[name], expected, 1e-6)
    assert_close(result.predict(NEW, pred_noise=False)["sd"], np.sqrt(variance), 1e-6)
    part = dense_gp(result, X, Y).conditional(XNEW, component=0)[0]
    assert_close(result.predict(NEW, component=0)["mean"], part.reshape(2, 2), 1e-6)
    assert list(predicted.point) == ["late", "gap"] and (predicted.date.to_numpy() == NEW.date).all()


def test_logarithms_are_undone():
    result = quick(FRAME, transform="log")
    mean, variance, noise = moments(result, np.log(Y))
    predicted, law = result.predict(NEW), stats.lognorm(np.sqrt(variance + noise), scale=np.exp(mean))
    for name, expected in {"mean": law.mean(), "median": law.median(), "sd": law.std(), "upper": law.ppf(0.95)}.items():
        assert_close(predicted[name], expected, 1e-6)
    logged = dense_gp(result, X, np.log(Y))
    assert_close(result.loo().elpd_i, [logged.leave_out([k]) - y for k, y in enumerate(logged.y)], 1e-6)


def test_the_optimum_is_a_peak_and_finds_the_correlation(result):
    at = result.idata["posterior"].to_dataset().isel(chain=0, draw=0, component=0)
    spread, centre = FRAME[["a", "b"]].std(ddof=0).to_numpy(), np.log(1 * 2 * 59) / 2

    def log_posterior(theta):
        ls, scale, noise, r = np.exp(theta[0]), np.exp(theta[1:3]), np.exp(theta[3:5]), np.tanh(theta[5])
        terms = [(coupled(2, r) * np.outer(scale, scale), tables.reference.kernel("Matern32", ls))]
        gp = tables.reference.with_unknown_levels(terms, X, Y, np.diag(np.tile(noise**2, 60)))
        priors = stats.norm.logpdf(theta[0], centre, centre / 2) + np.log(1 - r**2) + theta[1:5].sum()
        return (
            gp.logp() + priors + stats.norm.logpdf(scale / (2 * spread)).sum() + stats.norm.logpdf(noise / spread).sum()
        )

    correlation = float(result.correlation()["mean"].sel(output="a", output_2="b"))
    found = np.concatenate(
        [np.log(at["ls"]), np.log(at["LCM_0_scale"]), np.log(at["y_noise"]), [np.arctanh(correlation)]]
    )
    assert_close(found, optimize.minimize(lambda theta: -log_posterior(theta), found).x, 2e-3)
    assert 0.75 < correlation < 0.97 and np.isnan(result.correlation()["lower"]).all()


@pytest.mark.parametrize("scale", [[1e-4, 1e-4], [1e5, 1e5], [1e6, 1]])
def test_units_only_rescale_the_results(result, scale):
    seconds = FRAME.assign(date=1.7e9 + 60 * np.arange(60), a=FRAME.a * scale[0] + 1e3 * scale[0], b=FRAME.b * scale[1])
    other = quick(seconds)
    predicted, expected = other.predict(1.7e9 + 60 * XNEW[::2, 0]), result.predict(NEW)
    assert_close(predicted["mean"] / scale - [1e3, 0], expected["mean"].to_numpy(), 1e-5)
    assert_close(predicted["sd"] / scale, expected["sd"].to_numpy(), 1e-4)
    assert_close(other.correlation()["mean"], result.correlation()["mean"].to_numpy(), 1e-4)


def test_a_long_table_gives_the_same_fit(result):
    long = FRAME.melt("date", var_name="output").sample(frac=1, random_state=0)
    other = quick(long, outputs="value", by="output")
    xr.testing.assert_identical(other.predict(NEW), result.predict(NEW))
    predicted = other.predict(NEW.assign(output=["b", "a"]))
    own = predicted["mean"].sel(output=predicted.row_output)
    np.testing.assert_array_equal(own, predicted["mean"].to_numpy()[[0, 1], [1, 0]])
    with pytest.raises(ValueError, match=r"'output' holds 'c' in row 'gap'.*\['a', 'b'\]"):
        other.predict(NEW.assign(output=["a", "c"]))


@pytest.mark.parametrize("convert", [lambda d: d.dt.tz_localize("Asia/Tokyo"), lambda d: d.dt.to_period("h")])
def test_predictions_keep_their_dates(result, convert):
    new = NEW.assign(date=convert(NEW.date))
    predicted = quick(FRAME.assign(date=convert(FRAME.date)).set_index("date")).predict(new.set_index("date"))
    assert list(predicted.date.to_numpy()) == list(predicted.point.to_index()) == list(new.date)
    assert_close(predicted["mean"], result.predict(NEW)["mean"].to_numpy())


def test_new_inputs_in_any_container(result):
    expected = result.predict(NEW)["mean"].to_numpy()
    unnamed = pd.DataFrame(index=pd.DatetimeIndex(NEW.date.to_numpy()))
    for new in [NEW.date, list(NEW.date), NEW.date.to_numpy(), unnamed.index, unnamed, {"date": NEW.date}]:
        np.testing.assert_array_equal(result.predict(new)["mean"], expected)
    for one in (NEW.date.iloc[0], NEW.assign(other=1.0).iloc[0]):
        assert_close(result.predict(one)["mean"], expected[:1])
    assert_close(result.predict()["mean"], result.predict(FRAME)["mean"].to_numpy())


@pytest.mark.parametrize(
    ("new", "arguments", "message"),
    [
        (NEW.rename(columns={"date": "day"}), {}, r"no column 'date'.*\['day'\]"),
        (NEW.assign(date=NEW.date.dt.tz_localize("UTC")), {}, "with a time zone, but .* without"),
        ([3.0], {}, "holds numbers, but the model was fitted to dates"),
        (["2021-02-01"], {}, "holds '2021-02-01'.*to_datetime"),
        (NEW.iloc[:0], {}, "no rows"),
        (NEW, {"prob": 90}, "`prob` must lie"),
        (NEW, {"draws": 0}, "`draws` must be positive"),
    ],
)
def test_bad_new_inputs(result, new, arguments, message):
    with pytest.raises(ValueError, match=message):
        result.predict(new, **arguments)


def test_constant_outputs_and_single_values_give_finite_results():
    frame = FRAME.assign(flat=3.0, zero=0.0, once=np.where(FRAME.index == 7, 42.0, np.nan))
    result = quick(frame, kernel="auto")
    predicted = result.predict(frame)
    assert np.isfinite(predicted.to_dataarray()).all() and np.isfinite(result.correlation()["mean"]).all()
    assert_close(predicted["mean"].sel(output=["flat", "zero", "once"]), np.tile([3.0, 0.0, 42.0], (60, 1)), 0.02)
    assert np.abs(predicted["mean"].sel(output="a") - frame.a.to_numpy()).max() < 0.4
    assert np.isfinite(quick(FRAME.iloc[:1], kernel="auto").predict(NEW).to_dataarray()).all()


def test_each_input_gets_its_own_length_scale():
    frame = tables.survey(100).assign(idle=lambda f: np.sin(1e4 * f.x))
    result = quick(frame, ["x", "y", "idle"], outputs="ppm", by="metal")
    ls = result.idata["posterior"]["ls"].squeeze().to_series()
    assert 150 < ls["x"] < 600 and 1.5 < ls["y"] < 6 and ls["idle"] > 10


@pytest.mark.parametrize(
    ("terms", "noise", "expected"),
    [
        ([("Matern12", 20.0)], 0.02, ["Matérn 1/2"]),
        ([("ExpQuad", 10.0)], 0.02, ["Matérn 5/2"]),
        ([("Matern32", 2.0), ("Matern32", 40.0)], 0.05, ["Matérn"] * 2),
    ],
)
def test_auto_finds_the_smoothness_and_the_scales(terms, noise, expected):
    matrices = [coupled(2, 0.9) * 0.2, coupled(2, -0.9)][-len(terms) :]
    values = tables.draw(
        np.random.default_rng(1), np.arange(150), [(B, *t) for B, t in zip(matrices, terms, strict=True)], noise
    )
    result = quick(pd.DataFrame(values), "index", kernel="auto", trend=False)
    chosen = [line for line in repr(result).splitlines() if "component" in line]
    assert len(chosen) == len(expected) and all(name in line for name, line in zip(expected, chosen, strict=True))
    if len(terms) == 2:
        assert result.correlation(0)["mean"][0, 1] > 0.7 > -0.3 > result.correlation(1)["mean"][0, 1]


def test_a_long_scale_is_a_multiple_of_the_short_one_until_it_departs():
    result = quick(tables.series(("a", "b", "c")), kernel="matern32+matern12")
    model, scale, partial = result.model, np.array([1.0, 2.0, 0.5]), np.array([0.9, 0.3, 0.6])
    names = ["LCM_0_scale", "LCM_0_partial", "LCM_1_size", "LCM_1_tilt", "LCM_1_shift", "LCM_1_gain"]
    B = Interpreted([model[name] for name in names], model["LCM_B"])
    short, long = B(scale, partial, 3.0, np.zeros(2), np.zeros(3), 1.0)
    assert_close(long, short * long[0, 0] / short[0, 0])
    assert_close(np.mean(long.diagonal() / np.square(result.gp._priors.unit)), 9.0)
    long = B(scale, partial, 3.0, np.ones(2), np.array([-2.0, 0, 0]), 1.5)[1]
    assert_close(long[0, 1] / np.sqrt(long[0, 0] * long[1, 1]), np.tanh(1.5 * np.arctanh(0.8) + 0.15 * np.sinh(-2.4)))


def test_a_result_can_be_pickled(result):
    xr.testing.assert_identical(pickle.loads(pickle.dumps(result)).predict(NEW), result.predict(NEW))


def test_dates_before_1677(result):
    def earlier(frame):
        return frame.assign(date=frame.date.to_numpy("datetime64[s]") - np.timedelta64(250_000, "D"))

    old = quick(earlier(FRAME))
    assert_close(old.predict(earlier(NEW))["mean"], result.predict(NEW)["mean"].to_numpy())
    assert (old.predict().date.to_numpy() == earlier(FRAME).date).all()
    as_objects = earlier(FRAME).assign(date=lambda frame: frame.date.to_numpy("datetime64[D]").astype(object))
    assert_close(quick(as_objects).predict(earlier(NEW))["mean"], result.predict(NEW)["mean"].to_numpy())


@pytest.mark.parametrize(
    ("convert", "attribute"),
    [
        (lambda d: d.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"), "Europe/Paris"),
        (lambda d: d.dt.to_period("h"), "h"),
    ],
)
def test_predictions_with_any_dates_can_be_written(convert, attribute, tmp_path):
    new = NEW.assign(date=convert(NEW.date)).set_index("date")
    predicted = quick(FRAME.assign(date=convert(FRAME.date))).predict(new)
    predicted.sel(output="b").to_netcdf(tmp_path / "b.nc")
    written = xr.load_dataset(tmp_path / "b.nc")
    assert (written.date.to_numpy() == NEW.date).all() and list(written.point.attrs.values()) == [attribute]
    np.testing.assert_array_equal(written["mean"], predicted["mean"].sel(output="b"))


@pytest.mark.parametrize(
    "make",
    [
        lambda new: new.to_dict("records"),
        lambda new: list(new.itertuples(index=False)),
        lambda new: new.to_records(index=False),
        lambda new: new.to_dict("list"),
        lambda new: pd.MultiIndex.from_frame(new),
        lambda new: new.iloc[0],
        lambda new: xr.DataArray(new, dims=("row", "column")),
        xr.Dataset.from_dataframe,
        polars.from_pandas,
        pyarrow.table,
    ],
)
def test_new_inputs_are_matched_by_name(field, make):
    new = pd.DataFrame({"y": [9.0], "x": [3.0]})
    np.testing.assert_array_equal(field.predict(make(new))["mean"], field.predict([[3.0, 9.0]])["mean"])
    with pytest.raises(ValueError, match=r"no column 'x'|need the columns"):
        field.predict(make(new.rename(columns={"x": "east"})))


def test_a_new_table_whose_index_only_counts_is_not_read_as_inputs():
    frame = FRAME[["a", "b"]].set_axis(np.arange(60) / 2)
    result = quick(frame, None)
    for new in ({"t": [7, 8]}, {"t": [7, 8], "a": np.nan, "b": np.nan}, {"a": [7, 8]}):
        with pytest.raises(ValueError, match=rf"fitted on an index.*frame\['{next(iter(new))}'\]"):
            result.predict(pd.DataFrame(new))
    expected = result.predict([7, 8])["mean"].to_numpy()
    for new in (pd.DataFrame(index=[7, 8]), pd.DataFrame({"index": [7, 8]}), frame.loc[[7, 8]].assign(note=1)):
        np.testing.assert_array_equal(result.predict(new)["mean"], expected)


@pytest.mark.parametrize("convert", [polars.from_pandas, pyarrow.table])
def test_polars_and_arrow_give_what_pandas_gives(convert):
    long = FRAME.assign(date=FRAME.date.dt.tz_localize("Asia/Tokyo")).melt("date", var_name="output")
    ours, expected = (quick(frame, outputs="value", by="output") for frame in (convert(long), long))
    np.testing.assert_array_equal(ours.predict(convert(long))["upper"], expected.predict(long)["upper"])


def test_a_season_is_carried_forward():
    rng, dates = np.random.default_rng(0), pd.date_range("2000-01-01", periods=96, freq="MS")
    season = np.exp(np.sin(2 * np.pi * dates.month.to_numpy() / 12))
    frame = pd.DataFrame(np.outer(season, [1, -2]) + rng.normal(0, 0.05, (96, 2)), dates)
    result = quick(frame[:72], None, period="year")
    assert np.abs(result.predict(frame[72:])["mean"] - np.outer(season[72:], [1, -2])).max() < 0.25
    assert "season of 365 days" in repr(result)


def test_a_large_table_is_searched_on_a_part_and_fitted_whole(result, monkeypatch):
    monkeypatch.setattr(budget, "_SEARCH_VALUES", 70)
    assert "of the values" in repr(quick(FRAME, kernel="auto"))
    assert_close(quick(FRAME).predict(NEW)["sd"], result.predict(NEW)["sd"].to_numpy(), 1e-2)


def test_a_forced_solver_limits_the_candidates():
    result = quick(FRAME, kernel="auto", solver="kronecker")
    assert result.gp.solver == "kronecker" and "of one scale" in repr(result)


def test_fit_leaves_an_enclosing_model_alone():
    with pm.Model() as outer:
        quick(FRAME)
    assert not outer.named_vars


def test_nuts_converges_and_predicts_the_mixture(sampled):
    assert sampled.converged and "converged (r_hat" in repr(sampled) and sampled.summary()["r_hat"].max() <= 1.01
    parts = [moments(sampled, chain=chain, draw=draw) for chain in range(4) for draw in (0, -1)]
    means, sds = np.array([part[0] for part in parts]), np.sqrt([part[1] + part[2] for part in parts])
    predicted = sampled.predict(NEW, draws=8)
    assert_close(predicted["mean"], means.mean(axis=0), 1e-6)
    assert_close(stats.norm.cdf(predicted["lower"], means, sds).mean(axis=0), np.full((2, 2), 0.05), 1e-4)
    recorded = sampled.idata["posterior"]["LCM_corr"].sel(component=0).quantile(0.05, ["chain", "draw"])
    assert_close(sampled.correlation()["lower"], recorded.to_numpy())


def test_loo_has_a_term_for_each_value_and_can_be_compared(sampled, result):
    loo = sampled.loo(draws=400)
    assert loo.n_data_points == 110 and loo.pareto_k.max() < 0.7 and abs(loo.elpd + loo.p - result.loo().elpd) < 3
    assert list(az.compare({"rough": quick(FRAME, kernel="matern12").loo(), "right": result.loo()}).index) == [
        "right",
        "rough",
    ]


def test_progress_is_shown_only_when_asked_for(capfd):
    quick(FRAME)
    assert capfd.readouterr() == ("", "")
    fit(FRAME, "date", kernel="matern32", method="map")
    assert "Optimising Matérn 3/2" in capfd.readouterr().out
