"""Dates that a spreadsheet saved as serial numbers: 45292.5 is noon on 1 January 2024.

Such numbers are converted only in a column that is known to hold dates. In a numeric column they may as well be
prices, so they are kept, and reported if they resemble dates.
"""

import re
from dataclasses import replace
from datetime import datetime, timedelta

import polars as pl

from vizinho.files.column_profile import ColumnProfile, DateFormat, DateValidity, add_summary, merge_summaries
from vizinho.files.conventions import AMBIGUOUS_STYLES
from vizinho.files.notes import ColumnNote
from vizinho.files.options import ColumnOptions
from vizinho.i18n.formatting import normalize_name
from vizinho.i18n.messages import Message
from vizinho.parsing.dates import SECONDS_PER_DAY
from vizinho.parsing.numbers import parse_numbers

#: The date of serial number 0. It is valid only from `_MIN_SERIAL` on, because Excel treats 1900 as a leap year.
_SERIAL_EPOCH = datetime(1899, 12, 30)
#: The serial number of 1 January 1970.
_UNIX_EPOCH_SERIAL = 25_569
#: The serial number of 1 March 1900.
_MIN_SERIAL = 61
#: The years 1927 to 2173. A column's maximum must be in this range: a number with fewer digits may be a year, and
#: one with more may be YYYYMM.
_FIVE_DIGIT_SERIALS = range(10_000, 100_000)
#: The years 1990 to 2035. A numeric column is reported regardless of its name if it has at least
#: `_MIN_RECENT_SERIAL_COUNT` numbers and all are in this range, which is rare for other quantities.
_RECENT_SERIALS = range(32_874, 49_675)
_MIN_RECENT_SERIAL_COUNT = 10
#: In a column that also has formatted dates, a number that is more than 50 years outside their range is a
#: missing-value code, such as 99999, and not a serial number.
_MAX_DISTANCE_SECONDS = 50 * 365 * SECONDS_PER_DAY
#: English and Portuguese words that suggest dates. It is searched in the output of `normalize_name`.
_DATE_COLUMN_NAME_PATTERN = re.compile(
    r"\b(dates?|data|dt|datetime|timestamp|birth(day|date)?|born|dob|nascimento)\b"
)


def resolve_serial_dates(header: str, profile: ColumnProfile, notes: list[str]) -> ColumnProfile | None:
    """Return a copy of a date column's `profile` in which the numbers are converted to dates, and append a note.

    Return None if the column has no numbers, or if one of them is not a plausible serial number.
    """
    if not _has_only_serials(profile):
        return None
    summary = merge_summaries(profile.numbers.values())
    if profile.dates:
        date_summary = merge_summaries(profile.dates.values())
        seconds_after = _convert_to_unix_seconds(summary.max_value) - date_summary.max_value
        seconds_before = date_summary.min_value - _convert_to_unix_seconds(summary.min_value)
        if max(seconds_after, seconds_before) > _MAX_DISTANCE_SECONDS:
            return None
    dates = dict(profile.dates)
    add_summary(
        dates,
        DateFormat(DateValidity.ORDER_INDEPENDENT, "dmy"),
        replace(
            summary,
            min_value=_convert_to_unix_seconds(summary.min_value),
            max_value=_convert_to_unix_seconds(summary.max_value),
        ),
    )
    message = Message(
        "column {column:repr} holds dates, so numbers such as {cell} were read as a spreadsheet's serial numbers, "
        "from {first_date} to {last_date}. If that is wrong, save them as dates.",
        column=header,
        cell=summary.first_cell,
        first_date=_format_as_iso_date(summary.min_value),
        last_date=_format_as_iso_date(summary.max_value),
    )
    notes.append(ColumnNote(message, header))
    return replace(profile, numbers={}, dates=dates)


def parse_serial_dates(text: pl.Expr) -> pl.Expr:
    """Return serial numbers as timestamps, and null for other text.

    Times are rounded to seconds, because a text file has only five decimals of a day.
    """
    days = pl.coalesce(parse_numbers(text, "."), parse_numbers(text, ","))
    seconds = ((days - _UNIX_EPOCH_SERIAL) * SECONDS_PER_DAY).round().cast(pl.Int64)
    return pl.from_epoch(seconds, "s").cast(pl.Datetime("us"))


def to_serial_numbers(dates: pl.Series) -> pl.Series:
    """Return a Date or Datetime series as Float64 serial numbers."""
    return dates.dt.epoch("s") / SECONDS_PER_DAY + _UNIX_EPOCH_SERIAL


def report_possible_serial_dates(options: ColumnOptions, profile: ColumnProfile, notes: list[str]) -> None:
    """Add a note if a numeric column may hold serial dates.

    Its numbers must be plausible serial numbers. In addition, its name must suggest dates, or its numbers must be
    many and all in `_RECENT_SERIALS`.
    """
    if options.kind is not None or not _has_only_serials(profile):
        return
    summary = merge_summaries(profile.numbers.values())
    is_recent = int(summary.min_value) in _RECENT_SERIALS and int(summary.max_value) in _RECENT_SERIALS
    has_date_name = _DATE_COLUMN_NAME_PATTERN.search(normalize_name(options.header)) is not None
    if has_date_name or (is_recent and profile.number_count >= _MIN_RECENT_SERIAL_COUNT):
        message = Message(
            "column {column:repr} was read as numbers, but they may be dates from {first_date} to {last_date} that a "
            "spreadsheet saved as serial numbers. If so, give {@date_order=}; if not, list it in {@numeric}.",
            column=options.header,
            first_date=_format_as_iso_date(summary.min_value),
            last_date=_format_as_iso_date(summary.max_value),
            date_order={options.header: "dmy"},
        )
        notes.append(ColumnNote(message, options.header))


def _has_only_serials(profile: ColumnProfile) -> bool:
    """Return whether the column has numbers, all in the serial range and without a unit, bound or ambiguity."""
    if not profile.numbers or profile.infinite_cell is not None:
        return False
    if any(
        number_format.unit or number_format.is_bound or number_format.style in AMBIGUOUS_STYLES.values()
        for number_format in profile.numbers
    ):
        return False
    summary = merge_summaries(profile.numbers.values())
    return summary.min_value >= _MIN_SERIAL and int(summary.max_value) in _FIVE_DIGIT_SERIALS


def _convert_to_unix_seconds(serial: float) -> float:
    return float(round((serial - _UNIX_EPOCH_SERIAL) * SECONDS_PER_DAY))


def _format_as_iso_date(serial: float) -> str:
    return (_SERIAL_EPOCH + timedelta(days=serial)).date().isoformat()
