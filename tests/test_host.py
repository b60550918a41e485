"""The GP among PyMC's and ArviZ's own tools."""

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytest
from pymc.gp import cov
from pymc.model.transform.optimization import freeze_dims_and_data

from pymc_mogp import ICM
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
    copy, gp_copy = cloudpickle.loads(cloudpickle.dumps((model, gp)))
    for other in (copy, model.copy()):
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
