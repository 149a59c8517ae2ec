"""Validation of the reading options, and their resolution to the columns of one file."""

import codecs
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import polars as pl

from vizinho.files.column import Column, ColumnKind
from vizinho.files.errors import TableError
from vizinho.files.na_values import MissingOption, MissingValues, normalize_na_value
from vizinho.files.raw_table import RawTable
from vizinho.i18n.messages import Message, Parameter
from vizinho.parsing.column_names import find_columns, split_column_names
from vizinho.parsing.dates import DATE_ORDERS, DateOrder
from vizinho.parsing.numbers import THOUSANDS_SEPARATORS, DecimalSeparator

#: The kinds that a column's declared dtype determines. Numbers and strings are profiled first.
_DECLARED_KINDS: dict[type[pl.DataType], ColumnKind] = {
    pl.Boolean: ColumnKind.BOOLEAN,
    pl.Date: ColumnKind.DATE,
    pl.Datetime: ColumnKind.DATETIME,
    pl.Categorical: ColumnKind.TEXT,
    pl.Enum: ColumnKind.TEXT,
}


class ReadOptions(TypedDict, total=False):
    """The keyword arguments of `read_file` and `stream_file`, which `read_file` documents."""

    sheet: str | int | None
    header: bool | None
    separator: str | None
    encoding: str | None
    decimal: DecimalSeparator | Mapping[str, DecimalSeparator] | None
    date_order: DateOrder | Mapping[str, DateOrder] | None
    categorical: Collection[str]
    numeric: Collection[str]
    drop: Collection[str]
    missing: MissingValues
    unused: Collection[str]
    like: Sequence[Column] | None
    finite: bool


@dataclass(frozen=True)
class ColumnOptions:
    """The options that apply to one column of a file.

    Attributes
    ----------
    header : str
        The column's name in the file.
    kind : ColumnKind or None
        The kind that the user, the file or the training column requires. None to infer it.
    training_column : Column or None
        The corresponding column of the training table.
    decimal : {".", ","} or None
        The decimal separator to use if the cells are ambiguous.
    date_order : {"dmy", "mdy"} or None
        The order of day and month to use if the cells are ambiguous.
    require_finite : bool
        Whether an infinite number is an error.
    na_values : sequence of float or str
        The user's additional missing values.
    detect_missing : bool
        Whether the standard markers, such as "NA", may be missing values among text.
    dtype : polars.DataType or None
        The dtype that the file declares for the column.
    has_numeric_labels : bool
        Whether the column holds labels that look like numbers, as `find_numeric_labels` determines.
    """

    header: str
    kind: ColumnKind | None = None
    training_column: Column | None = None
    decimal: DecimalSeparator | None = None
    date_order: DateOrder | None = None
    require_finite: bool = False
    na_values: Sequence[float | str] = ()
    detect_missing: bool = True
    dtype: pl.DataType | None = None
    has_numeric_labels: bool = False

    @property
    def is_declared_text(self) -> bool:
        """Whether the file declares that the column holds text."""
        return self.dtype in (pl.String, pl.Binary, pl.Categorical, pl.Enum)

    def create_column(self, kind: ColumnKind) -> Column:
        """Return a `Column` of `kind` with only the attributes that do not depend on the cells."""
        name = self.header
        na_values = list(self.na_values)
        if self.training_column is not None:
            name = self.training_column.name
            na_values = self.training_column.codes + na_values
        return Column(name, kind, header=None if self.header == name else self.header, codes=na_values)


@dataclass(frozen=True)
class ReadConfig:
    """Validated `ReadOptions`, with defaults."""

    sheet: str | int | None = None
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: DecimalSeparator | Mapping[str, DecimalSeparator] | None = None
    date_order: DateOrder | Mapping[str, DateOrder] | None = None
    categorical: Collection[str] = ()
    numeric: Collection[str] = ()
    drop: Collection[str] = ()
    missing: MissingValues = None
    unused: Collection[str] = ()
    like: Sequence[Column] | None = None
    finite: bool = False

    def __post_init__(self) -> None:
        _check_column_choice("decimal", self.decimal, tuple(THOUSANDS_SEPARATORS))
        _check_column_choice("date_order", self.date_order, DATE_ORDERS)
        if self.separator is not None:
            _check_separator(self.separator)
        if self.encoding:
            _check_encoding(self.encoding)

    def resolve_columns(self, table: RawTable) -> list[ColumnOptions]:
        """Return the options of each column of `table` that is to be converted, in output order."""
        headers = table.column_names
        user_kinds = self._resolve_user_kinds(headers)
        training_columns = self._match_training_columns(headers)
        decimals = _broadcast_option(self.decimal, headers)
        date_orders = _broadcast_option(self.date_order, headers)
        # Naming a column in `date_order` also declares that it holds dates.
        date_kinds = (
            dict.fromkeys(date_orders, ColumnKind.DATE) if isinstance(self.date_order, Mapping) else {}
        )
        # Later operands take precedence.
        kinds = date_kinds | self._get_declared_kinds(table, training_columns) | user_kinds
        dropped_headers = _find_headers(self.drop, headers)
        missing = MissingOption.parse(self.missing)
        na_values_by_header = _key_by_header(missing.values_by_column, headers)

        column_options = []
        for header in headers if self.like is None else training_columns:
            if header in dropped_headers:
                continue
            na_values = missing.global_values + na_values_by_header.get(header, [])
            column_options.append(
                ColumnOptions(
                    header,
                    kind=kinds.get(header),
                    training_column=training_columns.get(header),
                    decimal=decimals.get(header),
                    date_order=date_orders.get(header),
                    require_finite=self.finite,
                    na_values=[normalize_na_value(value) for value in na_values],
                    detect_missing=missing.detect_missing,
                    dtype=table.dtypes.get(header),
                )
            )
        return column_options

    def _resolve_user_kinds(self, headers: list[str]) -> dict[str, ColumnKind]:
        """Return the kinds that the options `categorical` and `numeric` require, by header."""
        categorical_headers = _find_listed_headers(self.categorical, headers)
        numeric_headers = _find_listed_headers(self.numeric, headers)
        conflicts = [header for header in categorical_headers if header in numeric_headers]
        if conflicts:
            raise TableError(
                Message(
                    "column {columns:list} is listed as both categorical and numeric. Choose one.",
                    columns=conflicts,
                )
            )
        kinds = dict.fromkeys(categorical_headers, ColumnKind.TEXT)
        kinds.update(dict.fromkeys(numeric_headers, ColumnKind.NUMBER))
        return kinds

    def _match_training_columns(self, headers: list[str]) -> dict[str, Column]:
        """Return the columns of `like`, except an index, by their header in this file."""
        columns = [column for column in self.like or () if column.kind != ColumnKind.INDEX]
        matched_headers = find_columns([column.name for column in columns], headers)
        return dict(zip(matched_headers, columns, strict=True))

    def _get_declared_kinds(
        self, table: RawTable, training_columns: dict[str, Column]
    ) -> dict[str, ColumnKind]:
        """Return the kinds that the file and the training columns determine, by header."""
        kinds = {
            header: _DECLARED_KINDS[dtype.base_type()]
            for header, dtype in table.dtypes.items()
            if dtype.base_type() in _DECLARED_KINDS
        }
        if self.like is None:
            kinds |= dict.fromkeys(table.index_columns, ColumnKind.INDEX)
        for header, column in training_columns.items():
            if column.kind != ColumnKind.EMPTY:
                kinds[header] = ColumnKind(column.kind)
        return kinds


def _check_column_choice(name: str, option: str | Mapping[str, str] | None, choices: Sequence[str]) -> None:
    """Check an option that is one of two `choices`, or a mapping from column names to them."""
    values = option.values() if isinstance(option, Mapping) else [option]
    for value in values:
        if value is not None and value not in choices:
            raise TableError(
                Message(
                    "{option} must be {choices[0]!r} or {choices[1]!r}, not {value!r}.",
                    option=Parameter(name),
                    choices=choices,
                    value=value,
                )
            )


def _check_separator(separator: str) -> None:
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise TableError(
            Message("{@separator} must be one ASCII character, such as ';', not {value!r}.", value=separator)
        )


def _check_encoding(encoding: str) -> None:
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise TableError(
            Message("{@encoding} must be a name such as 'cp1252', not {value!r}.", value=encoding)
        ) from None


def _find_headers(names: Collection[str], headers: list[str]) -> list[str]:
    """Return the header that matches each of `names`. A string is a single name."""
    return find_columns([names] if isinstance(names, str) else names, headers)


def _find_listed_headers(names: Collection[str], headers: list[str]) -> list[str]:
    """Like `_find_headers`, but each item of a collection may be a comma-separated list of names."""
    if not isinstance(names, str):
        names = split_column_names(names, headers)
    return _find_headers(names, headers)


def _key_by_header[Value](values: Mapping[str, Value], headers: list[str]) -> dict[str, Value]:
    """Replace each key of `values` by the header that it matches."""
    return dict(zip(find_columns(list(values), headers), values.values(), strict=True))


def _broadcast_option[Value: str](
    option: Value | Mapping[str, Value] | None, headers: list[str]
) -> dict[str, Value]:
    """Return the value of `option` by header. A single value applies to all columns."""
    if option is None:
        return {}
    if isinstance(option, Mapping):
        return _key_by_header(option, headers)
    return dict.fromkeys(headers, option)
