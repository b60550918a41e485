"""A trace gives the predictions of the model that it was sampled from, or an error."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from pymc.gp import cov

from pymc_mogp import ICM, plot_outputs
from tests.reference import INTERPRETED, assert_close, random_covariance

x, NEW = np.linspace(0, 5, 12), [0.3, 7.0]
Y = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)) * [1, 5, 20], columns=list("abc"))
B = random_covariance(np.random.default_rng(0), 3)


def build(labels="abc", data=False, noise=None, **arguments):
    with pm.Model() as model:
        gp = ICM(cov.Matern32(1, pm.Gamma("ell", 4, 2)), list(labels), **arguments)
        values = pm.Data("Y", Y[list(labels)].to_numpy()) if data else Y
        gp.marginal_likelihood("y", x, values, noise and noise())
    return model, gp


def sampled(model):
    """A trace with PyMC's own groups, whose posterior holds draws from the prior."""
    idata = pm.sample_prior_predictive(4, model=model, random_seed=0, compile_kwargs={"mode": INTERPRETED})
    idata["posterior"] = idata["prior"]
    return idata


def predict(gp, idata):
    return gp.predict_posterior(idata, NEW, pred_noise=True, progressbar=False).sortby("output")


@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize(("first", "second"), [("abc", "cab"), ("bac", "bca")])
def test_labels_in_another_order(first, second, rank):
    (model, gp), other = build(first, rank=rank), build(second, rank=rank)[1]
    idata = sampled(model)
    xr.testing.assert_allclose(predict(other, idata), predict(gp, idata))
    ours, expected = (g.compute_log_likelihood(idata.copy(), "input", progressbar=False) for g in (other, gp))
    xr.testing.assert_allclose(ours["log_likelihood"]["y"], expected["log_likelihood"]["y"])


def test_labels_that_cannot_be_matched():
    idata = sampled(build()[0])
    with pytest.raises(ValueError, match="`ICM_partial` has none to go by"):
        predict(build("cab")[1], idata.posterior.to_dataset().drop_vars("ICM_B"))
    with pytest.raises(ValueError, match=r"\['a', 'b', 'x'\], are not the model's"):
        predict(build()[1], idata.posterior.to_dataset().assign_coords(output=list("abx")))
    models = [build(labels, noise=lambda: pm.HalfNormal("sd", shape=3)) for labels in ("abc", "cab")]
    with pytest.raises(ValueError, match="`sd` has none to go by"):
        predict(models[1][1], sampled(models[0][0]))


def test_a_point_with_labels():
    gp, point = build(B=B)[1], {"ell": 1.0, "y_noise": pd.Series([0.1, 0.2, 0.3], list("cab"))}
    expected = gp.predict(NEW, point | {"y_noise": [0.2, 0.3, 0.1]})[0]
    assert_close(gp.predict(NEW, point)[0], expected)
    assert_close(gp.predict(NEW, {"ell": 1.0, "y_noise_log__": np.log(point["y_noise"])})[0], expected)


@pytest.mark.parametrize("shared", [True, False])
def test_values_fixed_by_do_are_used(shared):
    model, gp = build()
    idata = sampled(pm.do(model, {"ICM_B": B, "ell": 0.5}, make_interventions_shared=shared))
    with pm.Model():
        expected = ICM(cov.Matern32(1, 0.5), list("abc"), B=B)
        expected.marginal_likelihood("y", x, Y)
    xr.testing.assert_allclose(predict(gp, idata), predict(expected, idata))


def test_a_matrix_that_do_has_made_of_other_variables_is_refused():
    model, gp = build()
    idata = sampled(pm.do(model, {"ICM_B": model["ell"] * B}))
    with pytest.raises(ValueError, match=r"`ICM_B` in the trace is not what this model makes.*pm\.do"):
        predict(gp, idata)


@pytest.mark.parametrize("data", [False, True])
@pytest.mark.parametrize("values", [-Y.to_numpy(), Y.to_numpy()[::-1]])
def test_a_trace_of_other_observations_is_refused(values, data):
    model, gp = build(data=data)
    idata = sampled(pm.observe(model, {"y": values}))
    for call in (lambda: predict(gp, idata), lambda: gp.compute_log_likelihood(idata), lambda: plot_outputs(gp, idata)):
        with pytest.raises(ValueError, match=r"other values of `y`.*pm\.observe"):
            call()
    xr.testing.assert_identical(predict(gp, idata.posterior), predict(gp, sampled(model)))


def test_a_trace_stays_good_after_set_data():
    model, gp = build(data=True, means=0)
    idata = sampled(model)
    before = predict(gp, idata)
    pm.set_data({"Y": -Y.to_numpy()}, model)
    assert_close(predict(gp, idata)["mean"], -before["mean"].to_numpy())


@pytest.mark.parametrize("name", ["x", "Y", "B", "sd"])
def test_a_trace_in_which_do_has_replaced_a_container_is_refused(name):
    given = {"x": x, "Y": Y.to_numpy() + 101325, "B": B, "sd": np.ones(3)}
    with pm.Model() as model:
        data = {key: pm.Data(key, value) for key, value in given.items()}
        gp = ICM(cov.Matern32(1, pm.Gamma("ell", 4, 2)), 3, B=data["B"])
        gp.marginal_likelihood("y", data["x"], data["Y"], data["sd"])
    idata = sampled(pm.do(model, {name: given[name] + 0.5}))
    with pytest.raises(ValueError, match=r"other values of .*pm\.do"):
        predict(gp, idata)
    pm.set_data({name: given[name] + 0.5}, model)
    xr.testing.assert_identical(predict(gp, idata), predict(gp, sampled(model)))


def test_a_dict_of_labelled_draws_and_a_mean_over_draws():
    (model, gp), other = build(), build("cba")[1]
    posterior = sampled(model).posterior.to_dataset()
    point = dict(posterior.isel(chain=0, draw=0).data_vars)
    assert_close(other.predict(NEW, point)[0][:, ::-1], gp.predict(NEW, point)[0])
    mean = {name: values.to_numpy() for name, values in posterior.mean(["chain", "draw"]).items()}
    assert_close(predict(gp, posterior.mean("draw"))["mean"], gp.predict(NEW, mean)[0])


def test_a_hyperparameter_may_branch():
    gp = build(B=B)[1]
    with pm.Model():
        a = pm.Flat("a")
        branching = ICM(cov.Matern32(1, pytensor.ifelse(a > 1, a, 2 * a)), 3, B=B)
        branching.marginal_likelihood("z", x, Y, 0.3)
    assert_close(branching.predict(NEW, {"a": 0.4})[0], gp.predict(NEW, {"ell": 0.8, "y_noise": [0.3] * 3})[0], 1e-6)
