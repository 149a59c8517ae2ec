import gzip
import random
import subprocess
import sys
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from vizinho import read_table
from vizinho.files.errors import TableError, TableWarning
from vizinho.files.formats import delimited
from vizinho.files.reading import read_file, stream_file

PENGUINS_PATH = Path(__file__).parents[2] / "examples" / "penguins.csv"


def test_read_table_emits_notes_as_warnings_at_call_site(write_file):
    with pytest.warns(TableWarning, match=r"table\.csv: column 'x' holds numbers") as records:
        values = read_table(write_file("x\n10\n20\nten\n"))
    assert values["x"].to_list() == [10, 20, None]
    assert records[0].filename == __file__


def test_cells_and_labels_keep_original_text(read_content):
    table = read_content("id;price;label\n007; R$ 5,50;1.50\n008;NA;2.50\n")
    assert table.cells.rows() == [("007", " R$ 5,50", "1.50"), ("008", "NA", "2.50")]
    assert table.as_categorical("label").values.rows() == [("007", 5.5, "1.50"), ("008", None, "2.50")]


def test_reading_csv_imports_no_heavy_dependency():
    script = "import sys, vizinho; vizinho.read_table(sys.argv[1]); print(*sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", script, PENGUINS_PATH], capture_output=True, text=True, check=True
    )
    imported_modules = set(process.stdout.split())
    assert imported_modules.isdisjoint({"pandas", "pyarrow", "sklearn", "numba", "fastexcel"})


@pytest.mark.parametrize("block_bytes", [500, 9001])
def test_stream_file_matches_read_file(write_file, monkeypatch, block_bytes):
    row_count = 1500
    rng = random.Random(0)
    lines = [
        f"3.750;01/02/2026;{rng.choice(['red', 'RED', 'blue'])};{index};;\n" for index in range(row_count)
    ]
    # Only the last row determines the formats of three columns.
    lines[-1] = "1,5;13/02/2026;Red;0,5;;\n"
    path = write_file("mass;day;color;n;;\n" + "".join(lines) + "Total;;;9;;\n")
    expected = read_file(path)

    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    with stream_file(path) as stream:
        batches = list(stream)

    assert len(batches) > 3
    assert batches[0].values.row(0)[:2] == (3750, date(2026, 2, 1))
    assert stream.columns == expected.columns
    assert stream.notes == expected.notes
    assert stream.height == row_count
    assert_frame_equal(pl.concat(batch.values for batch in batches), expected.values)
    assert_frame_equal(pl.concat(batch.cells for batch in batches), expected.cells)
    assert pl.concat(batch.rows for batch in batches).to_list() == list(range(2, row_count + 2))


def test_stream_file_raises_before_first_batch(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1000)
    path = write_file("x,y\n" + "1,a\n" * 2000 + "1,a,b\n")
    with pytest.raises(TableError, match=r"table\.csv: row 2002 has 3 cells"), stream_file(path):
        pytest.fail("stream_file did not raise")


def test_penguins_with_thousands_separator_match_training(read_content):
    training = read_file(PENGUINS_PATH)
    cells = training.cells.with_columns(pl.col("body_mass_g").str.replace(r"^(\d)(\d{3})$", "$1.$2"))
    assert cells["body_mass_g"][0] == "3.750"
    assert_frame_equal(read_content(cells.write_csv(), like=training.columns).values, training.values)


def test_adult_in_uppercase_with_padding_matches_training(data, read_content):
    training = read_file(data / "adult_train.csv.gz")
    assert training.values["workclass"].null_count() == 1836
    padded_uppercase = pl.all().str.to_uppercase().str.replace("^", " ").name.to_uppercase()
    cells = training.cells.head(3000).select(padded_uppercase)
    table = read_content(cells.write_csv(), like=training.columns)
    assert_frame_equal(table.values, training.values.head(3000))


def test_adult_labels_with_trailing_period_match_training(data, read_content):
    training_columns = read_file(data / "adult_train.csv.gz").columns
    table = read_file(data / "adult_test.csv.gz", like=training_columns)
    assert dict(table.values["income"].value_counts().rows()) == {"<=50K": 12_435, ">50K": 3_846}
    assert "'<=50K.', '>50K.' were read as '<=50K', '>50K'" in table.notes[0]

    table = read_content("income\nrich\n>50K\n", like=training_columns[-1:])
    assert table.columns[0].unseen == ["rich"]
    assert "training never saw: 'rich'" in table.notes[0]


def test_rent_dataset_with_either_decimal_separator(data, read_content):
    training = read_file(data / "br_aluguel.csv")
    values = training.values
    assert values.shape == (6080, 13)
    assert values.row(0) == (1, 240, 3, 3, 4, None, "acept", "furnished", 0, 8000, 1000, 121, 9121)
    assert values.null_count().select("hoa", "propertytax").row(0) == (202, 27)

    rent_columns = [column for column in training.columns if column.name == "rentamount"]
    table = read_content("rentamount;x\nR$ 8.000,00;a\nR$ 8.000;b\n", like=rent_columns)
    assert table.values.rows() == [(8000,), (8000,)]


def test_weather_station_dataset(data):
    training = read_file(data / "br_inmet_recife_2019.csv")
    assert training.values.shape == (8760, 19)
    assert training.values.columns[2] == "PRECIPITAÇÃO TOTAL, HORÁRIO (mm)"
    assert training.values.row(0)[:8] == (date(2019, 1, 1), "0000 UTC", 0, 1013, 1013, 1012.8, None, 27)
    assert 0.2 in training.values.to_series(2)

    table = read_file(data / "br_inmet_recife_2020.csv", like=training.columns)
    assert table.values.schema == training.values.schema
    assert table.values.height == 8784
    encoding_note, note = table.notes
    assert "read as cp1252" in encoding_note
    assert "'Data' has values up to 2020-12-31, far outside the training range" in note


def test_hospital_bed_dataset_matches_polars(data):
    path = data / "br_seade_leitos.csv.gz"
    expected = pl.read_csv(
        path,
        separator=";",
        decimal_comma=True,
        try_parse_dates=True,
        infer_schema_length=None,
        null_values="NA",
    )
    assert_frame_equal(read_table(path), expected, check_dtypes=False, check_exact=True)


def test_fuel_price_workbook(data):
    values = read_table(data / "br_anp_combustiveis.xlsx")
    assert values.shape == (21_940, 17)
    assert values.row(0)[:7] == (date(2013, 1, 1), "ETANOL HIDRATADO", "NORTE", "ACRE", 166, "R$/l", 2.552)
    assert all(dtype == pl.Float64 for dtype in values.dtypes[6:])


def test_well_formed_datasets_match_polars(data):
    paths = [path for path in data.glob("*.csv*") if not path.name.startswith(("br_", "adult"))]
    assert len(paths) >= 18
    for path in paths:
        values = read_table(path).cast({pl.Int64: pl.Float64})
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        expected = pl.read_csv(content, null_values="NA", schema_overrides=values.schema)
        assert values.equals(expected), path.name
