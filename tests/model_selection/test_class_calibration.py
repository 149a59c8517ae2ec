"""Prediction sets cover each class."""

import numpy as np
import pytest
from estimators.helpers import save_and_load
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification

from vizinho import KNNClassifier, evaluate, load, read_table
from vizinho.files.model import read_arrays, write_arrays
from vizinho.model_selection import calibration
from vizinho.prediction.conformal import ClassCalibration
from vizinho.report.page import render


def make_overlapping_classes(class_sizes, seed):
    """Return Gaussian classes of unit variance whose means are 1.5 apart."""
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return np.random.default_rng(seed).normal(size=(len(y), 2)) + np.outer(y, [1.5, 0]), y


def measure_class_coverages(model, X, y, coverage=0.9):
    is_covered = model.predict_set(X, coverage)[np.arange(len(y)), y]
    return np.bincount(y, is_covered) / np.bincount(y)


@pytest.mark.parametrize("metric", ["euclidean", pytest.param("learned", marks=pytest.mark.slow)])
def test_sets_cover_a_class_of_four_percent(metric):
    X, y = make_classification(6000, weights=[0.96], flip_y=0, class_sep=0.5, random_state=0)
    model = KNNClassifier(metric=metric).fit(X[:4000], y[:4000])
    negative_coverage, positive_coverage = measure_class_coverages(model, X[4000:], y[4000:])
    assert negative_coverage == pytest.approx(0.9, abs=0.025)
    assert positive_coverage == pytest.approx(0.9, abs=0.08)


def test_mean_coverage_of_each_class_over_training_sets():
    X_test, y_test = make_overlapping_classes([500, 500, 500], seed=99)
    coverages = []
    for seed in range(12):
        model = KNNClassifier(7).fit(*make_overlapping_classes([200, 19, 60], seed))
        coverages.append(measure_class_coverages(model, X_test, y_test, 0.8))
    assert_allclose(np.mean(coverages, axis=0), 0.82, atol=0.05)


def test_all_rows_of_a_rare_class_calibrate_it_in_a_large_table(monkeypatch):
    monkeypatch.setattr(calibration, "_MAX_TRAINING_SCORES", 500)
    model = KNNClassifier(9).fit(*make_overlapping_classes([12_000, 60], seed=0)).calibrate()
    assert model.fitted_.class_calibration.counts[1] == 60
    coverages = measure_class_coverages(model, *make_overlapping_classes([2000, 2000], seed=1))
    assert_allclose(coverages, 0.9, atol=0.08)


def test_threshold_of_each_class_is_its_own_quantile():
    scores = ClassCalibration.from_class_scores([np.arange(99, 0, -1) / 1000, np.arange(1, 20) / 20])
    assert_allclose(scores.compute_thresholds(0.9, 0.5, np.array([99, 19])), [0.09, 0.9])


def test_other_classes_make_up_for_a_class_with_too_few_rows():
    scores = ClassCalibration.from_class_scores([np.arange(1, 100) / 1000, np.array([0.2, 0.4, 0.6])])
    # The second class is covered 3/4 of the time, so the first needs 95% for 90% of 75 + 25 rows.
    assert_allclose(scores.compute_thresholds(0.9, 0.1, np.array([75, 25])), [0.095, 0.6])
    assert scores.compute_thresholds(0.9, 0.7, np.array([75, 25]))[1] == pytest.approx(0.7)


def test_stray_label_is_only_in_the_sets_near_its_row():
    X, y = make_overlapping_classes([500, 500], seed=0)
    y[0] = 2
    model = KNNClassifier(9).fit(X, y)
    queries, _ = make_overlapping_classes([500, 500], seed=1)
    is_near = (model.kneighbors(queries, 64)[1] == 0).any(axis=1)
    assert_array_equal(model.predict_set(queries)[:, 2], is_near)


def test_overall_coverage_holds_with_a_long_tail_of_small_classes():
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(101, 3))

    def draw_rows(class_sizes):
        y = np.repeat(np.arange(101), class_sizes)
        return centers[y] + rng.normal(0, 0.7, (len(y), 3)), y

    model = KNNClassifier(5).fit(*draw_rows([300] + [3] * 100))
    assert evaluate(model, *draw_rows([3000] + [30] * 100), coverage=0.9).coverage > 0.88


def test_saved_model_keeps_its_calibration(tmp_path, monkeypatch):
    X, y = make_overlapping_classes([200, 30, 4], seed=0)
    model = KNNClassifier(5).fit(X, y).calibrate()
    monkeypatch.delattr(calibration, "compute_calibration")
    assert_array_equal(save_and_load(model, tmp_path).predict_set(X + 0.1), model.predict_set(X + 0.1))


def test_uncalibrated_model_of_an_earlier_version_has_one_threshold(tmp_path):
    X, y = make_overlapping_classes([600, 20], seed=0)
    path = tmp_path / "model.knn"
    KNNClassifier(15).fit(X, y).save(path)
    X_test, y_test = make_overlapping_classes([500, 500], seed=1)
    assert measure_class_coverages(load(path), X_test, y_test)[1] > 0.8

    record, arrays = read_arrays(path)
    del record["sets_by_class"]
    write_arrays(path, record, arrays)
    assert measure_class_coverages(load(path), X_test, y_test)[1] < 0.2


def test_evaluation_gives_the_coverage_by_class():
    model = KNNClassifier(5).fit(*make_overlapping_classes([100, 30, 40], seed=0))
    X, y = make_overlapping_classes([70, 30], seed=1)
    expected = measure_class_coverages(model, X, y)
    evaluation = evaluate(model, X, y, coverage=0.9)

    assert evaluation.coverage_by_class == pytest.approx({"0": expected[0], "1": expected[1]})
    assert evaluation.to_json()["coverage_by_class"] == evaluation.coverage_by_class
    table_lines = [line.split() for line in repr(evaluation).partition("By class")[2].splitlines()]
    assert [line[-1] for line in table_lines[3:]] == [f"{expected[0]:.1%}", f"{expected[1]:.1%}", "-"]
    assert f'<td class="number">{expected[1]:.1%}</td>\n    </tr>' in render(model, evaluation)
    assert "coverage_by_class" not in evaluate(model, X, y).to_json()


@pytest.mark.slow
def test_condensed_model_of_many_classes_keeps_its_coverage(data):
    table = read_table(data / "letter.csv")
    X = table.drop("lettr")
    y = table["lettr"].to_numpy()
    model = KNNClassifier(1).fit(X[:15_000], y[:15_000]).condense(0.25)
    is_true_class = y[15_000:, None] == model.classes_
    assert model.predict_set(X[15_000:], 0.9)[is_true_class].mean() > 0.885
