"""What a GP of any kind becomes when it gets its data, and the density of each value given the others."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

from pymc_mogp.backends.evaluate import Hyperparameters
from pymc_mogp.backends.machine import reserve
from pymc_mogp.backends.progress import track
from pymc_mogp.data.observations import Observations
from pymc_mogp.models.rv import GPDistribution
from pymc_mogp.models.trace import Draws
from pymc_mogp.solvers.request import ApproximationWarning, Check


class MarginalLikelihood(GPDistribution):
    """The distribution of ``observations.y``, with the function integrated out."""

    def __init__(self, observations: Observations) -> None:
        self.observations, self.form, self.X = observations, observations.form, observations.X

    @abstractmethod
    def with_observations(self, observations: Observations) -> MarginalLikelihood:
        """Return the same model of other data."""

    @abstractmethod
    def leave_out(self, hyper: Hyperparameters, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `Posterior.leave_out`."""

    def check(self, draws: Draws | list[Hyperparameters], X: np.ndarray | None) -> Check | None:
        """Judge any approximation at a few of `draws`, and for the new inputs `X`."""
        return None

    def review(self, draws: Draws | list[Hyperparameters], X: np.ndarray | None) -> None:
        """Raise if an approximation does not reach `X`, and warn if it is too coarse."""
        check = self.check(draws, X)
        if check is None or check.ok:
            return
        if not check.reaches:
            raise ValueError(f"{check.message} A trace from this model stays valid for one built with it.")
        warnings.warn(check.message, ApproximationWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))


class LeaveOut:
    """Leaves out each ``"cell"`` or each ``"input"`` in turn, in the order in which the data list them.

    The closed form is that of Rasmussen and Williams (2006), eq. 5.12, for blocks.
    """

    def __init__(self, likelihood: MarginalLikelihood, draws: Draws, leave_out: str) -> None:
        if leave_out not in ("cell", "input"):
            raise ValueError(f"`leave_out` must be 'cell' or 'input', not {leave_out!r}.")
        self.likelihood, self.draws = likelihood, draws
        points = likelihood.observations.at(draws[0]).points
        self.members = np.arange(len(points))[:, None] if leave_out == "cell" else points.at_each_input
        first = np.where(self.members < 0, points.cell.max(), points.cell[self.members]).min(axis=1)
        self.order = np.argsort(first)
        rows = leave_out == "input" and likelihood.form.wide
        self.labels = first[self.order] // (likelihood.form.outputs if rows else 1)
        """Each cell's place in ``y.ravel()``, or each input's first row of `X`."""
        size = 8.0 * (len(self.draws) * len(first) + 4 * self.members.size * self.members.shape[1])
        reserve(size, f"Leaving out {len(first):,} terms for {len(self.draws):,} draws", "Thin the trace first.")

    def terms(self, progressbar: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield for each draw the log densities, and the whitened errors of prediction, ``(terms, k)``."""
        present, width = self.members >= 0, self.members.shape[1]
        both = present[:, :, None] & present[:, None, :]
        constant = present.sum(axis=1) * np.log(2 * np.pi) / 2
        for k in track(range(len(self.draws)), "Leaving out", progressbar):
            alpha, blocks = self.likelihood.leave_out(self.draws[k], self.members)
            # Given the rest, a block has the precision Λ = (C⁻¹)_bb and lies Λ⁻¹ α_b from its mean.
            if width == 1:
                L = np.sqrt(blocks)
                errors = alpha[self.members] / L[:, 0]
            else:
                L = np.linalg.cholesky(np.where(both, blocks, np.eye(width)))
                errors = np.linalg.solve(L, (alpha[self.members] * present)[..., None])[..., 0]
            density = np.log(L.diagonal(axis1=1, axis2=2)).sum(axis=1) - (errors**2).sum(axis=1) / 2 - constant
            yield density[self.order], errors[self.order]

    def log_likelihood(self, name: str, progressbar: bool) -> xr.DataArray:
        """Return the log densities over the draws' dims and ``{name}_obs``."""
        values = np.empty((len(self.draws), len(self.labels)))
        for k, (density, _) in enumerate(self.terms(progressbar)):
            values[k] = density
        coords = self.draws.coords | {f"{name}_obs": self.labels}
        return xr.DataArray(values.reshape(*self.draws.shape, -1), coords, tuple(coords), name)
