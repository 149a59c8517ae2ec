"""Adapters that give vizinho and its peers one search interface.

A *builder* takes a `SearchProblem`, indexes its points, and returns a function from queries to neighbor indices.
"""

from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import vizinho
from vizinho.jit.threads import resolve_thread_count

THREAD_COUNT = resolve_thread_count(-1)
#: The distribution name of each peer's module.
PEER_DISTRIBUTIONS = {
    "sklearn": "scikit-learn",
    "sklearnex": "scikit-learn-intelex",
    "faiss": "faiss-cpu",
    "scipy": "scipy",
    "pykdtree": "pykdtree",
    "napf": "napf",
}
_PYKDTREE_MAX_FEATURES = 127


def build_vizinho(problem):
    if problem.metric in ("mahalanobis", "gower"):  # `Index` does not support these.
        model = vizinho.KNNRegressor(problem.k, metric=problem.metric, categorical=problem.nominal_indices)
        model.fit(problem.points, np.zeros(len(problem.points)))
        return partial(model.kneighbors, return_distance=False)
    index = vizinho.Index(problem.points, problem.metric, p=problem.p)
    if problem.radius:
        return lambda queries: index.query_radius(queries, problem.radius)[1]
    return lambda queries: index.query(queries, problem.k)[1]


def get_peer_builders(problem):
    """Return a builder for each algorithm of each installed peer that supports `problem`, keyed by name."""
    adapters = {}
    if problem.metric == "gower":
        adapters["faiss Gower"] = _build_faiss_gower
    if problem.metric != "gower" or not np.isnan(problem.points).any():
        for algorithm in ("brute", "kd_tree"):
            adapters[f"sklearn {algorithm}"] = partial(_build_scikit_learn, "sklearn", algorithm)
            if not problem.radius:
                adapters[f"sklearnex {algorithm}"] = partial(_build_scikit_learn, "sklearnex", algorithm)
        adapters["faiss"] = _build_faiss
        adapters["scipy"] = _build_scipy
        if problem.power in (1, 2):
            adapters["napf"] = _build_napf
        if problem.power == 2 and not problem.radius and problem.points.shape[1] <= _PYKDTREE_MAX_FEATURES:
            adapters["pykdtree"] = _build_pykdtree
    # The first word of a name is the peer's module.
    return {
        name: partial(_build_peer, adapter)
        for name, adapter in adapters.items()
        if find_spec(name.split()[0])
    }


def _build_peer(adapter, problem):
    """Call `adapter(points, problem, k)` on points that are transformed to a metric that the peer supports."""
    transform = np.asarray if adapter is _build_faiss_gower else _fit_transformation(problem)
    points = transform(problem.points)
    # Peers cannot exclude a point from its own neighbors, so they return one more, and the first is dropped.
    k = problem.k + 1 if problem.queries is None else problem.k
    search = adapter(points, problem, k)

    def find_neighbors(queries):
        if queries is None:
            return search(points)[:, 1:]
        return search(transform(queries))

    return find_neighbors


def _fit_transformation(problem):
    """Return a function that maps rows to points whose Minkowski neighbors are those of the problem's metric."""
    points = problem.points
    if problem.metric == "cosine":
        return lambda rows: rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    if problem.metric == "mahalanobis":
        whitening = np.linalg.cholesky(np.linalg.inv(np.cov(points.T))).astype(points.dtype)
        return lambda rows: rows @ whitening
    if problem.metric == "gower":
        return _fit_gower_transformation(points, problem.nominal_indices)
    return np.asarray


def _fit_gower_transformation(points, nominal_indices):
    """Without missing values, Gower is Manhattan on range-scaled numbers and one-hot vectors divided by 2."""
    ranges = np.delete(np.ptp(points, axis=0), nominal_indices)
    # One additional code is reserved for a category that occurs only in the queries.
    one_hot_tables = {
        index: np.eye(int(points[:, index].max()) + 2, dtype=points.dtype) / 2 for index in nominal_indices
    }

    def transform(rows):
        numeric = np.delete(rows, nominal_indices, 1) / ranges
        one_hot = [table[rows[:, index].astype(int)] for index, table in one_hot_tables.items()]
        return np.hstack([numeric, *one_hot])

    return transform


def _build_scikit_learn(package, algorithm, points, problem, k):
    estimator_type = import_module(f"{package}.neighbors").NearestNeighbors
    metric_name = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}.get(problem.power)
    metric_params = {"metric": metric_name} if metric_name else {"p": problem.power}
    model = estimator_type(n_neighbors=k, algorithm=algorithm, n_jobs=THREAD_COUNT, **metric_params).fit(
        points
    )
    if problem.radius:
        return lambda queries: model.radius_neighbors(queries, problem.radius, sort_results=True)[1]
    return lambda queries: model.kneighbors(queries)[1]


def _build_faiss(points, problem, k):
    import faiss

    if problem.metric == "cosine":
        metric = faiss.METRIC_INNER_PRODUCT
    else:
        metrics_by_power = {1: faiss.METRIC_L1, 2: faiss.METRIC_L2, np.inf: faiss.METRIC_Linf}
        metric = metrics_by_power.get(problem.power, faiss.METRIC_Lp)
    index = faiss.IndexFlat(points.shape[1], metric)
    index.metric_arg = problem.p or 0
    index.add(points)

    def find_within_radius(queries):
        offsets, _, indices = index.range_search(queries, problem.radius**2)
        return np.split(indices, offsets[1:-1].astype(int))

    if problem.radius:
        return find_within_radius
    return lambda queries: index.search(queries, k)[1]


def _build_faiss_gower(points, problem, k):
    import faiss

    minimums = np.nanmin(points, axis=0)
    maximums = np.nanmax(points, axis=0)

    def encode(rows):
        """faiss requires numeric values in [0, 1], and categories as negative numbers."""
        values = np.clip((rows - minimums) / (maximums - minimums), 0, 1)
        values[:, problem.nominal_indices] = -1 - rows[:, problem.nominal_indices]
        return values

    index = faiss.IndexFlat(points.shape[1], faiss.METRIC_GOWER)
    index.add(encode(points))
    return lambda queries: index.search(encode(queries), k)[1]


def _build_scipy(points, problem, k):
    from scipy.spatial import cKDTree

    tree = cKDTree(points, balanced_tree=False, compact_nodes=False)
    if problem.radius:
        return lambda queries: tree.query_ball_point(
            queries, problem.radius, problem.power, workers=THREAD_COUNT
        )
    return lambda queries: tree.query(queries, k, p=problem.power, workers=THREAD_COUNT)[1].reshape(-1, k)


def _build_pykdtree(points, problem, k):
    from pykdtree.kdtree import KDTree

    tree = KDTree(points)
    return lambda queries: tree.query(queries, k)[1].reshape(-1, k)


def _build_napf(points, problem, k):
    from napf import KDT

    tree = KDT(points, metric=int(problem.power), nthread=THREAD_COUNT)
    if problem.radius:
        return lambda queries: tree.radius_search(queries, problem.radius**2, True, THREAD_COUNT)[0]
    return lambda queries: tree.knn_search(queries, k, THREAD_COUNT)[1]
