"""What a user passes as `solver=` to ask for an approximation, and the verdict on one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import At, Evaluator, is_random, roots
from pymc_mogp.solvers.lowrank.features import Features
from pymc_mogp.solvers.lowrank.solver import LowRank
from pymc_mogp.structure.form import Form
from pymc_mogp.structure.points import Points
from pymc_mogp.structure.survey import Survey
from pymc_mogp.structure.system import System

TOLERANCE = 0.01
"""The largest error of the predictive means that passes the check: root mean square, over the output's sd."""

ASSUMED_NOISE = 1 / 400  # of the signal's variance, where the noise is not known


class ApproximationWarning(UserWarning):
    """An approximation is too coarse for the hyperparameters in use."""


class Check(NamedTuple):
    """The verdict on an approximation."""

    ok: bool
    error: float
    """What the lack of resolution costs the predictive means: root mean square, as a share of the output's sd."""
    message: str
    enough: "Approximation"
    """An approximation that would do; the present one if it does."""
    reaches: bool = True
    """Whether it covers the new inputs that were asked about."""

    def __str__(self) -> str:
        return self.message


class Problem(NamedTuple):
    """A covariance and the data that it is for. Of data that are not in memory, `points` is a sample."""

    system: System
    form: Form
    points: Points
    survey: Survey

    def noise(self, variances: Any, signal: np.ndarray) -> np.ndarray:
        """Return each output's mean noise variance. A latent function has none, and is taken to be seen well."""
        noise = variances + self.survey.means[:, -1]
        return np.where(noise > 0, noise, ASSUMED_NOISE * signal + 1e-300)


class Approximation(ABC):
    """A request for the low-rank solver. It never changes: `settle` returns a new one."""

    fixed: ClassVar[bool] = False
    """Whether its features can be free of the hyperparameters, so that data may enter as sums."""

    @abstractmethod
    def settle(self, problem: Problem) -> "Approximation":
        """Return this request with every size filled in. Raise if it does not apply."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Return the arguments that make this request again, as numbers and arrays."""

    @abstractmethod
    def features(self, system: System) -> Features:
        """Return the features of a settled request."""

    @abstractmethod
    def check(self, problem: Problem, draws: Sequence[At], new: np.ndarray | None) -> Check:
        """Judge a settled request at `draws` of the hyperparameters, and for the `new` inputs, ``(m, d)``."""

    def __call__(self, system: System, points: Points) -> LowRank:
        return LowRank(system, points, self.features(system))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        ours, theirs = self.settings(), other.settings()
        return ours.keys() == theirs.keys() and all(np.array_equal(ours[key], theirs[key]) for key in ours)

    def __hash__(self) -> int:
        return hash(type(self))


def refusal(obstacle: str) -> ValueError:
    """Return the error for a model that the low-rank solver cannot take."""
    return ValueError(f"The lowrank solver does not apply: {obstacle}.")


def require_independent_noise(system: System) -> None:
    """Raise unless the low-rank solver can take `system`."""
    if system.noise_cov is not None:
        raise refusal("it needs noise that is independent among outputs, so no `noise_cov`")
    if not system.groups:
        raise refusal("the covariance is all white noise")


def prior_draws(graphs: Sequence[Variable], count: int = 100) -> list[At]:
    """Return the same draws every time from the prior of `graphs`; just one if they are not random."""
    evaluator = Evaluator([variable for variable in roots(graphs) if is_random(variable)])
    if not evaluator.inputs:
        return [At(evaluator, [])]
    try:
        values = pm.draw([pt.as_tensor(v) for v in evaluator.inputs], count, random_seed=0, mode=Mode("py", "merge"))
    except NotImplementedError as error:
        names = ", ".join(f"`{variable.name}`" for variable in evaluator.inputs)
        raise ValueError(
            f"The approximation takes its size from the prior of {names}, which cannot be drawn from. "
            "Use a proper prior, or state it in full: Hilbert(m, c, harmonics=...) or Inducing(Z)."
        ) from error
    return [At(evaluator, draw) for draw in zip(*values, strict=True)]
