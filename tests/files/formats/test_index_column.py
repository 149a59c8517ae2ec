import numpy as np
import pandas as pd
import pytest

from vizinho.files.reading import read_file


@pytest.mark.parametrize(
    "select_rows",
    [
        pytest.param(lambda frame: frame, id="all"),
        pytest.param(lambda frame: frame.head(1), id="one"),
        pytest.param(lambda frame: frame.iloc[[0, 2, 3, 4, 6]], id="few"),
        pytest.param(lambda frame: frame.sample(frac=1, random_state=0), id="shuffled"),
        pytest.param(lambda frame: frame.sample(frac=0.2, random_state=0), id="sampled"),
        pytest.param(lambda frame: frame[frame["x"] > 0], id="filtered"),
    ],
)
def test_index_from_pandas_is_omitted(read_content, select_rows):
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=3000), "y": "a"})
    assert read_content(select_rows(frame).to_csv()).values.columns == ["x", "y"]


@pytest.mark.parametrize(
    "numbers",
    [
        range(1975, 2018),
        range(18, 66),
        range(0, 300, 5),
        [2019, 2020],
        [1, 2, 4, 8],
        [0, 1, 2, 4, 8],
        [0, 1, 10, 100, 1000],
        [10, 25, 37],
        [0, 1, 0, 1],
    ],
)
def test_other_unnamed_numbers_are_kept(read_content, numbers):
    content = ",x,y\n" + "".join(f"{number},1.5,a\n" for number in numbers)
    assert read_content(content).values["column_1"].to_list() == list(numbers)


def test_published_workbook_with_unnamed_years(data):
    values = read_file(data / "wild" / "fluidmilk.xlsx").values
    assert values["column_1"].to_list() == list(range(1975, 2018))
