"""What `fit` and `load` return."""

import os
from functools import cached_property
from typing import Any

import arviz_stats as azs
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from pymc_mogp.models.coregion import LCM
from pymc_mogp.models.leave_out import LeaveOut
from pymc_mogp.models.predictive import label_array
from pymc_mogp.workflow import plots, report, storage
from pymc_mogp.workflow.columns import column
from pymc_mogp.workflow.posterior import DRAWS, SUMMARIES, Posterior, thin
from pymc_mogp.workflow.recipe import Recipe
from pymc_mogp.workflow.table import Table

_RESERVED = {"point", "output", "row_output", *SUMMARIES}


class FitResult:
    """A fitted table. Its ``repr`` says what was chosen, which solver runs, and whether sampling converged.

    Attributes
    ----------
    gp : LCM
        The GP, on stacked data. Dates enter it as days from the first one.
    idata : xarray.DataTree
        The trace. With ``method="map"`` its posterior is one draw.
    """

    def __init__(self, table: Table, recipe: Recipe, gp: LCM, idata: xr.DataTree, record: dict[str, Any]) -> None:
        self.table, self.recipe, self.gp, self.idata, self.record = table, recipe, gp, idata, record

    @property
    def model(self) -> pm.Model:
        """The PyMC model."""
        return self.gp.model

    @property
    def converged(self) -> bool | None:
        """Whether ``r_hat`` is at most 1.01 everywhere, with under 1% divergences. None with ``method="map"``."""
        return report.converged(self.record) if self.record["method"] == "nuts" else None

    @property
    def posterior(self) -> Posterior:
        """The GP and the trace, as the plots read them."""
        schema = self.table.schema
        components = tuple(report.term_names(self.recipe, schema))
        return Posterior(self.gp, self.idata, schema.axes, schema.labels, components, schema.log, self.table.rows)

    def predict(
        self,
        frame: Any = None,
        pred_noise: bool = True,
        prob: float = 0.9,
        *,
        component: int | None = None,
        draws: int | None = DRAWS,
        progressbar: bool | None = None,
    ) -> Any:
        """Predict every output at each row of `frame`, in the outputs' own units.

        Parameters
        ----------
        frame : DataFrame, dict or array_like, optional
            It needs the input columns. By default, the distinct training inputs.
        pred_noise : bool
            Predict a new measurement rather than the function beneath the noise.
        prob : float
            The mass between `lower` and `upper`, with equal tails.
        component : int, optional
            Only this term, without mean or noise, and on the log scale with ``transform="log"``.
        draws : int or None
            How many posterior draws to average over; None for all.
        progressbar : bool, optional
            By default, as in `fit`, and only for more than one draw.

        Returns
        -------
        xarray.Dataset
            `mean`, `median`, `sd`, `lower` and `upper` over ``(point, output)``. ``point`` is the index of
            `frame`, and its input columns are coordinates. If it has the `by` column, so is ``row_output``:
            ``predictions.sel(output=predictions.row_output)`` is then each row's own prediction.
        """
        schema = self.table.schema
        frame = self._training_inputs if frame is None else schema.as_frame(frame)
        if not len(frame):
            raise ValueError("The table of new inputs has no rows.")
        inputs, labels = schema.inputs(frame), label_array(schema.labels)
        coords: dict[str, Any] = {
            "point": pd.RangeIndex(len(frame)) if frame.index.nlevels > 1 else frame.index.rename("point"),
            "output": labels,
        }
        for name in schema.roles.inputs:
            values = column(frame, name)
            plain = (
                values.array
                if values.dtype.kind == "M" or values.dtype.name.startswith("period")
                else values.to_numpy()
            )
            coords[f"{name}_input" if name in _RESERVED else str(name)] = "point", plain
        if schema.roles.by is not None and schema.roles.by in [*frame.columns, *frame.index.names]:
            coords["row_output"] = "point", labels[schema.output_index(frame)]
        noisy = pred_noise and component is None
        values = self.posterior.summarise(inputs, noisy, component, prob, draws, self._shows(progressbar))
        return xr.Dataset({name: (("point", "output"), x) for name, x in values.items()}, coords, {"prob": prob})

    def correlation(self, component: int | None = None, prob: float = 0.9) -> xr.Dataset:
        """Return the correlations among the outputs, without noise, of all terms together or of one `component`.

        Returns
        -------
        xarray.Dataset
            `mean`, `median`, `sd`, `lower` and `upper` over ``(output, output_2)``. With ``method="map"``
            the last three are NaN.
        """
        return self.posterior.correlation(component, prob)

    def loo(self, *, draws: int | None = 1000, progressbar: bool | None = None) -> ELPDDataLOO:
        """Return ArviZ's leave-one-out estimate, with one term for each value, for ``az.compare``.

        Densities are of the values themselves, also with ``transform="log"``. With ``method="map"`` the
        hyperparameters stay at the optimum, which flatters the model a little.
        """
        posterior = thin(self.idata, draws)
        terms = LeaveOut(self.gp.process, posterior, "cell").log_likelihood("y", self._shows(progressbar))
        terms = terms - self.table.rows[:, -1] * self.table.schema.log
        labels = label_array(self.table.schema.labels)
        terms = terms.assign_coords(output=("y_obs", labels[self.table.rows[:, -2].astype(int)]))
        if self.record["method"] == "nuts":
            trace = xr.DataTree.from_dict(
                {"posterior": posterior[["ls"]], "log_likelihood": terms.to_dataset(name="y")}
            )
            return azs.loo(trace, pointwise=True)
        each = terms.squeeze(["chain", "draw"], drop=True)
        total, se = float(each.sum()), float(each.std() * np.sqrt(each.size))
        return ELPDDataLOO(
            elpd=total,
            se=se,
            p=0.0,
            n_samples=1,
            n_data_points=each.size,
            scale="log",
            warning=False,
            good_k=0.7,
            elpd_i=each,
        )

    def plot(self, kind: str | None = None, **kwargs: Any) -> Any:
        """Draw a plot and return its matplotlib axes.

        Parameters
        ----------
        kind : {"outputs", "maps", "components", "correlation", "calibration"}, optional
            By default, maps for two input columns and a panel for each output otherwise.
        **kwargs
            As for `plot_outputs`, `plot_maps` and so on, such as `ax`.
        """
        kind = kind or ("maps" if len(self.table.schema.axes) == 2 else "outputs")
        if kind not in plots.KINDS:
            raise ValueError(f"`kind` must be one of {list(plots.KINDS)}, not {kind!r}.")
        return plots.KINDS[kind](self, **kwargs)

    def summary(self, **kwargs: Any) -> pd.DataFrame:
        """Return ``az.summary`` of the length scales, the scales of the terms and the noise. See also ``repr``."""
        posterior = self.idata["posterior"].to_dataset()
        kwargs.setdefault("var_names", [name for name in posterior if not name.endswith(("_partial", "_B", "_corr"))])
        if self.record["method"] == "nuts":
            return azs.summary(posterior, **kwargs)
        return azs.summary(posterior, **{"kind": "stats"} | kwargs)[["mean"]].rename(columns={"mean": "optimum"})

    def save(self, path: str | os.PathLike) -> None:
        """Write the fit, with its training data, to one netCDF file that `load` reads."""
        storage.write(path, storage.Stored(self.table, self.recipe, self.record["solver"], self.idata, self.record))

    def __repr__(self) -> str:
        return report.describe(self.table, self.recipe, self.gp, self.idata, self.record)

    @cached_property
    def _training_inputs(self) -> pd.DataFrame:
        inputs = np.unique(self.table.inputs, axis=0)
        return pd.DataFrame({axis.name: axis.decode(inputs[:, k]) for k, axis in enumerate(self.table.schema.axes)})

    def _shows(self, progressbar: bool | None) -> bool:
        default = self.record["method"] == "nuts" and self.record.get("progressbar", False)
        return default if progressbar is None else progressbar


def load(path: str | os.PathLike) -> FitResult:
    """Read a file that `FitResult.save` wrote. The model is rebuilt from plain values; no code is loaded."""
    table, recipe, solver, idata, record = storage.read(path)
    return FitResult(table, recipe, recipe.build(table, solver), idata, record)
