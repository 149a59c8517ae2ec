import numpy as np
import polars as pl
import pytest

from vizinho import auto_fit
from vizinho.workflow.preparation import prepare_table
from vizinho.workflow.target import choose_task
from vizinho.workflow.training_file import prepare_file
from vizinho.workflow.training_table import DatasetOptions


@pytest.mark.parametrize(
    ("values", "task", "is_ambiguous"),
    [
        (["a", "b"], "classification", False),
        ([0, 1, 1], "classification", False),
        ([1, 2, 3] * 5, "classification", True),
        ([10, 20, 30], "regression", True),
        ([0.5, 1.5] * 5, "regression", False),
        (list(range(30)) * 5, "regression", True),
        (list(range(300)), "regression", False),
    ],
)
def test_task_is_inferred_from_the_target(values, task, is_ambiguous):
    assert choose_task(pl.Series(values), None) == (task, is_ambiguous)


def infer_task(values):
    return choose_task(pl.Series(values), None).task


@pytest.mark.parametrize("mean", [1.2, 2, 3, 5, 8, 12])
@pytest.mark.parametrize("row_count", [200, 5000])
def test_counts_are_regression(mean, row_count):
    rng = np.random.default_rng(0)
    assert infer_task(rng.poisson(mean, row_count)) == "regression"
    assert infer_task(rng.poisson(mean * rng.lognormal(0, 0.4, row_count))) == "regression"


def test_counts_with_excess_zeros_are_regression():
    rng = np.random.default_rng(0)
    assert infer_task(rng.poisson(5, 1000) * (rng.random(1000) < 0.5)) == "regression"


@pytest.mark.parametrize(("low", "high"), [(18, 35), (18, 23), (6, 17), (-5, 5), (2010, 2020)])
def test_ages_and_other_ranges_are_regression(low, high):
    assert infer_task(np.random.default_rng(0).integers(low, high + 1, 300)) == "regression"


@pytest.mark.parametrize(
    "row_counts",
    [
        {1: 50, 2: 50, 3: 50},
        {1: 1655, 2: 295, 3: 176},
        {1: 60, 2: 60, 3: 60, 99: 5},
        {0: 40, 1: 40, 2: 40, 3: 40, 4: 40, 99: 3},
        dict(enumerate([1194, 1005, 731, 658, 652, 556, 664, 645, 542, 644])),
        dict(enumerate([45586, 50, 171, 8903, 3267, 10, 13], 1)),
        dict(enumerate([300, 200, 10, 150, 100, 20, 10, 5])),
        dict.fromkeys(range(1, 12), 48),
        {1: 70, 2: 76, 3: 17, 5: 13, 6: 9, 7: 29},
        {3: 20, 4: 163, 5: 1457, 6: 2198, 7: 880, 8: 175, 9: 5},
        dict.fromkeys([200, 301, 302, 403, 404, 500], 20),
        dict.fromkeys(range(101, 106), 30),
        dict.fromkeys([*range(11, 18), 21, 22, 23], 20),
        dict(enumerate([300, 100, 50, 30, 20])),
        dict.fromkeys(range(10**18, 10**18 + 30), 5),
    ],
    ids=lambda row_counts: str(list(row_counts.items())[:2]),
)
def test_class_codes_are_classification(row_counts):
    assert infer_task(np.repeat(list(row_counts), list(row_counts.values()))) == "classification"


def test_note_names_the_option_if_a_quantity_could_be_codes():
    rng = np.random.default_rng(0)
    X = rng.random((140, 2))
    y = rng.integers(11, 18, 140)
    (note,) = auto_fit(X, y, n_neighbors=3).notes
    assert "task='classification'" in note
    assert auto_fit(X, y, n_neighbors=3, task="regression").notes == []


@pytest.mark.parametrize("is_file", [False, True])
def test_note_names_the_option_if_classes_could_be_small_counts(tmp_path, is_file):
    rng = np.random.default_rng(0)

    def list_notes(y, **options):
        X = pl.DataFrame({"x": rng.random(len(y)), "y": y})
        if not is_file:
            return prepare_table(X, "y", DatasetOptions(**options)).notes
        X.write_csv(tmp_path / "table.csv")
        return prepare_file(tmp_path / "table.csv", "y", DatasetOptions(**options), {}).notes

    counts = np.repeat([0, 1, 2, 3], [120, 60, 15, 5])
    (note,) = list_notes(counts)
    assert "If they are counts, give task='regression'" in note
    assert list_notes(counts, task="classification") == []
    assert list_notes(np.repeat([0, 1, 2], [59, 71, 48])) == []
