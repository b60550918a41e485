"""Observed or wanted cells, sorted for the solvers, and their distinct pairs, at which kernels are evaluated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_mogp.data.arrays import refuse
from pymc_mogp.data.format import InputFormat

# Inputs count as a grid only when rounding explains their distance from it, and that is a tiny part of a step.
_ROUNDING = 4 * np.finfo(float).eps
_PART_OF_STEP = 1e-10


def triangle(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `slot`, ``(n, n)``, and the two members of each pair. ``slot[i, j]`` numbers the pair if i ≤ j."""
    i = np.arange(n, dtype=np.int64)
    slot = np.triu((i * n - i * (i + 1) // 2).astype(np.int32)[:, None] + i.astype(np.int32))
    first, second = np.triu_indices(n)
    return slot, first, second


def lag_table(inputs: np.ndarray) -> list[np.ndarray]:
    """Return `slot` as for `triangle`, then each pair's lag along each column, up to sign.

    On a grid, even one with holes, pairs with the same lag share a slot.
    """
    grid = _grid(inputs)
    if grid is None:
        slot, first, second = triangle(len(inputs))
        return [slot, *(column[second] - column[first] for column in inputs.T)]
    sizes = [int(nodes.max()) + 1 for nodes, _ in grid]
    code = np.zeros((len(inputs),) * 2, np.int32)
    for (nodes, _), size in zip(grid, sizes, strict=True):
        code = code * size + np.abs(nodes[:, None] - nodes)
    used = np.zeros(np.prod(sizes), bool)
    used[code] = True
    counts = np.unravel_index(np.flatnonzero(used), sizes)
    slot = (np.cumsum(used, dtype=np.int32) - 1)[code]
    return [slot, *(count * step for count, (_, step) in zip(counts, grid, strict=True))]


def count_lags(inputs: np.ndarray) -> float:
    """Return a bound on the number of slots in `lag_table`."""
    grid = _grid(inputs)
    return len(inputs) ** 2 / 2 if grid is None else np.prod([nodes.max() + 1.0 for nodes, _ in grid])


def _grid(inputs: np.ndarray) -> list[tuple[np.ndarray, float]] | None:
    """Return each column's node numbers and step, if the grid has far fewer nodes than there are pairs."""
    budget, grid = min(len(inputs) ** 2 / 4, 2.0**30), []
    for column in inputs.T:
        if (found := _nodes(column, budget)) is None:
            return None
        grid.append(found)
        budget /= found[0].max() + 1
    return grid


def _nodes(column: np.ndarray, budget: float) -> tuple[np.ndarray, float] | None:
    offset = column - column.min()
    values = np.unique(offset)
    if len(values) == 1:
        return np.zeros(len(column), np.int32), 0.0
    gaps = np.diff(values)
    for parts in range(1, 33):  # the smallest gap may span several steps, as with months counted in days
        count = np.rint(gaps * parts / gaps.min()).sum()
        if count >= budget:
            break
        step = values[-1] / count
        tolerance = min(_ROUNDING * np.abs(column).max(), _PART_OF_STEP * step)
        if np.abs(np.rint(values / step) * step - values).max() <= tolerance:
            return np.rint(offset / step).astype(np.int32), step
    return None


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

    def lags(self, width: int) -> list[np.ndarray]:
        """Return the `lag_table` of the first `width` columns of `inputs`, with a symmetric `slot`."""
        if width not in self._lags:
            slot, *lags = lag_table(self.inputs[:, :width])
            self._lags[width] = [np.maximum(slot, slot.T, dtype=np.intp), *lags]  # `take` would convert it each time
        return self._lags[width]

    @cached_property
    def _lags(self) -> dict[int, list[np.ndarray]]:
        return {}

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

    def part(self, span: slice) -> Points:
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
