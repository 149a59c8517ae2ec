"""Rolling-origin splits, on which `auto_fit` compares the models of a time series.

An *origin* is the time that separates a split's training rows from its test rows. A few long test periods cannot
distinguish a random walk from a cycle, because the errors within a period are strongly correlated. Many short periods
give more independent errors, but measure only short horizons, at which the naive forecast is hard to improve on. So
each split tests the period that follows its origin, and a sample of the later periods.
"""

import numpy as np
from numpy.typing import NDArray

from vizinho.model_selection.dependence import find_constraints
from vizinho.model_selection.splits import Split, make_splits
from vizinho.prediction.dataset import Dataset

#: The later half of the rows is divided into this many periods, each of which starts at an origin.
_ORIGIN_COUNT = 20
#: The i-th period after an origin is sampled at the rate i ** -_HORIZON_EXPONENT, but at least at `_MIN_RATE`. On
#: simulated series, higher rates chose a cycle for more random walks, and lower ones missed seasons that occur once.
_HORIZON_EXPONENT = 2
_MIN_RATE = 0.02
#: The periods together are sampled down to about this many rows.
_MAX_TEST_ROWS = 3_000


def make_rolling_splits(dataset: Dataset) -> list[Split]:
    """Return one split for each origin of `dataset`, whose constraints must have times."""
    keys = find_constraints(dataset).keys
    times = keys.pop("times")
    periods = list(make_splits(dataset, _ORIGIN_COUNT))
    hash_ranks = np.argsort(dataset.hash_order)
    period_rows = [test[np.lexsort((hash_ranks[test], times[test]))] for _, test in periods]
    base_rate = min(1.0, _MAX_TEST_ROWS / sum(map(len, period_rows)))

    splits = []
    for index, period in enumerate(periods):
        train = period.get_train_indices(len(dataset))
        later_periods = period_rows[index:]
        horizons = np.arange(1.0, len(later_periods) + 1)
        rates = base_rate * np.maximum(1 / horizons**_HORIZON_EXPONENT, _MIN_RATE)
        row_rates = np.repeat(rates, [len(rows) for rows in later_periods])
        test = np.concatenate(later_periods)[_sample_systematically(row_rates)]
        # If the times are all equal, the periods are random folds, and the later ones are training rows.
        test = test[~np.isin(test, train)]
        for group_keys in keys.values():
            # A later period may test the groups, or the duplicates, that this origin trains on.
            test = test[~np.isin(group_keys[test], group_keys[train])]
        if len(test):
            splits.append(Split(train, test))
    return splits


def _sample_systematically(rates: NDArray) -> NDArray[np.intp]:
    """Return the first index, and those at which the cumulative sum of `rates` passes an integer."""
    return np.flatnonzero(np.diff(np.ceil(np.cumsum(rates)), prepend=0))
