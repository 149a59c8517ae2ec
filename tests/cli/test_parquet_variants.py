"""Each usual way of writing a table as Parquet gives the clean file's result, or a message that names the cause."""

import gzip
import io
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from vizinho import TableError, load, read_table

ROW_COUNT = 40


def make_table():
    rng = np.random.default_rng(0)
    sizes = rng.integers(20, 120, ROW_COUNT)
    days = rng.integers(1000, size=ROW_COUNT).tolist()
    return pa.table(
        {
            "size": [None, *sizes[1:].tolist()],
            "rate": rng.integers(4, 80, ROW_COUNT) / 4,
            "city": [*rng.choice(["Recife", "São Paulo", "NA"], ROW_COUNT - 1).tolist(), None],
            "is_new": rng.random(ROW_COUNT) < 0.5,
            "built": [date(2020, 1, 1) + timedelta(days=day) for day in days],
            "seen": [datetime(2024, 1, 1) + timedelta(hours=7 * day + 1) for day in reversed(days)],
            "label": np.where(sizes + rng.normal(0, 25, ROW_COUNT) > 70, "large", "small"),
        }
    )


TABLE = make_table()


def write_arrow(table=TABLE, **options):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, **options)
    return buffer.getvalue()


def replace_column(name, column):
    return write_arrow(TABLE.set_column(TABLE.column_names.index(name), name, column))


def cast_column(name, arrow_type):
    return replace_column(name, TABLE[name].cast(arrow_type))


def write_decimals(arrow_type, **options):
    rates = pa.array([Decimal(str(rate)) for rate in TABLE["rate"].to_pylist()], arrow_type)
    return write_arrow(TABLE.set_column(1, "rate", rates), **options)


def write_zoned(unit, time_zone):
    instants = [timestamp.replace(tzinfo=UTC) for timestamp in TABLE["seen"].to_pylist()]
    return replace_column("seen", pa.array(instants, pa.timestamp(unit, time_zone)))


def write_polars(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def write_indexed(index):
    return TABLE.to_pandas().set_axis(index).to_parquet()


def make_variants():
    """Return the content of each variant, by name."""
    variants = {
        f"codec {codec}": write_arrow(compression=codec)
        for codec in ("none", "gzip", "brotli", "lz4", "zstd")
    }
    casts = [
        *(
            ("size", arrow_type)
            for arrow_type in (pa.int8(), pa.uint8(), pa.int16(), pa.uint32(), pa.uint64())
        ),
        ("size", pa.float64()),
        ("rate", pa.float32()),
        ("rate", pa.float16()),
        ("city", pa.large_string()),
        ("city", pa.string_view()),
        ("city", pa.binary()),
        ("city", pa.dictionary(pa.int8(), pa.string())),
        ("label", pa.dictionary(pa.int32(), pa.large_string())),
        ("built", pa.date64()),
        ("built", pa.timestamp("ns")),
        *(("seen", pa.timestamp(unit)) for unit in ("s", "ms", "ns")),
    ]
    variants |= {f"{name} as {arrow_type}": cast_column(name, arrow_type) for name, arrow_type in casts}
    zones = [
        ("s", "UTC"),
        ("ms", "America/Recife"),
        ("us", "-03:00"),
        ("ns", "Asia/Kolkata"),
        ("us", "+05:30"),
    ]
    variants |= {f"zone {time_zone}": write_zoned(unit, time_zone) for unit, time_zone in zones}
    numbers = np.arange(ROW_COUNT)
    return variants | {
        "row groups": write_arrow(row_group_size=3),
        "format 1.0": write_arrow(version="1.0"),
        "data page 2": write_arrow(data_page_version="2.0", data_page_size=1, write_page_checksum=True),
        "no Arrow schema": write_arrow(store_schema=False, write_statistics=False),
        "Spark": write_arrow(flavor="spark", store_schema=False),
        "delta encodings": write_arrow(
            use_dictionary=False,
            column_encoding={
                "size": "DELTA_BINARY_PACKED",
                "city": "DELTA_BYTE_ARRAY",
                "rate": "BYTE_STREAM_SPLIT",
            },
        ),
        "dictionary of integers": replace_column("size", TABLE["size"].dictionary_encode()),
        "decimal128": write_decimals(pa.decimal128(38, 10)),
        "decimal256": write_decimals(pa.decimal256(20, 2)),
        "decimal as integer": write_decimals(pa.decimal128(6, 2), store_decimal_as_integer=True),
        "polars": write_polars(pl.from_arrow(TABLE).cast({"city": pl.Categorical})),
        "pandas": TABLE.to_pandas().astype({"city": "category", "label": "category"}).to_parquet(),
        "pandas with nullable types": TABLE.to_pandas().convert_dtypes().to_parquet(),
        "pandas with a stored index": TABLE.to_pandas().to_parquet(index=True),
        "pandas with a filtered index": write_indexed(numbers**2),
        "pandas with a text index": write_indexed([f"row {number}" for number in numbers]),
        "pandas with two index levels": write_indexed(pd.MultiIndex.from_arrays([numbers // 8, numbers % 8])),
        "pandas with a column as index": TABLE.to_pandas().set_index("seen").to_parquet(),
        "gzipped": gzip.compress(write_arrow()),
    }


VARIANTS = make_variants()
FIT_OPTIONS = ["--target", "label", "-k", "3", "--group", "none", "--time", "none"]


def write_content(content, name="table.parquet"):
    Path(name).write_bytes(content)
    return name


def predict_file(vizinho, model_path, path):
    """Return the columns that `predict` adds to the file at `path`."""
    vizinho("predict", model_path, path, "--output", "predictions.parquet")
    predictions = pl.read_parquet("predictions.parquet")
    return predictions.select(pl.selectors.starts_with("pred", "prob"))


@pytest.fixture(scope="module")
def clean_model(vizinho, tmp_path_factory):
    directory = tmp_path_factory.mktemp("clean")
    vizinho(
        "fit",
        write_content(write_arrow(), directory / "clean.parquet"),
        *FIT_OPTIONS,
        "--model",
        directory / "clean.knn",
    )
    return directory / "clean.knn"


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_gives_the_clean_result(vizinho, clean_model, variant):
    path = write_content(VARIANTS[variant])
    expected = pl.from_arrow(TABLE)
    values = read_table(path)
    assert sorted(values.columns) == sorted(expected.columns)
    assert values.select(expected.columns).cast(expected.schema).equals(expected)

    vizinho("fit", path, *FIT_OPTIONS, "--model", "variant.knn")
    X = expected.drop("label")
    probabilities = load(clean_model).predict_proba(X)
    np.testing.assert_array_equal(load("variant.knn").predict_proba(X), probabilities)
    predictions = predict_file(vizinho, clean_model, path)
    assert predictions.to_series().to_list() == load(clean_model).predict(X).tolist()


@pytest.mark.parametrize("name", ["table.csv", "table.xlsx", "table"])
def test_format_does_not_depend_on_the_suffix(name):
    assert read_table(write_content(write_arrow(), name)).equals(pl.from_arrow(TABLE))


def test_text_with_the_suffix_of_parquet_is_read_as_text():
    assert read_table(write_content(b"x,y\n1,a\n2,b\n")).rows() == [(1, "a"), (2, "b")]


def corrupt_first_page():
    content = write_arrow()
    return content[:4] + b"\xff" * 200 + content[204:]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (write_arrow(TABLE[:0]), "no rows"),
        (write_polars(pl.from_arrow(TABLE).clear()), "no rows"),
        (write_arrow()[:1000], "Parquet data is corrupt"),
        (write_arrow()[:-1], "Parquet data is corrupt"),
        (write_arrow()[:4], "Parquet data is corrupt"),
        (corrupt_first_page(), "Parquet data is corrupt"),
        (write_arrow(TABLE.append_column("size", TABLE["size"])), "'size'"),
    ],
    ids=[
        "no bytes",
        "no rows",
        "no row groups",
        "half",
        "no last byte",
        "magic number",
        "bad page",
        "repeated name",
    ],
)
def test_unreadable_file_names_the_cause(vizinho, clean_model, content, message):
    path = write_content(content)
    with pytest.raises(TableError, match=message):
        read_table(path)
    assert message in vizinho.run_failing("fit", path, *FIT_OPTIONS)
    assert message in vizinho.run_failing("predict", clean_model, path)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([["a", "b"]] * ROW_COUNT),
        pa.array([{"x": 1, "y": "a"}] * ROW_COUNT),
        pa.array([[("x", 1)]] * ROW_COUNT, pa.map_(pa.string(), pa.int64())),
        pa.array([b"\xff" * 16] * ROW_COUNT, pa.binary(16)),
    ],
    ids=["list", "struct", "map", "binary"],
)
def test_nested_column_is_named_unless_it_is_unused(vizinho, clean_model, column):
    path = write_content(write_arrow(TABLE.append_column("extra", column)))
    assert "column 'extra' holds" in vizinho.run_failing("fit", path, *FIT_OPTIONS)
    vizinho("fit", path, *FIT_OPTIONS, "--drop", "extra", "--model", "variant.knn")
    expected = load(clean_model).predict(pl.from_arrow(TABLE).drop("label")).tolist()
    assert predict_file(vizinho, "variant.knn", path).to_series().to_list() == expected
    assert "only Parquet can store" in vizinho.run_failing("predict", clean_model, path)
