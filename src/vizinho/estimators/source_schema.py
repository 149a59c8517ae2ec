"""The metadata of a model's training table, which is used to parse later files in the same way."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.files.column import Column, ColumnKind
from vizinho.files.na_values import normalize_na_value
from vizinho.i18n.formatting import format_label
from vizinho.preprocessing.array_checks import Arrays, Record, State, check_saved
from vizinho.preprocessing.encoders.base import ColumnEncoder
from vizinho.preprocessing.scalars import FeatureKind
from vizinho.preprocessing.transformer import FeatureTransformer

#: The type of a file's column for each kind of feature. Other kinds are text.
_COLUMN_KINDS: dict[FeatureKind, ColumnKind] = {
    "numeric": ColumnKind.NUMBER,
    "duration": ColumnKind.NUMBER,
    "date": ColumnKind.DATETIME,
    "boolean": ColumnKind.BOOLEAN,
}


@dataclass(frozen=True, eq=False)
class RowIds:
    """The id column of a training file. It is seldom shown, so it is decoded only on first use."""

    name: str
    #: The bytes of a JSON list, as the model file stores them.
    encoded: NDArray[np.uint8]

    @classmethod
    def from_values(cls, name: str, values: list[str | None]) -> Self:
        text = json.dumps(values, separators=(",", ":"))
        return cls(name, np.frombuffer(text.encode(), np.uint8))

    @cached_property
    def values(self) -> NDArray[np.object_]:
        return np.array(json.loads(self.encoded.tobytes()), object)

    def take(self, indices: NDArray) -> Self:
        return self.from_values(self.name, self.values[indices].tolist())


@dataclass(frozen=True)
class SourceSchema:
    """How a model's training table was read. Estimators expose it as `origin_`."""

    #: The metadata of each column that the model reads, in the model's order.
    features: list[Column]
    #: None if the target was an array without a name.
    target: Column | None = None
    #: Each training row's number in its file.
    row_numbers: NDArray[np.int64] | None = None
    ids: RowIds | None = None

    @classmethod
    def from_transformer(cls, transformer: FeatureTransformer) -> Self:
        """Derive the source schema of a model that was not fitted on a file."""
        schema = transformer.schema
        minimums = dict(zip(schema.feature_names, transformer.statistics.minimums.tolist(), strict=True))
        maximums = dict(zip(schema.feature_names, transformer.statistics.maximums.tolist(), strict=True))
        positions = {name: position for position, name in enumerate(schema.input_names)}
        # A file without a header is expected to have the input columns in order, and then optionally the target.
        target_position = len(positions)
        column_count = len(positions) + 1

        features = []
        for encoder in schema.columns:
            column = _make_file_column(encoder, minimums.get(encoder.name), maximums.get(encoder.name))
            features.append(replace(column, place=[positions[encoder.name], column_count, target_position]))
        return cls(features).select_features(transformer)

    def select_features(self, transformer: FeatureTransformer) -> Self:
        """Return a copy with only the columns that `transformer` reads, in its order.

        Time columns get `cyclic=True`, which exempts them from the reader's range checks.
        """
        schema = transformer.schema
        columns = {column.name: column for column in self.features}
        for index in transformer.unbounded_indices:
            name = schema.column_names[schema.source_indices[index]]
            columns[name] = replace(columns[name], cyclic=True)
        return replace(self, features=[columns[name] for name in schema.column_names])

    def take(self, indices: NDArray) -> Self:
        """Return the source schema of a model that keeps only the training rows at `indices`."""
        if self.row_numbers is None:
            return self
        ids = None if self.ids is None else self.ids.take(indices)
        return replace(self, row_numbers=self.row_numbers[indices], ids=ids)

    def get_state(self) -> State:
        """Return the JSON record and the arrays for the model file."""
        record: dict[str, Any] = {
            "predictors": [column.to_json() for column in self.features],
            "target": None if self.target is None else self.target.to_json(),
        }
        arrays: dict[str, NDArray] = {}
        if self.row_numbers is not None:
            arrays["rows"] = self.row_numbers
        if self.ids is not None:
            record["ids"] = self.ids.name
            arrays["ids"] = self.ids.encoded
        return record, arrays

    @classmethod
    def restore(cls, record: Record, arrays: Arrays, transformer: FeatureTransformer) -> Self:
        """Rebuild the result of `save`, and check that it agrees with the rest of the model."""
        features = [Column.from_json(entry) for entry in record["predictors"]]
        target = None if record["target"] is None else Column.from_json(record["target"])
        row_numbers = arrays.get("rows")
        if row_numbers is not None:
            row_count = arrays["cells"].shape[0]
            check_saved(row_numbers.shape == (row_count,) and row_numbers.dtype == np.int64, "rows")
        check_saved([column.name for column in features] == transformer.schema.column_names, "origin")
        ids = RowIds(str(record["ids"]), arrays["ids"]) if "ids" in record else None
        return cls(features, target, row_numbers, ids)


def _make_file_column(encoder: ColumnEncoder, minimum: float | None, maximum: float | None) -> Column:
    """Return the `Column` that makes a file's reader produce the values that `encoder` expects."""
    kind = _COLUMN_KINDS.get(encoder.kind, ColumnKind.TEXT)
    column = Column(encoder.name, kind, codes=[normalize_na_value(value) for value in encoder.na_values])
    if kind != ColumnKind.TEXT:
        return replace(column, low=minimum, high=maximum)
    if encoder.has_categories:
        return replace(column, levels=sorted(map(format_label, encoder.categories)))
    return column
