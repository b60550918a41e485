"""The density of each value, or of each input's values, given all the others."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from pymc_mogp.backends.progress import track
from pymc_mogp.solvers.base import reserve


class LeaveOut:
    """Leaves out each ``"cell"`` or each ``"input"`` in turn, in the order in which the data list them."""

    def __init__(self, gp: Any, idata: Any, leave_out: str) -> None:
        if leave_out not in ("cell", "input"):
            raise ValueError(f"`leave_out` must be 'cell' or 'input', not {leave_out!r}.")
        self.process = process = gp.process
        self.draws = gp.draws([*process.graphs, process.data.y], idata)
        points = process.state(self.draws[0]).solver.points
        self.members = np.arange(len(points))[:, None] if leave_out == "cell" else points.at_each_input
        first = np.where(self.members < 0, points.cell.max(), points.cell[self.members]).min(axis=1)
        self.order = np.argsort(first)
        rows = leave_out == "input" and process.form.wide
        self.labels = first[self.order] // (process.form.outputs if rows else 1)
        """Each cell's place in ``y.ravel()``, or each input's first row of `X`."""
        size = 8.0 * (len(self.draws) * len(first) + 4 * self.members.size * self.members.shape[1])
        reserve(size, f"Leaving out {len(first):,} terms for {len(self.draws):,} draws", "Thin the trace first.")

    def terms(self, progressbar: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield for each draw the log densities, and the whitened errors of prediction, ``(terms, k)``."""
        present, width = self.members >= 0, self.members.shape[1]
        both, constant = (
            present[:, :, None] & present[:, None, :],
            present.sum(axis=1) * np.log(2 * np.pi) / 2,
        )
        for k in track(range(len(self.draws)), "Leaving out", progressbar):
            solver, residual, extra = self.process.state(at := self.draws[k])
            alpha, blocks = solver.condition(at, residual, extra).leave_out(self.members)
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
