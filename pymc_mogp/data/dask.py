"""Training data as Dask arrays or tables, read partition by partition on the user's scheduler."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_mogp.data.arrays import as_numbers
from pymc_mogp.data.columns import as_label
from pymc_mogp.data.format import DeclaredColumns, InputFormat
from pymc_mogp.data.labels import as_pandas, by_name, is_count, names_of
from pymc_mogp.data.moments import Moments, Reduction, Summary
from pymc_mogp.data.observations import Observations, by_label, read_observed
from pymc_mogp.data.schema import Roles, Schema
from pymc_mogp.data.table import Table, sample_rows

if TYPE_CHECKING:
    from dask.array import Array

type Pass = tuple[Moments, list[np.ndarray]]

_NAMES = ("X", "y", "yerr")
_SAMPLE = 4096
_FAN_IN = 16

IN_MEMORY = 1_000_000
"""Up to this many values, a Dask DataFrame is gathered, so that the exact solvers apply."""


def is_dask(value: object) -> bool:
    """Say whether `value` is a Dask collection, without importing Dask."""
    return type(value).__module__.startswith("dask")


def is_summarised(*data: object) -> bool:
    """Say whether `data` hold a Dask collection or a `Summary`."""
    return any(isinstance(part, Summary) or is_dask(part) for part in data)


@dataclass(eq=False)
class Partitions:
    """Dask arrays `X`, `y` and any `yerr`, with the same rows in each block, after their first pass."""

    arrays: list[Array]
    moments: Moments
    sample: list[np.ndarray]
    summary: Summary | None = None

    def reduce(self, reduction: Reduction) -> Summary:
        """Add up `reduction` of every partition, once. The sums then stand for the arrays."""
        if self.summary is None:
            packed = _each_partition(reduction, self.arrays, reduction.shape, float).sum(axis=0).compute()
            self.summary = Summary(self.moments, self.sample, packed, reduction.fingerprint)
            self.arrays = []
        return self.summary.reduce(reduction)


def read_summarised(columns: DeclaredColumns, labels: tuple, X: Any, y: Any, yerr: Any) -> Observations:
    """Check the arguments of `marginal_likelihood`. Return a sample of the data, with the source of their sums."""
    if isinstance(X, Summary):
        if y is not None or yerr is not None:
            raise ValueError("A summary stands for `X`, `y` and `yerr` together: give nothing else.")
        inputs, values, *errors = X.sample
        values = pd.DataFrame(values) if values.shape[1:] == (1,) else values  # one output, in wide form
        return replace(read_observed(columns, labels, inputs, values, *errors), source=X)

    def read(rows: list[np.ndarray]) -> Observations:
        return read_observed(columns, labels, *map(_like, given, rows, strict=False))

    y = by_label(y, labels, "y")
    named = (names_of(y, 1) or labels) if is_count(labels) else labels
    given = [as_pandas(X), y, *([] if yerr is None else [by_label(yerr, named, "yerr")])]
    if columns.form and columns.form.names:
        given[0] = by_name(given[0], {1: columns.form.names}, "X", "the training inputs")
    arrays = _aligned(given)
    probe = [np.zeros((1, *array.shape[1:])) for array in arrays]
    if len(labels) == 1 and arrays[0].ndim == 2 and columns.may_be_unread(arrays[0].shape[1]):
        probe[0] += (arrays[0] != 0).any(axis=0).compute()  # only the values can tell an input from an index
    form = read(probe).form
    first = functools.partial(_first_pass, form, 1 + _SAMPLE // arrays[0].numblocks[0])
    moments, sample = _fold(first, _merge_passes, arrays)
    if not len(sample[0]):
        raise ValueError("`y` has no observed value: every entry is NaN.")
    sample[1:] = [values.reshape(form.shape(len(values))) for values in sample[1:]]
    return replace(read(sample), source=Partitions(arrays, moments, sample))


def read_partitions(frame: Any, roles: Roles, transform: Any, yerr: Any, gather: bool) -> Table:
    """Read a Dask DataFrame. It stays in its partitions unless it is small and `gather` is set."""
    import dask
    import dask.array as da

    parts = frame[[name for name in frame.columns if as_label(name) in roles.columns]].to_delayed()
    schema = Schema.merge(dask.compute(*(dask.delayed(Schema.survey)(part, roles) for part in parts)), transform, yerr)
    stacked, none = (dask.delayed(schema.stack)(part) for part in parts), schema.stack(frame._meta)
    rows = da.concatenate([da.from_delayed(part, (np.nan, none.shape[1]), float) for part in stacked])

    def sampled(rows: np.ndarray) -> tuple[int, np.ndarray]:
        return len(rows), sample_rows(rows, len(schema.labels))

    def merge(a: tuple[int, np.ndarray], b: tuple[int, np.ndarray]) -> tuple[int, np.ndarray]:
        return a[0] + b[0], sampled(np.vstack([a[1], b[1]]))[1]

    count, sample = _fold(sampled, merge, [rows])
    if gather and count <= IN_MEMORY:
        return Table.sorted(schema, rows.compute())
    X = rows.map_blocks(schema.stacked, chunks=(rows.chunks[0], schema.stacked(none).shape[1:]), dtype=float)
    return Table(schema, Table.sorted(schema, sample).rows, schema.arguments(rows, X), count)


def _like(original: Any, rows: np.ndarray) -> Any:
    return pd.DataFrame(rows, columns=original.columns) if names_of(original, 1) else rows


def _aligned(given: list[Any]) -> list[Array]:
    """Return Dask arrays whose blocks hold the same rows."""
    import dask.array as da

    arrays = [part.to_dask_array() if hasattr(part, "to_dask_array") else da.asarray(part) for part in given]
    for name, array in zip(_NAMES, arrays, strict=False):
        if array.ndim not in (1, 2):
            raise ValueError(f"`{name}` must have one or two axes, not shape {array.shape}.")
    if len({array.numblocks[0] for array in arrays}) > 1:  # as when Dask merges the small partitions of one column
        arrays = [array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array for array in arrays]
    if np.isnan(lengths := [array.shape[0] for array in arrays]).any():
        return arrays  # each partition checks its own lengths
    if len(set(lengths)) > 1:
        raise ValueError(f"`X`, `y` and any `yerr` must have as many rows as each other, not {lengths}.")
    finest = max((array.chunks[0] for array in arrays), key=len)
    return [array.rechunk({0: finest}) for array in arrays]


def _each_partition(function: Callable, arrays: list[Array], shape: tuple, dtype: type) -> Array:
    """Return a Dask array with ``function(X, y, *yerr)``, of the given `shape`, for each partition."""
    import dask.array as da

    axes = dict(zip("pq", shape, strict=False))
    pairs = [part for array, own in zip(arrays, "abc", strict=False) for part in (array, f"i{own}"[: array.ndim])]
    return da.blockwise(
        functools.partial(_apply, function, shape, dtype),
        ("i", *axes),
        *pairs,
        new_axes=axes,
        adjust_chunks={"i": (1,) * arrays[0].numblocks[0]},
        concatenate=True,
        align_arrays=False,
        token="pymc_mogp",
        meta=np.empty((0,) * (1 + len(shape)), dtype),
    )


def _fold[T](function: Callable[..., T], merge: Callable[[T, T], T], arrays: list[Array]) -> T:
    """Return `function` of each partition, merged in a tree so that few results are held at once."""
    import dask

    parts = [block[0] for block in _each_partition(function, arrays, (), object).to_delayed()]
    while len(parts) > 1:
        parts = [dask.delayed(functools.reduce)(merge, parts[k : k + _FAN_IN]) for k in range(0, len(parts), _FAN_IN)]
    return parts[0].compute()


def _apply(function: Callable, shape: tuple, dtype: type, *blocks: Any) -> np.ndarray:
    X, *observed = map(as_numbers, blocks, _NAMES, strict=False)
    result: np.ndarray = np.empty((1, *shape), dtype)
    try:
        result[0] = function(X[:, None] if X.ndim == 1 else X, *observed)
    except ValueError as error:
        raise ValueError(f"In a partition of {len(X):,} rows: {error}") from None
    return result


def _first_pass(form: InputFormat, count: int, *arrays: np.ndarray) -> Pass:
    """Return the moments of one partition, and up to `count` of its rows that hold a value."""
    moments, missing = Moments.measure(form, *arrays), np.isnan(arrays[1])
    rows = np.flatnonzero(~(missing if missing.ndim == 1 else missing.all(axis=1)))
    rows = np.sort(np.random.default_rng(0).choice(rows, min(count, len(rows)), replace=False))
    return moments, [array[rows] for array in arrays]


def _merge_passes(a: Pass, b: Pass) -> Pass:
    return a[0].merge(b[0]), [np.concatenate(pair)[:_SAMPLE] for pair in zip(a[1], b[1], strict=True)]
