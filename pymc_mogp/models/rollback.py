"""Leaving a model as it was when a call that adds to it is refused."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pymc as pm


def _containers(model: pm.Model | None) -> Iterator[Any]:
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
