"""Reading of tabular files into typed columns.

Each format is first opened as a `RawTable` of untyped cells. A `TableParser` then profiles all rows, infers a
`Column` from each profile, and converts the cells. No decision depends on the first rows alone, so a file
gives the same values whether it is read at once or in batches.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Self, Unpack

import polars as pl

from vizinho.files.categories import infer_text_column
from vizinho.files.column import Column, ColumnKind
from vizinho.files.conventions import FileConventions
from vizinho.files.conversion import convert_column
from vizinho.files.errors import TableWarning, prefix_errors
from vizinho.files.formats.dispatch import open_raw_table
from vizinho.files.na_values import MissingValues
from vizinho.files.notes import exclude_column_notes, prefix_notes
from vizinho.files.options import ColumnOptions, ReadConfig, ReadOptions
from vizinho.files.profiling import count_distinct_cells
from vizinho.files.raw_table import Batch, RawTable
from vizinho.files.sentinels import Sentinel, describe_sentinels
from vizinho.files.sources import Source, get_source_name
from vizinho.files.table_parser import PreparedBatch, TableParser
from vizinho.i18n.messages import emit_warning
from vizinho.parsing.column_names import find_columns
from vizinho.parsing.dates import DateOrder
from vizinho.parsing.numbers import DecimalSeparator


@dataclass(frozen=True)
class Table:
    """The table in a file, or a batch of its rows, with a description of how it was read.

    `read_file` returns a table, and a `TableStream` yields one for each batch.

    Attributes
    ----------
    name : str
        The name by which messages refer to the file.
    values : polars.DataFrame
        The typed columns. With `like`, they have the names, order and categories of the training columns.
    cells : polars.DataFrame
        All columns of the file, unparsed.
    rows : polars.Series
        Each row's one-based number in the file, as a spreadsheet displays it.
    columns : list of Column
        How each column was read.
    notes : list of str
        A warning, which starts with `name`, for each decision that may have lost data.
    numeric_cells : list of polars.Series
        Numeric versions of the string columns of `cells` that hold only unformatted numbers and missing
        values, for writing the cells to a typed format.
    separator : str or None
        The field separator of a delimited text file, and None for other formats.
    encoding : str or None
        The encoding with which a text file was decoded, and None for other formats.
    """

    name: str
    values: pl.DataFrame
    cells: pl.DataFrame
    rows: pl.Series
    columns: list[Column]
    notes: list[str]
    numeric_cells: list[pl.Series]
    separator: str | None
    encoding: str | None
    _column_options: list[ColumnOptions] = field(kw_only=True, repr=False)
    _conventions: FileConventions = field(kw_only=True, repr=False)
    _sentinels: list[Sentinel] = field(kw_only=True, repr=False)

    def find_columns(self, names: Collection[str]) -> list[str]:
        """Look up columns of `values`, ignoring case, accents, spaces and underscores.

        Parameters
        ----------
        names : collection of str
            The names to look up. An exact match takes precedence.

        Returns
        -------
        column_names : list of str
            The matching column name for each of `names`.

        Raises
        ------
        TableError
            If a name matches no column, or several.
        """
        with prefix_errors(self.name):
            return find_columns(names, self.values.columns)

    def as_categorical(self, name: str) -> Self:
        """Read one column again as text, for example a numeric target that holds class labels.

        Parameters
        ----------
        name : str
            The exact name of a column of `values`.

        Returns
        -------
        table : Table
            A table in which the column's values, `Column` and notes are those of a text column. Only the
            option `missing` makes a number in it a missing value.
        """
        (old_column,) = (column for column in self.columns if column.name == name)
        if old_column.kind == ColumnKind.TEXT:
            return self

        header = old_column.name_in_file
        batch = Batch(self.cells, self.rows)
        cell_counts = count_distinct_cells([batch], [header])[header]
        new_notes: list[str] = []
        (options,) = (options for options in self._column_options if options.header == header)
        new_column = infer_text_column(
            replace(options, training_column=None), cell_counts, len(batch), self._conventions, new_notes
        )
        new_column = replace(new_column, name=name, header=old_column.header)

        sentinels = [sentinel for sentinel in self._sentinels if sentinel.column != name]
        old_sentinel_notes = prefix_notes(self.name, describe_sentinels(self._sentinels))
        kept_notes = [
            note for note in exclude_column_notes(self.notes, header) if note not in old_sentinel_notes
        ]
        return replace(
            self,
            values=self.values.with_columns(convert_column(new_column, batch)),
            columns=[new_column if column is old_column else column for column in self.columns],
            notes=kept_notes + prefix_notes(self.name, describe_sentinels(sentinels) + new_notes),
            _sentinels=sentinels,
        )


@dataclass(frozen=True)
class TableStream:
    """A fully validated file, whose rows can be iterated over in batches.

    Each iteration starts at the first row, and yields a `Table` for each batch. The stream is valid only
    inside the `with` block of `stream_file`.

    Attributes
    ----------
    columns : list of Column
        How each column is read.
    notes : list of str
        A warning for each decision that may lose data.
    height : int
        The total number of rows.
    separator : str or None
        The field separator of a delimited text file, and None for other formats.
    encoding : str or None
        The encoding with which a text file was decoded, and None for other formats.
    """

    columns: list[Column]
    notes: list[str]
    height: int
    separator: str | None
    encoding: str | None
    _iter_tables: Callable[[], Iterator[Table]]

    def __iter__(self) -> Iterator[Table]:
        return self._iter_tables()


def read_table(
    source: Source,
    *,
    sheet: str | int | None = None,
    decimal: DecimalSeparator | Mapping[str, DecimalSeparator] | None = None,
    date_order: DateOrder | Mapping[str, DateOrder] | None = None,
    categorical: Collection[str] = (),
    numeric: Collection[str] = (),
    drop: Collection[str] = (),
    missing: MissingValues = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
) -> pl.DataFrame:
    """Read a delimited text file, a workbook, or an ARFF or Parquet file into a typed data frame.

    The type of each column is inferred from all of its rows. Column names in the options match regardless of
    case, accents, spaces and underscores.

    Parameters
    ----------
    source : str, path-like or file object
        A path, an open file, or "-" for standard input. The format is detected from the content: delimited
        text, XLSX, XLS, ODS, ARFF or Parquet, each optionally compressed with gzip or zip.
    sheet : str or int, optional
        A workbook's sheet, by name or one-based position. By default, the first visible sheet with a table.
    decimal : {".", ","} or mapping of str to {".", ","}, optional
        The decimal separator of the columns whose cells are ambiguous, such as 3.750. A mapping sets it by
        column.
    date_order : {"dmy", "mdy"} or mapping of str to {"dmy", "mdy"}, optional
        The order of day and month in the columns whose cells are ambiguous, such as 01/02/2026. A mapping
        sets it by column, and makes those columns dates, even if they hold a spreadsheet's serial numbers.
    categorical : collection of str, default=()
        The columns to read as text.
    numeric : collection of str, default=()
        The columns to read as numbers. Their other cells become missing values.
    drop : collection of str, default=()
        The columns to omit.
    missing : scalar, mapping, "none" or list of those, optional
        Additional values that represent a missing value: a scalar applies to all columns, and a mapping from
        column names to values applies by column, as in ``[-1, {"Glucose": 0}]``. Unless "none" is included,
        sentinels such as -999 are detected, and markers such as "NA" are missing values among text too.
    header : bool, optional
        Whether the first row of the table has the column names. By default, this is detected.
    separator : str, optional
        The field separator of a text file. " " matches any run of spaces and tabs. By default, a comma, a
        semicolon, a tab, "|" or whitespace is detected.
    encoding : str, optional
        The encoding of a text file. By default, UTF-8, UTF-16 or cp1252 is detected.

    Returns
    -------
    values : polars.DataFrame
        Columns of type Int64, UInt64, Float64, Date, Datetime, Boolean, String or Enum, with null for missing
        values.

    Raises
    ------
    TableError
        If the file cannot be read, or is ambiguous. The message names the location and a way to correct it.

    Warns
    -----
    TableWarning
        For each decision that may lose data, such as a word in a numeric column that became a missing value.

    See Also
    --------
    read_file : Also return the unparsed cells and how each column was read.
    stream_file : Read a file in batches.

    Examples
    --------
    >>> import io
    >>> from vizinho import read_table
    >>> file = io.StringIO("city;rent;share\\nRecife;R$ 1.200,50;12%\\nNatal;NA;8%\\n")
    >>> read_table(file).rows()
    [('Recife', 1200.5, 0.12), ('Natal', None, 0.08)]
    """
    table = read_file(
        source,
        sheet=sheet,
        decimal=decimal,
        date_order=date_order,
        categorical=categorical,
        numeric=numeric,
        drop=drop,
        missing=missing,
        header=header,
        separator=separator,
        encoding=encoding,
    )
    for note in table.notes:
        emit_warning(note, TableWarning)
    return table.values


def read_file(source: Source, **options: Unpack[ReadOptions]) -> Table:
    """Read a tabular file, and return its values together with how they were read.

    Unlike `read_table`, this function emits no warnings: it returns them in `Table.notes`.

    Parameters
    ----------
    source : str, path-like or file object
        A path, an open file, or "-" for standard input.
    **options
        Any keyword argument of `read_table`, and those under Other Parameters.

    Returns
    -------
    table : Table
        The typed values, the unparsed cells, the row numbers, a `Column` for each column, and the notes.

    Other Parameters
    ----------------
    like : sequence of Column, optional
        The columns of a training table. The file must have all of them, and they are read with the training
        names, order, kinds and categories. The file's other columns appear only in `Table.cells`.
    finite : bool, default=False
        Whether an infinite number is an error.
    unused : collection of str, default=()
        Columns that produce no notes, and that are read as text if they cannot be parsed.

    Raises
    ------
    TableError
        If the file cannot be read, is ambiguous, or does not match `like`.

    See Also
    --------
    read_table : Return only the typed values.
    stream_file : Read a file in batches.

    Examples
    --------
    The training range resolves the ambiguous 3.750, and the category takes its training spelling.

    >>> import io
    >>> from vizinho.files.reading import read_file
    >>> training = read_file(io.StringIO("island,body_mass\\nDream,3800\\nBiscoe,5200\\n"))
    >>> table = read_file(io.StringIO("Body mass;ISLAND\\n3.750;DREAM\\n"), like=training.columns)
    >>> table.values.rows(named=True)
    [{'island': 'Dream', 'body_mass': 3750}]
    """
    config = ReadConfig(**options)
    name = get_source_name(source)
    with prefix_errors(name), ExitStack() as stack:
        raw_table = open_raw_table(source, config, stack)
        parser = TableParser(raw_table, config)
        batches = list(raw_table.iter_batches())
        # Merge and prepare the batches once, so that all passes share the result. A file may have no batch.
        prepared_batches = [parser.prepare_batch(Batch.concatenate_rows(batches))] if batches else []
        parser.infer_columns(lambda: prepared_batches, lambda: [batch for batch, _ in prepared_batches])
        notes = prefix_notes(name, parser.notes)
        return _create_table(name, parser, prepared_batches[0], notes, raw_table)


@contextmanager
def stream_file(source: Source, **options: Unpack[ReadOptions]) -> Iterator[TableStream]:
    """Open a tabular file for reading in batches, as a context manager.

    The entire file is validated on entry, so any error is raised before the first batch, and the batches have
    the same values as `read_file` returns. Delimited text and Parquet are read in bounded memory. A workbook's
    sheet or an ARFF file is loaded completely.

    Parameters
    ----------
    source : str, path-like or file object
        A path, an open file, or "-" for standard input.
    **options
        Any keyword argument of `read_file`.

    Yields
    ------
    stream : TableStream
        An iterable of `Table` batches, which is valid until the `with` block exits.

    Raises
    ------
    TableError
        If the file cannot be read, is ambiguous, or does not match `like`.

    See Also
    --------
    read_file : Read all rows at once.
    vizinho.files.writing.write_table : Write a table in batches.

    Examples
    --------
    >>> import io
    >>> from vizinho.files.reading import stream_file
    >>> with stream_file(io.StringIO("x,label\\n1.5,a\\n2.5,b\\n")) as stream:
    ...     sum(batch.values["x"].sum() for batch in stream) / stream.height
    2.0
    """
    config = ReadConfig(**options)
    name = get_source_name(source)
    with ExitStack() as stack:
        with prefix_errors(name):
            raw_table = open_raw_table(source, config, stack)
            parser = TableParser(raw_table, config)

            def iter_prepared_batches() -> Iterator[PreparedBatch]:
                return map(parser.prepare_batch, raw_table.iter_batches())

            parser.infer_columns(iter_prepared_batches, raw_table.iter_batches)
        notes = prefix_notes(name, parser.notes)

        def iter_tables() -> Iterator[Table]:
            with prefix_errors(name):
                for prepared_batch in iter_prepared_batches():
                    yield _create_table(name, parser, prepared_batch, notes, raw_table)

        yield TableStream(
            parser.columns, notes, parser.row_count, raw_table.separator, raw_table.encoding, iter_tables
        )


def _create_table(
    name: str, parser: TableParser, prepared_batch: PreparedBatch, notes: list[str], raw_table: RawTable
) -> Table:
    batch, native_numbers = prepared_batch
    return Table(
        name=name,
        values=parser.convert_batch(prepared_batch),
        cells=parser.drop_blank_columns(batch.cells),
        rows=batch.row_numbers,
        columns=parser.columns,
        notes=notes,
        numeric_cells=parser.get_numeric_cells(native_numbers),
        _column_options=parser.column_options,
        _conventions=parser.conventions,
        _sentinels=parser.sentinels,
        separator=raw_table.separator,
        encoding=raw_table.encoding,
    )
