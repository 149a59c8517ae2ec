"""Integers of 18 to 20 digits stay exact, as ids, groups, categories and class labels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from vizinho import KNNClassifier, auto_fit, evaluate, load
from vizinho.preprocessing.column_reader import read_column
from vizinho.preprocessing.vectors import hash_groups

GROUP_COUNT = 30
GROUP_INDICES = np.repeat(np.arange(GROUP_COUNT), 4)
X_RANDOM = np.random.default_rng(0).random((len(GROUP_INDICES), 1)).round(6)

VECTOR_TYPES = {
    "list": list,
    "numpy": np.array,
    "objects": lambda values: np.array(values, object),
    "pandas": pd.Series,
    "polars": lambda values: pl.Series(values, dtype=pl.Int128),
    "decimal": lambda values: pl.Series(values, dtype=pl.Int128).cast(pl.Decimal(38, 0)),
}


@pytest.fixture(params=[10**17, 10**19, 9 * 10**19], ids=["int64", "uint64", "beyond uint64"])
def ids(request):
    """Consecutive ids, four rows for each, which float64 would merge."""
    return [request.param + index for index in GROUP_INDICES.tolist()]


@pytest.fixture(params=["csv", "parquet", "polars", "pandas"])
def make_table(request, tmp_path):
    """A function that returns an `X` of `auto_fit` with the given columns and a random one."""

    def make_source(**columns):
        frame = pd.DataFrame({"x": X_RANDOM[:, 0], **columns})
        if request.param == "pandas":
            return frame
        path = tmp_path / f"table.{request.param}"
        if request.param == "csv":
            frame.to_csv(path, index=False)
            return path
        table = pl.DataFrame({"x": X_RANDOM[:, 0], **columns})
        if request.param == "polars":
            return table
        table.cast({pl.Int128: pl.Decimal(38, 0)}).write_parquet(path)
        return path

    return make_source


@pytest.mark.parametrize("make_vector", VECTOR_TYPES.values(), ids=VECTOR_TYPES)
def test_groups_are_distinct(ids, make_vector):
    result = auto_fit(X_RANDOM, GROUP_INDICES % 2, groups=make_vector(ids), n_neighbors=1)
    assert len(np.unique(result.model.fitted_.constraints.groups)) == GROUP_COUNT


def test_hash_of_a_group_does_not_depend_on_the_other_rows():
    with_null = hash_groups(read_column(pl.Series([10**18 + 1, None])))
    without_null = hash_groups(read_column(pl.Series([10**18 + 1, 7])))
    assert with_null[0] == without_null[0]
    assert without_null[1] == hash_groups(read_column(pl.Series([7])))[0]


def test_error_is_that_on_new_groups(ids, make_table):
    rng = np.random.default_rng(0)
    signal = (rng.random(GROUP_COUNT)[GROUP_INDICES] + 1e-4 * rng.random(len(ids))).tolist()
    y = rng.choice(["a", "b"], GROUP_COUNT)[GROUP_INDICES].tolist()
    for name, groups in (("patient_id", None), ("lot", "lot")):
        table = make_table(**{name: ids}, signal=signal, y=y)
        result = auto_fit(table, "y", n_neighbors=1, drop="x", groups=groups)
        assert len(np.unique(result.model.fitted_.constraints.groups)) == GROUP_COUNT
        assert result.evaluation.error > 0.25


def test_distinct_long_integers_are_ids_whatever_their_name(ids, make_table):
    keys = [ids[0] + 1009 * index**2 for index in range(len(ids))]
    result = auto_fit(make_table(tweet=keys, y=["a", "b"] * (len(ids) // 2)), "y", n_neighbors=1)
    uses = {column["name"]: column["use"] for column in result.to_json()["columns"]}
    assert uses["tweet"].endswith("row id")


@pytest.mark.parametrize("options", [{}, {"missing": -1}], ids=str)
def test_repeated_long_integers_are_categories(ids, make_table, tmp_path, options):
    y = (GROUP_INDICES * 7 % GROUP_COUNT + 0.5).tolist()
    table = make_table(lot=ids, y=y)
    auto_fit(table, "y", n_neighbors=1, drop="x", **options).model.save(tmp_path / "model.knn")
    model = load(tmp_path / "model.knn")
    assert model.predict([{"lot": lot} for lot in ids]).tolist() == y
    assert model.predict([[ids[5]]]).tolist() == [y[5]]
    assert evaluate(model, table, "y").error == 0


def test_long_integers_are_distinct_classes(ids, make_table):
    table = make_table(position=(GROUP_INDICES + X_RANDOM[:, 0] / 10).tolist(), y=ids)
    model = auto_fit(table, "y", n_neighbors=1, drop="x").model
    assert [int(label) for label in model.predict([[index] for index in GROUP_INDICES])] == ids
    assert evaluate(model, table, "y").error == 0


@pytest.mark.parametrize("make_vector", [VECTOR_TYPES[name] for name in VECTOR_TYPES if name != "numpy"])
def test_labels_are_returned_exactly(ids, make_vector, tmp_path):
    labels = [1, *ids[1:]]
    KNNClassifier(1).fit(X_RANDOM, make_vector(labels)).save(tmp_path / "model.knn")
    assert load(tmp_path / "model.knn").predict(X_RANDOM).tolist() == labels


def test_list_of_rows_keeps_long_integers_beside_floats(ids):
    X = [[lot, 0.5] for lot in ids]
    model = KNNClassifier(1, categorical=[0]).fit(X, GROUP_INDICES)
    assert_array_equal(model.predict(X), GROUP_INDICES)
