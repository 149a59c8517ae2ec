"""When dependence is detected, and what a model stores of it."""

import numpy as np
import pytest
from sklearn.model_selection import KFold

from vizinho import KNNRegressor, tune
from vizinho.model_selection import dependence

X = np.random.default_rng(0).normal(size=(40, 3)).repeat(3, axis=0)
Y = np.random.default_rng(1).normal(size=40).repeat(3)


@pytest.fixture
def tested_sizes(monkeypatch):
    """The row count of each dataset that is passed to `detect_dependence`."""
    sizes = []
    detect_dependence = dependence.detect_dependence

    def record_size(rows):
        sizes.append(len(rows))
        return detect_dependence(rows)

    monkeypatch.setattr(dependence, "detect_dependence", record_size)
    return sizes


def test_detection_is_skipped_if_no_split_needs_it(tested_sizes):
    KNNRegressor(3).fit(X, Y)
    KNNRegressor().fit(X, Y, groups="none")
    tune(KNNRegressor(3), X, Y, cv=KFold(3))
    assert tested_sizes == []


@pytest.mark.parametrize(
    "run",
    [
        lambda: KNNRegressor().fit(X, Y),
        lambda: KNNRegressor(3).fit(X, Y).calibrate(),
        lambda: KNNRegressor(3).fit(X, Y).condense(),
        lambda: tune(KNNRegressor(3), X, Y, metric=["euclidean", "manhattan"], cv=3),
    ],
    ids=["auto", "calibrate", "condense", "tune"],
)
def test_detection_runs_once_on_the_whole_table(tested_sizes, run):
    run()
    assert tested_sizes == [len(X)]


def test_detected_constraints_are_used_but_stored_only_by_calibration():
    model = KNNRegressor().fit(X, Y)
    # With leave-one-out, a row's duplicates would predict it perfectly at k <= 2.
    assert model.n_neighbors_ > 2
    assert model.fitted_.constraints is None
    assert model.calibrate().fitted_.constraints.groups_are_duplicates
