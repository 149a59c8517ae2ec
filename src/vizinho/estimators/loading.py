"""`load`: read a model file as an estimator."""

import os
from typing import Any

from vizinho.estimators.base import NeighborsEstimator, set_fitted
from vizinho.estimators.classifier import KNNClassifier
from vizinho.estimators.imputer import KNNImputer
from vizinho.estimators.outliers import LocalOutlierFactor
from vizinho.estimators.radius import RadiusClassifier, RadiusRegressor
from vizinho.estimators.regressor import KNNRegressor
from vizinho.estimators.serialization import EstimatorKind, SavedModel, read_model
from vizinho.estimators.unsupervised import KNNTransformer, NearestNeighbors
from vizinho.files.model import translate_parse_errors
from vizinho.search.metrics import DeviceName

_ESTIMATOR_CLASSES: dict[EstimatorKind, type[NeighborsEstimator[Any]]] = {
    "classifier": KNNClassifier,
    "regressor": KNNRegressor,
    "radius classifier": RadiusClassifier,
    "radius regressor": RadiusRegressor,
    "neighbors": NearestNeighbors,
    "transformer": KNNTransformer,
    "imputer": KNNImputer,
    "outliers": LocalOutlierFactor,
}


def load(path: str | os.PathLike[str], *, device: DeviceName = "cpu") -> Any:
    """Read a model that an estimator's `save` method, or `vizinho fit --model`, wrote.

    The loaded model predicts bit for bit as the saved one did, and no longer needs the file. Loading runs no code from
    the file.

    Parameters
    ----------
    path : str or path-like
        The model file. A sharded model also needs the directory `<path>.shards` and a `distributed.Client`.
    device : {"cpu", "cuda"}, default="cpu"
        Device on which to index and search the training rows.

    Returns
    -------
    estimator : object
        A fitted estimator of the class that was saved. The class depends on the file, so annotate the variable to get
        static type checks: `model: KNNClassifier = load(path)`.

    Raises
    ------
    ModelFileError
        If the file is truncated, altered, not a model, or of a newer format. It is a subclass of ValueError.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from vizinho import KNNClassifier, load
    >>> with TemporaryDirectory() as directory:
    ...     KNNClassifier(1).fit([[0], [9]], ["a", "b"]).save(f"{directory}/model.knn")
    ...     model = load(f"{directory}/model.knn")
    >>> model.predict([[8]]).tolist()
    ['b']
    """
    path = os.fspath(path)
    return build_estimator(read_model(path, device), path, device)


def build_estimator(saved: SavedModel, path: str, device: str) -> Any:
    """Return `saved` as a fitted estimator. `path` names the file in error messages."""
    with translate_parse_errors(path):
        estimator = _ESTIMATOR_CLASSES[saved.kind](**saved.params, device=device)
    return set_fitted(estimator, saved.fitted, saved.origin)
