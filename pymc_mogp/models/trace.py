"""Reading hyperparameters from a point or a trace."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import At, Evaluator, is_random, roots
from pymc_mogp.backends.interpret import interpreted


def hyperparameters(graphs: Sequence[Variable]) -> Evaluator:
    """Return an evaluator whose inputs are the random variables behind `graphs`."""
    return Evaluator([variable for variable in roots(graphs) if is_random(variable)])


def _checked(variable: Variable, value: Any, source: str) -> np.ndarray:
    array, shape = np.asarray(value), variable.type.shape
    if array.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
        raise ValueError(f"`{variable.name}` has shape {shape} in the model, but {array.shape} in {source}.")
    return array


def _require(missing: list[Any], source: str) -> None:
    if missing:
        raise ValueError(f"{source} lacks {', '.join(f'`{name}`' for name in missing)}, which the GP depends on.")


def at_point(evaluator: Evaluator, point: Mapping[Any, Any] | None, model: pm.Model | None) -> At:
    """Read a trace of one draw, or a dict that may hold each variable on its own scale or on the sampler's."""
    if isinstance(point, xr.DataTree | xr.Dataset):
        if len(draws := Draws(evaluator, point)) > 1:
            raise ValueError(f"`point` holds {len(draws):,} draws: use `predict_posterior`, or select one.")
        return draws[0]
    given, model = dict(point or {}), model and model.root
    for variable in evaluator.inputs:
        if variable.name not in given and model is not None and variable in model.rvs_to_values:
            [graph] = model.replace_rvs_by_values([variable])
            needed = [value for value in roots([graph]) if value in model.values_to_rvs]
            if needed and all(value.name in given for value in needed):
                given[variable.name] = interpreted(needed, graph)(*(given[value.name] for value in needed))
    _require([v.name for v in evaluator.inputs if v.name not in given], "`point`")
    return At(evaluator, [_checked(v, given[v.name], "`point`") for v in evaluator.inputs])


class Draws:
    """The posterior draws in `idata`: a trace, its posterior group, or a selection from that."""

    def __init__(self, evaluator: Evaluator, idata: xr.DataTree | xr.Dataset) -> None:
        if isinstance(idata, xr.DataTree):
            idata = (idata["posterior"] if "posterior" in idata.children else idata).to_dataset()
        if not isinstance(idata, xr.Dataset):
            raise TypeError(f"`idata` must be a trace from `pm.sample`, not a {type(idata).__name__}.")
        _require([v.name for v in evaluator.inputs if v.name not in idata], "The posterior")
        self.evaluator, self.dims = evaluator, [dim for dim in ("chain", "draw") if dim in idata.dims]
        if not self.dims and "sample" in idata.dims and "draw" in idata["sample"].coords:  # as from `az.extract`
            self.dims = ["sample"]
        self.coords = {dim: idata[dim].to_numpy() for dim in self.dims}
        self.shape = tuple(idata.sizes[dim] for dim in self.dims)
        if not len(self):
            raise ValueError("The posterior holds no draws.")
        arrays = (idata[v.name].transpose(*self.dims, ...).to_numpy() for v in evaluator.inputs)
        self.values = [array.reshape(len(self), *array.shape[len(self.dims) :]) for array in arrays]
        for variable, array in zip(evaluator.inputs, self.values, strict=True):
            _checked(variable, array[0], "the posterior")

    def __len__(self) -> int:
        return int(np.prod(self.shape))

    def __getitem__(self, index: int) -> At:
        return At(self.evaluator, [array[index] for array in self.values])
