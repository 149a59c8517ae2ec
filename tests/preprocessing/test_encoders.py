"""Tests of the interface that every column encoder implements."""

import datetime as dt
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from vizinho.preprocessing.column_reader import read_column
from vizinho.preprocessing.cycles import TimeOfDayEncoder
from vizinho.preprocessing.encoders.categorical import BooleanEncoder, NominalEncoder, OrdinalEncoder
from vizinho.preprocessing.encoders.numeric import NumericEncoder
from vizinho.preprocessing.encoders.temporal import DateEncoder, DurationEncoder

#: An encoder, a value, and its encoding.
EXAMPLES = [
    (NumericEncoder("x", na_values=(-999,)), 2.5, 2.5),
    (DateEncoder("x", has_time_zone=False), dt.datetime(1970, 1, 2, 1), 90_000),
    (DurationEncoder("x"), dt.timedelta(minutes=2), 120),
    (NominalEncoder("x", ("a", "b"), na_values=("?",)), "b", 1),
    (BooleanEncoder("x"), True, 1),
    (OrdinalEncoder("x", ("S", "M", "L")), "L", 2),
]


def make_column(values):
    return read_column(np.array(values, object))


@pytest.mark.parametrize(("encoder", "value", "expected"), EXAMPLES)
def test_values_and_columns_are_encoded_identically(encoder, value, expected):
    missing_values = [None, *encoder.na_values]
    values = [value, *missing_values]
    expected_column = [expected, *np.full(len(missing_values), np.nan)]
    assert_array_equal([encoder.encode_value(value, []) for value in values], expected_column)
    assert_array_equal(encoder.encode_column(make_column(values)), expected_column)


@pytest.mark.parametrize(("encoder", "expected", "encoded"), EXAMPLES)
def test_decoding_inverts_encoding(encoder, expected, encoded):
    assert encoder.decode_value(encoded) == expected
    assert encoder.decode_value(np.nan) is None
    assert encoder.decode_column(np.array([encoded, encoded], float)).tolist() == [expected, expected]


@pytest.mark.parametrize("encoder", [encoder for encoder, _, _ in EXAMPLES])
def test_restored_encoder_equals_saved_one(encoder):
    record = json.loads(json.dumps(encoder.get_state()))
    assert type(encoder).restore(record) == encoder


@pytest.mark.parametrize(("encoder_type", "expected"), [(NominalEncoder, -1), (OrdinalEncoder, np.nan)])
def test_unseen_category_is_reported_and_decodes_to_none(encoder_type, expected):
    encoder = encoder_type("x", ("a", "b"))
    unseen_categories = []
    assert_array_equal(encoder.encode_column(make_column(["b", "c"]), unseen_categories), [1, expected])
    assert unseen_categories == ["c"]
    assert encoder.decode_value(expected) is None


def test_only_nominal_encoders_merge_different_categories():
    merged = NominalEncoder("x", ("b", "c")).merge(NominalEncoder("x", ("a", "c")))
    assert merged == NominalEncoder("x", ("a", "b", "c"))
    assert OrdinalEncoder("x", ("b", "c")).merge(OrdinalEncoder("x", ("a", "c"))) is None
    assert NominalEncoder("x", ("a",)).merge(NumericEncoder("x")) is None
    assert NumericEncoder("x").merge(DurationEncoder("x")) is None


@pytest.mark.parametrize(
    ("value", "expected_hours"),
    [(14, 14), ("14:30", 14.5), ("1430 UTC", 14.5), ("2:30 pm", 14.5), ("12 am", 0), (dt.time(6, 15), 6.25)],
)
def test_time_of_day_is_encoded_as_seconds(value, expected_hours):
    assert TimeOfDayEncoder("x").encode_value(value, []) == expected_hours * 3600


def test_time_of_day_beyond_24_hours_raises():
    with pytest.raises(ValueError, match="holds times of day, but has the value 25"):
        TimeOfDayEncoder("x").encode_column(read_column(np.array([1, 25])))
