"""Statistics of one column's cells.

Type inference reads only these profiles. They do not depend on how the rows are divided into batches.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import reduce
from operator import add
from typing import NamedTuple

import polars as pl

from vizinho.files.raw_table import Cell
from vizinho.parsing.dates import DateOrder
from vizinho.parsing.literals import MAX_EXACT_INTEGER
from vizinho.parsing.numbers import NumberStyle

#: Limits that keep the size of a profile independent of the number of rows.
MAX_TEXT_EXAMPLES = 20
MAX_SUFFIXES = 20


@dataclass(frozen=True)
class CellSummary:
    """Statistics of the cells of one column that have the same format.

    Attributes
    ----------
    cell_count : int
        The number of cells.
    first_cell : Cell
        The earliest cell, for use in messages.
    min_value, max_value : float
        The range of the finite values: inf and -inf if there are none. Dates are in seconds since 1970.
    is_integer : bool
        Whether all finite values are integers, or dates without a time of day.
    has_trailing_zero : bool
        Whether the last digit of any cell is 0.
    """

    cell_count: int
    first_cell: Cell
    min_value: float
    max_value: float
    is_integer: bool
    has_trailing_zero: bool = False

    def __add__(self, other: "CellSummary") -> "CellSummary":
        return CellSummary(
            self.cell_count + other.cell_count,
            min(self.first_cell, other.first_cell),
            min(self.min_value, other.min_value),
            max(self.max_value, other.max_value),
            self.is_integer and other.is_integer,
            self.has_trailing_zero or other.has_trailing_zero,
        )

    @property
    def max_magnitude(self) -> float:
        """The largest absolute finite value."""
        return max(-self.min_value, self.max_value)


def merge_summaries(summaries: Iterable[CellSummary]) -> CellSummary:
    """Combine one or more summaries."""
    return reduce(add, summaries)


class NumberFormat(NamedTuple):
    """The notation of a number."""

    style: NumberStyle
    """In the two ambiguous styles, the values are summarized with the separator read as a decimal one."""
    unit: str = ""
    is_bound: bool = False
    """Whether the number is an open-ended bound, such as 3+ or <5."""
    is_literal: bool = True
    """Whether the number is a float literal, without a unit, a thousands separator or a decimal comma."""


class DateValidity(StrEnum):
    """The orders of day and month under which a cell is a valid date."""

    ORDER_INDEPENDENT = "order_independent"
    """Both orders give the same date."""
    AMBIGUOUS = "ambiguous"
    """Both orders give a date, and the dates differ."""
    DAY_FIRST_ONLY = "day_first_only"
    MONTH_FIRST_ONLY = "month_first_only"


class DateFormat(NamedTuple):
    """The validity of some dates, and the order under which they are summarized."""

    validity: DateValidity
    order: DateOrder
    short_year: int | None = None
    """The year, if it has two digits. It is summarized in the century that starts with `DEFAULT_FIRST_YEAR`."""


def add_summary[Format: (NumberFormat, DateFormat)](
    summaries: dict[Format, CellSummary], cell_format: Format, summary: CellSummary
) -> None:
    """Merge `summary` into the entry `cell_format` of `summaries`."""
    if cell_format in summaries:
        summaries[cell_format] += summary
    else:
        summaries[cell_format] = summary


@dataclass
class ColumnProfile:
    """The statistics of one column.

    Attributes
    ----------
    numbers : dict of NumberFormat to CellSummary
        The cells that are numbers.
    dates : dict of DateFormat to CellSummary
        The cells that are dates.
    season_count : int
        The number of those dates that may also be seasons, such as 2001-02.
    na_markers : set of str
        The non-empty missing-value markers that occur.
    text_count : int
        The number of cells that are not a number, a date or a missing value.
    boolean_count : int
        The number of those text cells that are boolean literals.
    text_examples : dict of str to Cell
        The first occurrence of each of the first few distinct texts, except those in `suffixed_numbers`.
    suffixed_numbers : dict of str to dict of NumberFormat to CellSummary, or None
        Those text cells that are a number followed by a word or a mark, by that suffix. None if there are more
        than `MAX_SUFFIXES` suffixes.
    suffixed_examples : dict of str to Cell
        The equivalent of `text_examples` for those cells.
    removed_suffixes : list of str
        The suffixes whose cells `resolve_suffixes` has moved to `numbers`.
    long_integer_range : tuple of int, or None
        The exact minimum and maximum of the integer cells whose magnitude is at least `MAX_EXACT_INTEGER`.
    has_long_float : bool
        Whether any other number has such a magnitude, or is infinite.
    has_rounded_decimals : bool
        Whether a number of a Decimal dtype has more digits than a float keeps.
    infinite_cell : Cell or None
        A cell that holds an infinite number.
    all_native : bool
        Whether every number is native: stored as a number in the file, or parsed by a plain cast. Other numbers,
        such as "R$ 1.200,50", need the full number grammar.
    """

    numbers: dict[NumberFormat, CellSummary] = field(default_factory=dict)
    dates: dict[DateFormat, CellSummary] = field(default_factory=dict)
    season_count: int = 0
    na_markers: set[str] = field(default_factory=set)
    text_count: int = 0
    boolean_count: int = 0
    text_examples: dict[str, Cell] = field(default_factory=dict)
    suffixed_numbers: dict[str, dict[NumberFormat, CellSummary]] | None = field(default_factory=dict)
    suffixed_examples: dict[str, Cell] = field(default_factory=dict)
    removed_suffixes: list[str] = field(default_factory=list)
    long_integer_range: tuple[int, int] | None = None
    has_long_float: bool = False
    has_rounded_decimals: bool = False
    infinite_cell: Cell | None = None
    all_native: bool = True

    @property
    def number_count(self) -> int:
        return sum(summary.cell_count for summary in self.numbers.values())

    @property
    def date_count(self) -> int:
        # Ambiguous dates have two summaries, and must be counted once.
        return sum(
            summary.cell_count
            for date_format, summary in self.dates.items()
            if date_format.validity != DateValidity.AMBIGUOUS or date_format.order == "dmy"
        )

    @property
    def value_count(self) -> int:
        """The number of cells that are not missing."""
        return self.number_count + self.date_count + self.text_count

    @property
    def native_dtype(self) -> type[pl.DataType] | None:
        """The dtype that represents the column losslessly, if it has only native numbers and missing values."""
        if not self.all_native or self.number_count == 0 or self.number_count != self.value_count:
            return None
        if self.long_integer_range is not None:
            return None
        is_integer = merge_summaries(self.numbers.values()).is_integer
        return pl.Int64 if is_integer and not self.has_long_float else pl.Float64

    @property
    def exact_range(self) -> tuple[int, int] | None:
        """The range of the numbers, if all are integers and a float cannot represent some of them."""
        if self.long_integer_range is None or self.has_long_float:
            return None
        summary = merge_summaries(self.numbers.values())
        if not summary.is_integer:
            return None
        exact_float_bounds = [
            bound for bound in (summary.min_value, summary.max_value) if abs(bound) < MAX_EXACT_INTEGER
        ]
        bounds = [*self.long_integer_range, *map(int, exact_float_bounds)]
        return min(bounds), max(bounds)
