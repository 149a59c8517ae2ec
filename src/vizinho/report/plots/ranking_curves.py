"""The ROC curve and the cumulative gains curve of a binary classifier."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.report.display import Displayable, EvaluationLike, get_summary
from vizinho.report.evaluation_text import format_auc
from vizinho.report.plots.style import (
    BLUE,
    GRAY,
    add_legend_below,
    ensure_axes,
    format_plot_label,
    set_number_format,
)
from vizinho.report.summaries import ClassificationSummary, RankingSummary

#: A curve is subsampled to this many points.
MAX_POINTS = 2000
MAX_TITLE_LABEL_LENGTH = 22


def plot_roc(evaluation: EvaluationLike, *, ax: Axes | None = None) -> Axes:
    """Plot the ROC curve of a binary classifier's positive class.

    Parameters
    ----------
    evaluation : ClassEvaluation
        The result of `evaluate`, or the `evaluation` of `auto_fit`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        Unless the model has two classes, and the test rows include both.
    """
    ranking = _get_ranking(evaluation)
    ax = ensure_axes(ax)
    draw_roc(ax, ranking)
    return ax


def plot_gains(evaluation: EvaluationLike, *, ax: Axes | None = None) -> Axes:
    """Plot the cumulative gains curve: the fraction of the positives among the rows most likely to be positive.

    Parameters
    ----------
    evaluation : ClassEvaluation
        The result of `evaluate`, or the `evaluation` of `auto_fit`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        Unless the model has two classes, and the test rows include both.
    """
    ranking = _get_ranking(evaluation)
    ax = ensure_axes(ax)
    draw_gains(ax, ranking)
    return ax


def draw_roc(ax: Axes, ranking: RankingSummary) -> None:
    """Draw the true positive rate against the false positive rate."""
    predicted_positives, true_positives = ranking.gains
    false_positives = predicted_positives - true_positives
    _draw_cumulative_curve(ax, false_positives, true_positives)
    ax.set(xlabel=Message("False positive rate"), ylabel=Message("True positive rate"))
    ax.set_title(f"ROC, AUC = {format_auc(ranking.auc)}")


def draw_gains(ax: Axes, ranking: RankingSummary) -> None:
    """Draw the recall against the fraction of the rows that are predicted to be positive."""
    _draw_cumulative_curve(ax, ranking.gains.rows, ranking.gains.positives)
    ax.set(xlabel=Message("Rows taken, likeliest first"), ylabel=Message("Positives found"))
    label = format_plot_label(ranking.positive_label, MAX_TITLE_LABEL_LENGTH)
    ax.set_title(Message("Gains for {label}", label=label))


def _get_ranking(evaluation: EvaluationLike) -> RankingSummary:
    summary = get_summary(evaluation) if isinstance(evaluation, Displayable) else None
    if not isinstance(summary, ClassificationSummary) or summary.ranking is None:
        raise ValueError(Message("This curve needs a model of two classes, tested on rows of both."))
    return summary.ranking


def _draw_cumulative_curve(ax: Axes, x_totals: NDArray, y_totals: NDArray) -> None:
    """Draw two cumulative sums as fractions of their totals, with the diagonal of random guessing."""
    indices = np.unique(np.linspace(0, len(x_totals) - 1, MAX_POINTS).round().astype(np.intp))
    x_fractions = x_totals[indices] / x_totals[-1]
    y_fractions = y_totals[indices] / y_totals[-1]
    (curve,) = ax.plot(x_fractions, y_fractions, color=BLUE, linewidth=2, clip_on=False)
    (diagonal,) = ax.plot([0, 1], [0, 1], color=GRAY, linewidth=1, linestyle="--")
    ax.set(xlim=(0, 1), ylim=(0, 1))
    set_number_format(ax.xaxis, as_percent=True)
    set_number_format(ax.yaxis, as_percent=True)
    add_legend_below(ax, [curve, diagonal], [Message("this model"), Message("guessing")])
