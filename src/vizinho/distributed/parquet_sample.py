"""A sample of a directory of Parquet files, drawn by the workers."""

from functools import partial
from itertools import accumulate
from math import ceil

import numpy as np
import polars as pl
import polars.selectors as cs

from vizinho.distributed.client import get_client
from vizinho.files.formats.parquet import scan_parquet
from vizinho.files.parquet_directory import ParquetDirectory
from vizinho.model_selection.splits import make_sample_mask


def sample_directory(directory: ParquetDirectory, size: int) -> pl.DataFrame:
    """Return about `size` random rows.

    The sample also has the rows with each column's minimum and maximum in each file, so that it shows their ranges, and
    no column looks constant that is not.
    """
    client = get_client()
    stride = ceil(sum(directory.row_counts) / size)
    row_offsets = list(accumulate(directory.row_counts[:-1], initial=0))
    futures = client.map(partial(_sample_file, stride), directory.files, row_offsets, pure=False)
    # Ordered categories that differ between files have no supertype.
    unordered_dtypes = {name: dtype for name, dtype in directory.schema.items() if dtype == pl.Categorical}
    samples = [sample.cast(pl.Schema(unordered_dtypes)) for sample in client.gather(futures)]
    return pl.concat(samples, how="vertical_relaxed")


def _sample_file(stride: int, path: str, row_offset: int) -> pl.DataFrame:
    table = scan_parquet(path).collect()
    # Replace infinite values with null. They raise an error, with the correct row number, when the file itself is read.
    table = table.with_columns(pl.when(cs.float().is_finite()).then(cs.float()))
    random_indices = np.flatnonzero(make_sample_mask(stride, row_offset, len(table))).tolist()
    indices = sorted(_find_extreme_rows(table).union(random_indices))
    return table[indices]


def _find_extreme_rows(table: pl.DataFrame) -> set[int]:
    """Return the indices of rows that hold each orderable column's minimum and maximum."""
    text_columns = cs.string() | cs.categorical() | cs.enum()
    orderable = table.select(cs.numeric() | cs.boolean() | cs.temporal(), text_columns.cast(pl.String))
    indices = {index for column in orderable for index in (column.arg_min(), column.arg_max())}
    return {index for index in indices if index is not None}
