"""Format the metrics of an evaluation. The terminal, the notebook and the page all take their text from here."""

import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.formatting import (
    escape_text,
    format_count,
    format_number,
    format_percent,
    format_repr,
    format_value,
    shorten_names,
)
from vizinho.i18n.messages import Message
from vizinho.report.sections import Table
from vizinho.report.summaries import (
    ClassificationSummary,
    CoverageSummary,
    EstimateKind,
    HoldoutSummary,
    MissedClassSummary,
    Score,
)

type NumberFormatter = Callable[[float], str]

#: The text of a metric that is undefined.
UNDEFINED = "-"
#: The significant digits of an error in the units of the target.
ERROR_DIGITS = 4
#: The significant digits of a mean cost, and of the mean size of prediction sets.
MEAN_DIGITS = 3
MAX_UNIT_LENGTH = 12
#: Amounts in this range get thousands separators. Larger ones use scientific notation.
_MIN_GROUPED_AMOUNT = 1000
_MAX_GROUPED_AMOUNT = 1e15
#: Amounts of a currency in this range get exactly two decimals.
_MIN_TWO_DECIMAL_AMOUNT = 0.1
_MAX_TWO_DECIMAL_AMOUNT = 100


class ScoreText(NamedTuple):
    """A formatted `Score`. `bounds` is None if it has no finite confidence interval."""

    value: str
    baseline: str
    bounds: tuple[str, str] | None


def format_score(score: Score, format_metric: NumberFormatter) -> ScoreText:
    """Format each number of `score` with `format_metric`."""
    bounds = None
    if score.interval is not None and np.isfinite(score.interval).all():
        lower, upper = score.interval
        bounds = (format_metric(lower), format_metric(upper))
    return ScoreText(format_metric(score.value), format_metric(score.baseline), bounds)


def format_target_error(error: float) -> str:
    """Format an error in the units of the target, such as the RMSE."""
    return format_value(error, digits=ERROR_DIGITS)


def format_mean(mean: float) -> str:
    """Format a mean cost, or the mean size of prediction sets."""
    return format_value(mean, digits=MEAN_DIGITS)


def format_r2(r2: float | None) -> str:
    return UNDEFINED if r2 is None else format_number(r2, "z.3f")


def format_auc(auc: float) -> str:
    return format_number(auc, ".3f")


def format_amount(value: float, unit: str | None, digits: int = ERROR_DIGITS) -> str:
    """Format a value of the target with thousands separators and its `unit`. A currency symbol comes first."""
    if _MIN_GROUPED_AMOUNT <= abs(value) < _MAX_GROUPED_AMOUNT:
        text = format_number(value, ",.0f")
    else:
        text = format_value(value, digits=digits)
    if not unit:
        return text
    unit = escape_text(unit, MAX_UNIT_LENGTH)
    # "Sc" is the Unicode category of currency symbols.
    is_currency = any(unicodedata.category(character) == "Sc" for character in unit)
    if not is_currency:
        return f"{text}\N{NO-BREAK SPACE}{unit}"
    if _MIN_TWO_DECIMAL_AMOUNT <= abs(value) < _MAX_TWO_DECIMAL_AMOUNT:
        text = format_number(value, ".2f")
    return f"{unit}\N{NO-BREAK SPACE}{text}"


def describe_interval(score: ScoreText) -> str:
    """Describe the confidence interval of `score`, or why it has none."""
    if score.bounds is None:
        return Message("Too few rows, groups or periods for an interval")
    lower, upper = score.bounds
    return Message("95% interval {lower} to {upper}", lower=lower, upper=upper)


def describe_holdout(holdout: HoldoutSummary) -> str:
    """Describe the test rows, as in "344 rows in 5-fold cross-validation"."""
    if holdout.is_weighted:
        rows = format_count(holdout.row_count, "weighted row", "weighted rows")
    else:
        rows = format_count(holdout.row_count, "row", "rows")
    return f"{rows} {describe_holdout_source(holdout)}".rstrip()


def describe_holdout_source(holdout: HoldoutSummary) -> str:
    """Describe where the test rows come from, as in "in 5-fold cross-validation". It is empty if that is unknown."""
    if holdout.file_name is not None:
        return Message("of {name}", name=holdout.file_name)
    match holdout.estimate:
        case EstimateKind.TEST_FILE:
            return Message("of the test table")
        case EstimateKind.HELD_OUT_ROWS:
            return Message("that were held out of the choice and the fit")
        case EstimateKind.FOLDS:
            return Message("in {fold_count}-fold cross-validation", fold_count=holdout.fold_count)
        case EstimateKind.NESTED_FOLDS:
            return Message(
                "in {fold_count} folds, with the choice made anew without each", fold_count=holdout.fold_count
            )
        case EstimateKind.LATER_ROWS if holdout.fold_count == 1:
            return Message("in the last period, predicted by a model of the rows before it")
        case EstimateKind.LATER_ROWS:
            return Message(
                "in the last {period_count} periods, each predicted by a model of the rows before it",
                period_count=holdout.fold_count,
            )
        case None:
            return ""


def describe_set_coverage(coverage: CoverageSummary) -> str:
    """Describe the coverage of a classifier's prediction sets."""
    return Message(
        "Prediction sets contain the true class for {observed} of the rows ({requested} requested); "
        "mean size {mean_size}",
        observed=format_percent(coverage.observed),
        requested=format_percent(coverage.requested),
        mean_size=format_mean(coverage.mean_size),
    )


def describe_interval_coverage(coverage: CoverageSummary, format_width: NumberFormatter) -> str:
    """Describe the coverage of a regressor's prediction intervals."""
    return Message(
        "Prediction intervals contain the true value for {observed} of the rows ({requested} requested); "
        "mean width {mean_width}",
        observed=format_percent(coverage.observed),
        requested=format_percent(coverage.requested),
        mean_width=format_width(coverage.mean_size),
    )


def describe_ranking(summary: ClassificationSummary) -> list[str]:
    """Return at most two sentences that compare the ranking metrics with those of random guessing."""
    if summary.auc is None:
        return []
    auc = Message("AUC {auc}, where guessing gives 0.5", auc=format_auc(summary.auc))
    ranking = summary.ranking
    if ranking is None:
        return [auc]
    label = format_repr(ranking.positive_label)
    average_precision = Message(
        "; average precision for {label} is {average_precision:.3f}, against {positive_fraction:.3f}",
        label=label,
        average_precision=ranking.average_precision,
        positive_fraction=ranking.positive_fraction,
    )
    top_tenth = Message(
        "In the tenth of the rows most likely to be {label}, {precision} are, against "
        "{positive_fraction} of all. That tenth holds {recall} of them",
        label=label,
        precision=format_percent(ranking.top_tenth_precision),
        positive_fraction=format_percent(ranking.positive_fraction),
        recall=format_percent(ranking.top_tenth_recall),
    )
    return [auc + average_precision, top_tenth]


def describe_missed_classes(missed: MissedClassSummary) -> str:
    """Return a sentence, without its full stop, on the zero or very low recall of the `missed` classes."""
    if not missed.flagged_count:
        return Message(
            "The model flags nobody: it never predicts {labels:list}, and so misses all such test rows ({row_count:,})",
            labels=missed.labels,
            row_count=missed.row_count,
        )
    return Message(
        "The model finds almost nobody: {true_positive_count:,} of the {row_count:,} test rows that are {labels:list}",
        true_positive_count=missed.true_positive_count,
        row_count=missed.row_count,
        labels=missed.labels,
    )


def describe_thresholds(missed: MissedClassSummary) -> str:
    """Return the sentence that introduces the result of `make_threshold_table`."""
    return Message(
        "If it predicted {label:repr} from a lower share of the vote, these would be the results on the test rows:",
        label=missed.labels[0],
    )


def make_threshold_table(missed: MissedClassSummary) -> Table:
    """Return the predicted positives, true positives, precision and recall at each threshold."""
    header = [
        Message("threshold"),
        Message("flagged"),
        Message("found"),
        Message("precision"),
        Message("recall"),
    ]
    table = Table(header, text_columns=())
    for metrics in missed.thresholds:
        table.add_row(
            format_value(metrics["threshold"]),
            format_number(metrics["flagged"]),
            format_number(metrics["true_positives"]),
            format_percent(metrics["precision"]),
            format_percent(metrics["recall"]),
        )
    return table


def make_class_table(summary: ClassificationSummary, codes: Iterable[int], max_label_length: int) -> Table:
    """Return the row count, precision, recall and any coverage of the classes with these `codes`."""
    labels = shorten_names(summary.labels, max_label_length)
    header = [Message("class"), Message("rows"), Message("precision"), Message("recall")]
    if summary.coverage_by_class is not None:
        header.append(Message("coverage"))
    table = Table(header)
    for code in codes:
        rates = [summary.precision[code], summary.recall[code]]
        if summary.coverage_by_class is not None:
            rates.append(summary.coverage_by_class.get(summary.labels[code], np.nan))
        table.add_row(labels[code], format_number(summary.support[code]), *map(_format_rate, rates))
    return table


def select_largest_classes(class_sizes: NDArray, max_count: int) -> NDArray[np.intp]:
    """Return the codes of the `max_count` largest classes, in ascending order."""
    return np.sort(np.argsort(-class_sizes, kind="stable")[:max_count])


def _format_rate(rate: float) -> str:
    return UNDEFINED if np.isnan(rate) else format_percent(rate)
