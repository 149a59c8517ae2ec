"""The plot of a confusion matrix, and the shading that it shares with the HTML report."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from numpy.typing import ArrayLike, NDArray

from vizinho.i18n.formatting import format_number
from vizinho.i18n.messages import Message
from vizinho.report.evaluation_text import select_largest_classes
from vizinho.report.plots.style import (
    BLUE,
    DARK_ORANGE,
    GRAY,
    POINTS_PER_INCH,
    TEXT_COLOR,
    ensure_axes,
    format_plot_labels,
)

MAX_CONFUSION_CLASSES = 30
#: A confusion matrix with more classes leaves its zeros blank.
MAX_CLASSES_WITH_ZEROS = 6
#: A cell with a larger fraction of its row is dark enough to need white text.
MAX_LIGHT_FRACTION = 0.65
MAX_TICK_LABEL_LENGTH = 18
#: Font sizes in points. The minimum is 9 pixels.
MIN_FONT_SIZE = 6.75
MAX_COUNT_FONT_SIZE = 12
MAX_TICK_FONT_SIZE = 10
#: The largest font size of a count and of a tick label, as a fraction of the cell size.
MAX_COUNT_HEIGHT_FRACTION = 0.75
MAX_TICK_HEIGHT_FRACTION = 0.85
#: The largest font size of a count, as a multiple of the width that the cell has for each digit.
MAX_FONT_SIZE_PER_DIGIT_WIDTH = 1.35
#: The approximate width of a character of a tick label, as a fraction of the font size.
CHARACTER_WIDTH_FRACTION = 0.65
#: The space for the labels beside the matrix, in inches.
CONFUSION_MARGIN = 2
#: The height of Matplotlib's default figure, in inches.
DEFAULT_FIGURE_HEIGHT = 4.8

_CORRECT_COLORMAP = LinearSegmentedColormap.from_list("blues", ["white", BLUE])
_ERROR_COLORMAP = LinearSegmentedColormap.from_list("oranges", ["#fdf0d9", DARK_ORANGE])


class ShadedConfusion(NamedTuple):
    """The part of a confusion matrix for its largest classes, with a color for each cell."""

    class_codes: NDArray[np.intp]
    counts: NDArray
    #: RGBA, of shape (n_classes, n_classes, 4).
    colors: NDArray[np.float64]
    is_dark: NDArray[np.bool_]


def shade_confusion(confusion: NDArray, max_class_count: int) -> ShadedConfusion:
    """Color each cell by its fraction of its row: blue on the diagonal, and orange elsewhere."""
    class_sizes = confusion.sum(axis=1)
    class_codes = select_largest_classes(class_sizes, max_class_count)
    counts = confusion[np.ix_(class_codes, class_codes)]
    fractions = counts / np.maximum(class_sizes[class_codes, None], 1)
    is_diagonal = np.eye(len(class_codes), dtype=bool)
    # The square root makes rare errors visible.
    colors = np.where(
        is_diagonal[..., None], _CORRECT_COLORMAP(fractions), _ERROR_COLORMAP(np.sqrt(fractions))
    )
    colors[fractions == 0] = 1  # White.
    return ShadedConfusion(class_codes, counts, colors, fractions > MAX_LIGHT_FRACTION)


def plot_confusion(counts: ArrayLike, labels: Sequence[object] | NDArray, *, ax: Axes | None = None) -> Axes:
    """Plot a confusion matrix, for at most the 30 largest classes.

    Each cell is shaded by its fraction of its row: blue for correct predictions, and orange for errors.

    Parameters
    ----------
    counts : array-like of shape (n_classes, n_classes)
        The number of rows of each true class (row) and predicted class (column), as in `ClassEvaluation.confusion`
        and scikit-learn's `confusion_matrix`.
    labels : sequence of length n_classes
        The classes.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. If they are too small for the counts, only the colors are drawn. By default, those of a
        new figure that is large enough.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If the shape of `counts` does not match `labels`.
    """
    counts = np.asarray(counts)
    if counts.shape != (len(labels), len(labels)):
        raise ValueError(
            Message(
                "counts must have a row and a column for each of {label_count} labels, not {shape}.",
                label_count=len(labels),
                shape=counts.shape,
            )
        )
    shaded = shade_confusion(counts, MAX_CONFUSION_CLASSES)
    class_count = len(shaded.class_codes)
    digit_count = len(format_number(counts.max()))
    figure_size = class_count * max(digit_count, 2) * MIN_FONT_SIZE / POINTS_PER_INCH + CONFUSION_MARGIN
    ax = ensure_axes(ax, (figure_size, figure_size) if figure_size > DEFAULT_FIGURE_HEIGHT else None)

    edges = np.arange(class_count + 1) - 0.5
    ax.pcolormesh(edges, edges, shaded.colors, edgecolors="#eef0f3", linewidth=0.4)
    cell_size = min(ax.bbox.width, ax.bbox.height) / ax.figure.dpi * POINTS_PER_INCH / class_count
    _draw_counts(ax, shaded, cell_size, digit_count)
    _set_class_ticks(ax, [labels[code] for code in shaded.class_codes], cell_size)
    ax.set(xlabel=Message("Predicted"), ylabel=Message("Actual"), ylim=(class_count - 0.5, -0.5))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if class_count < len(labels):
        ax.set_title(
            Message(
                "The {class_count} largest of {total_count:,} classes",
                class_count=class_count,
                total_count=len(labels),
            )
        )
    return ax


def _draw_counts(ax: Axes, shaded: ShadedConfusion, cell_size: float, digit_count: int) -> None:
    """Write the counts in cells of `cell_size` points, unless the font would be too small to read."""
    size_for_width = MAX_FONT_SIZE_PER_DIGIT_WIDTH * cell_size / digit_count
    size_for_height = MAX_COUNT_HEIGHT_FRACTION * cell_size
    font_size = min(MAX_COUNT_FONT_SIZE, size_for_width, size_for_height)
    if font_size < MIN_FONT_SIZE:
        return
    for (row, column), row_count in np.ndenumerate(shaded.counts):
        if row_count:
            color = "white" if shaded.is_dark[row, column] else TEXT_COLOR
        elif len(shaded.counts) <= MAX_CLASSES_WITH_ZEROS:
            color = GRAY
        else:
            continue
        ax.text(column, row, format_number(row_count), ha="center", va="center", size=font_size, color=color)


def _set_class_ticks(ax: Axes, labels: Sequence[object], cell_size: float) -> None:
    """Label both axes with the classes. Labels wider than `cell_size` points are rotated on the x axis."""
    names = format_plot_labels(labels, MAX_TICK_LABEL_LENGTH)
    font_size = min(MAX_TICK_FONT_SIZE, MAX_TICK_HEIGHT_FRACTION * cell_size)
    character_width = CHARACTER_WIDTH_FRACTION * font_size
    rotation: dict[str, Any] = {}
    if max(map(len, names)) * character_width > cell_size:
        rotation = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(names)), names, size=font_size, **rotation)
    ax.set_yticks(range(len(names)), names, size=font_size)
