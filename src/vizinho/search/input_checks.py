"""Validation of the arrays and scalar parameters of a search."""

from numbers import Integral, Real
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vizinho.i18n.language import gettext_noop
from vizinho.i18n.messages import Message, Parameter
from vizinho.jit.compilation import jit_kernel
from vizinho.jit.threads import run_in_chunks
from vizinho.jit.vectors import absolute_value, count_trailing_zeros, load_as_float64, to_bitmask
from vizinho.search.distance import MAX_ABS_VALUE, as_read_only

#: The `dtype.kind` of booleans, signed and unsigned integers, and floats.
REAL_DTYPE_KINDS = "biuf"

_VECTOR_WIDTH = 16
_ALL_LANES = (1 << _VECTOR_WIDTH) - 1


class SparseMatrix(Protocol):
    """A SciPy sparse array or matrix of any format, described without importing SciPy."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def tocsr(self) -> Any: ...


def is_sparse(data: object) -> bool:
    """Return whether `data` is a SciPy sparse array or matrix, without importing SciPy."""
    return hasattr(data, "tocsr")


def coerce_integer(value: Any) -> Any:
    """Convert an integral float such as 3.0 to `int`, and return any other value unchanged.

    Numeric literals in R are floats, so R callers pass integer parameters this way.
    """
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return int(value)
    return value


def check_k(k: object, row_count: int | None, name: str, *, exclude_self: bool = False) -> int:
    """Return `k` as an `int`, or raise ValueError unless `row_count` training rows can supply `k` neighbours.

    `row_count=None` sets no upper limit. With `exclude_self`, each query is a training row that cannot be its own
    neighbour. `name` is the parameter's name in error messages.
    """
    k = coerce_integer(k)
    if isinstance(k, bool) or not isinstance(k, Integral) or int(k) < 1:
        raise ValueError(
            Message("{name} must be an integer of at least 1, not {k!r}.", name=Parameter(name), k=k)
        )
    if row_count is None:
        return int(k)

    max_k = row_count - 1 if exclude_self else row_count
    if int(k) > max_k:
        if exclude_self:
            template = gettext_noop(
                "{k} is too many: there are only {max_k} other training rows (n_samples={row_count})."
            )
        else:
            template = gettext_noop(
                "{k} is too many: there are only {max_k} training rows (n_samples={row_count})."
            )
        raise ValueError(Message(template, k=Parameter(name, int(k)), max_k=max_k, row_count=row_count))
    return int(k)


def check_radius(radius: object) -> float:
    """Return `radius` as a non-negative `float`, or raise ValueError."""
    if isinstance(radius, bool) or not isinstance(radius, Real) or not float(radius) >= 0:
        raise ValueError(Message("{@radius} must be a number of at least 0, not {value!r}.", value=radius))
    return abs(float(radius))  # Converts -0.0, whose bit pattern would give a negative tie key.


def check_matrix(data: ArrayLike, name: str, thread_count: int, *, copy: bool) -> NDArray:
    """Return `data` as a C-contiguous float matrix, or raise if it is not a 2-D array of finite real numbers."""
    array = np.asarray(data)
    if array.dtype.kind not in REAL_DTYPE_KINDS:
        raise TypeError(
            Message(
                "{name} must hold real numbers, not {dtype}. The estimators support tables of mixed types.",
                name=name,
                dtype=array.dtype,
            )
        )
    if array.ndim != 2 or not array.shape[1]:
        raise ValueError(
            Message(
                "{name} must have the shape (rows, columns), with at least one column, not {shape}.",
                name=name,
                shape=array.shape,
            )
        )
    if np.ma.is_masked(data):
        raise ValueError(
            Message("{name} has masked values. The estimators support tables with missing values.", name=name)
        )
    matrix, _ = to_float_matrix(array, name, thread_count, copy=copy)
    return matrix


def to_float_matrix(
    array: NDArray, name: str, thread_count: int, *, copy: bool, column_names: list[str] | None = None
) -> tuple[NDArray, bool]:
    """Convert a real matrix to C-contiguous floats, and return it with whether it contains NaN.

    Raise ValueError for a magnitude above `MAX_ABS_VALUE`. NaN is allowed only in a table, which is indicated by
    `column_names`. Without `copy`, an array that needs no conversion is returned as it is.
    """
    max_float32_itemsize = 4 if array.dtype.kind == "f" else 2  # float32 represents these types exactly.
    dtype = np.float32 if array.itemsize <= max_float32_itemsize else np.float64
    needs_copy = copy or array.dtype != dtype or not array.flags.c_contiguous or not array.flags.aligned
    matrix = np.empty(array.shape, dtype) if needs_copy else array
    has_nan = False

    def convert_chunk(rows: slice) -> None:
        nonlocal has_nan
        chunk = matrix[rows]
        if needs_copy:
            chunk[:] = array[rows]
        nan_offset, invalid_offset = _find_invalid_values(as_read_only(chunk))
        if nan_offset >= 0:
            has_nan = True
            if column_names is None:
                invalid_offset = nan_offset
        if invalid_offset >= 0:
            row, column = divmod(invalid_offset, chunk.shape[1])
            raise _make_invalid_value_error(matrix, rows.start + row, column, name, column_names)

    run_in_chunks(convert_chunk, len(array), array.shape[1], thread_count)
    return matrix, has_nan


def _make_invalid_value_error(
    matrix: NDArray, row: int, column: int, name: str, column_names: list[str] | None
) -> ValueError:
    if column_names:
        hint = Message("Use NaN for a missing value.")
    else:
        hint = Message("The estimators treat NaN as a missing value.")
    return ValueError(
        Message(
            "{name} has the value {value} in row {row}, column {column!r}. Values must not be infinite, nor above "
            "{max_value:g} in magnitude. {hint}",
            name=name,
            value=matrix[row, column],
            row=row,
            column=column_names[column] if column_names else column,
            max_value=MAX_ABS_VALUE,
            hint=hint,
        )
    )


@jit_kernel
def _find_invalid_values(matrix: NDArray) -> tuple[int, int]:
    """Return the flat offsets of the first NaN and of the first magnitude above `MAX_ABS_VALUE`, or -1 for none."""
    nan_offset = -1
    too_large_offset = -1
    for start in range(0, matrix.size, _VECTOR_WIDTH):
        magnitudes = absolute_value(load_as_float64(matrix, start, matrix.size - start, _VECTOR_WIDTH))
        if to_bitmask(magnitudes <= MAX_ABS_VALUE) != _ALL_LANES:
            nan_mask = to_bitmask(magnitudes != magnitudes)
            too_large_mask = to_bitmask(magnitudes > MAX_ABS_VALUE)
            if nan_mask and nan_offset < 0:
                nan_offset = start + count_trailing_zeros(nan_mask)
            if too_large_mask and too_large_offset < 0:
                too_large_offset = start + count_trailing_zeros(too_large_mask)
    return nan_offset, too_large_offset
