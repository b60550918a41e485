"""Training data as Dask collections, reduced partition by partition on the user's scheduler."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_mogp.models.data import Data, Declared, by_label, read_observed
from pymc_mogp.structure.arrays import as_numbers
from pymc_mogp.structure.form import Form
from pymc_mogp.structure.names import as_pandas, is_count, names_of
from pymc_mogp.structure.summary import Summary
from pymc_mogp.structure.survey import Survey

_NAMES = ("X", "y", "yerr")
_SAMPLE = 4096


def is_summarised(*data: Any) -> bool:
    """Say whether `data` hold a Dask collection or a `Summary`."""
    return any(isinstance(part, Summary) or type(part).__module__.startswith("dask") for part in data)


@dataclass(frozen=True, eq=False)
class Partitions:
    """Dask arrays `X`, `y` and any `yerr`, with the same rows in each block, after their first pass."""

    arrays: list[Any]
    survey: Survey
    sample: list[np.ndarray]

    def reduce(self, reduction: Any) -> Summary:
        """Add up `reduction` of every partition."""
        packed = _each_partition(reduction, self.arrays, reduction.shape, float).sum(axis=0).compute()
        return Summary(self.survey, self.sample, packed, reduction.fingerprint)


def read_summarised(declared: Declared, labels: tuple, X: Any, y: Any, yerr: Any) -> tuple[Data, Partitions | Summary]:
    """Check the arguments of `marginal_likelihood`. Return a sample of the data, and the source of their sums."""
    if isinstance(X, Summary):
        if y is not None or yerr is not None:
            raise ValueError("A summary stands for `X`, `y` and `yerr` together: give nothing else.")
        inputs, values, *errors = X.sample
        values = pd.DataFrame(values) if values.shape[1:] == (1,) else values  # one output, in wide form
        return replace(read_observed(declared, labels, inputs, values, next(iter(errors), None)), survey=X.survey), X

    def read(rows: list[np.ndarray]) -> Data:
        inputs, values, *errors = map(_like, given, rows)
        return read_observed(declared, labels, inputs, values, next(iter(errors), None))

    y = by_label(y, labels, "y")
    named = (names_of(y, 1) or labels) if is_count(labels) else labels
    given = [as_pandas(X), y, *([] if yerr is None else [by_label(yerr, named, "yerr")])]
    arrays = _aligned(given)
    probe = [np.zeros((1, *array.shape[1:])) for array in arrays]
    if len(labels) == 1 and arrays[0].ndim == 2 and declared.may_be_unread(arrays[0].shape[1]):
        probe[0] += (arrays[0] != 0).any(axis=0).compute()  # only the values can tell an input from an index
    form = read(probe).form
    first = functools.partial(_first_pass, form, 1 + _SAMPLE // arrays[0].numblocks[0])
    surveys, samples = zip(*_each_partition(first, arrays, (), object).compute(), strict=True)
    sample = [np.concatenate(parts)[:_SAMPLE] for parts in zip(*samples, strict=True)]
    if not len(sample[0]):
        raise ValueError("`y` has no observed value: every entry is NaN.")
    sample[1:] = [values.reshape(form.shape(len(values))) for values in sample[1:]]
    source = Partitions(arrays, functools.reduce(Survey.merge, surveys), sample)
    return replace(read(sample), survey=source.survey), source


def _like(original: Any, rows: np.ndarray) -> Any:
    return pd.DataFrame(rows, columns=original.columns) if names_of(original, 1) else rows


def _aligned(given: list[Any]) -> list[Any]:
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


def _each_partition(function: Callable[..., Any], arrays: list[Any], shape: tuple, dtype: type) -> Any:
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


def _apply(function: Callable[..., Any], shape: tuple, dtype: type, *blocks: Any) -> np.ndarray:
    X, *observed = map(as_numbers, blocks, _NAMES)
    result: np.ndarray = np.empty((1, *shape), dtype)
    try:
        result[0] = function(X[:, None] if X.ndim == 1 else X, *observed)
    except ValueError as error:
        raise ValueError(f"In a partition of {len(X):,} rows: {error}") from None
    return result


def _first_pass(form: Form, count: int, *arrays: np.ndarray) -> tuple[Survey, list[np.ndarray]]:
    """Return the survey of one partition, and up to `count` of its rows that hold a value."""
    survey, missing = Survey.measure(form, *arrays), np.isnan(arrays[1])
    rows = np.flatnonzero(~(missing if missing.ndim == 1 else missing.all(axis=1)))
    rows = np.sort(np.random.default_rng(0).choice(rows, min(count, len(rows)), replace=False))
    return survey, [array[rows] for array in arrays]
