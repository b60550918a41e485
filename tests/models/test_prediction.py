"""`predict_posterior`: the mixture over draws, its parts, labels and chunks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.gp import cov
from scipy import stats

from pymc_mogp import ICM
from pymc_mogp.models import mixture, predict
from tests.problems import BY_NAME, trace
from tests.reference import assert_close


def draws(problem):
    return problem.theta + np.random.default_rng(0).normal(0, 0.3, (7, len(problem.theta)))


@pytest.mark.parametrize(
    ("name", "solver"), [("gaps", "kronecker"), ("products", "statespace"), ("scattered", "dense")]
)
def test_summaries_are_those_of_the_mixture_in_any_chunks(name, solver, monkeypatch):
    problem = BY_NAME[name]
    (model, gp), Xnew, theta = problem.model(solver), problem.data[3], draws(problem)
    before = set(model.named_vars)
    monkeypatch.setattr(predict, "_CELLS", 8)
    result = gp.predict_posterior(trace(theta=theta), Xnew, prob=0.8, progressbar=False)
    moments = [problem.reference(x).conditional(problem.rows(Xnew)) for x in theta]
    means, sds = np.array([m for m, _ in moments]), np.sqrt([c.diagonal() for _, c in moments])
    assert_close(result["mean"].values.ravel(), means.mean(axis=0))
    assert_close(result["sd"].values.ravel() ** 2, (means**2 + sds**2).mean(axis=0) - means.mean(axis=0) ** 2)
    for bound, level in [("lower", 0.1), ("upper", 0.9)]:
        np.testing.assert_allclose(stats.norm.cdf(result[bound].values.ravel(), means, sds).mean(axis=0), level)
    assert set(model.named_vars) == before


@pytest.mark.parametrize("solver", ["dense", "statespace"])
def test_the_parts_and_the_mean_sum_to_the_whole(solver):
    problem = BY_NAME["products"]
    gp, Xnew, theta = problem.model(solver)[1], problem.data[3], draws(problem)
    whole, *parts = (
        gp.predict_posterior(trace(theta=theta), Xnew, component=q, progressbar=False)["mean"].values
        for q in (None, 0, 1)
    )
    assert_close(sum(parts) + np.mean([problem.reference(x).mean(Xnew) for x in theta], axis=0), whole)


@pytest.mark.parametrize("labels", [["température", "$x_1$"], [10, 3], ["1", 2]])
def test_labels_are_kept(labels):
    with pm.Model():
        gp = ICM(cov.Matern32(1, pm.Gamma("ell", 2, 2)), labels, B=np.eye(2))
        gp.marginal_likelihood("y", np.arange(3), np.eye(3, 2), 0.1)
    result = gp.predict_posterior(trace(ell=[1.0]), [0.5], progressbar=False)
    assert result["mean"].dims == ("point", "output")
    assert result["output"].values.tolist() == labels


@pytest.mark.parametrize("seed", range(5))
def test_quantiles_of_awkward_mixtures(seed):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(5, 200)) * 10.0 ** rng.uniform(-3, 3, 200)
    sds, level = 10.0 ** rng.uniform(-2, 2, (5, 200)), rng.uniform(0.001, 0.999)
    reached = stats.norm.cdf(mixture.quantile(means, sds**2, level), means, sds).mean(axis=0)
    np.testing.assert_allclose(reached, level, atol=1e-7)


def test_threads_predict_alike_and_leave_the_default_mode_alone():
    problem, before = BY_NAME["gaps"], pytensor.config.mode
    gp, Xnew = problem.model("dense")[1], problem.data[3]
    with ThreadPoolExecutor(4) as pool:
        means = list(pool.map(lambda _: gp.predict(Xnew, {"theta": problem.theta})[0], range(40)))
    assert pytensor.config.mode == before
    assert_close(np.reshape(means, (40, -1)), [problem.reference().conditional(problem.rows(Xnew))[0]] * 40)
