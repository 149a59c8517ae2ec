"""Encoders of quantities: the base class, and the encoder of numbers."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dtypes import DType
from numpy.typing import NDArray

from vizinho.i18n.language import gettext, gettext_noop
from vizinho.i18n.messages import Message
from vizinho.parsing.literals import MAX_EXACT_INTEGER, parse_number
from vizinho.preprocessing.columns import InputColumn, NumericColumn
from vizinho.preprocessing.encoders.base import ColumnEncoder
from vizinho.preprocessing.scalars import get_value_kind, to_number

#: What messages call the values of each kind of quantitative column.
_VALUE_DESCRIPTIONS = {
    "numeric": gettext_noop("numbers"),
    "date": gettext_noop("dates"),
    "duration": gettext_noop("durations"),
    "clock": gettext_noop("times of day"),
}


class QuantitativeEncoder(ColumnEncoder):
    """Base class for columns whose values are encoded as the quantity that they measure."""

    def _encode_observed_value(self, value: Any, unseen_categories: list[Any]) -> float:
        # A boolean counts as a number here. The test of exact types is also faster than `get_value_kind`.
        value_kind = "numeric" if type(value) in (float, int, bool, np.bool_) else get_value_kind(value)
        if value_kind != self.kind:
            raise self._make_value_error(value)
        return to_number(value)

    def _encode_masked_column(self, column: InputColumn, unseen_categories: list[Any]) -> NDArray:
        if not isinstance(column, NumericColumn):
            return super()._encode_masked_column(column, unseen_categories)
        if column.kind != self.kind and not np.isnan(column.values).all():
            raise ValueError(
                Message(
                    "Column {name!r} held {training_kind} in training, but now has {query_kind}.",
                    name=self.name,
                    training_kind=gettext(_VALUE_DESCRIPTIONS[self.kind]),
                    query_kind=gettext(_VALUE_DESCRIPTIONS[column.kind]),
                )
            )
        return column.values

    def _make_value_error(self, value: Any) -> ValueError:
        return ValueError(
            Message(
                "Column {name!r} holds {kind}, but has the value {value!r}.",
                name=self.name,
                kind=gettext(_VALUE_DESCRIPTIONS[self.kind]),
                value=value,
            )
        )


class NumericEncoder(QuantitativeEncoder):
    """Encodes numbers, booleans and numeric strings as floats."""

    kind = "numeric"

    @property
    def supports_row_encoding(self) -> bool:
        return True

    def encode_value(self, value: Any, unseen_categories: list[Any]) -> float:
        # Fast path: a single-row query spends most of its time in this method.
        if type(value) in (float, int) and not self.na_values:
            return float(value)
        return super().encode_value(value, unseen_categories)

    def decode_column(self, encoded: NDArray) -> NDArray:
        return encoded

    def decode_as(self, encoded: NDArray, dtype: DType, example: Any) -> list[Any] | NDArray:
        if isinstance(example, str):
            return encoded.astype(str).tolist()
        return encoded

    def get_dtype(self, encoded: NDArray) -> DType:
        observed = encoded[~np.isnan(encoded)]
        if (observed % 1).any() or (np.abs(observed) > MAX_EXACT_INTEGER).any():
            return nw.Float64()
        return nw.Int64()

    def _encode_observed_value(self, value: Any, unseen_categories: list[Any]) -> float:
        if not isinstance(value, str):
            return super()._encode_observed_value(value, unseen_categories)
        number = parse_number(value)
        if number is None:
            raise self._make_value_error(value)
        return np.nan if number in self.na_values else number

    def _decode_observed_value(self, encoded: float) -> float:
        return float(encoded)
