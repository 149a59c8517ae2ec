"""Types of the estimators' parameters. Importing this module does not import scikit-learn.

The types of the distance parameters are in `vizinho.preprocessing.params`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from vizinho.parsing.column_names import ColumnKey
from vizinho.prediction.weighting import Weighting
from vizinho.preprocessing.cycles import CycleName

# A class label is any hashable value. Mapping keys are `Any` because `Mapping` is invariant in its key type:
# a `dict[str, float]` is not a `Mapping[str | int, float]`.

type Weights = Weighting | Literal["auto"] | None
type ColumnSelection = ColumnKey | Iterable[ColumnKey]
type OrdinalCategories = Mapping[Any, Sequence[Any]]
type MissingValueMarkers = Mapping[Any, Any]
type Cycles = Mapping[Any, Sequence[CycleName | float]]
type Costs = Mapping[Any, float | Mapping[Any, float]] | ArrayLike
type Threshold = float | Mapping[Any, float]
type PriorVote = bool | Literal["auto"]
type GraphMode = Literal["connectivity", "distance"]


def is_auto(value: object) -> bool:
    """Return whether a parameter is "auto". Unlike `==`, this returns a bool for arrays too."""
    return isinstance(value, str) and value == "auto"
