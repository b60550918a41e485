"""What `fit` and `load` return."""

import os
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_mogp.data.columns import column
from pymc_mogp.data.dask import is_dask
from pymc_mogp.data.labels import label_array
from pymc_mogp.data.schema import Schema
from pymc_mogp.data.table import Table
from pymc_mogp.data.transforms import by_output
from pymc_mogp.models.gp import MultiOutputGP
from pymc_mogp.models.priors import ORDER_BOUND
from pymc_mogp.solvers.lowrank.approximation import TOLERANCE
from pymc_mogp.solvers.request import Request
from pymc_mogp.workflow import plots, predictions, report, storage
from pymc_mogp.workflow.effects import effects
from pymc_mogp.workflow.partitions import predict_partitions
from pymc_mogp.workflow.storage import SavedFit
from pymc_mogp.workflow.view import DRAWS, PosteriorView, coordinate_name, thin

_INNER = "_size", "_B", "_corr", "_common", "_gain", "_weight", "_excess"
"""How the names of those variables end that a summary leaves out, with `ORDER_BOUND`."""


def _coordinates(frame: pd.DataFrame, schema: Schema) -> dict[str, object]:
    """Label predictions with the index and the input columns of `frame`, and with any outputs that it names."""
    labels = label_array(schema.labels)
    index = pd.RangeIndex(len(frame)) if frame.index.nlevels > 1 else frame.index
    coords: dict[str, object] = {"point": index.rename("point"), "output": labels}
    for name in schema.roles.inputs:
        coords[coordinate_name(name)] = "point", column(frame, name).to_numpy()
    if schema.names_outputs(frame):
        coords["row_output"] = "point", labels[schema.output_index(frame)]
    return coords


class FitResult:
    """A fitted table. Its ``repr`` says what was chosen, which solver runs, and whether sampling converged.

    Attributes
    ----------
    idata : xarray.DataTree
        The trace. With ``method="map"`` its posterior is one draw.
    """

    def __init__(self, saved: SavedFit, gp: MultiOutputGP | None = None) -> None:
        self._spec, self._table, self.idata, self._diagnostics = saved
        if gp or not self._spec.solver.exact:  # an approximation may refuse the data
            self.gp = gp or self._spec.build(self._table)

    @cached_property
    def gp(self) -> MultiOutputGP:
        """The GP, on stacked data. Dates enter it as days from the first one, and covariates follow the inputs."""
        return self._spec.build(self._table)

    @property
    def model(self) -> pm.Model:
        """The PyMC model."""
        return self.gp.model

    @property
    def converged(self) -> bool | None:
        """Whether the draws pass their checks. None if there is only the optimum.

        For NUTS, ``r_hat`` is at most 1.01 everywhere, with under 1% divergences. For ``"laplace"``, Pareto's k is at
        most 0.7.
        """
        return None if self.method == "map" else self._diagnostics.converged

    @property
    def method(self) -> str:
        """``"nuts"``, ``"laplace"`` or ``"map"``: the one that was run."""
        return self._spec.method

    @property
    def posterior(self) -> PosteriorView:
        """The GP and the trace, as the plots read them."""
        schema = self._table.schema
        components = tuple(report.term_names(self._spec))
        return PosteriorView(
            self.gp, self.idata, schema.axes, schema.labels, components, self._table, self._spec.nugget
        )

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
            It needs the inputs and any covariates, and its values are not read. By default, the distinct training rows.
        pred_noise : bool
            Predict a new measurement rather than the function beneath the noise.
        prob : float
            The mass between `lower` and `upper`, with equal tails.
        component : int, optional
            Only this term, without level or noise, and on the scale of any `transform`.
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

            For a Dask DataFrame the result is a lazy one, with these as columns and the index of `frame`. It
            has a row for each row and output or, if `frame` has the `by` column, just one for each row.

        Examples
        --------
        >>> upper = result.predict({"t": [30, 31]})["upper"].sel(output="b")
        """
        schema = self._table.schema
        arguments: dict[str, Any] = {
            "pred_noise": pred_noise and component is None,
            "component": component,
            "prob": prob,
            "draws": draws,
        }
        if is_dask(frame):
            self.predict(schema.table(self._table.predictors[:1]), progressbar=False, **arguments)  # check them now
            return predict_partitions(frame, schema, partial(self.predict, progressbar=False, **arguments))
        frame = self._new(schema.table(np.unique(self._table.predictors, axis=0)) if frame is None else frame)
        predictors, coords = schema.predictors(frame), _coordinates(frame, schema)
        values = self._reaching(predictors).summarise(predictors, progressbar=self._shows(progressbar), **arguments)
        return predictions.dataset(
            {name: (("point", "output"), x) for name, x in values.items()}, coords, {"prob": prob}
        )

    def sample(
        self,
        frame: Any,
        draws: int = 1000,
        pred_noise: bool = True,
        random_seed: Any = None,
        *,
        progressbar: bool | None = None,
    ) -> xr.DataArray:
        """Draw joint paths of every output at the rows of `frame`, in the outputs' own units.

        Use them for whatever involves several rows or outputs: totals, block averages, maxima and exceedances.

        Parameters
        ----------
        draws : int
            The number of paths.
        random_seed : int or numpy.random.Generator, optional
        frame, pred_noise, progressbar
            As for `predict`. The table must be in memory.

        Returns
        -------
        xarray.DataArray
            Over ``(draw, point, output)``, with the coordinates that `predict` gives.

        Examples
        --------
        >>> paths = result.sample({"t": [30, 31, 32]}, random_seed=0)
        >>> low, high = paths.sel(output="a").sum("point").quantile([0.05, 0.95])
        """
        if not isinstance(draws, int | np.integer) or draws < 1:
            raise ValueError(f"`draws` must be a whole number of at least 1, not {draws!r}.")
        frame, result = self._new(frame), self
        schema = self._table.schema.extended(frame)
        if any(
            new.width > old.width + 1 for new, old in zip(schema.covariates, self._table.schema.covariates, strict=True)
        ):
            result = self._with_table(replace(self._table, schema=schema))  # unseen categories differ from each other
        predictors, coords = result._table.schema.predictors(frame), _coordinates(frame, schema)
        values = result._reaching(predictors).sample(
            predictors, pred_noise, draws, random_seed, self._shows(progressbar)
        )
        coords = {f"{name}_input" if name in ("draw", "paths") else name: x for name, x in coords.items()}
        return xr.DataArray(values, coords | {"draw": np.arange(draws)}, ("draw", "point", "output"), "paths")

    def update(self, frame: Any) -> FitResult:
        """Return a result that also conditions on the values in `frame`, with the same hyperparameters.

        Parameters
        ----------
        frame : DataFrame or dict
            Laid out as the first table. It may lack some outputs, and it may bring new categories. A value that the
            result holds already, at the same inputs, counts once, so that tables may overlap.

        Examples
        --------
        >>> later = result.update({"t": [31.0], "a": [-0.8]})  # `b` is not known yet
        >>> guess = later.predict({"t": [31.0]}).sel(output="b")
        """
        if self._table.outside:
            raise ValueError("The data of this fit stayed in their Dask partitions, so it cannot take more. Fit again.")
        if isinstance(frame, pd.Series):  # one output's values, or one row
            frame = frame.to_frame() if frame.name in self._table.schema.roles.outputs else pd.DataFrame([frame])
        return self._with_table(self._table.extended(self._new(frame, empty=True)))

    def effects(self, prob: float = 0.9, *, draws: int | None = DRAWS) -> xr.Dataset:
        """Return the trend and the effects of the covariates, in the outputs' units or on the scale of a `transform`.

        A trend is the mean slope from the first input to the last: by the year for dates, and by the day for
        durations. A numeric covariate's effect is for one of its units. A category's is its difference from the
        average category.

        Returns
        -------
        xarray.Dataset
            `mean`, `median`, `sd`, `lower` and `upper` over ``(effect, output)``.

        Examples
        --------
        >>> rising = fit(frame.assign(b=frame.b + frame.t), "t", method="map", progressbar=False)
        >>> float(rising.effects()["mean"].sel(effect="trend per t", output="b").round())
        1.0
        """
        return effects(self.posterior, self._spec, self._table, prob, draws)

    def correlation(self, component: int | None = None, prob: float = 0.9) -> xr.Dataset:
        """Return the correlations among the outputs, without noise, of all terms together or of one `component`.

        Returns
        -------
        xarray.Dataset
            `mean`, `median`, `sd`, `lower` and `upper` over ``(output, output_2)``. With ``method="map"``
            the last three are NaN.

        Examples
        --------
        >>> float(result.correlation()["mean"].sel(output="a", output_2="b")) > 0.9
        True
        """
        return self.posterior.correlation(component, prob)

    def loo(self, *, draws: int | None = 1000, progressbar: bool | None = None) -> Any:
        """Return ArviZ's leave-one-out estimate, with one term for each value, for ``az.compare``.

        Densities are of the values themselves, also with a `transform`. With ``method="map"`` the
        hyperparameters stay at the optimum, which flatters the model a little.

        Examples
        --------
        >>> elpd = result.loo().elpd
        """
        import arviz_stats as azs  # slow to import

        trace, schema = thin(self.idata, draws), self._table.schema
        self.gp.compute_log_likelihood(trace, progressbar=self._shows(progressbar))
        output, z = self._table.rows[:, -2:].T
        stretch = pd.Series(by_output(schema.transforms, "stretch", output, z))
        stretch = stretch.where(stretch > 0, stretch.where(stretch > 0).groupby(output).transform("min") / 2)  # √0
        terms = trace["log_likelihood"]["y"] - np.log(stretch.to_numpy())
        terms = terms.assign_coords(output=("y_obs", label_array(schema.labels)[output.astype(int)]))
        if self.method != "map":
            trace["log_likelihood"] = terms.to_dataset(name="y")
            return azs.loo(trace, pointwise=True)
        each = terms.squeeze(["chain", "draw"], drop=True)
        total, se = float(each.sum()), float(each.std() * np.sqrt(each.size))
        return azs.utils.ELPDDataLOO(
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
            By default, maps for two input columns, or three of which two are coordinates. Otherwise `outputs`.
        **kwargs
            As for `plot_outputs`, `plot_maps` and so on, such as `ax`.

        Examples
        --------
        >>> ax = result.plot("calibration")
        """
        axes = [axis for axis in self._table.schema.axes if axis.name not in (kwargs.get("at") or ())]
        mapped = len(axes) == 2 or (len(axes) == 3 and plots.coordinates(axes))
        curved = {"x", "horizon", "prob"} & set(kwargs) or np.size(kwargs.get("along", ())) == 1
        kind = kind or ("maps" if mapped and not curved else "outputs")
        if kind not in plots.KINDS:
            raise ValueError(f"`kind` must be one of {list(plots.KINDS)}, not {kind!r}.")
        return plots.KINDS[kind](self, **kwargs)

    def summary(self, **kwargs: Any) -> pd.DataFrame:
        """Return ``az.summary`` of the length scales, the scales of the terms and the noise. See also ``repr``.

        Examples
        --------
        >>> table = result.summary(var_names="ls")
        """
        import arviz_stats as azs

        posterior = self.idata["posterior"].to_dataset()
        kwargs.setdefault(
            "var_names",
            [name for name in posterior if not str(name).endswith((*ORDER_BOUND, *_INNER))],
        )
        table = azs.summary(posterior, **{"kind": "all" if self.method == "nuts" else "stats"} | kwargs)
        return table[["mean"]].rename(columns={"mean": "optimum"}) if self.method == "map" else table

    def save(self, path: str | os.PathLike) -> None:
        """Write the fit, with its training data, to one netCDF file that `load` reads.

        Examples
        --------
        >>> result.save("fit.nc")
        """
        storage.write(path, self._stored())

    def __reduce__(self) -> tuple:
        return FitResult, (self._stored(),)

    def __repr__(self) -> str:
        return report.describe(self._spec, self._table.count, self.gp._solver, self.idata, self._diagnostics)

    def _new(self, frame: Any, empty: bool = False) -> pd.DataFrame:
        """Return new rows as a table."""
        if is_dask(frame):
            raise TypeError("Only `predict` takes a Dask DataFrame. Pass `frame.compute()`.")
        frame = self._table.schema.as_frame(frame)
        if not len(frame) and not empty:
            raise ValueError("The table of new inputs has no rows.")
        self._table.require_index(frame)
        return frame

    def _with_table(self, table: Table) -> FitResult:
        """Return the result for other data. Its trace leaves out the groups that hold the first."""
        if not self._spec.solver.exact and table.schema != self._table.schema:
            raise ValueError(
                "An approximation is sized for the categories that it was fitted to. Fit again with the new."
            )
        added, solver = self._spec.added + table.count - self._table.count, self._wider(table.predictors)
        spec = replace(self._spec, schema=table.schema, added=added, solver=solver or self._spec.solver)
        kept = {name: node for name, node in self.idata.children.items() if name in ("posterior", "sample_stats")}
        return FitResult(SavedFit(spec, table, xr.DataTree.from_dict(kept), self._diagnostics))

    def _wider(self, predictors: np.ndarray) -> Request | None:
        """Return a wider basis, if only that keeps the approximation from `predictors`. The trace stays valid."""
        if self._spec.solver.exact or self._table.outside:
            return None
        X = self._table.schema.design(predictors)
        check = self.gp.check_approximation(self.idata, np.column_stack([[X.min(axis=0), X.max(axis=0)], [0, 0]]))
        return None if check is None or check.reaches or check.error > TOLERANCE else check.enough

    def _reaching(self, predictors: np.ndarray) -> PosteriorView:
        """Return the posterior, on any `_wider` basis."""
        wider = self._wider(predictors)
        return (
            replace(self.posterior, gp=replace(self._spec, solver=wider).build(self._table))
            if wider
            else self.posterior
        )

    def _stored(self) -> SavedFit:
        return SavedFit(self._spec, self._table, self.idata, self._diagnostics)

    def _shows(self, progressbar: bool | None) -> bool:
        default = self.method != "map" and self._spec.progressbar
        return default if progressbar is None else progressbar


def load(path: str | os.PathLike) -> FitResult:
    """Read a file that `FitResult.save` wrote. The model is rebuilt from plain values; no code is loaded.

    Examples
    --------
    >>> result.save("fit.nc")
    >>> again = load("fit.nc")
    """
    return FitResult(storage.read(path))
