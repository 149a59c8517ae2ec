"""The layout of the page in a browser: on a phone, a desktop and paper, in both languages, for many table shapes."""

import re
from io import BytesIO
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread

from vizinho import auto_fit, set_language

FIND_DEFECTS = Path(__file__).with_name("find_layout_defects.js").read_text("utf-8").strip().removesuffix(";")
SCREEN_WIDTHS = (320, 1280)
#: The width of A4 inside the page margins, in pixels.
PRINT_WIDTH = 703
LONG_PREFIX = "<b>Departamento</b> de atendimento ao cliente & $suporte$ da região "
#: The class count (0 for regression), the feature count, and the prefix of all names and labels.
TABLE_SHAPES = [
    (2, 1, ""),
    (2, 12, LONG_PREFIX),
    (5, 3, LONG_PREFIX),
    (15, 2, LONG_PREFIX),
    (26, 2, ""),
    (100, 4, ""),
    (0, 2, LONG_PREFIX),
    (3, 500, ""),
]
#: The only combination of a language and a table shape that is not marked slow.
QUICK_CASE = ("pt", (2, 12, LONG_PREFIX))


def make_table(class_count, feature_count, prefix=""):
    """Return Gaussian clusters with features of very different scales, and the target in column "y"."""
    rng = np.random.default_rng(class_count + feature_count)
    cluster_count = max(class_count, 1)
    codes = np.arange(max(400, 12 * class_count)) % cluster_count
    centers = 3 * rng.normal(size=(cluster_count, feature_count))
    values = centers[codes] + rng.normal(size=(len(codes), feature_count))
    scales = 10.0 ** rng.integers(-1, 6, feature_count)
    table = pl.DataFrame(values * scales, [f"{prefix}x{index}" for index in range(feature_count)])
    if class_count:
        return table.with_columns(y=pl.Series([f"{prefix}{code}" for code in codes]))
    return table.with_columns(y=1e9 * values[:, 0])


def list_layout_cases():
    cases = []
    for language, shape in product(["en", "pt"], TABLE_SHAPES):
        class_count, feature_count, prefix = shape
        case_id = f"{language}-{class_count}-{feature_count}-{'long' if prefix else 'short'}"
        marks = [] if (language, shape) == QUICK_CASE else [pytest.mark.slow]
        cases.append(pytest.param(language, *shape, id=case_id, marks=marks))
    return cases


def assert_no_layout_defects(open_page, html):
    """Check `html` at each screen width and in print. Return the page, still in print mode."""
    for width in SCREEN_WIDTHS:
        page = open_page(html, width)
        assert page.evaluate(FIND_DEFECTS) == [], width
    page.emulate_media(media="print")
    page.set_viewport_size({"width": PRINT_WIDTH, "height": 900})
    assert page.evaluate(FIND_DEFECTS) == [], "print"
    return page


def test_each_kind_of_defect_is_detected(open_page):
    page = open_page(
        '<main><p style="font-size: 8px">tiny</p><section style="width: 20px">overflowing</section>'
        '<p>first</p><p style="margin-top: -34px">second</p></main>'
    )
    defect_kinds = sorted(defect.split(":")[0] for defect in page.evaluate(FIND_DEFECTS))
    assert defect_kinds == ["8.0 px", "cut off", "overlap"]


@pytest.mark.usefixtures("coarse_regions")
@pytest.mark.parametrize(("language", "class_count", "feature_count", "prefix"), list_layout_cases())
def test_no_text_is_tiny_cut_off_or_overlapping(open_page, language, class_count, feature_count, prefix):
    set_language(language)
    result = auto_fit(
        make_table(class_count, feature_count, prefix),
        "y",
        n_neighbors=[3, 9, 27],
        metric="euclidean",
        weights="uniform",
        feature_weights=[*range(1, feature_count + 1), 1],  # The last weight is for the target's column.
        coverage=0.9,
    )
    page = assert_no_layout_defects(open_page, result.page())

    assert page.get_attribute("html", "lang") == {"en": "en", "pt": "pt-BR"}[language]
    for labels in page.locator(".legend").first.locator("li"), page.locator(".confusion tbody th"):
        names = [text.lstrip("●▲■◆▼✚✖") for text in labels.all_inner_texts()]
        assert len(set(names)) == len(names)
    if feature_count > 8:
        # The explanation ranks the features, and must include that with the highest weight.
        assert f"x{feature_count - 1}" in page.inner_text(".print-only")


@pytest.mark.slow
def test_many_classes_get_a_full_size_plot_with_labeled_regions(open_page):
    few_classes = open_page(auto_fit(make_table(3, 2, LONG_PREFIX), "y", n_neighbors=5).page())
    many_classes = open_page(auto_fit(make_table(20, 2, LONG_PREFIX), "y", n_neighbors=5).page())
    full_height = few_classes.locator("#regions").bounding_box()["height"]
    assert many_classes.locator("#regions").bounding_box()["height"] >= 0.95 * full_height

    region_numbers = set(many_classes.locator("#region-labels span").all_inner_texts())
    legend_numbers = set(re.findall(r"(\d+): ", many_classes.locator(".legend").first.inner_text()))
    assert len(region_numbers) >= 15
    assert region_numbers <= legend_numbers

    initial_labels = many_classes.locator("#region-labels span").all_inner_texts()
    many_classes.press("#k-slider", "End")
    assert many_classes.locator("#region-labels span").all_inner_texts() != initial_labels


@pytest.mark.slow
@pytest.mark.usefixtures("coarse_regions")
def test_leak_warning_comes_first_and_every_note_is_printed(open_page, data, tmp_path):
    titanic = pl.read_csv(data / "titanic.csv", infer_schema=False)
    for row_index, column_name in enumerate(["pclass", "age", "sibsp", "parch", "fare"]):
        titanic[row_index, column_name] = "unknown"
    titanic.write_csv(tmp_path / "titanic.csv")
    page = assert_no_layout_defects(
        open_page, auto_fit(tmp_path / "titanic.csv", "survived", n_neighbors=5).page()
    )

    assert "drop=['alive']" in page.locator("header .warning").first.inner_text()
    assert page.inner_text("main").count("'unknown'") == 5
    assert "How well it ranks the rows" in page.inner_text("main")


@pytest.mark.slow
@pytest.mark.usefixtures("coarse_regions")
def test_neighbor_table_has_a_sticky_header_and_is_printed_in_full(open_page):
    page = open_page(auto_fit(make_table(2, 30, "a rather long name "), "y", n_neighbors=45).page())
    container = page.locator(".vizinho div")
    screen_cells = set(container.locator("td").all_inner_texts())

    container.evaluate("element => element.scrollTop = 300")
    header_top = container.locator("th").first.bounding_box()["y"]
    assert header_top == pytest.approx(container.bounding_box()["y"], abs=1)
    gap_before_contribution = container.locator("td:has(small)").last.evaluate(
        """cell => {
            const range = document.createRange();
            range.selectNode(cell.firstChild);
            return cell.lastChild.getBoundingClientRect().left - range.getBoundingClientRect().right;
        }"""
    )
    assert gap_before_contribution >= 5

    page.emulate_media(media="print")
    assert set(page.locator(".print-only td").all_inner_texts()) == screen_cells
    a4_media_box = rb"/MediaBox \[0 0 59[45]\S* 84[12]"
    assert re.search(a4_media_box, page.pdf(prefer_css_page_size=True))


@pytest.mark.slow
def test_automatic_dark_mode_does_not_change_the_figures(open_page):
    page = open_page(auto_fit(make_table(3, 2), "y", n_neighbors=5).page())
    light_pixels = imread(BytesIO(page.locator("figure").first.screenshot()))
    page.emulate_media(color_scheme="dark")
    page.context.new_cdp_session(page).send("Emulation.setAutoDarkModeOverride", {"enabled": True})
    dark_pixels = imread(BytesIO(page.locator("figure").first.screenshot()))
    np.testing.assert_array_equal(dark_pixels, light_pixels)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "coverage_text"), [("en", "(90.0% requested)"), ("pt", "(90,0% pedidos)")]
)
@pytest.mark.usefixtures("coarse_regions")
def test_amounts_have_their_currency(open_page, language, coverage_text, tmp_path):
    set_language(language)
    prices = (pl.col("y").abs() / 1000).round().cast(pl.Int64)
    make_table(0, 2).with_columns(y=pl.format("R$ {}", prices)).write_csv(tmp_path / "homes.csv")
    result = auto_fit(tmp_path / "homes.csv", "y", n_neighbors=5, coverage=0.9)
    page = assert_no_layout_defects(open_page, result.page())

    assert page.locator("dd b").first.inner_text().startswith("R$\N{NO-BREAK SPACE}")
    assert coverage_text in page.inner_text("header")
