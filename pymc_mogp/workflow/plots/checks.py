"""The correlations among outputs, and the calibration of the intervals."""

from typing import Any

import numpy as np

from pymc_mogp.data.labels import places
from pymc_mogp.workflow.plots import canvas
from pymc_mogp.workflow.view import DRAWS

_MOST_WRITTEN = 20  # outputs, up to which each cell holds its figures


def plot_correlation(
    source: Any, idata: Any = None, *, component: int | None = None, prob: float = 0.9, ax: Any = None
) -> Any:
    """Draw the correlation of each pair of outputs, without noise, with its interval.

    Parameters
    ----------
    component : int, optional
        Only this term's correlations.
    source, idata, prob
        As for `plot_outputs`.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> ax = plot_correlation(result, component=0)
    """
    posterior = canvas.read_source(source, idata)
    if (n := len(posterior.labels) - 1) == 0:
        raise ValueError("There is only one output, so there is no correlation to draw.")
    summary = posterior.correlation(component, prob)
    mean, lower, upper = (summary[name].to_numpy()[1:, :-1] for name in ("mean", "lower", "upper"))
    side = np.clip(0.72 * n + 1.5, 3.2, 14)
    [ax] = canvas.panels(ax, 1, 1, (side + 1, side - 0.5))
    image = ax.imshow(np.where(np.tri(n, dtype=bool), mean, np.nan), cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    ax.figure.colorbar(image, cax=ax.inset_axes([1.03, 0.1, 0.04, 0.8]))
    for i, j in zip(*np.tril_indices(n if n < _MOST_WRITTEN else 0), strict=True):
        style = {"ha": "center", "color": "white" if abs(mean[i, j]) > 0.6 else "black"}
        ranged = not np.isnan(lower[i, j])
        ax.text(j, i, f"{mean[i, j]:.2f}", va="bottom" if ranged else "center", fontsize=10, **style)
        if ranged:
            ax.text(
                j, i + 0.07, f"{lower[i, j]:.2f}, {upper[i, j]:.2f}", va="top", fontsize=6.5 if n > 3 else 8, **style
            )
    names = [canvas.text(label) for label in posterior.labels]
    slanted = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > 7 or n > 19 else {}
    ax.set_xticks(range(n), names[:-1], **slanted)
    ax.set_yticks(range(n), names[1:])
    ax.spines[:].set_visible(False)
    ax.set_title("Correlation" + ("" if np.isnan(lower).all() else f" and {100 * prob:g}% interval"), fontsize=11)
    return ax


def plot_calibration(
    source: Any,
    idata: Any = None,
    *,
    outputs: Any = None,
    draws: int | None = DRAWS,
    progressbar: bool = False,
    ax: Any = None,
) -> Any:
    """Draw the share of values that lie in their leave-one-out intervals, against the intervals' mass.

    A curve below the diagonal means intervals that are too narrow. The grey band holds 95% of the curves of a
    calibrated model at each mass, if the errors are independent. Arguments are as for `plot_outputs`.

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> ax = plot_calibration(result)
    """
    from scipy import stats  # slow to import

    posterior = canvas.read_source(source, idata)
    chosen = places(outputs, posterior.labels, "outputs")
    output, below = posterior.leave_one_out(draws, progressbar)
    needed, mass = np.abs(2 * below - 1), np.linspace(0, 1, 101)

    def covered(own: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.sort(needed[own]), mass, side="right") / own.sum()

    [ax] = canvas.panels(ax, 1, 1, (6.4, 4.0))
    together = np.isin(output, chosen)
    count = max(together.sum(), 1)
    ax.fill_between(mass, *np.array(stats.binom.interval(0.95, count, mass)) / count, color="0.85", linewidth=0)
    ax.plot([0, 1], [0, 1], color="0.4", linewidth=0.8)
    lines, names = ax.plot(mass, covered(together), "k", linewidth=2, zorder=3), ["all"]
    for k, j in enumerate(j for j in chosen if len(chosen) > 1 and (output == j).any()):
        style = {"color": f"C{k % 10}", "linestyle": ["-", "--", ":"][k // 10 % 3], "linewidth": 1}
        lines = lines + ax.plot(mass, covered(output == j), **style)
        names = [*names, canvas.text(posterior.labels[j])]
    ax.set(xlabel="mass of the leave-one-out interval", ylabel="share of values inside it", xlim=(0, 1), ylim=(0, 1))
    ax.legend(
        lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9, ncols=1 + len(names) // 18
    )
    return ax
