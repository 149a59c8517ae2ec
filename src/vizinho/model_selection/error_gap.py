"""The test of dependence: whether a cheap model's error is higher under a candidate split than under a random one.

The model adds three terms: a linear fit, the mean residual of the nearest rows, and the mean residual of the rows that
are adjacent in the candidate's column. The last term stands in for a learned distance, which finds a relevant column
among many. A split only restricts the rows that enter those means, so one neighbour search serves both splits.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.dataset import Dataset
from vizinho.preprocessing.group_means import compute_group_means
from vizinho.search.index import Index

#: A gap is significant if the squared error rises by this factor, which is 5% more RMSE, and with this t statistic. The
#: selected model exploits a dependence better than this one, so its own gap is usually larger.
_MIN_LOSS_RATIO = 1.1
_MIN_T_STATISTIC = 3.0
#: A loss below this fraction of the target variance is rounding error.
_NEGLIGIBLE_LOSS = 1e-6

_MIN_TEST_ROWS = 6
_MAX_TEST_ROWS = 1_000
#: This many neighbours are found, of which the first that a split allows are averaged.
_SEARCHED_NEIGHBOR_COUNT = 48
_K_VALUES = (1, 4, 16)
#: The numbers of adjacent rows that are averaged, on each side.
_WINDOW_SIZES = (1, 4, 16, 64, 256)

#: A row outside the reference sample may have any z-score, but the search needs finite ones.
_MAX_Z_SCORE = 1e6
#: Nominal features with more categories are not one-hot encoded.
_MAX_ONE_HOT_CATEGORIES = 9
#: The linear term needs this many rows for each coefficient, and is omitted above `_MAX_COEFFICIENTS`.
_MIN_ROWS_PER_COEFFICIENT = 10
_MAX_COEFFICIENTS = 300
#: The ridge penalty for each row. It only keeps collinear features solvable.
_RIDGE_PENALTY = 1e-6

#: Panel data has one series for each *unit*, such as a store. At most this many features are tried as the unit, each
#: with at least `_MIN_ROWS_PER_UNIT` rows per value.
_UNIT_FEATURE_COUNT = 4
_MIN_ROWS_PER_UNIT = 4


class ErrorGap(NamedTuple):
    """The result of the test. Gaps compare by `is_significant`, and then by size."""

    is_significant: bool
    #: The squared error under the candidate split, divided by that under the random split.
    loss_ratio: float


NO_GAP = ErrorGap(is_significant=False, loss_ratio=1.0)


class _Term(NamedTuple):
    """Alternative predictions of the test rows' residuals under each split, each of shape (test rows, targets)."""

    candidate: list[NDArray]
    random: list[NDArray]


class ErrorGapTest:
    """Tests splits of `sample`, whose rows are in hash order, for a model that lacks the `ignored_features`."""

    def __init__(self, sample: Dataset, ignored_features: Collection[int] = ()) -> None:
        self._sample = sample
        self._feature_indices = [
            index for index in range(sample.X_encoded.shape[1]) if index not in ignored_features
        ]
        self._points, self._source_indices = _make_points(sample, self._feature_indices)
        targets = sample.targets.numeric_values
        self._min_loss = _NEGLIGIBLE_LOSS * targets.var(axis=0).sum()
        self._residuals = _compute_linear_residuals(self._points, targets)

    def screen_groups(self, values: NDArray) -> ErrorGap:
        """Approximate `measure_groups` without a neighbour search, to rank many columns."""
        codes = np.unique(values, return_inverse=True)[1]
        test_rows = np.arange(len(codes))[:_MAX_TEST_ROWS]
        term = _average_adjacent_rows(self._residuals, codes, codes, np.zeros_like(codes), test_rows)
        return self._compare_splits(self._residuals[test_rows], [term])

    def measure_groups(self, values: NDArray, feature_indices: Collection[int] = ()) -> ErrorGap:
        """Test the split that holds out rows with equal `values`, which come from the features at `feature_indices`."""
        codes = np.unique(values, return_inverse=True)[1]
        test_rows = np.arange(len(codes))[:_MAX_TEST_ROWS]
        points = self._points[:, ~np.isin(self._source_indices, list(feature_indices))]
        nearest = _average_nearest_rows(self._residuals, points, codes, test_rows)
        if feature_indices:
            # Neighbours tend to share the value of any feature, so holding it out always removes some of them.
            # Both splits remove them here, and only the effect of the group's mean is measured.
            nearest = nearest._replace(random=nearest.candidate)
        adjacent = _average_adjacent_rows(self._residuals, codes, codes, np.zeros_like(codes), test_rows)
        return self._compare_splits(self._residuals[test_rows], [nearest, adjacent])

    def screen_time(self, times: NDArray) -> ErrorGap:
        """Approximate `measure_time` without a neighbour search, to rank many columns. Missing times sort last."""
        is_later = _find_later_half(np.where(np.isnan(times), np.inf, times))
        test_rows = np.flatnonzero(is_later)[:_MAX_TEST_ROWS]
        term = _average_adjacent_rows(
            self._residuals, times, is_later, np.zeros(len(times), np.intp), test_rows
        )
        return self._compare_splits(self._residuals[test_rows], [term], refit=False)

    def measure_time(self, times: NDArray, group_keys: NDArray | None = None) -> ErrorGap:
        """Test the split that predicts the later half of the rows from the earlier half. No time may be missing.

        With `group_keys`, the differences between groups are disregarded, since groups are held out already.
        """
        is_later = _find_later_half(times)
        test_rows = np.flatnonzero(is_later)[:_MAX_TEST_ROWS]
        residuals = self._residuals
        unit_codes = [np.zeros(len(times), np.intp), *self._list_unit_codes()]
        if group_keys is not None:
            group_codes = np.unique(group_keys, return_inverse=True)[1]
            residuals = residuals - compute_group_means(residuals, group_codes)[group_codes]
            unit_codes.append(group_codes)

        # The first entry of `unit_codes` treats the table as a single series.
        adjacent = _Term([], [])
        for codes in unit_codes:
            term = _average_adjacent_rows(residuals, times, is_later, codes, test_rows)
            adjacent.candidate.extend(term.candidate)
            adjacent.random.extend(term.random)
        nearest = _average_nearest_rows(residuals, self._points, is_later, test_rows)
        # All test rows get the same forecast. Refitting its factor would estimate their mean, and so leak it.
        return self._compare_splits(residuals[test_rows], [nearest, adjacent], refit=False)

    def _list_unit_codes(self) -> list[NDArray[np.intp]]:
        """Return the codes of the repeated features that have the most distinct values."""
        X_encoded = self._sample.X_encoded
        all_codes = [
            np.unique(X_encoded[:, index], return_inverse=True)[1] for index in self._feature_indices
        ]
        repeated = [codes for codes in all_codes if 0 < _MIN_ROWS_PER_UNIT * codes.max() < len(codes)]
        # Features with equal counts are kept or dropped together, so that the column order has no effect.
        counts = sorted((codes.max() for codes in repeated), reverse=True)
        max_dropped_count = counts[_UNIT_FEATURE_COUNT] if len(counts) > _UNIT_FEATURE_COUNT else 0
        return [codes for codes in repeated if codes.max() > max_dropped_count]

    def _compare_splits(self, residuals: NDArray, terms: Sequence[_Term], *, refit: bool = True) -> ErrorGap:
        """Compare the losses. Without `refit`, the candidate split uses the coefficients of the random one."""
        is_target_constant = self._min_loss == 0
        if len(residuals) < _MIN_TEST_ROWS or is_target_constant:
            return NO_GAP
        random_terms = [term.random for term in terms]
        candidate_terms = [term.candidate for term in terms]
        coefficients = _fit_terms(residuals, random_terms)
        random_losses = _compute_losses(residuals, random_terms, coefficients) + self._min_loss
        if refit:
            coefficients = _fit_terms(residuals, candidate_terms)
        candidate_losses = _compute_losses(residuals, candidate_terms, coefficients) + self._min_loss
        loss_ratio = float(candidate_losses.sum() / random_losses.sum())
        # Absolute errors have lighter tails than squared ones, which suits a t test.
        random_errors = np.sqrt(random_losses)
        differences = np.sqrt(candidate_losses) - random_errors
        # Without a gap, the differences vary at most as those of two independent random splits do.
        variance = min(differences.var(ddof=1), 2 * random_errors.var(ddof=1))
        standard_error = (variance / len(differences)) ** 0.5
        passes_t_test = differences.mean() > _MIN_T_STATISTIC * standard_error
        return ErrorGap(bool(passes_t_test and loss_ratio > _MIN_LOSS_RATIO), loss_ratio)


def standardize_columns(X: NDArray, reference: NDArray) -> NDArray[np.float64]:
    """Return the z-scores of `X` among the rows of `reference`, with 0 for missing values and constant columns."""
    # Dividing by the largest magnitude first prevents overflow in the variance.
    magnitudes = np.fmax.reduce(np.abs(reference, dtype=np.float64), axis=0, initial=1e-300)
    scaled = reference / magnitudes
    is_observed = ~np.isnan(scaled)
    observed_counts = np.maximum(is_observed.sum(axis=0), 1)
    means = scaled.sum(axis=0, where=is_observed) / observed_counts
    variances = np.square(scaled - means).sum(axis=0, where=is_observed) / observed_counts
    with np.errstate(over="ignore", invalid="ignore"):
        z_scores = X / magnitudes
        z_scores -= means
        z_scores /= np.where(variances > 0, np.sqrt(variances), np.inf)
    z_scores[np.isnan(z_scores)] = 0
    return np.clip(z_scores, -_MAX_Z_SCORE, _MAX_Z_SCORE, out=z_scores)


def _find_later_half(times: NDArray) -> NDArray[np.bool_]:
    """Return a mask of the rows from the median time on. Rows with equal times stay together."""
    is_later = times >= np.quantile(times, 0.5, method="higher")
    return times > times.min() if is_later.all() else is_later


def _make_points(sample: Dataset, feature_indices: list[int]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return z-scores and one-hot columns, and the index of the feature that each column comes from."""
    is_nominal = sample.schema.nominal_mask
    source_indices = [index for index in feature_indices if not is_nominal[index]]
    X_numeric = sample.X_encoded[:, source_indices]
    blocks = [standardize_columns(X_numeric, X_numeric)]
    for index in feature_indices:
        if not is_nominal[index]:
            continue
        categories, codes = np.unique(sample.X_encoded[:, index], return_inverse=True)
        if len(categories) <= _MAX_ONE_HOT_CATEGORIES:
            indicators = np.eye(len(categories))[codes]
            blocks.append(indicators - indicators.mean(axis=0))
            source_indices += [index] * len(categories)
    return np.hstack(blocks), np.array(source_indices, np.intp)


def _compute_linear_residuals(points: NDArray, targets: NDArray) -> NDArray[np.float64]:
    """Return the residuals of a least-squares fit on the centred `points`."""
    residuals = targets - targets.mean(axis=0)
    row_count, column_count = points.shape
    if column_count > min(_MAX_COEFFICIENTS, row_count / _MIN_ROWS_PER_COEFFICIENT):
        return residuals
    gram = points.T @ points + _RIDGE_PENALTY * row_count * np.eye(column_count)
    return residuals - points @ np.linalg.solve(gram, points.T @ residuals)


def _average_nearest_rows(residuals: NDArray, points: NDArray, keys: NDArray, test_rows: NDArray) -> _Term:
    """Average the residuals of each test row's nearest rows that have another key.

    The random split permutes `keys`, so it holds out sets of the same sizes.
    """
    if not points.shape[1] or not len(test_rows):
        no_prediction = np.zeros_like(residuals[test_rows])
        return _Term([no_prediction], [no_prediction])
    neighbor_count = min(_SEARCHED_NEIGHBOR_COUNT + 1, len(points))
    _, neighbors = Index(points, n_jobs=1).query(points[test_rows], neighbor_count)
    neighbor_residuals = residuals[neighbors]

    def average_allowed(split_keys: NDArray) -> list[NDArray]:
        is_allowed = split_keys[neighbors] != split_keys[test_rows, None]
        ranks = np.cumsum(is_allowed, axis=1)
        means = []
        for k in _K_VALUES:
            weights = (is_allowed & (ranks <= k)) / np.clip(ranks[:, -1:], 1, k)
            means.append(np.einsum("ij,ijk->ik", weights, neighbor_residuals))
        return means

    return _Term(average_allowed(keys), average_allowed(np.random.default_rng(0).permutation(keys)))


def _average_adjacent_rows(
    residuals: NDArray, values: NDArray, keys: NDArray, unit_codes: NDArray, test_rows: NDArray
) -> _Term:
    """Average the residuals of the rows of each test row's unit that are next to it in the order of `values`.

    The candidate split skips the rows with the same key. `keys` are integers that never decrease with `values`.
    """
    order = np.lexsort((values, unit_codes))
    positions = np.argsort(order)[test_rows]
    sums = np.zeros((len(order) + 1, residuals.shape[1]))
    np.cumsum(residuals[order], axis=0, out=sums[1:])

    def find_runs(codes: NDArray) -> tuple[NDArray, NDArray]:
        """Return the range of sorted positions that have each test row's code."""
        counts = np.bincount(codes)
        stops = np.cumsum(counts)[codes[test_rows]]
        return stops - counts[codes[test_rows]], stops

    def average_around(starts: NDArray, stops: NDArray, lower: NDArray, upper: NDArray) -> NDArray:
        """Average the positions from `lower` to `upper`, except those from `starts` to `stops`."""
        totals = sums[starts] - sums[lower] + sums[upper] - sums[stops]
        return totals / np.maximum(starts - lower + upper - stops, 1)[:, None]

    unit_starts, unit_stops = find_runs(unit_codes)
    key_starts, key_stops = find_runs(unit_codes * (int(keys.max()) + 1) + keys)
    # The mean of the other rows with the same key is available only to the random split.
    key_means = average_around(positions, positions + 1, key_starts, key_stops)
    term = _Term([np.zeros_like(key_means)], [key_means])
    for means, starts, stops in (
        (term.candidate, key_starts, key_stops),
        (term.random, positions, positions + 1),
    ):
        for size in _WINDOW_SIZES:
            lower = np.maximum(unit_starts, starts - size)
            upper = np.minimum(unit_stops, stops + size)
            means.append(average_around(starts, stops, lower, upper))
    return term


def _fit_terms(residuals: NDArray, terms: Sequence[list[NDArray]]) -> list[NDArray[np.float64]]:
    """Return coefficients from forward stagewise regression: each term uses one prediction, times 0 to 1."""
    all_coefficients = []
    for predictions in terms:
        stacked = np.reshape(predictions, (len(predictions), residuals.size))
        products = stacked @ residuals.ravel()
        squared_norms = np.square(stacked).sum(axis=1)
        factors = np.clip(products / np.where(squared_norms > 0, squared_norms, 1), 0, 1)
        loss_reductions = factors * (2 * products - factors * squared_norms)
        coefficients = np.zeros(len(predictions))
        coefficients[loss_reductions.argmax()] = factors[loss_reductions.argmax()]
        all_coefficients.append(coefficients)
        residuals = residuals - np.tensordot(coefficients, predictions, 1)
    return all_coefficients


def _compute_losses(
    residuals: NDArray, terms: Sequence[list[NDArray]], all_coefficients: Sequence[NDArray]
) -> NDArray[np.float64]:
    """Return each row's squared error."""
    for predictions, coefficients in zip(terms, all_coefficients, strict=True):
        residuals = residuals - np.tensordot(coefficients, predictions, 1)
    return np.square(residuals).sum(axis=1)
