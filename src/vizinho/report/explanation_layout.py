"""Select the queries, neighbors and features that an explanation displays, and format them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.formatting import format_count, format_percent, format_value, shorten_names
from vizinho.i18n.language import gettext
from vizinho.i18n.messages import Message
from vizinho.prediction.neighbor_votes import AGGREGATE_ROW, NeighborVotes
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.report.explanation_data import ExplanationData
from vizinho.report.explanation_tables import ExplanationView, NeighborCell, NeighborColumn, QueryTable
from vizinho.report.explanation_text import (
    MAX_NAME_LENGTH,
    describe_distances,
    describe_prediction,
    describe_prior,
    describe_vote,
)

#: Limits on what is displayed. `Explanation.to_frame` has no limits.
MAX_QUERIES = 5
MAX_NEIGHBORS = 50
#: Exponential weights give many neighbors a small vote, and the first few are representative.
MAX_EXPONENTIAL_NEIGHBORS = 12
MAX_COLUMNS = 12
#: Up to this many columns are displayed in the order of the input table. More are ranked.
MAX_UNRANKED_COLUMNS = 8
#: At most this many ranked columns are selected by weight, unless the weights are the importances of an embedding.
MAX_COLUMNS_BY_WEIGHT = 3
#: Significant digits.
DISTANCE_DIGITS = 4
ADJUSTMENT_DIGITS = 3


class DisplayedColumns(NamedTuple):
    """The feature groups to display. A group holds the features that derive from one input column."""

    #: Their indices, in display order.
    indices: NDArray[np.intp]
    #: The number of groups with a nonzero weight that are not displayed.
    omitted_count: int
    #: The sentence that explains the contributions and the order.
    caption: str


def make_explanation_view(data: ExplanationData, max_neighbors: int | None = None) -> ExplanationView:
    """Return the tables of the first queries of `data`, with at most `max_neighbors` rows each."""
    if not max_neighbors:
        is_exponential = data.predictor.voting_params.weighting == "exponential"
        max_neighbors = MAX_EXPONENTIAL_NEIGHBORS if is_exponential else MAX_NEIGHBORS
    tables = [
        _make_query_table(data.take(np.array([index])), max_neighbors)
        for index in range(min(len(data), MAX_QUERIES))
    ]
    if len(data) <= MAX_QUERIES:
        return ExplanationView(tables, None)
    omitted = format_count(len(data) - MAX_QUERIES, "more query", "more queries")
    return ExplanationView(tables, Message("{queries}: see [i] or to_frame().", queries=omitted))


def _make_query_table(data: ExplanationData, max_neighbors: int) -> QueryTable:
    """Return the table of the single query in `data`."""
    transformer = data.predictor.transformer
    votes = data.votes.take(slice(max_neighbors))
    is_single_row = votes.row_indices != AGGREGATE_ROW
    contributions = transformer.schema.sum_by_group(
        data.compute_contributions(votes) * is_single_row[:, None]
    )
    selection = _select_columns(transformer, contributions)

    notes = []
    if is_single_row.any():
        notes += [selection.caption, *describe_distances(data)]
    notes += _describe_ties(data)
    notes += _describe_omitted_neighbors(data.votes.take(slice(max_neighbors, None)))
    notes += _describe_omitted_columns(selection, contributions)
    vote_columns = _make_vote_columns(data, votes)
    feature_columns = _make_feature_columns(
        data, votes, _add_time_column(transformer, selection.indices), contributions
    )
    if data.predictor.voting_params.prior_share:
        _append_prior_row(data, vote_columns, feature_columns)
        notes.insert(0, describe_prior(data))
    return QueryTable(
        title=describe_prediction(data),
        vote_description=describe_vote(data),
        columns=[*vote_columns, *feature_columns],
        footnote=" ".join(notes),
    )


def _select_columns(transformer: FeatureTransformer, contributions: NDArray[np.float64]) -> DisplayedColumns:
    """Select the feature groups to display, given their `contributions` of shape (n_neighbors, n_groups)."""
    weights = transformer.schema.sum_by_group(transformer.weights)
    used_indices = np.flatnonzero(weights)
    if len(used_indices) <= MAX_UNRANKED_COLUMNS:
        return DisplayedColumns(
            used_indices, 0, Message("Beside each value is its column's share of the distance.")
        )

    # Neighbors differ least in the columns with the highest weights, so contributions alone would miss those. Select
    # some of the columns with an above-median weight first, and then the others by contribution.
    used_weights = weights[used_indices]
    above_median_count = int(np.count_nonzero(used_weights > np.median(used_weights)))
    max_by_weight = MAX_COLUMNS if transformer.weights_are_importances else MAX_COLUMNS_BY_WEIGHT
    by_weight = used_indices[np.argsort(-used_weights, kind="stable")]
    top_by_weight = by_weight[: min(above_median_count, max_by_weight)]
    by_contribution = used_indices[np.argsort(-contributions.sum(axis=0)[used_indices], kind="stable")]
    other_indices = by_contribution[~np.isin(by_contribution, top_by_weight)]
    indices = np.append(top_by_weight, other_indices)[:MAX_COLUMNS]
    if len(top_by_weight):
        caption = Message(
            "Beside each value is its column's share of the distance; the columns that matter most come first."
        )
    else:
        caption = Message("Beside each value is its column's share of the distance; the largest come first.")
    return DisplayedColumns(indices, len(used_indices) - len(indices), caption)


def _add_time_column(transformer: FeatureTransformer, group_indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """Prepend the feature group of the time to `group_indices`, if the adjustments depend on it and it is absent."""
    schema = transformer.schema
    if schema.series is None or not schema.series.has_trend:
        return group_indices
    time_group = [group.feature_indices for group in schema.feature_groups].index([schema.series.time_index])
    return group_indices if time_group in group_indices else np.append(time_group, group_indices)


def _make_vote_columns(data: ExplanationData, votes: NeighborVotes) -> list[NeighborColumn]:
    """Return the columns before the features: row number, id, targets, adjustments, distance and vote share."""
    row_texts = [
        Message("{row_count:,} more", row_count=row_count) if row_number is None else str(row_number)
        for row_number, row_count in zip(_list_row_numbers(data, votes), votes.row_counts, strict=True)
    ]
    columns = [_make_column(Message("row"), row_texts, query_text=Message("query"))]
    for name, ids in data.get_row_id_columns(votes):
        id_texts = ["" if row_id is None else format_value(row_id) for row_id in ids]
        columns.append(_make_column(format_value(name), id_texts))
    for name, values in data.get_target_columns(votes):
        header = format_value(name) if data.target_name else gettext(name)
        columns.append(_make_column(header, _format_targets(values)))
    for name, adjustments in data.compute_adjustments(votes, Message("adjustment")):
        columns.append(_make_column(name, [_format_adjustment(adjustment) for adjustment in adjustments]))
    distance_texts = [format_value(distance, digits=DISTANCE_DIGITS) for distance in votes.distances]
    columns.append(_make_column(Message("distance"), distance_texts))
    columns.append(_make_column(Message("vote"), [format_percent(share) for share in votes.vote_shares]))
    return columns


def _append_prior_row(
    data: ExplanationData, vote_columns: list[NeighborColumn], feature_columns: list[NeighborColumn]
) -> None:
    """Append the row of the prior vote to the columns. It has only a name and a share of the vote."""
    number_column, *other_columns, share_column = vote_columns
    number_column.cells.append(NeighborCell(Message("prior")))
    share_column.cells.append(NeighborCell(format_percent(data.prior_votes.vote_shares.sum())))
    for column in (*other_columns, *feature_columns):
        column.cells.append(NeighborCell(""))


def _list_row_numbers(data: ExplanationData, votes: NeighborVotes) -> list[object]:
    """Return the displayed number of each voting row, or None for an aggregate of tied rows."""
    pairs = zip(data.get_row_numbers(votes), votes.row_indices, strict=True)
    return [None if row_index == AGGREGATE_ROW else row_number for row_number, row_index in pairs]


def _make_feature_columns(
    data: ExplanationData, votes: NeighborVotes, group_indices: NDArray[np.intp], contributions: NDArray
) -> list[NeighborColumn]:
    """Return a column for each of `group_indices`, with the query's and the neighbors' values in the original units."""
    groups = data.predictor.transformer.schema.feature_groups
    X_train = data.predictor.neighbors.X_encoded
    unseen_categories = data.unseen_categories[0] or {}
    names = shorten_names([groups[index].name for index in group_indices], MAX_NAME_LENGTH)
    columns = []
    for group_index, name in zip(group_indices, names, strict=True):
        group = groups[group_index]
        query_value = group.decode_value(*data.X_encoded[0, group.feature_indices])
        query_value = unseen_categories.get(group_index, query_value)
        cells = []
        for row_index, contribution in zip(votes.row_indices, contributions[:, group_index], strict=True):
            if row_index == AGGREGATE_ROW:
                cells.append(NeighborCell(""))
            else:
                value = group.decode_value(*X_train[row_index, group.feature_indices])
                cells.append(NeighborCell(format_value(value), contribution))
        columns.append(NeighborColumn(name, format_value(query_value), cells))
    return columns


def _make_column(name: str, texts: list[str], query_text: str = "") -> NeighborColumn:
    return NeighborColumn(name, query_text, [NeighborCell(text) for text in texts])


def _format_targets(values: NDArray) -> list[str]:
    """Format target values so that long labels that differ are still distinct after shortening."""
    distinct_values = list(dict.fromkeys(values))
    text_by_value = dict(zip(distinct_values, shorten_names(distinct_values, MAX_NAME_LENGTH), strict=True))
    return [text_by_value[value] for value in values]


def _format_adjustment(adjustment: float) -> str:
    text = format_value(adjustment, digits=ADJUSTMENT_DIGITS)
    return f"+{text}" if adjustment > 0 else text


def _describe_ties(data: ExplanationData) -> list[str]:
    k = data.predictor.voting_params.k
    if data.votes.row_counts.sum() <= k:
        return []
    return [Message("The rows tied at rank {k} share the remaining votes.", k=k)]


def _describe_omitted_neighbors(omitted: NeighborVotes) -> list[str]:
    if not len(omitted.row_indices):
        return []
    rows = format_count(int(omitted.row_counts.sum()), "farther row", "farther rows")
    share = format_percent(omitted.vote_shares.sum())
    return [Message("Not shown: {rows}, with {share} of the vote.", rows=rows, share=share)]


def _describe_omitted_columns(selection: DisplayedColumns, contributions: NDArray[np.float64]) -> list[str]:
    if not (selection.omitted_count and contributions.any()):
        return []
    columns = format_count(selection.omitted_count, "column", "columns")
    omitted_fraction = 1 - contributions[:, selection.indices].sum() / contributions.sum()
    share = format_percent(max(omitted_fraction, 0.0))  # Rounding can make it slightly negative.
    return [Message("Not shown: {columns}, with {share} of the distances.", columns=columns, share=share)]
