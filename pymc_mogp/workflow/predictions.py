"""Predictions whose coordinates netCDF has no type for: dates with a time zone, periods and mixed labels."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def _writable(coordinate: xr.DataArray) -> tuple | None:
    """Return a coordinate as netCDF can hold it, or None if it can as it is."""
    if coordinate.ndim > 1 or (isinstance(coordinate.dtype, np.dtype) and coordinate.dtype != object):
        return None
    values = pd.Index(coordinate.to_numpy().ravel().tolist())
    if isinstance(values, pd.PeriodIndex):
        plain, attrs = values.to_timestamp(), {"period": values.freqstr}
    elif isinstance(values, pd.DatetimeIndex):
        plain, attrs = (values.tz_convert(None), {"time_zone": str(values.tz)}) if values.tz else (values, {})
    elif values.inferred_type == "string":
        return None
    else:
        plain, attrs = values.astype(str), {}
    return coordinate.dims, plain.to_numpy().reshape(coordinate.shape), attrs


class Predictions(xr.Dataset):
    """A Dataset that writes dates in UTC and periods by their start, and names the zone or period in an attribute."""

    __slots__ = ()

    def to_netcdf(self, *args: Any, **kwargs: Any) -> Any:
        """As ``xarray.Dataset.to_netcdf``."""
        coords = {name: _writable(coordinate) or coordinate.variable for name, coordinate in self.coords.items()}
        values = {name: array.variable for name, array in self.data_vars.items()}
        return xr.Dataset(values, coords, self.attrs).to_netcdf(*args, **kwargs)


def dataset(*arguments: Any) -> xr.Dataset:
    """Return ``xarray.Dataset(*arguments)``, as `Predictions` if only those could write its coordinates."""
    result = xr.Dataset(*arguments)
    return Predictions(*arguments) if any(map(_writable, result.coords.values())) else result
