"""The `n_components` parameter, which replaces the numeric features by their principal components."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message
from vizinho.prediction.targets import Targets
from vizinho.preprocessing.steps import Projection
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.preprocessing.whitening import VARIANCE_TOLERANCE

#: PCA is fitted on a sample of at most this many values, unless that gives fewer than `_MIN_SAMPLE_ROWS` rows.
_MAX_SAMPLE_VALUES = 20_000_000
_MIN_SAMPLE_ROWS = 10_000


def check_n_components(n_components: Any, transformer: FeatureTransformer) -> None:
    """Raise a ValueError unless `n_components` is valid for the metric and the features of `transformer`."""
    if isinstance(n_components, Integral) and not isinstance(n_components, bool):
        is_valid = int(n_components) >= 1
    else:
        is_valid = isinstance(n_components, Real) and 0 < float(n_components) < 1
    if not is_valid:
        raise ValueError(
            Message(
                "{@n_components} must be a number of components, or a fraction of the variance between 0 and 1, "
                "not {value!r}.",
                value=n_components,
            )
        )
    if not transformer.metric_spec.takes_components:
        raise ValueError(
            Message(
                "{metric_name} compares the original columns, so it does not support {@n_components}. Try "
                "{@metric=manhattan}.",
                metric_name=transformer.metric_spec.name.title(),
            )
        )
    numeric_count = transformer.schema.numeric_feature_count
    if n_components > numeric_count:
        raise ValueError(
            Message(
                "{@n_components=} is too many: X has {numeric_count} numeric or ordinal columns "
                "(n_features={feature_count}), and nominal columns are not projected.",
                n_components=n_components,
                numeric_count=numeric_count,
                feature_count=len(transformer.weights),
            )
        )


def fit_projection(
    transformer: FeatureTransformer,
    sample_rows: Callable[[int], tuple[NDArray, Targets]],
    n_components: int | float,
    thread_count: int,
) -> FeatureTransformer:
    """Append a projection on the principal components of the scaled and weighted numeric features.

    `sample_rows(size)` returns `X_encoded` and the targets of at most `size` training rows. If those rows are
    constant, `transformer` is returned unchanged.
    """
    from sklearn.decomposition import PCA

    sample_size = max(_MIN_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // len(transformer.weights))
    X_sample, _ = sample_rows(sample_size)
    weight_factors = transformer.numeric_weight_factors
    weighted = transformer.standardize(X_sample, thread_count) * weight_factors
    if not np.ptp(weighted, axis=0).any():
        return transformer

    # Both solvers are exact. The result of the randomized solver would depend on the column order.
    row_count, feature_count = weighted.shape
    solver = "covariance_eigh" if row_count > feature_count else "full"
    pca = PCA(min(n_components, row_count, feature_count), svd_solver=solver).fit(weighted)

    # Components without variance have arbitrary directions, and are dropped.
    has_variance = pca.explained_variance_ > VARIANCE_TOLERANCE * pca.explained_variance_[0]
    matrix = weight_factors[:, None] * pca.components_[has_variance].T
    if transformer.metric_spec.takes_covariance:
        matrix = matrix / np.sqrt(pca.explained_variance_[has_variance])
    return transformer.with_steps(Projection(np.ascontiguousarray(matrix)))
