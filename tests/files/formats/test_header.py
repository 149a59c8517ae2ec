import pytest

from vizinho.files.column import Column, ColumnKind
from vizinho.files.errors import TableError
from vizinho.files.reading import read_file


@pytest.mark.parametrize(
    ("file_name", "options", "expected_shape", "first_name", "first_value"),
    [
        ("iris_headerless.csv", {}, (150, 5), "column_1", 5.1),
        ("seeds_dataset.txt", {}, (210, 8), "column_1", 15.26),
        ("breast-cancer-ljubljana.csv", {}, (286, 10), "column_1", "40-49"),
        ("auto-mpg.data", {}, (398, 9), "mpg", 18),
        ("auto-mpg.data", {"separator": " "}, (398, 9), "mpg", 18),
        ("ozone.txt", {}, (50, 4), "maxO3", 63.6),
        ("weather.numeric.arff", {}, (14, 5), "outlook", "sunny"),
        ("credit-g.arff", {}, (1000, 21), "checking_status", "<0"),
        ("user_knowledge.xls", {}, (258, 7), "STG", 0),
        ("user_knowledge.xls", {"sheet": "Test_Data"}, (145, 7), "STG", 0),
        ("datasus_tabnet.csv", {}, (27, 154), "Unidade da Federação", "11 Rondônia"),
    ],
)
def test_published_datasets(data, file_name, options, expected_shape, first_name, first_value):
    values = read_file(data / "wild" / file_name, **options).values
    assert values.shape == expected_shape
    assert values.columns[0] == first_name
    assert values[0, 0] == first_value


@pytest.mark.parametrize(
    "content",
    [
        "5.1,3.5,1.4,setosa\n4.9,3.0,1.4,setosa\n",
        "1,2,7,a\n2,1,9,b\n0,3,8,c\n",
        "5.1,a\n4.9,b\n5.3,c\n",
        "1,,,a\n2,1,,b\n0,3,8,c\n",
        "?,2,1,a\n2,1,4,b\n0,3,8,c\n",
        "red,yes,id1\nblue,yes,id2\nred,no,id3\n",
        "2024-01-31,Ana\n2024-02-01,Bia\n",
    ],
)
def test_first_row_is_detected_as_data(read_content, content):
    table = read_content(content)
    assert table.values.columns[0] == "column_1"
    assert table.rows.to_list() == list(range(1, content.count("\n") + 1))


@pytest.mark.parametrize(
    "content",
    [
        "state,2023,2024\nPE,9,8\n",
        "0,1,2\n0.5,1.5,2.5\n-0.5,0.5,1.5\n",
        "uf,2019,2020,2021\nPE,150000,900,18000\nSP,90,30000,250\n",
        "0,1,2,species\n0.5,1.5,2.5,a\n-0.5,0.5,1.5,a\n",
        "text,spam\nhello,ham\nbuy,spam\nsee,ham\n",
        "age,65+,sex\n31,1,f\n70,0,m\n",
        "color,size\nred,big\nred,small\ncolor,size\nblue,big\n",
    ],
)
def test_first_row_is_detected_as_header(read_content, content):
    first_line = content.splitlines()[0]
    assert read_content(content).values.columns == first_line.split(",")


def test_header_option_overrides_detection(read_content):
    assert read_content("a,b\nc,d\n", header=False).values.rows() == [("a", "b"), ("c", "d")]
    assert read_content("7,3\n7,4\n", header=True).values.columns == ["7", "3"]


def test_file_without_header_matches_training_columns_by_position(read_content):
    # The training table had the columns a, the target, and b.
    training_columns = [
        Column("a", ColumnKind.NUMBER, place=[0, 3, 1]),
        Column("b", ColumnKind.NUMBER, place=[2, 3, 1]),
    ]
    for content in ("5,0,2\n", "5,2\n"):
        assert read_content(content, like=training_columns).values.rows(named=True) == [{"a": 5, "b": 2}]
    with pytest.raises(TableError, match="must have the 3 columns of the training table"):
        read_content("5,0,2,1\n", like=training_columns)
