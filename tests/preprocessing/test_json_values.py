import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from vizinho.preprocessing.json_values import from_json, to_json

VALUES = [
    None,
    True,
    7,
    2**70,
    0.1,
    1.0,
    float("inf"),
    "007",
    b"\xff",
    Decimal("1.10"),
    ("a", 1),
    [1, (2,)],
    {1: "a", "1": 2.5},
    {"float": "x"},
    dt.date(2024, 1, 31),
    dt.time(1, 2),
    dt.timedelta(-1, 2, 3),
    dt.datetime(2024, 1, 31, 1, tzinfo=dt.UTC),
    pd.Interval(0.5, 2.0, "left"),
]


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_round_trip_preserves_value_and_type(value):
    text = json.dumps(to_json(value), allow_nan=False)
    assert repr(from_json(json.loads(text))) == repr(value)


def test_numpy_values_become_python_values():
    assert from_json(to_json(np.array(["2024-01-31"], "M8[ns]"))) == [dt.datetime(2024, 1, 31)]
    assert to_json(np.array([1, 2], np.int8)) == [1, 2]
