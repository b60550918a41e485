"""Plots of a `FitResult`, or of any model with its trace. Each takes and returns matplotlib axes."""

from collections.abc import Callable

from pymc_mogp.workflow.plots.canvas import coordinates
from pymc_mogp.workflow.plots.checks import plot_calibration, plot_correlation
from pymc_mogp.workflow.plots.curves import plot_components, plot_outputs
from pymc_mogp.workflow.plots.maps import plot_maps

KINDS: dict[str, Callable] = {
    "outputs": plot_outputs,
    "maps": plot_maps,
    "components": plot_components,
    "correlation": plot_correlation,
    "calibration": plot_calibration,
}

__all__ = [
    "KINDS",
    "coordinates",
    "plot_calibration",
    "plot_components",
    "plot_correlation",
    "plot_maps",
    "plot_outputs",
]
