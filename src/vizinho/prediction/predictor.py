"""`Predictor`: a fitted classifier or regressor. All its predictions go through `Predictor.run_vote`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any, Protocol, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vizinho.i18n.messages import Message, emit_warning
from vizinho.prediction.class_sets import ClassSetPredictor
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.conformal import ClassCalibration, compute_score_thresholds
from vizinho.prediction.intervals import IntervalPredictor
from vizinho.prediction.metadata import Condensation, FitParams, SplitConstraints
from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.quantiles import QuantilePredictor
from vizinho.prediction.regions import RegionPredictor
from vizinho.prediction.regression import RegressionTargets
from vizinho.prediction.targets import Targets
from vizinho.prediction.weighting import VotingParams, check_weighting
from vizinho.preprocessing.array_checks import Arrays, Record, State, check_saved, read_saved_array
from vizinho.preprocessing.input_types import TableLike
from vizinho.preprocessing.json_values import from_json, to_json
from vizinho.preprocessing.neighbor_index import NeighborIndex
from vizinho.preprocessing.schema import DEFAULT_MODEL_NAME
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.input_checks import check_k, check_radius
from vizinho.search.searcher import Queries, TieGroupConsumer
from vizinho.search.tie_groups import SparseVotes, TieGroups

#: Takes `neighborhoods`, `params` and `nonconformity_params`, as `RegionPredictor` describes them.
_ConformalFunction = Callable[[Neighborhoods, VotingParams, VotingParams], NDArray]


class EmptyRowWarning(UserWarning):
    """Warning for query rows in which every feature is missing.

    Such a row has no neighbours. It gets the class frequencies, or the mean, of the training targets.
    """


@dataclass(frozen=True, eq=False)
class Predictor:
    """Indexed training rows, their targets, and the parameters of their vote."""

    neighbors: NeighborIndex
    targets: Targets
    voting_params: VotingParams
    fit_params: FitParams
    #: The nonconformity scores of held-out rows, of shape (rows, targets). Each column is sorted.
    calibration: NDArray[np.float64] | None = None
    condensation: Condensation | None = None
    #: The split constraints, if they were known when the model was fitted.
    constraints: SplitConstraints | None = None
    #: Accompanies `calibration` if `targets.calibrates_by_class`.
    class_calibration: ClassCalibration | None = None

    def __post_init__(self) -> None:
        self.targets.check_parameters()

    def __len__(self) -> int:
        return len(self.neighbors)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fields only, without the cached properties."""
        return Predictor, tuple(getattr(self, field.name) for field in fields(self))

    def __sizeof__(self) -> int:
        """Estimate the bytes held, so that Dask moves the queries to a shard rather than the shard to them."""
        if self.neighbors.local_rows is None:
            return object.__sizeof__(self)
        # The searcher holds about as much again as the encoded rows.
        return 2 * self.neighbors.X_encoded.nbytes

    @property
    def transformer(self) -> FeatureTransformer:
        return self.neighbors.transformer

    @cached_property
    def residuals(self) -> Targets:
        """The training targets minus the trend, if there is one. These are the values that the neighbours vote with."""
        local_rows = self.neighbors.local_rows
        if local_rows is None or local_rows.training_queries.trend is None:
            return self.targets
        return self.targets.with_rows(
            self.targets.encoded - local_rows.training_queries.trend, self.targets.row_weights
        )

    @cached_property
    def region_predictor(self) -> RegionPredictor:
        """The implementation of conformal prediction for the model's task."""
        if isinstance(self.targets, ClassificationTargets):
            return ClassSetPredictor(self.targets)
        return IntervalPredictor(
            cast(RegressionTargets, self.targets),
            cast(RegressionTargets, self.residuals),
            has_time_trend=self.transformer.time_trend is not None,
        )

    @cached_property
    def prepared_votes(self) -> Any:
        """The training rows' votes, in the searcher's own format."""
        return self.neighbors.searcher.prepare_votes(self.residuals.make_votes())

    def with_k(self, k: int) -> Self:
        """Return the same model with another number of neighbours."""
        return replace(self, voting_params=self.voting_params._replace(k=k))

    def with_prior_share(self, prior_share: float) -> Self:
        """Return the same model with another share of the vote for the class prior."""
        return replace(self, voting_params=self.voting_params._replace(prior_share=prior_share))

    def select_rows(self, rows: NDArray, thread_count: int) -> "Predictor":
        """Return a model of the training rows at `rows`, with the same distance and class frequencies."""
        X_encoded = self.neighbors.X_encoded[rows]
        neighbors = NeighborIndex.build(
            self.transformer, X_encoded, thread_count, self.neighbors.local_searcher.device
        )
        return Predictor(
            neighbors, self.targets.take_representatives(rows), self.voting_params, self.fit_params
        )

    def make_queries(
        self,
        X: TableLike | None,
        thread_count: int,
        model_name: str = DEFAULT_MODEL_NAME,
        *,
        quiet: bool = False,
    ) -> Queries:
        """Call `NeighborIndex.make_queries`. Unless `quiet`, warn about extrapolation and about empty rows."""
        if X is None and self.fit_params.distance.needs_targets:
            raise ValueError(
                Message(
                    "X=None would predict each training row with a distance that was learned from its own target, "
                    "and so look too accurate. Pass new rows, or use scikit-learn's cross_val_predict."
                )
            )
        queries = self.neighbors.make_queries(X, thread_count, model_name, quiet=quiet)
        if X is not None and not quiet:
            self.transformer.warn_about_extrapolation(queries.X_encoded)
        if queries.is_empty is not None and not quiet:
            message = Message(
                "{empty_count:,} of {row_count:,} rows, first row {first_index}, have no observed predictor. "
                "They are predicted from the training targets as a whole.",
                empty_count=queries.is_empty.sum(),
                row_count=len(queries.is_empty),
                first_index=queries.is_empty.argmax(),
            )
            emit_warning(message, EmptyRowWarning)
        return queries

    def require_single_output(self, operation: str) -> None:
        """Raise ValueError, naming `operation`, if the model has several label columns."""
        if self.targets.is_multioutput:
            raise ValueError(
                Message(
                    "{operation} takes one column of labels. Fit a classifier for each.", operation=operation
                )
            )

    def run_vote(
        self,
        queries: Queries,
        process_batch: Callable[[Neighborhoods], object],
        thread_count: int,
        *,
        params_list: Sequence[VotingParams] = (),
        votes: SparseVotes | None = None,
        out: NDArray | None = None,
    ) -> Any:
        """Find the neighbours of `queries`, and call `process_batch` on each batch, in any order and thread.

        The search finds enough neighbours for each of `params_list`, which defaults to the model's parameters. `votes`
        replaces the training rows' own votes. If `out` is passed, each result of `process_batch` is written to that
        batch's rows of it. Return `out`.
        """
        neighbors = self.neighbors
        if not params_list:
            params_list = (self.voting_params,)
        if queries.excluded_indices is not None:
            neighbors.check_n_neighbors(queries, max(params.k for params in params_list))
        prepared_votes = (
            self.prepared_votes if votes is None else neighbors.local_searcher.prepare_votes(votes)
        )

        def consume_batch(query_indices: NDArray, tie_groups: TieGroups) -> None:
            results = process_batch(Neighborhoods(queries, query_indices, tie_groups, neighbors.transformer))
            if out is not None:
                out[query_indices] = results

        if params_list[0].radius is None:
            required_count = max([params.required_neighbor_count for params in params_list])
            neighbor_count = min(required_count, neighbors.count_available_neighbors(queries))
            neighbors.searcher.find_tie_groups(
                queries, neighbor_count, prepared_votes, consume_batch, thread_count
            )
        else:
            self._search_radius(queries, params_list[0], prepared_votes, consume_batch, thread_count)
        return out

    def predict_encoded(self, queries: Queries, thread_count: int) -> NDArray:
        """Predict class codes of shape (queries,), or target values of shape (queries, targets)."""
        encoded = self.targets.encoded
        predictions = np.empty((len(queries), *encoded.shape[1:]), encoded.dtype)
        predict_batch = partial(self.targets.predict_encoded, params=self.voting_params)
        self.run_vote(queries, predict_batch, thread_count, out=predictions)
        return predictions

    def predict(self, queries: Queries, thread_count: int) -> NDArray:
        """Predict targets in the format of the user's `y`."""
        if not self.targets.is_multioutput:
            return self.targets.decode(self.predict_encoded(queries, thread_count))
        outputs = cast(ClassificationTargets, self.targets).outputs
        probabilities_by_output = self._predict_multioutput_proba(queries, thread_count)
        columns = [
            output.decode(probabilities.argmax(axis=1))
            for (output, _), probabilities in zip(outputs, probabilities_by_output, strict=True)
        ]
        has_common_dtype = len({column.dtype for column in columns}) == 1
        return np.stack(columns, axis=1, dtype=None if has_common_dtype else object)

    def predict_proba(self, queries: Queries, thread_count: int) -> Any:
        """Predict class probabilities of shape (queries, classes); for multi-output labels, a list of such arrays."""
        targets = cast(ClassificationTargets, self.targets)
        if targets.is_multioutput:
            return self._predict_multioutput_proba(queries, thread_count)
        probabilities = np.empty((len(queries), targets.class_count))
        predict_batch = partial(targets.predict_proba, params=self.voting_params)
        self.run_vote(queries, predict_batch, thread_count, out=probabilities)
        return probabilities

    def predict_quantiles(
        self, queries: Queries, quantiles: ArrayLike, thread_count: int
    ) -> NDArray[np.float64]:
        """Predict the weighted `quantiles` of the neighbours' targets. A list of quantiles adds a last axis."""
        levels = np.asarray(quantiles, np.float64)
        if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(
                Message(
                    "{@quantiles} must be a number or a list of numbers from 0 to 1, not {value!r}.",
                    value=quantiles,
                )
            )
        # A quantile needs the value of every tied row, so large tie groups are expensive. They arise from discrete
        # features, which also produce duplicate queries, so each distinct query is searched only once.
        distinct_queries, inverse_indices = queries.drop_duplicates()
        target_count = self.targets.target_count
        results = np.empty((len(distinct_queries), target_count, levels.size))
        for target_index in range(target_count):
            quantile_predictor = QuantilePredictor(self.targets, self.residuals, target_index, levels.ravel())
            predict_batch = partial(quantile_predictor.predict_quantiles, params=self.voting_params)
            self.run_vote(
                distinct_queries,
                predict_batch,
                thread_count,
                votes=quantile_predictor.votes,
                out=results[:, target_index],
            )
        results = results.reshape(len(distinct_queries), target_count, *levels.shape)
        return self.targets.decode(results[inverse_indices])

    def predict_region(self, queries: Queries, coverage: float, thread_count: int) -> NDArray:
        """Predict conformal sets of classes, or intervals, that contain the target with probability `coverage`."""
        thresholds = self._get_thresholds(check_coverage(coverage))
        region_predictor = self.region_predictor
        regions = region_predictor.allocate_regions(len(queries))
        predict_batch = partial(region_predictor.predict_regions, thresholds=thresholds)
        self._run_conformal_vote(queries, predict_batch, thread_count, regions)
        if queries.is_empty is not None and isinstance(region_predictor, IntervalPredictor):
            regions[queries.is_empty] = region_predictor.compute_marginal_interval(coverage)
        return regions

    def compute_nonconformity(
        self, queries: Queries, y_true: Targets, thread_count: int
    ) -> NDArray[np.float64]:
        """Compute the nonconformity scores of the queries' true targets, of shape (queries, targets)."""

        def score_batch(
            neighborhoods: Neighborhoods, params: VotingParams, nonconformity_params: VotingParams
        ) -> NDArray:
            batch_y_true = y_true.encoded[neighborhoods.query_indices]
            return self.region_predictor.compute_nonconformity(
                neighborhoods, params, nonconformity_params, batch_y_true
            )

        scores = np.empty((len(queries), y_true.target_count))
        self._run_conformal_vote(queries, score_batch, thread_count, scores)
        return scores

    def kneighbors(
        self, queries: Queries, k: int, thread_count: int
    ) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Return the distances and indices of the `k` nearest rows. The indices refer to the user's table."""
        distances, indices = self.neighbors.kneighbors(queries, k, thread_count)
        if self.condensation is not None:
            return distances, self.condensation.rows[indices]
        return distances, self.neighbors.to_input_indices(indices)

    @property
    def table_row_count(self) -> int:
        """The number of rows in the table to which the indices of `kneighbors` refer."""
        if self.condensation is not None:
            return self.condensation.rows_before
        return self.neighbors.input_row_count

    def get_state(self) -> State:
        """Return the model file's record and arrays."""
        k, weighting, radius, prior_share = self.voting_params
        record = {"recipe": self.fit_params.get_state(), "k": k, "weighting": to_json(weighting)}
        if radius is not None:
            record["radius"] = to_json(radius)
        if prior_share:
            record["prior_share"] = prior_share
        arrays = {}
        if self.calibration is not None:
            arrays["calibration"] = self.calibration
        if self.class_calibration is not None:
            arrays |= self.class_calibration.get_state()
        for part_record, part_arrays in (self.neighbors.get_state(), self.targets.get_state()):
            record |= part_record
            arrays |= part_arrays
        for key, part in (("condensation", self.condensation), ("dependence", self.constraints)):
            if part is not None:
                record[key], part_arrays = part.get_state()
                arrays |= part_arrays
        return record, arrays

    @classmethod
    def restore(
        cls, record: Record, arrays: Arrays, transformer: FeatureTransformer, targets: Targets, row_count: int
    ) -> Callable[[NeighborIndex], Self]:
        """Validate the result of `get_state`, and return a function that builds the model from its `NeighborIndex`.

        The index is slow to build, so the caller builds it only after all of the file has been validated.
        """
        k = check_k(record["k"], row_count, "k")
        weighting = check_weighting(record["weighting"])
        radius = check_radius(from_json(record["radius"])) if "radius" in record else None
        prior_share = float(record.get("prior_share", 0))
        check_saved(prior_share == 0 or (0 < prior_share < 1 and targets.class_count > 0), "prior_share")
        voting_params = VotingParams(k, weighting, radius, prior_share)
        fit_params = FitParams.restore(record["recipe"])
        transformer.check_saved_targets(targets.target_count if targets.task == "regression" else 0)

        calibration = None
        if "calibration" in arrays:
            calibration = read_saved_array(arrays, "calibration", *arrays["calibration"].shape, finite=False)
            check_saved(
                calibration.ndim == 2 and calibration.shape[1] in (1, targets.target_count), "calibration"
            )
        class_calibration = ClassCalibration.restore(arrays, targets.class_count)
        condensation = None
        if "condensation" in record:
            condensation = Condensation.restore(record["condensation"], arrays, row_count)
        constraints = None
        if "dependence" in record:
            constraints = SplitConstraints.restore(record["dependence"], arrays, row_count)

        return lambda neighbors: cls(
            neighbors,
            targets,
            voting_params,
            fit_params,
            calibration,
            condensation,
            constraints,
            class_calibration,
        )

    @cached_property
    def _thresholds_by_coverage(self) -> dict[float, NDArray[np.float64]]:
        return {}

    def _get_thresholds(self, coverage: float) -> NDArray[np.float64]:
        """Return the conformal threshold of each target or class. Caching speeds up single-row queries."""
        assert self.calibration is not None, "the model must be calibrated first"
        if coverage not in self._thresholds_by_coverage:
            thresholds = compute_score_thresholds(self.calibration, coverage)
            if self.class_calibration is not None:
                class_sizes = cast(ClassificationTargets, self.targets).class_sizes
                thresholds = self.class_calibration.compute_thresholds(
                    coverage, thresholds.item(), class_sizes
                )
            self._thresholds_by_coverage[coverage] = thresholds
        return self._thresholds_by_coverage[coverage]

    def _search_radius(
        self,
        queries: Queries,
        params: VotingParams,
        prepared_votes: Any,
        consume_batch: TieGroupConsumer,
        thread_count: int,
    ) -> None:
        """Find the rows within `params.radius`. A query that has none gets its `params.k` nearest instead."""
        assert params.radius is not None
        searcher = self.neighbors.local_searcher
        isolated_indices = searcher.find_tie_groups_within(
            queries, params.radius, prepared_votes, consume_batch, thread_count
        )
        if len(isolated_indices) == 0:
            return

        def consume_isolated_batch(positions: NDArray, tie_groups: TieGroups) -> None:
            consume_batch(isolated_indices[positions], tie_groups)

        isolated_queries = queries.take(isolated_indices)
        searcher.find_tie_groups(
            isolated_queries, params.k, prepared_votes, consume_isolated_batch, thread_count
        )

    def _predict_multioutput_proba(self, queries: Queries, thread_count: int) -> list[NDArray[np.float64]]:
        targets = cast(ClassificationTargets, self.targets)

        def predict_batch(neighborhoods: Neighborhoods) -> NDArray:
            blocks = [
                output.predict_proba(output_neighborhoods, self.voting_params)
                for output, output_neighborhoods in targets.split_by_output(neighborhoods)
            ]
            return np.hstack(blocks)

        stops = np.cumsum([output.class_count for output, _ in targets.outputs])
        probabilities = np.empty((len(queries), stops[-1]))
        self.run_vote(queries, predict_batch, thread_count, out=probabilities)
        return np.hsplit(probabilities, stops[:-1])

    def _run_conformal_vote(
        self, queries: Queries, function: _ConformalFunction, thread_count: int, out: NDArray
    ) -> None:
        """Call `run_vote` with enough neighbours for nonconformity scores."""
        params = self.voting_params
        neighbor_count = max(params.k, self.region_predictor.MIN_NEIGHBOR_COUNT)
        neighbor_count = min(neighbor_count, self.neighbors.count_available_neighbors(queries))
        nonconformity_params = VotingParams(neighbor_count, "uniform")
        self.run_vote(
            queries,
            lambda neighborhoods: function(neighborhoods, params, nonconformity_params),
            thread_count,
            params_list=[params, nonconformity_params],
            votes=self.region_predictor.make_votes(),
            out=out,
        )


def check_coverage(coverage: float) -> float:
    """Return `coverage` as a float, or raise ValueError unless it is strictly between 0 and 1."""
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise ValueError(
            Message(
                "{@coverage} must be a fraction between 0 and 1, such as 0.9, not {value!r}.", value=coverage
            )
        )
    return float(coverage)


class FittedModel(Protocol):
    """The part of a fitted classifier or regressor that the packages below `estimators` use."""

    n_jobs: int | None
    fitted_: Predictor
