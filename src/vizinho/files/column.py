"""The description of how one column of a file was read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import MAXYEAR, MINYEAR
from enum import StrEnum
from typing import Any, Self

from vizinho.i18n.formatting import format_count
from vizinho.i18n.language import gettext, gettext_noop
from vizinho.i18n.messages import Message
from vizinho.parsing.dates import DATE_ORDERS, DateOrder
from vizinho.parsing.numbers import THOUSANDS_SEPARATORS, DecimalSeparator

#: The value of `Column.power` for percentages: 12% is read as 12 * 10**-2.
PERCENT_POWER = -2


class ColumnKind(StrEnum):
    """The type of a column's values.

    The members are strings, and compare equal to the values that are stored in JSON and in model files.

    Attributes
    ----------
    NUMBER
        Integers or floating-point numbers.
    DATE
        Dates without a time of day.
    DATETIME
        Dates with a time of day.
    BOOLEAN
        True or false.
    TEXT
        Categories or free text.
    EMPTY
        Only missing values.
    INDEX
        Row labels, which are not part of the table's values.
    """

    NUMBER = gettext_noop("number")
    DATE = gettext_noop("date")
    DATETIME = gettext_noop("datetime")
    BOOLEAN = gettext_noop("boolean")
    TEXT = gettext_noop("text")
    EMPTY = gettext_noop("empty")
    INDEX = gettext_noop("index")


@dataclass(frozen=True)
class Column:
    """How one column of a file was read.

    Pass the columns of a training file as `like` to `read_file` or `stream_file` to read another file with
    the same names, types and categories. The attribute names are also the keys of `to_json`, which saved
    models store.

    Attributes
    ----------
    name : str
        The column's name in `Table.values`.
    kind : ColumnKind
        The type of the values.
    header : str or None
        The column's name in the file, if it differs from `name`.
    low, high : float or None
        The minimum and maximum finite value. Dates are in seconds since 1970-01-01. An integer that a float
        cannot represent is an `int`.
    whole : bool
        Whether all numbers are integers.
    decimal : {".", ","} or None
        The decimal separator. None if no cell has a decimal or thousands separator.
    unit : str or None
        The currency or unit beside the numbers, such as "R$" or "%".
    suffixes : list of str
        The texts that were removed from the end of numbers: spellings of an uncommon `unit`, and flags such as "*".
    power : {0, -2}
        The power of ten that the numbers in the file were multiplied by: -2 for percentages.
    date_order : {"dmy", "mdy"} or None
        The order of day and month. None if no cell depends on it.
    first_year : int or None
        The first year of the century in which two-digit years were read. None if there are none.
    has_serial_dates : bool
        Whether the numbers in a column of dates were read as a spreadsheet's serial numbers.
    levels : list of str or None
        The sorted categories of a text column. None if there are too many to record.
    order : list of str or None
        The categories in increasing order, if the file declares them to be ordered.
    verbatim : bool
        Whether each text is a value as it stands, and is neither normalized nor a standard missing-value marker.
    spellings : dict of str to str
        The category of each cell text that is not identical to its category.
    gaps : list of str
        The standard missing-value markers, such as "NA", that occur in the column.
    words : list of str
        The first few texts in a numeric or date column that could not be parsed, and became missing values.
    unseen : list of str
        The categories that the training column lacks.
    codes : list of float or str
        Additional values that represent a missing value, such as -999.
    place : list of int or None
        The column's index, the column count and the target's index in the training table. They identify the
        column in a file that has no header.
    cyclic : bool
        Whether the column is a time axis or is compared by its phase in a cycle, so that no value is out of range.

    Examples
    --------
    >>> import io
    >>> from vizinho.files.reading import read_file
    >>> table = read_file(io.StringIO("rent;city\\nR$ 1.200,50;Recife\\nR$ 900,00;Natal\\n"))
    >>> rent = table.columns[0]
    >>> rent.describe()
    'numbers in R$, decimal comma'
    >>> rent.low, rent.high
    (900.0, 1200.5)
    """

    name: str
    kind: ColumnKind
    header: str | None = None
    low: float | None = None
    high: float | None = None
    whole: bool = False
    decimal: DecimalSeparator | None = None
    unit: str | None = None
    power: int = 0
    date_order: DateOrder | None = None
    levels: list[str] | None = None
    spellings: dict[str, str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    codes: list[float | str] = field(default_factory=list)
    place: list[int] | None = None
    cyclic: bool = False
    suffixes: list[str] = field(default_factory=list)
    first_year: int | None = None
    order: list[str] | None = None
    verbatim: bool = False
    has_serial_dates: bool = False

    @property
    def name_in_file(self) -> str:
        """The column's name in the file and in `Table.cells`."""
        return self.header or self.name

    def to_json(self) -> dict[str, Any]:
        """Convert the column to a JSON-serializable dictionary.

        Returns
        -------
        record : dict
            `name`, `kind`, and each other attribute that differs from its default.
        """
        defaults = vars(Column(self.name, self.kind))
        non_defaults = {key: value for key, value in vars(self).items() if value != defaults[key]}
        return {"name": self.name, "kind": str(self.kind)} | non_defaults

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Create a column from the output of `to_json`.

        Parameters
        ----------
        record : mapping
            The column's attributes by name.

        Returns
        -------
        column : Column
            The column that `record` describes.

        Raises
        ------
        ValueError
            If `record` lacks `name` or `kind`, or has an unknown key or an invalid value.
        """
        if not isinstance(record, Mapping) or not {"name", "kind"} <= set(record):
            raise ValueError(Message("a column's record needs a name and a kind"))
        for key, value in record.items():
            if not _is_valid_field(key, value):
                raise ValueError(Message("a column's record has an invalid {key!r}", key=key))
        fields = dict(record)
        fields["kind"] = ColumnKind(record["kind"])
        return cls(**fields)

    def describe(self) -> str:
        """Summarize how the column was read.

        Returns
        -------
        description : str
            One line in the current language, such as "numbers in R$, decimal comma; missing values written '-'".
        """
        clauses = [self._describe_values()]
        na_markers = self.gaps + self.words
        if na_markers:
            clauses.append(Message("missing values written {markers:list}", markers=na_markers))
        # Variants that differ from their category only in whitespace are not worth reporting.
        variants = [cell for cell, category in self.spellings.items() if cell.split() != category.split()]
        if variants and self.kind == ColumnKind.TEXT:
            clauses.append(Message("other spellings {variants:list}", variants=variants))
        return "; ".join(clauses)

    def _describe_values(self) -> str:
        match self.kind:
            case ColumnKind.NUMBER:
                return self._describe_numbers()
            case ColumnKind.DATE | ColumnKind.DATETIME:
                return self._describe_dates()
            case ColumnKind.TEXT if self.levels:
                return Message(
                    "text, {category_count}: {categories:list}",
                    category_count=format_count(len(self.levels), "level", "levels"),
                    categories=self.levels,
                )
            case ColumnKind.BOOLEAN:
                return Message("true or false")
            case ColumnKind.INDEX:
                return Message("row numbers, left out")
        return gettext(str(self.kind))

    def _describe_numbers(self) -> str:
        number_type = Message("whole numbers") if self.whole else Message("numbers")
        if self.unit:
            number_type = Message("{number_type} in {unit}", number_type=number_type, unit=self.unit)
        clauses = [number_type]
        if self.decimal and not self.whole:
            clauses.append(Message("decimal point") if self.decimal == "." else Message("decimal comma"))
        if self.power:
            clauses.append(Message("divided by 100"))
        return ", ".join(clauses)

    def _describe_dates(self) -> str:
        clauses = [Message("dates") if self.kind == ColumnKind.DATE else Message("dates with times")]
        if self.date_order:
            clauses.append(Message("day first") if self.date_order == "dmy" else Message("month first"))
        if self.has_serial_dates:
            clauses.append(Message("from serial numbers"))
        if self.first_year is not None:
            clauses.append(Message("two-digit years from {first_year!s} on", first_year=self.first_year))
        return ", ".join(clauses)


def _is_valid_field(key: str, value: object) -> bool:
    """Return whether `Column.to_json` can produce `value` for `key`."""
    match key, value:
        case "name" | "header" | "unit", str():
            return True
        case "low" | "high", float() | int():
            return True
        case "whole" | "cyclic" | "verbatim" | "has_serial_dates", bool():
            return True
        case "kind", str():
            return value in ColumnKind
        case "decimal", str():
            return value in THOUSANDS_SEPARATORS
        case "date_order", str():
            return value in DATE_ORDERS
        case "first_year", int():
            return MINYEAR <= value <= MAXYEAR
        case "power", int():
            return value in (PERCENT_POWER, 0)
        case "levels" | "gaps" | "words" | "unseen" | "suffixes" | "order", list(texts):
            return all(isinstance(text, str) for text in texts)
        case "codes", list(na_values):
            return all(isinstance(na_value, float | str) for na_value in na_values)
        case "place", [int(column_index), int(column_count), int(target_index)]:
            return 0 <= column_index < column_count and 0 <= target_index < column_count
        case "spellings", dict(spellings):
            return all(isinstance(text, str) for text in (*spellings, *spellings.values()))
    return False
