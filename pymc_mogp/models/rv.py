"""The random variable through which a GP enters a PyMC model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import normalize_rng_param
from pytensor.graph import Variable, graph_replace

from pymc_mogp.backends.derived import release_with
from pymc_mogp.backends.evaluate import (
    Bind,
    Evaluator,
    Hyperparameters,
    is_constant,
    is_random,
    known_value,
    roots,
)
from pymc_mogp.backends.ops import DrawOp, OutputType, RoutineOp
from pymc_mogp.backends.twin import Normal, Twin, with_twin
from pymc_mogp.data.format import InputFormat

_SMALL = 10_000  # fixed inputs, up to which freeing a model is not worth the 30 ms that it takes


class GPDistribution(ABC):
    """The distribution of an array with one row for each row of `X`."""

    form: InputFormat
    X: Variable
    graphs: Sequence[Variable]
    """Tensors that between them reach every model variable that it depends on."""

    @abstractmethod
    def log_density(self, value: Variable, bind: Bind) -> Variable:
        """Return the log density. `value` is already bound; the result will be."""

    @abstractmethod
    def draw(self, hyper: Hyperparameters, rng: np.random.Generator) -> np.ndarray:
        """Return a draw, flat or in shape."""

    @abstractmethod
    def centre(self, hyper: Hyperparameters) -> np.ndarray:
        """Return the mean, flat or in shape."""

    plain_density: bool = False
    """Whether `normal` gives the twin of `log_density`."""
    plain_draws: bool = False
    """Whether it gives that of `draw`."""
    is_dense: bool = False
    """See `Twin.is_dense`."""

    def normal(self, value: Variable, bind: Bind) -> Normal:
        """Return the distribution as plain graphs. `value` is as for `log_density`, and means nothing to a draw."""
        raise NotImplementedError


class _Twin(Twin):
    """The twin of a distribution, whose inputs are a value and then those that stand for `originals`."""

    def __init__(self, distribution: GPDistribution, originals: Sequence[Variable]) -> None:
        self.distribution, self.originals = distribution, originals

    def normal(self, inputs: Sequence[Variable]) -> Normal:
        bind = _binding(self.originals, inputs[1:])
        return Normal(*map(bind, self.distribution.normal(inputs[0], bind)))

    @property
    def is_dense(self) -> bool:
        return self.distribution.is_dense


class _Routine:
    """Draws from a distribution given ``seed, X, *inputs``, or returns its centre."""

    def __init__(self, distribution: GPDistribution, inputs: Sequence[Variable], random: bool) -> None:
        self.distribution = distribution
        self.evaluator = Evaluator(inputs)
        self.random = random

    def __call__(self, seed: np.ndarray, X: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
        hyper = Hyperparameters(self.evaluator, values)
        result = (
            self.distribution.draw(hyper, np.random.default_rng(int(seed)))
            if self.random
            else self.distribution.centre(hyper)
        )
        return [result.reshape(self.distribution.form.shape(-1))]


def _binding(originals: Sequence[Variable], inputs: Sequence[Variable]) -> Bind:
    changed = {old: new for old, new in zip(originals, inputs, strict=True) if old is not new}
    return lambda graph: changed[graph] if graph in changed else graph_replace(graph, changed, strict=False)


def _call(
    distribution: GPDistribution, originals: Sequence[Variable], inputs: Sequence[Variable], seed: Variable | None
) -> Variable:
    X = _binding(originals, inputs)(distribution.X)
    fixed = is_constant(X)
    result = OutputType((len(known_value(X)) if fixed else (1, 0), *distribution.form.shape(0)[1:]))
    routine = _Routine(distribution, originals, seed is not None)
    twinned = routine.random and distribution.plain_draws
    call = DrawOp(routine, result, _Twin(distribution, originals)) if twinned else RoutineOp(routine, [result])
    return call(0 if seed is None else seed, 0.0 if fixed else X, *inputs)


class GaussianProcessRV(SymbolicRandomVariable):
    """A `GPDistribution`, whose inputs are an RNG and the model variables that stand for `originals`."""

    name = "gaussian_process"
    _print_name = ("GP", "\\operatorname{GP}")
    distribution: GPDistribution
    originals: list[Variable]
    twin: Twin


@_logprob.register(GaussianProcessRV)
def _log_density(
    op: GaussianProcessRV, values: Sequence[Variable], _: object, *inputs: Variable, **__: object
) -> Variable:
    def fast(value: Variable, *inputs: Variable) -> Variable:
        bind = _binding(op.originals, inputs)
        return bind(op.distribution.log_density(value, bind))

    return with_twin(fast, op.twin, [values[0], *inputs]) if op.distribution.plain_density else fast(values[0], *inputs)


@_support_point.register(GaussianProcessRV)
def _centre(op: GaussianProcessRV, _: Variable, __: object, *inputs: Variable) -> Variable:
    return _call(op.distribution, op.originals, inputs, None)


def register(name: str, distribution: GPDistribution, observed: Variable | None = None, **kwargs: Any) -> Variable:
    """Add a variable with `distribution` to the present model. `kwargs` are PyMC's, such as `dims`."""
    model = pm.modelcontext(kwargs.pop("model", None))
    originals = roots(distribution.graphs, set(model.named_vars.values()))
    for variable in originals:
        if is_random(variable) and variable.name and model.root.named_vars.get(variable.name) is not variable:
            raise ValueError(
                f"The GP depends on `{variable.name}` of another model. A copy, as from `pm.do`, has variables of "
                "its own: call this in the model in which the GP was made, before copying it."
            )
    rng = normalize_rng_param(kwargs.pop("rng", None))
    inputs = [variable.type() for variable in originals]
    inner_rng = rng.type()
    next_rng, uniform = pt.random.uniform(rng=inner_rng, return_next_rng=True)
    draw = _call(distribution, originals, inputs, (uniform * 2.0**53).astype("int64"))

    def axes(k: int, variable: Variable) -> str:
        return "(" + ",".join(f"n{k}_{axis}" for axis in range(variable.ndim)) + ")"

    signature = ",".join(["[rng]", *(axes(k, x) for k, x in enumerate(inputs, 1))]) + "->[rng]," + axes(0, draw)
    op = GaussianProcessRV([inner_rng, *inputs], [next_rng, draw], extended_signature=signature)
    op.distribution, op.originals, op.twin = distribution, originals, _Twin(distribution, originals)
    if model.root.data_vars or (is_constant(distribution.X) and known_value(distribution.X).size > _SMALL):
        release_with(model.root)
    return model.register_rv(op(rng, *originals), name, observed=observed, **kwargs)
