"""`KNNClassifier` and `tune`, compared with the equivalent scikit-learn code."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.peers import THREAD_COUNT
from benchmarks.reporting import format_milliseconds, print_header, print_row
from benchmarks.tables import generate_points, load_table
from benchmarks.timing import compare_with_peers, time_interleaved, time_job
from vizinho import KNNClassifier, tune

_SINGLE_ROW_CALL_COUNT = 500


def make_classification(row_count, feature_count, query_count=0):
    """Return Gaussian `X`, two overlapping classes `y`, and queries."""
    X, queries = generate_points("Gaussian", row_count, feature_count, query_count, np.float64)
    noise = np.random.default_rng(0).standard_normal(row_count)
    y = X[:, :3].sum(axis=1) + noise > 0
    return X, y, queries


def make_numeric_pipeline(classifier):
    return make_pipeline(StandardScaler(), classifier)


def make_mixed_pipeline(classifier):
    """Return a pipeline that imputes and scales the numeric columns, and one-hot encodes the others."""
    numeric_pipeline = make_pipeline(SimpleImputer(), StandardScaler())
    column_transformer = make_column_transformer(
        (numeric_pipeline, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(column_transformer, classifier)


def benchmark_mixed_table(repeats):
    X_train, y_train, X_test = load_table("adult")
    classifiers = {"sklearn": KNeighborsClassifier(10, n_jobs=THREAD_COUNT)}
    if find_spec("sklearnex"):
        from sklearnex.neighbors import KNeighborsClassifier as IntelClassifier

        for algorithm in ("brute", "kd_tree"):
            classifiers[f"sklearnex {algorithm}"] = IntelClassifier(10, algorithm=algorithm)

    def make_job(model):
        return lambda: model.fit(X_train, y_train).predict(X_test)

    peer_jobs = {name: make_job(make_mixed_pipeline(classifier)) for name, classifier in classifiers.items()}
    compare_with_peers("`fit` + `predict`, adult DataFrame", make_job(KNNClassifier(10)), peer_jobs, repeats)


def compare_single_row_calls(title, X_train, y_train, X_test, make_peer_pipeline, repeats):
    rows = [X_test[index : index + 1] for index in range(_SINGLE_ROW_CALL_COUNT)]

    def make_job(model):
        model.fit(X_train, y_train)
        return lambda: [model.predict(row) for row in rows]

    peer_jobs = {
        f"sklearn {algorithm}": make_job(make_peer_pipeline(KNeighborsClassifier(10, algorithm=algorithm)))
        for algorithm in ("brute", "kd_tree")
    }
    vizinho_job = make_job(KNNClassifier(10))
    compare_with_peers(f"One row for each `predict`, {title}", vizinho_job, peer_jobs, repeats, len(rows))


def benchmark_single_row_latency(repeats):
    X_train, y_train, X_test = load_table("letter")
    arrays = (X_train.to_numpy(np.float64), y_train.to_numpy(), X_test.to_numpy(np.float64))
    compare_single_row_calls("letter array", *arrays, make_numeric_pipeline, repeats)
    compare_single_row_calls("adult DataFrame", *load_table("adult"), make_mixed_pipeline, repeats)


def benchmark_grid_search(repeats):
    X, y, _ = make_classification(10_000, 20)
    k_values = range(1, 51)
    weightings = ["uniform", "distance"]
    folds = KFold(10, shuffle=True, random_state=0)
    param_grid = {"kneighborsclassifier__n_neighbors": k_values, "kneighborsclassifier__weights": weightings}
    search = GridSearchCV(
        make_numeric_pipeline(KNeighborsClassifier()), param_grid, cv=folds, n_jobs=THREAD_COUNT
    )
    vizinho_job = partial(
        tune, KNNClassifier(), X, y, n_neighbors=k_values, weights=weightings, cv=folds, progress=False
    )

    vizinho_job()  # Warm-up.
    peer_seconds, _ = time_job(partial(search.fit, X, y))
    vizinho_seconds = time_interleaved({"vizinho": vizinho_job}, repeats)["vizinho"]
    print_row(
        "`tune`, 10,000 x 20, k = 1 to 50, 2 weightings, 10 folds",
        "`GridSearchCV`, one run",
        format_milliseconds(peer_seconds),
        format_milliseconds(vizinho_seconds),
        f"{peer_seconds / vizinho_seconds:.0f}",
    )


def benchmark_automatic_k(repeats):
    X, y, queries = make_classification(1_000_000, 20, 20_000)
    model = KNNClassifier().fit(X, y)
    jobs = {
        "auto": lambda: KNNClassifier().fit(X, y),
        "fixed": lambda: KNNClassifier(model.n_neighbors_).fit(X, y),
        "predict": lambda: model.predict(queries),
    }
    seconds = time_interleaved(jobs, repeats)
    print(
        f'\nOn 1,000,000 x 20, "auto" adds {seconds["auto"] - seconds["fixed"]:.2f} s to `fit` and picks '
        f"k = {model.n_neighbors_}. Predicting 20,000 rows takes {seconds['predict']:.2f} s."
    )


def main(repeats):
    print_header("Job", "Fastest peer", "Its ms", "Our ms", "Ratio")
    benchmark_mixed_table(repeats)
    benchmark_single_row_latency(repeats)
    benchmark_grid_search(repeats)
    benchmark_automatic_k(repeats)
