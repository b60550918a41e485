"""The result of `learn_dynamics`."""

from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pymc_mogp.backends import progress
from pymc_mogp.data.arrays import refuse
from pymc_mogp.data.labels import as_pandas, by_name, find, names_of
from pymc_mogp.dynamics.learn.forecast import Forecaster
from pymc_mogp.dynamics.learn.runs import FEWEST_POINTS, Run, read_times, read_values
from pymc_mogp.dynamics.pde.problem import require_known
from pymc_mogp.models.mixture import levels, summarise

FEWEST_RUNS = 6  # with fewer, the jackknife's intervals for the coefficients are too narrow


class LearnedDynamics:
    """A law ``du/dt = F(u, ∇u, ∇²u)``. Each result has a ``field`` dimension if the measurements had one.

    Attributes
    ----------
    coefficients : xarray.DataArray
        Over ``term``: "u", "u_x", "u_xx" and so on, then "constant". For a GP law they are the slopes of ``F``,
        averaged over the runs.
    standard_errors : xarray.DataArray
        Those of the coefficients, from leaving out one run at a time. They assume that the law's form is right,
        and are NaN with fewer than 6 runs.
    unexplained : xarray.DataArray
        The share of the runs' change that the law misses, beyond noise, when it replays them from their starts.
    noise : xarray.DataArray
        The standard deviation of the measurements around the smoothed fields.
    edges : xarray.DataArray
        Over ``column`` and ``side``: "periodic", "fixed", "insulated" or "unknown".
    """

    def __init__(self, forecaster: Forecaster, centre: np.ndarray, scale: np.ndarray, several: bool, runs: int) -> None:
        self._forecaster, self._centre, self._scale, self._several = forecaster, centre, scale, several
        law, self._domain = forecaster.law, forecaster.smoother.domain
        self._terms, orders = law.terms, len(law.terms.orders)
        self._term_scale = np.tile(scale, orders)
        self._term_centre = np.pad(centre, (0, (orders - 1) * len(centre)))
        slopes = law.tangent[1:] / self._term_scale[:, None]
        term = [*law.terms.labels, "constant"]
        reading = np.vstack([slopes, law.tangent[0] - self._term_centre @ slopes])
        self.coefficients = self._label((reading @ law.weights * scale).T, term=term)
        errors = np.linalg.norm(reading @ forecaster.deviations * scale, axis=0).T
        self.standard_errors = self._label(errors if runs >= FEWEST_RUNS else errors * np.nan, term=term)
        self.unexplained = self._label(forecaster.unexplained)
        self.noise = self._label(forecaster.smoother.noise * scale)
        self.edges = self._label(law.edges, column=list(self._domain.columns), side=["low", "high"])

    def _label(self, values: np.ndarray, **coords: list[str]) -> xr.DataArray:
        return self._narrow(xr.DataArray(values, {"field": self._terms.fields, **coords}, ["field", *coords]))

    def _narrow[T: (xr.DataArray, xr.Dataset)](self, result: T) -> T:
        return result if self._several else result.squeeze("field", drop=True)

    def __repr__(self) -> str:
        linear = self._forecaster.law.features.kernel is None
        lines = ["LearnedDynamics, " + ("a linear law:" if linear else "a GP law whose mean slopes are:")]
        rows = zip(self._terms.fields, np.atleast_2d(self.coefficients), self._forecaster.unexplained, strict=True)
        for field, row, share in rows:
            terms = " ".join(f"{c:+.3g} {label}" for c, label in zip(row, [*self._terms.labels, ""], strict=True))
            lines.append(f"  d{field}/dt = {terms} (unexplained: {share:.1%})")
        return "\n".join(lines)

    def rate(self, **terms: ArrayLike) -> xr.DataArray:
        """``F`` where the named terms have these values and the rest are 0, as in ``rate(u=levels, u_x=1.0)``.

        Each vector becomes a dimension of the result. DataArrays are broadcast against each other instead.

        Examples
        --------
        >>> rates = law.rate(u_xx=[-1.0, 0.0, 1.0])
        """
        require_known(terms, self._terms.labels, "`rate`", "terms")

        def labelled(label: str) -> xr.DataArray:
            value = terms.get(label, 0.0)
            if isinstance(value, xr.DataArray) or np.ndim(value) == 0:
                return xr.DataArray(value)
            return xr.DataArray(value, {label: np.asarray(value)}, [label])

        arrays = xr.broadcast(*map(labelled, self._terms.labels))
        law = self._forecaster.law
        z = (np.stack(arrays, axis=-1) - self._term_centre) / self._term_scale
        rate = law.features(z) @ law.weights * self._scale
        coords = {**arrays[0].coords, "field": self._terms.fields}
        return self._narrow(xr.DataArray(rate, coords, [*arrays[0].dims, "field"]))

    def forecast(
        self,
        X: ArrayLike,
        y0: ArrayLike,
        t: ArrayLike,
        X_new: ArrayLike | None = None,
        draws: int = 0,
        *,
        prob: float = 0.9,
        random_seed: Any = None,
        progressbar: bool = True,
    ) -> xr.Dataset:
        """Continue a newly measured field under the law.

        Parameters
        ----------
        X : array_like, (n, d)
            Where the field was measured.
        y0 : array_like, (n,) or (n, fields)
            The measurements. NaN is a missing value. Their noise is estimated.
        t : array_like, (times,)
            Times since the measurement.
        X_new : array_like, (m, d), optional
            Where to forecast. By default, at `X`.
        draws : int
            Samples of the start and the law from which to make bands; 50 are usually enough.
        prob : float
            The probability between ``lower`` and ``upper``.
        random_seed : int or numpy.random.Generator, optional
        progressbar : bool

        Returns
        -------
        xarray.Dataset
            ``mean`` over ``(time, point)``, and with `draws`, ``sd``, ``lower`` and ``upper``. They describe the
            field itself, without the noise of a measurement.

        Examples
        --------
        >>> later = law.forecast(x, np.sin(x), t=[0.5, 1.0], progressbar=False)
        """
        self._require_replayed()
        if not isinstance(draws, Integral) or not (draws == 0 or draws >= 10):
            raise ValueError(f"`draws` must be 0, or a whole number of at least 10; got {draws!r}.")
        levels(prob)
        start, times = self._start(X, y0), read_times(t, "t")
        refuse(times < 0, times, "`t` counts from the measurement of `y0`, so it must not be negative")
        points = start.X if X_new is None else self._domain.read(X_new, "`X_new`")
        rising, place = np.unique(np.r_[0.0, times], return_inverse=True)
        steps = self._forecaster.paths(start, rising, draws, np.random.default_rng(random_seed))
        flows, path = zip(*progress.track(steps, "Forecasting", progressbar, len(rising)), strict=True)
        mean, variance = (
            m[place[1:]].swapaxes(1, 2) for m in self._forecaster.moments(flows[0], np.array(path), points)
        )
        found = {"mean": self._centre + self._scale * mean}
        if draws:
            flat = summarise(found["mean"].reshape(1, -1), (self._scale**2 * variance).reshape(1, -1), prob)
            found = {name: values.reshape(mean.shape) for name, values in flat.items()}
        coords = {name: ("point", x) for name, x in zip(self._domain.columns, points.T, strict=True)}
        variables = {name: (("time", "point", "field"), values) for name, values in found.items()}
        labels = {"time": np.atleast_1d(t), "field": self._terms.fields}
        return self._narrow(xr.Dataset(variables, labels | coords, {"prob": prob} if draws else {}))

    def _start(self, X: ArrayLike, y0: Any) -> Run:
        points, fields = self._domain.measured(X), self._terms.fields
        named = min(find(fields, names_of(as_pandas(y0), 1) or ())) >= 0
        y = read_values(by_name(y0, {1: fields}, "y0") if named else y0, "y0", {"points": len(points)})
        if len(y) != len(fields):
            raise ValueError(f"`y0` has {len(y)} fields, but the law has {fields}.")
        if (seen := np.isfinite(y).sum(axis=1).min()) < (needed := FEWEST_POINTS * points.shape[1]):
            raise ValueError(f"`y0` needs at least {needed} values of each field, but has {seen}.")
        return Run(np.zeros(1), points, ((y - self._centre[:, None]) / self._scale[:, None])[None])

    def _require_replayed(self) -> None:
        for field, column, side in np.argwhere(self._forecaster.law.edges == "unknown"):
            raise ValueError(
                f"At the {['low', 'high'][side]} end of {self._domain.columns[column]}, the runs show "
                f"{self._terms.fields[field]} neither fixed nor insulated, and a forecast needs to know what "
                "happens there. Check `domain` and `periodic`, or state `edges`."
            )
        if np.isnan(self._forecaster.unexplained).any():
            raise ValueError("The learned law blows up on its own training runs, so it cannot forecast.")
