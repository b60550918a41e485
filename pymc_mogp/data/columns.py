"""One column of a table: finding it, and reading it as numbers, dates or labels."""

import unicodedata
import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from pymc_mogp.data.labels import plain

DAY = pd.Timedelta(days=1)
INDEX = "index"
"""The name of an index that has none."""

Label = str | int | float | bool

_KINDS = {"number": "numbers", "naive": "dates without a time zone", "zoned": "dates with a time zone"}


def as_label(value: Any) -> Label:
    """Return text and numbers as Python's own types, and any other label as text."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, str):
        return str.__str__(value)  # of an Enum, its value
    return next((kind(value) for kind in (bool, int, float) if isinstance(value, kind)), str(value))


def sorted_labels(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Sort distinct labels, numbers before text."""
    return tuple(sorted(set(labels), key=lambda label: (isinstance(label, str), label)))


def warn(message: str) -> None:
    """Warn at the user's own line."""
    warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def distinct_labels(labels: Iterable[Label], name: Label) -> tuple[Label, ...]:
    """Return one label for each set in column `name` that reads the same, without spaces around it, in order."""
    kept: dict[str, Label] = {}
    for label in sorted_labels(unicodedata.normalize("NFC", x).strip() if isinstance(x, str) else x for x in labels):
        if (other := kept.setdefault(plain(label), label)) != label:  # as with a superscript, they can be told apart
            warn(f"Column {name!r} holds both {other!r} and {label!r}, which count as one label. If not, rename one.")
    return tuple(kept.values())


def column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """Return the column or the index level called `name`."""
    levels = [INDEX if level is None else level for level in frame.index.names]
    for names, take in [(frame.columns, lambda k: frame.iloc[:, k]), (levels, frame.index.get_level_values)]:
        places = [k for k, known in enumerate(names) if as_label(known) == as_label(name)]
        if len(places) > 1:
            raise ValueError(f"The table has {len(places)} columns called {name!r}.")
        if places:
            return pd.Series(take(places[0]).array, frame.index, name=name, copy=False)
    known = [as_label(known) for known in [*frame.columns, *frame.index.names] if known is not None]
    raise ValueError(f"The table has no column {name!r}. Its columns are {known}.")


def has_column(frame: pd.DataFrame, name: Hashable) -> bool:
    """Say whether `frame` has a column or an index level called `name`."""
    return as_label(name) in [as_label(known) for known in [*frame.columns, *frame.index.names] if known is not None]


def refuse_rows(bad: Any, values: pd.Series, rule: str) -> None:
    """Raise if any of `values` is `bad`, naming the first and its row."""
    if (bad := np.asarray(bad)).any():
        k = int(bad.argmax())
        value, row = as_label(values.iloc[k]), as_label(values.index[k])
        raise ValueError(f"Column {values.name!r} holds {value!r} in row {row!r}, but {rule}.")


def typed(values: pd.Series) -> pd.Series:
    """Return `values` with a NumPy dtype for numbers, dates or durations. Text is refused."""
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if values.dtype.kind in "biuf":
        return pd.Series(values.to_numpy(float, na_value=np.nan), values.index, name=values.name)
    if values.dtype.kind in "Mm" and not isinstance(values.dtype, pd.ArrowDtype):
        return values
    values = values.astype(object)
    present = values.dropna()
    kind = types.infer_dtype(present)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"):
        return values.where(values.notna(), np.nan).astype(float)
    if kind in ("date", "datetime", "datetime64"):
        zoned = present.map(lambda value: getattr(value, "tzinfo", None) is not None).to_numpy(bool)
        refuse_rows(
            zoned != zoned[0], present, f"row {as_label(present.index[0])!r} has {'a' if zoned[0] else 'no'} time zone"
        )
        unit = "ns" if kind == "datetime64" or any(getattr(value, "nanosecond", 0) for value in present) else "us"
        return values.astype(f"datetime64[{unit}, UTC]" if zoned[0] else f"datetime64[{unit}]")  # ns begin in 1677
    if kind in ("period", "timedelta", "timedelta64"):
        return typed(pd.Series(pd.array(list(values)), values.index, name=values.name))
    rule = "must hold numbers or dates, not text. Convert it with `pd.to_numeric` or `pd.to_datetime`"
    text = present[present.map(lambda value: isinstance(value, str))]
    undated = pd.to_datetime(text, errors="coerce", format="ISO8601", utc=True).isna()
    refuse_rows(undated & pd.to_numeric(text, errors="coerce").isna(), text, f"it {rule}")  # what kept it from parsing
    refuse_rows(text.notna(), text, f"it {rule}")
    raise ValueError(f"Column {values.name!r} must hold only numbers or only dates, but its values are {kind}.")


def numbers(values: pd.Series) -> np.ndarray:
    """Return an output's values, with NaN where they are missing."""
    values = typed(values)
    if values.dtype.kind != "f":
        raise ValueError(f"Column {values.name!r} holds dates or durations, but an output must hold numbers.")
    refuse_rows(np.isinf(values), values, "an output must be finite, or NaN where missing")
    return values.to_numpy()


@dataclass(frozen=True)
class Axis:
    """How an input column maps to numbers. Durations count days, and dates count days from `origin`."""

    name: Label
    kind: Literal["number", "duration", "naive", "zoned"] = "number"
    origin: pd.Timestamp | None = None
    """The first date, in the column's time zone."""

    @classmethod
    def of(cls, values: pd.Series) -> Axis:
        """Return the axis that suits `values`."""
        name, values = as_label(values.name), typed(values)
        if values.dtype.kind == "M":
            return cls(name, "naive" if values.dt.tz is None else "zoned", values.min())
        return cls(name, "duration" if values.dtype.kind == "m" else "number")

    def encode(self, values: pd.Series) -> np.ndarray:
        """Return `values` as numbers."""
        values = typed(values)
        refuse_rows(values.isna(), values, "an input may not be missing. Drop such rows with `dropna`")
        if (kind := Axis.of(values).kind) != self.kind:
            found, wanted = (_KINDS.get(k, "durations") for k in (kind, self.kind))
            raise ValueError(f"Column {self.name!r} holds {found}, but the model was fitted to {wanted}.")
        if self.kind == "number":
            refuse_rows(np.isinf(values), values, "an input must be finite")
            return values.to_numpy()
        return ((values if self.origin is None else values - self.origin) / DAY).to_numpy()

    def decode(self, x: np.ndarray) -> Any:
        """Undo `encode`, to the microsecond."""
        if self.kind == "number":
            return x
        lapse = pd.to_timedelta(np.rint(x * 86400e6).astype("int64").view("timedelta64[us]"))
        return lapse if self.origin is None else self.origin + lapse

    def describe(self, length: float) -> str:
        """Put a distance along the axis into words."""
        if self.kind == "number":
            return f"{float(f'{length:.3g}'):,g}"
        units = [("years", 365.25), ("days", 1), ("hours", 1 / 24), ("min", 1 / 1440), ("s", 1 / 86400)]
        name, size = next((unit for unit in units if length >= 2 * unit[1]), units[-1])
        return f"{float(f'{length / size:.3g}'):,g} {name}"
