"""Parsers from the text of options to the values of the Python API."""

import re
from typing import TYPE_CHECKING, Any

import typer

from vizinho.i18n.messages import Message

if TYPE_CHECKING:
    from vizinho.files.options import ReadOptions

#: The limit on the number of values in the ranges of `-k`.
_MAX_K_VALUE_COUNT = 2000
#: A number such as 1,000, whose comma may separate either decimals or thousands.
_AMBIGUOUS_NUMBER = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_POSITIVE_INTEGER = re.compile(r"0*[1-9][0-9]{0,11}")
_INTEGER_RANGE = re.compile(r"\s*(?P<first>[0-9]{1,12})\s*(?:-\s*(?P<last>[0-9]{1,12})\s*)?")


def parse_number(text: str) -> float:
    """Parse a number with a decimal point or an unambiguous decimal comma."""
    normalized = text if _AMBIGUOUS_NUMBER.fullmatch(text) else text.replace(",", ".")
    try:
        return float(normalized)
    except ValueError:
        message = Message("{text!r} is not a number such as 1000 or 0.5.", text=text)
        raise typer.BadParameter(message) from None


def parse_count(text: str | int) -> int:
    """Parse a positive integer. Typer also passes an option's default through it."""
    if not _POSITIVE_INTEGER.fullmatch(str(text)):
        raise typer.BadParameter(Message("{text!r} is not a positive integer.", text=text))
    return int(text)


def parse_fraction(text: str) -> float:
    """Parse a number strictly between 0 and 1."""
    fraction = parse_number(text)
    if not 0 < fraction < 1:
        raise typer.BadParameter(Message("give a fraction between 0 and 1, such as 0.9."))
    return fraction


def parse_size(value: float | None, option: str) -> int | float | None:
    """Return the value of `option` as a count if it is at least 1, and otherwise as a fraction."""
    if value is None or 0 < value < 1:
        return value
    if value >= 1 and value.is_integer():
        return int(value)
    raise ValueError(
        Message(
            "{option} must be a positive integer or a fraction between 0 and 1, not {value:g}.",
            option=option,
            value=value,
        )
    )


def parse_read_options(
    sheet: str | None,
    header: bool | None,
    decimal: list[str] | None,
    date_order: list[str] | None,
    separator: str | None,
    encoding: str | None,
) -> "ReadOptions":
    """Collect the options that control how a file is read."""
    return {
        "sheet": sheet,
        "header": header,
        "decimal": _parse_per_column(decimal, "--decimal"),
        "date_order": _parse_per_column(date_order, "--date-order"),
        "separator": "\t" if separator == r"\t" else separator,
        "encoding": encoding,
    }


def _parse_per_column(texts: list[str] | None, option: str) -> Any:
    """Parse one VALUE for the whole file, or any number of COLUMN=VALUE as a dict. The reader checks the values."""
    texts = texts or []
    values_by_column = {}
    for text in texts:
        column, _, value = text.rpartition("=")
        if column:
            values_by_column[column] = value
        elif len(texts) == 1:
            return value
        else:
            raise ValueError(
                Message("Give {option} once for the whole file, or as COLUMN=VALUE each time.", option=option)
            )
    return values_by_column


def parse_threshold(text: str | None) -> float | dict[str, float] | None:
    """Parse `[CLASS=]SHARE`."""
    if text is None:
        return None
    label, threshold = _parse_named_number(
        text, "--threshold", Message("a share such as 0.2, or CLASS=SHARE")
    )
    return {label: threshold} if label else threshold


def parse_costs(texts: list[str] | None) -> dict[str | tuple[str, str], float] | None:
    """Parse `TRUE[:PREDICTED]=COST` entries into the `costs` parameter."""
    if not texts:
        return None
    costs: dict[str | tuple[str, str], float] = {}
    for text in texts:
        labels, cost = _parse_named_number(text, "--cost", Message("TRUE=COST or TRUE:PREDICTED=COST"))
        true_label, colon, predicted_label = labels.partition(":")
        key = (true_label, predicted_label) if colon else true_label
        costs[key] = cost
    return costs


def parse_scale(name: str, divisor_texts: list[str] | None) -> Any:
    """Parse `--scale` and the `COLUMN=NUMBER` entries of `--scale-by` into the `scale` parameter."""
    if not divisor_texts:
        return None if name == "none" else name
    if name != "auto":
        raise ValueError(Message("Give either --scale or --scale-by."))
    divisors = {}
    for text in divisor_texts:
        column, divisor = _parse_named_number(text, "--scale-by", Message("COLUMN=NUMBER"))
        _, _, divisor_text = text.rpartition("=")
        # A divisor such as 2.000 may have been copied from a table with either decimal separator.
        if _AMBIGUOUS_NUMBER.fullmatch(divisor_text.replace(".", ",")):
            raise _make_ambiguity_error("--scale-by", text)
        divisors[column] = divisor
    return divisors


def _parse_named_number(text: str, option: str, syntax: str) -> tuple[str, float]:
    """Parse `[NAME=]NUMBER`. `syntax` describes the expected form in the error message."""
    name, _, number = text.rpartition("=")
    if _AMBIGUOUS_NUMBER.fullmatch(number.strip()):
        raise _make_ambiguity_error(option, text)
    try:
        return name, float(number.replace(",", "."))
    except ValueError:
        message = Message("{option} takes {syntax}, not {text!r}.", option=option, syntax=syntax, text=text)
        raise ValueError(message) from None


def _make_ambiguity_error(option: str, text: str) -> ValueError:
    return ValueError(
        Message(
            "{option} {text} is ambiguous. Write thousands without a separator, or add a 0 to decimals.",
            option=option,
            text=text,
        )
    )


def parse_ordinal(texts: list[str] | None) -> dict[str, list[str]]:
    """Parse `COLUMN=LOW,...,HIGH` entries into the `ordinal` parameter."""
    categories_by_column = {}
    for text in texts or ():
        column, _, categories = text.partition("=")
        categories_by_column[column] = categories.split(",")
    return categories_by_column


def parse_missing(texts: list[str] | None) -> list[str | dict[str, str]]:
    """Parse `[COLUMN=]VALUE` entries into the `missing` parameter."""
    missing: list[str | dict[str, str]] = []
    for text in texts or ():
        column, _, value = text.rpartition("=")
        missing.append({column: value} if column else value)
    return missing


def parse_rows(texts: list[str] | None) -> list[range] | None:
    """Parse `--row` into ranges of row numbers, or None for "all"."""
    if any(text.lower() == "all" for text in texts or ()):
        return None
    return _parse_ranges(texts, "--row")


def parse_k_values(texts: list[str] | None) -> list[int] | None:
    """Parse `-k` into the values to try, or None if it is absent."""
    k_ranges = _parse_ranges(texts, "-k")
    if not k_ranges:
        return None
    if sum(map(len, k_ranges)) > _MAX_K_VALUE_COUNT:
        message = Message("give at most {count:,} values.", count=_MAX_K_VALUE_COUNT)
        raise typer.BadParameter(message, param_hint="'-k'")
    return [k for k_range in k_ranges for k in k_range]


def _parse_ranges(texts: list[str] | None, option: str) -> list[range]:
    """Parse comma-separated positive integers and inclusive ranges, such as "1,3,5-9"."""
    return [_parse_range(item, option) for text in texts or () for item in text.split(",")]


def _parse_range(text: str, option: str) -> range:
    match = _INTEGER_RANGE.fullmatch(text)
    if match:
        first = int(match["first"])
        last = int(match["last"] or first)
        if 0 < first <= last:
            return range(first, last + 1)
    message = Message("{text!r} is neither a positive integer nor a range such as 2-10.", text=text)
    raise typer.BadParameter(message, param_hint=repr(option))
