"""Merge the schemas of the partitions of a table, for `partial_fit` and for shards."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.formatting import format_list
from vizinho.i18n.messages import Message
from vizinho.preprocessing.columns import MISSING_CODE, CategoricalColumn
from vizinho.preprocessing.encoded_rows import concatenate_rows, find_observed_features
from vizinho.preprocessing.encoders.base import ColumnEncoder
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.schema_inference import ColumnRoles, fit_schema
from vizinho.preprocessing.tables import InputTable

#: An error message lists at most this many column names.
_MAX_LISTED_COLUMNS = 20


def find_observed_columns(schema: Schema, X_encoded: NDArray) -> NDArray[np.bool_]:
    """Return a mask of the `schema.columns` that have at least one value in `X_encoded`."""
    is_observed = np.ones(len(schema.columns), bool)
    is_observed[schema.source_indices] = find_observed_features(X_encoded)
    return is_observed


def merge_schemas(schemas: Sequence[Schema], observed_masks: Sequence[NDArray]) -> Schema:
    """Return the schema of the concatenated partitions, given `find_observed_columns` for each of them."""
    first_schema = schemas[0]
    for schema in schemas:
        if schema.input_names != first_schema.input_names:
            raise ValueError(
                Message(
                    "One partition has the columns {names}, and another {other_names}.",
                    names=format_list(first_schema.input_names, _MAX_LISTED_COLUMNS),
                    other_names=format_list(schema.input_names, _MAX_LISTED_COLUMNS),
                )
            )

    merged_encoders = []
    for index, default_encoder in enumerate(first_schema.columns):
        # The kind that was inferred from a partition without values is arbitrary.
        encoders = [
            schema.columns[index]
            for schema, is_observed in zip(schemas, observed_masks, strict=True)
            if is_observed[index]
        ]
        merged_encoders.append(_merge_encoders(encoders) if encoders else default_encoder)
    return first_schema.with_columns(merged_encoders)


def append_rows(
    schema: Schema,
    X_encoded: NDArray,
    table: InputTable,
    roles: ColumnRoles,
    thread_count: int,
    model_name: str,
) -> tuple[Schema, NDArray]:
    """Return the schema and the encoded rows that `fit_schema` would give for `X_encoded` followed by `table`."""
    is_observed = find_observed_columns(schema, X_encoded)
    if schema.is_numeric and is_observed.all():  # New rows cannot change such a schema.
        new_rows, _ = schema.encode(table, thread_count, model_name, quiet=True)
        return schema, concatenate_rows(X_encoded, new_rows)

    new_schema, new_rows = fit_schema(table, thread_count, roles)
    is_newly_observed = find_observed_columns(new_schema, new_rows)
    if set(new_schema.column_names) == set(schema.column_names):  # They may be in another order.
        order = [new_schema.column_names.index(name) for name in schema.column_names]
        is_newly_observed = is_newly_observed[order]
        new_schema = schema.with_columns(new_schema.columns)
    merged_schema = merge_schemas([schema, new_schema], [is_observed, is_newly_observed])
    old_rows = _recode_categories(X_encoded, schema, merged_schema)
    new_rows, _ = merged_schema.encode(table, thread_count)
    return merged_schema, concatenate_rows(old_rows, new_rows)


def _merge_encoders(encoders: list[ColumnEncoder]) -> ColumnEncoder:
    merged = encoders[0]
    for encoder in encoders[1:]:
        combined = merged.merge(encoder)
        if combined is None:
            raise ValueError(
                Message(
                    "Column {name!r} has different kinds of values, or different ordered categories, from one "
                    "partition to the next. Give it one dtype, or list it in {@categorical} or {@ordinal}.",
                    name=encoder.name,
                )
            )
        merged = combined
    return merged


def _recode_categories(X_encoded: NDArray, old_schema: Schema, new_schema: Schema) -> NDArray[np.float64]:
    """Return a copy of `X_encoded` with the category codes of `new_schema`."""
    recoded = X_encoded.astype(np.float64)
    for index, (old, new) in enumerate(zip(old_schema.features, new_schema.features, strict=True)):
        if old.categories != new.categories:
            old_codes = np.nan_to_num(recoded[:, index], nan=MISSING_CODE).astype(np.intp)
            new_codes = [new.encode_value(category, []) for category in old.categories]
            recoded[:, index] = CategoricalColumn(old_codes, list(old.categories)).expand(new_codes)
    return recoded
