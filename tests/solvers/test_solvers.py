"""Every solver, exact or approximate, answers as its dense reference does."""

import dataclasses
import functools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_mogp.backends.evaluate import Evaluator, Hyperparameters
from tests.problems import PROBLEMS, Problem, trace
from tests.reference import INTERPRETED, assert_close, assert_drawn_from, finite_differences, likelihood
from tests.solvers import lowrank_reference as lowrank

pytestmark = pytest.mark.filterwarnings("ignore::pymc_mogp.ApproximationWarning")


@dataclasses.dataclass(frozen=True)
class Case:
    """A problem, and the name of an exact solver or of an approximation."""

    problem: Problem
    kind: str

    @property
    def exact(self):
        return self.kind not in ("hilbert", "inducing")

    def tolerance(self, exact=1e-8):
        return exact if self.exact else lowrank.TOLERANCE

    @property
    def request(self):
        return self.kind if self.exact else lowrank.request(self.problem, self.kind)

    def model(self):
        return self.problem.model(self.request)

    @functools.cached_property
    def built(self):
        return self.model()

    def reference(self, theta=None):
        return self.problem.reference(theta) if self.exact else lowrank.reference(self.problem, self.kind, theta)

    def __str__(self):
        return f"{self.problem.name}-{self.kind}"


CASES = [Case(p, solver) for p in PROBLEMS for solver in p.solvers.split()] + [Case(*pair) for pair in lowrank.CASES]
cases = pytest.mark.parametrize("case", CASES, ids=str)
drawn = pytest.mark.parametrize(
    "case", [pytest.param(case, marks=() if case.exact else pytest.mark.slow) for case in CASES], ids=str
)


@cases
def test_log_density_and_gradient(case):
    problem, (model, gp) = case.problem, case.built
    value, gradient = likelihood(model, gradient=True)(problem.theta)
    assert gp.solver == (case.kind if case.exact else "lowrank")
    assert_close(value, case.reference().logp(), case.tolerance(1e-11))
    step = 1e-4 if not case.exact or problem.delayed or "Cosine" in str(problem.kernels) else 1e-3
    expected = finite_differences(lambda x: case.reference(x).logp(), problem.theta, step)
    assert_close(gradient, expected, case.tolerance())


@pytest.mark.parametrize("case", [case for case in CASES if not case.problem.levels], ids=str)
def test_a_compiled_density_follows_the_data(case):
    problem = case.problem
    data = {name: array for name, array in zip(["X", "Y", "E"], problem.data, strict=False) if array is not None}
    with pm.Model() as model:
        gp, sd, noise_cov = problem.gp(case.request)
        X, y, *yerr = (pm.Data(name, np.nan_to_num(array[:1:-1], nan=0.3)) for name, array in data.items())
        gp.marginal_likelihood("y", X, y, sd, noise_cov=noise_cov, yerr=next(iter(yerr), None))
    function = likelihood(model, gradient=True)
    function(problem.theta)
    pm.set_data(data, model)
    value, gradient = function(problem.theta)
    assert_close(value, case.reference().logp(), case.tolerance(1e-10))
    assert_close(gradient, likelihood(case.built[0], gradient=True)(problem.theta)[1])


@cases
def test_evaluate_takes_arrays_and_differentiates_the_residual(case):
    model, gp = case.built
    solver, hyper = gp._solver, Hyperparameters(Evaluator([model["theta"]]), [case.problem.theta])
    values, indices, order = solver.parameters()
    order = slice(None) if order is None else hyper.value(order)
    residual, noise = (hyper.value(graph)[order] for graph in solver.residuals)
    rest = [hyper.value(pt.as_tensor(x)) for x in (*values, *indices)]
    logp, dresidual, *others = solver.evaluate(residual, noise, *rest)
    assert_close(logp, case.reference().logp(), case.tolerance(1e-11))
    assert_close(dresidual, finite_differences(lambda r: solver.evaluate(r, noise, *rest)[0], residual, 1e-3), 1e-7)
    assert [x.shape for x in others] == [x.shape for x in (noise, *rest[: len(values)])]


@cases
def test_conditional_moments(case):
    problem, gp, tolerance = case.problem, case.built[1], case.tolerance()
    Xnew, point = problem.data[3], {"theta": problem.theta}
    for component in (None, len(problem.kernels) - 1):
        mean, covariance = case.reference().conditional(problem.rows(Xnew), component)
        ours = gp.predict(Xnew, point, component=component)
        assert_close(ours[0].ravel(), mean, tolerance)
        assert_close(ours[1], covariance, tolerance)
        variances = gp.predict(Xnew, point, diag=True, component=component)[1]
        assert_close(variances.ravel(), covariance.diagonal(), tolerance)
    noisy, noise = gp.predict(Xnew, point, pred_noise=True)[1], problem.noise_matrix(Xnew, problem.theta)
    assert_close(noisy - gp.predict(Xnew, point)[1], noise)
    assert_close(gp.predict(Xnew, point, diag=True, pred_noise=True)[1].ravel(), noisy.diagonal())


@cases
def test_other_data(case):
    """A GP that was given other inputs and values first, with the same levels and spreads, and then these."""
    problem, (X, y, yerr, Xnew) = case.problem, case.problem.data
    moved = X.copy()
    moved[:, : problem.d] = 0.9 * X[::-1, : problem.d]
    with pm.Model() as model:
        gp, sd, noise_cov = problem.gp(case.request)
        gp.marginal_likelihood("y", moved, y, sd, noise_cov=noise_cov, yerr=yerr)
    point, names = {"theta": problem.theta}, list(model.named_vars)
    before = gp.predict(Xnew, point)[0]
    mean, covariance = gp.with_data(X, y, yerr).predict(Xnew, point)
    expected = case.reference().conditional(problem.rows(Xnew))
    assert_close(mean.ravel(), expected[0], case.tolerance())
    assert_close(covariance, expected[1], case.tolerance())
    assert list(model.named_vars) == names and np.array_equal(gp.predict(Xnew, point)[0], before)
    assert np.abs(before - mean).max() > 1e-3


@cases
def test_leave_out(case):
    gp, reference = case.built[1], case.reference()
    inputs = [tuple(row[:-1]) for row in reference.X]
    blocks = {
        "cell": [[i] for i in range(len(inputs))],
        "input": [[i for i, x in enumerate(inputs) if x == wanted] for wanted in dict.fromkeys(inputs)],
    }
    for kind, members in blocks.items():
        found = gp.compute_log_likelihood(trace(theta=[case.problem.theta]), kind, progressbar=False)["log_likelihood"]
        assert_close(found["y"].values[0, 0], [reference.leave_out(block) for block in members], case.tolerance())


@drawn
def test_prior_draws(case):
    problem, reference = case.problem, case.reference()
    fixed = pm.do(case.built[0], {"theta": problem.theta})
    draws = pm.draw(fixed["y"], 600, random_seed=1, mode=INTERPRETED)
    seen, C = ~np.isnan(problem.data[1].ravel()), reference.C.copy()
    np.fill_diagonal(C, getattr(reference, "exact", reference).C.diagonal())  # inducing points keep the variances
    assert_drawn_from(draws.reshape(600, -1)[:, seen], reference.mean(reference.X), C)


@drawn
def test_conditional_draws(case):
    problem, (model, gp) = case.problem, case.model()
    Xnew, last = problem.data[3], len(problem.kernels) - 1
    with model:
        gp.conditional("part", Xnew, component=last)
        gp.conditional("noisy", Xnew, pred_noise=True)
    fixed = pm.do(model, {"theta": problem.theta})
    part, noisy = pm.draw([fixed["part"], fixed["noisy"]], 400, random_seed=2, mode=INTERPRETED)
    assert_drawn_from(part, *case.reference().conditional(problem.rows(Xnew), last))
    mean, covariance = case.reference().conditional(problem.rows(Xnew))
    assert_drawn_from(noisy, mean, covariance + problem.noise_matrix(Xnew, problem.theta))
