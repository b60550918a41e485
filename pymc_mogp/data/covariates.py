"""Columns with a linear effect: numbers as they are, and categories by their number."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from pymc_mogp.data.columns import Label, as_label, distinct_labels, refuse_rows, typed
from pymc_mogp.data.labels import find, label_array, plain

_MISSING = "a covariate may not be missing. Fill it in, or drop such rows with `dropna`"


def _factorize(values: pd.Series) -> tuple[np.ndarray, list[Label]]:
    codes, distinct = pd.factorize(values)
    blank = [k for k, label in enumerate(distinct) if not plain(label)]
    refuse_rows(np.isin(codes, [-1, *blank]), values, _MISSING)
    return codes, [as_label(pd.Timestamp(label) if isinstance(label, date) else label) for label in distinct]


@dataclass(frozen=True)
class Covariate:
    """One column. Without `categories` it holds numbers."""

    name: Label
    categories: tuple[Label, ...] = ()

    @classmethod
    def of(cls, values: pd.Series) -> Covariate:
        """Return the covariate that suits `values`: text and categorical columns hold categories."""
        name, declared = as_label(values.name), isinstance(values.dtype, pd.CategoricalDtype)
        if not declared and types.infer_dtype(values.dropna().astype(object)) not in (
            "string",
            "mixed",
            "mixed-integer",
        ):
            return cls(name)
        labels = _factorize(values)[1]
        numeric = pd.Series(labels, dtype=str).str.fullmatch(r"\s*[<>]?\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*%?\s*")
        if not declared and numeric.mean() > 0.5:
            raise ValueError(
                f"Column {name!r} holds numbers as text, such as {labels[int(numeric.argmax())]!r}. Convert it with "
                "`pd.to_numeric`, or with `astype('category')` if they name categories."
            )
        return cls(name).including(labels)

    def including(self, labels: Iterable[Label]) -> Covariate:
        """Return the covariate with any new `labels` after its own."""
        new = distinct_labels(labels, self.name)
        unseen = (label for label, place in zip(new, find(new, self.categories), strict=True) if place < 0)
        return replace(self, categories=(*self.categories, *unseen))

    def extended(self, values: pd.Series) -> Covariate:
        """Return the covariate with any new categories in `values`."""
        return self.including(self._read(values)[1]) if self.categories else self

    @property
    def width(self) -> int:
        """Its columns in the design: one for each category, and one for any other."""
        return len(self.categories) + 1

    def encode(self, values: pd.Series) -> np.ndarray:
        """Return the numbers, or each category's own. An unseen category gets the next."""
        if self.categories:
            codes, labels = self._read(values)
            return np.array(find(labels, self.categories), float)[codes] % self.width
        values = typed(values)
        if values.dtype.kind != "f":
            raise ValueError(f"Column {self.name!r} holds dates or durations, so name it among `inputs`.")
        refuse_rows(values.isna(), values, _MISSING)
        refuse_rows(np.isinf(values), values, "a covariate must be finite")
        return values.to_numpy()

    def _read(self, values: pd.Series) -> tuple[np.ndarray, list[Label]]:
        """Factorize new values. One that only seems to be an unseen category is refused."""
        codes, labels = _factorize(values)
        folded, texts = (
            {plain(known).casefold() for known in self.categories},
            {type(x) is str for x in self.categories},
        )
        for k in np.flatnonzero(np.less(find(labels, self.categories), 0)):
            if plain(labels[k]).casefold() in folded or (type(labels[k]) is str) not in texts:
                rule = f"the known categories are written as {list(self.categories[:12])}"
                refuse_rows(codes == k, values, rule)
        return codes, labels

    def decode(self, x: np.ndarray) -> Any:
        """Undo `encode`."""
        return label_array(self.categories)[x.astype(int)] if self.categories else x

    def design(self, x: np.ndarray) -> np.ndarray:
        """Return the design, ``(n, width)``, for encoded values. NaN stands for the average category."""
        if not self.categories:
            return x[:, None]
        places, count = np.arange(self.width), len(self.categories)
        return np.where(np.isnan(x)[:, None], (places < count) / count, x[:, None] == places)
