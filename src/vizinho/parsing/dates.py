"""Parse dates from text.

The patterns here are the one grammar of dates. `parse_dates` applies all of them to a column of a file, where
some dates are ambiguous until the whole column is known. An estimator must read each query value on its own, so
`parse_date` applies those that need no context to one text.

polars is imported inside the functions, because predictions on arrays import this module.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Collection, Iterable
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

from vizinho.parsing.literals import NUMERIC_NA_VALUES

if TYPE_CHECKING:
    import polars as pl

DateOrder = Literal["dmy", "mdy"]
DATE_ORDERS: tuple[DateOrder, DateOrder] = ("dmy", "mdy")
SECONDS_PER_DAY = 86_400

_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
)
_MONTH_NUMBERS = {
    spelling: str(month)
    for names in _MONTH_NAMES
    for month, name in enumerate(names.split(), start=1)
    for spelling in (name, name[:3])
} | {"sept": "9", "marco": "3"}

YEARS_PER_CENTURY = 100
#: As in a spreadsheet, two-digit years run from 1930 to 2029, unless their column shows otherwise.
DEFAULT_FIRST_YEAR = 1930
#: The limits of `infer_first_year`. They keep two-digit years from 1900 to 2049, which is the upper limit in RFC 5280.
_MAX_FIRST_YEAR = 1950
_MIN_FIRST_YEAR = 1900
#: `infer_first_year` moves the start of the century into a gap between a column's years only if the gap exceeds
#: `_MIN_YEAR_GAP` years, and `_MIN_YEAR_GAP_RATIO` times the gap that contains `DEFAULT_FIRST_YEAR`.
_MIN_YEAR_GAP = 10
_MIN_YEAR_GAP_RATIO = 3

_DAY_OR_MONTH = "[0-9]{1,2}"
_MONTH_NAME = f"(?:{'|'.join(_MONTH_NUMBERS)})"
_YEAR = "(?P<year>[12][0-9]{3})"
_SHORT_YEAR = "(?P<short_year>[0-9]{2})"
_DATE_SEPARATOR = r"(?: de |\.?[-/ ])"
_DAY_AND_MONTH_NAME = (
    f"(?P<day>{_DAY_OR_MONTH})º?{_DATE_SEPARATOR}(?P<month>{_MONTH_NAME}),?{_DATE_SEPARATOR}"
)
_PERIOD_YEAR = "(?P<year>(?:1[89]|2[01])[0-9]{2})"
_QUARTER = "(?P<quarter>[1-4])"
#: The labels of quarters and months: 1990Q1, Q1 1990, 1T1990 and 1990M01. Each is parsed as its period's first day.
_PERIOD_PATTERNS = (
    f"{_PERIOD_YEAR}[-/ ]?[qt]{_QUARTER}",
    f"[qt]{_QUARTER}[-/ ]{_PERIOD_YEAR}",
    f"{_QUARTER}[qt][-/ ]?{_PERIOD_YEAR}",
    f"{_PERIOD_YEAR}-?m(?P<month>[0-9]{{2}})",
)
_MONTHS_PER_QUARTER = 3
_APPROXIMATE_DAYS_PER_MONTH = 30
_QUARTER_FIRST_MONTHS = {"1": "1", "2": "4", "3": "7", "4": "10"}
#: Each of these gives a date without reference to the other cells of its column.
_CONTEXT_FREE_PATTERNS = (
    "(?P<year>[0-9]{4})-(?P<month>[0-9]{2})-(?P<day>[0-9]{2})",
    # Both separators must be the same: 2017.1/4 is a quarter.
    *(
        f"{_YEAR}[{separator}](?P<month>{_DAY_OR_MONTH})[{separator}](?P<day>{_DAY_OR_MONTH})"
        for separator in "-/."
    ),
    _DAY_AND_MONTH_NAME + _YEAR,
    rf"(?P<month>{_MONTH_NAME})\.? (?P<day>{_DAY_OR_MONTH})(?:st|nd|rd|th)?,? {_YEAR}",
    f"(?P<month>{_MONTH_NAME}){_DATE_SEPARATOR}{_YEAR}",
    f"(?P<month>[0-9]{{2}})/{_YEAR}",
    f"{_YEAR}-(?P<month>[0-9]{{2}})",
    *_PERIOD_PATTERNS,
)
#: The groups `left` and `right` are the day and the month, in an unknown order.
_DATE_PATTERNS = (
    *_CONTEXT_FREE_PATTERNS,
    *(
        f"(?P<left>{_DAY_OR_MONTH})[{separator}](?P<right>{_DAY_OR_MONTH})[{separator}]{_YEAR}"
        for separator in "-/."
    ),
    # With points the year must have four digits: 1.2.10 is a version or a section number.
    *(
        f"(?P<left>{_DAY_OR_MONTH})[{separator}](?P<right>{_DAY_OR_MONTH})[{separator}]{_SHORT_YEAR}"
        for separator in "-/"
    ),
    _DAY_AND_MONTH_NAME + _SHORT_YEAR,
)
_SEASON_CENTURIES = (1800, 1900, 2000)
_MONTH_RANGE = range(1, 13)
_OPTIONAL_TIME_PATTERN = (
    r"(?:(?:t|,? | às )(?P<hour>[01]?[0-9]|2[0-3])[:h](?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9])(?:[.,](?P<fraction>[0-9]{1,9}))?)? ?(?P<meridiem>am|pm)? ?(?P<zone>z|utc|gmt|"
    r"(?P<offset_sign>[-+])(?P<offset_hours>[01][0-9])(?::?(?P<offset_minutes>[0-5][0-9]))?)?)?"
)
#: Every date starts like this. It is a cheap prefilter.
_DATE_PREFIX = (
    f"(?i)^(?:[0-9]{{1,4}}[-/.][0-9]|(?:{_DAY_OR_MONTH}º?{_DATE_SEPARATOR})?{_MONTH_NAME}.*[0-9]"
    "|[0-9]{1,4}[-/ ]?[qtm][-/ ]?[0-9]|[qt][1-4][-/ ][0-9])"
)
#: Maps the strptime format of each ISO 8601 timestamp to a pattern that the text must match first.
#: Timestamps often differ in every row, so they use the parser of polars: it is faster than the patterns
#: above, but too lenient for arbitrary text.
_TIMESTAMP_FORMATS = {"%Y-%m-%d": "^[12][0-9]{3}-[0-9]{2}-[0-9]{2}$"} | {
    f"%Y-%m-%d{separator}%H:%M:%S{fraction_format}": (
        f"^[12][0-9]{{3}}-[0-9]{{2}}-[0-9]{{2}}{separator}[0-9:]{{6}}[0-5][0-9]{fraction_pattern}$"
    )
    for separator in " T"
    for fraction_format, fraction_pattern in (("", ""), ("%.6f", r"\.[0-9]{6}"))
}


def parse_dates(texts: pl.Series, first_year: int = DEFAULT_FIRST_YEAR) -> pl.DataFrame:
    """Parse normalized text under both orders of day and month.

    Return a Datetime column for each of `DATE_ORDERS`, which is null where the text is not a valid date in
    that order. A time with an offset is converted to UTC. A two-digit year is in the century that starts with
    `first_year`.
    """
    return parse_date_fields(texts, first_year).select(DATE_ORDERS)


def parse_date(text: str) -> dt.datetime | None:
    """Parse one text, or return None if it is not a date or its date depends on the rest of its column.

    A time with an offset has that offset as its time zone.
    """
    timestamp_pattern, date_patterns = _compile_context_free_patterns()
    try:
        if timestamp_pattern.fullmatch(text):
            return dt.datetime.fromisoformat(text)
        text = text.strip().lower()
        for pattern in date_patterns:
            if match := pattern.fullmatch(text):
                return _create_datetime(match.groupdict(default=""))
    except ValueError:  # The day does not exist.
        pass
    return None


def infer_dates(texts: Iterable[str]) -> list[dt.datetime | None] | None:
    """Return `parse_date` of each of a column's distinct `texts` if it holds dates, and otherwise None.

    Each text must be a date or a spelling of a missing value. The dates must not all be valid as seasons too, as
    2001-02 is (see `list_seasons`).
    """
    dates = []
    has_unambiguous_date = False
    for text in texts:
        date = parse_date(text)
        if date is None and text.strip().lower() not in NUMERIC_NA_VALUES:
            return None
        dates.append(date)
        if date is not None and not has_unambiguous_date:
            has_unambiguous_date = text.strip() not in list_seasons()
    return dates if has_unambiguous_date else None


def format_period_like(date: dt.date, example: str) -> str | None:
    """Format `date` as a quarter or a month in the notation of `example`, such as "1990Q1" or "1990M01".

    `date` is rounded to the nearest start of a period. Return None if `example` is not such a label.
    """
    matches = (re.fullmatch(pattern, example.strip(), re.IGNORECASE) for pattern in _PERIOD_PATTERNS)
    match = next(filter(None, matches), None)
    if match is None:
        return None
    is_quarter = "quarter" in match.groupdict()
    period_days = _APPROXIMATE_DAYS_PER_MONTH * (_MONTHS_PER_QUARTER if is_quarter else 1)
    # Adding half a period makes the truncation below round to the nearest start.
    date += dt.timedelta(days=period_days // 2)
    fields = {"year": f"{date.year:04}"}
    if is_quarter:
        fields["quarter"] = str((date.month - 1) // _MONTHS_PER_QUARTER + 1)
    else:
        fields["month"] = f"{date.month:02}"
    characters = list(match.string)
    for group_name, text in fields.items():
        characters[match.start(group_name) : match.end(group_name)] = text
    return "".join(characters)


@cache
def list_seasons() -> frozenset[str]:
    """Return the pairs of consecutive years, such as 2001-02, that are also valid as a year and a month."""
    return frozenset(
        f"{century + month - 1}-{month:02}" for century in _SEASON_CENTURIES for month in _MONTH_RANGE
    )


def mask_unrepresentable(timestamp: pl.Expr) -> pl.Expr:
    """Return `timestamp`, with null outside the years 1 to 9999, which are those that Python represents."""
    import polars as pl

    return pl.when(timestamp.is_between(dt.datetime.min, dt.datetime.max)).then(timestamp)


def expand_short_year[Year: (int, pl.Expr)](short_year: Year, first_year: int) -> Year:
    """Return the year that ends in `short_year` in the century that starts with `first_year`."""
    return first_year + (short_year - first_year) % YEARS_PER_CENTURY


def infer_first_year(short_years: Collection[int]) -> int:
    """Return the first year of the century in which to read a column's two-digit years.

    The default is moved only if it would split years that are close, such as 28 and 31 into 2028 and 1931.
    """
    years = sorted({expand_short_year(year, DEFAULT_FIRST_YEAR) for year in short_years})
    default_gap = years[0] + YEARS_PER_CENTURY - years[-1]
    first_year = DEFAULT_FIRST_YEAR
    widest_gap = max(_MIN_YEAR_GAP, _MIN_YEAR_GAP_RATIO * default_gap)
    for earlier, later in pairwise(years):
        # Either the years before the gap move a century later, or those after it move a century earlier.
        candidate = earlier + 1 if earlier < _MAX_FIRST_YEAR else later - YEARS_PER_CENTURY
        if later - earlier > widest_gap and candidate >= _MIN_FIRST_YEAR:
            first_year = candidate
            widest_gap = later - earlier
    return first_year


def parse_date_fields(texts: pl.Series, first_year: int = DEFAULT_FIRST_YEAR) -> pl.DataFrame:
    """Return the columns of `parse_dates`, and `short_year`, which is null unless the year has two digits."""
    import polars as pl

    text = pl.col("text")
    timestamp = pl.coalesce(
        pl.when(text.str.contains(pattern))
        .then(text)
        .str.to_datetime(timestamp_format, time_unit="us", strict=False, cache=False)
        for timestamp_format, pattern in _TIMESTAMP_FORMATS.items()
    )
    frame = texts.to_frame("text").with_row_index().with_columns(timestamp=timestamp)
    results: dict[str, pl.Series] = {order: frame["timestamp"].alias(order) for order in DATE_ORDERS}
    results["short_year"] = pl.Series(dtype=pl.Int64).clear(len(texts))

    unparsed = frame.filter(pl.col("timestamp").is_null() & text.str.contains(_DATE_PREFIX))
    for date_pattern in _DATE_PATTERNS:
        if unparsed.is_empty():
            break
        pattern = f"(?i)^{date_pattern}{_OPTIONAL_TIME_PATTERN}$"
        # Capturing groups is slow, so it is applied only to text that is known to match.
        is_match = unparsed["text"].str.contains(pattern)
        if not is_match.any():
            continue
        matches = unparsed.filter(is_match)
        unparsed = unparsed.filter(~is_match)
        groups = matches.select(text.str.to_lowercase().str.extract_groups(pattern)).unnest("text")
        for field in groups.select(_build_fields(groups.columns, first_year)):
            results[field.name].scatter(matches["index"], field)
    return pl.DataFrame(results)


@cache
def _compile_context_free_patterns() -> tuple[re.Pattern[str], list[re.Pattern[str]]]:
    """Return the pattern of all `_TIMESTAMP_FORMATS`, and the patterns that `parse_date` tries after it."""
    date_patterns = [re.compile(pattern + _OPTIONAL_TIME_PATTERN) for pattern in _CONTEXT_FREE_PATTERNS]
    return re.compile("|".join(_TIMESTAMP_FORMATS.values())), date_patterns


def _create_datetime(groups: dict[str, str]) -> dt.datetime:
    """Return the date in the captured `groups`. Raise ValueError if it does not exist."""
    hour = int(groups["hour"] or 0)
    if groups["meridiem"]:
        hour = hour % 12 + 12 * (groups["meridiem"] == "pm")
    offset = dt.timedelta(hours=int(groups["offset_hours"] or 0), minutes=int(groups["offset_minutes"] or 0))
    if groups["offset_sign"] == "-":
        offset = -offset
    month = _QUARTER_FIRST_MONTHS[groups["quarter"]] if "quarter" in groups else groups["month"]
    return dt.datetime(
        year=int(groups["year"]),
        month=int(_MONTH_NUMBERS.get(month, month)),
        day=int(groups.get("day", 1)),
        hour=hour,
        minute=int(groups["minute"] or 0),
        second=int(groups["second"] or 0),
        microsecond=int(groups["fraction"].ljust(6, "0")[:6]),
        tzinfo=dt.timezone(offset) if groups["zone"] else None,
    )


def _build_fields(group_names: list[str], first_year: int) -> list[pl.Expr]:
    """Return the columns of `parse_date_fields`, in terms of the captured groups."""
    import polars as pl

    fields = []
    if "short_year" in group_names:
        fields.append(_read_integer_group("short_year"))
        year = expand_short_year(_read_integer_group("short_year"), first_year)
    else:
        year = pl.col("year")
    for order in DATE_ORDERS:
        timestamp = _build_date(year, group_names, order) + _build_time() - _build_utc_offset()
        fields.append(mask_unrepresentable(timestamp).alias(order))
    return fields


def _build_date(year: pl.Expr, group_names: list[str], order: DateOrder) -> pl.Expr:
    """Return midnight of the date in the captured groups, or null if that date does not exist."""
    import polars as pl

    if "quarter" in group_names:
        day = pl.lit("1")
        month = pl.col("quarter").replace(_QUARTER_FIRST_MONTHS)
    elif "left" not in group_names:
        day = pl.col("day") if "day" in group_names else pl.lit("1")
        month = pl.col("month").replace(_MONTH_NUMBERS)
    elif order == "dmy":
        day = pl.col("left")
        month = pl.col("right")
    else:
        month = pl.col("left")
        day = pl.col("right")
    iso_date = pl.format("{}-{}-{}", year, month, day)
    return iso_date.str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)


def _build_time() -> pl.Expr:
    """Return the time in the captured groups as a duration since midnight."""
    import polars as pl

    meridiem = pl.col("meridiem")
    hour = _read_integer_group("hour")
    hour = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "pm"))
    return pl.duration(
        minutes=60 * hour + _read_integer_group("minute"),
        seconds=_read_integer_group("second"),
        microseconds=pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0),
    )


def _build_utc_offset() -> pl.Expr:
    """Return the offset from UTC in the captured groups as a duration, which is 0 if there is none."""
    import polars as pl

    sign = pl.when(pl.col("offset_sign") == "-").then(-1).otherwise(1)
    minutes = 60 * _read_integer_group("offset_hours") + _read_integer_group("offset_minutes")
    return pl.duration(minutes=sign * minutes)


def _read_integer_group(name: str) -> pl.Expr:
    """Return the captured group `name` as an integer, or 0 where it did not match."""
    import polars as pl

    return pl.col(name).cast(pl.Int64).fill_null(0)
