"""The cases of the search benchmark."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.sources import load_dataset
from benchmarks.tables import (
    PUBLIC_TABLES,
    generate_points,
    load_label_encoded_table,
    load_standardized_table,
    split_shuffled,
    standardize_tables,
)


@dataclass
class SearchProblem:
    """Find the `k` nearest points of each query, or all points within `radius` if that is set."""

    points: np.ndarray
    #: None means that each point is a query, and is excluded from its own neighbors.
    queries: np.ndarray | None
    nominal_indices: list[int] = field(default_factory=list)
    metric: str = "euclidean"
    p: float | None = None
    k: int = 10
    radius: float | None = None

    @property
    def power(self):
        """The exponent of the Minkowski distance to which the metric reduces."""
        return self.p or {"manhattan": 1, "gower": 1, "chebyshev": np.inf}.get(self.metric, 2)

    @property
    def query_points(self):
        return self.points if self.queries is None else self.queries


class Case(NamedTuple):
    group: str
    name: str
    #: Loads the data lazily, so that skipped cases cost nothing.
    make_problem: Callable[[], SearchProblem]


class Size(NamedTuple):
    row_count: int
    feature_count: int
    query_count: int


def make_case(group, name, load_data, **params):
    """Create a case. `load_data` returns the first fields of its `SearchProblem`, and `params` are the others."""
    return Case(group, name, lambda: SearchProblem(*load_data(), **params))


def make_synthetic_case(group, distribution, size, dtype=np.float32, suffix="", **params):
    name = f"{distribution} {size.row_count:,} x {size.feature_count}"
    if dtype == np.float64:
        name += ", float64"
    return make_case(group, name + suffix, partial(generate_points, distribution, *size, dtype), **params)


def generate_main_cases():
    yield from _generate_dense_cases()
    yield from _generate_low_dimensional_cases()
    for name in PUBLIC_TABLES:
        yield make_case("Real tables", name, partial(load_standardized_table, name))
    yield from _generate_metric_cases()
    yield from _generate_query_type_cases()


def generate_small_cases():
    """Yield tables on which no search constant was tuned, and jobs that take a few milliseconds."""
    for name in ("bank", "churn", "deliveries", "email", "hotels", "hpc"):
        yield make_case("Mid-sized tables", name, partial(_load_standardized_dataset, name))
    for size in (
        Size(1_000, 2, 300),
        Size(6_000, 2, 6_000),
        Size(20_000, 3, 5_000),
        Size(10_000, 6, 2_500),
        Size(2_000, 12, 500),
    ):
        yield make_synthetic_case("Small jobs", "Gaussian", size, suffix=f", {size.query_count:,} queries")


def _generate_dense_cases():
    make_dense_case = partial(make_synthetic_case, "Dense")
    sizes = {
        16: Size(100_000, 16, 10_000),
        64: Size(100_000, 64, 5_000),
        128: Size(100_000, 128, 5_000),
        784: Size(60_000, 784, 2_000),
    }
    for dtype in (np.float32, np.float64):
        for size in sizes.values():
            yield make_dense_case("Gaussian", size, dtype)
    for distribution in ("clustered", "heavy-tailed", "sorted"):
        for size in (sizes[16], sizes[128]):
            yield make_dense_case(distribution, size)
    for size in (sizes[64], sizes[784]):
        yield make_dense_case("Gaussian", size, suffix=", cosine", metric="cosine")


def _generate_low_dimensional_cases():
    group = "Few columns"
    yield make_synthetic_case(group, "Gaussian", Size(1_000_000, 2, 100_000))
    yield make_synthetic_case(group, "Gaussian", Size(1_000_000, 3, 100_000))
    yield make_synthetic_case(group, "Gaussian", Size(1_000_000, 3, 100_000), np.float64)
    yield make_synthetic_case(group, "Gaussian", Size(200_000, 8, 20_000))
    yield make_synthetic_case(group, "duplicates", Size(1_000_000, 3, 100_000))


def _generate_metric_cases():
    make_metric_case = partial(make_case, "Other distances")
    for title, metric, p, size in (
        ("Manhattan", "manhattan", None, Size(50_000, 32, 2_000)),
        ("Chebyshev", "chebyshev", None, Size(50_000, 32, 2_000)),
        ("Minkowski 1.5", "minkowski", 1.5, Size(20_000, 32, 500)),
        ("Minkowski 3", "minkowski", 3, Size(20_000, 32, 500)),
    ):
        name = f"{title}, Gaussian {size.row_count:,} x {size.feature_count}"
        yield make_metric_case(name, partial(generate_points, "Gaussian", *size), metric=metric, p=p)
        yield make_metric_case(
            f"{title}, letter", partial(load_standardized_table, "letter"), metric=metric, p=p
        )
    generate_correlated = partial(_generate_correlated_points, Size(100_000, 32, 5_000))
    yield make_metric_case("Mahalanobis, 100,000 x 32", generate_correlated, metric="mahalanobis")
    for name, missing_fraction in (("Gower, adult", 0), ("Gower, adult with 10% missing", 0.1)):
        yield make_metric_case(
            name, partial(load_label_encoded_table, "adult", missing_fraction), metric="gower"
        )


def _generate_query_type_cases():
    group = "Other shapes"
    make_gaussian_case = partial(make_synthetic_case, group, "Gaussian")
    for k in (1, 100, 1000):
        yield make_gaussian_case(Size(100_000, 32, 5_000), suffix=f", k = {k}", k=k)
    yield make_gaussian_case(Size(1_000_000, 3, 20_000), suffix=", k = 100", k=100)
    for row_count, feature_count in ((30_000, 32), (300_000, 3)):
        name = f"Gaussian {row_count:,} x {feature_count}, each against the others"
        yield make_case(group, name, partial(_generate_points_without_queries, row_count, feature_count))
    yield make_gaussian_case(Size(100_000, 32, 5_000), suffix=", radius", radius=4.8)
    yield make_gaussian_case(Size(1_000_000, 3, 50_000), suffix=", radius", radius=0.06)


def _generate_correlated_points(size):
    mixing_shape = (size.feature_count, size.feature_count)
    mixing_matrix = np.random.default_rng(0).standard_normal(mixing_shape).astype(np.float32)
    points, queries = generate_points("Gaussian", *size)
    return points @ mixing_matrix, queries @ mixing_matrix


def _generate_points_without_queries(row_count, feature_count):
    points, _ = generate_points("Gaussian", row_count, feature_count, 0)
    return points, None


def _load_standardized_dataset(name):
    X, _ = load_dataset(name)
    return standardize_tables(*split_shuffled(X))
