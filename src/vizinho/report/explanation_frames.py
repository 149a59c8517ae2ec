"""Export an explanation as a pandas, polars or Arrow table."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.neighbor_votes import AGGREGATE_ROW, NeighborVotes
from vizinho.report.explanation_data import ExplanationData, NamedColumn, mask_missing, split_columns
from vizinho.search.input_checks import check_k

type BackendName = Literal["pandas", "polars", "pyarrow"]
type Backend = BackendName | nw.Implementation
#: A table of pandas, polars or pyarrow. Only polars is a dependency, so the union cannot be written out.
type NativeFrame = Any


def make_votes_frame(data: ExplanationData, backend: Backend) -> NativeFrame:
    """Return the table of `Explanation.to_frame`, which has one row per vote."""
    votes, is_prior = _insert_prior_votes(data, data.votes)
    is_single_row = votes.row_indices != AGGREGATE_ROW
    contributions = np.full((len(is_single_row), data.X_encoded.shape[1]), np.nan)
    contributions[is_single_row] = data.compute_contributions(votes.take(is_single_row))
    feature_names = data.predictor.transformer.schema.feature_names
    columns = [
        NamedColumn("query", data.query_numbers[votes.query_indices]),
        NamedColumn("row", data.get_row_numbers(votes)),
        NamedColumn("count", votes.row_counts),
        *data.get_target_columns(votes),
        *data.compute_adjustments(votes, "adjustment"),
        *_get_neighbor_columns(data, votes, is_prior),
        *(NamedColumn(f"{name}_share", contributions[:, index]) for index, name in enumerate(feature_names)),
        *_get_query_id_columns(data, votes),
        *data.get_row_id_columns(votes),
    ]
    return _make_frame(columns, backend)


def make_comparables_frame(
    data: ExplanationData, top: int, backend: Backend, thread_count: int
) -> NativeFrame:
    """Return the table of `Explanation.comparables`, which has the `top` nearest rows of each query."""
    nearest, is_prior = _insert_prior_votes(data, _find_nearest_rows(data, top, thread_count))
    has_row = nearest.row_indices != AGGREGATE_ROW
    # The entries are sorted by query, so an entry's rank is its offset from the first entry of its query.
    ranks = np.arange(len(has_row)) - np.searchsorted(nearest.query_indices, nearest.query_indices)
    predictions = data.predictions[nearest.query_indices].reshape(len(ranks), -1)
    target_columns = [*data.get_target_columns(nearest), *data.compute_adjustments(nearest, "adjustment")]
    columns = [
        NamedColumn("query", data.query_numbers[nearest.query_indices]),
        *_get_query_id_columns(data, nearest),
        *split_columns("prediction", predictions),
        NamedColumn("rank", mask_missing(ranks + 1, has_row)),
        NamedColumn("row", data.get_row_numbers(nearest)),
        *data.get_row_id_columns(nearest),
        *(NamedColumn(name, mask_missing(values, has_row | is_prior)) for name, values in target_columns),
        *_get_neighbor_columns(data, nearest, is_prior),
    ]
    return _make_frame(columns, backend)


def _insert_prior_votes(
    data: ExplanationData, votes: NeighborVotes
) -> tuple[NeighborVotes, NDArray[np.bool_]]:
    """Return `votes` with the prior's entries after those of each query, and a mask of the prior's entries."""
    combined = NeighborVotes._make(map(np.concatenate, zip(votes, data.prior_votes, strict=True)))
    order = np.argsort(combined.query_indices, kind="stable")
    return combined.take(order), order >= len(votes.query_indices)


def _find_nearest_rows(data: ExplanationData, top: int, thread_count: int) -> NeighborVotes:
    """Return the `top` nearest rows of each query, nearest first, with their vote shares.

    A query without observed features gets a single entry, whose row index is `AGGREGATE_ROW`.
    """
    predictor = data.predictor
    queries = predictor.transformer.transform(data.X_encoded, thread_count)
    queries = replace(queries, excluded_indices=data.excluded_indices)
    top = min(check_k(top, None, "top"), predictor.neighbors.count_available_neighbors(queries))
    distances, row_indices = predictor.neighbors.kneighbors(queries, top, thread_count)

    is_empty = np.zeros(len(data), bool) if queries.is_empty is None else queries.is_empty
    is_first_rank = np.arange(top) == 0
    query_indices, ranks = np.nonzero(~is_empty[:, None] | is_first_rank)
    row_indices = np.where(is_empty[query_indices], AGGREGATE_ROW, row_indices[query_indices, ranks])
    return NeighborVotes(
        query_indices=query_indices,
        row_indices=row_indices,
        row_counts=np.ones_like(query_indices),
        distances=np.where(is_empty[query_indices], np.nan, distances[query_indices, ranks]),
        vote_shares=_look_up_vote_shares(data.votes, query_indices, row_indices),
        targets=predictor.targets.encoded[row_indices],
        residuals=predictor.residuals.encoded[row_indices],
    )


def _look_up_vote_shares(votes: NeighborVotes, query_indices: NDArray, row_indices: NDArray) -> NDArray:
    """Return the share in `votes` of each pair of a query and a row; 0 if the row did not vote, NaN if unknown."""
    voting_pairs = zip(votes.query_indices.tolist(), votes.row_indices.tolist(), strict=True)
    share_by_pair = dict(zip(voting_pairs, votes.vote_shares, strict=True))
    shares = []
    for query_index, row_index in zip(query_indices.tolist(), row_indices.tolist(), strict=True):
        # An unlisted row may belong to an aggregate of tied rows, of which only the total share is known.
        is_unknown = row_index == AGGREGATE_ROW or (query_index, AGGREGATE_ROW) in share_by_pair
        shares.append(share_by_pair.get((query_index, row_index), np.nan if is_unknown else 0.0))
    return np.array(shares)


def _get_query_id_columns(data: ExplanationData, votes: NeighborVotes) -> list[NamedColumn]:
    if data.query_ids is None:
        return []
    return [NamedColumn(f"query_{data.query_ids.name}", data.query_ids.values[votes.query_indices])]


def _get_neighbor_columns(
    data: ExplanationData, votes: NeighborVotes, is_prior: NDArray[np.bool_]
) -> list[NamedColumn]:
    """Return the distance, the vote share, `is_prior` if the model has a prior vote, and the feature values."""
    is_single_row = votes.row_indices != AGGREGATE_ROW
    X_neighbors = np.where(
        is_single_row[:, None], data.predictor.neighbors.X_encoded[votes.row_indices], np.nan
    )
    columns = [NamedColumn("distance", votes.distances), NamedColumn("vote_share", votes.vote_shares)]
    if data.predictor.voting_params.prior_share:
        columns.append(NamedColumn("prior", is_prior))
    for feature, encoded in zip(data.predictor.transformer.schema.features, X_neighbors.T, strict=True):
        columns.append(NamedColumn(feature.name, feature.decode_column(encoded)))
    return columns


def _make_frame(columns: Iterable[NamedColumn], backend: Backend) -> NativeFrame:
    """Return `columns` as a table. A repeated name, such as a feature called "distance", gets a trailing underscore."""
    series_by_name: dict[str, nw.Series] = {}
    for name, values in columns:
        while name in series_by_name:
            name += "_"
        series_by_name[name] = _make_series(values, backend)
    return nw.from_dict(series_by_name).to_native()


def _make_series(values: NDArray, backend: Any) -> nw.Series:
    """Return `values` as a series with nulls for missing values."""
    if values.dtype.kind == "f":
        return nw.new_series("", values, backend=backend).fill_nan(None)
    items = values.tolist()
    item_types = {type(item) for item in items if item is not None}
    if item_types == {int} and None in items and nw.Implementation.from_backend(backend).is_pandas():
        import pandas as pd

        # By default pandas would convert them to floats, which cannot index a table.
        return nw.from_native(pd.Series(pd.array(items)), series_only=True)
    if len(item_types) > 1 or item_types == {tuple}:  # Not every backend supports mixed types or tuples.
        items = [None if item is None else str(item) for item in items]
    return nw.new_series("", items, backend=backend)
