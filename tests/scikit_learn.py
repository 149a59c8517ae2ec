"""Run scikit-learn's own `test_neighbors.py`, from the installed package, against our classifiers and regressors.

The run fails if a test fails that is not in `EXPECTED_FAILURES`, if a listed test passes, or if an entry matches no
test. Command-line arguments are passed to pytest.
"""

import re
import sys
from typing import NamedTuple

import pytest
from sklearn import neighbors
from sklearn.neighbors._base import KNeighborsMixin

import vizinho


class ExpectedFailure(NamedTuple):
    test_name: str
    reason: str
    #: If given, only the cases whose id matches this regular expression fail.
    case_pattern: str = ""

    def matches(self, item):
        return item.originalname == self.test_name and re.search(self.case_pattern, item.name) is not None


EXPECTED_FAILURES = [
    ExpectedFailure(
        "test_neigh_predictions_algorithm_agnosticity",
        "metric must be a name, not a DistanceMetric",
        case_pattern="KNeighborsRegressor.*DM_euclidean",
    ),
    ExpectedFailure(
        "test_unsupervised_inputs",
        "X must be a table, not a fitted tree",
        case_pattern="KNeighbors(Classifier|Regressor)",
    ),
    ExpectedFailure(
        "test_radius_neighbors_classifier_when_no_neighbors",
        "the nearest row votes, instead of an error, if none is within the radius",
        case_pattern="-None-",
    ),
    ExpectedFailure(
        "test_radius_neighbors_regressor",
        "the nearest row votes, instead of NaN and a warning, if none is within the radius",
    ),
    ExpectedFailure(
        "test_KNeighborsClassifier_raise_on_all_zero_weights",
        "all the training targets vote, instead of an error, if every neighbour has weight 0",
    ),
    ExpectedFailure(
        "test_neighbors_minkowski_semimetric_algo_warn", "p below 1 is not a metric, and is an error"
    ),
    ExpectedFailure(
        "test_neighbors_minkowski_semimetric_algo_error", "the error for p below 1 has another text"
    ),
    ExpectedFailure("test_neighbors_validate_parameters", "the errors have other texts"),
    ExpectedFailure("test_metric_params_interface", "there is no metric_params"),
    ExpectedFailure("test_kneighbors_regressor_sparse", "sparse queries are accepted with any algorithm"),
    ExpectedFailure("test_predict_sparse_ball_kd_tree", "sparse queries are accepted with any algorithm"),
]

#: For each of scikit-learn's classes: ours, the name of its first parameter, and scikit-learn's default for that.
REPLACEMENTS = {
    "KNeighborsClassifier": (vizinho.KNNClassifier, "n_neighbors", 5),
    "KNeighborsRegressor": (vizinho.KNNRegressor, "n_neighbors", 5),
    "RadiusNeighborsClassifier": (vizinho.RadiusClassifier, "radius", 1.0),
    "RadiusNeighborsRegressor": (vizinho.RadiusRegressor, "radius", 1.0),
}
#: Parameters that only select a search strategy, and have no counterpart.
IGNORED_PARAMS = ("algorithm", "leaf_size")


class ExpectedFailurePlugin:
    """Marks the tests in `EXPECTED_FAILURES` as strict expected failures."""

    @pytest.hookimpl(tryfirst=True)  # Before any tests are deselected.
    def pytest_collection_modifyitems(self, items):
        for failure in EXPECTED_FAILURES:
            matching_items = [item for item in items if failure.matches(item)]
            if not matching_items:
                raise pytest.UsageError(f"No test matches {failure}.")
            for item in matching_items:
                item.add_marker(pytest.mark.xfail(reason=failure.reason, strict=True))


def remove_ignored_params(params):
    return {name: value for name, value in params.items() if name not in IGNORED_PARAMS}


def make_adapter(sklearn_name):
    """Return a subclass of our estimator that has scikit-learn's name and defaults, and so does not scale."""
    estimator_class, first_param, first_default = REPLACEMENTS[sklearn_name]
    # One test uses this mixin to tell k-NN from radius estimators. Our classes override all its methods.
    marker_class = KNeighborsMixin if first_param == "n_neighbors" else object

    class Adapter(estimator_class, marker_class):
        def __init__(self, first_value=first_default, /, **params):
            defaults = {first_param: first_value, "scale": None}
            estimator_class.__init__(self, **(defaults | remove_ignored_params(params)))

        @classmethod
        def _get_param_names(cls):
            return estimator_class._get_param_names()

        def set_params(self, **params):
            return super().set_params(**remove_ignored_params(params))

    Adapter.__name__ = sklearn_name
    return Adapter


def main():
    for sklearn_name in REPLACEMENTS:
        setattr(neighbors, sklearn_name, make_adapter(sklearn_name))
    options = ["-q", "--tb=line", "-p", "no:cacheprovider", "-o", "filterwarnings=ignore", *sys.argv[1:]]
    return pytest.main(
        [*options, "--pyargs", "sklearn.neighbors.tests.test_neighbors"], plugins=[ExpectedFailurePlugin()]
    )


if __name__ == "__main__":
    sys.exit(main())
