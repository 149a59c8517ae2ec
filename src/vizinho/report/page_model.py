"""Lay out a model for the page: its introduction, settings, columns and one explained prediction."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_hex
from numpy.typing import NDArray

from vizinho.i18n.formatting import escape_text, format_count, format_number, shorten_names
from vizinho.i18n.messages import Message
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.targets import Targets
from vizinho.report.evaluation_text import format_amount
from vizinho.report.explanation import Explanation, explain_training_rows, get_explanation_data
from vizinho.report.explanation_layout import make_explanation_view
from vizinho.report.fit_text import describe_prior_vote, format_settings
from vizinho.report.forecast_text import describe_trend
from vizinho.report.page_evaluation import MAX_NAME_LENGTH, MAX_TABLE_ROWS
from vizinho.report.plots.decision_boundary import Plane
from vizinho.report.plots.neighbors import draw_neighbors
from vizinho.report.plots.region_labels import format_legend_names
from vizinho.report.plots.style import get_marker_glyph, make_palette
from vizinho.report.sections import Table
from vizinho.report.svg import SvgFigure, render_svg

#: The number of training rows from which the example is selected.
EXAMPLE_SAMPLE_SIZE = 200
#: The ideal example of a classifier has this share of the vote for its true class: correct, but not unanimous.
IDEAL_VOTE_SHARE = 0.75
#: The number of characters of the neighbors' table that fit across a sheet of paper.
PRINT_WIDTH = 92
TRUE_VALUE_DIGITS = 6


class LegendEntry(NamedTuple):
    """A class in a legend. The page's legends are HTML, so that they take no space from the figures."""

    glyph: str
    color: str
    name: str


class ExampleContent(NamedTuple):
    """One training row, predicted from the other rows."""

    row_number: int
    true_value: str
    plot: SvgFigure
    legend: list[LegendEntry]
    table_html: str


def describe_model(predictor: Predictor, target_name: str, source_name: str) -> list[str]:
    """Return the opening sentences: what the model predicts, from which data, and how."""
    transformer = predictor.transformer
    rows = format_count(transformer.statistics.row_count, "row", "rows")
    columns = format_count(len(transformer.weights), "column", "columns")
    sentences: list[str] = [
        Message("This model predicts {name} from {columns}.", name=target_name, columns=columns)
    ]
    if source_name:
        source = escape_text(source_name, MAX_NAME_LENGTH)
        sentences.append(Message("Fitted on {rows} of {source}.", rows=rows, source=source))
    else:
        sentences.append(Message("Fitted on {rows}.", rows=rows))
    if predictor.condensation is not None:
        sentences.append(Message("Condensing kept {rows}.", rows=format_count(len(predictor), "row", "rows")))
    sentences.append(_describe_voting(predictor))
    if predictor.voting_params.prior_share:
        sentences.append(f"{describe_prior_vote(predictor.voting_params.prior_share)}.")
    sentences += [f"{sentence}." for sentence in describe_trend(transformer)]
    return sentences


def _describe_voting(predictor: Predictor) -> str:
    k = predictor.voting_params.k
    if k == 1:
        return Message("A new row gets the target value of the most similar training row.")
    if predictor.targets.class_count:
        return Message(
            "A new row gets the class that wins a vote among the {k} most similar training rows.", k=k
        )
    if predictor.voting_params.weighting == "uniform":
        return Message("A new row gets the mean of the {k} most similar training rows.", k=k)
    return Message("A new row gets the weighted mean of the {k} most similar training rows.", k=k)


def make_legend(targets: Targets, class_codes: Iterable[int]) -> list[LegendEntry]:
    """Return the entries of the classes with these codes, or an empty list for a numeric target."""
    if not isinstance(targets, ClassificationTargets):
        return []
    palette = make_palette(targets.labels)
    names = format_legend_names(targets.labels, MAX_NAME_LENGTH)
    return [LegendEntry(get_marker_glyph(code), to_hex(palette[code]), names[code]) for code in class_codes]


def make_settings_table(predictor: Predictor) -> Table:
    """Return the parameters that affect the model."""
    settings = format_settings(predictor)
    feature_weights = predictor.fit_params.distance.feature_weights
    class_weight = predictor.targets.class_weight
    value_by_name = {
        Message("Neighbours (k)"): settings.k,
        Message("Distance"): settings.distance,
        Message("Vote weights"): settings.weighting,
        Message("Scaling"): settings.scaling,
        Message("Column weights"): _describe_weight_source(feature_weights, Message("learned")),
        Message("Class weights"): _describe_weight_source(class_weight, Message("balanced")),
        Message("Decision"): predictor.targets.decision_rule,
        Message("Chosen by"): predictor.fit_params.scoring,
        Message("Principal components"): settings.component_count,
        Message("Training rows"): format_number(predictor.transformer.statistics.row_count),
    }
    if predictor.condensation is not None:
        value_by_name[Message("Rows kept by condensing")] = format_number(len(predictor))
    table = Table([Message("Setting"), Message("Value")], text_columns=(0, 1))
    for name, value in value_by_name.items():
        if value is not None:
            table.add_row(name, str(value))
    return table


def _describe_weight_source(parameter: object, computed_description: str) -> str | None:
    """Describe a weight parameter that is None, a string such as "learn", or explicit weights."""
    if parameter is None:
        return None
    return computed_description if isinstance(parameter, str) else Message("given")


def make_columns_table(predictor: Predictor) -> Table:
    """Return the name, the range of values and the missing count of each of the first features."""
    statistics = predictor.transformer.statistics
    features = predictor.transformer.schema.features[:MAX_TABLE_ROWS]
    names = shorten_names([feature.name for feature in features], MAX_NAME_LENGTH)
    table = Table([Message("Column"), Message("Values"), Message("Missing")], text_columns=(0, 1))
    for index, feature in enumerate(features):
        observed_count = int(statistics.observed_counts[index])
        values = feature.describe_values(
            statistics.minimums[index], statistics.maximums[index], observed_count
        )
        table.add_row(names[index], values, format_number(statistics.row_count - observed_count))
    return table


def make_example(
    plane: Plane,
    target_name: str,
    unit: str | None,
    row_numbers: Sequence[int] | NDArray | None,
    thread_count: int,
) -> ExampleContent | None:
    """Explain one training row on the axes of `plane`. Return None if there are fewer than k other rows."""
    predictor = plane.predictor
    if predictor.voting_params.k >= len(predictor):
        return None
    explanation, row_index = _select_example(predictor, thread_count)
    data = get_explanation_data(explanation.relabel(target=target_name, rows=row_numbers))

    targets = predictor.targets
    true_value = targets.decode(targets.encoded[[row_index]]).flat[0]
    if targets.class_count:
        (true_text,) = shorten_names([true_value], MAX_NAME_LENGTH)
    else:
        true_text = format_amount(true_value, unit, TRUE_VALUE_DIGITS)
    columns = [axis.feature_index for axis in (plane.x, plane.y) if axis.feature is not None]
    return ExampleContent(
        row_number=data.query_numbers[0],
        true_value=true_text,
        plot=render_svg(lambda ax: draw_neighbors(ax, data, columns)),
        legend=make_legend(targets, np.unique(data.votes.targets).tolist()),
        table_html=make_explanation_view(data).render_html(PRINT_WIDTH),
    )


def _select_example(predictor: Predictor, thread_count: int) -> tuple[Explanation, int]:
    """Return the explanation and the index of an instructive training row.

    It has few missing values, and either a vote close to `IDEAL_VOTE_SHARE` or an error close to the median.
    """
    targets = predictor.targets
    row_indices = Dataset.from_predictor(predictor).sample_indices(EXAMPLE_SAMPLE_SIZE)
    queries = predictor.neighbors.make_leave_one_out_queries(row_indices)
    explanation = explain_training_rows(predictor, queries, thread_count)
    if targets.strata is not None:  # Classification: `strata` has the class codes.
        votes = get_explanation_data(explanation).votes
        is_correct = votes.targets == targets.strata[row_indices][votes.query_indices]
        correct_shares = np.bincount(votes.query_indices, votes.vote_shares * is_correct, len(row_indices))
        deviations = np.abs(correct_shares - IDEAL_VOTE_SHARE)
    else:
        predictions = explanation.predictions.reshape(len(row_indices), -1)[:, 0]
        errors = np.abs(predictions - targets.encoded[row_indices, 0])
        deviations = np.abs(errors - np.median(errors))
    missing_counts = np.isnan(predictor.neighbors.X_encoded[row_indices]).sum(axis=1)
    has_many_missing = missing_counts > np.median(missing_counts)
    # `lexsort` sorts by its last key first.
    best_index = int(np.lexsort((deviations, has_many_missing))[0])
    return explanation[best_index], row_indices[best_index]
