"""Read the parameters that have one value for each row: `sample_weight`, `groups` and `times`."""

from numbers import Real
from zlib import crc32

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.formatting import format_label
from vizinho.i18n.messages import Message, Parameter
from vizinho.parsing.literals import MAX_EXACT_INTEGER
from vizinho.preprocessing.column_reader import read_column
from vizinho.preprocessing.columns import (
    CategoricalColumn,
    InputColumn,
    NumericColumn,
    has_long_integers,
    to_categorical,
)
from vizinho.preprocessing.encoders.numeric import NumericEncoder
from vizinho.preprocessing.input_types import SampleWeightLike, VectorLike
from vizinho.preprocessing.sampling import hash_int64
from vizinho.preprocessing.scalars import get_value_kind, to_number
from vizinho.preprocessing.tables import to_array

#: Keeps weighted sums of squares finite.
_MAX_SAMPLE_WEIGHT = 1e100
#: Differs from every CRC-32, which is unsigned.
_MISSING_GROUP_CHECKSUM = -1


def read_vector(values: VectorLike | InputColumn, row_count: int, parameter: str) -> InputColumn:
    """Read the argument `parameter` as one column, and check that it has `row_count` values."""
    column = None
    if isinstance(values, NumericColumn | CategoricalColumn):
        column = values
    elif nw.dependencies.is_into_series(values):
        column = read_column(values)
    else:
        array = to_array(values, parameter)
        if array.ndim == 1:
            column = read_column(array)
    if column is None or column.row_count != row_count:
        raise ValueError(
            Message(
                "{parameter} must have one value for each of {row_count:,} rows.",
                parameter=Parameter(parameter),
                row_count=row_count,
            )
        )
    return column


def read_sample_weight(
    sample_weight: SampleWeightLike | InputColumn | None, row_count: int
) -> NDArray[np.float64] | None:
    """Validate `sample_weight`, and return it as an array of shape (row_count,), or None if it is None."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, int | float | Real):
        sample_weight = np.full(row_count, sample_weight)
    column = read_vector(sample_weight, row_count, "sample_weight")
    try:
        weights = NumericEncoder("sample_weight").encode_column(column).astype(np.float64)
    except ValueError:
        raise ValueError(Message("{@sample_weight} must hold numbers.")) from None

    is_valid = (weights >= 0) & (weights <= _MAX_SAMPLE_WEIGHT)
    if not is_valid.all():
        invalid_weights = weights[~is_valid]
        raise ValueError(
            Message(
                "{@sample_weight} must be from 0 to 1e100, but is {weight} in {row_count:,} of the rows.",
                weight=Message("missing") if np.isnan(invalid_weights[0]) else invalid_weights[0],
                row_count=len(invalid_weights),
            )
        )
    return weights


def hash_groups(column: InputColumn) -> NDArray[np.int64]:
    """Return a hash of each row's group. Rows with a missing group form one group, as they may be related."""
    if isinstance(column, CategoricalColumn):
        return _hash_categories(column)
    # Equal values must have equal bits: NaN has many bit patterns, and adding 0.0 converts -0.0 to 0.0.
    canonical_values = np.nan_to_num(column.values.astype(np.float64), nan=np.inf) + 0.0
    hashes = hash_int64(canonical_values)
    if has_long_integers(column.values):
        # Only the long integers are hashed as text, so that a value has the same hash in every shard.
        is_long = (column.values > MAX_EXACT_INTEGER) | (column.values < -MAX_EXACT_INTEGER)
        hashes[is_long] = _hash_categories(to_categorical(column.take(is_long)))
    return hashes


def _hash_categories(column: CategoricalColumn) -> NDArray[np.int64]:
    checksums = [crc32(format_label(category).encode(errors="replace")) for category in column.categories]
    return hash_int64(np.array([*checksums, _MISSING_GROUP_CHECKSUM], np.int64))[column.codes]


def read_times(column: InputColumn) -> NDArray:
    """Return a column of dates or numbers as numbers, with dates in seconds and NaN for missing values."""
    if isinstance(column, NumericColumn):
        return column.values
    for category in column.categories:
        if get_value_kind(category) in ("nominal", "boolean"):
            raise ValueError(
                Message("{@times} must hold dates or numbers, not {value:repr}.", value=category)
            )
    return column.expand([to_number(category) for category in column.categories])
