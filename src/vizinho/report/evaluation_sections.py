"""Lay out an evaluation for a terminal or a notebook."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.formatting import format_count, format_number, format_percent, format_value, shorten_names
from vizinho.i18n.messages import Message
from vizinho.report.evaluation_text import (
    describe_holdout,
    describe_interval,
    describe_interval_coverage,
    describe_missed_classes,
    describe_ranking,
    describe_set_coverage,
    describe_thresholds,
    format_mean,
    format_r2,
    format_score,
    format_target_error,
    make_class_table,
    make_threshold_table,
    select_largest_classes,
)
from vizinho.report.forecast_text import describe_forecast_comparison, make_forecast_table
from vizinho.report.sections import MAX_TABLE_ROWS, Cell, Section, Style, Table
from vizinho.report.summaries import ClassificationSummary, EvaluationSummary, RegressionSummary
from vizinho.report.terminal import measure_width

MAX_LABEL_LENGTH = 40
#: The number of (true, predicted) pairs that are listed instead of a confusion matrix that is too wide.
MAX_MISTAKES = 10
#: A confusion matrix with more classes has no padding between its columns.
MAX_PADDED_CLASSES = 12


def make_evaluation_sections(summary: EvaluationSummary, width: int) -> list[Section]:
    """Return the sections of `summary`, without its warnings, for lines of `width` characters."""
    title = Message("Error on {test_rows}", test_rows=describe_holdout(summary.holdout))
    if isinstance(summary, RegressionSummary):
        return [Section(title, _make_regression_blocks(summary))]
    blocks: list[str | Table] = [_make_error_table(summary), *describe_ranking(summary)]
    if summary.coverage is not None:
        blocks.append(describe_set_coverage(summary.coverage))
    return [Section(title, blocks), _make_confusion_section(summary, width), _make_class_section(summary)]


def make_missed_class_sections(summary: EvaluationSummary | None) -> list[Section]:
    """Return the section that warns about classes with a very low recall, or an empty list if there are none."""
    if not isinstance(summary, ClassificationSummary) or summary.missed is None:
        return []
    missed = summary.missed
    blocks: list[str | Table] = []
    if missed.thresholds:
        blocks += [describe_thresholds(missed), make_threshold_table(missed)]
        if summary.ranking is not None and summary.ranking.positive_label in missed.labels:
            # A plain number as `threshold` applies to the positive class.
            middle_threshold = missed.thresholds[len(missed.thresholds) // 2]["threshold"]
            blocks.append(
                Message("To use one, fit again with it, as in {@threshold=}.", threshold=middle_threshold)
            )
        else:
            blocks.append(Message("To use one, fit again with a {@threshold} that names this class."))
    elif len(summary.labels) > 2:
        blocks.append(Message("To find more of them, fit again with {@costs} or {@class_weight=balanced}."))
    return [Section(describe_missed_classes(missed), blocks)]


def _make_regression_blocks(summary: RegressionSummary) -> list[str | Table]:
    rmse = format_score(summary.rmse, format_target_error)
    mae = format_score(summary.mae, format_target_error)
    table = Table(["", "RMSE", "MAE", "R²"])
    table.add_row(Message("this model"), rmse.value, mae.value, format_r2(summary.r2))
    table.add_row(Message("always the mean"), rmse.baseline, mae.baseline, format_r2(summary.baseline_r2))

    blocks: list[str | Table] = [table]
    if summary.forecast_baselines:
        # A time series is compared with the naive forecasts, and not only with the mean.
        blocks = [make_forecast_table(summary, format_target_error), describe_forecast_comparison(summary)]
    if rmse.bounds is None:
        blocks.append(describe_interval(rmse))
    else:
        lower, upper = rmse.bounds
        blocks.append(Message("95% interval for the RMSE: {lower} to {upper}", lower=lower, upper=upper))
    if summary.coverage is not None:
        blocks.append(describe_interval_coverage(summary.coverage, format_target_error))
    return blocks


def _make_error_table(summary: ClassificationSummary) -> Table:
    """Return the errors of the model and the baseline. The metric that the model minimizes comes first."""
    error = format_score(summary.error, format_percent)
    error_note = Message(
        "{error_count:,} wrong; {interval}",
        error_count=summary.error_count,
        interval=describe_interval(error),
    )
    error_row = (Message("error"), error, error_note)

    balanced_error = format_score(summary.balanced_error, format_percent)
    balanced_note: str = Message(
        "balanced accuracy {accuracy}", accuracy=format_percent(summary.balanced_accuracy.value)
    )
    if summary.is_balanced:
        balanced_note += f"; {describe_interval(balanced_error)}"
    balanced_row = (Message("balanced error"), balanced_error, balanced_note)

    rows = [balanced_row, error_row] if summary.is_balanced else [error_row, balanced_row]
    if summary.cost is not None:
        cost = format_score(summary.cost, format_mean)
        rows.insert(0, (Message("mean cost"), cost, Message("the baseline guesses the cheapest class")))

    baseline_note = Message(
        "(always the commonest class, {label})", label=format_value(summary.baseline_label)
    )
    table = Table(["", Message("this model"), Message("baseline"), baseline_note], text_columns=(0, 3))
    for index, (name, score, note) in enumerate(rows):
        style = Style.BOLD if index == 0 else Style.NORMAL
        table.add_row(name, Cell(score.value, style), score.baseline, note)
    return table


def _make_confusion_section(summary: ClassificationSummary, width: int) -> Section:
    """Return the confusion matrix if it fits in `width` characters, or else the most frequent mistakes."""
    if summary.confusion is not None and len(summary.labels) <= MAX_TABLE_ROWS:
        labels = shorten_names(summary.labels, MAX_LABEL_LENGTH)
        table = _make_confusion_table(summary.confusion, labels, labels)
        if measure_width(table) > width:
            # Class numbers make narrower columns than labels do.
            numbers = [f"#{code + 1}" for code in range(len(labels))]
            numbered_labels = [f"{number} {label}" for number, label in zip(numbers, labels, strict=True)]
            table = _make_confusion_table(summary.confusion, numbered_labels, numbers)
        if measure_width(table) <= width:
            return Section(Message("Confusion matrix: true class down, predicted class across"), [table])

    table = Table([Message("true"), Message("predicted"), Message("rows")], text_columns=(0, 1))
    for true_label, predicted_label, row_count in summary.mistakes[:MAX_MISTAKES]:
        table.add_row(format_value(true_label), format_value(predicted_label), format_number(row_count))
    title = Message("Commonest mistakes (the confusion matrix is too wide to show; the JSON has it)")
    return Section(title, [table])


def _make_confusion_table(
    confusion: NDArray[np.intp], row_labels: Sequence[str], column_labels: Sequence[str]
) -> Table:
    table = Table(["", *column_labels], is_compact=len(column_labels) > MAX_PADDED_CLASSES)
    for true_code, row_counts in enumerate(confusion):
        cells = [Cell(str(row_count), Style.NORMAL if row_count else Style.DIM) for row_count in row_counts]
        cells[true_code] = cells[true_code]._replace(style=Style.BOLD)
        table.add_row(row_labels[true_code], *cells)
    return table


def _make_class_section(summary: ClassificationSummary) -> Section:
    codes = select_largest_classes(summary.support, MAX_TABLE_ROWS)
    blocks: list[str | Table] = [make_class_table(summary, codes, MAX_LABEL_LENGTH)]
    omitted_count = len(summary.labels) - len(codes)
    if omitted_count:
        omitted = format_count(omitted_count, "smaller class", "smaller classes")
        blocks.append(Message("and {classes}, which the JSON has", classes=omitted))
    return Section(Message("By class"), blocks)
