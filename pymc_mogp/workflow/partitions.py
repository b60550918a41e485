"""Dask DataFrames: reading them, and predicting onto them, one partition at a time on the user's scheduler."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_mogp.data.columns import as_label, column
from pymc_mogp.data.table import Roles, Schema, Table, sample_rows
from pymc_mogp.models.mixture import SUMMARIES
from pymc_mogp.workflow.view import coordinate_name

IN_MEMORY = 1_000_000
"""Up to this many values, a Dask DataFrame is gathered, so that the exact solvers apply."""

_FAN_IN = 16


def _sampled(rows: np.ndarray, outputs: int) -> tuple[int, np.ndarray]:
    return len(rows), sample_rows(rows, outputs)


def _merged(parts: list[tuple[int, np.ndarray]], outputs: int) -> tuple[int, np.ndarray]:
    return sum(count for count, _ in parts), sample_rows(np.vstack([rows for _, rows in parts]), outputs)


def read_partitions(frame: Any, roles: Roles, log: bool, gather: bool) -> Table:
    """Read a Dask DataFrame. It stays in its partitions unless it is small and `gather` is set."""
    import dask
    import dask.array as da

    named = {*roles.inputs, *roles.outputs, roles.by}
    parts = frame[[name for name in frame.columns if as_label(name) in named]].to_delayed()
    schema = Schema.merge(dask.compute(*(dask.delayed(Schema.survey)(part, roles, log) for part in parts)))
    stacked, p = [dask.delayed(schema.stack)(part) for part in parts], len(schema.labels)
    samples = [dask.delayed(_sampled)(rows, p) for rows in stacked]
    while len(samples) > 1:
        samples = [dask.delayed(_merged)(samples[k : k + _FAN_IN], p) for k in range(0, len(samples), _FAN_IN)]
    count, sample = samples[0].compute()
    if gather and count <= IN_MEMORY:
        return Table.sorted(schema, np.vstack(dask.compute(*stacked)))
    rows = da.concatenate([da.from_delayed(part, (np.nan, len(schema.axes) + 2), float) for part in stacked])
    return Table(schema, Table.sorted(schema, sample).rows, (rows[:, :-1], rows[:, -1]), count)


def _flat(schema: Schema, predict: Callable[[pd.DataFrame], xr.Dataset], part: pd.DataFrame) -> pd.DataFrame:
    """Return the predictions for one partition, which may be empty, as a table."""
    n, p = len(part), len(schema.labels)
    if schema.names_outputs(part):
        row, output = np.arange(n), schema.output_index(part)
    else:
        row, output = np.divmod(np.arange(n * p), p)
    columns = {coordinate_name(name): column(schema.as_frame(part), name).array[row] for name in schema.roles.inputs}
    columns["output"] = pd.Categorical.from_codes(output, schema.labels)
    predictions = predict(part) if n else dict.fromkeys(SUMMARIES, np.empty((0, p)))
    return pd.DataFrame(
        columns | {name: np.asarray(predictions[name])[row, output] for name in SUMMARIES}, part.index[row]
    )


def predict_partitions(frame: Any, schema: Schema, predict: Callable[[pd.DataFrame], xr.Dataset]) -> Any:
    """Return a lazy table of predictions, with a row for each row of `frame` and each output that it asks for."""
    flat = functools.partial(_flat, schema, predict)
    return frame.map_partitions(flat, meta=flat(frame._meta))
