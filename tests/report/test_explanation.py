import datetime as dt
from io import StringIO
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rich.console import Console
from sklearn.exceptions import NotFittedError

from vizinho import EmptyRowWarning, KNNClassifier, KNNRegressor, UnseenLevelWarning
from vizinho.prediction.weighting import WEIGHTING_NAMES

PENGUINS_PATH = Path(__file__).parents[2] / "examples" / "penguins.csv"
POINTS = [[3, 4], [4, 2], [2, 2], [5, 5], [1, 4], [5, 3]]
LABELS = ["blue", "orange", "orange", "blue", "blue", "orange"]


def make_lattice(row_count, size=4, seed=0):
    """Return rows on an integer lattice, which have many ties and duplicates, and labels of three classes."""
    rng = np.random.default_rng(seed)
    X = rng.integers(size, size=(row_count, 2)).astype(float)
    return X, rng.integers(3, size=row_count)


#: Leave-one-out queries, and new queries on and between the points of the default lattice.
LATTICE_QUERIES = [
    pytest.param(None, id="leave_one_out"),
    pytest.param(make_lattice(20, size=8)[0] / 2, id="new"),
]


def sum_vote_shares(frame, column_name, shape):
    """Return the total vote share by query (rows) and by the integer value of a column (columns)."""
    totals = np.zeros(shape)
    indices = (frame["query"].to_numpy(), frame[column_name].to_numpy())
    np.add.at(totals, indices, frame["vote_share"].to_numpy())
    return totals


def get_contributions(frame, feature_names):
    return np.column_stack([frame[f"{name}_share"].to_numpy() for name in feature_names])


def format_on_one_line(explanation):
    return " ".join(str(explanation).split())


@pytest.fixture(scope="module")
def penguins():
    table = pd.read_csv(PENGUINS_PATH)
    return table.drop(columns="species"), table["species"]


def test_worked_example_with_a_tie():
    explanation = KNNClassifier(2, scale=None).fit(POINTS, LABELS).explain([[3, 3]])
    assert explanation.to_frame().to_dict(as_series=False) == {
        "query": [0, 0, 0],
        "row": [0, 1, 2],
        "count": [1, 1, 1],
        "label": ["blue", "orange", "orange"],
        "distance": [1, 2**0.5, 2**0.5],
        "vote_share": [0.5, 0.25, 0.25],
        "x0": [3, 4, 2],
        "x1": [4, 2, 2],
        "x0_share": [0, 0.5, 0.5],
        "x1_share": [1, 0.5, 0.5],
    }
    text = format_on_one_line(explanation)
    assert "predicted blue Vote: 50.0% for blue, 50.0% for orange" in text
    assert "A tied vote goes to" in text
    assert "1 orange 1.414 25.0% 4 50% 2 50%" in text


@pytest.mark.parametrize("weights", ["uniform", "distance", "triangular", "rank", "optimal"])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_vote_shares_match_the_oracle(weights, leave_one_out):
    X, y = make_lattice(40, size=6)
    queries = X if leave_one_out else make_lattice(15, size=6, seed=1)[0]
    model = KNNClassifier(5, weights=weights, scale=None).fit(X, y)
    frame = model.explain(None if leave_one_out else queries).to_frame()

    distances = oracle.compute_distances(queries, X)
    if leave_one_out:
        np.fill_diagonal(distances, np.nan)
    expected = [oracle.compute_vote_shares(query_distances, 5, weights, 2) for query_distances in distances]
    assert_allclose(sum_vote_shares(frame, "row", distances.shape), expected)
    assert_allclose(frame["distance"], distances[frame["query"], frame["row"]])


@pytest.mark.parametrize("weights", [*WEIGHTING_NAMES, lambda distances: 1 / (1 + distances)])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 0, 1: 3}])
@pytest.mark.parametrize("queries", LATTICE_QUERIES)
def test_vote_shares_sum_to_the_probabilities_with_large_ties(weights, class_weight, queries):
    model = KNNClassifier(34, weights=weights, class_weight=class_weight).fit(*make_lattice(500))
    explanation = model.explain(queries)
    frame = explanation.to_frame()
    probabilities = model.predict_proba(queries)

    assert frame["row"].has_nulls()
    assert_allclose(sum_vote_shares(frame, "label", probabilities.shape), probabilities, atol=1e-12)
    assert_array_equal(explanation.predictions, model.predict(queries))


@pytest.mark.parametrize("queries", LATTICE_QUERIES)
def test_targets_weighted_by_vote_shares_give_the_prediction(queries):
    X, _ = make_lattice(500)
    y = np.random.default_rng(1).normal(size=(500, 2))
    model = KNNRegressor(34, weights="biweight").fit(X, y)
    explanation = model.explain(queries)
    frame = explanation.to_frame()
    means = frame.group_by("query", maintain_order=True).agg(pl.col("^target_.$").dot("vote_share"))

    assert frame["row"].has_nulls()
    assert_allclose(means.drop("query"), model.predict(queries), atol=1e-12)
    assert_array_equal(explanation.predictions, model.predict(queries))


def test_large_tie_is_aggregated_by_class():
    y = np.repeat(["a", "b"], [50_000, 70_000])
    explanation = KNNClassifier(5).fit(np.zeros((len(y), 1)), y).explain([[0]])
    frame = explanation.to_frame()

    assert frame["row"].to_list() == [*range(25), None, None]
    assert frame["count"][-2:].to_list() == [49_975, 70_000]
    assert "58.3% for b, 41.7% for a" in str(explanation)
    assert "70,000 more" in explanation._repr_html_()
    assert len(str(explanation).splitlines()) < 40


@pytest.mark.parametrize(
    ("metric", "p", "power"), [("euclidean", None, 2), ("manhattan", None, 1), ("minkowski", 3, 3)]
)
def test_contributions_match_the_oracle(metric, p, power):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(50, 2)) * [1, 90], rng.integers(3, size=50)])
    X[::5, 1] = np.nan
    X[::7, 2] = np.nan
    X[41::3, 0] = np.nan  # Missing only in the queries.
    X_train, X_queries = np.split(X, [40])
    feature_weights = [2, 1, 0.5]
    model = KNNRegressor(4, metric=metric, p=p, categorical=[2], feature_weights=feature_weights)
    frame = model.fit(X_train, np.arange(40)).explain(X_queries).to_frame()

    # One feature's term of the distance is the whole distance when all other weights are 0.
    expected_terms = [
        oracle.compute_table_distances(X_queries, X_train, [2], power, weights=single_weight) ** power
        for single_weight in np.diag(feature_weights)
    ]
    terms = get_contributions(frame, ["x0", "x1", "x2"]) * frame["distance"].to_numpy()[:, None] ** power
    assert_allclose(terms, np.stack(expected_terms, axis=-1)[frame["query"], frame["row"]])


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("chebyshev", [0, 1]),
        ("gower", [3 / 7, 4 / 7]),  # The terms are 3/8 and 1/2.
        ("mahalanobis", [9 / 25, 16 / 25]),  # The features are uncorrelated, so the terms are 9/16 and 1/1.
        ("cosine", [(2 - 2**0.5) / 4, (2 + 2**0.5) / 4]),  # From (1, 1) / sqrt(2) to (1, 0).
    ],
)
def test_contributions_of_other_metrics(metric, expected):
    X = np.array([[4.0, 0], [-4, 0], [0, 1], [0, -1]])
    scale = None if metric == "cosine" else "standard"
    frame = KNNRegressor(4, metric=metric, scale=scale).fit(X, range(4)).explain([[1.0, 1]]).to_frame()
    assert_allclose(get_contributions(frame.filter(row=0), ["x0", "x1"]), [expected])


@pytest.mark.parametrize(
    "params", [{"n_components": 2}, {"feature_weights": "learn"}, {"feature_weights": {"year": 0, "sex": 4}}]
)
def test_neighbors_keep_their_original_values(penguins, params):
    X, y = penguins
    model = KNNClassifier(3, **params).fit(X, y)
    frame = model.explain(X[:40].iloc[:, ::-1]).to_frame()

    expected = X.iloc[frame["row"]].reset_index(drop=True)
    pd.testing.assert_frame_equal(frame[X.columns], expected, check_dtype=False)
    assert_array_equal(frame["label"], y[frame["row"]])
    assert_array_equal(frame.groupby("query").head(3)["row"], model.kneighbors(X[:40])[1].ravel())
    assert_allclose(get_contributions(frame, X.columns).sum(axis=1), frame["distance"] > 0)


def test_gower_penalty_is_attributed_to_the_missing_features():
    model = KNNRegressor(2, metric="gower").fit([[0, 0, 0], [1, 1, 1], [2, 2, 2]], [1, 2, 3])
    frame = model.explain([[0, None, None]]).to_frame()
    assert_allclose(get_contributions(frame, ["x0", "x1", "x2"]), [[0, 0.5, 0.5], [0.5, 0.25, 0.25]])


def test_condensed_model_uses_the_row_numbers_of_the_full_table(penguins):
    X, y = penguins
    condensed = KNNClassifier(3).fit(X, y).condense(40)
    frame = condensed.explain(X[:10]).to_frame()
    assert_array_equal(frame["body_mass_g"], X["body_mass_g"][frame["row"]])
    assert_array_equal(condensed.explain(None).queries, condensed.condensation_.rows)


def test_dates_ordinals_and_unseen_categories_are_decoded():
    days = [dt.datetime(2024, 3, day) for day in (1, 9, 20)]
    X = pl.DataFrame({"day": days, "size": ["S", "L", "M"], "town": ["Rio", "Natal", None]})
    model = KNNClassifier(3, ordinal={"size": ["S", "M", "L"]}).fit(X, [True, False, True])
    with pytest.warns(UnseenLevelWarning) as caught:
        explanation = model.explain(X[:1].with_columns(town=pl.lit("Olinda")))

    assert len(caught) == 1
    assert explanation.to_frame().sort("row").select(X.columns).equals(X)
    assert "query 2024-03-01 S Olinda" in format_on_one_line(explanation)


def test_query_without_observed_features_has_no_neighbors():
    model = KNNClassifier(1).fit(POINTS[:5], LABELS[:5])
    with pytest.warns(EmptyRowWarning):
        explanation = model.explain([[None, None], [4, 2]])

    assert explanation.predictions.tolist() == ["blue", "orange"]
    assert explanation.to_frame()["query"].to_list() == [1]
    assert explanation[0].to_frame().is_empty()
    assert "no observed predictor" in str(explanation[0])


@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frame_uses_the_query_library_and_renames_colliding_columns(make_table):
    X = make_table({"distance": [1.0, 2.0, None], "row": ["a", None, "b"]})
    explanation = KNNRegressor(3).fit(X, [1, 2, 3]).explain(X)
    assert type(explanation.to_frame()) is type(X)
    frame = explanation[0].to_frame("polars").sort("row")
    assert frame.select("distance_", "row_").rows() == [(1, "a"), (2, None), (None, "b")]


def test_indexing_selects_queries():
    explanation = KNNClassifier(2).fit(POINTS, LABELS).explain(None)
    frame = explanation.to_frame()
    assert [len(single) for single in explanation] == [1] * 6
    assert explanation[[4, 1]].to_frame().equals(pl.concat([frame.filter(query=4), frame.filter(query=1)]))


def test_relabel_renames_the_target_and_renumbers_the_rows():
    explanation = KNNClassifier(2).fit(POINTS, LABELS).explain(None)
    relabeled = explanation[-1].relabel(target="color", rows=range(2, 8)).to_frame()
    expected = explanation.to_frame().filter(query=5).with_columns(pl.col("query", "row") + 2)
    assert relabeled.equals(expected.rename({"label": "color"}))
    with pytest.raises(ValueError, match="rows must have 6 numbers"):
        explanation.relabel(rows=[1])


def test_large_explanation_is_truncated_with_notes():
    scales = np.full(40, 0.01)
    scales[[19, 39]] = 1
    X = np.random.default_rng(0).normal(size=(100, 40)) * scales
    text = format_on_one_line(KNNRegressor(60, scale=None).fit(X, X[:, 0]).explain(None))

    assert text.count("Query") == 5
    for fragment in ("x19", "x39", "10 farther rows, with 16.7%", "28 columns", "95 more queries"):
        assert fragment in text


@pytest.mark.parametrize("width", [40, 80, 200])
def test_every_column_is_printed_at_any_terminal_width(penguins, width):
    X, y = penguins
    console = Console(file=StringIO(), width=width)
    console.print(KNNClassifier(3).fit(X, y).explain(X[:1]))
    text = console.file.getvalue()
    for word in (*X.columns, "Torgersen", "3750"):
        assert word in text


def test_user_text_is_escaped():
    markup = ["<script>alert(1)</script>", "[bold]x[/bold] [/]", "\x1b[31mred\r"]
    X = pl.DataFrame(dict.fromkeys(markup, markup))
    explanation = KNNClassifier(3).fit(X, markup).explain(X).relabel(target=markup[0])

    assert "<script" not in explanation._repr_html_()
    assert "&lt;script&gt;alert(1)" in explanation._repr_html_()
    assert not {"\x1b", "\r"} & set(str(explanation))
    assert f"predicted {markup[0]} = {markup[1]}" in str(explanation)


def test_unfitted_model_raises():
    with pytest.raises(NotFittedError):
        KNNClassifier().explain(POINTS)


def test_leave_one_out_with_too_few_rows_raises():
    with pytest.raises(ValueError, match="n_neighbors"):
        KNNClassifier(6).fit(POINTS, LABELS).explain(None)
