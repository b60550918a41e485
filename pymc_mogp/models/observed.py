"""What every model that holds data shares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from pymc_mogp.backends.evaluate import roots
from pymc_mogp.backends.interpret import Interpreted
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
        """Return the draws in `idata`, unless it was sampled with other values in place of this model's."""
        draws = super().draws(graphs, idata)
        observed, constants = group(idata, "observed_data"), group(idata, "constant_data")
        if self._name not in observed or self._latent:
            return draws
        containers = roots([self.process.data.y])
        if all(data.name in constants for data in containers):  # or else the trace has observed the container itself
            ours = Interpreted(containers, self.process.data.y)(
                *(constants[data.name].to_numpy() for data in containers)
            )
            arrange = np.sort if draws.reordered else np.asarray
            if not agree(arrange(observed[self._name].to_numpy().ravel()), arrange(ours.ravel())):
                raise ValueError(
                    f"The trace was sampled with other values of `{self._name}` than this GP holds, as after "
                    "`pm.observe`. Make a GP with those values. To use only the trace's hyperparameters, pass "
                    "`idata.posterior`."
                )
        return draws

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
