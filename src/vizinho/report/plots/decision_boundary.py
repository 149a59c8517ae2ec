"""A two-dimensional slice of the feature space, and a model's predictions on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.formatting import format_count, format_value
from vizinho.i18n.messages import Message
from vizinho.parsing.column_names import ColumnKey, find_column_index
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.weighting import VotingParams
from vizinho.preprocessing.encoders.base import ColumnEncoder
from vizinho.preprocessing.encoders.categorical import UNSEEN_CATEGORY_CODE
from vizinho.preprocessing.encoders.numeric import NumericEncoder
from vizinho.report.plots.feature_ranking import MAX_AXIS_CATEGORIES, select_plot_features
from vizinho.search.searcher import Queries

#: More training rows than this would hide the regions.
MAX_PLOTTED_ROWS = 500
#: The number of largest classes whose typical row is tried as the base of a plane.
MAX_BASE_CLASSES = 5
#: The number of fixed features that a caption lists.
MAX_LISTED_FEATURES = 6

#: The default number of grid cells along each axis is the highest in this range that fits `GRID_OPERATION_BUDGET`.
MIN_RESOLUTION = 60
MAX_RESOLUTION = 280
#: The limit on grid cells times training rows times features.
GRID_OPERATION_BUDGET = 2e10
#: A smaller table is counted as this many rows, which bounds the grid's memory if there are many features.
MIN_BUDGETED_ROWS = 2000

#: An axis omits values beyond this many interquartile ranges from the quartiles (Tukey's outer fences).
OUTLIER_FENCE = 3
#: The largest fraction of the rows that an axis may omit at each end.
MAX_OMITTED_FRACTION = 0.02
#: The padding at each end of an axis, as a fraction of its range.
AXIS_MARGIN = 0.05
#: Integers with a short range are jittered if there are more rows than this.
MAX_UNJITTERED_ROWS = 2 * MAX_AXIS_CATEGORIES


class PlaneAxis(NamedTuple):
    """One axis of a `Plane`, with limits in encoded units."""

    #: None for the empty second axis of a plot of one feature.
    feature: ColumnEncoder | None
    feature_index: int
    lower: float
    upper: float
    #: Whether the values are categories or a few integers, so that rows would be drawn on top of each other.
    needs_jitter: bool = True

    @property
    def is_categorical(self) -> bool:
        return self.feature is None or bool(self.feature.categories)

    @property
    def limits(self) -> NDArray[np.float64]:
        return np.array([self.lower, self.upper])

    def get_coordinates(self, X_encoded: NDArray) -> NDArray[np.float64]:
        """Return the coordinate of each row of `X_encoded` along this axis."""
        if self.feature is None:
            return np.zeros(len(X_encoded))
        return X_encoded[:, self.feature_index].astype(np.float64)

    def compute_cell_centers(self, resolution: int) -> NDArray[np.float64]:
        """Return the centers of `resolution` equal cells, or of one cell per category."""
        length = self.upper - self.lower
        cell_count = round(length) if self.is_categorical else resolution
        return self.lower + (np.arange(cell_count) + 0.5) * (length / cell_count)


@dataclass(frozen=True, eq=False)
class Plane:
    """The points that differ from the encoded row `base` only in the features of the axes `x` and `y`."""

    predictor: Predictor
    x: PlaneAxis
    y: PlaneAxis
    base: NDArray[np.float64]

    @property
    def fixed_indices(self) -> NDArray[np.intp]:
        """The indices of the features that affect the distance but are on neither axis."""
        weighted = np.flatnonzero(self.predictor.transformer.weights)
        return np.setdiff1d(weighted, [self.x.feature_index, self.y.feature_index])

    @property
    def has_fixed_features(self) -> bool:
        return len(self.fixed_indices) > 0

    def describe_fixed_features(self) -> str:
        """List the values of the first few fixed features."""
        features = self.predictor.transformer.schema.features
        fixed_indices = self.fixed_indices
        descriptions: list[str] = []
        for index in fixed_indices[:MAX_LISTED_FEATURES]:
            feature = features[index]
            name = format_value(feature.name)
            if feature.is_nominal and self.base[index] == UNSEEN_CATEGORY_CODE:
                descriptions.append(Message("{name} left neutral", name=name))
            else:
                descriptions.append(f"{name} = {format_value(feature.decode_value(self.base[index]))}")
        text = ", ".join(descriptions)
        if len(fixed_indices) <= MAX_LISTED_FEATURES:
            return text
        omitted = format_count(len(fixed_indices) - MAX_LISTED_FEATURES, "more column", "more columns")
        return Message("{listed} and {omitted}", listed=text, omitted=omitted)

    def make_queries(self, x_values: NDArray, y_values: NDArray, thread_count: int) -> Queries:
        """Return the queries at these coordinates of the plane."""
        X_encoded = np.tile(self.base, (len(x_values), 1))
        # An empty y axis has the same feature index as the x axis, so x is assigned last.
        X_encoded[:, self.y.feature_index] = y_values
        X_encoded[:, self.x.feature_index] = x_values
        return self.predictor.transformer.transform(X_encoded, thread_count)

    def predict_points(
        self, x_values: NDArray, y_values: NDArray, params_list: Sequence[VotingParams], thread_count: int
    ) -> NDArray:
        """Predict the class code or the first target, of shape (n_params, n_points), from a single search."""
        targets = self.predictor.targets

        def predict_batch(neighborhoods: Neighborhoods) -> NDArray:
            query_count = len(neighborhoods.query_indices)
            predictions = [targets.predict_encoded(neighborhoods, params) for params in params_list]
            return np.column_stack([values.reshape(query_count, -1)[:, 0] for values in predictions])

        queries = self.make_queries(x_values, y_values, thread_count)
        out = np.empty((len(x_values), len(params_list)), targets.encoded.dtype)
        self.predictor.run_vote(queries, predict_batch, thread_count, params_list=params_list, out=out)
        return out.T

    def predict_grid(
        self, params_list: Sequence[VotingParams], thread_count: int, resolution: int | None = None
    ) -> NDArray:
        """Predict at the cell centers of a grid, of shape (n_params, n_y_cells, n_x_cells)."""
        if resolution is None:
            operations_per_cell = max(len(self.predictor), MIN_BUDGETED_ROWS) * len(self.base)
            budgeted_resolution = int((GRID_OPERATION_BUDGET / operations_per_cell) ** 0.5)
            resolution = min(MAX_RESOLUTION, max(MIN_RESOLUTION, budgeted_resolution))
        x_grid, y_grid = np.meshgrid(
            self.x.compute_cell_centers(resolution), self.y.compute_cell_centers(resolution)
        )
        predictions = self.predict_points(x_grid.ravel(), y_grid.ravel(), params_list, thread_count)
        return predictions.reshape(len(params_list), *x_grid.shape)

    def select_best_base(self, thread_count: int) -> Self:
        """Return the parallel plane whose predictions have the highest balanced accuracy on the plotted rows.

        The plane through the typical row can miss a class entirely. So this also tries the plane with unseen
        categories, which match no row, and the planes through the typical rows of the largest classes.
        """
        predictor = self.predictor
        if predictor.targets.strata is None or not self.has_fixed_features:
            return self
        features = predictor.transformer.schema.features
        row_indices = sample_plotted_rows(predictor)
        X_encoded = predictor.neighbors.X_encoded[row_indices]
        class_codes = predictor.targets.strata[row_indices]
        class_sizes = np.bincount(class_codes)

        is_nominal = predictor.transformer.schema.nominal_mask
        bases = [self.base, np.where(is_nominal, UNSEEN_CATEGORY_CODE, self.base)]
        codes_by_size = np.argsort(-class_sizes, kind="stable")[: np.count_nonzero(class_sizes)]
        for code in codes_by_size[:MAX_BASE_CLASSES]:
            typical_row = _compute_typical_row(features, X_encoded[class_codes == code])
            bases.append(np.where(np.isnan(typical_row), self.base, typical_row))

        x_values = self.x.get_coordinates(X_encoded)
        y_values = self.y.get_coordinates(X_encoded)

        def sum_recalls(plane: Plane) -> float:
            (predicted,) = plane.predict_points(x_values, y_values, [predictor.voting_params], thread_count)
            return float(((predicted == class_codes) / class_sizes[class_codes]).sum())

        return max((replace(self, base=base) for base in bases), key=sum_recalls)


def sample_plotted_rows(predictor: Predictor) -> NDArray[np.intp]:
    """Return the indices of the training rows to draw."""
    return Dataset.from_predictor(predictor).sample_indices(MAX_PLOTTED_ROWS)


def make_plane(
    predictor: Predictor, columns: Sequence[ColumnKey] | None, base: NDArray | None = None
) -> Plane:
    """Return the plane of one or two `columns` through the encoded row `base`.

    The defaults are the two most informative columns and the typical training row.
    """
    predictor.require_single_output(Message("A plot"))
    predictor.neighbors.require_dense_rows(Message("A plot"))
    schema = predictor.transformer.schema
    X_encoded = predictor.neighbors.X_encoded
    if columns is None:
        indices = select_plot_features(predictor)
    else:
        indices = _resolve_feature_indices(schema.feature_names, columns)
    axes = [_make_axis(schema.features[index], index, X_encoded[:, index]) for index in indices]
    if len(axes) == 1:
        # The y axis has no feature, and the extent of a single category.
        axes.append(PlaneAxis(feature=None, feature_index=indices[0], lower=-0.5, upper=0.5))
    if base is None:
        base = _compute_typical_row(schema.features, X_encoded)
    return Plane(predictor, axes[0], axes[1], base)


def _resolve_feature_indices(feature_names: list[str], columns: Sequence[ColumnKey]) -> list[int]:
    keys = [columns] if isinstance(columns, str | int | float) else columns
    indices = [find_column_index(feature_names, key, "columns") for key in keys]
    if len(indices) not in (1, 2) or len(set(indices)) != len(indices):
        raise ValueError(
            Message("columns must name one column or two different ones, not {columns!r}.", columns=columns)
        )
    return indices


def _compute_typical_row(features: Sequence[ColumnEncoder], X_encoded: NDArray) -> NDArray[np.float64]:
    """Return each feature's most frequent category or its median; NaN if it has no observed value."""
    return np.array(
        [feature.get_typical_value(X_encoded[:, index]) for index, feature in enumerate(features)]
    )


def _make_axis(feature: ColumnEncoder, feature_index: int, encoded: NDArray) -> PlaneAxis:
    """Return the axis for the training values `encoded`. Category i occupies the range from i - 0.5 to i + 0.5."""
    if feature.categories:
        return PlaneAxis(feature, feature_index, -0.5, len(feature.categories) - 0.5)
    observed = encoded[~np.isnan(encoded)].astype(np.float64)
    lower, upper = _compute_inlier_range(observed) if len(observed) else (0.0, 0.0)
    needs_jitter = (
        isinstance(feature, NumericEncoder)
        and upper - lower <= MAX_AXIS_CATEGORIES
        and not (observed % 1).any()
        and len(observed) > MAX_UNJITTERED_ROWS
    )
    # A constant feature has no range, so its margin is relative to its value.
    margin = AXIS_MARGIN * ((upper - lower) or abs(upper) or 1.0)
    if needs_jitter:
        margin = max(margin, 0.5)
    return PlaneAxis(feature, feature_index, lower - margin, upper + margin, needs_jitter)


def _compute_inlier_range(values: NDArray[np.float64]) -> tuple[float, float]:
    """Return the range of `values` without far outliers."""
    lower_tail, lower_quartile, upper_quartile, upper_tail = np.quantile(
        values, [MAX_OMITTED_FRACTION, 0.25, 0.75, 1 - MAX_OMITTED_FRACTION]
    )
    # If the interquartile range is 0, no value counts as an outlier.
    fence_distance = OUTLIER_FENCE * (upper_quartile - lower_quartile) or np.inf
    lower = max(values.min(), min(lower_tail, lower_quartile - fence_distance))
    upper = min(values.max(), max(upper_tail, upper_quartile + fence_distance))
    return lower, upper
