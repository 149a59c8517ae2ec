"""Weighted quantiles of the neighbours' targets."""

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.targets import Targets
from vizinho.prediction.weighting import VotingParams
from vizinho.search.tie_groups import make_row_votes

#: A cumulative probability that is this much below a quantile level still reaches it: the rest is rounding error.
_LEVEL_TOLERANCE = 1e-12


class QuantilePredictor:
    """Predicts the quantiles at `levels` of one regression target.

    `residuals` are the training `targets` minus the model's trend, or the targets themselves if it has none.
    Each distinct residual is treated as a class, so the vote gives the neighbours' weighted distribution.
    """

    def __init__(self, targets: Targets, residuals: Targets, target_index: int, levels: NDArray) -> None:
        self._target_slice = slice(target_index, target_index + 1)
        self._levels = levels
        self._distinct_residuals, codes = np.unique(residuals.encoded[:, target_index], return_inverse=True)
        self._marginal_quantiles = np.quantile(
            targets.encoded[:, target_index], levels, method="inverted_cdf", weights=targets.row_weights
        )
        self.votes = make_row_votes(
            codes[:, None], targets.sample_weights[:, None], len(self._distinct_residuals)
        )

    def predict_quantiles(self, neighborhoods: Neighborhoods, params: VotingParams) -> NDArray[np.float64]:
        """Return an array that broadcasts to (queries, levels). A query without votes gets the marginal quantiles."""
        totals = neighborhoods.compute_votes(params)
        query_count = len(neighborhoods.query_indices)

        # The entries of positive weight, sorted by query and then by residual.
        entry_queries = totals.get_entry_rows()
        order = np.lexsort((totals.indices[: len(entry_queries)], entry_queries))
        order = order[totals.data[order] > 0]
        if len(order) == 0:
            return self._marginal_quantiles
        entry_queries = entry_queries[order]
        entry_codes = totals.indices[order]
        entry_weights = totals.data[order]
        first_entries = np.searchsorted(entry_queries, np.arange(query_count), "left")
        last_entries = np.searchsorted(entry_queries, np.arange(query_count), "right") - 1

        weight_sums = np.bincount(entry_queries, entry_weights, query_count)
        probabilities = entry_weights / weight_sums[entry_queries]
        cumulative = _accumulate_by_query(probabilities, entry_queries, first_entries)

        # The quantile is the first entry whose cumulative probability reaches the level.
        selected_entries = np.empty((query_count, len(self._levels)), np.intp)
        for index, level in enumerate(self._levels):
            if level == 1:
                # With `_LEVEL_TOLERANCE`, the search below would miss a maximum that has a tiny probability.
                selected_entries[:, index] = last_entries
            else:
                counts_below = np.bincount(entry_queries, cumulative < level - _LEVEL_TOLERANCE, query_count)
                selected_entries[:, index] = np.minimum(first_entries + counts_below, last_entries)

        residuals = self._distinct_residuals[entry_codes[selected_entries]]
        quantiles = neighborhoods.add_trend(residuals, self._target_slice)
        return np.where(weight_sums[:, None] > 0, quantiles, self._marginal_quantiles)


def _accumulate_by_query(
    probabilities: NDArray, entry_queries: NDArray, first_entries: NDArray
) -> NDArray[np.float64]:
    """Return the cumulative sums of `probabilities`, restarting at the first entry of each query."""
    # Each query's probabilities add up to 1. Subtracting 1 between queries keeps the running sum small and precise.
    starts_new_query = np.append(False, entry_queries[1:] != entry_queries[:-1])
    running_sums = np.cumsum(probabilities - starts_new_query)
    sums_before = running_sums - probabilities
    return running_sums - sums_before[first_entries[entry_queries]]
