"""Ids are row counters and distinct labels. A column that predicts the target is not excluded for its name."""

import numpy as np
import polars as pl
import pytest

from vizinho import auto_fit
from vizinho.workflow.preparation import prepare_table
from vizinho.workflow.row_ids import ScreenedTable, is_row_id
from vizinho.workflow.training_table import DatasetOptions

SORTED_CLASSES = np.repeat(["setosa", "versicolor", "virginica"], 50)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def find_ids(columns, y):
    """Return the excluded `columns` of a table that also has a column of noise, in two orders of rows and columns."""
    rng = np.random.default_rng(1)
    table = pl.DataFrame({**columns, "noise": rng.random(len(y)), "y": y})
    ids = set(prepare_table(table, "y", DatasetOptions()).excluded_columns)
    shuffled = table[rng.permutation(len(y))].select(reversed(table.columns))
    assert set(prepare_table(shuffled, "y", DatasetOptions()).excluded_columns) == ids
    return ids


@pytest.mark.parametrize("row_count", [2, 3, 6, 9, 10, 40])
def test_counters_and_distinct_labels_are_ids_at_any_size(row_count):
    columns = {
        "Ponto": np.arange(row_count) + 1,
        "obs": np.arange(row_count),
        "Nome": [f"Ana{index}" for index in range(row_count)],
        "cpf": np.arange(row_count) ** 2 * 7919 + 12345678901,
        "No.": np.arange(row_count) + 101,
    }
    assert find_ids(columns, (["a", "b"] * row_count)[:row_count]) == set(columns)


def test_measurements_in_a_few_rows_are_no_ids():
    columns = {
        "x1": [3, 4, 2, 5, 1, 6],
        "weight": [61, 62, 63, 64, 65, 66],
        "NO": [12, 48, 7, 31, 90, 22],
        "color": ["red", "green", "blue", "black", "white", "red"],
        "remark": ["late", "lost", None, None, None, None],
    }
    assert find_ids(columns, list("abbaab")) == set()


def test_counter_is_an_id_although_a_row_has_no_target():
    assert find_ids({"Ponto": [1, 2, 3, 4, 5, 6]}, ["a", "b", None, "a", "a", "b"]) == {"Ponto"}


def test_only_column_is_the_variable_of_a_curve():
    table = pl.DataFrame({"dose": [1, 2, 3, 4, 5], "effect": [0.5, 1.5, 2.0, 2.2, 2.3]})
    assert prepare_table(table, "effect", DatasetOptions()).excluded_columns == {}


@pytest.mark.parametrize("name", ["air_quality_index", "Reynolds number", "NO", "product code", "column_1"])
def test_column_with_an_ambiguous_name_is_an_id_only_if_it_predicts_nothing(rng, name):
    values = rng.choice(5000, 300, replace=False)
    noise = rng.normal(0, 2500, 300)
    assert find_ids({name: values}, values + noise) == set()
    assert find_ids({name: values}, np.sin(values / 500) + noise / 5000) == set()
    assert find_ids({name: values}, np.where(values > 2300, "turbulent", "laminar")) == set()
    assert find_ids({name: values}, noise) == {name}


def test_text_with_the_name_of_a_code_is_kept_if_it_predicts(rng):
    codes = np.repeat(np.arange(100), 3)
    columns = {"product code": [f"P{code}" for code in codes]}
    assert find_ids(columns, rng.normal(size=100)[codes] + rng.normal(0, 0.5, 300)) == set()
    assert find_ids(columns, rng.normal(size=300)) == {"product code"}


@pytest.mark.parametrize("values", [range(20, 101), range(0, 101), range(-40, 41), range(0, 200, 2)], ids=str)
def test_sweep_is_a_predictor(rng, values):
    temperature = np.array(values)
    y = (temperature / 10) ** 2 + rng.normal(0, 2, len(values))
    assert find_ids({"temperature": temperature}, y) == set()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("temperature", range(101)),
        ("speed", range(5, 101)),
        ("Experience", range(1, 21)),
        ("carbon number", range(1, 21)),
        ("Stunden", range(1, 9)),
        ("Horas", range(1, 7)),
    ],
    ids=str,
)
def test_sweep_that_sorts_a_numeric_target_is_a_predictor(name, values):
    assert find_ids({name: np.array(values)}, np.exp(np.array(values) / 25)) == set()


def test_id_of_a_table_sorted_by_a_numeric_target_is_an_id(rng):
    assert find_ids({"Id": np.arange(150) + 1}, np.sort(rng.random(150))) == {"Id"}


def test_counter_from_one_with_overlapping_classes_is_a_predictor(rng):
    age = np.arange(1, 91)
    assert find_ids({"age": age}, np.where(age + rng.normal(0, 15, 90) > 50, "ill", "well")) == set()


@pytest.mark.parametrize("first_value", [3, 20, 273])
def test_sweep_that_separates_the_classes_is_a_predictor(first_value):
    temperature = np.arange(81) + first_value
    y = np.where(temperature > first_value + 40, "melted", "solid")
    assert find_ids({"temperature": temperature}, y) == set()


def test_predictor_with_the_name_of_an_id_lowers_the_error(rng):
    table = pl.DataFrame({"air_quality_index": rng.integers(500, size=300), "wind": rng.normal(size=300)})
    y = table["air_quality_index"] / 50 + table["wind"]
    assert auto_fit(table, y, n_neighbors=3).evaluation.error < 0.25 * y.std()


@pytest.mark.parametrize("name", ["Id", "obs", "Sample Number"])
def test_counter_of_a_sorted_table_is_an_id(rng, name):
    counter = np.arange(150) + 1
    length = np.repeat([1.5, 4.3, 5.6], 50) + rng.normal(0, 0.3, 150)
    assert find_ids({name: counter}, SORTED_CLASSES) == {name}
    assert find_ids({name: counter}, np.roll(SORTED_CLASSES, 10)) == {name}
    assert find_ids({name: counter, "species": SORTED_CLASSES}, length) == {name}
    is_kept = rng.random(150) < 0.8
    assert find_ids({name: counter[is_kept]}, SORTED_CLASSES[is_kept]) == {name}


@pytest.mark.parametrize("first_number", [0, 1])
def test_counter_is_an_id_if_the_sorted_target_has_other_predictors(rng, first_number):
    counter = np.arange(150) + first_number
    length = np.repeat([1.5, 4.3, 5.6], 50) + rng.normal(0, 0.3, 150)
    assert find_ids({"obs": counter, "length": length}, SORTED_CLASSES) == {"obs"}
    price = np.sort(rng.lognormal(size=150))
    assert find_ids({"obs": counter, "area": np.log(price) + rng.normal(0, 0.5, 150)}, price) == {"obs"}


@pytest.mark.parametrize("name", ["Id", "patient_id", "Unnamed: 0"])
def test_named_id_of_a_sorted_table_need_not_be_a_counter(rng, name):
    assert find_ids({name: np.sort(rng.choice(10**6, 150, replace=False))}, SORTED_CLASSES) == {name}


def test_counter_that_restarts_in_each_class_is_an_id():
    numbers = np.concatenate([np.arange(size) + 1 for size in (150, 60, 120)])
    assert find_ids({"Sample Number": numbers}, np.repeat(list("abc"), [150, 60, 120])) == {"Sample Number"}
    numbers = [None, *numbers[1:140].tolist(), None, *numbers[141:].tolist()]
    assert find_ids({"Sample Number": numbers}, np.repeat(list("abc"), [150, 60, 120])) == {"Sample Number"}


def test_counter_is_found_in_a_sample_of_the_rows(rng):
    counter = pl.Series("n", rng.choice(10**6, 5000, replace=False))
    income = pl.Series("income", rng.integers(10**6, size=5000))
    table = ScreenedTable([counter, income], pl.Series(rng.random(5000)), omitted_row_count=10**6 - 5000)
    assert is_row_id(counter, table)
    assert not is_row_id(income, table)


def test_without_a_target_a_column_may_predict_any_other(rng):
    index = pl.Series("air_quality_index", rng.integers(500, size=200))
    code = pl.Series("order code", rng.integers(10**6, size=200))
    table = ScreenedTable([index, code, (index + rng.normal(0, 50, 200)).alias("ozone")])
    assert not is_row_id(index, table)
    assert is_row_id(code, table)


def test_one_huge_value_does_not_make_measurements_labels(rng):
    amounts = [2**62, None, *rng.integers(10**6, size=98).tolist()]
    assert find_ids({"amount": amounts}, rng.random(100)) == set()


@pytest.mark.parametrize("first_number", [0, 1, 2, 101, 1000, 20240001])
@pytest.mark.parametrize("name", ["obs", "Sample Number"])
def test_counter_of_sorted_classes_is_an_id_without_other_predictors(name, first_number):
    assert find_ids({name: np.arange(150) + first_number}, SORTED_CLASSES) == {name}


@pytest.mark.parametrize("first_number", [0, 1, 57, 1001])
@pytest.mark.parametrize("row_count", [60, 400])
def test_counter_of_a_sorted_sample_is_an_id_without_other_predictors(rng, first_number, row_count):
    columns = {"obs": np.arange(row_count) + first_number}
    for sample in (
        rng.normal(size=row_count),
        rng.lognormal(12, 1, row_count).round(-2),
        rng.random(row_count),
    ):
        assert find_ids(columns, np.sort(sample)) == {"obs"}
        assert find_ids(columns, np.sort(sample)[::-1]) == {"obs"}


def test_counter_is_an_id_if_the_sorted_target_has_ties_or_appended_rows(rng):
    columns = {"obs": np.arange(300) + 1}
    assert find_ids(columns, np.sort(rng.integers(18, 36, 300))) == {"obs"}
    assert find_ids(columns, np.append(np.sort(rng.random(295)), rng.random(5))) == {"obs"}
    assert find_ids(columns, np.sort(rng.random((2, 150))).ravel()) == {"obs"}


def test_sweep_whose_curve_is_rounded_or_has_other_predictors_is_a_predictor(rng):
    temperature = np.arange(20, 101)
    assert find_ids({"temperature": temperature}, np.round(0.07 * temperature, 1)) == set()
    temperature = np.arange(101)
    columns = {"temperature": temperature, "pressure": temperature + rng.normal(0, 20, 101)}
    assert find_ids(columns, 3 * temperature + rng.normal(0, 0.5, 101)) == set()


def test_sweep_whose_noise_seldom_reverses_a_step_is_a_predictor(rng):
    temperature = pl.Series("temperature", np.arange(20, 101))
    for _ in range(60):
        table = ScreenedTable(
            [temperature, pl.Series("noise", rng.random(81))], temperature + rng.normal(0, 0.4, 81)
        )
        assert not is_row_id(temperature, table)


def test_levels_of_a_short_scale_are_a_predictor():
    salaries = np.array([45, 50, 60, 80, 110, 150, 200, 300, 500, 1000]) * 1000.5
    assert find_ids({"Level": np.arange(10) + 1}, salaries) == set()


@pytest.mark.parametrize("is_file", [False, True])
def test_counter_that_may_be_a_sweep_gives_a_note_and_an_unbiased_error(rng, tmp_path, is_file):
    X = pl.DataFrame({"obs": np.arange(150), "noise": rng.random(150), "y": SORTED_CLASSES})
    if is_file:
        X.write_csv(tmp_path / "table.csv")
        X = tmp_path / "table.csv"
    result = auto_fit(X, "y", n_neighbors=3)
    (note,) = result.notes
    assert "keep=['obs']" in note
    assert result.evaluation.error == pytest.approx(2 / 3, abs=0.12)
    assert "obs" in auto_fit(X, "y", n_neighbors=3, keep=["obs"]).model.feature_names_in_


def test_counter_that_predicts_nothing_gives_no_note(rng):
    table = pl.DataFrame({"obs": np.arange(150), "noise": rng.random(150), "y": rng.random(150)})
    assert prepare_table(table, "y", DatasetOptions()).notes == []
