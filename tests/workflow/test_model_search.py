"""Which candidates `auto_fit` searches, which one it selects, and which rows it uses for that."""

import numpy as np
import polars as pl
import pytest

from vizinho import auto_fit
from vizinho.workflow import model_search


def make_linear_table(row_count):
    rng = np.random.default_rng(0)
    X = pl.DataFrame(rng.normal(size=(row_count, 2)), schema=["a", "b"])
    return X, X["a"] + rng.normal(size=row_count)


def select_model(X, y, **options):
    """Run `auto_fit` without its outer folds, which do not affect the selected model."""
    return auto_fit(X, y, test=(X, y), **options)


@pytest.mark.parametrize(("max_rows_for_folds", "fold_count"), [(4000, 5), (50, 1)])
def test_test_rows_are_excluded_from_the_search_and_the_fit(monkeypatch, max_rows_for_folds, fold_count):
    tune = model_search.tune
    compute_outcomes = model_search.compute_outcomes
    # The targets are unique, so they identify the rows.
    searched_targets = []
    leaked_targets = []

    def record_searched_targets(estimator, X, y, **options):
        searched_targets.append(set(y.values))
        return tune(estimator, X, y, **options)

    def record_leaked_targets(model, X, y, *args):
        used_targets = searched_targets[-1] | set(model.fitted_.targets.values[:, 0])
        leaked_targets.append(set(y.values) & used_targets)
        return compute_outcomes(model, X, y, *args)

    monkeypatch.setattr(model_search, "_MAX_ROWS_FOR_FOLDS", max_rows_for_folds)
    monkeypatch.setattr(model_search, "_MAX_ROWS_FOR_LEAVE_ONE_OUT", max_rows_for_folds)
    monkeypatch.setattr(model_search, "tune", record_searched_targets)
    monkeypatch.setattr(model_search, "compute_outcomes", record_leaked_targets)
    fractions = []
    result = auto_fit(*make_linear_table(100), progress=fractions.append)
    assert leaked_targets == [set()] * fold_count
    assert len(set(result.evaluation.truth)) == 20 * fold_count
    assert result.model.n_samples_fit_ == 100
    assert fractions[-1] == pytest.approx(1)


@pytest.mark.slow
def test_result_is_invariant_to_row_order():
    X, y = make_linear_table(120)
    assert auto_fit(X, y > 0).to_json() == auto_fit(X[::-1], y[::-1] > 0).to_json()


def test_default_metrics_suit_the_columns_and_the_other_parameters():
    X, y = make_linear_table(100)

    def list_searched_metrics(X, **options):
        result = select_model(X, y[: len(X)], **options)
        return list(dict.fromkeys(result.tuning.cv_results_["param_metric"]))

    assert list_searched_metrics(X[:40]) == ["euclidean", "manhattan", "mahalanobis"]
    X_mixed = X[:10].with_columns(c=pl.Series(list("xy") * 5))
    assert list_searched_metrics(X_mixed) == ["euclidean", "manhattan", "gower"]
    assert list_searched_metrics(X, scale=None) == ["euclidean", "manhattan"]


@pytest.mark.parametrize(
    ("compute_target", "metric", "families"),
    [
        (lambda X: X[:, 0] > 9, "euclidean", ["plain"]),
        (lambda X: np.sin(2 * X[:, 1]) * np.sin(2 * X[:, 2]) > 0, "learned", ["plain", "embedding"]),
        (lambda X: X[:, 1:].sum(axis=1), "learned", ["plain", "embedding"]),
    ],
    ids=["separable", "interaction", "sum"],
)
def test_embedding_is_selected_only_if_it_is_better(compute_target, metric, families):
    X = np.random.default_rng(0).normal(size=(500, 7))
    X[::2, 0] += 20
    result = select_model(X, compute_target(X))
    assert result.model.metric == metric
    assert list(result.candidates) == families
    assert result.to_json()["candidates"] == result.candidates
    assert result.tuning.best_estimator_ is result.model


@pytest.mark.parametrize(
    "options", [{"metric": "manhattan"}, {"n_neighbors": 5}, {"scale": "range"}, {"n_components": 1}], ids=str
)
def test_distance_options_disable_the_embedding(options):
    assert select_model(*make_linear_table(100), **options).candidates is None


@pytest.mark.slow
def test_embedding_can_be_the_only_candidate():
    X, y = make_linear_table(40)
    result = auto_fit(X, y, metric="learned", n_neighbors=7)
    assert result.to_json()["params"].items() >= {"n_neighbors": 7, "weights": "exponential"}.items()
    assert result.tuning is None
    assert "Which columns count" in result.page()
    assert auto_fit(X, y, metric="learned", n_neighbors=[3, 200]).model.n_neighbors_ == 3


def test_requested_embedding_is_compared_even_on_a_small_table():
    X, y = make_linear_table(40)
    assert list(select_model(X, y, metric=["learned", "gower"]).candidates) == ["plain", "embedding"]
    result = select_model(X, y, metric=["manhattan", "learned"], feature_weights="learn")
    assert list(result.candidates) == ["learned weights", "embedding"]
    assert "Regression of" in repr(result)


@pytest.mark.slow
def test_error_on_random_labels_is_chance():
    rng = np.random.default_rng(0)
    result = auto_fit(rng.normal(size=(400, 30)), rng.random(400) < 0.5)
    assert result.evaluation.error > 0.44


@pytest.mark.slow
def test_noise_and_gaussian_classes_mostly_keep_a_plain_distance():
    plain_count = 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(600, 2))
        labels = rng.random(600) < 0.5
        for table in (X, labels), (X, rng.normal(size=600)), (X + labels[:, None], labels):
            plain_count += select_model(*table).model.metric != "learned"
    assert plain_count >= 10
