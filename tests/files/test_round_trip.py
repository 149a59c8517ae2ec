"""Reading what `write_table` wrote returns the same values, for every type and format."""

import math
import random
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest

from vizinho.files.reading import read_file
from vizinho.files.writing import OutputFormat, write_table

ROW_COUNT = 30
WORDS = [
    "ação",
    "x",
    "日本",
    "≥7",
    "a b",
    '"q"',
    "it's",
    "+ve",
    "-ve",
    "=1+1",
    "@a",
    "'=b",
    "_x0041_",
    "<b>",
    "#",
]
DELIMITERS = [",", ";", "|", "'", '"', " ", "/"]
#: Text that only a declared type distinguishes from a number, a date, a missing value or another spelling.
AMBIGUOUS_TEXTS = ["1.10", "1.1", "007", "NA", "?", "", " a", "a ", "A", "a\nb", "true", "2024-01-31"]
SIZES = ["small", "medium", "large"]


def draw_text(rng):
    return rng.choice(WORDS) + "".join(
        rng.choice(DELIMITERS) + rng.choice(WORDS) for _ in range(rng.randrange(3))
    )


def draw_datetime(rng):
    start, end = rng.choice(
        [(datetime(1, 1, 2), datetime(9999, 1, 1)), (datetime(1895, 1, 1), datetime(2100, 1, 1))]
    )
    seconds = rng.randrange(int((end - start).total_seconds()))
    return start + timedelta(seconds=seconds, microseconds=rng.choice([0, 123_000, rng.randrange(10**6)]))


def draw_float(rng):
    return rng.choice([rng.random(), rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300), 3.125, math.inf])


#: The dtype of each column, and a function that draws one of its values.
GENERATORS = {
    "int8": (pl.Int8, lambda rng: rng.randint(-128, 127)),
    "int64": (pl.Int64, lambda rng: rng.randint(-(2**63), 2**63 - 1) >> rng.choice([0, 0, 9, 40])),
    "uint64": (pl.UInt64, lambda rng: rng.randrange(2**64)),
    "int128": (pl.Int128, lambda rng: rng.randrange(10**30)),
    "float32": (pl.Float32, lambda rng: rng.randrange(10**4) / 16),
    "float64": (pl.Float64, draw_float),
    "whole_float": (pl.Float64, lambda rng: float(rng.randrange(100))),
    "three_decimals": (pl.Float64, lambda rng: (rng.randrange(100, 10**5) * 10 + 3) / 1000),
    "decimal": (pl.Decimal(12, 3), lambda rng: Decimal(rng.randrange(1000, 10**6)).scaleb(-3)),
    "boolean": (pl.Boolean, lambda rng: rng.random() < 0.5),
    "date": (pl.Date, lambda rng: draw_datetime(rng).date()),
    "datetime": (pl.Datetime("us"), draw_datetime),
    "zoned": (
        pl.Datetime("us", "America/Recife"),
        lambda rng: draw_datetime(rng).replace(year=2024, tzinfo=UTC),
    ),
    "time": (pl.Time, lambda rng: time(rng.randrange(24), rng.randrange(60), 0, rng.choice([0, 1]))),
    "duration": (pl.Duration("us"), lambda rng: timedelta(seconds=rng.randint(-(10**8), 10**8) / 8)),
    "=text": (pl.String, draw_text),
    "*": (pl.String, lambda rng: f"{rng.randrange(1000):05}"),
    "region": (pl.Categorical, lambda rng: rng.choice(["NA", "EU", "AS"])),
    "size": (pl.Enum(SIZES), lambda rng: rng.choice(SIZES)),
}


def draw_frame(rng):
    columns = [pl.Series("row", range(ROW_COUNT))]
    for name, (dtype, draw_value) in GENERATORS.items():
        values = [None if rng.random() < 0.1 else draw_value(rng) for _ in range(ROW_COUNT)]
        columns.append(pl.Series(name, values, dtype))
    rng.shuffle(columns)
    return pl.DataFrame(columns)


def convert_to_expected(value, dtype):
    """Return `value` in the type that the reader documents for `dtype`."""
    match value:
        case datetime() if value.tzinfo is not None:
            return value.astimezone(UTC).replace(tzinfo=None)
        case timedelta():
            return value.total_seconds()
        case time():
            return value.isoformat()
        case Decimal():
            return float(value)
        case int() if dtype == pl.Int128:
            return str(value)
    return value


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("suffix", OutputFormat)
def test_values_of_every_type_round_trip(tmp_path, suffix, seed):
    rng = random.Random(f"{suffix}{seed}")
    frame = draw_frame(rng)
    path = tmp_path / f"table{suffix}"
    separator, decimal = [(None, "."), (";", ","), (None, ",")][seed]
    write_table(frame.iter_slices(rng.randint(5, ROW_COUNT)), path, separator=separator, decimal=decimal)

    table = read_file(path)
    assert table.values.columns == frame.columns
    for actual, written in zip(table.values, frame, strict=True):
        expected = [convert_to_expected(value, written.dtype) for value in written]
        assert actual.to_list() == expected, written.name
    assert table.notes == []


@pytest.mark.parametrize("seed", range(3))
def test_parquet_keeps_dtypes_and_ambiguous_text(tmp_path, seed):
    rng = random.Random(seed)
    names = ["int64", "uint64", "float64", "whole_float", "boolean", "date", "datetime", "size"]
    frame = draw_frame(rng).select(
        *names,
        text=pl.Series(rng.choices(AMBIGUOUS_TEXTS, k=ROW_COUNT)),
        midnight=pl.col("date").cast(pl.Datetime("us")),
        nanoseconds=pl.Series([rng.randrange(2**62) for _ in range(ROW_COUNT)]).cast(pl.Datetime("ns")),
    )
    write_table(frame.iter_slices(7), tmp_path / "table.parquet")
    values = read_file(tmp_path / "table.parquet").values
    assert values.schema == frame.schema
    assert values.equals(frame)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_cells_with_formulas_and_apostrophes_round_trip(tmp_path, separator):
    rng = random.Random(0)
    tokens = [*"=+-@'\",;|\n\t 1", "a", "é"]
    texts = [rng.choice(tokens[:-4]) + "".join(rng.choices(tokens, k=rng.randrange(7))) for _ in range(2000)]
    frame = pl.DataFrame({"row": range(len(texts)), "text": texts})
    write_table(frame, tmp_path / "table.csv", separator=separator)
    cells = read_file(tmp_path / "table.csv", separator=separator, categorical=["text"]).cells
    assert cells["text"].to_list() == texts
