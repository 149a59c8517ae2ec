"""Render plots for embedding in the page: inline SVG, and a PNG of the decision regions for each k."""

import re
import warnings
from base64 import b64encode
from collections.abc import Callable
from io import BytesIO
from threading import Lock
from typing import NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from numpy.typing import NDArray

from vizinho.report.plots.decision_boundary import Plane
from vizinho.report.plots.drawing import color_regions, draw_training_rows, label_regions
from vizinho.report.plots.region_labels import RegionLabel
from vizinho.report.plots.style import GRAY, TEXT_COLOR

#: In inches. At this width, the text is 9 pixels high on a screen that is 320 pixels wide.
FIGURE_WIDTH = 4.5
FIGURE_HEIGHT = 4.0
#: The slider's positions, besides the model's own k.
SLIDER_K_VALUES = (1, 2, 3, 5, 7, 9, 11, 15, 21, 31, 45, 65, 101)

#: Matplotlib gives the groups of every figure the same ids, which must be unique in a page. Nothing refers to them.
_GROUP_ID_PATTERN = re.compile(r'(?<=<g) id="[^"]*"')
_RC_PARAMS = {
    "svg.fonttype": "none",  # The browser renders the text, so any script works.
    "svg.hashsalt": "vizinho",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10.5,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GRAY,
    "axes.labelcolor": TEXT_COLOR,
    "axes.formatter.limits": (-4, 7),
    "axes.formatter.useoffset": False,
    "text.color": TEXT_COLOR,
    "xtick.color": GRAY,
    "ytick.color": GRAY,
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
}
#: Matplotlib's settings and the warning filters are global. If two threads' changes overlapped, each would draw with
#: the settings that the other restores, and the last to finish would leave `_RC_PARAMS` in place.
_RENDER_LOCK = Lock()


class SvgFigure(NamedTuple):
    """A rendered figure."""

    markup: str
    #: The left, top, width and height of the axes, as percentages of the figure's size.
    axes_box: tuple[float, float, float, float]


class SliderFrame(NamedTuple):
    """The decision regions for one value of k."""

    k: int
    image_url: str
    labels: list[RegionLabel]


class RegionSlider(NamedTuple):
    """The training rows on transparent axes, and the frames that the slider shows behind them."""

    foreground: SvgFigure
    frames: list[SliderFrame]
    #: The index of the frame for the model's k.
    initial_index: int
    #: Whether that frame has the same prediction everywhere.
    is_constant: bool


def render_svg(draw: Callable[[Axes], object], height: float = FIGURE_HEIGHT) -> SvgFigure:
    """Call `draw` on new axes and render the figure. The user's Matplotlib settings have no effect on the result."""
    buffer = BytesIO()
    with _RENDER_LOCK, style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
        # Glyphs that Matplotlib's fonts lack do not matter, because the browser renders the text.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure((FIGURE_WIDTH, height), layout="constrained")
        ax = figure.add_subplot()
        draw(ax)
        no_metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(buffer, format="svg", transparent=True, metadata=no_metadata)
    document = buffer.getvalue().decode()
    markup = _GROUP_ID_PATTERN.sub("", document[document.index("<svg") :])
    left, bottom, axes_width, axes_height = 100 * np.array(ax.get_position().bounds)
    return SvgFigure(markup, (left, 100 - bottom - axes_height, axes_width, axes_height))


def render_region_slider(plane: Plane, thread_count: int) -> RegionSlider:
    """Render the decision regions of `plane` for the model's k and for `SLIDER_K_VALUES`."""
    predictor = plane.predictor
    targets = predictor.targets
    voting_params = predictor.voting_params
    k_values = sorted({voting_params.k, *(k for k in SLIDER_K_VALUES if k <= len(predictor))})
    grids = plane.predict_grid([voting_params._replace(k=k) for k in k_values], thread_count)
    frames = [
        SliderFrame(k, _encode_png_url(color_regions(targets, grid)), label_regions(targets, grid))
        for k, grid in zip(k_values, grids, strict=True)
    ]
    initial_index = k_values.index(voting_params.k)
    return RegionSlider(
        foreground=render_svg(lambda ax: draw_training_rows(ax, plane)),
        frames=frames,
        initial_index=initial_index,
        is_constant=not np.ptp(grids[initial_index]),
    )


def _encode_png_url(pixels: NDArray[np.uint8]) -> str:
    """Return a data URL of an RGB image whose first row is at the bottom."""
    buffer = BytesIO()
    imsave(buffer, pixels, format="png", origin="lower")
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"
