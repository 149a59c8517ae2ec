"""Inference of a column's kind, and of the format of a numeric or date column, from its profile.

The functions that take `notes` append their warnings to it.
"""

from dataclasses import replace

from vizinho.files.centuries import resolve_century
from vizinho.files.column import PERCENT_POWER, Column, ColumnKind
from vizinho.files.column_profile import (
    MAX_TEXT_EXAMPLES,
    CellSummary,
    ColumnProfile,
    DateValidity,
    merge_summaries,
)
from vizinho.files.conventions import (
    AMBIGUOUS_STYLES,
    THOUSANDS_FACTOR,
    FileConventions,
    has_training_magnitude,
    resolve_date_order,
    resolve_decimal_separator,
)
from vizinho.files.conversion import select_integer_dtype
from vizinho.files.errors import TableError
from vizinho.files.notes import ColumnNote, NoteKind
from vizinho.files.numeric_labels import has_duplicate_numbers
from vizinho.files.options import ColumnOptions
from vizinho.files.raw_table import Cell
from vizinho.files.serial_dates import resolve_serial_dates
from vizinho.i18n.formatting import format_count
from vizinho.i18n.messages import Message
from vizinho.parsing.literals import MAX_EXACT_INTEGER, TEXT_NA_VALUES
from vizinho.parsing.numbers import THOUSANDS_SEPARATORS, DecimalSeparator, NumberStyle
from vizinho.parsing.spelling import fold_category
from vizinho.parsing.value_range import describe_out_of_range_values

#: A numeric or date column may have this fraction of unparsed cells.
_MAX_UNPARSED_FRACTION = 0.1
#: The stricter limit if the unparsed cells have at least `MAX_TEXT_EXAMPLES` distinct texts. Those are more likely
#: to be real values than placeholders, like 1-684 and 1-264 in a column of dialing codes.
_MAX_UNPARSED_FRACTION_IF_VARIED = 0.01
#: With at most this many distinct texts, such as "Incluso" and "Sem info", up to half may be unparsed.
_MAX_PLACEHOLDER_COUNT = 3
#: A column of integers up to this value may be ordinal, as in 2, 3, 4, "5more". Its frequent texts are then
#: categories, not placeholders for missing values.
_MAX_ORDINAL_VALUE = 10
#: If the maximum of a training column without percent signs exceeds this, it holds percentages, not fractions.
_MAX_FRACTION_VALUE = 5

#: A declared text column of numbers or dates with at most this many distinct values is taken to hold category
#: codes, so `report_stored_text` adds no note.
_MAX_UNREPORTED_CATEGORY_COUNT = 10

_PERCENT_SIGN = "%"


def infer_kind(options: ColumnOptions, profile: ColumnProfile, notes: list[str]) -> ColumnKind:
    """Return the kind of a column. `infer_date_column` later distinguishes DATETIME from DATE."""
    if options.kind is not None:
        return options.kind
    if _is_stored_as_text(options, profile):
        return ColumnKind.TEXT
    if profile.value_count == 0:
        # Markers such as "None" are missing values only among numbers and dates.
        na_markers = TEXT_NA_VALUES if options.detect_missing else frozenset()
        return ColumnKind.EMPTY if profile.na_markers <= na_markers else ColumnKind.TEXT
    if profile.boolean_count == profile.value_count:
        return ColumnKind.BOOLEAN

    kind = ColumnKind.NUMBER if profile.number_count >= profile.date_count else ColumnKind.DATE
    parsed_count = _count_parsed_cells(profile, kind)
    unparsed_count = profile.value_count - parsed_count
    if parsed_count <= unparsed_count:
        return ColumnKind.TEXT
    if kind == ColumnKind.NUMBER and _has_categorical_numbers(profile):
        return ColumnKind.TEXT
    if kind == ColumnKind.DATE and profile.season_count == parsed_count:
        return ColumnKind.TEXT
    has_varied_texts = len(profile.text_examples) >= MAX_TEXT_EXAMPLES
    max_unparsed_fraction = _MAX_UNPARSED_FRACTION_IF_VARIED if has_varied_texts else _MAX_UNPARSED_FRACTION
    if unparsed_count <= max(1, max_unparsed_fraction * profile.value_count):
        return kind
    is_continuous = kind == ColumnKind.DATE or _has_continuous_numbers(profile)
    if is_continuous and len(profile.text_examples) <= _MAX_PLACEHOLDER_COUNT:
        return kind
    notes.append(_describe_text_fallback(options.header, profile, kind))
    return ColumnKind.TEXT


def _is_stored_as_text(options: ColumnOptions, profile: ColumnProfile) -> bool:
    """Return whether the file's own types show that the column is text."""
    if options.is_declared_text:
        return options.date_order is None or 2 * profile.date_count <= profile.value_count
    return options.has_numeric_labels


def report_stored_text(
    options: ColumnOptions, profile: ColumnProfile, column: Column, notes: list[str]
) -> None:
    """Add a note if `column` would have been read as numbers or dates, had the file not stored it as text."""
    if options.kind is not None or not _is_stored_as_text(options, profile):
        return
    if column.levels is not None:
        # A program chose the type of a Parquet column, whereas a workbook's cells are often text by accident.
        has_few_categories = options.is_declared_text and len(column.levels) <= _MAX_UNREPORTED_CATEGORY_COUNT
        if has_few_categories or (options.has_numeric_labels and has_duplicate_numbers(column.levels)):
            return
    kind = infer_kind(ColumnOptions(options.header), profile, notes=[])
    if kind == ColumnKind.NUMBER and profile.exact_range is None:
        advice = Message("To read them as numbers, list it in {@numeric}.")
    elif kind == ColumnKind.DATE:
        advice = Message("To read them as dates, set {@date_order}.")
    else:
        return
    message = Message(
        "column {column:repr} was read as text, because the file stores its {value_type} as text. {advice}",
        column=options.header,
        value_type=_describe_value_type(kind),
        advice=advice,
    )
    notes.append(ColumnNote(message, options.header))


def _count_parsed_cells(profile: ColumnProfile, kind: ColumnKind) -> int:
    """Return the number of cells that are values of `kind`, which is NUMBER or DATE."""
    return profile.number_count if kind == ColumnKind.NUMBER else profile.date_count


def _list_unparsed_cells(profile: ColumnProfile, kind: ColumnKind) -> list[Cell]:
    """Return examples of the cells that are neither missing nor values of `kind`, in row order."""
    other_summaries = profile.dates if kind == ColumnKind.NUMBER else profile.numbers
    cells = {summary.first_cell for summary in other_summaries.values()}
    return sorted(cells.union(profile.text_examples.values()))


def _has_categorical_numbers(profile: ColumnProfile) -> bool:
    """Return whether the numbers are labels.

    They are labels if all are bounds such as <30, if they are integers beyond 64 bits, or if some are zero-padded
    (007) and none has an unambiguous decimal or thousands separator.
    """
    if all(number_format.is_bound for number_format in profile.numbers):
        return True
    if profile.exact_range is not None and select_integer_dtype(*profile.exact_range) is None:
        return True
    styles = {number_format.style for number_format in profile.numbers}
    return NumberStyle.ZERO_PADDED in styles and styles.isdisjoint({NumberStyle.POINT, NumberStyle.COMMA})


def _has_continuous_numbers(profile: ColumnProfile) -> bool:
    return any(
        not summary.is_integer or summary.max_value > _MAX_ORDINAL_VALUE
        for summary in profile.numbers.values()
    )


def _describe_text_fallback(header: str, profile: ColumnProfile, majority_kind: ColumnKind) -> ColumnNote:
    """Return the note for a column that is read as text although most cells are of `majority_kind`."""
    parsed_count = _count_parsed_cells(profile, majority_kind)
    if majority_kind == ColumnKind.NUMBER:
        parsed_cells = format_count(parsed_count, "number", "numbers")
        advice: str = Message(" List it in {@numeric} to take those as missing.")
    else:
        parsed_cells = format_count(parsed_count, "date", "dates")
        advice = ""
    message = Message(
        "column {column:repr} was read as text: beside {parsed_cells} it has {unparsed_cells}, such as "
        "{cell}.{advice}",
        column=header,
        parsed_cells=parsed_cells,
        unparsed_cells=format_count(profile.value_count - parsed_count, "other cell", "other cells"),
        cell=_list_unparsed_cells(profile, majority_kind)[0],
        advice=advice,
    )
    return ColumnNote(message, header)


def infer_number_column(
    options: ColumnOptions, profile: ColumnProfile, conventions: FileConventions, notes: list[str]
) -> Column:
    """Return the `Column` of a numeric column, with its decimal separator, unit and range."""
    column = _create_parsed_column(options, profile, ColumnKind.NUMBER, notes)
    if options.require_finite and profile.infinite_cell is not None:
        raise TableError(
            Message(
                "column {column:repr} has {cell}, and no distance to that is finite. Write a number there, "
                "or leave the cell empty.",
                column=options.header,
                cell=profile.infinite_cell,
            )
        )
    if not profile.numbers:
        return column
    if options.training_column is None:
        _report_bounds(options.header, profile, notes)

    decimal = resolve_decimal_separator(options, profile, conventions, notes)
    summary = _summarize_numbers(profile, decimal)
    unit = _resolve_unit(options, profile)
    power = _resolve_power(options, unit, summary, notes)
    column = replace(column, decimal=decimal, unit=unit, power=power, suffixes=profile.removed_suffixes)
    has_finite_values = summary.min_value <= summary.max_value
    if not has_finite_values:
        return column
    exact_range = profile.exact_range
    if exact_range is not None and power == 0 and select_integer_dtype(*exact_range) is not None:
        return replace(column, low=exact_range[0], high=exact_range[1], whole=True)
    if profile.has_rounded_decimals or profile.long_integer_range is not None:
        message = Message(
            "column {column:repr} has numbers with more digits than a float keeps, so they were rounded. To keep "
            "every digit, list it in {@categorical}.",
            column=options.header,
        )
        notes.append(ColumnNote(message, options.header))
    has_long_numbers = profile.has_long_float or summary.max_magnitude >= MAX_EXACT_INTEGER
    return replace(
        column,
        low=summary.min_value * 10**power,
        high=summary.max_value * 10**power,
        whole=summary.is_integer and power == 0 and not has_long_numbers,
    )


def infer_date_column(
    options: ColumnOptions, profile: ColumnProfile, conventions: FileConventions, notes: list[str]
) -> Column:
    """Return the `Column` of a DATE or DATETIME column, with its date order and range."""
    serial_profile = resolve_serial_dates(options.header, profile, notes)
    profile = serial_profile or profile
    column = _create_parsed_column(options, profile, ColumnKind.DATE, notes)
    column = replace(column, has_serial_dates=serial_profile is not None)
    profile, first_year = resolve_century(options, profile, notes)
    order = resolve_date_order(options, profile, conventions, notes)
    summaries = [
        summary
        for date_format, summary in profile.dates.items()
        if date_format.validity == DateValidity.ORDER_INDEPENDENT or date_format.order == order
    ]
    has_time_of_day = not all(summary.is_integer for summary in summaries)
    if options.kind == ColumnKind.DATETIME or has_time_of_day:
        column = replace(column, kind=ColumnKind.DATETIME)
    if not summaries:
        return column
    summary = merge_summaries(summaries)
    return replace(
        column, date_order=order, first_year=first_year, low=summary.min_value, high=summary.max_value
    )


def _create_parsed_column(
    options: ColumnOptions, profile: ColumnProfile, kind: ColumnKind, notes: list[str]
) -> Column:
    """Return a NUMBER or DATE `Column` in which the cells that cannot be parsed are missing values."""
    unparsed_cells = _list_unparsed_cells(profile, kind)
    unparsed_texts = [cell.text for cell in unparsed_cells]
    if unparsed_cells:
        _check_unparsed_cells(options, profile, kind, unparsed_cells)
        unparsed_count = profile.value_count - _count_parsed_cells(profile, kind)
        message = Message(
            "column {column:repr} holds {value_type}, so {unparsed_cells} became missing, from row {first_row} "
            "on: {texts:list}.",
            column=options.header,
            value_type=_describe_value_type(kind),
            unparsed_cells=format_count(unparsed_count, "other cell", "other cells"),
            first_row=unparsed_cells[0].row_number,
            texts=unparsed_texts,
        )
        notes.append(ColumnNote(message, options.header, NoteKind.UNPARSED_VALUES))
    return replace(options.create_column(kind), gaps=sorted(profile.na_markers), words=unparsed_texts)


def _check_unparsed_cells(
    options: ColumnOptions, profile: ColumnProfile, kind: ColumnKind, unparsed_cells: list[Cell]
) -> None:
    """Raise `TableError` if no cell is of `kind`, or if most are not and the training column was.

    Texts that were missing values in training too are never an error.
    """
    parsed_count = _count_parsed_cells(profile, kind)
    training_column = options.training_column
    if training_column is None:
        training_texts = set()
        is_mismatch = parsed_count == 0
    else:
        training_texts = {fold_category(text) for text in training_column.words}
        is_mismatch = 2 * parsed_count < profile.value_count
    new_cells = [cell for cell in unparsed_cells if fold_category(cell.text) not in training_texts]
    if is_mismatch and new_cells:
        raise TableError(
            Message(
                "column {column:repr} must hold {value_type}{training_clause}, but it has {cell}. Write "
                "{expected_value} there, or leave the cell empty.",
                column=options.header,
                value_type=_describe_value_type(kind),
                training_clause="" if training_column is None else Message(", as it did in training"),
                cell=new_cells[0],
                expected_value=Message("a number") if kind == ColumnKind.NUMBER else Message("a date"),
            )
        )


def _describe_value_type(kind: ColumnKind) -> str:
    return Message("numbers") if kind == ColumnKind.NUMBER else Message("dates")


def _report_bounds(header: str, profile: ColumnProfile, notes: list[str]) -> None:
    """Add a note if cells such as 3+ or <5 are read as numbers."""
    cells = [
        summary.first_cell for number_format, summary in profile.numbers.items() if number_format.is_bound
    ]
    if cells:
        message = Message(
            "column {column:repr} has open-ended values, such as {cell}, which were read as numbers.",
            column=header,
            cell=min(cells),
        )
        notes.append(ColumnNote(message, header))


def _summarize_numbers(profile: ColumnProfile, decimal: DecimalSeparator | None) -> CellSummary:
    """Return the summary of all numbers in `profile`, interpreted with the separator `decimal`."""
    thousands_style = None if decimal is None else AMBIGUOUS_STYLES[THOUSANDS_SEPARATORS[decimal]]
    summaries = []
    for number_format, summary in profile.numbers.items():
        if number_format.style == thousands_style:
            # The profile read this separator as a decimal one.
            summary = replace(
                summary,
                min_value=float(round(THOUSANDS_FACTOR * summary.min_value)),
                max_value=float(round(THOUSANDS_FACTOR * summary.max_value)),
                is_integer=True,
            )
        summaries.append(summary)
    return merge_summaries(summaries)


def _resolve_unit(options: ColumnOptions, profile: ColumnProfile) -> str | None:
    """Return the column's only unit, or None if it has none.

    A number without a unit has the unit of the other numbers. Percentages are the exception, because 0.5
    beside 50% may mean 50% or 0.5%. Zero is the same in any unit.
    """
    cells_by_unit = {}
    for number_format, summary in profile.numbers.items():
        is_zero = summary.min_value == 0 and summary.max_value == 0
        if number_format.unit or not is_zero:
            cells_by_unit[number_format.unit] = summary.first_cell
    if _PERCENT_SIGN not in cells_by_unit:
        cells_by_unit.pop("", None)
    if not cells_by_unit:
        return None
    if len(cells_by_unit) > 1:
        first_cell, second_cell, *_ = sorted(cells_by_unit.values())
        raise TableError(
            Message(
                "column {column:repr} mixes units: {first_cell} and {second_cell}. "
                "Convert them to one, or list the column in {@categorical}.",
                column=options.header,
                first_cell=first_cell,
                second_cell=second_cell,
            )
        )

    unit, cell = cells_by_unit.popitem()
    training_unit = None if options.training_column is None else options.training_column.unit
    if training_unit and unit != training_unit:
        raise TableError(
            Message(
                "column {column:repr} has {cell}, but training had {training_unit}. Convert it.",
                column=options.header,
                cell=cell,
                training_unit=training_unit,
            )
        )
    return unit


def _resolve_power(options: ColumnOptions, unit: str | None, summary: CellSummary, notes: list[str]) -> int:
    """Return the power of ten to multiply the column's numbers by.

    12% is 0.12, as in a spreadsheet. If only one of this file and the training file has percent signs, the
    other may represent 12% as 12 or as 0.12, so the training range decides.
    """
    is_percentage = unit == _PERCENT_SIGN
    power = PERCENT_POWER if is_percentage else 0
    training_column = options.training_column
    if training_column is None or is_percentage == (training_column.unit == _PERCENT_SIGN):
        return power

    plausible_powers = [
        candidate
        for candidate in (0, PERCENT_POWER)
        if has_training_magnitude(summary, 10**candidate, training_column)
    ]
    if len(plausible_powers) == 1:
        power = plausible_powers[0]
    elif plausible_powers and is_percentage:
        # Small percentages are plausible at both scales, but a training column of fractions has no large value.
        training_has_percentages = (training_column.high or 0) > _MAX_FRACTION_VALUE
        power = 0 if training_has_percentages else PERCENT_POWER

    message = Message(
        "column {column:repr} has a percent sign in only one of this file and training. Numbers such as "
        "{cell} were {conversion}.",
        column=options.header,
        cell=summary.first_cell,
        conversion=Message("divided by 100") if power else Message("taken as written"),
    )
    notes.append(ColumnNote(message, options.header))
    return power


def report_out_of_range_values(options: ColumnOptions, column: Column, notes: list[str]) -> None:
    """Add a note if `column` has values far outside the training range."""
    training_column = options.training_column
    if training_column is None or training_column.cyclic:
        return
    if (
        training_column.low is None
        or training_column.high is None
        or column.low is None
        or column.high is None
    ):
        return

    message = describe_out_of_range_values(
        options.header,
        (column.low, column.high),
        (training_column.low, training_column.high),
        is_date=column.kind != ColumnKind.NUMBER,
    )
    if message is not None:
        notes.append(ColumnNote(message, options.header))
