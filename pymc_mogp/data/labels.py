"""The outputs' labels, and matching to them whatever has names: columns, rows, keys, coordinates and dims."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph import Variable
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.subtensor import Subtensor


def is_count(names: Sequence) -> bool:
    """Say whether `names` only number things."""
    return tuple(names) == tuple(range(len(names)))


def plain(name: Any) -> str:
    """Return what is left of a name without the spaces around it and the differences between Unicode's forms."""
    return unicodedata.normalize("NFKC", str(name)).strip()


def find(wanted: Sequence, names: Sequence) -> list[int]:
    """Return the place of each of `wanted` among `names`, or −1. Names that are only `plain` alike come second."""
    exact, alike = ({key(name): k for k, name in enumerate(names)} for key in (lambda name: name, plain))
    return [exact.get(name, alike.get(plain(name), -1)) for name in wanted]


def match(names: Sequence | None, wanted: Sequence, what: str, known: str = "the outputs") -> list[int] | None:
    """Return the place of each of `wanted` among `names`. None means that they go by position.

    That is so if they are in order already, or if either has no names to go by. Otherwise all must be there, once.
    """
    if names is None or tuple(names) == tuple(wanted):
        return None
    order = find(wanted, names)
    if min(order) >= 0 and len(set(order)) == len(order) and len(set(names)) == len(names):
        return order
    if is_count(names) or is_count(wanted):
        return None
    raise ValueError(f"The {what}, {list(names)}, are not {known} {list(wanted)}.")


def places(wanted: Any, known: Sequence, argument: str) -> list[int]:
    """Return where each of `wanted`, one label or a list of different ones, stands in `known`. None stands for all."""
    if wanted is None:
        return list(range(len(known)))
    found = find(list(wanted) if pd.api.types.is_list_like(wanted) else [wanted], known)
    if not found or min(found) < 0 or len(set(found)) < len(found):
        raise ValueError(f"`{argument}` must be among {list(known)}, once each, not {wanted!r}.")
    return found


def as_pandas(value: Any) -> Any:
    """Return any kind of table or labelled array as pandas holds it, and anything else as it is."""
    if isinstance(value, xr.DataArray) and value.ndim in (1, 2):
        return value.to_pandas() if value.indexes else value.to_numpy()
    if isinstance(value, xr.Dataset):
        return value.to_dataframe()
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        return pd.DataFrame(np.atleast_1d(value))
    if isinstance(value, pd.DataFrame | pd.Series):
        return value
    table = nw.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    return table.to_pandas() if isinstance(table, nw.DataFrame | nw.Series) else value


def names_of(value: Any, axis: int) -> tuple | None:
    """Return the names along an axis of `value`, as `as_pandas` returns it. A tensor has those of its dims.

    They carry over through arithmetic, transposing, and indexing along other axes.
    """
    if isinstance(value, Mapping):
        return None if axis else tuple(value)
    if isinstance(value, Variable):
        return _coordinate(value, axis) if axis < value.ndim else None
    if axis == 0:
        return tuple(value.index) if isinstance(value, pd.Series | pd.DataFrame) else None
    return tuple(value.columns) if hasattr(value, "columns") and value.ndim == 2 else None  # Dask's frames too


def _coordinate(tensor: Variable, axis: int) -> tuple | None:
    model = pm.Model.get_context(error_if_none=False)
    if model is None or tensor.type.broadcastable[axis]:
        return None
    if model.root.named_vars.get(tensor.name) is tensor and (dims := model.root.named_vars_to_dims.get(tensor.name)):
        return model.coords.get(dims[axis]) if axis < len(dims) else None
    op, parts = (tensor.owner.op, tensor.owner.inputs) if tensor.owner else (None, [])
    if isinstance(op, DimShuffle):
        return _coordinate(parts[0], op.new_order[axis])
    if isinstance(op, Subtensor):
        index = [*op.idx_list, *[slice(None)] * (parts[0].ndim - len(op.idx_list))]
        source = [k for k, entry in enumerate(index) if isinstance(entry, slice)][axis]
        return _coordinate(parts[0], source) if index[source] == slice(None) else None
    return next(filter(None, (_coordinate(part, axis) for part in parts)), None) if isinstance(op, Elemwise) else None


def by_name(value: Any, wanted: Mapping[int, Sequence], name: str, known: str = "the outputs") -> Any:
    """Return `value` with each axis in `wanted` in the order of those names. Further columns are dropped."""
    value = as_pandas(value)
    for axis, names in {axis: names_of(value, axis) for axis in wanted}.items():
        if isinstance(value, Variable) and max(find(wanted[axis], names or ())) < 0:
            continue  # a dim that calls the same things by other names
        order = match(names, wanted[axis], f"{'columns' if axis else 'rows'} of `{name}`", known)
        if isinstance(value, Mapping):
            entries = list(value.values())
            return entries if order is None else [entries[k] for k in order]
        if order is not None:
            index = (*[slice(None)] * axis, order)
            value = value[index] if isinstance(value, Variable) else value.iloc[index if axis else order]
    return value


def read_labels(num_outputs: Any) -> tuple:
    """Return the labels given, or 0 to ``p − 1`` for a count."""
    labels: tuple
    if isinstance(num_outputs, xr.DataArray):
        num_outputs = num_outputs.to_numpy()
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


class Labels(tuple):
    """The labels of a GP's outputs, once its arguments have been read. They may just count."""


class _Implied(Labels):
    """The labels of the dims of an argument. They order outputs that are only counted, but do not name them."""


def labels_for(num_outputs: Any, *arguments: Any, implied: bool = True) -> Labels:
    """Return `read_labels`. Outputs that are only counted take the labels of an argument that has some."""
    if isinstance(num_outputs, Labels):
        return num_outputs
    labels = Labels(read_labels(num_outputs))
    if not is_count(labels):
        return labels
    entries = [as_pandas(e) for value in arguments for e in (value if isinstance(value, list | tuple) else [value])]
    for entry in sorted(entries, key=lambda entry: isinstance(entry, Variable)):
        names = names_of(entry, 0) or ()
        if len(names) != len(labels) or is_count(names):
            continue
        if not isinstance(entry, Variable):
            return Labels(read_labels(names))
        return _Implied(names) if implied else labels
    return labels


def settle_labels(labels: tuple, others: Sequence | None) -> Labels:
    """Return `labels`, or a count if they are only implied by some dims and `others` are not the same ones."""
    unconfirmed = isinstance(labels, _Implied) and set(labels) != set(others or ())
    return Labels(range(len(labels)) if unconfirmed else labels)


def label_array(labels: tuple) -> np.ndarray:
    """Return labels as a coordinate, without turning the numbers among them into text."""
    alike = len({type(label) for label in labels}) == 1 and not isinstance(labels[0], tuple)
    return np.array(labels) if alike else np.fromiter(labels, object)
