"""Resolution of the words and marks that follow a column's numbers, as in "998 CC", "8.9*" and "4512 p".

The number grammar has only common units, because one cell cannot show whether "12 Oak" is a quantity. Any other
word is a unit if the whole column shares it.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from vizinho.files.column import ColumnKind
from vizinho.files.column_profile import (
    MAX_TEXT_EXAMPLES,
    CellSummary,
    ColumnProfile,
    add_summary,
    merge_summaries,
)
from vizinho.files.notes import ColumnNote
from vizinho.files.options import ColumnOptions
from vizinho.i18n.messages import Message
from vizinho.parsing.spelling import fold_category

_FOOTNOTE_MARK_PATTERN = re.compile(" ?[*#†]+")
#: Eurostat's flags, such as "p" for provisional and "e" for estimated.
_STATISTICAL_FLAG_PATTERN = re.compile(" ?[bcdefinprsuz]{1,3}")
#: A file that has this missing-value marker follows Eurostat's conventions.
_EUROSTAT_NA_MARKER = ":"
#: The endings of codes such as 4G, of ordinals and of times of day.
_NON_UNIT_PATTERN = re.compile(r"\w[23.]?|st|nd|rd|th| ?[ap]m", re.IGNORECASE)
#: A plural "s" after at least two characters, so that units such as "ms" are unchanged.
_PLURAL_PATTERN = re.compile(r"(?<=\w\w)s$")


def resolve_suffixes(
    options: ColumnOptions, profile: ColumnProfile, file_na_markers: Collection[str], notes: list[str]
) -> ColumnProfile:
    """Return `profile` with the cells whose suffix is a unit or a flag counted as numbers, and the others as text."""
    summaries = _summarize_suffixes(options, profile)
    flags = _select_flags(options, summaries, file_na_markers)
    other_summaries = {suffix: summary for suffix, summary in summaries.items() if suffix not in flags}
    unitless_summaries = [*profile.numbers.values(), *(summaries[flag] for flag in flags)]
    units = _select_units(options, profile, other_summaries, unitless_summaries, notes)

    removed_suffixes = sorted([*flags, *units])
    numbers = dict(profile.numbers)
    text_count = profile.text_count
    examples = list(profile.text_examples.values())
    examples += [
        cell for cell in profile.suffixed_examples.values() if not cell.text.endswith(tuple(removed_suffixes))
    ]
    for suffix, formats in (profile.suffixed_numbers or {}).items():
        if suffix not in removed_suffixes:
            examples.append(merge_summaries(formats.values()).first_cell)
            continue
        for number_format, summary in formats.items():
            add_summary(numbers, number_format._replace(unit=units.get(suffix, number_format.unit)), summary)
            text_count -= summary.cell_count

    profile = replace(
        profile,
        numbers=numbers,
        text_count=text_count,
        text_examples={cell.text: cell for cell in sorted(set(examples))[:MAX_TEXT_EXAMPLES]},
        removed_suffixes=removed_suffixes,
        all_native=profile.all_native and not removed_suffixes,
    )
    if flags and options.training_column is None and 2 * profile.number_count > profile.value_count:
        message = Message(
            "column {column:repr} has numbers with a flag, such as {cell}. They were read without it.",
            column=options.header,
            cell=min(summaries[flag].first_cell for flag in flags),
        )
        notes.append(ColumnNote(message, options.header))
    return profile


def _summarize_suffixes(options: ColumnOptions, profile: ColumnProfile) -> dict[str, CellSummary]:
    """Return the summary of the cells with each suffix that may be removed."""
    is_text = options.is_declared_text if options.kind is None else options.kind != ColumnKind.NUMBER
    if is_text or profile.suffixed_numbers is None:
        return {}
    # Texts that were missing values in training stay so.
    training_unparsed_texts = [] if options.training_column is None else options.training_column.words
    na_texts = {fold_category(text) for text in training_unparsed_texts}
    summaries = {
        suffix: merge_summaries(formats.values()) for suffix, formats in profile.suffixed_numbers.items()
    }
    return {
        suffix: summary
        for suffix, summary in summaries.items()
        if fold_category(summary.first_cell.text) not in na_texts
    }


def _select_flags(
    options: ColumnOptions, summaries: Mapping[str, CellSummary], file_na_markers: Collection[str]
) -> list[str]:
    """Return the suffixes that only annotate their numbers.

    Letters may also be a multiplier or part of a code, as in "3 bn" and "12b". They are flags only if the file
    follows Eurostat's conventions, or if they were flags in training.
    """
    is_from_eurostat = any(marker.startswith(_EUROSTAT_NA_MARKER) for marker in file_na_markers)
    training_column = options.training_column
    training_flags = [] if training_column is None or training_column.unit else training_column.suffixes
    return [
        suffix
        for suffix in summaries
        if _FOOTNOTE_MARK_PATTERN.fullmatch(suffix)
        or suffix in training_flags
        or (is_from_eurostat and _STATISTICAL_FLAG_PATTERN.fullmatch(suffix))
    ]


def _select_units(
    options: ColumnOptions,
    profile: ColumnProfile,
    summaries: Mapping[str, CellSummary],
    unitless_summaries: list[CellSummary],
    notes: list[str],
) -> dict[str, str]:
    """Map the suffixes that spell the column's unit to that unit.

    `summaries` has the cells of each candidate suffix, and `unitless_summaries` the numbers without a candidate
    suffix. If any of the latter is nonzero, the suffix is not a unit: in a column with 900000, "2 million" is not 2.
    """
    training_column = options.training_column
    if training_column is not None and training_column.kind == ColumnKind.NUMBER:
        if training_column.unit is None:
            return {}
        spellings = [suffix for suffix in summaries if _fold_unit(suffix) == _fold_unit(training_column.unit)]
        if spellings:
            return dict.fromkeys(spellings, training_column.unit)

    summaries = {
        suffix: summary for suffix, summary in summaries.items() if not _NON_UNIT_PATTERN.fullmatch(suffix)
    }
    cell_counts: Counter[str] = Counter()
    for suffix, summary in summaries.items():
        cell_counts[_fold_unit(suffix)] += summary.cell_count
    if not cell_counts:
        return {}
    folded_unit = min(cell_counts, key=lambda unit: (-cell_counts[unit], unit))
    is_numeric_required = options.kind == ColumnKind.NUMBER
    if not is_numeric_required and 2 * cell_counts[folded_unit] <= profile.value_count:
        return {}

    spellings = [suffix for suffix in summaries if _fold_unit(suffix) == folded_unit]
    most_frequent_spelling = min(spellings, key=lambda suffix: (-summaries[suffix].cell_count, suffix))
    conflicts = [summary.first_cell for summary in unitless_summaries if summary.max_magnitude != 0]
    if not is_numeric_required:
        conflicts += [summary.first_cell for suffix, summary in summaries.items() if suffix not in spellings]
    if not conflicts:
        return dict.fromkeys(spellings, most_frequent_spelling.strip())
    # Without a space, cells such as 1Story and 1.5Fin are more likely to be codes than quantities.
    if not is_numeric_required and most_frequent_spelling.startswith(" "):
        message = Message(
            "column {column:repr} was read as text, because it mixes units: {first_cell} and {second_cell}. Convert "
            "them to one, or list the column in {@numeric} to keep one and take the others as missing.",
            column=options.header,
            first_cell=summaries[most_frequent_spelling].first_cell,
            second_cell=min(conflicts),
        )
        notes.append(ColumnNote(message, options.header))
    return {}


def _fold_unit(unit: str) -> str:
    """Return a comparison key without spacing or a plural ending. Case is significant, as in mW and MW."""
    return _PLURAL_PATTERN.sub("", unit.strip(" ."))
