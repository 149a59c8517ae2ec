import pytest

from vizinho.parsing.row_counter import is_row_counter


@pytest.mark.parametrize("numbers", [[0, 1], [1, 2, 3], [3, 1, 2], [2.0, 0.0, 1.0]])
def test_consecutive_integers_from_zero_or_one_are_a_counter(numbers):
    assert is_row_counter(numbers)


@pytest.mark.parametrize(
    "numbers",
    [[], [1], [2, 3, 4], [1975, 1976], [-1, 0, 1], [1, 2, 4], [1, 2, 2], [1, 1.5, 2], [1, float("nan")]],
)
def test_other_numbers_are_no_counter(numbers):
    assert not is_row_counter(numbers)


def test_omitted_rows_allow_as_many_absent_numbers():
    assert is_row_counter([2, 3, 5], omitted_row_count=2)
    assert not is_row_counter([2, 3, 5], omitted_row_count=1)
