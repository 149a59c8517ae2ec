"""A batch of queries with their nearest training rows, whose votes can be counted under any `VotingParams`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.voting import VoteTotals, count_votes
from vizinho.prediction.weighting import VotingParams, compute_rank_weights
from vizinho.preprocessing.extrapolation import TrainingRange
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.searcher import Queries
from vizinho.search.tie_groups import SparseVotes, TieGroups


class Neighborhoods(NamedTuple):
    """The `tie_groups` around the queries at `query_indices` in `queries`."""

    queries: Queries
    query_indices: NDArray[np.intp]
    tie_groups: TieGroups
    transformer: FeatureTransformer

    def compute_votes(self, params: VotingParams, k_values: list[int] | None = None) -> VoteTotals:
        """Count the votes for `params.k`, or for each of the ascending `k_values`, which end with it.

        A query whose features are all missing gets no votes.
        """
        distances = self.tie_groups.distances
        if params.radius is not None:
            params = params._replace(k=distances.shape[1])
        weights = compute_rank_weights(params, distances, len(self.transformer.weights))
        if params.radius is not None or self.transformer.metric_spec.missing_policy == "skipped":
            # The distance is infinite at unfilled ranks, and to rows that share no observed feature with the query.
            weights = weights * (distances[:, : params.k] < np.inf)
        if self.queries.is_empty is not None:
            weights = weights * ~self.queries.is_empty[self.query_indices, None]
        return count_votes(self.tie_groups, weights, [params.k] if k_values is None else k_values)

    def with_votes(self, votes: SparseVotes) -> "Neighborhoods":
        """Return the same neighbours, with other `votes` for their tie groups."""
        return self._replace(tie_groups=self.tie_groups._replace(votes=votes))

    def compute_extrapolation_distances(self, training_range: TrainingRange) -> NDArray[np.float64] | float:
        """Compute each query's distance from `training_range`, in standard deviations.

        The result broadcasts to (queries, targets).
        """
        if not isinstance(self.queries.X_encoded, np.ndarray):
            return 0.0
        distances = training_range.compute_row_distances(self.queries.X_encoded[self.query_indices])
        return 0.0 if distances is None else distances[:, None]

    def compute_new_series_deviations(self) -> NDArray[np.float64] | float:
        """Compute the standard deviation of each query's trend. It is 0 if its series is in the training data."""
        trend = self.transformer.time_trend
        layout = self.transformer.schema.series
        if trend is None or layout is None:
            return 0.0
        return trend.compute_new_series_deviations(self.queries.X_encoded[self.query_indices], layout)

    def add_trend(self, residuals: NDArray, target_slice: slice = slice(None)) -> NDArray[np.float64]:
        """Add the queries' trend, if any, to predicted `residuals` of shape (..., queries, targets).

        If the trend comes from an embedding alone, the sums are clipped to the range of the training targets. A query
        without observed features gets no trend.
        """
        trend = self.queries.trend
        if trend is None:
            return residuals
        predictions = residuals + trend[self.query_indices, target_slice]
        predictions = self.transformer.clip_predictions(predictions, target_slice)
        if self.queries.is_empty is None:
            return predictions
        return np.where(self.queries.is_empty[self.query_indices, None], residuals, predictions)
