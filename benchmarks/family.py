"""Imputation, outlier factors, neighbor graphs, radius regression and sparse search, compared with their peers."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn import impute, neighbors
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler
from sparse_dot_topn import sp_matmul_topn

import vizinho
from benchmarks.peers import THREAD_COUNT
from benchmarks.reporting import print_header, print_row
from benchmarks.tables import generate_points, load_table
from benchmarks.timing import compare_with_peers

_MISSING_FRACTION = 0.1
#: scikit-learn's imputer is slow, so it is timed at most this many times.
_MAX_IMPUTER_REPEATS = 2
#: scikit-learn's k-d tree is timed only on tables with at most this many features.
_MAX_KD_TREE_FEATURES = 16


def load_numeric_table(name, max_rows=None):
    """Return a title, and the unscaled numeric columns of a public table's complete training rows."""
    X_train, _, _ = load_table(name)
    X = X_train.select_dtypes("number").dropna().to_numpy(np.float64)[:max_rows]
    return f"{name} {X.shape[0]:,} x {X.shape[1]}", X


def generate_gaussian_table(row_count, feature_count):
    """Return a title and Gaussian rows."""
    X, _ = generate_points("Gaussian", row_count, feature_count, 0, np.float64)
    return f"Gaussian {row_count:,} x {feature_count}", X


def add_missing_values(X):
    return np.where(np.random.default_rng(0).random(X.shape) < _MISSING_FRACTION, np.nan, X)


def generate_documents(document_count, vocabulary_size, document_length):
    """Return the TF-IDF matrix of documents whose word frequencies follow a Zipf-Mandelbrot law."""
    frequencies = 1 / (np.arange(vocabulary_size) + 10)
    word_count = document_count * document_length
    words = np.random.default_rng(0).choice(vocabulary_size, word_count, p=frequencies / frequencies.sum())
    documents = np.arange(word_count) // document_length
    counts = sparse.csr_matrix((np.ones(word_count), (documents, words)), (document_count, vocabulary_size))
    return TfidfTransformer().fit_transform(counts)


def compare_on_standardized_table(job_name, table, run_vizinho, run_sklearn, repeats):
    """Compare `run_vizinho(X)` with `run_sklearn(X, algorithm=..., n_jobs=...)` on a (title, X) pair."""
    title, X = table
    X = StandardScaler().fit_transform(X)
    algorithms = ["brute"]
    if X.shape[1] <= _MAX_KD_TREE_FEATURES:
        algorithms.append("kd_tree")
    peer_jobs = {
        f"sklearn {algorithm}": partial(run_sklearn, X, algorithm=algorithm, n_jobs=THREAD_COUNT)
        for algorithm in algorithms
    }
    compare_with_peers(f"{job_name}, {title}", partial(run_vizinho, X), peer_jobs, repeats)


def benchmark_imputer(repeats):
    for title, X_complete in (
        load_numeric_table("California", 1_000),
        load_numeric_table("California", 10_000),
        load_numeric_table("letter", 15_000),
        generate_gaussian_table(6_000, 40),
        load_numeric_table("zip", 2_000),
    ):
        X = add_missing_values(X_complete)
        vizinho_job = partial(vizinho.KNNImputer().fit_transform, X)
        peer_jobs = {"sklearn": partial(impute.KNNImputer().fit_transform, X)}
        compare_with_peers(f"Impute {title}", vizinho_job, peer_jobs, min(_MAX_IMPUTER_REPEATS, repeats))


def benchmark_outlier_factor(repeats):
    for table in (
        load_numeric_table("California", 1_000),
        load_numeric_table("California"),
        load_numeric_table("letter"),
        load_numeric_table("zip"),
        generate_gaussian_table(30_000, 16),
    ):
        compare_on_standardized_table(
            "Outlier factors",
            table,
            lambda X: vizinho.LocalOutlierFactor().fit(X),
            lambda X, **params: neighbors.LocalOutlierFactor(**params).fit(X),
            repeats,
        )


def benchmark_neighbor_graph(repeats):
    compare_on_standardized_table(
        "Graph of 15 neighbours",
        load_numeric_table("letter"),
        lambda X: vizinho.KNNTransformer(15).fit_transform(X),
        lambda X, **params: neighbors.KNeighborsTransformer(n_neighbors=15, **params).fit_transform(X),
        repeats,
    )


def benchmark_radius_regressor(repeats):
    compare_on_standardized_table(
        "Radius vote",
        load_numeric_table("letter"),
        lambda X: vizinho.RadiusRegressor(1.5).fit(X, X[:, 0]).predict(X),
        lambda X, **params: neighbors.RadiusNeighborsRegressor(1.5, **params).fit(X, X[:, 0]).predict(X),
        repeats,
    )


def benchmark_sparse_cosine(repeats):
    def search_with_vizinho(points, queries):
        return vizinho.Index(points, "cosine").query(queries, 10)

    def search_with_sparse_dot_topn(points, queries):
        return sp_matmul_topn(queries, points.T, 10, sort=True, n_threads=THREAD_COUNT)

    for document_count, vocabulary_size, document_length, query_count in (
        (2_000, 5_000, 20, 2_000),
        (20_000, 30_000, 60, 20_000),
        (50_000, 50_000, 100, 2_000),
        (300_000, 20_000, 12, 5_000),
    ):
        X = generate_documents(document_count + query_count, vocabulary_size, document_length)
        points = X[:document_count]
        queries = X[document_count:]
        peer_jobs = {
            f"sparse_dot_topn {dtype}": partial(
                search_with_sparse_dot_topn, points.astype(dtype), queries.astype(dtype)
            )
            for dtype in ("float32", "float64")
        }
        title = f"Sparse cosine, {document_count:,} texts of {document_length} words, {query_count:,} queries"
        compare_with_peers(title, partial(search_with_vizinho, points, queries), peer_jobs, repeats)


def print_imputation_errors():
    print_header(
        "RMSE of the filled cells, in standard deviations",
        "scikit-learn",
        "after `StandardScaler`",
        "vizinho",
    )
    for name in ("California", "letter", "diamonds", "adult", "shuttle"):
        title, X_complete = load_numeric_table(name, 4_000)
        X = add_missing_values(X_complete)
        scaler = StandardScaler().fit(X_complete)
        imputations = [
            impute.KNNImputer().fit_transform(X),
            scaler.inverse_transform(impute.KNNImputer().fit_transform(scaler.transform(X))),
            vizinho.KNNImputer().fit_transform(X),
        ]
        rmse_values = []
        for X_imputed in imputations:
            errors = ((X_imputed - X_complete) / scaler.scale_)[np.isnan(X)]
            rmse_values.append(np.sqrt(np.mean(errors**2)))
        print_row(title, *(f"{rmse:.3f}" for rmse in rmse_values))


def main(repeats):
    print_header("Job", "Fastest peer", "Its ms", "Our ms", "Ratio")
    benchmark_imputer(repeats)
    benchmark_outlier_factor(repeats)
    benchmark_neighbor_graph(repeats)
    benchmark_radius_regressor(repeats)
    benchmark_sparse_cosine(repeats)
    print_imputation_errors()
