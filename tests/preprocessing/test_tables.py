"""Each column type is read identically from every table library, and in batches of any size."""

import datetime as dt
import io
import string
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from vizinho import EmptyRowWarning, Index, KNNClassifier, NearestNeighbors, read_table

pytestmark = pytest.mark.filterwarnings("ignore::vizinho.EmptyRowWarning")

START = dt.datetime(2024, 1, 1)
#: float64 cannot distinguish integers of this size.
LARGE_ID = 10**18
#: Each Arrow type, with a function from an integer in [0, 7] to a value of that type.
COLUMN_TYPES = [
    (pa.int8(), int),
    (pa.uint64(), int),
    (pa.int64(), lambda n: LARGE_ID + n),
    (pa.float32(), lambda n: n / 4),
    (pa.float64(), lambda n: n / 10),
    (pa.decimal128(6, 2), lambda n: Decimal(n) / 4),
    (pa.bool_(), lambda n: n % 2 == 0),
    (pa.string(), lambda n: "abcdefgh"[n]),
    (pa.string(), lambda n: f"{n}.5"),
    (pa.string(), lambda n: f"0{n}"),
    (pa.dictionary(pa.int8(), pa.string()), lambda n: "abcdefgh"[n]),
    (pa.date32(), lambda n: dt.date(2024, 1, 1 + n)),
    (pa.timestamp("ms"), lambda n: START + dt.timedelta(hours=n)),
    (pa.timestamp("ns", "America/Recife"), lambda n: (START + dt.timedelta(hours=n)).replace(tzinfo=dt.UTC)),
    (pa.duration("ns"), lambda n: 200 * n),
    (pa.duration("s"), int),
    (pa.time64("us"), lambda n: dt.time(n, 30)),
]


@pytest.mark.parametrize(
    ("arrow_type", "make_value"), COLUMN_TYPES, ids=[str(arrow_type) for arrow_type, _ in COLUMN_TYPES]
)
@settings(max_examples=6)
@given(integers=st.lists(st.none() | st.integers(0, 7), min_size=4, max_size=8), is_categorical=st.booleans())
def test_libraries_and_batch_sizes_agree(arrow_type, make_value, integers, is_categorical):
    values = [None if n is None else make_value(n) for n in [0, 1, *integers]]
    column = pa.array(values, arrow_type)
    row_count = len(column)
    arrow_table = pa.table({"x": column, "z": np.arange(row_count) / 8})
    tables = [arrow_table, pl.from_arrow(arrow_table), arrow_table.to_pandas(types_mapper=pd.ArrowDtype)]
    if not pa.types.is_integer(arrow_type):  # NumPy-backed pandas converts integers with nulls to floats.
        tables.append(arrow_table.to_pandas())
    categorical = ["x"] if is_categorical or column[0].as_py() == LARGE_ID else []

    models = [NearestNeighbors(row_count, categorical=categorical).fit(table) for table in tables]
    expected_distances, expected_indices = models[0].kneighbors(arrow_table)
    assert (expected_distances[:, 0] == 0).all()
    distinct_indices = list({value: index for index, value in enumerate(values)}.values())
    for table in tables:
        single_rows = [table[index : index + 1] for index in distinct_indices]
        for model in models:
            assert_array_equal(model.kneighbors(table), (expected_distances, expected_indices))
            row_distances = np.vstack([model.kneighbors(row)[0] for row in single_rows])
            assert_array_equal(row_distances, expected_distances[distinct_indices])


def predict_letters(X_train, X_test, y=None, **params):
    """Return the 1-NN predictions as a string. By default, the training rows are labeled "a", "b", ..."""
    labels = list(y or string.ascii_lowercase[: len(X_train)])
    return "".join(KNNClassifier(1, **params).fit(X_train, labels).predict(X_test))


def test_integer_column_labels_are_matched_by_label():
    X = pd.DataFrame([[0, 9], [9, 0]])
    assert predict_letters(X, X[[1, 0]]) == "ab"
    assert predict_letters(X[[1, 0]], X) == "ab"


def test_decimal_text_is_numeric_unless_declared_categorical():
    X = [["1.5"], ["2.5"], ["?"], ["80.5"], ["90.5"]]
    assert predict_letters(X, [["85.5"], [70]], "aaabb") == "bb"
    model = KNNClassifier(1, categorical=[0]).fit(X, range(5))
    assert model.fitted_.transformer.schema.features[0].kind == "nominal"


def test_integer_text_is_nominal():
    model = KNNClassifier(1).fit([["1"], ["2"], ["01310"]], range(3))
    assert model.fitted_.transformer.schema.features[0].kind == "nominal"


def test_text_codes_that_are_equal_as_numbers_stay_distinct():
    assert predict_letters([["1.1"], ["1.10"], ["2.0"]], [["1.10"]]) == "b"


def test_rounding_error_in_a_constant_column_is_not_amplified():
    X = [(0, 0.3), (1, 0.3), (9, 0.1 + 0.2), (10, 0.3)]
    assert predict_letters(X, [(0.1, 0.1 + 0.2)], "aabb") == "a"


def test_pandas_periods_are_read_as_dates():
    X = pd.DataFrame({"month": pd.period_range("2024-01", periods=12, freq="M")})
    nearest_indices = NearestNeighbors(1).fit(X).kneighbors(return_distance=False)[:, 0]
    assert_array_equal(np.abs(nearest_indices - np.arange(12)), 1)
    assert predict_letters(X, X[3:4]) == "d"


def test_naive_and_aware_timestamps_cannot_be_mixed():
    naive = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=24, freq="h")})
    in_recife = naive.assign(time=naive["time"].dt.tz_localize("America/Recife"))
    in_tokyo = naive.assign(time=in_recife["time"].dt.tz_convert("Asia/Tokyo"))
    assert predict_letters(in_recife, in_tokyo[12:13]) == "m"
    for X_train, X_test in [(in_recife, naive), (naive, in_recife)]:
        with pytest.raises(ValueError, match="time zone"):
            predict_letters(X_train, X_test[12:13])


def test_query_text_with_an_offset_is_in_utc_as_in_a_file():
    texts = pd.DataFrame({"time": [f"2024-01-01T{hour:02}:00:00-03:00" for hour in range(24)]})
    values = read_table(io.StringIO(texts.to_csv(index=False)))
    assert predict_letters(values, texts[12:13]) == "m"
    assert predict_letters(texts, texts[12:13]) == "m"


def test_arrow_dictionary_of_integers():
    X = pa.table({"x": pa.array([5, 7, 9, 11] * 2).dictionary_encode()})
    assert predict_letters(X, X[:2], "abcdabcd") == "ab"


def test_large_integer_ids_with_a_null_stay_distinct():
    X = pl.DataFrame({"id": [*range(LARGE_ID + 1, LARGE_ID + 5), None], "constant": 1})
    assert predict_letters(X, X, categorical=["id"]) == "abcde"


def test_target_with_a_permuted_pandas_index_is_rejected():
    X = pd.DataFrame({"x": range(6)})
    y = X["x"] % 2
    with pytest.raises(ValueError, match=r"y.loc\[X.index\]"):
        KNNClassifier(1).fit(X, y[::-1])


def test_categorical_float_labels_can_be_scored():
    y = pd.Series([0.5, 1.5], dtype="category")
    assert KNNClassifier(1).fit([[0], [1]], y).score([[0], [0]], y) == 0.5


def test_list_of_dicts_is_matched_by_name():
    assert predict_letters(pd.DataFrame({"a": [0, 1], "b": ["x", "y"]}), [{"b": "y", "a": 1}]) == "b"


def test_xarray_input():
    X = xarray.DataArray(np.eye(2))
    assert predict_letters(X, X) == "ab"


def test_warnings_are_attributed_to_the_caller():
    with pytest.warns(EmptyRowWarning) as caught:
        KNNClassifier(1).fit([[0], [1]], [0, 1]).score([[None]], [0])
    assert caught[0].filename == __file__


def test_tied_rows_report_one_distance():
    distances, _ = Index([[0.1 + 0.2], [0.3]]).query([[0]], 2)
    assert distances.tolist() == [[0.3, 0.3]]


@pytest.mark.parametrize(("metric", "magnitude"), [("cosine", 1e-310), ("euclidean", 1e-320)])
def test_subnormal_values_are_rejected(metric, magnitude):
    with pytest.raises(ValueError, match="below 1e-300"):
        Index(np.random.default_rng(0).normal(size=(50, 3)) * magnitude, metric)
