"""The GP among PyMC's and ArviZ's own tools."""

import copy
import gc
import pickle
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.gp import cov
from pymc.model.transform.optimization import freeze_dims_and_data

from pymc_mogp import ICM, Inducing
from tests.problems import BY_NAME, trace
from tests.reference import INTERPRETED, assert_close, likelihood


@pytest.mark.parametrize("solver", ["dense", "kronecker", "statespace"])
@pytest.mark.parametrize("mode", [INTERPRETED, pytest.param("NUMBA", marks=pytest.mark.slow)], ids=["py", "numba"])
def test_set_data_equals_a_fresh_model(solver, mode):
    first = BY_NAME["complete"]
    with pm.Model() as model:
        gp, sd, _ = first.gp(solver)
        gp.marginal_likelihood("y", pm.Data("X", first.data[0]), pm.Data("Y", first.data[1]), sd)
    density = likelihood(model, mode, gradient=True)
    for problem in (first, BY_NAME["gaps"], BY_NAME["grid"], BY_NAME["unseen output"]):
        for rows in (slice(None), slice(2, None)):
            X, y = problem.data[0][rows], problem.data[1][rows]
            pm.set_data({"X": X, "Y": y}, model)
            with pm.Model() as fresh:
                other, sd, _ = first.gp("dense")
                other.marginal_likelihood("y", X, y, sd)
            for ours, expected in zip(density(first.theta), likelihood(fresh, gradient=True)(first.theta), strict=True):
                assert_close(ours, expected)
            point = {"theta": first.theta}
            assert_close(gp.predict(X[:3], point)[1], other.predict(X[:3], point)[1])
            assert gp.solver == solver


@pytest.mark.parametrize("mode", ["JAX", pytest.param("CVM", marks=pytest.mark.slow)])
def test_data_containers_on_other_back_ends(mode):
    problem = BY_NAME["complete"]
    with pm.Model() as model:
        gp, sd, _ = problem.gp("auto")
        gp.marginal_likelihood("y", pm.Data("X", problem.data[0]), pm.Data("Y", problem.data[1]), sd)
    for variant in (model, freeze_dims_and_data(model)):
        assert_close(np.asarray(likelihood(variant, mode, gradient=True)(problem.theta)[0]), problem.reference().logp())


def test_new_inputs_may_be_data_with_dims():
    problem = BY_NAME["complete"]
    model, gp = problem.model("auto")
    with model:
        model.add_coords({"new": range(2), "series": list("abc")})
        gp.conditional("f", pm.Data("Xnew", [0.0, 1.0], dims="new"), dims=("new", "series"))
        pm.set_data({"Xnew": [0.5, 1.5, 2.5]}, coords={"new": [7, 8, 9]})
        options = {"var_names": ["f"], "compile_kwargs": {"mode": INTERPRETED}, "progressbar": False}
        f = pm.sample_posterior_predictive(trace(theta=[problem.theta] * 300), random_seed=0, **options)
    f, (mean, variance) = f["posterior_predictive"]["f"], gp.predict([0.5, 1.5, 2.5], {"theta": problem.theta}, True)
    assert f.dims[2:] == ("new", "series")
    assert (np.abs(f.mean(("chain", "draw")).values - mean) < 4 * np.sqrt(variance / 300)).all()


def test_dims_that_do_not_fit_are_refused():
    with pm.Model(coords={"t": range(3), "o": range(2)}), pytest.raises(ValueError, match="do not match"):
        ICM(cov.Matern32(1, 1.0), 2).marginal_likelihood("y", np.arange(3), np.eye(3, 2), dims=("o", "t"))


def test_a_model_and_its_gp_survive_pickling_and_cloning():
    problem = BY_NAME["gaps"]
    model, gp = problem.model("statespace")
    before = gp.predict(problem.data[3], {"theta": problem.theta})
    model_copy, gp_copy = cloudpickle.loads(cloudpickle.dumps((model, gp)))
    for other in (model_copy, model.copy()):
        assert_close(likelihood(other)(problem.theta), problem.reference().logp())
    assert_close(gp_copy.predict(problem.data[3], {"theta": problem.theta})[1], before[1])


def test_the_graph_of_a_model_shows_what_the_gp_depends_on():
    with pm.Model() as model:
        gp = ICM(cov.Matern32(1, pm.Gamma("ell", 2, 2)), ["a", "b"])
        gp.marginal_likelihood("y", pm.Data("X", np.arange(3.0)), np.eye(3, 2))
    source = pm.model_to_graphviz(model).source
    assert all(f"{parent} -> y" in source for parent in ("ell", "ICM_B", "y_noise", "X"))
    assert "GP(" in model.str_repr()


def test_loo_has_one_term_a_value():
    problem = BY_NAME["gaps"]
    theta = problem.theta + np.random.default_rng(0).normal(0, 1e-4, (100, len(problem.theta)))
    idata = problem.model("auto")[1].compute_log_likelihood(trace(theta=theta), progressbar=False)
    reference = problem.reference()
    expected = [reference.leave_out([i]) for i in range(len(reference.y))]
    assert_close(az.loo(idata, pointwise=True).elpd_i.values, expected, 1e-3)


def labelled(model, labels=("b", "a")):
    with model:
        gp = ICM(cov.Matern32(1, pm.Gamma("ell", 2, 2)), labels, B=np.eye(2))
        gp.marginal_likelihood("y", np.arange(3), np.eye(3, 2), 0.1)
    return gp


def test_conditionals_carry_the_labels_and_refuse_another_order():
    with pm.Model(coords={"other": ["a", "b"]}) as model:
        gp = labelled(model)
        gp.conditional("f", [0.5])
        with pytest.raises(ValueError, match="lists the outputs as"):
            gp.conditional("g", [0.5], dims=("t", "other"))
        options = {"var_names": ["f"], "compile_kwargs": {"mode": INTERPRETED}, "progressbar": False}
        draws = pm.sample_posterior_predictive(trace(ell=[1.0]), **options)
    assert draws["posterior_predictive"]["f"]["output"].values.tolist() == ["b", "a"]


def test_a_second_gp_does_not_take_the_labels_of_the_first():
    with pm.Model():
        ICM(cov.Matern32(1, 1.0), ["a", "b"]).marginal_likelihood("y", np.arange(3), np.eye(3, 2))
        second = ICM(cov.Matern32(1, 1.0), 2)
        second.marginal_likelihood("z", np.arange(3), np.eye(3, 2))
    assert second.labels == (0, 1)


def test_a_conditional_in_a_copy_of_the_model_is_refused():
    gp = labelled(pm.Model())
    with gp.model.copy(), pytest.raises(ValueError, match="`ell` of another model"):
        gp.conditional("f", [0.5])


def test_draws_may_be_extracted_or_stand_beside_a_dim_named_sample():
    gp, idata = labelled(pm.Model()), trace(ell=[1.0, 2.0], other=np.zeros((2, 3)))
    results = [
        gp.predict_posterior(draws, [0.5], progressbar=False)
        for draws in (idata, az.extract(idata), idata.posterior.to_dataset().rename(other_0="sample"))
    ]
    assert results[0].identical(results[1])
    assert results[0].identical(results[2])


def with_containers(solver="auto", **values):
    """A model in which `B`, `Y` and the noise `sd` are ``pm.Data``, which hold `values` where given."""
    given = {"B": np.eye(3) + 0.5, "Y": BY_NAME["complete"].data[1], "sd": np.full(3, 0.3)} | values
    with pm.Model() as model:
        B, Y, sd = (pm.Data(name, value) for name, value in given.items())
        gp = ICM(cov.Matern12(1, pm.Flat("ell")), 3, B=B, means=0, solver=solver)
        gp.marginal_likelihood("y", BY_NAME["complete"].data[0], Y, sd)
    return model, gp


def test_a_users_container_is_left_as_it_is():
    model, _ = with_containers()
    before = likelihood(model)(1.0)
    copy.deepcopy(model["Y"]).set_value(np.zeros((14, 3)))
    assert likelihood(model)(1.0) == before
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model["Y"])).get_value(), BY_NAME["complete"].data[1])


@pytest.mark.parametrize("mode", [INTERPRETED, "NUMBA"], ids=["py", "numba"])
def test_a_mask_that_set_data_stores_marks_missing_values(mode):
    Y = BY_NAME["complete"].data[1].copy()
    Y[3, 1] = -999
    (model, gp), (other, expected) = with_containers("dense"), with_containers("dense")
    early = likelihood(model, mode)
    early(1.0)
    pm.set_data({"Y": np.where(Y == -999, np.nan, Y)}, other)
    for result in (lambda: early(1.0), lambda: likelihood(model, mode)(1.0)):
        pm.set_data({"Y": np.ma.masked_equal(Y, -999)}, model)
        assert_close(result(), likelihood(other)(1.0))
    pm.set_data({"Y": np.ma.masked_equal(Y, -999)}, model)
    assert_close(gp.predict([1.0], {"ell": 1.0})[0], expected.predict([1.0], {"ell": 1.0})[0])


@pytest.mark.parametrize("solver", ["auto", "kronecker", "statespace"])
def test_noise_that_is_set_to_zero(solver):
    (model, gp), sd, point = with_containers(solver), np.array([0.0, 0.3, 0.3]), {"ell": 1.0}
    density, (fresh, expected) = likelihood(model, gradient=True), with_containers("dense", sd=sd)
    gp.predict([1.0], point)
    pm.set_data({"sd": sd}, model)
    assert_close(density(1.0), likelihood(fresh, gradient=True)(1.0))
    if solver != "kronecker":  # which, as in a fresh model, says that it does not apply
        assert_close(likelihood(model)(1.0), likelihood(fresh)(1.0))
        assert_close(gp.predict([1.0], point)[0], expected.predict([1.0], point)[0])


@pytest.mark.parametrize("shared", [True, False])
def test_noise_that_do_fixes_at_zero(shared):
    X, Y, *_ = BY_NAME["complete"].data
    with pm.Model() as model:
        gp = ICM(cov.Matern12(1, 1.0), 3, B=np.eye(3) + 0.5, means=0, solver="kronecker")
        gp.marginal_likelihood("y", X, Y, pm.HalfNormal("sd", shape=3))
    sd = np.array([0.0, 0.3, 0.3])
    fixed = pm.do(model, {"sd": sd}, make_interventions_shared=shared)
    assert_close(likelihood(fixed)(), likelihood(with_containers("dense", sd=sd)[0])(1.0))


def test_a_matrix_that_is_no_covariance_gives_no_draws():
    indefinite = np.array([[1.0, 2.0], [2.0, 1.0]])
    with pm.Model() as model:
        B = pm.Data("B", np.eye(2))
        ICM(cov.Matern32(1, 1.0), 2, B=B).marginal_likelihood("y", np.arange(3), np.eye(3, 2), 0.1)
        ICM(cov.Matern32(1, 1.0), 2, B=B).prior("f", np.arange(3))
        ICM(cov.Matern32(1, 1.0), 2).marginal_likelihood("z", np.arange(3), np.eye(3, 2), 0.1)
        pm.set_data({"B": indefinite})
    for variable in (model["y"], model["f"], pm.do(model, {"ICM_B": indefinite})["z"]):
        with pytest.raises(ValueError, match="not symmetric and positive"):
            pm.draw(variable, mode=INTERPRETED)


@pytest.mark.parametrize("name", ["", "part"])
def test_a_refused_call_leaves_the_model_as_it_was(name):
    def contents(model):
        return {key: list(value) for key, value in vars(model).items() if isinstance(value, list | dict)}

    X, Y = np.arange(6.0), np.eye(6, 2)
    with pm.Model() as outer, pm.Model(name) as model:
        gp = ICM(cov.Matern32(1, pm.Gamma("ell", 2, 2)), ["a", "b"], solver="kronecker")
        before = contents(outer), contents(model)
        with pytest.raises(ValueError, match="does not apply"):
            gp.marginal_likelihood("y", X, 1e6 * Y, yerr=Y, dims=("time", "series"))
        assert (contents(outer), contents(model)) == before
        gp.marginal_likelihood("y", X, Y)
    with pm.Model(name) as fresh:
        ICM(cov.Matern32(1, pm.Gamma("ell", 2, 2)), ["a", "b"]).marginal_likelihood("y", X, Y)
    assert outer.point_logps() == fresh.point_logps()


def test_the_density_of_a_conditional_on_a_long_series_is_refused():
    with pm.Model() as model:
        gp = ICM(cov.Matern32(1, 1.0), 2, B=np.eye(2))
        gp.marginal_likelihood("y", np.arange(200_000), np.zeros((200_000, 2)), 0.1)
        gp.conditional("f", [0.5])
    with pytest.raises(MemoryError, match=r"of 400,000.*after `pm.sample`"):
        model.logp()


def test_a_conditional_on_a_container_is_not_sampled():
    gp = labelled(pm.Model())
    with gp.model, pytest.raises(ValueError, match=r"ignore new inputs.*after `pm.sample`"):
        gp.conditional("f", pm.Data("new", [0.5]))
        pm.sample()


def test_integers_that_pymc_has_wrapped_are_refused():
    def observed(X):
        gp = ICM(cov.Matern32(1, 1e8), 1, B=[[1.0]])
        gp.marginal_likelihood(f"y{len(model.named_vars)}", X, np.arange(10.0), 0.1)
        return gp

    hours, days = (1_700_000_000_000 + step * np.arange(10) for step in (3_600_000, 500_000_000))
    with pm.Model() as model:
        for refused in (
            lambda: observed(pm.Data("days", days)),
            lambda: observed(pm.Data("hours", hours)).predict(hours),
            lambda: observed(hours).conditional("f", pm.Data("new", hours)),
        ):
            with pytest.raises(ValueError, match=r"32 bits.*floats"):
                refused()


def test_predictions_change_no_flag_of_pytensor(monkeypatch):
    with pm.Model(coords={"input": ["east", "north"]}) as model:
        gp = ICM(cov.Matern32(2, pm.Gamma("ell", 2, 2, dims="input")), 2, solver=Inducing(3))
        gp.marginal_likelihood("y", np.random.default_rng(0).random((30, 2)), np.eye(30, 2))
    point, modes, change = model.initial_point(), [], type(pytensor.config).change_flags
    before = {name: getattr(pytensor.config, name) for name in ("mode", "cxx", "optdb__max_use_ratio")}
    monkeypatch.setattr(
        type(pytensor.config), "change_flags", lambda c, **k: modes.append("mode" in k) or change(c, **k)
    )
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(4) as pool:
        means = list(pool.map(lambda _: gp.predict([[0.5, 0.5]], point)[0], range(12)))
    assert not any(modes) and {name: getattr(pytensor.config, name) for name in before} == before
    assert np.ptp(means, axis=0).max() == 0


def test_a_compiled_model_with_containers_is_freed():
    def compiled():
        model, gp = with_containers("dense")
        density = likelihood(model, "NUMBA")
        density(1.0)
        routines = [getattr(node.op, "routine", None) for node in density.maker.fgraph.apply_nodes]
        derived = [array for routine in routines if hasattr(routine, "memo") for array in routine.last[-1]]
        return [weakref.ref(part) for part in (model, gp._likelihood, *derived)]

    references = compiled()
    for _ in range(3):
        gc.collect()
    assert len(references) > 2 and all(reference() is None for reference in references)
