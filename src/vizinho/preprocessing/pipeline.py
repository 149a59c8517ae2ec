"""Construction of a `FeatureTransformer`, from the distance parameters and the training rows or from a model file."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message, Parameter, check_choice
from vizinho.parsing.column_names import find_column_index
from vizinho.preprocessing.array_checks import Arrays, Record, check_saved, read_saved_array
from vizinho.preprocessing.embedding import Embedding, EmbeddingTransformer
from vizinho.preprocessing.haversine import LONGITUDE_FIRST_KEY, HaversineTransformer, detect_longitude_first
from vizinho.preprocessing.json_values import from_json
from vizinho.preprocessing.params import SCALE_NAMES, DistanceParams
from vizinho.preprocessing.scaling import check_explicit_scales, compute_scales, expand_numeric_scales
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.statistics import (
    BlockMapper,
    FeatureStatistics,
    compute_sparse_statistics,
    compute_statistics,
    make_block_mapper,
)
from vizinho.preprocessing.steps import (
    CategoryPositions,
    Projection,
    Scaling,
    Step,
    StepShape,
    Warp,
    Whitening,
)
from vizinho.preprocessing.time_trend import TimeTrend
from vizinho.preprocessing.transformer import TIME_FEATURES_KEY, FeatureTransformer
from vizinho.preprocessing.whitening import check_covariance, compute_whitening_from_covariance, fit_whitening
from vizinho.search.distance import HAVERSINE
from vizinho.search.input_checks import is_sparse
from vizinho.search.metrics import MetricSpec, check_sparse_support, get_metric_spec

#: The steps that a model file can contain in addition to `Scaling`.
_OPTIONAL_STEP_TYPES: tuple[type[Step], ...] = (
    Warp,
    CategoryPositions,
    Whitening,
    Projection,
    Embedding,
    TimeTrend,
)


def fit_transformer(
    schema: Schema, X_encoded: NDArray, params: DistanceParams, thread_count: int
) -> FeatureTransformer:
    """Call `fit_transformer_on_blocks` for a dense or sparse matrix in memory."""
    if not is_sparse(X_encoded):
        return fit_transformer_on_blocks(schema, make_block_mapper(X_encoded, thread_count), params)
    check_sparse_support(get_metric_spec(params.metric, params.p))
    if params.scales_by_quartiles or params.n_components is not None or params.learns_weights:
        raise ValueError(
            Message(
                "Sparse input does not support {@scale=robust}, {@scale=trimmed}, {@n_components} or "
                "{@feature_weights=learn}. Use .toarray()."
            )
        )
    statistics = compute_sparse_statistics(X_encoded)
    # The remaining options need only the statistics, so there are no blocks to read.
    return fit_transformer_on_blocks(
        schema, map_blocks=lambda function: [], params=params, statistics=statistics
    )


def fit_transformer_on_blocks(
    schema: Schema,
    map_blocks: BlockMapper,
    params: DistanceParams,
    statistics: FeatureStatistics | None = None,
) -> FeatureTransformer:
    """Validate `params`, and fit the scaling and whitening to the rows that `map_blocks` visits.

    `statistics` are computed unless they are passed. `vizinho.metric_learning` adds learned weights, an embedding or
    principal components to the result.
    """
    metric_spec = get_metric_spec(params.metric, params.p)
    _check_supported_params(metric_spec, params)
    weights = _check_feature_weights(schema, None if params.learns_weights else params.feature_weights)
    if statistics is None:
        statistics = compute_statistics(map_blocks)

    covariance = None
    if params.covariance is not None:
        covariance = check_covariance(schema, metric_spec, params)
        scales = expand_numeric_scales(schema, np.sqrt(np.diag(covariance)))
    elif params.has_explicit_scales:
        scales = check_explicit_scales(schema, metric_spec, params.scale)
    else:
        scales = compute_scales(metric_spec, params.scale, map_blocks, statistics)

    transformer = _make_transformer(schema, metric_spec, weights, statistics, [Scaling(scales)])
    if isinstance(transformer, HaversineTransformer):
        transformer = replace(transformer, is_longitude_first=detect_longitude_first(schema))
    _check_nominal_support(transformer)
    if covariance is not None:
        return transformer.with_steps(compute_whitening_from_covariance(transformer, covariance))
    if metric_spec.takes_covariance and params.n_components is None and len(transformer.numeric_indices) > 0:
        return transformer.with_steps(fit_whitening(transformer, map_blocks))
    return transformer


def restore_transformer(record: Record, arrays: Arrays) -> FeatureTransformer:
    """Rebuild and validate a transformer from the result of `FeatureTransformer.get_state`."""
    schema = Schema.restore(record)
    metric_spec = get_metric_spec(record["metric"], from_json(record["p"]))
    feature_count = len(schema.features)
    weights = read_saved_array(arrays, "weights", feature_count)
    check_saved(weights.min() >= 0 and weights.max() > 0, "weights")
    statistics = FeatureStatistics.restore(record, arrays, feature_count)
    is_used = weights > 0
    check_saved(metric_spec.takes_categorical or not schema.nominal_mask[is_used].any(), "metric")

    shape = StepShape(
        feature_count=feature_count,
        numeric_count=int(np.count_nonzero(is_used & ~schema.nominal_mask)),
        category_count=int(schema.category_offsets[-1]),
    )
    steps: list[Step] = [Scaling.restore(arrays, shape)]
    for step_type in _OPTIONAL_STEP_TYPES:
        if any(name in arrays for name in step_type.ARRAY_NAMES):
            steps.append(step_type.restore(arrays, shape))
    time_indices = tuple(record.get(TIME_FEATURES_KEY, ()))
    check_saved(
        all(type(index) is int and 0 <= index < feature_count for index in time_indices), TIME_FEATURES_KEY
    )
    transformer = _make_transformer(schema, metric_spec, weights, statistics, steps)
    transformer = replace(transformer, time_indices=time_indices)
    if isinstance(transformer, HaversineTransformer):
        return replace(transformer, is_longitude_first=bool(record.get(LONGITUDE_FIRST_KEY)))
    return transformer


def _make_transformer(
    schema: Schema,
    metric_spec: MetricSpec,
    weights: NDArray,
    statistics: FeatureStatistics,
    steps: list[Step],
) -> FeatureTransformer:
    """Instantiate the class that implements the metric and the steps."""
    transformer_type = FeatureTransformer
    if any(isinstance(step, Embedding) for step in steps):
        transformer_type = EmbeddingTransformer
    elif metric_spec.kind == HAVERSINE:
        transformer_type = HaversineTransformer
    return transformer_type(schema, metric_spec, weights, statistics, tuple(steps))


def _check_supported_params(metric_spec: MetricSpec, params: DistanceParams) -> None:
    if not params.has_explicit_scales:
        check_choice("scale", params.scale, SCALE_NAMES)
    if metric_spec.takes_weights:
        return
    for name in ("feature_weights", "n_components"):
        if getattr(params, name) is not None:
            raise ValueError(
                Message(
                    "{@metric=} does not support {parameter}.",
                    metric=metric_spec.name,
                    parameter=Parameter(name),
                )
            )


def _check_nominal_support(transformer: FeatureTransformer) -> None:
    if len(transformer.nominal_indices) > 0 and not transformer.metric_spec.takes_categorical:
        raise ValueError(
            Message(
                "The {metric_name} distance does not support the nominal columns {names:list}. Try "
                "{@metric=gower}.",
                metric_name=transformer.metric_spec.name,
                names=[transformer.schema.feature_names[index] for index in transformer.nominal_indices],
            )
        )


def _check_feature_weights(schema: Schema, feature_weights: Any) -> NDArray[np.float64]:
    """Validate the `feature_weights` parameter, and return one weight for each feature.

    It is None, a sequence, or a mapping in which an absent column has weight 1.
    """
    column_weights = np.ones(len(schema.input_names))
    if hasattr(feature_weights, "items"):
        for key, weight in feature_weights.items():
            column_weights[find_column_index(schema.input_names, key, "feature_weights")] = weight
    elif feature_weights is not None:
        if np.shape(feature_weights) == column_weights.shape:
            column_weights[:] = feature_weights
        elif np.shape(feature_weights) == (len(schema.features),) and not schema.has_derived_features:
            # The sequence omits the dropped columns.
            column_weights[schema.input_indices] = feature_weights
        else:
            raise ValueError(
                Message(
                    "{@feature_weights} must give one weight for each of {column_count} columns, or in a "
                    "classifier or regressor be 'learn', not {value!r}.",
                    column_count=len(column_weights),
                    value=feature_weights,
                )
            )
    weights = column_weights[schema.input_indices]
    if schema.series is not None and not schema.series.is_time_compared:
        weights[schema.series.time_index] = 0
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError(
            Message(
                "{@feature_weights} must be finite, not negative, and not all 0, but are {value!r}.",
                value=feature_weights,
            )
        )
    return weights
