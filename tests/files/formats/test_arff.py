from datetime import date, datetime

import pytest
from scipy.io import arff

from vizinho import TableError, read_table

HEADER = "@relation t\n@attribute nível {1,2}\n@attribute y {não,sim}\n@data\n"


def test_numeric_and_nominal_attributes(read_content):
    content = (
        "% a\n@RELATION t\n@attribute x real\n@attribute y integer\n@attribute name {'a b',c}\n"
        "@data\n1.5,2,'a b'\n2.5,3,c\n"
    )
    expected = {"x": [1.5, 2.5], "y": [2, 3], "name": ["a b", "c"]}
    assert read_content(content).values.to_dict(as_series=False) == expected


def test_nominal_attributes_are_text_and_keep_accents(read_content):
    values = read_content(HEADER + "1,não\n?,sim\n").values
    assert values.to_dict(as_series=False) == {"nível": ["1", None], "y": ["não", "sim"]}


def test_quoted_value_after_unquoted_first_row(read_content):
    content = HEADER.replace("sim", "'sim já'") + "1,não\n2,'sim já'\n"
    assert read_content(content).values[1, "y"] == "sim já"


def test_carriage_return_line_terminators(read_content):
    content = "% comment\n" + HEADER + "1,não\n"
    assert read_content(content.replace("\n", "\r")).values.height == 1


def test_spaces_quotes_escapes_and_comments(read_content):
    content = (
        "@relation 'a b'\n"
        '@attribute "body mass" NUMERIC % grams\n'
        "@attribute 'región'{ NA, EU , 'a, b', \"?\"}\n"
        "@attribute note string\n"
        "@data\n"
        "% a comment\n"
        "1.5 , NA, 'it\\'s 5% off' % a comment\n"
        "?, 'a, b', \"1.10\"\n"
        "2\t'?'\t?\n"
    )
    table = read_content(content)
    assert table.values.columns == ["body mass", "región", "note"]
    assert table.values.rows() == [(1.5, "NA", "it's 5% off"), (None, "a, b", "1.10"), (2, "?", None)]


def test_sparse_rows_omit_zeros_and_first_categories(read_content):
    content = "@relation t\n@attribute x real\n@attribute y {a,'b, c'}\n@data\n{0 2.5}\n{1 'b, c'}\n{}\n{0 ?, 1 a}\n"
    assert read_content(content).values.rows() == [(2.5, "a"), (0, "b, c"), (0, "a"), (None, "a")]


@pytest.mark.parametrize(
    ("date_format", "text", "expected"),
    [
        ("", "2024-01-31T10:20:30", datetime(2024, 1, 31, 10, 20, 30)),
        ("", "2024-01-31", date(2024, 1, 31)),
        ('"yyyy-MM-dd HH:mm"', '"2024-01-31 10:20"', datetime(2024, 1, 31, 10, 20)),
        ("\"yyyy-MM-dd'T'HH:mmZ\"", "2024-01-31T10:20-0300", datetime(2024, 1, 31, 13, 20)),
        ("MM/dd/yy", "01/02/59", date(1959, 1, 2)),
        ("MMM-yyyy", "Feb-2024", date(2024, 2, 1)),
    ],
)
def test_dates_follow_the_declared_format(read_content, date_format, text, expected):
    content = f"@relation t\n@attribute x date {date_format}\n@data\n{text}\n?\n"
    assert read_content(content).values["x"].to_list() == [expected, None]


def test_long_integers_are_exact(read_content):
    content = f"@relation t\n@attribute id numeric\n@data\n{10**18 + 1}\n{10**18 + 2}\n"
    assert read_content(content).values["id"].to_list() == [10**18 + 1, 10**18 + 2]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (HEADER + "1,talvez\n", "line 5 has 'talvez', which the declaration of 'y' does not allow"),
        (HEADER + "1,sim\n1\n", "line 6 has 1 values for 2 attributes"),
        (HEADER + "{2 sim}\n", "line 5 has the invalid sparse entry '2 sim'"),
        (HEADER.replace("{1,2}", "real") + "um,sim\n", "line 5 has 'um'"),
        (HEADER.replace("{1,2}", "relational"), "line 2 has the unsupported type 'relational'"),
        (HEADER.replace("nível", "y"), "line 3 repeats the name 'y'"),
        (HEADER.replace("@data", "1,sim"), "line 4 is not an @attribute"),
        (HEADER, "no rows"),
    ],
)
def test_invalid_file_names_the_line(read_content, content, reason):
    with pytest.raises(TableError, match=reason):
        read_content(content)


@pytest.mark.parametrize("name", ["cpu", "credit-g", "vote", "weather.numeric"])
def test_weka_samples_match_scipy(data, name):
    path = data / "wild" / f"{name}.arff"
    records, _ = arff.loadarff(path)
    expected = [
        tuple(
            None if value == b"?" else value.decode() if isinstance(value, bytes) else value for value in row
        )
        for row in records.tolist()
    ]
    assert read_table(path).rows() == expected


def test_soybean_has_spaces_after_commas(data):
    values = read_table(data / "wild" / "soybean.arff")
    assert values.shape == (683, 36)
    assert values["class"].n_unique() == 19
    assert "same-lst-sev-yrs" in values["crop-hist"]
