"""Predict test rows, one batch or fold at a time, and pool the outcomes into an `Evaluation`.

An outcome table has one row per test row, and these columns:

- `truth`, `predicted` and `baseline`. Class labels are text, because folds need not have the same classes.
- `p_<label>`: the predicted probability of each class.
- `requested_coverage`, `is_covered` and `size`, if prediction sets or intervals were requested.
- `weight`, if there are sample weights.
- The baselines of a time series, which `vizinho.validation.naive_forecasts` describes.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.i18n.formatting import natural_sort_key
from vizinho.i18n.messages import Message
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.labels import match_labels
from vizinho.prediction.metadata import SplitConstraints
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.regression import RegressionTargets
from vizinho.prediction.targets import Targets
from vizinho.preprocessing.columns import CategoricalColumn, InputColumn, to_categorical
from vizinho.preprocessing.encoders.numeric import NumericEncoder
from vizinho.report.summaries import EstimateKind
from vizinho.search.searcher import Queries
from vizinho.validation.class_evaluation import ClassEvaluation
from vizinho.validation.evaluation import Evaluation
from vizinho.validation.intervals import compute_variance_inflation
from vizinho.validation.naive_forecasts import collect_naive_forecasts, forecast_for_model
from vizinho.validation.value_evaluation import ValueEvaluation

#: Probabilities take memory for every pair of a row and a class, so they are not stored for more classes than this.
MAX_PROBABILITY_CLASSES = 50
#: The cost of a prediction if its true or predicted label is not in the model's cost matrix.
UNSEEN_LABEL_COST = 1


def predict_outcomes(
    predictor: Predictor,
    queries: Queries,
    y: InputColumn,
    *,
    coverage: float | None = None,
    sample_weight: NDArray[np.float64] | None = None,
    thread_count: int,
) -> pl.DataFrame:
    """Return the outcome table of `queries`, whose true targets are `y`.

    With a `coverage`, `predictor` must be calibrated.
    """
    targets = predictor.targets
    if isinstance(targets, ClassificationTargets):
        outcomes = _predict_classes(predictor, targets, queries, to_categorical(y), coverage, thread_count)
    else:
        outcomes = _predict_values(predictor, queries, y, coverage, thread_count)
    outcomes = outcomes.with_columns(baseline=pl.lit(_predict_baseline(targets)))
    if coverage is not None:
        outcomes = outcomes.with_columns(requested_coverage=coverage)
    if sample_weight is not None:
        outcomes = outcomes.with_columns(weight=sample_weight)
    return outcomes


def pool_outcomes(outcomes: Sequence[pl.DataFrame], targets: Targets) -> ClassEvaluation | ValueEvaluation:
    """Evaluate the outcomes of the batches of a test table, for a model that was fitted on `targets`."""
    return _make_evaluation(outcomes, targets, SplitConstraints())


def pool_fold_outcomes(
    outcomes: Sequence[pl.DataFrame],
    targets: Targets,
    constraints: SplitConstraints,
    *,
    row_count: int,
    is_tuned: bool,
) -> ClassEvaluation | ValueEvaluation:
    """Evaluate the outcomes of cross-validation, which has one table per fold.

    `targets` are those of the final model, `constraints` are those of the test rows in the order of `outcomes`,
    `row_count` is the size of the table, and `is_tuned` is whether each fold ran its own parameter search.
    """
    if constraints.times is not None:
        estimate = EstimateKind.LATER_ROWS
    elif len(outcomes) == 1:
        estimate = EstimateKind.HELD_OUT_ROWS
    elif is_tuned:
        estimate = EstimateKind.NESTED_FOLDS
    else:
        estimate = EstimateKind.FOLDS
    evaluation = _make_evaluation(outcomes, targets, constraints)
    training_row_count = row_count - evaluation.rows / len(outcomes)
    return replace(
        evaluation,
        estimate=estimate,
        fold_count=len(outcomes),
        variance_inflation=compute_variance_inflation(evaluation.rows, training_row_count),
    )


def describe_unseen_labels(evaluation: Evaluation, targets: Targets) -> list[str]:
    """Return a warning if the test rows have labels that the training `targets` lack, or else an empty list."""
    if not (isinstance(evaluation, ClassEvaluation) and isinstance(targets, ClassificationTargets)):
        return []
    training_labels = set(_format_labels(targets))
    unseen_labels = [label for label in evaluation.labels if label not in training_labels]
    if not unseen_labels:
        return []
    return [
        Message(
            "y has labels that training never saw, which count as errors: {labels:list}.",
            labels=unseen_labels,
        )
    ]


def describe_untested_labels(evaluation: Evaluation, targets: Targets) -> list[str]:
    """Return a warning if the training `targets` have classes without test rows, or else an empty list."""
    if not (isinstance(evaluation, ClassEvaluation) and isinstance(targets, ClassificationTargets)):
        return []
    tested_labels = {evaluation.labels[code] for code in np.flatnonzero(evaluation.support)}
    untested_labels = [label for label in _format_labels(targets) if label not in tested_labels]
    if not untested_labels:
        return []
    return [
        Message(
            "no tested row has the class {labels:list}, so the error says nothing of it.",
            labels=untested_labels,
        )
    ]


def _predict_classes(
    predictor: Predictor,
    targets: ClassificationTargets,
    queries: Queries,
    y: CategoricalColumn,
    coverage: float | None,
    thread_count: int,
) -> pl.DataFrame:
    """Return the columns of a classifier's outcome table that depend on its predictions."""
    # `labels` lists the training labels, and then those that only `y` has.
    labels, category_codes = match_labels(targets.labels, y.categories)
    true_codes = category_codes[y.codes]
    class_count = len(targets.labels)

    probability_columns = {}
    if class_count <= MAX_PROBABILITY_CLASSES:
        probabilities = predictor.predict_proba(queries, thread_count)
        predicted_codes = targets.select_classes(probabilities)
        probability_columns = {f"p_{labels[code]}": probabilities[:, code] for code in range(class_count)}
    else:
        predicted_codes = predictor.predict_encoded(queries, thread_count)

    label_series = pl.Series(labels, dtype=pl.String)
    outcomes = pl.DataFrame(
        {
            "truth": label_series.gather(true_codes),
            "predicted": label_series.gather(predicted_codes),
            **probability_columns,
        }
    )
    if coverage is None:
        return outcomes
    prediction_sets = predictor.predict_region(queries, coverage, thread_count)
    is_seen = true_codes < class_count
    is_covered = np.zeros(len(true_codes), bool)
    is_covered[is_seen] = prediction_sets[is_seen, true_codes[is_seen]]
    return outcomes.with_columns(is_covered=is_covered, size=prediction_sets.sum(axis=1))


def _predict_values(
    predictor: Predictor,
    queries: Queries,
    y: InputColumn,
    coverage: float | None,
    thread_count: int,
) -> pl.DataFrame:
    """Return the columns of a regressor's outcome table that depend on its predictions, and any naive forecasts."""
    y_true = NumericEncoder("y").encode_column(y).astype(np.float64)
    if np.isinf(y_true).any():
        raise ValueError(
            Message("y has an infinite value, so no error is finite. Drop that row, or fill it in.")
        )
    y_pred = predictor.predict_encoded(queries, thread_count).ravel()
    outcomes = pl.DataFrame({"truth": y_true, "predicted": y_pred})
    outcomes = outcomes.with_columns(forecast_for_model(predictor, queries.X_encoded))
    if coverage is None:
        return outcomes
    lower, upper = predictor.predict_region(queries, coverage, thread_count).reshape(-1, 2).T
    return outcomes.with_columns(is_covered=(lower <= y_true) & (y_true <= upper), size=upper - lower)


def _predict_baseline(targets: Targets) -> str | float:
    """Return the most frequent label of `targets`, or their mean."""
    if isinstance(targets, ClassificationTargets):
        return _format_labels(targets)[int(targets.prior_counts.argmax())]
    assert isinstance(targets, RegressionTargets)
    return targets.means.item()


def _format_labels(targets: ClassificationTargets) -> list[str]:
    """Return the text of each training label, as it appears in an outcome table."""
    labels, _ = match_labels(targets.labels, [])
    return labels


def _make_evaluation(
    outcomes: Sequence[pl.DataFrame], targets: Targets, constraints: SplitConstraints
) -> ClassEvaluation | ValueEvaluation:
    """Concatenate the outcome tables, and convert them to the evaluation for the task of `targets`."""
    table = pl.concat(outcomes, how="diagonal")
    if constraints.times is None:
        # The mean of a training fold is negatively correlated with that of its test fold, which overstates the
        # baseline's error. So use the baseline of all the rows, except in a time series, where that would leak later
        # targets.
        table = table.with_columns(baseline=pl.lit(_predict_baseline(targets)))

    weights = table["weight"].to_numpy() if "weight" in table else np.ones(len(table))
    if not weights.any():
        raise ValueError(
            Message("All the tested rows have a weight of zero, so there is no error to measure.")
        )
    weights = weights / weights.mean()

    evaluation: ClassEvaluation | ValueEvaluation
    if isinstance(targets, ClassificationTargets):
        evaluation = _make_class_evaluation(table, targets, weights)
    else:
        evaluation = ValueEvaluation(
            truth=table["truth"].to_numpy(),
            predicted=table["predicted"].to_numpy(),
            baseline=table["baseline"].to_numpy(),
            weights=weights,
            **collect_naive_forecasts(table, weights)._asdict(),
        )
    if "is_covered" in table:
        coverage, mean_size = table.select("is_covered", "size").mean().row(0)
        evaluation = replace(
            evaluation, coverage=coverage, mean_size=mean_size, asked_coverage=table["requested_coverage"][0]
        )
    return replace(evaluation, dependence=constraints)


def _make_class_evaluation(
    table: pl.DataFrame, targets: ClassificationTargets, weights: NDArray[np.float64]
) -> ClassEvaluation:
    label_columns = table.select("truth", "predicted", "baseline")
    labels = sorted({label for column in label_columns for label in column.unique()}, key=natural_sort_key)
    codes = label_columns.cast(pl.Enum(labels)).select(pl.all().to_physical().cast(pl.Int64))
    training_labels = _format_labels(targets)
    has_probabilities = len(training_labels) <= MAX_PROBABILITY_CLASSES
    return ClassEvaluation(
        truth=codes["truth"].to_numpy(),
        predicted=codes["predicted"].to_numpy(),
        baseline=codes["baseline"].to_numpy(),
        weights=weights,
        labels=labels,
        probabilities=_collect_probabilities(table, labels) if has_probabilities else None,
        positive=None if targets.positive_code is None else training_labels[targets.positive_code],
        coverage_by_class=_compute_class_coverages(table, labels) if "is_covered" in table else None,
        costs=_align_costs(targets, labels),
        balanced=isinstance(targets.class_weight, str) and targets.class_weight == "balanced",
    )


def _compute_class_coverages(table: pl.DataFrame, labels: list[str]) -> dict[str, float]:
    """Return the coverage of each of `labels` that has test rows, in that order."""
    coverages = dict(table.group_by("truth").agg(pl.col("is_covered").mean()).rows())
    return {label: coverages[label] for label in labels if label in coverages}


def _collect_probabilities(table: pl.DataFrame, labels: list[str]) -> NDArray[np.float64]:
    """Return the probabilities of shape (n_rows, n_labels). They are 0 for a class that a fold's model lacks."""
    zeros = pl.zeros(len(table), eager=True)
    columns = [table.get_column(f"p_{label}", default=zeros).fill_null(0) for label in labels]
    return np.column_stack([column.to_numpy() for column in columns])


def _align_costs(targets: ClassificationTargets, labels: list[str]) -> NDArray[np.float64] | None:
    """Return the cost matrix in the order of `labels`, or None if the model has no `costs`."""
    if targets.costs is None or targets.cost_matrix is None:
        return None
    training_codes = {label: code for code, label in enumerate(_format_labels(targets))}
    # An unseen label gets the last row and column, which the padding adds.
    padded = np.pad(targets.cost_matrix, (0, 1), constant_values=UNSEEN_LABEL_COST)
    codes = [training_codes.get(label, -1) for label in labels]
    return padded[np.ix_(codes, codes)]
