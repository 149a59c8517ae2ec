"""Convert the arguments of `fit` and `partial_fit` to a `Dataset`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from narwhals.stable.v2.dependencies import is_into_dataframe, is_into_series
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import DataConversionWarning

from vizinho.i18n.messages import Message, emit_warning
from vizinho.model_selection.time_columns import encode_time_keys
from vizinho.prediction.classification import ClassificationTargets, make_label_array
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.labels import check_distinct_labels, match_labels
from vizinho.prediction.metadata import SplitConstraints
from vizinho.prediction.regression import RegressionTargets
from vizinho.prediction.targets import Targets, check_same_output_count
from vizinho.preprocessing.column_reader import read_column
from vizinho.preprocessing.columns import (
    MISSING_CODE,
    CategoricalColumn,
    InputColumn,
    NumericColumn,
    to_categorical,
)
from vizinho.preprocessing.encoders.numeric import NumericEncoder
from vizinho.preprocessing.input_rows import InputRows
from vizinho.preprocessing.input_types import SampleWeightLike, TableLike, TargetLike, VectorLike
from vizinho.preprocessing.neighbor_index import get_neighbor_index
from vizinho.preprocessing.scalars import sort_values
from vizinho.preprocessing.schema import Schema
from vizinho.preprocessing.schema_inference import ColumnRoles, fit_schema
from vizinho.preprocessing.schema_merge import append_rows
from vizinho.preprocessing.tables import InputTable, to_array
from vizinho.preprocessing.vectors import hash_groups, read_sample_weight, read_times, read_vector

#: The parameters of a classifier that its `ClassificationTargets` apply.
_DECISION_PARAMETERS = ("class_weight", "costs", "threshold")


class TargetColumns(NamedTuple):
    """The columns of `y`, with what predictions need in order to have the same shape and dtype."""

    columns: list[InputColumn]
    is_1d: bool = True
    #: None unless `y` is an array or a list.
    dtype: np.dtype | None = None


def read_dataset(
    estimator: BaseEstimator,
    X: TableLike,
    y: TargetLike | InputColumn | None,
    thread_count: int,
    schema: Schema | None = None,
    *,
    sample_weight: SampleWeightLike | None = None,
    groups: VectorLike | SplitConstraints | None = None,
    times: VectorLike | None = None,
) -> Dataset:
    """Validate and encode the training data of a classifier or regressor.

    `X` is encoded with `schema`, or with a schema inferred from `X` if that is None.
    """
    table = InputTable(X)
    if schema is None:
        schema, X_encoded = fit_schema(table, thread_count, ColumnRoles.from_params(vars(estimator)))
    else:
        X_encoded, _ = schema.encode(table, thread_count)

    targets = _read_weighted_targets(estimator, table, y, sample_weight)
    constraints = _read_constraints(table, groups, times)
    if not targets.sample_weights.any():
        raise ValueError(Message("{@sample_weight} is zero in every row, so no row has a vote."))
    return Dataset(schema, X_encoded, targets, constraints)


def read_appended_rows(estimator: BaseEstimator, X: TableLike, thread_count: int) -> tuple[Schema, NDArray]:
    """Return the schema and the encoded matrix of a fitted estimator's rows, followed by those of `X`."""
    neighbor_index = get_neighbor_index(estimator.fitted_)
    neighbor_index.require_features("partial_fit")
    if getattr(estimator.fitted_, "condensation", None):
        raise ValueError(
            Message(
                "A condensed model lacks most of its rows. Add rows to the full model, and condense that."
            )
        )
    return append_rows(
        neighbor_index.transformer.schema,
        neighbor_index.X_input_encoded,
        InputTable(X),
        ColumnRoles.from_params(vars(estimator)),
        thread_count,
        type(estimator).__name__,
    )


def read_appended_dataset(
    estimator: BaseEstimator,
    X: TableLike,
    y: TargetLike,
    sample_weight: SampleWeightLike | None,
    thread_count: int,
) -> Dataset:
    """Return the training data of a fitted classifier or regressor, followed by `X` and `y`."""
    schema, X_encoded = read_appended_rows(estimator, X, thread_count)
    new_targets = _read_weighted_targets(estimator, InputTable(X), y, sample_weight)
    predictor = estimator.fitted_
    constraints = predictor.constraints
    if constraints is not None and constraints.keys:
        if not constraints.groups_are_duplicates:
            raise ValueError(
                Message(
                    "A model fitted with {@groups} or {@times} does not support partial_fit. Fit all the rows."
                )
            )
        constraints = None  # Duplicates are detected again among all the rows.

    targets = predictor.targets.append_rows(new_targets)
    input_rows = predictor.neighbors.input_rows
    if input_rows is not None:
        # `X_encoded` includes the earlier rows of weight 0, but `targets` does not, so remove them again.
        new_indices = np.arange(len(input_rows.X_encoded), len(X_encoded))
        input_rows = InputRows(X_encoded, np.concatenate([input_rows.indices, new_indices]))
        X_encoded = X_encoded[input_rows.indices]
    return Dataset(schema, X_encoded, targets, constraints, input_rows).exclude_zero_weight_rows()


def read_targets(y: TargetLike | InputColumn | None, row_count: int) -> TargetColumns:
    """Read `y` as one or more columns, and check that it has `row_count` rows."""
    if y is None:
        raise ValueError(Message("This estimator requires y to be passed, but the target y is None."))
    if isinstance(y, NumericColumn | CategoricalColumn):
        return TargetColumns([y])

    data: Any = y
    if not (is_into_series(y) or is_into_dataframe(y)):
        data = _to_target_array(y)
    dtype = data.dtype if isinstance(data, np.ndarray) else None
    is_1d = is_into_series(data) or (isinstance(data, np.ndarray) and data.ndim == 1)
    if is_1d:
        y_row_count = len(data)
        columns = [read_column(data)]
    else:
        table = InputTable(data, "y")
        y_row_count = table.shape[0]
        columns = [table.get_column(index) for index in range(table.shape[1])]

    if y_row_count != row_count:
        raise ValueError(
            Message(
                "X has {row_count} rows but y has {y_row_count}: found inconsistent numbers of samples.",
                row_count=row_count,
                y_row_count=y_row_count,
            )
        )
    return TargetColumns(columns, is_1d, dtype)


def read_test_targets(y_train: Targets, y: TargetLike, row_count: int) -> tuple[Targets, Targets]:
    """Return `y_train` and the test targets `y` with the same class codes. Labels that only `y` has become classes."""
    target_columns = read_targets(y, row_count)
    if not isinstance(y_train, ClassificationTargets):
        check_same_output_count(len(target_columns.columns), y_train.target_count)
        return y_train, encode_values(target_columns)

    check_same_output_count(
        len(target_columns.columns), len(y_train.outputs) if y_train.is_multioutput else 1
    )
    # Without a dtype, the labels stay Python objects, which `match_labels` compares.
    y_test = encode_classes(target_columns._replace(dtype=None))
    _, train_codes_by_test_code = match_labels(y_train.labels, y_test.labels.tolist())
    unseen_labels = y_test.labels[train_codes_by_test_code >= y_train.class_count]
    if len(unseen_labels) > 0:
        y_train = replace(
            y_train, labels=make_label_array([*y_train.labels.tolist(), *unseen_labels.tolist()])
        )
    return y_train, y_train.with_rows(train_codes_by_test_code[y_test.codes])


def encode_classes(y: TargetColumns) -> ClassificationTargets:
    """Validate class labels, and encode them as indices into the sorted labels."""
    if not y.columns:
        raise ValueError(Message("y has no columns."))
    if len(y.columns) > 1:
        return _encode_label_combinations(y)
    if not y.is_1d:
        emit_warning(
            Message("A column-vector y was passed when a 1d array was expected. Its one column is used."),
            DataConversionWarning,
        )
    return _encode_labels(y.columns[0], y.dtype)


def encode_values(y: TargetColumns) -> RegressionTargets:
    """Validate regression targets, and encode them as a float64 matrix of shape (n_rows, n_targets)."""
    try:
        values = np.column_stack([NumericEncoder("y").encode_column(column) for column in y.columns])
    except ValueError as error:
        raise ValueError(
            Message("KNNRegressor predicts numbers; use KNNClassifier for labels. {error}", error=error)
        ) from None
    _check_no_missing_targets(np.isnan(values).any(axis=1))
    is_infinite = np.isinf(values).any(axis=1)
    if is_infinite.any():
        raise ValueError(Message("y is infinite in row {row_index}.", row_index=is_infinite.argmax()))
    is_nonnegative = bool(values.min(initial=0) >= 0)
    return RegressionTargets(values.astype(np.float64, order="C"), y.is_1d, is_nonnegative)


def _read_weighted_targets(
    estimator: BaseEstimator,
    table: InputTable,
    y: TargetLike | InputColumn | None,
    sample_weight: SampleWeightLike | None,
) -> Targets:
    """Encode `y` for the estimator's task, with the sample weights and a classifier's decision parameters."""
    table.check_aligned(y, "y")
    table.check_aligned(sample_weight, "sample_weight")
    target_columns = read_targets(y, table.shape[0])
    weights = read_sample_weight(sample_weight, table.shape[0])
    if not is_classifier(estimator):
        return replace(encode_values(target_columns), row_weights=weights)
    decision_params: dict[str, Any] = {name: getattr(estimator, name, None) for name in _DECISION_PARAMETERS}
    return replace(encode_classes(target_columns), row_weights=weights, **decision_params)


def _read_constraints(
    table: InputTable, groups: VectorLike | SplitConstraints | None, times: VectorLike | None
) -> SplitConstraints | None:
    """Convert `groups` and `times` to split constraints, or return None if they are left to be detected.

    `groups="none"` disables the detection. The workflow passes ready-made constraints as `groups`.
    """
    if isinstance(groups, SplitConstraints):
        return groups
    if groups is None and times is None:
        return None
    table.check_aligned(groups, "groups")
    table.check_aligned(times, "times")

    row_count = table.shape[0]
    group_keys = None
    if groups is not None and not (isinstance(groups, str) and groups == "none"):
        group_keys = hash_groups(read_vector(groups, row_count, "groups"))
    time_keys = None
    if times is not None:
        time_keys = encode_time_keys(read_times(read_vector(times, row_count, "times")))
    return SplitConstraints(group_keys, time_keys)


def _to_target_array(y: object) -> NDArray:
    """Convert `y` to an array. In a list, a tuple that starts with a string is one label and not a row."""
    if isinstance(y, list) and y and isinstance(y[0], tuple) and isinstance(y[0][0], str):
        return np.fromiter(y, object, len(y))
    return to_array(y, "y")


def _encode_labels(labels: InputColumn, dtype: np.dtype | None) -> ClassificationTargets:
    """Encode one label column as indices into its sorted labels. Raise ValueError if the labels are continuous."""
    column = to_categorical(labels)
    _check_no_missing_targets(column.missing_mask)
    row_counts = np.bincount(column.codes, minlength=len(column.categories))
    classes = sort_values(
        label for label, row_count in zip(column.categories, row_counts, strict=True) if row_count
    )
    check_distinct_labels(classes)
    non_integers = [label for label in classes if isinstance(label, float) and not label.is_integer()]
    if non_integers and not column.is_declared:
        raise ValueError(
            Message(
                "Unknown label type: y is continuous, with values such as {value}. Use KNNRegressor to "
                "predict a number, or give the labels as text.",
                value=non_integers[0],
            )
        )
    code_by_label = {label: code for code, label in enumerate(classes)}
    class_codes = np.array([code_by_label.get(label, MISSING_CODE) for label in column.categories], np.intp)
    return ClassificationTargets(make_label_array(classes, dtype), class_codes[column.codes])


def _encode_label_combinations(y: TargetColumns) -> ClassificationTargets:
    """Encode several label columns as one, in which each observed combination of labels is a class."""
    outputs = [_encode_labels(column, y.dtype) for column in y.columns]
    output_codes = np.column_stack([output.codes for output in outputs])
    combinations, codes = np.unique(output_codes, axis=0, return_inverse=True)
    labels_by_output = [
        output.labels[combinations[:, index]].tolist() for index, output in enumerate(outputs)
    ]
    labels = np.fromiter(zip(*labels_by_output, strict=True), object, len(combinations))
    return ClassificationTargets(labels, codes.ravel(), is_multioutput=True)


def _check_no_missing_targets(is_missing: NDArray[np.bool_]) -> None:
    if is_missing.any():
        raise ValueError(
            Message(
                "y is missing (None or NaN) in {missing_count:,} of {row_count:,} rows, first in row "
                "{row_index}. Drop those rows, or fill them in.",
                missing_count=is_missing.sum(),
                row_count=len(is_missing),
                row_index=is_missing.argmax(),
            )
        )
