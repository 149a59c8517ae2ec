"""The candidates that `auto_fit` searches, derived from the table and from the user's options."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

from vizinho.estimators.supervised import KNNEstimator
from vizinho.estimators.tuning import TuningResult
from vizinho.prediction.weighting import Weighting
from vizinho.preprocessing.params import DistanceParams
from vizinho.preprocessing.schema import Schema
from vizinho.search.input_checks import check_k
from vizinho.workflow.time_candidates import CycleCandidate, list_time_columns

#: The weightings that are searched for every metric except the learned embedding.
DEFAULT_WEIGHTINGS: tuple[Weighting, ...] = ("uniform", "distance", "triangular")

#: With fewer rows, an embedding that the user did not request could not be shown to be better.
_MIN_ROWS_FOR_DEFAULT_EMBEDDING = 50
#: Mahalanobis is searched up to this many numeric features, if there are `_MIN_ROWS_PER_FEATURE` rows for each.
_MAX_MAHALANOBIS_FEATURES = 64
_MIN_ROWS_PER_FEATURE = 10


class DistanceFamily(StrEnum):
    """A kind of distance. The values are the keys of `FitResult.candidates`."""

    #: A metric with no learned parameters.
    PLAIN = "plain"
    LEARNED_WEIGHTS = "learned weights"
    EMBEDDING = "embedding"


class SelectedModel(NamedTuple):
    """A fitted model, with the search that selected it."""

    model: KNNEstimator
    #: The search that selected k. None if there was only one setting.
    tuning: TuningResult | None = None
    #: The mean squared error of each `DistanceFamily` that was compared, by its value. None without a comparison.
    family_losses: dict[str, float] | None = None
    #: The parameters of every setting that was searched.
    searched_params: Sequence[Mapping[str, object]] = ()


@dataclass(frozen=True)
class SearchSpace:
    """The parameter values to search."""

    #: The metrics that `tune` searches. It is empty if the embedding is the only candidate.
    metrics: Sequence[str]
    #: The values that the user listed for `n_neighbors`, `weights` and `p`. The values of k are sorted.
    user_grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    #: The weightings that `tune` searches if the user listed none.
    default_weightings: Sequence[Weighting] = DEFAULT_WEIGHTINGS
    #: The values of the `cycles` parameter. The first is the raw time, without cyclic features.
    cycle_candidates: Sequence[CycleCandidate] = ()
    #: Whether to search for cycles and a trend. If False, the raw time is used.
    search_time_params: bool = True
    #: The parameters that turn the estimator into the embedding candidate, or None if there is no such candidate.
    embedding_params: Mapping[str, Any] | None = None
    #: With fewer training rows, the embedding is not compared with `metrics`.
    min_embedding_rows: int = 3

    @property
    def grid(self) -> dict[str, Sequence[Any]]:
        """The keyword arguments for `tune`."""
        return {"metric": self.metrics, "weights": self.default_weightings, **self.user_grid}

    @property
    def min_k(self) -> int:
        return min(self.user_grid.get("n_neighbors", [1]))


class TableProfile(NamedTuple):
    """The properties of a table that decide which metrics are searched by default."""

    schema: Schema
    row_count: int
    has_missing_values: bool


def get_distance_family(distance: DistanceParams) -> DistanceFamily:
    if distance.uses_embedding:
        return DistanceFamily.EMBEDDING
    if distance.learns_weights:
        return DistanceFamily.LEARNED_WEIGHTS
    return DistanceFamily.PLAIN


def is_textbook_grid(grid: Mapping[str, Sequence[Any]]) -> bool:
    """Return whether the user's `grid` has a single k, which requests k-NN as textbooks define it.

    That model defaults to the Euclidean distance and uniform weights, and has no prior vote, cycles or trend.
    """
    return len(grid.get("n_neighbors", ())) == 1


def make_search_space(
    estimator: KNNEstimator,
    grid: Mapping[str, Sequence[Any]],
    cycle_candidates: Sequence[CycleCandidate],
    profile_table: Callable[[], TableProfile],
) -> SearchSpace:
    """Complete the user's `grid` with defaults. `profile_table` is called only if the default metrics are needed."""
    user_grid = {name: values for name, values in grid.items() if name != "metric"}
    if "n_neighbors" in grid:
        user_grid["n_neighbors"] = sorted(check_k(k, None, "n_neighbors") for k in grid["n_neighbors"])
    is_textbook = is_textbook_grid(grid)
    weightings = DEFAULT_WEIGHTINGS[:1] if is_textbook else DEFAULT_WEIGHTINGS
    make_space = partial(
        SearchSpace,
        user_grid=user_grid,
        default_weightings=weightings,
        cycle_candidates=cycle_candidates,
        search_time_params=not is_textbook,
    )

    distance = DistanceParams.from_params(estimator.get_params())
    embedding_params: dict[str, Any] = {"metric": "learned", "p": None}
    if "metric" in grid:
        metrics = [metric for metric in grid["metric"] if metric != "learned"]
        if "learned" not in grid["metric"]:
            return make_space(metrics)
        if metrics:
            # The embedding supports neither of these, so they are meant for the other metrics.
            embedding_params |= {"feature_weights": None, "n_components": None}
        return make_space(metrics, embedding_params=embedding_params)
    if "p" in grid:
        return make_space(["minkowski"])
    if distance.learns_weights:
        # Learning weights is slow, and the result differs little between metrics.
        return make_space(["manhattan"])
    if is_textbook:
        return make_space(["euclidean"])

    table = profile_table()
    metrics = _list_default_metrics(table, distance, estimator.device)
    # If time is the only feature, an embedding would memorize past targets, which does not help a forecast.
    has_only_time = set(table.schema.column_names) <= set(list_time_columns(cycle_candidates))
    if (
        has_only_time
        or distance.scale != "standard"
        or distance.feature_weights is not None
        or distance.n_components is not None
    ):
        return make_space(metrics)
    return make_space(
        metrics, embedding_params=embedding_params, min_embedding_rows=_MIN_ROWS_FOR_DEFAULT_EMBEDDING
    )


def _list_default_metrics(table: TableProfile, distance: DistanceParams, device: str) -> list[str]:
    """Return the metrics that suit `table` and that respect the other parameters in `distance`."""
    feature_count = len(table.schema.features)
    numeric_count = table.schema.numeric_feature_count
    # On a single feature, all metrics give the same neighbours.
    metrics = ["euclidean", "manhattan"] if feature_count > 1 else ["euclidean"]
    if distance.scale != "standard" or distance.n_components is not None:
        return metrics

    is_mixed = numeric_count < feature_count or table.has_missing_values
    # The GPU does not implement Gower's handling of missing values.
    supports_gower = not (table.has_missing_values and device == "cuda")
    if feature_count > 1 and is_mixed and supports_gower:
        metrics.append("gower")
    if 2 <= numeric_count <= min(_MAX_MAHALANOBIS_FEATURES, table.row_count // _MIN_ROWS_PER_FEATURE):
        metrics.append("mahalanobis")
    return metrics
