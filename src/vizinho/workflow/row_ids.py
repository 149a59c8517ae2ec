"""Detect the columns that identify rows.

Text that differs in nearly every row is always an id. For other columns, the name and the values only give evidence:

1. `_classify_column` rates that evidence.
2. A column that predicts the target well enough for its rating is a feature.
3. The exception is a column that may number the rows of a sorted table, since its predictive power is then leakage.

The hard case is a *parameter sweep*: a measured variable that takes evenly spaced values, such as doses from 1 to 8.
"""

import re
from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import polars as pl

from vizinho.i18n.formatting import normalize_name
from vizinho.i18n.messages import Message
from vizinho.parsing.row_counter import is_row_counter
from vizinho.workflow.association import MAX_P_VALUE, measure_association
from vizinho.workflow.series import is_long_integer_series
from vizinho.workflow.sort_order import (
    are_steps_even,
    compute_steps_along,
    forms_runs_along,
    is_monotonic_along,
)

# The patterns match the result of `normalize_name`, in English or Portuguese.
#: Names that only identifiers have.
ID_NAME = re.compile(r"^(id|cpf|cnpj)\b|\b(u?u?id|cpf|cnpj|matr[ií]cula)$")
#: Names of a table's index. pandas calls one that it reads back "Unnamed: 0".
_INDEX_NAME = re.compile(r"index|[ií]ndice|row( number| no)?|unnamed \d+")
#: Names that measurements have too, as `air_quality_index` and `Reynolds number` do.
_AMBIGUOUS_NAME = re.compile(r"^(cod|c[oó]digo)\b|\b(key|index|[ií]ndice|code|cod|c[oó]digo|number|no)$")
#: The reader's name for a column without one.
_PLACEHOLDER_NAME = re.compile(r"column \d+")
#: A column of consecutive years holds dates, so it is a feature even if it does not predict the target.
_YEAR_NAME = re.compile(r"\b(years?|anos?)\b")
#: Names such as x, y or x1. In a small textbook table such a column often holds 1 to n, and there are too few rows for
#: a significance test to show that it predicts the target.
_COORDINATE_NAME = re.compile(r"[xyz] ?\d*")

#: With fewer values than this, only a column that differs in every row can be an id.
MIN_UNIQUE_IDS = 10
#: A text column is an id if it has at most this many rows for each distinct value, because a category that occurs once
#: matches no other row.
_MAX_ROWS_PER_LABEL = 1.5
#: The same limit for a column that has the name of an id.
_MAX_ROWS_PER_NAMED_ID = 4
#: A counter may repeat this fraction of its values, as one that was typed by hand does.
_MAX_COUNTER_REPEAT_FRACTION = 0.02
#: A counter from which rows were deleted starts within this fraction of its last value.
_MAX_COUNTER_START_FRACTION = 0.05
#: Distinct integers are evidence of an id if random draws from their range are expected to have at least this many
#: equal pairs. The probability that they have none is then exp(-4.5), or about 1%.
_MIN_EXPECTED_EQUAL_PAIRS = 4.5
#: From this many values on, fewer expected pairs are accepted. A sample of a very large table has few of them.
_MIN_CONCLUSIVE_SAMPLE_SIZE = 10_000

#: The first value of a counter: 0, 1, or 2 (the first data row of a spreadsheet), optionally after a prefix that ends
#: in 0, as in 100, 1001 and 20240001.
_COUNTER_START = re.compile(r"(\d+0)?[012]")
#: From this many steps on, `are_steps_even` has enough power that a negative result rules out a smooth function.
_MIN_CONCLUSIVE_STEP_COUNT = 50


class ScreenedTable(NamedTuple):
    """The table in which a column is screened."""

    #: The columns except the target.
    columns: Sequence[pl.Series]
    #: Text for classification. If None, every column counts as a target, as in imputation.
    target: pl.Series | None = None
    #: The number of the table's rows that `columns` lack, because they have no target or were not sampled.
    omitted_row_count: int = 0


class _Evidence(Enum):
    """How strongly a column's own values and name indicate an id."""

    NONE = auto()
    #: Mostly distinct values, with an ambiguous name or without a name.
    WEAK = auto()
    #: Consecutive integers that do not count the rows from the first, such as temperatures from 20 to 100.
    INTEGER_RANGE = auto()
    #: Integers that count the rows from 0 or 1, possibly with deleted rows or restarting in each group.
    COUNTER = auto()
    #: The name of an id, or integers too long for measurements.
    STRONG = auto()
    #: Text that is distinct in most rows, or a counter with the name of an id.
    CONCLUSIVE = auto()


#: The adjusted R² with the target at which a column is a feature despite its evidence. True ids often explain some
#: variance: the rows of real tables drift with their numbers, and ids may be assigned in one range for each region.
_MIN_ADJUSTED_R2 = {
    _Evidence.WEAK: 0.02,
    _Evidence.INTEGER_RANGE: 0.02,
    _Evidence.COUNTER: 0.2,
    _Evidence.STRONG: 0.5,
}


def has_id_name(name: str) -> bool:
    """Return whether an identifier might have this name."""
    normalized_name = normalize_name(name)
    return _is_unambiguous_id_name(normalized_name) or bool(_AMBIGUOUS_NAME.search(normalized_name))


def is_mostly_distinct(values: pl.Series, max_rows_per_value: float = _MAX_ROWS_PER_LABEL) -> bool:
    """Return whether `values` all differ, or are many and repeat at most `max_rows_per_value` times on average."""
    unique_count = values.n_unique()
    return unique_count == len(values) or unique_count >= max(
        MIN_UNIQUE_IDS, len(values) / max_rows_per_value
    )


def is_row_id(column: pl.Series, table: ScreenedTable) -> bool:
    """Return whether `column`, which is one of `table.columns` and is not constant, identifies the rows."""
    evidence = _classify_column(column, table)
    if evidence not in _MIN_ADJUSTED_R2:
        return evidence is _Evidence.CONCLUSIVE
    return not _predicts_target(evidence, column, table) or _may_number_sorted_rows(evidence, column, table)


def describe_ambiguous_ids(table: ScreenedTable, excluded_names: Collection[str]) -> list[str]:
    """Return a note for each of the excluded columns that predicts the target, and so may be a measurement."""
    notes: list[str] = []
    for column in table.columns:
        if column.name not in excluded_names or not column.dtype.is_integer():
            continue
        evidence = _classify_column(column, table)
        is_ambiguous = evidence in (_Evidence.INTEGER_RANGE, _Evidence.COUNTER)
        if is_ambiguous and _predicts_target(evidence, column, table):
            notes.append(
                Message(
                    "column {keep[0]:repr} was set aside: it seems to number the rows of a sorted table, which would "
                    "leak the target. If it is a measurement, give {@keep=}.",
                    keep=[column.name],
                )
            )
    return notes


def _predicts_target(evidence: _Evidence, column: pl.Series, table: ScreenedTable) -> bool:
    """Return whether `column` predicts a target well enough to outweigh `evidence` that it is an id.

    With several targets, the p-values have a Bonferroni correction.
    """
    targets = _list_targets(column, table)
    associations = (measure_association(column, target) for target in targets)
    return any(
        adjusted_r2 >= _MIN_ADJUSTED_R2[evidence] and p_value * len(targets) < MAX_P_VALUE
        for adjusted_r2, p_value in associations
    )


def _may_number_sorted_rows(evidence: _Evidence, column: pl.Series, table: ScreenedTable) -> bool:
    """Return whether the rows may have been sorted before `column` was assigned.

    Such an id predicts the column that the rows were sorted by, and every column that is correlated with that one.
    """
    if evidence is _Evidence.WEAK or column.dtype == pl.String:
        return False
    targets = _list_targets(column, table)
    other_columns = _list_other_columns(column, table)
    if evidence is _Evidence.STRONG:
        keys = [*targets, *other_columns]
        return any(forms_runs_along(key, column) or is_monotonic_along(key, column) for key in keys)
    if evidence is _Evidence.COUNTER and any(forms_runs_along(key, column) for key in other_columns):
        return True
    starts_as_counter = evidence is _Evidence.COUNTER or (
        _COUNTER_START.fullmatch(str(column.min())) is not None and _has_unit_steps(column.drop_nulls())
    )
    return any(_is_sorted_random_sample(target, column, starts_as_counter) for target in targets)


def _is_sorted_random_sample(target: pl.Series, column: pl.Series, starts_as_counter: bool) -> bool:
    """Return whether `target`, in the order of `column`, is a sorted random sample and not a smooth function.

    A smooth function indicates a parameter sweep. A text target, or one with few distinct values, cannot be tested for
    smoothness. It counts as sorted only if `column` starts where a counter would, as `starts_as_counter` says.
    """
    if target.dtype == pl.String:
        return starts_as_counter and forms_runs_along(target, column)
    if not is_monotonic_along(target, column):
        return False
    steps = compute_steps_along(target, column)
    if starts_as_counter:
        return not are_steps_even(steps)
    # Require stronger evidence without the start of a counter: a smooth function has ties if it was rounded, and
    # reversed steps if it is noisy.
    steps = steps[steps != 0]
    is_strictly_sorted = bool((steps > 0).all() or (steps < 0).all())
    return is_strictly_sorted and len(steps) >= _MIN_CONCLUSIVE_STEP_COUNT and not are_steps_even(steps)


def _list_other_columns(column: pl.Series, table: ScreenedTable) -> list[pl.Series]:
    return [other for other in table.columns if other is not column and not has_id_name(other.name)]


def _list_targets(column: pl.Series, table: ScreenedTable) -> list[pl.Series]:
    return _list_other_columns(column, table) if table.target is None else [table.target]


def _is_unambiguous_id_name(name: str) -> bool:
    return bool(ID_NAME.search(name) or _INDEX_NAME.fullmatch(name))


def _classify_column(column: pl.Series, table: ScreenedTable) -> _Evidence:
    # polars would read a name such as "^a$" as a pattern.
    values = column.alias("value").drop_nulls()
    name = normalize_name(column.name)
    if values.dtype != pl.String and not values.dtype.is_integer():
        return _Evidence.NONE
    is_small = len(values) < MIN_UNIQUE_IDS
    if is_small and values.n_unique() < len(column):
        return _Evidence.NONE
    if values.dtype == pl.String or is_long_integer_series(values):
        return _classify_labels(values, name)

    absent_count = column.null_count() + table.omitted_row_count
    # Where most rows are absent, the others could be distinct by chance.
    is_counter = is_row_counter(values.to_numpy(), min(absent_count, len(values)))
    is_dense_range = is_counter or _is_dense_range(values, absent_count)
    if is_counter or (is_dense_range and _is_counter_with_deletions(values)):
        if _is_unambiguous_id_name(name):
            return _Evidence.CONCLUSIVE
        # A table's only feature is its independent variable, as in a table of doses 1 to 8 and their effects.
        is_independent_variable = len(table.columns) == 1 or (is_small and _COORDINATE_NAME.fullmatch(name))
        return _Evidence.NONE if is_independent_variable and not has_id_name(name) else _Evidence.COUNTER
    if _is_unambiguous_id_name(name):
        return _classify_by_name(name, values)
    if has_id_name(name):
        if is_dense_range or _get_range_size(values) == len(values) == values.n_unique():
            return _Evidence.INTEGER_RANGE
        evidence = _Evidence.NONE if is_small else _classify_by_name(name, values)
        if evidence is _Evidence.WEAK and _is_restarting_counter(values, absent_count):
            return _Evidence.COUNTER
        return evidence
    if is_dense_range and not _YEAR_NAME.search(name):
        return _Evidence.INTEGER_RANGE
    # The index of a sampled data frame has distinct values that are not consecutive, and no name.
    is_unnamed_index = not is_small and _PLACEHOLDER_NAME.fullmatch(name) and values.n_unique() == len(column)
    return _Evidence.WEAK if is_unnamed_index else _Evidence.NONE


def _classify_labels(values: pl.Series, name: str) -> _Evidence:
    if is_mostly_distinct(values):
        # Long integers may be timestamps in nanoseconds.
        return _Evidence.CONCLUSIVE if values.dtype == pl.String else _Evidence.STRONG
    return _classify_by_name(name, values)


def _classify_by_name(name: str, values: pl.Series) -> _Evidence:
    if not has_id_name(name) or not is_mostly_distinct(values, _MAX_ROWS_PER_NAMED_ID):
        return _Evidence.NONE
    return _Evidence.STRONG if _is_unambiguous_id_name(name) else _Evidence.WEAK


def _is_counter_with_deletions(values: pl.Series) -> bool:
    """Return whether a dense range starts near 0 and has irregular gaps, unlike a parameter sweep such as 0, 2, 4."""
    numbers = values.to_numpy()
    is_near_start = 0 <= numbers.min() <= max(1, _MAX_COUNTER_START_FRACTION * numbers.max())
    has_gaps = _get_range_size(values) != len(values)
    return bool(is_near_start and has_gaps and _has_unit_steps(values))


def _has_unit_steps(values: pl.Series) -> bool:
    """Return whether the differences between `values` have no common divisor above 1."""
    numbers = values.to_numpy()
    return bool(np.gcd.reduce(numbers - numbers.min()) == 1)


def _is_dense_range(values: pl.Series, absent_count: int) -> bool:
    """Return whether `values` fill at least half of their range, with fewer repeats than measurements would have.

    `absent_count` is the number of the table's rows that are not among `values`. They count towards filling the range.
    """
    row_count = len(values)
    range_size = _get_range_size(values)
    min_unique_count = (1 - _MAX_COUNTER_REPEAT_FRACTION) * row_count
    if not min_unique_count <= range_size <= 2 * (row_count + absent_count):
        return False
    expected_equal_pairs = row_count * (row_count - 1) / (2 * range_size)
    if expected_equal_pairs < _MIN_EXPECTED_EQUAL_PAIRS and row_count < _MIN_CONCLUSIVE_SAMPLE_SIZE:
        return False
    allowed_repeat_count = _MAX_COUNTER_REPEAT_FRACTION * min(row_count, expected_equal_pairs)
    return row_count - values.n_unique() <= allowed_repeat_count


def _is_restarting_counter(values: pl.Series, absent_count: int) -> bool:
    """Return whether `values` could count the rows of each of several groups from 0 or 1."""
    if _get_range_size(values) > len(values):
        return False
    numbers, row_counts = np.unique(values.to_numpy(), return_counts=True)
    # A group that reaches n also has every lower number, so `row_counts` never increases. `shortfall` is the number of
    # rows that must be added to make that true.
    shortfall = (np.maximum.accumulate(row_counts[::-1])[::-1] - row_counts).sum()
    return is_row_counter(numbers, min(absent_count, len(numbers))) and bool(shortfall <= absent_count)


def _get_range_size(values: pl.Series) -> int:
    numbers = values.to_numpy()
    return int(numbers.max()) - int(numbers.min()) + 1
