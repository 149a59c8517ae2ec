"""Lay out an evaluation for the page. The numbers are formatted by `evaluation_text`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from matplotlib.colors import to_hex
from numpy.typing import NDArray

from vizinho.i18n.formatting import escape_text, format_count, format_number, format_percent, shorten_names
from vizinho.i18n.messages import Message
from vizinho.report.evaluation_text import (
    NumberFormatter,
    ScoreText,
    describe_interval,
    describe_interval_coverage,
    describe_missed_classes,
    describe_ranking,
    describe_set_coverage,
    describe_thresholds,
    format_amount,
    format_mean,
    format_r2,
    format_score,
    make_class_table,
    make_threshold_table,
    select_largest_classes,
)
from vizinho.report.forecast_text import (
    describe_forecast_comparison,
    format_baseline_name,
    make_forecast_table,
)
from vizinho.report.plots.confusion import MAX_CONFUSION_CLASSES, shade_confusion
from vizinho.report.plots.predictions import plot_predictions
from vizinho.report.plots.ranking_curves import draw_gains, draw_roc
from vizinho.report.sections import Table
from vizinho.report.summaries import (
    ClassificationSummary,
    EvaluationSummary,
    MissedClassSummary,
    RegressionSummary,
)
from vizinho.report.svg import SvgFigure, render_svg

MAX_NAME_LENGTH = 120
MAX_SENTENCE_LENGTH = 300
MAX_TABLE_ROWS = 500
MAX_MISTAKES = 5
#: The height of the ROC and gains plots, in inches.
CURVE_HEIGHT = 3.9

#: The number of digits that fit across a sheet of paper in a dense confusion matrix.
MAX_CONFUSION_WIDTH = 112
#: A confusion matrix that needs more characters with full labels and padding is dense.
MAX_PADDED_WIDTH = 50
#: The padding of a cell of a confusion matrix that is not dense, in characters.
CELL_PADDING = 3
MAX_CONFUSION_LABEL_LENGTH = 16


class Card(NamedTuple):
    """A key number at the top of the page."""

    title: str
    value: str
    detail: str


class ConfusionCell(NamedTuple):
    """A cell of a confusion matrix. A dark background needs white text."""

    text: str
    color: str
    is_dark: bool


class ConfusionTable(NamedTuple):
    """A shaded confusion matrix. A dense one has smaller cells, and leaves its zeros blank."""

    column_labels: list[str]
    rows: list[tuple[str, list[ConfusionCell]]]
    is_dense: bool
    caption: str


class MissedClassContent(NamedTuple):
    """The warning about classes with a very low recall, and their metrics at lower thresholds."""

    warning: str
    table_caption: str
    threshold_table: Table


class RankingContent(NamedTuple):
    """The ROC and gains curves of a binary classifier."""

    positive_label: str
    roc_curve: SvgFigure
    gains_curve: SvgFigure


@dataclass(frozen=True, kw_only=True)
class EvaluationContent:
    """The evaluation's part of the page header."""

    #: Sentences that continue the introduction.
    introduction: list[str]
    cards: list[Card]
    #: Sentences below the cards.
    details: list[str]
    missed: MissedClassContent | None = None


@dataclass(frozen=True, kw_only=True)
class ClassificationContent(EvaluationContent):
    """The header and the evaluation section of a classifier's page."""

    confusion: ConfusionTable | None
    class_table: Table
    class_table_caption: str
    has_coverage: bool
    mistakes: list[str]
    ranking: RankingContent | None


@dataclass(frozen=True, kw_only=True)
class RegressionContent(EvaluationContent):
    """The header and the evaluation section of a regressor's page."""

    scatter_plot: SvgFigure
    score_table: Table
    quantile_table: Table


def make_evaluation_content(summary: EvaluationSummary, unit: str | None) -> EvaluationContent:
    """Return what the page shows of `summary`. `unit` is that of a numeric target."""
    if isinstance(summary, ClassificationSummary):
        return _make_classification_content(summary)
    return _make_regression_content(summary, unit)


def _make_classification_content(summary: ClassificationSummary) -> ClassificationContent:
    name_by_label = dict(zip(summary.labels, shorten_names(summary.labels, MAX_NAME_LENGTH), strict=True))
    class_codes = select_largest_classes(summary.support, MAX_TABLE_ROWS)
    mistakes: list[str] = [
        Message(
            "{true_label} taken for {predicted_label} ({row_count:,})",
            true_label=name_by_label[true_label],
            predicted_label=name_by_label[predicted_label],
            row_count=row_count,
        )
        for true_label, predicted_label, row_count in summary.mistakes[:MAX_MISTAKES]
    ]
    ranking = None
    if summary.ranking is not None:
        ranking = RankingContent(
            positive_label=name_by_label[summary.ranking.positive_label],
            roc_curve=render_svg(partial(draw_roc, ranking=summary.ranking), CURVE_HEIGHT),
            gains_curve=render_svg(partial(draw_gains, ranking=summary.ranking), CURVE_HEIGHT),
        )
    return ClassificationContent(
        introduction=_describe_accuracy(summary, name_by_label[summary.baseline_label]),
        cards=_make_classification_cards(summary),
        details=_describe_secondary_metrics(summary),
        confusion=None if summary.confusion is None else _make_confusion_table(summary, summary.confusion),
        class_table=make_class_table(summary, class_codes, MAX_NAME_LENGTH),
        class_table_caption=_describe_omitted_classes(len(class_codes), len(summary.labels)),
        has_coverage=summary.coverage is not None,
        missed=None if summary.missed is None else _make_missed_class_content(summary.missed),
        mistakes=mistakes,
        ranking=ranking,
    )


def _make_missed_class_content(missed: MissedClassSummary) -> MissedClassContent:
    return MissedClassContent(
        warning=f"{escape_text(describe_missed_classes(missed), MAX_SENTENCE_LENGTH)}.",
        table_caption=escape_text(describe_thresholds(missed), MAX_SENTENCE_LENGTH),
        threshold_table=make_threshold_table(missed),
    )


def _describe_accuracy(summary: ClassificationSummary, baseline_name: str) -> list[str]:
    accuracy = format_score(summary.accuracy, format_percent)
    sentences: list[str] = [
        Message(
            "On rows that it had not seen, it was right {accuracy} of the time. Always answering {label} would be "
            "right {baseline} of the time.",
            accuracy=accuracy.value,
            label=baseline_name,
            baseline=accuracy.baseline,
        )
    ]
    if summary.is_balanced:
        balanced_accuracy = format_score(summary.balanced_accuracy, format_percent)
        sentences.append(
            Message(
                "With every class counted equally, it was right {accuracy} of the time, against {baseline}.",
                accuracy=balanced_accuracy.value,
                baseline=balanced_accuracy.baseline,
            )
        )
    return sentences


def _make_classification_cards(summary: ClassificationSummary) -> list[Card]:
    if summary.is_balanced:
        title = Message("Balanced error on unseen rows")
        error = format_score(summary.balanced_error, format_percent)
    else:
        title = Message("Error on unseen rows")
        error = format_score(summary.error, format_percent)
    return [
        Card(title, error.value, describe_interval(error)),
        Card(Message("Baseline error"), error.baseline, Message("always guessing the commonest class")),
        Card(
            Message("Rows tested"),
            format_number(summary.holdout.row_count),
            Message("{error_count:,} predicted wrongly", error_count=summary.error_count),
        ),
    ]


def _describe_secondary_metrics(summary: ClassificationSummary) -> list[str]:
    """Describe the metrics that have no card."""
    sentences: list[str] = []
    if summary.cost is not None:
        cost = format_score(summary.cost, format_mean)
        sentences.append(
            Message(
                "A prediction costs {cost} on average, against {baseline}",
                cost=cost.value,
                baseline=cost.baseline,
            )
        )
    if summary.is_balanced:
        sentences.append(Message("The plain error is {error}", error=format_percent(summary.error.value)))
    else:
        sentences.append(
            Message("The balanced error is {error}", error=format_percent(summary.balanced_error.value))
        )
    sentences += describe_ranking(summary)
    if summary.coverage is not None:
        sentences.append(describe_set_coverage(summary.coverage))
    return [f"{escape_text(sentence, MAX_SENTENCE_LENGTH)}." for sentence in sentences]


def _make_confusion_table(summary: ClassificationSummary, confusion: NDArray) -> ConfusionTable:
    """Return the confusion matrix of as many of the largest classes as fit across a printed page."""
    digit_count = max(2, len(format_number(confusion.max())))
    shaded = shade_confusion(confusion, min(MAX_CONFUSION_CLASSES, MAX_CONFUSION_WIDTH // (digit_count + 1)))
    class_count = len(shaded.class_codes)
    labels = shorten_names([summary.labels[code] for code in shaded.class_codes], MAX_CONFUSION_LABEL_LENGTH)
    label_length = max(map(len, labels))
    padded_width = label_length + class_count * (max(label_length, digit_count) + CELL_PADDING)
    is_dense = padded_width > MAX_PADDED_WIDTH

    row_labels = labels
    column_labels = labels
    if is_dense and label_length > digit_count:  # Class numbers make narrower columns than labels do.
        column_labels = [str(index + 1) for index in range(class_count)]
        row_labels = [f"{label} ({number})" for label, number in zip(labels, column_labels, strict=True)]

    rows = []
    for row, row_label in enumerate(row_labels):
        cells = []
        for column, row_count in enumerate(shaded.counts[row]):
            text = "" if is_dense and not row_count else format_number(row_count)
            cells.append(ConfusionCell(text, to_hex(shaded.colors[row, column]), shaded.is_dark[row, column]))
        rows.append((row_label, cells))
    return ConfusionTable(
        column_labels, rows, is_dense, _describe_omitted_classes(class_count, len(confusion))
    )


def _describe_omitted_classes(class_count: int, total_count: int) -> str:
    """Return the caption of a table of the `class_count` largest classes. It is empty if there are no others."""
    if class_count == total_count:
        return ""
    return Message(
        "These are the {class_count} largest of {total_count:,} classes.",
        class_count=class_count,
        total_count=total_count,
    )


def _make_regression_content(summary: RegressionSummary, unit: str | None) -> RegressionContent:
    format_error = partial(format_amount, unit=unit)
    rmse = format_score(summary.rmse, format_error)
    mae = format_score(summary.mae, format_error)
    introduction = Message(
        "On rows that it had not seen, it was off by {error} on average. Always answering the mean "
        "would be off by {baseline}.",
        error=mae.value,
        baseline=mae.baseline,
    )
    details = []
    if summary.coverage is not None:
        details.append(f"{describe_interval_coverage(summary.coverage, format_error)}.")

    score_table = Table([Message("Measure"), Message("Model"), Message("Baseline")])
    score_table.add_row(Message("Root mean squared error"), rmse.value, rmse.baseline)
    score_table.add_row(Message("Mean absolute error"), mae.value, mae.baseline)
    score_table.add_row("R²", format_r2(summary.r2), format_r2(summary.baseline_r2))
    quantile_table = Table([Message("Share of tested rows"), Message("Off by at most")])
    for fraction, error in summary.error_quantiles.items():
        quantile_table.add_row(format_percent(fraction, 0), format_error(error))

    content = RegressionContent(
        introduction=[introduction],
        cards=_make_regression_cards(summary, rmse),
        details=details,
        scatter_plot=render_svg(
            lambda ax: plot_predictions(summary.y_true, summary.y_pred, unit=unit, ax=ax)
        ),
        score_table=score_table,
        quantile_table=quantile_table,
    )
    if summary.forecast_baselines:
        return _compare_with_naive_forecasts(content, summary, format_error)
    return content


def _compare_with_naive_forecasts(
    content: RegressionContent, summary: RegressionSummary, format_error: NumberFormatter
) -> RegressionContent:
    """Return `content` with the best baseline of a time series instead of the mean.

    The mean is too weak a baseline for a series with a trend.
    """
    baseline = summary.best_forecast_baseline
    error_card = content.cards[0]
    baseline_card = Card(
        Message("Baseline error"), format_error(baseline.rmse), format_baseline_name(baseline)
    )
    rows_card = Card(
        Message("Rows tested"), format_number(summary.holdout.row_count), Message("each from earlier rows")
    )
    introduction = Message(
        "On later rows that it had not seen, it was off by {error} on average.",
        error=format_error(summary.mae.value),
    )
    return replace(
        content,
        introduction=[introduction, f"{describe_forecast_comparison(summary)}."],
        cards=[error_card, baseline_card, rows_card],
        score_table=make_forecast_table(summary, format_error),
    )


def _make_regression_cards(summary: RegressionSummary, rmse: ScoreText) -> list[Card]:
    rmse_detail = Message(
        "root mean squared error, in which large errors count more. {interval}",
        interval=describe_interval(rmse),
    )
    rows = format_count(summary.holdout.row_count, "tested row", "tested rows")
    return [
        Card(Message("Error on unseen rows"), rmse.value, rmse_detail),
        Card(Message("Baseline error"), rmse.baseline, Message("always guessing the mean")),
        Card("R²", format_r2(summary.r2), Message("on {rows}", rows=rows)),
    ]
