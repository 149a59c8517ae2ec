"""Mini-batches for the NCA loss: the targets, loss weights and group keys of a sample of training rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_kernel
from vizinho.metric_learning.arrays import allocate_zeros, round_up
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.metadata import SplitConstraints
from vizinho.prediction.regression import RegressionTargets

#: The squared distance to a row that must not vote.
EXCLUDED_SQUARED_DISTANCE = 1e15
#: A time series is cut into this many periods, and a row is predicted only from the other periods.
_PERIOD_COUNT = 10
#: The random integers that `sample_batch` takes have this many bits.
_RANDOM_BITS = 32


class TrainingRows(NamedTuple):
    """What the loss needs to know about each row, and the rows that batches are sampled from."""

    #: Shape (rows, fields). A row has its loss weight, its class code or standardised targets, and its group keys.
    fields: NDArray[np.float32]
    #: The number of regression targets; 0 for classification.
    target_count: int
    #: `sample_batch` shuffles these in place.
    train_indices: NDArray[np.intp]


class Batch(NamedTuple):
    """The fields of some rows. Rows are on the last axis, which is padded to a multiple of `VECTOR_SIZE`."""

    #: Shape (fields, rows). The next four arrays are views of it.
    fields: NDArray[np.float32]
    #: The weight of each row's loss when it is a query; 0 for padding.
    loss_weights: NDArray[np.float32]
    #: Empty for regression.
    class_codes: NDArray[np.float32]
    #: Shape (targets, rows), with no targets for classification.
    target_values: NDArray[np.float32]
    #: Shape (groupings, rows). Rows with an equal key in any grouping do not vote for each other.
    group_keys: NDArray[np.float32]
    #: Added to the squared distance to each row: `EXCLUDED_SQUARED_DISTANCE` if it never votes, and otherwise 0.
    distance_penalties: NDArray[np.float32]


def make_training_rows(dataset: Dataset, train_indices: NDArray) -> TrainingRows:
    """Collect the fields of all rows of `dataset`, for training on the rows at `train_indices`."""
    targets = dataset.targets
    loss_weights = targets.vote_weights
    if loss_weights.any():
        loss_weights = loss_weights / loss_weights.mean()
    if isinstance(targets, RegressionTargets):
        y = targets.standardized_values
        target_count = targets.target_count
    else:
        y = targets.encoded
        target_count = 0
    group_keys = _make_group_keys(dataset.require_constraints(), train_indices, len(dataset))
    fields = np.column_stack([loss_weights, y, *group_keys]).astype(np.float32, order="C")
    return TrainingRows(fields, target_count, train_indices.copy())


def _make_group_keys(constraints: SplitConstraints, train_indices: NDArray, row_count: int) -> list[NDArray]:
    """Return at least one array of keys, as ranks, which float32 represents exactly.

    A row must not be predicted from its own group or period: a distance that learned to find those would not
    generalise to new rows. A row always has its own key, so the keys also keep it from voting for itself.
    """
    group_keys = []
    for name, keys in constraints.keys.items():
        if name == "times":
            keys = np.searchsorted(np.sort(keys), keys) * _PERIOD_COUNT // row_count
        # A single group would exclude every neighbour.
        if (keys[train_indices] != keys[train_indices[0]]).any():
            group_keys.append(np.unique(keys, return_inverse=True)[1])
    if not group_keys:
        group_keys.append(np.arange(row_count))
    return group_keys


def make_batch(rows: TrainingRows, indices: NDArray) -> Batch:
    """Return a batch of the rows at `indices`."""
    padded_size = round_up(len(indices))
    fields = allocate_zeros(rows.fields.shape[1], padded_size)
    fields[:, : len(indices)] = rows.fields[indices].T
    distance_penalties = allocate_zeros(padded_size)
    distance_penalties[len(indices) :] = EXCLUDED_SQUARED_DISTANCE
    is_regression = rows.target_count > 0
    if not is_regression:
        # Padding keeps a negligible vote, which must not count for whichever class has the code 0.
        fields[1, len(indices) :] = -1
    return Batch(
        fields=fields,
        loss_weights=fields[0],
        class_codes=fields[1, :0] if is_regression else fields[1],
        target_values=fields[1 : 1 + rows.target_count],
        group_keys=fields[1 + max(1, rows.target_count) :],
        distance_penalties=distance_penalties,
    )


def draw_random_integers(rng: np.random.Generator, *shape: int) -> NDArray[np.int64]:
    """Draw random integers for `sample_batch`, which takes one for each row of a batch."""
    return rng.integers(0, 1 << _RANDOM_BITS, shape)


@jit_kernel
def sample_batch(rows: TrainingRows, random_integers: NDArray, batch: Batch) -> None:
    """Sample one row for each random integer, without replacement, and copy their fields to `batch`.

    This is a partial Fisher-Yates shuffle, which leaves the sampled indices at the start of `rows.train_indices`.
    """
    indices = rows.train_indices
    for position in range(len(random_integers)):
        remaining = len(indices) - position
        other = position + ((random_integers[position] * remaining) >> _RANDOM_BITS)
        indices[position], indices[other] = indices[other], indices[position]
        for field in range(len(batch.fields)):
            batch.fields[field, position] = rows.fields[indices[position], field]
