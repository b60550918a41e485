"""`learn_dynamics`: reading its arguments, and assembling its result."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_mogp.backends import progress
from pymc_mogp.dynamics.learn.forecast import Forecaster
from pymc_mogp.dynamics.learn.law import LawTerms
from pymc_mogp.dynamics.learn.result import LearnedDynamics
from pymc_mogp.dynamics.learn.runs import Run, read_runs
from pymc_mogp.dynamics.learn.smoothing import first_smoother
from pymc_mogp.dynamics.learn.training import KINDS, POOR, STAGES, Training


def learn_dynamics(
    simulations: Iterable[tuple[ArrayLike, ArrayLike, ArrayLike]],
    domain: ArrayLike | None = None,
    periodic: bool | Sequence[bool] = False,
    n_basis: int | Sequence[int] | None = None,
    max_derivative: int = 2,
    cov_func: Any = None,
    *,
    fields: Sequence[str] | None = None,
    edges: str | None = None,
    progressbar: bool = True,
) -> LearnedDynamics:
    """Learn ``du/dt = F(u, ∇u, ∇²u)`` from noisy snapshots of a few runs.

    Parameters
    ----------
    simulations : list of (t, X, Y)
        One triple a run: its times, ``(T,)``, even or not; its own points, ``(n,)`` or ``(n, d)`` with
        ``d ≤ 3``; and the values, ``(T, n)`` or ``(T, n, fields)``, with NaN where one is missing. The columns
        of `X` are called x, y and z, unless it is a DataFrame.
    domain : list of (low, high), optional
        The box, one pair a column. By default, the extent of the points.
    periodic : bool, or one a column
    n_basis : int, or one a column, optional
        Fourier functions along each column. By default, as many as the points can show.
    max_derivative : int
        The highest order in the law: up to 4 if every column is periodic, and otherwise up to 2.
    cov_func : pm.gp.cov.Covariance, optional
        Adds a GP to the linear law. It reads the first ``input_dim`` of the terms u, u_x, u_y, u_xx, …, each
        in units of its standard deviation; with two fields they are u, v, u_x, v_x, …. Its amplitude is learned.
    fields : list of str, optional
        The fields' names. By default u, v and w.
    edges : {"fixed", "insulated"}, optional
        What holds at every face that is not periodic. By default, each face's kind is read off the runs.
    progressbar : bool

    Returns
    -------
    LearnedDynamics
        A `RuntimeWarning` says if the law replays the runs poorly.

    Examples
    --------
    >>> rng, t, x, k = np.random.default_rng(0), np.linspace(0, 1, 11), np.linspace(0, 2 * np.pi, 40), np.c_[1:4]
    >>> heat = [np.exp(-0.2 * t[:, None] * k.T**2) @ np.sin(k * x + rng.uniform(0, 6, (3, 1))) for _ in range(4)]
    >>> runs = [(t, x, rng.normal(u + rng.normal(), 0.01)) for u in heat]
    >>> law = learn_dynamics(runs, domain=[(0, 2 * np.pi)], periodic=True, progressbar=False)
    >>> law.coefficients.sel(term="u_xx").round(2).item()
    0.2
    """
    simulations = list(simulations)
    runs, box = read_runs(simulations, domain, periodic)
    highest = 4 if box.periodic.all() else 2
    if not isinstance(max_derivative, Integral) or not 0 <= max_derivative <= highest:
        raise ValueError(f"`max_derivative` must be a whole number from 0 to {highest} here, not {max_derivative!r}.")
    if not (edges is None or (isinstance(edges, str) and edges in KINDS)):
        raise ValueError(f"`edges` must be one of {KINDS} or None, not {edges!r}.")
    terms = LawTerms(field_names(fields, runs[0].Y.shape[1]), box.columns, max_derivative)
    if cov_func is not None:
        terms.check(cov_func)
    centre, scale = units(runs, terms.fields)
    runs = [replace(run, Y=(run.Y - centre[:, None]) / scale[:, None]) for run in runs]

    fit, grow = Training(runs, first_smoother(runs, box, n_basis), terms), n_basis is None
    list(progress.track(fit.stages(grow, cov_func, edges), "Learning", progressbar, STAGES))
    if not fit.unexplained.max() < POOR:
        warnings.warn(doubt(fit), RuntimeWarning, stacklevel=2)
    forecaster = Forecaster(fit.law, fit.smoother, grow, fit.deviations, fit.unexplained)
    return LearnedDynamics(forecaster, centre, scale, several=np.ndim(simulations[0][2]) == 3, runs=len(runs))


def field_names(fields: Sequence[str] | None, count: int) -> list[str]:
    if fields is None:
        return list("uvw"[:count]) if count <= 3 else [f"u{k}" for k in range(count)]
    names = [fields] if isinstance(fields, str) else [str(name) for name in fields]
    if len(names) != count:
        raise ValueError(f"`fields` has {len(names)} names, but `Y` has {count} fields.")
    return names


def units(runs: Sequence[Run], names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each field's mean and standard deviation."""
    values = np.hstack([run.Y.swapaxes(0, 1).reshape(len(names), -1) for run in runs])
    for field in np.flatnonzero(np.nanmin(values, axis=1) == np.nanmax(values, axis=1)).tolist():
        raise ValueError(f"The field {names[field]} has the same value everywhere, so it shows no law.")
    return np.nanmean(values, axis=1), np.nanstd(values, axis=1)


def doubt(fit: Training) -> str:
    if "unknown" in fit.law.edges:
        return "A face is neither fixed nor insulated (see `.edges`): the law is unchecked, and cannot forecast."
    share = fit.unexplained.max()
    fault = "blows up on its own runs" if np.isnan(share) else f"misses {share:.0%} of the change in its own runs"
    return (
        f"The learned law {fault}. It may need a `cov_func`, a higher `max_derivative`, another `domain`, or "
        "more points and snapshots."
    )
