"""The prior vote: its fit, its effect on probabilities, and its place in the estimator's life cycle."""

import numpy as np
import polars as pl
import pytest
from estimators.helpers import make_integer_table, save_and_load
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.metrics import f1_score, log_loss

from vizinho import EmptyRowWarning, KNNClassifier, ModelFileError, RadiusClassifier, auto_fit, load
from vizinho.files.model import read_arrays, write_arrays


def make_rare_class_table(row_count, seed=0):
    """Return rows of which about 8% have class 1, their classes, and their true probabilities of class 1."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    true_probabilities = 1 / (1 + np.exp(3.2 - 1.5 * X[:, 0]))
    return X, (rng.random(row_count) < true_probabilities).astype(int), true_probabilities


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3, 2: 0.5}], ids=str)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_share_minimizes_the_leave_one_out_log_loss(is_weighted, class_weight):
    X, y, sample_weight = make_integer_table(400, value_count=12)
    y = np.where(X[:, 1] > 4, 0, y)
    weights = sample_weight if is_weighted else np.ones(len(y))
    plain = KNNClassifier(4, class_weight=class_weight)
    model = clone(plain).set_params(prior_vote=True)
    for estimator in (plain, model):
        estimator.fit(X, y, sample_weight if is_weighted else None, groups="none")

    if class_weight == "balanced":
        weights = weights / np.bincount(y, weights)[y]
    elif class_weight is not None:
        weights = weights * np.array([3, 1, 0.5])[y]
    prior = np.bincount(y, weights) / weights.sum()

    def mix_prior(share, X_query):
        return (1 - share) * plain.predict_proba(X_query) + share * prior

    optimum = minimize_scalar(
        lambda share: log_loss(y, mix_prior(share, None), sample_weight=weights), bounds=(1e-6, 1)
    )
    assert model.prior_share_ == pytest.approx(optimum.x, rel=0.12)
    assert_allclose(model.predict_proba(X + 0.4), mix_prior(model.prior_share_, X + 0.4))
    assert_array_equal(model.predict(X + 0.4), model.predict_proba(X + 0.4).argmax(axis=1))


def test_one_neighbor_is_calibrated_on_new_rows():
    X, y, _ = make_rare_class_table(4000)
    X_test, _, true_probabilities = make_rare_class_table(20_000, seed=1)
    model = KNNClassifier(1, prior_vote=True).fit(X, y)
    probabilities = model.predict_proba(X_test)[:, 1]
    for probability in np.unique(probabilities):
        assert probability == pytest.approx(true_probabilities[probabilities == probability].mean(), rel=0.2)
    # The prior outvotes a single neighbour of the rare class.
    assert not model.predict(X_test).any()


@pytest.mark.slow
def test_learned_metric_is_calibrated_on_a_rare_class():
    X, y = make_classification(6000, weights=[0.96], flip_y=0, class_sep=0.5, random_state=0)
    model = KNNClassifier(metric="learned").fit(X[:4000], y[:4000])
    probabilities = model.predict_proba(X[4000:])
    assert probabilities.min() > 0
    assert probabilities[:, 1].mean() == pytest.approx(y[4000:].mean(), abs=0.008)
    # The class frequencies alone give 0.163.
    assert log_loss(y[4000:], probabilities) < 0.13


@pytest.mark.parametrize("row_count", [20, 2000])
def test_separable_classes_give_a_share_that_falls_with_the_row_count(row_count):
    y = np.arange(row_count) % 2
    X = (y + np.random.default_rng(0).uniform(0, 0.1, row_count))[:, None]
    model = KNNClassifier(3, prior_vote=True).fit(X, y)
    # Laplace's rule of succession.
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(1 / (row_count + 2), rel=0.25)


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (KNNClassifier(), False),
        (KNNClassifier(3), False),
        (KNNClassifier(3, metric="learned"), True),
        (KNNClassifier(3, metric="learned", prior_vote=False), False),
        (RadiusClassifier(metric="learned"), True),
        (RadiusClassifier(0.5, prior_vote=True), True),
    ],
    ids=repr,
)
def test_which_estimators_have_a_prior_vote(estimator, expected):
    X = np.random.default_rng(0).normal(size=(60, 2))
    estimator.fit(X, X[:, 0] > 0)
    assert (estimator.prior_share_ > 0) == expected
    assert (estimator.predict_proba(3 * X).min() > 0) == expected


@pytest.mark.parametrize("metric", ["manhattan", "learned"])
def test_auto_fit_model_survives_clone_and_save(metric, tmp_path):
    X, y, _ = make_rare_class_table(150)
    X_test, y_test, _ = make_rare_class_table(100, seed=1)
    result = auto_fit(X, y, metric=metric, test=(X_test, y_test))
    probabilities = result.model.predict_proba(X_test)

    assert probabilities.min() > 0
    assert result.to_json()["prior_share"] == result.model.prior_share_
    assert_array_equal(clone(result.model).fit(X, y).predict_proba(X_test), probabilities)
    assert_array_equal(save_and_load(result.model, tmp_path).predict_proba(X_test), probabilities)


def test_partial_fit_equals_fit():
    X, y, _ = make_rare_class_table(300)
    model = KNNClassifier(3, prior_vote=True).partial_fit(X[:40], y[:40]).partial_fit(X[40:], y[40:])
    assert_array_equal(model.predict_proba(X), clone(model).fit(X, y).predict_proba(X))


def test_condensed_model_fits_its_own_share(tmp_path):
    X, y, _ = make_rare_class_table(300)
    X_test, y_test, _ = make_rare_class_table(2000, seed=1)
    model = KNNClassifier(3, prior_vote=True).fit(X, y)
    condensed = save_and_load(model, tmp_path).condense(30)
    plain = KNNClassifier(3).fit(X, y).condense(30)

    assert_array_equal(condensed.condensation_.rows, plain.condensation_.rows)
    assert condensed.prior_share_ not in (0, model.prior_share_)
    assert log_loss(y_test, condensed.predict_proba(X_test)) < log_loss(y_test, plain.predict_proba(X_test))


def test_each_label_column_has_its_own_prior():
    X, y, _ = make_rare_class_table(200)
    Y = np.column_stack([y, np.digitize(X[:, 1], [0, 1])])
    model = KNNClassifier(3, prior_vote=True).fit(X, Y)
    share = model.prior_share_
    assert share > 0
    for index, probabilities in enumerate(model.predict_proba(X + 0.2)):
        plain = KNNClassifier(3).fit(X, Y[:, index]).predict_proba(X + 0.2)
        assert_allclose(probabilities, (1 - share) * plain + share * np.bincount(Y[:, index]) / len(Y))


def test_result_is_invariant_to_order_labels_threads_and_weight_scale():
    X, y, sample_weight = make_integer_table(300)
    order = np.random.default_rng(0).permutation(300)
    expected = KNNClassifier(prior_vote=True).fit(X, y, sample_weight).predict_proba(X + 0.3)
    model = KNNClassifier(prior_vote=True, n_jobs=1).fit(
        X[order, ::-1], -y[order], 1024 * sample_weight[order]
    )
    assert_array_equal(model.predict_proba(X[:, ::-1] + 0.3)[:, ::-1], expected)


def test_groups_are_held_out_together():
    rng = np.random.default_rng(0)
    groups = np.arange(300) // 5
    X = rng.normal(size=(60, 3))[groups] + rng.normal(0, 0.01, (300, 3))
    y = rng.integers(2, size=60)[groups]
    model = KNNClassifier(3, prior_vote=True)
    assert model.fit(X, y, groups="none").prior_share_ < 0.02
    assert model.fit(X, y, groups=groups).prior_share_ > 0.6


def test_named_scoring_limits_the_share():
    X, y, _ = make_rare_class_table(2000)
    plain = KNNClassifier(1).fit(X, y)
    model = KNNClassifier(1, prior_vote=True, scoring="f1").fit(X, y)
    assert f1_score(y, model.predict(None)) == f1_score(y, plain.predict(None)) > 0.1
    assert 0.3 < model.prior_share_ < KNNClassifier(1, prior_vote=True).fit(X, y).prior_share_


@pytest.mark.parametrize("y", [[0], [0, 0], [0, 1], [0, 1, 2], [0, 0, 1]], ids=str)
def test_tiny_table_predicts_its_own_rows(y):
    X = np.arange(len(y))[:, None]
    model = KNNClassifier(1, prior_vote=True).fit(X, y)
    assert model.predict_proba(X).min() > 0
    assert model.predict(X).tolist() == y


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_empty_query_gets_the_prior(class_weight):
    X, y, _ = make_rare_class_table(200)
    model = KNNClassifier(3, prior_vote=True, class_weight=class_weight).fit(X, 1 - y)
    expected = [0.5, 0.5] if class_weight else [y.mean(), 1 - y.mean()]
    query = [[np.nan] * 3]
    with pytest.warns(EmptyRowWarning):
        probabilities, predictions, explanation = (
            method(query) for method in (model.predict_proba, model.predict, model.explain)
        )
    assert_allclose(probabilities[0], expected)
    assert predictions.tolist() == [1]
    assert_allclose(explanation.to_frame()["vote_share"], expected)


@pytest.mark.parametrize("make_frame", ["to_frame", "comparables"])
def test_explanation_adds_up_to_the_probabilities(make_frame):
    X, y, sample_weight = make_integer_table(120, value_count=30)
    model = KNNClassifier(4, weights="distance", prior_vote=True, class_weight={0: 2}).fit(
        X, y, sample_weight
    )
    explanation = model.explain(X[:7] + 0.3)
    frame = explanation.to_frame() if make_frame == "to_frame" else explanation.comparables(9)

    sums = frame.group_by("query", "label").agg(pl.col("vote_share").sum()).sort("query", "label")
    assert_allclose(sums["vote_share"], model.predict_proba(X[:7] + 0.3).ravel())
    prior_rows = frame.filter("prior")
    assert prior_rows["row"].null_count() == len(prior_rows) == 7 * 3
    assert prior_rows["vote_share"].sum() == pytest.approx(7 * model.prior_share_)


def test_explanation_shows_the_prior_as_a_line():
    X, y, _ = make_rare_class_table(200)
    model = KNNClassifier(3, prior_vote=True).fit(X, y)
    explanation = model.explain([[-2, 0, 0]])
    share = model.prior_share_
    probabilities = model.predict_proba([[-2, 0, 0]])[0]

    lines = repr(explanation).splitlines()
    assert lines[1].startswith(f"Vote: {probabilities[0]:.1%} for 0, {probabilities[1]:.1%} for 1")
    assert ["prior", f"{share:.1%}"] in [line.split() for line in lines]
    assert f"<td>prior</td><td></td><td></td><td>{share:.1%}</td>" in explanation._repr_html_()
    assert "prior" not in repr(KNNClassifier(3).fit(X, y).explain([[-2, 0, 0]]))


@pytest.mark.parametrize("value", [0.1, "yes", None])
def test_invalid_prior_vote_raises(value):
    with pytest.raises(ValueError, match="prior_vote must be True, False or 'auto'"):
        KNNClassifier(1, prior_vote=value).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("share", [-0.1, 1, "half"])
def test_invalid_saved_share_raises(share, tmp_path):
    path = tmp_path / "model.knn"
    KNNClassifier(1, prior_vote=True).fit([[0], [1]], [0, 1]).save(path)
    record, arrays = read_arrays(path)
    write_arrays(path, record | {"prior_share": share}, arrays)
    with pytest.raises(ModelFileError):
        load(path)
