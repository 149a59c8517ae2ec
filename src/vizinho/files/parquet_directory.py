"""A directory of Parquet files that are the partitions of one table."""

from pathlib import Path
from typing import NamedTuple

import polars as pl

from vizinho.files.errors import TableError, prefix_errors
from vizinho.files.formats.parquet import scan_parquet, translate_parquet_errors
from vizinho.i18n.formatting import natural_sort_key
from vizinho.i18n.messages import Message

#: Spark, Dask and operating systems give their metadata files these prefixes.
_METADATA_PREFIXES = (".", "_")


class ParquetDirectory(NamedTuple):
    """The non-empty partitions of a table.

    Attributes
    ----------
    name : str
        The path as the user specified it.
    files : list of str
        The absolute path of each partition, in natural sort order.
    row_counts : list of int
        The number of rows in each file.
    schema : polars.Schema
        For each column, a dtype that can represent its values in all files.
    """

    name: str
    files: list[str]
    row_counts: list[int]
    schema: pl.Schema


def scan_parquet_directory(source: str) -> ParquetDirectory:
    """List the partitions in the directory or single Parquet file `source`, reading only their footers."""
    files: list[str] = []
    row_counts: list[int] = []
    schemas: list[pl.Schema] = []
    for file in _list_parquet_files(source):
        with prefix_errors(file), translate_parquet_errors():
            frame = scan_parquet(file)
            row_count = frame.select(pl.len()).collect().item()
            if row_count == 0:
                continue
            schema = frame.collect_schema()
            if schemas and schema.names() != schemas[0].names():
                raise TableError(
                    Message(
                        "it has other columns than {first_file}. Move one of them away.", first_file=files[0]
                    )
                )
        files.append(file)
        row_counts.append(row_count)
        schemas.append(schema)
    if not files:
        raise TableError(Message("{path}: this directory has no .parquet file with rows.", path=source))

    with prefix_errors(source), translate_parquet_errors():
        common_schema = _merge_schemas(schemas)
    return ParquetDirectory(source, files, row_counts, common_schema)


def _merge_schemas(schemas: list[pl.Schema]) -> pl.Schema:
    """Return the supertype of each column. Categories stay ordered only if all files have the same ones."""
    unordered_dtypes = {}
    for name in schemas[0]:
        dtypes = [schema[name] for schema in schemas]
        if pl.Enum in dtypes and any(dtype != dtypes[0] for dtype in dtypes):
            unordered_dtypes[name] = pl.Categorical()
    empty_frames = [pl.DataFrame(schema={**schema, **unordered_dtypes}) for schema in schemas]
    return pl.concat(empty_frames, how="vertical_relaxed").schema


def _list_parquet_files(source: str) -> list[str]:
    path = Path(source).expanduser().absolute()
    if path.is_dir():
        files = [str(file) for file in path.glob("*.parquet") if not file.name.startswith(_METADATA_PREFIXES)]
        return sorted(files, key=natural_sort_key)
    if path.is_file() and path.suffix != ".parquet":
        raise TableError(
            Message(
                "{path}: a cluster reads Parquet. Give a directory of .parquet files, or no --scheduler.",
                path=source,
            )
        )
    return [str(path)]
