"""A classifier that finds only one class is reported as such, with what lower thresholds would find."""

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

from vizinho import KNNClassifier, auto_fit, evaluate


def make_weak_signal_table(row_count, seed=0, labels=("no", "yes")):
    """Return rows whose second label has a probability of at most 0.15."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(row_count, 2))
    return X, np.array(labels)[(rng.random(row_count) < 0.15 * X[:, 0] ** 2).astype(int)]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("labels", [("no", "yes"), ("yes", "no")])
def test_thresholds_match_models_with_those_thresholds(labels, is_weighted):
    X, y = make_weak_signal_table(1000, labels=labels)
    X_test, y_test = make_weak_signal_table(800, seed=1, labels=labels)
    weights = 0.5 + X_test[:, 1] if is_weighted else None
    rare_label = labels[1]
    evaluation = evaluate(KNNClassifier(50).fit(X, y), X_test, y_test, sample_weight=weights)

    assert evaluation.to_json()["missed_classes"] == [rare_label]
    assert [metrics["threshold"] for metrics in evaluation.thresholds][-2:] == [0.1, 0.05]
    for metrics in evaluation.to_json()["thresholds"]:
        y_pred = KNNClassifier(50, threshold={rare_label: metrics["threshold"]}).fit(X, y).predict(X_test)
        options = {"pos_label": rare_label, "sample_weight": weights}
        assert metrics["flagged"] == (y_pred == rare_label).sum()
        assert metrics["true_positives"] == ((y_pred == rare_label) & (y_test == rare_label)).sum()
        assert metrics["precision"] == pytest.approx(precision_score(y_test, y_pred, **options))
        assert metrics["recall"] == pytest.approx(recall_score(y_test, y_pred, **options))
    assert ("names this class" in repr(evaluation)) == (rare_label == "no")


def test_fit_says_first_that_the_model_flags_nobody():
    X, y = make_weak_signal_table(600)
    result = auto_fit(X, y, n_neighbors=[40, 60], metric="euclidean")
    expected = f"and so misses all such test rows ({(y == 'yes').sum()})"

    first_line, _, header, *_ = repr(result).splitlines()
    assert first_line.startswith("The model flags nobody: it never predicts 'yes'")
    assert first_line.endswith(expected)
    assert header.split() == ["threshold", "flagged", "found", "precision", "recall"]
    page = result.page()
    assert page.index(expected) < page.index("it was right") < page.index("What a lower threshold would find")


def test_model_that_finds_few_rows_is_reported():
    model = KNNClassifier(1).fit([[0], [10]], ["no", "yes"])
    evaluation = evaluate(model, [[0]] * 40 + [[10]], ["no"] * 21 + ["yes"] * 20)
    assert repr(evaluation).startswith("The model finds almost nobody: 1 of the 20 test rows that are 'yes'")


def test_several_missed_classes_have_no_thresholds():
    model = KNNClassifier(5).fit([[0], [1], [2], [3], [4]], list("aaabc"))
    evaluation = evaluate(model, [[0], [3], [4]], list("abc"))
    assert evaluation.missed_classes == ["b", "c"]
    assert evaluation.thresholds == []
    assert "class_weight='balanced'" in repr(evaluation)


@pytest.mark.parametrize("y_test", [["no", "yes"], ["no", "no"]], ids=["both found", "one tested"])
def test_other_models_are_not_reported(y_test):
    evaluation = evaluate(KNNClassifier(1).fit([[0], [10]], ["no", "yes"]), [[1], [9]], y_test)
    assert evaluation.missed_classes == []
    assert repr(evaluation).startswith("Error on")
