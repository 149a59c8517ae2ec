"""The weighted vote of a query's neighbours, shared by prediction, tuning and explanations."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_inline, jit_kernel
from vizinho.jit.vectors import reinterpret_bits
from vizinho.search.tie_groups import TieGroups, two_sum

#: Vote totals within this relative tolerance are tied: they differ only by rounding.
_TIE_TOLERANCE = 2.0**-40
#: The nearest rank of a class that has only the prior's vote. It loses a tie with any class that has a neighbour.
_NO_RANK = 2**31 - 1


class VoteTotals(NamedTuple):
    """The weighted sums of the neighbours' votes, as a CSR matrix with one row for each query.

    A column is a class, or a regression target. The entry arrays may be longer than `indptr[-1]`.
    """

    indptr: NDArray[np.int64]
    indices: NDArray[np.int32]
    #: For each entry, the rank of the nearest neighbour that contributed to it.
    nearest_ranks: NDArray[np.int32]
    data: NDArray[np.float64]
    #: For each query, the sum of its rank weights.
    weight_sums: NDArray[np.float64]

    def get_entry_rows(self) -> NDArray[np.intp]:
        """Return the row index of each entry that is in use."""
        return np.repeat(np.arange(len(self.weight_sums)), self.indptr[1:] - self.indptr[:-1])

    def to_dense(self, column_count: int) -> NDArray[np.float64]:
        """Return the totals as an array of shape (queries, column_count)."""
        entry_count = self.indptr[-1]
        totals = np.zeros((len(self.weight_sums), column_count))
        totals[self.get_entry_rows(), self.indices[:entry_count]] = self.data[:entry_count]
        return totals


class ClassDecisions(NamedTuple):
    """The outcome of a vote between classes, for each query."""

    predicted_codes: NDArray[np.intp]
    #: The probability of the true class, or 0 if the true classes were not passed.
    true_probabilities: NDArray[np.float64]
    #: The sum of the squared probabilities of all classes, for the Brier score.
    squared_sums: NDArray[np.float64]
    #: Shape (queries, classes), or (0, classes) if not requested.
    probabilities: NDArray[np.float64]


def count_votes(tie_groups: TieGroups, rank_weights: NDArray, k_values: list[int]) -> VoteTotals:
    """Sum the weighted votes of each query, for each of the ascending `k_values`.

    The result's row `query * len(k_values) + i` is for `k_values[i]`. `rank_weights` has one row for each query, or a
    single row for all. The rows of a tie group share equally the weights of those of its ranks that are below k.
    """
    row_count = len(tie_groups.sizes) * len(k_values)
    column_count = tie_groups.votes.column_count
    max_entry_count = get_max_entry_count(tie_groups)
    # The kernel keeps one query's running totals at the end of the entry arrays.
    scratch_start = len(k_values) * max_entry_count
    capacity = scratch_start + min(column_count, max_entry_count)
    totals = VoteTotals(
        np.empty(row_count + 1, np.int64),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.int32),
        np.empty(capacity),
        np.empty(row_count),
    )
    column_slots = np.empty(column_count, np.int64)
    _count_votes(tie_groups, rank_weights, np.array(k_values), totals, scratch_start, column_slots)
    return totals


def get_max_entry_count(tie_groups: TieGroups) -> int:
    """Return an upper bound on the number of entries that `count_votes` produces for one k."""
    votes = tie_groups.votes
    return min(len(votes.indices), len(tie_groups.sizes) * votes.column_count)


def add_prior_vote(totals: VoteTotals, prior: NDArray, prior_share: float, codes: NDArray) -> VoteTotals:
    """Return class totals in which the class probabilities `prior` have the fraction `prior_share` of the vote.

    The result has entries for the classes that the neighbours voted for, and for those in `codes`. For a query without
    votes, only the prior votes.
    """
    query_count = len(totals.weight_sums)
    capacity = min(totals.indptr[-1] + query_count * len(codes), query_count * len(prior))
    result = VoteTotals(
        np.empty(query_count + 1, np.int64),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.int32),
        np.empty(capacity),
        totals.weight_sums,
    )
    _add_prior_vote(totals, prior, prior_share, codes, np.full(len(prior), -1), result)
    return result


def decide_classes(
    totals: VoteTotals,
    prior_counts: NDArray,
    true_codes: NDArray,
    *,
    leave_one_out: bool,
    return_probabilities: bool,
) -> ClassDecisions:
    """Predict the class with the largest total for each query.

    `prior_counts` has the number of training rows of each class. It breaks ties, and gives the probabilities of a
    query without votes. `true_codes` has each query's class, or is empty. With `leave_one_out`, each query is a
    training row, which is subtracted from the count of its class.
    """
    query_count = len(totals.weight_sums)
    probabilities = np.zeros((query_count if return_probabilities else 0, len(prior_counts)))
    decisions = ClassDecisions(
        np.empty(query_count, np.intp), np.empty(query_count), np.empty(query_count), probabilities
    )
    _decide_classes(totals, prior_counts, true_codes, leave_one_out, decisions)
    return decisions


@jit_inline
def _add_tie_group(
    tie_groups: TieGroups,
    query: int,
    rank: int,
    rank_weights: NDArray,
    totals: VoteTotals,
    start: int,
    entry_count: int,
    column_slots: NDArray,
) -> tuple[int, float]:
    """Add the tie group at `rank` to the `entry_count` entries of `totals` from `start` on.

    Return the new number of entries, and the sum of the group's rank weights. `column_slots` maps a column to its
    entry, relative to `start`. It is verified on each use, so it needs no initialisation.
    """
    group_size = max(1, tie_groups.sizes[query, rank])
    group_weight = 0.0
    for covered_rank in range(rank, min(rank + group_size, len(rank_weights))):
        group_weight += rank_weights[covered_rank]
    row_weight = group_weight / group_size if group_size > 1 else group_weight

    votes = tie_groups.votes
    group_index = query * tie_groups.sizes.shape[1] + rank
    for entry in range(votes.indptr[group_index], votes.indptr[group_index + 1]):
        if votes.data[entry] == 0:  # For example, its only vote was that of the left-out row.
            continue
        column = votes.indices[entry]
        slot = column_slots[column]
        if not (0 <= slot < entry_count and totals.indices[start + slot] == column):
            slot = entry_count
            entry_count += 1
            column_slots[column] = slot
            totals.indices[start + slot] = column
            totals.nearest_ranks[start + slot] = rank
            totals.data[start + slot] = 0.0
        totals.data[start + slot] += row_weight * votes.data[entry]
    return entry_count, group_weight


@jit_kernel
def _count_votes(
    tie_groups: TieGroups,
    rank_weights: NDArray,
    k_values: NDArray,
    totals: VoteTotals,
    scratch_start: int,
    column_slots: NDArray,
) -> None:
    """Fill `totals`, in one pass over each query's tie groups.

    The groups that lie wholly below k are accumulated at `scratch_start`. Each k gets a copy of those running totals,
    plus the group that straddles it, if any.
    """
    zero = np.int64(0)  # With a literal 0, Numba would compile more copies of `_add_tie_group`.
    start = zero
    totals.indptr[0] = start
    for query in range(len(tie_groups.sizes)):
        query_weights = rank_weights[min(query, len(rank_weights) - 1)]
        rank = zero
        running_count = zero
        running_weight = 0.0
        for k_index in range(len(k_values)):
            k = k_values[k_index]
            weights = query_weights[:k]
            while rank < k and rank + tie_groups.sizes[query, rank] <= k:
                running_count, group_weight = _add_tie_group(
                    tie_groups, query, rank, weights, totals, scratch_start, running_count, column_slots
                )
                running_weight += group_weight
                rank += max(1, tie_groups.sizes[query, rank])

            for slot in range(running_count):
                totals.indices[start + slot] = totals.indices[scratch_start + slot]
                totals.nearest_ranks[start + slot] = totals.nearest_ranks[scratch_start + slot]
                totals.data[start + slot] = totals.data[scratch_start + slot]
            entry_count = running_count
            straddling_weight = 0.0
            if rank < k:
                entry_count, straddling_weight = _add_tie_group(
                    tie_groups, query, rank, weights, totals, start, running_count, column_slots
                )

            row = query * len(k_values) + k_index
            start += entry_count
            totals.indptr[row + 1] = start
            totals.weight_sums[row] = running_weight + straddling_weight


@jit_inline
def _sum_entries(data: NDArray, start: int, stop: int) -> float:
    """Sum `data[start:stop]`. Compensated summation makes the result independent of the order of the classes."""
    total = 0.0
    compensation = 0.0
    for entry in range(start, stop):
        total, rounding_error = two_sum(total, data[entry])
        compensation += rounding_error
    return total + compensation


@jit_kernel
def _add_prior_vote(
    totals: VoteTotals,
    prior: NDArray,
    prior_share: float,
    codes: NDArray,
    last_queries: NDArray,
    out: VoteTotals,
) -> None:
    """Fill `out`. `last_queries` records, for each class, the last query whose neighbours voted for it."""
    entry_count = 0
    out.indptr[0] = entry_count
    for query in range(len(totals.weight_sums)):
        start = totals.indptr[query]
        stop = totals.indptr[query + 1]
        vote_sum = _sum_entries(totals.data, start, stop)
        if vote_sum > 0:
            for entry in range(start, stop):
                code = totals.indices[entry]
                last_queries[code] = query
                neighbor_share = (1 - prior_share) * (totals.data[entry] / vote_sum)
                out.indices[entry_count] = code
                out.nearest_ranks[entry_count] = totals.nearest_ranks[entry]
                out.data[entry_count] = neighbor_share + prior_share * prior[code]
                entry_count += 1
        for code in codes:
            if last_queries[code] != query:
                out.indices[entry_count] = code
                out.nearest_ranks[entry_count] = _NO_RANK
                out.data[entry_count] = prior_share * prior[code]
                entry_count += 1
        out.indptr[query + 1] = entry_count


@jit_kernel
def _decide_classes(
    totals: VoteTotals, prior_counts: NDArray, true_codes: NDArray, leave_one_out: bool, out: ClassDecisions
) -> None:
    no_class = np.int64(-1)
    for query in range(len(out.predicted_codes)):
        true_code = true_codes[query] if len(true_codes) else no_class
        excluded_code = true_code if leave_one_out else no_class
        start = totals.indptr[query]
        stop = totals.indptr[query + 1]

        vote_sum = _sum_entries(totals.data, start, stop)
        max_total = 0.0
        for entry in range(start, stop):
            max_total = max(max_total, totals.data[entry])

        out.true_probabilities[query] = 0.0
        out.squared_sums[query] = 0.0
        if vote_sum > 0:
            best_entry = -1
            for entry in range(start, stop):
                _store_probability(
                    out, query, totals.indices[entry], totals.data[entry] / vote_sum, true_code
                )
                if totals.data[entry] >= max_total * (1 - _TIE_TOLERANCE) and (
                    best_entry < 0 or _wins_tie(totals, entry, best_entry, prior_counts, excluded_code)
                ):
                    best_entry = entry
            out.predicted_codes[query] = totals.indices[best_entry]
        else:
            _decide_from_prior(out, query, prior_counts, true_code, excluded_code)

        if len(out.probabilities):
            _ensure_argmax(out.probabilities[query], out.predicted_codes[query], totals.indices[start:stop])


@jit_inline
def _count_class_rows(prior_counts: NDArray, code: int, excluded_code: int) -> int:
    """Return the number of training rows of class `code`, without the left-out row."""
    return prior_counts[code] - (code == excluded_code)


@jit_inline
def _wins_tie(totals: VoteTotals, entry: int, other: int, prior_counts: NDArray, excluded_code: int) -> bool:
    """Break a tie between two entries: by the nearer neighbour, then the larger class, then the lower code."""
    if totals.nearest_ranks[entry] != totals.nearest_ranks[other]:
        return totals.nearest_ranks[entry] < totals.nearest_ranks[other]
    code = np.int64(totals.indices[entry])
    other_code = np.int64(totals.indices[other])
    size = _count_class_rows(prior_counts, code, excluded_code)
    other_size = _count_class_rows(prior_counts, other_code, excluded_code)
    if size != other_size:
        return size > other_size
    return bool(code < other_code)


@jit_inline
def _decide_from_prior(
    out: ClassDecisions, query: int, prior_counts: NDArray, true_code: int, excluded_code: int
) -> None:
    """Give a query without votes the class frequencies as probabilities, and predict the largest class."""
    row_count = 0.0
    for code in range(len(prior_counts)):
        row_count += _count_class_rows(prior_counts, code, excluded_code)
    best_code = np.int64(0)
    for code in range(len(prior_counts)):
        size = _count_class_rows(prior_counts, code, excluded_code)
        _store_probability(out, query, code, size / row_count, true_code)
        if size > _count_class_rows(prior_counts, best_code, excluded_code):
            best_code = np.int64(code)
    out.predicted_codes[query] = best_code


@jit_inline
def _store_probability(
    out: ClassDecisions, query: int, code: int, probability: float, true_code: int
) -> None:
    out.squared_sums[query] += probability * probability
    if code == true_code:
        out.true_probabilities[query] = probability
    if len(out.probabilities):
        out.probabilities[query, code] = probability


@jit_inline
def _ensure_argmax(probabilities: NDArray, predicted_code: int, voted_codes: NDArray) -> None:
    """If `argmax` would find a class that lost a tie, raise the predicted class's probability one ulp above it."""
    for code in voted_codes:
        is_tied = probabilities[code] == probabilities[predicted_code]
        if probabilities[code] > probabilities[predicted_code] or (is_tied and code < predicted_code):
            probabilities[predicted_code] = reinterpret_bits(reinterpret_bits(probabilities[code]) + 1)
