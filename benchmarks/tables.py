"""The inputs of the speed benchmarks: synthetic points, and the public tables in ../shared/data."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"

_CLUSTER_COUNT = 100


class PublicTable(NamedTuple):
    #: One file, or a training file and a test file.
    file_names: list[str]
    target: str


PUBLIC_TABLES = {
    "letter": PublicTable(["letter.csv"], "lettr"),
    "shuttle": PublicTable(["shuttle.csv.gz"], "Class"),
    "zip": PublicTable(["esl_zip_train.csv.gz", "esl_zip_test.csv.gz"], "digit"),
    "MNIST": PublicTable(["mnist_5k.csv.gz"], "digit"),
    "adult": PublicTable(["adult_train.csv.gz", "adult_test.csv.gz"], "income"),
    "diamonds": PublicTable(["diamonds.csv.gz"], "price"),
    "California": PublicTable(["california_housing.csv.gz"], "median_house_value"),
}


def generate_points(distribution, row_count, feature_count, query_count, dtype=np.float32):
    """Return training points and queries from the same distribution.

    `distribution` is "Gaussian", "heavy-tailed", "clustered", "duplicates" or "sorted".
    """
    rng = np.random.default_rng(row_count + feature_count)
    shape = (row_count + query_count, feature_count)
    values = rng.standard_t(2, shape) if distribution == "heavy-tailed" else rng.standard_normal(shape)
    if distribution == "clustered":
        centers = 4 * rng.standard_normal((_CLUSTER_COUNT, feature_count))
        values += centers[rng.integers(_CLUSTER_COUNT, size=len(values))]
    elif distribution == "duplicates":
        values = np.round(values * 2)
    points = values[:row_count]
    queries = values[row_count:]
    if distribution == "sorted":
        points = points[np.argsort(points[:, 0])]
        queries = queries[np.argsort(queries[:, 0])]
    return points.astype(dtype), queries.astype(dtype)


def split_shuffled(table):
    """Shuffle a DataFrame, and return 75% of its rows for training and 25% for testing."""
    shuffled = table.sample(frac=1, random_state=0)
    train_count = len(shuffled) * 3 // 4
    return shuffled[:train_count], shuffled[train_count:]


def load_table(name):
    """Return `X_train`, `y_train` and `X_test` of a public table, with its published split if it has one."""
    file_names, target = PUBLIC_TABLES[name]
    tables = [
        pd.read_csv(DATA_DIRECTORY / file_name, skipinitialspace=True, na_values="?")
        for file_name in file_names
    ]
    train, test = tables if len(tables) == 2 else split_shuffled(tables[0])
    return train.drop(columns=target), train[target], test.drop(columns=target)


def load_standardized_table(name):
    X_train, _, X_test = load_table(name)
    return standardize_tables(X_train, X_test)


def standardize_tables(X_train, X_test):
    """One-hot encode, standardize and mean-impute two DataFrames, as the peers require. Return float32 arrays."""
    train_count = len(X_train)
    encoded = pd.get_dummies(pd.concat([X_train, X_test]), dtype=float)
    encoded_train = encoded[:train_count]
    standardized = (encoded - encoded_train.mean()) / encoded_train.std().replace(0, 1)
    values = standardized.fillna(0).to_numpy(np.float32)
    return np.ascontiguousarray(values[:train_count]), np.ascontiguousarray(values[train_count:])


def load_label_encoded_table(name, missing_fraction):
    """Return the training rows, the test rows and the nominal column indices of a table with integer-coded categories.

    The table's own missing values are imputed, and then a random `missing_fraction` of all values is set to NaN.
    """
    X_train, _, X_test = load_table(name)
    columns = []
    nominal_indices = []
    for index, (_, column) in enumerate(pd.concat([X_train, X_test]).items()):
        if column.dtype.kind in "iuf":
            columns.append(column.fillna(column.mean()))
        else:
            codes, _ = pd.factorize(column, use_na_sentinel=False)
            columns.append(codes)
            nominal_indices.append(index)
    values = np.column_stack(columns).astype(np.float32)
    values[np.random.default_rng(0).random(values.shape) < missing_fraction] = np.nan
    return values[: len(X_train)], values[len(X_train) :], nominal_indices
