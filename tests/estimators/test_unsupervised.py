import numpy as np
import oracle
import pandas as pd
import pytest
from estimators.helpers import save_and_load
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors as sklearn_neighbors

from vizinho import NearestNeighbors


def test_unscaled_neighbors_match_sklearn():
    queries, X = np.split(np.random.default_rng(0).normal(size=(300, 5)), [9])
    model = NearestNeighbors(4, scale=None).fit(X)
    expected = sklearn_neighbors.NearestNeighbors(n_neighbors=4).fit(X)
    assert_allclose(model.kneighbors(queries), expected.kneighbors(queries))
    assert_allclose(model.kneighbors(), expected.kneighbors())


def test_mixed_table_matches_oracle_before_and_after_saving(tmp_path):
    rng = np.random.default_rng(1)
    X = rng.integers(4, size=(80, 3)).astype(float)
    X[5:, 1:][rng.random((75, 2)) < 0.1] = np.nan
    table = pd.DataFrame(X, columns=list("abc"))
    distances = oracle.compute_table_distances(X[:20], X, [2], 2, "standard", [1, 1, 1])
    _, expected = oracle.find_nearest(distances, 6)

    model = NearestNeighbors(6, categorical=["c"]).fit(table)
    assert_array_equal(model.kneighbors(table[:20], return_distance=False), expected)
    assert_array_equal(save_and_load(model, tmp_path).kneighbors(table[:20], return_distance=False), expected)


def test_learned_weights_require_targets():
    with pytest.raises(ValueError, match="needs targets"):
        NearestNeighbors(feature_weights="learn").fit([[0], [1]])
