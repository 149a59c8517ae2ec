"""Numeric values as targets."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.targets import (
    Targets,
    TargetsMapper,
    TargetSummary,
    check_same_output_count,
    get_row_weight_arrays,
    restore_row_weights,
)
from vizinho.prediction.voting import VoteTotals
from vizinho.prediction.weighting import VotingParams
from vizinho.preprocessing.array_checks import Arrays, Record, State, read_saved_array
from vizinho.preprocessing.statistics import FeatureStatistics, compute_statistics, make_block_mapper
from vizinho.search.tie_groups import SparseVotes, make_row_votes


@dataclass(frozen=True, eq=False)
class RegressionTargets(Targets):
    """Numeric targets. `values` has shape (rows, targets)."""

    values: NDArray[np.float64]
    #: Whether the user's `y` was one-dimensional.
    is_1d: bool
    #: Whether all training targets are at least 0. Intervals are then non-negative too, and skewed upwards.
    is_nonnegative: bool = False
    #: Whether the rows are a time series. `IntervalPredictor` then has a larger minimum error scale.
    is_time_series: bool = False
    row_weights: NDArray[np.float64] | None = None
    #: Whether intervals widen beyond the training range. They do not in a model of format version 1 or 2.
    widens_intervals: bool = True

    task = "regression"

    @property
    def encoded(self) -> NDArray[np.float64]:
        return self.values

    @property
    def target_count(self) -> int:
        return self.values.shape[1]

    @property
    def numeric_values(self) -> NDArray[np.float64]:
        return self.standardized_values

    @cached_property
    def statistics(self) -> FeatureStatistics:
        """The unweighted statistics of each target."""
        return compute_statistics(make_block_mapper(self.values, 1))

    @property
    def scales(self) -> NDArray[np.float64]:
        """Each target's standard deviation, or 1 if the target is constant."""
        return np.where(self.statistics.deviations > 0, self.statistics.deviations, 1.0)

    @property
    def standardized_values(self) -> NDArray[np.float64]:
        """The z-scores of `values`."""
        return (self.values - self.statistics.means) / self.scales

    @cached_property
    def means(self) -> NDArray[np.float64]:
        """Each target's mean, weighted by `row_weights`."""
        if self.row_weights is None or not self.row_weights.any():
            return self.statistics.means
        return np.average(self.values, axis=0, weights=self.row_weights)

    def decode(self, encoded: NDArray) -> NDArray[np.float64]:
        return encoded[:, 0] if self.is_1d else encoded

    def with_rows(self, encoded: NDArray, row_weights: NDArray | None = None) -> Self:
        return replace(self, values=encoded, row_weights=row_weights)

    def as_time_series(self) -> Self:
        return replace(self, is_time_series=True)

    def take_for_refit(self, rows: NDArray) -> Self:
        targets = self.take(rows)
        return replace(targets, is_nonnegative=bool(targets.values.min() >= 0))

    def append_rows(self, other: Self) -> Self:
        check_same_output_count(other.target_count, self.target_count)
        is_nonnegative = self.is_nonnegative and other.is_nonnegative
        return replace(super().append_rows(other), is_nonnegative=is_nonnegative, is_time_series=False)

    @classmethod
    def merge_partitions(cls, map_partitions: TargetsMapper) -> Self:
        """Return a single row that holds the means of all partitions."""
        statistics = compute_statistics(
            lambda function: map_partitions(lambda partition: function(partition.values))
        )
        is_1d = map_partitions(attrgetter("is_1d"))[0]
        return cls(statistics.means[None], is_1d)

    def make_votes(self) -> SparseVotes:
        """Return each row's values. With sample weights, they are weighted, and a last column has the weight."""
        columns = self.values
        if self.row_weights is not None:
            columns = np.column_stack([self.values * self.row_weights[:, None], self.row_weights])
        column_count = columns.shape[1]
        return make_row_votes(np.arange(column_count), columns, column_count)

    def compute_means(self, totals: VoteTotals) -> NDArray[np.float64]:
        """Compute the weighted means, of shape (queries, targets). A query without votes gets the training means."""
        if self.row_weights is None:
            sums = totals.to_dense(self.target_count)
            weight_sums = totals.weight_sums[:, None]
        else:
            sums, weight_sums = np.hsplit(totals.to_dense(self.target_count + 1), [self.target_count])
        if weight_sums.all():
            return sums / weight_sums
        has_votes = weight_sums > 0
        return np.where(has_votes, sums / np.where(has_votes, weight_sums, 1), self.means)

    def predict_encoded(self, neighborhoods: Neighborhoods, params: VotingParams) -> NDArray[np.float64]:
        return neighborhoods.add_trend(self.compute_means(neighborhoods.compute_votes(params)))

    def make_summary_votes(self) -> SparseVotes:
        return replace(self, row_weights=self.sample_weights).make_votes()

    def summarize_omitted_ties(
        self, vote_sums: NDArray, group_size: int, listed_rows: NDArray
    ) -> TargetSummary:
        listed = self.take(listed_rows)
        value_sums = vote_sums[:-1] - listed.sample_weights @ listed.values
        weight_sum = max(vote_sums[-1] - listed.sample_weights.sum(), 0.0)
        means = value_sums / weight_sum if weight_sum > 0 else np.zeros(self.target_count)
        return TargetSummary(np.array([group_size - len(listed_rows)]), np.array([weight_sum]), means[None])

    def get_row_arrays(self) -> dict[str, NDArray]:
        return {"targets": self.values} | get_row_weight_arrays(self)

    def get_state(self) -> State:
        record = {"flat": self.is_1d, "nonnegative": self.is_nonnegative, "series": self.is_time_series}
        if self.widens_intervals:
            record["widens"] = True
        return record, self.get_row_arrays()

    @classmethod
    def restore(cls, record: Record, arrays: Arrays, row_count: int | None) -> Self:
        is_1d = bool(record["flat"])
        target_count = 1 if is_1d else max(1, arrays["targets"].shape[-1])
        values = read_saved_array(arrays, "targets", 1 if row_count is None else row_count, target_count)
        # A version 1 file lacks this key. If it has a calibration, that is on the targets' own scale.
        may_be_nonnegative = record.get("nonnegative", "calibration" not in arrays)
        return cls(
            values=values,
            is_1d=is_1d,
            is_nonnegative=bool(may_be_nonnegative and values.min() >= 0),
            is_time_series=bool(record.get("series")),
            row_weights=restore_row_weights(arrays, 0 if row_count is None else row_count),
            widens_intervals=bool(record.get("widens")),
        )
