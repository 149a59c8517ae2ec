"""Resolution of a column's decimal separator and of its order of day and month.

An unambiguous cell determines the convention of its column. Otherwise the user's option does, and after that
the training column and the file's other columns. A convention that is still ambiguous is an error.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from vizinho.files.column import Column
from vizinho.files.column_profile import CellSummary, ColumnProfile, DateFormat, DateValidity, merge_summaries
from vizinho.files.errors import TableError
from vizinho.files.notes import ColumnNote
from vizinho.files.options import ColumnOptions
from vizinho.i18n.messages import Message
from vizinho.parsing.dates import DATE_ORDERS, DateOrder
from vizinho.parsing.numbers import THOUSANDS_SEPARATORS, DecimalSeparator, NumberStyle

#: The style of a number in which the separator can only be the decimal one, such as 3.75.
_UNAMBIGUOUS_STYLES: dict[DecimalSeparator, NumberStyle] = {".": NumberStyle.POINT, ",": NumberStyle.COMMA}
#: The style of a number in which the separator may be the decimal or the thousands one, such as 3.750.
AMBIGUOUS_STYLES: dict[DecimalSeparator, NumberStyle] = {
    ".": NumberStyle.AMBIGUOUS_POINT,
    ",": NumberStyle.AMBIGUOUS_COMMA,
}
#: The ratio between the two interpretations of a number in an ambiguous style.
THOUSANDS_FACTOR = 1000

#: The tolerated ratio between a value and the training range. Two interpretations of a number differ by a
#: factor of 100 or 1000, so this factor usually accepts only one of them.
_MAX_PLAUSIBLE_RATIO = 5
_MIN_THREE_DIGIT_INTEGER = 100


@dataclass(frozen=True)
class FileConventions:
    """The conventions that the columns of a file indicate.

    Attributes
    ----------
    decimal_separators : frozenset of str
        The decimal separators of unambiguous cells.
    likely_decimal_separators : frozenset of str
        The decimal separators that the columns' digit grouping suggests.
    date_orders : frozenset of str
        The date orders of unambiguous cells.
    field_separator : str or None
        The field separator of a delimited text file.
    numeric_na_markers : frozenset of str
        The missing-value markers among numbers and dates.
    """

    decimal_separators: frozenset[DecimalSeparator]
    likely_decimal_separators: frozenset[DecimalSeparator]
    date_orders: frozenset[DateOrder]
    field_separator: str | None
    numeric_na_markers: frozenset[str]

    @classmethod
    def from_profiles(cls, profiles: Iterable[ColumnProfile], field_separator: str | None) -> Self:
        """Collect the conventions of a file. Only columns that are mostly numbers or dates show their notation."""
        decimal_separators: set[DecimalSeparator] = set()
        likely_decimal_separators: set[DecimalSeparator] = set()
        date_orders: set[DateOrder] = set()
        numeric_na_markers: set[str] = set()
        for profile in profiles:
            # An isolated "1.5" in a text column is no evidence about the file.
            if 2 * profile.text_count >= profile.value_count:
                continue
            numeric_na_markers |= profile.na_markers
            decimal_separators.update(_summarize_by_separator(profile, _UNAMBIGUOUS_STYLES))
            date_orders.update(_summarize_unambiguous_dates(profile))
            likely_separator = _infer_separator_from_grouping(profile)
            if likely_separator is not None:
                likely_decimal_separators.add(likely_separator)
        return cls(
            frozenset(decimal_separators),
            frozenset(likely_decimal_separators),
            frozenset(date_orders),
            field_separator,
            frozenset(numeric_na_markers),
        )


def resolve_decimal_separator(
    options: ColumnOptions, profile: ColumnProfile, conventions: FileConventions, notes: list[str]
) -> DecimalSeparator | None:
    """Return a column's decimal separator, or None if no cell has a separator. May append to `notes`."""
    unambiguous_numbers = _summarize_by_separator(profile, _UNAMBIGUOUS_STYLES)
    if len(unambiguous_numbers) > 1:
        raise TableError(
            Message(
                "column {column:repr} has numbers with both decimal separators: {point_cell} and {comma_cell}. "
                "Write them one way, or list the column in {@categorical}.",
                column=options.header,
                point_cell=unambiguous_numbers["."].first_cell,
                comma_cell=unambiguous_numbers[","].first_cell,
            )
        )
    if unambiguous_numbers:
        return next(iter(unambiguous_numbers))

    ambiguous_numbers = _summarize_by_separator(profile, AMBIGUOUS_STYLES)
    if not ambiguous_numbers:
        return None
    if options.decimal is not None:
        return options.decimal
    if options.training_column is not None:
        separator = _infer_separator_from_training(ambiguous_numbers, options.training_column)
        if separator is not None:
            return separator
    candidates = _collect_separator_candidates(profile, conventions)
    if len(candidates) == 1:
        return next(iter(candidates))

    separator, summary = next(iter(ambiguous_numbers.items()))
    ambiguity = Message(
        "column {column:repr} has {cell}, where {separator!r} may mark decimals or thousands",
        column=options.header,
        cell=summary.first_cell,
        separator=separator,
    )
    if not candidates and conventions.field_separator == ",":
        message = Message(
            "{ambiguity}. Commas separate the cells, so '.' was taken for decimals; if not, set {@decimal}.",
            ambiguity=ambiguity,
        )
        notes.append(ColumnNote(message, options.header))
        return "."
    raise TableError(
        Message(
            "{ambiguity}. Set {@decimal} to {separator!r} for decimals, or to {other_separator!r} for thousands.",
            ambiguity=ambiguity,
            separator=separator,
            other_separator=THOUSANDS_SEPARATORS[separator],
        )
    )


def resolve_date_order(
    options: ColumnOptions, profile: ColumnProfile, conventions: FileConventions, notes: list[str]
) -> DateOrder | None:
    """Return a column's order of day and month, or None if no cell depends on it. May append to `notes`."""
    unambiguous_dates = _summarize_unambiguous_dates(profile)
    if len(unambiguous_dates) > 1:
        raise TableError(
            Message(
                "column {column:repr} has dates with the day first, as in {day_first_cell}, and with the month "
                "first, as in {month_first_cell}. Write them one way.",
                column=options.header,
                day_first_cell=unambiguous_dates["dmy"].first_cell,
                month_first_cell=unambiguous_dates["mdy"].first_cell,
            )
        )
    if unambiguous_dates:
        return next(iter(unambiguous_dates))

    if DateFormat(DateValidity.AMBIGUOUS, "dmy") not in profile.dates:
        return None
    if options.date_order is not None:
        return options.date_order
    if len(conventions.date_orders) == 1:
        return next(iter(conventions.date_orders))

    ambiguous_dates = {
        order: profile.dates[DateFormat(DateValidity.AMBIGUOUS, order)] for order in DATE_ORDERS
    }
    ambiguity = Message(
        "column {column:repr} has {cell}, where the day or the month may come first",
        column=options.header,
        cell=ambiguous_dates["dmy"].first_cell,
    )
    training_column = options.training_column
    if training_column is not None:
        order = _infer_order_from_training(ambiguous_dates, training_column)
        if order is not None:
            return order
        if training_column.date_order is not None:
            message = Message(
                "{ambiguity}. It was read as {order!r}, as in training; if not, set {@date_order}.",
                ambiguity=ambiguity,
                order=training_column.date_order,
            )
            notes.append(ColumnNote(message, options.header))
            return training_column.date_order
    raise TableError(Message("{ambiguity}. Set {@date_order} to 'dmy' or 'mdy'.", ambiguity=ambiguity))


def has_training_magnitude(summary: CellSummary, scale: float, training_column: Column) -> bool:
    """Return whether the values of `summary`, multiplied by `scale`, have the magnitude of the training values."""
    if training_column.low is None or training_column.high is None:
        return True
    min_magnitude = max(training_column.low, -training_column.high, 0)
    max_magnitude = max(abs(training_column.low), abs(training_column.high))
    return all(
        min_magnitude / _MAX_PLAUSIBLE_RATIO <= abs(value * scale) <= max_magnitude * _MAX_PLAUSIBLE_RATIO
        for value in (summary.min_value, summary.max_value)
    )


def _summarize_style(profile: ColumnProfile, style: NumberStyle) -> CellSummary | None:
    """Return the summary of all numbers in `style`, or None if there are none."""
    summaries = [
        summary for number_format, summary in profile.numbers.items() if number_format.style == style
    ]
    return merge_summaries(summaries) if summaries else None


def _summarize_by_separator(
    profile: ColumnProfile, styles: Mapping[DecimalSeparator, NumberStyle]
) -> dict[DecimalSeparator, CellSummary]:
    """Return the summary of each of `styles` that occurs in `profile`, by separator."""
    summaries = {separator: _summarize_style(profile, style) for separator, style in styles.items()}
    return {separator: summary for separator, summary in summaries.items() if summary is not None}


def _summarize_unambiguous_dates(profile: ColumnProfile) -> dict[DateOrder, CellSummary]:
    """Return the summary of the dates that are valid under only one order, by that order."""
    return {
        date_format.order: summary
        for date_format, summary in profile.dates.items()
        if date_format.validity in (DateValidity.DAY_FIRST_ONLY, DateValidity.MONTH_FIRST_ONLY)
    }


def _collect_separator_candidates(
    profile: ColumnProfile, conventions: FileConventions
) -> frozenset[DecimalSeparator]:
    """Return the decimal separators that the column's digit grouping and the file's other columns suggest."""
    separator = _infer_separator_from_grouping(profile)
    if separator is not None:
        return conventions.decimal_separators | {separator}
    if conventions.decimal_separators:
        return conventions.decimal_separators
    return conventions.likely_decimal_separators


def _infer_separator_from_grouping(profile: ColumnProfile) -> DecimalSeparator | None:
    """Return the decimal separator that a column such as 820 and 8,000 implies.

    820 shows that the column does not pad numbers with decimal zeros. So 8,000 is not 8, the comma separates
    thousands, and the decimal separator is the point.
    """
    ambiguous_numbers = _summarize_by_separator(profile, AMBIGUOUS_STYLES)
    integers = _summarize_style(profile, NumberStyle.INTEGER)
    if len(ambiguous_numbers) != 1 or integers is None or integers.max_magnitude < _MIN_THREE_DIGIT_INTEGER:
        return None
    separator, summary = next(iter(ambiguous_numbers.items()))
    return THOUSANDS_SEPARATORS[separator] if summary.has_trailing_zero else None


def _infer_separator_from_training(
    ambiguous_numbers: Mapping[DecimalSeparator, CellSummary], training_column: Column
) -> DecimalSeparator | None:
    """Return the decimal separator if exactly one makes `ambiguous_numbers` resemble the training values."""

    def is_plausible(decimal: DecimalSeparator) -> bool:
        return all(
            has_training_magnitude(summary, 1 if separator == decimal else THOUSANDS_FACTOR, training_column)
            for separator, summary in ambiguous_numbers.items()
        )

    def gives_integers(decimal: DecimalSeparator) -> bool:
        return decimal not in ambiguous_numbers or ambiguous_numbers[decimal].is_integer

    candidates = [decimal for decimal in AMBIGUOUS_STYLES if is_plausible(decimal)]
    if len(candidates) > 1 and training_column.whole:
        candidates = [decimal for decimal in candidates if gives_integers(decimal)]
    return candidates[0] if len(candidates) == 1 else None


def _infer_order_from_training(
    ambiguous_dates: Mapping[DateOrder, CellSummary], training_column: Column
) -> DateOrder | None:
    """Return the date order if exactly one puts `ambiguous_dates` in or soon after the training period."""
    if training_column.low is None or training_column.high is None:
        return None
    # New rows are often later than the training rows, so the period is extended by its own length.
    start = training_column.low
    end = 2 * training_column.high - training_column.low
    candidates = [
        order
        for order, summary in ambiguous_dates.items()
        if start <= summary.min_value and summary.max_value <= end
    ]
    return candidates[0] if len(candidates) == 1 else None
