"""From the optimum to a posterior: which method `fit` can afford, and whether it converged."""

from dataclasses import replace
from typing import Literal

import numpy as np
import xarray as xr

from pymc_mogp.backends import machine
from pymc_mogp.data.table import Table
from pymc_mogp.inference.chart import MOST_VARIABLES, Chart
from pymc_mogp.inference.checks import mixing, was_interrupted
from pymc_mogp.inference.laplace import run_laplace
from pymc_mogp.inference.nuts import CHAINS, DRAWS, TUNE, Options, on_jax, run_nuts
from pymc_mogp.inference.objective import Objective, named_logp
from pymc_mogp.inference.peak import climb
from pymc_mogp.inference.trace import as_trace
from pymc_mogp.models.gp import MultiOutputGP
from pymc_mogp.solvers.choice import Quickest
from pymc_mogp.workflow.report import R_HAT, Diagnostics
from pymc_mogp.workflow.search import BRIEF, Candidate
from pymc_mogp.workflow.spec import FitSpec, Method

_PATIENCE = 2 * 75.0  # seconds of gradients on two cores, which with the search and the compiler make two minutes
_FRUGAL = {"chains": 2, "draws": 750}  # about the shortest run in which every `r_hat` can settle
_RIDGES = 3.0  # how many times the usual steps a posterior with long ridges takes, for which the full run leaves room
_TARGET, *_RETRIES = 0.85, 0.95, 0.99  # `target_accept`
_SHORTER = 1.7  # how many times the steps of the run before each of those takes
_WEIGHED = 200, 3000  # the fewest and the most densities that importance sampling takes
_ANY_METHOD = {"draws", "random_seed", "cores", "quiet"}
_MARGIN = 2.0  # the least ratio of the trend's length scale to that of a shorter term
_LONG = Quickest(30_000)


def nuts_only(options: Options) -> list[str]:
    """Return the names of those options that mean nothing to another method."""
    return sorted(set(options) - _ANY_METHOD)


def _iterations(options: Options) -> int:
    return options.get("chains", CHAINS) * (options.get("tune", TUNE) + options.get("draws", DRAWS))


def _nuts_seconds(gp: MultiOutputGP, size: int, options: Options) -> float:
    """Estimate the time of all gradients. A draw takes more steps the more variables there are."""
    return _iterations(options) * 3.5 * size ** (1 / 3) * gp._solver.cost()


def _one_peak(spec: FitSpec, optimum: xr.Dataset) -> FitSpec:
    """Return `spec` with a prior that keeps terms from trading places, since chains seldom cross to such a peak."""
    lengths = optimum["ls"].to_numpy()[0, 0, : len(spec.scales)]
    if spec.bend:
        below = lengths[lengths < optimum["trend_ls"].item()]
        shortest = float(np.max(_MARGIN * below, initial=spec.bend.shortest))
        spec = replace(spec, bend=replace(spec.bend, shortest=shortest))
    return replace(spec, order=tuple(map(tuple, lengths.argsort(axis=0).T.tolist()))) if len(lengths) > 1 else spec


def infer(
    table: Table, best: Candidate, method: Method | Literal["auto"], options: Options
) -> tuple[FitSpec, MultiOutputGP, xr.DataTree, Diagnostics]:
    """Return the model as it was sampled, its trace, and their checks."""
    spec, size = best.spec, best.objective.size
    optimum = as_trace(best.gp.model, best.point)
    if size > MOST_VARIABLES and method == "laplace":
        raise ValueError(f"method='laplace' takes at most {MOST_VARIABLES:,} hyperparameters, and here are {size:,}.")
    if method == "map" or (method == "auto" and size > MOST_VARIABLES):
        return replace(spec, method="map"), best.gp, optimum, Diagnostics()
    start = {variable.name: optimum["posterior"][variable.name].to_numpy()[0, 0] for variable in best.gp.model.free_RVs}
    spec = replace(
        _one_peak(spec, optimum["posterior"].to_dataset()), solver=_LONG if spec.solver == BRIEF else spec.solver
    )
    gp = spec.build(table)
    if method == "auto":
        method = "nuts" if _nuts_seconds(gp, size, _FRUGAL | options) <= _PATIENCE else "laplace"
    objective = Objective(gp.model, named_logp(gp.model), mode="JAX" if on_jax(options) else None)
    x = objective.vector(objective.initial(start | dict(options.pop("initvals", [{}])[0]))[0])
    if objective(x)[0] == -np.inf:
        raise ValueError("The log density is not finite at `initvals`.")
    chart = Chart(objective, x) if size > MOST_VARIABLES else Chart.around(objective, climb(objective, x))
    spec, shown = replace(spec, method=method), spec.progressbar and not options.get("quiet")
    if method == "nuts":
        return spec, gp, *_nuts(gp, chart, {"progressbar": shown, "quiet": not shown} | options)
    cores = min(options.get("cores", machine.cores()), max(int(machine.memory_limit() // gp._solver.memory()), 1))
    weighed = int(np.clip(_PATIENCE / 6 / gp._solver.cost(), *_WEIGHED))
    idata, k, ess = run_laplace(chart, weighed, options.get("draws", DRAWS), options.get("random_seed"), cores, shown)
    return spec, gp, idata, Diagnostics(ess=ess, pareto_k=k)


def _nuts(gp: MultiOutputGP, chart: Chart, options: Options) -> tuple[xr.DataTree, Diagnostics]:
    """Sample, and again with shorter steps and more draws while the checks fail and the time allows."""
    size, settings = chart.density.size, options.get("nuts", {})
    asked = options if _RIDGES * _nuts_seconds(gp, size, options) <= _PATIENCE else _FRUGAL | options
    asked = {"chains": CHAINS, "draws": DRAWS} | asked | {"nuts": {"target_accept": _TARGET} | settings}
    left, first, retries = _PATIENCE, asked["draws"], iter(_RETRIES)
    while True:
        idata = run_nuts(chart, asked)
        diagnostics, retry = convergence(idata), next(retries, None)
        stopped = was_interrupted(idata, asked["chains"], asked["draws"])
        if not diagnostics.failed or stopped or retry is None or "target_accept" in settings:
            break
        steps = float(idata["sample_stats"]["n_steps"].mean()) * gp._solver.cost()
        left -= steps * _iterations(asked)
        more = {"draws": 2 * first} if diagnostics.r_hat > R_HAT else {}
        asked = asked | more | options | {"nuts": settings | {"target_accept": retry}}
        if _SHORTER * steps * _iterations(asked) > left:
            break
    return idata, diagnostics


def convergence(idata: xr.DataTree) -> Diagnostics:
    """Check a NUTS run."""
    return Diagnostics(*mixing(idata), float(idata["sample_stats"]["diverging"].mean()))
