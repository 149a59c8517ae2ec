"""Values keep their meaning on the way from a table to the model, whether it is a file or a data frame."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from vizinho import KNNClassifier, auto_fit, read_table


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["csv", "parquet", "polars", "pandas"])
def convert(request, tmp_path):
    """A function that converts a polars frame to an `X` of `auto_fit`."""

    def convert_table(table):
        if request.param in ("polars", "pandas"):
            return table if request.param == "polars" else table.to_pandas()
        path = tmp_path / f"table.{request.param}"
        getattr(table, f"write_{request.param}")(path)
        return path

    return convert_table


@pytest.mark.parametrize("last_class", [99, 999, -999])
def test_class_is_never_a_missing_value_code(rng, convert, last_class):
    y = np.repeat([1, 2, 3, last_class], [30, 30, 30, 6])
    table = pl.DataFrame({"x": np.repeat([0, 10, 20, 30], [30, 30, 30, 6]) + rng.random(96), "y": y})
    result = auto_fit(convert(table), "y", n_neighbors=1)
    assert sorted(map(int, result.model.classes_)) == sorted([1, 2, 3, last_class])
    assert result.evaluation.rows == 96
    assert not any(str(last_class) in note for note in result.notes)


def test_class_is_missing_on_request(rng, convert):
    table = pl.DataFrame({"x": rng.random(96), "y": np.repeat([1, 2, 3, 99], 24)})
    result = auto_fit(convert(table), "y", n_neighbors=1, missing={"y": 99})
    assert list(map(int, result.model.classes_)) == [1, 2, 3]


def test_code_in_a_target_of_counts_is_missing(rng, convert):
    y = rng.poisson(3, 300)
    y[:5] = -999
    result = auto_fit(convert(pl.DataFrame({"x": rng.random(300), "y": y})), "y", n_neighbors=1)
    assert result.evaluation.task == "regression"
    assert result.evaluation.rows == 295


@pytest.mark.parametrize("labels", [["0", 0, 1], ["1", 1.0, 0], [True, "True", False]], ids=str)
def test_labels_that_differ_only_in_type_are_refused(rng, labels):
    X = rng.random((30, 2))
    y = pd.Series(labels * 10, dtype=object)
    expected = f"{labels[0]!r} and {labels[1]!r}|{labels[1]!r} and {labels[0]!r}"
    with pytest.raises(ValueError, match=expected):
        auto_fit(X, y)
    with pytest.raises(ValueError, match=expected):
        KNNClassifier(1).fit(X, y)


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S-03:00", "%Y-%m"])
@pytest.mark.parametrize("is_series", [False, True])
def test_iso_text_in_a_frame_gives_the_model_of_the_file(rng, tmp_path, date_format, is_series):
    days = np.arange(300) if is_series else rng.integers(300, size=300)
    step = dt.timedelta(days=31 if date_format == "%Y-%m" else 1)
    dates = [f"{dt.datetime(1990, 1, 1, 8) + int(day) * step:{date_format}}" for day in days]
    x = rng.normal(size=300)
    y = x + (np.cumsum(rng.normal(size=300)) if is_series else 0)
    path = tmp_path / "table.csv"
    pl.DataFrame({"date": [None, *dates[1:]], "x": x.round(3), "y": y.round(3)}).write_csv(path)

    from_file = auto_fit(path, "y", n_neighbors=3)
    expected_json = from_file.to_json()
    expected_predictions = from_file.model.predict(read_table(path))
    for frame in (pd.read_csv(path), pl.read_csv(path)):
        from_frame = auto_fit(frame, "y", n_neighbors=3)
        frame_json = from_frame.to_json()
        for key in ("validation", "params", "rmse"):
            assert frame_json[key] == expected_json[key]
        assert frame_json["columns"][0]["kind"] == expected_json["columns"][0]["kind"]
        assert_array_equal(from_frame.model.predict(frame), expected_predictions)


def test_text_that_the_user_declares_categorical_stays_text(rng, convert):
    table = pl.DataFrame({"month": rng.choice(["2024-01", "2024-02"], 40), "y": rng.random(40)})
    model = auto_fit(convert(table), "y", n_neighbors=1, categorical=["month"]).model
    assert model.fitted_.transformer.schema.columns[0].categories == ("2024-01", "2024-02")


@pytest.mark.parametrize("convert", ["parquet", "polars", "pandas"], indirect=True)
def test_ordered_categories_are_ordinal(convert):
    sizes = ["small", "medium", "large", "huge"]
    table = pl.DataFrame({"size": pl.Series(sizes, dtype=pl.Enum(sizes)), "y": [1.5, 2.5, 3.5, 4.5]})
    result = auto_fit(convert(table), "y", n_neighbors=1, scale=None)
    distances, indices = result.model.kneighbors([{"size": "small"}], 4)
    assert distances.tolist() == [[0, 1, 2, 3]]
    assert indices.tolist() == [[0, 1, 2, 3]]
    assert result.to_json()["columns"][0]["reading"] == "ordered: small < medium < large < huge"
