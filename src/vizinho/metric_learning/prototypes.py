"""Prototype selection for `condense`: a few training rows that predict about as well as all of them.

For classification, the selection is greedy. It starts with one prototype for each class, and each round adds the rows
that most reduce the total loss. A row's loss rises smoothly from 0 to 1 as the nearest prototype of its own class gets
farther away than the nearest prototype of any other class.
"""

from numbers import Integral, Real

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.predictor import Predictor
from vizinho.search.distance import TIE_IGNORED_BITS, compute_tie_keys
from vizinho.search.engine import Engine
from vizinho.search.searcher import Queries

#: A larger k indicates label noise, and then misclassified rows are excluded (Wilson's editing). Up to this k they
#: are kept, as the hard cases near a class boundary.
_MAX_UNEDITED_K = 8
#: A candidate's gain is summed over the rows that have it among this many nearest neighbours.
_GAIN_NEIGHBOR_COUNT = 24
#: A round adds a candidate only if its gain beats that of this many nearest neighbours.
_SUPPRESSION_NEIGHBOR_COUNT = 8
#: After a round, each row updates its distances from this many nearest of the new prototypes.
_UPDATE_NEIGHBOR_COUNT = 4
#: A round increases the number of prototypes by at most this fraction, plus one.
_GROWTH_RATE = 0.12
#: The candidates are a sample of max(_MIN_CANDIDATE_COUNT, _CANDIDATES_PER_PROTOTYPE * row_budget) rows.
_MIN_CANDIDATE_COUNT = 100_000
_CANDIDATES_PER_PROTOTYPE = 4
#: A fractional budget is rounded to this many decimals before its floor is taken, so that 0.29 * 100 gives 29.
_BUDGET_DECIMALS = 6


def resolve_row_budget(size: object, predictor: Predictor) -> int:
    """Validate the `size` parameter of `condense`, a number or a fraction of rows, and return the number of rows."""
    if isinstance(size, Integral) and not isinstance(size, bool) and int(size) >= 1:
        row_budget = int(size)
    elif isinstance(size, Real) and 0 < float(size) < 1:
        row_budget = int(max(1, round(float(size) * len(predictor), _BUDGET_DECIMALS)))
    else:
        raise ValueError(
            Message(
                "{@size} must be a number of rows, or a fraction of them between 0 and 1, not {value!r}.",
                value=size,
            )
        )
    if len(predictor) < 2:
        raise ValueError(Message("Condensing needs at least 2 training rows, but the model has 1."))
    class_count = predictor.targets.class_count
    if row_budget < class_count:
        raise ValueError(
            Message(
                "{@size=} allows {row_budget:,} rows, but each of the {class_count:,} classes needs one.",
                size=size,
                row_budget=row_budget,
                class_count=class_count,
            )
        )
    return row_budget


def select_condensed_rows(
    predictor: Predictor, dataset: Dataset, row_budget: int, thread_count: int
) -> NDArray[np.intp]:
    """Return the sorted indices of at most `row_budget` rows of `dataset`, the training rows of `predictor`."""
    # Regression averages out the noise, which needs an unbiased sample of the rows.
    if dataset.targets.task == "regression" or row_budget >= len(dataset):
        return np.sort(dataset.sample_indices(row_budget))

    candidate_indices, initial_indices = _select_candidates(predictor, dataset, row_budget, thread_count)
    if len(candidate_indices) <= row_budget:
        return np.sort(candidate_indices)

    selector = _GreedySelector(predictor, dataset, candidate_indices, thread_count)
    new_positions = np.flatnonzero(np.isin(candidate_indices, initial_indices))
    while len(new_positions):
        selector.add_prototypes(new_positions)
        prototype_count = int(np.count_nonzero(selector.is_prototype))
        max_new_count = min(row_budget - prototype_count, 1 + int(_GROWTH_RATE * prototype_count))
        new_positions = selector.find_best_candidates(max_new_count)
    return np.sort(candidate_indices[selector.is_prototype])


def _select_candidates(
    predictor: Predictor, dataset: Dataset, row_budget: int, thread_count: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the rows that may become prototypes, and among them the initial prototype of each class.

    The candidates are in hash order, so ties that are broken by position do not depend on the order of the table.
    """
    codes = dataset.targets.encoded
    sample_indices = dataset.sample_indices(max(_MIN_CANDIDATE_COUNT, _CANDIDATES_PER_PROTOTYPE * row_budget))
    is_candidate = np.zeros(len(dataset), bool)
    k = predictor.voting_params.k
    if k <= _MAX_UNEDITED_K:
        is_candidate[sample_indices] = True
    else:
        queries = predictor.neighbors.make_leave_one_out_queries(sample_indices)
        predicted_codes = predictor.with_k(min(k, len(predictor) - 1)).predict_encoded(queries, thread_count)
        is_candidate[sample_indices] = predicted_codes == codes[sample_indices]

    # A class starts from its first candidate, or from its first row if it has none.
    order = dataset.hash_order
    candidates_first = order[np.argsort(~is_candidate[order], kind="stable")]
    _, first_positions = np.unique(codes[candidates_first], return_index=True)
    initial_indices = candidates_first[first_positions]
    is_candidate[initial_indices] = True
    return order[is_candidate[order]], initial_indices


class _GreedySelector:
    """The state of the greedy selection. A position is an index into `candidate_indices`."""

    def __init__(
        self, predictor: Predictor, dataset: Dataset, candidate_indices: NDArray, thread_count: int
    ) -> None:
        candidate_count = len(candidate_indices)
        self.is_prototype = np.zeros(candidate_count, bool)
        self._thread_count = thread_count
        self._metric = predictor.transformer.metric
        self._points = predictor.neighbors.make_leave_one_out_queries(candidate_indices).points
        self._codes = dataset.targets.encoded[candidate_indices]
        self._loss_weights = dataset.targets.vote_weights[candidate_indices, None]
        # The distance from each candidate to the nearest prototype of its own class, and of any other class.
        self._same_class_distances = np.full((candidate_count, 1), np.inf)
        self._other_class_distances = np.full((candidate_count, 1), np.inf)

        engine = Engine(
            self._points, self._metric, thread_count, device=predictor.neighbors.local_searcher.device
        )
        queries = Queries(self._points, excluded_indices=np.arange(candidate_count))
        neighbor_count = min(_GAIN_NEIGHBOR_COUNT, candidate_count - 1)
        distances, self._neighbor_positions = engine.find_nearest(queries, neighbor_count, thread_count)
        self._neighbor_distances = _round_distances(distances)
        self._neighbor_has_same_class = self._codes[self._neighbor_positions] == self._codes[:, None]

    def add_prototypes(self, positions: NDArray) -> None:
        """Make the candidates at `positions` prototypes, and update each candidate's distances to the prototypes."""
        self.is_prototype[positions] = True
        engine = Engine(self._points[positions], self._metric, self._thread_count)
        neighbor_count = min(_UPDATE_NEIGHBOR_COUNT, len(positions))
        distances, indices = engine.find_nearest(Queries(self._points), neighbor_count, self._thread_count)
        distances = _round_distances(distances)
        nearest_positions = positions[indices]
        is_self = nearest_positions == np.arange(len(self._codes))[:, None]
        distances[is_self] = np.inf  # A prototype gets no credit for classifying itself.

        has_same_class = self._codes[nearest_positions] == self._codes[:, None]
        same_class_distances = np.where(has_same_class, distances, np.inf).min(axis=1, keepdims=True)
        other_class_distances = np.where(has_same_class, np.inf, distances).min(axis=1, keepdims=True)
        self._same_class_distances = np.minimum(self._same_class_distances, same_class_distances)
        self._other_class_distances = np.minimum(self._other_class_distances, other_class_distances)

    def find_best_candidates(self, max_count: int) -> NDArray[np.intp]:
        """Return the sorted positions of at most `max_count` candidates with the largest positive gains."""
        gains = self._compute_gains()
        order = np.argsort(-gains, kind="stable")
        ranks = np.argsort(order)
        # Nearby candidates are credited with the same gain, so only a local maximum is eligible.
        best_neighbor_ranks = ranks[self._neighbor_positions[:, :_SUPPRESSION_NEIGHBOR_COUNT]].min(axis=1)
        is_eligible = (gains > 0) & (ranks < best_neighbor_ranks)
        return np.sort(order[is_eligible[order]][:max_count])

    def _compute_gains(self) -> NDArray[np.float64]:
        """Compute how much the total loss would fall if each candidate alone became a prototype."""
        same_class = self._same_class_distances
        other_class = self._other_class_distances
        has_same_class = self._neighbor_has_same_class
        # Entry (i, j) is the loss of candidate i if its j-th neighbour becomes a prototype.
        new_losses = _compute_margin_loss(
            np.where(has_same_class, np.minimum(same_class, self._neighbor_distances), same_class),
            np.where(has_same_class, other_class, np.minimum(other_class, self._neighbor_distances)),
        )
        reductions = (_compute_margin_loss(same_class, other_class) - new_losses) * self._loss_weights
        gains = np.bincount(self._neighbor_positions.ravel(), reductions.ravel(), len(self._codes))
        return np.where(self.is_prototype, 0.0, gains)


def _round_distances(distances: NDArray) -> NDArray[np.float64]:
    """Clear the last bits of each distance, which depend on the order of the features."""
    return (compute_tie_keys(distances) << TIE_IGNORED_BITS).view(np.float64)


def _compute_margin_loss(
    same_class_distances: NDArray, other_class_distances: NDArray
) -> NDArray[np.float64]:
    """Compute 1 / (1 + (other / same)^8). An undefined ratio gives 1/2."""
    with np.errstate(all="ignore"):
        # Unlike `np.power`, repeated squaring has the same result on every CPU.
        odds = np.square(np.square(np.square(other_class_distances / same_class_distances)))
    return 1 / (1 + np.nan_to_num(odds, nan=1.0))
