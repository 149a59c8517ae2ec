"""The `explain` command: explain rows of a file in batches, and tabulate their nearest training rows."""

from collections.abc import Iterator, Sequence

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from narwhals.stable.v2.dtypes import DType
from numpy.typing import NDArray

from vizinho.estimators.serialization import SavedModel
from vizinho.files.errors import prefix_errors
from vizinho.files.reading import Table, TableStream
from vizinho.i18n.messages import Message
from vizinho.jit.threads import make_slices
from vizinho.parsing.column_names import match_columns
from vizinho.preprocessing.encoders.numeric import NumericEncoder
from vizinho.report.explanation import Explanation, explain
from vizinho.workflow.batches import cast_to_schema

#: Bounds the memory of one explanation, counted in feature values of neighbors.
_MAX_NEIGHBOR_VALUES = 1 << 21
#: An allowance for the neighbors that an explanation holds beyond those requested, such as ties.
_EXTRA_NEIGHBOR_COUNT = 20
#: Float columns of the output that keep their names even if the target has the same one.
_RESERVED_FLOAT_COLUMNS = ("prediction", "distance", "vote_share", "adjustment")


def iter_explanations(
    model: SavedModel, stream: TableStream, row_ranges: Sequence[range] | None, neighbor_count: int
) -> Iterator[Explanation]:
    """Yield explanations of the rows whose numbers in the file are in `row_ranges`, in file order.

    None selects all rows, and an empty sequence the first. `neighbor_count` is the number of neighbors to be
    shown, which determines how many rows one explanation has.
    """
    if row_ranges is None:
        for batch in stream:
            yield from _explain_rows(model, batch, np.arange(len(batch.rows)), neighbor_count)
    elif not row_ranges:
        yield from _explain_rows(model, next(iter(stream)), np.arange(1), neighbor_count)
    else:
        for batch, indices in _select_rows(stream, row_ranges):
            yield from _explain_rows(model, batch, indices, neighbor_count)


def iter_comparables(
    model: SavedModel, explanations: Iterator[Explanation], neighbor_count: int
) -> Iterator[pl.DataFrame]:
    """Yield each explanation's table of nearest training rows. All have the same dtypes, even for null columns."""
    predictor = model.fitted
    X_encoded = predictor.neighbors.X_encoded
    features = predictor.transformer.schema.features
    feature_dtypes = [feature.get_dtype(X_encoded[:, index]) for index, feature in enumerate(features)]
    target = model.origin.target
    target_dtype = NumericEncoder("target").get_dtype(predictor.targets.encoded)

    for explanation in explanations:
        frame = explanation.comparables(neighbor_count, "polars", model.thread_count)
        # The features are the last columns, and may have been renamed.
        dtypes: dict[str, DType] = dict(zip(frame.columns[-len(features) :], feature_dtypes, strict=True))
        # Write integers without decimals, and dates without a time of day.
        casts = {name: dtype for name, dtype in dtypes.items() if dtype in (nw.Int64, nw.Date)}
        if (
            target
            and target.name not in _RESERVED_FLOAT_COLUMNS
            and frame.schema.get(target.name) == pl.Float64
        ):
            casts[target.name] = target_dtype

        dtypes |= {"rank": nw.Int64(), "row": nw.Int64()}
        for name, dtype in frame.schema.items():
            if dtype == pl.Null:
                casts.setdefault(name, dtypes.get(name, nw.String()))
        wrapped = nw.from_native(frame)
        yield wrapped.with_columns(wrapped[name].cast(dtype) for name, dtype in casts.items()).to_native()


def _select_rows(
    stream: TableStream, row_ranges: Sequence[range]
) -> Iterator[tuple[Table, NDArray[np.intp]]]:
    """Yield each batch with the indices of its rows in `row_ranges`. Raise ValueError if a range has no row."""
    last_requested_row = max(row_range.stop for row_range in row_ranges) - 1
    unmatched_ranges = set(row_ranges)
    first_row = None
    for batch in stream:
        row_numbers = batch.rows.to_numpy()
        if first_row is None:
            first_row = row_numbers[0]
        is_selected = np.zeros(len(row_numbers), bool)
        for row_range in row_ranges:
            is_in_range = (row_range.start <= row_numbers) & (row_numbers < row_range.stop)
            is_selected |= is_in_range
            if is_in_range.any():
                unmatched_ranges.discard(row_range)
        yield batch, np.flatnonzero(is_selected)
        if not unmatched_ranges and row_numbers[-1] >= last_requested_row:
            return

    if unmatched_ranges:
        raise ValueError(
            Message(
                "{source} has no data in row {row_number}. Rows are numbered as a spreadsheet shows them, so give "
                "--row from {first_row} to {last_row}.",
                source=batch.name,
                row_number=min(row_range.start for row_range in unmatched_ranges),
                first_row=first_row,
                last_row=row_numbers[-1],
            )
        )


def _explain_rows(
    model: SavedModel, batch: Table, indices: NDArray, neighbor_count: int
) -> Iterator[Explanation]:
    """Explain the rows of `batch` at `indices`, in chunks, labeled with the row numbers and ids of both files."""
    predictor = model.fitted
    schema = predictor.transformer.schema
    source_schema = model.origin
    training_ids = source_schema.ids
    target_name = source_schema.target.name if source_schema.target else None
    row_numbers = batch.rows.to_numpy()
    query_ids = None if training_ids is None else _read_ids(batch, training_ids.name)

    neighbors_per_row = predictor.voting_params.k + neighbor_count + _EXTRA_NEIGHBOR_COUNT
    if predictor.voting_params.prior_share:
        # The prior vote adds one entry for each class.
        neighbors_per_row += predictor.targets.class_count
    chunk_size = max(1, _MAX_NEIGHBOR_VALUES // (neighbors_per_row * len(schema.features)))
    for chunk in make_slices(len(indices), chunk_size):
        chunk_indices = indices[chunk]
        X = cast_to_schema(batch.values[chunk_indices], schema)
        explanation = explain(predictor, X, model.thread_count, quiet=True).relabel(
            target=target_name, queries=row_numbers[chunk_indices], rows=source_schema.row_numbers
        )
        if training_ids is not None:
            chunk_ids = None if query_ids is None else query_ids[chunk_indices]
            explanation = explanation.with_ids(training_ids.name, training_ids.values, chunk_ids)
        yield explanation


def _read_ids(batch: Table, name: str) -> NDArray[np.object_] | None:
    """Return the cells of the id column `name` as text, or None if the file has no such column."""
    with prefix_errors(batch.name):
        matches = match_columns([name], batch.cells.columns)
    if name not in matches:
        return None
    return batch.cells[matches[name]].cast(pl.String).to_numpy()
