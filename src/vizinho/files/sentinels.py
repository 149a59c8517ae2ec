"""Detection of sentinels: numbers such as -999 that stand for a missing value.

A repeated round number far outside the rest of its column may equally be a fee or a price, so it is only
reported. It is masked if the table has one of two kinds of evidence:

- It is a conventional negative code, such as -999, and no other value of its column is negative or near it.
- It lies outside the other values of several unrelated columns.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from itertools import product, takewhile
from typing import NamedTuple

import polars as pl

from vizinho.files.column import Column, ColumnKind
from vizinho.files.na_values import format_na_number
from vizinho.i18n.messages import Message

#: The conventional missing-value codes: -9; runs of nines (99, -999.9), which in surveys may end in 7 or 8 (998);
#: four or more equal digits (8888); and the null values of well logs (-999.25) and 16-bit instruments (-32768).
_CONVENTIONAL_CODE_PATTERN = re.compile(r"-9(\.9+)?|-?9+([78]|9(\.9+)?)|-?([1-8])\4{3,}|-999\.25|-3276[78]")
#: One digit followed by at least two zeros. ±100 is excluded, because it is a valid percentage.
_ROUND_NUMBER_PATTERN = re.compile(r"(?!-?100$)-?[1-9]00+")

#: The number of distinct values that are examined at each end of a column's range.
_TAIL_SIZE = 12
#: A value is an outlier at this distance from the column's other values, as a multiple of their range.
_MIN_OUTLIER_DISTANCE = 2
#: The distance that a conventional negative code needs in a column that has both negative and positive values.
_MIN_MIXED_SIGN_DISTANCE = 10
#: A code above this value, such as -9, is a plausible measurement, so it is masked only if several columns have it.
_MAX_SINGLE_COLUMN_CODE = -99
#: The number of columns that must share a code. A positive one needs more, since a price recurs in a total.
_MIN_COLUMNS_IF_NEGATIVE = 2
_MIN_COLUMNS_IF_POSITIVE = 3

type _ValueIterator = Callable[[list[Column]], Iterable[pl.Series]]


class Sentinel(NamedTuple):
    """A number that occurs in a column, and stands or may stand for a missing value."""

    value: float
    column: str
    is_masked: bool
    """Whether there is evidence that it is a code. If not, it is kept as a value."""


class _Tails(NamedTuple):
    """The smallest and largest distinct values of a column."""

    row_counts: Mapping[float, int]
    candidates: list[float]
    """The values at either end that have the form of a code, and lie outside `other_values`."""
    other_values: list[float]
    """In increasing order."""


def find_na_values(
    columns: list[Column], iter_values: _ValueIterator, *, detect: bool
) -> tuple[list[Column], list[Sentinel]]:
    """Detect the sentinels of numeric columns, and exclude all missing values from the columns' ranges.

    Parameters
    ----------
    columns : list of Column
        The columns of a table. Their ranges may include missing values.
    iter_values : callable
        Takes some of the columns, and yields their values in any number of chunks, each named as its column.
        It is called at most once, and only with columns whose minimum or maximum may be a missing value.
    detect : bool
        Whether to detect sentinels. If False, only the ranges are updated.

    Returns
    -------
    columns : list of Column
        The columns with updated `codes`, `low` and `high`.
    sentinels : list of Sentinel
        The numbers that were masked or that should be reported. `describe_sentinels` converts them to notes.
    """
    candidate_columns = [column for column in columns if _may_contain_na_values(column, detect)]
    row_counts = _count_tail_values(candidate_columns, iter_values)
    sentinels = _detect_sentinels(row_counts) if detect else []
    codes_by_column = defaultdict(list)
    for sentinel in sentinels:
        if sentinel.is_masked:
            codes_by_column[sentinel.column].append(sentinel.value)
    negative_codes = {code for codes in codes_by_column.values() for code in codes if code < 0}

    updated_columns = []
    for column in columns:
        if _get_numeric_bounds(column):
            column = _add_codes(column, codes_by_column[column.name], row_counts, negative_codes)
        updated_columns.append(column)
    return updated_columns, sentinels


def describe_sentinels(sentinels: Iterable[Sentinel], ignored_columns: Collection[str] = ()) -> list[str]:
    """Return one note for each value that was masked or kept. No note mentions `ignored_columns`."""
    column_names = defaultdict(list)
    for sentinel in sentinels:
        if sentinel.column not in ignored_columns:
            column_names[sentinel.value, sentinel.is_masked].append(sentinel.column)

    notes: list[str] = []
    for (value, is_masked), names in sorted(column_names.items()):
        if is_masked:
            note = Message(
                "{sentinel} was taken as a missing value in {columns:list}, as it lies far outside the rest. If it "
                "is a real value, give {@missing=none}.",
                sentinel=format_na_number(value),
                columns=names,
            )
        else:
            note = Message(
                "{sentinel} lies far outside the rest of {columns:list}, and was kept as a value. If it stands "
                "for a missing one, list it in {@missing}.",
                sentinel=format_na_number(value),
                columns=names,
            )
        notes.append(note)
    return notes


def _add_codes(
    column: Column,
    codes: list[float],
    row_counts: Mapping[str, Mapping[float, int]],
    negative_codes: set[float],
) -> Column:
    """Return `column` with the detected `codes`, and with a range that excludes all of its codes."""
    valid_values = set(row_counts.get(column.name, _get_numeric_bounds(column))).difference(codes)
    bounds = sorted(valid_values)
    # Also register the negative codes of other columns, because a query file may use them in this column.
    propagated_codes = {code for code in negative_codes if _lies_outside(code, bounds)}
    return replace(
        column,
        codes=[*column.codes, *sorted(propagated_codes.union(codes))],
        low=column.low if column.low in valid_values else min(valid_values, default=None),
        high=column.high if column.high in valid_values else max(valid_values, default=None),
    )


def _get_numeric_bounds(column: Column) -> list[float]:
    """Return the minimum and maximum of a numeric column, or an empty list if it has none."""
    if column.kind != ColumnKind.NUMBER or column.low is None or column.high is None:
        return []
    return [column.low, column.high]


def _may_contain_na_values(column: Column, detect: bool) -> bool:
    """Return whether the column's minimum or maximum is a missing value, or could be a sentinel."""
    return any(
        bound in column.codes or (detect and _has_code_form(bound)) for bound in _get_numeric_bounds(column)
    )


def _count_tail_values(columns: list[Column], iter_values: _ValueIterator) -> dict[str, dict[float, int]]:
    """Return the row counts of each column's smallest and largest finite values, except `Column.codes`."""
    if not columns:
        return {}
    counters = {column.name: Counter[float]() for column in columns}
    for chunk in iter_values([replace(column, codes=[]) for column in columns]):
        values = chunk.alias("value").drop_nulls()
        value_counts = values.filter(values.is_finite()).value_counts()
        largest = value_counts.top_k(_TAIL_SIZE, by="value")
        smallest = value_counts.bottom_k(_TAIL_SIZE, by="value")
        # The two tails may overlap, and the dictionary removes the duplicates.
        counters[chunk.name].update(dict(largest.rows() + smallest.rows()))

    tails = {}
    for column in columns:
        # Only the values in the tails of the entire column were counted in every chunk.
        counts = sorted(counters[column.name].items())
        tail_counts = counts[:_TAIL_SIZE] + counts[-_TAIL_SIZE:]
        tails[column.name] = {value: count for value, count in tail_counts if value not in column.codes}
    return tails


def _detect_sentinels(row_counts: Mapping[str, Mapping[float, int]]) -> list[Sentinel]:
    """Return the sentinels of a table, from the row counts of each column's tail values."""
    tails_by_column = {name: _split_tails(counts) for name, counts in row_counts.items()}
    tails_by_value = defaultdict(list)
    for tails in tails_by_column.values():
        for value in tails.candidates:
            tails_by_value[value].append(tails)
    codes = {
        value
        for value, all_tails in tails_by_value.items()
        if any(_is_sentinel_within_column(value, tails) for tails in all_tails)
        or _is_sentinel_across_columns(value, all_tails)
    }
    return [
        Sentinel(float(value), name, is_masked=value in codes)
        for name, tails in tails_by_column.items()
        for value in tails.candidates
        if value in codes or _is_repeated_outlier(value, tails)
    ]


def _split_tails(row_counts: Mapping[float, int]) -> _Tails:
    """Separate the longest runs of candidates at both ends of a column from its other values."""
    values = sorted(row_counts)
    for lower_run, upper_run in product(_list_candidate_runs(values), _list_candidate_runs(values[::-1])):
        other_values = values[len(lower_run) : len(values) - len(upper_run)]
        candidates = lower_run + upper_run
        if all(_lies_outside(value, other_values) for value in candidates):
            return _Tails(row_counts, candidates, other_values)
    return _Tails(row_counts, [], values)


def _list_candidate_runs(values: list[float]) -> list[list[float]]:
    """Return the prefixes of `values` that may consist of sentinels, from the longest to the empty one.

    Such a prefix has only conventional codes, or is a single round number.
    """
    run = list(takewhile(_is_conventional_code, values))
    if not run:
        run = list(filter(_has_code_form, values[:1]))
    return [run[:length] for length in range(len(run), -1, -1)]


def _is_sentinel_within_column(value: float, tails: _Tails) -> bool:
    """Return whether the candidate `value` is a code on the evidence of its own column."""
    if value > _MAX_SINGLE_COLUMN_CODE or not _is_conventional_code(value):
        return False
    other_values = sorted(tails.other_values + [other for other in tails.candidates if other > 0])
    distance = _compute_relative_distance(value, other_values)
    if other_values[0] >= 0:
        return True
    # A column without positive values may be one of prices with the opposite sign.
    return other_values[-1] > 0 and distance >= _MIN_MIXED_SIGN_DISTANCE


def _is_repeated_outlier(value: float, tails: _Tails) -> bool:
    """Return whether the candidate `value` repeats, and is far from the other values."""
    return (
        tails.row_counts[value] > 1
        and _compute_relative_distance(value, tails.other_values) >= _MIN_OUTLIER_DISTANCE
    )


def _is_sentinel_across_columns(value: float, all_tails: list[_Tails]) -> bool:
    """Return whether `value` is a code because it is a candidate in enough unrelated columns."""
    if not any(_is_repeated_outlier(value, tails) for tails in all_tails):
        return False
    # Related columns, such as net and gross amounts, can share a real value. So if all ranges overlap, the columns
    # in which `value` occurs equally often count as one.
    largest_minimum = max(tails.other_values[0] for tails in all_tails)
    smallest_maximum = min(tails.other_values[-1] for tails in all_tails)
    if largest_minimum > smallest_maximum:
        column_count = len(all_tails)
    else:
        column_count = len({tails.row_counts[value] for tails in all_tails})
    if value < 0:
        return column_count >= _MIN_COLUMNS_IF_NEGATIVE
    return column_count >= _MIN_COLUMNS_IF_POSITIVE and _is_conventional_code(value)


def _lies_outside(value: float, other_values: list[float]) -> bool:
    """Return whether `value` is far from the sorted `other_values`, or is negative while they are not."""
    if len(other_values) < 2:
        return False
    return (
        value < 0 <= other_values[0]
        or _compute_relative_distance(value, other_values) >= _MIN_OUTLIER_DISTANCE
    )


def _compute_relative_distance(value: float, other_values: list[float]) -> float:
    """Return how far `value` is outside two or more sorted `other_values`, as a multiple of their range."""
    minimum = other_values[0]
    maximum = other_values[-1]
    return max(minimum - value, value - maximum) / (maximum - minimum)


def _has_code_form(value: float) -> bool:
    return (
        _is_conventional_code(value) or _ROUND_NUMBER_PATTERN.fullmatch(format_na_number(value)) is not None
    )


def _is_conventional_code(value: float) -> bool:
    # float32 keeps 7 significant digits, so its -999.9 matches only after rounding to those.
    return any(
        _CONVENTIONAL_CODE_PATTERN.fullmatch(text) for text in (format_na_number(value), f"{value:.7g}")
    )
