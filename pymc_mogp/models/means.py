"""The mean of each output."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.gp import mean as stock
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import At, current_value, is_constant, shape_of
from pymc_mogp.cov.stacked import as_float
from pymc_mogp.structure.form import Form
from pymc_mogp.structure.system import output_of


def per_output(value: Any, outputs: int, name: str) -> Variable:
    """Return one number, or one for each output, as a tensor of shape ``(p,)``."""
    listed = isinstance(value, list | tuple)
    tensor = (
        pt.stack([as_float(entry) for entry in value])
        if listed and value
        else as_float(np.asarray(value) if hasattr(value, "to_numpy") else value)
    )
    if (shape := shape_of(tensor)) not in ((), (1,), (outputs,)):
        raise ValueError(f"`{name}` must be one number, or one for each of {outputs} outputs, not shape {shape}.")
    if (known := current_value(tensor)) is not None and not np.isfinite(known).all():
        raise ValueError(f"`{name}` must be finite, but is {known}.")
    if known is not None and is_constant(tensor):
        return pt.constant(known * np.ones(outputs))
    return pt.specify_shape(tensor, outputs) if shape == (outputs,) else tensor.reshape(()) * np.ones(outputs)


def read_means(means: Any, outputs: int) -> Any:
    """Return `means` as a tensor of shape ``(p,)``, a `Mean`, or a list of `Mean`."""
    if isinstance(means, list | tuple) and any(map(callable, means)):
        if len(means) not in (1, outputs):
            raise ValueError(f"`means` lists {len(means)} entries for {outputs} outputs.")
        functions = [mean if callable(mean) else stock.Constant(mean) for mean in means]
        return functions if len(functions) > 1 else functions[0]
    return means if callable(means) else per_output(means, outputs, "means")


class Mean:
    """The sum of `parts`, each as `read_means` returns it, as a function of the rows of all cells."""

    def __init__(self, parts: Sequence[Any], form: Form) -> None:
        self.parts, self.form = parts, form

    def __call__(self, rows: Variable) -> Variable:
        output = output_of(rows)
        values = [part[output] if isinstance(part, Variable) else self._part(part, rows) for part in self.parts]
        return sum(values[1:], values[0]) if values else pt.zeros(rows.shape[:1], "float64")

    def at(self, at: At, rows: np.ndarray) -> np.ndarray:
        """Evaluate the mean."""
        if not all(isinstance(part, Variable) for part in self.parts):
            return at(self, rows)
        return sum(map(at.value, self.parts), np.zeros(self.form.outputs))[rows[:, -1].astype(int)]

    def _part(self, part: Any, rows: Variable) -> Variable:
        p = self.form.outputs
        if not isinstance(part, list) and (not self.form.wide or self._reads_index(part)):
            return self._evaluate(part, rows)
        functions = part if isinstance(part, list) else [part] * p
        if self.form.wide:
            return pt.stack([self._evaluate(f, rows[j::p]) for j, f in enumerate(functions)], axis=1).ravel()
        return pt.stack([self._evaluate(f, rows) for f in functions])[output_of(rows), pt.arange(rows.shape[0])]

    def _evaluate(self, function: Any, rows: Variable) -> Variable:
        if type(function) in (stock.Add, stock.Prod):
            first, second = self._evaluate(function.m1, rows), self._evaluate(function.m2, rows)
            return first + second if type(function) is stock.Add else first * second
        X = rows[:, self.form.order] if self._reads_index(function) else rows[:, :-1]
        if type(function) is stock.Linear:  # its own call squeezes by static shape, and fails on a scalar slope
            value = pt.dot(X, pt.atleast_1d(as_float(function.A)).ravel()) + function.b
        else:
            value = function(X)
        return pt.specify_shape(as_float(value).ravel(), rows.shape[0])

    def _reads_index(self, function: Any) -> bool:
        """A `Linear` mean may be declared over the stacked columns, as with stock classes."""
        if type(function) is not stock.Linear:
            return False
        shape, d = shape_of(as_float(function.A)), self.form.columns
        count = int(np.prod(shape))
        if count not in (d, d + self.form.indexed) or shape[1:] not in ((), (1,)):
            raise ValueError(
                f"A Linear mean has coefficients of shape {shape}, but `X` has {d} input column(s). "
                "For a slope of its own, give each output a `Linear` in a list."
            )
        return count == d + 1
