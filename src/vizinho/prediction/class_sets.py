"""Conformal prediction sets for classification."""

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.classification import NO_CODES, ClassificationTargets
from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.regions import RegionPredictor
from vizinho.prediction.voting import decide_classes
from vizinho.prediction.weighting import VotingParams

#: The weight of the distance ratio in a nonconformity score. It is small, so that it only breaks ties.
_DISTANCE_RATIO_WEIGHT = 1e-5
#: The largest nonconformity score of a class that has a row among the neighbours of `nonconformity_params`.
MAX_NEARBY_CLASS_SCORE = 1 + _DISTANCE_RATIO_WEIGHT


class ClassSetPredictor(RegionPredictor):
    """Predicts sets of classes, as a boolean mask of shape (queries, classes)."""

    MIN_NEIGHBOR_COUNT = 64

    def __init__(self, targets: ClassificationTargets) -> None:
        self._targets = targets

    def compute_nonconformity(
        self,
        neighborhoods: Neighborhoods,
        params: VotingParams,
        nonconformity_params: VotingParams,
        y_true: NDArray,
    ) -> NDArray[np.float64]:
        scores = self._compute_class_scores(neighborhoods, params, nonconformity_params)
        return np.take_along_axis(scores, y_true[:, None], 1)

    def predict_regions(
        self,
        neighborhoods: Neighborhoods,
        params: VotingParams,
        nonconformity_params: VotingParams,
        thresholds: NDArray,
    ) -> NDArray[np.bool_]:
        return self._compute_class_scores(neighborhoods, params, nonconformity_params) <= thresholds

    def allocate_regions(self, query_count: int) -> NDArray[np.bool_]:
        return np.empty((query_count, self._targets.class_count), bool)

    def _compute_class_scores(
        self, neighborhoods: Neighborhoods, params: VotingParams, nonconformity_params: VotingParams
    ) -> NDArray[np.float64]:
        """Compute each class's nonconformity: 1 minus its share of the neighbours' vote, with ties broken by distance.

        The prior's vote is left out, since it does not change the order of one class's scores.
        """
        totals = neighborhoods.compute_votes(params)
        decisions = decide_classes(
            totals, self._targets.prior_counts, NO_CODES, leave_one_out=False, return_probabilities=True
        )
        ratios = _compute_distance_ratios(neighborhoods, nonconformity_params, self._targets.class_count)
        return 1 - decisions.probabilities + _DISTANCE_RATIO_WEIGHT * ratios


def _compute_distance_ratios(
    neighborhoods: Neighborhoods, nonconformity_params: VotingParams, class_count: int
) -> NDArray[np.float64]:
    """Compute d / (d + e) for each query and class.

    d is the distance to the nearest row of the class, and e to the nearest row of any other class. A class that has no
    row among the neighbours takes the last neighbour's distance, and 1 is added to its ratio so that it ranks last.
    """
    totals = neighborhoods.compute_votes(nonconformity_params)
    distances = neighborhoods.tie_groups.distances
    last_distances = distances[:, -1:]
    entry_queries = totals.get_entry_rows()
    entry_codes = totals.indices[: len(entry_queries)]
    entry_ranks = totals.nearest_ranks[: len(entry_queries)]
    class_distances = np.full((len(distances), class_count), np.inf)
    class_distances[entry_queries, entry_codes] = distances[entry_queries, entry_ranks]
    is_absent = np.isinf(class_distances)

    two_smallest = np.partition(np.hstack([class_distances, last_distances]), 1, axis=1)
    smallest = two_smallest[:, :1]
    second_smallest = two_smallest[:, 1:2]
    class_distances = np.minimum(class_distances, last_distances)
    other_distances = np.where(class_distances > smallest, smallest, second_smallest)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = 1 / (1 + other_distances / class_distances)
    return is_absent + np.nan_to_num(ratios)
