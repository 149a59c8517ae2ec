"""Validation of the contents of a model file.

Kernels do not check bounds, so every shape and index is checked when it is read.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vizinho.i18n.messages import Message

Record = Mapping[str, Any]
Arrays = Mapping[str, NDArray]
#: The JSON values and the arrays that a component of a model saves. docs/model-file.md lists the keys of both.
State = tuple[dict[str, Any], dict[str, NDArray]]


def check_saved(condition: object, field_name: str) -> None:
    """Raise a ValueError that names the saved field `field_name` unless `condition` is true."""
    if not condition:
        raise ValueError(Message("invalid {field_name}", field_name=field_name))


def read_saved_array(
    arrays: Arrays, name: str, *shape: int | None, finite: bool = True, dtype: DTypeLike = np.float64
) -> NDArray:
    """Return a copy of `arrays[name]` after checking its shape and dtype.

    None in `shape` accepts any length on that axis. With `finite`, NaN and infinity are rejected.
    """
    array = arrays[name]
    check_saved(array.ndim == len(shape) and array.dtype == dtype, name)
    for length, expected_length in zip(array.shape, shape, strict=True):
        check_saved(expected_length in (None, length), name)
    if finite:
        check_saved(np.isfinite(array).all(), name)
    return np.array(array)


def read_saved_indices(arrays: Arrays, name: str, length: int, stop: int) -> NDArray[np.intp]:
    """Return a copy of `arrays[name]` after checking that it holds `length` indices in `range(stop)`."""
    indices = arrays[name]
    check_saved(indices.shape == (length,) and indices.dtype == np.int64, name)
    check_saved(((indices >= 0) & (indices < stop)).all(), name)
    return indices.astype(np.intp)
