import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest
from sklearn import metrics

from vizinho import KNNClassifier, KNNRegressor, evaluate
from vizinho.prediction.metadata import SplitConstraints
from vizinho.validation.class_evaluation import ClassEvaluation
from vizinho.validation.outcomes import pool_fold_outcomes, pool_outcomes
from vizinho.validation.value_evaluation import ValueEvaluation


def make_targets(estimator_class, y):
    """Return the training targets of a model that was fitted on `y`."""
    return estimator_class(1).fit(np.arange(len(y))[:, None], y).fitted_.targets


def test_classification_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    y_true = rng.choice(["c1", "c2", "c10"], 200)
    y_pred = rng.choice(["c2", "c10", "d"], 200)
    outcomes = pl.DataFrame({"truth": y_true, "predicted": y_pred})
    evaluation = pool_outcomes(
        [outcomes[:50], outcomes[50:]], make_targets(KNNClassifier, ["c1", "c2", "c2"])
    )

    labels = ["c1", "c2", "c10", "d"]
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        y_true, y_pred, labels=labels, average=None, zero_division=np.nan
    )
    error_count = int(np.sum(y_true != y_pred))
    assert evaluation.labels == labels
    assert_array_equal(evaluation.confusion, metrics.confusion_matrix(y_true, y_pred, labels=labels))
    assert_allclose(
        [evaluation.precision, evaluation.recall, evaluation.support], [precision, recall, support]
    )
    assert evaluation.baseline_error == np.mean(y_true != "c2")
    assert evaluation.error_interval == pytest.approx(
        binomtest(error_count, 200).proportion_ci(method="wilson")
    )
    assert sum(row_count for _, _, row_count in evaluation.mistakes()) == error_count
    assert evaluation.to_json()["classes"][0]["precision"] is None


@pytest.mark.parametrize("scale", [1, 1e200])
def test_regression_metrics_match_scikit_learn(scale):
    y_true, y_pred = np.random.default_rng(0).normal(size=(2, 100))
    outcomes = pl.DataFrame({"truth": y_true * scale, "predicted": y_pred * scale})
    record = pool_outcomes([outcomes], make_targets(KNNRegressor, [-1.0, 1.0])).to_json()

    assert record["rmse"] / scale == pytest.approx(metrics.root_mean_squared_error(y_true, y_pred))
    assert record["mae"] / scale == pytest.approx(metrics.mean_absolute_error(y_true, y_pred))
    assert record["r2"] == pytest.approx(metrics.r2_score(y_true, y_pred))
    assert record["baseline_r2"] == pytest.approx(metrics.r2_score(y_true, np.zeros(100)))


def test_baseline_is_fitted_on_the_training_rows():
    X = [[0], [1], [9]]
    classification = evaluate(KNNClassifier(1).fit(X, [5, 5, 7]), [[8]], ["7"])
    assert (classification.error, classification.baseline_error) == (0, 1)
    regression = evaluate(KNNRegressor(1).fit(X, [1, 2, 9]), [[8]], [8])
    assert (regression.rmse, regression.baseline_rmse) == (1, 4)


@pytest.mark.parametrize(
    ("fold_count", "is_tuned", "is_time_series", "estimate", "source"),
    [
        (1, True, False, "held-out rows", "that were held out"),
        (3, False, False, "folds", "in 3-fold cross-validation"),
        (3, True, False, "nested folds", "in 3 folds"),
        (1, True, True, "later rows", "in the last period,"),
        (3, True, True, "later rows", "in the last 3 periods"),
    ],
)
def test_estimate_describes_the_folds(fold_count, is_tuned, is_time_series, estimate, source):
    fold = pl.DataFrame({"truth": [1.0, 2.0], "predicted": [2.0, 2.0], "baseline": [5.0, 5.0]})
    constraints = SplitConstraints(times=np.arange(2 * fold_count) if is_time_series else None)
    targets = make_targets(KNNRegressor, [1.0, 3.0])
    evaluation = pool_fold_outcomes(
        [fold] * fold_count, targets, constraints, row_count=10, is_tuned=is_tuned
    )

    assert evaluation.estimate == estimate
    assert evaluation.source.startswith(source)
    assert f"Error on {2 * fold_count} rows {evaluation.source}" in str(evaluation)
    # Only a time series keeps the baseline of each fold.
    assert set(evaluation.baseline) == ({5.0} if is_time_series else {2.0})


@pytest.mark.parametrize("class_count", [2, 3])
def test_ranking_metrics_match_scikit_learn(class_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 2))
    thresholds = [1, 2][: class_count - 1]
    y = np.array(["b", "a", "c"])[np.digitize(X[:, 0] + rng.normal(size=700), thresholds)]
    X_train, X_test = np.split(X, [400])
    y_train, y_test = np.split(y, [400])
    model = KNNClassifier(7).fit(X_train, y_train)
    evaluation = evaluate(model, X_test, y_test)

    probabilities = model.predict_proba(X_test)
    areas = [
        metrics.roc_auc_score(y_test == label, probabilities[:, code])
        for code, label in enumerate(model.classes_)
    ]
    assert evaluation.auc == pytest.approx(np.mean(areas))
    expected_accuracy = metrics.balanced_accuracy_score(y_test, model.predict(X_test))
    assert evaluation.balanced_accuracy == pytest.approx(expected_accuracy)
    if class_count == 2:
        expected_precision = metrics.average_precision_score(y_test == "a", probabilities[:, 0])
        assert evaluation.positive == "a"
        assert evaluation.average_precision == pytest.approx(expected_precision)
    else:
        assert evaluation.positive is None
        assert evaluation.average_precision is None


def test_top_tenth_takes_a_proportional_part_of_a_tie():
    """The top tenth is 2 of the 4 tied rows, of which 3 are positive. There are 5 positive rows in all."""
    model = KNNClassifier(1).fit([[0], [1]], ["no", "yes"])
    evaluation = evaluate(model, [[1]] * 4 + [[0]] * 16, ["yes"] * 3 + ["no"] * 15 + ["yes"] * 2)
    assert evaluation.top_tenth_precision == pytest.approx(3 / 4)
    assert evaluation.top_tenth_recall == pytest.approx(1.5 / 5)


def test_rmse_interval_has_95_percent_coverage():
    rng = np.random.default_rng(0)
    true_rmse = 2
    zeros = np.zeros(200)
    covered_count = 0
    for _ in range(300):
        y_true = true_rmse * rng.normal(size=200)
        evaluation = ValueEvaluation(truth=y_true, predicted=zeros, baseline=zeros, weights=np.ones(200))
        lower, upper = evaluation.rmse_interval
        covered_count += lower <= true_rmse <= upper
    assert 275 <= covered_count <= 295


def test_balanced_error_interval_covers_with_one_small_difficult_class():
    rng = np.random.default_rng(0)
    y_true = np.repeat(np.arange(10), [200] * 9 + [15])
    class_errors = np.array([0.03] * 9 + [0.6])
    covered_count = 0
    for _ in range(200):
        is_wrong = rng.random(len(y_true)) < class_errors[y_true]
        evaluation = ClassEvaluation(
            truth=y_true,
            predicted=(y_true + is_wrong) % 10,
            baseline=np.zeros_like(y_true),
            weights=np.ones(len(y_true)),
            labels=list("abcdefghij"),
        )
        lower, upper = evaluation.balanced_error_interval
        covered_count += lower <= class_errors.mean() <= upper
    assert 186 <= covered_count <= 198


def test_five_folds_widen_the_interval_by_the_nadeau_bengio_factor():
    residuals = np.random.default_rng(0).normal(size=(5, 100))
    folds = [pl.DataFrame({"truth": row, "predicted": 0.0, "baseline": 0.0}) for row in residuals]
    targets = make_targets(KNNRegressor, [1.0, 3.0])
    cross_validated = pool_fold_outcomes(folds, targets, SplitConstraints(), row_count=500, is_tuned=False)
    independent = pool_outcomes(folds, targets)
    # The variance of the mean of J fold scores is (1 / J + n_test / n_train) times theirs, instead of 1 / J.
    expected_ratio = ((1 / 5 + 100 / 400) / (1 / 5)) ** 0.5
    widths = [np.ptp(np.log(evaluation.rmse_interval)) for evaluation in (cross_validated, independent)]
    assert widths[0] / widths[1] == pytest.approx(expected_ratio)


def test_duplicates_do_not_narrow_the_interval():
    y_true = np.random.default_rng(0).integers(2, size=80)

    def compute_interval(repeat_count):
        repeated = y_true.repeat(repeat_count)
        evaluation = ClassEvaluation(
            truth=repeated,
            predicted=np.zeros_like(repeated),
            baseline=repeated,
            weights=np.ones(len(repeated)),
            labels=["a", "b"],
            dependence=SplitConstraints(groups=np.arange(80).repeat(repeat_count)),
        )
        return evaluation.error_interval

    expected = binomtest(int(y_true.sum()), 80).proportion_ci(method="wilson")
    assert compute_interval(10) == pytest.approx(compute_interval(1))
    assert compute_interval(10) == pytest.approx(expected, abs=0.005)
