"""What the requests for the low-rank solver share."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import Evaluator, Hyperparameters, current_value, is_random, known_value, roots
from pymc_mogp.cov.mean import is_affine
from pymc_mogp.cov.structure import GPStructure
from pymc_mogp.data.moments import Moments
from pymc_mogp.data.observations import Observations
from pymc_mogp.solvers.base import Solver
from pymc_mogp.solvers.lowrank.features import Features
from pymc_mogp.solvers.lowrank.solver import LowRank, fixed_weights, require_noise
from pymc_mogp.solvers.lowrank.summed import Summed
from pymc_mogp.solvers.request import Request, refusal

TOLERANCE = 0.01
"""The largest error of the predictive means that passes the check: root mean square, over the output's sd."""

ASSUMED_NOISE = 1 / 400  # of the signal's variance, where the noise is not known


def mean_noise(moments: Moments, variances: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Return each output's mean noise variance. A latent function has none, and is taken to be seen well."""
    noise = variances + moments.means[:, -1]
    return np.where(noise > 0, noise, ASSUMED_NOISE * signal + 1e-300)


class Approximation(Request):
    """A request for the low-rank solver, on some kind of `Features`."""

    way_out = "Ask for a smaller approximation. Hilbert with noise per output needs no memory for the data."

    @abstractmethod
    def sized(self, structure: GPStructure, observations: Observations) -> Approximation:
        """Return this request with every size filled in."""

    @abstractmethod
    def features(self, structure: GPStructure) -> Features:
        """Return the features of a settled request."""

    def settle(self, structure: GPStructure, observations: Observations) -> Approximation:
        if structure.noise_cov is not None:
            raise refusal(LowRank.name, "it needs noise that is independent among outputs, so no `noise_cov`")
        if not structure.groups:
            raise refusal(LowRank.name, "the covariance is all white noise")
        variances, points = current_value(structure.variances), observations.points
        if variances is not None and not structure.white_groups and not observations.latent:
            errors = sum(known_value(yerr).ravel()[points.cell] ** 2 for yerr in observations.errors)
            require_noise(variances[points.output] + errors)
        return self.sized(structure, observations)

    def candidates(self, structure: GPStructure, observations: Observations) -> list[Solver]:
        features = self.features(structure)
        fixed = features.reducer is not None
        if fixed and fixed_weights(structure) and all(map(is_affine, structure.mean.parts)) and not observations.latent:
            return [Summed(structure, observations, features)]
        if observations.source:
            cause = (
                "noise that is learned beside `yerr`, or that varies with the input," if fixed else "a learned period"
            )
            raise ValueError(f"With Dask data the sums are made once, and {cause} would change them at every step.")
        return [LowRank(structure, observations, features)]


def prior_draws(graphs: Sequence[Variable], count: int = 100) -> list[Hyperparameters]:
    """Return the same draws every time from the prior of `graphs`; just one if they are not random."""
    evaluator = Evaluator([variable for variable in roots(graphs) if is_random(variable)])
    if not evaluator.inputs:
        return [Hyperparameters(evaluator, [])]
    try:
        values = pm.draw([pt.as_tensor(v) for v in evaluator.inputs], count, random_seed=0, mode=Mode("py", "merge"))
    except NotImplementedError as error:
        names = ", ".join(f"`{variable.name}`" for variable in evaluator.inputs)
        raise ValueError(
            f"The approximation takes its size from the prior of {names}, which cannot be drawn from. "
            "Use a proper prior, or state it in full: Hilbert(m, c, harmonics=...) or Inducing(Z)."
        ) from error
    return [Hyperparameters(evaluator, draw) for draw in zip(*values, strict=True)]
