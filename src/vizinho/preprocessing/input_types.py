"""Type aliases for the data that the public API accepts.

They are structural, so that they need none of pandas, polars, Arrow, SciPy or Dask to be installed.
"""

from collections.abc import Sequence
from typing import Any, Protocol


class SupportsArray(Protocol):
    """An object that NumPy can convert, such as an array or a pandas, polars or Arrow series."""

    def __array__(self) -> Any: ...


class SupportsShape(Protocol):
    """An object with a shape, such as a data frame, a sparse matrix or a Dask collection."""

    @property
    def shape(self) -> Any: ...


#: A table: an array, a list of rows or of dicts, a pandas, polars or Arrow table, a sparse matrix, or a
#: Dask collection.
type TableLike = SupportsArray | SupportsShape | Sequence[Any]

#: One value for each row: a list, an array, or a pandas, polars or Arrow series.
type VectorLike = SupportsArray | SupportsShape | Sequence[Any]

#: One target for each row, or a table with a column for each of several targets.
type TargetLike = VectorLike | TableLike

#: One weight for each row, or the same weight for all.
type SampleWeightLike = VectorLike | float
