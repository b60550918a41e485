"""Predicting onto a Dask DataFrame, one partition at a time on the user's scheduler."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_mogp.data.columns import column
from pymc_mogp.data.schema import Schema
from pymc_mogp.models.mixture import SUMMARIES
from pymc_mogp.workflow.view import coordinate_name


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
