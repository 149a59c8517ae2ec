"""Reader for Weka's ARFF format, which declares the names and types of its columns.

SciPy's reader infers quoting and spacing from the first row, and lacks strings, sparse rows and plain dates.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import IO, NamedTuple

import polars as pl

from vizinho.files.errors import TableError
from vizinho.files.formats.parquet import wrap_typed_frame
from vizinho.files.limits import MAX_SHEET_CELLS, check_column_count
from vizinho.files.raw_table import RawTable, cast_to_text
from vizinho.i18n.messages import Message
from vizinho.parsing.dates import YEARS_PER_CENTURY, expand_short_year, infer_first_year, parse_date
from vizinho.parsing.literals import MAX_EXACT_INTEGER

#: An optional byte order mark, any comment lines, and the @relation declaration.
_SIGNATURE_PATTERN = re.compile(rb"(\xef\xbb\xbf)?(\s*%[^\r\n]*)*+\s*@relation\s", re.IGNORECASE)
#: The maximum size of the comments before @relation.
_MAX_PREAMBLE_BYTES = 2**18
_MISSING_VALUE = "?"

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_QUOTED_PATTERN = re.compile(_QUOTED)
_QUOTED_OR_COMMENT_PATTERN = re.compile(rf"({_QUOTED})|(?<!\S)%.*")
_ATTRIBUTE_PATTERN = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_COMMA_SEPARATED_PATTERN = re.compile(rf"(?:^|,)\s*((?:[0-9]+\s+)?(?:{_QUOTED})(?=\s*(?:,|$))|[^,]*)")
_SPACE_SEPARATED_PATTERN = re.compile(rf"{_QUOTED}|\S+")
_ESCAPE_PATTERN = re.compile(r"\\(.)")
_ESCAPED_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}

#: Quoted text, or a run of one letter, in a pattern of Java's SimpleDateFormat.
_DATE_FIELD_PATTERN = re.compile(r"'([^']*)'|([A-Za-z])\2*")
#: The strptime directive of a whole run, or else of its letter.
_DATE_DIRECTIVES = {
    "yy": "%y",
    "MMM": "%b",
    "MMMM": "%B",
    "EEEE": "%A",
    "y": "%Y",
    "M": "%m",
    "d": "%d",
    "E": "%a",
    "H": "%H",
    "h": "%I",
    "m": "%M",
    "s": "%S",
    "S": "%f",
    "a": "%p",
    "X": "%z",
    "Z": "%z",
    "z": "%Z",
}


class _AttributeType(StrEnum):
    NUMERIC = "numeric"
    NOMINAL = "nominal"
    STRING = "string"
    DATE = "date"


_TYPES_BY_KEYWORD = dict.fromkeys(("numeric", "real", "integer"), _AttributeType.NUMERIC) | {
    "string": _AttributeType.STRING,
    "date": _AttributeType.DATE,
}


class _Attribute(NamedTuple):
    """The declaration of a column."""

    name: str
    type: _AttributeType
    categories: Sequence[str] = ()
    date_format: str = ""

    @property
    def sparse_default(self) -> str | None:
        """The value that a sparse row omits."""
        if self.type == _AttributeType.NUMERIC:
            return "0"
        return self.categories[0] if self.categories else None


def is_arff(file: IO[bytes]) -> bool:
    """Return whether the UTF-8 `file` starts with an ARFF header."""
    file.seek(0)
    return _SIGNATURE_PATTERN.match(file.read(_MAX_PREAMBLE_BYTES)) is not None


def open_arff(file: IO[bytes]) -> RawTable:
    """Load the UTF-8 ARFF `file` into memory."""
    file.seek(0)
    lines = _iter_lines(file.read())
    attributes = _parse_header(lines)
    check_column_count(len(attributes))

    line_numbers = []
    rows = []
    for line_number, line in lines:
        line_numbers.append(line_number)
        rows.append(_parse_row(line, line_number, attributes))
        if line.startswith("{") and len(rows) * len(attributes) > MAX_SHEET_CELLS:
            raise TableError(
                Message(
                    "its sparse rows have more than {max_cells:,} cells, which is the limit.",
                    max_cells=MAX_SHEET_CELLS,
                )
            )
    cells = pl.DataFrame(rows, schema={attribute.name: pl.String for attribute in attributes}, orient="row")
    columns = [
        _convert_attribute(attribute, cast_to_text(texts), line_numbers)
        for attribute, texts in zip(attributes, cells, strict=True)
    ]
    return wrap_typed_frame(pl.LazyFrame(columns))


def _iter_lines(content: bytes) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line that has more than a comment."""
    for line_number, raw_line in enumerate(content.splitlines(), start=1):
        line = raw_line.decode().removeprefix("\ufeff")
        if "%" in line:
            line = _QUOTED_OR_COMMENT_PATTERN.sub(r"\1", line)
        if line := line.strip():
            yield line_number, line


def _create_line_error(line_number: int, reason: str) -> TableError:
    return TableError(
        Message(
            "it is ARFF that cannot be read: line {line_number} {reason}.",
            line_number=line_number,
            reason=reason,
        )
    )


def _parse_header(lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    """Consume `lines` through @data, and return the attributes."""
    attributes: dict[str, _Attribute] = {}
    next(lines)  # @relation
    for line_number, line in lines:
        if attributes and line.lower() == "@data":
            break
        attribute = _parse_attribute(line, line_number)
        if attribute.name in attributes:
            raise _create_line_error(
                line_number, Message("repeats the name {name:repr}", name=attribute.name)
            )
        attributes[attribute.name] = attribute
    return list(attributes.values())


def _parse_attribute(line: str, line_number: int) -> _Attribute:
    match = _ATTRIBUTE_PATTERN.fullmatch(line)
    if match is None:
        raise _create_line_error(line_number, Message("is not an @attribute with a name and a type"))
    name = _unquote(match[1])
    declaration = match[2]
    if declaration.startswith("{") and declaration.endswith("}"):
        categories = [_unquote(token) for token in _split_tokens(declaration[1:-1])]
        return _Attribute(name, _AttributeType.NOMINAL, categories)

    keyword, *arguments = declaration.split(maxsplit=1)
    if keyword.lower() not in _TYPES_BY_KEYWORD:
        raise _create_line_error(
            line_number, Message("has the unsupported type {keyword:repr}", keyword=keyword)
        )
    return _Attribute(name, _TYPES_BY_KEYWORD[keyword.lower()], date_format=_unquote("".join(arguments)))


def _split_tokens(text: str) -> list[str]:
    """Split `text` at the commas outside quotes. The tokens keep their quotes."""
    has_quotes = "'" in text or '"' in text
    tokens = _COMMA_SEPARATED_PATTERN.findall(text) if has_quotes else text.split(",")
    return list(map(str.strip, tokens))


def _unquote(token: str) -> str:
    if not token.startswith(("'", '"')) or not _QUOTED_PATTERN.fullmatch(token):
        return token
    return _ESCAPE_PATTERN.sub(lambda match: _ESCAPED_CHARACTERS.get(match[1], match[1]), token[1:-1])


def _parse_value(token: str) -> str | None:
    return None if token in (_MISSING_VALUE, "") else _unquote(token)


def _parse_row(line: str, line_number: int, attributes: list[_Attribute]) -> list[str | None]:
    if line.startswith("{") and line.endswith("}"):
        return _parse_sparse_row(line[1:-1], line_number, attributes)
    tokens = _split_tokens(line.removesuffix(","))
    if len(tokens) == 1 and len(attributes) > 1:
        # The row has no commas, so its values are separated by whitespace.
        tokens = _SPACE_SEPARATED_PATTERN.findall(line)
    if len(tokens) != len(attributes):
        reason = Message(
            "has {value_count} values for {attribute_count} attributes",
            value_count=len(tokens),
            attribute_count=len(attributes),
        )
        raise _create_line_error(line_number, reason)
    return list(map(_parse_value, tokens))


def _parse_sparse_row(text: str, line_number: int, attributes: list[_Attribute]) -> list[str | None]:
    """Parse the entries of a sparse row, each of which is an attribute's index and a value."""
    values = [attribute.sparse_default for attribute in attributes]
    for entry in filter(None, _split_tokens(text)):
        index, *tokens = entry.split(maxsplit=1)
        if not tokens or not index.isdecimal() or int(index) >= len(attributes):
            raise _create_line_error(
                line_number, Message("has the invalid sparse entry {entry:repr}", entry=entry)
            )
        values[int(index)] = _parse_value(tokens[0])
    return values


def _convert_attribute(attribute: _Attribute, texts: pl.Series, line_numbers: list[int]) -> pl.Series:
    """Convert the `texts` of one attribute to its declared type. Raise `TableError` if one is not of that type."""
    match attribute.type:
        case _AttributeType.NUMERIC:
            values = _convert_numbers(texts)
        case _AttributeType.NOMINAL:
            values = texts.set(~texts.is_in(attribute.categories, nulls_equal=True), None).cast(
                pl.Categorical
            )
        case _AttributeType.DATE:
            values = _convert_dates(texts, attribute.date_format)
        case _AttributeType.STRING:
            values = texts
    # Some writers quote the missing value.
    invalid_indices = (values.is_null() & (texts != _MISSING_VALUE)).arg_true()
    if not invalid_indices.is_empty():
        row_index = invalid_indices[0]
        reason = Message(
            "has {text:repr}, which the declaration of {name:repr} does not allow",
            text=texts[row_index],
            name=attribute.name,
        )
        raise _create_line_error(line_numbers[row_index], reason)
    return values.alias(attribute.name)


def _convert_numbers(texts: pl.Series) -> pl.Series:
    """Return integers if all values are integers, since Weka does not distinguish its numeric types."""
    integers = texts.cast(pl.Int128, strict=False)
    if integers.null_count() == texts.null_count():
        return integers
    numbers = texts.cast(pl.Float64, strict=False)
    is_integer = (numbers % 1 == 0) & (numbers.abs() < MAX_EXACT_INTEGER)
    return numbers.cast(pl.Int64) if is_integer.all() else numbers


def _convert_dates(texts: pl.Series, date_format: str) -> pl.Series:
    """Parse `texts` with a pattern of Java's SimpleDateFormat, or as ISO 8601 if it is empty."""
    strptime_format = _DATE_FIELD_PATTERN.sub(_translate_date_field, date_format.replace("%", "%%"))
    dates = {}
    for text in texts.drop_nulls().unique():
        try:
            date = datetime.strptime(text, strptime_format) if date_format else parse_date(text)
        except (ValueError, re.PatternError):
            continue
        if date is not None:
            dates[text] = date.astimezone(UTC).replace(tzinfo=None) if date.tzinfo else date
    if dates and "%y" in strptime_format:
        first_year = infer_first_year({date.year % YEARS_PER_CENTURY for date in dates.values()})
        dates = {
            text: date.replace(year=expand_short_year(date.year, first_year)) for text, date in dates.items()
        }

    timestamps = pl.Series([dates.get(text) for text in texts], dtype=pl.Datetime("us"))
    is_midnight = timestamps.dt.truncate("1d") == timestamps
    return timestamps.dt.date() if is_midnight.all() else timestamps


def _translate_date_field(match: re.Match[str]) -> str:
    """Return the strptime equivalent of a match of `_DATE_FIELD_PATTERN`."""
    if match[2] is None:
        return match[1]
    return _DATE_DIRECTIVES.get(match[0]) or _DATE_DIRECTIVES.get(match[2], match[0])
