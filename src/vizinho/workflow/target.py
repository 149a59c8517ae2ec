"""Read the target column, and infer whether it calls for classification or regression."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.estimators.inputs import read_targets
from vizinho.files.errors import TableError
from vizinho.files.notes import ColumnNote, NoteKind
from vizinho.i18n.formatting import format_count
from vizinho.i18n.language import ngettext
from vizinho.i18n.messages import Message, check_choice, prefix_source
from vizinho.parsing.column_names import find_column_index
from vizinho.prediction.targets import Task
from vizinho.preprocessing.columns import InputColumn
from vizinho.preprocessing.input_types import TargetLike
from vizinho.preprocessing.tables import InputTable
from vizinho.workflow.series import is_long_integer_series

#: The name of a target that is passed as an array without a name.
DEFAULT_TARGET_NAME = "y"

#: An integer target holds class labels if it has at most this many values, with two rows for each on average.
_MAX_INFERRED_CLASS_COUNT = 20
#: A target needs this many distinct integers for its distribution to indicate a quantity.
_MIN_QUANTITY_VALUE_COUNT = 5
#: A rating scale may have this many levels in use, such as 3 to 9, without starting at 0 or 1.
_MAX_RATING_LEVEL_COUNT = 7
#: Counts have a light upper tail: the top quarter of their distinct values has at most this fraction of the rows.
#: Balanced classes have at least a quarter of the rows there.
_MAX_TAIL_FRACTION = 0.15
#: The distribution of counts is unimodal, up to this many standard deviations of sampling noise.
_MAX_FREQUENCY_DEVIATION = 3
#: An integer that is expected in this many rows is absent by chance with a probability of exp(-5), below 1%.
_MIN_EXPECTED_ROW_COUNT = 5
#: Class codes may start at 1 after a prefix, as 101 to 105 do. Their first value is then 1 modulo this number.
_CODE_PREFIX_MODULUS = 100
#: With up to this many values, an integer target might be of either task, and the report says so.
_MAX_PLAUSIBLE_CLASS_COUNT = 200
#: A table of up to this many rows, such as a textbook example, may give each row its own class.
_MAX_ROWS_WITH_UNIQUE_LABELS = 20


class TargetColumn(NamedTuple):
    """The values of a target, with its name."""

    name: str
    values: InputColumn
    #: Whether the target is one of the columns of `X`, and not a separate array.
    is_in_table: bool


class TaskChoice(NamedTuple):
    """A task, and whether the target's values would also allow the other one."""

    task: Task
    is_ambiguous: bool


def read_target(table: InputTable, y: TargetLike | str | None) -> TargetColumn:
    """Read `y`, which is either one target value for each row of `table` or the name of one of its columns."""
    if isinstance(y, str):
        index = find_column_index(table.column_names, y, "y")
        return TargetColumn(y, table.get_column(index), is_in_table=True)

    table.check_aligned(y, "y")
    columns = read_targets(y, table.shape[0]).columns
    if len(columns) != 1:
        raise ValueError(
            Message("y has {column_count} columns. Give one target at a time.", column_count=len(columns))
        )
    name = getattr(y, "name", None)
    if not isinstance(name, str) or not name:
        name = DEFAULT_TARGET_NAME
    return TargetColumn(name, columns[0], is_in_table=False)


def choose_task(target: pl.Series, requested_task: Task | None) -> TaskChoice:
    """Validate `requested_task` against the target, or infer the task if it is None."""
    check_choice("task", requested_task, ("classification", "regression", None))
    if target.null_count() == len(target):
        raise TableError(
            Message(
                "the target {name:repr} has no values. Choose another column, or fill it in.",
                name=target.name,
            )
        )
    if requested_task == "regression" and not target.dtype.is_numeric():
        raise TableError(
            Message("the target {name:repr} does not hold numbers. Leave {@task} unset.", name=target.name)
        )
    if requested_task is not None:
        return TaskChoice(requested_task, is_ambiguous=False)
    if target.dtype.is_temporal():
        raise TableError(
            Message(
                "the target {name:repr} holds dates. Give {@task=classification} if each is a class.",
                name=target.name,
            )
        )

    if not target.dtype.is_numeric():
        return TaskChoice("classification", is_ambiguous=False)
    if not target.dtype.is_integer():
        return TaskChoice("regression", is_ambiguous=False)
    values = target.drop_nulls()
    unique_count = values.n_unique()
    if unique_count <= 2:
        return TaskChoice("classification", is_ambiguous=False)
    is_repeated = 2 * unique_count <= len(values)
    if is_repeated and is_long_integer_series(values):
        return TaskChoice("classification", is_ambiguous=False)
    if is_repeated and unique_count <= _MAX_INFERRED_CLASS_COUNT and not _is_quantity(values):
        return TaskChoice("classification", is_ambiguous=True)
    return TaskChoice("regression", is_ambiguous=unique_count <= _MAX_PLAUSIBLE_CLASS_COUNT)


def _is_quantity(integers: pl.Series) -> bool:
    """Return whether a few distinct `integers` are counts or measurements, and not the codes of classes.

    Class codes start at -1, 0 or 1 or have arbitrary gaps, and their frequencies are unrelated to their order.
    """
    values, frequencies = np.unique(integers.to_numpy(), return_counts=True)
    if len(values) < _MIN_QUANTITY_VALUE_COUNT or np.median(np.diff(values)) > 1:
        return False
    # A quantity skips no integer between two common ones.
    neighbor_frequencies = np.minimum(frequencies[:-1], frequencies[1:])
    if (neighbor_frequencies[np.diff(values) > 1] >= _MIN_EXPECTED_ROW_COUNT).any():
        return False
    first_value = int(values[0])
    has_many_values = len(values) > _MAX_RATING_LEVEL_COUNT
    starts_like_codes = first_value in (-1, 0) or first_value % _CODE_PREFIX_MODULUS == 1
    if not starts_like_codes:
        # A few values that start near 0, such as 3 to 9, may be the levels in use of a rating scale.
        return has_many_values or abs(first_value) > len(values)
    # Counts start at 0 or 1 as codes do, so only their distribution distinguishes them.
    return (first_value == 0 or has_many_values) and _has_count_distribution(frequencies)


def _has_count_distribution(frequencies: NDArray[np.intp]) -> bool:
    """Return whether the `frequencies` of ascending values are unimodal, with a light upper tail."""
    tail = frequencies[3 * len(frequencies) // 4 :]
    if tail.sum() > _MAX_TAIL_FRACTION * frequencies.sum():
        return False
    # Counts have no upper bound, so they end only where the next value would be too rare to occur.
    expected_next_frequency = frequencies[-1] * min(1, frequencies[-1] / frequencies[-2])
    if expected_next_frequency >= _MIN_EXPECTED_ROW_COUNT:
        return False
    # The first value is left out, because counts often have an excess of zeros.
    # The square root of a frequency has a standard deviation of 1/2, and a difference of two has sqrt(1/2).
    roots = np.sqrt(frequencies[1:])
    # This is the smallest unimodal sequence that is nowhere below `roots`.
    envelope = np.minimum(np.maximum.accumulate(roots), np.maximum.accumulate(roots[::-1])[::-1])
    return bool((envelope - roots).max() <= _MAX_FREQUENCY_DEVIATION * np.sqrt(0.5))


def check_class_count(labels: pl.Series, class_count: int, requested_task: Task | None) -> None:
    """Raise TableError if `labels` has one class, or if the task was inferred and every row has its own."""
    if class_count == 1:
        raise TableError(
            Message(
                "the target {name:repr} is {label:repr} in every row, so there is nothing to learn.",
                name=labels.name,
                label=labels[0],
            )
        )
    if requested_task is None and class_count == len(labels) > _MAX_ROWS_WITH_UNIQUE_LABELS:
        raise TableError(
            Message(
                "the target {name:repr} has a different text in every row, so no two rows share a class. Give "
                "{@task=regression} if it holds numbers, or {@task=classification} to continue.",
                name=labels.name,
            )
        )


def describe_inferred_regression(target_name: str, values: NDArray) -> list[str]:
    """Return a note if the integer `values` of a target with inferred regression are few enough to be classes."""
    unique_count = len(np.unique(values))
    if unique_count > min(_MAX_INFERRED_CLASS_COUNT, len(values) // 2):
        return []
    return [
        Message(
            "the {unique_count} values of {name:repr} look like counts or measurements, so they are predicted as "
            "numbers. If they are codes of classes, give {@task=classification}.",
            unique_count=unique_count,
            name=target_name,
        )
    ]


def describe_possible_counts(target: pl.Series, choice: TaskChoice) -> list[str]:
    """Return a note if the inferred classes of `target` run from 0 to a rare maximum, as small counts do."""
    if choice != TaskChoice("classification", is_ambiguous=True):
        return []
    values, frequencies = np.unique(target.drop_nulls().to_numpy(), return_counts=True)
    is_small_range_from_zero = values[0] == 0 and values[-1] < _MIN_QUANTITY_VALUE_COUNT
    if not is_small_range_from_zero or frequencies[-1] > _MAX_TAIL_FRACTION * frequencies.sum():
        return []
    return [
        Message(
            "the {unique_count} values of {name:repr} are predicted as classes. If they are counts, give "
            "{@task=regression}.",
            unique_count=len(values),
            name=target.name,
        )
    ]


def describe_missing_targets(
    source_name: str | None, target_name: str, row_numbers: Sequence[int] | NDArray | pl.Series
) -> list[str]:
    """Return a note that the rows `row_numbers` were dropped for a missing target, or no note if there are none."""
    row_count = len(row_numbers)
    if row_count == 0:
        return []
    message = Message(
        "{rows} without {target:repr} {were_left_out}, from row {first_row} on.",
        rows=format_count(row_count, "row", "rows"),
        target=target_name,
        were_left_out=ngettext(row_count, "was left out", "were left out"),
        first_row=row_numbers[0],
    )
    return [ColumnNote(prefix_source(source_name, message), target_name, NoteKind.MISSING_TARGET)]
