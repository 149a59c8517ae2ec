import pytest

from vizinho.files.column import Column, ColumnKind
from vizinho.files.errors import TableError


def make_numeric_columns(*names):
    return [Column(name, ColumnKind.NUMBER) for name in names]


def test_training_columns_match_in_any_order_and_spelling(read_content):
    training_columns = make_numeric_columns("preço_médio", "body_mass")
    table = read_content("extra,BODY MASS,Preco  Medio\n1.2.3,2,3\n", like=training_columns)
    assert table.values.rows(named=True) == [{"preço_médio": 3, "body_mass": 2}]
    assert table.cells.columns == ["extra", "BODY MASS", "Preco Medio"]
    assert table.find_columns(["Body mass"]) == ["body_mass"]


def test_exact_name_takes_precedence(read_content):
    training_columns = make_numeric_columns("X", "x")
    assert read_content("x,X\n1,2\n", like=training_columns).values.row(0) == (2, 1)
    with pytest.raises(TableError, match="no column 'x'"):
        read_content("X,y\n1,2\n", like=training_columns)


def test_ambiguous_name_raises(read_content):
    with pytest.raises(TableError, match="'ab' could be any of 'AB', 'Ab'"):
        read_content("AB,Ab\n1,2\n", like=make_numeric_columns("ab"))


def test_column_names_are_not_interpreted_as_patterns(read_content):
    table = read_content("*,^a.*$,text,row\n1,b,2.5,2024-01-31\nNA,c,NA,NA\n", categorical=["*"])
    assert table.values.columns == ["*", "^a.*$", "text", "row"]
    assert table.as_categorical("text").values.row(0)[:3] == ("1", "b", "2.5")


def test_unused_column_gives_no_error_or_note(read_content):
    table = read_content("x;y\n2 kg;10\n500 g;20\n1 kg;ten\n", unused=["x", "y"])
    assert table.values.rows() == [("2 kg", 10), ("500 g", 20), ("1 kg", None)]
    assert table.notes == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"like": make_numeric_columns("weight")},
            r"table\.csv: it has no column 'weight'\. Is it 'wieght'\?",
        ),
        ({"categorical": ["z"]}, "no column 'z'. Its columns are 'x', 'wieght'"),
        ({"categorical": ["x"], "numeric": ["X"]}, "both categorical and numeric"),
        ({"decimal": "comma"}, "decimal must be"),
        ({"date_order": {"x": "ymd"}}, "date_order must be"),
        ({"separator": "::"}, "separator must be"),
        ({"encoding": "klingon"}, "encoding must be"),
        ({"sheet": 1}, "not a workbook"),
    ],
)
def test_invalid_options_raise(read_content, options, message):
    with pytest.raises(TableError, match=message):
        read_content("x,wieght\n1,2\n", **options)
