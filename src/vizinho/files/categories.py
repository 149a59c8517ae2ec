"""Inference of the categories of a text or boolean column from the counts of its distinct cells.

`cell_counts` is None throughout for a column that has too many distinct cells to count.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import polars as pl

from vizinho.files.column import Column, ColumnKind
from vizinho.files.conventions import FileConventions
from vizinho.files.errors import TableError
from vizinho.files.na_values import get_typed_na_values, normalize_na_value
from vizinho.files.notes import ColumnNote, NoteKind
from vizinho.files.options import ColumnOptions
from vizinho.i18n.formatting import format_count, format_list
from vizinho.i18n.messages import Message
from vizinho.parsing.literals import BOOLEAN_SPELLINGS, TEXT_NA_VALUES, parse_number
from vizinho.parsing.spelling import (
    fold_category,
    group_by_key,
    match_categories,
    merge_categories,
    normalize_strings,
)

#: The values of `Column.spellings` in a boolean column.
TRUE_CATEGORY = "true"
FALSE_CATEGORY = "false"

#: The one missing-value marker that is also a common abbreviation, as for North America and Namibia.
_AMBIGUOUS_MARKER = "NA"
_ABBREVIATION_PATTERN = re.compile("[A-Z]{2,5}")


def infer_boolean_column(options: ColumnOptions, cell_counts: Counter[str] | None) -> Column:
    """Return a BOOLEAN `Column`, whose `spellings` map each cell to `TRUE_CATEGORY` or `FALSE_CATEGORY`."""
    if cell_counts is None:
        raise TableError(
            Message("column {column:repr} has many values. Write true or false there.", column=options.header)
        )

    spellings = {}
    na_markers = set()
    cells = sorted(cell_counts)
    for cell, text in zip(cells, normalize_strings(cells), strict=True):
        value = BOOLEAN_SPELLINGS.get(fold_category(text))
        if value is not None:
            spellings[cell] = TRUE_CATEGORY if value else FALSE_CATEGORY
        # If the kind was inferred, the profile has shown that all other cells are missing values.
        elif options.kind is not None and text not in TEXT_NA_VALUES:
            raise TableError(
                Message(
                    "column {column:repr} has {text:repr}. Write true or false there.",
                    column=options.header,
                    text=text,
                )
            )
        elif text:
            na_markers.add(text)
    return replace(options.create_column(ColumnKind.BOOLEAN), spellings=spellings, gaps=sorted(na_markers))


def infer_text_column(
    options: ColumnOptions,
    cell_counts: Counter[str] | None,
    row_count: int,
    conventions: FileConventions,
    notes: list[str],
) -> Column:
    """Return a TEXT `Column` with its categories, and append any warnings to `notes`.

    Text that the file declares is kept verbatim. Otherwise each cell is mapped to a training category if it
    matches one, and else to its most frequent variant.
    """
    header = options.header
    column = options.create_column(ColumnKind.TEXT)
    training_column = options.training_column
    training_categories = None if training_column is None else training_column.levels
    if options.is_declared_text and (training_column is None or training_column.verbatim):
        return _create_verbatim_column(options, cell_counts, notes)
    if cell_counts is None:
        if training_categories is not None:
            message = Message(
                "column {column:repr} has too many levels to match their letter case.", column=header
            )
            notes.append(ColumnNote(message, header))
        return replace(column, verbatim=not options.detect_missing)

    text_by_cell = dict(zip(cell_counts, normalize_strings(cell_counts), strict=True))
    text_counts: Counter[str] = Counter()
    for cell, text in text_by_cell.items():
        text_counts[text] += cell_counts[cell]
    if cell_counts.total() < row_count:
        text_counts[""] += row_count - cell_counts.total()
    na_texts = _find_na_markers(options, text_counts, conventions, notes) | _find_custom_na_texts(
        text_counts, column
    )
    value_counts = {text: count for text, count in text_counts.items() if text not in na_texts}

    training_matches = match_categories(value_counts, training_categories or [])
    unmatched_counts = {text: count for text, count in value_counts.items() if text not in training_matches}
    new_categories = merge_categories(unmatched_counts)
    category_by_text = training_matches | new_categories
    categories = sorted(set(category_by_text.values()))
    spellings = {
        cell: category_by_text[text]
        for cell, text in sorted(text_by_cell.items())
        if text in category_by_text and category_by_text[text] != cell
    }
    column = replace(column, levels=categories, spellings=spellings, gaps=sorted(na_texts - {""}))

    if training_categories is None:
        _report_case_variants(header, categories, notes)
        return column
    unseen_categories = sorted(set(new_categories.values()))
    _report_inexact_matches(header, training_matches, notes)
    _report_unseen_categories(header, unseen_categories, training_categories, notes)
    return replace(column, unseen=unseen_categories)


def _create_verbatim_column(
    options: ColumnOptions, cell_counts: Counter[str] | None, notes: list[str]
) -> Column:
    """Return a TEXT `Column` in which each distinct cell is a category, unless the option `missing` lists it."""
    column = replace(options.create_column(ColumnKind.TEXT), verbatim=True)
    training_column = options.training_column
    if training_column is None and isinstance(options.dtype, pl.Enum):
        na_values = get_typed_na_values(column)
        order = [category for category in options.dtype.categories if category not in na_values]
        column = replace(column, order=order)
    if cell_counts is None:
        return column

    categories = sorted(cell_counts.keys() - get_typed_na_values(column))
    column = replace(column, levels=categories)
    if training_column is None or training_column.levels is None:
        return column
    unseen_categories = sorted(set(categories).difference(training_column.levels))
    _report_unseen_categories(options.header, unseen_categories, training_column.levels, notes)
    return replace(column, unseen=unseen_categories)


def _find_custom_na_texts(texts: Collection[str], column: Column) -> set[str]:
    """Return the normalized `texts` that are among the column's additional missing values, `column.codes`."""
    if not column.codes:
        return set()
    return {text for text in texts if normalize_na_value(text) in column.codes}


def _find_na_markers(
    options: ColumnOptions, texts: Collection[str], conventions: FileConventions, notes: list[str]
) -> set[str]:
    """Return the empty string, and the standard missing-value markers in `texts` that are not categories here."""
    if not options.detect_missing:
        return {""}
    markers = {marker for marker in TEXT_NA_VALUES if marker in texts}
    if "+" in texts:
        # In a column that has the category "+", minus signs are categories too.
        markers -= {"-", "--"}
    if options.training_column is not None:
        markers.difference_update(normalize_strings(options.training_column.levels or ()))
    elif _AMBIGUOUS_MARKER in markers and _AMBIGUOUS_MARKER not in options.na_values:
        other_texts = [text for text in texts if text not in markers]
        if _is_marker_a_category(options.header, other_texts, markers, conventions, notes):
            markers.remove(_AMBIGUOUS_MARKER)
    return markers | {""}


def _is_marker_a_category(
    header: str, other_texts: list[str], markers: set[str], conventions: FileConventions, notes: list[str]
) -> bool:
    """Return whether "NA" is a category, not a missing value. Append a note if that is uncertain.

    It is a category if most of the column's `other_texts` are abbreviations, such as "EU". Otherwise it is missing
    if a numeric column of the file has "NA" too, if this column has other `markers` (including empty cells), or if
    `other_texts` are all numbers and booleans.
    """
    labels = [
        text for text in other_texts if parse_number(text) is None and text.lower() not in BOOLEAN_SPELLINGS
    ]
    abbreviations = [text for text in labels if _ABBREVIATION_PATTERN.fullmatch(text)]
    is_among_numbers = _AMBIGUOUS_MARKER in conventions.numeric_na_markers
    if 2 * len(abbreviations) > len(other_texts):
        if len(_AMBIGUOUS_MARKER) in map(len, abbreviations) and not is_among_numbers:
            return True
    elif is_among_numbers or not labels or markers - {_AMBIGUOUS_MARKER, ""}:
        return False
    elif "" in markers:
        message = Message(
            "column {column:repr} has empty cells and {marker:repr}, and both were taken as missing. If it is a "
            "level, give {@missing=none}.",
            column=header,
            marker=_AMBIGUOUS_MARKER,
        )
        notes.append(ColumnNote(message, header))
        return False

    message = Message(
        "column {column:repr} has {marker:repr}, which was kept as a level. If it stands for a missing "
        "value, list it in {@missing}.",
        column=header,
        marker=_AMBIGUOUS_MARKER,
    )
    notes.append(ColumnNote(message, header))
    return True


def _report_inexact_matches(header: str, training_matches: Mapping[str, str], notes: list[str]) -> None:
    variants = sorted(text for text, category in training_matches.items() if text != category.strip())
    if variants:
        message = Message(
            "column {column:repr} spells levels differently from training: {variants:list} were read as "
            "{categories:list}.",
            column=header,
            variants=variants,
            categories=[training_matches[variant] for variant in variants],
        )
        notes.append(ColumnNote(message, header))


def _report_unseen_categories(
    header: str, unseen_categories: list[str], training_categories: list[str], notes: list[str]
) -> None:
    if unseen_categories:
        message = Message(
            "column {column:repr} has {category_count} that training never saw: {unseen:list}. Training had "
            "{training_categories}.",
            column=header,
            category_count=format_count(len(unseen_categories), "level", "levels"),
            unseen=unseen_categories,
            training_categories=format_list(training_categories) if training_categories else Message("none"),
        )
        notes.append(ColumnNote(message, header, NoteKind.UNSEEN_CATEGORIES))


def _report_case_variants(header: str, categories: list[str], notes: list[str]) -> None:
    """Add a note if categories that differ only in case, such as the genotypes AA and Aa, were not merged."""
    groups = group_by_key(categories, fold_category).values()
    variants = [category for group in groups if len(group) > 1 for category in group]
    if variants:
        message = Message(
            "column {column:repr} has codes that differ only in letter case, and they were kept apart: "
            "{variants:list}. If they mean the same, write them one way.",
            column=header,
            variants=variants,
        )
        notes.append(ColumnNote(message, header))
