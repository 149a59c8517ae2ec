"""The fitted steps of a `FeatureTransformer`. Each one transforms rows, and saves and restores its own arrays."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.preprocessing.array_checks import Arrays, check_saved, read_saved_array
from vizinho.preprocessing.statistics import multiply_matrices
from vizinho.preprocessing.warping import apply_warp


class StepShape(NamedTuple):
    """The sizes that the saved arrays of a step must agree with."""

    feature_count: int
    #: The number of numeric features with a nonzero weight.
    numeric_count: int
    #: The total number of nominal categories, with one more for each nominal feature's missing value.
    category_count: int


class Step(ABC):
    """Base class for a group of fitted parameters that is saved and restored as a unit."""

    #: The keys of the step's arrays in a model file.
    ARRAY_NAMES: ClassVar[tuple[str, ...]]

    @abstractmethod
    def get_state(self) -> dict[str, NDArray]:
        """Return the arrays for the model file."""

    @classmethod
    @abstractmethod
    def restore(cls, arrays: Arrays, shape: StepShape) -> Self:
        """Rebuild the step from a model file's `arrays`. Raise a ValueError if they are invalid."""


@dataclass(frozen=True, eq=False)
class Scaling(Step):
    """Divides each feature's differences by its scale, which is infinite if the feature must not contribute.

    The metric divides after it subtracts, which avoids cancellation errors. The rows themselves are scaled only as
    the input of a `LinearMap`.
    """

    scales: NDArray[np.float64]

    ARRAY_NAMES = ("spreads",)

    def transform(self, values: NDArray, feature_indices: NDArray) -> NDArray[np.float64]:
        """Scale `values`, whose last axis corresponds to `feature_indices`."""
        return values / self.scales[feature_indices]

    def get_state(self) -> dict[str, NDArray]:
        return {"spreads": self.scales}

    @classmethod
    def restore(cls, arrays: Arrays, shape: StepShape) -> Self:
        scales = read_saved_array(arrays, "spreads", shape.feature_count, finite=False)
        check_saved((scales > 0).all(), "spreads")
        return cls(scales)


@dataclass(frozen=True, eq=False)
class Warp(Step):
    """Applies an increasing piecewise-linear function to each feature, before any other step.

    The feature's training mean is a fixed point of the function.
    """

    #: Shape (features, knots), increasing in each row.
    knots: NDArray[np.float64]
    #: The function's value at each knot.
    knot_values: NDArray[np.float64]

    ARRAY_NAMES = ("knots", "heights")

    def transform(self, X_encoded: NDArray, thread_count: int) -> NDArray[np.float64]:
        return apply_warp(X_encoded, self.knots, self.knot_values, thread_count)

    def get_state(self) -> dict[str, NDArray]:
        return {"knots": self.knots, "heights": self.knot_values}

    @classmethod
    def restore(cls, arrays: Arrays, shape: StepShape) -> Self:
        knots = read_saved_array(arrays, "knots", shape.feature_count, None)
        check_saved(knots.shape[1] > 1 and (np.diff(knots) > 0).all(), "knots")
        return cls(knots, read_saved_array(arrays, "heights", *knots.shape))


@dataclass(frozen=True, eq=False)
class CategoryPositions(Step):
    """Maps each nominal category to a learned scalar position. An unseen category has position 0.

    The difference between two positions adds to the distance, in addition to the mismatch of the categories.
    """

    #: Indexed by `Schema.category_offsets`.
    positions: NDArray[np.float64]

    ARRAY_NAMES = ("positions",)

    def find_active_features(self, category_offsets: NDArray) -> NDArray[np.bool_]:
        """Return a mask of the features that have a category with a nonzero position."""
        cumulative_counts = np.cumulative_sum(self.positions != 0, include_initial=True)
        return np.diff(cumulative_counts[category_offsets]) > 0

    def transform(self, codes: NDArray, offsets: NDArray) -> NDArray[np.float64]:
        """Look up the positions of `codes`. `offsets` has the category offset of each of its columns."""
        positions = self.positions[offsets + np.fmax(codes, 0).astype(np.intp)]
        # Multiplying by 0 maps an unseen category to 0, and keeps NaN.
        return np.where(codes >= 0, positions, codes * 0)

    def get_state(self) -> dict[str, NDArray]:
        return {"positions": self.positions}

    @classmethod
    def restore(cls, arrays: Arrays, shape: StepShape) -> Self:
        return cls(read_saved_array(arrays, "positions", shape.category_count))


@dataclass(frozen=True, eq=False)
class LinearMap(Step):
    """Replaces the centered and scaled numeric features by their product with `matrix`."""

    matrix: NDArray[np.float64]

    def transform(self, standardized: NDArray, thread_count: int) -> NDArray[np.float64]:
        return multiply_matrices(standardized, self.matrix, thread_count)

    @abstractmethod
    def get_scale_factors(self, weight_factors: NDArray) -> NDArray[np.float64]:
        """Return the metric's factor for each output, given the `weight_factors` of the inputs."""

    def get_state(self) -> dict[str, NDArray]:
        (name,) = self.ARRAY_NAMES
        return {name: self.matrix}


class Whitening(LinearMap):
    """Decorrelates the features for the Mahalanobis distance.

    The matrix is symmetric, so each output corresponds to one input feature and has its weight.
    """

    ARRAY_NAMES = ("whitening",)

    def get_scale_factors(self, weight_factors: NDArray) -> NDArray[np.float64]:
        return weight_factors

    @classmethod
    def restore(cls, arrays: Arrays, shape: StepShape) -> Self:
        return cls(read_saved_array(arrays, "whitening", shape.numeric_count, shape.numeric_count))


class Projection(LinearMap):
    """Projects the features on their principal components. The matrix includes the feature weights."""

    ARRAY_NAMES = ("projection",)

    @property
    def component_count(self) -> int:
        return self.matrix.shape[1]

    def get_scale_factors(self, weight_factors: NDArray) -> NDArray[np.float64]:
        return np.ones(self.component_count)

    def back_project(self, differences: NDArray, weight_factors: NDArray) -> NDArray[np.float64]:
        """Convert `differences` of shape (rows, components) to differences in the weighted numeric features."""
        directions = self.matrix / weight_factors[:, None]
        unit_directions = directions / np.linalg.norm(directions, axis=0)
        return differences @ unit_directions.T

    @classmethod
    def restore(cls, arrays: Arrays, shape: StepShape) -> Self:
        matrix = read_saved_array(arrays, "projection", shape.numeric_count, None)
        check_saved(matrix.shape[1] > 0, "projection")
        return cls(matrix)
