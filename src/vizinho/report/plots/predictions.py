"""The scatter plot of a regressor's predictions against the true values."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from vizinho.i18n.messages import Message
from vizinho.preprocessing.sampling import subsample_evenly
from vizinho.report.evaluation_text import MAX_UNIT_LENGTH
from vizinho.report.plots.style import (
    BLUE,
    TEXT_COLOR,
    ensure_axes,
    format_plot_label,
    set_number_format,
)

#: More rows are subsampled to this many.
MAX_POINTS = 2000
#: With more points than this, the markers get smaller and fainter, to limit overplotting.
MAX_FULL_SIZE_POINTS = 300
#: The marker area is divided by at most this factor.
MAX_SHRINK_FACTOR = 3
#: The area in square points and the opacity of a full-size marker.
MARKER_AREA = 22
MARKER_OPACITY = 0.75
#: The opacity is divided by the shrink factor to this power, so it falls more slowly than the area.
OPACITY_EXPONENT = 0.7


def plot_predictions(
    actual: ArrayLike, predicted: ArrayLike, *, unit: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot predicted against actual values, for at most 2,000 rows, with the diagonal of exact predictions.

    Parameters
    ----------
    actual, predicted : array-like of shape (n_rows,)
        The true and the predicted values of one target.
    unit : str, optional
        The unit of the target, for the axis labels.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        Unless `actual` and `predicted` are one-dimensional, not empty, and of the same length.
    """
    y_true = np.asarray(actual, np.float64)
    y_pred = np.asarray(predicted, np.float64)
    if y_true.ndim != 1 or y_true.shape != y_pred.shape or not y_true.size:
        raise ValueError(
            Message(
                "actual and predicted must be lists of one length, but have the shapes {actual_shape} and "
                "{predicted_shape}. Plot several targets one at a time.",
                actual_shape=y_true.shape,
                predicted_shape=y_pred.shape,
            )
        )
    ax = ensure_axes(ax)
    indices = subsample_evenly(np.lexsort((y_pred, y_true)), MAX_POINTS)
    shrink_factor = float(np.clip(len(indices) / MAX_FULL_SIZE_POINTS, 1, MAX_SHRINK_FACTOR))
    ax.scatter(
        y_true[indices],
        y_pred[indices],
        s=MARKER_AREA / shrink_factor,
        color=BLUE,
        alpha=MARKER_OPACITY / shrink_factor**OPACITY_EXPONENT,
        linewidths=0,
    )
    bounds = [*ax.get_xlim(), *ax.get_ylim()]
    limits = (min(bounds), max(bounds))
    ax.plot(limits, limits, color=TEXT_COLOR, linewidth=1, linestyle="--")
    suffix = f" ({format_plot_label(unit, MAX_UNIT_LENGTH)})" if unit else ""
    ax.set(xlabel=Message("Actual") + suffix, ylabel=Message("Predicted") + suffix, xlim=limits, ylim=limits)
    ax.locator_params(nbins=5)
    set_number_format(ax.xaxis)
    set_number_format(ax.yaxis)
    return ax
