"""`with_data`: one model's hyperparameters on other data. `solvers/test_solvers.py` runs it on every solver."""

import dask.array as da
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pymc.gp import cov

from pymc_mogp import ICM, ODEGP, ApproximationWarning, Hilbert, Inducing
from pymc_mogp.data import observations
from pymc_mogp.solvers.request import Request
from tests.problems import trace
from tests.reference import DenseGP, assert_close, kernel, likelihood, stack

RNG = np.random.default_rng(0)
B, SD = np.array([[1.0, 0.6], [0.6, 2.0]]), np.array([0.2, 0.3])
X, Y = RNG.uniform(0, 5, (12, 2)), RNG.normal([3, -1], 1, (12, 2))
X2, Y2, NEW = RNG.uniform(0, 5, (7, 2)), RNG.normal([5, 0], 2, (7, 2)), RNG.uniform(0, 5, (3, 2))
Y2[1, 0] = np.nan


def fitted(X=X, y=Y, solver="auto", **kwargs):
    with pm.Model():
        gp = ICM(cov.Matern32(2, pm.Gamma("ls", 2, 2, shape=2)), ["a", "b"], B=B, solver=solver)
        gp.marginal_likelihood("y", X, y, SD, **kwargs)
    return gp


def dense(ls):
    """The second data, under the prior that the first gave the levels."""
    terms, noise = [(B, kernel("Matern32", np.array(ls)))], np.diag(np.tile(SD**2, len(X2)))
    return DenseGP(terms, stack(X2, 2), Y2.ravel(), noise, Y.mean(axis=0), levels=10 * Y.std(axis=0))


def test_the_levels_keep_their_prior_and_the_first_trace_applies():
    idata = trace(ls=[[1.0, 2.0], [0.5, 1.5]])
    idata["observed_data"] = xr.Dataset({"y": (("row", "column"), Y)})
    other = fitted().with_data(X2, Y2)
    means, covariances = zip(*(dense(ls).conditional(stack(NEW, 2)) for ls in ([1.0, 2.0], [0.5, 1.5])), strict=True)
    found = other.predict_posterior(idata, NEW, progressbar=False)
    assert_close(found["mean"].values.ravel(), np.mean(means, axis=0))
    assert_close(found["sd"].values.ravel() ** 2, np.mean(covariances, axis=0).diagonal() + np.var(means, axis=0))
    assert "13 values" in repr(other) and list(found.output) == ["a", "b"]
    idata["observed_data"] = xr.Dataset({"y": (("row", "column"), -Y)})
    with pytest.raises(ValueError, match="other values of `y`"):
        other.predict_posterior(idata, NEW)


def test_columns_are_matched_by_name():
    gp = fitted(pd.DataFrame(X, columns=["east", "north"]))
    other = gp.with_data(
        pd.DataFrame(X2[:, ::-1], columns=["north", "east"]), pd.DataFrame(Y2[:, ::-1], columns=["b", "a"])
    )
    assert_close(other.predict(NEW, {"ls": [1.0, 2.0]})[0].ravel(), dense([1.0, 2.0]).conditional(stack(NEW, 2))[0])


def test_dask_data_give_the_result_of_data_in_memory():
    gp, point = fitted(solver=Hilbert(24, box=[(-6, 11)] * 2)), {"ls": [2.0, 3.0]}
    lazy = gp.with_data(da.from_array(X2, 3), da.from_array(Y2, 3))
    assert_close(lazy.predict(NEW, point)[0], gp.with_data(X2, Y2).predict(NEW, point)[0])


def test_an_ode_takes_other_data():
    def ode(t, y):
        with pm.Model():
            gp = ODEGP(lambda u, t, k: -k * u, 1.0, pm.HalfNormal("k"), diffusion=0.5)
            gp.marginal_likelihood("y", t, y, 0.05)
        return gp

    first, second, point = ([1.0, 2.0], [0.6, 0.4]), ([0.5, 1.5, 3.0], [0.9, 0.3, 0.1]), {"k": 0.5}
    assert_close(ode(*first).with_data(*second).predict([2.5], point)[0], ode(*second).predict([2.5], point)[0])


def test_what_cannot_stand_for_the_first_data_is_refused():
    with pytest.raises(ValueError, match="2 input column"):
        fitted().with_data(X2[:, 0], Y2)
    with pytest.raises(ValueError, match=r"must have shape \(7, 2\)"):
        fitted().with_data(X2, Y2[:, 0])
    with pytest.raises(ValueError, match="had `yerr`"):
        fitted(yerr=np.full(Y.shape, 0.1)).with_data(X2, Y2)
    with pytest.raises(ValueError, match="outside the basis' box"):
        fitted(solver=Hilbert(8, box=[(-1, 6)] * 2)).with_data(X2 + 3, Y2)
    with pm.Model():
        latent = ICM(cov.Matern32(2, 1.0), 2, B=B)
        with pytest.raises(ValueError, match="no data yet"):
            latent.with_data(X2, Y2)
        latent.prior("f", X, shape=Y.shape)
    with pytest.raises(ValueError, match="After `prior`"):
        latent.with_data(X2, Y2)


@pytest.mark.parametrize("container", [lambda name, values: values, pm.Data], ids=["arrays", "pm.Data"])
def test_the_data_are_sorted_once_and_the_solver_is_chosen_once(container, monkeypatch):
    calls, arrange, resolve = [], observations.arrange, Request.resolve
    monkeypatch.setattr(observations, "arrange", lambda *given: calls.append("sort") or arrange(*given))
    monkeypatch.setattr(Request, "resolve", lambda *given: calls.append("choose") or resolve(*given))
    with pm.Model() as model:
        gp = ICM(cov.Matern32(2, pm.Gamma("ls", 2, 2)), 2, B=B)
        gp.marginal_likelihood("y", container("X", X), container("Y", Y), SD)
    likelihood(model, gradient=True)(0.0)
    gp.predict(NEW, {"ls": 1.0})
    gp.compute_log_likelihood(trace(ls=[1.0, 2.0]), progressbar=False)
    assert "Solver" in repr(gp) and calls == ["sort", "choose"]


def test_outputs_that_only_a_dim_names_are_matched_by_it():
    with pm.Model(coords={"row": range(len(X)), "o": ["a", "b"]}):
        gp = ICM(cov.Matern32(2, [1.0, 2.0]), 2, B=B)
        gp.marginal_likelihood("y", X, Y, SD, dims=("row", "o"))
    other = gp.with_data(X2, pd.DataFrame(Y2[:, ::-1], columns=["b", "a"]))
    assert_close(other.predict(NEW)[0].ravel(), dense([1.0, 2.0]).conditional(stack(NEW, 2))[0])


@pytest.mark.parametrize("solver", [Inducing(40), Hilbert(), Inducing(np.linspace(0, 10, 40))], ids=str)
def test_a_reading_beyond_an_approximation_is_used_or_warned_of(solver):
    x = np.linspace(0, 10, 5000)
    y = np.column_stack([np.sin(x), np.cos(x)])
    with pm.Model():
        gp = ICM(cov.ExpQuad(1, 1.0), 2, B=np.eye(2), means=0.0, solver=solver)
        gp.marginal_likelihood("y", x, y, 0.1)
    later = gp.with_data(np.append(x, 20.0), np.vstack([y, [3.0, 3.0]]))
    if np.ndim(getattr(solver, "Z", 0)):
        assert gp.check_approximation().ok
        with pytest.warns(ApproximationWarning, match="too coarse"):
            later.predict([20.0])
    else:
        assert_close(later.predict([20.0])[0], np.full((1, 2), 3 / 1.01), 0.01)
