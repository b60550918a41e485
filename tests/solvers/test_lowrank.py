"""What only the low-rank solver has: its latent map, its bases and its regression. `test_solvers` has the rest."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from pymc_mogp import ICM, Hilbert, Inducing
from pymc_mogp.solvers.lowrank.basis import Basis, Fourier, Sines
from pymc_mogp.solvers.lowrank.regression import SufficientStatistics, WeightPosterior, WeightPrior, log_evidence
from tests.reference import INTERPRETED, assert_close, assert_drawn_from, finite_differences, likelihood
from tests.solvers.lowrank_reference import BOTH, CASES, TOLERANCE, reference, request

pytestmark = pytest.mark.filterwarnings("ignore::pymc_mogp.ApproximationWarning")


def only(*names):
    chosen = [pytest.param(p, kind, id=f"{p.name}-{kind}") for p, kind in CASES if p.name in names]
    return pytest.mark.parametrize(("problem", "kind"), chosen)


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
    model, theta = BOTH[k].model(request(BOTH[k], kind))[0], BOTH[k].theta
    for ours, expected in zip(
        likelihood(model, mode, True)(theta), likelihood(model, gradient=True)(theta), strict=True
    ):
        assert_close(np.asarray(ours), expected, TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["hilbert", "inducing"])
def test_jax_differentiates_it_too(kind):
    jax = pytest.importorskip("jax")
    from pymc.sampling.jax import get_jaxified_graph

    model, theta = BOTH[-1].model(request(BOTH[-1], kind))[0], BOTH[-1].theta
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


@pytest.mark.parametrize("kind", ["dense", "hilbert", "inducing"])
@pytest.mark.parametrize("replaced", ["noise", "means"])
@pytest.mark.parametrize("container", [pm.Data, lambda name, x: pm.Deterministic(name, pt.constant(x))])
def test_a_known_value_that_do_makes_random(kind, replaced, container):
    problem = BOTH[4]
    X, y, yerr, _ = problem.data

    def model(do):
        with pm.Model() as model:
            q = pm.LogNormal("q", shape=3)
            given = {"noise": 0.3, "means": 0.1, replaced: container("s", np.full(3, 0.2)) if do else q}
            solver = kind if kind == "dense" else request(problem, kind)
            gp = ICM(pm.gp.cov.Matern32(1, 1.0), 3, B=np.eye(3), means=given["means"], solver=solver)
            gp.marginal_likelihood("y", X, y, given["noise"], yerr=yerr)
        return pm.do(model, {"s": q}) if do else model

    for ours, expected in zip(
        *(likelihood(model(do), gradient=True)(np.arange(-2.0, 1)) for do in (1, 0)), strict=True
    ):
        assert_close(ours, expected)
