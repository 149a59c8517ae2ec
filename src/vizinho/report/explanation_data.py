"""The data behind an `Explanation`, and the columns that its tables and frames share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.language import gettext_noop
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.neighbor_votes import AGGREGATE_ROW, NeighborVotes, list_prior_votes
from vizinho.prediction.predictor import Predictor


class NamedColumn(NamedTuple):
    """A column of values with its name."""

    name: str
    values: NDArray


@dataclass(frozen=True, eq=False, kw_only=True)
class ExplanationData:
    """Some queries, with their predictions and the neighbors that voted."""

    predictor: Predictor
    predictions: NDArray
    #: The number that is displayed for each query.
    query_numbers: NDArray
    #: The encoded queries, of shape (n_queries, n_features).
    X_encoded: NDArray
    #: One entry for each neighbor of each query. An entry whose row index is `AGGREGATE_ROW` sums many tied rows.
    votes: NeighborVotes
    #: For leave-one-out queries, each query's index among the searched rows, or -1 if its sample weight is 0.
    excluded_indices: NDArray[np.intp] | None
    #: For leave-one-out queries, each query's index among all the rows given to `fit`, including those of weight 0.
    input_indices: NDArray[np.intp] | None
    #: For each query, None or a dict from a column index to its unseen category, which `X_encoded` cannot represent.
    unseen_categories: NDArray[np.object_]
    target_name: str | None = None
    #: The number that is displayed for each input row. By default, its index.
    row_numbers: NDArray | None = None
    row_ids: NamedColumn | None = None
    query_ids: NamedColumn | None = None

    def __len__(self) -> int:
        return len(self.query_numbers)

    @cached_property
    def prior_votes(self) -> NeighborVotes:
        """The prior's vote for each query and class. It is empty if the model has no prior vote."""
        return list_prior_votes(self.predictor, self.votes, len(self))

    def take(self, query_indices: NDArray[np.intp]) -> Self:
        """Return the data of the queries at `query_indices`, in that order."""
        # The votes are sorted by query, so each query has one contiguous range of them.
        starts = np.searchsorted(self.votes.query_indices, query_indices)
        stops = np.searchsorted(self.votes.query_indices, query_indices + 1)
        lengths = stops - starts
        # The concatenation of range(start, stop) over the queries.
        vote_indices = np.repeat(stops - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
        new_query_indices = np.repeat(np.arange(len(query_indices)), lengths)

        query_ids = self.query_ids
        if query_ids is not None:
            query_ids = query_ids._replace(values=query_ids.values[query_indices])
        return replace(
            self,
            predictions=self.predictions[query_indices],
            query_numbers=self.query_numbers[query_indices],
            X_encoded=self.X_encoded[query_indices],
            votes=self.votes.take(vote_indices)._replace(query_indices=new_query_indices),
            excluded_indices=None if self.excluded_indices is None else self.excluded_indices[query_indices],
            input_indices=None if self.input_indices is None else self.input_indices[query_indices],
            unseen_categories=self.unseen_categories[query_indices],
            query_ids=query_ids,
        )

    def compute_contributions(self, votes: NeighborVotes) -> NDArray[np.float64]:
        """Compute each feature's fraction of the distance of each of `votes`, of shape (n_votes, n_features).

        The values for an aggregate of tied rows are meaningless.
        """
        X_queries = self.X_encoded[votes.query_indices]
        X_neighbors = self.predictor.neighbors.X_encoded[votes.row_indices]
        return self.predictor.transformer.compute_contributions(X_queries, X_neighbors)

    def get_row_numbers(self, votes: NeighborVotes) -> NDArray:
        """Return the displayed number of each voting row. It is missing for an aggregate of tied rows."""
        indices = self.predictor.neighbors.to_input_indices(votes.row_indices)
        numbers = indices if self.row_numbers is None else self.row_numbers[indices]
        return mask_missing(numbers, votes.row_indices != AGGREGATE_ROW)

    def get_row_id_columns(self, votes: NeighborVotes) -> list[NamedColumn]:
        """Return the column of the voting rows' ids, or an empty list if there are no ids."""
        if self.row_ids is None:
            return []
        indices = self.predictor.neighbors.to_input_indices(votes.row_indices)
        ids = mask_missing(self.row_ids.values[indices], votes.row_indices != AGGREGATE_ROW)
        return [NamedColumn(self.row_ids.name, ids)]

    def get_target_columns(self, votes: NeighborVotes) -> list[NamedColumn]:
        """Return the voting rows' label, or one column for each of their numeric targets."""
        targets = self.predictor.targets
        if isinstance(targets, ClassificationTargets):
            return [NamedColumn(self.target_name or gettext_noop("label"), targets.labels[votes.targets])]
        name = self.target_name or gettext_noop("target")
        if self.predictions.ndim == 1:
            return [NamedColumn(name, votes.targets[:, 0])]
        return [NamedColumn(f"{name}_{index}", values) for index, values in enumerate(votes.targets.T)]

    def compute_adjustments(self, votes: NeighborVotes, name: str) -> list[NamedColumn]:
        """Compute what the learned trend adds to each voting row's targets, in columns called `name`.

        Return an empty list if the model has no trend.
        """
        query_trend = self.predictor.transformer.transform(self.X_encoded, 1).trend
        if query_trend is None:
            return []
        # In this order of operations, a row that equals the query gets exactly 0.
        adjustments = votes.residuals - (votes.targets - query_trend[votes.query_indices])
        return split_columns(name, adjustments)


def split_columns(name: str, matrix: NDArray) -> list[NamedColumn]:
    """Return the columns of `matrix`. One is called `name`; several get the suffixes _0, _1, and so on."""
    if matrix.shape[1] == 1:
        return [NamedColumn(name, matrix[:, 0])]
    return [NamedColumn(f"{name}_{index}", values) for index, values in enumerate(matrix.T)]


def mask_missing(values: NDArray, is_present: NDArray[np.bool_]) -> NDArray:
    """Return `values` with NaN, or None for types other than float, where `is_present` is false."""
    if is_present.all():
        return values
    missing = np.nan if values.dtype.kind == "f" else np.array(None)
    return np.where(is_present, values, missing)
