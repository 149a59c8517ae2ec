"""A table is prepared identically whether it is a file or a data frame of any library."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from vizinho.workflow.preparation import prepare_table
from vizinho.workflow.screening import ExclusionReason
from vizinho.workflow.training_file import prepare_file
from vizinho.workflow.training_table import DatasetOptions

ROW_COUNT = 60


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    age = rng.integers(18, 80, ROW_COUNT)
    age[:3] = -999
    return pl.DataFrame(
        {
            "id": np.arange(ROW_COUNT),
            "age": age,
            "height": rng.normal(170, 10, ROW_COUNT).round(1),
            "city": rng.choice(["Recife", "Natal"], ROW_COUNT),
            "is_member": rng.random(ROW_COUNT) < 0.5,
            "joined": [dt.date(2024, 1, day) for day in rng.integers(1, 29, ROW_COUNT)],
            "site": "here",
            "price": [*rng.normal(100, 10, ROW_COUNT - 1).round(2).tolist(), None],
        }
    )


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_files_and_frames_give_the_same_dataset(frame, convert, tmp_path):
    path = tmp_path / "table.csv"
    frame.write_csv(path)
    from_file = prepare_file(path, "price", DatasetOptions(), {})
    from_frame = prepare_table(convert(frame), "price", DatasetOptions())

    for prepared in (from_file, from_frame):
        assert prepared.task == "regression"
        assert prepared.row_count == ROW_COUNT - 1
        assert prepared.excluded_columns == {"id": ExclusionReason.ROW_ID, "site": ExclusionReason.CONSTANT}
        assert prepared.missing_counts == {"age": 3, "height": 0, "city": 0, "is_member": 0, "joined": 0}
        assert prepared.column_params["missing"]["age"] == [-999]
    assert [column.kind for column in from_frame.columns] == [column.kind for column in from_file.columns]
    assert_array_equal(from_frame.dataset.X_encoded, from_file.dataset.X_encoded)


def test_numbers_mixed_with_booleans_are_screened_as_numbers():
    X = [[True], *([index + 0.5] for index in range(ROW_COUNT - 1))]
    prepared = prepare_table(X, [0, 1] * (ROW_COUNT // 2), DatasetOptions())
    assert prepared.columns[0].kind == "number"
    assert prepared.excluded_columns == {}
