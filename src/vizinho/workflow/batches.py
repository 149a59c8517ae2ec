"""Stream a query file in batches, with the column types of the model's training table."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from os import PathLike
from typing import Any, TypeIs, cast

import numpy as np
import polars as pl

from vizinho.files.column import Column
from vizinho.files.options import ReadOptions
from vizinho.files.parquet_directory import ParquetDirectory
from vizinho.files.reading import Table, TableStream, stream_file
from vizinho.files.sources import Source
from vizinho.i18n.formatting import format_count, format_label
from vizinho.i18n.messages import Message
from vizinho.i18n.progress import ProgressCallback
from vizinho.preprocessing.cycles import TimeOfDayEncoder
from vizinho.preprocessing.encoders.base import ColumnEncoder
from vizinho.preprocessing.encoders.temporal import DurationEncoder
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.workflow.series import to_microseconds

#: The options of `read_table` that `auto_fit` and `evaluate` accept as extra keywords.
_FILE_KEYWORDS = ("sheet", "header", "decimal", "date_order", "numeric", "separator", "encoding")


def is_file(X: object) -> TypeIs[Source]:
    """Return whether `X` is a path or an open file, as opposed to a table in memory."""
    # Look on the type, because a pandas DataFrame exposes a column named "read" as an attribute.
    return isinstance(X, str | PathLike) or hasattr(type(X), "read")


def check_read_options(X: object, keywords: Mapping[str, Any]) -> ReadOptions:
    """Return a function's extra `keywords`, or raise TypeError if any is not an option for reading `X`."""
    allowed = _FILE_KEYWORDS if is_file(X) or isinstance(X, ParquetDirectory) else ()
    unexpected = [name for name in keywords if name not in allowed]
    if unexpected:
        raise TypeError(
            Message(
                "Unexpected keywords: {unexpected:list}. A file also takes {allowed:all}.",
                unexpected=unexpected,
                allowed=_FILE_KEYWORDS,
            )
        )
    return cast(ReadOptions, keywords)


def open_query_file(
    source: Source, read_options: ReadOptions, training_columns: list[Column]
) -> AbstractContextManager[TableStream]:
    """Open `source` as a stream whose values are read consistently with `training_columns`."""
    query_options: ReadOptions = {"like": training_columns, "finite": True}
    return stream_file(source, **(read_options | query_options))


def iter_query_batches(
    stream: TableStream, transformer: FeatureTransformer, notes: list[str], on_progress: ProgressCallback
) -> Iterator[tuple[Table, pl.DataFrame]]:
    """Yield each batch of `stream`, with its result of `cast_to_schema`.

    After the last batch, append a note to `notes` if some rows have no value in any feature of positive weight.
    """
    schema = transformer.schema
    weighted_indices = np.unique(np.array(schema.source_indices)[transformer.weights > 0]).tolist()
    is_empty_row = pl.all_horizontal(pl.nth(weighted_indices).is_null())

    processed_count = 0
    empty_count = 0
    first_empty_row = None
    for batch in stream:
        X = cast_to_schema(batch.values, schema)
        empty_rows = batch.rows.filter(X.select(is_empty_row).to_series())
        empty_count += len(empty_rows)
        if first_empty_row is None:
            first_empty_row = empty_rows.first()
        yield batch, X
        processed_count += len(batch.rows)
        on_progress(processed_count / stream.height)

    if empty_count:
        notes.append(
            Message(
                "{source}: in {rows}, from row {first_row!s} on, every predictor is missing. The prediction there "
                "comes from the training targets as a whole.",
                source=batch.name,
                rows=format_count(empty_count, "row", "rows"),
                first_row=first_empty_row,
            )
        )


def cast_to_schema(values: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Select the columns of `schema` from a file's `values`, and cast them to the types seen in training.

    The reader returns categories as text, durations as seconds, and times in UTC without a time zone. A model
    that was fitted in Python may have seen other types.
    """
    return pl.DataFrame(
        [_cast_column(values.get_column(encoder.name), encoder) for encoder in schema.columns]
    )


def _cast_column(series: pl.Series, encoder: ColumnEncoder) -> pl.Series:
    # A time of day is a kind of duration, but its encoder parses the file's values itself.
    if isinstance(encoder, DurationEncoder) and not isinstance(encoder, TimeOfDayEncoder):
        return to_microseconds(series).cast(pl.Duration("us"))
    if encoder.has_time_zone:
        return series.cast(pl.Datetime("us")).dt.replace_time_zone("UTC")
    if series.dtype == pl.String and not all(isinstance(category, str) for category in encoder.categories):
        category_by_text = {format_label(category): category for category in encoder.categories}
        return pl.Series(encoder.name, [category_by_text.get(text, text) for text in series], pl.Object)
    return series
