import math
import subprocess
import sys

import pytest

from vizinho.parsing.literals import parse_boolean_label, parse_number


@pytest.mark.parametrize(
    ("text", "expected"),
    [(" 1.5 ", 1.5), ("-2e3", -2000), (".5", 0.5), ("1,5", None), ("inf", None), ("ten", None)],
)
def test_parse_number_accepts_only_float_literals(text, expected):
    assert parse_number(text) == expected


@pytest.mark.parametrize(
    "text", ["", "?", "-", ".", "NA", "n/a", "NaN", "Null", "None", "n/d", "#DIV/0!", "..."]
)
def test_parse_number_returns_nan_for_a_missing_value(text):
    assert math.isnan(parse_number(text))


@pytest.mark.parametrize(("yes", "no"), [(True, False), (1, -1), (1.0, 0.0), ("Sim", "NÃO"), ("y", "n")])
def test_boolean_labels(yes, no):
    assert parse_boolean_label(yes) is True
    assert parse_boolean_label(no) is False


def test_other_labels_are_not_boolean():
    assert parse_boolean_label(2) is None
    assert parse_boolean_label("maybe") is None


def test_parsers_for_tables_in_memory_do_not_import_polars():
    script = (
        "import sys, vizinho.parsing.column_names, vizinho.parsing.dates, vizinho.parsing.literals;"
        "assert 'polars' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
