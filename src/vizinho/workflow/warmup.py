"""Small jobs that together call every CPU kernel, so that the kernel cache is complete."""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vizinho.estimators.classifier import KNNClassifier
from vizinho.estimators.imputer import KNNImputer
from vizinho.estimators.outliers import LocalOutlierFactor
from vizinho.estimators.regressor import KNNRegressor
from vizinho.i18n.messages import Message
from vizinho.i18n.progress import ProgressCallback
from vizinho.jit.compilation import is_cached
from vizinho.preprocessing.pairwise import pairwise_distances
from vizinho.search.distance import COSINE, MINKOWSKI, fill_distance_matrix, make_metric
from vizinho.search.engine import Engine
from vizinho.search.index import Index
from vizinho.search.planner import STRATEGIES
from vizinho.search.searcher import Queries

_DTYPES = (np.float64, np.float32)
#: A tree of this many rows sorts its queries, which takes a kernel of its own.
_LARGE_TREE_ROW_COUNT = 400_000


def warm_up(report_progress: ProgressCallback) -> None:
    """Compile every kernel for both float types. Raise ValueError if the cache is not writable."""
    X = np.random.default_rng(0).normal(size=(200, 8))
    pairwise_distances(X)
    if not is_cached(fill_distance_matrix):
        raise ValueError(
            Message("No directory for the compiled kernels is writable. Set NUMBA_CACHE_DIR to one that is.")
        )

    jobs = []
    for dtype in _DTYPES:
        for strategy in STRATEGIES:
            jobs.append(partial(_compile_filter, X.astype(dtype), strategy))
        jobs.append(partial(_compile_special_searches, X.astype(dtype)))
        jobs.append(partial(_compile_estimators, X.astype(dtype)))
    for index, job in enumerate(jobs):
        report_progress(index / len(jobs))
        job()


def _compile_filter(X: NDArray, strategy: str) -> None:
    metrics = [(MINKOWSKI, 2), (COSINE, 2)]
    if strategy == "int8":
        metrics.append((MINKOWSKI, 1))  # The only strategy with a separate kernel for Manhattan.
    for kind, power in metrics:
        metric = make_metric(kind, power, np.ones(X.shape[1]))
        Engine(X, metric, 1, strategy).find_nearest(Queries(X), 3, 1)


def _compile_special_searches(X: NDArray) -> None:
    """Compile the kernels for a large tree, duplicate rows, sparse rows and the distance matrix."""
    X_large = np.random.default_rng(0).random((_LARGE_TREE_ROW_COUNT, 3), X.dtype)
    Index(X_large).query(X_large[:1000])
    Index(X.repeat(5, axis=0)).query(X)
    Index(csr_array(X), "cosine").query(csr_array(X))
    pairwise_distances(X)


def _compile_estimators(X: NDArray) -> None:
    y = X[:, 0] + X[:, 1]
    classifiers = [
        KNNClassifier(metric="mahalanobis"),
        KNNClassifier(feature_weights="learn"),
        KNNClassifier(metric="learned"),
    ]
    for classifier in classifiers:
        classifier.fit(X, y > 0)
        classifier.predict(X)
        classifier.predict_set(X)
    KNNRegressor(metric="learned").fit(X, y).predict_interval(X)
    KNNImputer().fit_transform(np.where(X > 2, np.nan, X))
    LocalOutlierFactor().fit(X)
