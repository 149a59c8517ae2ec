import json

import pytest

from vizinho.files.column import Column, ColumnKind

CONTENT = """;rent;share;day;city;ok
0;R$ 1.200,50;10%;31/01/2024;Recife;true
1;Incluso;-;01/02/2024;RECIFE;false
2;R$ 900,00;5%;02/02/2024;Recife;true
"""


def test_describe(read_content):
    assert [column.describe() for column in read_content(CONTENT).columns] == [
        "row numbers, left out",
        "numbers in R$, decimal comma; missing values written 'Incluso'",
        "numbers in %, divided by 100; missing values written '-'",
        "dates, day first",
        "text, 1 level: 'Recife'; other spellings 'RECIFE'",
        "true or false",
    ]


def test_json_round_trip(read_content):
    table = read_content(CONTENT)
    serialized = json.dumps([column.to_json() for column in table.columns], allow_nan=False)
    columns = [Column.from_json(record) for record in json.loads(serialized)]
    assert columns == table.columns
    assert columns[1].kind is ColumnKind.NUMBER
    assert columns[1].low == 900
    assert columns[1].high == 1200.5
    assert read_content(CONTENT, like=columns).values.equals(table.values)


def test_json_has_plain_values_and_omits_defaults():
    record = Column("x", ColumnKind.NUMBER, whole=True, gaps=["NA"]).to_json()
    assert record == {"name": "x", "kind": "number", "whole": True, "gaps": ["NA"]}
    assert type(record["kind"]) is str


@pytest.mark.parametrize(
    "invalid_field",
    [{"kind": "blob"}, {"low": "1"}, {"levels": [1]}, {"power": 9}, {"place": [2, 2, 0]}, {"new": 1}],
)
def test_from_json_rejects_invalid_field(invalid_field):
    with pytest.raises(ValueError, match="invalid"):
        Column.from_json({"name": "x", "kind": "number"} | invalid_field)
