"""The definition of a row counter, which the file reader and the screening of columns share."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def is_row_counter(numbers: Sequence[float] | NDArray, omitted_row_count: int = 0) -> bool:
    """Return whether two or more `numbers` count their rows from 0 or from 1, in any order.

    `omitted_row_count` is the number of the table's rows that are not in `numbers`. The sequence may skip that
    many values.
    """
    values = np.asarray(numbers)
    # The negated comparison also rejects NaN.
    if len(values) < 2 or not values.min() >= 0:
        return False
    first_number = 0 if values.min() == 0 else 1
    last_number = first_number + len(values) - 1
    if not last_number <= values.max() <= last_number + omitted_row_count:
        return False
    integers = values.astype(np.intp)
    return bool((integers == values).all() and np.bincount(integers).max() == 1)
