"""Queries beyond the training range: by how much they exceed it, and the warning about them."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message, emit_warning
from vizinho.parsing.value_range import compute_warning_limits, describe_out_of_range_values
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.statistics import FeatureStatistics

#: The distance from the training range is capped at this many standard deviations, so that its square is finite.
_MAX_DISTANCE = 1e100
#: A test on this many leading rows rules out most features that do not increase with time.
_SCREENING_ROW_COUNT = 256


class ExtrapolationWarning(UserWarning):
    """Warning for a query with a value far outside the training range of its column.

    The value exceeds that range by more than half of the range's width. Its neighbours are the rows at the nearest
    end, so the prediction may be poor. The time axis of a series never warns, because later times are expected.
    """


class TrainingRange(NamedTuple):
    """Measures how far values exceed the range of the training rows. Each array has an entry for each feature."""

    minimums: NDArray[np.float64]
    maximums: NDArray[np.float64]
    #: The reciprocal of the standard deviation, reduced for a feature of low weight. It is 0 for an ignored feature.
    factors: NDArray[np.float64]

    @classmethod
    def from_statistics(cls, statistics: FeatureStatistics, weights: NDArray, is_ignored: NDArray) -> Self:
        """Create the range of the non-constant features with positive `weights`, except where `is_ignored`."""
        is_used = ~is_ignored & (weights > 0) & (statistics.deviations > 0)
        relative_weights = np.minimum(weights / np.sort(weights[weights > 0]).mean(), 1)
        with np.errstate(over="ignore"):
            factors = np.sqrt(relative_weights) / np.where(is_used, statistics.deviations, np.inf)
        return cls(
            minimums=np.where(is_used, statistics.minimums, -np.inf),
            maximums=np.where(is_used, statistics.maximums, np.inf),
            factors=np.minimum(factors, np.finfo(np.float64).max),
        )

    def compute_feature_distances(self, X_encoded: NDArray) -> NDArray[np.float64]:
        """Compute how far each value lies beyond the range, in standard deviations. A missing value gives 0."""
        differences = np.fmax(np.fmax(self.minimums - X_encoded, X_encoded - self.maximums), 0)
        with np.errstate(over="ignore"):
            return np.minimum(differences * self.factors, _MAX_DISTANCE)

    def compute_row_distances(self, X_encoded: NDArray) -> NDArray[np.float64] | None:
        """Compute each row's Euclidean distance from the range, in standard deviations. Return None if all are 0."""
        is_outside = _find_outside_values(X_encoded, self.minimums, self.maximums)
        if is_outside is None:
            return None
        row_indices = np.flatnonzero(is_outside.any(axis=1))
        # Sorting makes the rounding of the sum independent of the column order.
        terms = np.sort(self.compute_feature_distances(X_encoded[row_indices]), axis=1)
        distances = np.zeros(len(X_encoded))
        distances[row_indices] = np.sqrt((terms * terms).sum(axis=1))
        return distances


class ExtrapolationCheck:
    """Emits `ExtrapolationWarning` for the numbers and dates of a schema, except the features at `time_indices`."""

    def __init__(self, schema: Schema, statistics: FeatureStatistics, time_indices: list[int]) -> None:
        self._features = schema.features
        self._statistics = statistics
        is_checked = np.array([not feature.has_categories for feature in self._features])
        is_checked &= statistics.observed_counts > 0
        is_checked[time_indices] = False
        lower_limits, upper_limits = compute_warning_limits(statistics.minimums, statistics.maximums)
        self._lower_limits = np.where(is_checked, lower_limits, -np.inf)
        self._upper_limits = np.where(is_checked, upper_limits, np.inf)

    def check_rows(self, X_encoded: NDArray) -> None:
        """Emit one warning if any value of `X_encoded` is far outside the training range."""
        is_outside = _find_outside_values(X_encoded, self._lower_limits, self._upper_limits)
        if is_outside is None:
            return
        index, *other_indices = np.flatnonzero(is_outside.any(axis=0))
        feature = self._features[index]
        message = describe_out_of_range_values(
            feature.name,
            (float(np.nanmin(X_encoded[:, index])), float(np.nanmax(X_encoded[:, index]))),
            (float(self._statistics.minimums[index]), float(self._statistics.maximums[index])),
            is_date=feature.kind == "date",
        )
        assert message is not None
        if other_indices:
            message = Message(
                "{warning} The same holds for {names:list}.",
                warning=message,
                names=[self._features[other_index].name for other_index in other_indices],
            )
        emit_warning(message, ExtrapolationWarning)


def find_time_features(X_encoded: NDArray, times: NDArray) -> tuple[int, ...]:
    """Return the indices of the features that are non-decreasing functions of `times`, such as a date or its year."""
    if not isinstance(X_encoded, np.ndarray):
        return ()
    head = slice(_SCREENING_ROW_COUNT)
    candidates = np.flatnonzero(_increases_with_time(X_encoded[head], times[head]))
    if len(candidates) == 0:
        return ()
    return tuple(candidates[_increases_with_time(X_encoded[:, candidates], times)].tolist())


def _increases_with_time(X_encoded: NDArray, times: NDArray) -> NDArray[np.bool_]:
    """Return whether each feature's observed values never decrease with `times`, and are equal at equal times."""
    order = np.argsort(times)
    sorted_times = times[order]
    X_sorted = X_encoded[order]
    is_time_start = np.append(True, sorted_times[1:] != sorted_times[:-1])
    # `fmin` and `fmax` skip missing values, so these compare each time with all the observed values up to it.
    minimums = np.fmin.reduceat(X_sorted, np.flatnonzero(is_time_start))
    running_maximums = np.fmax.accumulate(np.fmax.reduceat(X_sorted, np.flatnonzero(is_time_start)))
    return ~(minimums < running_maximums).any(axis=0)


def _find_outside_values(
    X_encoded: NDArray, lower_limits: NDArray, upper_limits: NDArray
) -> NDArray[np.bool_] | None:
    """Return a mask of the values beyond their feature's limits, or None if there are none or the rows are sparse."""
    if not isinstance(X_encoded, np.ndarray):
        return None
    is_outside = X_encoded < lower_limits
    is_outside |= X_encoded > upper_limits
    # For a single row, `count_nonzero` is several times faster than `any`.
    return is_outside if np.count_nonzero(is_outside) else None
