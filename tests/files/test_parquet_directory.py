import pandas as pd
import polars as pl
import pytest

from vizinho.files.parquet_directory import scan_parquet_directory


@pytest.mark.parametrize(
    ("other_categories", "expected_dtype"),
    [(["low", "high"], pl.Enum(["low", "high"])), (["low", "mid", "high"], pl.Categorical())],
)
def test_categories_are_ordered_if_all_files_agree(tmp_path, other_categories, expected_dtype):
    for index, categories in enumerate([["low", "high"], other_categories]):
        sizes = pd.Categorical(["high", "low"], categories, ordered=True)
        pd.DataFrame({"size": sizes}).to_parquet(tmp_path / f"{index}.parquet")
    assert scan_parquet_directory(str(tmp_path)).schema["size"] == expected_dtype
