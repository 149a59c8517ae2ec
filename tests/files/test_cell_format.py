from datetime import date

import polars as pl
import pytest

from vizinho.files.cell_format import format_like_cells, is_unparsed_text


@pytest.mark.parametrize(
    ("cells", "new_value", "expected"),
    [
        (["R$ 1.200,50", "R$ 900,00"], 12345.678, "R$ 12.345,68"),
        (["167.6#", "20.5", "30.1"], 40.0, "40.0"),
        (["998 CC", "1086 CC"], 1200.2, "1200 CC"),
        ([str(2**63 - 1), "5"], 2**63 - 2, str(2**63 - 2)),
        (["12%", "50%"], 0.333, "33%"),
        (["1.5 kg", "2.0 kg"], -0.01, "0.0 kg"),
        (["31/01/2024", "01/02/2024"], date(2024, 3, 4), "04/03/2024"),
        (["Recife", "RECIFE", "Recife", "Natal"], "Recife", "Recife"),
        (["TRUE", "FALSE"], False, "FALSE"),
    ],
)
def test_new_value_has_notation_of_existing_cells(read_column, cells, new_value, expected):
    table = read_column(cells)
    new_cells = format_like_cells(
        pl.Series([new_value]), table.values["x"], table.cells["x"], table.columns[0], "."
    )
    assert new_cells.to_list() == [expected]


def test_unparsed_text_excludes_numbers_and_missing_values(read_column):
    table = read_column(["10", "20", "NA", "", "Incluso", "30"])
    mask = is_unparsed_text(table.cells["x"], table.columns[0])
    assert mask.to_list() == [False, False, False, False, True, False]
