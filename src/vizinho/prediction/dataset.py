"""`Dataset`: an encoded training table with its targets."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.metadata import SplitConstraints
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.targets import Targets
from vizinho.preprocessing.input_rows import InputRows
from vizinho.preprocessing.sampling import RowHashes, compute_row_hashes, subsample_evenly
from vizinho.preprocessing.schema import Schema
from vizinho.search.input_checks import is_sparse

#: Metric learning uses a sample of at most this many values, with the row count clipped to the next two limits.
_MAX_LEARNING_VALUES = 10_000_000
_MIN_LEARNING_ROWS = 1_000
_MAX_LEARNING_ROWS = 100_000
#: The cached properties of a `Dataset` that do not depend on its constraints.
_HASH_PROPERTIES = ("row_hashes", "hash_order")


def get_max_learning_rows(schema: Schema) -> int:
    """Return the maximum size of the sample from which a distance is learned."""
    return min(_MAX_LEARNING_ROWS, max(_MIN_LEARNING_ROWS, _MAX_LEARNING_VALUES // len(schema.features)))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training rows in memory. Its samples depend on the content of the rows, and not on their order."""

    schema: Schema
    X_encoded: NDArray
    targets: Targets
    #: None if the user passed none and `vizinho.model_selection.dependence` has not yet detected them.
    constraints: SplitConstraints | None = None
    #: The user's table, if `exclude_zero_weight_rows` removed some of its rows.
    input_rows: InputRows | None = None

    @classmethod
    def from_predictor(cls, predictor: Predictor) -> Self:
        """Return the training rows of `predictor`, without copying them."""
        return cls(
            predictor.transformer.schema,
            predictor.neighbors.X_encoded,
            predictor.targets,
            predictor.constraints,
            predictor.neighbors.input_rows,
        )

    def __len__(self) -> int:
        return len(self.X_encoded)

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.X_encoded)

    def with_constraints(self, constraints: SplitConstraints) -> Self:
        """Return a copy with `constraints`. It shares the cached hashes, which are expensive to compute."""
        dataset = replace(self, constraints=constraints)
        for name in _HASH_PROPERTIES:
            if name in vars(self):
                vars(dataset)[name] = vars(self)[name]
        return dataset

    def require_constraints(self) -> SplitConstraints:
        """Return `constraints`, which the caller must have resolved."""
        assert self.constraints is not None, "call resolve_constraints first"
        return self.constraints

    def take(self, row_indices: NDArray) -> Self:
        """Return the dataset of the given rows."""
        return replace(
            self,
            X_encoded=self.X_encoded[row_indices],
            targets=self.targets.take(row_indices),
            constraints=None if self.constraints is None else self.constraints.take(row_indices),
            input_rows=None,
        )

    def exclude_zero_weight_rows(self) -> Self:
        """Return the dataset of the rows with a positive sample weight. Its `input_rows` has all the rows."""
        row_weights = self.targets.row_weights
        if row_weights is None or row_weights.all():
            return self
        row_indices = np.flatnonzero(row_weights)
        X_input_encoded = self.X_encoded if self.input_rows is None else self.input_rows.X_encoded
        return replace(
            self.take(row_indices),
            targets=self.targets.take_for_refit(row_indices),
            input_rows=InputRows(X_input_encoded, self.to_input_indices(row_indices)),
        )

    def to_input_indices(self, row_indices: NDArray) -> NDArray[np.intp]:
        """Convert `row_indices` to indices in the user's table."""
        return row_indices if self.input_rows is None else self.input_rows.indices[row_indices]

    @cached_property
    def row_hashes(self) -> RowHashes:
        return compute_row_hashes(self.X_encoded, self.targets)

    @cached_property
    def hash_order(self) -> NDArray[np.intp]:
        """The row indices in a pseudo-random order that depends only on the content of the rows."""
        return self.row_hashes.sort_rows()

    def sample_indices(self, max_size: int) -> NDArray[np.intp]:
        """Return at most `max_size` row indices in hash order. Duplicate rows keep their proportion."""
        return subsample_evenly(self.hash_order, max_size)

    def sample_rows(self, max_size: int) -> tuple[NDArray, Targets]:
        """Return `X_encoded` and the targets of the rows that `sample_indices` selects."""
        row_indices = self.sample_indices(max_size)
        return self.X_encoded[row_indices], self.targets.take(row_indices)

    @cached_property
    def learning_indices(self) -> NDArray[np.intp]:
        """The indices of the rows from which a distance is learned."""
        if self.constraints is not None and self.constraints.keys:
            # Identical rows can differ in their groups and times, so those break ties in the hashes.
            order = np.lexsort((*self.constraints.keys.values(), *self.row_hashes.sort_keys))
        else:
            order = self.hash_order
        return subsample_evenly(order, get_max_learning_rows(self.schema))

    @cached_property
    def learning_sample(self) -> Self:
        """The rows at `learning_indices`. Their targets keep the class proportions of the whole table."""
        targets = self.targets.take_representatives(self.learning_indices)
        return replace(self.take(self.learning_indices), targets=targets)
