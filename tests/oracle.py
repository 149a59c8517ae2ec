"""Slow and simple reference implementations, which share no code with the package."""

import numpy as np

#: Differences are computed for a batch of queries with about this many values, so that they stay in the CPU cache.
BATCH_VALUE_COUNT = 100_000


def round_distances(distances):
    """Round to 32 significant bits, the precision at which distances tie."""
    mantissa, exponent = np.frexp(distances)
    return np.ldexp(np.round(mantissa * 2.0**32), exponent - 32)


def compute_norms(magnitudes, power):
    """Return the `power`-norm of non-negative values along the last axis, without overflow or underflow."""
    maxima = magnitudes.max(axis=-1)
    if power == np.inf:
        return maxima
    scale = np.ldexp(1.0, np.frexp(maxima)[1])  # Division by a power of two is exact.
    return scale * ((magnitudes / scale[..., None]) ** power).sum(axis=-1) ** (1 / power)


def compute_cosine_distances(queries, points):
    """Return the matrix of cosine distances. A zero row is at distance 1 from every row."""
    query_norms = compute_norms(np.abs(queries), 2)[:, None]
    point_norms = compute_norms(np.abs(points), 2)[:, None]
    unit_queries = queries / np.where(query_norms == 0, 1, query_norms)
    unit_points = points / np.where(point_norms == 0, 1, point_norms)
    distances = ((unit_queries[:, None] - unit_points) ** 2).sum(axis=-1) / 2
    distances[distances < 1e-24] = 0
    distances[(query_norms == 0) | (point_norms.T == 0)] = 1
    return distances


def compute_distances(queries, points, metric="euclidean", p=None):
    """Return the distance matrix, of shape (query_count, row_count)."""
    queries = np.asarray(queries, float)
    points = np.asarray(points, float)
    if metric == "cosine":
        return compute_cosine_distances(queries, points)
    power = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf, "minkowski": p}[metric]
    matrix = np.empty((len(queries), len(points)))
    batch_size = max(1, BATCH_VALUE_COUNT // max(1, points.size))
    for start in range(0, len(queries), batch_size):
        batch = slice(start, start + batch_size)
        matrix[batch] = compute_norms(np.abs(queries[batch, None] - points), power)
    return matrix


def find_nearest(matrix, k, exclude_self=False):
    """Return the distances and indices of the `k` smallest entries in each row of the distance `matrix`.

    Tied entries are ordered by index, and all get their smallest distance. `exclude_self` ignores the diagonal.
    """
    if exclude_self:
        matrix = matrix.astype(float)
        np.fill_diagonal(matrix, np.nan)
    indices = np.argsort(round_distances(matrix), axis=1, kind="stable")[:, :k]
    distances = np.sort(matrix, axis=1)[:, :k]
    for query_distances in distances:
        rounded = round_distances(query_distances)
        first_tied_ranks = np.searchsorted(rounded, rounded)
        query_distances[:] = query_distances[first_tied_ranks]
    return distances, indices


def compute_table_distances(queries, rows, nominal=(), power=2, scale="standard", weights=None):
    """Return scaled Minkowski distances between rows with NaN for missing values.

    The columns in `nominal` hold category codes. A missing numeric value is replaced by the column's mean, and adds
    an indicator column.
    """
    differences = []
    for column in range(rows.shape[1]):
        row_values = rows[:, column]
        query_values = queries[:, column, None]
        row_is_missing = np.isnan(row_values)
        query_is_missing = np.isnan(query_values)
        weight = 1 if weights is None else weights[column]
        if column in nominal:
            is_mismatch = (row_values != query_values) & ~(row_is_missing & query_is_missing)
            differences.append(is_mismatch * (2 * weight) ** (1 / power))
            continue

        observed = row_values[~row_is_missing]
        std = observed.std(ddof=1) if np.ptp(observed) else 0.0
        interquartile_range = np.ptp(np.quantile(observed, [0.25, 0.75]))
        if interquartile_range == 0:
            interquartile_range = std
        divisor = {"standard": std, "range": np.ptp(observed), "robust": interquartile_range, None: 1}[scale]
        if divisor == 0:  # A constant column does not contribute.
            divisor = np.inf
        imputed_rows = np.where(row_is_missing, observed.mean(), row_values)
        imputed_queries = np.where(query_is_missing, observed.mean(), query_values)
        differences.append(np.abs(imputed_rows - imputed_queries) / divisor * weight ** (1 / power))
        differences.append((row_is_missing != query_is_missing) * std / divisor * weight ** (1 / power))
    return compute_norms(np.stack(differences, axis=-1), power)


def compute_rank_weights(sorted_distances, k, weighting, feature_count):
    """Return the weights of the first `k` ranks of one query."""
    nearest = sorted_distances[:k]
    if weighting == "distance":
        return (nearest == 0).astype(float) if nearest[0] == 0 else 1 / nearest

    bandwidth = sorted_distances[min(k, len(sorted_distances) - 1)]
    ratios = np.clip(nearest / bandwidth, 1e-6, 1 - 1e-6) if bandwidth else np.zeros(k)
    ranks = np.arange(1, k + 1)
    exponent = 1 + 2 / feature_count
    rank_increments = ranks**exponent - (ranks - 1) ** exponent
    return {
        "uniform": np.ones(k),
        "triangular": 1 - ratios,
        "biweight": (1 - ratios**2) ** 2,
        "rank": k + 1.0 - ranks,
        "optimal": 1 + feature_count / 2 - feature_count / (2 * k ** (2 / feature_count)) * rank_increments,
    }[weighting]


def compute_vote_shares(distances, k, weighting, feature_count):
    """Return each row's fraction of one query's vote. NaN in `distances` marks an excluded row."""
    rounded = round_distances(distances)
    sorted_distances = np.sort(distances[~np.isnan(distances)])
    rank_weights = compute_rank_weights(sorted_distances, k, weighting, feature_count)
    shares = np.zeros(len(distances))
    for distance, weight in zip(sorted_distances[:k], rank_weights, strict=True):
        is_tied = rounded == round_distances(distance)
        shares[is_tied] += weight / is_tied.sum()
    return shares / shares.sum()


def predict_class(distances, shares, labels):
    """Return the class with the most votes. Break ties by the nearest row, then by class size, then by label."""
    classes = np.unique(labels[shares > 0])
    class_shares = np.array([shares[labels == label].sum() for label in classes])
    tied_classes = classes[np.isclose(class_shares, class_shares.max(), rtol=1e-12, atol=0)]

    def get_tie_break_key(label):
        class_distances = distances[(labels == label) & ~np.isnan(distances)]
        return round_distances(class_distances).min(), -len(class_distances), label

    return min(tied_classes, key=get_tie_break_key)


def compute_nan_euclidean_distances(queries, rows, nominal=(), units=1):
    """Return nan_euclidean distances after dividing the columns by `units`, with `nominal` columns as if one-hot.

    The distance is infinite if no column is observed in both rows.
    """
    squares = ((queries[:, None] - rows) / units) ** 2
    squares[..., nominal] = 2 * np.sign(squares[..., nominal])
    observed_fractions = (~np.isnan(squares)).mean(axis=-1)
    has_overlap = observed_fractions > 0
    distances = np.full(observed_fractions.shape, np.inf)
    distances[has_overlap] = np.sqrt(
        np.nansum(squares, axis=-1)[has_overlap] / observed_fractions[has_overlap]
    )
    return distances


def compute_outlier_factors(matrix, k):
    """Return each row's local outlier factor, from the square distance `matrix`.

    For a row with at least `k` duplicates, the distance to the nearest different row replaces the k-distance. If
    only `c <= k` rows are at that distance, it is multiplied by `c / (k + 1)`, down to the median k-distance.
    """
    distances_to_others = matrix + np.diag(np.full(len(matrix), np.nan))
    shares = np.array([compute_vote_shares(distances, k, "uniform", 1) for distances in distances_to_others])
    k_distances = np.sort(distances_to_others)[:, k - 1]
    min_positive_distances = np.where(matrix > 0, matrix, np.inf).min(axis=1)
    nearest_counts = np.isclose(matrix, min_positive_distances[:, None], rtol=1e-10, atol=0).sum(axis=1)
    reduced_distances = np.maximum(min_positive_distances * nearest_counts / (k + 1), np.median(k_distances))
    k_distances = np.where(
        k_distances > 0, k_distances, np.minimum(min_positive_distances, reduced_distances)
    )
    mean_reachability = (shares * np.maximum(matrix, k_distances)).sum(axis=1)
    return mean_reachability * (shares @ (1 / mean_reachability))
