"""Draw the axes, training rows, regions and legend of a `Plane`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.parsing.dates import SECONDS_PER_DAY
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.targets import Targets
from vizinho.preprocessing.encoders.temporal import DateEncoder, DurationEncoder
from vizinho.report.plots.decision_boundary import Plane, PlaneAxis, sample_plotted_rows
from vizinho.report.plots.region_labels import (
    MAX_UNLABELED_CLASSES,
    RegionLabel,
    find_borders,
    format_region_names,
    position_labels,
    resample_grid,
)
from vizinho.report.plots.style import (
    ClassColors,
    format_plot_label,
    format_plot_labels,
    get_marker,
    make_palette,
    set_number_format,
)

COLORMAP = "viridis"
#: The quantiles of the target at the two ends of the color scale.
COLOR_SCALE_QUANTILES = (0.01, 0.99)
#: The opacity of a region's color on white.
CLASS_REGION_OPACITY = 0.28
VALUE_REGION_OPACITY = 0.62
BORDER_OPACITY = 0.45
#: A grid with borders has at least this many pixels along each side, so that the borders are thin.
MIN_BORDERED_GRID_SIZE = 420
#: The maximum random offset of a row along a jittered axis, where adjacent values are 1 apart.
MAX_JITTER = 0.32

#: Marker areas in square points: the total of all rows, and the limits for one.
TOTAL_MARKER_AREA = 4000
MIN_MARKER_AREA = 14
MAX_MARKER_AREA = 50

#: The number of characters that fit along the horizontal axis, and in a category's name on the vertical axis.
MAX_AXIS_TEXT_LENGTH = 26
MAX_Y_TICK_LENGTH = 12
MAX_X_CATEGORY_TICKS = 5
MAX_Y_CATEGORY_TICKS = 16
#: A legend lists no classes if there are more than this.
MAX_LEGEND_CLASSES = 30
MAX_LEGEND_LABEL_LENGTH = 24


def to_plot_units(plane_axis: PlaneAxis, encoded: NDArray) -> NDArray:
    """Convert encoded values to Matplotlib's units, which differ only for dates: days instead of seconds."""
    return encoded / SECONDS_PER_DAY if isinstance(plane_axis.feature, DateEncoder) else encoded


def get_plot_limits(plane_axis: PlaneAxis) -> tuple[float, float]:
    lower, upper = to_plot_units(plane_axis, plane_axis.limits)
    return lower, upper


def compute_plot_positions(plane: Plane, X_encoded: NDArray) -> NDArray[np.float64]:
    """Return the position of each row, of shape (n_rows, 2), with a reproducible jitter where an axis needs it."""
    jitters = np.random.default_rng(0).uniform(-MAX_JITTER, MAX_JITTER, (2, len(X_encoded)))
    columns = []
    for plane_axis, jitter in zip((plane.x, plane.y), jitters, strict=True):
        coordinates = to_plot_units(plane_axis, plane_axis.get_coordinates(X_encoded))
        columns.append(coordinates + jitter if plane_axis.needs_jitter else coordinates)
    return np.column_stack(columns)


def compute_marker_area(row_count: int) -> float:
    return float(np.clip(TOTAL_MARKER_AREA / max(1, row_count), MIN_MARKER_AREA, MAX_MARKER_AREA))


def configure_axes(ax: Axes, plane: Plane) -> None:
    """Set the labels, ticks and limits of both axes."""
    configure_axis(ax.xaxis, plane.x)
    ax.set_xlim(get_plot_limits(plane.x))
    configure_axis(ax.yaxis, plane.y)
    ax.set_ylim(get_plot_limits(plane.y))


def configure_axis(axis: Axis, plane_axis: PlaneAxis) -> None:
    """Set the label and the ticks of one axis."""
    feature = plane_axis.feature
    if feature is None:
        axis.set_ticks([])
        return
    name = format_plot_label(feature.name, MAX_AXIS_TEXT_LENGTH)
    axis.set_label_text(
        Message("{name} (seconds)", name=name) if isinstance(feature, DurationEncoder) else name
    )
    if feature.categories:
        _set_category_ticks(axis, feature.categories)
    elif isinstance(feature, DateEncoder):
        _set_date_ticks(axis)
    else:
        set_number_format(axis)


def draw_training_rows(ax: Axes, plane: Plane, colors: ClassColors | None = None) -> None:
    """Configure the axes, and draw a sample of the training rows."""
    predictor = plane.predictor
    row_indices = sample_plotted_rows(predictor)
    configure_axes(ax, plane)
    scatter_rows(
        ax,
        predictor.targets,
        row_indices,
        compute_plot_positions(plane, predictor.neighbors.X_encoded[row_indices]),
        compute_marker_area(len(row_indices)),
        colors,
        edgecolors="white",
        linewidths=0.4,
    )
    add_colorbar(ax, predictor.targets)


def scatter_rows(
    ax: Axes,
    targets: Targets,
    row_indices: NDArray[np.intp],
    positions: NDArray[np.float64],
    marker_areas: NDArray | float,
    colors: ClassColors | None,
    **scatter_kwargs: Any,
) -> None:
    """Draw the training rows at `row_indices` in the colors of their targets."""
    x_values, y_values = positions.T
    areas = np.broadcast_to(marker_areas, len(row_indices))
    if not isinstance(targets, ClassificationTargets):
        row_colors = _make_color_scale(targets).to_rgba(targets.encoded[row_indices, 0])
        ax.scatter(x_values, y_values, s=areas, color=row_colors, **scatter_kwargs)
        return
    class_codes = targets.codes[row_indices]
    palette = make_palette(targets.labels, colors)
    for code in np.unique(class_codes).tolist():
        mask = class_codes == code
        ax.scatter(
            x_values[mask],
            y_values[mask],
            s=areas[mask],
            color=palette[code],
            marker=get_marker(code),
            **scatter_kwargs,
        )


def color_regions(targets: Targets, grid: NDArray, colors: ClassColors | None = None) -> NDArray[np.uint8]:
    """Return a pale RGB image of a `grid` of predictions. The regions of many classes get borders."""
    # `darkness` is the amount by which each channel is darker than white.
    if not isinstance(targets, ClassificationTargets):
        darkness = (1 - _make_color_scale(targets).to_rgba(grid)[..., :3]) * VALUE_REGION_OPACITY
    else:
        has_borders = targets.class_count > MAX_UNLABELED_CLASSES
        if has_borders:
            grid = resample_grid(grid, max(*grid.shape, MIN_BORDERED_GRID_SIZE))
        darkness = (1 - make_palette(targets.labels, colors)[grid]) * CLASS_REGION_OPACITY
        if has_borders:
            darkness[find_borders(grid)] = BORDER_OPACITY
    return np.rint(255 * (1 - darkness)).astype(np.uint8)


def label_regions(targets: Targets, grid: NDArray) -> list[RegionLabel]:
    """Return the text labels of a `grid` of predictions, or an empty list if the colors suffice."""
    if isinstance(targets, ClassificationTargets) and targets.class_count > MAX_UNLABELED_CLASSES:
        return position_labels(grid, format_region_names(targets.labels))
    return []


def add_colorbar(ax: Axes, targets: Targets) -> None:
    """Add the color scale of a numeric target. Do nothing for classes."""
    if isinstance(targets, ClassificationTargets):
        return
    colorbar = ax.figure.colorbar(_make_color_scale(targets), ax=ax, aspect=30, pad=0.03)
    colorbar.outline.set_visible(False)
    set_number_format(colorbar.ax.yaxis)


def make_class_handles(
    targets: ClassificationTargets, class_codes: Iterable[int], colors: ClassColors | None
) -> list[Line2D]:
    """Return the legend handles of the classes with these codes."""
    palette = make_palette(targets.labels, colors)
    return [
        Line2D([], [], color=tuple(palette[code]), marker=get_marker(code), linestyle="", markersize=5)
        for code in class_codes
    ]


def _make_color_scale(targets: Targets) -> ScalarMappable:
    lower, upper = np.quantile(targets.encoded[:, 0], COLOR_SCALE_QUANTILES)
    if lower == upper:  # A constant target gets the color at the center of the scale.
        margin = abs(lower) / 10 or 1
        lower -= margin
        upper += margin
    return ScalarMappable(Normalize(lower, upper), colormaps[COLORMAP])


def _set_category_ticks(axis: Axis, categories: Sequence[object]) -> None:
    is_horizontal = isinstance(axis, XAxis)
    max_tick_count = MAX_X_CATEGORY_TICKS if is_horizontal else MAX_Y_CATEGORY_TICKS
    ticks = range(0, len(categories), math.ceil(len(categories) / max_tick_count))
    max_length = MAX_AXIS_TEXT_LENGTH // len(ticks) if is_horizontal else MAX_Y_TICK_LENGTH
    axis.set_ticks(ticks, format_plot_labels([categories[tick] for tick in ticks], max_length))


def _set_date_ticks(axis: Axis) -> None:
    locator = AutoDateLocator(minticks=2, maxticks=5)
    # These are messages because the month names of strftime do not follow the language.
    month_format = Message("%b")
    day_format = Message("%b %d")
    formatter = ConciseDateFormatter(
        locator,
        formats=["%Y", month_format, "%d", "%H:%M", "%H:%M", "%S.%f"],
        zero_formats=["", "%Y", month_format, day_format, "%H:%M", "%H:%M"],
        show_offset=False,
    )
    axis.set_major_locator(locator)
    axis.set_major_formatter(formatter)
