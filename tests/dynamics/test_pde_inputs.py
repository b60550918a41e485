"""Malformed equations, shapes and domains get an error that names the cause."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_mogp import Box, solve_pde
from pymc_mogp.dynamics.pde.points import between

X = np.linspace(0, 1, 25)
VALID = dict(equations=lambda u, x: {"f": u["u"] - x[:, 0]}, X=X, outputs=["u"], progressbar=False)


def one(residual):
    return {"equations": lambda u, x: {"f": residual(u["u"], x)}}


def pin(u, x):
    return {"pin": u["u"]}


@pytest.mark.parametrize(
    "change, message",
    [
        ({"equations": "u - x"}, "must be a function of"),
        ({"equations": lambda u, x: u["u"]}, "must return a dict"),
        ({"equations": lambda u, x: {"f": u["v"]}}, "no unknown 'v'"),
        (one(lambda u, x: u - x), r"2 axes.*x\[:, 0\]"),
        (one(lambda u, x: u.sum()), "0 axes"),
        (one(lambda u, x: u - u.mean()), "no sums, slices or shifts"),
        (one(lambda u, x: u[1:] - u[:-1]), "no sums, slices or shifts"),
        (one(lambda u, x: u - X), "Compute coefficients from `x`"),
        (one(lambda u, x: u - x[:, 1]), "out of bounds"),
        (one(lambda u, x: u == 1), "as the residual `a - b`"),
        (one(lambda u, x: (u > 0) & (u < 1)), "one comparison"),
        (one(lambda u, x: 0.0), "must be an expression"),
        (one(lambda u, x: x[:, 0]), "'f' in `equations` involves no unknown"),
        (one(lambda u, x: u.d(1)), "numbered 0 to 0"),
        (one(lambda u, x: u - pm.Normal.dist(name="a")), "depends on the variable a"),
        (one(lambda u, x: u - pt.log(x[:, 0])), r"'f' at x = \(0\) is not finite at the guess"),
        (one(lambda u, x: u.d(0, 0)) | {"cov_func": pm.gp.cov.Matern32(1, 1.0)}, "derivatives up to order 1"),
        ({"cov_func": pm.gp.cov.Linear(1, 0.0)}, "cannot differentiate Linear"),
        ({"cov_func": pm.gp.cov.ExpQuad(2, 1.0)}, "declared over 2"),
        ({"cov_func": pm.gp.cov.ExpQuad(1, pm.Gamma.dist(2, 2))}, "`cov_func` depends on the variable"),
        ({"cov_func": [pm.gp.cov.ExpQuad(1, 1.0)]}, "`cov_func` for 'u' must be a"),
        ({"outputs": ["u", "u"]}, "each unknown once"),
        ({"outputs": ["u", "v"]}, "'v' appears in no equation"),
        ({"outputs": ["u", "v"], "equations": lambda u, x: {"f": u["u"] - u["v"]}}, "too few"),
        ({"evolve": {"g": "u"}}, r"'g', which is not among the equations \['f'\]"),
        ({"evolve": {"f": "v"}}, "'v', which is not among the unknowns"),
        ({"evolve": ["f"]}, "must map equations"),
        ({"positive": "v"}, "`positive` names 'v'"),
        ({"positive": "u", "guess": -1.0}, "must be positive"),
        ({"guess": {"v": 1.0}}, "`guess` names 'v'"),
        ({"guess": X}, "a number, or a function"),
        ({"guess": lambda x: x[1:]}, r"shape \(24, 1\)"),
        ({"guess": lambda x: np.log(x[:, 0])}, r"must be finite, but is not at x = \[0.\]"),
        ({"track": lambda u, x: {"u": u["u"]}}, "name 'u' is taken"),
        ({"conditions": (0.0, pin)}, r"list of \(points, function\) pairs"),
        ({"conditions": [(np.zeros((3, 2)), pin)]}, r"`conditions\[0\]` must have shape \(points, 1\)"),
        ({"X": [0, np.nan, 1]}, "row 1 is"),
        ({"X": []}, "at least one point"),
        ({"X": ["a", "b"]}, "real numbers"),
        ({"X": np.c_[X, 0 * X]}, "column x1 holds a single value"),
        ({"X": np.arange(100_000)}, "100,000 residuals"),
        ({"dt": 0}, "`dt` must be a positive"),
        ({"tol": np.nan}, "`tol` must be a positive"),
        ({"max_steps": 0}, "`max_steps` must be a whole number"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises((ValueError, TypeError, KeyError, IndexError), match=message):
        solve_pde(**(VALID | change))


def test_bad_uses_of_a_solution():
    solution = solve_pde(**VALID)
    with pytest.raises(ValueError, match="x0 = 2, but the equations were solved only from 0 to 1"):
        solution.predict([0.5, 2])
    with pytest.raises(ValueError, match=r"shape \(points, 1\)"):
        solution.predict(np.zeros((2, 2)))
    with pytest.raises(ValueError, match="derivatives up to order 4"):
        solution.predict(X, [0] * 5)
    with pytest.raises(ValueError, match="`guess` is a solution over"):
        solve_pde(**(VALID | {"X": Box((0, 1), (0, 1)).grid(3), "guess": solution}))


def test_numpy_functions_tensor_guesses_and_measured_boundary_values():
    solution = solve_pde(
        lambda u, x: {"f": u["u"].d(0, 0) - np.exp(x[:, 0])},
        np.linspace(0, 1, 20),
        "u",
        guess=lambda x: pt.sin(x[:, 0]),
        conditions=[([1, 0], lambda u, x: {"ends": u["u"] - np.array([np.e, 1])})],
        progressbar=False,
    )
    np.testing.assert_allclose(solution.predict(X).u, np.exp(X), rtol=1e-5)


def test_box():
    box = Box((0, 1), (2, 4))
    np.testing.assert_array_equal(box.grid([2, 3]), [[a, b] for a in (0, 1) for b in (2, 3, 4)])
    assert {tuple(p) for p in box.grid(3)} - {tuple(p) for p in box.boundary(3)} == {(0.5, 3)}
    np.testing.assert_allclose(box.random(500, 0).mean(axis=0), [0.5, 3], atol=0.01)
    for limits in [[], [0, 1], [(1, 0)], [(0, np.inf)]]:
        with pytest.raises(ValueError, match="pair a column"):
            Box(*limits)
    with pytest.raises(ValueError, match="at least 2"):
        box.grid(1)


@pytest.mark.parametrize("seed", range(3))
def test_fresh_points_fill_the_gaps(seed):
    line = np.sort(np.random.default_rng(seed).uniform(size=30))
    np.testing.assert_allclose(np.sort(between(line[:, None])[:, 0]), (line[1:] + line[:-1]) / 2)
    box, counts = Box((0, 1), (0, 10.0**seed)), np.array([4, 6 + 10 * seed])
    both = np.unique(np.vstack([box.grid(counts), between(box.grid(counts))]).round(9), axis=0)
    np.testing.assert_allclose(both, box.grid(2 * counts - 1), atol=1e-8)
