"""The colors, markers, tick labels and legend that all plots share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import hsv_to_rgb, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter
from matplotlib.transforms import offset_copy
from matplotlib.typing import ColorType
from numpy.typing import NDArray

from vizinho.i18n.formatting import format_label, format_number, format_percent, shorten_names
from vizinho.i18n.messages import Message

#: A color for each class in the order of `classes_`, or for some classes by label.
type ClassColors = Sequence[ColorType] | Mapping[Any, ColorType]

BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
DARK_ORANGE = "#d55e00"
GRAY = "#8a929b"
TEXT_COLOR = "#1c2530"
POINTS_PER_INCH = 72

#: Six colors of Okabe and Ito's palette, which color-blind readers can tell apart, and four more.
_PALETTE = (
    BLUE,
    ORANGE,
    GREEN,
    "#cc79a7",
    DARK_ORANGE,
    "#56b4e9",
    "#7b4fb3",
    "#8c6d31",
    "#a5b800",
    "#555555",
)
#: Multiples of this number modulo 1 are evenly spread, however many there are.
_INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MARKERS = "o^sDvPX"
#: The characters that look like `_MARKERS`.
_MARKER_GLYPHS = "●▲■◆▼✚✖"

_MAX_X_TICK_INTERVALS = 4
_MAX_PERCENT_DECIMALS = 3
#: A tick smaller than this fraction of the largest one is a rounding error of 0.
_ZERO_TICK_TOLERANCE = 1e-12

#: Legend dimensions, in units of the font size. The entry's overhead is its handle and padding.
_LEGEND_ENTRY_OVERHEAD = 3
_LEGEND_CHARACTER_WIDTH = 0.55
_LEGEND_ROW_HEIGHT = 1.5
#: The distance from the axes to the legend in points, which clears the tick labels and the axis label.
_LEGEND_OFFSET = 36
#: The number of legend rows that fit in a figure of the default height.
_DEFAULT_LEGEND_ROWS = 2

#: The figures that `ensure_axes` created. Those of the user are never resized.
_RESIZABLE_FIGURES: WeakSet[Figure] = WeakSet()


def ensure_axes(ax: Axes | None, figsize: tuple[float, float] | None = None) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure if it is None."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Loads a backend, which the report does not need.

    figure, ax = pyplot.subplots(layout="constrained", figsize=figsize)
    _RESIZABLE_FIGURES.add(figure)
    return ax


def format_plot_labels(values: Iterable[object], max_length: int) -> list[str]:
    """Format `values` as short, distinct labels that Matplotlib does not parse as mathtext."""
    return [text.replace("$", r"\$") for text in shorten_names(values, max_length)]


def format_plot_label(value: object, max_length: int = 36) -> str:
    """Format `value` as a short label that Matplotlib does not parse as mathtext."""
    return format_plot_labels([value], max_length)[0]


def make_palette(labels: NDArray, colors: ClassColors | None = None) -> NDArray[np.float64]:
    """Return the RGB color of each class, of shape (n_classes, 3). `colors` overrides the defaults."""
    palette = _make_default_palette(len(labels))
    if colors is None:
        return palette
    code_by_label = {label: code for code, label in enumerate(labels.tolist())}
    code_by_label |= {format_label(label): code for label, code in code_by_label.items()}
    if isinstance(colors, Mapping):
        is_valid = colors.keys() <= code_by_label.keys()
        color_by_label = colors
    else:
        is_valid = len(colors) == len(labels)
        color_by_label = dict(zip(labels.tolist(), colors, strict=False))
    if not is_valid:
        raise ValueError(
            Message(
                "{@colors} must list a colour for each class, or map classes to colours: {labels:list}.",
                labels=labels.tolist(),
            )
        )
    for label, color in color_by_label.items():
        palette[code_by_label[label]] = to_rgb(color)
    return palette


def _make_default_palette(class_count: int) -> NDArray[np.float64]:
    if class_count <= len(_PALETTE):
        return np.array([to_rgb(color) for color in _PALETTE[:class_count]])
    codes = np.arange(class_count)
    hues = codes * _INVERSE_GOLDEN_RATIO % 1
    # Three saturations and two brightnesses separate the classes with similar hues.
    saturations = 0.9 - codes % 3 / 6
    brightnesses = 0.85 - codes % 2 / 4
    return hsv_to_rgb(np.column_stack([hues, saturations, brightnesses]))


def get_marker(class_code: int) -> str:
    """Return the Matplotlib marker of a class."""
    return _MARKERS[class_code % len(_MARKERS)]


def get_marker_glyph(class_code: int) -> str:
    """Return the character that looks like the marker of a class."""
    return _MARKER_GLYPHS[class_code % len(_MARKER_GLYPHS)]


class _LocalizedFormatter(Formatter):
    """Format ticks with the separators of the current language."""

    def __init__(self, as_percent: bool) -> None:
        self.as_percent = as_percent

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        return _format_percent_ticks(values) if self.as_percent else _format_number_ticks(values)


def _format_percent_ticks(values: list[float]) -> list[str]:
    """Format fractions as percentages, with as few decimals as represent all of them."""
    decimals = 0
    while decimals < _MAX_PERCENT_DECIMALS and not np.allclose(np.round(values, decimals + 2), values):
        decimals += 1
    return [format_percent(value, decimals) for value in values]


def _format_number_ticks(values: list[float]) -> list[str]:
    """Format ticks with thousands separators if they are large, and in scientific notation at extreme magnitudes."""
    magnitude = float(np.abs(values).max(initial=0))
    if 10_000 <= magnitude < 1e10:
        format_spec = ",.12g"
    elif 1e-4 <= magnitude < 10_000:  # These may be years, so they get no thousands separator.
        format_spec = ".12g"
    else:
        format_spec = ".6g"
    zero_threshold = _ZERO_TICK_TOLERANCE * magnitude
    return [format_number(value if abs(value) > zero_threshold else 0, format_spec) for value in values]


def set_number_format(axis: Axis, *, as_percent: bool = False) -> None:
    """Format the ticks of `axis` in the current language. A horizontal axis also gets fewer of them."""
    axis.set_major_formatter(_LocalizedFormatter(as_percent))
    if isinstance(axis, XAxis):
        axis.axes.locator_params("x", nbins=_MAX_X_TICK_INTERVALS)


def add_legend_below(ax: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Add a legend below `ax`, where it hides no data."""
    font_size = rcParams["font.size"]
    available_width = ax.bbox.width / ax.figure.dpi * POINTS_PER_INCH / font_size
    entry_width = _LEGEND_ENTRY_OVERHEAD + _LEGEND_CHARACTER_WIDTH * max(map(len, labels))
    max_column_count = max(1, int(available_width / entry_width))
    row_count = math.ceil(len(labels) / max_column_count)
    figure = ax.get_figure(root=True)
    legend = ax.legend(
        handles,
        [""] * len(handles),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=offset_copy(ax.transAxes, figure, y=-_LEGEND_OFFSET, units="points"),
        ncols=math.ceil(len(labels) / row_count),
        frameon=False,
        fontsize=font_size,
        handlelength=1.5,
        columnspacing=1,
        handletextpad=0.4,
    )
    # The labels are set afterwards, because `legend` drops those that start with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)

    extra_row_count = row_count - _DEFAULT_LEGEND_ROWS
    if extra_row_count > 0 and figure is not None and figure in _RESIZABLE_FIGURES:
        # Otherwise the layout would shrink the axes to fit the legend.
        extra_height = extra_row_count * _LEGEND_ROW_HEIGHT * font_size / POINTS_PER_INCH
        figure.set_figheight(figure.get_figheight() + extra_height)
