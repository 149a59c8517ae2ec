"""Exact k-nearest neighbours for real tables."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vizinho.estimators.classifier import KNNClassifier as KNNClassifier
    from vizinho.estimators.imputer import KNNImputer as KNNImputer
    from vizinho.estimators.loading import load as load
    from vizinho.estimators.outliers import LocalOutlierFactor as LocalOutlierFactor
    from vizinho.estimators.radius import RadiusClassifier as RadiusClassifier
    from vizinho.estimators.radius import RadiusRegressor as RadiusRegressor
    from vizinho.estimators.regressor import KNNRegressor as KNNRegressor
    from vizinho.estimators.tuning import TuningResult as TuningResult
    from vizinho.estimators.tuning import tune as tune
    from vizinho.estimators.unsupervised import KNNTransformer as KNNTransformer
    from vizinho.estimators.unsupervised import NearestNeighbors as NearestNeighbors
    from vizinho.files.errors import TableError as TableError
    from vizinho.files.errors import TableWarning as TableWarning
    from vizinho.files.model import ModelFileError as ModelFileError
    from vizinho.files.reading import read_file as read_file
    from vizinho.files.reading import read_table as read_table
    from vizinho.files.reading import stream_file as stream_file
    from vizinho.files.writing import write_table as write_table
    from vizinho.i18n.language import set_language as set_language
    from vizinho.model_selection.concentration import measure_concentration as measure_concentration
    from vizinho.prediction.predictor import EmptyRowWarning as EmptyRowWarning
    from vizinho.preprocessing.extrapolation import ExtrapolationWarning as ExtrapolationWarning
    from vizinho.preprocessing.pairwise import pairwise_distances as pairwise_distances
    from vizinho.preprocessing.schema import UnseenLevelWarning as UnseenLevelWarning
    from vizinho.report.explanation import Explanation as Explanation
    from vizinho.search.index import Index as Index
    from vizinho.validation.class_evaluation import ClassEvaluation as ClassEvaluation
    from vizinho.validation.value_evaluation import ValueEvaluation as ValueEvaluation
    from vizinho.workflow.auto_fit import auto_fit as auto_fit
    from vizinho.workflow.evaluation import evaluate as evaluate
    from vizinho.workflow.result import FitResult as FitResult

__version__ = "0.3.0"

# Public names are imported on first use, because scikit-learn alone takes over a second to import.
_MODULES_BY_NAME = {
    "ClassEvaluation": "validation.class_evaluation",
    "EmptyRowWarning": "prediction.predictor",
    "Explanation": "report.explanation",
    "ExtrapolationWarning": "preprocessing.extrapolation",
    "FitResult": "workflow.result",
    "Index": "search.index",
    "KNNClassifier": "estimators.classifier",
    "KNNImputer": "estimators.imputer",
    "KNNRegressor": "estimators.regressor",
    "KNNTransformer": "estimators.unsupervised",
    "LocalOutlierFactor": "estimators.outliers",
    "ModelFileError": "files.model",
    "NearestNeighbors": "estimators.unsupervised",
    "RadiusClassifier": "estimators.radius",
    "RadiusRegressor": "estimators.radius",
    "TableError": "files.errors",
    "TableWarning": "files.errors",
    "TuningResult": "estimators.tuning",
    "UnseenLevelWarning": "preprocessing.schema",
    "ValueEvaluation": "validation.value_evaluation",
    "auto_fit": "workflow.auto_fit",
    "evaluate": "workflow.evaluation",
    "load": "estimators.loading",
    "measure_concentration": "model_selection.concentration",
    "pairwise_distances": "preprocessing.pairwise",
    "read_file": "files.reading",
    "read_table": "files.reading",
    "set_language": "i18n.language",
    "stream_file": "files.reading",
    "tune": "estimators.tuning",
    "write_table": "files.writing",
}

# Hidden from type checkers, which would otherwise accept any misspelled name.
if not TYPE_CHECKING:
    __all__ = sorted(_MODULES_BY_NAME)

    def __getattr__(name: str) -> object:
        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"module 'vizinho' has no attribute {name!r}")
        try:
            return getattr(import_module(f"vizinho.{_MODULES_BY_NAME[name]}"), name)
        except AttributeError as error:  # Python would report "cannot import name", and hide the cause.
            raise ImportError(
                f"vizinho.{name} could not be loaded: {error}. If packages were upgraded while this Python was "
                "running, as in a notebook, restart it."
            ) from error

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
