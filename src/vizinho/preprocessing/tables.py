"""Read arrays, lists of rows, and pandas, polars or Arrow tables through one interface."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_dataframe, is_pandas_series
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.parsing.literals import MAX_EXACT_INTEGER
from vizinho.preprocessing.column_reader import read_column
from vizinho.preprocessing.columns import CategoricalColumn, InputColumn, may_have_rounded_integers
from vizinho.preprocessing.input_types import TableLike
from vizinho.search.input_checks import is_sparse


class InputTable:
    """A view of the user's table that converts columns on demand.

    Parameters
    ----------
    data : table-like
    input_name : str
        The name of the argument, for error messages.

    Attributes
    ----------
    native : table-like
        The user's object.
    shape : tuple of int
    names : list of str or None
        The column names, or None if the columns have only positions.
    array : ndarray or None
        The data, if it is neither a data frame nor sparse.
    sparse : sparse matrix or None
        The data, if it is sparse. It cannot be read by column.
    records : list of mappings or None
        The rows, if the data is a list of dicts.
    """

    def __init__(self, data: TableLike, input_name: str = "X") -> None:
        self.native = data
        self.shape: tuple[int, ...]
        self.names: list[str] | None = None
        self.array: NDArray | None = None
        self.sparse: Any = None
        #: A pandas DataFrame, or the narwhals wrapper of another library's.
        self._frame: Any = None
        self.records: Sequence[Mapping[Any, Any]] | None = None
        self._is_pandas = False

        # The exact types come first, because this constructor is on the path of single-row predictions.
        if type(data) is np.ndarray or type(data) is list:
            self._set_array(data, input_name)
        elif is_dask_collection(data):
            raise TypeError(
                Message(
                    "{input_name} is a Dask collection, which only the estimators' fit and predictions take. "
                    "Compute it first.",
                    input_name=input_name,
                )
            )
        elif is_pandas_dataframe(data):
            self._is_pandas = True
            self._set_frame(data, data.columns.tolist(), input_name)
        elif is_sparse(data):
            from vizinho.search.sparse import as_sparse_rows

            self.sparse = as_sparse_rows(data, input_name)
            self.shape = self.sparse.shape
        else:
            self._set_frame_or_array(data, input_name)

    def _set_frame_or_array(self, data: Any, input_name: str) -> None:
        wrapped = nw.from_native(data, pass_through=True)
        if isinstance(wrapped, nw.LazyFrame):
            raise TypeError(Message("{input_name} is a lazy table. Collect it first.", input_name=input_name))
        if isinstance(wrapped, nw.DataFrame):
            self._set_frame(wrapped, wrapped.columns, input_name)
        else:
            self._set_array(wrapped, input_name)

    def _set_frame(self, frame: Any, labels: list[Any], input_name: str) -> None:
        self._frame = frame
        self.shape = (len(frame), len(labels))
        if labels == list(range(len(labels))):  # The default labels of pandas are positions.
            return
        self.names = list(map(str, labels))
        if len(set(self.names)) < len(labels):
            duplicate_name, _ = Counter(self.names).most_common(1)[0]
            raise ValueError(
                Message(
                    "{input_name} has more than one column named {name!r}. Give each its own name.",
                    input_name=input_name,
                    name=duplicate_name,
                )
            )

    def _set_array(self, data: Any, input_name: str) -> None:
        if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
            keys = list(dict.fromkeys(key for record in data for key in record))
            self.records = list(data)
            self.names = list(map(str, keys))
            data = [[record.get(key) for key in keys] for record in data]
        self.array = to_array(data, input_name)
        self.shape = self.array.shape
        if len(self.shape) != 2:
            raise ValueError(
                Message(
                    "{input_name} must be a table of rows and columns, but has the shape {shape}. Reshape your "
                    "data: one row is [[1, 2, 3]], one column is [[1], [2], [3]], and all rows have the same "
                    "length.",
                    input_name=input_name,
                    shape=self.shape,
                )
            )

    @property
    def column_names(self) -> list[str]:
        """The column names, or "x0", "x1", ... if there are none."""
        return self.names or [f"x{index}" for index in range(self.shape[1])]

    @property
    def column_labels(self) -> list[str] | None:
        """The column names, or "0", "1", ... for a data frame with default labels. None for an array."""
        if self.names:
            return self.names
        if self._frame is None:
            return None
        return [str(index) for index in range(self.shape[1])]

    def get_column(self, index: int) -> InputColumn:
        """Read the column at position `index`."""
        if self.sparse is not None:
            raise TypeError(Message("This needs a table, not a sparse matrix. Convert it with .toarray()."))
        if self.array is not None:
            return read_column(self.array[:, index])
        if self._is_pandas:
            return read_column(self._frame.iloc[:, index])
        return read_column(self._frame[:, index].to_native())

    def get_ordered_categories(self, index: int) -> list[Any] | None:
        """Return the categories of the column at position `index` if its dtype orders them, or else None."""
        if self._frame is None:
            return None
        if self._is_pandas:
            is_categorical = self._frame.iloc[:, index].dtype.name == "category"
        else:
            is_categorical = self._frame[:, index].dtype in (nw.Categorical, nw.Enum)
        column = self.get_column(index) if is_categorical else None
        return column.ordered_categories if isinstance(column, CategoricalColumn) else None

    def take(self, indices: NDArray) -> Any:
        """Return the rows at `indices`, in the type of the user's table. A list of rows gives an array."""
        if self.records is not None:
            return [self.records[index] for index in indices]
        if self.array is not None:
            return self.array[indices]
        if self.sparse is not None:
            return self.sparse[indices]
        if self._is_pandas:
            return self._frame.iloc[indices]
        return self._frame[indices].to_native()

    def to_numpy(self) -> NDArray:
        """Return all values in one array, of dtype object if needed. For a few rows this beats `get_column`."""
        if self.array is not None:
            return self.array
        if self._is_pandas:
            return self._frame.to_numpy()
        return np.array(self._frame.rows(), object).reshape(self.shape)

    def check_aligned(self, vector: object, parameter: str) -> None:
        """Raise ValueError if `vector` is a pandas object whose index is a permutation of the table's.

        Rows are paired by position here, whereas pandas users expect them to be paired by index.
        """
        if not self._is_pandas or not (is_pandas_series(vector) or is_pandas_dataframe(vector)):
            return
        table_index = self._frame.index
        vector_index = vector.index
        if (
            len(table_index) == len(vector_index)
            and not table_index.equals(vector_index)
            and table_index.is_unique
            and vector_index.is_unique
            and table_index.isin(vector_index).all()
        ):
            raise ValueError(
                Message(
                    "{name} has the index of X in another order. To pair the rows by index, pass "
                    "{name}.loc[X.index]; by position, {name}.to_numpy().",
                    name=parameter,
                )
            )


def is_dask_collection(data: object) -> bool:
    """Return whether `data` is a Dask collection, without importing Dask."""
    return type(data).__module__.startswith("dask")


def get_pandas_index(data: object) -> Any:
    """Return the index of a pandas DataFrame, or None for a default index or another type of table."""
    if not is_pandas_dataframe(data):
        return None
    if data.index.dtype.kind in "iu" and np.array_equal(data.index, np.arange(len(data))):
        return None
    return data.index


def reject_sparse_input(data: object, input_name: str) -> None:
    """Raise a TypeError if the argument `input_name` is a sparse matrix."""
    if is_sparse(data):
        raise TypeError(
            Message(
                "{input_name} is a sparse matrix, which is not supported. Convert it with .toarray().",
                input_name=input_name,
            )
        )


def to_array(data: object, input_name: str) -> NDArray:
    """Convert `data` to a dense array. Masked elements become None.

    A list that mixes numbers, text and booleans gives an object array, so that each value keeps its type.
    """
    if isinstance(data, list | tuple):
        objects = np.array(data, dtype=object)
        types = set(map(type, objects.flat))
        has_integers = int in types
        is_homogeneous = len(types) == 1 or types == {int, float}
        if is_homogeneous and issubclass(types.pop(), int | float | np.generic):
            array = np.array(data)
            if not (has_integers and may_have_rounded_integers(array) and _has_long_integer(objects)):
                return array
        return objects
    reject_sparse_input(data, input_name)
    array = np.asarray(data)
    if array.dtype.kind == "c":
        raise ValueError(
            Message("Complex data not supported: {input_name} must hold real numbers.", input_name=input_name)
        )
    if isinstance(data, np.ma.MaskedArray):
        return np.where(data.mask, np.array(None), array)
    return array


def _has_long_integer(objects: NDArray[np.object_]) -> bool:
    return any(type(value) is int and abs(value) > MAX_EXACT_INTEGER for value in objects.flat)
