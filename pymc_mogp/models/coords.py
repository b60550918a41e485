"""The outputs' labels, and their coordinates in a model."""

from collections import Counter
from numbers import Integral
from typing import Any
from weakref import WeakSet

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pymc_mogp.backends.evaluate import current_value

_LABELLED: WeakSet[pm.Model] = WeakSet()
"""The models whose ``output`` coordinate was added by the library."""


def read_labels(num_outputs: Any) -> tuple:
    """Return the labels given, or 0 to ``p − 1`` for a count."""
    labels: tuple
    if isinstance(num_outputs, Integral) and not isinstance(num_outputs, bool):
        labels = tuple(range(int(num_outputs)))
    elif isinstance(num_outputs, str | set) or not hasattr(num_outputs, "__iter__"):
        labels = ()
    else:
        labels = tuple(x.item() if isinstance(x, np.str_ | np.number) else x for x in num_outputs)
    if not labels:
        raise ValueError(f"`num_outputs` must be a positive count or a list of labels, not {num_outputs!r}.")
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise ValueError(f"The outputs' labels must differ, but {repeated[0]!r} is repeated.")
    return labels


def labels_for(num_outputs: Any, *arguments: Any) -> tuple:
    """Return `read_labels`. Outputs that are only counted take the labels of a pandas object among `arguments`."""
    labels = read_labels(num_outputs)
    entries = (entry for value in arguments for entry in (value if isinstance(value, list | tuple) else [value]))
    found = (entry.index for entry in entries if isinstance(entry, pd.Series | pd.DataFrame))
    return (
        read_labels(next((index for index in found if len(index) == len(labels)), labels))
        if is_count(labels)
        else labels
    )


def in_order(value: Any, labels: tuple, name: str) -> Any:
    """Put the rows of a Series or DataFrame in the order of `labels`, and its columns too if they are the same."""
    if isinstance(value, list | tuple):
        return [in_order(entry, labels, name) for entry in value]
    if not isinstance(value, pd.Series | pd.DataFrame) or len(value) != len(labels):
        return value
    if set(value.index) != set(labels):
        if is_count(tuple(value.index)) or is_count(labels):
            return value.to_numpy()
        raise ValueError(f"The rows of `{name}`, {list(value.index)}, are not the outputs {list(labels)}.")
    square = value.ndim == 2 and set(value.columns) == set(labels) and name != "W"
    return (value.loc[list(labels), list(labels)] if square else value.loc[list(labels)]).to_numpy()


def is_count(labels: tuple) -> bool:
    """Say whether `labels` only number the outputs."""
    return labels == tuple(range(len(labels)))


def add_coord(model: pm.Model, wanted: str, values: tuple, owner: str) -> str:
    """Add a coordinate and return its name: `wanted`, prefixed by `owner` if that is taken by other values."""
    if len(set(map(type, values))) > 1:  # which nutpie refuses
        values = tuple(map(str, values))
    taken = wanted in model.named_vars or model.coords.get(wanted, values) != values
    name = f"{owner}_{wanted}" if taken else wanted
    if name not in model.coords:
        model.add_coord(name, values)
        if name == "output":
            _LABELLED.add(model.root)
    return name


def output_dims(model: pm.Model, labels: tuple, owner: str) -> tuple[str, str]:
    """Return the dims of the rows and the columns of a matrix among outputs."""
    return add_coord(model, "output", labels, owner), add_coord(model, "output_2", labels, owner)


def declared_outputs(model: pm.Model) -> tuple:
    """Return the ``output`` coordinate that the user gave the model, if any."""
    return () if model.root in _LABELLED else model.coords.get("output") or ()


def read_dims(
    name: str, shape: tuple[int, ...], labels: tuple, model: pm.Model, kwargs: dict[str, Any]
) -> tuple | None:
    """Take `dims` and `shape` out of `kwargs`, check them against `shape`, and return `dims`.

    A second axis lies over the outputs. It gets their `labels`, unless the model has its coordinate already.
    """
    dims, stated = kwargs.pop("dims", None), kwargs.pop("shape", None)
    if stated is not None and tuple(np.atleast_1d(current_value(pt.as_tensor(stated)))) != shape:
        raise ValueError(f"`{name}` has shape {shape}, not the {stated} given as `shape`.")
    if dims is None:
        return None
    dims = (dims,) if isinstance(dims, str) else tuple(dims)
    lengths = [model.dim_lengths.get(dim) for dim in dims]
    found = [n if length is None else current_value(length) for n, length in zip(shape, lengths, strict=False)]
    if len(dims) != len(shape) or any(a is not None and a != b for a, b in zip(found, shape, strict=True)):
        raise ValueError(f"`{name}` has shape {shape}, which its dims {dims} do not match.")
    if len(dims) == 2 and dims[1] is not None:
        known = model.coords.get(dims[1] if dims[1] in model.coords else add_coord(model, dims[1], labels, name))
        if known is not None and known != labels and set(known) == set(labels):
            raise ValueError(f"The dim {dims[1]!r} lists the outputs as {list(known)}, but the GP as {list(labels)}.")
    return dims


def labelled_dims(name: str, labels: tuple, model: pm.Model) -> tuple[str, str]:
    """Return the dims of a variable in wide form for which the user has named none."""
    return f"{model.name_for(name)}_dim_0", add_coord(model, "output", labels, name)
