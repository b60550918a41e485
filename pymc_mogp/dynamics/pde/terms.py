"""A user's function of the unknowns, traced once and evaluated with its derivatives."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors
from pytensor.tensor import TensorVariable

from pymc_mogp.backends.evaluate import roots
from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.cov.derivatives import Order

Slot = tuple[str, Order]  # an unknown's GP, and how often it is differentiated along each column
Values = Mapping[Slot, np.ndarray]

SENSE = {ps.GE: 1.0, ps.GT: 1.0, ps.LE: -1.0, ps.LT: -1.0}


def require_fixed(graphs: Sequence[Variable], inputs: Collection[Variable], label: str) -> None:
    """Raise if `graphs` depend on anything but `inputs` and constants."""
    for root in roots(graphs):
        if root not in inputs:
            raise ValueError(f"{label} depends on the variable {root}. `solve_pde` needs a number there.")


def slopes(expression: TensorVariable, inputs: Sequence[TensorVariable]) -> list[TensorVariable]:
    """Derivatives of a pointwise `expression` in each of `inputs`, point by point."""
    return pt.grad(None, list(inputs), known_grads={expression: pt.ones_like(expression)}, disconnected_inputs="ignore")


class Unknowns(Mapping[str, TensorVariable]):
    """The ``u`` of ``equations(u, x)``: ``u["V"]``, ``u["V"].d(0, 1)`` and ``u.d(expression, 0)``."""

    def __init__(self, outputs: Sequence[str], positive: Collection[str], columns: int) -> None:
        self.outputs, self.positive, self.columns = outputs, positive, columns
        self.x = pt.tensor("x", dtype="float64", shape=(None, columns))
        self.tensors: dict[Slot, TensorVariable] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self.outputs)

    def __len__(self) -> int:
        return len(self.outputs)

    def __getitem__(self, name: str) -> TensorVariable:
        if name not in self.outputs:
            raise KeyError(f"There is no unknown {name!r}; `outputs` holds {list(self.outputs)}.")
        value = self.tensor(name, (0,) * self.columns)
        return self.d(pt.exp(value) if name in self.positive else value)

    def tensor(self, name: str, order: Order) -> TensorVariable:
        return self.tensors.setdefault((name, order), pt.dvector(name))

    def reached(self, expressions: Sequence[TensorVariable]) -> list[Slot]:
        found = set(ancestors(expressions))
        return [slot for slot, tensor in self.tensors.items() if tensor in found]

    def d(self, expression: TensorVariable, *columns: int) -> TensorVariable:
        """Differentiate any expression of ``u`` and ``x`` along each of `columns` in turn."""
        for column in columns:
            if not isinstance(column, Integral) or not 0 <= column < self.columns:
                raise ValueError(
                    f"Cannot differentiate along column {column!r}: the columns of `X` are numbered 0 to "
                    f"{self.columns - 1}. The second derivative along column 0 is (0, 0)."
                )
            slots = self.reached([expression])
            raised = [self.tensor(u, tuple(n + (c == column) for c, n in enumerate(o))) for u, o in slots]
            if slots and expression is self.tensors[slots[0]]:
                expression = raised[0]
            else:
                direct, *chain = slopes(expression, [self.x, *(self.tensors[slot] for slot in slots)])
                expression = sum((a * b for a, b in zip(chain, raised, strict=True)), direct[:, column])
        expression.d = partial(self.d, expression)
        return expression


class PointwiseFunction:
    """The named, pointwise quantities that ``function(u, x)`` returns.

    Attributes
    ----------
    names : list of str
    inequalities : set of str
        Those given as comparisons. Their value is the slack, negative where they are broken.
    reads : dict
        The slots that each quantity depends on.
    slots : list
        The slots that any of them depends on.
    """

    def __init__(self, function: Callable, u: Unknowns, label: str) -> None:
        self.label = label
        if not callable(function):
            raise TypeError(f"{label} must be a function of (u, x), not {type(function).__name__}.")
        returned = function(u, u.x)
        if not isinstance(returned, Mapping) or not returned:
            raise TypeError(f"{label} must return a dict of named expressions, not {returned!r}.")
        self.names, self.inequalities = list(returned), set[str]()
        self.graphs = [self._read(name, value) for name, value in returned.items()]
        self.reads = {name: u.reached([graph]) for name, graph in zip(self.names, self.graphs, strict=True)}
        self.slots = u.reached(self.graphs)
        self.inputs = [u.x, *(u.tensors[slot] for slot in self.slots)]
        require_fixed(self.graphs, self.inputs, label)

    def _read(self, name: str, value: Any) -> TensorVariable:
        where = f"{name!r} in {self.label}"
        if isinstance(value, bool | np.bool_):
            raise TypeError(f"{where} is {value}. Write the equation `a == b` as the residual `a - b`.")
        if not isinstance(value, TensorVariable):
            raise TypeError(f"{where} must be an expression of u and x, not {type(value).__name__}.")
        if value.dtype == "bool":
            sense = SENSE.get(type(getattr(value.owner and value.owner.op, "scalar_op", None)))
            if sense is None:
                raise TypeError(f"{where} must be a residual, or one comparison such as `a >= b`.")
            self.inequalities.add(name)
            value = sense * (value.owner.inputs[0] - value.owner.inputs[1])
        if value.ndim != 1:
            raise ValueError(
                f"{where} has {value.ndim} axes, but needs one value a point. `x` has shape (n, d), so its "
                "first column is `x[:, 0]`."
            )
        return value.astype("float64")

    @cached_property
    def _values(self) -> Callable:
        return Interpreted(self.inputs, self.graphs)

    @cached_property
    def _slopes(self) -> Callable:
        tensors = dict(zip(self.slots, self.inputs[1:], strict=True))
        pairs = zip(self.graphs, self.reads.values(), strict=True)
        return Interpreted(self.inputs, [s for g, read in pairs for s in slopes(g, [tensors[k] for k in read])])

    def _call(self, function: Callable, x: np.ndarray, z: Values) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return function(x, *(z[slot] for slot in self.slots))

    def values(self, x: np.ndarray, z: Values) -> dict[str, np.ndarray]:
        """Each quantity at the points `x`, where the slots hold `z`."""
        return dict(zip(self.names, self._call(self._values, x, z), strict=True))

    def slopes(self, x: np.ndarray, z: Values) -> dict[str, dict[Slot, np.ndarray]]:
        """Each quantity's derivative in each slot that it reads."""
        flat = iter(self._call(self._slopes, x, z))
        return {name: {slot: next(flat) for slot in read} for name, read in self.reads.items()}

    def require_pointwise(self, x: np.ndarray) -> None:
        """Raise unless each quantity has one value a point, computed from that point alone."""
        rng = np.random.default_rng(0)
        z, other = rng.uniform(0.5, 1.5, (2, len(self.slots), len(x)))
        half = np.arange(len(x)) % 2 == 0
        try:
            first, *changed = (
                self.values(x, dict(zip(self.slots, np.where(kept, z, other), strict=True)))
                for kept in (True, half, ~half)
            )
        except (ValueError, IndexError, AssertionError) as error:
            raise ValueError(
                f"{self.label} cannot be evaluated at {len(x)} points: {str(error).splitlines()[0]} "
                "Compute coefficients from `x`, as the solver also evaluates at points of its own."
            ) from error
        for name, value in first.items():
            if value.shape != (len(x),) or not all(
                np.allclose(value[kept], values[name][kept], rtol=1e-10, atol=0, equal_nan=True)
                for kept, values in zip((half, ~half), changed, strict=True)
            ):
                raise ValueError(
                    f"{name!r} in {self.label} must give one value a point, from the unknowns at that point "
                    "alone: no sums, slices or shifts across points."
                )
