"""The neighbours of each query and their shares of the vote, for explanations."""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.weighting import VotingParams
from vizinho.search.searcher import Queries
from vizinho.search.tie_groups import make_row_votes

#: The row index of an entry that aggregates several tied training rows.
AGGREGATE_ROW = -1
#: The rows that tie at rank k are listed individually up to this many ranks beyond k. The rest are aggregated.
_MAX_RANKS_BEYOND_K = 20


class NeighborVotes(NamedTuple):
    """Parallel arrays with one entry for each neighbour, sorted by query and then by distance."""

    query_indices: NDArray[np.intp]
    #: The index of a training row, or `AGGREGATE_ROW`.
    row_indices: NDArray[np.intp]
    #: The number of training rows that the entry stands for.
    row_counts: NDArray[np.int64]
    distances: NDArray[np.float64]
    vote_shares: NDArray[np.float64]
    #: Class codes, or target values of shape (entries, targets). An aggregate has the mean of its rows.
    targets: NDArray
    #: `targets` minus the trend, if there is one.
    residuals: NDArray

    def take(self, entries: NDArray | slice) -> "NeighborVotes":
        """Return the selected `entries`."""
        return NeighborVotes._make(array[entries] for array in self)


def find_neighbor_votes(predictor: Predictor, queries: Queries, thread_count: int) -> NeighborVotes:
    """List each query's k nearest rows and those tied with them.

    A query's vote shares add up to 1 minus the prior's share, unless all its neighbours have weight 0.
    """
    collector = _VoteCollector(predictor, queries, thread_count)
    predictor.run_vote(
        queries, collector.add_batch, thread_count, votes=collector.summary_targets.make_summary_votes()
    )
    votes = NeighborVotes._make(np.concatenate(arrays) for arrays in zip(*collector.chunks, strict=True))
    votes = votes.take(np.argsort(votes.query_indices, kind="stable"))
    if queries.is_empty is not None:
        votes = votes.take(~queries.is_empty[votes.query_indices])

    weights = votes.vote_shares * predictor.targets.get_class_weights(votes.targets)
    weight_sums = np.bincount(votes.query_indices, weights)[votes.query_indices]
    shares = weights / np.where(weight_sums > 0, weight_sums, 1)
    return votes._replace(vote_shares=shares * (1 - predictor.voting_params.prior_share))


def list_prior_votes(predictor: Predictor, votes: NeighborVotes, query_count: int) -> NeighborVotes:
    """Return the class prior's votes, to complement the neighbours' `votes`: one entry for each query and class.

    An entry aggregates all the training rows of its class, and has no distance. Without a prior vote there are none.
    """
    prior_share = predictor.voting_params.prior_share
    if not prior_share:
        return votes.take(slice(0))
    targets = cast(ClassificationTargets, predictor.targets)
    has_votes = np.bincount(votes.query_indices, votes.vote_shares, query_count) > 0
    prior_shares = np.where(has_votes, prior_share, 1.0)
    query_indices, codes = np.divmod(np.arange(query_count * targets.class_count), targets.class_count)
    return NeighborVotes(
        query_indices=query_indices,
        row_indices=np.full(len(codes), AGGREGATE_ROW),
        row_counts=targets.class_sizes[codes],
        distances=np.full(len(codes), np.nan),
        vote_shares=prior_shares[query_indices] * targets.prior[codes],
        targets=codes,
        residuals=codes,
    )


class _VoteCollector:
    """Builds `NeighborVotes` in chunks, whose `vote_shares` lack class weights and are not yet normalised."""

    def __init__(self, predictor: Predictor, queries: Queries, thread_count: int) -> None:
        self._predictor = predictor
        self._sample_weights = predictor.targets.sample_weights
        self._has_trend = queries.trend is not None
        #: The values that are summed over tied rows. With a trend, the residuals are appended as more columns.
        self.summary_targets = predictor.targets
        if self._has_trend:
            columns = np.hstack([predictor.targets.encoded, predictor.residuals.encoded])
            self.summary_targets = predictor.targets.with_rows(columns, predictor.targets.row_weights)
        neighbors = predictor.neighbors
        max_listed_count = predictor.voting_params.k + _MAX_RANKS_BEYOND_K
        self._listed_count = min(max_listed_count, neighbors.count_available_neighbors(queries))
        self._distances, self._indices = neighbors.kneighbors(queries, self._listed_count, thread_count)
        # An empty first chunk gives the result its dtypes and shapes when there are no queries.
        no_entries = np.empty(0, np.intp)
        self.chunks = [self._list_rows(no_entries, no_entries, np.empty(0))]

    def add_batch(self, neighborhoods: Neighborhoods) -> None:
        """Append the entries of a batch of queries to `chunks`."""
        params = self._predictor.voting_params
        group_sizes = neighborhoods.tie_groups.sizes
        ranks = np.arange(self._listed_count)

        # For each query and listed rank, the ranks that its tie group spans. Beyond k, the group at rank k - 1 is used.
        is_group_start = group_sizes[:, : params.k] > 0
        group_starts = np.maximum.accumulate(np.where(is_group_start, np.arange(params.k), 0), axis=1)
        group_starts = group_starts[:, np.minimum(ranks, params.k - 1)]
        group_stops = group_starts + np.take_along_axis(group_sizes, group_starts, 1)
        weights = np.take_along_axis(_compute_group_row_weights(neighborhoods, params), group_starts, 1)

        positions, voting_ranks = np.nonzero(ranks < group_stops)
        query_indices = neighborhoods.query_indices[positions]
        self.chunks.append(self._list_rows(query_indices, voting_ranks, weights[positions, voting_ranks]))

        for position in np.flatnonzero(group_stops[:, -1] > self._listed_count).tolist():
            self.chunks.append(
                self._aggregate_rows(
                    neighborhoods, position, group_starts[position, -1], weights[position, -1]
                )
            )

    def _list_rows(self, query_indices: NDArray, ranks: NDArray, weights: NDArray) -> NeighborVotes:
        """Return one entry for each (query, rank) pair."""
        row_indices = self._indices[query_indices, ranks]
        return NeighborVotes(
            query_indices=query_indices,
            row_indices=row_indices,
            row_counts=np.ones(len(row_indices), np.int64),
            distances=self._distances[query_indices, ranks],
            vote_shares=weights * self._sample_weights[row_indices],
            targets=self._predictor.targets.encoded[row_indices],
            residuals=self._predictor.residuals.encoded[row_indices],
        )

    def _aggregate_rows(
        self, neighborhoods: Neighborhoods, position: int, group_start: int, row_weight: float
    ) -> NeighborVotes:
        """Return the entries for the unlisted rows of the last tie group of the query at `position` in the batch."""
        query_index = neighborhoods.query_indices[position]
        _, group_sizes, votes = neighborhoods.tie_groups
        group_index = position * group_sizes.shape[1] + group_start
        entries = slice(votes.indptr[group_index], votes.indptr[group_index + 1])
        vote_sums = np.bincount(votes.indices[entries], votes.data[entries], votes.column_count)

        listed_rows = self._indices[query_index, group_start:]
        summary = self.summary_targets.summarize_omitted_ties(
            vote_sums, group_sizes[position, group_start], listed_rows
        )
        if self._has_trend:
            targets, residuals = np.hsplit(summary.encoded, 2)
        else:
            targets = summary.encoded
            residuals = summary.encoded
        entry_count = len(summary.row_counts)
        return NeighborVotes(
            query_indices=np.full(entry_count, query_index),
            row_indices=np.full(entry_count, AGGREGATE_ROW),
            row_counts=summary.row_counts,
            distances=np.full(entry_count, self._distances[query_index, -1]),
            vote_shares=row_weight * summary.weight_sums,
            targets=targets,
            residuals=residuals,
        )


def _compute_group_row_weights(neighborhoods: Neighborhoods, params: VotingParams) -> NDArray[np.float64]:
    """Return the weight of one row of each tie group, at the group's first rank, with shape (queries, ranks).

    The weights come from the vote itself: each group casts a single vote, for a column of its own.
    """
    query_count, rank_count = neighborhoods.tie_groups.sizes.shape
    columns = np.tile(np.arange(rank_count), query_count)
    votes = make_row_votes(columns[:, None], 1.0, rank_count)
    return neighborhoods.with_votes(votes).compute_votes(params).to_dense(rank_count)
