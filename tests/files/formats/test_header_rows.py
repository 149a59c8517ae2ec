import openpyxl
import pytest

from vizinho.files.reading import read_file

DATA = "Ana,170,67,55,121\nBia,160,63,50,110\nCaio,181,71,80,176\n"
EXPECTED_ROWS = [("Ana", 170, 67, 55, 121), ("Bia", 160, 63, 50, 110), ("Caio", 181, 71, 80, 176)]


@pytest.mark.parametrize(
    ("header", "expected_names"),
    [
        ("Name,Height,,Weight,\n,cm,in,kg,lb", "Name,Height cm,Height in,Weight kg,Weight lb"),
        ("Name,H,H,W,W\nName,cm,in,kg,lb", "Name,H cm,H in,W kg,W lb"),
        (
            "Tabelle 1,,,,\n,Männer,,Frauen,\nLand,min,max,min,max",
            "Land,Männer min,Männer max,Frauen min,Frauen max",
        ),
        ("UF,Renda,,Gasto,\n,2019,2020,2019,2020", "UF,Renda 2019,Renda 2020,Gasto 2019,Gasto 2020"),
        ("UF,A,A,B,B\n,1,2,1,2", "UF,A 1,A 2,B 1,B 2"),
        ("지역,2019,2019,2020,2020\n지역,남,여,남,여", "지역,2019 남,2019 여,2020 남,2020 여"),
        ("UF,2019,,2020,\n,H,M,H,M", "UF,2019 H,2019 M,2020 H,2020 M"),
        ("UF,A,A,B,B\n,x,x,x,x\n,p,q,p,q", "UF,A x p,A x q,B x p,B x q"),
        ("UF,2020,,,\n,H,,M,\n,n,%,n,%", "UF,2020 H n,2020 H %,2020 M n,2020 M %"),
        (",A,A,B,B\n,x,y,x,y\nname,,,,", "name,A x,A y,B x,B y"),
        ("name,age,Marks,,\n,,a,b,c", "name,age,Marks a,Marks b,Marks c"),
        ("name,a,b,c,d\n,cm,in,kg,lb\n,mean,mean,max,max", "name,a,b,c,d"),
        ("name,a,b,c,d\nWho?,How tall?,In inches?,How heavy?,In pounds?", "name,a,b,c,d"),
        ("name,a,b,c,d\ntext,cm,m,kg,lb", "name,a,b,c,d"),
        ("name,a,b,c,d\n(text),(years),(points),(days),(hours)", "name,a,b,c,d"),
        (",A,A,B,B\nname,x,y,x,y", "name,A x,A y,B x,B y"),
        ("Sum,511,201,185,407\nname,a,b,c,d", "name,a,b,c,d"),
        ("Pupils, by name, height, weight, sex, and age\nname,a,b,c,d", "name,a,b,c,d"),
    ],
)
def test_header_of_several_rows(read_content, header, expected_names):
    values = read_content(f"{header}\n{DATA}").values
    assert values.columns == expected_names.split(",")
    assert values.rows() == EXPECTED_ROWS


def test_single_query_row_below_two_header_rows(read_content):
    header = "Name,Height,,Weight,\n,cm,in,kg,lb\n"
    training = read_content(header + DATA)
    assert (
        read_content(header + "Ana,170,67,55,121\n", like=training.columns).values.rows() == EXPECTED_ROWS[:1]
    )


@pytest.mark.parametrize("header", ["name,a,b,c,d", ",a,b,c,d", "name,a,a,b,b"])
@pytest.mark.parametrize(
    "first_row",
    ["Zé,absent,absent,absent,absent", "Zé,,,,", "Zé,1 p,2 p,3 e,4 e", "Zé,1990,2000,1990,2000", ",5,1,7,2"],
)
def test_unusual_first_data_row_is_kept(read_content, header, first_row):
    assert read_content(f"{header}\n{first_row}\n{DATA}").rows.to_list() == [2, 3, 4, 5]


@pytest.mark.parametrize("header", ["name,a,b,c,d", ",a,b,c,d"])
@pytest.mark.parametrize(
    "first_row", ["Zé,absent,sick,late,excused", "Zé,absent,sick,,", "Dune: Part Three,TBA,,unrated,"]
)
def test_first_row_with_a_name_and_words_for_its_numbers_is_kept(read_content, header, first_row):
    table = read_content(f"{header}\n{first_row}\n{DATA}", encoding="utf-8")
    assert table.values.rows() == [(first_row.split(",")[0], None, None, None, None), *EXPECTED_ROWS]


def test_first_row_with_its_name_in_the_last_column_is_kept(read_content):
    values = read_content("a,b,name\nabsent,sick,Ana\n1,2,Bia\n3,4,Caio\n5,6,Dora\n").values
    assert values["name"].to_list() == ["Ana", "Bia", "Caio", "Dora"]


def test_published_workbook_with_merged_header(data):
    path = data / "wild" / "kosis_population.xlsx"
    values = read_file(path).values
    _, subheadings, *expected_rows = openpyxl.load_workbook(path, data_only=True).worksheets[0].values
    assert values.height == 846
    assert values.columns[2:] == ["항목", *(f"2016 {name}" for name in subheadings[3:])]
    assert values[:, 2:].rows() == [row[2:] for row in expected_rows]


def test_labels_above_dates_are_not_data(read_content):
    content = "Price,Close,Low\nTicker,AAPL,AAPL\nDate,,\n2024-01-22,184.5,182.7\n2024-01-23,183.1,182.3\n"
    assert read_content(content).rows.to_list() == [4, 5]
