"""Write imputed values into a copy of the user's table, keeping its library and dtypes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dtypes import DType
from numpy.typing import NDArray

from vizinho.estimators.imputer_limits import IntegerLimits, round_to_decimals, round_to_integers
from vizinho.i18n.messages import Message
from vizinho.preprocessing.columns import CategoricalColumn, mask_sentinels
from vizinho.preprocessing.encoders.base import ColumnEncoder
from vizinho.preprocessing.encoders.categorical import OrdinalEncoder
from vizinho.preprocessing.encoders.numeric import NumericEncoder
from vizinho.preprocessing.input_types import TableLike
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.tables import InputTable

#: The narwhals dtype of each NumPy integer dtype, by name.
_INTEGER_DTYPES: dict[str, DType] = {
    dtype.__name__.lower(): dtype()
    for dtype in (nw.Int8, nw.Int16, nw.Int32, nw.Int64, nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64)
}


class _ColumnFill(NamedTuple):
    """The imputed values of one column."""

    column_index: int
    row_indices: NDArray[np.intp]
    encoder: ColumnEncoder
    encoded_values: NDArray
    #: For a column of Python objects, one of its values, whose type the imputed values get. Otherwise None.
    example_value: Any
    #: The exact range of the training values, if they are integers that float64 rounds.
    integer_limits: tuple[int, int] | None

    def decode_as(self, dtype: DType) -> list[Any] | NDArray:
        """Convert `encoded_values` to values that a column of `dtype` can hold."""
        is_integer = dtype.is_integer() or (self.integer_limits is not None and dtype == nw.Object)
        if is_integer and isinstance(self.encoder, NumericEncoder):
            return round_to_integers(self.encoded_values, dtype, self.integer_limits)
        if isinstance(dtype, nw.Decimal) and isinstance(self.encoder, NumericEncoder):
            return round_to_decimals(self.encoded_values, dtype)
        return self.encoder.decode_as(self.encoded_values, dtype, self.example_value)


def fill_table(
    X: TableLike, table: InputTable, schema: Schema, imputed: NDArray, limits: IntegerLimits
) -> Any:
    """Return a copy of `X` with the encoded values in `imputed`, which is NaN where nothing is to be written.

    `table` is the view of `X`. A list of lists gives an array. Named columns are returned in the order of the
    training table, which is the order in which `set_output` names them.
    """
    table = schema.complete_records(table)
    fills = _iter_fills(table, schema, imputed, limits)
    names = table.names or []
    order = _get_training_order(names, schema)
    is_reordered = order != sorted(order)

    if table.array is not None:
        array = _fill_array(table.array, fills, schema)
        if not names:
            return array
        return [{names[index]: row[index] for index in order} for row in array.tolist()]
    if nw.dependencies.is_pandas_dataframe(X):
        pandas_frame = _fill_pandas_frame(X, fills)
        return pandas_frame.iloc[:, order] if is_reordered else pandas_frame
    frame = _fill_narwhals_frame(X, fills)
    if is_reordered:
        frame = frame[:, order]
    return frame.to_native()


def _get_training_order(names: list[str], schema: Schema) -> list[int]:
    """Return the indices that sort `names` as in the training table, with unknown columns last."""
    training_names = schema.input_names if schema.has_column_names else names
    positions = {name: position for position, name in enumerate(training_names)}
    return sorted(range(len(names)), key=lambda index: positions.get(names[index], len(positions)))


def _iter_fills(
    table: InputTable, schema: Schema, imputed: NDArray, limits: IntegerLimits
) -> Iterator[_ColumnFill]:
    """Yield the imputed values of each column that has any."""
    column_indices = schema.match_columns(table, Message("the imputer")) or range(len(schema.columns))
    for column_index, encoder, encoded in zip(column_indices, schema.columns, imputed.T, strict=True):
        is_imputed = ~np.isnan(encoded)
        if not is_imputed.any():
            continue
        column = mask_sentinels(table.get_column(column_index), encoder.na_values)
        if isinstance(encoder, OrdinalEncoder):
            # An unseen ordinal category is encoded as missing, but must not be overwritten.
            is_imputed &= column.missing_mask
        example_value = None
        if isinstance(column, CategoricalColumn) and column.categories:
            example_value = column.categories[0]
        yield _ColumnFill(
            column_index,
            np.flatnonzero(is_imputed),
            encoder,
            encoded[is_imputed],
            example_value,
            limits.get(encoder.name),
        )


def _fill_array(array: NDArray, fills: Iterator[_ColumnFill], schema: Schema) -> NDArray:
    """Return a filled copy of `array`. Its dtype is object unless `array` is temporal or all numeric."""
    keeps_dtype = array.dtype.kind in "mM" or (array.dtype.kind in "iuf" and schema.is_numeric)
    filled = array.astype(array.dtype if keeps_dtype else object)
    dtype = _to_narwhals_dtype(filled.dtype)
    for fill in fills:
        filled[fill.row_indices, fill.column_index] = fill.decode_as(dtype)
    return filled


def _to_narwhals_dtype(dtype: np.dtype) -> DType:
    """Return the narwhals dtype that determines how values are rounded for an array of `dtype`."""
    if dtype.kind in "iu":
        return _INTEGER_DTYPES[dtype.name]
    if dtype.kind == "f":
        return nw.Float64()
    if dtype.kind not in "mM":
        return nw.Object()
    unit, _ = np.datetime_data(dtype)
    if unit in ("s", "ms", "us", "ns"):
        time_unit: Any = unit
        return nw.Datetime(time_unit) if dtype.kind == "M" else nw.Duration(time_unit)
    return nw.Date() if dtype == np.dtype("datetime64[D]") else nw.Object()


def _fill_pandas_frame(frame: Any, fills: Iterator[_ColumnFill]) -> Any:
    wrapped = nw.from_native(frame, eager_only=True)
    filled = frame.copy()
    for fill in fills:
        values = fill.decode_as(wrapped[:, fill.column_index].dtype)
        series = frame.iloc[:, fill.column_index].copy()
        filled.isetitem(fill.column_index, _fill_pandas_series(series, fill.row_indices, values))
    return filled


def _fill_pandas_series(series: Any, row_indices: NDArray, values: Any) -> Any:
    """Return `series`, which may be modified in place, with `values` at `row_indices`."""
    dtype = series.dtype
    if dtype.name.startswith("Sparse"):
        return _fill_pandas_series(series.sparse.to_dense(), row_indices, values).astype(dtype)
    if dtype.name == "category":
        new_categories = [value for value in dict.fromkeys(values) if value not in dtype.categories]
        series = series.cat.add_categories(new_categories)
    elif dtype.name.startswith("period"):
        values = type(series)(values).dt.to_period(dtype.freq).array
    elif dtype.kind == "f" and isinstance(values, np.ndarray):
        values = values.astype(f"f{dtype.itemsize}")
    elif dtype.kind == "f" and series.isna().all():  # Float is only the default dtype of an empty column.
        series = series.astype(object)
    series.iloc[row_indices] = values
    return series


def _fill_narwhals_frame(native_frame: Any, fills: Iterator[_ColumnFill]) -> nw.DataFrame[Any]:
    """Return a filled copy of a polars or Arrow table."""
    frame = nw.from_native(native_frame, eager_only=True)
    for fill in fills:
        series = frame[:, fill.column_index]
        frame = frame.with_columns(
            _fill_narwhals_series(series, fill.row_indices, fill.decode_as(series.dtype))
        )
    return frame


def _fill_narwhals_series(
    series: nw.Series[Any], row_indices: NDArray, values: list[Any] | NDArray
) -> nw.Series[Any]:
    backend = series.implementation
    dtype = series.dtype
    if isinstance(values, np.ndarray) and dtype.is_numeric():
        return series.scatter(row_indices.tolist(), nw.new_series("", values, backend=backend).cast(dtype))
    if dtype.is_temporal() or dtype.is_integer():
        # Python's dates and times have no nanoseconds, so the observed values must not pass through them.
        return series.scatter(row_indices.tolist(), _make_series_like(series, list(values)))

    objects = np.fromiter(series.to_list(), object, len(series))
    objects[row_indices] = values
    if series.null_count() == len(series) and dtype in (nw.Unknown, nw.Float64):
        # These are only the default dtypes of an empty column, so infer one from the values.
        return nw.new_series(series.name, objects.tolist(), backend=backend)
    return _make_series_like(series, objects.tolist())


def _make_series_like(series: nw.Series[Any], values: list[Any]) -> nw.Series[Any]:
    """Return a series of `values` with the library, name and dtype of `series`."""
    backend = series.implementation
    native = series.to_native()
    if nw.dependencies.is_pyarrow_chunked_array(native):
        # narwhals cannot express the type of an Arrow dictionary.
        pyarrow = backend.to_native_namespace()
        filled = pyarrow.chunked_array([values], native.type)
        return nw.from_native(filled, series_only=True).alias(series.name)
    return nw.new_series(series.name, values, series.dtype, backend=backend)
