"""The transformer of `metric="learned"`. A row's point is the concatenated output of a few small neural networks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.threads import make_slices, run_tasks
from vizinho.preprocessing.array_checks import Arrays, check_saved, read_saved_array
from vizinho.preprocessing.contributions import compute_power_fractions
from vizinho.preprocessing.network import (
    BIAS_INDEX,
    HIDDEN_SIZE,
    LOOKUP_SIZE,
    OUTPUT_SIZE,
    ROW_TILE_SIZE,
    LookupCoordinates,
    LookupLayout,
    apply_lookup_layer,
    apply_output_layer,
)
from vizinho.preprocessing.statistics import multiply_matrices
from vizinho.preprocessing.steps import Step, StepShape
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.search.distance import Metric, make_metric
from vizinho.search.searcher import Queries

#: The number of rows in a forward pass. Their activations fit in the CPU cache.
_BATCH_SIZE = 512


@dataclass(frozen=True, eq=False)
class Embedding(Step):
    """The parameters of an ensemble of networks. `vizinho.preprocessing.network` describes their layers.

    The distance between two rows is `inverse_temperature` times the root mean square of the networks' Euclidean
    distances. For regression, each network also predicts a trend that is linear in its output. A neighbor's target is
    adjusted by the difference between the query's trend and its own.

    The networks clip each feature to its training range. A query's extrapolation distance, which is how far it lies
    outside that range, is one more term in its distance to every row.
    """

    layout: LookupLayout
    #: Shape (networks, table rows, LOOKUP_SIZE).
    lookup_tables: NDArray[np.float32]
    #: Shape (networks, HIDDEN_SIZE, OUTPUT_SIZE).
    output_weights: NDArray[np.float32]
    #: Shape (networks, OUTPUT_SIZE, targets). Classification has zero targets.
    trend_coefficients: NDArray[np.float64]
    #: The minimum and maximum training targets, of shape (2, targets).
    target_range: NDArray[np.float64]
    inverse_temperature: float = 1.0
    #: The multiplier of the extrapolation distance. It is 0 in a model of format version 2.
    excess_factor: float = 1.0

    ARRAY_NAMES = (
        "embedding_positions",
        "embedding_nominal",
        "embedding_starts",
        "embedding_knots",
        "embedding_tables",
        "embedding_outputs",
        "embedding_slopes",
        "embedding_limits",
        "embedding_sharpness",
        "embedding_excess",
    )

    @property
    def network_count(self) -> int:
        return len(self.lookup_tables)

    @property
    def scale_factor(self) -> float:
        """The factor that converts a difference between points into a distance."""
        return self.inverse_temperature / self.network_count**0.5

    def select_network(self, network_index: int) -> Self:
        """Return an embedding that has only the given network."""
        selection = slice(network_index, network_index + 1)
        return replace(
            self,
            lookup_tables=self.lookup_tables[selection],
            output_weights=self.output_weights[selection],
            trend_coefficients=self.trend_coefficients[selection],
        )

    def transform(self, X_encoded: NDArray, thread_count: int) -> NDArray[np.float32]:
        """Compute the points, of shape (rows, networks * OUTPUT_SIZE)."""
        points = np.empty((len(X_encoded), self.network_count * OUTPUT_SIZE), np.float32)

        def embed_batch(batch: slice) -> None:
            activations = self._apply_lookup_layers(self.layout.compute_coordinates(X_encoded[batch]))
            points[batch] = self._apply_output_layers(activations)[: batch.stop - batch.start]

        run_tasks(embed_batch, make_slices(len(X_encoded), _BATCH_SIZE), thread_count)
        return points

    def predict_trend(self, points: NDArray, thread_count: int) -> NDArray[np.float64] | None:
        """Return the mean of the networks' trends, of shape (rows, targets), or None for classification."""
        if self.target_range.size == 0:
            return None
        coefficients = self.trend_coefficients.reshape(points.shape[1], -1) / self.network_count
        return multiply_matrices(points, coefficients, thread_count)

    def compute_displacements(
        self, X_queries: NDArray, X_rows: NDArray, directions: NDArray | None = None
    ) -> NDArray[np.float64]:
        """Compute how far the point of query i moves when only its feature j is replaced by `X_rows[i, j]`.

        The result has the shape of `X_queries`. If `directions` is passed, each displacement is multiplied by that
        matrix before its norm is taken.
        """
        displacements = np.zeros(X_queries.shape)
        for batch in make_slices(len(X_queries), _BATCH_SIZE):
            query_coordinates = self.layout.compute_coordinates(X_queries[batch])
            row_coordinates = self.layout.compute_coordinates(X_rows[batch])
            activations = self._apply_lookup_layers(query_coordinates)
            points = self._apply_output_layers(activations.copy())
            for input_index, feature_index in enumerate(self.layout.feature_indices):
                # The lookup layer is a sum over its inputs, so only one term has to be replaced.
                old_term = self._apply_lookup_layers(_select_input(query_coordinates, input_index))
                new_term = self._apply_lookup_layers(_select_input(row_coordinates, input_index))
                moved_points = self._apply_output_layers(activations + (new_term - old_term))
                shifts = (moved_points - points)[: batch.stop - batch.start]
                if directions is not None:
                    shifts = multiply_matrices(shifts, directions, 1)
                displacements[batch, feature_index] = np.sqrt(np.square(shifts, dtype=np.float64).sum(axis=1))
        return displacements

    def get_state(self) -> dict[str, NDArray]:
        arrays = {
            "embedding_positions": self.layout.feature_indices,
            "embedding_nominal": self.layout.is_nominal,
            "embedding_starts": self.layout.offsets,
            "embedding_knots": self.layout.knots,
            "embedding_tables": self.lookup_tables,
            "embedding_outputs": self.output_weights,
            "embedding_slopes": self.trend_coefficients,
            "embedding_limits": self.target_range,
            "embedding_sharpness": np.array([self.inverse_temperature]),
        }
        if self.excess_factor:
            arrays["embedding_excess"] = np.array([self.excess_factor])
        return arrays

    @classmethod
    def restore(cls, arrays: Arrays, shape: StepShape) -> Self:
        layout = _restore_layout(arrays, shape.feature_count)
        lookup_tables = read_saved_array(
            arrays, "embedding_tables", None, len(layout.knots), LOOKUP_SIZE, dtype=np.float32
        )
        network_count = len(lookup_tables)
        output_weights = read_saved_array(
            arrays, "embedding_outputs", network_count, HIDDEN_SIZE, OUTPUT_SIZE, dtype=np.float32
        )
        trend_coefficients = read_saved_array(arrays, "embedding_slopes", network_count, OUTPUT_SIZE, None)
        target_range = read_saved_array(arrays, "embedding_limits", 2, trend_coefficients.shape[2])
        inverse_temperature = read_saved_array(arrays, "embedding_sharpness", 1).item()
        excess_factor = 0.0
        if "embedding_excess" in arrays:
            excess_factor = read_saved_array(arrays, "embedding_excess", 1).item()
        check_saved(network_count > 0 and inverse_temperature > 0 and 0 <= excess_factor <= 1, "embedding")
        return cls(
            layout,
            lookup_tables,
            output_weights,
            trend_coefficients,
            target_range,
            inverse_temperature,
            excess_factor,
        )

    def _apply_lookup_layers(self, coordinates: LookupCoordinates) -> NDArray[np.float32]:
        """Return each network's first-layer activations, with the rows padded to a multiple of `ROW_TILE_SIZE`."""
        tile_count = (len(coordinates.indices) + ROW_TILE_SIZE - 1) // ROW_TILE_SIZE
        activations = np.zeros((self.network_count, tile_count * ROW_TILE_SIZE, LOOKUP_SIZE), np.float32)
        for lookup_table, network_activations in zip(self.lookup_tables, activations, strict=True):
            apply_lookup_layer(lookup_table, coordinates, network_activations)
        return activations

    def _apply_output_layers(self, activations: NDArray) -> NDArray[np.float32]:
        """Return the concatenated outputs of the networks. This overwrites `activations`."""
        outputs = np.empty((*activations.shape[:2], OUTPUT_SIZE), np.float32)
        for network in range(self.network_count):
            apply_output_layer(self.output_weights[network], activations[network], outputs[network])
        return np.hstack(list(outputs))


class EmbeddingTransformer(FeatureTransformer):
    """Maps all features of a row to its point in an `Embedding`."""

    overfits_training_rows = True
    weights_are_importances = True

    @classmethod
    def from_transformer(cls, transformer: FeatureTransformer, embedding: Embedding) -> Self:
        """Create a transformer that applies `embedding`, with the schema, weights and other steps of `transformer`."""
        other_steps = [step for step in transformer.steps if not isinstance(step, Embedding)]
        return cls(
            transformer.schema,
            transformer.metric_spec,
            transformer.weights,
            transformer.statistics,
            (*other_steps, embedding),
        )

    @cached_property
    def embedding(self) -> Embedding:
        (embedding,) = (step for step in self.steps if isinstance(step, Embedding))
        return embedding

    def select_split(self, split_index: int) -> Self:
        """Return a transformer that applies only the network that held out the given split's test rows."""
        return self.from_transformer(self, self.embedding.select_network(split_index))

    def with_inverse_temperature(self, inverse_temperature: float) -> Self:
        return self.from_transformer(self, replace(self.embedding, inverse_temperature=inverse_temperature))

    @cached_property
    def metric(self) -> Metric:
        scale_factors = np.full(self.embedding.network_count * OUTPUT_SIZE, self.embedding.scale_factor)
        return make_metric(self.metric_spec.kind, self.metric_spec.power, scale_factors)

    def compute_contributions(self, X_queries: NDArray, X_rows: NDArray) -> NDArray[np.float64]:
        """Return fractions proportional to each feature's displacement**2 + extrapolation_distance**2."""
        embedding = self.embedding
        displacements = embedding.compute_displacements(X_queries, X_rows)
        extrapolation_distances = (
            self.training_range.compute_feature_distances(X_queries) * embedding.excess_factor
        )
        return compute_power_fractions(
            np.hypot(displacements, extrapolation_distances / embedding.scale_factor), 2
        )

    @property
    def trend_target_count(self) -> int:
        return self.embedding.target_range.shape[1]

    def check_saved_targets(self, regression_target_count: int) -> None:
        super().check_saved_targets(regression_target_count)
        check_saved(self.trend_target_count == regression_target_count, "embedding")

    def clip_predictions(self, predictions: NDArray, target_slice: slice = slice(None)) -> NDArray:
        if self.time_trend is not None:
            return predictions
        minimums, maximums = self.embedding.target_range[:, target_slice]
        return np.clip(predictions, minimums, maximums)

    def is_clipped(self, prediction: Any) -> bool:
        return self.time_trend is None and bool((prediction == self.embedding.target_range).any())

    def find_clipped_features(self, encoded_row: NDArray) -> list[str]:
        is_outside = (encoded_row < self.statistics.minimums) | (encoded_row > self.statistics.maximums)
        return [self.schema.feature_names[index] for index in self.numeric_indices if is_outside[index]]

    def _compute_points(self, X_encoded: NDArray, missing_mask: NDArray | None, thread_count: int) -> Queries:
        embedding = self.embedding
        points = embedding.transform(X_encoded, thread_count)
        extrapolation_distances = self.training_range.compute_row_distances(X_encoded)
        extra_differences = (
            None if extrapolation_distances is None else extrapolation_distances * embedding.excess_factor
        )
        return Queries(points, extra_differences, trend=embedding.predict_trend(points, thread_count))


def _select_input(coordinates: LookupCoordinates, input_index: int) -> LookupCoordinates:
    """Return the coordinates of one network input, as contiguous arrays of shape (rows, 1)."""
    return LookupCoordinates._make(array[:, input_index].copy()[:, None] for array in coordinates)


def _restore_layout(arrays: Arrays, feature_count: int) -> LookupLayout:
    feature_indices = read_saved_array(arrays, "embedding_positions", None, dtype=np.int64)
    input_count = len(feature_indices)
    is_nominal = read_saved_array(arrays, "embedding_nominal", input_count, dtype=np.bool_)
    offsets = read_saved_array(arrays, "embedding_starts", input_count + 1, dtype=np.int64)
    knots = read_saved_array(arrays, "embedding_knots", None)

    check_saved(((feature_indices >= 0) & (feature_indices < feature_count)).all(), "embedding")
    check_saved(offsets.min() > BIAS_INDEX and offsets.max() == len(knots), "embedding")
    # Every input has a table row for a missing value, and a numeric input also has at least one knot.
    check_saved((np.diff(offsets) >= np.where(is_nominal, 1, 2)).all(), "embedding")
    return LookupLayout(feature_indices, is_nominal, offsets, knots)
