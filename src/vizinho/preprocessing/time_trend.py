"""A linear trend in time, by which the neighbors' targets are adjusted to the time of the query."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.preprocessing.array_checks import Arrays, Record, check_saved, read_saved_array
from vizinho.preprocessing.steps import Step, StepShape

#: The key of the `SeriesLayout` in a model file's record.
SERIES_LAYOUT_KEY = "time_axis"


class SeriesLayout(NamedTuple):
    """The features that the parameters `time` and `trend` refer to."""

    time_index: int
    #: Whether the time is part of the distance. If not, it has weight 0, and serves only the trend and the evaluation.
    is_time_compared: bool
    has_trend: bool
    #: The features that identify the series of a panel, if each series has its own trend.
    key_indices: tuple[int, ...]

    def get_state(self) -> dict[str, Any]:
        """Return the JSON record for the model file."""
        return {
            "position": self.time_index,
            "compared": self.is_time_compared,
            "trend": self.has_trend,
            "keys": list(self.key_indices),
        }

    @classmethod
    def restore(cls, record: Record, feature_count: int) -> Self:
        """Validate and load the result of `get_state`."""
        indices = [record["position"], *record["keys"]]
        check_saved(
            all(type(index) is int and 0 <= index < feature_count for index in indices), SERIES_LAYOUT_KEY
        )
        return cls(record["position"], bool(record["compared"]), bool(record["trend"]), tuple(record["keys"]))


@dataclass(frozen=True, eq=False)
class TimeTrend(Step):
    """A common line in time, or a line for each series of a panel.

    Its mean over the training rows is 0, so the residuals have the mean of the targets. A series' line includes its
    level, so a new series takes the line of the training series with the nearest keys.
    """

    #: The mean training time, which also replaces a missing time.
    center: float
    #: Shape (series, keys): each series' identifier, which is its values in the features `SeriesLayout.key_indices`.
    #: The rows are sorted as `find_series` returns them.
    series_keys: NDArray[np.float64]
    #: Both have the shape (series + 1, targets). The last row is the common line, whose intercept is 0.
    intercepts: NDArray[np.float64]
    slopes: NDArray[np.float64]

    ARRAY_NAMES = ("trend_center", "trend_keys", "trend_intercepts", "trend_slopes")

    @property
    def target_count(self) -> int:
        return self.slopes.shape[1]

    @property
    def common_slopes(self) -> NDArray[np.float64]:
        """Each target's change for one unit of encoded time, which is a second for dates."""
        return self.slopes[-1]

    def predict(self, X_encoded: NDArray, layout: SeriesLayout, is_nominal: NDArray) -> NDArray[np.float64]:
        """Return the trend of each row, of shape (rows, targets). `is_nominal` has an entry for each feature."""
        elapsed = self._compute_elapsed_times(X_encoded, layout)
        if not layout.key_indices:
            return self.common_slopes * elapsed
        keys = X_encoded[:, layout.key_indices]
        codes = look_up_series(self._sortable_keys, keys)
        intercepts = self.intercepts[codes]
        slopes = self.slopes[codes]
        is_new = codes < 0
        if is_new.any():
            new_keys, new_codes = find_series(keys[is_new])
            is_nominal_key = is_nominal[list(layout.key_indices)]
            lines = np.array([self._average_nearest_lines(key, is_nominal_key) for key in new_keys])
            intercepts[is_new] = lines[new_codes, 0]
            slopes[is_new] = lines[new_codes, 1]
        return intercepts + slopes * elapsed

    def compute_new_series_deviations(
        self, X_encoded: NDArray, layout: SeriesLayout
    ) -> NDArray[np.float64] | float:
        """Compute the standard deviation of the training series' trends at each row's time.

        The result is 0 for a row of a training series, whose own trend is known.
        """
        if not layout.key_indices:
            return 0.0
        is_new = look_up_series(self._sortable_keys, X_encoded[:, layout.key_indices]) < 0
        if not is_new.any():
            return 0.0
        elapsed = self._compute_elapsed_times(X_encoded, layout)
        intercepts = self.intercepts[:-1] - self.intercepts[:-1].mean(axis=0)
        slopes = self.slopes[:-1] - self.slopes[:-1].mean(axis=0)
        # Var(a + b t) = Var(a) + 2 Cov(a, b) t + Var(b) t^2, for the intercepts a and the slopes b.
        variances = (
            np.mean(intercepts**2, axis=0)
            + 2 * np.mean(intercepts * slopes, axis=0) * elapsed
            + np.mean(slopes**2, axis=0) * elapsed**2
        )
        return np.sqrt(np.maximum(variances, 0)) * is_new[:, None]

    def get_state(self) -> dict[str, NDArray]:
        return {
            "trend_center": np.array([self.center]),
            "trend_keys": self.series_keys,
            "trend_intercepts": self.intercepts,
            "trend_slopes": self.slopes,
        }

    @classmethod
    def restore(cls, arrays: Arrays, shape: StepShape) -> Self:
        series_keys = read_saved_array(arrays, "trend_keys", None, None, finite=False)
        slopes = read_saved_array(arrays, "trend_slopes", len(series_keys) + 1, None)
        intercepts = read_saved_array(arrays, "trend_intercepts", *slopes.shape)
        return cls(read_saved_array(arrays, "trend_center", 1).item(), series_keys, intercepts, slopes)

    @cached_property
    def _sortable_keys(self) -> NDArray[np.void]:
        return to_sortable_keys(self.series_keys)

    @cached_property
    def _key_ranges(self) -> NDArray[np.float64]:
        ranges = np.fmax.reduce(self.series_keys) - np.fmin.reduce(self.series_keys)
        return np.where(ranges > 0, ranges, 1)

    def _compute_elapsed_times(self, X_encoded: NDArray, layout: SeriesLayout) -> NDArray[np.float64]:
        elapsed = X_encoded[:, layout.time_index, None].astype(np.float64) - self.center
        elapsed[np.isnan(elapsed)] = 0
        return elapsed

    def _average_nearest_lines(self, key: NDArray, is_nominal_key: NDArray) -> NDArray[np.float64]:
        """Return the mean intercepts and slopes of the series that are nearest to `key` in Gower's distance."""
        differences = np.abs(self.series_keys - key) / self._key_ranges
        differences = np.where(is_nominal_key, differences != 0, differences)
        distances = np.nan_to_num(differences, nan=1).sum(axis=1)
        is_nearest = distances == distances.min()
        return np.array(
            [self.intercepts[:-1][is_nearest].mean(axis=0), self.slopes[:-1][is_nearest].mean(axis=0)]
        )


def to_sortable_keys(keys: NDArray) -> NDArray[np.void]:
    """Return each row of `keys` as one sortable element. Missing values are equal to each other."""
    # Adding 0.0 turns -0.0 into 0.0, so that equal values have equal bytes.
    canonical = np.ascontiguousarray(np.where(np.isnan(keys), np.inf, keys) + 0.0, np.float64)
    return canonical.view(f"V{canonical.itemsize * keys.shape[1]}")[:, 0]


def find_series(keys: NDArray) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return the distinct rows of `keys` in the order of `to_sortable_keys`, and the index of each row among them."""
    _, first_indices, codes = np.unique(to_sortable_keys(keys), return_index=True, return_inverse=True)
    return keys[first_indices].astype(np.float64), codes


def look_up_series(sortable_keys: NDArray[np.void], keys: NDArray) -> NDArray[np.intp]:
    """Return the index of each row of `keys` in the sorted `sortable_keys`, or -1 if it is absent."""
    queried_keys = to_sortable_keys(keys)
    indices = np.searchsorted(sortable_keys, queried_keys, "right") - 1
    return np.where(sortable_keys[indices] == queried_keys, indices, -1)
