"""Detect columns that should not be features: empty and constant columns, identifiers and free text."""

import re
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum

import polars as pl

from vizinho.i18n.formatting import normalize_name
from vizinho.i18n.language import gettext_noop
from vizinho.workflow.row_ids import (
    ID_NAME,
    MIN_UNIQUE_IDS,
    ScreenedTable,
    has_id_name,
    is_mostly_distinct,
    is_row_id,
)
from vizinho.workflow.series import is_long_integer_series

# The patterns match the result of `normalize_name`, in English or Portuguese.
_SUBJECT_NOUN = (
    "subj|(subject|household|account)(?= ?(id|key|code|n))"
    "|patient|participant|person|customer|client|student|user|employee|speaker"
    "|paciente|cliente|aluno|sujeito|participante|domic[ií]lio"
)
#: The identifier of a person, household or account.
_SUBJECT_ID_NAME = re.compile(
    rf"^(id |cod |c[oó]digo |n[uú]mero )?({_SUBJECT_NOUN}) ?(id|key|code|number|num|no|nbr|nr|name)?$"
    "|^(pid|ptid|mrn|e ?mail)$"
)

#: A column whose name matches `_SUBJECT_ID_NAME` needs only this many distinct values.
_MIN_UNIQUE_SUBJECT_IDS = 5
#: An identifier groups the rows if at least this fraction of its values repeat an earlier one.
_MIN_REPEAT_FRACTION = 0.02
#: A text with at least this many words is a sentence.
_MIN_SENTENCE_WORDS = 4
#: Sentences are free text if there are at most this many rows for each distinct one.
_MAX_ROWS_PER_SENTENCE = 6


class ExclusionReason(StrEnum):
    """Why a column is not a feature. The values appear in the JSON output."""

    EMPTY = gettext_noop("empty")
    CONSTANT = gettext_noop("constant")
    ROW_ID = gettext_noop("row id")
    REPEATED_ID = gettext_noop("repeated id")
    FREE_TEXT = gettext_noop("free text")
    ROW_WEIGHT = gettext_noop("row weight")

    @property
    def is_overridable(self) -> bool:
        """Whether the option `keep` can make a useful feature of the column."""
        return self in (ExclusionReason.ROW_ID, ExclusionReason.REPEATED_ID, ExclusionReason.FREE_TEXT)


def find_excluded_columns(table: ScreenedTable, kept: Collection[str] = ()) -> dict[str, ExclusionReason]:
    """Return the reason for each column, except those in `kept`, that should not be a feature."""
    reasons = {
        column.name: _find_exclusion_reason(column, table)
        for column in table.columns
        if column.name not in kept
    }
    return {name: reason for name, reason in reasons.items() if reason is not None}


def find_long_integer_labels(columns: Iterable[pl.Series], quantities: Collection[str]) -> set[str]:
    """Return the `columns`, except `quantities`, of repeated integers too long for float64. They are categories."""
    return {
        column.name
        for column in columns
        if column.name not in quantities
        and is_long_integer_series(column)
        and not is_mostly_distinct(column.drop_nulls())
    }


def select_id_column(exclusions: Mapping[str, ExclusionReason]) -> str | None:
    """Return the excluded column that best labels the rows, or None if none is an identifier.

    A column with an identifier's name takes precedence, and then a row id over a repeated id.
    """
    row_ids = [name for name, reason in exclusions.items() if reason == ExclusionReason.ROW_ID]
    repeated_ids = [name for name, reason in exclusions.items() if reason == ExclusionReason.REPEATED_ID]
    candidates = row_ids + repeated_ids
    named_candidates = [name for name in candidates if has_id_name(name)]
    return next(iter(named_candidates or candidates), None)


def is_repeated_id(column: pl.Series) -> bool:
    """Return whether the column's name and values show an identifier of entities that have several rows."""
    is_integer = column.dtype.is_integer()
    if not (is_integer or column.dtype == pl.String):
        return False
    name = normalize_name(column.name)
    # A text column named "subject" is as likely to hold topics as people.
    if _SUBJECT_ID_NAME.search(name) or (name == "subject" and is_integer):
        min_unique_count = _MIN_UNIQUE_SUBJECT_IDS
    elif ID_NAME.search(name):
        min_unique_count = MIN_UNIQUE_IDS
    else:
        return False

    values = column.drop_nulls()
    is_mostly_observed = 2 * len(values) > len(column)
    max_unique_count = (1 - _MIN_REPEAT_FRACTION) * len(values)
    return is_mostly_observed and min_unique_count <= values.n_unique() <= max_unique_count


def _find_exclusion_reason(column: pl.Series, table: ScreenedTable) -> ExclusionReason | None:
    # polars would read a name such as "^a$" as a pattern.
    values = column.alias("value").drop_nulls()
    if values.is_empty():
        return ExclusionReason.EMPTY
    if len(values) == len(column) and values.min() == values.max():
        return ExclusionReason.CONSTANT
    if values.dtype == pl.String and _is_free_text(values):
        return ExclusionReason.FREE_TEXT
    return ExclusionReason.ROW_ID if is_row_id(column, table) else None


def _is_free_text(values: pl.Series) -> bool:
    """Return whether most of the distinct `values` are sentences, and they seldom repeat."""
    if not values.str.contains(" ", literal=True).any():
        return False
    has_sentence = values.str.count_matches(" ", literal=True) + 1 >= _MIN_SENTENCE_WORDS
    if not has_sentence.any():
        return False
    sentence_count = values.filter(has_sentence).n_unique()
    unique_count = values.n_unique()
    is_mostly_sentences = 2 * sentence_count > unique_count
    return is_mostly_sentences and unique_count >= max(MIN_UNIQUE_IDS, len(values) / _MAX_ROWS_PER_SENTENCE)
