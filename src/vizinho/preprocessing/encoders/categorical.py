"""Encoders of nominal, ordinal and boolean columns."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dtypes import DType
from numpy.typing import NDArray

from vizinho.i18n.formatting import format_count, format_label, shorten_names
from vizinho.i18n.messages import Message
from vizinho.preprocessing.array_checks import Record, check_saved
from vizinho.preprocessing.encoders.base import ColumnEncoder
from vizinho.preprocessing.json_values import from_json
from vizinho.preprocessing.scalars import FeatureKind, get_value_kind, sort_values

#: The code of a nominal category that does not occur in the training data.
UNSEEN_CATEGORY_CODE = -1.0

#: `describe_values` lists the categories of a column that has no more than this, and otherwise counts them.
_MAX_LISTED_CATEGORIES = 3
_MAX_CATEGORY_NAME_LENGTH = 40


@dataclass(frozen=True)
class CategoricalEncoder(ColumnEncoder):
    """Base class for columns whose values are encoded as their index in `categories`."""

    categories: tuple[Any, ...] = ()

    has_categories = True
    #: The encoded value of a category that is not in `categories`.
    UNSEEN_CODE: ClassVar[float]

    @property
    def supports_row_encoding(self) -> bool:
        return all(isinstance(category, str | bool) for category in self.categories)

    def encode_value(self, value: Any, unseen_categories: list[Any]) -> float:
        # Fast path: a single-row query spends most of its time in this method.
        if type(value) is str and value in self._codes and not self.na_values:
            return self._codes[value]
        return super().encode_value(value, unseen_categories)

    def get_dtype(self, encoded: NDArray) -> DType:
        return nw.String()

    @abstractmethod
    def describe_unseen_effect(self) -> str:
        """Return the clause of a warning that states how unseen categories are compared."""

    @classmethod
    def _restore_fields(cls, record: Record) -> dict[str, Any]:
        categories = tuple(from_json(record["levels"]))
        check_saved(len(set(categories)) == len(categories), "column")
        return {"categories": categories}

    @cached_property
    def _codes(self) -> dict[Any, float]:
        return {category: float(code) for code, category in enumerate(self.categories)}

    @cached_property
    def _codes_by_string(self) -> dict[str, float]:
        """A fallback for equal values of different types.

        DataFrame libraries use different date types, Dask converts booleans with missing values to strings, and a
        model fitted on a file has string categories.
        """
        return {
            _format_category(category): code
            for category, code in self._codes.items()
            if get_value_kind(category) in ("nominal", "date", "boolean")
        }

    def _encode_observed_value(self, value: Any, unseen_categories: list[Any]) -> float:
        code = self._codes.get(value)
        if code is None:
            code = self._codes_by_string.get(_format_category(value))
        if code is None:
            unseen_categories.append(value)
            return self.UNSEEN_CODE
        return code

    def _decode_observed_value(self, encoded: float) -> Any:
        if encoded == self.UNSEEN_CODE:
            return None
        return self.categories[int(encoded)]


class OrdinalEncoder(CategoricalEncoder):
    """Encodes ordered categories as their ranks, which are compared as numbers."""

    kind = "ordinal"
    UNSEEN_CODE = np.nan

    def describe_unseen_effect(self) -> str:
        return Message("count as missing")


class NominalEncoder(CategoricalEncoder):
    """Encodes unordered categories as codes, which are compared for equality."""

    kind: ClassVar[FeatureKind] = "nominal"
    is_nominal = True
    UNSEEN_CODE = UNSEEN_CATEGORY_CODE

    def get_typical_value(self, encoded: NDArray) -> float:
        observed = encoded[~np.isnan(encoded)]
        if len(observed) == 0:
            return np.nan
        return float(np.bincount(observed.astype(np.intp)).argmax())

    def describe_values(self, minimum: float, maximum: float, observed_count: float) -> str:
        if len(self.categories) <= _MAX_LISTED_CATEGORIES:
            return ", ".join(shorten_names(self.categories, _MAX_CATEGORY_NAME_LENGTH))
        return format_count(len(self.categories), "level", "levels")

    def describe_unseen_effect(self) -> str:
        return Message("differ from every known category")

    def merge(self, other: ColumnEncoder) -> ColumnEncoder | None:
        if self == other:
            return self
        if not other.is_nominal:
            return None
        categories = sort_values(list({*self.categories, *other.categories}))
        return NominalEncoder(self.name, tuple(categories), na_values=self.na_values)


@dataclass(frozen=True)
class BooleanEncoder(NominalEncoder):
    """Encodes False and True as the nominal codes 0 and 1."""

    categories: tuple[Any, ...] = (False, True)

    kind = "boolean"

    def get_dtype(self, encoded: NDArray) -> DType:
        return nw.Boolean()


def _format_category(value: Any) -> str:
    """Return the string form of `value`, which is the same for 3 and 3.0."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return format_label(value)
