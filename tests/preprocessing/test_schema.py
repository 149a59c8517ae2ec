import datetime as dt
import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vizinho import KNNImputer, KNNRegressor
from vizinho.preprocessing.cycles import CyclicEncoder, TimeOfDayEncoder
from vizinho.preprocessing.encoders.categorical import NominalEncoder
from vizinho.preprocessing.encoders.temporal import DateEncoder
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.tables import InputTable


@pytest.fixture
def schema():
    """A nominal column, and a date with a time of day that become five features."""
    cyclic = CyclicEncoder(DateEncoder("date"), TimeOfDayEncoder("hour"), ("week", "date", "day"))
    return Schema((NominalEncoder("shop", ("a", "b")), cyclic), ["hour", "dropped", "date", "shop"], True)


def test_multi_column_transformer_computes_its_features(schema):
    # The Unix epoch is a Thursday, so this date is one seventh of the way through the weekly cycle.
    table = pl.DataFrame({"hour": [6], "date": [dt.date(1970, 1, 2)], "shop": ["b"]})
    X_encoded, has_missing = schema.encode(InputTable(table), 1)
    week_angle = 2 * np.pi / 7
    assert_allclose(X_encoded, [[1, 30 * 3600, 0, 1, np.cos(week_angle), np.sin(week_angle)]], atol=1e-11)
    assert not has_missing

    groups = schema.feature_groups
    assert {group.name: group.decode_value(*X_encoded[0, group.feature_indices]) for group in groups} == {
        "shop": "b",
        "date": dt.datetime(1970, 1, 2, 6),
        "date: time of day": "06:00",
        "date: weekday": "Friday",
    }


def test_derived_features_refer_to_first_input_column(schema):
    assert schema.column_names == ["shop", "date", "hour"]
    assert schema.input_indices == [3, 2, 2, 2, 2, 2]


def test_sum_by_group_adds_cosine_and_sine(schema):
    assert_array_equal(schema.sum_by_group(np.array([[1, 2, 3, 4, 5, 6]])), [[1, 2, 7, 11]])


def test_restored_schema_equals_saved_one(schema):
    assert Schema.restore(json.loads(json.dumps(schema.get_state()))) == schema


@pytest.mark.parametrize(
    "entry", [["absent", None, ["day"]], ["date", "hour", ["month"]], ["shop", None, ["day"]]]
)
def test_restore_rejects_invalid_cyclic_entry(schema, entry):
    with pytest.raises(ValueError, match="invalid"):
        Schema.restore(schema.get_state() | {"calendars": [entry]})


@pytest.fixture
def record_model():
    X = [{"age": 20.0, "city": "Natal"}, {"age": 60.0, "city": "Recife"}, {"age": 45.0}]
    return KNNRegressor(1).fit(X, [1.0, 2.0, 3.0])


@pytest.mark.parametrize("record", [{"age": 58.0}, {"city": "Natal"}], ids=str)
def test_key_that_a_dict_lacks_is_missing_in_any_batch(record_model, record):
    complete = {"age": 30.0, "city": "Natal"}
    expected_distances, _ = record_model.kneighbors([dict.fromkeys(complete) | record], 3)
    for batch in ([record], [record, complete], [record] * 9):
        assert record_model.kneighbors(batch, 3)[0][0].tolist() == expected_distances[0].tolist()
    assert record_model.explain([record]).to_frame()["distance"][0] == expected_distances[0, 0]


@pytest.mark.parametrize("other_records", [[], [{"age": 30.0, "city": "Natal"}]], ids=["alone", "in a batch"])
def test_misspelled_key_is_an_error_in_any_batch(record_model, other_records):
    with pytest.raises(ValueError, match="lacks the columns 'age', and has the unknown keys 'aeg'"):
        record_model.predict([{"aeg": 58.0, "city": "Natal"}, *other_records])


def test_imputer_fills_a_key_that_a_lone_dict_lacks():
    imputer = KNNImputer(1).fit([{"age": 20.0, "city": "Natal"}, {"age": 60.0, "city": "Recife"}])
    assert imputer.transform([{"age": 58.0}]) == [{"age": 58.0, "city": "Recife"}]


@pytest.mark.parametrize(
    "dates",
    [
        ["2024-01-01", "2024-01-03", "2024-01-02"],
        ["2024-01-01T10:00:00", "2024-01-01T12:00:00", "2024-01-01T11:00:00"],
        ["2024-01", "2024-03", "2024-01"],
    ],
)
def test_imputed_date_text_keeps_its_format(dates):
    X = pl.DataFrame({"x": [1.0, 3.0, 2.0], "date": [*dates[:2], None]})
    assert KNNImputer(2).fit_transform(X)["date"].to_list() == dates
