"""The parameters that define a distance, and their types."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from numpy.typing import ArrayLike, NDArray

from vizinho.i18n.messages import Message, Parameter
from vizinho.search.input_checks import coerce_integer, is_sparse
from vizinho.search.metrics import METRICS, get_metric_spec, resolve_metric_name

ScaleName = Literal["auto", "standard", "range", "robust", "trimmed"]
#: One number for each column, in column order or keyed by column name or index.
ColumnValues = Sequence[float] | NDArray[Any] | Mapping[Any, float]
#: The `scale` parameter: the name of a statistic, a divisor for each numeric column, or None for no scaling.
Scale = ScaleName | ColumnValues | None
#: The `feature_weights` parameter of a function or estimator that has no targets.
FeatureWeights = ColumnValues | None
#: The `feature_weights` parameter of a classifier or regressor.
LearnableFeatureWeights = Literal["learn"] | FeatureWeights
#: The `covariance` parameter: a square matrix over the numeric columns.
Covariance = ArrayLike | None

SCALE_NAMES: tuple[str | None, ...] = (*get_args(ScaleName), None)


class DistanceParams(NamedTuple):
    """The estimator parameters that define the distance. Changing any other parameter needs no new search.

    The values are the user's, and are validated when a `FeatureTransformer` is fitted. The names and the order of the
    fields are part of the model file format.
    """

    metric: str = "euclidean"
    p: float | None = None
    scale: Any = "standard"
    feature_weights: Any = None
    n_components: int | float | None = None
    covariance: Any = None

    @classmethod
    def from_params(cls, params: Mapping[str, Any], X_encoded: NDArray | None = None) -> "DistanceParams":
        """Select and normalize the distance parameters in `params`. An absent parameter is None.

        As in scikit-learn, `p` applies only to "minkowski", which is Euclidean if `p` is None.
        `scale="auto"` is resolved for the metric and the training rows `X_encoded`, which are dense if omitted.
        """
        metric = params.get("metric")
        p = params.get("p")
        metric_name = resolve_metric_name(metric)
        if not METRICS[metric_name].takes_p:
            p = None
        elif p is None:
            metric_name = "euclidean"
        scale = to_builtin_collection(params.get("scale"))
        if scale == "auto":
            # Scaling a column changes the angles between rows, and cancels the column weights of TF-IDF.
            scale = None if is_sparse(X_encoded) or metric_name == "cosine" else "standard"
        return cls(
            metric=metric_name,
            p=p,
            scale=scale,
            feature_weights=params.get("feature_weights"),
            n_components=coerce_integer(params.get("n_components")),
            covariance=params.get("covariance"),
        )

    @property
    def has_explicit_scales(self) -> bool:
        return isinstance(self.scale, list | tuple | Mapping)

    @property
    def scale_name(self) -> str | None:
        """The name of the scaling in reports and JSON output."""
        return "given" if self.has_explicit_scales else self.scale

    @property
    def scales_by_quartiles(self) -> bool:
        """Whether the scaling needs each feature's quartiles, and so a dense matrix in memory."""
        return self.scale in ("robust", "trimmed")

    @property
    def learns_weights(self) -> bool:
        return isinstance(self.feature_weights, str) and self.feature_weights == "learn"

    @property
    def uses_embedding(self) -> bool:
        return get_metric_spec(self.metric, self.p).uses_embedding

    @property
    def needs_targets(self) -> bool:
        return self.learns_weights or self.uses_embedding

    def check_unsupervised(self) -> None:
        """Raise a ValueError if the distance must be learned from targets."""
        if self.uses_embedding:
            parameter = Parameter("metric", self.metric)
        elif self.learns_weights:
            parameter = Parameter("feature_weights", "learn")
        else:
            return
        raise ValueError(
            Message("{parameter} needs targets. Use KNNClassifier or KNNRegressor.", parameter=parameter)
        )


def to_builtin_collection(scale: Any) -> Any:
    """Convert a pandas Series to a dict and an array to a list, so that `==` with a name is not elementwise."""
    if hasattr(scale, "to_dict"):
        return scale.to_dict()
    if hasattr(scale, "tolist"):
        return scale.tolist()
    return scale
