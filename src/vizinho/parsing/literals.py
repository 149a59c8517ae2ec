"""The spellings of missing values, booleans and plain numbers.

Files, tables in memory and class labels all take their spellings from here. This module must not import
polars: predictions on arrays import it.
"""

import math
import re

#: float64 represents every integer up to this magnitude.
MAX_EXACT_INTEGER = 2**53

_PLACEHOLDERS = {"", "?", "-", "--", "\u2013", "\u2014"}
_NULL_LITERALS = {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "\\N"}
_SPREADSHEET_ERRORS = {
    "#N/A",
    "#DIV/0!",
    "#REF!",
    "#NULL!",
    "#NUM!",
    "#VALUE!",
    "#NAME?",
    "#SPILL!",
    "#CALC!",
}
_PORTUGUESE_SPREADSHEET_ERRORS = {"#N/D", "#NULO!", "#NÚM!", "#VALOR!", "#NOME?", "#DESPEJAR!"}
# Missing only among numbers and dates, since "None" is a valid category.
_STATISTICAL_SYMBOLS = {".", "..", "...", "\u2026", "---", ":"}
_NO_DATA_WORDS = {"none", "nil", "missing", "n.a.", "nd", "n/d", "n.d.", "s/d", "nulo"}

#: Missing values among text. They are case-sensitive: "NA" is missing, but "Na" is sodium.
TEXT_NA_VALUES = frozenset(
    _PLACEHOLDERS | _NULL_LITERALS | _SPREADSHEET_ERRORS | _PORTUGUESE_SPREADSHEET_ERRORS
)
#: Missing values among numbers and dates, in lower case.
NUMERIC_NA_VALUES = frozenset(text.lower() for text in TEXT_NA_VALUES | _STATISTICAL_SYMBOLS | _NO_DATA_WORDS)

#: The spellings of true and false, in lower case.
BOOLEAN_SPELLINGS = {
    **dict.fromkeys(("true", "verdadeiro", "yes", "y", "sim", "s", "1", "1.0"), True),
    **dict.fromkeys(("false", "falso", "no", "n", "não", "nao", "0", "0.0"), False),
}
#: A column of a file that has only these spellings is boolean. The others do not make a column boolean,
#: because predictions must return such labels as they were written.
BOOLEAN_LITERALS = frozenset({"true", "verdadeiro", "false", "falso"})

_FLOAT_LITERAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def parse_number(text: str) -> float | None:
    """Parse a float literal such as "1.5" or "2e-3" from a table in memory.

    Return NaN if `text` spells a missing value, and None if it is neither. Units and decimal commas need the
    context of a whole file, and are parsed by `vizinho.parsing.numbers`.
    """
    text = text.strip()
    if text.lower() in NUMERIC_NA_VALUES:
        return math.nan
    if _FLOAT_LITERAL.fullmatch(text):
        return float(text)
    return None


def parse_boolean_label(label: object) -> bool | None:
    """Return True if a class label of any type means yes, False if it means no, and None otherwise."""
    text = str(label).lower()
    if text == "-1":  # The negative class of the labels 1 and -1.
        return False
    return BOOLEAN_SPELLINGS.get(text)
