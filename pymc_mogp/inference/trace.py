"""Draws in a chart, as a trace of the model's own variables."""

from collections.abc import Collection

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations
from pytensor.graph import Variable

from pymc_mogp.backends.interpret import Interpreted
from pymc_mogp.backends.tape.record import record
from pymc_mogp.data.labels import label_array
from pymc_mogp.inference.chart import Chart
from pymc_mogp.inference.objective import Point

type Recorded = dict[str, Variable]
"""Graphs of the value variables, by their names in a trace."""


def recorded(model: pm.Model, names: Collection[str] | None = None, transformed: bool = False) -> Recorded:
    """Return the variables with these `names`, by default the free and the deterministic ones."""
    variables = [*model.free_RVs, *model.deterministics]
    if unknown := set(names or ()) - {variable.name for variable in [*variables, *model.value_vars]}:
        raise ValueError(f"`var_names` lists `{min(unknown)}`, which is no free or deterministic variable.")
    variables = [variable for variable in variables if names is None or variable.name in names]
    graphs = dict(zip((v.name for v in variables), model.replace_rvs_by_values(variables), strict=True))
    values = [value for value in model.value_vars if transformed or value.name in (names or ())]
    return {value.name: value for value in values} | graphs


def as_group(
    model: pm.Model, arrays: dict[str, np.ndarray], leading: tuple[str, ...] = ("chain", "draw")
) -> xr.Dataset:
    """Give `arrays` the dims and the labels that `model` has for them, after the `leading` dims."""
    variables = {}
    for name, array in arrays.items():
        array = array if leading else np.atleast_1d(array)
        stated = model.named_vars_to_dims.get(name) or [None] * (array.ndim - len(leading))
        variables[name] = (*leading, *(dim or f"{name}_dim_{k}" for k, dim in enumerate(stated))), array
    group = xr.Dataset(variables)
    labels = {dim: model.coords.get(dim) for dim in group.sizes}
    return group.assign_coords(
        {dim: label_array(tuple(own)) if own else np.arange(group.sizes[dim]) for dim, own in labels.items()}
    )


def as_trace(model: pm.Model, point: Point) -> xr.DataTree:
    """Return a trace whose posterior is the one draw `point`."""
    graphs = recorded(model)
    values = Interpreted(model.value_vars, list(graphs.values()))(*(point[v.name] for v in model.value_vars))
    arrays = {name: np.asarray(value)[None, None] for name, value in zip(graphs, values, strict=True)}
    return xr.DataTree.from_dict({"posterior": as_group(model, arrays)})


def expand(chart: Chart, variables: Recorded, Z: np.ndarray) -> xr.Dataset:
    """Return `variables` at the draws `Z`, ``(chains, draws, size)``."""
    [z] = chart.density.shapes
    graphs, rows = chart.at(list(variables.values()), z), Z.reshape(-1, Z.shape[-1])
    function = record(chart.density.shapes, graphs) or Interpreted([z], graphs, trust_input=True)
    columns = zip(variables, graphs, zip(*map(function, rows), strict=True), strict=True)
    arrays = {name: np.array(x, graph.dtype).reshape(*Z.shape[:2], *np.shape(x[0])) for name, graph, x in columns}
    return as_group(chart.objective.model, arrays)


def add_data(idata: xr.DataTree, model: pm.Model) -> None:
    """Add the groups of the model's data, as ``pm.sample`` does."""
    idata["observed_data"] = as_group(model, find_observations(model), ())
    idata["constant_data"] = as_group(model, find_constants(model), ())
