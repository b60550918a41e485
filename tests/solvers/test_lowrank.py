"""The low-rank solver answers as a dense GP with the approximate kernel does."""

import functools
import math

import numpy as np
import pymc as pm
import pytensor
import pytest

from pymc_mogp import ICM, Hilbert, Inducing
from pymc_mogp.solvers.lowrank.basis import Basis, Fourier, Sines
from pymc_mogp.solvers.lowrank.regression import SufficientStatistics, WeightPosterior, WeightPrior, log_evidence
from tests.problems import Problem, trace
from tests.reference import INTERPRETED, POLYNOMIALS, DenseGP, assert_close, finite_differences, kernel, likelihood
from tests.test_solvers import assert_drawn_from

pytestmark = pytest.mark.filterwarnings("ignore::pymc_mogp.ApproximationWarning")

LOW, HIGH = -8.0, 13.0
SINES = {1: 30, 2: 7}
BOTH = [
    Problem("complete", ""),
    Problem("gaps", "", layout="gaps"),
    Problem("ragged", "", ("Matern52", "ExpQuad"), shared_B=False, layout="ragged"),
    Problem("unseen output", "", layout="unseen output"),
    Problem("error bars", "", layout="repeats and gaps", noise="yerr"),
    Problem("plane", "", ("Matern12", "ExpQuad"), p=2, d=2, layout="repeats"),
    Problem("learned period", "", ("Matern32", "Exponential*Cosine"), p=2, shared_B=False),
    Problem("levels", "", levels=True),
    Problem("trend", "", ("Matern32", "Polynomial"), p=2, shared_B=False, layout="gaps", levels=True),
    Problem("trend and error bars", "", ("Linear", "ExpQuad"), shared_B=False, layout="ragged", noise="yerr"),
]
DELAYED = [Problem("delays", "", layout="gaps", delayed=True), Problem("delays, levels", "", delayed=True, levels=True)]
CASES = [(p, kind) for p in BOTH for kind in ("hilbert", "inducing")] + [(p, "inducing") for p in DELAYED]
cases = pytest.mark.parametrize(("problem", "kind"), CASES, ids=[f"{p.name}-{kind}" for p, kind in CASES])


def only(*names):
    chosen = [pytest.param(p, kind, id=f"{p.name}-{kind}") for p, kind in CASES if p.name in names]
    return pytest.mark.parametrize(("problem", "kind"), chosen)


def spectral_density(name, ls, omega):
    d, squared = len(ls), ((omega * ls) ** 2).sum(axis=-1)
    if name == "ExpQuad":
        return (2 * np.pi) ** (d / 2) * ls.prod() * np.exp(-squared / 2)
    if name == "Exponential":
        return spectral_density("Matern12", 2 * ls, omega)
    nu = int(name[-2]) / 2
    constant = (4 * np.pi) ** (d / 2) * math.gamma(nu + d / 2) * (2 * nu) ** nu / math.gamma(nu)
    return constant * ls.prod() * (2 * nu + squared) ** -(nu + d / 2)


def truncated(name, ls):
    """The kernel's sum over the sines on the box."""
    if name in ("Cosine", *POLYNOMIALS):
        return kernel(name, ls)
    omega = (np.array(list(np.ndindex(*[SINES[len(ls)]] * len(ls)))) + 1) * np.pi / (HIGH - LOW)

    def sines(X):
        return (np.sin((X[:, None] - LOW) * omega) * np.sqrt(2 / (HIGH - LOW))).prod(axis=-1)

    return lambda A, B: sines(A) * spectral_density(name, ls, omega) @ sines(B).T


def inducing_inputs(problem):
    return np.random.default_rng(0).permuted(np.tile(np.linspace(0.2, 4.8, 5), (problem.d, 1)), axis=1).T


class Titsias:
    """The collapsed bound and its predictions, from dense matrices. Each group has its own inducing values."""

    def __init__(self, problem, theta):
        self.exact = exact = problem.reference(theta)
        Z = inducing_inputs(problem)
        self.Z = np.column_stack([np.repeat(Z, problem.p, axis=0), np.tile(np.arange(problem.p), len(Z))])
        self.groups = [exact.terms] if problem.shared_B else [[term] for term in exact.terms]
        self.linear = [term for term, name in zip(exact.terms, problem.kernels, strict=True) if name in POLYNOMIALS]
        self.X, self.residual, self.mean = exact.X, exact.residual, exact.mean
        self.C = self.through(self.X, self.X) + exact.noise

    def through(self, A, B, left=None):
        K = self.exact.covariance
        total = K(A, B) - K(A, B, self.exact.terms) if left is None else 0  # the levels
        for group in self.groups:
            if left is None or any(term is left for term in group):
                own = group if left is None else [left]
                if any(group[0] is term for term in self.linear):
                    total += K(A, B, own)
                    continue
                total += K(A, self.Z, own) @ np.linalg.solve(K(self.Z, self.Z, group), K(self.Z, B, group))
        return total

    def logp(self):
        fit = self.residual @ np.linalg.solve(self.C, self.residual) + np.linalg.slogdet(2 * np.pi * self.C)[1]
        return -(fit + np.sum((self.exact.C - self.C).diagonal() / self.exact.noise.diagonal())) / 2

    def conditional(self, Xnew, component=None):
        term = None if component is None else self.exact.terms[component]
        cross, prior = self.through(Xnew, self.X, term), self.exact.covariance(Xnew, Xnew, term and [term])
        mean = cross @ np.linalg.solve(self.C, self.residual) + (self.mean(Xnew) if term is None else 0)
        return mean, prior - cross @ np.linalg.solve(self.C, cross.T)

    def leave_out(self, block):
        C = self.C.copy()
        C[np.ix_(block, block)] = self.exact.C[np.ix_(block, block)]
        refit = DenseGP([(np.zeros((9, 9)), kernel("ExpQuad", 1))], self.X, self.residual, C, np.zeros(9))
        return refit.leave_out(block)


def reference(problem, kind, theta=None):
    theta = problem.theta if theta is None else theta
    if kind == "inducing":
        return Titsias(problem, theta)
    exact, products = problem.reference(theta), problem.parameters(theta, np)[0]

    def product_of(factors):
        return lambda A, B: np.prod([truncated(*factor)(A, B) for factor in factors], axis=0)

    terms = [(B, product_of(factors)) for (B, _), factors in zip(exact.terms, products, strict=True)]
    return DenseGP(terms, exact.X, exact.y, exact.noise, exact.means, levels=exact.levels)


def request(problem, kind):
    if kind == "inducing":
        return Inducing(inducing_inputs(problem))
    return Hilbert(SINES[problem.d], box=[(LOW, HIGH)] * problem.d)


@functools.cache
def built(problem, kind):
    return problem.model(request(problem, kind))


TOLERANCE = 1e-6  # PyMC's Matérn densities have float32 constants


@cases
def test_log_density_and_gradient(problem, kind):
    model, gp = built(problem, kind)
    value, gradient = likelihood(model, gradient=True)(problem.theta)
    assert gp.solver == "lowrank"
    assert_close(value, reference(problem, kind).logp(), TOLERANCE)
    expected = finite_differences(lambda x: reference(problem, kind, x).logp(), problem.theta, 1e-4)
    assert_close(gradient, expected, TOLERANCE)


@cases
def test_conditional_moments(problem, kind):
    gp, Xnew, point = built(problem, kind)[1], problem.data[3], {"theta": problem.theta}
    for component in (None, len(problem.kernels) - 1):
        mean, covariance = reference(problem, kind).conditional(problem.rows(Xnew), component)
        ours = gp.predict(Xnew, point, component=component)
        assert_close(ours[0].ravel(), mean, TOLERANCE)
        assert_close(ours[1], covariance, TOLERANCE)
        variances = gp.predict(Xnew, point, diag=True, component=component)[1]
        assert_close(variances.ravel(), covariance.diagonal(), TOLERANCE)


@cases
def test_leave_out(problem, kind):
    gp, expected = built(problem, kind)[1], reference(problem, kind)
    inputs = [tuple(row[:-1]) for row in expected.X]
    blocks = {
        "cell": [[i] for i in range(len(inputs))],
        "input": [[i for i, x in enumerate(inputs) if x == wanted] for wanted in dict.fromkeys(inputs)],
    }
    for unit, members in blocks.items():
        found = gp.compute_log_likelihood(trace(theta=[problem.theta]), unit, progressbar=False)["log_likelihood"]["y"]
        assert_close(found.values[0, 0], [expected.leave_out(block) for block in members], TOLERANCE)


@pytest.mark.slow
@only("ragged", "plane", "delays", "trend", "delays, levels")
def test_prior_and_conditional_draws(problem, kind):
    (model, gp), Xnew, last = problem.model(request(problem, kind)), problem.data[3], len(problem.kernels) - 1
    with model:
        gp.conditional("part", Xnew, component=last)
        gp.conditional("noisy", Xnew, pred_noise=True)
    fixed, expected = pm.do(model, {"theta": problem.theta}), reference(problem, kind)
    y, part, noisy = pm.draw([fixed["y"], fixed["part"], fixed["noisy"]], 300, random_seed=2, mode=INTERPRETED)
    C = expected.C.copy()
    np.fill_diagonal(C, getattr(expected, "exact", expected).C.diagonal())
    assert_drawn_from(y.reshape(300, -1)[:, ~np.isnan(problem.data[1].ravel())], expected.mean(expected.X), C)
    assert_drawn_from(part, *expected.conditional(problem.rows(Xnew), last))
    mean, covariance = expected.conditional(problem.rows(Xnew))
    assert_drawn_from(noisy, mean, covariance + problem.noise_matrix(Xnew, problem.theta))


@only("ragged", "plane", "delays")
def test_prior_is_a_linear_map_with_the_approximate_covariance(problem, kind):
    X, Xnew = problem.data[0], problem.data[3]
    with pm.Model() as model:
        gp = problem.gp(request(problem, kind))[0]
        f = gp.prior("f", X, shape=np.shape(problem.data[1]), jitter=1e-10)
    values = pytensor.function([model["theta"], model["f_rotated_"]], f.ravel(), mode=INTERPRETED)
    z, expected, rows = model.initial_point()["f_rotated_"], reference(problem, kind), problem.rows(X)
    centre = values(problem.theta, z)
    root = np.array([values(problem.theta, unit.reshape(z.shape)) - centre for unit in np.eye(z.size)])
    assert_close(centre, expected.mean(rows))
    assert_close(
        root.T @ root, getattr(expected, "through", getattr(expected, "covariance", None))(rows, rows), TOLERANCE
    )
    z = np.random.default_rng(0).normal(size=z.shape)
    mean = gp.predict(np.vstack([X, Xnew]), {"theta": problem.theta, "f_rotated_": z}, diag=True)[0]
    assert_close(mean[: len(X)].ravel(), values(problem.theta, z), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NUMBA", "CVM", "JAX"])
@pytest.mark.parametrize(("kind", "k"), [("hilbert", 1), ("hilbert", 4), ("inducing", 1)])
def test_back_ends(kind, k, mode):
    if mode == "JAX":
        pytest.importorskip("jax")
    model, theta = built(BOTH[k], kind)[0], BOTH[k].theta
    for ours, expected in zip(
        likelihood(model, mode, True)(theta), likelihood(model, gradient=True)(theta), strict=True
    ):
        assert_close(np.asarray(ours), expected, TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["hilbert", "inducing"])
def test_jax_differentiates_it_too(kind):
    jax = pytest.importorskip("jax")
    from pymc.sampling.jax import get_jaxified_graph

    model, theta = built(BOTH[-1], kind)[0], BOTH[-1].theta
    logp = get_jaxified_graph(model.value_vars, [model.logp(model.observed_RVs)])
    assert_close(jax.grad(lambda x: logp(x)[0])(theta), likelihood(model, gradient=True)(theta)[1], TOLERANCE)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("solver", [Hilbert(80, 3), Inducing(40)], ids=repr)
def test_a_singular_B_has_the_exact_gradient(solver, gaps):
    rng = np.random.default_rng(3)
    x, y = rng.uniform(0, 5, 40), rng.normal(size=(40, 3))
    y[:5, 0] = np.nan if gaps else 0.0
    found = []
    for choice in (solver, "dense"):
        with pm.Model() as model:
            W, ls = pm.Normal("W", shape=3), pm.Normal("ls")
            gp = ICM(pm.gp.cov.ExpQuad(1, ls), 3, W=W, kappa=np.zeros(3), solver=choice)
            gp.marginal_likelihood("y", x, y, 0.5)
        found.append(np.hstack(likelihood(model, gradient=True)(np.array([0.3, -1.0, 2.0]), 0.8)))
    assert_close(*found, 1e-7)


@pytest.mark.parametrize("solver", [Hilbert(20, 3), Inducing(10)], ids=repr)
def test_impossible_parameters_have_no_density(solver):
    x = np.linspace(0, 5, 30)
    with pm.Model() as model:
        scale, variance = pm.Normal("scale"), pm.Normal("variance")
        gp = ICM(scale * pm.gp.cov.ExpQuad(1, 1.0), 2, B=np.eye(2), solver=solver)
        gp.marginal_likelihood("y", x, np.column_stack([np.sin(x), np.cos(x)]), pm.math.sqrt(variance))
    logp = likelihood(model)
    assert np.isfinite(logp(1.0, 1.0))
    assert [logp(*point) for point in [(-1.0, 1.0), (np.nan, 1.0), (np.inf, 1.0), (1.0, 0.0), (1.0, -1.0)]] == [
        -np.inf
    ] * 5


@pytest.mark.parametrize("seed", range(3))
def test_the_numpy_regression_matches_the_dense_formulas(seed):
    rng = np.random.default_rng(seed)
    Phi, Y, start = rng.normal(size=(20, 6)), rng.normal(size=(20, 1 + 2 * seed)), rng.normal(size=7)
    start[2] = -800  # underflows

    def covariance(x):
        return Phi * np.exp(x[:6]) @ Phi.T + np.exp(x[6]) * np.eye(20)

    def logp(x):
        C = covariance(x)
        return -(np.sum(Y * np.linalg.solve(C, Y)) + Y.shape[1] * np.linalg.slogdet(2 * np.pi * C)[1]) / 2

    spectrum, noise = np.exp(start[:6]), np.exp(start[6])
    arguments = SufficientStatistics.of(Phi, Y), WeightPrior.of(spectrum), noise
    found, posterior = log_evidence(*arguments), WeightPosterior(*arguments)
    assert_close(found.value, logp(start))
    assert_close(np.append(found.spectra * spectrum, found.variances * noise), finite_differences(logp, start))
    gain = spectrum[:, None] * np.linalg.solve(covariance(start), Phi).T
    assert_close(posterior.mean()[:, 0], (gain @ Y).T)
    assert_close(posterior.covariance(), np.diag(spectrum) - gain @ Phi * spectrum)
    assert_drawn_from([posterior.draw(rng)[-1, 0] for _ in range(500)], gain @ Y[:, -1], posterior.covariance())


def test_a_basis_is_orthonormal_and_has_derivatives():
    basis = Basis([Sines(0, -1.0, 2.0, 4), Fourier(1, 5.0, 2)])
    middles = (np.arange(40) + 0.5) / 40
    grid = np.array([(3 * a - 1, 5 * b) for a in middles for b in middles])
    assert_close(basis.features(grid).T @ basis.features(grid) * 15 / 1600, np.eye(20))
    x = np.array([0.3, 1.1])
    slopes = [basis.features(x[None], orders)[0] for orders in [(2, 1), (1, 2)]]
    assert_close(slopes, finite_differences(lambda x: basis.features(x[None], (1, 1))[0], x))
    assert_close(basis.features(grid, (2, 2)), basis.features(grid) * basis.frequencies.prod(axis=1) ** 2)
