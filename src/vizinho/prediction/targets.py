"""The interface of the training targets, which `ClassificationTargets` and `RegressionTargets` implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.voting import VoteTotals
from vizinho.prediction.weighting import VotingParams
from vizinho.preprocessing.array_checks import Arrays, Record, State, check_saved, read_saved_array
from vizinho.search.tie_groups import SparseVotes

Task = Literal["classification", "regression"]
type ClassWeight = Literal["balanced"] | Mapping[Any, float]

#: Applies a function to the targets of each partition of a table, local or remote, and returns the results.
TargetsMapper = Callable[[Callable[[Any], Any]], list[Any]]


class TargetSummary(NamedTuple):
    """Aggregated targets of some rows: one entry for each class present, or a single entry for regression."""

    row_counts: NDArray[np.int64]
    weight_sums: NDArray[np.float64]
    #: Class codes, or the weighted means of the targets.
    encoded: NDArray


class Targets(ABC):
    """The targets of a table's rows, and how they are voted on, scored and saved."""

    task: ClassVar[Task]

    #: The user's `sample_weight`, if any. It multiplies each row's vote and error.
    row_weights: NDArray[np.float64] | None
    class_weight: ClassWeight | None = None
    #: Whether there are several columns of class labels.
    is_multioutput: bool = False
    #: Whether each class has its own conformal threshold.
    calibrates_by_class: bool = False

    @property
    @abstractmethod
    def encoded(self) -> NDArray:
        """Class codes of shape (rows,), or target values of shape (rows, targets)."""

    @property
    @abstractmethod
    def target_count(self) -> int:
        """The number of regression targets; 1 for classification."""

    @property
    @abstractmethod
    def numeric_values(self) -> NDArray[np.float64]:
        """A few numeric columns that represent the targets, for computing covariances."""

    @property
    def sample_weights(self) -> NDArray[np.float64]:
        """`row_weights`, or ones."""
        return np.ones(len(self.encoded)) if self.row_weights is None else self.row_weights

    @property
    def vote_weights(self) -> NDArray[np.float64]:
        """The product of each row's class weight and sample weight."""
        return self.get_class_weights(self.encoded) * self.sample_weights

    @property
    def strata(self) -> NDArray[np.intp] | None:
        """The class codes by which to stratify folds; None for regression."""
        return None

    @property
    def class_count(self) -> int:
        """The number of classes; 0 for regression."""
        return 0

    @property
    def is_binary(self) -> bool:
        """Whether exactly two classes have rows."""
        return False

    @property
    def positive_code(self) -> int | None:
        """The code of the positive class, if there are exactly two classes."""
        return None

    @property
    def decision_rule(self) -> str | None:
        """A description of how the class is chosen, or None unless `costs` or `threshold` is set."""
        return None

    def check_parameters(self) -> None:
        """Raise ValueError for invalid parameters now, rather than at the first prediction."""
        return

    def get_class_weights(self, encoded: NDArray) -> NDArray[np.float64]:
        """Return the class weight of each of the `encoded` targets; ones for regression."""
        return np.ones(len(encoded))

    # Derived targets.

    @abstractmethod
    def with_rows(self, encoded: NDArray, row_weights: NDArray | None = None) -> Self:
        """Return targets with the same classes and parameters, for other rows."""

    def take(self, rows: NDArray | slice) -> Self:
        """Return the targets of `rows`."""
        row_weights = None if self.row_weights is None else self.row_weights[rows]
        return self.with_rows(self.encoded[rows], row_weights)

    def take_representatives(self, rows: NDArray) -> Self:
        """Return the targets of `rows`, keeping the class frequencies of the full table."""
        return self.take(rows)

    def take_for_refit(self, rows: NDArray) -> Self:
        """Return the targets that a fit on only `rows` would have, except that all the classes are kept."""
        return self.take(rows)

    def append_rows(self, other: Self) -> Self:
        """Return the targets that a fit on the rows of both tables would have."""
        return concatenate_targets([self, other])

    def as_time_series(self) -> Self:
        """Return the same targets, with the nonconformity scores for a time series."""
        return self

    def with_class_weight(self, class_weight: ClassWeight | None) -> Self:
        """Return the same targets with another `class_weight`, which regression ignores."""
        return self

    @classmethod
    @abstractmethod
    def merge_partitions(cls, map_partitions: TargetsMapper) -> Self:
        """Return targets that have the classes and aggregate statistics of all partitions, but not their rows."""

    def recode_like(self, merged: Self) -> Self:
        """Return a partition's targets with the class codes of `merged`."""
        return self

    # Prediction.

    @abstractmethod
    def make_votes(self) -> SparseVotes:
        """Return the vote of each row."""

    def compute_votes(
        self, neighborhoods: Neighborhoods, params: VotingParams, k_values: list[int] | None = None
    ) -> VoteTotals:
        """Return the result of `Neighborhoods.compute_votes`, with the prior's vote if `params` has one."""
        return neighborhoods.compute_votes(params, k_values)

    @abstractmethod
    def predict_encoded(self, neighborhoods: Neighborhoods, params: VotingParams) -> NDArray:
        """Predict a batch of queries, in the format of `encoded`."""

    @abstractmethod
    def decode(self, encoded: NDArray) -> NDArray:
        """Convert encoded predictions to the format of the user's `y`."""

    def pair_outputs(
        self, neighborhoods: Neighborhoods, y_true: Self
    ) -> list[tuple[Self, Neighborhoods, Self]]:
        """Return (training targets, neighbourhoods, true targets) for each output that is scored separately."""
        return [(self, neighborhoods, y_true)]

    # Summaries of large tie groups, for explanations.

    @abstractmethod
    def make_summary_votes(self) -> SparseVotes:
        """Return each row's vote for `summarize_omitted_ties`, which receives their sum over a tie group."""

    @abstractmethod
    def summarize_omitted_ties(
        self, vote_sums: NDArray, group_size: int, listed_rows: NDArray
    ) -> TargetSummary:
        """Aggregate the rows of a tie group that an explanation does not list individually.

        The whole group has `group_size` rows, whose votes add up to `vote_sums`. `listed_rows` are subtracted.
        """

    # Serialisation.

    @abstractmethod
    def get_row_arrays(self) -> dict[str, NDArray]:
        """Return the model file's arrays that have one entry for each row."""

    @abstractmethod
    def get_state(self) -> State:
        """Return the model file's record entries and arrays."""

    @classmethod
    @abstractmethod
    def restore(cls, record: Record, arrays: Arrays, row_count: int | None) -> Self:
        """Validate and load saved targets. `row_count` is None for a saved result of `merge_partitions`."""


def concatenate_targets[T: Targets](parts: Sequence[T]) -> T:
    """Concatenate the rows of targets that have the same class codes."""
    row_weights = None
    if any(part.row_weights is not None for part in parts):
        row_weights = np.concatenate([part.sample_weights for part in parts])
    return parts[0].with_rows(np.concatenate([part.encoded for part in parts]), row_weights)


def check_same_output_count(y_column_count: int, model_column_count: int) -> None:
    """Raise ValueError unless appended targets have as many columns as the model's."""
    if y_column_count != model_column_count:
        raise ValueError(
            Message(
                "y has {y_column_count} columns, but the model has {model_column_count}.",
                y_column_count=y_column_count,
                model_column_count=model_column_count,
            )
        )


def get_row_weight_arrays(targets: Targets) -> dict[str, NDArray]:
    """Return the model file's array of row weights, if there are any."""
    if targets.row_weights is None:
        return {}
    return {"row_weights": targets.row_weights}


def restore_row_weights(arrays: Arrays, row_count: int) -> NDArray[np.float64] | None:
    """Validate and load the result of `get_row_weight_arrays`."""
    if "row_weights" not in arrays:
        return None
    row_weights = read_saved_array(arrays, "row_weights", row_count)
    check_saved((row_weights >= 0).all(), "row_weights")
    return row_weights
