"""`solve_pde` against known solutions, and whether its verdict can be trusted."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.optimize import brentq
from scipy.stats import qmc

from pymc_mogp import Box, solve_pde
from pymc_mogp.cov import Matern92
from tests.dynamics import pde_problems as problems
from tests.dynamics.pde_problems import CASES, CONSTANT_GUESS, K_STAR, growth, growth_path

LINE, SQUARE = Box((0, 1)), Box((0, 1), (0, 1))
T = np.linspace(0, 1, 101)
ENDS = [([0, 1], lambda u, x: {"ends": u["u"]})]
may_fail = pytest.mark.filterwarnings("ignore:Not converged")


def solve(case, **changes):
    return solve_pde(**(case.arguments | changes), progressbar=False)


def scalar(residual, X=T[::4], **arguments):
    """Solve one equation for one unknown on the unit interval."""
    return solve_pde(lambda u, x: {"f": residual(u["u"], x[:, 0])}, X, "u", **arguments, progressbar=False)


@pytest.fixture(scope="module")
def solved():
    return solve(growth(), track=lambda u, x: {"slope": u["c"].d(0), "fixed": x[:, 0]})


def test_reference_for_growth_has_the_known_values():
    truth = growth_path(K_STAR * np.array([0.01, 0.5, 1.5, 2]))
    np.testing.assert_allclose(truth["V"], [-22.737553, -16.420993, -13.623216, -12.844946], atol=1e-6)
    np.testing.assert_allclose(truth["c"], [0.229983, 1.004612, 1.639114, 1.877514], atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_known_solutions(name):
    case = CASES[name]()
    solution = solve(case)
    assert solution.converged
    assert case.error(solution) < (1e-4 if case.relative else 1e-5)


@may_fail
@pytest.mark.parametrize("count", [12, 30, pytest.param(50, marks=pytest.mark.slow), 80])
@pytest.mark.parametrize("kernel", problems.KERNELS.values(), ids=problems.KERNELS)
def test_constant_guess_never_passes_for_a_wrong_solution(kernel, count):
    case = growth(count)
    solution = solve(case, cov_func=kernel, guess=CONSTANT_GUESS)
    error = case.error(solution)
    assert error < 1e-4 if solution.converged else count < 80
    assert error < 1e-2 or (count < 30 and not solution.error < error / 10)  # a far miss is not stated as a near one


@pytest.mark.parametrize("help", [{"positive": "c"}, {"equations": problems.increasing_growth_equations}])
def test_positivity_or_monotonicity_reaches_growth_without_a_retry(help):
    solution = solve(growth(), guess=CONSTANT_GUESS, **help)
    assert solution.converged and solution.history.run.max() == 0
    assert growth().error(solution) < 1e-5


@may_fail
@pytest.mark.parametrize("kernel", problems.KERNELS.values(), ids=problems.KERNELS)
def test_the_convex_solution_of_growth_is_refused(kernel):
    """It satisfies both equations and both pins at any resolution. Only its instability gives it away."""
    guess = {name: lambda x, name=name: growth_path(np.exp(x[:, 0]), stable=False)[name] for name in "Vc"}
    solution = solve(growth(80), cov_func=kernel, guess=guess, dt=1e9)
    assert solution.error < 1e-3 and not solution.converged
    # The slowest mode grows at the slope of the drift at k*, less the discount rate: 0.128 − 0.05.
    assert "unstable: a disturbance grows at the rate 0.078" in solution.message


def test_a_guess_far_from_the_boundary_values_is_bent_towards_them():
    case = problems.regimes()
    solution = solve(case, guess=lambda x: -120 * np.exp(-x[:, 0]))
    assert solution.converged and case.error(solution) < 1e-4


def test_an_unstable_guess_is_left_for_a_stable_state():
    def residual(u, x):
        return u.d(0, 0) + 20 * (u - u**3)

    solution = scalar(residual, T[::2], conditions=ENDS, evolve={"f": "u"})
    assert solution.converged and solution.run > 0
    # The energy u′²/2 + 20 (u²/2 − u⁴/4) is the same at the ends as at the peak.
    peak, slope = solution.predict(0.5).u.item(), solution.predict(0.0, 0).u.item()
    assert abs(peak) > 0.5
    np.testing.assert_allclose(slope**2, 20 * (peak**2 - peak**4 / 2), rtol=1e-4)


def test_bratu_has_a_solution_only_below_its_fold():
    theta = brentq(lambda t: t - np.sqrt(6) * np.cosh(t / 4), 0, 4)
    below = scalar(lambda u, x: u.d(0, 0) + 3 * pt.exp(u), conditions=ENDS, evolve={"f": "u"})
    exact = 2 * np.log(np.cosh(theta / 4) / np.cosh(theta * (T - 0.5) / 2))
    assert below.converged
    np.testing.assert_allclose(below.predict(T).u, exact, atol=2e-5)
    with pytest.warns(RuntimeWarning, match="Not converged"):
        assert not scalar(lambda u, x: u.d(0, 0) + 3.6 * pt.exp(u), conditions=ENDS, evolve={"f": "u"}).converged


@pytest.mark.parametrize(
    "residual, conditions",
    [
        (lambda u, x: u.d(0) - pt.cos(x), []),
        (lambda u, x: u.d(0, 0) - u + 1, []),
        (lambda u, x: u.d(0, 0) + 1, [(0, lambda u, x: {"left": u["u"]})]),
        (lambda u, x: u.d(0) - 0.99, [([0, 1], lambda u, x: {"ends": u["u"] - x[:, 0]})]),
        (lambda u, x: u**2 + 1, []),
        (lambda u, x: u - pt.sin(24 * np.pi * x), []),
    ],
    ids=["free constant", "no ends", "one end", "contradiction", "no root", "zero at every point"],
)
def test_undetermined_or_impossible_problems_do_not_converge(residual, conditions):
    with pytest.warns(RuntimeWarning, match="Not converged"):
        assert not scalar(residual, conditions=conditions).converged


def test_a_sparse_boundary_does_not_converge():
    case = problems.control(14)
    edge = case.arguments["conditions"][0][1]
    with pytest.warns(RuntimeWarning, match="Not converged"):
        assert case.error(solve(case, conditions=[(SQUARE.boundary(4), edge)])) > 1e-4


@pytest.mark.parametrize("dt", [1e-9, 1e9])
def test_a_small_change_is_not_taken_for_a_steady_state(dt):
    solution = scalar(lambda u, x: pt.sin(3 * x) - u, guess=1.0, evolve={"f": "u"}, dt=dt)
    assert solution.converged
    np.testing.assert_allclose(solution.predict(T).u, np.sin(3 * T), atol=1e-5)


@pytest.mark.parametrize("scale, offset, origin, length", [(1e-8, 0, 0, 1), (1e8, 0, 1.7e9, 1e4), (1, 1e3, 0, 1e-6)])
def test_units_do_not_matter(scale, offset, origin, length):
    def residual(u, x):
        return length**2 * u.d(0, 0) + scale * np.pi**2 * pt.sin(np.pi * (x - origin) / length)

    ends = [([origin, origin + length], lambda u, x: {"ends": u["u"] - offset})]
    solution = scalar(residual, origin + length * T[::4], conditions=ends, guess=offset)
    assert solution.converged
    found = (solution.predict(origin + length * T).u - offset) / scale
    np.testing.assert_allclose(found, np.sin(np.pi * T), atol=1e-5)


@pytest.mark.parametrize("guess", [0.0, 1.0])
@pytest.mark.parametrize("level", [0.0, 2.0])
def test_constant_solutions(guess, level):
    solution = scalar(lambda u, x: (0.5 - x) * u.d(0) + level - u, guess=guess, evolve={"f": "u"})
    assert solution.converged
    np.testing.assert_allclose(solution.predict(T).u, level, atol=1e-6)


@pytest.mark.parametrize("guess", [None, 1e5])
def test_unknowns_of_very_different_sizes(guess):
    def equations(u, x):
        big, small = u["big"] / 1e4, u["small"] * 1e4
        return {"a": big + small - pt.exp(x[:, 0]), "b": big - small - x[:, 0]}

    solution = solve_pde(equations, T[::2], ["big", "small"], guess={"big": guess}, progressbar=False)
    assert solution.converged
    np.testing.assert_allclose(solution.predict(T).small, (np.exp(T) - T) / 2e4, rtol=1e-4)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_inequality_chooses_among_solutions(sign):
    def equations(u, x):
        return {"f": u["u"].d(0) ** 2 - (1 + x[:, 0]) ** 2, "direction": sign * u["u"].d(0) >= 0}

    start = [(0, lambda u, x: {"start": u["u"]})]
    solution = solve_pde(equations, T[::4], "u", conditions=start, progressbar=False)
    assert solution.converged
    np.testing.assert_allclose(solution.predict(T).u, sign * (T + T**2 / 2), atol=1e-5)
    assert (solution.residual(T).direction == 0).all()


def test_an_inequality_that_the_solution_breaks_is_reported():
    with pytest.warns(RuntimeWarning, match="Not converged: the relative residual of"):
        scalar(lambda u, x: u - x, conditions=[(1, lambda u, x: {"cap": u["u"] <= 0.9})])


def test_obstacle_as_a_complementarity():
    def residual(u, x):
        return pt.maximum(u.d(0, 0) / 8 - 1, -u - 0.25)

    solution = scalar(residual, np.linspace(0, 1, 161), conditions=ENDS, tol=0.05)
    exact = 4 * np.maximum(np.abs(T - 0.5) - 0.25, 0) ** 2 - 0.25
    np.testing.assert_allclose(solution.predict(T).u, exact, atol=2e-3)


def test_refinement_adds_points_at_a_layer():
    def run(**arguments):
        return scalar(lambda u, x: u.d(0, 0) / 900 - u + 1, conditions=ENDS, cov_func=Matern92(1, 0.3), **arguments)

    with pytest.warns(RuntimeWarning, match="`refine`|residual"):
        run()
    solution = run(refine=8)
    assert solution.converged
    np.testing.assert_allclose(solution.predict(T).u, 1 - np.cosh(30 * (T - 0.5)) / np.cosh(15), atol=1e-4)
    assert np.mean(np.abs(np.setdiff1d(solution.X, T[::4]) - 0.5) > 0.3) > 0.7


def test_random_points_and_their_order():
    case, X = growth(), problems.CAPITAL.random(70, random_seed=0)
    solution = solve(case, X=X)
    assert solution.converged and case.error(solution) < 1e-4
    assert solve(case, X=np.vstack([X[::-1], X[:5]])).predict(X).identical(solution.predict(X))


def test_divergence_form_on_a_disc_with_named_columns():
    def equations(u, x):
        flux = [(1 + u["u"] ** 2) * u["u"].d(c) for c in range(2)]
        a, b = x[:, 0], x[:, 1]
        return {"f": u.d(flux[0], 0) + u.d(flux[1], 1) - 2 * a * b * (a**2 + b**2)}

    points, angle = 2 * qmc.Halton(2, rng=0).random(200) - 1, np.linspace(0, 2 * np.pi, 40, endpoint=False)
    X = pd.DataFrame(points[np.hypot(*points.T) < 1], columns=["east", "north"])
    rim = (np.c_[np.cos(angle), np.sin(angle)], lambda u, x: {"rim": u["u"] - x[:, 0] * x[:, 1]})
    solution = solve_pde(equations, X, "u", pm.gp.cov.ExpQuad(2, 1.5), conditions=[rim], progressbar=False)
    assert solution.converged
    found = solution.predict(X[["north", "east"]] / 2, derivative=0)
    np.testing.assert_allclose(found.u, found.north, atol=1e-5)
    np.testing.assert_array_equal(found.north, X.north / 2)


def test_max_steps_returns_the_best_iterate_and_a_restart_goes_on(solved):
    case = growth()
    with pytest.warns(RuntimeWarning, match="within `max_steps`"):
        cut = solve(case, max_steps=4)
    assert cut.history.sizes["step"] == 4 and 1e-4 < case.error(cut) < 0.1
    resumed = solve(case, guess=cut)
    assert resumed.converged and case.error(resumed) < 1e-5
    finer = solve(growth(80), guess=solved, positive="c")
    assert finer.converged and case.error(finer) < case.error(solved)
    assert finer.history.sizes["step"] < solved.history.sizes["step"] / 2


def test_history_follows_backward_euler():
    solution = scalar(
        lambda u, x: 2 * x - u,
        guess=lambda x: x[:, 0],
        evolve={"f": "u"},
        dt=0.5,
        track=lambda u, x: {"triple": 3 * u["u"], "fixed": x[:, 0]},
    )
    history = solution.history.isel(step=slice(3))
    slopes = 2 - np.cumprod(np.r_[1, 1 / (1 + history.dt.values)])
    np.testing.assert_allclose(history.triple, np.diff(slopes) / slopes[1:], rtol=1e-2)
    assert history.dt[0] == 0.5 and (solution.history.fixed == 0).all()


@pytest.mark.parametrize("positive", [(), "c"])
def test_derivatives_match_finite_differences(positive):
    solution, x, h = solve(growth(), positive=positive), np.linspace(-2, 2, 9), 1e-2
    for lower, higher in [((), 0), (0, (0, 0))]:
        above, below = (solution.predict(x + step, lower).to_dataarray().values for step in (h, -h))
        np.testing.assert_allclose(solution.predict(x, higher).to_dataarray(), (above - below) / (2 * h), atol=1e-3)


def test_residual_and_evaluate_agree_with_predictions(solved):
    x = np.linspace(-2, 2, 9)
    c, slope = solved.predict(x).c, solved.predict(x, 0).V
    np.testing.assert_allclose(solved.residual(x).policy, c**-2 - slope / np.exp(x), atol=1e-7)
    np.testing.assert_allclose(solved.evaluate(lambda u, x: {"r": u["c"] ** 2}, x).r, c**2)


def test_plot_shows_each_quantity(solved):
    axes = {ax.get_title(): ax for ax in solved.plot().axes}
    assert list(axes) == ["V", "c", "slope", "fixed", "residual of hjb", "residual of policy", "converged"]
    x, c = axes["c"].lines[0].get_data()
    np.testing.assert_allclose(c, growth_path(np.exp(x))["c"], rtol=1e-4)


@pytest.mark.parametrize("columns", [2, 3])
def test_more_columns_and_odd_labels(columns):
    name, X = "$x_{$", Box(*[(0, 1)] * columns).grid(5)
    kernel = {name: pm.gp.cov.ExpQuad(columns, 5.0)}
    solution = solve_pde(lambda u, x: {"f": u[name] - x.sum(axis=1)}, X, name, kernel, progressbar=False)
    np.testing.assert_allclose(solution.predict(X / 2)[name], X.sum(axis=1) / 2, atol=1e-5)
    figure = solution.plot()
    figure.canvas.draw()
    assert figure.axes[0].get_title() == name


def test_progress_is_shown_by_default(capsys):
    solve_pde(lambda u, x: {"f": u["u"] - x[:, 0]}, T[::4], "u")
    assert "Solving" in capsys.readouterr().out
