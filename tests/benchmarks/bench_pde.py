"""`solve_pde` on problems with known solutions, and beside deep-macrofin's time-stepping model."""

import contextlib
import io
import os
import tempfile
import time
import warnings
from dataclasses import replace

import numpy as np

from pymc_mogp import solve_pde
from tests.benchmarks.harness import Figure, Race, duration, median_time
from tests.dynamics import pde_problems as problems
from tests.dynamics.pde_problems import ALPHA, C_STAR, CONSTANT_GUESS, DELTA, GAMMA, K_STAR, RHO

PEER_SECONDS = float(os.environ.get("PEER_SECONDS", 60))
COUNTS = (30, 50, 80)


def solve(case):
    return solve_pde(**case.arguments, progressbar=False)


def from_constants(case, **changes):
    return replace(case, arguments=case.arguments | {"guess": CONSTANT_GUESS} | changes)


def accuracy():
    for name, make in problems.CASES.items():
        case = make()
        solution, seconds = solve(case), median_time(lambda case=case: solve(case))
        error, limit = case.error(solution), 1e-4 if case.relative else 1e-5
        result = f"{error:.1e} {'relative' if case.relative else 'absolute'}, in {duration(seconds)}"
        target = "" if name == "coupled" else f"{limit:.0e}, in 2 s"
        met = not target or (solution.converged and error < limit and seconds < 2)
        yield Figure(f"problem {name}, {len(solution.X)} points: largest error", result, target, met)


def success():
    """G from its constant guess, over five kernels and three point counts."""
    passed = 0
    for label, changes in {
        "defaults": {},
        '`positive="c"`': {"positive": "c"},
        "`c` constrained to increase": {"equations": problems.increasing_growth_equations},
        "`refine=4`": {"refine": 4},
    }.items():
        right = first = converged = 0
        for case in map(problems.growth, COUNTS):
            for kernel in problems.KERNELS.values():
                with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                    solution = solve(from_constants(case, cov_func=kernel, **changes))
                error = case.error(solution)
                right += error < 1e-2
                first += error < 1e-2 and is_first(solution)
                converged += solution.converged
                passed += solution.converged and error > 1e-4
        total = len(COUNTS) * len(problems.KERNELS)
        result = f"{right} of {total} within 1% ({first} with no retry); {converged} `converged`"
        yield Figure(f"G from the constant guess, {label}", result)
    yield Figure("of all those, `converged` with an error above 1e-4", str(passed), "0", not passed)


def is_first(solution):
    """Whether every run after the first was a refinement."""
    history = solution.history
    return (history.run[history.points == history.points[0]] == 0).all().item()


def deep_macrofin_growth(k):
    """Seconds taken and the lowest error at capital `k`, with the settings of the peer's own example."""
    import torch
    from deep_macrofin import Comparator, PDEModelTimeStep, set_seeds

    set_seeds(0)
    model = PDEModelTimeStep(
        "growth", {"num_outer_iterations": 20, "num_inner_iterations": 10_000, "time_batch_size": 5}
    )
    model.set_state(["k"], {"k": [k.min(), k.max()]})
    model.add_params({"rho": RHO, "delta": DELTA, "alpha": ALPHA, "gamma": GAMMA})
    model.add_endog("V", config={"hidden_units": [64] * 4})
    model.add_endog("c", config={"hidden_units": [32] * 4, "positive": True})
    steady = torch.column_stack([torch.full((100,), K_STAR), torch.linspace(0, 1, 100)])
    for name, value in {"V": problems.utility(C_STAR) / RHO, "c": C_STAR}.items():
        model.add_endog_condition(name, f"{name}(SV)", {"SV": steady}, Comparator.EQ, "pin", {"pin": value})
    model.add_endog_equation("c**(-gamma) = V_k")
    model.add_constraint("c_k", Comparator.GEQ, "0")
    model.add_hjb_equation("V_t + c**(1-gamma)/(1-gamma) + V_k*(k**alpha - delta*k - c) - rho*V")
    model.set_initial_guess(CONSTANT_GUESS)

    truth, points = problems.growth_path(k), torch.tensor(np.c_[k, 0 * k], dtype=torch.float32)
    errors, start = [], time.perf_counter()

    def watch(epoch, **_):
        if epoch % 100 == 0:
            found = {name: model.endog_vars[name](points).detach().numpy()[:, 0] for name in truth}
            errors.append(max(np.abs(found[name] / truth[name] - 1).max() for name in truth))
        if time.perf_counter() - start > PEER_SECONDS:
            raise TimeoutError

    model.OnInnerLoopStep += watch
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.suppress(TimeoutError),
    ):
        model.train_model(folder, "growth.pt")
    return time.perf_counter() - start, np.nanmin(errors)


def race():
    case = from_constants(problems.growth(), equations=problems.increasing_growth_equations)
    error, ours = case.error(solve(case)), median_time(lambda: solve(case))
    theirs, their_error = deep_macrofin_growth(np.exp(case.X[:, 0]))
    work = "G from the constant guess, `c` constrained to increase"
    yield Race(work, ours, f"deep-macrofin, stopped at {PEER_SECONDS:g} s", theirs, 100)
    ratio = their_error / error
    result = f"{error:.1e}, against deep-macrofin's lowest of {their_error:.1e}: {ratio:,.0f}× less"
    yield Figure(f"{work}: largest relative error", result, "100× less", ratio >= 100)


def run(data):
    yield from accuracy()
    yield from success()
    yield from race()
