import numpy as np
import pandas as pd
import pytest

from vizinho.files.formats import delimited
from vizinho.files.reading import read_file, stream_file

CONTENT = "name;age;pay\nAna;31;8,5\nBia;60;5,1\nCaio;27;5,0\nDora;44;3,3\n"


@pytest.mark.parametrize(
    "footer",
    [
        *(f"{label};162;21,9\n" for label in ("Total", "Insgesamt", "합계", "Brasil", "")),
        "Total;;21,9\n",
        "Total;162;5,5\n",
        "Média;40,5;5,475\n",
        "Soma;162;21,9\nMédia;40,5;5,48\n",
        "Média;40,5;5,48\nDesvio;14,9;2,18\nMáximo;60;8,5\n",
        "Total;162;21,9\nProvisional figures;;\n",
        "\nSumme;162;21,9\n\nQuelle: Destatis\n",
    ],
)
def test_summary_rows_are_dropped_with_note(read_content, footer):
    table = read_content(CONTENT + footer)
    assert table.rows.to_list() == [2, 3, 4, 5]
    assert "sums or other statistics" in table.notes[0]


@pytest.mark.parametrize(
    "content",
    [
        "k,x,y\na,2,5\nb,3,1\nsum,5,6\n",
        "k,x\na,10\nb,20\nc,30\nTotal,60\n",
        "k,x,y\na,1,2\nb,3,4\nTotal,4,6\n",
        "year,x\n2019,10\n2020,20\nTotal,30\n",
        "day,x\n2024-01-20,13\n2024-01-21,22\nTotal,35\n",
        "x,y,z\n13,27,8\n41,12,6\n22,35,9\n76,74,23\n",
        "k;x\na;1.200\nb;950\nc;12.310\nt;14.460\n",
        "k;x\na;R$ 10,25\nb;R$ 7,10\nc;R$ 1.003,00\nt;R$ 1.020,35\n",
        "k,x\na,1204\nb,877\nc,3310\nd,452\nrounded,5844\n",
        "k,x,y\na,-1.25,3.5\nb,4.5,-7.25\nc,0.75,1.5\nnet,4,-2.25\n",
        "region,cases,deaths\nNorth,120,3\nSouth,340,*\nEast,95,7\nWest,410,9\nAll,965,21\n",
        "k,x\na,131\nb,212\nA,343\nc,85\nd,407\nB,492\nAll,835\n",
    ],
)
def test_last_row_is_total(read_content, content):
    assert read_content(content, decimal=",").rows[-1] == content.count("\n") - 1


@pytest.mark.parametrize(
    "content",
    [
        "k,x,y\na,1,2\nb,3,5\nsum,5,6\n",
        "k,x,y\na,1,2\nb,3,5\nc,2,2\nTotal,9,1\n",
        "k,x,y\na,1,10\nb,2,20\nc,3,30\n",
        "k,x\na,1\nb,2\n,3\n",
        "k,x\na,1\nb,1\nc,2\nd,4\ne,8\n",
        "k,x\nAna,31\nBia,29\nCaio,60\n",
        "name,absences\nAna,2\nBia,0\nCaio,3\nDavi,1\nEva,4\nFabio,10\n",
        "state,seats\nSP,2\nRJ,1\nMG,2\nOther,5\n",
        "k,x,y\na,0,0\nb,1,0\nc,0,1\nd,1,1\n",
        "x,y\n1,2\n3,4\n4,6\n",
        "x,y,class\n13,27,a\n41,12,b\n54,39,a\n",
        "run,x,y\na,10,100\nb,20,100\nc,10,300\nd,20,300\ncentre,15,200\n",
    ],
)
def test_coincidences_and_labels_without_arithmetic_are_data(read_content, content):
    assert read_content(content).values.height == content.count("\n") - 1


def test_possible_total_is_kept_with_note(read_content):
    (note,) = read_content("k,x\nAna,31\nBeatriz,29\nGesamt,60\n").notes
    assert "row 4 was kept as data, though it may be a total" in note


@pytest.mark.parametrize("is_leading", [False, True])
@pytest.mark.parametrize("error", [0, 5000])
def test_total_of_long_file_is_checked_against_all_rows(write_file, monkeypatch, is_leading, error):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 900)
    numbers = np.random.default_rng(0).integers(1, 100, 700)
    lines = [f"shop {index},{number}" for index, number in enumerate(numbers)]
    lines.insert(0 if is_leading else len(lines), f"Brasil,{numbers.sum() + error}")
    path = write_file("\n".join(["shop,sales", *lines]))

    table = read_file(path)
    assert ("Brasil" in table.values["shop"]) == (error != 0)
    assert table.values.height == 700 + (error != 0)
    with stream_file(path) as stream:
        assert [row for batch in stream for row in batch.values.rows()] == table.values.rows()
        assert stream.notes == table.notes


def test_published_workbook_with_total_and_footnotes(data):
    path = data / "wild" / "ttb_brewery_state_2008-2019.xlsx"
    expected = pd.read_excel(path, header=None, skiprows=9, nrows=51, usecols="A:M")
    values = read_file(path).values
    assert values["STATE"].to_list() == expected[0].to_list()
    np.testing.assert_array_equal(values.drop("STATE").to_numpy(), expected.drop(columns=0).to_numpy())
