"""The grammar of numbers in files: separators, units, accounting negatives and bounds such as "<5".

The functions build polars expressions. They expect text from `normalize_text`, and treat each value on its own.
"""

import re
from enum import StrEnum
from typing import Literal

import polars as pl

DecimalSeparator = Literal[".", ","]
#: The thousands separator that goes with each decimal separator.
THOUSANDS_SEPARATORS: dict[DecimalSeparator, DecimalSeparator] = {".": ",", ",": "."}

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪₱฿]|BRL|USD|EUR|GBP|CHF|INR|JPY|Rs)"
_UNIT = rf"(?:{_CURRENCY}|%|[mck]?m[²³]?|[mk]?g|m?[lL]|ha|min|[°º] ?[CF]|km/h|m/s|kWh)"
#: The hyphen, the minus sign and the en dash.
_MINUS_SIGNS = "-\u2212\u2013"
_SIGN = f"[{_MINUS_SIGNS}+]"
#: Thousands separators that go with either decimal separator. Apostrophes are Swiss.
_NEUTRAL_GROUP_SEPARATORS = " '\u2019"
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_INFINITY = r"(?i:inf|infinity)"
#: The digits of a number, with any separators.
_MAGNITUDE = rf"[.,]?[0-9][0-9.,{_NEUTRAL_GROUP_SEPARATORS}]*{_EXPONENT}|{_INFINITY}"
#: A minus sign or an opening parenthesis before the digits, or a minus sign after them.
_NEGATIVE = f"^[^0-9]*[{_MINUS_SIGNS}(]|-$"
#: Thousands, lakhs and crores, as in 1,25,000.
_INDIAN_GROUPS = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
#: An ISO 8601 duration, as polars writes it: P1DT2H30M. It has no thousands separator, and no other decimal one.
_DURATION = r"-?P(?:([0-9]+)D)?(?:T(?:([0-9]+)H)?(?:([0-9]+)M)?(?:([0-9]+(?:\.[0-9]+)?)S)?)?"
_SECONDS_PER_DURATION_UNIT = (86_400, 3600, 60, 1)
#: A word or a footnote mark after a number, with any space before it: " bhp", "km/kg", "p" or "*".
_SUFFIX = r"[0-9%+]( ?(?:[*#†]{1,3}|[\p{L}°][\p{L}²³/·]{0,11}[23.]?))$"

_INCLUSIVE_PREFIX = r"(?:[<>]= ?|[≤≥] ?|(?i:at[eé]|up to) )"
_INCLUSIVE_SUFFIX = r"(?: ?\+| ?(?i:ou mais|ou menos|or more|or less|or over|or fewer|and over|e mais))"
_LESS_THAN_PREFIX = r"(?:< ?|(?i:menos de|less than|under) )"
_GREATER_THAN_PREFIX = r"(?:> ?|(?i:mais de|acima de|more than|over) )"
_BOUND_PREFIX = f"(?:{_INCLUSIVE_PREFIX}|{_LESS_THAN_PREFIX}|{_GREATER_THAN_PREFIX})"
_BOUND = f"^{_BOUND_PREFIX}|{_INCLUSIVE_SUFFIX}$"


class NumberStyle(StrEnum):
    """What the spelling of one number shows about the decimal separator."""

    #: Only the point can be the decimal separator: 3.75, 0.750 or 1,234,567.
    POINT = "."
    #: Only the comma can be the decimal separator.
    COMMA = ","
    #: The point may separate either decimals or thousands: 3.750.
    AMBIGUOUS_POINT = ".?"
    #: The comma may separate either decimals or thousands: 3,750.
    AMBIGUOUS_COMMA = ",?"
    #: Digits with a leading zero, as in an identifier: 007.
    ZERO_PADDED = "padded"
    #: No point or comma: 3750.
    INTEGER = "bare"


def build_number_pattern(decimal: DecimalSeparator) -> str:
    """Return the anchored regular expression of a number whose decimal separator is `decimal`."""
    point = f"[{decimal}]"
    group_separators = THOUSANDS_SEPARATORS[decimal] + _NEUTRAL_GROUP_SEPARATORS
    groups = "|".join(f"(?:[{separator}][0-9]{{3}})+" for separator in group_separators)
    ungrouped_digits = f"(?:[0-9]+(?:{point}[0-9]*)?|{point}[0-9]+){_EXPONENT}"
    grouped_integer = f"[1-9][0-9]{{0,2}}(?:{groups})"
    if decimal == ".":
        grouped_integer += f"|{_INDIAN_GROUPS}"
    grouped_digits = f"(?:{grouped_integer})(?:{point}[0-9]+)?"
    digits = f"(?:{ungrouped_digits}|{grouped_digits})"
    amount = f"(?:{_CURRENCY} ?{digits}|{digits}(?: ?{_UNIT})?)"
    alternatives = (
        f"(?:{_SIGN} ?)?{amount}",
        f"{_CURRENCY} ?{_SIGN} ?{digits}",
        rf"\({amount}\)|{_CURRENCY} ?\({digits}\)|{amount}-",  # Negative amounts in accounting.
        f"{_SIGN}?{_INFINITY}",
        f"{_BOUND_PREFIX}{amount}|{amount}{_INCLUSIVE_SUFFIX}",
    )
    return f"^(?:{'|'.join(alternatives)})$"


def is_number(text: pl.Expr) -> pl.Expr:
    """Return whether `text` is a number under either decimal separator."""
    return text.str.contains(f"{build_number_pattern('.')}|{build_number_pattern(',')}")


def is_unit(text: str) -> bool:
    """Return whether `text` is one of the currencies and common units that a number may have."""
    return re.fullmatch(_UNIT, text) is not None


def parse_numbers(text: pl.Expr, decimal: DecimalSeparator) -> pl.Expr:
    """Return `text` as Float64, ignoring its unit, or null where it is not a number under `decimal`."""
    magnitude = _extract_magnitude(text, decimal).cast(pl.Float64, strict=False)
    sign = pl.when(text.str.contains(_NEGATIVE)).then(-1.0).otherwise(1.0)
    return magnitude * sign


def parse_long_integers(cells: pl.Series) -> pl.Series:
    """Parse integers that a float would round, and return them exactly as Int128.

    `cells` are text or have an exact numeric dtype. No decimal separator is needed, because such long numbers are
    unambiguous. A fraction, an exponent or other text gives null. An integer beyond Int128 gives that dtype's limit.
    """
    if not cells.dtype.is_integer():
        cells = cells.cast(pl.String)
    integers = cells.cast(pl.Int128, strict=False)
    if not integers.has_nulls():
        return integers

    text = pl.first().cast(pl.String).str.strip_chars()
    magnitude = pl.coalesce(_extract_magnitude(text, "."), _extract_magnitude(text, ","))
    digits = magnitude.str.extract(r"^([0-9]+)(?:\.0*)?$")
    value = digits.cast(pl.Int128, strict=False).fill_null(pl.Int128.max())
    sign = pl.when(text.str.contains(_NEGATIVE)).then(-1).otherwise(1)
    return cells.to_frame().select(pl.when(digits.is_not_null()).then(value * sign)).to_series()


def _extract_magnitude(text: pl.Expr, decimal: DecimalSeparator) -> pl.Expr:
    """Return the unsigned float literal of `text`, or null where it is not a number under `decimal`."""
    group_separators = THOUSANDS_SEPARATORS[decimal] + _NEUTRAL_GROUP_SEPARATORS
    return (
        pl.when(text.str.contains(build_number_pattern(decimal)))
        .then(text)
        .str.extract(_MAGNITUDE, 0)
        .str.replace_many(dict.fromkeys(group_separators, "") | {decimal: "."})
    )


def is_duration(text: pl.Expr) -> pl.Expr:
    """Return whether `text` is an ISO 8601 duration."""
    return text.str.contains(f"^{_DURATION}$") & ~text.str.ends_with("P") & ~text.str.ends_with("T")


def parse_durations(text: pl.Expr) -> pl.Expr:
    """Return an ISO 8601 duration in seconds, or null for other text."""
    duration = pl.when(is_duration(text)).then(text)
    seconds = pl.sum_horizontal(
        duration.str.extract(_DURATION, group_index).cast(pl.Float64) * unit_seconds
        for group_index, unit_seconds in enumerate(_SECONDS_PER_DURATION_UNIT, start=1)
    )
    # The sign is null where `duration` is, which replaces the 0 that `sum_horizontal` gives for other text.
    sign = 1 - 2 * duration.str.starts_with("-").cast(pl.Int8)
    return seconds * sign


def has_suffix(text: pl.Expr) -> pl.Expr:
    """Return whether `text` may be a number followed by a suffix. This is much faster than `extract_suffix`."""
    return text.str.contains(rf"^{_CURRENCY}?[^\p{{L}}]*{_SUFFIX}")


def extract_suffix(text: pl.Expr) -> pl.Expr:
    """Return the word or mark that follows a number, such as " bhp" or "*", or null if there is none."""
    return text.str.extract(_SUFFIX)


def cast_numbers(text: pl.Expr, decimal: DecimalSeparator | None) -> pl.Expr:
    """Return `parse_numbers` for plain float literals, at the speed of a cast, and null for other text.

    With `decimal=None`, accept only integers without a leading zero.
    """
    if decimal is None:
        is_padded = text.str.starts_with("0") & (text.str.len_bytes() > 1)
        return pl.when(~is_padded).then(text.cast(pl.Int64, strict=False).cast(pl.Float64))
    if decimal == ",":
        has_point = text.str.contains(".", literal=True)
        text = pl.when(~has_point).then(text.str.replace(",", ".", literal=True))
    return text.cast(pl.Float64, strict=False).fill_nan(None)


def is_bound(text: pl.Expr) -> pl.Expr:
    """Return whether the number is written as a bound, as in "3+" and "<5"."""
    return text.str.contains(_BOUND)


def get_bound_offset(text: pl.Expr) -> pl.Expr:
    """Return the offset that makes a strict integer bound inclusive: -1 for "<5", 1 for ">5", else 0."""
    is_greater = text.str.contains(f"^{_GREATER_THAN_PREFIX}")
    is_less = text.str.contains(f"^{_LESS_THAN_PREFIX}")
    return is_greater.cast(pl.Int8) - is_less.cast(pl.Int8)


def extract_unit(text: pl.Expr) -> pl.Expr:
    """Return the currency or unit of a number, or the empty string."""
    return text.str.replace(_BOUND, "").str.replace(_MAGNITUDE, "").str.strip_chars(f"()+ {_MINUS_SIGNS}")


def detect_number_style(text: pl.Expr) -> pl.Expr:
    """Return the value of the number's `NumberStyle`, or null where `text` is not a number."""
    allows_point = text.str.contains(build_number_pattern("."))
    allows_comma = text.str.contains(build_number_pattern(","))
    return (
        pl.when(~allows_point & ~allows_comma)
        .then(None)
        .when(~allows_comma)
        .then(pl.lit(NumberStyle.POINT.value))
        .when(~allows_point)
        .then(pl.lit(NumberStyle.COMMA.value))
        .when(text.str.contains(".", literal=True))
        .then(pl.lit(NumberStyle.AMBIGUOUS_POINT.value))
        .when(text.str.contains(",", literal=True))
        .then(pl.lit(NumberStyle.AMBIGUOUS_COMMA.value))
        .when(text.str.contains("^0[0-9]+$"))
        .then(pl.lit(NumberStyle.ZERO_PADDED.value))
        .otherwise(pl.lit(NumberStyle.INTEGER.value))
    )
