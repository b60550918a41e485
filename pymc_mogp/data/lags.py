"""The distinct pairs of inputs, so that a kernel is evaluated once for each."""

import numpy as np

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
