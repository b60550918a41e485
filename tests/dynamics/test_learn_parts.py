"""The numerical parts of `learn_dynamics` against closed forms, and its errors for malformed input."""

from functools import reduce

import numpy as np
import pymc as pm
import pytest
from scipy.integrate import solve_ivp

from pymc_mogp import learn_dynamics
from pymc_mogp.dynamics.learn.flow import integrate
from pymc_mogp.dynamics.learn.galerkin import Interval, along
from pymc_mogp.dynamics.learn.regression import windows
from tests.dynamics.learn_problems import TAU, drift

RUNS = drift(runs=3).simulate()[0]
T, X, Y = RUNS[0]
VALID = dict(simulations=RUNS, domain=[(0, TAU)], periodic=True, progressbar=False)


@pytest.mark.parametrize("seed", range(3))
def test_along_is_the_kronecker_product(seed):
    rng = np.random.default_rng(seed)
    matrices = [rng.normal(size=rng.integers(1, 5, 2)) for _ in range(seed + 1)]
    whole = reduce(np.kron, matrices)
    values = rng.normal(size=(2, 3, whole.shape[1]))
    np.testing.assert_allclose(along(matrices, values), values @ whole.T, atol=1e-12)


def test_windows_integrate_a_cubic_and_stay_small_where_times_nearly_meet():
    t = np.cumsum(np.random.default_rng(0).uniform(0.5, 1.5, 12))
    change, integral = windows(t)
    np.testing.assert_allclose(integral @ (4 * t**3 - 1), change @ (t**4 - t))
    assert abs(windows(np.array([0, 1e-6, 2e-6, 1 - 1e-6, 1]))[1]).max() < 1


@pytest.mark.parametrize(
    "ends, first",
    [(["fixed"] * 2, 1), (["insulated"] * 2, 0), (["fixed", "insulated"], 0.5), (["insulated", "fixed"], 0.5)],
)
def test_interval_has_the_laplacians_eigenvalues_and_holds_end_values(ends, first):
    line, x = Interval(1.0, 3.0, 24, 1.0, ends), np.linspace(1, 3, 9)
    np.testing.assert_allclose(line.curvature[:4], ((first + np.arange(4)) * np.pi / 2) ** 2, atol=1e-8)
    np.testing.assert_allclose(line(x) @ line.start @ (5 + np.cos(np.pi * line.nodes)), 5 + np.cos(np.pi * x))


def test_integrator_follows_a_stiff_system_between_its_steps():
    def rest(a):
        return np.sin(3 * a[::-1]) + 1

    L, start, times = np.array([0.0, -3.0, -1e5]), np.array([1.0, -0.5, 0.0]), np.linspace(0, 2, 37)
    exact = solve_ivp(lambda _, a: L * a + rest(a), (0, 2), start, "LSODA", times, rtol=1e-11, atol=1e-12).y.T
    np.testing.assert_allclose(list(integrate(L, rest, start, times, 1.0, 1e-8)), exact, atol=1e-6)


def one(t=T, X=X, Y=Y):
    return {"simulations": [RUNS[1], (t, X, Y)]}


@pytest.mark.parametrize(
    "change, message",
    [
        ({"simulations": []}, r"list of \(t, X, Y\) triples"),
        ({"simulations": RUNS[0]}, "also if there is only one"),
        (one(Y=Y.T), r"In run 1: `Y` has shape \(100, 21\), but needs \(times, points\) = \(21, 100\)"),
        (one(Y=np.stack([Y, Y], axis=-1)), "Run 1 has 2 fields"),
        (one(Y=Y * np.inf), "`Y` must be finite, or NaN"),
        (one(Y=Y * np.nan), "0 of 21 do"),
        (one(Y=Y.astype(str)), "`Y` must hold real numbers"),
        (one(t=0 * T), "at least 2 distinct times"),
        (one(t=T * np.nan), "`t` must be finite"),
        (one(t=T[:, None]), "`t` must be a vector"),
        (one(X=np.c_[X, X]), r"`X` of run 1 must have shape \(points, 1\)"),
        (one(X=X * np.nan), "`X` of run 1 must be finite"),
        (one(X=np.zeros(200_000)), "200,000 points, but the limit"),
        ({"simulations": [(T, X.T, Y)]}, "at most 3 columns, but has 100"),
        ({"simulations": [(T, 0 * X, Y)]}, "column x holds a single value"),
        ({"simulations": [(T, X, 0 * Y)]}, "same value everywhere"),
        ({"domain": None}, "periodic column needs `domain`"),
        ({"domain": [(1, 0)]}, "low < high"),
        ({"domain": [(0, 1)] * 2}, "for each of 1 columns"),
        ({"domain": (0, 360)}, "the points cover only"),
        ({"domain": (0, 3), "periodic": False}, "but the domain runs from 0 to 3"),
        ({"periodic": "yes"}, "`periodic` must be True or False"),
        ({"n_basis": 2.5}, "`n_basis` must be a whole number"),
        ({"n_basis": 10**6}, "the limit is 4,200"),
        ({"max_derivative": 3, "periodic": False}, "from 0 to 2 here"),
        ({"edges": "open"}, "`edges` must be one of"),
        ({"fields": ["a", "b"]}, "2 names, but `Y` has 1"),
        ({"fields": ["constant"]}, "'constant' is taken"),
        ({"cov_func": "auto"}, "must be a `pm.gp.cov` kernel"),
        ({"cov_func": pm.gp.cov.ExpQuad(4, 1.0)}, r"only \['u', 'u_x', 'u_xx'\]"),
        ({"cov_func": pm.gp.cov.ExpQuad(1, pm.Gamma.dist(2, 2))}, "depends on the variable"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        learn_dynamics(**(VALID | change))


def test_bad_uses_of_a_result():
    dynamics = learn_dynamics(**VALID)
    for change, message in [
        ({"y0": Y}, r"`y0` has shape \(21, 100\)"),
        ({"y0": np.c_[Y[0], Y[0]]}, "`y0` has 2 fields"),
        ({"y0": Y[0] * np.nan}, "at least 5 values"),
        ({"t": [-1.0]}, "must not be negative"),
        ({"X_new": np.ones((4, 2))}, r"`X_new` must have shape \(points, 1\)"),
        ({"draws": 1}, "at least 10"),
        ({"prob": 90}, "between 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            dynamics.forecast(**({"X": X, "y0": Y[0], "t": T} | change))
    with pytest.raises(ValueError, match="'u_y', which is not among the terms"):
        dynamics.rate(u_y=1.0)
