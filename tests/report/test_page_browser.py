"""The content and the slider of the page, in a browser."""

from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread

from vizinho import KNNClassifier, KNNRegressor, evaluate, read_table, tune
from vizinho.report.page import render

PENGUINS_PATH = Path(__file__).parents[2] / "examples" / "penguins.csv"
DESKTOP_WIDTH = 1280
PHONE_WIDTH = 360


@pytest.fixture(scope="module")
def penguins():
    return read_table(PENGUINS_PATH).drop_nulls("body_mass_g")


def get_headings(page):
    return page.locator("h2").all_inner_texts()


def measure_orange(page):
    """Return how much more red than blue each pixel of the decision regions has."""
    pixels = imread(BytesIO(page.locator("#regions").screenshot()))
    return pixels[..., 0] - pixels[..., 2]


@pytest.mark.usefixtures("coarse_regions")
def test_page_fits_the_screen_and_shows_the_error(open_page, penguins):
    X = penguins.drop("species")
    y = penguins["species"]
    tuning = tune(KNNClassifier(), X[::2], y[::2], n_neighbors=range(5, 20), return_train_score=True)
    evaluation = evaluate(tuning.best_estimator_, X[1::2], y[1::2])
    html = render(tuning.best_estimator_, evaluation, tuning, target="species", source="penguins.csv")

    for width in (DESKTOP_WIDTH, PHONE_WIDTH):
        page = open_page(html, width)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("dd").first.inner_text().startswith(f"{evaluation.error:.1%}")
        assert len(get_headings(page)) == 5
        assert page.locator("figure").count() == 3


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, pytest.param(PHONE_WIDTH, marks=pytest.mark.slow)])
def test_slider_redraws_regions_aligned_with_the_markers(open_page, width):
    """Three orange rows at the top right have a region while k is small, and lose it when k is large."""
    rng = np.random.default_rng(0)
    X = np.vstack([rng.uniform(0, 1, (40, 2)), rng.uniform(2.9, 3, (3, 2))])
    y = ["a"] * 40 + ["b"] * 3
    page = open_page(render(KNNClassifier(3).fit(X, y)), width)
    region_threshold = 0.1
    marker_threshold = 0.6

    assert page.inner_text("#k-label") == "k = 3 (in use)"
    orange = measure_orange(page)
    assert orange[5, -5] > region_threshold
    assert orange[-5, 5] <= region_threshold
    marker_center = np.argwhere(orange > marker_threshold).mean(axis=0) / orange.shape
    assert marker_center == pytest.approx([0.06, 0.94], abs=0.02)

    page.press("#k-slider", "End")
    assert page.inner_text("#k-label") == "k = 31"
    assert np.mean(measure_orange(page) > region_threshold) < 0.02

    page.press("#k-slider", "Home")
    assert page.inner_text("#k-label") == "k = 1"
    assert np.mean(measure_orange(page) > region_threshold) > 0.2


@pytest.mark.slow
@pytest.mark.usefixtures("coarse_regions")
def test_regression_page_shows_coverage_weights_and_row_numbers(open_page, penguins):
    X = penguins.drop("body_mass_g")
    y = penguins["body_mass_g"]
    model = KNNRegressor(7, feature_weights="learn").fit(X[::2], y[::2])
    evaluation = evaluate(model, X[1::2], y[1::2], coverage=0.8)
    page = open_page(render(model, evaluation, rows=range(1000, 1171)))

    expected_rmse = np.mean((model.predict(X[1::2]) - y[1::2].to_numpy()) ** 2) ** 0.5
    assert page.locator("dd b").first.inner_text() == f"{expected_rmse:.4g}"
    assert f"contain the true value for {evaluation.coverage:.1%}" in page.inner_text("header")
    assert "These weights were learned" in page.inner_text("main")
    row_number = int(page.locator(".vizinho strong").inner_text().split()[1].rstrip(":"))
    true_value = y[::2][row_number - 1000]
    assert f"Training row {row_number}, whose actual y is {true_value:,}," in page.inner_text("main")


@pytest.mark.slow
@pytest.mark.usefixtures("coarse_regions")
def test_page_describes_condensation_and_projection(open_page, penguins):
    model = KNNClassifier(3, n_components=2).fit(penguins.drop("species"), penguins["species"]).condense(30)
    text = open_page(render(model)).inner_text("main")
    assert "Fitted on 342 rows" in text
    assert f"Condensing kept {model.n_samples_fit_} rows" in text
    assert "Principal components\t2" in text


def test_user_text_is_escaped(open_page):
    markup = [
        '"><img src=x onerror=alert(1)>',
        "</script><script>alert(1)</script>",
        "{{ 7*7 }} $x^$ 日本\x00",
    ]
    X = pl.DataFrame(dict.fromkeys(markup, markup * 3))
    y = pl.Series(markup * 3)
    model = KNNClassifier(2, feature_weights=[1, 2, 3]).fit(X, y)
    evaluation = evaluate(model, X, y.shift(1, fill_value=markup[2]))
    page = open_page(
        render(model, evaluation, target=markup[0], source=markup[1], estimate=markup[1], notes=markup)
    )

    assert page.inner_text("h1") == f"Predicting {markup[0]}"
    assert page.locator(".notes li").all_inner_texts() == [*markup[:2], r"{{ 7*7 }} $x^$ 日本\x00"]
    assert page.locator("script").count() == 2
    assert page.locator("[onerror]").count() == 0


def test_model_of_one_row_has_a_page(open_page):
    page = open_page(render(KNNRegressor().fit([[1.0]], [2.0])))
    assert get_headings(page) == ["What the model predicts", "Settings and columns"]
