import numpy as np
import pytest

from vizinho.parsing.column_names import ColumnLookupError, find_columns, split_column_names

NAMES = ["Preço médio", "lag-1", "0", "age"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (None, []),
        ("age", ["age"]),
        ([1, -1], ["lag-1", "age"]),
        (np.int64(1), ["lag-1"]),
        (3.0, ["age"]),
        (0, ["0"]),  # A name takes precedence over a position.
    ],
)
def test_a_parameter_takes_exact_names_and_positions(keys, expected):
    assert find_columns(keys, NAMES, parameter="drop") == expected


@pytest.mark.parametrize("key", ["AGE", 4, -5, 1.5, True])
def test_an_unknown_key_names_the_parameter(key):
    with pytest.raises(ColumnLookupError, match="drop names the column"):
        find_columns([key], NAMES, parameter="drop")


def test_a_file_header_matches_without_case_accents_or_spacing():
    assert find_columns(["preco_medio", "AGE"], NAMES) == ["Preço médio", "age"]
    with pytest.raises(ColumnLookupError, match="no column 'lag1'"):
        find_columns("lag1", NAMES)


def test_an_ambiguous_name_is_an_error_unless_it_matches_exactly():
    assert find_columns("Age", ["Age", "AGE"]) == ["Age"]
    with pytest.raises(ColumnLookupError, match="could be any of 'Age', 'AGE'"):
        find_columns("age", ["Age", "AGE"])


def test_commas_split_a_key_unless_it_is_a_name():
    assert split_column_names(["a, c", "a,b"], ["a", "b", "c", "a,b"]) == ["a", "c", "a,b"]
