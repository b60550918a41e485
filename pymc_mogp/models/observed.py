"""What every model that holds data shares."""

from typing import Any

import pymc as pm
import xarray as xr

from pymc_mogp.models.coords import declared_outputs, is_count, read_labels
from pymc_mogp.models.leave_out import LeaveOut
from pymc_mogp.models.noise import check_jitter
from pymc_mogp.models.predictive import Predictive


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
        leaving = LeaveOut(self.process, idata, leave_out)
        if self.review:
            self.review(leaving.draws, None)
        values = leaving.log_likelihood(self._name, progressbar)
        others = idata["log_likelihood"].to_dataset() if "log_likelihood" in idata.children else xr.Dataset()
        others = others.drop_vars([self._name, values.dims[-1]], errors="ignore")
        idata["log_likelihood"] = others.assign({self._name: values})
        return idata

    def _begin(self, name: str, jitter: float = 0.0) -> pm.Model:
        model = pm.modelcontext(None)
        if self._process is not None:
            raise ValueError(
                f"This GP already has the data of `{self._name}`. Stack all data in one call, or make a second GP."
            )
        if model.name_for(name) in model.named_vars:
            raise ValueError(f"Variable name {name} already exists.")
        check_jitter(jitter)
        return model

    def _labels_in(self, model: pm.Model) -> tuple:
        """Outputs that are only counted take the labels of the model's own ``output`` coordinate."""
        known = declared_outputs(model)
        return read_labels(known) if is_count(self.labels) and len(known) == self.num_outputs else self.labels
