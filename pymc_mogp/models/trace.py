"""Reading hyperparameters from a point or a trace."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable, ancestors

from pymc_mogp.backends.evaluate import Evaluator, Hyperparameters, is_random, roots
from pymc_mogp.backends.interpret import BUILDING, Interpreted, unmasked
from pymc_mogp.data.labels import by_name, match
from pymc_mogp.models.priors import ORDER_BOUND


def _checked(variable: Variable, value: Any, source: str) -> np.ndarray:
    array, shape = np.asarray(value), variable.type.shape
    if array.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
        raise ValueError(f"`{variable.name}` has shape {shape} in the model, but {array.shape} in {source}.")
    return array


def _require(missing: list[str], source: str) -> None:
    if missing:
        raise ValueError(f"{source} lacks {', '.join(f'`{name}`' for name in missing)}, which the GP depends on.")


def at_point(graphs: Sequence[Variable], point: Mapping[Any, Any] | None, model: pm.Model | None) -> Hyperparameters:
    """Read a dict that may hold each variable behind `graphs` on its own scale or on the sampler's."""
    evaluator = Evaluator([variable for variable in roots(graphs) if is_random(variable)])
    given, model = dict(point or {}), model and model.root
    for variable in evaluator.inputs:
        if variable.name not in given and model is not None and variable in model.rvs_to_values:
            with BUILDING:
                [graph] = model.replace_rvs_by_values([variable])
            needed = [value for value in roots([graph]) if value in model.values_to_rvs]
            if needed and all(value.name in given for value in needed):
                own = (_by_labels(model.values_to_rvs[value], given[value.name], model) for value in needed)
                given[variable.name] = Interpreted(needed, graph)(*own)
    _require([v.name for v in evaluator.inputs if v.name not in given], "`point`")
    values = [_by_labels(v, given[v.name], model) for v in evaluator.inputs]
    return Hyperparameters(
        evaluator, [_checked(v, value, "`point`") for v, value in zip(evaluator.inputs, values, strict=True)]
    )


def _labels(variable: Variable, model: pm.Model | None) -> list[tuple | None]:
    """Return the model's labels along each axis of `variable`."""
    dims = model.named_vars_to_dims.get(variable.name, ()) if model else ()
    return [model.coords.get(dims[k]) if model and k < len(dims) else None for k in range(variable.ndim)]


def _by_labels(variable: Variable, value: Any, model: pm.Model | None) -> Any:
    wanted = {axis: labels for axis, labels in enumerate(_labels(variable, model)) if labels is not None}
    return by_name(value, wanted, str(variable.name), "the model's")


def group(idata: Any, name: str) -> xr.Dataset:
    """Return a group of a trace. Anything but a whole trace counts as its posterior."""
    if not isinstance(idata, xr.DataTree | xr.Dataset):
        raise TypeError(f"`idata` must be a trace from `pm.sample`, not a {type(idata).__name__}.")
    if isinstance(idata, xr.DataTree) and name in idata.children:
        return idata[name].to_dataset()
    if name != "posterior":
        return xr.Dataset()
    return idata.to_dataset() if isinstance(idata, xr.DataTree) else idata


def agree(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    """Say whether two arrays are equal, but for a relative `tolerance` and a millionth of their range."""
    known = second[np.isfinite(second)].astype(float)
    span = np.ptp(known) if known.size else 0.0
    return first.shape == second.shape and np.allclose(first, second, tolerance, 1e-6 * span, equal_nan=True)


class Draws:
    """The draws of the variables behind `graphs`, in `idata`: a trace, its posterior, or a selection from that.

    They are those of the model that was sampled. Labelled axes are put in the order that `model` has, and a variable
    that ``pm.do`` had fixed keeps that value.
    """

    def __init__(
        self, graphs: Sequence[Variable], idata: Any, model: pm.Model | None, data: SampledData | None
    ) -> None:
        self.posterior, self.model = group(idata, "posterior"), model and model.root
        self.dims = [dim for dim in ("chain", "draw") if dim in self.posterior.dims]
        if not self.dims and "sample" in self.posterior.dims and "draw" in self.posterior["sample"].coords:
            self.dims = ["sample"]  # as from `az.extract`
        self.coords = {dim: self.posterior[dim].to_numpy() for dim in self.dims}
        self.shape = tuple(self.posterior.sizes[dim] for dim in self.dims)
        if not len(self):
            raise ValueError("The posterior holds no draws.")
        stored = {**group(idata, "constant_data").data_vars, **self.posterior.data_vars}
        derived = [v for v in ancestors(graphs) if v.name in stored and self._is_derived(v)]
        # The free variables behind a matrix may be tied to an order, so it is the matrix that is put in order.
        taken = {v for v in derived if v.name not in self.posterior or any(self._orders(v, stored[v.name]))}
        inputs = [variable for variable in roots(graphs, taken) if is_random(variable) or variable in taken]
        _require([variable.name for variable in inputs if variable.name not in stored], "The posterior")
        self.evaluator = Evaluator(inputs)
        self.values = [self._read(v, stored[v.name]) for v in inputs]
        self.reordered = [len(order) for v in inputs for order in self._orders(v, stored[v.name]) if order]
        """The lengths of the axes that the trace lists in another order."""
        for variable in inputs if self.reordered else ():
            self._require_labels(variable)
        single = {"draw", "sample"}.isdisjoint(self.dims)  # or averaged, which no deterministic follows
        for variable in () if single else set(ancestors(graphs, inputs)).intersection(derived) - taken:
            if not agree(self[0].value(variable), self._read(variable, stored[variable.name])[0], 1e-4):
                raise ValueError(
                    f"`{variable.name}` in the trace is not what this model makes of the trace's other variables. The "
                    f"trace is of another model, as from `pm.do`, or was edited. Drop that variable to recompute it."
                )
        if data:
            data.require_same(idata, bool(self.reordered))

    def __len__(self) -> int:
        return int(np.prod(self.shape))

    def __getitem__(self, index: int) -> Hyperparameters:
        return Hyperparameters(self.evaluator, [array[index] for array in self.values])

    def _is_derived(self, variable: Variable) -> bool:
        """Say whether `variable` is a deterministic of the model that the trace has fixed, or that no data enter."""
        if self.model is None or variable not in self.model.deterministics:
            return False
        return variable.name not in self.posterior or all(map(is_random, roots([variable])))

    def _orders(self, variable: Variable, array: xr.DataArray) -> list[list[int] | None]:
        """Return, for each axis of `variable`, the order that the model's labels have in the trace."""
        own = [array[dim] if dim in array.coords else None for dim in array.dims if dim not in self.dims]
        return [
            None
            if names is None or labels is None
            else match(tuple(names.to_index()), labels, f"trace's labels of `{variable.name}`", "the model's")
            for names, labels in zip(own, _labels(variable, self.model), strict=False)
        ]

    def _read(self, variable: Variable, array: xr.DataArray) -> np.ndarray:
        """Return the values, ``(draws, …)``."""
        drawn = [dim for dim in self.dims if dim in array.dims]
        values = array.transpose(*drawn, ...).to_numpy()
        shape = values.shape[len(drawn) :]
        values = np.broadcast_to(values, (*self.shape, *shape)).reshape(len(self), *shape)
        _checked(variable, values[0], "the posterior")
        for axis, order in enumerate(self._orders(variable, array), 1):
            values = values if order is None else values.take(order, axis)
        return values

    def _require_labels(self, variable: Variable) -> None:
        """Raise if `variable` may lie over something that the trace has in another order, and nothing says how."""
        shape = self.values[self.evaluator.inputs.index(variable)].shape[1:]
        unlabelled = [n for n, labels in zip(shape, _labels(variable, self.model), strict=True) if labels is None]
        among_outputs = str(variable.name).endswith(ORDER_BOUND) and shape != (1,)
        if among_outputs or set(unlabelled) & set(self.reordered):
            raise ValueError(
                f"The trace lists its labels in another order than the model, and `{variable.name}` has none to go by. "
                "Give it `dims`, keep the matrices `B` in the trace, or label the model as the trace is."
            )


def read_point(
    graphs: Sequence[Variable], point: Any, model: pm.Model | None, data: SampledData | None
) -> Hyperparameters:
    """Read a dict, or a trace of one draw."""
    if isinstance(point, dict) and any(isinstance(value, xr.DataArray) for value in point.values()):
        loose = {name: value for name, value in point.items() if not isinstance(value, xr.DataArray)}
        named = {name: ([f"{name}_dim_{k}" for k in range(np.ndim(x))], x) for name, x in loose.items()}
        point = xr.Dataset(point | named)  # as labelled as a trace, and read like one
    if not isinstance(point, xr.DataTree | xr.Dataset):
        return at_point(graphs, point, model)
    draws = Draws(graphs, point, model, data)
    if len(draws) > 1:
        raise ValueError(f"`point` holds {len(draws):,} draws: use `predict_posterior`, or select one.")
    return draws[0]


class SampledData:
    """The data that `model` holds when it accepts the variable `name`, whose observed values, if any, are `y`."""

    def __init__(self, model: pm.Model, name: str, graphs: Sequence[Variable], y: Variable | None) -> None:
        self.name, self.y = name, y
        containers = set(roots(graphs)).intersection(model.root.data_vars)
        self.first = {data: data.get_value(borrow=True) for data in containers}

    def require_same(self, idata: xr.DataTree | xr.Dataset, reordered: bool) -> None:
        """Raise if `idata` was sampled with other data than the model has ever held.

        Data that ``pm.set_data`` has replaced may differ: the trace's hyperparameters then apply to the new ones.
        """
        observed, constants = group(idata, "observed_data"), group(idata, "constant_data")
        unset = {data: first for data, first in self.first.items() if data.get_value(borrow=True) is first}
        pairs = {data.name: (first, constants[data.name]) for data, first in unset.items() if data.name in constants}
        if self.y is not None and self.name in observed:
            containers = roots([self.y])
            then = unset | {data: constants[data.name].to_numpy() for data in containers if data.name in constants}
            if all(data in then for data in containers):
                values = Interpreted(containers, self.y)(*(unmasked(then[data]) for data in containers))
                pairs[self.name] = values, observed[self.name]
        for name, pair in pairs.items():
            ours, theirs = (np.ravel(unmasked(np.asanyarray(values))).astype(float) for values in pair)
            if reordered:
                ours, theirs = np.sort(ours), np.sort(theirs)
            if not agree(ours, theirs, 1e-12):
                raise ValueError(
                    f"The trace was sampled with other values of `{name}` than this GP holds, as after `pm.observe` or "
                    "`pm.do`. Make a GP with those values. To use only the trace's "
                    "hyperparameters, pass `idata.posterior`."
                )
