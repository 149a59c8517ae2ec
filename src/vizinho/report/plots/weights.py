"""The bar chart of a model's feature weights."""

import numpy as np
from matplotlib.axes import Axes

from vizinho.i18n.formatting import format_percent
from vizinho.i18n.messages import Message
from vizinho.prediction.predictor import FittedModel
from vizinho.report.plots.style import BLUE, ensure_axes, format_plot_labels

MAX_BARS = 20
MAX_NAME_LENGTH = 20
#: The length of the x axis relative to the longest bar, which leaves space for that bar's label.
RELATIVE_AXIS_LENGTH = 1.35


def plot_weights(model: FittedModel, *, ax: Axes | None = None) -> Axes:
    """Plot each column's share of the total weight, for the 20 columns with the highest weights.

    For `metric="learned"`, the shares are those of each column's effect on the distance.

    Parameters
    ----------
    model : KNNClassifier or KNNRegressor
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    transformer = model.fitted_.transformer
    names = transformer.schema.feature_names
    shares = transformer.weights / transformer.weights.sum()
    indices = np.argsort(-shares, kind="stable")[:MAX_BARS]
    bar_count = len(indices)

    ax = ensure_axes(ax)
    bars = ax.barh(range(bar_count), shares[indices], color=BLUE, height=0.7)
    bar_labels = [format_percent(share) if share else Message("unused") for share in shares[indices]]
    ax.bar_label(bars, bar_labels, padding=3)
    ax.set_yticks(range(bar_count), format_plot_labels([names[index] for index in indices], MAX_NAME_LENGTH))
    if transformer.weights_are_importances:
        ax.set_xlabel(Message("Share of the effect"))
    else:
        ax.set_xlabel(Message("Share of the total weight"))
    ax.set(xlim=(0, RELATIVE_AXIS_LENGTH * shares.max()), ylim=(bar_count - 0.4, -0.6))
    ax.set_xticks([])
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    ax.tick_params(axis="y", length=0)
    if bar_count < len(names):
        ax.set_title(
            Message(
                "The top {column_count} of {total_count:,}",
                column_count=bar_count,
                total_count=len(names),
            )
        )
    return ax
