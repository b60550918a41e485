"""The compiled vector field, against PyTensor's own evaluation of the graph and finite differences."""

import ctypes

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_mogp import ODEGP
from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.backends.scalar.unroll import Expression, unroll
from pymc_mogp.dynamics.ode.field import VectorField
from tests.reference import assert_close, finite_differences, likelihood

M = np.arange(9.0).reshape(3, 3) / 10
U, T, THETA = np.array([0.7, -0.4, 1.3]), 0.6, np.array([0.5, 1.5, -0.8])

SCALAR = {
    "algebra": lambda u, t, a: u * (a + M @ u) - u.sum() * u**3 / (1 + u @ u) + pt.outer(u, a).mean(axis=0) * u.prod(),
    "functions": lambda u, t, a: pt.sigmoid(a * u) + pt.exp(u) * pt.sin(t) + abs(u) ** a[1] + pt.erf(u) / pt.cosh(a),
    "indexing": lambda u, t, a: (
        pt.concatenate([u[1:], a[:1]])[[2, 0, 0]].inc(u[::-1])
        * pt.zeros(3)[[0, 2]].set(u[:2])[1].inc(pt.stack([u, a]).T.reshape((6,))[2] * pt.diagonal(u * M)[1])
    ),
    "branches": lambda u, t, a: (
        pt.switch(u > 0, a * pt.sqrt(u), 0)
        + pt.maximum(u, a) * ((t < 1) & (u > -1))
        + pt.clip(u, -1, 1) * u.max() * (u > 0).sum()
    ),
    "constant": lambda u, t, a: [1, t, u[0]],
}
TENSOR = {
    "solve": lambda u, t, a: pt.linalg.solve(np.eye(3) + pt.outer(u, u), a) * pt.interp(t, [0.0, 1.0, 2], [2.0, 3, 0]),
}


def call(function, count, *arrays):
    arrays = [*map(np.ascontiguousarray, arrays), np.empty(count)]
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(function.address)(*(array.ctypes.data for array in arrays))
    return arrays[-1]


@pytest.mark.parametrize("name", [*SCALAR, *(pytest.param(name, marks=pytest.mark.slow) for name in TENSOR)])
def test_the_field_its_jacobian_and_their_pullback(name):
    compiled, seed = VectorField((SCALAR | TENSOR)[name], U, THETA).compiled, np.random.default_rng(0).normal(size=12)
    z, theta, _ = compiled.inputs
    graph = Interpreted([z, theta], compiled.f)

    def forward(x):
        return call(compiled.forward, 12, np.r_[x[:3], T], x[3:], seed, seed)

    f, J = np.split(forward(np.r_[U, THETA]), [3])
    assert_close(f, graph(np.r_[U, T], THETA), 1e-13)
    assert_close(J.reshape(3, 3), finite_differences(lambda u: graph(np.r_[u, T], THETA), U).T)
    pulled = call(compiled.reverse, 6, np.r_[U, T], THETA, seed, seed)
    assert_close(pulled, finite_differences(lambda x: forward(x) @ seed, np.r_[U, THETA]))


@pytest.mark.parametrize("name", SCALAR | TENSOR)
def test_arithmetic_and_indexing_become_straight_line_code(name):
    compiled = VectorField((SCALAR | TENSOR)[name], U, THETA).compiled
    given = {x: [Expression(None) for _ in range(x.type.shape[0])] for x in compiled.inputs}
    if name in TENSOR:
        with pytest.raises(NotImplementedError):
            unroll(compiled.f, given)
    else:
        assert unroll(compiled.f, given).shape == (3,)


def test_an_error_inside_a_tensor_field_is_a_failure_to_solve():
    gp = ODEGP(lambda u, t, table: -u * table[t.astype("int64")], [1.0, 2.0], np.array([1.0, 2.0]))
    assert_close(gp.predict([1.5], diag=True)[0], np.exp(-2) * np.array([[1, 2]]), 1e-5)
    checked = ODEGP(lambda u, t, _: pm.logprob.utils.CheckParameterValue("late")(-u, t < 1), [1.0, 2.0])
    with pytest.raises(ArithmeticError, match="t = 1"):
        checked.predict([1.5])


@pytest.mark.parametrize("form", ["dict", "ragged", "closure"])
def test_parameters_reach_the_field_in_any_form(form):
    t = np.array([0.5, 1.0])
    with pm.Model() as model:
        rates, scale = pm.Normal("rates", shape=2), pm.Data("scale", 1.0)
        rhs, params = {
            "dict": (lambda u, t, a: -a["rates"] * a["scale"] * u, {"rates": rates, "scale": scale}),
            "ragged": (lambda u, t, a: -a[0] * a[1] * u, [rates, scale]),
            "closure": (lambda u, t, _: -rates * scale * u, None),
        }[form]
        ODEGP(rhs, [1, 1], params).marginal_likelihood("y", t, np.zeros((2, 2)), 1.0)
    logp = likelihood(model, gradient=True)
    scale.set_value(2.0)
    x = np.array([0.3, 0.8])
    squares = np.exp(-4 * np.outer(t, x))
    assert_close(logp(x)[0], -squares.sum() / 2 - 2 * np.log(2 * np.pi), 1e-6)
    assert_close(logp(x)[1], 2 * t @ squares, 1e-5)
