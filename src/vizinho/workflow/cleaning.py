"""The `impute` and `outliers` commands: fill or score a file's rows, and leave its other cells as written."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.estimators.imputer import KNNImputer
from vizinho.estimators.outliers import LocalOutlierFactor
from vizinho.files.cell_format import format_like_cells, is_unparsed_text
from vizinho.files.errors import TableError, prefix_errors
from vizinho.files.options import ReadOptions
from vizinho.files.raw_table import cast_to_text
from vizinho.files.reading import Table, read_file
from vizinho.files.writing import OutputFormat, get_output_format
from vizinho.i18n.formatting import format_count, format_repr, format_value
from vizinho.i18n.language import gettext
from vizinho.i18n.messages import Message, prefix_source
from vizinho.jit.threads import resolve_thread_count
from vizinho.parsing.column_names import find_columns, split_column_names
from vizinho.preprocessing.column_reader import read_column
from vizinho.workflow.output import (
    NAME_SEPARATOR,
    RENAMED_INPUT_PREFIX,
    append_results,
    choose_csv_style,
    join_selected_names,
    write_in_source_style,
)
from vizinho.workflow.row_ids import ScreenedTable
from vizinho.workflow.screening import find_excluded_columns, find_long_integer_labels
from vizinho.workflow.series import find_parsable_text, to_series

#: The columns that these commands append, which are not features when one reads the other's output.
_RESULT_COLUMN = re.compile(rf"({RENAMED_INPUT_PREFIX})?(imputed|outlier_score|outlier|odd_columns)_*")

#: The output column `odd_columns` names the feature that contributes most to an outlier's distances, and the next ones
#: if they contribute at least this fraction.
_MIN_LISTED_CONTRIBUTION = 0.15
_MAX_LISTED_CONTRIBUTORS = 3
#: The significant digits of the scores in the output file.
_SCORE_DIGITS = 6

# Limits of the printed summary.
_MAX_LISTED_OUTLIERS = 5
_MAX_LISTED_COLUMNS = 6
_SUMMARY_SCORE_DIGITS = 3


class ScreenedFile(NamedTuple):
    """A file, and the columns by which its rows are compared."""

    table: Table
    X: pl.DataFrame
    notes: list[str]
    #: The columns in the option `numeric`, whose unparsable text the user declared missing.
    forced_numeric: list[str]


def screen_file(path: str, read_options: ReadOptions, keep: Sequence[str]) -> ScreenedFile:
    """Read the file at `path` and select its features. The columns in `keep` are exempt from screening."""
    finite_only: ReadOptions = {"finite": True}
    table = read_file(path, **(read_options | finite_only))
    with prefix_errors(table.name):
        dropped, kept, forced_numeric = (
            find_columns(split_column_names(keys, table.cells.columns), table.values.columns)
            for keys in (read_options.get("unused", ()), keep, read_options.get("numeric", ()))
        )
    for name in find_long_integer_labels(table.values, forced_numeric):
        table = table.as_categorical(name)
    candidates = [
        column
        for column in table.values
        if column.name not in dropped and (column.name in kept or not _RESULT_COLUMN.fullmatch(column.name))
    ]
    screened_columns = [_to_screened_series(column) for column in candidates]
    exclusions = find_excluded_columns(ScreenedTable(screened_columns), kept)
    features = [column for column in candidates if column.name not in exclusions]
    if not features:
        raise TableError(
            prefix_source(table.name, Message("no column is left to compare rows by. See {@keep}."))
        )

    notes = list(table.notes)
    if exclusions:
        reasons = ", ".join(f"{format_repr(name)} ({gettext(reason)})" for name, reason in exclusions.items())
        note = Message(
            "copied to the output but not used: {reasons}. To use one, list it in {@keep}.", reasons=reasons
        )
        notes.append(prefix_source(table.name, note))
    return ScreenedFile(table, pl.DataFrame(features), notes, forced_numeric)


def write_imputed(screened: ScreenedFile, output: str, n_neighbors: int) -> list[str]:
    """Write the file with its missing values imputed, and return the lines of a summary."""
    table = screened.table
    X = screened.X
    imputed = KNNImputer(n_neighbors, categorical=find_parsable_text(X)).fit_transform(X)
    columns = {column.name: column for column in table.columns}
    cells = _get_output_cells(table, output)
    decimal = choose_csv_style(output, table).decimal

    filled_masks = {}
    columns_with_text = []
    for name in X.columns:
        column = columns[name]
        original_cells = cells[column.name_in_file]
        is_filled = X[name].is_null() & imputed[name].is_not_null()
        if column.words and name not in screened.forced_numeric:
            # Text such as "included" was read as null, but is information that must not be overwritten.
            is_filled &= ~is_unparsed_text(original_cells, column)
            columns_with_text.append(name)
        if is_filled.any():
            new_cells = format_like_cells(
                imputed[name].filter(is_filled), X[name], original_cells, column, decimal
            )
            cells = cells.with_columns(original_cells.clone().scatter(is_filled.arg_true(), new_cells))
            filled_masks[name] = is_filled.to_numpy()

    filled_mask = np.column_stack([np.zeros((len(X), 0), bool), *filled_masks.values()])
    filled_names = list(filled_masks)
    notes = _write_results(table, cells, {"imputed": join_selected_names(filled_mask, filled_names)}, output)
    return notes + _summarize_imputation(filled_mask, filled_names, columns_with_text)


def write_outliers(
    screened: ScreenedFile, output: str, n_neighbors: int | None, contamination: float | None
) -> list[str]:
    """Write the file with each row's local outlier factor, and return the lines of a summary."""
    table = screened.table
    X = screened.X
    model = LocalOutlierFactor(
        "auto" if n_neighbors is None else n_neighbors,
        contamination="auto" if contamination is None else contamination,
        categorical=find_parsable_text(X),
    )
    is_outlier = model.fit_predict(X) < 0
    scores = -model.negative_outlier_factor_
    outlier_indices = np.flatnonzero(is_outlier)
    contributors = _find_top_contributors(model, outlier_indices, X.columns)

    contributor_cells = [
        NAME_SEPARATOR.join(contributors[index]) if index in contributors else None for index in range(len(X))
    ]
    results = {
        "outlier_score": pl.Series(scores).round_sig_figs(_SCORE_DIGITS),
        "outlier": pl.Series(is_outlier),
        "odd_columns": pl.Series(contributor_cells, dtype=pl.String),
    }
    summary = _write_results(table, _get_output_cells(table, output), results, output)
    summary.append(
        Message(
            "{outlier_count:,} of {rows} score above {threshold}.",
            outlier_count=len(outlier_indices),
            rows=format_count(len(X), "row", "rows"),
            threshold=format_value(-model.offset_, digits=_SUMMARY_SCORE_DIGITS),
        )
    )
    ranked_indices = outlier_indices[np.argsort(-scores[outlier_indices], kind="stable")]
    for index in ranked_indices[:_MAX_LISTED_OUTLIERS].tolist():
        summary.append(
            Message(
                "Row {row_number} scores {score}, for {columns:list}.",
                row_number=table.rows[index],
                score=format_value(scores[index], digits=_SUMMARY_SCORE_DIGITS),
                columns=contributors[index],
            )
        )
    return summary


def _to_screened_series(column: pl.Series) -> pl.Series:
    """Return a file's column with whole floats as integers, and ordered categories as their ranks."""
    if isinstance(column.dtype, pl.Enum):
        return column.to_physical().cast(pl.Float64)
    return to_series(column.name, read_column(column)) if column.dtype.is_float() else column


def _summarize_imputation(
    filled_mask: NDArray[np.bool_], names: list[str], columns_with_text: list[str]
) -> list[str]:
    """Describe `filled_mask`, which has a column for each of the `names` in which a cell was filled."""
    counts = dict(zip(names, filled_mask.sum(axis=0).tolist(), strict=True))
    ranked_names = sorted(names, key=lambda name: -counts[name])
    details = [
        Message("{cell_count:,} in {name:repr}", cell_count=counts[name], name=name)
        for name in ranked_names[:_MAX_LISTED_COLUMNS]
    ]
    if len(names) > _MAX_LISTED_COLUMNS:
        remaining_columns = format_count(len(names) - _MAX_LISTED_COLUMNS, "more column", "more columns")
        details.append(Message("the rest in {columns}", columns=remaining_columns))

    summary: list[str] = []
    if names:
        summary.append(
            Message(
                "Filled {cells} in {rows}: {details}.",
                cells=format_count(int(filled_mask.sum()), "cell", "cells"),
                rows=format_count(int(filled_mask.any(axis=1).sum()), "row", "rows"),
                details=", ".join(details),
            )
        )
    else:
        summary.append(Message("There was no cell to fill."))
    if columns_with_text:
        summary.append(
            Message(
                "Words in {names:list} stay as they are. To fill them, give {@missing}.",
                names=columns_with_text,
            )
        )
    mostly_missing = [name for name in ranked_names if 2 * counts[name] > len(filled_mask)]
    if mostly_missing:
        summary.append(
            Message(
                "Most of {names:list} was missing. If an empty cell there means 'none', give {@drop} to leave it.",
                names=mostly_missing,
            )
        )
    return summary


def _find_top_contributors(
    model: LocalOutlierFactor, row_indices: NDArray, names: list[str]
) -> dict[int, list[str]]:
    """Map each of the training rows `row_indices` to the features that contribute most to its distances."""
    neighbor_index = model.fitted_.neighbors
    contributions = model.fitted_.compute_feature_contributions(
        neighbor_index.make_leave_one_out_queries(row_indices),
        neighbor_index.X_encoded[row_indices],
        resolve_thread_count(-1),
    )
    contributors = {}
    for row_index, row_contributions in zip(row_indices.tolist(), contributions, strict=True):
        largest, *others = np.argsort(-row_contributions, kind="stable")[:_MAX_LISTED_CONTRIBUTORS]
        significant = [index for index in others if row_contributions[index] >= _MIN_LISTED_CONTRIBUTION]
        contributors[row_index] = [names[index] for index in (largest, *significant)]
    return contributors


def _get_output_cells(table: Table, output: str) -> pl.DataFrame:
    """Return the cells to write to `output`.

    Parquet files and workbooks store a type for each value, and their readers do not parse text. For those formats,
    text cells that hold numbers, dates or booleans are replaced by the parsed values.
    """
    output_format = get_output_format(output)
    if not output_format.is_typed:
        return table.cells
    columns = {column.name: column for column in table.columns}
    typed_columns = {
        values.name: values
        for values in table.values
        if table.cells.schema[values.name] == pl.String
        and not columns[values.name].words
        and (output_format is OutputFormat.PARQUET or _is_typed_in_workbook(values, table))
    }
    typed_columns |= {cells.name: cells for cells in table.numeric_cells}
    return table.cells.with_columns(typed_columns.values())


def _is_typed_in_workbook(values: pl.Series, table: Table) -> bool:
    """Return whether `values` are float literals, or the dates or booleans of a workbook.

    Other text, such as R$ 5,50, is read from a workbook as it is from a text file.
    """
    text = cast_to_text(table.cells.get_column(values.name))
    if values.dtype.is_numeric():
        literals = text.str.strip_chars().cast(pl.Float64, strict=False)
        return bool((literals.is_not_null() | values.is_null()).all())
    if table.separator is not None or values.null_count() != text.null_count():
        return False
    if values.dtype == pl.Boolean:
        # The reader spells a workbook's boolean cells as polars does.
        return bool((values.cast(pl.String) == text).all())
    return values.dtype.is_temporal()


def _write_results(
    table: Table, cells: pl.DataFrame, results: Mapping[str, pl.Series], output: str
) -> list[str]:
    """Write `cells` followed by `results`, and return the notes on renamed columns."""
    notes: list[str] = []
    write_in_source_style(append_results(cells, results, table.name, notes), output, table, len(cells))
    return notes
