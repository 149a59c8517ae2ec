import pytest

from vizinho.files import profiling
from vizinho.files.column import Column, ColumnKind
from vizinho.files.errors import TableError
from vizinho.files.reading import read_file


@pytest.mark.parametrize("cells", [["AA", "Aa", "aa"], ["AAA", "Aaa"], ["AaBb", "AABB", "aabb"]])
def test_case_sensitive_codes_are_not_merged(read_column, cells):
    table = read_column(cells)
    assert table.values["x"].to_list() == cells
    assert "kept apart" in table.notes[0]
    assert read_column(cells, like=table.columns).values["x"].to_list() == cells


@pytest.mark.parametrize(
    ("cells", "training_categories", "expected", "expected_unseen"),
    [
        (["m", "f"], ["M", "F"], ["M", "F"], []),
        (["aa"], ["AA", "Aa"], ["aa"], ["aa"]),
        (["bb"], ["AA", "aa", "BB"], ["bb"], ["bb"]),
        (["AA", "aa"], ["AA"], ["AA", "aa"], ["aa"]),
        (["PRIVATE", "NA", "1.0"], [" Private", "NA", "1"], [" Private", "NA", "1"], []),
        ([""], ["a", "b"], [None], []),
    ],
)
def test_cells_match_training_categories_unless_case_is_significant(
    read_column, cells, training_categories, expected, expected_unseen
):
    table = read_column(cells, like=[Column("x", ColumnKind.TEXT, levels=training_categories)])
    assert table.values["x"].to_list() == expected
    assert table.columns[0].unseen == expected_unseen


@pytest.mark.parametrize(
    ("other_cells", "number", "expected", "has_note"),
    [
        (["EU", "AS"], "3", "NA", False),
        (["EU", "AS"], "", "NA", False),
        (["EU", "AS"], "NA", "NA", True),
        (["EMEA", "APAC"], "3", "NA", True),
        (["Europe", "Asia"], "", "NA", True),
        (["male", "female"], "NA", None, False),
        (["Europe", "Asia"], "3", "NA", True),
        (["red", "?"], "3", None, False),
        (["YES", "NO"], "3", None, False),
    ],
)
def test_na_is_a_category_on_evidence(read_content, other_cells, number, expected, has_note):
    content = f"x,n\n{other_cells[0]},1\n{other_cells[1]},{number}\nNA,2\n"
    table = read_content(content)
    assert table.values[2, "x"] == expected
    assert ["kept as a level" in note for note in table.notes] == [True] * has_note
    assert read_content(content, like=table.columns).values.equals(table.values)
    assert read_content(content, missing={"x": "NA"}).values[2, "x"] is None


def test_na_beside_words_and_empty_cells_of_its_own_column_is_missing(read_content):
    table = read_content("x,n\nred,1\n,2\nNA,3\nblue,4\n")
    assert table.values["x"].to_list() == ["red", None, None, "blue"]
    assert "both were taken as missing. If it is a level, give missing='none'" in table.notes[0]


def test_na_among_numeric_labels_is_missing(read_column):
    assert read_column(["1", "2", "NA"], categorical=["x"]).values["x"].to_list() == ["1", "2", None]


def test_na_stays_missing_for_a_model_that_has_no_such_category(read_column):
    table = read_column(["EU", "NA", "AS"], like=[Column("x", ColumnKind.TEXT, levels=["AS", "EU"])])
    assert table.values["x"].to_list() == ["EU", None, "AS"]


def test_missing_none_keeps_the_markers_among_text(read_content):
    table = read_content("x,y,n\nred,NA,1\nNA,NA,NA\n?,NA,2\n,NA,3\n", missing="none")
    assert table.values.rows() == [("red", "NA", 1), ("NA", "NA", None), ("?", "NA", 2), (None, "NA", 3)]


def test_north_america_and_namibia_are_categories(data):
    drinks = read_file(data / "wild" / "drinks.csv").values
    assert drinks.filter(country="USA")["continent"].item() == "NA"
    countries = read_file(data / "wild" / "country-codes.csv").values
    assert (countries["Continent"] == "NA").sum() == 41
    assert countries.filter(official_name_en="Namibia")["ISO3166-1-Alpha-2"].item() == "NA"
    assert read_file(data / "penguins_raw.csv").values["Sex"].null_count() == 11


def test_column_with_too_many_categories_is_still_read(read_column, monkeypatch):
    monkeypatch.setattr(profiling, "MAX_CATEGORIES", 2)
    table = read_column(["a1", " b2", "NA"])
    assert table.values["x"].to_list() == ["a1", "b2", None]
    assert table.columns[0].levels is None


def test_boolean_training_column_accepts_synonyms(read_column):
    training_columns = [Column("x", ColumnKind.BOOLEAN)]
    table = read_column(["Sim", "0", "TRUE", ""], like=training_columns)
    assert table.values["x"].to_list() == [True, False, True, None]
    assert read_column([""], like=training_columns).values["x"].to_list() == [None]
    with pytest.raises(TableError, match="'maybe'"):
        read_column(["maybe"], like=training_columns)
