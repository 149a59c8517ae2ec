import numpy as np
import polars as pl

from vizinho.workflow.leakage import find_leaks

ROW_COUNT = 400


def find_leaking_columns(X, y):
    return [leak.columns for leak in find_leaks(X, pl.Series(y))]


def test_columns_that_determine_the_class_are_leaks():
    rng = np.random.default_rng(0)
    x = rng.normal(size=ROW_COUNT)
    y = pl.Series(np.where(x > 0, "up", "down"))
    X = pl.DataFrame(
        {
            "relabeled": y + "!",
            "thresholded": x,
            "correlated": x + 0.3 * rng.normal(size=ROW_COUNT),
            "noise": rng.integers(3, size=ROW_COUNT),
        }
    )
    expected = [["relabeled"], ["thresholded"]]
    assert find_leaking_columns(X, y) == expected
    # Sorting the table by class must not create further leaks.
    order = y.arg_sort()
    assert find_leaking_columns(X[order], y[order]) == expected


def test_sums_and_monotonic_functions_of_the_target_are_leaks():
    rent, tax, noise = np.random.default_rng(0).lognormal(size=(3, ROW_COUNT))
    total = rent + tax
    total[:5] *= 10  # Mistyped rows must not hide the sum.
    X = pl.DataFrame({"noise": noise, "tax": tax, "total": total, "correlated": rent * noise**0.4})
    assert [sorted(columns) for columns in find_leaking_columns(X, rent)] == [["tax", "total"]]
    assert find_leaking_columns(X.drop("total").with_columns(log=np.log(rent)), rent) == [["log"]]


def test_mostly_zero_target_is_not_a_sum_of_noise_columns():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(ROW_COUNT) < 0.1, rng.lognormal(size=ROW_COUNT), 0)
    assert find_leaking_columns(pl.DataFrame(rng.normal(size=(ROW_COUNT, 4))), y) == []
