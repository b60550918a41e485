"""The mean of each output."""

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.gp import mean as stock
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import Hyperparameters, folded, shape_of
from pymc_mogp.data.arrays import as_float, per_output
from pymc_mogp.data.format import InputFormat, output_of

type MeanPart = Variable | stock.Mean | list[stock.Mean]
"""A level for each output, one function for all, or a function for each."""


def read_means(means: Any, outputs: int) -> MeanPart:
    """Check the argument `means`."""
    if isinstance(means, list | tuple) and any(map(callable, means)):
        if len(means) not in (1, outputs):
            raise ValueError(f"`means` lists {len(means)} entries for {outputs} outputs.")
        functions = [mean if callable(mean) else stock.Constant(mean) for mean in means]
        return functions if len(functions) > 1 else functions[0]
    return means if callable(means) else per_output(means, outputs, "means")


def is_affine(part: MeanPart) -> bool:
    """Say whether a part of a `Mean` is a constant plus a linear function of the inputs."""
    if isinstance(part, list) or type(part) is stock.Add:
        return all(map(is_affine, part if isinstance(part, list) else [part.m1, part.m2]))
    if type(part) in (stock.Constant, stock.Linear):
        return all(n == 1 for n in pt.as_tensor(part.c if type(part) is stock.Constant else part.b).type.shape)
    return isinstance(part, Variable) or type(part) is stock.Zero


class Mean:
    """The sum of `parts`, as a function of the rows of all cells."""

    def __init__(self, parts: Sequence[MeanPart], form: InputFormat) -> None:
        self.parts, self.form = parts, form

    @cached_property
    def levels(self) -> Variable | None:
        """Each output's mean, ``(p,)``, if that is the same at every input."""
        if not all(isinstance(part, Variable) for part in self.parts):
            return None
        return folded(reduce(add, self.parts)) if self.parts else pt.constant(np.zeros(self.form.outputs))

    def __call__(self, rows: Variable) -> Variable:
        output = output_of(rows)
        values = [part[output] if isinstance(part, Variable) else self._part(part, rows) for part in self.parts]
        return sum(values[1:], values[0]) if values else pt.zeros(rows.shape[:1], "float64")

    def at(self, hyper: Hyperparameters, rows: np.ndarray) -> np.ndarray:
        """Evaluate the mean."""
        return hyper(self, rows) if self.levels is None else hyper.value(self.levels)[rows[:, -1].astype(int)]

    def coefficients(self, centre: np.ndarray, extent: np.ndarray) -> Variable:
        """Return an affine mean's value at `centre` and its slopes, ``(p, 1 + d)``, probed across `extent`."""
        p = self.form.outputs
        steps = np.ptp(extent, axis=1)
        steps[steps == 0] = 1.0
        probes = centre + np.vstack([0 * steps, np.diag(steps)])
        rows = np.column_stack([np.repeat(probes, p, axis=0), np.tile(np.arange(p), len(probes))])
        values = self(pt.constant(rows)).reshape((len(probes), p)).T
        return pt.concatenate([values[:, :1], (values[:, 1:] - values[:, :1]) / steps], axis=1)

    def _part(self, part: MeanPart, rows: Variable) -> Variable:
        p = self.form.outputs
        if not isinstance(part, list) and (not self.form.wide or self._reads_index(part)):
            return self._evaluate(part, rows)
        functions = part if isinstance(part, list) else [part] * p
        if self.form.wide:
            return pt.stack([self._evaluate(f, rows[j::p]) for j, f in enumerate(functions)], axis=1).ravel()
        return pt.stack([self._evaluate(f, rows) for f in functions])[output_of(rows), pt.arange(rows.shape[0])]

    def _evaluate(self, function: stock.Mean, rows: Variable) -> Variable:
        if type(function) in (stock.Add, stock.Prod):
            first, second = self._evaluate(function.m1, rows), self._evaluate(function.m2, rows)
            return first + second if type(function) is stock.Add else first * second
        X = rows[:, self.form.order] if self._reads_index(function) else rows[:, :-1]
        if type(function) is stock.Linear:  # its own call squeezes by static shape, and fails on a scalar slope
            value = pt.dot(X, pt.atleast_1d(as_float(function.A)).ravel()) + function.b
        else:
            value = function(X)
        return pt.specify_shape(as_float(value).ravel(), rows.shape[0])

    def _reads_index(self, function: stock.Mean) -> bool:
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
