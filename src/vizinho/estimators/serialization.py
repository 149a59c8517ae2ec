"""Conversion between fitted models and model files. docs/model-file.md describes the format.

This module does not import scikit-learn, so that `vizinho predict` starts quickly.
"""

from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from vizinho.distributed.client import get_client
from vizinho.estimators.source_schema import SourceSchema
from vizinho.files.model import read_arrays, remove_shards, translate_parse_errors, write_arrays
from vizinho.jit.threads import resolve_thread_count
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.outlier_factor import OutlierModel
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.regression import RegressionTargets
from vizinho.prediction.targets import Targets
from vizinho.preprocessing.array_checks import Arrays, Record, check_saved
from vizinho.preprocessing.json_values import from_json, to_json
from vizinho.preprocessing.neighbor_index import NeighborIndex
from vizinho.preprocessing.pipeline import restore_transformer
from vizinho.preprocessing.saved_rows import restore_training_rows
from vizinho.preprocessing.transformer import FeatureTransformer

#: The values of a model file's "estimator" key.
type EstimatorKind = Literal[
    "classifier",
    "regressor",
    "radius classifier",
    "radius regressor",
    "neighbors",
    "transformer",
    "imputer",
    "outliers",
]
#: The types of an estimator's `fitted_`.
type FittedState = NeighborIndex | Predictor | OutlierModel

_TARGET_CLASSES: dict[EstimatorKind, type[ClassificationTargets | RegressionTargets]] = {
    "classifier": ClassificationTargets,
    "regressor": RegressionTargets,
    "radius classifier": ClassificationTargets,
    "radius regressor": RegressionTargets,
}
#: The estimators whose fitted state is only a `NeighborIndex`.
_INDEX_ONLY_KINDS = ("neighbors", "transformer", "imputer")


class SavedModel(NamedTuple):
    """The contents of a model file, ready to be queried."""

    kind: EstimatorKind
    params: dict[str, Any]
    #: A `FittedState` of the type that `kind` implies.
    fitted: Any
    origin: SourceSchema
    #: The saved `n_jobs`, resolved on this machine.
    thread_count: int


def write_model(
    path: str | PathLike[str],
    kind: EstimatorKind,
    params: Mapping[str, Any],
    fitted: FittedState,
    origin: SourceSchema | None,
) -> None:
    """Write a model file atomically. `device` is left out of `params`, because `load` selects it."""
    saved_params = {name: to_json(value) for name, value in params.items() if name != "device"}
    if params.get("time") is None and not params.get("trend"):
        # These two parameters are saved only for a model of a time series.
        saved_params.pop("time", None)
        saved_params.pop("trend", None)
    model_record, model_arrays = fitted.get_state()
    if origin is None:
        origin = SourceSchema.from_transformer(fitted.transformer)
    origin_record, origin_arrays = origin.get_state()
    record = {"estimator": kind, "params": saved_params, **model_record, "origin": origin_record}
    arrays = {**model_arrays, **origin_arrays}

    if isinstance(fitted, Predictor) and fitted.neighbors.local_rows is None:
        from vizinho.distributed.storage import write_sharded_model

        write_sharded_model(fitted, Path(path).expanduser(), record, arrays)
    else:
        write_arrays(path, record, arrays)
        # The file may have replaced the manifest of a sharded model.
        remove_shards(path)


def read_model(path: str, device: str) -> SavedModel:
    """Read and validate a model file, then index its rows on `device`."""
    record, arrays = read_arrays(path)
    with translate_parse_errors(path):
        kind = record["estimator"]
        params = {name: from_json(value) for name, value in record["params"].items()}
        transformer = restore_transformer(record, arrays)
        thread_count = resolve_thread_count(params["n_jobs"])
        X_encoded = None
        input_rows = None
        if "shards" not in record:
            X_encoded, input_rows = restore_training_rows(arrays, transformer, thread_count)
        origin = SourceSchema.restore(record["origin"], arrays, transformer)
        local_row_count = None if X_encoded is None else len(X_encoded)
        build_fitted = _restore_fitted(record, arrays, transformer, local_row_count)

    # Errors from here on, such as a missing GPU or cluster, do not mean that the file is corrupt.
    if X_encoded is None:
        get_client()  # Raises a clear error if Dask is not installed, before the import below can fail.
        from vizinho.distributed.storage import read_shards

        restore_targets = partial(_restore_shard_targets, record, arrays)
        searcher = read_shards(path, record, transformer, restore_targets, device)
        neighbor_index = NeighborIndex(transformer, searcher)
    else:
        neighbor_index = NeighborIndex.build(transformer, X_encoded, thread_count, device, input_rows)
    return SavedModel(kind, params, build_fitted(neighbor_index), origin, thread_count)


def _restore_fitted(
    record: Record, arrays: Arrays, transformer: FeatureTransformer, local_row_count: int | None
) -> Callable[[NeighborIndex], FittedState]:
    """Validate the fitted state, and return a function that combines it with the neighbour index.

    `local_row_count` is None for a sharded model.
    """
    kind = record["estimator"]
    if kind in _TARGET_CLASSES:
        targets = _TARGET_CLASSES[kind].restore(record, arrays, local_row_count)
        row_count = transformer.statistics.row_count if local_row_count is None else local_row_count
        return Predictor.restore(record, arrays, transformer, targets, row_count)

    check_saved(local_row_count is not None, "shards")
    if kind == "outliers":
        return OutlierModel.restore(record, arrays, local_row_count or 0)
    check_saved(kind in _INDEX_ONLY_KINDS, "estimator")
    return lambda neighbor_index: neighbor_index


def _restore_shard_targets(
    record: Record, manifest_arrays: Arrays, shard_arrays: Arrays, row_count: int
) -> Targets:
    target_class = _TARGET_CLASSES[record["estimator"]]
    return target_class.restore(record, {**manifest_arrays, **shard_arrays}, row_count)
