"""The report: a single HTML page that works offline."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined
from numpy.typing import NDArray

from vizinho.i18n.formatting import describe_metric, escape_text
from vizinho.i18n.language import get_locale, gettext
from vizinho.i18n.messages import Message, ParameterFormatter, render_message
from vizinho.jit.threads import resolve_thread_count
from vizinho.prediction.predictor import FittedModel
from vizinho.report.display import EvaluationLike, get_summary
from vizinho.report.evaluation_text import describe_holdout
from vizinho.report.fit_text import describe_candidates, describe_search
from vizinho.report.page_evaluation import MAX_TABLE_ROWS, Card, make_evaluation_content
from vizinho.report.page_model import (
    describe_model,
    make_columns_table,
    make_example,
    make_legend,
    make_settings_table,
)
from vizinho.report.plots.decision_boundary import MAX_PLOTTED_ROWS, make_plane
from vizinho.report.plots.tuning import plot_tuning
from vizinho.report.plots.weights import MAX_BARS, plot_weights
from vizinho.report.summaries import EvaluationSummary, FitSummary, SearchSummary, TuningResultLike
from vizinho.report.svg import SvgFigure, render_region_slider, render_svg

MAX_TARGET_NAME_LENGTH = 80
MAX_NOTE_LENGTH = 1000
#: The number of notes at the top of the page. The others are listed at its end.
MAX_LEADING_NOTES = 8
MAX_LEGEND_CLASSES = 100
#: Heights in inches.
TUNING_PLOT_HEIGHT = 4.4
WEIGHT_PLOT_MARGIN = 0.9
WEIGHT_BAR_HEIGHT = 0.22


@dataclass(frozen=True, kw_only=True)
class PageInputs:
    """The inputs of a page. `render` documents them under its parameter names."""

    model: FittedModel
    evaluation: EvaluationSummary | None
    tuning: TuningResultLike | None
    search: SearchSummary | None
    target_name: str
    unit: str | None
    source_name: str
    holdout_description: str
    selection_notes: Sequence[str]
    warnings: Sequence[str]
    notes: Sequence[str]
    row_numbers: Sequence[int] | NDArray | None


class TuningContent(NamedTuple):
    """The section on the selection of k."""

    plot: SvgFigure
    search_description: str
    has_training_error: bool


def render(
    model: FittedModel,
    evaluation: EvaluationLike | None = None,
    tuning: TuningResultLike | None = None,
    *,
    target: str = "y",
    unit: str | None = None,
    source: str = "",
    estimate: str = "",
    choice: Sequence[str] = (),
    warnings: Sequence[str] = (),
    notes: Sequence[str] = (),
    rows: Sequence[int] | NDArray | None = None,
) -> str:
    """Return the HTML report of a model. Sections whose input is not given are omitted.

    The page works offline, and contains some of the training rows. All text arguments are plain text, not HTML.

    Parameters
    ----------
    model : KNNClassifier or KNNRegressor
        A fitted model.
    evaluation : ClassEvaluation or ValueEvaluation, optional
        The result of `evaluate`, on rows that were used neither to select nor to fit the model.
    tuning : TuningResult, optional
        The result of the `tune` call that selected the model. Its training scores are plotted if it has any.
    target : str, default="y"
        The name of the target.
    unit : str, optional
        The unit of a numeric target, such as "R$" or "kg".
    source : str, optional
        The name of the training table.
    estimate : str, optional
        A sentence on which rows `evaluation` was measured on.
    choice : sequence of str, optional
        Sentences on how the model was selected, which are shown with its settings.
    warnings : sequence of str, optional
        Reasons to distrust the estimated error, which are shown at the top.
    notes : sequence of str, optional
        Other sentences for the reader, such as why a column was excluded.
    rows : array-like of shape (n_samples_fit,), optional
        The number to show for each of the model's rows, such as its line in a file. By default, its index.

    Returns
    -------
    str
        A complete HTML document, to be saved as UTF-8.

    See Also
    --------
    vizinho.workflow.result.FitResult.report : Write the report of a model that `auto_fit` selected.

    Examples
    --------
    >>> from vizinho import KNNClassifier
    >>> model = KNNClassifier(1).fit([[0], [1], [2]], ["a", "b", "a"])
    >>> "<h1>Predicting letter</h1>" in render(model, target="letter")
    True
    """
    inputs = PageInputs(
        model=model,
        evaluation=None if evaluation is None else get_summary(evaluation),
        tuning=tuning,
        search=None if tuning is None else SearchSummary.from_params(tuning.cv_results_["params"], None),
        target_name=target,
        unit=unit,
        source_name=source,
        holdout_description=estimate,
        selection_notes=choice,
        warnings=warnings,
        notes=notes,
        row_numbers=rows,
    )
    return _render_page(inputs)


def render_fit_page(summary: FitSummary, format_parameter: ParameterFormatter) -> str:
    """Return the HTML report of a `FitResult`. `format_parameter` formats the parameter names in its warnings."""

    def render_note(note: str) -> str:
        text = render_message(note, format_parameter)
        # The page is shared with others, so it must not reveal local directories.
        for path in summary.input_paths:
            text = text.replace(path, Path(path).name)
        return text

    dataset = summary.dataset
    inputs = PageInputs(
        model=summary.model,
        evaluation=summary.evaluation,
        tuning=summary.tuning,
        search=summary.search,
        target_name=dataset.target_name,
        unit=dataset.target_unit,
        source_name=Path(dataset.source_name or "").name,
        holdout_description=render_note(_describe_estimate(summary)),
        selection_notes=[f"{sentence}." for sentence in describe_candidates(summary)],
        warnings=[render_note(warning) for warning in (*summary.leak_warnings, *summary.alternative_errors)],
        notes=[render_note(note) for note in _collect_notes(summary)],
        row_numbers=dataset.row_numbers,
    )
    return _render_page(inputs)


def _describe_estimate(summary: FitSummary) -> str:
    """Describe how the error was estimated. The result is empty if it was not."""
    if summary.evaluation is None:
        return ""
    split_description = summary.dataset.split_description
    if summary.dataset.has_independent_rows:
        split_description = Message("The rows were taken to be independent: not in groups, and not a series.")
    return Message(
        "No tested row had a part in the model that predicted it. The error was measured on {test_rows}. "
        "{split_description}",
        test_rows=describe_holdout(summary.evaluation.holdout),
        split_description=split_description,
    )


def _collect_notes(summary: FitSummary) -> list[str]:
    """Return the warnings about the model, then those from reading the table, then the excluded columns."""
    notes = [warning for warning in summary.warnings if warning not in summary.leak_warnings]
    # The sort is stable, and False sorts first.
    notes.sort(key=lambda note: note in summary.input_warnings)
    names_by_reason = defaultdict(list)
    for column in summary.dataset.columns:
        if column.exclusion_reason is not None:
            names_by_reason[column.exclusion_reason].append(column.name)
    for reason, names in names_by_reason.items():
        notes.append(Message("Set aside ({reason}): {names:list}.", reason=gettext(reason), names=names))
    return notes


def _render_page(inputs: PageInputs) -> str:
    """Fill in the template page.html, with the stylesheet and the script inline."""
    predictor = inputs.model.fitted_
    transformer = predictor.transformer
    class_count = predictor.targets.class_count
    thread_count = resolve_thread_count(inputs.model.n_jobs)
    plane = make_plane(predictor, None).select_best_base(thread_count)
    target_name = escape_text(inputs.target_name, MAX_TARGET_NAME_LENGTH)

    introduction = describe_model(predictor, target_name, inputs.source_name)
    warnings = list(inputs.warnings)
    evaluation = None
    if inputs.evaluation is not None:
        evaluation = make_evaluation_content(inputs.evaluation, inputs.unit)
        introduction += evaluation.introduction
        if not inputs.evaluation.beats_baseline:
            warnings.append(
                Message("it does not clearly beat guessing, so its predictions are of little use.")
            )
    notes = _escape_notes(inputs.notes)
    distance_name = describe_metric(transformer.metric_spec.name)
    script = _read_asset("page.js")

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(_read_asset("page.html")).render(
        Message=Message,
        language=get_locale().replace("_", "-"),
        stylesheet=_read_asset("page.css"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        predictor=predictor,
        target_name=target_name,
        introduction=introduction,
        warnings=_escape_notes(warnings),
        holdout_description=escape_text(inputs.holdout_description, MAX_NOTE_LENGTH),
        evaluation=evaluation,
        model_card=Card(Message("Neighbours"), f"k = {predictor.voting_params.k}", distance_name),
        leading_notes=notes[:MAX_LEADING_NOTES],
        trailing_notes=notes[MAX_LEADING_NOTES:],
        plane=plane,
        slider=render_region_slider(plane, thread_count),
        max_plotted_rows=MAX_PLOTTED_ROWS,
        legend=make_legend(predictor.targets, range(min(class_count, MAX_LEGEND_CLASSES))),
        tuning=_make_tuning_content(inputs.tuning, inputs.search),
        example=make_example(plane, inputs.target_name, inputs.unit, inputs.row_numbers, thread_count),
        weight_plot=_render_weight_plot(inputs.model),
        settings_table=make_settings_table(predictor),
        selection_notes=_escape_notes(inputs.selection_notes),
        columns_table=make_columns_table(predictor),
        max_table_rows=MAX_TABLE_ROWS,
    )


def _make_tuning_content(
    tuning: TuningResultLike | None, search: SearchSummary | None
) -> TuningContent | None:
    """Return the section on the selection of k, or None unless several values were tried."""
    if tuning is None or search is None or not np.ptp(tuning.cv_results_["param_n_neighbors"]):
        return None
    return TuningContent(
        plot=render_svg(lambda ax: plot_tuning(tuning, ax=ax), TUNING_PLOT_HEIGHT),
        search_description=describe_search(search),
        has_training_error="mean_train_score" in tuning.cv_results_,
    )


def _render_weight_plot(model: FittedModel) -> SvgFigure | None:
    """Render the feature weights, or return None if they are all equal."""
    weights = model.fitted_.transformer.weights
    if not np.ptp(weights):
        return None
    height = WEIGHT_PLOT_MARGIN + WEIGHT_BAR_HEIGHT * min(len(weights), MAX_BARS)
    return render_svg(lambda ax: plot_weights(model, ax=ax), height)


def _escape_notes(notes: Sequence[str]) -> list[str]:
    return [escape_text(note, MAX_NOTE_LENGTH) for note in notes]


def _read_asset(file_name: str) -> str:
    return files("vizinho.report").joinpath(file_name).read_text("utf-8")
