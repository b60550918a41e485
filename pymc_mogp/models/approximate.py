"""Tying an approximation to a model's data, and checking it against the hyperparameters that it is used with."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pymc_mogp.backends.evaluate import At, current_value, is_constant
from pymc_mogp.models.data import Data
from pymc_mogp.models.process import Process
from pymc_mogp.models.reduced import ReducedProcess, is_affine, require_noise
from pymc_mogp.solvers.choice import choose
from pymc_mogp.solvers.lowrank.approximation import Approximation, ApproximationWarning, Check, Problem
from pymc_mogp.solvers.lowrank.solver import fixed_weights
from pymc_mogp.structure.survey import Survey
from pymc_mogp.structure.system import System

_DRAWS = 20


def _values(data: Data) -> list[np.ndarray]:
    """Return `X`, `y` and any `yerr` as they are now. A latent `y` counts as zero."""
    X, y, *errors = (current_value(tensor) for tensor in (data.X, data.y, data.yerr) if tensor is not None)
    return [X, np.zeros(data.form.shape(len(X))) if y is None else y, *errors]  # type: ignore[arg-type,list-item]


class Review:
    """Settles `request` for `system` and the `data` as first seen, and judges the resulting `approximation`."""

    def __init__(self, request: Approximation, system: System, data: Data) -> None:
        survey = data.survey or Survey.measure(data.form, *_values(data))
        self.problem, self.data = Problem(system, data.form, data.points, survey), data
        self.approximation = request.settle(self.problem)

    def check(self, draws: Sequence[At] | Any, X: np.ndarray | None) -> Check:
        """Return the verdict for a few of `draws`, and for the new inputs `X`."""
        problem, data = self.problem, self.data
        if not all(is_constant(tensor) for tensor in (data.X, data.y, data.yerr) if tensor is not None):
            values = _values(data)
            problem = problem._replace(points=data.arrange(*values), survey=Survey.measure(data.form, *values))
        chosen = [draws[k] for k in np.unique(np.linspace(0, len(draws) - 1, _DRAWS).astype(int))]
        return self.approximation.check(problem, chosen, None if X is None else data.form.split(X, "Xnew")[0])

    def __call__(self, draws: Sequence[At] | Any, X: np.ndarray | None) -> None:
        """Raise if the approximation does not reach `X`, and warn if it is too coarse."""
        check = self.check(draws, X)
        if not check.reaches:
            raise ValueError(f"{check.message} A trace from this model stays valid for one built with it.")
        if not check.ok:
            warnings.warn(check.message, ApproximationWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def require_summable(request: Any, means: Sequence[Any]) -> None:
    """Raise unless data that are not in memory can go with the solver `request` and with `means`."""
    if not (isinstance(request, Approximation) and request.fixed):
        raise ValueError(f"Dask data enter as sums over a fixed basis, so they need solver=Hilbert(), not {request!r}.")
    if not all(is_affine(part) for part in means if part is not None):
        raise ValueError("With Dask data, `means` must be constants or `Linear`. Subtract any other mean from `y`.")


def approximate(process: Process, source: Any) -> tuple[Process, Review | None]:
    """Return `process` with its approximation settled, and on sums if it can be. `source` holds any Dask data."""
    if not isinstance(process.request, Approximation):
        return process, None
    system, data = process.system, process.data
    review = Review(process.request, system, data)
    if is_constant(system.variances) and not system.uneven_white:
        errors = sum(known.ravel()[data.points.cell] ** 2 for known in _values(data)[2:])
        require_noise(np.asarray(current_value(system.variances))[data.points.output] + errors)
    arguments = data, process.mean, process.terms, process.noise, process.jitter, review.approximation
    fixed = review.approximation.features(system).reducer is not None
    if fixed and fixed_weights(system) and all(map(is_affine, process.mean.parts)):
        choose(system, data.points, review.approximation)  # refuses a basis that is too large, before the data are read
        return ReducedProcess(*arguments, survey=review.problem.survey, source=source), review
    if source is not None:
        cause = "noise that is learned beside `yerr`, or that varies with the input," if fixed else "a learned period"
        raise ValueError(f"With Dask data the sums are made once, and {cause} would change them at every step.")
    return Process(*arguments), review
