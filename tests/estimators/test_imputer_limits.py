"""`KNNImputer` leaves observed cells unchanged and stays in range, in types that float64 cannot represent."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from estimators.helpers import save_and_load
from numpy.testing import assert_array_equal

from vizinho import KNNImputer

POSITIONS = [0.0, 1.0, 2.0, 3.0]
MISSING_INDEX = 2
LIBRARIES = {
    "arrow": lambda table: table,
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas with NumPy types": lambda table: table.to_pandas(
        types_mapper={pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get
    ),
}


def impute_column(integers, arrow_type, library, tmp_path):
    """Insert a null among three stored `integers`, fill it, and return the column's stored integers."""
    storage_type = pa.uint64() if arrow_type == pa.uint64() else pa.int64()
    values = [*integers[:MISSING_INDEX], None, *integers[MISSING_INDEX:]]
    column = pa.array(values, storage_type).cast(arrow_type)
    table = LIBRARIES[library](pa.table({"position": POSITIONS, "value": column}))
    filled = save_and_load(KNNImputer(2).fit(table), tmp_path).transform(table)
    assert type(filled) is type(table)
    filled_column = pa.table(filled)["value"]
    assert filled_column.type == arrow_type
    return filled_column.cast(storage_type).to_pylist()


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("arrow_type", "integers"),
    [
        (pa.int64(), [2**63 - 3, 2**63 - 2, 2**63 - 1]),
        (pa.int64(), [2**63 - 100, 2**63 - 99, 2**63 - 90]),
        (pa.int64(), [-(2**63) + 5, -(2**63) + 7, -(2**63) + 9]),
        (pa.int64(), [1, 2**63 - 1, 2**63 - 1]),
        (pa.uint64(), [2**64 - 9, 2**64 - 5, 2**64 - 2]),
        (pa.uint64(), [2**63 + 1, 2**63 + 10**9 + 1, 2**63 + 3 * 10**9 + 1]),
    ],
)
def test_long_integers(arrow_type, integers, library, tmp_path):
    filled = impute_column(integers, arrow_type, library, tmp_path)
    imputed = filled.pop(MISSING_INDEX)
    assert filled == integers
    assert min(integers) <= imputed <= max(integers)
    assert abs(imputed - sum(integers[1:]) // 2) <= np.spacing(float(abs(imputed)))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("arrow_type", "start", "step"),
    [
        (pa.timestamp("ns"), 1_700_000_000_123_456_789, 10**9 + 7),
        (pa.timestamp("ns", "America/Sao_Paulo"), 1_700_000_000_123_456_789, 10**9 + 7),
        (pa.timestamp("ns"), 2**63 - 3, 1),
        (pa.duration("ns"), 123_456_789, 10**9 + 7),
        (pa.duration("ns"), 2**63 - 3, 1),
    ],
    ids=str,
)
def test_nanosecond_times(arrow_type, start, step, library, tmp_path):
    integers = [start, start + step, start + 2 * step]
    filled = impute_column(integers, arrow_type, library, tmp_path)
    imputed = filled.pop(MISSING_INDEX)
    assert filled == integers
    assert abs(imputed - sum(integers[1:]) // 2) < 10_000


@pytest.mark.parametrize("library", ["arrow", "polars"])
@pytest.mark.parametrize("start", [123_456_789, 86_400 * 10**9 - 3])
def test_nanosecond_times_of_day(start, library, tmp_path):
    integers = [start, start + 1, start + 2]
    filled = impute_column(integers, pa.time64("ns"), library, tmp_path)
    imputed = filled.pop(MISSING_INDEX)
    assert filled == integers
    assert abs(imputed - start) < 2_000


def test_last_representable_datetime():
    table = pl.DataFrame({"position": [0, 1], "end": [dt.datetime.max, None]})
    assert dt.datetime.max - KNNImputer(1).fit_transform(table)["end"][1] < dt.timedelta(milliseconds=1)


@pytest.mark.parametrize("dtype", ["datetime64[ns]", "timedelta64[ns]", "datetime64[D]"])
def test_array_of_times_keeps_its_dtype(dtype):
    step = 1 if dtype.endswith("[D]") else 10**9
    X = (7 + step * np.arange(6).reshape(3, 2)).astype(dtype)
    X_incomplete = X.copy()
    X_incomplete[1, 1] = "NaT"
    filled = KNNImputer(2).fit_transform(X_incomplete)
    assert abs(filled[1, 1] - X[1, 1]).astype(int) <= step // 10**6
    filled[1, 1] = X[1, 1]
    assert_array_equal(filled, X, strict=True)


@pytest.mark.parametrize("missing_value", [None, np.nan])
def test_long_integers_in_lists(missing_value):
    rows = [[0.5, 2**63 - 2], [1.5, missing_value], [2.5, 2**63 - 2]]
    assert KNNImputer(2).fit_transform(rows)[:, 1].tolist() == [2**63 - 2] * 3


def test_largest_integer_as_missing_value_code():
    X = np.array([[0, 2**63 - 2], [1, 2**63 - 1], [2, 2**63 - 2]])
    assert KNNImputer(2, missing={1: 2**63 - 1}).fit_transform(X)[:, 1].tolist() == [2**63 - 2] * 3


def test_limits_cover_all_batches_of_partial_fit():
    model = KNNImputer(1)
    for position, value in enumerate([5, 2**63 - 7, 2**62]):
        model.partial_fit(pl.DataFrame({"position": [position], "value": [value]}))
    queries = pl.DataFrame({"position": [0, 1, 2], "value": pl.Series([None] * 3, dtype=pl.Int64)})
    assert model.transform(queries)["value"].to_list() == [5, 2**63 - 7, 2**62]


def test_value_is_clipped_to_narrower_dtype_of_query():
    model = KNNImputer(1).fit(pl.DataFrame({"position": [0], "value": [300]}))
    queries = pl.DataFrame({"position": [0], "value": pl.Series([None], dtype=pl.Int8)})
    assert model.transform(queries)["value"].to_list() == [127]


def test_mean_of_equal_floats_is_exact():
    assert KNNImputer(3).fit_transform([[0, 0.1], [1, 0.1], [2, 0.1], [3, np.nan]])[3, 1] == 0.1


@pytest.mark.parametrize("library", ["arrow", "polars", "pandas"])
@pytest.mark.parametrize(
    ("precision", "scale", "texts", "expected"),
    [
        (38, 0, ["9" * 38] * 3, "9" * 38),
        (20, 2, ["-" + "9" * 18 + ".99"] * 3, "-" + "9" * 18 + ".99"),
        (5, 2, ["999.99"] * 3, "999.99"),
        (5, 2, ["9.00", "0.10", "0.22"], "0.16"),
    ],
)
def test_decimals_keep_their_precision_and_scale(precision, scale, texts, expected, library):
    decimals = [Decimal(text) for text in texts]
    decimals.insert(MISSING_INDEX, None)
    column = pa.array(decimals, pa.decimal128(precision, scale))
    table = LIBRARIES[library](pa.table({"position": POSITIONS, "value": column}))
    filled = pa.table(KNNImputer(2).fit_transform(table))["value"]
    decimals[MISSING_INDEX] = Decimal(expected)
    assert filled.type == column.type
    assert filled.to_pylist() == decimals
