"""`auto_fit` on a directory of Parquet files, with one shard for each file.

The client reads a sample to decide how each column is parsed and used. The workers then read the files in that way.
"""

import io
from dataclasses import dataclass, replace
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import polars as pl
from distributed import Future
from sklearn.base import clone, is_classifier

from vizinho.distributed.client import compute_map, get_client, submit_map
from vizinho.distributed.dataset import ShardedDataset
from vizinho.distributed.holdout import iter_holdout_splits
from vizinho.distributed.parquet_sample import sample_directory
from vizinho.distributed.partitions import FitArguments
from vizinho.estimators.source_schema import SourceSchema
from vizinho.estimators.supervised import KNNEstimator, fit_partitions
from vizinho.files.column import Column, ColumnKind
from vizinho.files.notes import NoteKind, exclude_notes
from vizinho.files.options import ReadOptions
from vizinho.files.parquet_directory import ParquetDirectory
from vizinho.files.reading import read_file
from vizinho.i18n.messages import Message
from vizinho.prediction.metadata import SplitConstraints
from vizinho.preprocessing.column_reader import read_column
from vizinho.preprocessing.tables import InputTable
from vizinho.validation.evaluation import Evaluation
from vizinho.validation.outcomes import pool_fold_outcomes
from vizinho.workflow.candidates import SearchSpace, SelectedModel
from vizinho.workflow.evaluation import compute_outcomes
from vizinho.workflow.model_search import MAX_TEST_ROWS, EvaluatedModel, TrainingData, select_time_params
from vizinho.workflow.preparation import PreparedDataset
from vizinho.workflow.split_plan import SplitPlan, is_disabled
from vizinho.workflow.target import describe_missing_targets
from vizinho.workflow.training_file import prepare_file
from vizinho.workflow.training_table import DatasetOptions

#: Approximate number of rows from which the column types and roles are inferred.
_SAMPLE_SIZE = 50_000


@dataclass(frozen=True)
class PreparedShards:
    """A directory's training rows, read by the workers."""

    #: Its counts and notes describe the whole directory, but its `X` and `y` hold only the sample.
    prepared: PreparedDataset
    #: A future of `FitArguments` for each file that has training rows.
    partitions: list[Future]

    def select_model(
        self, estimator: KNNEstimator, *, estimate_error: bool
    ) -> tuple[EvaluatedModel, SplitPlan]:
        """Fit a clone of `estimator` on all the shards, and optionally estimate its error.

        The cycles are selected on the sample. The returned plan has the constraints that were found on the shards.
        """
        prepared = self.prepared
        sample = TrainingData(prepared.X, prepared.y, prepared.split_plan.constraints)
        metrics = [] if estimator.metric == "learned" else [estimator.metric]
        search_time_params = estimator.n_neighbors == "auto"
        space = SearchSpace(
            metrics, cycle_candidates=prepared.cycle_candidates, search_time_params=search_time_params
        )
        estimator = select_time_params(estimator, space, sample)

        model = fit_partitions(clone(estimator), self.partitions)
        model.origin_ = self._build_source_schema(model)
        dataset = ShardedDataset(model.fitted_)
        # Alternative splits are evaluated on the sample. It has too few rows of each group to estimate the error on
        # known groups or repeated rows, so those splits are dropped.
        alternatives = [split for split in prepared.split_plan.alternatives if split.new_rows.is_unseen]
        split_plan = replace(
            prepared.split_plan, constraints=dataset.fetch_empty_constraints(), alternatives=alternatives
        )
        evaluation = self._evaluate(estimator, dataset) if estimate_error else None
        return EvaluatedModel(SelectedModel(model), evaluation), split_plan

    def _evaluate(self, estimator: KNNEstimator, dataset: ShardedDataset) -> Evaluation:
        """Fit `estimator` again without each split's test rows, and pool its outcomes on them."""
        outcomes = []
        test_constraints = []
        for split in iter_holdout_splits(self.partitions, dataset, MAX_TEST_ROWS):
            model = fit_partitions(clone(estimator), split.train_partitions)
            outcomes.append(compute_outcomes(model, split.X_test, read_column(split.y_test), None))
            test_constraints.append(split.test_constraints)
        constraints = SplitConstraints.concatenate(test_constraints)
        return pool_fold_outcomes(
            outcomes, dataset.predictor.targets, constraints, row_count=len(dataset), is_tuned=True
        )

    def _build_source_schema(self, model: KNNEstimator) -> SourceSchema:
        """Return the sample's column records, with the categories and classes of all the rows."""
        transformer = model.fitted_.transformer
        fitted_columns = SourceSchema.from_transformer(transformer).features
        categories = {column.name: column.levels for column in fitted_columns}
        features = [
            replace(column, levels=categories.get(column.name)) if column.kind == ColumnKind.TEXT else column
            for column in self.prepared.feature_columns
        ]
        labels = sorted(model.classes_.tolist()) if is_classifier(model) else None
        target = replace(self.prepared.target, levels=labels)
        return SourceSchema(features, target).select_features(transformer)


class _TrainingFile(NamedTuple):
    """A file's rows that have a target, and the notes from reading it."""

    arguments: FitArguments
    notes: list[str]


class _FileSummary(NamedTuple):
    row_count: int
    #: Number of missing values in each feature column.
    missing_counts: tuple[int, ...]
    notes: list[str]


@dataclass(frozen=True)
class _FileReader:
    """Reads a file on a worker, with the column types and roles that were inferred from the sample."""

    read_options: ReadOptions
    feature_columns: list[Column]
    split_columns: list[Column]
    target: Column
    split_plan: SplitPlan
    #: Whether the user disabled the tests for duplicates and time series, which otherwise run on the shards.
    assume_independent: bool

    def read_training_file(self, path: str) -> _TrainingFile:
        # Clear the sample's categories of the split columns, so that other group ids are not reported as unseen.
        columns = {column.name: replace(column, levels=None) for column in self.split_columns}
        columns |= {column.name: column for column in [*self.feature_columns, self.target]}
        table = read_file(
            path, **self.read_options | {"numeric": (), "like": list(columns.values()), "finite": True}
        )
        has_target = table.values.get_column(self.target.name).is_not_null()
        # Categories that are not in the sample are still training categories.
        notes = exclude_notes(table.notes, NoteKind.UNSEEN_CATEGORIES)
        notes += describe_missing_targets(path, self.target.name, table.rows.filter(~has_target))
        return _TrainingFile(self._make_fit_arguments(table.values.filter(has_target)), notes)

    def _make_fit_arguments(self, values: pl.DataFrame) -> FitArguments:
        arguments: FitArguments = {
            "X": pl.DataFrame([values.get_column(column.name) for column in self.feature_columns]),
            "y": values.get_column(self.target.name),
        }
        if self.split_plan.group_column is not None:
            arguments["groups"] = values.get_column(self.split_plan.group_column)
        elif self.assume_independent:
            arguments["groups"] = "none"
        if self.split_plan.time_axis is not None and not values.is_empty():
            arguments["times"] = self.split_plan.time_axis.read_timestamps(InputTable(values))
        return arguments


def prepare_shards(
    directory: ParquetDirectory, target: str, options: DatasetOptions, read_options: ReadOptions
) -> PreparedShards:
    """Infer the columns' types and roles from a sample of `directory`, and read its files on the workers."""
    split_options = (options.groups, options.time)
    if not all(isinstance(option, str | None) for option in split_options):
        raise TypeError(Message("If X is a directory, {@groups} and {@time} must be column names."))
    prepared = _prepare_sample(directory, target, options, read_options)
    reader = _FileReader(
        read_options,
        prepared.feature_columns,
        prepared.split_columns,
        prepared.target,
        # The sample's keys would only add to the size of each task.
        replace(prepared.split_plan, constraints=SplitConstraints(), alternatives=()),
        assume_independent=any(is_disabled(option, directory.schema.names()) for option in split_options),
    )
    files = get_client().map(reader.read_training_file, directory.files, pure=False)
    summaries = compute_map(_summarize_file, files)

    row_counts = [summary.row_count for summary in summaries]
    missing_counts = np.sum([summary.missing_counts for summary in summaries], axis=0).tolist()
    # Notes that give row numbers are taken from the files, because the sample's row numbers are different.
    notes = exclude_notes(prepared.notes, NoteKind.UNPARSED_VALUES, NoteKind.MISSING_TARGET)
    notes += [note for summary in summaries for note in summary.notes]
    prepared = replace(
        prepared,
        row_count=sum(row_counts),
        missing_counts=dict(zip(prepared.X.columns, missing_counts, strict=True)),
        notes=notes,
    )
    non_empty_files = list(compress(files, row_counts))
    return PreparedShards(prepared, submit_map(attrgetter("arguments"), non_empty_files))


def _prepare_sample(
    directory: ParquetDirectory, target: str, options: DatasetOptions, read_options: ReadOptions
) -> PreparedDataset:
    """Prepare a sample of `directory` as if it were one file."""
    sample = sample_directory(directory, _SAMPLE_SIZE)
    buffer = io.BytesIO()
    buffer.name = directory.name
    sample.write_parquet(buffer)
    buffer.seek(0)
    options = replace(options, unsampled_row_count=sum(directory.row_counts) - len(sample))
    return prepare_file(buffer, target, options, read_options)


def _summarize_file(file: _TrainingFile) -> _FileSummary:
    X = file.arguments["X"]
    return _FileSummary(len(X), X.null_count().row(0), file.notes)
