"""`auto_fit`: from a table to a selected model, with its estimated error and warnings about the data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from vizinho.estimators.base import set_row_labels
from vizinho.estimators.classifier import KNNClassifier
from vizinho.estimators.parameters import (
    ColumnSelection,
    Costs,
    OrdinalCategories,
    Threshold,
    Weights,
    is_auto,
)
from vizinho.estimators.regressor import KNNRegressor
from vizinho.estimators.source_schema import SourceSchema
from vizinho.estimators.supervised import KNNEstimator
from vizinho.estimators.tuning import read_grid_values, to_list
from vizinho.files.na_values import MissingValues
from vizinho.files.options import ReadOptions
from vizinho.files.parquet_directory import ParquetDirectory, scan_parquet_directory
from vizinho.files.sources import Source, get_source_name
from vizinho.i18n.messages import Message, Parameter
from vizinho.i18n.progress import ProgressCallback, track_progress
from vizinho.model_selection.concentration import measure_concentration
from vizinho.model_selection.scoring import ScoringName, make_scorer
from vizinho.parsing.column_names import ColumnKey
from vizinho.prediction.predictor import check_coverage
from vizinho.prediction.targets import ClassWeight, Task
from vizinho.preprocessing.input_types import SampleWeightLike, TableLike, TargetLike, VectorLike
from vizinho.preprocessing.params import LearnableFeatureWeights, Scale, to_builtin_collection
from vizinho.report.summaries import EstimateKind
from vizinho.search.metrics import DeviceName, MetricName, get_metric_spec, resolve_metric_name
from vizinho.validation.evaluation import Evaluation
from vizinho.validation.outcomes import describe_untested_labels
from vizinho.workflow.alternatives import AlternativeEstimate, iter_alternative_estimates
from vizinho.workflow.batches import check_read_options, is_file
from vizinho.workflow.candidates import TableProfile, is_textbook_grid, make_search_space
from vizinho.workflow.decision_params import resolve_decision_params
from vizinho.workflow.evaluation import evaluate, evaluate_stream, open_test_file
from vizinho.workflow.model_search import EvaluatedModel, ModelSearch, TrainingData
from vizinho.workflow.preparation import PreparedDataset, prepare_table
from vizinho.workflow.result import FitResult
from vizinho.workflow.split_plan import SplitNote, SplitStrategy
from vizinho.workflow.target import DEFAULT_TARGET_NAME, describe_inferred_regression
from vizinho.workflow.training_file import prepare_file
from vizinho.workflow.training_table import DatasetOptions

if TYPE_CHECKING:
    from vizinho.workflow.sharded_training import PreparedShards

#: The fraction of the rows that `condense=True` keeps.
_DEFAULT_CONDENSED_FRACTION = 0.25
#: The number of rows from which the kinds of the features are inferred, to choose the default metrics.
_SCHEMA_SAMPLE_SIZE = 2_000


def auto_fit(
    X: TableLike | Source | ParquetDirectory,
    y: TargetLike | str,
    *,
    task: Task | None = None,
    drop: ColumnSelection | None = (),
    keep: ColumnSelection | None = (),
    categorical: ColumnSelection | None = (),
    ordinal: OrdinalCategories | None = None,
    missing: MissingValues = None,
    groups: ColumnKey | VectorLike | None = None,
    time: ColumnKey | VectorLike | None = None,
    sample_weight: str | SampleWeightLike | None = None,
    n_neighbors: Iterable[int] | int | Literal["auto"] | None = None,
    weights: Iterable[Weights] | Weights = None,
    metric: Iterable[MetricName] | MetricName | None = None,
    p: Iterable[float] | float | None = None,
    scale: Scale = "auto",
    class_weight: ClassWeight | None = None,
    scoring: ScoringName | None = None,
    costs: Costs | None = None,
    threshold: Threshold | None = None,
    feature_weights: LearnableFeatureWeights | None = None,
    n_components: int | float | None = None,
    condense: bool | int | float = False,
    coverage: float | None = None,
    ids: bool = False,
    test: tuple[TableLike, TargetLike] | TableLike | Source | None = None,
    test_sheet: str | int | None = None,
    return_train_score: bool = False,
    n_jobs: int | None = -1,
    device: DeviceName = "cpu",
    progress: bool | ProgressCallback = True,
    on_notes: Callable[[list[str]], object] | None = None,
    **options: Any,
) -> FitResult:
    """Select a model for a table, and estimate its error on new rows. This is `vizinho fit` in Python.

    It excludes columns that look like ids or free text, and tests for near-duplicates, groups and time order. It then
    searches k, the weighting and the metric, and switches to `metric="learned"` if that is significantly better. The
    error is measured on rows that the search did not use. A classifier has `prior_vote=True`, so no probability is 0.

    Parameters
    ----------
    X : table or path
        The training rows, or a file that holds them. A directory of Parquet files is fitted as shards, on the current
        Dask cluster.
    y : array-like or str
        The targets, or the name of their column in `X`. Rows without a target are skipped.
    task : {"classification", "regression"}, optional
        By default, it is inferred from the targets.
    drop : list of columns, optional
        Columns to exclude.
    keep : list of columns, optional
        Columns to use although they look like an id or free text.
    categorical, ordinal : optional
        As in `KNNClassifier`.
    missing : value, mapping from column to values, "none", or a list of those, optional
        Additional values that mean "missing". "none" turns off the detection of sentinels such as -999, and keeps
        markers such as "NA" and "?" as values in a file's text columns.
    groups : column, array-like or "none", optional
        Rows of one group are held out together. By default, so are rows that share an id, and near-duplicates.
    time : column, array-like or "none", optional
        Later rows are predicted from earlier ones. By default, they are if the table is a time series.
    sample_weight : str or array-like, optional
        Weights each row in the votes, the search and the error. If it names a column, `test` must have that column too.
    n_neighbors : int or iterable of int, optional
        The values of k to search. By default, a range that suits the table. A single value gives the textbook model,
        with the Euclidean distance and uniform weights unless `metric` and `weights` say otherwise, and with a prior
        vote only under `metric="learned"`.
    weights : str, callable or list of those, optional
        The weightings to search. By default "uniform", "distance" and "triangular".
    metric : str or list of str, optional
        The metrics to search. By default, those that suit the columns, and "learned" from 50 rows on.
    p : float, optional
        The exponent of the Minkowski distance. It implies `metric="minkowski"`.
    scale, feature_weights, n_components : optional
        As in `KNNClassifier`. Setting one of them removes "learned" from the default metrics.
    class_weight, costs, threshold : optional
        As in `KNNClassifier`, and only for classification.
    scoring : str, optional
        The score that selects k, as in `tune`. With `class_weight="balanced"`, the default is "balanced_accuracy".
    condense : bool, int or float, default=False
        Keep only this number or fraction of the training rows. True keeps a quarter.
    coverage : float, optional
        Calibrate the model, and evaluate its prediction sets or intervals at this coverage, such as 0.9.
    ids : bool, default=False
        Whether a model of a file stores the values of its id column, with which explanations label the training rows.
        They may be personal data.
    test : tuple of (X, y), table with the target column, or path, optional
        Measure the error on these rows instead of by cross-validation.
    test_sheet : str or int, optional
        The sheet to read if `test` is a workbook.
    return_train_score : bool, default=False
        Whether to also score the training rows of a small table, for the validation curve in the report.
    n_jobs, device : optional
        As in `KNNClassifier`.
    progress : bool or callable, default=True
        Whether a long search shows a progress bar in a terminal or notebook. A callable receives the completed
        fraction instead.
    on_notes : callable, optional
        Called with the notes on how the table was read, before the search starts.
    **options
        For a file, the options of `read_table`: `sheet`, `header`, `decimal`, `date_order`, `numeric`, `separator` and
        `encoding`.

    Returns
    -------
    FitResult
        The fitted `model`, its `evaluation`, and `notes` on problems such as target leakage.

    Raises
    ------
    TableError
        If the file cannot be read, or the table has no usable target or no usable feature.

    Examples
    --------
    >>> X = [[value % 10 + 0.5, value % 3] for value in range(30)]
    >>> y = [value % 10 > 4 for value in range(30)]
    >>> result = auto_fit(X, y)
    >>> result.evaluation.rows, result.model.predict([[8.0, 1]]).tolist()
    (30, [True])
    """
    dataset_options = DatasetOptions(
        task=task,
        drop=_to_column_list(drop),
        keep=_to_column_list(keep),
        categorical=_to_column_list(categorical),
        ordinal=ordinal or {},
        missing=missing,
        groups=groups,
        time=time,
        sample_weight=sample_weight,
    )
    read_options = check_read_options(X, options)
    grid = _read_grid(metric=metric, weights=weights, n_neighbors=n_neighbors, p=p)
    condensed_size = _resolve_condensed_size(condense)
    if coverage is not None:
        check_coverage(coverage)
    if _is_directory(X):
        _check_shard_options(grid, condense=condensed_size, coverage=coverage, sample_weight=sample_weight)

    prepared, shards = _prepare_dataset(X, y, dataset_options, read_options, store_ids=ids)
    if on_notes is not None:
        on_notes(prepared.notes)
    estimator = _make_estimator(
        prepared,
        {"class_weight": class_weight, "costs": costs, "threshold": threshold},
        scoring,
        scale=scale,
        feature_weights=feature_weights,
        n_components=n_components,
        n_jobs=n_jobs,
        device=device,
    )
    if isinstance(estimator, KNNClassifier) and not is_textbook_grid(grid):
        estimator.set_params(prior_vote=True)

    with ExitStack() as stack:
        # The test file is opened first, so that its errors are raised before the search.
        evaluate_test = None if test is None else _open_test(test, test_sheet, prepared, read_options, stack)
        if shards is None:
            space = make_search_space(
                estimator, grid, prepared.cycle_candidates, partial(_profile_table, prepared, estimator)
            )
            search = ModelSearch(estimator, space, condensed_size, coverage, return_train_score)
            selected, evaluation = _run_search(search, prepared, progress, cross_validate=test is None)
        else:
            estimator.set_params(**_get_fixed_params(grid))
            (selected, evaluation), split_plan = shards.select_model(estimator, estimate_error=test is None)
            prepared = replace(prepared, split_plan=split_plan)
        if evaluate_test is not None:
            evaluation = evaluate_test(selected.model, coverage=coverage, progress=progress)
            evaluation = replace(evaluation, estimate=EstimateKind.TEST_FILE)

    notes = _list_data_notes(prepared, evaluation)
    alternatives: list[AlternativeEstimate] = []
    if evaluation is not None and test is None:
        data = _get_training_data(prepared)
        alternatives += iter_alternative_estimates(prepared, data, selected.model, evaluation)
        notes += [alternative.make_note(evaluation) for alternative in alternatives]
    if shards is None:
        notes += _list_model_notes(prepared, selected.model, evaluation if test is None else None)
    if evaluation is not None:
        evaluation = replace(evaluation, target=prepared.target.name, warnings=notes)
    return FitResult(
        model=selected.model,
        evaluation=evaluation,
        tuning=selected.tuning,
        notes=notes,
        candidates=selected.family_losses,
        alternatives=alternatives,
        _searched_params=selected.searched_params,
        _dataset=prepared.drop_rows(),
        _input_paths=[str(path) for path in (X, test) if isinstance(path, str | Path)],
    )


def _to_column_list(columns: ColumnSelection | None) -> list[ColumnKey]:
    return [] if columns is None else to_list(columns)


def _resolve_condensed_size(condense: bool | int | float) -> int | float | None:
    if isinstance(condense, bool):
        return _DEFAULT_CONDENSED_FRACTION if condense else None
    return condense


def _read_grid(*, metric: object, weights: object, n_neighbors: object, p: object) -> dict[str, list[Any]]:
    """Return the values to search for each parameter that the user set, with canonical metric names."""
    if is_auto(n_neighbors):
        n_neighbors = None
    params = {"metric": metric, "weights": weights, "n_neighbors": n_neighbors, "p": p}
    grid = {name: read_grid_values(values, name) for name, values in params.items() if values is not None}
    if "metric" in grid:
        grid["metric"] = [resolve_metric_name(name) for name in grid["metric"]]
        # The estimators would ignore an unused `p`, and default a missing one. Here both are errors.
        metrics_to_check = ["minkowski"] if "minkowski" in grid["metric"] else grid["metric"]
        for name in metrics_to_check:
            for exponent in grid.get("p", [None]):
                get_metric_spec(name, exponent)
    return grid


def _is_directory(X: object) -> bool:
    return isinstance(X, ParquetDirectory) or (isinstance(X, str | Path) and Path(X).expanduser().is_dir())


def _check_shard_options(grid: Mapping[str, Sequence[object]], **unsupported_options: object) -> None:
    """Raise ValueError if a parameter in `grid` has several values, or if any of `unsupported_options` is set."""
    for name, values in grid.items():
        if len(values) > 1:
            raise ValueError(
                Message("A second {option} does not work on shards. Give one.", option=Parameter(name))
            )
    for name, value in unsupported_options.items():
        if value is not None:
            raise ValueError(
                Message(
                    "{option} does not work on shards. Leave it out, or fit on one machine.",
                    option=Parameter(name),
                )
            )


def _get_fixed_params(grid: Mapping[str, Sequence[object]]) -> dict[str, object]:
    """Return the estimator parameters for a grid that has one value for each parameter."""
    params = {name: values[0] for name, values in grid.items()}
    if "p" in params:
        params.setdefault("metric", "minkowski")
    return params


def _prepare_dataset(
    X: Any, y: Any, dataset_options: DatasetOptions, read_options: ReadOptions, *, store_ids: bool
) -> tuple[PreparedDataset, "PreparedShards | None"]:
    """Read and screen a table, a file or a directory. Only a directory has shards."""
    if is_file(X) and not isinstance(y, str):
        raise TypeError(Message("With a file as X, y is the name of the target's column."))
    if _is_directory(X):
        from vizinho.workflow.sharded_training import prepare_shards  # Imports Dask.

        directory = X if isinstance(X, ParquetDirectory) else scan_parquet_directory(str(X))
        shards = prepare_shards(directory, y, dataset_options, read_options)
        return shards.prepared, shards
    if not is_file(X):
        return prepare_table(X, y, dataset_options), None
    return prepare_file(X, y, dataset_options, read_options, store_ids=store_ids), None


def _make_estimator(
    prepared: PreparedDataset, decision_params: dict[str, Any], scoring: ScoringName | None, **params: Any
) -> KNNEstimator:
    """Return an unfitted estimator with the parameters that are not searched."""
    if not scoring:
        scoring = "balanced_accuracy" if decision_params["class_weight"] == "balanced" else None
    # Validate the name now, even if nothing is searched.
    make_scorer(scoring, prepared.dataset.targets)
    # This converts an array of scales to a list, which the JSON output can hold.
    params["scale"] = to_builtin_collection(params["scale"])
    params = prepared.column_params | params | {"scoring": scoring}

    if prepared.task == "classification":
        return KNNClassifier(**resolve_decision_params(prepared, decision_params), **params)
    for name, value in decision_params.items():
        if value is not None:
            raise ValueError(
                Message(
                    "{option} is for classes, and this target is a number. See {@task}.",
                    option=Parameter(name),
                )
            )
    return KNNRegressor(**params)


def _open_test(
    test: Any, sheet: str | int | None, prepared: PreparedDataset, read_options: ReadOptions, stack: ExitStack
) -> Callable[..., Evaluation]:
    """Return a function that evaluates a model on `test`, and takes the keywords `coverage` and `progress`."""
    weight_column = prepared.weight_column
    if not is_file(test):
        is_pair = isinstance(test, tuple | list) and len(test) == 2
        X_test, y_test = test if is_pair else (test, prepared.target.name)
        return partial(evaluate, X=X_test, y=y_test, sample_weight=weight_column)

    read_options = read_options | {"sheet": sheet, "numeric": ()}
    if not prepared.feature_columns:
        # The training table was in memory, so only the fitted model knows how to read the columns.
        return partial(evaluate, X=test, y=prepared.target.name, sample_weight=weight_column, **read_options)
    stream = stack.enter_context(
        open_test_file(test, read_options, prepared.feature_columns, prepared.target, weight_column)
    )
    return partial(
        evaluate_stream,
        stream=stream,
        name=get_source_name(test),
        has_weight_column=weight_column is not None,
    )


def _get_training_data(prepared: PreparedDataset) -> TrainingData:
    return TrainingData(prepared.X, prepared.y, prepared.split_plan.constraints, prepared.sample_weight)


def _profile_table(prepared: PreparedDataset, estimator: KNNEstimator) -> TableProfile:
    """Return the properties of the table that decide the default metrics, with the schema of a sample."""
    data = _get_training_data(prepared)
    sample = data.take(prepared.dataset.sample_indices(_SCHEMA_SAMPLE_SIZE)).encode(estimator)
    return TableProfile(sample.schema, data.row_count, any(prepared.missing_counts.values()))


def _run_search(
    search: ModelSearch, prepared: PreparedDataset, progress: bool | ProgressCallback, *, cross_validate: bool
) -> EvaluatedModel:
    """Run `search` on this machine, and record in the model how its table was read."""
    data = _get_training_data(prepared)
    with track_progress(progress, Message("Choosing a model")) as report_progress:
        if cross_validate:
            result = search.select_and_evaluate(data, prepared.dataset, report_progress)
        else:
            result = search.select_model(data, report_progress)
    model = result.selected.model
    set_row_labels(model, prepared.X)
    model.origin_ = _make_source_schema(model, prepared)
    return result


def _make_source_schema(model: KNNEstimator, prepared: PreparedDataset) -> SourceSchema | None:
    """Return what `model` needs to read later files and tables consistently, or None if it needs nothing."""
    transformer = model.fitted_.transformer
    source_schema = prepared.source_schema
    if source_schema is None:
        # Of a table in memory, only the target's name and its sentinel values have to be stored.
        if prepared.target.name == DEFAULT_TARGET_NAME and not prepared.target.codes:
            return None
        source_schema = replace(SourceSchema.from_transformer(transformer), target=prepared.target)
    if model.condensation_ is not None:
        source_schema = source_schema.take(model.condensation_.rows)
    return source_schema.select_features(transformer)


def _list_data_notes(prepared: PreparedDataset, evaluation: Evaluation | None) -> list[str]:
    """Return the notes on reading the data, on target leakage, and on how rows were held out."""
    notes = list(prepared.notes)
    if prepared.task == "regression" and prepared.is_task_ambiguous:
        notes += describe_inferred_regression(prepared.target.name, prepared.dataset.targets.encoded)
    if evaluation is not None:
        notes += evaluation.warnings
    notes += [leak.format_warning(prepared.target.name) for leak in prepared.leaks]
    if prepared.split_plan.strategy is not SplitStrategy.ROWS:
        notes.append(SplitNote("{description}", description=prepared.split_plan.description))
    return notes


def _list_model_notes(
    prepared: PreparedDataset, model: KNNEstimator, cross_validation: Evaluation | None
) -> list[str]:
    """Return the notes that need the training rows on this machine."""
    notes = []
    if cross_validation is not None:
        notes += describe_untested_labels(cross_validation, model.fitted_.targets)
    advice = measure_concentration(model).advice
    if advice:
        notes.append(
            Message("{advice} See {@drop}, {@feature_weights=learn} and {@n_components}.", advice=advice)
        )
    return notes
