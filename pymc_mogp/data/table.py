"""The training data of `fit`, as rows of numbers, and samples of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymc_mogp.data.columns import INDEX, as_label, has_column
from pymc_mogp.data.labels import is_count, plain
from pymc_mogp.data.schema import Roles, Schema

SAMPLE = 20_000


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
    """What stands for data that are not in memory: `Schema.arguments` as Dask arrays, or the sums of a fitted model."""
    total: int | None = None
    """The number of values, if `rows` is a sample."""

    @classmethod
    def read(cls, frame: pd.DataFrame, roles: Roles, transform: Any = None, yerr: Any = None) -> Table:
        """Read a table that is in memory."""
        schema = Schema.merge([Schema.survey(frame, roles)], transform, yerr)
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
        return self.rows[:, : len(self.schema.axes)]

    @property
    def predictors(self) -> np.ndarray:
        """The inputs of each value, and then its covariates."""
        return self.rows[:, : self.schema.width]

    def extended(self, frame: pd.DataFrame) -> Table:
        """Return the table with the values of `frame` too, less those that it holds already."""
        roles = self.schema.roles
        if absent := [name for name in roles.outputs if not has_column(frame, name)]:
            if len(absent) == len(roles.outputs):
                raise ValueError(f"The table has none of the columns of values, {list(roles.outputs)}.")
            folded = {plain(name).casefold(): name for name in absent}
            for name in (name for name in frame.columns if as_label(name) not in roles.columns):
                if plain(name).casefold() in folded:
                    raise ValueError(
                        f"Column {name!r} is not the output {folded[plain(name).casefold()]!r}. Rename it."
                    )
            frame = pd.concat([frame, pd.DataFrame(np.nan, frame.index, absent)], axis=1)
        schema = self.schema.extended(roles.observed(frame)[0])
        old, new = (pd.DataFrame(rows) for rows in (self.rows, schema.stack(frame)))
        numbered = (rows.assign(repeat=rows.groupby(list(rows.columns)).cumcount()) for rows in (old, new))
        return Table.sorted(schema, pd.concat(numbered).drop_duplicates().to_numpy()[:, :-1])

    def require_index(self, new: pd.DataFrame) -> None:
        """Raise if the new inputs would be read from an index that seems only to number the rows of `new`."""
        roles, x = self.schema.roles, self.inputs[:, 0]
        if roles.inputs != (INDEX,) or INDEX in new or new.index.names != [None] or new.index.dtype.kind not in "iu":
            return
        others = [name for name in map(as_label, new.columns) if name not in roles.columns]
        foreign = others and not set(roles.outputs) <= set(new)
        if foreign or (new.shape[1] and is_count(new.index) and not (x[0] < len(new) and (x % 1 == 0).all())):
            name = [*others, *new.columns][0]
            raise ValueError(
                f"The model was fitted on an index, but this table's only numbers its rows. If column {name!r} holds "
                f"the new inputs, pass `frame[{name!r}]`, and else `frame.index`."
            )

    @property
    def data(self) -> dict[str, Any]:
        """The data, as arguments of ``marginal_likelihood``."""
        return dict(zip(("X", "y", "yerr"), self.outside or self.schema.arguments(self.rows), strict=False))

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
