"""Resolution of the century of a column's two-digit years."""

from dataclasses import replace
from datetime import MAXYEAR, MINYEAR

from vizinho.files.column import Column
from vizinho.files.column_profile import CellSummary, ColumnProfile, DateFormat, add_summary
from vizinho.files.notes import ColumnNote
from vizinho.files.options import ColumnOptions
from vizinho.i18n.messages import Message
from vizinho.parsing.dates import (
    DEFAULT_FIRST_YEAR,
    SECONDS_PER_DAY,
    YEARS_PER_CENTURY,
    expand_short_year,
    infer_first_year,
)

#: This is exact for a multiple of four years between 1901 and 2099.
_SECONDS_PER_YEAR = 365.25 * SECONDS_PER_DAY
_EPOCH_YEAR = 1970
#: If a column's largest two-digit year is from 30 to this value, it may be in the future (a due date in 2035) or in
#: the past (a birth in 1935).
_MAX_AMBIGUOUS_SHORT_YEAR = 49


def resolve_century(
    options: ColumnOptions, profile: ColumnProfile, notes: list[str]
) -> tuple[ColumnProfile, int | None]:
    """Return `profile` with its two-digit years expanded, and the first year of their century if there are any."""
    short_years = {
        date_format.short_year for date_format in profile.dates if date_format.short_year is not None
    }
    if not short_years:
        return profile, None
    first_year = _infer_first_year_from_training(options.training_column)
    if first_year is None:
        first_year = infer_first_year(short_years)
        _report_ambiguous_century(options.header, short_years, first_year, notes)

    dates: dict[DateFormat, CellSummary] = {}
    for date_format, summary in profile.dates.items():
        short_year = date_format.short_year
        if short_year is not None:
            # The profile was computed in the default century.
            profiled_year = expand_short_year(short_year, DEFAULT_FIRST_YEAR)
            resolved_year = expand_short_year(short_year, first_year)
            shift = (resolved_year - profiled_year) * _SECONDS_PER_YEAR
            summary = replace(
                summary, min_value=summary.min_value + shift, max_value=summary.max_value + shift
            )
        add_summary(dates, date_format._replace(short_year=None), summary)
    return replace(profile, dates=dates), first_year


def _infer_first_year_from_training(training_column: Column | None) -> int | None:
    """Return the first year of the 100-year window that is centered on the training dates.

    If they span a century or more, use the training column's own window, or else the one that ends with its
    latest date. Return None if the training column has no usable range.
    """
    if training_column is None or training_column.low is None or training_column.high is None:
        return None
    earliest_year = _EPOCH_YEAR + int(training_column.low // _SECONDS_PER_YEAR)
    latest_year = _EPOCH_YEAR + int(training_column.high // _SECONDS_PER_YEAR)
    if earliest_year <= MINYEAR or latest_year >= MAXYEAR - YEARS_PER_CENTURY:
        # Dates such as 9999-12-31 stand for the end of an open period.
        return None
    if latest_year - earliest_year >= YEARS_PER_CENTURY - 1:
        return training_column.first_year or latest_year - YEARS_PER_CENTURY + 1
    return (earliest_year + latest_year + 1 - YEARS_PER_CENTURY + 1) // 2


def _report_ambiguous_century(header: str, short_years: set[int], first_year: int, notes: list[str]) -> None:
    """Add a note if the column is as plausible a century earlier or later."""
    if not DEFAULT_FIRST_YEAR % YEARS_PER_CENTURY <= max(short_years) <= _MAX_AMBIGUOUS_SHORT_YEAR:
        return
    years = [expand_short_year(short_year, first_year) for short_year in short_years]
    message = Message(
        "column {column:repr} has two-digit years, which were read as {earliest_year!s} to {latest_year!s}. If "
        "that is wrong, write them with four digits.",
        column=header,
        earliest_year=min(years),
        latest_year=max(years),
    )
    notes.append(ColumnNote(message, header))
