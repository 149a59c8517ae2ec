import numpy as np
import polars as pl
import pytest

from vizinho.workflow.sort_order import are_steps_even, forms_runs_along, is_monotonic_along


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (list("bbaacc"), True),
        (list("bbaabb"), False),
        (list("abcdef"), False),
        ([9.0, 7.0, 7.0, 3.0, None, 1.0], True),
        ([1.0, 2.0, 4.0, 3.0, 5.0, 6.0], False),
        ([1] * 6, False),
    ],
)
def test_sorted_columns_are_monotonic_or_form_runs(values, expected):
    order = [3, 0, 5, 1, 4, 2]
    shuffled_values = pl.Series(values).gather(order)
    sort_key = pl.Series(order)
    assert (
        forms_runs_along(shuffled_values, sort_key) or is_monotonic_along(shuffled_values, sort_key)
    ) == expected


@pytest.mark.parametrize("row_count", [6, 30])
def test_steps_of_a_sorted_sample_are_seldom_even(row_count):
    rng = np.random.default_rng(1)
    samples = np.sort(rng.normal(size=(200, row_count)))
    assert np.mean([are_steps_even(np.diff(sample)) for sample in samples]) < 0.04
    assert are_steps_even(np.diff(1.5 ** np.arange(row_count)))
