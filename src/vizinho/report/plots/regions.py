"""Plots of a model's predictions over one or two columns."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from vizinho.i18n.messages import Message
from vizinho.jit.threads import resolve_thread_count
from vizinho.parsing.column_names import ColumnKey
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.predictor import FittedModel, Predictor
from vizinho.preprocessing.input_types import TableLike
from vizinho.report.explanation import explain
from vizinho.report.plots.decision_boundary import Plane, make_plane, sample_plotted_rows
from vizinho.report.plots.drawing import (
    MAX_LEGEND_CLASSES,
    MAX_LEGEND_LABEL_LENGTH,
    color_regions,
    compute_marker_area,
    compute_plot_positions,
    configure_axis,
    draw_training_rows,
    get_plot_limits,
    label_regions,
    make_class_handles,
    to_plot_units,
)
from vizinho.report.plots.neighbors import get_single_query
from vizinho.report.plots.region_labels import format_legend_names
from vizinho.report.plots.style import (
    BLUE,
    GRAY,
    ClassColors,
    add_legend_below,
    ensure_axes,
    format_plot_label,
    set_number_format,
)
from vizinho.search.input_checks import coerce_integer

#: The number of points at which `plot_curve` predicts.
CURVE_RESOLUTION = 600


def plot_regions(
    model: FittedModel,
    columns: Sequence[ColumnKey] | None = None,
    *,
    at: TableLike | None = None,
    resolution: int | None = None,
    colors: ClassColors | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a model's predictions over two columns, under a sample of at most 500 training rows.

    If the model has more columns, the plot is a slice through it, and the model is not refitted. The training rows
    differ in the other columns too, so a row on the color of another class need not be misclassified.

    Parameters
    ----------
    model : KNNClassifier or KNNRegressor
        A fitted model. Of several numeric targets, the first is plotted.
    columns : sequence of two str or int, optional
        The names or indices of the columns on the x and y axes. By default, the two that are most informative about
        the target.
    at : table with one row, optional
        The values of the other columns. By default their medians and most frequent categories or, for a classifier,
        other typical values if those match the plotted rows better.
    resolution : int, optional
        The number of grid cells along each axis. By default up to 280, and fewer for large tables.
    colors : sequence or mapping, optional
        A Matplotlib color for each of `classes_`, or for some classes by label.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from vizinho import KNNClassifier
    >>> model = KNNClassifier(1).fit([[0, 0], [1, 1], [2, 0]], ["a", "b", "a"])
    >>> plot_regions(model, resolution=20, ax=Figure().add_subplot()).get_title()
    'k = 1'
    """
    predictor = model.fitted_
    targets = predictor.targets
    thread_count = resolve_thread_count(model.n_jobs)
    if resolution is not None and resolution < 1:
        raise ValueError(Message("resolution must be at least 1, not {resolution!r}.", resolution=resolution))
    plane = _make_plane_at(predictor, columns, at, thread_count)
    (grid,) = plane.predict_grid([predictor.voting_params], thread_count, coerce_integer(resolution))

    ax = ensure_axes(ax)
    ax.imshow(
        color_regions(targets, grid, colors),
        extent=(*get_plot_limits(plane.x), *get_plot_limits(plane.y)),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    draw_training_rows(ax, plane, colors)
    for label in label_regions(targets, grid):
        ax.text(
            label.x,
            label.y,
            format_plot_label(label.text),
            transform=ax.transAxes,
            ha="center",
            va="center",
            weight="bold",
            path_effects=[withStroke(linewidth=3, foreground="white")],
        )
    if isinstance(targets, ClassificationTargets) and targets.class_count <= MAX_LEGEND_CLASSES:
        handles = make_class_handles(targets, range(targets.class_count), colors)
        names = format_legend_names(targets.labels, MAX_LEGEND_LABEL_LENGTH)
        add_legend_below(ax, handles, [format_plot_label(name) for name in names])
    _set_title(ax, plane)
    return ax


def plot_curve(
    model: FittedModel,
    column: ColumnKey | None = None,
    *,
    at: TableLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a regressor's prediction along one column, over a sample of at most 500 training rows.

    Parameters
    ----------
    model : KNNRegressor
        A fitted model.
    column : str or int, optional
        The name or index of the column. By default, an informative one is selected.
    at : table with one row, optional
        The values of the other columns. By default their medians and most frequent categories.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If `model` is a classifier.
    """
    predictor = model.fitted_
    thread_count = resolve_thread_count(model.n_jobs)
    if predictor.targets.class_count:
        raise ValueError(Message("plot_curve draws a regressor. For classes, use plot_regions."))
    if column is None:
        column = predictor.transformer.schema.feature_names[make_plane(predictor, None).x.feature_index]
    plane = _make_plane_at(predictor, [column], at, thread_count)

    ax = ensure_axes(ax)
    row_indices = sample_plotted_rows(predictor)
    ax.scatter(
        compute_plot_positions(plane, predictor.neighbors.X_encoded[row_indices])[:, 0],
        predictor.targets.encoded[row_indices, 0],
        s=compute_marker_area(len(row_indices)),
        color=GRAY,
        alpha=0.6,
        linewidths=0,
    )
    x_values = plane.x.compute_cell_centers(CURVE_RESOLUTION)
    (predictions,) = plane.predict_points(x_values, x_values, [predictor.voting_params], thread_count)
    line_format = "D" if plane.x.is_categorical else "-"
    ax.plot(to_plot_units(plane.x, x_values), predictions, line_format, color=BLUE, linewidth=2)
    configure_axis(ax.xaxis, plane.x)
    set_number_format(ax.yaxis)
    ax.set(xlim=get_plot_limits(plane.x), ylabel=Message("Target"))
    _set_title(ax, plane)
    return ax


def _make_plane_at(
    predictor: Predictor, columns: Sequence[ColumnKey] | None, at: TableLike | None, thread_count: int
) -> Plane:
    if at is None:
        return make_plane(predictor, columns).select_best_base(thread_count)
    query = get_single_query(explain(predictor, at, thread_count), "at")
    return make_plane(predictor, columns, query.X_encoded[0])


def _set_title(ax: Axes, plane: Plane) -> None:
    k = plane.predictor.voting_params.k
    ax.set_title(
        Message("k = {k}, other columns held fixed", k=k) if plane.has_fixed_features else f"k = {k}"
    )
