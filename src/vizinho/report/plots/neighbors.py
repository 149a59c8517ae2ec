"""The plot of one query among its neighbors."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from vizinho.i18n.formatting import shorten_names
from vizinho.i18n.messages import Message
from vizinho.parsing.column_names import ColumnKey
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.neighbor_votes import AGGREGATE_ROW, NeighborVotes
from vizinho.report.explanation import Explanation, get_explanation_data
from vizinho.report.explanation_data import ExplanationData
from vizinho.report.plots.decision_boundary import Plane, PlaneAxis, make_plane, sample_plotted_rows
from vizinho.report.plots.drawing import (
    MAX_LEGEND_CLASSES,
    MAX_LEGEND_LABEL_LENGTH,
    add_colorbar,
    compute_marker_area,
    compute_plot_positions,
    configure_axes,
    get_plot_limits,
    make_class_handles,
    scatter_rows,
    to_plot_units,
)
from vizinho.report.plots.style import (
    GRAY,
    TEXT_COLOR,
    ClassColors,
    add_legend_below,
    ensure_axes,
    format_plot_label,
    format_plot_labels,
)
from vizinho.search.distance import COSINE, HAVERSINE, fill_distance_matrix, make_points, make_queries

#: With more classes, the legend lists only those of the neighbors.
MAX_FULL_LEGEND_CLASSES = 10
#: Marker areas in square points. A neighbor's grows with its share of the vote, up to the sum of the first two.
BASE_NEIGHBOR_AREA = 22
EXTRA_NEIGHBOR_AREA = 60
QUERY_AREA = 230
#: The margin around the neighbors: a fraction of their range, and at least a fraction of the whole axis.
ZOOM_MARGIN = 0.25
MIN_ZOOM_MARGIN = 0.06

#: The contour is found by bisection along rays from the query, half a degree apart. The last ray repeats the first.
CONTOUR_ANGLES = np.radians(np.arange(721) / 2)
BISECTION_STEPS = 22
#: The length of a ray, in units of the axes' lengths.
MAX_RAY_LENGTH = 2.0


def plot_neighbors(
    explanation: Explanation,
    columns: Sequence[ColumnKey] | None = None,
    *,
    colors: ClassColors | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot one query, with a line to each row that voted. A larger marker has a larger share of the vote.

    If the model has only the two plotted numeric columns, a dashed contour marks the distance of the farthest
    neighbor: a circle, diamond, square or ellipse, depending on the metric. If it has more, the neighbors are the
    nearest in all columns, and need not be the nearest in the plot. A missing value is drawn at the training mean.

    Parameters
    ----------
    explanation : Explanation
        The result of `model.explain` for one query, such as `model.explain(X)[0]`.
    columns : sequence of two str or int, optional
        The names or indices of the columns on the x and y axes. By default, the two that are most informative about
        the target.
    colors : sequence or mapping, optional
        A Matplotlib color for each of `classes_`, or for some classes by label.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If `explanation` does not have exactly one query.
    """
    data = get_single_query(explanation, Message("The explanation"))
    ax = ensure_axes(ax)
    draw_neighbors(ax, data, columns, colors)

    handles = [Line2D([], [], color=TEXT_COLOR, marker="*", linestyle="", markersize=9)]
    labels: list[str] = [Message("query")]
    targets = data.predictor.targets
    if isinstance(targets, ClassificationTargets):
        class_codes = list(range(targets.class_count))
        if targets.class_count > MAX_FULL_LEGEND_CLASSES:
            class_codes = np.unique(_get_single_row_votes(data).targets).tolist()
        if len(class_codes) <= MAX_LEGEND_CLASSES:
            names = shorten_names(targets.labels, MAX_LEGEND_LABEL_LENGTH)
            handles += make_class_handles(targets, class_codes, colors)
            labels += [format_plot_label(names[code]) for code in class_codes]
    add_legend_below(ax, handles, labels)
    return ax


def get_single_query(explanation: Explanation, name: str) -> ExplanationData:
    """Return the data of an `explanation` of exactly one query. `name` is its name in the error message."""
    if not isinstance(explanation, Explanation):
        raise TypeError(
            Message(
                "Expected the result of model.explain(...), not {type_name}.",
                type_name=type(explanation).__name__,
            )
        )
    if len(explanation) != 1:
        raise ValueError(
            Message(
                "{name} must have one row, but has {row_count:,}. Select one, as in [:1].",
                name=name,
                row_count=len(explanation),
            )
        )
    return get_explanation_data(explanation)


def draw_neighbors(
    ax: Axes, data: ExplanationData, columns: Sequence[ColumnKey] | None, colors: ClassColors | None = None
) -> None:
    """Draw `plot_neighbors` without its legend, for the single query in `data`."""
    predictor = data.predictor
    plane = make_plane(predictor, columns, data.X_encoded[0])
    votes = _get_single_row_votes(data)
    X_encoded = np.vstack([data.X_encoded, predictor.neighbors.X_encoded[votes.row_indices]])
    # A missing value is drawn at the training mean, where the distance also puts it.
    X_encoded = np.where(np.isnan(X_encoded), predictor.transformer.statistics.means, X_encoded)
    positions = compute_plot_positions(plane, X_encoded)
    query_position = positions[0]
    neighbor_positions = positions[1:]

    configure_axes(ax, plane)
    segments = [[query_position, position] for position in neighbor_positions]
    ax.add_collection(LineCollection(segments, colors=GRAY, linewidths=0.7, zorder=1))
    _draw_other_rows(ax, plane, data, colors)
    max_share = votes.vote_shares.max(initial=0) or 1
    scatter_rows(
        ax,
        predictor.targets,
        votes.row_indices,
        neighbor_positions,
        BASE_NEIGHBOR_AREA + EXTRA_NEIGHBOR_AREA * votes.vote_shares / max_share,
        colors,
        edgecolors=TEXT_COLOR,
        linewidths=0.6,
        zorder=3,
    )
    query_x, query_y = query_position
    ax.scatter(
        query_x,
        query_y,
        marker="*",
        s=QUERY_AREA,
        color=TEXT_COLOR,
        edgecolors="white",
        linewidths=0.8,
        zorder=4,
    )

    radius = votes.distances.max(initial=0)
    if _has_contour(plane, radius):
        contour = _compute_contour(plane, radius)
        ax.plot(*contour.T, color=TEXT_COLOR, linewidth=1, linestyle="--", zorder=2)
        positions = np.vstack([positions, contour[~np.isnan(contour[:, 0])]])
    if not plane.x.is_categorical:
        ax.set_xlim(_compute_zoom_limits(plane.x, positions[:, 0]))
    if not plane.y.is_categorical:
        ax.set_ylim(_compute_zoom_limits(plane.y, positions[:, 1]))
    add_colorbar(ax, predictor.targets)
    ax.set_title(Message("Predicted: {prediction}", prediction=_format_prediction(data)))


def _get_single_row_votes(data: ExplanationData) -> NeighborVotes:
    """Return the votes without the aggregates of tied rows, which have no position."""
    return data.votes.take(data.votes.row_indices != AGGREGATE_ROW)


def _draw_other_rows(ax: Axes, plane: Plane, data: ExplanationData, colors: ClassColors | None) -> None:
    """Draw a faint sample of the training rows that are neither the query nor its neighbors."""
    predictor = data.predictor
    row_indices = np.setdiff1d(sample_plotted_rows(predictor), data.votes.row_indices)
    if data.excluded_indices is not None:
        row_indices = np.setdiff1d(row_indices, data.excluded_indices)
    positions = compute_plot_positions(plane, predictor.neighbors.X_encoded[row_indices])
    marker_area = compute_marker_area(len(row_indices))
    scatter_rows(ax, predictor.targets, row_indices, positions, marker_area, colors, alpha=0.33, linewidths=0)


def _has_contour(plane: Plane, radius: float) -> bool:
    """Return whether the points at distance `radius` from the plane's base form a closed curve in the plot."""
    if plane.has_fixed_features or plane.x.is_categorical or plane.y.is_categorical:
        return False
    if plane.predictor.transformer.metric_spec.kind in (COSINE, HAVERSINE):
        return False
    center = plane.base[[plane.x.feature_index, plane.y.feature_index]]
    return 0 < radius < np.inf and not np.isnan(center).any()


def _compute_contour(plane: Plane, radius: float) -> NDArray[np.float64]:
    """Return the plot positions at distance `radius` from the plane's base; NaN where that is beyond the rays."""
    transformer = plane.predictor.transformer
    metric = transformer.metric
    base_point = make_points(metric, transformer.transform(plane.base[None], 1).points)
    center = plane.base[[plane.x.feature_index, plane.y.feature_index]]
    axis_lengths = [np.ptp(plane.x.limits), np.ptp(plane.y.limits)]
    directions = np.column_stack([np.cos(CONTOUR_ANGLES), np.sin(CONTOUR_ANGLES)]) * axis_lengths

    # Bisect for the distance along each ray at which the contour lies.
    lower_bounds = np.zeros(len(directions))
    upper_bounds = np.full(len(directions), MAX_RAY_LENGTH)
    distances = np.empty((len(directions), 1))
    for _ in range(BISECTION_STEPS):
        middle = (lower_bounds + upper_bounds) / 2
        x_values, y_values = (center + middle[:, None] * directions).T
        queries = plane.make_queries(x_values, y_values, 1)
        query_points = make_queries(metric, queries.points, queries.extra_differences)
        fill_distance_matrix(metric, base_point, query_points, distances)
        is_inside = distances[:, 0] <= radius
        lower_bounds = np.where(is_inside, middle, lower_bounds)
        upper_bounds = np.where(is_inside, upper_bounds, middle)

    x_values, y_values = (center + lower_bounds[:, None] * directions).T
    contour = np.column_stack([to_plot_units(plane.x, x_values), to_plot_units(plane.y, y_values)])
    contour[upper_bounds == MAX_RAY_LENGTH] = np.nan
    return contour


def _compute_zoom_limits(plane_axis: PlaneAxis, coordinates: NDArray[np.float64]) -> tuple[float, float]:
    """Return axis limits that contain `coordinates` with a margin."""
    axis_lower, axis_upper = get_plot_limits(plane_axis)
    minimum = coordinates.min()
    maximum = coordinates.max()
    margin = max(ZOOM_MARGIN * (maximum - minimum), MIN_ZOOM_MARGIN * (axis_upper - axis_lower))
    if plane_axis.needs_jitter:  # Include the adjacent integers.
        margin = max(margin, 1)
    # There are no other rows to show beyond the plane's limits, so a quarter of the margin suffices there.
    lower = max(minimum - margin, min(axis_lower, minimum - margin / 4))
    upper = min(maximum + margin, max(axis_upper, maximum + margin / 4))
    return lower, upper


def _format_prediction(data: ExplanationData) -> str:
    targets = data.predictor.targets
    if not isinstance(targets, ClassificationTargets):
        return format_plot_label(data.predictions.flat[0], MAX_LEGEND_LABEL_LENGTH)
    # Shorten all labels together, so that the title matches the legend.
    names = format_plot_labels(targets.labels, MAX_LEGEND_LABEL_LENGTH)
    return names[int(np.argmax(targets.labels == data.predictions[0]))]
