"""Verification of a library's neighbors against float64 brute-force distances."""

import numpy as np

_CHECKED_QUERY_COUNT = 40
#: A point whose distance is within this relative tolerance of the k-th distance is also a correct neighbor.
_TIE_TOLERANCE = 1e-9


class AgreementScorer:
    """Scores search results for a `SearchProblem` on an evenly spaced sample of its queries."""

    def __init__(self, problem):
        self.problem = problem
        self.query_indices = np.linspace(0, len(problem.query_points) - 1, _CHECKED_QUERY_COUNT).astype(int)
        compute_distances = _make_distance_function(problem)
        self.correct_neighbors = []
        for query_index in self.query_indices:
            distances = compute_distances(problem.query_points[query_index].astype(np.float64))
            if problem.queries is None:
                distances[query_index] = np.inf
            max_distance = problem.radius or np.partition(distances, problem.k - 1)[problem.k - 1]
            self.correct_neighbors.append(np.flatnonzero(distances <= max_distance * (1 + _TIE_TOLERANCE)))

    def score(self, neighbor_indices):
        """Return the smaller of the recall and the precision of `neighbor_indices`, which has a row for each query."""
        correct_count = 0
        returned_count = 0
        expected_count = 0
        for query_index, correct in zip(self.query_indices, self.correct_neighbors, strict=True):
            returned = np.fromiter(neighbor_indices[query_index], int)
            correct_count += len(np.intersect1d(returned, correct))
            returned_count += len(returned)
            expected_count += len(correct) if self.problem.radius else self.problem.k
        return correct_count / max(expected_count, returned_count)


def _make_distance_function(problem):
    """Return a function that computes the distances from one query to all points."""
    points = problem.points.astype(np.float64)
    if problem.metric == "gower":
        return _make_gower_function(points, problem.nominal_indices)
    if problem.metric == "cosine":
        unit_points = points / np.linalg.norm(points, axis=1, keepdims=True)
        return lambda query: 1 - unit_points @ query / np.linalg.norm(query)
    if problem.metric == "mahalanobis":
        whitening = np.linalg.cholesky(np.linalg.inv(np.cov(points.T)))
        whitened_points = points @ whitening
        return lambda query: np.linalg.norm(whitened_points - query @ whitening, axis=1)
    from scipy.spatial.distance import cdist

    return lambda query: cdist(query[None], points, "minkowski", p=problem.power)[0]


def _make_gower_function(points, nominal_indices):
    ranges = np.nanmax(points, axis=0) - np.nanmin(points, axis=0)
    min_shared_count = points.shape[1] / 2

    def compute_distances(query):
        terms = np.abs(points - query) / ranges
        terms[:, nominal_indices] = np.sign(terms[:, nominal_indices])
        shared_counts = (~np.isnan(terms)).sum(axis=1)
        penalties = np.maximum(0, min_shared_count - shared_counts)
        return (np.nansum(terms, axis=1) + penalties) / np.maximum(shared_counts, min_shared_count)

    return compute_distances
