"""Infer a `Schema` from a training table and the parameters that describe its columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.language import gettext, gettext_noop
from vizinho.i18n.messages import Message
from vizinho.parsing.column_names import ColumnKey, find_column_index, find_columns
from vizinho.preprocessing.columns import (
    CategoricalColumn,
    InputColumn,
    NumericColumn,
    declare_categorical,
    has_time_zone,
    infer_value_kind,
    mask_sentinels,
    parse_text_column,
    to_categorical,
)
from vizinho.preprocessing.cycles import CYCLES, CyclicEncoder, check_component
from vizinho.preprocessing.encoders.base import ColumnEncoder, ColumnTransformer
from vizinho.preprocessing.encoders.categorical import NominalEncoder, OrdinalEncoder
from vizinho.preprocessing.encoders.numeric import NumericEncoder
from vizinho.preprocessing.encoders.temporal import DateEncoder
from vizinho.preprocessing.scalars import FeatureKind, get_value_kind, sort_values
from vizinho.preprocessing.schema import Schema, make_encoder
from vizinho.preprocessing.tables import InputTable
from vizinho.preprocessing.time_trend import SeriesLayout

#: What each mapping parameter holds for a column, for the error about a wrong type.
_MAPPING_VALUE_DESCRIPTIONS = {
    "ordinal": gettext_noop("its categories in order, as in {'size': ['S', 'M', 'L']}"),
    "missing": gettext_noop("the values that stand for a missing one, as in {'age': [-1, 999]}"),
    "cycles": gettext_noop("the components to compare, as in {'date': ['week', 'year']}"),
}


class ColumnRoles(NamedTuple):
    """The estimator parameters that describe the columns."""

    categorical: ColumnKey | Iterable[ColumnKey] | None = None
    ordinal: Mapping[Any, Sequence[Any]] | None = None
    drop: ColumnKey | Iterable[ColumnKey] | None = None
    missing: Mapping[Any, Any] | None = None
    cycles: Mapping[Any, Sequence[str | float]] | None = None
    time: ColumnKey | None = None
    trend: bool | ColumnKey | Iterable[ColumnKey] | None = None

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        """Take the roles from an estimator's parameters, which need not include all of them."""
        return cls._make(params.get(name) for name in cls._fields)


class _CycleRequest(NamedTuple):
    """One item of the parameter `cycles`, such as `"date": ["week"]` or `("date", "hour"): ["day", "year"]`."""

    date_column: str
    time_of_day_column: str | None
    components: tuple[Any, ...]

    @property
    def column_kind(self) -> FeatureKind | None:
        """The kind that `date_column` must have, or None if it may hold dates or numbers."""
        if self.time_of_day_column is not None or any(component in CYCLES for component in self.components):
            return "date"
        return None if set(self.components) <= {"date"} else "numeric"


class _SeriesRequest(NamedTuple):
    """The parameters `time` and `trend`. `SeriesLayout` describes the fields."""

    time_column: str
    is_time_compared: bool
    has_trend: bool
    key_columns: list[str]


class _ResolvedRoles(NamedTuple):
    """`ColumnRoles`, validated and with each key resolved to a column name."""

    #: The columns that become one feature each.
    feature_columns: list[str]
    #: The columns that the user declared categorical.
    categorical: set[str]
    #: The categories of each ordinal column, in ascending order.
    ordinal: dict[str, list[Any]]
    #: The sentinel values of each column, from the parameter `missing`.
    na_values: dict[str, tuple[Any, ...]]
    #: The entries of `cycles` that have at least one component.
    cycles: list[_CycleRequest]
    #: The kind of every column that `cycles` names, or None for dates or numbers.
    cycle_column_kinds: dict[str, FeatureKind | None]
    series: _SeriesRequest | None

    @property
    def overrides_types(self) -> bool:
        return bool(self.categorical or self.ordinal or self.cycle_column_kinds or self.series)


def fit_schema(
    table: InputTable, thread_count: int, roles: ColumnRoles | None = None
) -> tuple[Schema, NDArray]:
    """Return the schema of the training `table`, and the table encoded with it."""
    _check_not_empty(table)
    resolved = _resolve_roles(table.column_names, roles or ColumnRoles())
    if table.sparse is not None and (resolved.overrides_types or resolved.na_values):
        raise ValueError(
            Message(
                "A sparse matrix does not support {@categorical}, {@ordinal}, {@missing}, {@cycles} or {@time}."
            )
        )

    is_numeric_array = table.array is not None and table.array.dtype.kind in "iuf"
    if table.sparse is None and (not is_numeric_array or resolved.overrides_types):
        return _fit_by_column(table, resolved, thread_count)
    encoders = tuple(
        NumericEncoder(name, na_values=resolved.na_values.get(name, ())) for name in resolved.feature_columns
    )
    schema = Schema(encoders, table.column_names, has_column_names=False)
    X_encoded, _ = schema.encode(table, thread_count)
    return schema, X_encoded


def _check_not_empty(table: InputTable) -> None:
    # scikit-learn's estimator checks match this wording.
    for size, unit in zip(table.shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                Message(
                    "X is empty: it has 0 {unit}(s) (shape={shape}) while a minimum of 1 is required.",
                    unit=unit,
                    shape=table.shape,
                )
            )


def _resolve_roles(names: list[str], roles: ColumnRoles) -> _ResolvedRoles:
    categorical = set(find_columns(roles.categorical, names, parameter="categorical"))
    dropped = set(find_columns(roles.drop, names, parameter="drop"))
    ordinal = {
        names[find_column_index(names, key, "ordinal")]: list(categories)
        for key, categories in _check_mapping(roles.ordinal, "ordinal").items()
    }
    na_values = {
        names[find_column_index(names, key, "missing")]: _to_tuple(values)
        for key, values in _check_mapping(roles.missing, "missing").items()
    }
    conflicts = categorical & ordinal.keys()
    if conflicts:
        raise ValueError(
            Message(
                "Column {name!r} is listed as both categorical and ordinal.",
                name=min(conflicts, key=names.index),
            )
        )

    requests = [
        _parse_cycle_request(names, key, components)
        for key, components in _check_mapping(roles.cycles, "cycles").items()
    ]
    cycle_column_kinds = {request.date_column: request.column_kind for request in requests}
    for request in requests:
        if request.time_of_day_column is not None:
            cycle_column_kinds[request.time_of_day_column] = "clock"
    cycles = [request for request in requests if request.components]

    feature_columns = [name for name in names if name not in dropped and name not in cycle_column_kinds]
    if not feature_columns and not cycles:
        raise ValueError(Message("{@drop} leaves no column."))

    series = _parse_series_request(names, roles, feature_columns, requests)
    if series is not None and not series.is_time_compared:
        # The trend and the evaluation read the time from `X_encoded`, so it becomes a feature with weight 0.
        if series.time_column in cycle_column_kinds:
            cycles = _add_date_component(requests, series.time_column)
        else:
            feature_columns.append(series.time_column)
    return _ResolvedRoles(
        feature_columns, categorical, ordinal, na_values, cycles, cycle_column_kinds, series
    )


def _parse_series_request(
    names: list[str], roles: ColumnRoles, feature_columns: list[str], cycles: list[_CycleRequest]
) -> _SeriesRequest | None:
    """Parse the parameters `time` and `trend`. Return None if neither is set."""
    if isinstance(roles.trend, bool | np.bool_ | None):
        key_columns = []
        has_trend = bool(roles.trend)
    else:
        key_columns = find_columns(roles.trend, names, parameter="trend")
        has_trend = True
    if roles.time is None:
        if has_trend:
            raise ValueError(
                Message("{@trend} needs {@time}, the column of dates or numbers that it follows.")
            )
        return None

    time_column = names[find_column_index(names, roles.time, "time")]
    invalid_keys = [name for name in key_columns if name not in feature_columns or name == time_column]
    if invalid_keys:
        raise ValueError(
            Message(
                "{@trend} must be True, or the predictors that identify each series of a panel, not {names:list}.",
                names=invalid_keys,
            )
        )
    is_time_compared = time_column in feature_columns or any(
        cycle.date_column == time_column and "date" in cycle.components for cycle in cycles
    )
    return _SeriesRequest(time_column, is_time_compared, has_trend, key_columns)


def _add_date_component(requests: list[_CycleRequest], time_column: str) -> list[_CycleRequest]:
    """Add the component "date" to the request for `time_column`, and return the requests that have a component."""
    cycles = []
    for request in requests:
        if request.date_column == time_column:
            cycles.append(request._replace(components=("date", *request.components)))
        elif request.components:
            cycles.append(request)
    return cycles


def _locate_series_features(schema: Schema, request: _SeriesRequest) -> SeriesLayout:
    feature_names = schema.feature_names
    is_feature = request.time_column in feature_names
    if not is_feature or schema.features[feature_names.index(request.time_column)].has_categories:
        raise ValueError(
            Message("{@time} must name a column of dates or numbers, not {name!r}.", name=request.time_column)
        )
    return SeriesLayout(
        time_index=feature_names.index(request.time_column),
        is_time_compared=request.is_time_compared,
        has_trend=request.has_trend,
        key_indices=tuple(feature_names.index(name) for name in request.key_columns),
    )


def _check_mapping(value: object, parameter: str) -> Mapping[Any, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise TypeError(
            Message(
                "{parameter} must map each column to {description}.",
                parameter=parameter,
                description=gettext(_MAPPING_VALUE_DESCRIPTIONS[parameter]),
            )
        )
    return value


def _to_tuple(values: object) -> tuple[Any, ...]:
    """Return an iterable as a tuple, and wrap a single value in one."""
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        return tuple(values)
    return (values,)


def _parse_cycle_request(names: list[str], key: Any, components: object) -> _CycleRequest:
    """Parse an entry of `cycles`, whose `key` is a date column or a pair of a date and a time-of-day column."""
    keys = key if isinstance(key, tuple) else [key]
    date_column, *other_columns = find_columns(keys, names, parameter="cycles")
    checked_components = tuple(map(check_component, _to_tuple(components)))
    return _CycleRequest(date_column, other_columns[0] if other_columns else None, checked_components)


def _fit_by_column(table: InputTable, roles: _ResolvedRoles, thread_count: int) -> tuple[Schema, NDArray]:
    names = table.column_names
    indices = {name: index for index, name in enumerate(names)}
    used_by_cycles = {
        name for cycle in roles.cycles for name in (cycle.date_column, cycle.time_of_day_column)
    }
    cycle_columns = [name for name in roles.cycle_column_kinds if name in used_by_cycles]
    encoders = {}
    encoded_columns = {}
    for name in roles.feature_columns + cycle_columns:
        encoders[name], encoded_columns[name] = _fit_column(name, table.get_column(indices[name]), roles)

    transformers: list[ColumnTransformer] = [encoders[name] for name in roles.feature_columns]
    for cycle in roles.cycles:
        time_of_day = None if cycle.time_of_day_column is None else encoders[cycle.time_of_day_column]
        transformers.append(CyclicEncoder(encoders[cycle.date_column], time_of_day, cycle.components))
    schema = Schema(tuple(transformers), names, has_column_names=table.names is not None)
    if roles.series is not None:
        schema = replace(schema, series=_locate_series_features(schema, roles.series))

    # `pop` frees the encoded columns before `validate_features` copies the matrix.
    matrix = schema.stack_features([encoded_columns.pop(name) for name in schema.column_names])
    X_encoded, _ = schema.validate_features(matrix, thread_count)
    return schema, X_encoded


def _fit_column(name: str, column: InputColumn, roles: _ResolvedRoles) -> tuple[ColumnEncoder, NDArray]:
    """Return the encoder of one column, and the encoded column."""
    na_values = roles.na_values.get(name, ())
    column = mask_sentinels(column, na_values)
    if name in roles.cycle_column_kinds:
        encoder = make_encoder(name, roles.cycle_column_kinds[name] or _infer_time_kind(column))
    elif name in roles.ordinal:
        encoder = _make_ordinal_encoder(name, roles.ordinal[name])
    elif name in roles.categorical:
        encoder = _make_nominal_encoder(name, column)
    else:
        column = parse_text_column(column)
        encoder = _infer_encoder(name, column)

    unlisted_values: list[Any] = []
    encoded = encoder.encode_column(column, unlisted_values)
    if unlisted_values:
        raise ValueError(
            Message(
                "Column {name!r} has values that its categories in {@ordinal} lack: {values:list}.",
                name=name,
                values=unlisted_values,
            )
        )
    if isinstance(encoder, DateEncoder):
        encoder = replace(encoder, has_time_zone=has_time_zone(column))
    return replace(encoder, na_values=na_values), encoded


def _infer_time_kind(column: InputColumn) -> FeatureKind:
    """Return the kind of a column of numbers or durations, and otherwise "date"."""
    column = parse_text_column(column)
    kind = column.kind if isinstance(column, NumericColumn) else infer_value_kind(column)
    return kind if kind in ("numeric", "duration") else "date"


def _make_ordinal_encoder(name: str, categories: list[Any]) -> OrdinalEncoder:
    if len(set(categories)) < len(categories):
        raise ValueError(
            Message(
                "The categories of the ordinal column {name!r} repeat: {categories:list}.",
                name=name,
                categories=categories,
            )
        )
    return OrdinalEncoder(name, tuple(categories))


def _make_nominal_encoder(name: str, column: InputColumn) -> ColumnEncoder:
    if isinstance(column, NumericColumn):
        # The categories are sorted already. Rounding to microseconds can make two times equal.
        return NominalEncoder(name, tuple(dict.fromkeys(to_categorical(column).categories)))
    return _infer_from_values(name, declare_categorical(column))


def _infer_encoder(name: str, column: InputColumn) -> ColumnEncoder:
    """Choose the encoder of a column that no parameter describes."""
    if isinstance(column, NumericColumn):
        return make_encoder(name, column.kind)
    if column.ordered_categories is not None:
        return _make_ordinal_encoder(name, column.ordered_categories)
    return _infer_from_values(name, column)


def _infer_from_values(name: str, column: CategoricalColumn) -> ColumnEncoder:
    kind = infer_value_kind(column)
    if kind is None:
        example_by_kind = {get_value_kind(value): value for value in column.categories}
        raise ValueError(
            Message(
                "Column {name!r} mixes kinds of values, such as {values:list}. Put None for missing values, or "
                "list the column in `categorical` if each value is a category.",
                name=name,
                values=list(example_by_kind.values()),
            )
        )
    if kind == "nominal":
        return NominalEncoder(name, tuple(sort_values(column.categories)))
    return make_encoder(name, kind)
