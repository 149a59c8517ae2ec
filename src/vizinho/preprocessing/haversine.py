"""The transformer of `metric="haversine"`."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.preprocessing.array_checks import State
from vizinho.preprocessing.contributions import compute_power_fractions
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.distance import HAVERSINE, Metric, make_metric, to_unit_sphere
from vizinho.search.searcher import Queries

#: The model file's key for `HaversineTransformer.is_longitude_first`.
LONGITUDE_FIRST_KEY = "longitude_first"

#: A word of a name in snake case, camel case or capitals.
_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
#: These match one word in lower case. The stems cover English, Portuguese and Spanish.
_LATITUDE_PATTERN = re.compile(r"lats?|.*latitud.*")
_LONGITUDE_PATTERN = re.compile(r"(lon|lng|long)s?|.*longitud.*")


@dataclass(frozen=True, eq=False)
class HaversineTransformer(FeatureTransformer):
    """Maps a latitude and a longitude, in radians, to a three-dimensional point on the unit sphere."""

    #: Whether the features are (longitude, latitude), and not (latitude, longitude).
    is_longitude_first: bool = False

    @cached_property
    def metric(self) -> Metric:
        return make_metric(HAVERSINE, 2, np.ones(3))

    def compute_contributions(self, X_queries: NDArray, X_rows: NDArray) -> NDArray[np.float64]:
        """Return the fractions of the latitude term and the longitude term of the haversine formula."""
        terms = np.sin((X_queries - X_rows) / 2) ** 2
        latitude_index = 1 if self.is_longitude_first else 0
        longitude_index = 1 - latitude_index
        terms[:, longitude_index] *= np.cos(X_queries[:, latitude_index]) * np.cos(X_rows[:, latitude_index])
        return compute_power_fractions(terms, 1)

    def get_state(self) -> State:
        record, arrays = super().get_state()
        if self.is_longitude_first:
            record[LONGITUDE_FIRST_KEY] = True
        return record, arrays

    def _compute_points(self, X_encoded: NDArray, missing_mask: NDArray | None, thread_count: int) -> Queries:
        # The base class rejects missing values.
        angles = super()._compute_points(X_encoded, missing_mask, thread_count).points
        if self.is_longitude_first:
            angles = angles[:, ::-1]
        return Queries(to_unit_sphere(angles))


def detect_longitude_first(schema: Schema) -> bool:
    """Return whether the names of the two features indicate that the longitude comes first.

    One name suffices. Raise ValueError if both name the same coordinate.
    """
    names = schema.feature_names
    if len(names) != 2:  # `to_unit_sphere` raises the error for this.
        return False
    first_words = _extract_words(names[0])
    second_words = _extract_words(names[1])
    # A word in both names, such as "long" in "long_trip_lat" and "long_trip_lng", is used only if the other words
    # identify no coordinate.
    first_coordinate = _identify_coordinate(first_words - second_words) or _identify_coordinate(first_words)
    second_coordinate = _identify_coordinate(second_words - first_words) or _identify_coordinate(second_words)
    if first_coordinate is not None and first_coordinate == second_coordinate:
        raise ValueError(
            Message(
                "The haversine distance requires a latitude and a longitude, but {names:list} name the same one.",
                names=names,
            )
        )
    return first_coordinate == "longitude" or second_coordinate == "latitude"


def _extract_words(name: str) -> set[str]:
    """Return the words of a column name, in lower case."""
    return {word.lower() for word in _WORD_PATTERN.findall(name)}


def _identify_coordinate(words: set[str]) -> str | None:
    """Return "latitude" or "longitude" if `words` name exactly one of them, and otherwise None."""
    is_latitude = any(_LATITUDE_PATTERN.fullmatch(word) for word in words)
    is_longitude = any(_LONGITUDE_PATTERN.fullmatch(word) for word in words)
    if is_latitude == is_longitude:
        return None
    return "latitude" if is_latitude else "longitude"
