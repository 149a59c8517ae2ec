"""Tests of whether a column is sorted when the rows are ordered by another column.

Every function ignores the rows in which `values` or `sort_key` is missing.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.workflow.association import MAX_P_VALUE

#: A value may form two runs instead of one only if the runs have at least this mean length.
_MIN_MEAN_RUN_LENGTH = 10
#: A sorted column may have this many steps backwards for each step forwards, as after rows were edited or appended.
_MAX_REVERSED_STEP_RATIO = 0.03
#: `are_steps_even` simulates its null distribution with this many samples.
_SIMULATED_SAMPLE_COUNT = 1000
#: The maximum number of steps in a simulated sample. With more observed steps than this, the test is conservative.
_MAX_SIMULATED_STEP_COUNT = 200


def forms_runs_along(values: pl.Series, sort_key: pl.Series) -> bool:
    """Return whether ordering the rows by `sort_key` makes equal `values` adjacent, as in b, b, a, a, c, c.

    Each value must form one run. Two runs for each value are accepted if the runs are long, as when a sorted test set
    was appended to a sorted training set.
    """
    ordered_values = _sort_along(values, sort_key)
    unique_count = ordered_values.n_unique()
    if not 2 <= unique_count <= len(ordered_values) // 2:
        return False
    run_count = ordered_values.rle_id()[-1] + 1
    max_run_count = min(2 * unique_count, len(ordered_values) // _MIN_MEAN_RUN_LENGTH)
    return bool(run_count == unique_count or run_count <= max_run_count)


def is_monotonic_along(values: pl.Series, sort_key: pl.Series) -> bool:
    """Return whether ordering the rows by `sort_key` sorts the numbers or dates in `values`, in either direction."""
    if values.dtype == pl.String:
        return False
    steps = compute_steps_along(values, sort_key)
    reversed_count, forward_count = sorted([np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)])
    return bool(reversed_count < _MAX_REVERSED_STEP_RATIO * forward_count)


def compute_steps_along(values: pl.Series, sort_key: pl.Series) -> NDArray[np.float64]:
    """Return the differences between consecutive numbers or dates in `values`, in the order of `sort_key`."""
    return np.diff(_sort_along(values, sort_key).to_physical().cast(pl.Float64).to_numpy())


def are_steps_even(steps: NDArray[np.float64]) -> bool:
    """Return whether `steps` are significantly more regular than the spacings of a sorted random sample.

    Adjacent spacings of a sample from any smooth distribution are approximately independent and exponential. Adjacent
    steps of a smooth function that is evaluated at equal intervals are approximately equal.
    """
    shape = (_SIMULATED_SAMPLE_COUNT, min(len(steps), _MAX_SIMULATED_STEP_COUNT))
    simulated_spacings = np.random.default_rng(0).exponential(size=shape)
    threshold = np.quantile(_measure_irregularity(simulated_spacings), MAX_P_VALUE)
    return bool(_measure_irregularity(np.abs(steps)) < threshold)


def _measure_irregularity(steps: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the standard deviation of steps[i] / (steps[i] + steps[i + 1]), along the last axis.

    The ratios are all 1/2 for equal steps, and uniform between 0 and 1 for independent exponential steps.
    """
    pair_sums = steps[..., :-1] + steps[..., 1:]
    # Tied values give 0 / 0. Ties must not count as regular steps, so their ratios alternate between 0 and 1.
    tie_ratios = np.arange(pair_sums.shape[-1]) % 2
    ratios = np.where(pair_sums > 0, steps[..., :-1] / np.where(pair_sums > 0, pair_sums, 1), tie_ratios)
    return ratios.std(axis=-1)


def _sort_along(values: pl.Series, sort_key: pl.Series) -> pl.Series:
    """Sort `values` by `sort_key`, and break ties by value so that the result is independent of the row order."""
    rows = pl.DataFrame({"key": sort_key, "value": values}).drop_nulls()
    return rows.sort("key", "value")["value"]
