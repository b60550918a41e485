"""How well the chains of a trace have mixed."""

import numpy as np
import xarray as xr


def mixing(idata: xr.DataTree) -> tuple[float, float]:
    """Return the largest ``r_hat`` and the smallest bulk ESS. They are NaN without two chains of several draws."""
    from arviz_stats.base import array_stats  # slow to import

    arrays = [variable.to_numpy() for variable in idata["posterior"].data_vars.values()]
    flat = np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=-1, dtype=float)
    flat = flat[..., np.unique(flat.sum(axis=(0, 1)), return_index=True)[1]]  # symmetric matrices hold numbers twice
    varying = np.moveaxis(flat[..., np.ptp(flat, axis=(0, 1)) > 0], -1, 0)
    if flat.shape[0] < 2 or flat.shape[1] < 4 or not len(varying):
        return np.nan, np.nan
    return float(array_stats.rhat(varying).max()), float(array_stats.ess(varying).min())


def was_interrupted(idata: xr.DataTree, chains: int, draws: int) -> bool:
    """Say whether the trace is shorter than was asked for."""
    return (idata["posterior"].sizes["chain"], idata["posterior"].sizes["draw"]) != (chains, draws)
