"""The interfaces of column transformers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from narwhals.stable.v2.dtypes import DType
from numpy.typing import NDArray

from vizinho.i18n.formatting import format_value
from vizinho.i18n.messages import Message
from vizinho.preprocessing.array_checks import Record
from vizinho.preprocessing.columns import InputColumn, mask_sentinels, to_categorical
from vizinho.preprocessing.json_values import from_json, to_json
from vizinho.preprocessing.scalars import FeatureKind, is_missing


class FeatureGroup(NamedTuple):
    """Consecutive features that are displayed as one value, and have one contribution in an explanation."""

    name: str
    feature_indices: list[int]
    #: Takes one encoded value for each feature, and returns the value to display.
    decode_value: Callable[..., Any]


class ColumnTransformer(ABC):
    """A fitted mapping from one or more input columns to one or more features."""

    @property
    @abstractmethod
    def columns(self) -> tuple["ColumnEncoder", ...]:
        """The encoders of the input columns. The first column's weight applies to all the features."""

    @property
    @abstractmethod
    def features(self) -> tuple["ColumnEncoder", ...]:
        """One encoder for each output feature, which names it and decodes its values."""

    @abstractmethod
    def get_feature_groups(self, first_index: int) -> list[FeatureGroup]:
        """Partition the features into displayed values, numbering the features from `first_index`."""

    @abstractmethod
    def transform(self, encoded_columns: Mapping[str, NDArray]) -> list[NDArray]:
        """Compute each feature from the results of `ColumnEncoder.encode_column`, keyed by column name."""

    @abstractmethod
    def with_columns(self, encoders: Mapping[str, "ColumnEncoder"]) -> "ColumnTransformer":
        """Return a transformer that reads its columns with `encoders`, keyed by column name."""

    @property
    def supports_row_encoding(self) -> bool:
        """Whether `encode_value` on the values of a DataFrame row gives the same features as `transform`.

        That holds for numbers, strings and booleans, which every DataFrame library returns unchanged.
        """
        return False


class MultiColumnTransformer(ColumnTransformer):
    """A transformer that combines the results of column encoders, and is saved separately from them."""

    #: The key of the model file's record that lists the transformers of this class.
    RECORD_KEY: ClassVar[str]

    @abstractmethod
    def get_state(self) -> list[Any]:
        """Return the JSON entry for the model file. It refers to columns by name."""

    @classmethod
    @abstractmethod
    def restore(cls, entry: Sequence[Any], encoders: Mapping[str, "ColumnEncoder"]) -> Self:
        """Rebuild the transformer from the result of `get_state` and the restored `encoders`, keyed by column name."""


@dataclass(frozen=True)
class ColumnEncoder(ColumnTransformer):
    """A transformer from one column to one float feature, in which NaN is a missing value."""

    name: str
    #: The distinct values of a categorical column. A category's code is its index.
    categories: tuple[Any, ...] = field(default=(), init=False)
    #: Sentinel values that are encoded as missing.
    na_values: tuple[Any, ...] = field(default=(), kw_only=True)
    #: Whether the training dates had a time zone. None if unknown, or if the column has no dates.
    has_time_zone: bool | None = field(default=None, init=False)

    #: The name of the class in a model file.
    kind: ClassVar[FeatureKind]
    has_categories: ClassVar[bool] = False
    #: Whether two values are compared only for equality, and not by their difference.
    is_nominal: ClassVar[bool] = False

    @property
    def columns(self) -> tuple["ColumnEncoder", ...]:
        return (self,)

    @property
    def features(self) -> tuple["ColumnEncoder", ...]:
        return (self,)

    def get_feature_groups(self, first_index: int) -> list[FeatureGroup]:
        return [FeatureGroup(self.name, [first_index], self.decode_value)]

    def transform(self, encoded_columns: Mapping[str, NDArray]) -> list[NDArray]:
        return [encoded_columns[self.name]]

    def with_columns(self, encoders: Mapping[str, "ColumnEncoder"]) -> "ColumnEncoder":
        return encoders[self.name]

    def encode_value(self, value: Any, unseen_categories: list[Any]) -> float:
        """Encode one value, and append it to `unseen_categories` if it is an unknown category."""
        if is_missing(value) or value in self.na_values:
            return np.nan
        return self._encode_observed_value(value, unseen_categories)

    def encode_column(self, column: InputColumn, unseen_categories: list[Any] | None = None) -> NDArray:
        """Encode all rows of `column`, and append each unknown category to `unseen_categories`.

        The result may be a view of the input.
        """
        if unseen_categories is None:
            unseen_categories = []
        return self._encode_masked_column(mask_sentinels(column, self.na_values), unseen_categories)

    def decode_value(self, encoded: float) -> Any:
        """Return the original value of `encoded`, or None for a missing value or an unseen category."""
        if np.isnan(encoded):
            return None
        return self._decode_observed_value(encoded)

    def decode_column(self, encoded: NDArray) -> NDArray:
        """Apply `decode_value` to a vector. The result has object dtype unless the column is numeric."""
        unique_values, inverse = np.unique(encoded, return_inverse=True)
        decoded = np.fromiter(map(self.decode_value, unique_values), object, len(unique_values))
        return decoded[inverse]

    def decode_as(self, encoded: NDArray, dtype: DType, example: Any) -> list[Any] | NDArray:
        """Decode a vector without NaN into values that a column of type `dtype` can store.

        For a column of Python objects, `example` is one of its values, and otherwise None.
        """
        return [self.decode_value(value) for value in encoded]

    @abstractmethod
    def get_dtype(self, encoded: NDArray) -> DType:
        """Return the simplest DataFrame dtype that represents the decoded values of `encoded` exactly."""

    def get_typical_value(self, encoded: NDArray) -> float:
        """Return the lower median of a vector (the mode, if nominal), or NaN if all its values are missing."""
        observed = encoded[~np.isnan(encoded)]
        if len(observed) == 0:
            return np.nan
        return float(np.quantile(observed, 0.5, method="lower"))

    def describe_values(self, minimum: float, maximum: float, observed_count: float) -> str:
        """Summarize the training values for display, given the statistics of the encoded feature."""
        if observed_count == 0:
            return ""
        return Message(
            "{minimum} to {maximum}",
            minimum=format_value(self.decode_value(minimum)),
            maximum=format_value(self.decode_value(maximum)),
        )

    def merge(self, other: "ColumnEncoder") -> "ColumnEncoder | None":
        """Return an encoder for the values of both encoders, or None if they are incompatible."""
        return self if self == other else None

    def get_state(self) -> dict[str, Any]:
        """Return the JSON record for the model file."""
        record = {"name": self.name, "kind": self.kind, "levels": to_json(list(self.categories))}
        if self.has_time_zone is not None:
            record["zoned"] = self.has_time_zone
        if self.na_values:
            record["codes"] = to_json(list(self.na_values))
        return record

    @classmethod
    def restore(cls, record: Record) -> Self:
        """Rebuild the encoder from the result of `get_state`."""
        na_values = tuple(from_json(record.get("codes", [])))
        return cls(record["name"], na_values=na_values, **cls._restore_fields(record))

    @classmethod
    def _restore_fields(cls, record: Record) -> dict[str, Any]:
        """Return the constructor arguments that the subclass adds."""
        return {}

    @abstractmethod
    def _encode_observed_value(self, value: Any, unseen_categories: list[Any]) -> float:
        """Encode a value that is neither missing nor a sentinel."""

    @abstractmethod
    def _decode_observed_value(self, encoded: float) -> Any:
        """Decode a value that is not NaN."""

    def _encode_masked_column(self, column: InputColumn, unseen_categories: list[Any]) -> NDArray:
        """Encode a column without sentinels, by encoding each distinct value once."""
        categorical = to_categorical(column)
        # Shifting the codes by 1 counts the missing values separately. Unused categories must not raise or warn.
        row_counts = np.bincount(categorical.codes + 1, minlength=len(categorical.categories) + 1)[1:]
        encoded_categories = [
            self.encode_value(category, unseen_categories) if row_count else np.nan
            for category, row_count in zip(categorical.categories, row_counts, strict=True)
        ]
        return categorical.expand(encoded_categories)
