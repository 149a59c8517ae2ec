"""What a `Predictor` records about its fit: parameters, split constraints and condensing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.prediction.weighting import Weighting, check_weighting
from vizinho.preprocessing.array_checks import Arrays, Record, State, check_saved, read_saved_indices
from vizinho.preprocessing.json_values import from_json, to_json
from vizinho.preprocessing.params import DistanceParams
from vizinho.search.input_checks import check_k

#: The array fields of `SplitConstraints`, which are also the names of their arrays in the model file.
_KEY_FIELDS = ("groups", "times", "duplicates")


class SearchGrid(NamedTuple):
    """The candidate values of a parameter search."""

    distances: list[DistanceParams]
    weightings: list[Weighting]
    #: None for the automatic range.
    k_values: list[int] | None

    def get_state(self) -> list[Any]:
        """Return the grid as JSON values, omitting weighting functions, which cannot be saved."""
        distances = [list(distance) for distance in self.distances]
        weighting_names = [weighting for weighting in self.weightings if not callable(weighting)]
        return to_json([distances, weighting_names, self.k_values])

    @classmethod
    def restore(cls, distances: list[Any], weightings: list[Any], k_values: list[Any] | None) -> Self:
        """Validate and load the three items that `get_state` returned."""
        check_saved(distances and weightings and k_values != [], "grid")
        if k_values is not None:
            k_values = sorted(check_k(k, None, "k") for k in k_values)
        return cls(
            distances=[DistanceParams._make(distance) for distance in distances],
            weightings=[check_weighting(weighting) for weighting in weightings],
            k_values=k_values,
        )


class FitParams(NamedTuple):
    """The parameters that are needed to repeat a fit on the training rows of a fold."""

    distance: DistanceParams
    #: None for "auto".
    k: int | None
    scoring: str | None = None
    #: The grid from which the distance, k and the weighting were selected, if they were.
    grid: SearchGrid | None = None
    #: Whether a classifier's `VotingParams.prior_share` is fitted.
    has_prior_vote: bool = False

    def get_state(self) -> dict[str, Any]:
        """Return the parameters as JSON values."""
        record = {name: to_json(value) for name, value in self.distance._asdict().items()}
        record["n_neighbors"] = "auto" if self.k is None else to_json(self.k)
        record["scoring"] = to_json(self.scoring)
        record["grid"] = None if self.grid is None else self.grid.get_state()
        if self.has_prior_vote:
            record["prior_vote"] = True
        return record

    @classmethod
    def restore(cls, record: Record) -> Self:
        """Load the result of `get_state`."""
        params = {name: from_json(value) for name, value in record.items()}
        n_neighbors = params["n_neighbors"]
        saved_grid = params.get("grid")
        return cls(
            distance=DistanceParams.from_params(params),
            k=None if n_neighbors == "auto" else n_neighbors,
            scoring=params.get("scoring"),
            grid=SearchGrid.restore(*saved_grid) if saved_grid else None,
            has_prior_vote=bool(params.get("prior_vote")),
        )


@dataclass(frozen=True, eq=False)
class SplitConstraints:
    """Integer keys, one for each row, that cross-validation must respect. Without any, the rows are independent."""

    #: Rows with the same key are held out together.
    groups: NDArray[np.int64] | None = None
    #: A row is predicted only from rows with lower keys.
    times: NDArray[np.int64] | None = None
    #: Whether each group is a set of duplicate rows.
    groups_are_duplicates: bool = False
    #: For duplicates that span groups: rows with the same key do not predict each other.
    duplicates: NDArray[np.int64] | None = None

    @property
    def keys(self) -> dict[str, NDArray[np.int64]]:
        """The key arrays that are set, by field name."""
        return {name: getattr(self, name) for name in _KEY_FIELDS if getattr(self, name) is not None}

    def take(self, rows: NDArray) -> Self:
        """Return the constraints of `rows`."""
        changes: dict[str, Any] = {name: keys[rows] for name, keys in self.keys.items()}
        return replace(self, **changes)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the rows of constraints that have the same fields set."""
        changes: dict[str, Any] = {
            name: np.concatenate([part.keys[name] for part in parts]) for name in parts[0].keys
        }
        return replace(parts[0], **changes)

    def get_state(self) -> State:
        """Return the keys' ranks. Only their order matters, and ranks do not reveal the user's identifiers."""
        arrays = {}
        for name, keys in self.keys.items():
            _, ranks = np.unique(keys, return_inverse=True)
            arrays[name] = ranks.astype(np.int64)
        return {"copies": self.groups_are_duplicates}, arrays

    @classmethod
    def restore(cls, record: Record, arrays: Arrays, row_count: int) -> Self:
        """Validate and load the result of `get_state`."""
        keys: dict[str, Any] = {
            name: read_saved_indices(arrays, name, row_count, row_count)
            for name in _KEY_FIELDS
            if name in arrays
        }
        return cls(groups_are_duplicates=bool(record["copies"]), **keys)


@dataclass(frozen=True, eq=False, repr=False)
class Condensation:
    """The rows that `condense` kept, and the effect on the error.

    Attributes
    ----------
    rows : ndarray of shape (rows_after,)
        The indices of the kept rows in the full table, in ascending order.
    rows_before : int
        The number of rows in the full table.
    error_before, error_after : float
        The misclassification rate, or the root mean squared error, of the full and the condensed model.
    held_out : int
        The number of rows on which the errors were measured. They played no part in the fit or the condensing.
    """

    rows: NDArray[np.intp]
    rows_before: int
    error_before: float
    error_after: float
    held_out: int

    @property
    def rows_after(self) -> int:
        """The number of kept rows."""
        return len(self.rows)

    def __repr__(self) -> str:
        return (
            f"<Condensation: {self.rows_before:,} rows to {self.rows_after:,}; "
            f"error on {self.held_out:,} held-out rows {self.error_before:.4g} to {self.error_after:.4g}>"
        )

    def get_state(self) -> State:
        """Return the model file's record and arrays."""
        record = {
            "rows_before": to_json(self.rows_before),
            "error_before": to_json(self.error_before),
            "error_after": to_json(self.error_after),
            "held_out": to_json(self.held_out),
        }
        return record, {"kept": self.rows.astype(np.int64)}

    @classmethod
    def restore(cls, record: Record, arrays: Arrays, row_count: int) -> Self:
        """Validate and load the result of `get_state`, for a model of `row_count` rows."""
        rows_before = int(from_json(record["rows_before"]))
        return cls(
            rows=read_saved_indices(arrays, "kept", row_count, rows_before),
            rows_before=rows_before,
            error_before=float(from_json(record["error_before"])),
            error_after=float(from_json(record["error_after"])),
            held_out=int(from_json(record["held_out"])),
        )
