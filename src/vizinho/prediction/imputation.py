"""Imputation of each missing value by the vote of its donors: the nearest rows in which that feature is observed.

One search of all training rows serves every feature, and finds the donors of most values. Only the remaining values
need a search among the donors of their own feature.
"""

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.threads import make_slices, run_tasks
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.metadata import FitParams
from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.regression import RegressionTargets
from vizinho.prediction.targets import Targets
from vizinho.prediction.weighting import VotingParams
from vizinho.preprocessing.neighbor_index import NeighborIndex
from vizinho.preprocessing.params import DistanceParams
from vizinho.search.distance import compute_tie_keys
from vizinho.search.refine import SearchResult
from vizinho.search.tie_groups import NO_EXCLUSIONS, PointVotes, iter_tie_groups

#: The shared search runs once for each factor, and finds that many times the required number of neighbours.
_SEARCH_DEPTH_FACTORS = (3, 24)
#: The limit on queries times neighbours in one batch, which bounds the memory.
_MAX_BATCH_NEIGHBORS = 1 << 21


def impute_missing(
    neighbors: NeighborIndex, X_encoded: NDArray, params: VotingParams, thread_count: int
) -> NDArray[np.float64]:
    """Return `X_encoded` with its missing values filled. A feature that no training row has stays missing."""
    X_filled = X_encoded.astype(np.float64)
    donor_counts = neighbors.transformer.statistics.observed_counts
    required_counts = np.minimum(donor_counts, params.required_neighbor_count)

    for factor in _SEARCH_DEPTH_FACTORS:
        depth = min(factor * params.required_neighbor_count + 1, len(neighbors))
        # Skip the features for which `depth` neighbours are expected to include too few donors.
        is_eligible = (donor_counts > 0) & (donor_counts * depth >= required_counts * len(neighbors))
        is_pending = np.isnan(X_filled) & is_eligible
        pending_rows = np.flatnonzero(is_pending.any(axis=1))
        for batch in make_slices(len(pending_rows), max(1, _MAX_BATCH_NEIGHBORS // depth)):
            rows = pending_rows[batch]
            imputed = _impute_from_shared_search(
                neighbors, X_encoded[rows], is_pending[rows], params, depth, thread_count
            )
            X_filled[rows] = np.where(is_pending[rows], imputed, X_filled[rows])

    is_pending = np.isnan(X_filled) & (donor_counts > 0)
    for feature_index in np.flatnonzero(is_pending.any(axis=0)).tolist():
        rows = np.flatnonzero(is_pending[:, feature_index])
        X_filled[rows, feature_index] = _impute_from_donor_search(
            neighbors, X_encoded[rows], feature_index, params, thread_count
        )
    return X_filled


def _make_donor_targets(neighbors: NeighborIndex, feature_index: int, donor_indices: NDArray) -> Targets:
    """Return the donors' values of a feature as targets: classes if it has categories, and otherwise numbers."""
    feature = neighbors.transformer.schema.features[feature_index]
    values = neighbors.X_encoded[donor_indices, feature_index]
    if feature.has_categories:
        return ClassificationTargets(np.arange(len(feature.categories)), values.astype(np.intp))
    return RegressionTargets(values[:, None].astype(np.float64), is_1d=True)


def _impute_from_shared_search(
    neighbors: NeighborIndex,
    X_encoded: NDArray,
    is_pending: NDArray,
    params: VotingParams,
    depth: int,
    thread_count: int,
) -> NDArray[np.float64]:
    """Impute the pending values whose voting donors, ties included, are all among the `depth` nearest rows.

    The result has the shape of `X_encoded`, and is NaN everywhere else.
    """
    queries = neighbors.transformer.transform(X_encoded, thread_count)
    distances, indices = neighbors.kneighbors(queries, depth, thread_count)
    imputed = np.full(X_encoded.shape, np.nan)

    def impute_feature(feature_index: int) -> None:
        query_indices = np.flatnonzero(is_pending[:, feature_index])
        is_donor = ~np.isnan(neighbors.X_encoded[:, feature_index])
        donor_count = int(is_donor.sum())
        required_count = min(params.required_neighbor_count, donor_count)
        donors = _select_donors(distances[query_indices], indices[query_indices], is_donor)

        is_complete = donors.counts >= required_count
        if depth < len(neighbors):
            # If the last required donor ties with the last neighbour found, more tied donors may lie beyond it.
            last_donor_keys = compute_tie_keys(donors.distances[:, required_count - 1])
            is_complete &= last_donor_keys < compute_tie_keys(distances[query_indices, -1])
        complete_positions = np.flatnonzero(is_complete)
        if len(complete_positions) == 0:
            return

        targets = _make_donor_targets(neighbors, feature_index, np.flatnonzero(is_donor))
        votes = PointVotes.from_row_votes(targets.make_votes())
        donor_params = params._replace(k=min(params.k, donor_count))
        batches = iter_tie_groups(donors.take(complete_positions), votes, required_count, NO_EXCLUSIONS)
        for batch, tie_groups in batches:
            batch_indices = query_indices[complete_positions[batch]]
            neighborhoods = Neighborhoods(queries, batch_indices, tie_groups, neighbors.transformer)
            imputed[batch_indices, feature_index] = targets.predict_encoded(
                neighborhoods, donor_params
            ).ravel()

    run_tasks(impute_feature, np.flatnonzero(is_pending.any(axis=0)).tolist(), thread_count)
    return imputed


def _select_donors(distances: NDArray, indices: NDArray, is_donor: NDArray) -> SearchResult:
    """Move the donors among each query's neighbours to the front, and renumber them as indices among all donors."""
    is_donor_neighbor = is_donor[indices]
    order = np.argsort(~is_donor_neighbor, axis=1, kind="stable")
    donor_indices_by_row = np.cumsum(is_donor, dtype=np.int32) - 1
    return SearchResult(
        np.take_along_axis(distances, order, 1),
        donor_indices_by_row[np.take_along_axis(indices, order, 1)],
        is_donor_neighbor.sum(axis=1, dtype=np.int32),
    )


def _impute_from_donor_search(
    neighbors: NeighborIndex, X_encoded: NDArray, feature_index: int, params: VotingParams, thread_count: int
) -> NDArray:
    """Predict one feature for each row of `X_encoded`, from a new index of that feature's donors."""
    transformer = neighbors.transformer
    donor_indices = np.flatnonzero(~np.isnan(neighbors.X_encoded[:, feature_index]))
    X_donors = neighbors.X_encoded[donor_indices]
    donor_index = NeighborIndex.build(transformer, X_donors, thread_count, neighbors.local_searcher.device)
    targets = _make_donor_targets(neighbors, feature_index, donor_indices)
    k = min(params.k, len(donor_indices))
    predictor = Predictor(donor_index, targets, params._replace(k=k), FitParams(DistanceParams(), k))
    return predictor.predict_encoded(transformer.transform(X_encoded, thread_count), thread_count).ravel()
