"""The terminal, the notebook, the page and the JSON show the same numbers. No browser is needed."""

import html
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import rc_context, rcParams

from vizinho import KNNClassifier, KNNRegressor, auto_fit, evaluate
from vizinho.report.page import render
from vizinho.report.svg import render_svg

pytestmark = pytest.mark.usefixtures("coarse_regions")

NUMBER_PATTERN = re.compile(r"-?\d+(?:\.\d+)?%?")


def extract_text(markup):
    """Return the text of HTML outside its figures, styles and scripts, with single spaces."""
    markup = re.sub(r"(?s)<(svg|style|script)\b.*?</\1>", " ", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def find_numbers(text):
    """Return the numbers in `text`, in order and without thousands separators."""
    return NUMBER_PATTERN.findall(re.sub(r"(?<=\d),(?=\d{3})", "", text))


def find_setting_counts(result):
    """Return the number of settings that each output states."""
    texts = {
        "terminal": str(result),
        "notebook": extract_text(result._repr_html_()),
        "page": extract_text(result.page()),
    }
    counts = {name: re.findall(r"([\d,]+) settings", text) for name, text in texts.items()}
    return counts | {"json": [f"{result.to_json()['settings_tried']:,}"]}


def make_data(task):
    """Return 120 noisy rows. The classes are imbalanced, so that the plain and the balanced metrics differ."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 2))
    signal = X[:, 0] + 0.5 * rng.normal(size=120)
    if task == "regression":
        return X, 2000 * signal
    return X, np.where(signal > 0.6, "yes", "no")


def test_every_output_counts_the_settings_of_all_candidates():
    """If a learned distance is selected, `tuning` holds only its own settings, which are a part of the search."""
    result = auto_fit(
        *make_data("classification"), metric="euclidean", weights="uniform", n_neighbors=[3, 5, 7]
    )
    other_params = [{"metric": "manhattan", "weights": "rank", "n_neighbors": k} for k in range(1, 11)]
    result = replace(result, _searched_params=[*other_params, *result._searched_params])

    assert len(result.tuning.cv_results_["params"]) == 3
    assert find_setting_counts(result) == {name: ["13"] for name in ("terminal", "notebook", "page", "json")}


@pytest.mark.slow
def test_setting_counts_agree_when_the_learned_distance_is_selected():
    X = np.random.default_rng(0).normal(size=(400, 8))
    result = auto_fit(X, np.sin(2 * X[:, 0]) + X[:, 1], metric=["euclidean", "learned"])
    counts = find_setting_counts(result)

    assert result.model.metric == "learned"
    assert counts["terminal"] == counts["notebook"] == counts["page"] == counts["json"]
    assert result.to_json()["settings_tried"] > len(result.tuning.cv_results_["params"])


@pytest.mark.parametrize(
    ("task", "options"),
    [("classification", {"class_weight": "balanced", "costs": {"yes": 3}}), ("regression", {})],
    ids=["classification", "regression"],
)
def test_notebook_and_page_show_the_numbers_of_the_terminal(task, options):
    result = auto_fit(*make_data(task), n_neighbors=5, coverage=0.8, **options)
    terminal_numbers = find_numbers(str(result))
    assert find_numbers(extract_text(result._repr_html_())) == terminal_numbers

    # The cards and the sentences below them hold all the metrics at the top of the page.
    page = result.page()
    page_numbers = find_numbers(
        extract_text(page[page.index('<dl class="cards">') : page.index("</header>")])
    )
    assert len(page_numbers) >= 10
    assert set(page_numbers) <= set(terminal_numbers)

    evaluation = result.evaluation
    expected = f"{evaluation.rmse:.4g}" if task == "regression" else f"{1 - evaluation.balanced_accuracy:.1%}"
    assert page_numbers[0] == expected


def test_missing_interval_is_described_in_words():
    model = KNNRegressor(1).fit([[0], [1], [9]], [1, 2, 9])
    evaluation = evaluate(model, [[8]], [8])
    for text in str(evaluation), extract_text(render(model, evaluation)):
        assert "Too few rows, groups or periods for an interval" in text
        assert not re.search(r"\binf\b", text)


@pytest.mark.slow
def test_page_warns_only_if_the_model_does_not_beat_the_baseline():
    X, y = make_data("classification")
    shuffled = np.random.default_rng(0).permutation(y)
    assert "does not clearly beat guessing" in auto_fit(X[:, :1], shuffled, n_neighbors=5).page()
    assert "does not clearly beat guessing" not in auto_fit(X[:, :1], y, n_neighbors=5).page()


def test_page_does_not_depend_on_matplotlib_settings():
    model = KNNClassifier(1).fit([[0], [1], [2]], ["a", "b", "a"])
    with rc_context({"text.usetex": True, "axes.facecolor": "black", "image.origin": "lower"}):
        styled = render(model)
    assert styled == render(model)


def test_printing_does_not_import_matplotlib():
    script = """
import sys
from vizinho import auto_fit

result = auto_fit([[x % 10 + 0.5] for x in range(30)], [x % 10 > 4 for x in range(30)], n_neighbors=3)
for displayed in result, result.evaluation, result.model.explain([[1.0]]):
    assert repr(displayed) and displayed._repr_html_()
assert "matplotlib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_figures_rendered_in_two_threads_are_equal_and_leave_settings_unchanged():
    def draw_line(ax):
        ax.plot([0, 1], [1, 3])

    with rc_context({"font.size": 17}):
        expected_figure = render_svg(draw_line)
        expected_settings = dict(rcParams)
        with ThreadPoolExecutor(2) as executor:
            figures = list(executor.map(render_svg, [draw_line] * 6))
        assert dict(rcParams) == expected_settings
    assert figures == [expected_figure] * 6
