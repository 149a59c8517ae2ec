"""The splits on which the models of a time series are compared."""

import numpy as np

from vizinho import KNNRegressor
from vizinho.estimators.inputs import read_dataset
from vizinho.model_selection.rolling_splits import make_rolling_splits


def make_splits(times, groups=None):
    X = np.random.default_rng(0).normal(size=(len(times), 1))
    return make_rolling_splits(read_dataset(KNNRegressor(), X, X[:, 0], 1, groups=groups, times=times))


def test_each_origin_tests_the_next_period_and_a_thinning_sample_of_later_ones():
    splits = make_splits(np.arange(4000))
    assert [split.train.tolist() for split in splits] == [
        list(range(stop)) for stop in range(2000, 4000, 100)
    ]
    period_counts = np.bincount((splits[0].test - 2000) // 100)
    assert np.abs(period_counts - np.maximum(100 / np.arange(1, 21) ** 2, 2)).max() <= 1


def test_test_rows_are_later_and_of_other_groups():
    times = np.repeat(np.arange(40), 12)
    groups = np.tile(np.arange(12), 40)
    splits = make_splits(times, groups)
    assert len(splits) == 20
    for train, test in splits:
        assert times[train].max() < times[test].min()
        assert set(groups[train]).isdisjoint(groups[test])


def test_equal_times_give_folds_that_do_not_test_their_training_rows():
    splits = make_splits(np.zeros(40))
    assert len(splits) == 20
    assert all(set(train).isdisjoint(test) for train, test in splits)
