"""Wide and long tables, read into stacked arrays. A `Schema` reads any part of a table on its own."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pymc_mogp.backends.machine import TooLargeError
from pymc_mogp.data.columns import INDEX, Axis, Label, as_label, column, numbers, refuse_rows, sorted_labels
from pymc_mogp.data.labels import as_pandas, find, is_count, plain

SAMPLE = 20_000
MOST_OUTPUTS = 200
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

    @classmethod
    def read(cls, frame: pd.DataFrame, inputs: Any, outputs: Any, by: Any) -> Roles:
        """Check `fit`'s arguments. `frame` may be empty."""
        by = None if by is None else as_label(by)
        if inputs is None:
            if frame.index.names == [None] and frame.index.dtype.kind in "iu":
                raise ValueError(f"Name the input columns with `inputs=`, among {list(map(as_label, frame.columns))}.")
            inputs = [INDEX if name is None else name for name in frame.index.names if by is None or name != by]
        inputs = _listed(inputs)
        rest = [name for name in map(as_label, frame.columns) if name not in (*inputs, by)]
        outputs = _listed(rest if outputs is None else outputs)
        names = [*inputs, *outputs, *([] if by is None else [by])]
        for name in names:
            column(frame, name)
        if not inputs or not outputs:
            raise ValueError(f"`{'outputs' if inputs else 'inputs'}` must name at least one column.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"Column {repeated[0]!r} is named twice among `inputs`, `outputs` and `by`.")
        if by is not None and len(outputs) > 1:
            raise ValueError(f"With `by`, `outputs` must name the one column of values, not {list(outputs)}.")
        return cls(inputs, outputs, by)

    def observed(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the rows that have a value, and their values, ``(n, len(outputs))``."""
        values = np.column_stack([numbers(column(frame, name)) for name in self.outputs])
        kept = ~np.isnan(values).all(axis=1)
        return (frame, values) if kept.all() else (frame[kept], values[kept])


def _factorize(names: pd.Series) -> tuple[np.ndarray, list[Label]]:
    codes, distinct = pd.factorize(names)
    refuse_rows(codes < 0, names, "each row needs the label of its output")
    return codes, [as_label(label) for label in distinct]


def _warn(message: str) -> None:
    warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def _merged(labels: Iterable[Label], by: Label) -> tuple[Label, ...]:
    """Return one label for each set that reads the same, without spaces around it, in order."""
    kept: dict[str, Label] = {}
    for label in sorted_labels(unicodedata.normalize("NFC", x).strip() if isinstance(x, str) else x for x in labels):
        if (other := kept.setdefault(plain(label), label)) != label:  # as with a superscript, they can be told apart
            _warn(f"Column {by!r} holds both {other!r} and {label!r}, which count as one output. If not, rename one.")
    return tuple(kept.values())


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
            _warn(
                f"Column {roles.by!r} holds both {other!r} and {label!r}, which count as two outputs. "
                "If they are one, rename it."
            )


@dataclass(frozen=True)
class Schema:
    """All that is needed to turn rows of a table into the numbers of a model."""

    roles: Roles
    axes: tuple[Axis, ...]
    labels: tuple[Label, ...]
    log: bool
    """The model is of the outputs' logarithms."""

    @classmethod
    def survey(cls, frame: pd.DataFrame, roles: Roles, log: bool) -> Schema | None:
        """Return the schema of a table or of a part of one, or None if it has no value."""
        frame = roles.observed(frame)[0]
        if not len(frame):
            return None
        labels = roles.outputs if roles.by is None else sorted_labels(_factorize(column(frame, roles.by))[1])
        return cls(roles, tuple(Axis.of(column(frame, name)) for name in roles.inputs), labels, log)

    @staticmethod
    def merge(surveys: Sequence[Schema | None]) -> Schema:
        """Return the schema of a whole table, given those of its parts."""
        if not (parts := [part for part in surveys if part is not None]):
            raise ValueError("The table has no row with a value of an output.")
        first = parts[0]
        alike = zip(*(part.axes for part in parts), strict=True)
        axes = tuple(min(same, key=lambda axis: axis.origin or 0) for same in alike)
        labels = (
            first.labels
            if first.roles.by is None
            else _merged((x for part in parts for x in part.labels), first.roles.by)
        )
        _check_labels(labels, first.roles)
        return replace(first, axes=axes, labels=labels)

    def inputs(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the input columns as numbers, ``(n, d)``."""
        return np.column_stack([axis.encode(column(frame, axis.name)) for axis in self.axes])

    def table(self, inputs: np.ndarray) -> pd.DataFrame:
        """Undo `inputs`."""
        return pd.DataFrame({axis.name: axis.decode(inputs[:, k]) for k, axis in enumerate(self.axes)})

    def names_outputs(self, frame: pd.DataFrame) -> bool:
        """Say whether `frame` has the `by` column."""
        return self.roles.by is not None and self.roles.by in [*frame.columns, *frame.index.names]

    def output_index(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the number of the output that each row of a long table names."""
        names = column(frame, self.roles.by)
        codes, distinct = _factorize(names)
        index = np.array(find(distinct, self.labels), int)[codes]
        refuse_rows(index < 0, names, f"the known outputs are {list(self.labels)}")
        return index

    def stack(self, frame: pd.DataFrame) -> np.ndarray:
        """Return one row for each value, ``(N, d + 2)``: the inputs, the output's number and the value."""
        frame, values = self.roles.observed(frame)
        if not len(frame):
            return np.empty((0, len(self.axes) + 2))
        row, place = np.nonzero(~np.isnan(values))
        output = place if self.roles.by is None else self.output_index(frame)
        y = values[row, place]
        if self.log and (y <= 0).any():
            k = int((y <= 0).argmax())
            raise ValueError(
                f"Output {self.labels[output[k]]!r} is {y[k]:g} in row {as_label(frame.index[row[k]])!r}, "
                "but transform='log' needs positive values."
            )
        return np.column_stack([self.inputs(frame)[row], output, np.log(y) if self.log else y])

    def as_frame(self, new: Any) -> pd.DataFrame:
        """Return new inputs as a table. Only values without any names stand for the input columns in order."""
        names, new = list(self.roles.inputs), as_pandas(new)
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
        dated = len(names) == 1 and self.axes[0].kind != "number" and isinstance(new.index, _TIMED)
        return new.rename_axis(names) if dated and new.index.names == [None] and names[0] not in new else new


def sample_rows(rows: np.ndarray, outputs: int) -> np.ndarray:
    """Return each output's rows with the lowest hashes. Samples of parts merge into the sample of the whole."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(rows), index=False).to_numpy()
    each = SAMPLE // outputs
    members = (np.flatnonzero(rows[:, -2] == j) for j in range(outputs))
    kept = [own if len(own) <= each else own[np.argpartition(hashes[own], each)[:each]] for own in members]
    return rows[np.concatenate(kept)]


@dataclass(frozen=True, eq=False)
class Table:
    """The training data: `rows` as from `Schema.stack`, sorted so that the table's order does not matter."""

    schema: Schema
    rows: np.ndarray
    """All values, or a sample of them if the data are not in memory."""
    outside: tuple | None = None
    """What stands for data that are not in memory: `X` and `y` as Dask arrays, or the sums of a fitted model."""
    total: int | None = None
    """The number of values, if `rows` is a sample."""

    @classmethod
    def read(cls, frame: pd.DataFrame, roles: Roles, log: bool) -> Table:
        """Read a table that is in memory."""
        schema = Schema.merge([Schema.survey(frame, roles, log)])
        return cls.sorted(schema, schema.stack(frame))

    @classmethod
    def sorted(cls, schema: Schema, rows: np.ndarray) -> Table:
        """Check that every output has a value, and sort the rows."""
        counts = np.bincount(rows[:, -2].astype(int), minlength=len(schema.labels))
        if not counts.all():
            raise ValueError(f"Output {schema.labels[counts.argmin()]!r} has no value. Leave it out of `outputs`.")
        return cls(schema, rows[np.lexsort(rows.T[::-1])])

    @property
    def inputs(self) -> np.ndarray:
        """The inputs of each value, ``(N, d)``."""
        return self.rows[:, :-2]

    def require_index(self, new: pd.DataFrame) -> None:
        """Raise if the new inputs would be read from an index that seems only to number the rows of `new`."""
        roles, x = self.schema.roles, self.inputs[:, 0]
        if roles.inputs != (INDEX,) or INDEX in new or new.index.names != [None] or new.index.dtype.kind not in "iu":
            return
        others = [name for name in map(as_label, new.columns) if name not in (*roles.outputs, roles.by)]
        foreign = others and not set(roles.outputs) <= set(new)
        if foreign or (new.shape[1] and is_count(new.index) and not (x[0] < len(new) and (x % 1 == 0).all())):
            name = [*others, *new.columns][0]
            raise ValueError(
                f"The model was fitted on an index, but this table's only numbers its rows. If column {name!r} holds "
                f"the new inputs, pass `frame[{name!r}]`, and else `frame.index`."
            )

    @property
    def data(self) -> tuple:
        """The data, as arguments of ``marginal_likelihood``."""
        return self.outside or (self.rows[:, :-1], self.rows[:, -1])

    @cached_property
    def sample(self) -> Table:
        """A table in memory of at most `SAMPLE` values."""
        if self.outside is None and len(self.rows) <= SAMPLE // len(self.schema.labels):
            return self
        return Table.sorted(self.schema, sample_rows(self.rows, len(self.schema.labels)))

    @property
    def count(self) -> int:
        """The number of values."""
        return self.total or len(self.rows)
