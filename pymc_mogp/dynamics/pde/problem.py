"""A checked system of equations."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pymc_mogp.cov.derivatives import Order
from pymc_mogp.dynamics.pde.field import Field
from pymc_mogp.dynamics.pde.points import read_points
from pymc_mogp.dynamics.pde.terms import PointwiseFunction, Slot, Unknowns


def require_known(names: Iterable[str], known: Collection[str], label: str, kind: str) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{label} names {name!r}, which is not among the {kind} {list(known)}.")


class PDESystem:
    """The equations, the conditions at their own points, and which equation advances which unknown.

    Attributes
    ----------
    slots : list
        Every derivative that is read, grouped by unknown with the value first: the rows of any ``z``.
    """

    def __init__(
        self,
        equations: Callable,
        conditions: Sequence[Any],
        outputs: Sequence[str],
        positive: Collection[str],
        evolve: Mapping[str, str],
        track: Callable | None,
        columns: Sequence[str],
    ) -> None:
        if not outputs or len(set(outputs)) < len(outputs):
            raise ValueError(f"`outputs` must name each unknown once; got {list(outputs)}.")
        require_known(positive, outputs, "`positive`", "unknowns")
        self.outputs, self.positive, self.evolve, self.columns = outputs, positive, evolve, columns
        self.zero = (0,) * len(columns)
        self.equations = self.trace(equations, "`equations`")
        self.conditions = [self._condition(pair, f"`conditions[{k}]`") for k, pair in enumerate(conditions)]
        self.tracked = [] if track is None else [self.trace(track, "`track`")]
        self._check_system()
        every = [self.equations, *(terms for _, terms in self.conditions), *self.tracked]
        read = {(name, self.zero) for name in outputs}.union(*(terms.slots for terms in every))
        self.slots: list[Slot] = sorted(read, key=lambda slot: (outputs.index(slot[0]), slot[1]))
        self.value_rows = [self.slots.index((name, self.zero)) for name in outputs]
        self.logged = np.array([name in positive for name in outputs])[:, None]

    def trace(self, function: Callable, label: str) -> PointwiseFunction:
        return PointwiseFunction(function, Unknowns(self.outputs, self.positive, len(self.columns)), label)

    def _condition(self, pair: Any, label: str) -> tuple[np.ndarray, PointwiseFunction]:
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not callable(pair[1]):
            raise TypeError(f"`conditions` must be a list of (points, function) pairs, but {label} is not one.")
        points = read_points(pair[0], f"The points of {label}", self.columns)
        terms = self.trace(pair[1], label)
        terms.require_pointwise(points)
        return points, terms

    def _check_system(self) -> None:
        for terms in [self.equations, *(terms for _, terms in self.conditions)]:
            for name in terms.names:
                if not terms.reads[name]:
                    raise ValueError(f"{name!r} in {terms.label} involves no unknown.")
        equalities = [name for name in self.equations.names if name not in self.equations.inequalities]
        used = {unknown for name in equalities for unknown, _ in self.equations.reads[name]}
        if unused := [name for name in self.outputs if name not in used]:
            raise ValueError(f"The unknown {unused[0]!r} appears in no equation.")
        if len(equalities) < len(self.outputs):
            raise ValueError(f"The equations {equalities} are too few for the unknowns {list(self.outputs)}.")
        if not isinstance(self.evolve, Mapping):
            raise TypeError('`evolve` must map equations to the unknowns they advance, as in {"hjb": "V"}.')
        require_known(self.evolve, equalities, "`evolve`", "equations")
        require_known(self.evolve.values(), self.outputs, "`evolve`", "unknowns")
        if len(set(self.evolve.values())) < len(self.evolve):
            raise ValueError(f"`evolve` advances one unknown by two equations: {dict(self.evolve)}.")

    def values(self, z: np.ndarray) -> np.ndarray:
        """The unknowns themselves, ``(outputs, points)``."""
        return np.where(self.logged, np.exp(z[self.value_rows]), z[self.value_rows])

    def orders(self, name: str) -> tuple[Order, ...]:
        return tuple(order for other, order in self.slots if other == name)

    def named(self, z: np.ndarray) -> dict[Slot, np.ndarray]:
        return dict(zip(self.slots, z, strict=True))

    def evaluate(self, field: Field, X: np.ndarray) -> np.ndarray:
        """``z`` of `field` at `X`."""
        return np.array(list(field.at(X, self.slots).values()))
