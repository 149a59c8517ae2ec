"""Measure a fitted model's error on a test table or file."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.estimators.source_schema import SourceSchema
from vizinho.estimators.supervised import KNNEstimator
from vizinho.files.column import Column, ColumnKind
from vizinho.files.errors import TableError
from vizinho.files.options import ReadOptions
from vizinho.files.reading import TableStream
from vizinho.files.sources import Source, get_source_name
from vizinho.i18n.formatting import format_label
from vizinho.i18n.messages import Message
from vizinho.i18n.progress import ProgressCallback, track_progress
from vizinho.jit.threads import resolve_thread_count
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.predictor import Predictor, check_coverage
from vizinho.preprocessing.column_reader import read_column
from vizinho.preprocessing.columns import InputColumn, mask_sentinels
from vizinho.preprocessing.input_types import SampleWeightLike, TableLike, TargetLike
from vizinho.preprocessing.sampling import compute_even_ranks
from vizinho.preprocessing.tables import InputTable
from vizinho.preprocessing.vectors import read_sample_weight
from vizinho.validation.class_evaluation import ClassEvaluation
from vizinho.validation.outcomes import describe_unseen_labels, pool_outcomes, predict_outcomes
from vizinho.validation.value_evaluation import ValueEvaluation
from vizinho.workflow.batches import check_read_options, is_file, iter_query_batches, open_query_file
from vizinho.workflow.target import describe_missing_targets, read_target
from vizinho.workflow.training_table import resolve_sample_weight

#: This many test rows are looked up among the training rows, to detect an overlap.
_OVERLAP_SAMPLE_SIZE = 100
#: If the training table has duplicates, warn when more than this fraction of the test rows equal training rows.
_MAX_OVERLAP_FRACTION = 0.1


class SupportsEvaluation[EvaluationT](Protocol):
    """A `KNNClassifier` or `KNNRegressor`, with the class of its evaluation as the type parameter.

    Overloads cannot distinguish the two: scikit-learn is untyped, so mypy accepts its subclasses as any type.
    """

    @property
    def _evaluation_type(self) -> type[EvaluationT]: ...


def evaluate[EvaluationT](
    model: SupportsEvaluation[EvaluationT],
    X: TableLike | Source,
    y: TargetLike | str | None = None,
    *,
    sample_weight: SampleWeightLike | str | None = None,
    coverage: float | None = None,
    progress: bool | ProgressCallback = True,
    **options: Any,
) -> EvaluationT:
    """Measure a model's error on rows that it was not fitted on.

    This is the function behind `vizinho evaluate`.

    Parameters
    ----------
    model : KNNClassifier or KNNRegressor
        A fitted model with one target.
    X : table of shape (n_samples, n_features), path or open file
        The test rows. A file is read in batches, consistently with the training table.
    y : array-like of shape (n_samples,) or str, default=None
        The true targets, or the name of their column in `X`. With a file, it must be a name. By default it is
        the name of the training target, which a model from `auto_fit` remembers. Rows with a missing target are
        left out.
    sample_weight : array-like of shape (n_samples,) or str, default=None
        The weight of each row in the scores, or the name of its column in `X`. With a file, it must be a name.
    coverage : float, default=None
        If given, calibrate the model, and also measure the prediction sets or intervals that should contain the
        true target with this probability.
    progress : bool or callable, default=True
        Whether to show a progress bar for a long file. A callable receives the completed fraction instead.
    **options
        For a file, these options of `read_table`: `sheet`, `header`, `decimal`, `date_order`, `numeric`,
        `separator` and `encoding`.

    Returns
    -------
    evaluation : ClassEvaluation or ValueEvaluation
        The scores of a classifier or of a regressor. Its `warnings` report, for example, unseen labels and test
        rows that are also training rows.

    Raises
    ------
    TypeError
        If `model` is of another class, or `options` has an unknown keyword.
    ValueError
        If `model` has several targets, or no row has a target.
    TableError
        If the file cannot be read, or lacks a column that the model needs.

    See Also
    --------
    auto_fit : Choose a model, and estimate its error without a separate test table.

    Examples
    --------
    >>> from vizinho import KNNClassifier, evaluate
    >>> model = KNNClassifier(1).fit([[0], [1], [8], [9]], [0, 0, 1, 1])
    >>> evaluation = evaluate(model, [[2], [3], [7]], [0, 1, 1])
    >>> evaluation.errors, evaluation.rows
    (1, 3)
    """
    if not isinstance(model, KNNEstimator):
        raise TypeError(
            Message("evaluate takes a KNNClassifier or KNNRegressor, not {name}.", name=type(model).__name__)
        )
    if model.fitted_.targets.target_count > 1:
        raise ValueError(
            Message("The model has several targets. Evaluate it in Python, with its score method.")
        )
    model.fitted_.require_single_output("evaluate")
    read_options = check_read_options(X, options)
    source_schema = model.origin_ or SourceSchema.from_transformer(model.fitted_.transformer)

    if is_file(X):
        target = _describe_target_column(model.fitted_, source_schema, y)
        if not isinstance(sample_weight, str | None):
            raise TypeError(Message("With a file as X, {@sample_weight} is the name of a column."))
        is_weighted = sample_weight is not None
        with open_test_file(X, read_options, source_schema.features, target, sample_weight) as stream:
            evaluation = evaluate_stream(model, stream, get_source_name(X), coverage, progress, is_weighted)
    else:
        evaluation = _evaluate_table(model, InputTable(X), y, source_schema.target, sample_weight, coverage)
    return cast(EvaluationT, evaluation)


def open_test_file(
    source: Source,
    read_options: ReadOptions,
    features: list[Column],
    target: Column,
    weight_column: str | None,
) -> AbstractContextManager[TableStream]:
    """Open `source` as a stream of the `features`, then `weight_column` if there is one, and last the `target`."""
    columns = list(features)
    if weight_column:
        columns.append(Column(weight_column, ColumnKind.NUMBER))
    columns.append(target)
    return open_query_file(source, read_options, columns)


def evaluate_stream(
    model: KNNEstimator,
    stream: TableStream,
    name: str,
    coverage: float | None,
    progress: bool | ProgressCallback,
    has_weight_column: bool,
) -> ClassEvaluation | ValueEvaluation:
    """Evaluate `model` on the test file `name`, which `open_test_file` opened as `stream`."""
    target = stream.columns[-1]
    outcomes = []
    notes: list[str] = []
    unlabeled_rows = pl.Series(dtype=pl.Int64)
    with track_progress(progress, Message("Predicting")) as on_progress:
        for batch, X in iter_query_batches(stream, model.fitted_.transformer, notes, on_progress):
            y = batch.values.get_column(target.name)
            is_labeled = y.is_not_null()
            unlabeled_rows.append(batch.rows.filter(~is_labeled))
            X_labeled = X.filter(is_labeled)
            weights = None
            if has_weight_column:
                # `open_test_file` puts the weights in the second to last column.
                weights = read_sample_weight(batch.values.to_series(-2).filter(is_labeled), len(X_labeled))
            outcomes.append(
                compute_outcomes(model, X_labeled, read_column(y.drop_nulls()), coverage, weights)
            )

    labeled_count = stream.height - len(unlabeled_rows)
    _check_test_target(name, target, labeled_count)
    notes += describe_missing_targets(name, target.name, unlabeled_rows)
    notes += _describe_training_overlap(model.fitted_, InputTable(X_labeled), labeled_count)
    evaluation = pool_outcomes(outcomes, model.fitted_.targets)
    return replace(evaluation, target=target.name, test_file=name, warnings=stream.notes + notes)


def compute_outcomes(
    model: KNNEstimator,
    X: TableLike,
    y: InputColumn,
    coverage: float | None,
    sample_weight: NDArray[np.float64] | None = None,
    *,
    quiet: bool = True,
) -> pl.DataFrame:
    """Predict `X`, and return an outcome table for `pool_outcomes`. A `coverage` calibrates `model` if needed.

    `quiet` suppresses warnings about the queries, whose counts would mislead for a single fold or batch.
    """
    if coverage is not None:
        check_coverage(coverage)
        model.calibrate()
    predictor = model.fitted_
    thread_count = resolve_thread_count(model.n_jobs)
    queries = predictor.make_queries(X, thread_count, quiet=quiet)
    return predict_outcomes(
        predictor, queries, y, coverage=coverage, sample_weight=sample_weight, thread_count=thread_count
    )


def _evaluate_table(
    model: KNNEstimator,
    table: InputTable,
    y: TargetLike | str | None,
    training_target: Column | None,
    sample_weight: SampleWeightLike | str | None,
    coverage: float | None,
) -> ClassEvaluation | ValueEvaluation:
    if y is None and training_target is not None:
        y = training_target.name
    target = read_target(table, y)
    y_true = mask_sentinels(target.values, training_target.codes if training_target else ())
    is_unlabeled = y_true.missing_mask
    if is_unlabeled.all():
        raise ValueError(Message("y has no values, so there is nothing to measure the error on."))
    table.check_aligned(sample_weight, "sample_weight")
    weights = resolve_sample_weight(table, sample_weight)

    notes = describe_missing_targets(None, target.name, np.flatnonzero(is_unlabeled))
    if is_unlabeled.any():
        labeled_indices = np.flatnonzero(~is_unlabeled)
        table = InputTable(table.take(labeled_indices))
        y_true = y_true.take(labeled_indices)
        if weights is not None:
            weights = weights[labeled_indices]
    notes += _describe_training_overlap(model.fitted_, table, table.shape[0])

    outcomes = compute_outcomes(model, table.native, y_true, coverage, weights, quiet=False)
    evaluation = pool_outcomes([outcomes], model.fitted_.targets)
    notes += describe_unseen_labels(evaluation, model.fitted_.targets)
    return replace(evaluation, target=target.name, warnings=notes)


def _describe_target_column(predictor: Predictor, source_schema: SourceSchema, name: object) -> Column:
    """Return the metadata by which to read the true targets, from column `name` or else the training target's."""
    if not isinstance(name, str | None):
        raise TypeError(Message("With a file as X, y is the name of the target's column."))
    if any(column.name == name for column in source_schema.features):
        raise ValueError(
            Message("{name!r} is one of the model's predictors, so it cannot be the target.", name=name)
        )
    if source_schema.target is not None:
        return replace(source_schema.target, name=name or source_schema.target.name)
    if name is None:
        raise ValueError(
            Message("The model was fitted in Python, and does not know its target's name. Give {@y}.")
        )
    if isinstance(predictor.targets, ClassificationTargets):
        return Column(name, ColumnKind.TEXT, levels=sorted(map(format_label, predictor.targets.labels)))
    return Column(name, ColumnKind.NUMBER)


def _check_test_target(source_name: str, target: Column, labeled_count: int) -> None:
    """Raise TableError if a test file's `target` has no value that the model could predict."""
    if target.unseen and target.unseen == target.levels:
        raise TableError(
            Message(
                "{source}: column {header:repr} has only {labels:list}, which training never saw.",
                source=source_name,
                header=target.name_in_file,
                labels=target.unseen,
            )
        )
    if labeled_count == 0:
        raise TableError(
            Message(
                "{source}: column {header:repr} has no values.",
                source=source_name,
                header=target.name_in_file,
            )
        )


def _describe_training_overlap(predictor: Predictor, sample: InputTable, test_row_count: int) -> list[str]:
    """Return a warning if the test rows seem to be training rows. `sample` holds some or all of the test rows."""
    has_training_size = test_row_count == predictor.neighbors.input_row_count
    has_duplicates = predictor.constraints is not None and predictor.constraints.groups_are_duplicates
    if sample.shape[0] == 0 or not (has_training_size or has_duplicates):
        return []
    X_sample = sample.take(compute_even_ranks(sample.shape[0], _OVERLAP_SAMPLE_SIZE))
    queries = predictor.make_queries(X_sample, 1, quiet=True)
    distances, _ = predictor.kneighbors(queries, 1, 1)
    overlap_fraction = np.mean(distances == 0)

    if has_training_size and overlap_fraction == 1:
        return [
            Message(
                "the table seems to be the training table. Each row is then its own nearest neighbour, and the "
                "error is far too low."
            )
        ]
    if has_duplicates and overlap_fraction > _MAX_OVERLAP_FRACTION:
        return [
            Message(
                "about {fraction:.0%} of the table's rows are copies of training rows. Each of those is its own "
                "nearest neighbour, and the error is far too low.",
                fraction=overlap_fraction,
            )
        ]
    return []
