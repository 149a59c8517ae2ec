import io

import numpy as np
import polars as pl
import pytest

from vizinho import TableWarning, read_table
from vizinho.files.formats import delimited
from vizinho.files.reading import read_file, stream_file

AGES = list(range(18, 80))


def make_csv(**columns):
    return io.StringIO(pl.DataFrame(columns, strict=False).write_csv())


@pytest.mark.parametrize(
    ("valid_values", "sentinels"),
    [
        (AGES, [-999, -999]),
        (AGES, [-999]),
        ([120, 830, 15, 400], [-999]),
        (AGES, [-999.9, -999.9]),
        (AGES, [-9999, -9999, -8888]),
        (AGES, [-32768, -32768]),
        ([0, 1234, 56789], [-99, -99]),
        ([-10, 0, 35], [-9999, -9999]),
    ],
)
def test_sentinel_values_become_null_with_warning(valid_values, sentinels):
    x = [float(value) for value in valid_values + sentinels]
    with pytest.warns(TableWarning, match="missing value in 'x'.*missing='none'"):
        values = read_table(make_csv(x=x), decimal=".")["x"]
    assert values.to_list() == valid_values + [None] * len(sentinels)
    assert read_table(make_csv(x=x), missing="none")["x"].null_count() == 0


@pytest.mark.parametrize(
    ("other_values", "outliers"),
    [
        (AGES, [1000] * 3),
        (AGES, [-500] * 2),
        (AGES, [999] * 10),
        (AGES, [999.9, 999.9]),
        ([1, 2, 3], [99, 99]),
        ([0, 1, 2], [-9, -9]),
        ([-60, -20, -5], [-999, -999]),
        ([-60, 10, 200], [-999, -999]),
    ],
)
def test_possible_code_without_evidence_is_kept_with_warning(other_values, outliers):
    x = [float(value) for value in other_values + outliers]
    with pytest.warns(TableWarning, match=f"{outliers[0]} lies far outside.*kept as a value.*in missing"):
        assert read_table(make_csv(x=x))["x"].to_list() == x
    assert read_table(make_csv(x=x), missing=outliers[0])["x"].null_count() == len(outliers)


@pytest.mark.parametrize(
    ("value", "column_count", "is_code"),
    [(-200, 1, False), (-200, 2, True), (-9, 2, True), (99, 2, False), (99, 3, True), (1000, 5, False)],
)
def test_outlier_that_several_columns_share_is_a_code(value, column_count, is_code):
    columns = {
        f"x{index}": [1, 2, 3] + [None] * (column_count - index) + [value] * (2 + index)
        for index in range(column_count)
    }
    values = read_file(make_csv(**columns)).values
    assert (value in values["x0"]) != is_code


@pytest.mark.parametrize(("value", "column_count"), [(-500, 2), (999, 3)])
def test_amount_in_the_same_rows_of_related_columns_is_kept(value, column_count):
    columns = {f"x{index}": [10 + index, 20 + index, 35, value, value] for index in range(column_count)}
    table = read_file(make_csv(**columns))
    assert table.values.to_dict(as_series=False) == columns
    assert "kept as a value" in table.notes[0]


def test_outlier_in_the_same_rows_of_columns_on_different_scales_is_a_code():
    values = read_file(make_csv(celsius=[12, 20, 31, -200, -200], hpa=[990, 1010, 1020, -200, -200])).values
    assert values.null_count().row(0) == (2, 2)


def test_class_is_never_a_code():
    table = read_file(make_csv(x=[1, 2, 3, -999, -999, 4], y=[0, 1, 2, -999, -999, 7]), missing={"y": 7})
    table = table.as_categorical("y")
    assert table.values["y"].to_list() == ["0", "1", "2", "-999", "-999", None]
    assert table.columns[1].codes == [7]
    (note,) = table.notes
    assert "-999 was taken as a missing value in 'x'," in note


def test_air_quality_code_is_masked_in_every_column(data):
    path = data / "wild" / "AirQualityUCI.csv"
    expected = pl.read_csv(path, infer_schema_length=None)[:, 2:].select((pl.all() == -200).sum())
    assert read_file(path).values[:, 2:].null_count().row(0) == expected.row(0)


@pytest.mark.parametrize(
    "values",
    [
        [*AGES, 99, 99, 100, 100],
        [*AGES, 0, 0, 0],
        [*AGES, 9999],
        [*AGES, 500001, 500001],
        [0, 0, 0, 2174, 41310, 99999, 99999],
        [0, 1000] * 9,
        [*range(-7, 8), -100, -100, 100, 100, 100],
        [-250, -200, -200, -30, 40, 300],
    ],
)
def test_valid_extreme_values_are_preserved(values):
    x = [float(value) for value in values]
    assert read_table(make_csv(x=x))["x"].to_list() == values


def test_sentinel_of_one_column_applies_to_other_columns_and_later_files():
    training = read_file(
        make_csv(a=[1, 2, 3, -200, -200], b=[5, 900, 1100, 70, -200], c=[-300, -200, 0, 50, 9], d=range(5))
    )
    assert training.values.null_count().row(0) == (2, 1, 0, 0)

    table = read_file(make_csv(a=[-200], b=[6], c=[-200], d=[-200]), like=training.columns)
    assert table.values.row(0) == (None, 6, -200, None)
    assert table.notes == []


def test_missing_option_applies_globally_and_by_column():
    file = make_csv(a=[0, 1, -1], b=[0, 1, -1], c=["x", "unknown", "-1"])
    values = read_table(file, missing=[-1, {"A": 0, "c": "unknown"}])
    assert values.rows() == [(None, 0, "x"), (1, 1, None), (None, None, None)]


def test_sentinels_are_counted_across_batches(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    x = np.random.default_rng(0).integers(100, 200, 500)
    x[[3, 480]] = -9999
    with stream_file(make_csv(x=x)) as stream:
        values = pl.concat(batch.values for batch in stream)
    assert values["x"].is_null().arg_true().to_list() == [3, 480]
