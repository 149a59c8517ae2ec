"""Read one array, or one pandas, polars or Arrow series, as an `InputColumn`."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_series
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.preprocessing.columns import (
    MISSING_CODE,
    CategoricalColumn,
    InputColumn,
    NumericColumn,
    drop_categories,
    has_long_integers,
    may_have_rounded_integers,
)
from vizinho.preprocessing.input_types import VectorLike
from vizinho.preprocessing.scalars import is_missing, to_seconds


def read_column(data: VectorLike) -> InputColumn:
    """Read a one-dimensional array, or a pandas, polars or Arrow series."""
    if isinstance(data, np.ndarray):
        return _read_array(data)
    if is_pandas_series(data):
        return _read_pandas_series(data)
    return _read_series(data)


def _read_array(array: NDArray) -> InputColumn:
    if array.dtype.kind in "iuf":
        return NumericColumn(array, "numeric")
    if array.dtype.kind == "b":
        return CategoricalColumn(array.astype(np.int8), [False, True])
    if array.dtype.kind == "M":
        return NumericColumn(to_seconds(array), "date")
    if array.dtype.kind == "m":
        return NumericColumn(to_seconds(array), "duration")
    return _read_objects(array.tolist())


def _read_objects(values: list[Any]) -> CategoricalColumn:
    code_by_value: dict[Any, int] = {}
    try:
        codes = np.array([code_by_value.setdefault(value, len(code_by_value)) for value in values], np.intp)
    except TypeError as error:
        raise TypeError(
            Message("Each cell of the argument must be a string, a number or a date: {error}.", error=error)
        ) from None
    is_observed = np.array([not is_missing(value) for value in code_by_value], bool)
    return drop_categories(CategoricalColumn(codes, list(code_by_value)), is_observed)


def _read_series(native_series: Any) -> InputColumn:
    """Read a series of any library that narwhals supports."""
    series = nw.from_native(native_series, series_only=True)
    dtype = series.dtype
    if dtype.is_numeric():
        return _read_numeric_series(series)
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return _read_temporal_series(series)
    if dtype in (nw.Categorical, nw.Enum):
        return _read_categorical_series(series)
    if dtype == nw.String:
        return _read_string_series(series)
    return _read_objects(series.to_list())


def _read_numeric_series(series: nw.Series[Any]) -> InputColumn:
    dtype = series.dtype
    if dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128):
        if not series.null_count():
            return NumericColumn(series.to_numpy(), "numeric")
        if has_long_integers(series.drop_nulls().to_numpy()):
            return _read_objects(series.to_list())
    numbers = series.cast(nw.Float64).to_numpy()
    # NumPy has no dtype for 128-bit or decimal integers. If float64 rounds them, they are read as Python integers.
    is_wide_integer = dtype in (nw.Int128, nw.UInt128) or (isinstance(dtype, nw.Decimal) and dtype.scale == 0)
    if is_wide_integer and may_have_rounded_integers(numbers):
        return _read_objects([None if value is None else int(value) for value in series.to_list()])
    return NumericColumn(numbers, "numeric")


def _read_temporal_series(series: nw.Series[Any]) -> NumericColumn:
    dtype = series.dtype
    if dtype == nw.Duration:
        return NumericColumn(to_seconds(series.to_numpy()), "duration")
    time_zone = getattr(dtype, "time_zone", None)
    if time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype == nw.Date:
        series = series.cast(nw.Datetime("ms"))
    return NumericColumn(to_seconds(series.to_numpy()), "date", time_zone)


def _read_categorical_series(series: nw.Series[Any]) -> CategoricalColumn:
    order: list[Any] | None = None
    if isinstance(series.dtype, nw.Enum) and nw.is_ordered_categorical(series):
        order = list(series.dtype.categories)
    elif nw.is_ordered_categorical(series):
        order = series.cat.get_categories().to_list()

    # An Arrow dictionary may hold values of any one type.
    first_values = series.drop_nulls().head(1).to_list()
    if all(isinstance(value, str) for value in first_values):
        column = _read_string_series(series)
    else:
        column = _read_objects(series.to_list())
    return column._replace(is_declared=True, ordered_categories=order)


def _read_string_series(series: nw.Series[Any]) -> CategoricalColumn:
    series = series.cast(nw.String)
    categories = series.drop_nulls().unique().to_list()
    if not categories:
        return CategoricalColumn(np.full(len(series), MISSING_CODE), [])
    codes = series.replace_strict(
        categories, list(range(len(categories))), default=MISSING_CODE, return_dtype=nw.Int32
    )
    return CategoricalColumn(codes.fill_null(MISSING_CODE).to_numpy(), categories)


def _read_pandas_series(series: Any) -> InputColumn:
    """Read a pandas series directly, because narwhals does not expose object columns or non-text categories."""
    dtype = series.dtype
    _check_r_missing_integer(series)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _read_array(series.to_numpy())
    if dtype.kind in "mM" and hasattr(dtype, "pyarrow_dtype"):
        return _read_series(series.array.__arrow_array__())
    if dtype.name.startswith("period"):
        return _read_array(series.dt.start_time.to_numpy())
    if getattr(dtype, "tz", None) is not None:
        return NumericColumn(to_seconds(series.dt.tz_convert(None).to_numpy()), "date", str(dtype.tz))

    is_integer = dtype.kind in "iu"
    if is_integer and not series.hasnans:
        return NumericColumn(series.to_numpy(), "numeric")
    if dtype.kind == "f" or (is_integer and not has_long_integers(series.dropna().to_numpy())):
        return NumericColumn(series.to_numpy(np.float64, na_value=np.nan), "numeric")

    codes, categories = series.factorize()
    is_declared = dtype.name == "category"
    order = dtype.categories.tolist() if is_declared and dtype.ordered else None
    return CategoricalColumn(codes, categories.tolist(), is_declared, order)


def _check_r_missing_integer(series: Any) -> None:
    """Raise ValueError if a pandas series has the int32 value to which reticulate converts R's NA."""
    if series.dtype == np.int32 and series.min() == np.iinfo(np.int32).min:
        raise ValueError(
            Message(
                "Column {name!r} has the value {value}, which is how R passes a missing integer. In R, set "
                "options(reticulate.pandas_use_nullable_dtypes = TRUE). If it is a real value, make the column "
                "int64.",
                name=series.name,
                value=series.min(),
            )
        )
