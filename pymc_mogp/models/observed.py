"""What every model that holds data shares."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import roots
from pymc_mogp.backends.interpret import Interpreted, unmasked
from pymc_mogp.models.coords import declared_outputs, read_labels, settle_labels
from pymc_mogp.models.leave_out import LeaveOut
from pymc_mogp.models.noise import check_jitter
from pymc_mogp.models.predictive import Predictive
from pymc_mogp.models.rollback import unchanged_on_error
from pymc_mogp.models.trace import Draws, agree, group
from pymc_mogp.structure.names import as_pandas, is_count, names_of


class Observed(Predictive):
    """A model that takes data once. Its `process` then ties it to them, and is one that `LeaveOut` accepts."""

    _NO_DATA = " first."
    _process: Any = None
    _name: str = ""
    """The name of the variable that holds the data."""
    _latent: Any = None
    """Set if that variable is the function itself."""
    _first: Mapping[Variable, np.ndarray] = MappingProxyType({})
    """The array that each ``pm.Data`` held when the data were given."""

    @property
    def num_outputs(self) -> int:
        """``p``."""
        return len(self.labels)

    @property
    def process(self) -> Any:
        """The model together with its data."""
        if self._process is None:
            raise ValueError(f"This GP has no data yet: call `marginal_likelihood`{self._NO_DATA}")
        return self._process

    def compute_log_likelihood(
        self, idata: xr.DataTree, leave_out: str = "cell", *, progressbar: bool = True
    ) -> xr.DataTree:
        """Add to `idata` the ``log_likelihood`` group that ``az.loo`` and ``az.compare`` read, and return it.

        Parameters
        ----------
        idata : xarray.DataTree
        leave_out : {"cell", "input"}
            Each term is the density of one value, or of all values at one input, given all the others.
        progressbar : bool
        """
        if self._latent:
            raise ValueError("After `prior` the likelihood is your own: use `pm.compute_log_likelihood`.")
        leaving = LeaveOut(self, idata, leave_out)
        if self.review:
            self.review(leaving.draws, None)
        values = leaving.log_likelihood(self._name, progressbar)
        others = idata["log_likelihood"].to_dataset() if "log_likelihood" in idata.children else xr.Dataset()
        others = others.drop_vars([self._name, values.dims[-1]], errors="ignore")
        idata["log_likelihood"] = others.assign({self._name: values})
        return idata

    def draws(self, graphs: Sequence[Variable], idata: Any) -> Draws:
        """Return the draws in `idata`, unless it was sampled with other data than the model has ever held.

        Data that ``pm.set_data`` has replaced may differ: the trace's hyperparameters then apply to the new ones.
        """
        draws = super().draws(graphs, idata)
        observed, constants = group(idata, "observed_data"), group(idata, "constant_data")
        unset = {data: first for data, first in self._first.items() if data.get_value(borrow=True) is first}
        pairs = {data.name: (first, constants[data.name]) for data, first in unset.items() if data.name in constants}
        if self._name in observed and not self._latent:
            y, containers = self.process.data.y, roots([self.process.data.y])
            if all(data.name in constants or data in unset for data in containers):
                then = [
                    constants[data.name].to_numpy() if data.name in constants else unset[data] for data in containers
                ]
                pairs[self._name] = Interpreted(containers, y)(*map(unmasked, then)), observed[self._name]
        for name, pair in pairs.items():
            ours, theirs = (np.ravel(unmasked(np.asanyarray(values))).astype(float) for values in pair)
            if draws.reordered:
                ours, theirs = np.sort(ours), np.sort(theirs)
            if not agree(ours, theirs, 1e-12):
                raise ValueError(
                    f"The trace was sampled with other values of `{name}` than this GP holds, as after `pm.observe` or "
                    "`pm.do`. Make a GP with those values. To use only the trace's hyperparameters, pass "
                    "`idata.posterior`."
                )
        return draws

    def _keep(self, model: pm.Model, name: str, process: Any) -> None:
        """Remember the data that `model` has accepted as the variable `name`."""
        self.model, self.labels, self._name, self._process = model, process.data.labels, model.name_for(name), process
        containers = set(roots([*process.graphs, process.data.y])).intersection(model.root.data_vars)
        self._first = {data: data.get_value(borrow=True) for data in containers}

    @contextmanager
    def _adding(self, name: str, jitter: float = 0.0, others: Sequence[pm.Model] = ()) -> Iterator[pm.Model]:
        """Yield the model that is to get the data. It and the `others` are left as they were if those are refused."""
        model = pm.modelcontext(None)
        if self._process is not None:
            raise ValueError(
                f"This GP already has the data of `{self._name}`. Stack all data in one call, or make a second GP."
            )
        if model.name_for(name) in model.named_vars:
            raise ValueError(f"Variable name {name} already exists.")
        check_jitter(jitter)
        with unchanged_on_error([model, *others]):
            yield model

    def _labels_in(self, model: pm.Model, y: Any = None) -> tuple:
        """Outputs that are only counted take the labels of the model's own ``output`` coordinate."""
        known = declared_outputs(model)
        labels = settle_labels(self.labels, names_of(as_pandas(y), 1) or known)
        return read_labels(known) if is_count(labels) and len(known) == self.num_outputs else labels
