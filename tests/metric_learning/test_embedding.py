"""`metric="learned"`."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vizinho import (
    Index,
    KNNClassifier,
    KNNRegressor,
    ModelFileError,
    NearestNeighbors,
    load,
    pairwise_distances,
    tune,
)
from vizinho.files.model import read_arrays, write_arrays
from vizinho.metric_learning import embedding as embedding_module
from vizinho.metric_learning import network_trainer
from vizinho.metric_learning.backpropagation import view_as_network
from vizinho.model_selection.folds import make_fold_sampler
from vizinho.prediction.dataset import Dataset

pytestmark = pytest.mark.filterwarnings("ignore::vizinho.UnseenLevelWarning")

COLORS = list("uvwxyz")
# The constants of docs/model-file.md.
BIAS_INDEX = 1
HIDDEN_SIZE = 96
LOOKUP_SIZE = 128


def make_interaction_table(row_count, seed=0, noise_feature_count=5):
    """Return a regression table whose target is an interaction, which feature weights cannot express."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3 + noise_feature_count))).add_prefix("x")
    X["color"] = rng.choice(COLORS, row_count)
    y = (X.x0 + X.x1 + X.x2) * np.where(X.color < "x", 1, -1) + 0.3 * rng.normal(size=row_count)
    X = X.mask((rng.random(X.shape) < 0.02) & X.columns.isin(["x3", "color"]))
    return X, y.to_numpy()


def convert_targets(estimator_class, y):
    """Return `y` for a regressor, and its sign for a classifier."""
    return y > 0 if estimator_class is KNNClassifier else y


def fit_embedding(estimator_class, X, y, **params):
    return estimator_class(metric="learned", **params).fit(X, convert_targets(estimator_class, y))


def predict_continuous(model, X):
    """Return class probabilities for a classifier, and predictions for a regressor."""
    return model.predict_proba(X) if isinstance(model, KNNClassifier) else model.predict(X)


def encode_table(X):
    """Encode a table of `make_interaction_table` as floats. The unseen color "new" gets the code -1."""
    codes = {name: code for code, name in enumerate(COLORS)} | {"new": -1}
    return X.assign(color=X.color.map(codes)).to_numpy(float)


def compute_reference_points(embedding, X_encoded):
    """Evaluate the networks in float64, and return points of shape (networks, rows, dimensions)."""
    layout = embedding.layout
    points = []
    for table, output_weights in zip(
        embedding.lookup_tables.astype(float), embedding.output_weights, strict=True
    ):
        activations = np.tile(table[BIAS_INDEX], (len(X_encoded), 1))
        for position, (start, stop) in enumerate(pairwise(layout.offsets)):
            values = X_encoded[:, layout.feature_indices[position]]
            knots = layout.knots[start : stop - 1]
            knot_rows = table[start : stop - 1]
            if layout.is_nominal[position]:
                terms = (values[:, None] == knots) @ knot_rows
            else:
                terms = np.column_stack([np.interp(values, knots, column) for column in knot_rows.T])
            activations += np.where(np.isnan(values)[:, None], table[stop - 1], terms)
        points.append(apply_reference_output_layer(activations, output_weights))
    return np.array(points)


def apply_reference_output_layer(activations, output_weights):
    return np.maximum(activations[:, :HIDDEN_SIZE], 0) @ output_weights + activations[:, HIDDEN_SIZE:]


def compute_reference_training_loss(trainer, parameters, targets):
    """Compute in float64 the loss of the trainer's current batch, whose standardised targets are `targets`."""
    basis = trainer.basis
    table = basis.indicator_scales[:, None] * parameters
    for start, stop in pairwise(basis.block_offsets[1:]):
        block = slice(start, stop)
        ramps = np.cumsum(basis.ramp_scales[block, None] * parameters[block], axis=0)
        ramps -= basis.ramp_means[block] @ parameters[block]
        is_knot = basis.indicator_scales[block, None] == 0
        table[block] += np.where(is_knot, ramps + basis.z_scores[block, None] * parameters[start], 0)

    indices, fractions = trainer.buffers.coordinates
    lower = table[indices]
    upper = table[np.minimum(indices + 1, len(table) - 1)]
    activations = table[BIAS_INDEX] + (lower + fractions[..., None] * (upper - lower)).sum(axis=1)
    network = view_as_network(table, trainer.rows.target_count)
    points = apply_reference_output_layer(activations, network.output_weights)

    distances = np.sqrt(((points[:, None] - points) ** 2).sum(axis=2) + 1e-3)
    np.fill_diagonal(distances, np.inf)
    votes = np.exp(-distances) / np.exp(-distances).sum(axis=1, keepdims=True)
    if trainer.rows.target_count == 0:
        true_probabilities = (votes * (targets[:, None] == targets)).sum(axis=1)
        return -np.log(true_probabilities + 0.01).sum()
    residuals = targets - points @ network.trend_coefficients[0]
    return (((residuals - votes @ residuals) ** 2).sum() + len(points) * residuals.var()) / 2


@pytest.fixture(scope="module", params=[KNNClassifier, KNNRegressor])
def model(request):
    """A model fitted on `make_interaction_table(600)`."""
    return fit_embedding(request.param, *make_interaction_table(600))


@pytest.fixture
def trainers(monkeypatch):
    """The list of all network trainers that the test creates."""
    created_trainers = []

    class RecordingTrainer(network_trainer.NetworkTrainer):
        def __init__(self, *args):
            super().__init__(*args)
            created_trainers.append(self)

    monkeypatch.setattr(embedding_module, "NetworkTrainer", RecordingTrainer)
    return created_trainers


def test_predictions_match_reference_implementation(model):
    X_train, y_train = make_interaction_table(600)
    X_test, _ = make_interaction_table(41, seed=1)
    X_test.loc[0, "color"] = "new"
    X_test.loc[1, "x0"] = X_train.x0.max() + 2
    X_test.loc[2, "x1"] = np.nan
    embedding = model.fitted_.transformer.embedding
    test_points = compute_reference_points(embedding, encode_table(X_test))
    train_points = compute_reference_points(embedding, encode_table(X_train))
    squared_distances = ((test_points[:, :, None] - train_points[:, None]) ** 2).sum(axis=3).mean(axis=0)
    numbers = X_train.drop(columns="color")
    excesses = (
        X_test[numbers.columns] - X_test[numbers.columns].clip(numbers.min(), numbers.max(), axis=1)
    ) / numbers.std()
    squared_excesses = excesses.fillna(0).to_numpy() ** 2 @ np.minimum(model.feature_weights_[:-1], 1)
    distance_matrix = np.sqrt(
        embedding.inverse_temperature**2 * squared_distances + squared_excesses[:, None]
    )

    distances, indices = model.kneighbors(X_test)
    assert_allclose(distances, np.sort(distance_matrix)[:, : model.n_neighbors_], atol=1e-4)
    assert_allclose(distances, np.take_along_axis(distance_matrix, indices, 1), atol=1e-4)

    vote_shares = np.exp(-distances) / np.exp(-distances).sum(axis=1, keepdims=True)
    if isinstance(model, KNNClassifier):
        neighbor_shares = (vote_shares * (y_train > 0)[indices]).sum(axis=1)
        expected = (1 - model.prior_share_) * neighbor_shares + model.prior_share_ * (y_train > 0).mean()
        assert_allclose(model.predict_proba(X_test)[:, 1], expected)
        return

    test_trend = (test_points @ embedding.trend_coefficients).mean(axis=0)[:, 0]
    train_trend = (train_points @ embedding.trend_coefficients).mean(axis=0)[:, 0]
    adjusted_targets = y_train[indices] + test_trend[:, None] - train_trend[indices]
    means = (vote_shares * adjusted_targets).sum(axis=1)
    medians = [
        np.quantile(targets, 0.5, weights=weights, method="inverted_cdf")
        for targets, weights in zip(adjusted_targets, vote_shares, strict=True)
    ]
    target_range = (y_train.min(), y_train.max())
    assert_allclose(model.predict(X_test), np.clip(means, *target_range), atol=1e-4)
    assert_allclose(model.predict_quantiles(X_test, 0.5), np.clip(medians, *target_range), atol=1e-4)


@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
def test_gradient_matches_finite_differences(estimator_class, monkeypatch, trainers):
    monkeypatch.setattr(network_trainer, "_NOISE_STD", 0.0)
    monkeypatch.setattr(network_trainer, "_DROPOUT_RATES", (0, 0))
    monkeypatch.setattr(embedding_module, "_MAX_STEP_COUNT", 1)
    fit_embedding(estimator_class, *make_interaction_table(55, noise_feature_count=1))
    trainer = trainers[0]
    state = trainer.state
    rng = np.random.default_rng(0)
    first_weight_row = BIAS_INDEX + 1
    state.parameters[first_weight_row:] += 0.05 * rng.normal(size=state.parameters[first_weight_row:].shape)
    state.gates.values[:] = 1
    parameters = state.parameters.astype(float)

    # One step from zero moments leaves a tenth of the gradient in Adam's first moments.
    state.optimizer.first_moments[:] = 0
    trainer.train_until(2)
    gradient = 10 * state.optimizer.first_moments.reshape(parameters.shape)
    batch_indices = trainer.rows.train_indices[: len(trainer.buffers.coordinates.indices)]
    targets = trainer.rows.fields[batch_indices, 1]

    for start, stop in pairwise([first_weight_row, *trainer.basis.block_offsets[1:]]):
        step = np.zeros(parameters.shape)
        step[start:stop] = 1e-6 * np.sign(gradient[start:stop]) * rng.random((stop - start, LOOKUP_SIZE))
        upper_loss = compute_reference_training_loss(trainer, parameters + step, targets)
        lower_loss = compute_reference_training_loss(trainer, parameters - step, targets)
        assert (upper_loss - lower_loss) / 2 == pytest.approx((gradient * step).sum(), rel=0.05)


def test_learns_interaction_despite_noise_features(model):
    estimator_class = type(model)
    X_train, y_train = make_interaction_table(600)
    X_test, y_test = make_interaction_table(1000, seed=1)
    y_test = convert_targets(estimator_class, y_test)
    baseline = estimator_class(feature_weights="learn").fit(
        X_train, convert_targets(estimator_class, y_train)
    )
    assert 1 - model.score(X_test, y_test) < 0.9 * (1 - baseline.score(X_test, y_test))

    importances = pd.Series(model.feature_weights_, X_train.columns)
    assert importances[["x0", "x1", "x2", "color"]].sum() > 0.9 * importances.sum()


def test_invariant_to_order_class_names_threads_and_batch_size(model):
    X_train, y_train = make_interaction_table(600)
    X_test, _ = make_interaction_table(700, seed=1)
    expected = predict_continuous(model, X_test)
    is_classifier = isinstance(model, KNNClassifier)
    if is_classifier:
        y_train = -y_train  # Swaps the names of the two classes.
    permuted = fit_embedding(type(model), X_train.iloc[::-1, ::-1], y_train[::-1], n_jobs=1)

    actual = predict_continuous(permuted, X_test.iloc[:, ::-1])
    assert_allclose(actual[:, ::-1] if is_classifier else actual, expected, rtol=1e-12)
    assert_array_equal(permuted.kneighbors(X_test.iloc[:, ::-1])[0], model.kneighbors(X_test)[0])
    single_row_results = [predict_continuous(model, X_test[row : row + 1]) for row in range(7)]
    assert_array_equal(np.concatenate(single_row_results), expected[:7])


def test_saved_and_pickled_models_predict_identically(model, tmp_path):
    X_test, _ = make_interaction_table(50, seed=1)
    model.save(tmp_path / "model.knn")
    for restored in (load(tmp_path / "model.knn"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(predict_continuous(restored, X_test), predict_continuous(model, X_test))


def test_training_rows_are_not_predicted_by_an_embedding_that_saw_them(model):
    is_classifier = isinstance(model, KNNClassifier)
    task_methods = (
        ["predict_proba", "predict_set"] if is_classifier else ["predict_quantiles", "predict_interval"]
    )
    for method in ["predict", "explain", *task_methods]:
        with pytest.raises(ValueError, match=r"learned from its own target.*cross_val_predict"):
            getattr(pickle.loads(pickle.dumps(model)), method)(None)


def test_corrupt_embedding_arrays_raise(model, tmp_path):
    model.save(tmp_path / "model.knn")
    record, arrays = read_arrays(tmp_path / "model.knn")
    overflowing_offsets = np.array([0, 2**62, 2**63 - 10**4, -(2**62), 0, 0, 0, 0, 0, 0])
    corruptions = [
        {"embedding_starts": arrays["embedding_starts"] + 1},
        {"embedding_starts": arrays["embedding_starts"] - 10**6},
        {"embedding_starts": arrays["embedding_starts"] + overflowing_offsets},
        {"embedding_positions": arrays["embedding_positions"] + 5},
        {"embedding_sharpness": arrays["embedding_sharpness"] - 9},
        {"embedding_tables": arrays["embedding_tables"] + np.nan},
        {"embedding_slopes": np.ones((4, 32, 2)), "embedding_limits": np.ones((2, 2))},
    ]
    for corruption in corruptions:
        write_arrays(tmp_path / "corrupt.knn", record, arrays | corruption)
        with pytest.raises(ModelFileError, match="embedding"):
            load(tmp_path / "corrupt.knn")


def test_explanation_sums_to_prediction(model):
    X_test, _ = make_interaction_table(3, seed=1)
    frame = model.explain(X_test).to_frame()
    if isinstance(model, KNNClassifier):
        neighbor_values = frame.label
        expected = model.predict_proba(X_test)[:, 1]
    else:
        neighbor_values = frame.target + frame.adjustment
        expected = model.predict(X_test)
    assert_allclose((neighbor_values * frame.vote_share).groupby(frame["query"]).sum(), expected)
    assert ("adjustment" in repr(model.explain(X_test[:1]))) == isinstance(model, KNNRegressor)


def test_feature_contributions_are_squared_displacements(model):
    X_train, _ = make_interaction_table(600)
    X_test, _ = make_interaction_table(3, seed=1)
    frame = model.explain(X_test).to_frame()
    embedding = model.fitted_.transformer.embedding
    query = encode_table(X_test)[0]
    neighbor = encode_table(X_train)[frame.row[0]]

    # Row i is the query, with feature i taken from its nearest neighbour.
    X_swapped = np.where(np.eye(len(query)), neighbor, query)
    displacements = compute_reference_points(embedding, X_swapped) - compute_reference_points(
        embedding, query[None]
    )
    squared_lengths = (displacements**2).sum(axis=(0, 2))
    contributions = frame.loc[0, X_test.columns + "_share"].astype(float)
    assert_allclose(contributions, squared_lengths / squared_lengths.sum(), atol=1e-4)


def test_explanation_reports_clipping_and_no_self_adjustment():
    X, y = make_interaction_table(100)
    model = fit_embedding(KNNRegressor, X, y)
    explanation_text = " ".join(repr(model.explain(X[:1].assign(x0=50))).split())
    assert "nearest end: 'x0'" in explanation_text

    frame = model.explain(X).to_frame()
    assert frame.adjustment[frame["query"] == frame.row].tolist() == [0] * 100


@pytest.mark.parametrize(
    "fit_params",
    [{}, {"groups": np.arange(300) // 5}, {"times": np.arange(300)}],
    ids=["independent", "groups", "times"],
)
def test_k_is_selected_on_rows_that_the_network_did_not_train_on(trainers, fit_params):
    X, y = make_interaction_table(300)
    predictor = KNNRegressor(metric="learned").fit(X, y, **fit_params).fitted_
    learning_indices = Dataset.from_predictor(predictor).learning_indices
    groups = fit_params.get("groups", np.arange(300))

    for trainer, fold in zip(trainers, make_fold_sampler(predictor, 1)(300), strict=True):
        train_indices = learning_indices[trainer.rows.train_indices]
        test_indices = np.flatnonzero(np.isin(y, fold.y_true.values))
        assert len(test_indices) > 20
        assert set(groups[train_indices]).isdisjoint(groups[test_indices])
        assert (train_indices.max() < test_indices.min()) == ("times" in fit_params)


@pytest.mark.parametrize("is_condensed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_conformal_regions_have_nominal_coverage(model, is_condensed):
    # Calibration modifies a model, so the shared fixture is copied.
    model = model.condense(0.3) if is_condensed else pickle.loads(pickle.dumps(model))
    X_test, y_test = make_interaction_table(2000, seed=1)
    if isinstance(model, KNNClassifier):
        is_covered = model.predict_set(X_test)[np.arange(2000), (y_test > 0).astype(int)]
    else:
        lower, upper = model.predict_interval(X_test).T
        is_covered = (lower <= y_test) & (y_test <= upper)
    assert 0.86 < is_covered.mean() < 0.94


def test_groups_prevent_memorization():
    # Each group has six nearly equal rows, whose target is dominated by a random effect of the group.
    X, y = make_interaction_table(150, noise_feature_count=1)
    y = y + 2 * np.random.default_rng(1).normal(size=150)
    groups = np.arange(900) // 6
    X = X.iloc[groups]
    X = X.assign(x0=X.x0 + np.linspace(0, 0.01, 900))
    y = y[groups]
    X_test, y_test = make_interaction_table(1000, seed=1, noise_feature_count=1)

    ungrouped_score = KNNRegressor(metric="learned").fit(X, y, groups="none").score(X_test, y_test)
    grouped_score = KNNRegressor(metric="learned").fit(X, y, groups=groups).score(X_test, y_test)
    assert grouped_score > ungrouped_score + 0.1


@pytest.mark.parametrize("parameter", ["groups", "times"])
def test_learns_with_only_two_groups_or_times(parameter):
    X = np.random.default_rng(0).normal(size=(1200, 10))
    y = X[:, 0] + X[:, 1] > 0
    model = KNNClassifier(metric="learned").fit(X[:600], y[:600], **{parameter: np.arange(600) % 2})
    assert model.score(X[600:], y[600:]) > 0.94


def test_duplicate_rows_give_correct_importances_in_any_order():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(3000, 3))
    groups = rng.integers(30, size=3000)
    y = X[:, 0] ^ (rng.random(3000) < 0.05)
    model = KNNClassifier(metric="learned").fit(X, y, groups=groups)
    reversed_model = KNNClassifier(metric="learned").fit(X[::-1], y[::-1], groups=groups[::-1])

    assert model.feature_weights_[0] > 2.7
    assert model.feature_weights_.mean() == pytest.approx(1)
    assert_array_equal(model.predict_proba(X[:50]), reversed_model.predict_proba(X[:50]))


def test_tune_uses_default_weighting_of_each_metric():
    X, y = make_interaction_table(300)
    result = tune(KNNRegressor(), X, y, metric=["euclidean", "learned"], n_neighbors=[5, 60], cv=3)
    assert result.best_params_["metric"] == "learned"
    assert set(result.cv_results_["param_weights"]) == {"uniform", "exponential"}


def test_balanced_class_weight_predicts_rare_class_more_often():
    X_train, y_train = make_interaction_table(600)
    X_test, _ = make_interaction_table(500, seed=1)
    unweighted = KNNClassifier(metric="learned").fit(X_train, y_train > 2)
    balanced = KNNClassifier(metric="learned", class_weight="balanced").fit(X_train, y_train > 2)
    assert balanced.predict(X_test).sum() > 1.2 * unweighted.predict(X_test).sum()


def test_singleton_categories_get_no_table_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": rng.integers(10**6, size=3000).astype(str), "x": rng.normal(size=3000)})
    y = X.x > 0
    model = KNNClassifier(metric="learned").fit(X, y)
    assert model.fitted_.transformer.embedding.lookup_tables.shape[1] < 100
    assert model.score(X.assign(id="new"), y) > 0.98


def test_equally_frequent_categories_are_all_learned_among_many_features():
    rng = np.random.default_rng(0)
    town_codes = np.arange(1200) % 150
    X = pd.DataFrame(rng.integers(2, size=(1200, 30)).astype(bool)).add_prefix("flag")
    X["town"] = town_codes.astype(str)
    y = rng.normal(size=150)[town_codes]
    model = KNNRegressor(metric="learned").fit(X, y)
    assert model.score(X.assign(flag0=~X.flag0, flag1=~X.flag1), y) > 0.9


@pytest.mark.parametrize(
    "X",
    [
        [[1.0]],
        [[1.0], [2.0]],
        [[5, "a"]] * 4,
        [[1e300], [-1e300], [0], [1e-300]],
        [[np.nan], [3], [3]],
        [["a"], ["b"], ["c"]],
    ],
    ids=str,
)
def test_degenerate_table_gives_finite_predictions(X):
    y = np.arange(len(X))
    regressor = KNNRegressor(metric="learned").fit(X, np.column_stack([y, np.zeros(len(X))]))
    assert np.isfinite(regressor.predict(X[-1:])).all()
    classifier = KNNClassifier(metric="learned").fit(X, y % 2)
    assert_allclose(classifier.predict_proba(X[-1:]).sum(), 1)


@pytest.mark.filterwarnings("ignore::vizinho.EmptyRowWarning")
@pytest.mark.parametrize("metric", ["euclidean", "learned"])
def test_all_missing_row_gets_marginal_mean_and_interval(metric):
    X, y = make_interaction_table(300)
    model = KNNRegressor(metric=metric).fit(X, y)
    X_missing = X[:1].reindex([-1])
    lower, upper = model.predict_interval(X_missing, 0.8)[0]
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.8, abs=0.01)
    assert model.predict(X_missing) == pytest.approx(y.mean())


def test_unsupervised_use_raises():
    X = np.eye(4)
    with pytest.raises(ValueError, match="needs targets"):
        NearestNeighbors(metric="learned").fit(X)
    with pytest.raises(ValueError, match="needs targets"):
        pairwise_distances(X, metric="learned")
    with pytest.raises(ValueError, match="metric"):
        Index(X, "learned")


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("feature_weights", "learn"), ("feature_weights", [1, 2, 3, 4]), ("n_components", 2)],
)
def test_incompatible_parameter_raises(parameter, value):
    with pytest.raises(ValueError, match=f"does not support {parameter}"):
        KNNClassifier(metric="learned", **{parameter: value}).fit(np.eye(4), [0, 1, 0, 1])
