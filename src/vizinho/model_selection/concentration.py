"""A diagnostic for distance concentration: in many dimensions, the nearest row is almost as far as any other."""

from typing import NamedTuple

import numpy as np

from vizinho.i18n.messages import Message
from vizinho.jit.threads import resolve_thread_count
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.predictor import FittedModel, Predictor
from vizinho.preprocessing.steps import Projection
from vizinho.search.distance import fill_distance_matrix, make_points, make_queries

#: The number of training rows whose distance ratio is measured.
_QUERY_COUNT = 200
#: The number of rows over which each query's median distance is taken.
_REFERENCE_COUNT = 1_000
#: 1,000 rows of independent Gaussian features reach this ratio at about 22 features. Images of digits stay below it.
_MIN_CONCENTRATED_RATIO = 0.6
#: Smaller tables get no advice. Their rows can be equidistant because they are few, or have unique categories.
_MIN_ROWS = 20
_MIN_FEATURES = 15


class Concentration(NamedTuple):
    """The result of `measure_concentration`.

    Attributes
    ----------
    ratio : float
        A row's distance to its nearest neighbour divided by its median distance to the other rows, as the median over
        a sample of rows. Near 1, neighbours are uninformative. It is NaN for a model with one row.
    advice : str or None
        Suggested remedies if `ratio` is at least 0.6 on at least 15 columns and 20 rows. Otherwise None, and always
        None for `metric="learned"`.
    """

    ratio: float
    advice: str | None


def measure_concentration(model: FittedModel) -> Concentration:
    """Measure whether a model's nearest neighbours are much nearer than its other training rows.

    With many irrelevant columns all distances become similar, and neighbours carry little information.

    Parameters
    ----------
    model : KNNClassifier or KNNRegressor
        A fitted model whose training rows are dense and on this machine.

    Returns
    -------
    Concentration
        A named tuple of `ratio`, a typical row's nearest distance divided by its median distance, and `advice`, a
        sentence with remedies if the ratio is high and otherwise None.

    Examples
    --------
    >>> import numpy as np
    >>> from vizinho import KNNClassifier
    >>> X = np.random.default_rng(0).normal(size=(200, 100))
    >>> concentration = measure_concentration(KNNClassifier(5).fit(X, X[:, 0] > 0))
    >>> round(concentration.ratio, 1), concentration.advice is not None
    (0.8, True)
    """
    predictor = model.fitted_
    thread_count = resolve_thread_count(model.n_jobs)
    predictor.neighbors.require_dense_rows("measure_concentration")
    if len(predictor) < 2:
        return Concentration(np.nan, None)

    ratio = _compute_distance_ratio(predictor, thread_count)
    feature_count = np.count_nonzero(predictor.transformer.weights)
    is_small = len(predictor) < _MIN_ROWS or feature_count < _MIN_FEATURES
    if ratio < _MIN_CONCENTRATED_RATIO or is_small or predictor.transformer.overfits_training_rows:
        return Concentration(ratio, None)
    advice = Message(
        "Across {column_count:,} columns, a row's nearest neighbour is {ratio:.0%} as far away as a typical row, "
        "so neighbours mean little. Try {remedies}.",
        column_count=feature_count,
        ratio=ratio,
        remedies=Message(", or ").join(_list_remedies(predictor)),
    )
    return Concentration(ratio, advice)


def _compute_distance_ratio(predictor: Predictor, thread_count: int) -> float:
    dataset = Dataset.from_predictor(predictor)
    neighbors = predictor.neighbors
    queries = neighbors.make_leave_one_out_queries(dataset.sample_indices(_QUERY_COUNT))
    references = neighbors.make_leave_one_out_queries(dataset.sample_indices(_REFERENCE_COUNT))

    metric = predictor.transformer.metric
    distances = np.empty((len(queries), len(references)))
    fill_distance_matrix(
        metric, make_points(metric, references.points), make_queries(metric, queries.points), distances
    )
    median_distances = np.median(distances, axis=1)
    nearest_distances = neighbors.kneighbors(queries, 1, thread_count)[0][:, 0]
    ratio = float(np.median(nearest_distances / np.where(median_distances > 0, median_distances, 1)))
    # A metric of degree 2, such as the squared Euclidean distance, squares the ratio.
    return ratio ** (1 / predictor.transformer.metric_spec.degree)


def _list_remedies(predictor: Predictor) -> list[Message]:
    """Return the remedies that the model's metric supports."""
    transformer = predictor.transformer
    remedies = [Message("dropping irrelevant columns")]
    if transformer.metric_spec.learns_weights and not predictor.fit_params.distance.learns_weights:
        remedies.append(Message("learned column weights"))
    has_numeric_features = transformer.schema.numeric_feature_count > 0
    if transformer.metric_spec.takes_components and has_numeric_features:
        if transformer.get_step(Projection):
            remedies.append(Message("fewer components"))
        else:
            remedies.append(Message("principal components"))
    return remedies
