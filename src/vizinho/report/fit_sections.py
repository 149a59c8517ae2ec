"""Lay out the result of `auto_fit` for a terminal or a notebook."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from vizinho.i18n.formatting import escape_text, format_count, format_list, format_percent, format_value
from vizinho.i18n.language import gettext
from vizinho.i18n.messages import Message
from vizinho.prediction.metadata import Condensation
from vizinho.prediction.predictor import Predictor
from vizinho.report.evaluation_sections import make_evaluation_sections
from vizinho.report.evaluation_text import format_target_error
from vizinho.report.fit_text import describe_candidates, describe_prior_vote, describe_search, format_settings
from vizinho.report.forecast_text import describe_cycles, describe_trend
from vizinho.report.sections import MAX_TABLE_ROWS, MAX_TEXT_LENGTH, Section, Style, Table
from vizinho.report.summaries import ColumnSummary, DatasetSummary, FitSummary

MAX_NAME_LENGTH = 60
WEIGHT_DIGITS = 3


def make_fit_sections(summary: FitSummary, width: int) -> list[Section]:
    """Return the sections of `summary`, without its warnings, for lines of `width` characters."""
    sections = [_make_dataset_section(summary.dataset), _make_model_section(summary)]
    if summary.has_feature_weights:
        sections.append(_make_weights_section(summary.model.fitted_))
    if summary.evaluation is None:
        sections.append(Section(Message("There are too few rows to estimate the error.")))
    else:
        error_section, *detail_sections = make_evaluation_sections(summary.evaluation, width)
        sections.append(error_section)
        if summary.alternative_errors:
            title = Message("The error depends on which rows you will predict")
            sections.append(Section(title, list(summary.alternative_errors)))
        sections += detail_sections
    return sections


def _make_dataset_section(dataset: DatasetSummary) -> Section:
    rows = format_count(dataset.row_count, "row", "rows")
    features = format_count(dataset.feature_count, "predictor", "predictors")
    title = f"{rows}, {features}"
    if dataset.source_name:
        title = f"{dataset.source_name}: {title}"
    blocks: list[str | Table] = [_make_columns_table(dataset.columns)]
    if dataset.has_overridable_exclusions:
        blocks.append(Message("To use a column that was set aside, list it in {@keep}."))
    return Section(title, blocks)


def _make_columns_table(columns: Sequence[ColumnSummary]) -> Table:
    """Return how each column was read and used. Of many columns, those with the same use and kind share a row."""
    if len(columns) <= MAX_TABLE_ROWS:
        groups = [[column] for column in columns]
    else:
        ordered = sorted(columns, key=_get_group_key)
        groups = [list(group) for _, group in groupby(ordered, _get_group_key)]

    table = Table([Message("column"), Message("use"), Message("read as")], text_columns=(0, 1, 2))
    for group in groups:
        column = group[0]
        if len(group) > 1:
            name = format_count(len(group), "column", "columns")
            description = f"{gettext(column.kind)}: {format_list([member.name for member in group])}"
        else:
            name = escape_text(column.name, MAX_NAME_LENGTH)
            description = column.description
            if column.missing_count:
                description += Message("; {missing_count:,} missing", missing_count=column.missing_count)
        use, style = _describe_use(column)
        table.add_row(name, use, escape_text(description, MAX_TEXT_LENGTH), style=style)
    return table


def _get_group_key(column: ColumnSummary) -> tuple[bool, str, str]:
    """Return a key that sorts the features first, then the excluded columns, then the target."""
    return column.is_target, column.exclusion_reason or "", column.kind


def _describe_use(column: ColumnSummary) -> tuple[str, Style]:
    if column.is_target:
        return Message("target"), Style.BOLD
    if column.exclusion_reason is not None:
        return Message("set aside: {reason}", reason=gettext(column.exclusion_reason)), Style.HIGHLIGHT
    return Message("predictor"), Style.NORMAL


def _make_model_section(summary: FitSummary) -> Section:
    """Return the model's settings, and how they were selected."""
    predictor = summary.model.fitted_
    sentences = [_describe_settings(predictor)]
    for key, components in summary.cycles.items():
        # A key is a date column, or a pair of a date column and a time-of-day column.
        date_column = key[0] if isinstance(key, tuple) else key
        has_trend = predictor.transformer.schema.has_trend
        sentences.append(describe_cycles(format_value(date_column), components, has_trend=has_trend))
    sentences += describe_trend(predictor.transformer)
    if predictor.voting_params.prior_share:
        sentences.append(describe_prior_vote(predictor.voting_params.prior_share))
    if predictor.targets.decision_rule is not None:
        sentences.append(predictor.targets.decision_rule)
    if summary.search is not None:
        sentences.append(describe_search(summary.search))
    sentences += describe_candidates(summary)
    if predictor.condensation is not None:
        sentences.append(_describe_condensation(predictor, predictor.condensation))
    sentences.append(summary.dataset.split_description)
    return Section(_describe_task(summary.dataset, predictor.targets.class_count), sentences)


def _describe_task(dataset: DatasetSummary, class_count: int) -> str:
    """Return the title of the model's section. `class_count` is 0 for regression."""
    if class_count:
        title = Message(
            "Classification of {name} into {class_count:,} classes",
            name=dataset.target_name,
            class_count=class_count,
        )
    else:
        title = Message("Regression of {name}", name=dataset.target_name)
    if not dataset.is_task_ambiguous:
        return title
    other_task = "regression" if class_count else "classification"
    return Message("{title} (if that is wrong, give {@task=})", title=title, task=other_task)


def _describe_settings(predictor: Predictor) -> str:
    settings = format_settings(predictor)
    phrases = [f"k = {settings.k}", settings.weighting, settings.distance]
    if settings.scaling is not None:
        phrases.append(settings.scaling)
    if settings.component_count is not None:
        phrases.append(format_count(settings.component_count, "principal component", "principal components"))
    return ", ".join(phrases)


def _describe_condensation(predictor: Predictor, condensation: Condensation) -> str:
    format_error = format_percent if predictor.targets.class_count else format_target_error
    return Message(
        "Condensed from {rows_before:,} rows to {rows_after:,}, which took the error from "
        "{error_before} to {error_after} on {rows}",
        rows_before=condensation.rows_before,
        rows_after=condensation.rows_after,
        error_before=format_error(condensation.error_before),
        error_after=format_error(condensation.error_after),
        rows=format_count(condensation.held_out, "row", "rows"),
    )


def _make_weights_section(predictor: Predictor) -> Section:
    """Return the largest feature weights, and the names of the unused features."""
    transformer = predictor.transformer
    names = transformer.schema.feature_names
    weights = transformer.weights
    are_importances = transformer.weights_are_importances

    used_count = int(np.count_nonzero(weights))
    table = Table([Message("column"), Message("share") if are_importances else Message("weight")])
    for index in np.argsort(-weights, kind="stable")[: min(MAX_TABLE_ROWS, used_count)]:
        if are_importances:
            weight = format_percent(weights[index] / weights.sum())
        else:
            weight = format_value(weights[index], digits=WEIGHT_DIGITS)
        table.add_row(escape_text(names[index], MAX_NAME_LENGTH), weight)

    blocks: list[str | Table] = [table]
    if used_count > MAX_TABLE_ROWS:
        omitted = format_count(used_count - MAX_TABLE_ROWS, "more column", "more columns")
        blocks.append(Message("and {columns}, which the JSON has", columns=omitted))
    is_unused = weights == 0
    # The trend uses the time feature even if its weight in the distance is 0.
    if transformer.schema.series is not None and transformer.schema.series.has_trend:
        is_unused[transformer.schema.series.time_index] = False
    if unused_names := [names[index] for index in np.flatnonzero(is_unused)]:
        blocks.append(Message("Not used: {names:list}", names=unused_names))

    if are_importances:
        return Section(Message("How much each column matters to the learned distance"), blocks)
    if predictor.fit_params.distance.learns_weights:
        return Section(Message("Learned column weights"), blocks)
    return Section(Message("Column weights"), blocks)
