import numpy as np
import polars as pl

from vizinho.workflow.row_ids import ScreenedTable
from vizinho.workflow.screening import ExclusionReason, find_excluded_columns

ROW_COUNT = 400


def test_ids_and_free_text_are_excluded_but_measurements_are_not():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "n": rng.permutation(ROW_COUNT) + 1000,
            "PassengerId": rng.integers(10**9, size=ROW_COUNT),
            "name": [f"Ana {index}" for index in range(ROW_COUNT)],
            "remark": [f"it was seen {index % 90} times" for index in range(ROW_COUNT)],
            "site": ["here"] * ROW_COUNT,
            "blank": pl.Series([None] * ROW_COUNT, dtype=pl.Float64),
            "income": rng.integers(10**9, size=ROW_COUNT),
            "year": np.arange(ROW_COUNT) + 1600,
            "store_id": rng.integers(5, size=ROW_COUNT),
            "number of visits": rng.integers(200, size=ROW_COUNT),
            "answer": rng.choice(["I do not agree at all", "I agree with all that"], ROW_COUNT),
            "town": [f"town {code}" for code in rng.integers(100, size=ROW_COUNT)],
            "flag": ["x", None] * (ROW_COUNT // 2),
        }
    )
    assert find_excluded_columns(ScreenedTable(table.get_columns())) == {
        "n": ExclusionReason.ROW_ID,
        "PassengerId": ExclusionReason.ROW_ID,
        "name": ExclusionReason.ROW_ID,
        "remark": ExclusionReason.FREE_TEXT,
        "site": ExclusionReason.CONSTANT,
        "blank": ExclusionReason.EMPTY,
    }
