"""The terms that `fit` adds by itself: a trend, seasons and a nugget, with pooled priors."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pymc_mogp import fit
from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.data.schema import Roles
from pymc_mogp.data.table import Table
from pymc_mogp.inference.objective import Objective, named_logp
from pymc_mogp.solvers.choice import AUTO
from pymc_mogp.workflow import budget
from pymc_mogp.workflow.defaults import default_spec
from tests import tables
from tests.reference import assert_close
from tests.tables import Written, business, quick

FRAME = business()


@pytest.fixture(scope="module")
def result():
    return quick(FRAME, kernel="auto", covariates=["price", "shop"])


def harmonics(frame, period="auto"):
    table = Table.read(frame, Roles.read(frame, None, None, None))
    return {round(s.period, 1): s.harmonics for s in default_spec(table, None, "auto", period, AUTO).seasons}


def noise(dates, p=2, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(len(dates), p)), dates)


def test_the_default_model_is_the_formula_of_the_manual(result):
    assert all(word in repr(result) for word in ("season of 365 days with 2", "bending", "covariates", "shared"))
    new = business(44).iloc[[3, 20, 41, 5]]  # measured, missing beside the other output, ahead, and at another price
    new.loc[5, "price"] = 9.0
    assert new.b.isna().tolist() == [False, True, False, False]
    for pred_noise in (True, False):
        mean, covariance = Written(result, FRAME).conditional(new, pred_noise)
        predicted = result.predict(new, pred_noise=pred_noise)
        assert_close(predicted["mean"], mean.reshape(-1, 2), 1e-6)
        assert_close(predicted["sd"], np.sqrt(covariance.diagonal()).reshape(-1, 2), 1e-5)


def test_the_filter_gives_what_the_dense_solver_gives(result):
    gp = tables.with_solver(result, "statespace").gp
    functions = [Objective(model, named_logp(model)) for model in (result.model, gp.model)]
    x = functions[0].vector(functions[0].centre) + np.random.default_rng(0).normal(0, 0.3, functions[0].size)
    (logp, gradient), (filtered, its_gradient) = (function(x) for function in functions)
    assert gp.solver == "statespace" and functions[1].tape.is_native
    assert_close(filtered, logp)
    assert_close(its_gradient, gradient, 1e-6)
    steps = 1e-5 * np.eye(len(x))
    assert_close(gradient, [(functions[0](x + h)[0] - functions[0](x - h)[0]) / 2e-5 for h in steps], 1e-5)
    new = business(44)
    xr.testing.assert_allclose(tables.with_solver(result, "statespace").predict(new), result.predict(new), rtol=1e-6)


@pytest.mark.parametrize("seed", range(2))
def test_the_units_of_one_column_change_nothing_else(result, seed):
    a, price = 10.0 ** np.random.default_rng(seed).uniform(-5, 5, 2)

    def converted(frame):
        return frame.assign(a=a * (frame.a + 273), price=price * (frame.price - 1e4))

    other = quick(converted(FRAME), kernel="auto", covariates=["price", "shop"])
    predicted, expected = other.predict(converted(business(48))), result.predict(business(48))
    assert_close(predicted["mean"] / [a, 1] - [273, 0], expected["mean"].to_numpy(), 1e-3)
    assert_close(predicted["sd"] / [a, 1], expected["sd"].to_numpy(), 1e-2)


def test_growth_and_a_quarterly_pattern_are_carried_forward():
    dates, t = pd.date_range("2000", periods=80, freq="QS"), np.arange(80)
    truth = np.outer(0.2 * t + (-1.0) ** t, [1, 3])  # all of the season is in the half-period harmonic
    frame = noise(dates) / 5 + truth
    result = quick(frame[:40], None, kernel="auto")
    errors = abs(result.predict(frame[40:])["mean"] - truth[40:])
    assert errors[:8].max() < 0.5 and errors.max() < 1.5
    trend = result.effects().sel(effect="trend per year")
    assert (abs(trend["mean"] - [0.8, 2.4]) < 3 * trend["sd"]).all() and trend["sd"].max() < 0.05


def test_a_trend_that_is_absent_shrinks_away():
    frame = noise(np.arange(200.0))
    result = quick(frame, None, kernel="auto")
    assert abs(result.predict([250.0])["mean"]).max() < 0.3
    assert ((result.effects()["lower"] < 0) & (result.effects()["upper"] > 0)).all()


def test_seasons_are_those_that_the_dates_can_show_and_the_values_do():
    months, hours = pd.date_range("2000", periods=60, freq="MS"), pd.date_range("2000", periods=24 * 21, freq="h")
    december = noise(months).add(6.0 * (months.month == 12), axis=0)
    assert harmonics(december) == {365.2: (1, 2, 3, 4, 5, 6)}
    assert harmonics(december[:20]) == harmonics(december, None) == harmonics(december, False) == {}
    assert harmonics(december.set_axis(np.arange(60.0))) == {}
    waves = np.sin(2 * np.pi * np.outer(np.arange(len(hours)) / 24, [1, 9, 12.0]) + 1).sum(axis=1)
    assert harmonics(noise(hours).add(waves, axis=0)) == {1.0: (1, 9, 12)}
    found = harmonics(noise(hours).add(waves + 3.0 * (hours.dayofweek > 4), axis=0))
    assert {1, 2} <= set(found[7.0]) and not {7, 63} & set(found[7.0]) and 9 in found[1.0]
    weekends = noise(np.arange(140) * 86400e3).add(3.0 * (np.arange(140) % 7 > 4), axis=0)  # in milliseconds
    assert harmonics(weekends, 7 * 86400e3) == {7 * 86400e3: (1, 2, 3)}
    assert harmonics(noise(months), "year") == {365.2: (1, 2, 3, 4, 5, 6)}


def test_seasons_are_seldom_seen_where_there_are_none():
    days = pd.date_range("2000", periods=120)
    frames = [noise(days, 3, seed).cumsum() * (seed % 2) + noise(days, 3, seed + 100) for seed in range(100)]
    assert sum(bool(harmonics(frame)) for frame in frames) <= 5


def test_seasons_beyond_the_budget_are_named(monkeypatch):
    monkeypatch.setattr(budget, "_SMALL", 0)
    monkeypatch.setattr(budget, "ANY_SEASON", budget.Limit(0.0, 0.0))
    with pytest.warns(UserWarning, match=r"pass period=\['year'\]"):
        assert harmonics(FRAME.set_index("date")[["a", "b"]]) == {}


@pytest.mark.parametrize(
    ("arguments", "components"),
    [
        ({}, 1),
        ({"trend": True}, 2),
        ({"period": "year"}, 2),
        ({"kernel": "auto", "trend": False, "period": None}, 1),
        ({"kernel": "auto", "trend": None}, 2),
    ],
)
def test_a_named_kernel_gets_only_what_is_asked_for(arguments, components):
    result = quick(tables.series(n=30) if components == 1 else FRAME[["date", "a", "b"]], **arguments)
    assert result.gp.num_components == components and ("trend" in repr(result)) == bool(arguments.get("trend"))


def test_noise_that_outputs_share_fills_a_gap():
    rng, t = np.random.default_rng(0), np.arange(120.0)
    values = np.sin(t / 9)[:, None] + rng.normal(0, 0.5, (120, 1)) + rng.normal(0, 0.05, (120, 2))
    frame = pd.DataFrame(values, t).mask(np.outer(t % 4 == 0, [False, True]))
    predicted = quick(frame, None, kernel="auto").predict(frame).sel(output=1)
    assert np.std(predicted["mean"][::4] - values[::4, 1]) < 0.1 and predicted["sd"][::4].max() < 0.15


@pytest.mark.parametrize("sign", [1, -1])
def test_shared_noise_is_not_taken_for_a_signal(sign):
    rng, t = np.random.default_rng(0), np.arange(70.0)
    truth = 3 * np.column_stack([np.sin(t / 3), np.cos(t / 3)])
    frame = pd.DataFrame(truth + rng.normal(0, 0.4, (70, 1)) * [1, sign] + rng.normal(0, 0.1, (70, 2)), t)
    predicted = quick(frame, None, kernel="auto").predict(t, pred_noise=False)
    assert ((predicted["lower"] < truth) & (predicted["upper"] > truth)).mean() > 0.75


def test_repeated_measurements_are_not_paired_by_their_size():
    rng, t = np.random.default_rng(0), np.repeat(np.arange(25.0), 4)
    frame = pd.DataFrame(np.sin(t / 4)[:, None] + rng.normal(0, 0.3, (100, 2)), t)
    posterior = quick(frame, None, kernel="auto").idata["posterior"]
    assert posterior["y_noise_B"].max() < 0.3 * 0.3**2 and abs(posterior["y_noise"] - 0.3).max() < 0.06


def test_a_trend_has_the_leading_factor_of_the_first_scale():
    frame = tables.series(("a", "b", "c")).fillna(10.0)
    model, unit = quick(frame, trend=True).model, frame.iloc[:, 1:].std(ddof=0).to_numpy()
    names = ["LCM_0_scale", "LCM_0_partial", "trend_size", "trend_tilt", "trend_common"]
    matrices = Interpreted([model[name] for name in names], [model["LCM_corr"], model["trend_B"]])
    [R], B = matrices(unit, np.array([0.8, 0.7, 0.4]), 3.0, np.zeros(2), np.log(4.0))
    sharp = R
    for _ in range(2):
        sharp = np.linalg.matrix_power(sharp, 2)
        sharp /= np.sqrt(np.outer(sharp.diagonal(), sharp.diagonal()))
    assert_close(B, 9 * np.outer(unit, unit) * (0.8 * sharp + 0.2 * np.eye(3)))


def test_a_short_record_is_measured_against_the_same_stretch_of_the_others():
    t = np.arange(100.0)
    frame = pd.DataFrame({"long": t, "short": np.where(t < 20, 3 * t, np.nan)}, t) + noise(t).to_numpy() / 100
    long, short = quick(frame, None, trend=True).gp._priors.unit
    assert short / long == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"), [({"trend": "linear"}, "`trend` must be"), ({"period": True}, "`period` must be")]
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(tables.series(), "date", **arguments)
