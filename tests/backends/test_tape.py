"""Tapes against PyTensor's own values, and against finite differences."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.backends.tape.record import record
from tests.problems import BY_NAME
from tests.reference import assert_close, finite_differences, likelihood

UNARY = [
    *(pt.exp, pt.expm1, pt.sin, pt.cos, pt.sinh, pt.tanh, pt.sigmoid, pt.softplus, pt.square, pt.neg, abs),
    *(lambda a, f=f: f(1.5 + pt.sin(a)) for f in (pt.log, pt.log1p, pt.sqrt, pt.reciprocal)),
    lambda a: pt.log1mexp(-1 - a**2),
    lambda a: pt.clip(a, -0.3, 0.4),
    lambda a: a.T,
    lambda a: a[::-1, [2, 0, 0]],
    lambda a: pt.cumsum(a, axis=0),
    lambda a: a - a.max(axis=1, keepdims=True),
    lambda a: a * a.prod(axis=0) + a.mean(),
    lambda a: pt.diag(pt.diag(a)),
    lambda a: pt.switch(a > 0, pt.sqrt(a), 0.1),
]
BINARY = [
    *(pt.add, pt.sub, pt.mul, pt.dot, pt.maximum, pt.minimum),
    lambda a, b: a / (2 + pt.cos(b)),
    lambda a, b: (2 + pt.cos(a)) ** b,
    lambda a, b: pt.switch((a <= b) | pt.isnan(a), a[0], b[:, 0, None]),
    lambda a, b: pt.concatenate([a[:1], b[1:]]),
    lambda a, b: a[1].set(b[2]),
]


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs(seed):
    rng, x, y = np.random.default_rng(seed), pt.matrix(shape=(3, 3)), pt.vector(shape=(3,))
    made = [x, pt.outer(y, y + 1), pt.constant(rng.normal(size=(3, 3)))]
    for k in range(4):  # each operation has its turn
        other = made[rng.integers(len(made))]
        made.append(
            pt.tanh(BINARY[(seed + k) % len(BINARY)](UNARY[(seed + 7 * k) % len(UNARY)](made[-2]), other + 0.01))
        )
    outputs = [sum(part * rng.normal(size=(3, 3)) for part in made).sum(), made[-1]]
    tape, plain, at = record({x: (3, 3), y: (3,)}, outputs), Interpreted([x, y], outputs), rng.normal(0, 0.5, 12)

    def expected(flat):
        return plain(flat[:9].reshape(3, 3), flat[9:])

    value, gradient = tape.with_gradient(at)
    assert_close(value, expected(at)[0])
    assert_close(tape(at)[1], expected(at)[1])
    assert_close(gradient, finite_differences(lambda flat: expected(flat)[0], at), 1e-6)


@pytest.mark.parametrize(
    ("name", "solver", "native"),
    [("scattered", "dense", True), ("covariate", "statespace", True), ("gaps", "kronecker", False)],
)
def test_routines_are_called_from_any_number_of_threads(name, solver, native):
    problem = BY_NAME[name]
    model, _ = problem.model(solver)
    tape = record({model.value_vars[0]: problem.theta.shape}, [model.logp(model.observed_RVs)])
    points = [problem.theta * (1 + k / 50) for k in range(20)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(tape.with_gradient, points))
    function = likelihood(model, gradient=True)
    assert tape.is_native == native
    for theta, (value, gradient) in zip(points, found, strict=True):
        assert_close(value, problem.reference(theta).logp())
        assert_close(gradient, function(theta)[1])
    assert not np.isfinite(tape.with_gradient(problem.theta * np.nan)[0])


def test_a_parameter_out_of_range_has_no_density():
    sd = pt.scalar()
    tape = record({sd: ()}, [pm.logp(pm.Normal.dist(0, sd), 1.0)])
    assert_close(tape(np.array([2.0]))[0], -1 / 8 - np.log(8 * np.pi) / 2)
    assert tape(np.array([-2.0]))[0] == -np.inf


@pytest.mark.parametrize(
    "make",
    [
        pt.gammaln,
        pt.sort,
        pt.floor,
        lambda x: x[x.argmax()],
        lambda x: (x > 0) + (x > 1),
        lambda x: pt.exp(x[0] * np.arange(2e6)),
    ],
)
def test_other_ops_and_large_graphs_have_no_tape(make):
    x = pt.vector()
    assert record({x: (3,)}, [make(x).sum()]) is None
