"""What the library puts into a PyMC model: coordinates, and nothing at all if a call is refused."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import current_value
from pymc_mogp.cov import Graph
from pymc_mogp.data.labels import as_pandas, by_name, is_count, match, names_of
from pymc_mogp.data.observations import Observations


def _containers(model: pm.Model | None) -> Iterator[list | dict]:
    """Yield the lists and dicts in which `model` and its parents keep their variables and coordinates."""
    if model is not None:
        yield from (value for value in vars(model).values() if isinstance(value, list | dict))
        yield from _containers(model.parent)


@contextmanager
def unchanged_on_error(models: Iterable[pm.Model | None]) -> Iterator[None]:
    """Take back whatever the block has added to `models`, if it raises."""
    lengths = [(container, len(container)) for model in models for container in _containers(model)]
    try:
        yield
    except BaseException:
        for container, length in lengths:
            while len(container) > length:
                container.pop() if isinstance(container, list) else container.popitem()
        raise


_LABELLED: WeakKeyDictionary[pm.Model, Variable] = WeakKeyDictionary()
"""The length of the ``output`` coordinate that the library added to a model."""


def in_order(value: Any, labels: tuple, name: str) -> Any:
    """Put an argument that has an entry, or a row, for each output in the order of `labels`. Lists hold several."""
    if isinstance(value, list | tuple) or (isinstance(value, xr.DataArray) and value.ndim == 3):
        return [in_order(entry, labels, name) for entry in value]
    if isinstance(value, Graph) and value.nodes is not None:
        order = match(value.nodes, labels, f"nodes of `{name}`")
        return value if order is None else value.B[order][:, order]
    value, square = as_pandas(value), name in ("B", "noise_cov")
    first = int(getattr(value, "ndim", 0) > (2 if square or name == "W" else 1))  # a first axis may list the kernels
    sizes = {axis: len(names_of(value, axis) or ()) for axis in range(first, first + 1 + square)}
    if square and is_count(labels) and set(names_of(value, first) or ()) == set(names_of(value, first + 1) or [None]):
        labels = names_of(value, first)  # type: ignore[assignment]  # its columns must still follow its rows
    axes = [axis for axis, size in sizes.items() if size == len(labels) or isinstance(value, Mapping)]
    value = by_name(value, dict.fromkeys(axes, labels), name)
    return value.to_numpy() if isinstance(value, pd.Series | pd.DataFrame) else value


def add_coord(model: pm.Model, wanted: str, values: tuple, owner: str) -> str:
    """Add a coordinate and return its name: `wanted`, prefixed by `owner` if that is taken by other values."""
    if len(set(map(type, values))) > 1:  # which nutpie refuses
        values = tuple(map(str, values))
    names = itertools.chain([wanted, f"{owner}_{wanted}"], (f"{owner}{k}_{wanted}" for k in itertools.count(2)))
    name = next(n for n in names if not model.named_vars.tree_contains(n) and model.coords.get(n, values) == values)
    if name not in model.coords:
        model.add_coord(name, values)
        if name == "output":
            _LABELLED[model.root] = model.dim_lengths[name]
    return name


def output_dims(model: pm.Model, labels: tuple, owner: str) -> tuple[str, str]:
    """Return the dims of the rows and the columns of a matrix among outputs."""
    return add_coord(model, "output", labels, owner), add_coord(model, "output_2", labels, owner)


def declared_outputs(model: pm.Model) -> tuple:
    """Return the ``output`` coordinate that the user gave the model, if any."""
    return () if _LABELLED.get(model.root) is model.dim_lengths.get("output") else model.coords.get("output") or ()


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


def with_dims(
    name: str, data: Observations, model: pm.Model, kwargs: dict[str, Any]
) -> tuple[Observations, tuple | None]:
    """Return `data` and `read_dims`. The coordinate of a second dim orders outputs that are only counted."""
    dims = read_dims(name, data.shape, data.labels, model, kwargs)
    if dims and len(dims) == 2 and is_count(data.order):
        data = replace(data, dim_labels=model.coords.get(dims[1]) or ())
    return data, dims
