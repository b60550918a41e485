"""Wide and long tables, read into stacked arrays. A `Schema` reads any part of a table on its own."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_mogp.backends.machine import TooLargeError
from pymc_mogp.data.columns import (
    INDEX,
    Axis,
    Label,
    as_label,
    column,
    distinct_labels,
    has_column,
    numbers,
    refuse_rows,
    sorted_labels,
    typed,
    warn,
)
from pymc_mogp.data.covariates import Covariate
from pymc_mogp.data.labels import as_pandas, find, is_count, places, plain
from pymc_mogp.data.transforms import TRANSFORMS, by_output

MOST_OUTPUTS = 200
MOST_EFFECTS = 400
_TIMED = pd.DatetimeIndex, pd.PeriodIndex, pd.TimedeltaIndex


def _listed(names: Any) -> tuple[Label, ...]:
    many = pd.api.types.is_list_like(names) and not isinstance(names, set)
    return tuple(map(as_label, names if many else sorted_labels(names) if isinstance(names, set) else [names]))


@dataclass(frozen=True)
class Roles:
    """Which columns are what. With `by`, the table is long and `outputs` is its one column of values."""

    inputs: tuple[Label, ...]
    outputs: tuple[Label, ...]
    by: Label | None
    covariates: tuple[Label, ...] = ()
    errors: tuple[Label, ...] = ()

    @property
    def columns(self) -> list[Label]:
        """All that have a role."""
        return [*self.inputs, *self.outputs, *([] if self.by is None else [self.by]), *self.covariates, *self.errors]

    @classmethod
    def read(
        cls, frame: pd.DataFrame, inputs: Any, outputs: Any, by: Any, covariates: Any = None, yerr: Any = None
    ) -> Roles:
        """Check `fit`'s arguments. `frame` may be empty."""
        by = None if by is None else as_label(by)
        if isinstance(covariates, pd.Series):
            raise TypeError("`covariates` must name columns of the table, not hold their values.")
        covariates = () if covariates is None else _listed(covariates)
        if isinstance(yerr, float) or (pd.api.types.is_list_like(yerr) and not isinstance(yerr, Mapping)):
            raise TypeError(f"`yerr` must name a column, or be a dict of names by output, not a {type(yerr).__name__}.")
        named = yerr.values() if isinstance(yerr, Mapping) else [yerr]
        errors = tuple(dict.fromkeys(as_label(name) for name in named if name is not None))
        taken = (*([] if by is None else [by]), *covariates, *errors)
        if inputs is None:
            if frame.index.names == [None] and frame.index.dtype.kind in "iu":
                raise ValueError(f"Name the input columns with `inputs=`, among {list(map(as_label, frame.columns))}.")
            inputs = [INDEX if name is None else name for name in frame.index.names if name not in taken]
        inputs = _listed(inputs)
        rest = [name for name in map(as_label, frame.columns) if name not in (*inputs, *taken)]
        outputs = _listed(rest if outputs is None else outputs)
        names = [*inputs, *outputs, *taken]
        for name in names:
            column(frame, name)
        if not inputs or not outputs:
            raise ValueError(f"`{'outputs' if inputs else 'inputs'}` must name at least one column.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(
                f"Column {repeated[0]!r} is named twice among `inputs`, `outputs`, `by`, `covariates` and `yerr`."
            )
        if by is not None and len(outputs) > 1:
            raise ValueError(f"With `by`, `outputs` must name the one column of values, not {list(outputs)}.")
        return cls(inputs, outputs, by, covariates, errors)

    def observed(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the rows that have a value, and their values, ``(n, len(outputs))``."""
        values = np.column_stack([numbers(column(frame, name)) for name in self.outputs])
        kept = ~np.isnan(values).all(axis=1)
        return (frame, values) if kept.all() else (frame[kept], values[kept])


def _factorize(names: pd.Series) -> tuple[np.ndarray, list[Label]]:
    codes, distinct = pd.factorize(names)
    refuse_rows(codes < 0, names, "each row needs the label of its output")
    return codes, [as_label(label) for label in distinct]


def _each_output(value: Any, labels: tuple[Label, ...], argument: str) -> tuple:
    """Return an argument that is for all outputs, or a dict by output, with one entry for each."""
    if not isinstance(value, Mapping):
        return (value,) * len(labels)
    chosen = places(list(map(as_label, value)), labels, f"the keys of {argument}") if value else []
    given = dict(zip(chosen, value.values(), strict=True))
    return tuple(given.get(j) for j in range(len(labels)))


def _check_labels(labels: tuple[Label, ...], roles: Roles) -> None:
    """Refuse too many outputs, and point out those of a long table that may be one."""
    if len(labels) > MOST_OUTPUTS:
        source = "The table has" if roles.by is None else f"Column {roles.by!r} names"
        raise TooLargeError(
            f"{source} {len(labels):,} outputs, and `fit` takes at most {MOST_OUTPUTS}: it learns a correlation for "
            "each pair. For more, write a model block with a low `rank`."
        )
    seen: dict[str, Label] = {}
    for label in labels if roles.by is not None else ():
        if (other := seen.setdefault(plain(label).casefold(), label)) != label:
            warn(
                f"Column {roles.by!r} holds both {other!r} and {label!r}, which count as two outputs. "
                "If they are one, rename it."
            )


def _check_covariates(covariates: Sequence[Covariate], outputs: int, inputs: int) -> None:
    """Refuse more coefficients than the solvers integrate out, the levels and a trend included."""
    columns = sum(covariate.width for covariate in covariates)
    if covariates and outputs * (1 + inputs + columns) > MOST_EFFECTS:
        widest = max(covariates, key=lambda covariate: covariate.width)
        most = f" Column {widest.name!r} has {len(widest.categories):,} categories." if widest.categories else ""
        raise TooLargeError(
            f"The covariates make {columns:,} columns, and with {outputs} output(s) `fit` takes at most "
            f"{max(MOST_EFFECTS // outputs - 1 - inputs, 0)}.{most}"
        )


@dataclass(frozen=True)
class Schema:
    """All that is needed to turn rows of a table into the numbers of a model."""

    roles: Roles
    axes: tuple[Axis, ...]
    labels: tuple[Label, ...]
    transforms: tuple[str | None, ...] = ()
    """For each output, the scale on which it is modelled."""
    covariates: tuple[Covariate, ...] = ()
    errors: tuple[Label | None, ...] = ()
    """For each output, its column of known errors. Empty if none has one."""

    @classmethod
    def survey(cls, frame: pd.DataFrame, roles: Roles) -> Schema | None:
        """Return what a table or a part of one shows of its schema, or None if it has no value."""
        frame = roles.observed(frame)[0]
        if not len(frame):
            return None
        labels = roles.outputs if roles.by is None else sorted_labels(_factorize(column(frame, roles.by))[1])
        covariates = tuple(Covariate.of(column(frame, name)) for name in roles.covariates)
        return cls(roles, tuple(Axis.of(column(frame, name)) for name in roles.inputs), labels, covariates=covariates)

    @staticmethod
    def merge(surveys: Sequence[Schema | None], transform: Any, yerr: Any) -> Schema:
        """Return the schema of a whole table, given the surveys of its parts and those arguments of `fit`."""
        if not (parts := [part for part in surveys if part is not None]):
            raise ValueError("The table has no row with a value of an output.")
        roles, labels = parts[0].roles, parts[0].labels
        alike = zip(*(part.axes for part in parts), strict=True)
        axes = tuple(min(same, key=lambda axis: axis.origin or 0) for same in alike)
        if roles.by is not None:
            labels = distinct_labels((label for part in parts for label in part.labels), roles.by)
        _check_labels(labels, roles)
        covariates = tuple(
            Covariate(name).including(label for part in parts for label in part.covariates[k].categories)
            for k, name in enumerate(roles.covariates)
        )
        _check_covariates(covariates, len(labels), len(axes))
        transforms = _each_output(transform, labels, "transform")
        if unknown := [name for name in transforms if not isinstance(name, str | None) or name not in TRANSFORMS]:
            raise ValueError(f"`transform` must be one of {list(TRANSFORMS)}, or a dict of them, not {unknown[0]!r}.")
        errors = tuple(None if name is None else as_label(name) for name in _each_output(yerr, labels, "yerr"))
        return Schema(roles, axes, labels, transforms, covariates, errors if roles.errors else ())

    def extended(self, frame: pd.DataFrame) -> Schema:
        """Return the schema that also knows the categories of `frame`."""
        return replace(self, covariates=tuple(c.extended(column(frame, c.name)) for c in self.covariates))

    @property
    def width(self) -> int:
        """The number of predictors: inputs, and then covariates."""
        return len(self.axes) + len(self.covariates)

    def predictors(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the inputs and the covariates as numbers, ``(n, width)``."""
        return np.column_stack([part.encode(column(frame, part.name)) for part in self.axes + self.covariates])

    def table(self, predictors: np.ndarray) -> pd.DataFrame:
        """Undo `predictors`."""
        parts = self.axes + self.covariates
        return pd.DataFrame({part.name: part.decode(x) for part, x in zip(parts, predictors.T, strict=True)})

    def design(self, predictors: np.ndarray) -> np.ndarray:
        """Return the columns that the model reads, in which each category has its own."""
        d = len(self.axes)
        return np.hstack([predictors[:, :d], *(c.design(predictors[:, d + k]) for k, c in enumerate(self.covariates))])

    def stacked(self, rows: np.ndarray) -> np.ndarray:
        """Return the model's `X` for `rows`."""
        return np.column_stack([self.design(rows), rows[:, -2]])

    def arguments(self, rows: Any, X: Any = None) -> tuple:
        """Return `X`, `y` and any `yerr` for `rows`."""
        return self.stacked(rows) if X is None else X, rows[:, -1], *([rows[:, -3]] if self.errors else [])

    def names_outputs(self, frame: pd.DataFrame) -> bool:
        """Say whether `frame` has the `by` column."""
        return self.roles.by is not None and has_column(frame, self.roles.by)

    def output_index(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the number of the output that each row of a long table names."""
        names = column(frame, self.roles.by)
        codes, distinct = _factorize(names)
        index = np.array(find(distinct, self.labels), int)[codes]
        refuse_rows(index < 0, names, f"the known outputs are {list(self.labels)}")
        return index

    def stack(self, frame: pd.DataFrame) -> np.ndarray:
        """Return one row for each value: its predictors, any known error, its output's number and the value.

        Values and errors are on the model's scale.
        """
        frame, values = self.roles.observed(frame)
        if not len(frame):
            return np.empty((0, self.width + bool(self.errors) + 2))
        row, place = np.nonzero(~np.isnan(values))
        output = place if self.roles.by is None else self.output_index(frame)
        y = values[row, place]
        if not (admitted := by_output(self.transforms, "admits", output, y)).all():
            k = int(admitted.argmin())
            name = self.transforms[output[k]]
            raise ValueError(
                f"Output {self.labels[output[k]]!r} is {y[k]:g} in row {as_label(frame.index[row[k]])!r}, "
                f"but transform={name!r} needs {TRANSFORMS[name].domain}."
            )
        z = by_output(self.transforms, "forward", output, y)
        errors = [self._errors(frame, row, output, z)] if self.errors else []
        return np.column_stack([self.predictors(frame)[row], *errors, output, z])

    def _errors(self, frame: pd.DataFrame, row: np.ndarray, output: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Return the known errors of the values `z`, carried to the model's scale by the transform's slope."""
        errors = np.zeros(len(z))
        for j in np.unique(output):
            if self.errors[j] is not None:
                given = typed(column(frame, self.errors[j]).iloc[row[output == j]])
                valid = given.dtype.kind == "f" and ((given >= 0) & (given < np.inf)).to_numpy()
                refuse_rows(~np.atleast_1d(valid), given, "each value needs a finite error of 0 or more")
                errors[output == j] = given
        rooted = np.array([name == "sqrt" for name in self.transforms])[output]  # whose slope has no bound at zero
        stretch = np.maximum(by_output(self.transforms, "stretch", output, z), rooted * np.sqrt(errors))
        return np.divide(errors, stretch, out=errors, where=errors > 0)

    def as_frame(self, new: Any) -> pd.DataFrame:
        """Return new inputs as a table. Only values without any names stand for the input columns in order."""
        names, new = [*self.roles.inputs, *self.roles.covariates], as_pandas(new)
        if isinstance(new, pd.Series) and new.index.dtype.kind == "O" and set(names) <= set(new.index):
            new = new.to_dict()  # one row of a table
        if isinstance(new, Mapping):
            new = pd.DataFrame(new if any(map(pd.api.types.is_list_like, new.values())) else [new])
        elif not isinstance(new, pd.DataFrame):
            column_alone = isinstance(new, pd.Series) or (isinstance(new, pd.Index) and new.nlevels == 1)
            rows = new.to_frame(index=False) if isinstance(new, pd.MultiIndex) else new
            new = pd.DataFrame(rows if pd.api.types.is_list_like(rows) else [rows])
            if column_alone or is_count(new.columns):
                if new.shape[1] != len(names):
                    raise ValueError(f"New inputs need the columns {names}, but their shape is {new.shape}.")
                return new.set_axis(names, axis=1)
        dated = len(self.axes) == 1 and self.axes[0].kind != "number" and isinstance(new.index, _TIMED)
        return new.rename_axis(names[:1]) if dated and new.index.names == [None] and names[0] not in new else new
