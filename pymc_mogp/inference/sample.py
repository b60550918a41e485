"""`sample`: NUTS for any model block, from the highest peak that a few starts find."""

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.stats.convergence import log_warnings, run_convergence_checks

from pymc_mogp.backends.progress import track
from pymc_mogp.inference.chart import MOST_VARIABLES, Chart
from pymc_mogp.inference.checks import mixing, was_interrupted
from pymc_mogp.inference.nuts import CHAINS, on_jax, read_options, run_nuts
from pymc_mogp.inference.objective import Objective, Point
from pymc_mogp.inference.peak import climb, maximise

_STARTS = 8  # from the priors, besides their centre
_EFFICIENT = 0.1  # effective draws for each draw
_CALLS = 300  # gradients for each start


def sample(draws: int = 1000, *, model: pm.Model | None = None, **kwargs: Any) -> xr.DataTree:
    """Sample a model of continuous variables by NUTS, as `fit` does. It takes the place of ``pm.sample``.

    It looks for the posterior's peak from the priors' centre and from eight of their draws. All chains start at the
    highest, in coordinates that its curvature has whitened, and share out the cores with BLAS.

    Parameters
    ----------
    draws : int
        In each chain.
    model : pm.Model, optional
        By default, the enclosing one.
    **kwargs
        As for ``pm.sample``, but for `step`. There are four `chains` by default. With `initvals`, here or in the model,
        the search for the peak starts only from those.

    Returns
    -------
    xarray.DataTree

    Examples
    --------
    >>> with pm.Model():
    ...     gp = ICM(pm.gp.cov.Matern32(1, pm.Gamma("ls", 4, 2)), ["low", "high"])
    ...     y = gp.marginal_likelihood("y", [0, 1, 2], [[3, 9], [4, np.nan], [2, 8]])
    ...     idata = sample(random_seed=0, quiet=True)
    """
    model, options = pm.modelcontext(model), read_options(kwargs | {"draws": draws}, "sample")
    if not model.free_RVs:
        raise ValueError("The model has no free variables to sample.")
    if model.discrete_value_vars:
        raise ValueError(f"NUTS cannot sample the discrete `{model.discrete_value_vars[0].name}`: use `pm.sample`.")
    objective = Objective(model, model.logp(), mode="JAX" if on_jax(options) else None)
    shown = bool(options.get("progressbar", True)) and not options.get("quiet")
    starts = [objective.vector(point) for point in _starts(objective, options.pop("initvals", None))]
    with warnings.catch_warnings(action="ignore"):  # of places that the search only passes through
        chart = _chart(objective, starts, shown)
    idata, chains = run_nuts(chart, options), options.get("chains", CHAINS)
    ess = mixing(idata)[1] if chart.root is not None and not was_interrupted(idata, chains, draws) else np.nan
    if ess < _EFFICIENT * chains * draws:  # as in a hierarchy, the peak is unlike the typical draws
        other = run_nuts(Chart(objective, chart.centre), options)
        idata = other if mixing(other)[1] > ess else idata
    if options.get("compute_convergence_checks", True) and not options.get("quiet"):
        log_warnings(run_convergence_checks(idata, model))
    return idata


def _starts(objective: Objective, initvals: list[Mapping] | None) -> list[Point]:
    model = objective.model
    own = {variable: value for variable, value in model.rvs_to_initial_values.items() if value is not None}
    if own or initvals:
        return [point for stated in initvals or [{}] for point in objective.initial(own | dict(stated))]
    drawn = {v: "prior" for v in model.free_RVs if not isinstance(v.owner.op, FlatRV | HalfFlatRV)}
    with contextlib.suppress(NotImplementedError):  # a distribution may have no draws
        return [objective.centre, *objective.initial(drawn, range(_STARTS))]
    return [objective.centre]


def _chart(objective: Objective, starts: list[np.ndarray], progressbar: bool) -> Chart:
    """Return the chart of the highest peak. Where there is none, or too many variables, only a start."""
    usable = [x for x in starts if objective(x)[0] > -np.inf]
    if not usable:
        raise ValueError(
            "The log density or its gradient is not finite at the start. See `model.debug()`, or pass `initvals`."
        )
    if objective.size > MOST_VARIABLES:  # the peak of so many latent values lies far from any typical draw
        return Chart(objective, usable[0])
    found = [maximise(objective, x, calls=_CALLS) for x in track(usable, "Finding the peak", progressbar)]
    peak = climb(objective, max(found, key=lambda pair: pair[1])[0])
    return Chart.around(objective, peak) if peak.reached else Chart(objective, usable[0])
