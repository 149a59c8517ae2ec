"""F-tests of whether one column predicts another."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

#: The significance level of the tests.
MAX_P_VALUE = 0.01

#: A numeric column is cut at its quantiles into bins of at least this many rows.
_MIN_ROWS_PER_BIN = 10
_MAX_BIN_COUNT = 10
#: A larger table is tested on a sample of about this many rows at most.
_MAX_SAMPLE_SIZE = 20_000


class Association(NamedTuple):
    """The result of an F-test."""

    #: The fraction of the target's variance that is explained, adjusted for the number of fitted parameters.
    adjusted_r2: float
    p_value: float


def measure_association(column: pl.Series, target: pl.Series) -> Association:
    """Test whether `target` differs between the categories of a text `column`, or the bins of a numeric one.

    A numeric target is replaced by its ranks, and a text target by an indicator of each class. Two numeric columns are
    also tested for a rank correlation, which has more power in a few rows, and the more significant result is returned.
    """
    rows = pl.DataFrame({"column": column, "target": target}).drop_nulls()
    # Sampling by a hash of the value keeps categories whole, and does not depend on the order of the rows.
    stride = 1 + len(rows) // _MAX_SAMPLE_SIZE
    rows = rows.filter(pl.col("column").hash() % stride == 0)
    row_count = len(rows)
    if column.dtype == pl.String:
        groups = _encode_values(rows["column"])
    else:
        bin_count = int(np.clip(row_count // _MIN_ROWS_PER_BIN, 2, _MAX_BIN_COUNT))
        groups = (rows["column"].rank("min").cast(pl.Int64).to_numpy() - 1) * bin_count // max(row_count, 1)
    group_count = int(np.count_nonzero(np.bincount(groups)))
    if not 2 <= group_count < row_count or rows["target"].n_unique() == 1:
        return Association(0.0, 1.0)

    total_sum_of_squares = _sum_squared_residuals(rows["target"], np.zeros_like(groups))
    within_sum_of_squares = _sum_squared_residuals(rows["target"], groups)
    association = _run_f_test(within_sum_of_squares / total_sum_of_squares, group_count, row_count)
    if pl.String not in (column.dtype, target.dtype):
        correlation = np.corrcoef(rows["column"].rank(), rows["target"].rank())[0, 1]
        # Spearman's correlation is a linear fit of the ranks, with two parameters and R² = correlation ** 2.
        trend = _run_f_test(1 - correlation**2, 2, row_count)
        association = min(association, trend, key=lambda result: (result.p_value, -result.adjusted_r2))
    # In a few rows the F-test overstates the significance. An exact permutation test cannot give a p-value below the
    # probability that a random order of the targets is sorted, so that is the lower bound.
    return association._replace(p_value=max(association.p_value, _compute_sorted_probability(rows["target"])))


def _compute_sorted_probability(values: pl.Series) -> float:
    """Return the probability that a random permutation of `values` is ascending or descending."""
    from scipy.special import gammaln

    value_counts = np.bincount(_encode_values(values))
    # Of the n! permutations, prod(value_counts!) are ascending, and as many are descending.
    return 2 * math.exp(gammaln(value_counts + 1).sum() - gammaln(len(values) + 1))


def _run_f_test(residual_fraction: float, parameter_count: int, row_count: int) -> Association:
    """Test a least-squares fit that leaves `residual_fraction` of the total sum of squares."""
    from scipy.special import fdtrc

    if residual_fraction <= 0:
        return Association(1.0, 0.0)
    residual_degrees_of_freedom = row_count - parameter_count
    residual_mean_square = residual_fraction / residual_degrees_of_freedom
    model_mean_square = max(1 - residual_fraction, 0) / (parameter_count - 1)
    return Association(
        adjusted_r2=1 - residual_mean_square * (row_count - 1),
        p_value=float(
            fdtrc(parameter_count - 1, residual_degrees_of_freedom, model_mean_square / residual_mean_square)
        ),
    )


def _encode_values(values: pl.Series) -> NDArray[np.int64]:
    """Return consecutive codes from 0, in ascending order of the values."""
    return values.rank("dense").cast(pl.Int64).to_numpy() - 1


def _sum_squared_residuals(target: pl.Series, groups: NDArray[np.int64]) -> float:
    """Return the sum of squared differences between `target` and the mean of each row's group."""
    group_sizes = np.bincount(groups)
    if target.dtype == pl.String:
        classes = _encode_values(target)
        class_count = classes.max() + 1
        cells, cell_sizes = np.unique(groups * class_count + classes, return_counts=True)
        # Summed over the class indicators, a group of n rows with n_c in class c contributes n - sum(n_c ** 2) / n.
        return float(len(target) - (cell_sizes**2 / group_sizes[cells // class_count]).sum())
    ranks = target.rank().to_numpy()
    group_means = np.bincount(groups, ranks) / np.maximum(group_sizes, 1)
    return float(((ranks - group_means[groups]) ** 2).sum())
