"""Select the two features to plot when the user names none."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.dataset import Dataset
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.targets import Targets
from vizinho.preprocessing.encoders.base import ColumnEncoder
from vizinho.preprocessing.transformer import FeatureTransformer

#: A feature with more categories does not make a readable axis.
MAX_AXIS_CATEGORIES = 20
#: The number of training rows on which the features are scored.
SAMPLE_SIZE = 2000
#: The number of best single features that are scored in pairs.
MAX_PAIRED_FEATURES = 12
#: Predictions hardly change along a feature with less than this fraction of the second highest weight.
MIN_RELATIVE_WEIGHT = 0.1
#: A feature with categories, or with at most this many values, is coarse: it divides the plot into stripes.
MAX_COARSE_VALUES = 7
#: The score of a pair with n coarse features is multiplied by this to the power of n².
COARSE_PENALTY = 0.7
#: Numeric features are binned so that each cell of a pair of them has about this many rows.
ROWS_PER_CELL = 12
MIN_BINS = 2
MAX_BINS = 10


def select_plot_features(predictor: Predictor) -> list[int]:
    """Return the indices of the two features that together explain most of the target's variance.

    Continuous features are preferred. If the model has only one usable feature, the list has one element.
    """
    row_indices = Dataset.from_predictor(predictor).sample_indices(SAMPLE_SIZE)
    X_encoded = predictor.neighbors.X_encoded[row_indices]
    targets = predictor.targets.take(row_indices)
    features = predictor.transformer.schema.features
    row_count = len(row_indices)

    candidates = _find_plottable_features(predictor.transformer)
    bin_count = max(MIN_BINS, min(MAX_BINS, round((row_count / ROWS_PER_CELL) ** 0.5)))
    bins = {index: _assign_bins(features[index], X_encoded[:, index], bin_count) for index in candidates}
    coarse_indices = {index for index in candidates if _is_coarse(features[index], X_encoded[:, index])}
    baseline_score = _score_partition(np.zeros(row_count, np.intp), targets)

    def score_features(indices: tuple[int, ...]) -> float:
        """Score one feature, or a pair, by the reduction in squared error from partitioning by their bins."""
        cell_keys = bins[indices[0]] * row_count + bins[indices[-1]]
        gain = _score_partition(cell_keys, targets) - baseline_score
        return gain * COARSE_PENALTY ** (len(coarse_indices.intersection(indices)) ** 2)

    ranked = sorted(candidates, key=lambda index: -score_features((index,)))
    top_candidates = sorted(ranked[:MAX_PAIRED_FEATURES])
    best_pair = max(combinations(top_candidates, min(2, len(top_candidates))), key=score_features)
    # A coarse feature comes last, because the vertical axis has more space for the names of categories.
    return sorted(best_pair, key=lambda index: index in coarse_indices)


def _find_plottable_features(transformer: FeatureTransformer) -> list[int]:
    """Return the features that have weight, vary and fit on an axis. A filter that would leave none is skipped."""
    second_highest_weight = np.sort(transformer.weights)[-2:][0]
    weighted = np.flatnonzero(transformer.weights > MIN_RELATIVE_WEIGHT * second_highest_weight).tolist()
    statistics = transformer.statistics
    varying = [index for index in weighted if statistics.minimums[index] < statistics.maximums[index]]
    varying = varying or weighted
    features = transformer.schema.features
    readable = [index for index in varying if len(features[index].categories) <= MAX_AXIS_CATEGORIES]
    return readable or varying


def _is_coarse(feature: ColumnEncoder, encoded: NDArray) -> bool:
    return bool(feature.categories) or len(np.unique(encoded)) <= MAX_COARSE_VALUES


def _assign_bins(feature: ColumnEncoder, encoded: NDArray, bin_count: int) -> NDArray[np.intp]:
    """Return each row's category, or its quantile bin, as consecutive indices."""
    if not feature.is_nominal and not np.isnan(encoded).all():
        edges = np.nanquantile(encoded, np.arange(1, bin_count) / bin_count)
        encoded = np.searchsorted(edges, encoded)
    return np.unique(encoded, return_inverse=True)[1]


def _score_partition(cell_keys: NDArray, targets: Targets) -> float:
    """Score the prediction of each row by the mean, or the class frequencies, of the rows with the same key.

    The score is the negative squared error, up to a constant and a positive factor.
    """
    cell_indices = np.unique(cell_keys, return_inverse=True)[1]
    cell_sizes = np.bincount(cell_indices)
    if targets.strata is not None:
        pair_keys, pair_counts = np.unique(
            cell_indices * targets.class_count + targets.strata, return_counts=True
        )
        return float((pair_counts**2 / cell_sizes[pair_keys // targets.class_count]).sum())
    centered = targets.encoded[:, 0] - targets.encoded[:, 0].mean()
    normalized = centered / (np.abs(centered).max() or 1)  # The squares must not overflow.
    return float((np.bincount(cell_indices, normalized) ** 2 / cell_sizes).sum())
