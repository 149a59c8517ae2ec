import pytest

from vizinho import TableError


@pytest.mark.parametrize(
    "content",
    [
        pytest.param('x  y\tname\n 1.5   2 "a b"\n2.5\t\t3   c\n', id="mixed_whitespace"),
        pytest.param('"x" "y" "name"\n"7" 1.5 2 "a b"\n"3" 2.5 3 "c"\n', id="r_write_table"),
        pytest.param('"x","y","name"\n"Mazda",1.5,2,"a b"\n"Fiat",2.5,3,"c"\n', id="quoted_row_names"),
        pytest.param("x\ty\tname\n1\t1.5\t2\ta b\n2\t2.5\t3\tc\n", id="numeric_row_names"),
        pytest.param("x\ty\tname\ngeneA\t1.5\t2\ta b\ngeneB\t2.5\t3\tc\n", id="unquoted_row_names"),
        pytest.param('# x y name\n1.5 2 "a b"\n2.5 3 c\n', id="numpy_savetxt"),
        pytest.param('x y name\n1,5 2 "a b"\n2,5 3 c\n', id="whitespace_with_decimal_commas"),
        pytest.param("'x','y','name'\n1.5,2,'a b'\n2.5,3,'c'\n", id="single_quotes"),
    ],
)
def test_equivalent_dialects(read_content, content):
    expected = {"x": [1.5, 2.5], "y": [2, 3], "name": ["a b", "c"]}
    assert read_content(content).values.to_dict(as_series=False) == expected


@pytest.mark.parametrize(
    ("content", "expected_names"),
    [
        ("full name\nAna Lima\nBia Reis\n", ["full name"]),
        ("body mass\n12 kg\n14 kg\n", ["body mass"]),
        ("first name\tage\nAna Lima\t3\nBia Reis\t4\n", ["first name", "age"]),
    ],
)
def test_spaces_inside_cells_are_not_separators(read_content, content, expected_names):
    assert read_content(content).values.columns == expected_names


def test_short_row_in_whitespace_delimited_file_raises(read_content):
    with pytest.raises(TableError, match="spaces cannot show which are empty"):
        read_content("a   b   c\n1   2   3\n4       6\n", separator=" ")
