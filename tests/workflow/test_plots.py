"""What the plots draw, for the result of `fit` and for model blocks."""

import matplotlib
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from matplotlib import dates
from matplotlib import pyplot as plt
from scipy import stats

from pymc_mogp import ICM, ODEGP, plot_calibration, plot_components, plot_correlation, plot_maps, plot_outputs
from tests import tables
from tests.reference import DenseGP, assert_close, kernel, stack
from tests.tables import LABELS, coupled, quick

matplotlib.use("agg")
FRAME = tables.series(LABELS, n=30)


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def result():
    return quick(FRAME, kernel="matern32+matern12", transform="log")


@pytest.fixture(scope="module")
def seasonal():
    return quick(tables.business(), covariates=["price", "shop"], period="year", trend=True)


def block(form):
    """A model block with a sampled length scale, a trace of two draws, and the reference for each."""
    x, B = np.arange(30.0), coupled(2, 0.8)
    Y = FRAME[LABELS[2:]].to_numpy()
    with pm.Model():
        gp = ICM(pm.gp.cov.Matern32(1, pm.HalfNormal("ls", 9)), ["a", "b"], B=B, means=10.0, solver="dense")
        gp.marginal_likelihood("y", *((x, Y) if form == "wide" else (stack(x, 2), Y.ravel())), noise=0.1)
    exact = [
        DenseGP([(B, kernel("Matern32", ls))], stack(x, 2), Y.ravel(), np.eye(60) / 100, np.full(2, 10.0))
        for ls in (5, 7)
    ]
    return gp, xr.DataTree.from_dict({"posterior": xr.Dataset({"ls": (("chain", "draw"), [[5.0, 7.0]])})}), exact


def test_panels_show_the_data_and_the_predictions(result):
    axes, predicted = result.plot(x=FRAME.date), result.predict(FRAME)
    axes[0].figure.canvas.draw()
    for panel, label in zip(axes, LABELS, strict=True):
        (data, median), own = panel.lines, predicted.sel(output=label)
        assert panel.get_title("left").replace("\\$", "$") == label
        assert_close(
            data.get_xydata(), np.column_stack([dates.date2num(FRAME.date), FRAME[label]])[FRAME[label].notna()]
        )
        assert_close(median.get_ydata(), own["median"].to_numpy())
        assert set(panel.collections[0].get_paths()[0].vertices[:, 1]) == {
            *own["lower"].to_numpy(),
            *own["upper"].to_numpy(),
        }
    assert axes[2].get_title("left") == r"\$x_1\$"


def test_components_add_up(result):
    [panel] = result.plot("components", x=FRAME.date, outputs="PM2.5/h")
    assert [line.get_label() for line in panel.lines] == ["Matérn 3/2", "Matérn 1/2"]
    whole = np.log(result.predict(FRAME)["median"].sel(output="PM2.5/h").to_numpy())
    level = whole - sum(line.get_ydata() for line in panel.lines)
    assert np.ptp(level) < 1e-8 and abs(level[0] - whole.mean()) < whole.std()


def test_correlations_are_written_in_their_cells(result):
    ax, mean = result.plot("correlation"), result.correlation()["mean"].to_numpy()
    assert {text.get_position(): text.get_text() for text in ax.texts} == {
        (j, i - 1): f"{mean[i, j]:.2f}" for i in range(4) for j in range(i)
    }


def test_given_axes_are_used(result):
    figure, axes = plt.subplots(3, 2)
    assert list(result.plot(ax=axes)) == list(axes.flat[:4])
    assert (
        result.plot("calibration", ax=axes[2, 0]) is axes[2, 0]
        and plot_correlation(result, ax=axes[2, 1]) is axes[2, 1]
    )
    assert plt.get_fignums() == [figure.number]


def test_thirteen_dated_panels_do_not_collide():
    frame = tables.series([f"series {k}" for k in range(13)], n=12)
    axes = quick(frame.assign(date=pd.date_range("2020", periods=12, freq="MS", tz="Asia/Tokyo"))).plot()
    axes[0].figure.canvas.draw()
    boxes = [panel.get_tightbbox() for panel in axes]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes) and len(axes[0].figure.axes) == 13
    for panel in axes[-3:]:
        boxes = [label.get_window_extent() for label in panel.get_xticklabels()]
        assert len(boxes) > 2 and all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_maps_and_sections():
    frame = tables.survey()
    result = quick(frame, ["x", "y"], outputs="ppm", by="metal")
    axes = result.plot(resolution=3)
    x, y = np.meshgrid(*(np.linspace(frame[c].min(), frame[c].max(), 3) for c in "xy"))
    predicted = result.predict({"x": x.ravel(), "y": y.ravel()}, pred_noise=False)
    for row, metal in zip(axes, ["lead", "zinc"], strict=True):
        for panel, name in zip(row, ["mean", "sd"], strict=True):
            assert_close(panel.collections[0].get_array().ravel(), predicted[name].sel(output=metal).to_numpy())
            assert len(panel.collections[1].get_offsets()) == (frame.metal == metal).sum()
    [panel] = plot_outputs(result, x=y[:, 0], at={"x": x[0, 1]}, outputs="zinc")
    assert_close(panel.lines[-1].get_ydata(), predicted["mean"].sel(output="zinc").to_numpy()[1::3])
    assert panel.get_xlabel() == "y" and "x = " in panel.get_title("left")


@pytest.mark.parametrize("form", ["wide", "stacked"])
def test_model_blocks(form):
    gp, idata, exact = block(form)
    x = np.array([3.5, 12.0])
    axes = plot_outputs(gp, idata, x=x[:, None], draws=1)
    assert_close([panel.lines[1].get_ydata() for panel in axes], exact[0].conditional(stack(x, 2))[0].reshape(2, 2).T)
    assert len(plot_components(gp, idata)[1].lines) == 1
    assert [text.get_text() for text in plot_correlation(gp, idata).texts] == ["0.80", "0.80, 0.80"]

    weights, below = [], []
    for reference in exact:
        precision = np.linalg.inv(reference.C)
        law = stats.norm(0, precision.diagonal() ** -0.5)
        error = precision @ reference.residual / precision.diagonal()
        weights, below = [*weights, 1 / law.pdf(error)], [*below, law.cdf(error)]
    needed = abs(2 * np.average(below, axis=0, weights=weights) - 1)
    _, together, _, second = plot_calibration(gp, idata).lines
    for line, own in [(together, needed), (second, needed[exact[0].X[:, -1] == 1])]:
        assert_close(line.get_ydata(), (own <= line.get_xdata()[:, None]).mean(axis=1))


def test_a_latent_function_is_drawn_without_data():
    with pm.Model() as model:
        gp = ICM(pm.gp.cov.Matern32(1, 2.0), 2, B=coupled(2, 0.5), solver="dense")
        f = gp.prior("f", np.arange(4.0))
    [z] = model.free_RVs
    values = {z.name: np.random.default_rng(0).normal(size=z.type.shape)}
    values["f"] = f.eval({z: values[z.name]}, mode=tables.reference.INTERPRETED)
    idata = xr.Dataset({k: (("draw", *(f"{k}{i}" for i in range(v.ndim))), v[None]) for k, v in values.items()})
    lines = [panel.lines for panel in plot_outputs(gp, idata, x=np.arange(4.0))]
    assert_close([line.get_ydata() for [line] in lines], values["f"].T, 1e-5)
    with pytest.raises(ValueError, match="likelihood is your own"):
        plot_calibration(gp, idata)


@pytest.mark.slow
def test_an_ode_is_drawn_like_any_other_model():
    t = np.linspace(0, 3, 7)
    with pm.Model():
        gp = ODEGP(lambda u, t, rate: [u[1], -(rate**2) * u[0]], [0, 2], pm.HalfNormal("rate"), outputs=["x", "v"])
        gp.marginal_likelihood("y", t, np.column_stack([np.sin(2 * t), 2 * np.cos(2 * t)]), 0.1)
    idata = xr.Dataset({"rate": ("draw", [2.0])})
    data, median = plot_outputs(gp, idata)[0].lines
    assert_close(median.get_ydata(), np.sin(2 * median.get_xdata()), 1e-4)
    assert len(data.get_xdata()) == 7 and plot_calibration(gp, idata).lines[1].get_ydata()[1] == 1
    with pytest.raises(TypeError, match="no fixed correlation"):
        plot_correlation(gp, idata)


def test_mistakes_are_named(result):
    for call, message in [
        (lambda: result.plot("trace"), "`kind` must be one of"),
        (lambda: result.plot(outputs="ozone"), "`outputs` must be among.*température"),
        (lambda: result.plot(ax=plt.subplots()[1]), "4 panel"),
        (lambda: plot_maps(result), "runs along 2 input"),
        (lambda: plot_outputs(block("wide")[0]), "pass its trace"),
        (lambda: plot_outputs(result.idata), "not a DataTree"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize(
    "horizon",
    [
        "2 years",
        "24 months",
        "730D",
        pd.Timedelta(days=730),
        "2011-10",
        pd.DateOffset(years=2),
        pd.Timestamp("2011-10"),
    ],
)
def test_a_forecast_needs_only_its_horizon(seasonal, horizon):
    data, median = seasonal.plot(horizon=horizon, at={"shop": "west", "price": 9})[0].lines
    new = tables.business(48).assign(shop="west", price=9)
    assert abs(median.get_xydata()[:, 0] - dates.date2num(new.date)).max() < 2  # quarters differ in length
    assert_close(median.get_ydata(), seasonal.predict(new)["median"][:, 0].to_numpy(), 0.005)
    assert data.get_label() == "data, adjusted" and abs(data.get_ydata() - median.get_ydata()[:40]).max() < 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"horizon": 8}, "must be a length"),
        ({"horizon": "90"}, "must be a length"),
        ({"horizon": "2Y"}, "must be a length"),
        ({"horizon": "2001"}, "beyond the last"),
        ({"horizon": "9D", "x": []}, "not both"),
    ],
)
def test_bad_horizons(seasonal, arguments, message):
    with pytest.raises(ValueError, match=message):
        seasonal.plot(**arguments)


def test_a_curve_has_the_spacing_of_its_data_also_in_holes():
    t = np.delete(np.arange(900.0), np.s_[300:700])
    [panel] = quick(pd.DataFrame({"y": np.sin(t) + np.cos(t**2) / 9}, t), None).plot(horizon=50)
    assert_close(panel.lines[1].get_xdata(), np.arange(950.0))


@pytest.mark.parametrize(
    ("third", "names"), [(np.arange(30) % 3, ["Lon", "lat_deg"]), (pd.date_range("2020", periods=30), ["u", "v"])]
)
def test_two_coordinates_among_three_inputs_make_a_map(third, names):
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 3)), columns=[*names, "value"]).assign(third=third)
    result = quick(frame, ["third", *names])
    [[mean, _]] = result.plot(resolution=5)
    assert [mean.get_xlabel(), mean.get_ylabel()] == names and result.plot(along="third").shape == (1,)
