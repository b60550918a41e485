"""Observed or wanted cells, sorted for the solvers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_mogp.data.arrays import refuse
from pymc_mogp.data.format import InputFormat
from pymc_mogp.data.lags import lag_table


@dataclass(frozen=True, eq=False)
class Points:
    """``N`` cells, sorted by input, then site, then output.

    A *site* is one reading of the outputs at an input, and holds each output at most once. Correlated noise
    acts within a site. It is a row in wide form. In stacked form, the k-th values of the outputs at an input
    share a site.
    """

    inputs: np.ndarray
    """The distinct inputs, ``(n, d)``, sorted."""
    position: np.ndarray
    """Each point's row of `inputs`."""
    site: np.ndarray
    """Each point's site, counted from 0."""
    output: np.ndarray
    """Each point's output."""
    cell: np.ndarray
    """Each point's place in ``y.ravel()``."""

    def __len__(self) -> int:
        return len(self.cell)

    @cached_property
    def rows(self) -> np.ndarray:
        """Each point's inputs and output index, ``(N, d + 1)``."""
        return np.column_stack([self.inputs[self.position], self.output])

    @cached_property
    def lags(self) -> list[np.ndarray]:
        """The `lag_table` of `inputs`, with a symmetric `slot`."""
        slot, *lags = lag_table(self.inputs)
        return [np.maximum(slot, slot.T), *lags]

    @cached_property
    def site_position(self) -> np.ndarray:
        """Each site's row of `inputs`."""
        return self.position[starts(self.site)]

    @cached_property
    def at_each_input(self) -> np.ndarray:
        """The points at each distinct input, ``(n, most)``, padded with −1."""
        first = np.flatnonzero(starts(self.position))
        rank = np.arange(len(self)) - first[self.position]
        members = np.full((len(first), rank.max() + 1), -1)
        members[self.position, rank] = np.arange(len(self))
        return members

    @cached_property
    def cell_order(self) -> np.ndarray:
        """The indices that undo the sorting."""
        return np.argsort(self.cell)

    def part(self, span: slice) -> "Points":
        """Return a stretch of the points."""
        position, site = self.position[span], self.site[span]
        inputs = self.inputs[position[0] : position[-1] + 1]
        return Points(inputs, position - position[0], site - site[0], self.output[span], self.cell[span])

    def in_cell_order(self, values: np.ndarray) -> np.ndarray:
        """Undo the sorting, of a vector or a square matrix."""
        return values[self.cell_order] if values.ndim == 1 else values[np.ix_(self.cell_order, self.cell_order)]


def starts(*keys: np.ndarray) -> np.ndarray:
    """Mark the entries at which any of `keys` differs from the entry before, and the first."""
    marks = np.ones(len(keys[0]), bool)
    marks[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return marks


def _count(marks: np.ndarray) -> np.ndarray:
    return np.cumsum(marks, dtype=np.int32) - 1


def sort_points(inputs: np.ndarray, output: np.ndarray, cell: np.ndarray, row: np.ndarray | None) -> Points:
    """Sort cells, given each one's `inputs`, ``(N, d)``, and in wide form its `row`."""
    order = np.lexsort((output, *(() if row is None else (row,)), *inputs.T[::-1]))
    inputs, output, cell = inputs[order], output[order], cell[order]
    new_input = starts(*inputs.T)
    position = _count(new_input)
    if row is not None:
        return Points(inputs[new_input], position, _count(starts(row[order])), output, cell)
    first = starts(position, output)
    repeat = np.arange(len(cell)) - np.flatnonzero(first)[_count(first)]
    order = np.lexsort((repeat, position))
    site = _count(starts(position, repeat[order]))
    return Points(inputs[new_input], position, site, output[order], cell[order])


def arrange(
    form: InputFormat, name: str, X: np.ndarray, y: np.ndarray | None = None, yerr: np.ndarray | None = None
) -> Points:
    """Check the data and return the cells at which `y` is not NaN; without `y`, all cells."""
    inputs, output = form.split(X, name)
    cell = np.arange(len(output)) if y is None else np.flatnonzero(observed_cells(form, len(X), y, yerr))
    if not len(cell):
        raise ValueError("`y` has no observed value: every entry is NaN.")
    row = cell // form.outputs if form.wide else cell
    return sort_points(inputs[row], output[cell], cell, row if form.wide else None)


def join(first: Points, second: Points) -> Points:
    """Return both sets as one, whose cells count the points of `first`, then those of `second`."""
    rows = np.vstack([first.rows, second.rows])
    return sort_points(rows[:, :-1], rows[:, -1].astype(np.int32), np.arange(len(rows)), None)


def observed_cells(form: InputFormat, length: int, y: np.ndarray, yerr: np.ndarray | None) -> np.ndarray:
    """Check `y` and `yerr` for `length` rows of `X`, and mark the values that are not missing."""
    if y.shape not in (form.shape(length), (*form.shape(length), 1)):
        raise ValueError(f"`X` has {length} rows, so `y` must have shape {form.shape(length)}, not {y.shape}.")
    refuse(np.isinf(y), y, "`y` must be finite, or NaN where missing")
    observed = ~np.isnan(y)
    if yerr is not None:
        if yerr.shape not in (form.shape(length), (*form.shape(length), 1)):
            raise ValueError(f"`yerr` must be shaped like `y`, {y.shape}, not {yerr.shape}.")
        yerr = yerr.reshape(y.shape)
        refuse(observed & ~((yerr >= 0) & (yerr < np.inf)), yerr, "`yerr` must be finite and not negative")
    return observed
