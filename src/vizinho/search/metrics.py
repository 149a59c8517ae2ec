"""The registry of metric names, and the options that each metric supports."""

from collections.abc import Collection
from numbers import Real
from typing import Literal, NamedTuple, cast

import numpy as np

from vizinho.i18n.messages import Message, check_choice
from vizinho.search.distance import COSINE, GOWER, HAVERSINE, MINKOWSKI, NAN_EUCLIDEAN, PRECOMPUTED

#: The values of `metric` in `Index`.
IndexMetricName = Literal[
    "euclidean", "manhattan", "minkowski", "chebyshev", "cosine", "haversine", "l1", "l2", "cityblock"
]
#: The values of `metric` in the estimators.
MetricName = Literal[IndexMetricName, "mahalanobis", "gower", "learned", "nan_euclidean", "precomputed"]
#: The values of `device`.
DeviceName = Literal["cpu", "cuda"]

#: The Minkowski exponents that the GPU filters support.
GPU_POWERS = (1, 2)


class MetricSpec(NamedTuple):
    """A named metric and its capabilities. `kind` and `power` select the `Metric` that computes it."""

    name: str
    kind: int
    #: The Minkowski exponent. If `takes_p` is true, it is NaN until `get_metric_spec` sets it.
    power: float
    #: The scaling that the metric applies regardless of the `scale` parameter, or None if it follows `scale`.
    fixed_scaling: Literal["range", "covariance", "unscaled"] | None = None
    #: "filled" imputes the mean and adds an indicator, "skipped" ignores the column, and "error" raises an error.
    missing_policy: Literal["filled", "skipped", "error"] = "filled"
    takes_categorical: bool = True
    #: Whether the metric supports `n_components`.
    takes_components: bool = True
    #: Whether the metric supports `feature_weights="learn"`.
    learns_weights: bool = False
    #: Whether the parameter `p` sets `power`.
    takes_p: bool = False
    #: Whether distances are computed in an embedding that is learned from the targets.
    uses_embedding: bool = False

    @property
    def runs_on_gpu(self) -> bool:
        return self.power in GPU_POWERS and self.kind != NAN_EUCLIDEAN

    @property
    def takes_covariance(self) -> bool:
        return self.fixed_scaling == "covariance"

    @property
    def takes_sparse(self) -> bool:
        if self.kind == MINKOWSKI:
            return self.power in (1, 2) and self.fixed_scaling is None and not self.uses_embedding
        return self.kind in (COSINE, PRECOMPUTED)

    @property
    def takes_weights(self) -> bool:
        """Whether the metric supports `feature_weights`."""
        return not self.uses_embedding and self.fixed_scaling != "unscaled"

    @property
    def is_weighted_mean(self) -> bool:
        """Whether the distance is a weighted mean over columns, in which a category mismatch counts 1.

        In the other metrics a mismatch counts as it would between one-hot encodings, which differ in two columns.
        """
        return self.kind == GOWER

    @property
    def degree(self) -> int:
        """The exponent that relates the distance to a length: cosine distance is half a squared chord length."""
        return 2 if self.kind == COSINE else 1


_METRIC_SPECS = (
    MetricSpec("euclidean", MINKOWSKI, power=2.0, learns_weights=True),
    MetricSpec("manhattan", MINKOWSKI, power=1.0, learns_weights=True),
    MetricSpec("minkowski", MINKOWSKI, power=np.nan, takes_p=True),
    MetricSpec("chebyshev", MINKOWSKI, power=np.inf),
    MetricSpec("mahalanobis", MINKOWSKI, power=2.0, fixed_scaling="covariance"),
    MetricSpec(
        "gower",
        GOWER,
        power=1.0,
        fixed_scaling="range",
        missing_policy="skipped",
        takes_components=False,
        learns_weights=True,
    ),
    MetricSpec("cosine", COSINE, power=2.0, missing_policy="error", takes_categorical=False),
    MetricSpec("learned", MINKOWSKI, power=2.0, takes_components=False, uses_embedding=True),
    MetricSpec("nan_euclidean", NAN_EUCLIDEAN, power=2.0, missing_policy="skipped", takes_components=False),
    MetricSpec(
        "haversine",
        HAVERSINE,
        power=2.0,
        fixed_scaling="unscaled",
        missing_policy="error",
        takes_categorical=False,
        takes_components=False,
    ),
    MetricSpec(
        "precomputed",
        PRECOMPUTED,
        power=np.nan,
        fixed_scaling="unscaled",
        missing_policy="error",
        takes_categorical=False,
        takes_components=False,
    ),
)
METRICS = {spec.name: spec for spec in _METRIC_SPECS}
_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}


def resolve_metric_name(name: object, choices: Collection[str] = METRICS) -> MetricName:
    """Return the canonical name for a metric name or alias, or raise ValueError if it is not in `choices`."""
    if isinstance(name, str):
        name = _ALIASES.get(name, name)
    check_choice("metric", name, choices)
    return cast("MetricName", name)


def get_metric_spec(name: object, p: object, choices: Collection[str] = METRICS) -> MetricSpec:
    """Validate the parameters `metric` and `p`, and return the metric's specification with its exponent."""
    spec = METRICS[resolve_metric_name(name, choices)]
    if not spec.takes_p:
        if p is not None:
            raise ValueError(
                Message(
                    "{@p=} has no meaning for {@metric=}. Use {@metric=minkowski}, or leave out {@p}.",
                    p=p,
                    metric=name,
                )
            )
        return spec
    if isinstance(p, bool) or not isinstance(p, Real) or not float(p) >= 1:
        raise ValueError(
            Message("{@metric=} needs an exponent of at least 1, not {p!r}: give {@p}.", metric=name, p=p)
        )
    return spec._replace(power=float(p))


def check_sparse_support(spec: MetricSpec) -> None:
    """Raise ValueError if the metric does not support sparse input."""
    if not spec.takes_sparse:
        raise ValueError(
            Message(
                "{@metric=} does not support sparse input. Use 'euclidean', 'manhattan' or 'cosine', or .toarray().",
                metric=spec.name,
            )
        )
