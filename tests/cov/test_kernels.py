"""The extra kernels against their definitions, and the properties that every covariance must have."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from scipy import linalg, sparse, special, stats

from pymc_mogp import MultiOutputGP
from pymc_mogp.cov import Convolved, Derivatives, Graph, Matern72, Matern92, SpectralMixture

PLAIN = Mode("py", None)
stock = pm.gp.cov
EDGES = np.array([[0, 1, 0], [1, 0, 2.0], [0, 2.0, 0]])

# Three outputs over two input columns, each from 30 positive parameters.
KERNELS = {
    "convolved": lambda t: Convolved(3, t[:6].reshape((3, 2)) - 1, t[6:18].reshape((3, 2, 2)), t[18:20]),
    "spectral": lambda t: SpectralMixture(
        3, t[:6].reshape((3, 2)), t[6:18].reshape((3, 2, 2)) / 4, t[18:21], t[21:24], t[24:].reshape((3, 2))
    ),
    "derivatives": lambda t: Derivatives(
        t[0] * stock.Matern52(2, t[1:3]) + stock.ExpQuad(2, t[3]), [(0, 0), (1, 0), (1, 1)]
    ),
    "graph": lambda t: Graph(EDGES, t[0], t[1], input_dim=3),
}
every_kernel = pytest.mark.parametrize("make", KERNELS.values(), ids=KERNELS)


def value(tensor):
    return tensor.eval(mode=PLAIN)


def case(seed, n=12):
    """Parameters, and stacked rows among which different outputs share inputs."""
    rng = np.random.default_rng(seed)
    inputs = rng.integers(-16, 16, (n // 2, 2)) / 16
    return rng.uniform(0.5, 1.5, 30), np.column_stack([np.tile(inputs, (2, 1)), rng.integers(0, 3, n)])


@every_kernel
@pytest.mark.parametrize("seed", range(3))
def test_symmetric_positive_and_consistent(make, seed):
    theta, X = case(seed, 30)
    kernel = make(theta)
    K = value(kernel(X))
    assert kernel.num_outputs == 3
    np.testing.assert_allclose(K, K.T, atol=1e-12)
    assert np.linalg.eigvalsh(K).min() > -1e-12 * K.max()
    np.testing.assert_allclose(value(kernel(X, diag=True)), np.diag(K), atol=1e-12)
    np.testing.assert_allclose(value(kernel(X[:4], X[4:])), K[:4, 4:], atol=1e-12)
    np.testing.assert_allclose(value(kernel(X + np.array([1.7e9, 0, 0]))), K, atol=1e-12)
    if not isinstance(kernel, Graph):
        np.testing.assert_allclose(value(kernel.pairs(X, X[::-1])), np.diag(K[:, ::-1]), atol=1e-12)


@every_kernel
@pytest.mark.parametrize(
    "mode",
    [PLAIN, *(pytest.param(name, marks=pytest.mark.slow) for name in ["NUMBA", "CVM", "JAX"])],
    ids=["plain", "numba", "c", "jax"],
)
def test_value_and_gradient_on_each_back_end(make, mode):
    point, X = case(0)
    weights = np.random.default_rng(1).normal(size=(len(X), len(X)))
    theta = pt.vector(shape=(30,))
    total = (make(theta)(X) * weights).sum()
    plain = pytensor.function([theta], total, mode=PLAIN)
    result, gradient = pytensor.function([theta], [total, pt.grad(total, theta)], mode=mode)(point)
    np.testing.assert_allclose(result, plain(point), rtol=1e-10)
    numerical = [(plain(point + step) - plain(point - step)) / 2e-6 for step in 1e-6 * np.eye(30)]
    np.testing.assert_allclose(gradient, numerical, rtol=1e-6, atol=1e-6)


@every_kernel
@pytest.mark.parametrize("bad", [0.5, -1, 3, np.nan])
def test_bad_index_raises(make, bad):
    theta, X = case(0)
    kernel, data = make(theta), pytensor.shared(X.copy())
    X[5, -1] = bad
    with pytest.raises(ValueError, match=f"from 0 to 2, but row 5 holds {bad}"):
        kernel(X[:2], X)
    diagonal = kernel(data, diag=True)
    data.set_value(X)
    with pytest.raises(AssertionError, match="from 0 to 2"):
        value(diagonal)


@pytest.mark.filterwarnings("ignore:Skipping")
def test_bad_index_is_nan_where_jax_drops_the_assertion():
    X = pt.matrix()
    variance = pytensor.function([X], Convolved(2, [1.0, 2.0], 1.0)(X, diag=True), mode="JAX")
    np.testing.assert_allclose(variance([[0.0, 1.0], [0.0, 2.0]]), [4.0, np.nan])


@every_kernel
@pytest.mark.parametrize("ours", [False, True], ids=["Marginal", "MultiOutputGP"])
def test_marginal_likelihood_is_the_normal_density(make, ours):
    theta, X = case(2)
    y = np.sin(np.arange(len(X)))
    with pm.Model() as model:
        kernel = 2.0 * make(theta)
        gp = MultiOutputGP(kernel, 3, means=0.0) if ours else pm.gp.Marginal(cov_func=kernel)
        gp.marginal_likelihood("y", X, y, sigma=0.5, jitter=0.0)
    expected = stats.multivariate_normal(cov=value(kernel(X)) + 0.25 * np.eye(len(X))).logpdf(y)
    np.testing.assert_allclose(value(model.logp()), expected)


def test_parameters_may_be_sized_by_dims():
    with pm.Model(coords={"output": ["a", "b", "c"], "component": [0, 1]}):
        kernel = Convolved(2, pm.Flat("W", dims=("output", "component")), pm.Gamma("ls", 2, 1, dims="output"))
    assert (kernel.num_outputs, kernel.num_components) == (3, 2)


def test_active_dims_pick_the_columns():
    _, X = case(0)
    picked = Convolved(3, [1, 2, 3], [1, 2, 3], active_dims=[1, 2])
    np.testing.assert_allclose(value(picked(X)), value(Convolved(2, [1, 2, 3], [1, 2, 3])(X[:, 1:])))


def test_convolved_is_the_double_integral():
    W, ls, latent = np.array([[1.0, 0.4], [-2.0, 0.7]]), np.array([[0.2, 0.5], [0.6, 0.3]]), [0.3, 0.8]
    X = np.array([[0.0, 0], [0.4, 1], [-0.7, 1], [0.9, 0]])
    index, z = X[:, 1].astype(int), np.linspace(-6, 6, 601)
    expected = 0
    for q in range(2):
        blur = stats.norm.pdf(z, X[:, :1], ls[index, q, None])
        raw = blur @ np.exp(-0.5 * np.subtract.outer(z, z) ** 2 / latent[q] ** 2) @ blur.T
        scale = W[index, q] / np.sqrt(np.diag(raw))
        expected += raw * np.outer(scale, scale)
    np.testing.assert_allclose(value(Convolved(2, W, ls, latent)(X)), expected, atol=1e-10)


def test_convolved_without_smoothing_is_a_coregionalisation():
    _, X = case(0)
    W = np.array([1.0, -2.0, 0.5])
    expected = stock.ExpQuad(3, [0.5, 2.0], active_dims=[0, 1]) * stock.Coregion(3, B=np.outer(W, W), active_dims=[2])
    np.testing.assert_allclose(value(Convolved(3, W, 0, [[0.5, 2.0]])(X)), value(expected(X)), atol=1e-12)


def test_spectral_mixture_is_the_fourier_integral():
    rng = np.random.default_rng(0)
    W, frequency, ls, delay, phase = rng.uniform(0.5, 1.5, (5, 3, 2))
    X = np.column_stack([rng.normal(size=9), np.arange(9) % 3])
    index, omega = X[:, 1].astype(int), np.linspace(-20, 30, 5001)
    expected = 0
    for q in range(2):
        w, f, l, shift, angle = (part[index, q, None] for part in (W, frequency, ls, delay, phase))
        root = w * np.sqrt(stats.norm.pdf(omega, 2 * np.pi * f, 1 / l) * (omega[1] - omega[0]))
        root = root * np.exp(1j * (omega * (X[:, :1] - shift) + angle))
        expected += (root @ root.conj().T).real
    np.testing.assert_allclose(value(SpectralMixture(2, W, frequency, ls, delay, phase)(X)), expected, atol=1e-10)


@pytest.mark.parametrize("even", [True, False])
def test_periodogram_start_finds_frequencies_amplitudes_and_phases(even):
    rng = np.random.default_rng(0)
    t = np.arange(150) * 0.2 if even else rng.uniform(0, 30, 150)
    W, phase, frequency = (
        np.array([[2.0, 0.4], [300.0, 100.0]]),
        np.array([[0, 0], [1.0, -2.0]]),
        [0.31, 1.27],
    )
    Y = np.sqrt(2) * (W * np.cos(2 * np.pi * t[:, None, None] * frequency + phase + 0.3)).sum(axis=-1)
    Y += 5 + rng.normal(size=Y.shape) * [0.1, 10]
    Y[:20, 1] = np.nan
    start = SpectralMixture.start(t + 1.7e9, Y, 2)
    np.testing.assert_allclose(start["frequency"], [frequency] * 2, atol=0.005)
    np.testing.assert_allclose(start["W"], W, rtol=0.1)
    np.testing.assert_allclose(start["phase"], phase, atol=0.1)
    X = np.column_stack([np.tile(t, 2), np.repeat([0, 1], 150)])
    for name, stacked in SpectralMixture.start(X[::-1], Y.T.reshape(-1, 1)[::-1], 2).items():
        np.testing.assert_allclose(stacked, start[name], rtol=1e-4, atol=1e-4)
    assert SpectralMixture(2, **start).num_components == 2


@pytest.mark.parametrize("seed", range(3))
def test_periodogram_start_keeps_a_broad_peak_together(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.uniform(0, 40, 400), np.arange(400) % 2])
    K = value(SpectralMixture(2, [[1, 0.8], [1, 0.8]], [[0.4, 1.3]], 5.0)(X)) + 0.01 * np.eye(400)
    start = SpectralMixture.start(X, np.linalg.cholesky(K) @ rng.normal(size=400), 2)
    np.testing.assert_allclose(np.sort(start["frequency"][0]), [0.4, 1.3], atol=0.06)
    assert (start["ls"] > 2).all() and (start["ls"] < 20).all()


def bessel_matern(r, nu):
    z = np.sqrt(2 * nu) * r
    return 2 ** (1 - nu) / special.gamma(nu) * z**nu * special.kv(nu, z)


@pytest.mark.parametrize(("kind", "nu"), [(Matern72, 3.5), (Matern92, 4.5)])
def test_matern_is_the_bessel_formula_and_its_spectrum_transforms_back(kind, nu):
    lags = np.array([[0.25, 0.5], [1.0, -2.0], [3.0, 0.0]])
    expected = bessel_matern(np.linalg.norm(lags / [0.7, 2.0], axis=1), nu)
    kernel = kind(2, [0.7, 2.0])
    np.testing.assert_allclose(value(kernel(lags + 1.7e9, np.full((1, 2), 1.7e9)))[:, 0], expected, rtol=1e-9)
    axis = np.arange(-40, 40, 0.2)
    omega = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    transform = np.cos(lags @ omega.T) @ value(kernel.power_spectral_density(omega)) * (0.2 / 2 / np.pi) ** 2
    np.testing.assert_allclose(transform, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "orders"),
    [
        (stock.ExpQuad(2, [0.7, 1.3]), [(0, 0), (1, 0), (0, 1), (1, 1), (2, 1)]),
        (stock.Matern32(2, 1), [(0, 0), (1, 0), (0, 1)]),
        (stock.Matern52(2, [0.7, 1.3]), [(0, 0), (0, 1), (1, 1), (0, 2)]),
        (Matern72(1, 0.8), [0, 1, 2, 3]),
        (Matern92(2, 2), [(0, 0), (1, 0), (2, 0), (2, 1), (2, 2)]),
        (
            3 * (stock.Matern52(2, 1.1) + 0.5 * stock.ExpQuad(2, 0.6, active_dims=[1])) + 2,
            [(0, 0), (1, 0), (0, 1)],
        ),
        (
            stock.Matern32(2, 1, active_dims=[0]) * stock.Matern32(2, 2, active_dims=[1]),
            [(0, 0), (1, 0), (1, 1)],
        ),
        (stock.Exponential(2, 1, active_dims=[0]) * Matern72(2, 2, active_dims=[1]), [(0, 0), (0, 1)]),
    ],
)
def test_each_derivative_is_the_slope_of_the_one_before(kernel, orders):
    joint = Derivatives(kernel, orders)
    table = np.array(joint.orders)
    p, d = table.shape
    x, other = np.random.default_rng(0).normal(size=(2, 4, d))
    rows, right = pt.matrix(), np.column_stack([np.tile(other, (p, 1)), np.repeat(range(p), 4)])
    cross = pytensor.function([rows], joint(rows, right), mode=PLAIN)

    def at(points, output):
        return cross(np.column_stack([points, np.full(4, output)]))

    np.testing.assert_allclose(at(x, 0)[:, :4], value(kernel(x, other)), rtol=1e-6)
    for i in range(1, p):
        lower = next(j for j in range(p) if np.abs(table[i] - table[j]).sum() == 1)
        step = 1e-5 * (table[i] - table[lower])
        slope = (at(x + step, lower) - at(x - step, lower)) / 2e-5
        np.testing.assert_allclose(at(x, i), slope, rtol=1e-5, atol=1e-6)
        # Zero distance is the limit of small ones.
        for gap in (1e-11, 1e-200):
            np.testing.assert_allclose(at(other + gap, i), at(other, i), rtol=1e-7, atol=1e-7)


def test_derivative_variances_are_the_spectral_moments():
    X = np.column_stack([np.zeros(5), np.arange(5)])
    moments = np.cumprod([1.0] + [(2 * k - 1) * 9 / (9 - 2 * k) / 0.5**2 for k in range(1, 5)])
    np.testing.assert_allclose(value(Derivatives(Matern92(1, 0.5), range(5))(X, diag=True)), moments, rtol=1e-13)


@pytest.mark.parametrize("nu", [0.7, 2, np.inf])
@pytest.mark.parametrize("wrap", [np.array, sparse.csr_array])
def test_graph_is_a_power_of_the_laplacian(nu, wrap):
    edges = linalg.block_diag(EDGES, [[0.0]])
    L = np.diag(edges.sum(axis=1)) - edges
    if np.isinf(nu):
        expected = linalg.expm(-(1.5**2) * L / 2)
    else:
        expected = linalg.fractional_matrix_power(2 * nu / 1.5**2 * np.eye(4) + L, -nu)
    B = value(Graph(wrap(edges + np.eye(4)), nu, 1.5)(np.column_stack([np.zeros(4), np.arange(4)])))
    np.testing.assert_allclose(B, expected / np.diag(expected).mean(), atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Convolved(1, [1, 1], 1), "counts the index too"),
        (lambda: Convolved(2, 1.0, 1), "`W` must have shape"),
        (lambda: Convolved(2, np.ones((3, 2)), [1, 2]), r"`ls` has shape \(2,\)"),
        (lambda: Convolved(2, [1, 1], [1, 0]), "`ls` must be positive when"),
        (lambda: Convolved(2, [1, np.nan], 1), "`W` must be finite"),
        (lambda: Convolved(2, [1, 1], 1)(np.zeros((4, 3))), "stacked inputs of 2 columns"),
        (lambda: SpectralMixture(2, [1, 1], 1, -1), "`ls` must be positive, but holds -1"),
        (lambda: SpectralMixture.start(np.zeros((9, 3)), np.zeros(9), 1), "one input column"),
        (lambda: SpectralMixture.start(np.arange(3), np.ones((3, 2)), 1), "Output 0 is observed at 3"),
        (lambda: SpectralMixture.start(np.arange(9), np.arange(9), 1, 1e9), "`max_frequency` is"),
        (lambda: Derivatives(stock.Matern32(1, 1), [0, 2]), "Matern32 has derivatives up to order 1"),
        (lambda: Derivatives(stock.ExpQuad(2, 1) + stock.Matern52(2, 1), [(2, 1)]), "up to order 2"),
        (lambda: Derivatives(stock.Cosine(1, 1), [0]), "cannot differentiate Cosine"),
        (lambda: Derivatives(stock.ExpQuad(1, 1) * np.eye(2), [0]), "by scalars"),
        (lambda: Derivatives(stock.ExpQuad(2, 1), [0, 1]), "cover 1 input column"),
        (lambda: Derivatives(stock.ExpQuad(1, 1), [0, -1]), "non-negative integer"),
        (lambda: Graph(np.triu(EDGES), 1, 1), r"symmetric, but \[0, 1\]"),
        (lambda: Graph(-EDGES, 1, 1), "non-negative"),
        (lambda: Graph(EDGES[:2], 1, 1), "square"),
        (lambda: Graph(EDGES, 0, 1), "`nu` must be positive"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
