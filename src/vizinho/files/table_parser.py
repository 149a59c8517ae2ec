"""The passes over a raw table that infer the types of its columns and convert its cells."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from vizinho.files.categories import infer_boolean_column, infer_text_column
from vizinho.files.column import Column, ColumnKind
from vizinho.files.column_profile import ColumnProfile
from vizinho.files.conventions import FileConventions
from vizinho.files.conversion import convert_column
from vizinho.files.errors import TableError
from vizinho.files.inference import (
    infer_date_column,
    infer_kind,
    infer_number_column,
    report_out_of_range_values,
    report_stored_text,
)
from vizinho.files.na_values import MissingOption
from vizinho.files.numeric_labels import DecimalLabelDetector, find_numeric_labels
from vizinho.files.options import ColumnOptions, ReadConfig
from vizinho.files.profiling import (
    NativeNumbers,
    count_distinct_cells,
    extract_native_numbers,
    update_profiles,
)
from vizinho.files.raw_table import Batch, RawTable
from vizinho.files.sentinels import Sentinel, describe_sentinels, find_na_values
from vizinho.files.serial_dates import report_possible_serial_dates
from vizinho.files.suffixes import resolve_suffixes
from vizinho.i18n.messages import Message
from vizinho.parsing.column_names import find_columns, split_column_names

#: The kinds that are read from the counts of their distinct cells instead of from a profile.
_CATEGORICAL_KINDS = (ColumnKind.TEXT, ColumnKind.BOOLEAN)


class PreparedBatch(NamedTuple):
    """A batch with its native numbers, which profiling and conversion both need."""

    batch: Batch
    native_numbers: NativeNumbers


class TableParser:
    """Infers the columns of one raw table from all of its batches, and then converts any of them.

    Parameters
    ----------
    raw_table : RawTable
        The table to parse.
    config : ReadConfig
        The user's options.

    Attributes
    ----------
    column_options : list of ColumnOptions
        The options of each column that is converted.
    columns : list of Column
        How each column is read. Set by `infer_columns`, as are the remaining attributes.
    notes : list of str
        The warnings about the table, without the file's name.
    sentinels : list of Sentinel
        The numbers that `notes` reports as possible missing values.
    conventions : FileConventions
        The conventions that the columns indicate.
    row_count : int
        The number of data rows.
    """

    def __init__(self, raw_table: RawTable, config: ReadConfig) -> None:
        headers = raw_table.column_names
        self._raw_table = raw_table
        self._unused_headers = find_columns(split_column_names(config.unused, headers), headers)
        self.column_options = [
            self._skip_if_unreadable(options) for options in config.resolve_columns(raw_table)
        ]
        self._detect_missing = config.like is None and MissingOption.parse(config.missing).detect_missing
        self._profiles = {header: ColumnProfile() for header in self._select_profiled_headers()}
        self._label_detector = DecimalLabelDetector(
            options.header
            for options in self.column_options
            if options.kind is None and raw_table.separator and options.header not in self._unused_headers
        )
        self._blank_headers: set[str] = set()
        self.columns: list[Column] = []
        self.notes: list[str] = []
        self.sentinels: list[Sentinel] = []
        self.conventions = FileConventions.from_profiles([], raw_table.separator)
        self.row_count = 0

    def prepare_batch(self, batch: Batch) -> PreparedBatch:
        """Extract the native numbers of `batch`."""
        return PreparedBatch(batch, extract_native_numbers(batch, list(self._profiles)))

    def infer_columns(
        self,
        iter_prepared_batches: Callable[[], Iterable[PreparedBatch]],
        iter_batches: Callable[[], Iterable[Batch]],
    ) -> None:
        """Set `columns`, `notes` and `row_count`, in up to three passes over the rows.

        The first pass profiles the columns, the second counts the distinct cells of text columns, and the third
        looks for sentinels. Each of the two callables starts a new pass over the same rows.
        """
        self._profile_columns(iter_prepared_batches())
        self.notes = list(self._raw_table.notes)
        numeric_labels = find_numeric_labels(self._raw_table.text_columns, self._profiles, iter_batches)
        version_headers = self._label_detector.find_version_columns(self._profiles, self.notes)
        column_options = [
            replace(
                options,
                kind=ColumnKind.TEXT if options.header in version_headers else options.kind,
                has_numeric_labels=options.header in numeric_labels,
            )
            for options in self.column_options
            if options.training_column is not None or options.header not in self._blank_headers
        ]
        columns = self._infer_formats(column_options, iter_batches())

        def iter_values(requested_columns: list[Column]) -> Iterator[pl.Series]:
            for prepared_batch in iter_prepared_batches():
                for column in requested_columns:
                    yield self._convert_column(column, prepared_batch)

        self.columns, sentinels = find_na_values(columns, iter_values, detect=self._detect_missing)
        self.sentinels = [sentinel for sentinel in sentinels if sentinel.column not in self._unused_headers]
        for options, column in zip(column_options, self.columns, strict=True):
            report_out_of_range_values(options, column, self.notes)
        self.notes.extend(describe_sentinels(self.sentinels))

    def convert_batch(self, prepared_batch: PreparedBatch) -> pl.DataFrame:
        """Return the typed values of all columns except an index."""
        columns = [column for column in self.columns if column.kind != ColumnKind.INDEX]
        return pl.DataFrame([self._convert_column(column, prepared_batch) for column in columns])

    def drop_blank_columns(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Return `cells` without the columns that have neither a name nor any value."""
        return pl.DataFrame([series for series in cells if series.name not in self._blank_headers])

    def get_numeric_cells(self, native_numbers: NativeNumbers) -> list[pl.Series]:
        """Return numeric versions of the string columns that a numeric dtype represents losslessly."""
        if self._raw_table.dtypes:
            return []
        numeric_cells = []
        for header, profile in self._profiles.items():
            dtype = profile.native_dtype
            if dtype is not None:
                numeric_cells.append(native_numbers.values[header].cast(dtype).alias(header))
        return numeric_cells

    def _skip_if_unreadable(self, options: ColumnOptions) -> ColumnOptions:
        """Return `options` with the kind EMPTY if the column is unused, and holds values such as lists."""
        if options.header in self._unused_headers and not self._raw_table.has_scalar_cells(options.header):
            return replace(options, kind=ColumnKind.EMPTY)
        return options

    def _select_profiled_headers(self) -> list[str]:
        """Return the headers of the columns that need a profile, in file order."""
        raw_table = self._raw_table
        profiled_headers = {
            options.header
            for options in self.column_options
            if options.kind not in (*_CATEGORICAL_KINDS, ColumnKind.INDEX, ColumnKind.EMPTY)
        }
        # Only a profile shows whether an unnamed column is blank.
        profiled_headers |= raw_table.unnamed_columns
        if not raw_table.dtypes:
            # The columns that are not converted are still evidence of the file's conventions.
            converted_headers = {options.header for options in self.column_options}
            profiled_headers |= set(raw_table.column_names) - converted_headers
        return [header for header in raw_table.column_names if header in profiled_headers]

    def _profile_columns(self, prepared_batches: Iterable[PreparedBatch]) -> None:
        for batch, native_numbers in prepared_batches:
            update_profiles(self._profiles, batch, native_numbers)
            self._label_detector.update(batch, self._profiles)
            self.row_count += len(batch)
        if self.row_count == 0:
            raise TableError(Message("it has column names but no rows. Check the export that made it."))
        self._blank_headers = {
            header for header in self._raw_table.unnamed_columns if self._profiles[header].value_count == 0
        }

    def _infer_formats(self, column_options: list[ColumnOptions], batches: Iterable[Batch]) -> list[Column]:
        """Return a `Column` for each of `column_options`, before the detection of sentinels."""
        self._resolve_suffixes(column_options)
        kinds = {
            options.header: infer_kind(options, self._get_profile(options), self._get_note_sink(options))
            for options in column_options
        }
        categorical_headers = [header for header, kind in kinds.items() if kind in _CATEGORICAL_KINDS]
        cell_counts = count_distinct_cells(batches, categorical_headers)
        self.conventions = FileConventions.from_profiles(self._profiles.values(), self._raw_table.separator)

        columns = []
        for options in column_options:
            header = options.header
            try:
                column = self._infer_format(options, kinds[header], cell_counts.get(header), self.conventions)
            except TableError:
                if header not in self._unused_headers:
                    raise
                column = options.create_column(ColumnKind.TEXT)
            columns.append(column)
        return columns

    def _resolve_suffixes(self, column_options: list[ColumnOptions]) -> None:
        """Replace the profiles by ones in which numbers with a unit or a flag count as numbers."""
        na_markers = set().union(*(profile.na_markers for profile in self._profiles.values()))
        for options in column_options:
            if options.header in self._profiles:
                notes = self._get_note_sink(options)
                self._profiles[options.header] = resolve_suffixes(
                    options, self._get_profile(options), na_markers, notes
                )

    def _infer_format(
        self,
        options: ColumnOptions,
        kind: ColumnKind,
        cell_counts: Counter[str] | None,
        conventions: FileConventions,
    ) -> Column:
        notes = self._get_note_sink(options)
        match kind:
            case ColumnKind.NUMBER:
                report_possible_serial_dates(options, self._get_profile(options), notes)
                return infer_number_column(options, self._get_profile(options), conventions, notes)
            case ColumnKind.DATE | ColumnKind.DATETIME:
                return infer_date_column(options, self._get_profile(options), conventions, notes)
            case ColumnKind.BOOLEAN:
                return infer_boolean_column(options, cell_counts)
            case ColumnKind.TEXT:
                column = infer_text_column(options, cell_counts, self.row_count, conventions, notes)
                report_stored_text(options, self._get_profile(options), column, notes)
                return column
        return options.create_column(kind)

    def _get_profile(self, options: ColumnOptions) -> ColumnProfile:
        """Return the column's profile, or an empty one if the column was not profiled."""
        return self._profiles.get(options.header, ColumnProfile())

    def _get_note_sink(self, options: ColumnOptions) -> list[str]:
        """Return the list to append a column's notes to. The notes of an unused column are discarded."""
        return [] if options.header in self._unused_headers else self.notes

    def _convert_column(self, column: Column, prepared_batch: PreparedBatch) -> pl.Series:
        batch, native_numbers = prepared_batch
        header = column.name_in_file
        all_native = header not in self._profiles or self._profiles[header].all_native
        return convert_column(column, batch, native_numbers.values.get(header), all_native)
