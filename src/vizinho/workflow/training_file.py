"""Prepare a training file: read it, pass its values to `prepare_table`, and record how to read later files."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from vizinho.estimators.source_schema import RowIds, SourceSchema
from vizinho.files.column import Column, ColumnKind
from vizinho.files.errors import TableError, prefix_errors
from vizinho.files.na_values import get_typed_na_values
from vizinho.files.notes import NoteKind, exclude_notes
from vizinho.files.options import ReadOptions
from vizinho.files.reading import Table, read_file
from vizinho.files.sources import Source
from vizinho.i18n.messages import Message
from vizinho.parsing.column_names import ColumnKey, find_columns, match_columns, split_column_names
from vizinho.parsing.spelling import match_categories, normalize_strings
from vizinho.preprocessing.column_reader import read_column
from vizinho.workflow.preparation import PreparedDataset, prepare_table
from vizinho.workflow.screening import ExclusionReason, find_long_integer_labels, select_id_column
from vizinho.workflow.series import find_parsable_text, to_series
from vizinho.workflow.split_plan import is_disabled
from vizinho.workflow.target import choose_task, describe_missing_targets, describe_possible_counts
from vizinho.workflow.training_table import (
    PER_ROW_OPTIONS,
    DatasetOptions,
    make_dropped_target_error,
)


def prepare_file(
    source: Source,
    target: str,
    options: DatasetOptions,
    read_options: ReadOptions,
    *,
    store_ids: bool = False,
) -> PreparedDataset:
    """Prepare the file `source`, whose column `target` is to be predicted.

    Column names are matched regardless of case and accents. Class labels are text, as the file has them. With
    `store_ids`, the source schema has the values of the id column.
    """
    table = _read_training_file(source, target, options, read_options)
    with prefix_errors(table.name):
        drop = split_column_names(_require_names(options.drop), table.cells.columns)
        drops_target = bool(match_columns([target], drop))
    if drops_target:
        raise make_dropped_target_error(target)

    with prefix_errors(table.name):
        # An index column is not in `table.values`, so listing it in `drop` only prevents storing it as the ids.
        index_names = _get_index_names(table)
        dropped_columns = [name for name in drop if not match_columns([name], index_names)]
        (target_name,) = find_columns(target, table.values.columns)
        options = replace(options, drop=dropped_columns, numeric=read_options.get("numeric", ()))
        options = _resolve_names(table, options)

        target_values = to_series(target_name, read_column(table.values.get_column(target_name)))
        task_choice = choose_task(target_values, options.task)
        task, is_task_ambiguous = task_choice
        if task == "classification":
            # A text target is always inferred as classification, so `options.task` can stay as the user gave it.
            table = table.as_categorical(target_name)
        else:
            options = replace(options, task=task)
        if table.values.width == 1:
            raise TableError(Message("no column is left to predict from. Check the separator."))
        quantities = [target_name, *options.list_quantities(table.values.columns)]
        for name in find_long_integer_labels(table.values, quantities):
            table = table.as_categorical(name)
        options = _disable_type_inference(table, target_name, options)
        prepared = prepare_table(table.values, target_name, options)

    notes = prepared.notes + describe_possible_counts(target_values, task_choice)
    prepared = replace(prepared, is_task_ambiguous=is_task_ambiguous, notes=notes)
    prepared = _add_file_metadata(prepared, table, options)
    return _add_row_ids(prepared, table, drop) if store_ids else prepared


def _require_names(keys: Collection[ColumnKey]) -> list[str]:
    """Return `keys` as a list, or raise TypeError if any is a position."""
    names = [key for key in keys if isinstance(key, str)]
    if len(names) < len(keys):
        raise TypeError(Message("With a file as X, columns are given by name."))
    return names


def _read_training_file(
    source: Source, target: str, options: DatasetOptions, read_options: ReadOptions
) -> Table:
    """Read `source`, with the column types that `options` declares."""
    _require_names(options.keep)
    categorical = _require_names([*options.categorical, *options.ordinal])
    numeric = list(read_options.get("numeric", ()))
    if options.task == "classification":
        categorical.append(target)
    elif options.task == "regression":
        numeric.append(target)
    training_options: ReadOptions = {
        "categorical": categorical,
        "numeric": numeric,
        "unused": _require_names(options.drop),
        "missing": options.missing,
        "finite": True,
    }
    return read_file(source, **(read_options | training_options))


def _get_index_names(table: Table) -> list[str]:
    return [column.name for column in table.columns if column.kind == ColumnKind.INDEX]


def _resolve_names(table: Table, options: DatasetOptions) -> DatasetOptions:
    """Return `options` with each column name spelled as in `table.values`."""
    names = table.values.columns
    keep = split_column_names(_require_names(options.keep), table.cells.columns)
    categorical = split_column_names(_require_names(options.categorical), table.cells.columns)
    resolved: dict[str, Any] = {
        "keep": find_columns(keep, names),
        "ordinal": dict(zip(find_columns(options.ordinal, names), options.ordinal.values(), strict=True)),
        "drop": find_columns(options.drop, names),
        "categorical": find_columns(categorical, names),
        "numeric": find_columns(
            split_column_names(options.numeric, table.cells.columns), table.cells.columns
        ),
    }
    for option in PER_ROW_OPTIONS:
        value = getattr(options, option)
        if isinstance(value, str) and not is_disabled(value, names):
            (resolved[option],) = find_columns(value, names)
    return replace(options, **resolved)


def _disable_type_inference(table: Table, target_name: str, options: DatasetOptions) -> DatasetOptions:
    """Return options under which the reader's types and missing values are final, and are not inferred again."""
    columns = {column.name: column for column in table.columns if column.name != target_name}
    ordinal = {
        name: _match_ordinal_categories(columns[name], categories)
        for name, categories in options.ordinal.items()
        if name != target_name
    }
    parsable_text = [
        name for name in find_parsable_text(table.values) if name in columns and name not in ordinal
    ]
    return replace(
        options, categorical=[*options.categorical, *parsable_text], ordinal=ordinal, missing="none"
    )


def _match_ordinal_categories(column: Column, categories: Sequence[str]) -> list[str]:
    """Return the user's ordered `categories` as the file spells them. They must include all of the file's."""
    file_categories = column.levels or []
    normalized = normalize_strings(categories)
    matches = match_categories(normalized, file_categories)
    order = [matches.get(category, category) for category in normalized]
    unlisted = [category for category in file_categories if category not in order]
    if unlisted:
        raise TableError(
            Message(
                "{@ordinal} does not list {categories:list}, which column {column:repr} has.",
                categories=unlisted,
                column=column.name,
            )
        )
    return order


def _add_file_metadata(prepared: PreparedDataset, table: Table, options: DatasetOptions) -> PreparedDataset:
    """Replace the column metadata by the reader's, add its notes, and reduce `X` to the features."""
    target_name = prepared.target.name
    columns = _make_query_columns(prepared, table)
    target = columns[target_name]
    features = [columns[name] for name in prepared.missing_counts]
    is_labeled = table.values.get_column(target_name).is_not_null()

    exclusions = dict.fromkeys(_get_index_names(table), ExclusionReason.ROW_ID) | prepared.excluded_columns
    categorical = prepared.column_params["categorical"] or ()
    na_values = {column.name: get_typed_na_values(column) for column in features}
    column_params = prepared.column_params | {
        "drop": None,
        "categorical": [column.name for column in features if column.name in categorical] or None,
        "missing": {name: values for name, values in na_values.items() if values} or None,
    }
    notes = table.notes + describe_missing_targets(table.name, target_name, table.rows.filter(~is_labeled))
    # The note of `prepare_table` on missing targets gives a position, and not a row of the file.
    notes += exclude_notes(prepared.notes, NoteKind.MISSING_TARGET)
    return replace(
        prepared,
        X=pl.DataFrame([prepared.X.get_column(column.name) for column in features]),
        column_params=column_params,
        target=target,
        columns=[
            target if column.name == target_name else column
            for column in table.columns
            if column.name not in options.drop
        ],
        excluded_columns=exclusions,
        notes=notes,
        source_name=table.name,
        source_encoding=table.encoding,
        source_schema=SourceSchema(features, target, table.rows.filter(is_labeled).to_numpy()),
        split_columns=[columns[name] for name in prepared.split_plan.column_names],
    )


def _add_row_ids(prepared: PreparedDataset, table: Table, drop: list[str]) -> PreparedDataset:
    """Add the cells of the id column to the source schema, unless `drop` lists an id column."""
    drops_index = bool(match_columns(drop, _get_index_names(table)))
    if prepared.has_dropped_id or drops_index:
        return prepared
    id_name = select_id_column(prepared.excluded_columns)
    if id_name is None or prepared.source_schema is None:
        return prepared
    is_labeled = table.values.get_column(prepared.target.name).is_not_null()
    ids = RowIds.from_values(id_name, table.cells[id_name].filter(is_labeled).cast(pl.String).to_list())
    return replace(prepared, source_schema=replace(prepared.source_schema, ids=ids))


def _make_query_columns(prepared: PreparedDataset, table: Table) -> dict[str, Column]:
    """Return the reader's column metadata by name, adjusted for reading test and query files."""
    positions = {name: position for position, name in enumerate(table.cells.columns)}
    target_position = positions[prepared.target.name]
    # `place` is the column's index, the number of columns and the target's index, for files without a header.
    columns = {
        column.name: replace(column, place=[positions[column.name], len(positions), target_position])
        for column in table.columns
    }
    # A category that only the option `ordinal` lists is not unseen in a later file.
    for name, categories in (prepared.column_params["ordinal"] or {}).items():
        columns[name] = replace(columns[name], levels=sorted(categories))

    # Later files are expected to have dates and times outside the training range.
    time_axis = prepared.split_plan.time_axis
    if time_axis is not None and prepared.cycle_candidates:
        columns[time_axis.date_column] = replace(columns[time_axis.date_column], cyclic=True)
        time_of_day = time_axis.time_of_day_column
        if time_of_day is not None:
            columns[time_of_day] = replace(columns[time_of_day], levels=None, spellings={}, cyclic=True)
    return columns
