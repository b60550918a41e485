"""The outputs' labels, and their coordinates in a model."""

from collections import Counter
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm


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
    return name


def output_dims(model: pm.Model, labels: tuple, owner: str) -> tuple[str, str]:
    """Return the dims of the rows and the columns of a matrix among outputs."""
    return add_coord(model, "output", labels, owner), add_coord(model, "output_2", labels, owner)
