import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedKFold

from vizinho import KNNClassifier, KNNRegressor, tune

pytestmark = pytest.mark.filterwarnings("ignore::vizinho.UnseenLevelWarning")

BINARY_SCORES = ["f1", "roc_auc", "neg_brier_score"]
MULTICLASS_SCORES = [
    "accuracy",
    "balanced_accuracy",
    "f1_macro",
    "f1_micro",
    "f1_weighted",
    "neg_log_loss",
    "roc_auc_ovr",
    "roc_auc_ovr_weighted",
]
REGRESSION_SCORES = ["r2", "neg_root_mean_squared_error", "neg_mean_absolute_error", "neg_mean_squared_error"]


@pytest.fixture(scope="module")
def table():
    """90 rows with ties, heavy tails, missing values and a nominal column, and a continuous target."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"a": rng.integers(5, size=90), "b": rng.standard_cauchy(90), "c": rng.choice(list("uvw"), 90)}
    )
    y = X["a"] + (X["c"] == "u") + rng.normal(size=90)
    X.loc[::9, "b"] = np.nan
    return X, y.to_numpy()


def assert_matches_grid_search_cv(estimator, X, y, grid, cv, scorings, groups=None):
    """Compare `tune` under each of `scorings` with one `GridSearchCV` that computes them all."""
    reference = GridSearchCV(estimator, grid, cv=cv, scoring=scorings, return_train_score=True, refit=False)
    expected = reference.fit(X, y, groups=groups).cv_results_
    for scoring in scorings:
        result = tune(estimator, X, y, groups=groups, cv=cv, scoring=scoring, return_train_score=True, **grid)
        actual = result.cv_results_
        order = [expected["params"].index(params) for params in actual["params"]]
        assert sorted(order) == list(range(len(expected["params"])))
        for prefix in ("split0_test", "split2_test", "mean_test", "std_test", "mean_train"):
            key = f"{prefix}_{scoring}"
            assert_allclose(actual[f"{prefix}_score"], expected[key][order], atol=1e-12, err_msg=key)


@pytest.mark.parametrize(
    ("scorings", "class_count"),
    [
        pytest.param(BINARY_SCORES, 2, id="binary"),
        pytest.param(MULTICLASS_SCORES, 3, id="multiclass"),
        # scikit-learn 1.6 lacks this score, so `make test-oldest` deselects it.
        pytest.param(["neg_brier_score"], 3, id="neg_brier_score-3"),
    ],
)
def test_classification_scores_match_grid_search_cv(table, scorings, class_count):
    X, y = table
    labels = np.digitize(y, [2, 3.5][: class_count - 1])
    grid = {"n_neighbors": [1, 2, 6], "weights": ["uniform", "triangular"], "metric": ["euclidean", "gower"]}
    estimator = KNNClassifier(class_weight="balanced")
    assert_matches_grid_search_cv(estimator, X, labels, grid, StratifiedKFold(3), scorings)


@pytest.mark.parametrize("target_count", [1, 2])
def test_regression_scores_match_grid_search_cv(table, target_count):
    X, y = table
    if target_count == 2:
        y = np.column_stack([y, y**2])
    grid = {
        "n_neighbors": [1, 7],
        "weights": ["distance", "rank"],
        "metric": ["mahalanobis"],
        "scale": ["robust"],
    }
    groups = np.arange(90) % 7
    assert_matches_grid_search_cv(KNNRegressor(), X, y, grid, GroupKFold(3), REGRESSION_SCORES, groups)


def test_outlier_in_the_test_fold_does_not_affect_the_scaling():
    X = np.random.default_rng(0).normal(size=(100, 2))
    y = X[:, 0] > 0
    # Scaling with this row would make the only informative feature negligible.
    X[99, 0] = 1e9
    X_leaked = X / X.std(axis=0)
    leaked_score = KNNClassifier(3, scale=None).fit(X_leaked[:70], y[:70]).score(X_leaked[70:], y[70:])
    assert leaked_score < 0.7
    assert tune(KNNClassifier(3), X, y, cv=[(np.arange(70), np.arange(70, 100))]).best_score_ > 0.85


def test_leave_one_out_scores_match_predictions(table):
    X, y = table
    labels = y > 2
    result = tune(KNNClassifier(), X, labels, n_neighbors=[1, 4, 89, 90], cv="loo", return_train_score=True)
    expected = [np.mean(KNNClassifier(k).fit(X, labels).predict(None) == labels) for k in (1, 4, 89)]
    assert_allclose(result.cv_results_["mean_test_score"], expected)
    train_score = KNNClassifier(4).fit(X, labels).score(X, labels)
    assert result.cv_results_["mean_train_score"][1] == pytest.approx(train_score)


def test_folds_depend_on_the_seed_but_not_on_order_or_labels(table):
    X, y = table
    labels = np.digitize(y, [1, 4.5])
    order = np.random.default_rng(1).permutation(90)

    def score_one_fold(X, y, **options):
        result = tune(KNNClassifier(), X, y, scoring="neg_brier_score", **options)
        return result.cv_results_["split3_test_score"]

    expected = score_one_fold(X, labels)
    assert_allclose(score_one_fold(X.iloc[order, ::-1], -labels[order]), expected, atol=1e-12)
    assert not np.allclose(score_one_fold(X, labels, random_state=1), expected)


def test_best_and_one_standard_error_selection(table):
    X, y = table
    options = {"n_neighbors": range(1, 40), "cv": KFold(5)}
    best = tune(KNNRegressor(), X, y, **options)
    means = best.cv_results_["mean_test_score"]
    assert best.best_params_ == {"n_neighbors": means.argmax() + 1}
    assert best.cv_results_["rank_test_score"][best.best_index_] == 1

    one_se = tune(KNNRegressor(), X, y, select="one_se", **options)
    standard_error = best.cv_results_["std_test_score"][means.argmax()] / np.sqrt(5 - 1)
    assert one_se.best_index_ == np.flatnonzero(means >= means.max() - standard_error)[-1]
    assert one_se.best_index_ > best.best_index_
    expected = KNNRegressor(**one_se.best_params_).fit(X, y).predict(X)
    assert_array_equal(one_se.best_estimator_.predict(X), expected)


def test_p_combines_only_with_minkowski(table):
    result = tune(KNNRegressor(3), *table, metric=["gower", "minkowski"], p=[1.5, 3], cv=2)
    combinations = [(params["metric"], params["p"]) for params in result.cv_results_["params"]]
    assert combinations == [("gower", None), ("minkowski", 1.5), ("minkowski", 3)]


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", "f1_macro", "roc_auc_ovr"])
def test_tiny_table_with_a_singleton_class(scoring):
    X = [[0], [1], [2], [10], [11], [12], [30]]
    y = list("aaabbbc")
    fold_count = 3 if "auc" in scoring else 10
    result = tune(KNNClassifier(), X, y, n_neighbors=range(1, 51), cv=fold_count, scoring=scoring)
    assert result.best_estimator_.predict([[1], [11]]).tolist() == ["a", "b"]


def test_progress_increases_to_one(table):
    fractions = []
    tune(
        KNNRegressor(3),
        *table,
        metric=["gower", "euclidean"],
        return_train_score=True,
        progress=fractions.append,
    )
    assert fractions == sorted(fractions)
    assert fractions[0] < 0.1
    assert fractions[-1] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "cv must be"),
        ({"cv": "ten"}, "cv must be"),
        ({"scoring": "accuracy"}, "scoring must be"),
        ({"n_neighbors": [500]}, "n_neighbors=500"),
        ({"n_neighbors": []}, "empty"),
        ({"metrics": ["gower"]}, "cannot search 'metrics'"),
        ({"p": [3], "metric": "gower"}, "no meaning"),
        ({"select": "worst"}, "select must be"),
    ],
)
def test_invalid_options_raise(table, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tune(KNNRegressor(), *table, **options)
