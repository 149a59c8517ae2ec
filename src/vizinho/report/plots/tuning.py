"""The plot of the validation error against k."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator
from numpy.typing import NDArray

from vizinho.i18n.language import gettext, gettext_noop
from vizinho.i18n.messages import Message
from vizinho.preprocessing.input_types import TableLike, TargetLike
from vizinho.report.plots.style import (
    BLUE,
    GRAY,
    GREEN,
    ORANGE,
    TEXT_COLOR,
    add_legend_below,
    ensure_axes,
    set_number_format,
)
from vizinho.report.summaries import TuningResultLike

#: The name of the plotted error, by scoring. Any other score is labeled "1 - score".
_ERROR_NAMES = {
    "accuracy": gettext_noop("Error rate"),
    "balanced_accuracy": gettext_noop("Balanced error rate"),
    "neg_cost": gettext_noop("Mean cost"),
    "neg_log_loss": gettext_noop("Log loss"),
    "neg_brier_score": gettext_noop("Brier score"),
    "neg_mean_squared_error": gettext_noop("Root mean squared error"),
    "neg_root_mean_squared_error": gettext_noop("Root mean squared error"),
    "neg_mean_absolute_error": gettext_noop("Mean absolute error"),
}
#: A curve with fewer points gets markers.
MIN_UNMARKED_POINTS = 3
MIN_TICKS = 3
MAX_TICKS = 8


def plot_tuning(
    result: TuningResultLike, *, test: tuple[TableLike, TargetLike] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the validation error against k, with a band of one standard error.

    The selected distance and weighting are in color, and the other settings are gray. The training error is included
    if `tune` was called with `return_train_score=True`. A mean squared error is plotted as its square root.

    Parameters
    ----------
    result : TuningResult
        The result of `tune`.
    test : tuple of (X, y), optional
        Also plot the error on these rows, for the selected setting at each k.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax = ensure_axes(ax)
    cv_results = result.cv_results_
    scoring = result.scoring
    best_index = result.best_index_
    all_k_values = cv_results["param_n_neighbors"]
    # `tune` tries every k under every setting, so the n-th occurrence of each k belongs to the n-th setting.
    # Each row of `curves` has one setting's indices into `cv_results`, in ascending order of k.
    curves = np.argsort(all_k_values, kind="stable").reshape(len(np.unique(all_k_values)), -1).T
    best_curve = next(curve for curve in curves if best_index in curve)
    k_values = all_k_values[best_curve]
    errors = _convert_to_errors(cv_results["mean_test_score"], scoring)
    marker = "o" if len(k_values) < MIN_UNMARKED_POINTS else ""

    scores = cv_results["mean_test_score"][best_curve]
    standard_errors = cv_results["std_test_score"][best_curve] / np.sqrt(max(1, result.n_splits_ - 1))
    band_lower = _convert_to_errors(scores + standard_errors, scoring)
    band_upper = _convert_to_errors(scores - standard_errors, scoring)
    ax.fill_between(k_values, band_lower, band_upper, color=BLUE, alpha=0.16, linewidth=0)

    main_curves = [(Message("validation"), errors[best_curve], BLUE, "-")]
    if "mean_train_score" in cv_results:
        train_errors = _convert_to_errors(cv_results["mean_train_score"][best_curve], scoring)
        main_curves.append((Message("training"), train_errors, ORANGE, "--"))
    if test is not None:
        test_errors = _convert_to_errors(result.compute_test_scores(*test, k_values), scoring)
        main_curves.append((Message("test"), test_errors, GREEN, ":"))
    line_by_label = {}
    for label, curve_errors, color, linestyle in main_curves:
        (line,) = ax.plot(
            k_values, curve_errors, color=color, linewidth=2, linestyle=linestyle, marker=marker
        )
        line_by_label[label] = line
    best_k = all_k_values[best_index]
    (line,) = ax.plot(best_k, errors[best_index], "o", color=TEXT_COLOR, zorder=3)
    line_by_label[Message("chosen: k = {k}", k=best_k)] = line

    bottom, top = ax.get_ylim()
    for curve in curves:
        if best_index not in curve:
            (line,) = ax.plot(
                k_values, errors[curve], color=GRAY, linewidth=0.7, alpha=0.55, marker=marker, zorder=1
            )
            line_by_label[Message("other settings")] = line
    # The other settings may at most double the range, so that a poor one does not flatten the main curves.
    ax.set_ylim(bottom, min(ax.get_ylim()[1], 2 * top - bottom))

    ax.set_xscale("log")
    ticks = _select_k_ticks(k_values)
    ax.set_xticks(ticks, [str(tick) for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    error_name = gettext(_ERROR_NAMES[scoring]) if scoring in _ERROR_NAMES else f"1 - {scoring}"
    ax.set(xlabel=Message("Neighbours (k)"), ylabel=error_name)
    set_number_format(ax.yaxis, as_percent=scoring in ("accuracy", "balanced_accuracy"))
    add_legend_below(ax, list(line_by_label.values()), list(line_by_label))
    return ax


def _convert_to_errors(scores: NDArray, scoring: str) -> NDArray[np.float64]:
    """Convert scores, where higher is better, to errors, where 0 is perfect."""
    perfect_score = 0 if scoring.startswith("neg_") else 1
    errors = np.maximum(perfect_score - scores, 0)
    # The square root is in the units of the target.
    return np.sqrt(errors) if scoring == "neg_mean_squared_error" else errors


def _select_k_ticks(k_values: NDArray) -> list[int]:
    """Return ticks for a logarithmic axis over the ascending `k_values`."""
    min_k = k_values[0]
    max_k = k_values[-1]
    powers = [10**exponent for exponent in range(len(str(max_k)))]
    ticks = [digit * power for power in powers for digit in (1, 2, 5) if min_k <= digit * power <= max_k]
    if len(ticks) > MAX_TICKS:
        ticks = [tick for tick in ticks if tick in powers]
    if len(ticks) < MIN_TICKS:
        ticks = sorted({min_k, k_values[len(k_values) // 2], max_k})
    return ticks
