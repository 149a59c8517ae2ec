"""`InputRows`: the whole training table of a model that indexes only some of its rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.preprocessing.array_checks import Arrays, check_saved, read_saved_indices

#: The model file's array that holds `InputRows.indices`.
INDICES_ARRAY_NAME = "indexed"


class InputRows(NamedTuple):
    """All the rows that `fit` received, when some have a sample weight of 0.

    Those rows are neither neighbours nor part of any statistic. They are kept so that indices refer to the user's
    table, and so that `X=None` queries every row of it.
    """

    X_encoded: NDArray
    #: The indices in `X_encoded` of the rows with a positive weight, in ascending order.
    indices: NDArray[np.intp]

    @classmethod
    def restore(cls, arrays: Arrays, X_encoded: NDArray) -> "InputRows | None":
        """Validate a model file's indices into `X_encoded`. Return None if the model indexes all its rows."""
        if INDICES_ARRAY_NAME not in arrays:
            return None
        index_count = len(arrays[INDICES_ARRAY_NAME])
        indices = read_saved_indices(arrays, INDICES_ARRAY_NAME, index_count, len(X_encoded))
        check_saved(index_count > 0 and (np.diff(indices) > 0).all(), INDICES_ARRAY_NAME)
        return cls(X_encoded, indices)

    def invert_indices(self) -> NDArray[np.intp]:
        """Return each row's position in `indices`, or -1 for a row of weight 0."""
        positions = np.full(len(self.X_encoded), -1, np.intp)
        positions[self.indices] = np.arange(len(self.indices))
        return positions
