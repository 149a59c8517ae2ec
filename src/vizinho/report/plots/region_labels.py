"""Text labels for the decision regions of a classifier with too many classes to tell apart by color."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from vizinho.i18n.formatting import shorten_names

#: Up to this many classes, the regions need no labels or borders.
MAX_UNLABELED_CLASSES = 6
#: If any class name is longer, the regions are labeled with class numbers.
MAX_LABEL_LENGTH = 10
#: The side, in cells, of the grid on which labels are positioned.
GRID_SIZE = 140
#: Only this many of the widest regions are considered for a label.
MAX_REGIONS = 150
#: Dimensions as fractions of the side of the smallest plot. The margin is from a label's center to its region's border.
CHARACTER_WIDTH = 0.04
LINE_HEIGHT = 0.075
MIN_MARGIN = 0.014


class RegionLabel(NamedTuple):
    """A label whose center is in axes coordinates: from 0 to 1, starting at the lower left."""

    x: float
    y: float
    text: str


def format_region_names(labels: NDArray) -> list[str]:
    """Return the text of each class's regions: its name if all names are short, or else its number from 1."""
    names = shorten_names(labels, MAX_LABEL_LENGTH + 1)
    if max(map(len, names)) <= MAX_LABEL_LENGTH:
        return names
    return [str(code + 1) for code in range(len(names))]


def format_legend_names(labels: NDArray, max_length: int) -> list[str]:
    """Return the legend entry of each class. It starts with the class's number if the regions show that."""
    names = shorten_names(labels, max_length)
    if len(labels) <= MAX_UNLABELED_CLASSES or format_region_names(labels) == names:
        return names
    return [f"{number}: {name}" for number, name in enumerate(names, 1)]


def resample_grid(grid: NDArray, size: int) -> NDArray:
    """Resample `grid` to shape (size, size), taking the value at the center of each new cell."""
    row_indices, column_indices = ((np.arange(size) * 2 + 1) * length // (2 * size) for length in grid.shape)
    return grid[np.ix_(row_indices, column_indices)]


def find_borders(grid: NDArray) -> NDArray[np.bool_]:
    """Return a mask of the cells whose class differs from that of the next cell along either axis."""
    differs_vertically = np.diff(grid, axis=0, append=grid[-1:]) != 0
    differs_horizontally = np.diff(grid, axis=1, append=grid[:, -1:]) != 0
    return differs_vertically | differs_horizontally


def position_labels(grid: NDArray, names: list[str]) -> list[RegionLabel]:
    """Put a label at the center of each region of a `grid` of class codes, unless it would overlap another."""
    grid = resample_grid(grid, GRID_SIZE)
    rows, columns = _find_region_centers(grid)
    class_codes = grid[rows, columns]
    # Try the widest region of every class before the second region of any class.
    is_repeated = np.ones(len(class_codes), bool)
    is_repeated[np.unique(class_codes, return_index=True)[1]] = False

    labels: list[RegionLabel] = []
    for index in np.argsort(is_repeated, kind="stable"):
        text = names[class_codes[index]]
        half_width = CHARACTER_WIDTH * len(text) / 2
        x = float(np.clip((columns[index] + 0.5) / GRID_SIZE, half_width, 1 - half_width))
        y = float(np.clip((rows[index] + 0.5) / GRID_SIZE, LINE_HEIGHT / 2, 1 - LINE_HEIGHT / 2))
        if not any(_is_overlapping(RegionLabel(x, y, text), label) for label in labels):
            labels.append(RegionLabel(round(x, 3), round(y, 3), text))
    return labels


def _find_region_centers(grid: NDArray) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the row and column of the cell farthest from the border in each region, widest region first."""
    # The padding makes the edge of the plot a border too.
    is_interior = np.pad(~find_borders(grid), 1)
    margins = ndimage.distance_transform_edt(is_interior) / GRID_SIZE
    region_ids, region_count = ndimage.label(is_interior)
    centers = ndimage.maximum_position(margins, region_ids, np.arange(1, region_count + 1))
    rows, columns = np.array(centers, np.intp).reshape(-1, 2).T
    center_margins = margins[rows, columns]
    selected = np.argsort(-center_margins, kind="stable")[:MAX_REGIONS]
    selected = selected[center_margins[selected] >= MIN_MARGIN]
    return rows[selected] - 1, columns[selected] - 1


def _is_overlapping(label: RegionLabel, other: RegionLabel) -> bool:
    """Return whether two labels are on the same line, with less than half a character between them."""
    min_separation = CHARACTER_WIDTH * (len(label.text) + len(other.text) + 1) / 2
    return abs(label.y - other.y) < LINE_HEIGHT and abs(label.x - other.x) < min_separation
