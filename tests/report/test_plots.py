import datetime as dt
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import f1_score, roc_curve, zero_one_loss

from vizinho import KNNClassifier, KNNRegressor, evaluate, read_table, tune
from vizinho.report import plots
from vizinho.report.plots.drawing import color_regions
from vizinho.report.plots.style import make_palette

PENGUINS_PATH = Path(__file__).parents[2] / "examples" / "penguins.csv"
EDGE_CASE_TABLES = {
    "one_column": {"a": [1.0, 2, 3, 4]},
    "categorical": {"a": ["x", "y", None, "x"], "b": [True, False, True, True]},
    "constant": {"a": [5.0] * 4, "b": [0.0] * 4},
    "empty_column": {"a": [1.0, 2, 3, 4], "b": [np.nan] * 4},
    "temporal": {
        "a": [dt.date(2024, month, 1) for month in (1, 2, 5, 9)],
        "b": [dt.timedelta(days) for days in range(4)],
    },
    "extreme_magnitudes": {"a": [1e-30, 2e-30, 5e-30, 0], "b": [1e30, -1e30, 0, 5]},
}


@pytest.fixture
def ax():
    return Figure(layout="constrained").add_subplot()


@pytest.fixture(scope="module")
def quadrants():
    """Four features, of which x1 and x3 determine the class."""
    X = np.random.default_rng(0).normal(size=(300, 4)) * [1, 10, 1, 100]
    return X, (X[:, 1] > 0).astype(int) + (X[:, 3] > 0)


def render_texts(ax):
    """Return every piece of text in the rendered figure of `ax`."""
    buffer = BytesIO()
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(buffer, format="svg")
    return [element.text for element in ElementTree.fromstring(buffer.getvalue()).findall(".//{*}text")]


def make_pixel_rows(image, base_row, x_index, y_index):
    """Return copies of `base_row` with two features set to the center of each pixel of `image`."""
    left, right, bottom, top = image.get_extent()
    height, width, _ = image.get_array().shape
    x_centers = np.linspace(left, right, 2 * width + 1)[1::2]
    y_centers = np.linspace(bottom, top, 2 * height + 1)[1::2]
    x_grid, y_grid = np.meshgrid(x_centers, y_centers)
    rows = np.tile(base_row, (x_grid.size, 1))
    rows[:, x_index] = x_grid.ravel()
    rows[:, y_index] = y_grid.ravel()
    return rows


def count_colors(image):
    return len(np.unique(image.get_array().reshape(-1, 3), axis=0))


@pytest.mark.parametrize(
    "model",
    [
        KNNClassifier(5),
        KNNClassifier(4, metric="gower", weights="triangular", class_weight={0: 3}),
        KNNClassifier(3, n_components=2),
        KNNClassifier(3, feature_weights="learn"),
        KNNRegressor(5, metric="mahalanobis", weights="distance"),
    ],
    ids=str,
)
def test_regions_match_predict(quadrants, ax, model):
    X, y = quadrants
    assert plots.plot_regions(model.fit(X, y), [3, 1], at=X[7:8], resolution=25, ax=ax) is ax
    (image,) = ax.images
    predictions = model.predict(make_pixel_rows(image, X[7], 3, 1)).reshape(25, 25)

    assert image.origin == "lower"
    assert count_colors(image) > 1
    assert_array_equal(image.get_array(), color_regions(model.fitted_.targets, predictions))


@pytest.mark.parametrize(
    ("feature_weights", "expected"), [(None, ("x1", "x3")), ([0, 1, 1, 1e-4], ("x1", "x2"))]
)
def test_default_columns_are_informative_and_weighted(quadrants, ax, feature_weights, expected):
    plots.plot_regions(KNNClassifier(5, feature_weights=feature_weights).fit(*quadrants), resolution=5, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == expected


def test_default_slice_shows_every_penguin_species(ax):
    """The slice through the most frequent island would show two species, because no Chinstrap lives there."""
    table = read_table(PENGUINS_PATH)
    model = KNNClassifier(11, metric="gower").fit(table.drop("species"), table["species"])
    plots.plot_regions(model, resolution=20, ax=ax)
    assert count_colors(ax.images[0]) == 3


@pytest.mark.parametrize("columns", EDGE_CASE_TABLES.values(), ids=EDGE_CASE_TABLES)
@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
def test_edge_case_tables_are_plotted(columns, estimator_class):
    X = pl.DataFrame(columns)
    model = estimator_class(2).fit(X, [1, 1, 2, 2])
    regions_ax, neighbors_ax = Figure((10, 4), layout="constrained").subplots(1, 2)
    plots.plot_regions(model, resolution=8, ax=regions_ax)
    plots.plot_neighbors(model.explain(X[:1]), ax=neighbors_ax)
    assert render_texts(regions_ax).count("a") == 2


@pytest.mark.parametrize("colors", [["red", "blue"], {"b": "blue", "a": "#f00"}])
def test_class_colors_can_be_set(ax, colors):
    model = KNNClassifier(1).fit([[0, 0], [1, 1], [2, 0]], ["a", "b", "a"])
    plots.plot_regions(model, colors=colors, resolution=5, ax=ax)
    assert [tuple(markers.get_facecolor()[0]) for markers in ax.collections] == [(1, 0, 0, 1), (0, 0, 1, 1)]


def test_default_colors_are_distinct():
    assert len(np.unique(make_palette(np.arange(500)), axis=0)) == 500


def test_regression_curve_matches_predict(ax):
    X = np.random.default_rng(0).uniform(0, 6, (80, 1))
    model = KNNRegressor(5).fit(X, np.sin(X[:, 0]))
    x_values, y_values = plots.plot_curve(model, ax=ax).lines[0].get_data()
    assert y_values == pytest.approx(model.predict(x_values[:, None]))


def test_query_is_connected_to_its_neighbors(quadrants, ax):
    X, y = quadrants
    model = KNNClassifier(4).fit(X, y)
    plots.plot_neighbors(model.explain(None)[9], [0, 2], ax=ax)
    segments = np.array(ax.collections[0].get_segments())
    neighbor_indices = model.kneighbors()[1][9]

    assert_array_equal(segments[:, 0], [X[9, [0, 2]]] * 4)
    assert_array_equal(segments[:, 1], X[neighbor_indices][:, [0, 2]])


@pytest.mark.parametrize(("metric", "power"), [("euclidean", 2), ("manhattan", 1), ("chebyshev", np.inf)])
def test_contour_is_at_the_distance_of_the_farthest_neighbor(ax, metric, power):
    X = np.random.default_rng(0).normal(size=(60, 2)) * [1, 100]
    scales = [1, 50]
    query = [0.2, 10]
    model = KNNClassifier(7, metric=metric, scale=scales).fit(X, X[:, 0] > 0)
    plots.plot_neighbors(model.explain([query]), ax=ax)

    contour_distances = np.linalg.norm((ax.lines[0].get_xydata() - query) / scales, power, axis=1)
    assert contour_distances == pytest.approx(model.kneighbors([query])[0].max(), rel=1e-4)


@pytest.mark.parametrize(("scoring", "perfect_score"), [("accuracy", 1), ("neg_log_loss", 0)])
def test_tuning_curves_belong_to_the_selected_setting(quadrants, ax, scoring, perfect_score):
    grid = {"metric": ["chebyshev", "manhattan"], "weights": ["uniform", "rank"], "n_neighbors": [1, 4, 9]}
    result = tune(KNNClassifier(), *quadrants, cv=3, scoring=scoring, return_train_score=True, **grid)
    cv_results = result.cv_results_
    best_params = result.best_params_
    is_selected = cv_results["param_metric"] == best_params["metric"]
    is_selected &= cv_results["param_weights"] == best_params["weights"]
    validation, training, best_point, *other_curves = result.plot(ax).lines

    assert validation.get_xdata().tolist() == [1, 4, 9]
    assert_allclose(validation.get_ydata(), perfect_score - cv_results["mean_test_score"][is_selected])
    assert_allclose(training.get_ydata(), perfect_score - cv_results["mean_train_score"][is_selected])
    assert_allclose(
        best_point.get_xydata(), [[best_params["n_neighbors"], perfect_score - result.best_score_]]
    )
    assert len(other_curves) == 3


def test_tuning_plot_of_a_single_setting_shows_its_rmse(quadrants, ax):
    result = tune(KNNRegressor(3), *quadrants, cv=2)
    assert {"chosen: k = 3", "Root mean squared error"} <= set(render_texts(result.plot(ax)))
    assert_allclose(ax.lines[0].get_ydata() ** 2, -result.best_score_)


def test_tuning_plot_includes_the_test_error(ax):
    rng = np.random.default_rng(0)
    X_train, X_test = np.split(rng.normal(size=(120, 2)), [80])
    y_train, y_test = np.split(rng.random(120) < 0.5, [80])
    result = tune(KNNClassifier(), X_train, y_train, n_neighbors=[1, 5, 9], return_train_score=True)
    plots.plot_tuning(result, test=(X_test, y_test), ax=ax)

    expected = [1 - KNNClassifier(k).fit(X_train, y_train).score(X_test, y_test) for k in (1, 5, 9)]
    assert ax.lines[2].get_ydata() == pytest.approx(expected)


def compute_mean_cost(y_true, y_pred):
    return np.mean((y_true != y_pred) * np.where(y_true == "churn", 5, 1))


@pytest.mark.parametrize(
    ("labels", "params", "compute_error"),
    [
        # The positive class is the rarer one, and not the label that sorts last.
        ([1, 2], {"scoring": "f1"}, lambda y, y_pred: 1 - f1_score(y, y_pred, pos_label=1)),
        ([3, 1], {"scoring": "f1"}, lambda y, y_pred: 1 - f1_score(y, y_pred, pos_label=3)),
        (["churn", "stay"], {"scoring": "f1"}, lambda y, y_pred: 1 - f1_score(y, y_pred, pos_label="churn")),
        (["churn", "stay"], {"costs": {"churn": 5}, "scoring": "neg_cost"}, compute_mean_cost),
        (["churn", "stay"], {"class_weight": "balanced", "scoring": "accuracy"}, zero_one_loss),
    ],
)
def test_tuning_test_curve_uses_the_scorer_of_the_search(ax, labels, params, compute_error):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    X_train, X_test = np.split(X, [120])
    y_train, y_test = np.split(np.where(X[:, 0] + rng.normal(size=200) > 0.8, *labels), [120])
    tune(KNNClassifier(**params), X_train, y_train, n_neighbors=[1, 5, 9]).plot(ax, test=(X_test, y_test))

    models = [KNNClassifier(k, **params).fit(X_train, y_train) for k in (1, 5, 9)]
    assert_allclose(
        ax.lines[1].get_ydata(), [compute_error(y_test, model.predict(X_test)) for model in models]
    )


@pytest.mark.parametrize(
    ("estimator_class", "scoring", "y_train", "y_test"),
    [
        (KNNClassifier, None, list("aabbbbcc"), list("bbz")),
        (KNNClassifier, None, [[0, 1]] * 4 + [[1, 1]] * 4, [[0, 1], [1, 1], [1, 1]]),
        (KNNRegressor, "r2", [1, 2, 4, 8, 9, 7, 5, 3], [2, 9, 4]),
    ],
    ids=["unseen label", "several label columns", "regression"],
)
def test_tuning_test_scores_match_predictions(estimator_class, scoring, y_train, y_test):
    X_train = np.arange(8)[:, None]
    X_test = [[1.2], [4.1], [6.3]]
    result = tune(estimator_class(), X_train, y_train, n_neighbors=[1, 3], cv=2, scoring=scoring)
    expected = [estimator_class(k).fit(X_train, y_train).score(X_test, y_test) for k in (1, 3)]
    assert_allclose(result.compute_test_scores(X_test, y_test, [1, 3]), expected)


def test_confusion_matrix_has_true_classes_as_rows(ax):
    plots.plot_confusion([[5, 1], [0, 1200]], ["no", "yes"], ax=ax)
    text_by_position = {text.get_position(): text.get_text() for text in ax.texts}
    assert text_by_position == {(0, 0): "5", (1, 0): "1", (0, 1): "0", (1, 1): "1,200"}
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Predicted", "Actual")


def test_confusion_matrix_keeps_the_30_largest_classes(ax):
    plots.plot_confusion(np.diag(np.arange(500)), range(500), ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == [str(label) for label in range(470, 500)]


def test_roc_curve_matches_scikit_learn(ax):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = X[:, 0] + rng.normal(size=300) > 0.5
    model = KNNClassifier(9).fit(X[:200], y[:200])
    plots.plot_roc(evaluate(model, X[200:], y[200:]), ax=ax)

    expected = roc_curve(y[200:], model.predict_proba(X[200:])[:, 1], drop_intermediate=False)[:2]
    assert_allclose(ax.lines[0].get_data(), expected)


def test_predictions_are_plotted_against_actual_values(ax):
    plots.plot_predictions([1, 2, 3], [10, 20, 5], ax=ax)
    assert ax.collections[0].get_offsets().tolist() == [[1, 10], [2, 20], [3, 5]]
    assert ax.get_xlim() == ax.get_ylim()


def test_weights_are_percentages_in_descending_order(quadrants, ax):
    plots.plot_weights(KNNClassifier(3, feature_weights=[1, 5, 0, 2]).fit(*quadrants), ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x1", "x3", "x0", "x2"]
    assert [text.get_text() for text in ax.texts] == ["62.5%", "25.0%", "12.5%", "unused"]


def test_user_text_is_not_parsed_as_mathtext():
    names = ["R$ 5 a R$ 9", r"$\nosuch$", "_hidden", r"\$ <b>"]
    X = pl.DataFrame({names[0]: [1.0, 2, 3, 4], names[1]: names})
    model = KNNClassifier(1, feature_weights=[1, 2]).fit(X, names)

    def render_plot(plot, *args, **kwargs):
        return set(render_texts(plot(*args, **kwargs, ax=Figure().add_subplot())))

    assert render_plot(plots.plot_regions, model, resolution=4) >= set(names)
    assert render_plot(plots.plot_neighbors, model.explain(X[1:2])) >= {*names, f"Predicted: {names[1]}"}
    assert render_plot(plots.plot_confusion, np.eye(4, dtype=int), names) >= set(names)
    assert render_plot(plots.plot_weights, model) >= set(X.columns)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (
            lambda model, X, ax: plots.plot_regions(model, ["x0", "age"], ax=ax),
            "columns names the column 'age'",
        ),
        (lambda model, X, ax: plots.plot_regions(model, [1, 1], ax=ax), "two different"),
        (lambda model, X, ax: plots.plot_regions(model, at=X, ax=ax), "at must have one row"),
        (lambda model, X, ax: plots.plot_regions(model, resolution=0, ax=ax), "resolution must"),
        (
            lambda model, X, ax: plots.plot_regions(model, resolution=4, colors=["red"], ax=ax),
            "for each class",
        ),
        (lambda model, X, ax: plots.plot_regions(KNNClassifier(), ax=ax), "not fitted"),
        (lambda model, X, ax: plots.plot_curve(model, ax=ax), "draws a regressor"),
        (lambda model, X, ax: plots.plot_neighbors(model.explain(X), ax=ax), "must have one row"),
        (lambda model, X, ax: plots.plot_confusion([[1, 2]], "ab", ax=ax), "a row and a column for each"),
        (lambda model, X, ax: plots.plot_gains(evaluate(model, X[:3], [0, 1, 2]), ax=ax), "two classes"),
        (lambda model, X, ax: plots.plot_predictions([1, 2], [1], ax=ax), "of one length"),
    ],
)
def test_invalid_arguments_raise(quadrants, ax, draw, message):
    X, y = quadrants
    model = KNNClassifier(3).fit(X, y)
    with pytest.raises(ValueError, match=message):
        draw(model, X, ax)
