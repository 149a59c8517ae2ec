import io
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from vizinho.files.errors import TableError
from vizinho.files.formats import parquet
from vizinho.files.reading import read_file


def make_parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def test_scalar_dtypes(read_content):
    frame = pl.DataFrame(
        {
            "float": [3.125, float("nan")],
            "integer": [2**40, None],
            "decimal": [Decimal("1.25"), None],
            "date": [date(2026, 2, 1), None],
            "datetime": [datetime(2026, 2, 1, 10, 30, 0, 5, tzinfo=UTC), None],
            "duration": [timedelta(seconds=1.5), None],
            "boolean": [True, None],
            "category": pl.Series(["1", None], dtype=pl.Categorical),
            "price": ["R$ 5,50", None],
        }
    )
    table = read_content(make_parquet(frame))
    assert table.values.rows() == [
        (3.125, 2**40, 1.25, date(2026, 2, 1), datetime(2026, 2, 1, 10, 30, 0, 5), 1.5, True, "1", "R$ 5,50"),
        (None,) * frame.width,
    ]
    assert table.cells.equals(frame)


def test_declared_text_is_verbatim(read_content):
    frame = pl.DataFrame(
        {
            "version": ["1.10", "1.1", "1.0", "1"],
            "region": ["NA", "?", "", None],
            "name": ["Recife", "RECIFE", " Recife", "Recife."],
            "day": ["2024-01-31"] * 4,
            "answer": ["true", "false"] * 2,
        }
    )
    table = read_content(make_parquet(frame))
    assert table.values.equals(frame)
    assert table.notes == []
    assert read_content(make_parquet(frame), like=table.columns).values.equals(frame)
    assert read_content(make_parquet(frame), missing=["?", ""]).values["region"].to_list() == [
        "NA",
        None,
        None,
        None,
    ]


def test_model_that_normalized_its_training_text_does_so_in_later_files(read_content):
    training_columns = read_content("name,x\nRecife,1\nNatal,2\n").columns[:1]
    table = read_content(make_parquet(pl.DataFrame({"name": ["RECIFE", "NA"]})), like=training_columns)
    assert table.values["name"].to_list() == ["Recife", None]


def test_many_numbers_or_dates_stored_as_text_name_the_option(read_content):
    days = [date(2024, 1, day) for day in range(1, 21)]
    frame = pl.DataFrame({"x": [day.day / 2 for day in days], "day": days})
    content = make_parquet(frame.cast(pl.String))
    number_note, date_note = read_content(content).notes
    assert "'x' was read as text" in number_note
    assert "list it in numeric" in number_note
    assert "set date_order" in date_note
    assert read_content(content, numeric=["x"], date_order="dmy").values.equals(frame)


@pytest.mark.parametrize(
    ("values", "dtype", "expected_dtype"),
    [
        ([2**63 - 1, 2**63 - 2, -(2**63), None], pl.Int64, pl.Int64),
        ([2**64 - 1, 2**64 - 2, 0], pl.UInt64, pl.UInt64),
        ([10**18 + 1, 10**18 + 2, 3], pl.Decimal(38, 2), pl.Int64),
        ([10**30 + 1, 10**30 + 2], pl.Decimal(38, 0), pl.String),
    ],
)
def test_long_integers_are_exact(read_content, values, dtype, expected_dtype):
    ids = read_content(make_parquet(pl.Series("id", values, pl.Int128).cast(dtype).to_frame())).values["id"]
    assert ids.dtype == expected_dtype
    assert ids.cast(pl.Int128).to_list() == values


def test_decimal_that_a_float_rounds_gives_a_note(read_content):
    texts = ["12345678901234567.89", "0.10"]
    content = make_parquet(pl.DataFrame({"x": [Decimal(text) for text in texts], "y": [Decimal("0.10")] * 2}))
    (note,) = read_content(content).notes
    assert "'x' has numbers with more digits than a float keeps" in note
    assert read_content(content, categorical=["x"]).values["x"].to_list() == texts


def make_ordered_categories():
    sizes = pd.Categorical(["high", "low", None, "mid"], ["none", "low", "mid", "high"], ordered=True)
    return pd.DataFrame({"size": sizes, "color": pd.Categorical(list("baba"))}).to_parquet(row_group_size=2)


def test_ordered_categories_become_an_enum(read_content):
    table = read_content(make_ordered_categories())
    assert table.values.schema == {"size": pl.Enum(["none", "low", "mid", "high"]), "color": pl.String}
    assert table.values["size"].to_list() == ["high", "low", None, "mid"]
    assert table.columns[0].order == ["none", "low", "mid", "high"]
    assert table.notes == []


def test_ordered_categories_without_pyarrow_give_a_note(read_content, monkeypatch):
    monkeypatch.setattr(parquet, "find_spec", lambda name: None)
    table = read_content(make_ordered_categories())
    assert table.values["size"].to_list() == ["high", "low", None, "mid"]
    assert "order of the categories in 'size' was not read" in table.notes[0]


def test_int96_timestamps_outside_the_range_of_nanoseconds(read_content):
    timestamps = [datetime(9999, 12, 31, 3), datetime(1500, 1, 1), datetime(2024, 1, 1, 0, 0, 0, 5)]
    buffer = io.BytesIO()
    pq.write_table(
        pa.table({"x": timestamps}), buffer, use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert read_content(buffer.getvalue()).values["x"].to_list() == timestamps


def test_spark_timestamps_are_exact_or_missing(data):
    table = read_file(data / "wild" / "int96_from_spark.parquet")
    assert table.values["a"].dt.year().to_list() == [2024, 2024, 9999, 2024, None, None]
    assert "1 other cell became missing, from row 6 on" in table.notes[0]


def test_unannotated_strings_are_text(data):
    path = data / "wild" / "alltypes_plain.parquet"
    expected = [value.decode() for value in pq.read_table(path)["date_string_col"].to_pylist()]
    assert read_file(path).values["date_string_col"].to_list() == expected


def test_binary_column_that_is_not_text_raises(read_content):
    with pytest.raises(TableError, match="column 'x' holds Binary"):
        read_content(make_parquet(pl.DataFrame({"x": [b"\xff"]})))


def test_nested_column_raises_unless_dropped(read_content):
    content = make_parquet(pl.DataFrame({"x": [1], "tags": [["a"]]}))
    with pytest.raises(TableError, match="column 'tags' holds List"):
        read_content(content)
    assert read_content(content, drop=["tags"]).values.columns == ["x"]


def test_truncated_file_raises(read_content):
    with pytest.raises(TableError, match="Parquet data is corrupt"):
        read_content(make_parquet(pl.DataFrame({"x": range(100)}))[:-20])


def test_pandas_periods_become_start_times(read_content):
    periods_by_frequency = {
        frequency: pd.period_range("2024-01-01", periods=2, freq=frequency)
        for frequency in ("Y", "Q", "M", "W", "D", "h", "Q-MAR", "Y-JUN", "W-WED", "2M")
    }
    values = read_content(pd.DataFrame(periods_by_frequency).to_parquet()).values
    for frequency, periods in periods_by_frequency.items():
        assert values[frequency].cast(pl.Datetime("us")).to_list() == list(periods.start_time)


def test_pandas_intervals_and_fractional_utc_offsets(read_content):
    frame = pd.DataFrame(
        {
            "interval": pd.interval_range(0, 2),
            "timestamp": pd.date_range("2024-01-01 12:00", periods=2, tz="+05:30"),
        }
    )
    assert read_content(frame.to_parquet()).values.row(0) == ("(0, 1]", datetime(2024, 1, 1, 6, 30))


def test_unnamed_index_of_dates_is_data(read_content):
    frame = pd.DataFrame({"x": [1, 2]}, index=pd.date_range("2024-01-01", periods=2))
    assert read_content(frame.to_parquet()).values.rows() == [
        (1, datetime(2024, 1, 1)),
        (2, datetime(2024, 1, 2)),
    ]
