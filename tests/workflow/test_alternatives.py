"""Where the table does not show which rows will be predicted, `auto_fit` states the error for each kind."""

import html

import numpy as np
import polars as pl
import pytest

from vizinho import auto_fit, evaluate

pytestmark = pytest.mark.filterwarnings("ignore::vizinho.UnseenLevelWarning")

ONE_METRIC = {"metric": "manhattan"}


def make_hospital_table(hospital_count, seed=0, effect_scale=1):
    """Return 12 rows for each hospital. A hospital's code says nothing about its effect."""
    rng = np.random.default_rng(seed)
    codes = np.arange(hospital_count).repeat(12)
    x = rng.normal(size=len(codes))
    y = x / 2 + effect_scale * rng.normal(size=hospital_count)[codes] + rng.normal(size=len(x)) / 5
    return pl.DataFrame({"hospital": [f"H{seed}-{code}" for code in codes], "x": x, "y": y})


def test_errors_on_known_and_on_new_groups_are_both_stated():
    result = auto_fit(make_hospital_table(40), "y", **ONE_METRIC)
    record = result.to_json()
    (alternative,) = record["alternatives"]
    assert record["validation"]["rule"] == "rows"
    assert record["rmse"] < 0.5
    assert (alternative["rule"], alternative["column"]) == ("groups", "hospital")
    lower, upper = alternative["rmse_interval"]
    assert 0.6 < lower < evaluate(result.model, make_hospital_table(300, seed=1), "y").rmse < upper

    (note,) = result.notes
    assert "groups='hospital'" in note
    assert result.cautions == []
    assert "The error depends on which rows you will predict" in str(result)
    assert note in html.unescape(result.page())


def test_an_id_name_only_changes_which_error_leads():
    table = make_hospital_table(40).rename({"hospital": "hospital_id"})
    record = auto_fit(table, "y", **ONE_METRIC).to_json()
    (alternative,) = record["alternatives"]
    assert record["validation"]["rule"] == "groups"
    assert record["rmse"] > 0.8
    assert (alternative["rule"], alternative["column"]) == ("rows", "hospital_id")
    assert alternative["rmse"] < 0.5


def test_integer_codes_are_tested_as_groups():
    table = make_hospital_table(40).with_columns(hospital=np.arange(40).repeat(12) ** 2)
    (alternative,) = auto_fit(table, "y", n_neighbors=3).to_json()["alternatives"]
    assert (alternative["rule"], alternative["column"]) == ("groups", "hospital")


@pytest.mark.parametrize(
    "option", [{"groups": "hospital"}, {"groups": "none"}, {"keep": "hospital"}], ids=str
)
def test_options_settle_the_question(option):
    assert auto_fit(make_hospital_table(40), "y", n_neighbors=3, **option).alternatives == []


def test_groups_without_an_effect_give_no_alternative():
    assert auto_fit(make_hospital_table(40, effect_scale=0), "y", n_neighbors=3).alternatives == []


def test_quantity_with_a_smooth_effect_gives_no_alternative():
    rng = np.random.default_rng(0)
    ages = rng.integers(18, 80, 1000)
    table = pl.DataFrame({"age": ages, "y": np.sin(ages / 10) + rng.normal(size=1000) / 3})
    assert auto_fit(table, "y", n_neighbors=3).alternatives == []


def test_popular_products_get_the_error_on_new_and_on_repeated_rows():
    rng = np.random.default_rng(0)
    products = pl.DataFrame(rng.normal(size=(200, 5))).with_columns(y=rng.integers(2, size=200))
    frequencies = 1 / np.arange(10, 210)
    table = products[rng.choice(200, 2000, p=frequencies / frequencies.sum())]
    record = auto_fit(table, "y", **ONE_METRIC).to_json()
    (alternative,) = record["alternatives"]
    assert record["validation"]["rule"] == "copies"
    assert record["error"] > 0.35
    assert alternative["rule"] == "rows"
    assert alternative["error"] < 0.03


def test_evenly_spaced_column_with_another_name_gets_a_forecast_error_beside_the_main_one():
    walk = np.random.default_rng(0).normal(size=400).cumsum()
    record = auto_fit(pl.DataFrame({"depth": np.arange(400) / 4, "y": walk}), "y", n_neighbors=3).to_json()
    (alternative,) = record["alternatives"]
    assert record["validation"]["rule"] == "rows"
    assert (alternative["rule"], alternative["column"]) == ("time", "depth")
    assert alternative["rmse"] > 3 * record["rmse"]


def list_alternatives(table, **options):
    record = auto_fit(table, "y", n_neighbors=3, **options).to_json()
    return {item["column"]: item["rmse"] for item in record["alternatives"]}


def test_groups_are_found_beside_an_id_and_beside_duplicates():
    table = make_hospital_table(40)
    assert list_alternatives(table.with_columns(patient_id=np.arange(480) // 2))["hospital"] > 0.8
    assert list_alternatives(pl.concat([table, table[::5]]))["hospital"] > 0.8


def test_error_on_known_groups_does_not_use_duplicates():
    table = make_hospital_table(40).rename({"hospital": "hospital_id"})
    assert list_alternatives(pl.concat([table, table]))["hospital_id"] > 0.15


def test_rows_of_weight_zero_are_no_evidence():
    table = make_hospital_table(40)
    noise = table.with_columns(y=np.random.default_rng(1).normal(0, 30, 480))
    weights = np.repeat([1, 0, 0], 480)
    record = auto_fit(pl.concat([table, table, noise]), "y", n_neighbors=3, sample_weight=weights).to_json()
    assert record["validation"]["rule"] == "rows"
    assert [item["column"] for item in record["alternatives"]] == ["hospital"]
