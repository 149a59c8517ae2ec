"""`Schema`: the column transformers of a training table, which encode any table with those columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.language import gettext, gettext_noop
from vizinho.i18n.messages import Message, emit_warning
from vizinho.preprocessing.array_checks import Record, check_saved
from vizinho.preprocessing.columns import mask_sentinels, to_categorical
from vizinho.preprocessing.cycles import CyclicEncoder, TimeOfDayEncoder
from vizinho.preprocessing.encoded_rows import take_features
from vizinho.preprocessing.encoders.base import (
    ColumnEncoder,
    ColumnTransformer,
    FeatureGroup,
    MultiColumnTransformer,
)
from vizinho.preprocessing.encoders.categorical import (
    BooleanEncoder,
    CategoricalEncoder,
    NominalEncoder,
    OrdinalEncoder,
)
from vizinho.preprocessing.encoders.numeric import NumericEncoder
from vizinho.preprocessing.encoders.temporal import DateEncoder, DurationEncoder
from vizinho.preprocessing.scalars import FeatureKind, sort_values
from vizinho.preprocessing.tables import InputTable
from vizinho.preprocessing.time_trend import SERIES_LAYOUT_KEY, SeriesLayout
from vizinho.search.input_checks import to_float_matrix

#: What messages call a model whose class name is not known.
DEFAULT_MODEL_NAME = gettext_noop("the model")

#: The transformer classes that a model file can contain.
_ENCODER_TYPES: dict[str, type[ColumnEncoder]] = {
    NumericEncoder.kind: NumericEncoder,
    DateEncoder.kind: DateEncoder,
    DurationEncoder.kind: DurationEncoder,
    TimeOfDayEncoder.kind: TimeOfDayEncoder,
    NominalEncoder.kind: NominalEncoder,
    BooleanEncoder.kind: BooleanEncoder,
    OrdinalEncoder.kind: OrdinalEncoder,
}
_MULTI_COLUMN_TYPES: tuple[type[MultiColumnTransformer], ...] = (CyclicEncoder,)

#: For tables with no more rows than this, encoding row by row is faster than extracting a DataFrame's columns.
_MAX_ROWS_FOR_ROW_ENCODING = 4


class UnseenLevelWarning(UserWarning):
    """Warning for a query with a category (level) that does not occur in the training data.

    In a nominal column, the category differs from every training category. In an ordinal column, it is treated as a
    missing value.
    """


def make_encoder(name: str, kind: FeatureKind, **fields: Any) -> ColumnEncoder:
    """Create the encoder for a column of the given `kind`. `fields` are passed to its constructor."""
    return _ENCODER_TYPES[kind](name, **fields)


@dataclass(frozen=True)
class Schema:
    """The mapping from a table's columns to the features of `X_encoded`."""

    #: In the order of their features. Single-column encoders come before multi-column transformers.
    transformers: tuple[ColumnTransformer, ...]
    #: The names of all columns of the training table, including the dropped ones.
    input_names: list[str]
    #: False if `input_names` were generated, because the training table had none.
    has_column_names: bool
    #: None unless the parameter `time` names a column.
    series: SeriesLayout | None = None

    @cached_property
    def columns(self) -> tuple[ColumnEncoder, ...]:
        """The encoder of each column that is read: every transformer's first column, then the second ones."""
        if self.is_numeric:  # Fast path for wide matrices.
            return cast("tuple[ColumnEncoder, ...]", self.transformers)
        interleaved = chain.from_iterable(zip_longest(*(item.columns for item in self.transformers)))
        encoders = {encoder.name: encoder for encoder in interleaved if encoder is not None}
        return tuple(encoders.values())

    @cached_property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def features(self) -> tuple[ColumnEncoder, ...]:
        if self.is_numeric:
            return self.columns
        return tuple(feature for transformer in self.transformers for feature in transformer.features)

    @cached_property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def feature_groups(self) -> list[FeatureGroup]:
        groups = []
        first_index = 0
        for transformer in self.transformers:
            groups += transformer.get_feature_groups(first_index)
            first_index += len(transformer.features)
        return groups

    @cached_property
    def source_indices(self) -> list[int]:
        """For each feature, the index in `columns` of the column that it is derived from."""
        if self.is_numeric:
            return list(range(len(self.columns)))
        column_indices = {name: index for index, name in enumerate(self.column_names)}
        return [
            column_indices[transformer.columns[0].name]
            for transformer in self.transformers
            for _ in transformer.features
        ]

    @cached_property
    def input_indices(self) -> list[int]:
        """For each feature, the index in `input_names` of the column that it is derived from."""
        return [self._column_input_indices[index] for index in self.source_indices]

    @cached_property
    def nominal_mask(self) -> NDArray[np.bool_]:
        return np.array([feature.is_nominal for feature in self.features], bool)

    @property
    def numeric_feature_count(self) -> int:
        """The number of features that are compared by their difference, which includes dates and ordinals."""
        return int(np.count_nonzero(~self.nominal_mask))

    @cached_property
    def category_offsets(self) -> NDArray[np.intp]:
        """Where each feature starts in the concatenation of all nominal categories, of shape (features + 1,).

        Each nominal feature has one more entry, after its categories, for a missing value.
        """
        sizes = [len(feature.categories) + 1 if feature.is_nominal else 0 for feature in self.features]
        return np.cumsum([0, *sizes])

    @cached_property
    def is_numeric(self) -> bool:
        """Whether each column is a number that becomes one feature."""
        return set(map(type, self.transformers)) == {NumericEncoder}

    @cached_property
    def time_feature_indices(self) -> list[int]:
        """The features that are derived from the columns in `time` and `cycles`."""
        indices = [] if self.series is None else [self.series.time_index]
        if self.is_numeric:
            return indices
        sources = [transformer for transformer in self.transformers for _ in transformer.features]
        return indices + [index for index, source in enumerate(sources) if isinstance(source, CyclicEncoder)]

    @property
    def has_trend(self) -> bool:
        """Whether the parameter `trend` requests a trend in time."""
        return self.series is not None and self.series.has_trend

    @property
    def has_derived_features(self) -> bool:
        """Whether the features differ from the columns that are read."""
        return self.features != self.columns

    def with_columns(self, encoders: Iterable[ColumnEncoder]) -> Self:
        """Return a schema that reads each column with the element of `encoders` that has its name."""
        encoders_by_name = {encoder.name: encoder for encoder in encoders}
        transformers = tuple(transformer.with_columns(encoders_by_name) for transformer in self.transformers)
        return replace(self, transformers=transformers)

    def sum_by_group(self, values: NDArray) -> NDArray:
        """Sum `values` of shape (..., features) within each of the `feature_groups`."""
        return np.add.reduceat(values, [group.feature_indices[0] for group in self.feature_groups], axis=-1)

    def encode(
        self,
        table: InputTable,
        thread_count: int,
        model_name: str = DEFAULT_MODEL_NAME,
        *,
        quiet: bool = False,
    ) -> tuple[NDArray, bool]:
        """Return `X_encoded` for `table`, and whether it has missing values. A dense result is a new array.

        Error messages mention `model_name`. `quiet` suppresses `UnseenLevelWarning`.
        """
        table = self.complete_records(table)
        table_indices = self.match_columns(table, model_name)
        if table.sparse is not None:
            return self._select_sparse_columns(table.sparse, table_indices, model_name), False

        encode_rows = table.shape[0] <= _MAX_ROWS_FOR_ROW_ENCODING and self._supports_row_encoding
        values = table.to_numpy() if encode_rows else table.array
        if values is not None:
            if table_indices is not None:
                values = values[:, table_indices]
            if self._is_identity and values.dtype.kind in "iuf":
                return self.validate_features(values, thread_count)

        unseen_categories: list[list[Any]] = [[] for _ in self.columns]
        if encode_rows and values is not None and values.dtype == object:
            features = self._encode_rows(values, unseen_categories)
        else:
            features = self._encode_columns(table, table_indices, unseen_categories)
        if any(unseen_categories) and not quiet:
            self._warn_about_unseen_categories(unseen_categories)
        return self.validate_features(features, thread_count)

    def encode_with_unseen(self, table: InputTable) -> tuple[NDArray[np.float64], NDArray[np.object_]]:
        """Encode a table that `encode` has accepted, and keep the unseen categories for display.

        Return `X_encoded`, and for each row either None or a dict from column index to unseen category.
        """
        table = self.complete_records(table)
        table_indices = self.match_columns(table, DEFAULT_MODEL_NAME) or range(len(self.columns))
        unseen_by_row = np.full(table.shape[0], None)
        encoded_columns = []
        for column_index, encoder in enumerate(self.columns):
            column = mask_sentinels(table.get_column(table_indices[column_index]), encoder.na_values)
            unseen_categories: list[Any] = []
            encoded = encoder.encode_column(column, unseen_categories)
            encoded_columns.append(encoded)
            if not unseen_categories:
                continue
            categorical = to_categorical(column)
            is_training_category = encoded >= 0
            for row in np.flatnonzero(~is_training_category & ~categorical.missing_mask):
                if unseen_by_row[row] is None:
                    unseen_by_row[row] = {}
                unseen_by_row[row][column_index] = categorical.categories[categorical.codes[row]]
        return np.ascontiguousarray(self.stack_features(encoded_columns)), unseen_by_row

    def stack_features(self, encoded_columns: Sequence[NDArray]) -> NDArray[np.float64]:
        """Compute the Fortran-ordered feature matrix from the result of `encode_column` for each of `columns`."""
        columns_by_name = dict(zip(self.column_names, encoded_columns, strict=True))
        matrix = np.empty((len(encoded_columns[0]), len(self.features)), order="F")
        features = chain.from_iterable(item.transform(columns_by_name) for item in self.transformers)
        for feature_index, feature in enumerate(features):
            matrix[:, feature_index] = feature
        return matrix

    def validate_features(self, matrix: NDArray, thread_count: int) -> tuple[NDArray, bool]:
        """Check the range of a feature matrix. Return a C-ordered float copy, and whether it has missing values."""
        return to_float_matrix(matrix, "X", thread_count, copy=True, column_names=self.feature_names)

    def complete_records(self, table: InputTable) -> InputTable:
        """If `table` is a list of dicts, fill in None for each of `columns` that a dict lacks.

        A dict that lacks a column and has a key that training did not have is an error: the key may be misspelled.
        """
        if table.records is None or not self.has_column_names:
            return table
        column_names = set(self.column_names)
        if all(column_names <= record.keys() for record in table.records):
            return table

        input_names = set(self.input_names)
        records = []
        for record in table.records:
            values = {str(key): value for key, value in record.items()}
            absent_names = [name for name in self.column_names if name not in values]
            unknown_keys = [key for key in values if key not in input_names]
            if absent_names and unknown_keys:
                raise ValueError(
                    Message(
                        "A dict in X lacks the columns {absent_names:list}, and has the unknown keys "
                        "{unknown_keys:list}. Correct the keys, or give None for each missing value.",
                        absent_names=absent_names,
                        unknown_keys=unknown_keys,
                    )
                )
            records.append(values | dict.fromkeys(absent_names))
        return InputTable(records)

    def match_columns(self, table: InputTable, model_name: str) -> list[int] | None:
        """Return the index in `table` of each of `columns`, or None if it has exactly these, in this order."""
        if table.names is not None and table.names == self.column_names:
            return None
        if self.has_column_names != (table.names is not None):
            table_indices = self._match_integer_labels(table)
            if table_indices is not None:
                return table_indices
        if self.has_column_names and table.names is not None:
            return self._match_names(table.names, model_name)
        if table.shape[1] == len(self.columns):
            return self._column_indices_after_drop
        if table.shape[1] != len(self.input_names):
            # scikit-learn's estimator checks require this wording.
            raise ValueError(
                Message(
                    "X has {feature_count} features, but {model_name} is expecting {expected_count} features as "
                    "input.",
                    feature_count=table.shape[1],
                    model_name=gettext(model_name),
                    expected_count=len(self.input_names),
                )
            )
        return self._column_input_indices

    def get_state(self) -> dict[str, Any]:
        """Return the schema's entries in the model file's record."""
        record = {"named": self.has_column_names, "columns": [column.get_state() for column in self.columns]}
        if self.input_names != self.column_names:
            record["inputs"] = self.input_names
        for transformer_type in _MULTI_COLUMN_TYPES:
            entries = [item.get_state() for item in self.transformers if isinstance(item, transformer_type)]
            if entries:
                record[transformer_type.RECORD_KEY] = entries
        if self.series is not None:
            record[SERIES_LAYOUT_KEY] = self.series.get_state()
        return record

    @classmethod
    def restore(cls, record: Record) -> Self:
        """Rebuild the schema from a model file's record."""
        columns = [_restore_encoder(column_record) for column_record in record["columns"]]
        column_names = [column.name for column in columns]
        input_names = list(record.get("inputs", column_names))
        check_saved(all(isinstance(name, str) for name in input_names), "column names")
        check_saved(set(column_names) <= set(input_names), "column names")
        for names in (column_names, input_names):
            check_saved(len(set(names)) == len(names), "column names")

        encoders = dict(zip(column_names, columns, strict=True))
        multi_column = [
            transformer_type.restore(entry, encoders)
            for transformer_type in _MULTI_COLUMN_TYPES
            for entry in record.get(transformer_type.RECORD_KEY, [])
        ]
        combined_names = {column.name for transformer in multi_column for column in transformer.columns}
        single_column = columns[: len(columns) - len(combined_names)]
        check_saved(combined_names == set(column_names[len(single_column) :]), "column order")
        schema = cls((*single_column, *multi_column), input_names, bool(record["named"]))
        if SERIES_LAYOUT_KEY not in record:
            return schema
        return replace(schema, series=SeriesLayout.restore(record[SERIES_LAYOUT_KEY], len(schema.features)))

    @cached_property
    def _column_input_indices(self) -> list[int]:
        """For each of `columns`, its index in `input_names`."""
        input_indices = {name: index for index, name in enumerate(self.input_names)}
        return [input_indices[name] for name in self.column_names]

    @cached_property
    def _column_indices_after_drop(self) -> list[int] | None:
        """For each of `columns`, its index in the training table without the dropped columns.

        None if `columns` already has the order of that table.
        """
        indices = self._column_input_indices
        if indices == sorted(indices):
            return None
        ranks = np.argsort(np.argsort(indices))
        return ranks.tolist()

    @cached_property
    def _supports_row_encoding(self) -> bool:
        return self.is_numeric or all(transformer.supports_row_encoding for transformer in self.transformers)

    @cached_property
    def _is_identity(self) -> bool:
        """Whether encoding leaves a numeric matrix unchanged."""
        return self.is_numeric and not any(column.na_values for column in self.columns)

    def _select_sparse_columns(self, matrix: Any, table_indices: list[int] | None, model_name: str) -> Any:
        if not self._is_identity:
            raise TypeError(
                Message(
                    "X is a sparse matrix, but {model_name} was fitted on columns that are not plain numbers.",
                    model_name=gettext(model_name),
                )
            )
        return matrix if table_indices is None else take_features(matrix, table_indices)

    def _encode_rows(self, values: NDArray, unseen_categories: list[list[Any]]) -> NDArray[np.float64]:
        """Encode an object array value by value. `unseen_categories` has one list for each column."""
        rows = [
            [
                encoder.encode_value(value, column_unseen)
                for encoder, value, column_unseen in zip(self.columns, row, unseen_categories, strict=True)
            ]
            for row in values.tolist()
        ]
        return np.array(rows).reshape(values.shape)

    def _encode_columns(
        self, table: InputTable, table_indices: Sequence[int] | None, unseen_categories: list[list[Any]]
    ) -> NDArray[np.float64]:
        """Encode a table column by column. `unseen_categories` has one list for each column."""
        if table_indices is None:
            table_indices = range(len(self.columns))
        encoded_columns = [
            encoder.encode_column(table.get_column(index), column_unseen)
            for encoder, index, column_unseen in zip(
                self.columns, table_indices, unseen_categories, strict=True
            )
        ]
        return self.stack_features(encoded_columns)

    def _match_integer_labels(self, table: InputTable) -> list[int] | None:
        """Match columns by the labels 0, 1, ... if both tables have those, and otherwise return None.

        pandas gives these labels to unnamed columns, and keeps them when the columns are reordered.
        """
        labels = table.column_labels
        if labels is None:
            return None
        default_labels = [str(index) for index in range(len(self.input_names))]
        training_labels = self.input_names if self.has_column_names else default_labels
        if not sorted(labels) == sorted(default_labels) == sorted(training_labels):
            return None
        return [labels.index(training_labels[index]) for index in self._column_input_indices]

    def _match_names(self, table_names: list[str], model_name: str) -> list[int]:
        table_indices = {name: index for index, name in enumerate(table_names)}
        missing_names = [name for name in self.column_names if name not in table_indices]
        if missing_names:
            raise ValueError(
                Message(
                    "X lacks columns that {model_name} was fitted on: {missing_names:list}.",
                    model_name=gettext(model_name),
                    missing_names=missing_names,
                )
            )
        return [table_indices[name] for name in self.column_names]

    def _warn_about_unseen_categories(self, unseen_categories: list[list[Any]]) -> None:
        for encoder, categories in zip(self.columns, unseen_categories, strict=True):
            if not categories:
                continue
            assert isinstance(encoder, CategoricalEncoder)
            message = Message(
                "Column {name!r} has categories that training never saw, which {effect}: {categories:list}.",
                name=encoder.name,
                effect=encoder.describe_unseen_effect(),
                categories=sort_values(list(set(categories))),
            )
            emit_warning(message, UnseenLevelWarning)


def _restore_encoder(record: Record) -> ColumnEncoder:
    check_saved(record["kind"] in _ENCODER_TYPES, "column")
    return _ENCODER_TYPES[record["kind"]].restore(record)
