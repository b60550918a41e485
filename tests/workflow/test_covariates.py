"""Covariates, known errors and transforms."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars
import pytest
import xarray as xr
from scipy import integrate, special, stats

from pymc_mogp import Hilbert, load
from pymc_mogp.backends.machine import TooLargeError
from pymc_mogp.data.transforms import TRANSFORMS
from tests import tables
from tests.reference import assert_close
from tests.tables import Written, business, quick

FRAME, NEW = business(), business(44)[38:]
COVARIATES = {"covariates": ["price", "shop"], "period": "year", "trend": True}


@pytest.fixture(scope="module")
def result():
    return quick(FRAME, **COVARIATES)


def test_effects_are_the_coefficients_in_the_users_units(result):
    effects, (mean, sd) = result.effects(prob=0.8), Written(result, FRAME).coefficients()
    assert list(effects.effect) == ["trend per year", "price", "shop=east", "shop=north", "shop=west"]
    assert_close(effects["mean"][1:], mean, 1e-6)
    assert_close(effects["upper"][1:], stats.norm.ppf(0.9, mean, sd), 1e-6)
    truth = [[1.2, 2.4], [-0.5, 0.25], [-1, -2], [0, 0], [1, 2]]
    assert (abs(effects["mean"] - truth) < 3.5 * effects["sd"]).all() and effects["sd"].max() < 0.3


def test_a_fit_without_any_effects_says_so():
    with pytest.raises(ValueError, match="neither a trend nor covariates"):
        quick(tables.series()).effects()


def test_collinear_and_constant_columns_do_no_harm(result):
    def padded(frame):
        return frame.assign(cents=100 * frame.price, one=1.0, zero=0, chain="ours", west=frame.shop == "west")

    other = quick(padded(FRAME), **COVARIATES | {"covariates": list(padded(FRAME).columns.drop(["date", "a", "b"]))})
    predicted, expected = other.predict(padded(NEW)), result.predict(NEW)
    assert (abs(predicted["mean"] - expected["mean"]) < 0.2 * expected["sd"]).all()
    assert_close(predicted["sd"], expected["sd"].to_numpy(), 0.05)


def test_an_unseen_category_gets_its_prior(result):
    new = NEW.assign(shop=["south", "south", "abroad", "east", "west", "abroad"])
    mean, covariance = Written(result, FRAME).conditional(new)
    assert_close(result.predict(new)["mean"], mean.reshape(-1, 2), 1e-6)
    assert_close(result.predict(new)["sd"].to_numpy().ravel(), np.sqrt(covariance.diagonal()), 1e-6)
    assert_close(np.cov(result.sample(new, 20_000, random_seed=0).to_numpy().reshape(20_000, -1).T), covariance, 0.05)


@pytest.mark.parametrize(
    "messy",
    [
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: frame.astype({"shop": "category", "price": "Float64"}),
        lambda frame: frame.assign(shop=frame.shop + np.where(frame.index % 2, " ", "")),
        lambda frame: pd.concat([frame, pd.DataFrame({"date": frame.date[:1]})]),
        lambda frame: dd.from_pandas(frame.sort_values("shop", ignore_index=True), npartitions=3),
        polars.from_pandas,
    ],
)
def test_messy_covariates_give_the_same_fit(result, messy):
    xr.testing.assert_identical(quick(messy(FRAME), **COVARIATES).predict(NEW), result.predict(NEW))


@pytest.mark.parametrize(
    ("frame", "arguments", "message"),
    [
        (FRAME.assign(price=FRAME.price.mask(FRAME.index == 5)), {}, "'price' holds nan in row 5.*may not be missing"),
        (FRAME.assign(shop=FRAME.shop.mask(FRAME.index == 6)), {}, "'shop' holds .* in row 6.*may not be missing"),
        (FRAME.assign(shop=FRAME.shop.mask(FRAME.index == 6, " ")), {}, "'shop' holds ' ' in row 6"),
        (FRAME.assign(price=np.inf), {}, "a covariate must be finite"),
        (FRAME.assign(price=FRAME.price.astype(str)), {}, "'price' holds numbers as text"),
        (FRAME.assign(price=FRAME.date), {}, "name it among `inputs`"),
        (FRAME, {"covariates": "date"}, "named twice"),
        (FRAME, {"covariates": "cost"}, "no column 'cost'"),
        (FRAME, {"transform": {"c": "log"}}, r"keys of transform.*\['a', 'b'\]"),
        (FRAME, {"transform": {"a": "exp"}}, "`transform` must be"),
        (FRAME, {"transform": {"b": "logit"}}, "Output 'b' is .* in row 0.*between 0 and 1"),
        (FRAME.assign(a=-1), {"transform": "sqrt"}, "Output 'a' is -1"),
        (FRAME.assign(e=-1.0), {"yerr": "e"}, "'e' holds -1.0 in row 0.*finite error"),
        (FRAME.assign(e=FRAME.b), {"yerr": {"a": "e"}}, "'e' holds nan in row 18"),
    ],
)
def test_refusals_name_the_cause(frame, arguments, message):
    with pytest.raises(ValueError, match=message):
        quick(frame, **COVARIATES | arguments)


def test_new_rows_need_their_covariates(result):
    with pytest.raises(ValueError, match="no column 'price'"):
        result.predict(NEW[["date", "shop"]])
    with pytest.raises(ValueError, match="may not be missing"):
        result.predict(NEW.assign(shop=None))
    xr.testing.assert_allclose(result.predict()["mean"], result.predict(FRAME)["mean"])


@pytest.mark.parametrize("shop", ["East", 3])
def test_what_only_seems_a_new_category_is_refused(result, shop):
    for call in (result.predict, result.update):
        with pytest.raises(ValueError, match=r"written as \['east', 'north', 'west'\]"):
            call(NEW.assign(shop=shop))


def test_more_categories_than_an_array_has_axes():
    rng, t = np.random.default_rng(0), np.arange(260)
    steps, batch = rng.normal(size=65), rng.permutation(t % 65)
    frame = pd.DataFrame(
        {"t": t, "batch": pd.Categorical(batch), "y": np.sin(t / 9) + steps[batch] + np.cos(t**2) / 50}
    )
    assert_close(quick(frame, "t", covariates="batch").effects()["mean"][:, 0], steps - steps.mean(), 0.1)


def test_a_column_of_identifiers_is_refused():
    frame = business(400).assign(shop=[f"shop {k}" for k in range(400)])
    with pytest.raises(TooLargeError, match="'shop' has 400 categories"):
        quick(frame, **COVARIATES)


def test_covariates_enter_the_sums_of_partitions():
    arguments = COVARIATES | {"period": None, "solver": Hilbert(30, 4)}
    whole, summed = (quick(table, **arguments) for table in (FRAME, dd.from_pandas(FRAME, npartitions=3)))
    xr.testing.assert_allclose(summed.predict(FRAME), whole.predict(FRAME), rtol=1e-3)
    xr.testing.assert_allclose(summed.effects(), whole.effects(), atol=0.01)
    with pytest.raises(ValueError, match="cannot take more"):
        summed.update(FRAME)
    with pytest.raises(ValueError, match="noise that is learned beside `yerr`"):
        quick(dd.from_pandas(FRAME.assign(error=0.1), npartitions=3), yerr="error", **arguments)


def test_an_approximation_widens_for_new_rows_but_takes_no_new_category():
    result = quick(FRAME, covariates="shop", outputs="a", solver=Hilbert())
    far = FRAME.assign(date=FRAME.date + pd.Timedelta(days=40_000))
    assert result.update(far).predict(far)["sd"].mean() < result.predict(far)["sd"].mean()
    with pytest.raises(ValueError, match="sized for the categories"):
        result.update(NEW.assign(shop="south"))


def test_known_errors_add_to_the_noise_on_the_scale_of_the_model():
    errors = np.random.default_rng(0).uniform(0, 1, len(FRAME))
    frame = FRAME.assign(error=np.where(FRAME.b.isna(), np.nan, errors))
    result = quick(frame, **COVARIATES, yerr={"b": "error"}, transform={"b": "log"})
    written = Written(result, FRAME.assign(b=np.log(FRAME.b)), np.column_stack([0 * errors, errors / FRAME.b]))
    mean = written.conditional(NEW)[0].reshape(-1, 2)
    assert_close(result.predict(NEW)["median"], np.column_stack([mean[:, 0], np.exp(mean[:, 1])]), 1e-6)
    long = frame.melt(["date", "price", "shop", "error"])
    same = quick(long, outputs="value", by="variable", **COVARIATES, yerr={"b": "error"}, transform={"b": "log"})
    xr.testing.assert_identical(same.predict(NEW), result.predict(NEW))


@pytest.mark.parametrize("name", ["log", "sqrt", "logit"])
@pytest.mark.parametrize(("mean", "sd"), [(-0.5, 1.0), (2.0, 0.1), (0.3, 2.0)])
def test_moments_are_those_of_the_integral(name, mean, sd):
    inverse = {"log": np.exp, "sqrt": lambda z: max(z, 0) ** 2, "logit": special.expit}[name]
    first, second = (
        integrate.quad(
            lambda z, k=k: inverse(z) ** k * stats.norm.pdf(z, mean, sd), -40, 40, points=[0, mean - sd, mean + sd]
        )[0]
        for k in (1, 2)
    )
    found = TRANSFORMS[name].moments(np.array([mean]), np.array([sd**2]))
    np.testing.assert_allclose(np.ravel(found), [first, second - first**2], 1e-5)


def test_each_output_has_its_own_transform(tmp_path):
    plain = tables.series(("a", "b", "c"))
    plain["b"] -= 10
    frame = plain.assign(a=plain.a**2, b=special.expit(plain.b))
    result, expected = quick(frame, transform={"a": "sqrt", "b": "logit"}), quick(plain)
    for name in ("lower", "median", "upper"):
        a, b, c = expected.predict(plain)[name].to_numpy().T
        assert_close(result.predict(frame)[name], np.column_stack([a**2, special.expit(b), c]), 1e-6)
    slopes = np.log(2 * plain.a).sum() + np.log(frame.b * (1 - frame.b)).sum()
    assert result.loo().elpd == pytest.approx(expected.loo().elpd - slopes, abs=1e-3)
    result.save(tmp_path / "fit.nc")
    assert repr(load(tmp_path / "fit.nc")) == repr(result) and "'b' as logits" in repr(result)


def test_zeros_under_a_square_root():
    frame = tables.series().assign(a=lambda f: np.maximum(f.a - 10, 0), error=0.1)
    result = quick(frame, transform="sqrt", yerr="error")
    assert result.predict(frame)["lower"].min() == 0 and np.isfinite(result.loo().elpd)
