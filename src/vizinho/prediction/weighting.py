"""Neighbour weighting schemes: the vote weight of each of the first k ranks around a query."""

from collections.abc import Callable
from functools import lru_cache
from statistics import NormalDist
from typing import Literal, NamedTuple, cast, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vizinho.i18n.messages import Message, check_choice
from vizinho.search.metrics import METRICS, resolve_metric_name

WeightingName = Literal[
    "uniform",
    "distance",
    "exponential",
    "triangular",
    "epanechnikov",
    "biweight",
    "triweight",
    "cosine",
    "gaussian",
    "rank",
    "optimal",
]
#: Maps an array of distances to non-negative weights of the same shape.
WeightingFunction = Callable[[NDArray[np.float64]], ArrayLike]
Weighting = WeightingName | WeightingFunction

WEIGHTING_NAMES: tuple[WeightingName, ...] = get_args(WeightingName)

#: Kernel functions of k and of u = distance / bandwidth. The bandwidth is the (k+1)-th distance, or the radius.
_KERNELS: dict[str, Callable[[NDArray, int], NDArray]] = {
    "triangular": lambda u, k: 1 - u,
    "epanechnikov": lambda u, k: 1 - u * u,
    "biweight": lambda u, k: (1 - u * u) ** 2,
    "triweight": lambda u, k: (1 - u * u) ** 3,
    "cosine": lambda u, k: np.cos(np.pi / 2 * u),
    "gaussian": lambda u, k: np.exp(-((u * NormalDist().inv_cdf(0.5 / (k + 1))) ** 2) / 2),
}
#: u is clipped to [margin, 1 - margin], so that a row tied with the (k+1)-th keeps a positive weight.
_KERNEL_MARGIN = 1e-6
#: The k that sets the Gaussian kernel's width in a radius search. The normal quantile of 0.5 / (21 + 1) is -2.0, so
#: the radius is two standard deviations.
_RADIUS_KERNEL_K = 21


class VotingParams(NamedTuple):
    """Which neighbours vote, and how they are weighted."""

    k: int
    weighting: Weighting
    #: If set, all rows within this distance vote, and the k nearest vote only for queries that have none.
    radius: float | None = None
    #: The fraction of a classifier's vote that goes to the class prior. The neighbours share the rest.
    prior_share: float = 0.0

    @property
    def required_neighbor_count(self) -> int:
        """The number of ranks that the weights depend on: k + 1 for a kernel, and otherwise k."""
        if isinstance(self.weighting, str) and self.weighting in _KERNELS:
            return self.k + 1
        return self.k

    @property
    def has_k_independent_weights(self) -> bool:
        """Whether the weight of a rank is the same for every k."""
        return self.weighting in ("uniform", "distance", "exponential")


def check_weighting(weighting: object) -> Weighting:
    """Return `weighting` if it is a callable or one of `WEIGHTING_NAMES`, and otherwise raise ValueError."""
    if not callable(weighting):
        check_choice("weights", weighting, WEIGHTING_NAMES)
    return cast(Weighting, weighting)


def resolve_weighting(weighting: object, metric: str) -> Weighting:
    """Validate an estimator's `weights` parameter, and resolve None and "auto".

    "auto" is "exponential" for a learned embedding, which is trained for that weighting, and otherwise "uniform".
    """
    if weighting is None:
        return "uniform"
    if isinstance(weighting, str) and weighting == "auto":
        return "exponential" if METRICS[resolve_metric_name(metric)].uses_embedding else "uniform"
    return check_weighting(weighting)


def compute_rank_weights(params: VotingParams, distances: NDArray, feature_count: int) -> NDArray[np.float64]:
    """Compute the weight of each of the first k ranks.

    `distances` has a row for each query, and `params.required_neighbor_count` columns (k if there are only k
    training rows). The result has shape (queries, k), or (1, k) if the weights do not depend on the distances.
    """
    k, weighting, radius, _ = params
    if weighting == "uniform":
        return _get_uniform_weights(k)
    if weighting == "rank":
        return np.arange(k, 0.0, -1)[None]
    if weighting == "optimal":
        return _compute_optimal_weights(k, feature_count)[None]

    neighbor_distances = distances[:, :k]
    with np.errstate(divide="ignore", invalid="ignore"):
        if callable(weighting):
            return _apply_weighting_function(weighting, neighbor_distances)
        # `fmin` replaces the NaN of 0 / 0 by its other argument, so rows at distance 0 get equal weights.
        if weighting == "distance":
            return np.fmin(neighbor_distances[:, :1] / neighbor_distances, 1.0)
        if weighting == "exponential":
            return compute_exponential_weights(neighbor_distances)
        bandwidths = distances[:, min(k, distances.shape[1] - 1), None] if radius is None else radius
        ratios = np.fmin(neighbor_distances / bandwidths, 1 - _KERNEL_MARGIN)
    kernel_k = k if radius is None else _RADIUS_KERNEL_K
    return _KERNELS[weighting](np.maximum(ratios, _KERNEL_MARGIN), kernel_k)


def compute_exponential_weights(distances: NDArray, inverse_temperature: float = 1.0) -> NDArray[np.float64]:
    """Compute exp(-inverse_temperature * distance), relative to the nearest neighbour to avoid underflow."""
    return np.exp(np.fmin(inverse_temperature * (distances[:, :1] - distances), 0))


@lru_cache
def _get_uniform_weights(k: int) -> NDArray[np.float64]:
    return np.ones((1, k))


def _compute_optimal_weights(k: int, feature_count: int) -> NDArray[np.float64]:
    """Compute the weights of Samworth (2012), in the form that R's kknn uses."""
    increments = np.diff(np.arange(k + 1.0) ** (1 + 2 / feature_count))
    return 1 + feature_count / 2 - feature_count / (2 * k ** (2 / feature_count)) * increments


def _apply_weighting_function(function: WeightingFunction, distances: NDArray) -> NDArray[np.float64]:
    """Apply a user's function to the finite distances only, grouping the queries by how many they have."""
    neighbor_counts = (distances < np.inf).sum(axis=1)
    weights = np.zeros(distances.shape)
    for neighbor_count in np.unique(neighbor_counts[neighbor_counts > 0]).tolist():
        query_mask = neighbor_counts == neighbor_count
        finite_distances = distances[query_mask, :neighbor_count]
        user_weights = function(finite_distances)
        weights[query_mask, :neighbor_count] = _check_user_weights(user_weights, finite_distances.shape)
    return weights


def _check_user_weights(user_weights: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Validate a weighting function's result. If a query has infinite weights, only those neighbours vote."""
    weights = np.array(user_weights, np.float64, order="C")
    if weights.shape != shape or not (weights >= 0).all():
        raise ValueError(
            Message(
                "The weights function must turn distances of shape {shape} into as many weights, none negative "
                "or NaN.",
                shape=shape,
            )
        )
    is_infinite = np.isinf(weights)
    return np.where(is_infinite.any(axis=1, keepdims=True), is_infinite, weights)
