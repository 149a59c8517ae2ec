import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vizinho import KNNRegressor, tune
from vizinho.estimators.inputs import read_dataset
from vizinho.model_selection.splits import LeaveOneOut, make_splits


@given(
    seed=st.integers(0, 2**32),
    row_count=st.sampled_from([2, 7, 300]),
    key_count=st.sampled_from([2, 5, 100]),
    cv=st.sampled_from([2, 5, 12, LeaveOneOut()]),
    parameter=st.sampled_from(["groups", "times"]),
)
def test_groups_are_not_divided_and_times_are_split_forward(seed, row_count, key_count, cv, parameter):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2))
    # At least two distinct keys, with skewed frequencies and both signs.
    keys = np.r_[0, 1, rng.zipf(1.5, row_count - 2) % key_count] - 3.5

    def list_splits(order):
        dataset = read_dataset(KNNRegressor(), X[order], X[order, 0], 1, **{parameter: keys[order]})
        return [(sorted(order[train]), sorted(order[test])) for train, test in make_splits(dataset, cv)]

    splits = list_splits(np.arange(row_count))
    assert splits == list_splits(rng.permutation(row_count))

    test_rows = sorted(row for _, test in splits for row in test)
    if parameter == "groups":
        assert test_rows == list(range(row_count))
    else:
        assert test_rows == np.flatnonzero(keys >= keys[test_rows].min()).tolist()
    for train, test in splits:
        assert set(keys[train]).isdisjoint(keys[test])
        train_mask = ~np.isin(keys, keys[test]) if parameter == "groups" else keys < keys[test].min()
        assert train == np.flatnonzero(train_mask).tolist()


def test_groups_and_times_give_later_rows_of_other_groups():
    rng = np.random.default_rng(0)
    groups, times = rng.integers(30, size=(2, 900))
    dataset = read_dataset(KNNRegressor(), rng.normal(size=(900, 1)), times, 1, groups=groups, times=times)
    splits = list(make_splits(dataset, 5))
    assert len(splits) == 5
    for train, test in splits:
        assert times[train].max() < times[test].min()
        assert set(groups[train]).isdisjoint(groups[test])


@pytest.mark.parametrize("row_count", [12_500, pytest.param(20_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_grouped", [False, True])
def test_test_rows_of_a_large_table_are_sampled(row_count, is_grouped):
    X = np.random.default_rng(0).normal(size=(row_count, 2))
    y = X[:, 0]
    groups = np.arange(row_count) // 4 if is_grouped else None
    dataset = read_dataset(KNNRegressor(), X, y, 1, groups=groups)
    test_sizes = [len(test) for _, test in make_splits(dataset, LeaveOneOut(10), max_test_rows=5000)]
    assert min(test_sizes) > 0
    assert sum(test_sizes) == pytest.approx(5000, rel=0.05)

    tuned_k = tune(KNNRegressor(), X, y, cv="loo", groups=groups).best_params_["n_neighbors"]
    assert tuned_k == KNNRegressor().fit(X, y, groups=groups).n_neighbors_
