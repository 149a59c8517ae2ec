"""The option `missing`, and the masking of the values that it or `vizinho.files.sentinels` declares missing."""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from numbers import Real
from typing import Any, NamedTuple, Self

import polars as pl

from vizinho.files.column import Column, ColumnKind
from vizinho.i18n.formatting import format_label

NAValue = float | str | date
NAValuesByColumn = Mapping[str, NAValue | Iterable[NAValue]] | Mapping[int, NAValue | Iterable[NAValue]]
#: The type of the option `missing`: a value, a mapping from columns to values, "none", or a list of those.
MissingValues = NAValue | NAValuesByColumn | Iterable[NAValue | NAValuesByColumn] | None

#: The item of `missing` that disables the detection of sentinels, and the standard spellings among text.
_DISABLE_DETECTION = "none"

_DECIMAL_NUMBER_PATTERN = re.compile(r"[-+]?\d+([.,]\d+)?")


class MissingOption(NamedTuple):
    """The parsed option `missing`.

    Attributes
    ----------
    detect_missing : bool
        False if the option contains "none".
    global_values : list
        The values that are missing in every column.
    values_by_column : dict
        The values that are missing in one column, by the user's key for that column.
    """

    detect_missing: bool
    global_values: list[object]
    values_by_column: dict[Any, list[object]]

    @classmethod
    def parse(cls, option: MissingValues) -> Self:
        """Parse any of the forms that `MissingValues` allows."""
        detect_missing = True
        global_values = []
        values_by_column: dict[Any, list[object]] = {}
        for item in _to_list(option):
            if isinstance(item, Mapping):
                for column_key, values in item.items():
                    values_by_column.setdefault(column_key, []).extend(_to_list(values))
            elif item == _DISABLE_DETECTION:
                detect_missing = False
            else:
                global_values.append(item)
        return cls(detect_missing, global_values, values_by_column)


def _to_list(value: object) -> list[object]:
    """Return the items of an iterable, or a list that holds a scalar, string or mapping."""
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return list(value)
    return [value]


def normalize_na_value(value: object) -> float | str:
    """Return `value` as a float if it is a number or the text of one, and otherwise as a stripped string."""
    if isinstance(value, Real) and not isinstance(value, bool):
        return float(value)
    text = format_label(value).strip()
    if _DECIMAL_NUMBER_PATTERN.fullmatch(text):
        return float(text.replace(",", "."))
    return text


def get_typed_na_values(column: Column) -> list[float | str]:
    """Return `column.codes` in the type of the column's values. Only numeric and text columns have any."""
    match column.kind:
        case ColumnKind.NUMBER:
            return [value for value in column.codes if not isinstance(value, str)]
        case ColumnKind.TEXT:
            return [value if isinstance(value, str) else format_na_number(value) for value in column.codes]
    return []


def mask_na_values(values: pl.Series, column: Column) -> pl.Series:
    """Return `values` with null in place of each of `column.codes`."""
    na_values = get_typed_na_values(column)
    if not na_values:
        return values
    comparable_values = values.cast(pl.Float64) if column.kind == ColumnKind.NUMBER else values
    return values.set(comparable_values.is_in(na_values), None)


def format_na_number(value: float) -> str:
    """Format `value` without a trailing ".0" or the digits that come from binary rounding."""
    return f"{value:.15g}"
