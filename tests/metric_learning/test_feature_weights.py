"""`feature_weights="learn"`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, cross_val_score

from vizinho import KNNClassifier, KNNRegressor, tune
from vizinho.metric_learning import feature_weights
from vizinho.metric_learning.additive_distance import AdditiveLoss
from vizinho.metric_learning.batches import TrainingRows, make_batch
from vizinho.metric_learning.weights_model import Parameters, WeightsModel
from vizinho.preprocessing.neighbor_index import NeighborIndex

pytestmark = pytest.mark.filterwarnings("ignore::vizinho.UnseenLevelWarning")

METRICS = ["euclidean", "manhattan", "gower"]


def make_mixed_table(row_count, seed=0, noise_feature_count=4, missing_rate=0.05):
    """Return a regression table in which only `size` (heavy-tailed) and `color` (two clusters of three) matter."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, noise_feature_count)).round(1)).add_prefix("noise")
    log_size = rng.normal(size=row_count).round(1)
    color_codes = rng.integers(6, size=row_count)
    X["size"] = np.exp(2 * log_size)
    X["color"] = np.array(list("uvwxyz"))[color_codes]
    X["shape"] = rng.choice(["a", "b"], row_count)
    X = X.mask((rng.random(X.shape) < missing_rate) & X.columns.isin(["noise0", "size", "color"]))
    y = log_size + color_codes % 2 + 0.1 * rng.normal(size=row_count)
    return X, y


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
def test_noise_features_are_pruned(estimator_class, metric):
    # With missing values in `size`, noise features can fit those rows, and pruning then depends on the seed.
    X_train, y_train = make_mixed_table(1000, noise_feature_count=12, missing_rate=0)
    X_test, y_test = make_mixed_table(500, seed=1, noise_feature_count=12, missing_rate=0)
    if estimator_class is KNNClassifier:
        y_train = y_train > 0.5
        y_test = y_test > 0.5
    model = estimator_class(metric=metric, feature_weights="learn").fit(X_train, y_train)
    baseline = estimator_class(metric=metric).fit(X_train, y_train)
    assert 1 - model.score(X_test, y_test) < 0.35 * (1 - baseline.score(X_test, y_test))

    weights = pd.Series(model.feature_weights_, X_train.columns)
    assert weights[["size", "color"]].min() > 0
    pruned_names = weights.index[weights == 0]
    assert len(pruned_names) >= 6
    X_permuted = X_test.assign(**X_test[pruned_names][::-1].reset_index(drop=True))
    assert_array_equal(model.kneighbors(X_permuted), model.kneighbors(X_test))


def test_fifty_noise_features_cost_less_than_two_points_of_accuracy():
    penguins = pd.read_csv("examples/penguins.csv").dropna(subset="body_mass_g").reset_index(drop=True)
    X = penguins.drop(columns="species")
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(X), 50))).add_prefix("noise")
    model = KNNClassifier(feature_weights="learn")
    folds = KFold(4, shuffle=True, random_state=0)

    clean_accuracy = cross_val_score(model, X, penguins.species, cv=folds).mean()
    noisy_accuracy = cross_val_score(model, X.join(noise), penguins.species, cv=folds).mean()
    assert clean_accuracy > 0.97
    assert noisy_accuracy > clean_accuracy - 0.02


def test_extreme_outlier_does_not_flatten_its_feature():
    X = np.random.default_rng(0).normal(size=(800, 4))
    y = X[:, 0] > 0
    X[0, 0] = -1e12
    assert KNNClassifier().fit(X[:400], y[:400]).score(X[400:], y[400:]) < 0.6
    assert KNNClassifier(feature_weights="learn").fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.95


def test_categories_with_similar_targets_become_neighbors():
    rng = np.random.default_rng(0)
    X = np.hstack([rng.normal(size=(1500, 2)), rng.integers(30, size=(1500, 2))])
    y = X[:, :2].sum(axis=1) + 2 * (X[:, 2:] % 2).sum(axis=1)
    model = KNNRegressor(20, categorical=[2, 3], feature_weights="learn").fit(X, y)

    _, neighbor_indices = model.kneighbors()
    neighbor_categories = X[neighbor_indices, 2]
    query_categories = X[:, [2]]
    assert np.mean(neighbor_categories == query_categories) < 0.5
    assert np.mean(neighbor_categories % 2 == query_categories % 2) > 0.95


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
def test_invariant_to_row_order_column_order_class_names_and_threads(estimator_class, metric):
    X, y = make_mixed_table(150)
    X_test, _ = make_mixed_table(30, seed=1)
    # Add duplicate rows that have different targets.
    X = pd.concat([X, X[:30]])
    y = np.append(y, y[30:60])
    y_renamed = y
    if estimator_class is KNNClassifier:
        y = np.digitize(y, [0, 1.2])
        y_renamed = np.array(["z", "a", "m"])[y]
    row_order = np.random.default_rng(0).permutation(len(X))

    model = estimator_class(metric=metric, feature_weights="learn").fit(X, y)
    permuted = estimator_class(metric=metric, feature_weights="learn", n_jobs=1)
    permuted.fit(X.iloc[row_order, ::-1], y_renamed[row_order])

    assert_allclose(permuted.feature_weights_[::-1], model.feature_weights_, rtol=1e-14)
    assert_allclose(permuted.kneighbors(X_test)[0], model.kneighbors(X_test)[0], rtol=1e-13)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X_test), model.predict(X_test))


def test_invariant_to_scale_parameter():
    X, y = make_mixed_table(200)
    X["size"] *= 1e-30
    expected = KNNRegressor(5, feature_weights="learn").fit(X, y).predict(X)
    for scale in ("range", "robust", None):
        assert_allclose(KNNRegressor(5, feature_weights="learn", scale=scale).fit(X, y).predict(X), expected)


def compute_reference_loss(distances, base_distances, y, loss_weights):
    """Compute the NCA loss in float64, for class codes (1-D `y`) or regression targets (2-D `y`).

    The kernel approximates exp by a power, but differentiates it as the exact exp. The reference therefore uses the
    power at `base_distances`, and the exact exp for the change from there to `distances`.
    """
    is_self = np.eye(len(y), dtype=bool)
    excess = base_distances - np.where(is_self, np.inf, base_distances).min(axis=1, keepdims=True)
    votes = (1 - excess / 128) ** 128 * np.exp(base_distances - distances)
    votes[is_self] = 0
    votes /= votes.sum(axis=1, keepdims=True)
    if y.ndim == 2:
        return loss_weights @ ((y - votes @ y) ** 2).sum(axis=1) / 2
    true_probabilities = (votes * (y == y[:, None])).sum(axis=1)
    return -loss_weights @ np.log(true_probabilities + 0.01)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("metric", METRICS)
def test_gradient_matches_finite_differences_of_exported_distance(metric, task):
    row_count = 100
    feature_count = 7
    rng = np.random.default_rng(0)
    X, values = make_mixed_table(row_count, missing_rate=0 if metric == "gower" else 0.1)
    y = (values > 0.5).astype(int) if task == "classification" else np.column_stack([values, values**2])
    loss_weights = rng.uniform(1, 2, row_count)
    neighbors = KNNRegressor(1, metric=metric).fit(X, values).fitted_.neighbors
    power = neighbors.transformer.metric_spec.power
    model = WeightsModel(neighbors.transformer, neighbors.X_encoded, np.arange(feature_count))

    def compute_exported_distances(vector):
        transformer = model.build_transformer(vector, np.ones(feature_count, bool))
        index = NeighborIndex.build(transformer, neighbors.X_encoded, 1)
        distances, indices = index.kneighbors(index.make_queries(X, 1), row_count, 1)
        term_sums = np.take_along_axis(distances, np.argsort(indices), 1) ** power
        # The exported weights are normalised. The weight of `shape`, the last feature, gives the factor.
        exported_weight = transformer.weights[-1]
        if metric == "gower":
            exported_weight /= 2 * transformer.weights.sum()
        model_weight = model.compute_distance(vector).feature_scales[-1] ** power
        return np.sqrt(32 * term_sums * model_weight / exported_weight + 256)

    vector = 0.2 * rng.normal(size=model.parameter_count)
    model.split_parameters(vector).log_global_scale[:] = -1.3
    base_distances = compute_exported_distances(vector)

    def compute_expected_loss(vector):
        return compute_reference_loss(compute_exported_distances(vector), base_distances, y, loss_weights)

    row_indices = np.arange(row_count)
    fields = np.column_stack([loss_weights, y, row_indices]).astype(np.float32)
    rows = TrainingRows(fields, 0 if task == "classification" else 2, row_indices)
    additive_loss = AdditiveLoss(model.coordinates, power == 2, make_batch(rows, row_indices))
    forward = model.compute_distance(vector)
    loss, distance_gradient = additive_loss.compute_loss_and_gradient(
        forward.distance, row_indices, row_count
    )
    gradient = model.backpropagate_gradient(forward, distance_gradient)

    assert loss == pytest.approx(compute_expected_loss(vector), rel=1e-3)
    assert additive_loss.compute_loss(forward.distance, row_indices, row_count) == loss
    for name in Parameters._fields:
        step = np.zeros(model.parameter_count)
        part = getattr(model.split_parameters(step), name)
        part[:] = 1e-3 * rng.normal(size=part.shape)
        expected_change = (compute_expected_loss(vector + step) - compute_expected_loss(vector - step)) / 2
        assert gradient @ step == pytest.approx(expected_change, rel=0.01, abs=2e-5), name


def test_tune_relearns_weights_in_each_fold():
    X, y = make_mixed_table(90)
    model = KNNRegressor(3, feature_weights="learn")
    result = tune(model, X, y, cv=KFold(3), scoring="r2")
    assert result.best_score_ == pytest.approx(cross_val_score(model, X, y, cv=3).mean())


def test_leave_one_out_tuning_does_not_leak_held_out_targets(monkeypatch):
    # Without priors, the weights overfit these random labels.
    monkeypatch.setattr(feature_weights, "_PRIOR_PRECISIONS", dict.fromkeys(Parameters._fields, 0.0))
    X = np.random.default_rng(0).normal(size=(120, 80))
    y = np.arange(120) % 2
    model = KNNClassifier(5, feature_weights="learn")

    assert tune(model, X, y, cv="loo").best_score_ < 0.62
    neighbor_indices = model.fit(X, y).kneighbors(return_distance=False)
    assert np.mean((y[neighbor_indices].mean(axis=1) > 0.5) == y) > 0.7
    with pytest.raises(ValueError, match="learned from its own target"):
        model.predict(None)


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[1.0, "a"]], [1]),
        ([[1.0, "a"], [2.0, "b"]], [1, 2]),
        ([[1.0, "a"], [1.0, "a"], [1.0, "a"]], [1, 2, 2]),
        ([[1.0, None], [2.0, None], [None, None], [7.0, None]], [3, 3, 3, 3]),
        ([["a"], ["b"], [None], ["a"]], [1, 2, 2, 1]),
        ([[1e-200, 1e200], [2e-200, -1e200], [9e-200, 0.0]], [1, 2, 2]),
    ],
)
@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
def test_degenerate_table_gives_finite_distances(estimator_class, X, y):
    model = estimator_class(feature_weights="learn").fit(X, y)
    assert np.isfinite(model.feature_weights_).all()
    assert np.isfinite(model.kneighbors(X[:1])[0]).all()


def test_unsupported_metric_raises():
    with pytest.raises(ValueError, match=r"needs one of .*'gower', not 'cosine'"):
        KNNClassifier(metric="cosine", feature_weights="learn").fit([[1], [2]], [0, 1])
