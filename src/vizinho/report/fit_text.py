"""Format a model's settings and the search that selected them, for the terminal, the notebook and the page."""

from collections.abc import Mapping
from typing import NamedTuple

from vizinho.i18n.formatting import (
    describe_metric,
    describe_scaling,
    describe_weighting,
    format_count,
    format_percent,
    format_value,
)
from vizinho.i18n.language import gettext, gettext_noop
from vizinho.i18n.messages import Message
from vizinho.prediction.predictor import Predictor
from vizinho.preprocessing.steps import Projection
from vizinho.report.summaries import FitSummary, SearchSummary

#: The name of each candidate distance, by its JSON key.
_CANDIDATE_NAMES: Mapping[str, str] = {
    "plain": gettext_noop("a plain distance"),
    "learned weights": gettext_noop("learned weights"),
    "embedding": gettext_noop("the learned distance"),
}


class ModelSettings(NamedTuple):
    """The settings of a fitted model. Those that have no effect on it are None."""

    k: int
    weighting: str
    distance: str
    scaling: str | None
    component_count: int | None


def format_settings(predictor: Predictor) -> ModelSettings:
    """Return the settings of `predictor`, with their names in the current language."""
    metric_spec = predictor.transformer.metric_spec
    distance = describe_metric(metric_spec.name)
    if metric_spec.takes_p:
        distance += f" (p = {format_value(metric_spec.power)})"
    scaling = None
    if not (metric_spec.fixed_scaling or metric_spec.uses_embedding):
        scaling = describe_scaling(predictor.fit_params.distance.scale_name)
    projection = predictor.transformer.get_step(Projection)
    return ModelSettings(
        k=predictor.voting_params.k,
        weighting=describe_weighting(predictor.voting_params.weighting),
        distance=distance,
        scaling=scaling,
        component_count=None if projection is None else projection.component_count,
    )


def describe_prior_vote(prior_share: float) -> str:
    """Describe a classifier's prior vote, in a sentence without its full stop."""
    return Message(
        "The training rows as a whole have {share} of each vote, so that no probability is 0",
        share=format_percent(prior_share),
    )


def describe_search(search: SearchSummary) -> str:
    """Describe the number of settings in `search`, and the values of each parameter."""
    if search.min_k == search.max_k:
        k_range = f"k = {search.min_k}"
    else:
        k_range = Message("k from {min_k} to {max_k}", min_k=search.min_k, max_k=search.max_k)
    clauses = [k_range]
    clauses += [", ".join(values) for values in (search.weightings, search.metrics) if values]
    if search.scoring is not None:
        clauses.append(Message("by {scoring}", scoring=search.scoring))
    settings = format_count(search.setting_count, "setting", "settings")
    return Message("Searched {settings}: {values}", settings=settings, values="; ".join(clauses))


def describe_candidates(summary: FitSummary) -> list[str]:
    """Return sentences that compare the candidate distances, or an empty list if there was only one.

    The losses selected the model, so they are optimistically biased. Only their ratios are shown.
    """
    losses = summary.candidate_losses
    if len(losses) < 2:
        return []
    is_classification = summary.model.fitted_.targets.task == "classification"
    score_name = Message("Brier score") if is_classification else "RMSE"
    # The losses of a regressor are mean squared errors, so the ratio of the RMSEs is a square root.
    exponent = 1 if is_classification else 0.5
    plain_key, *learned_keys = losses.keys()
    ratios = [
        Message(
            "{ratio:.0%} with {candidate}",
            ratio=(losses[key] / losses[plain_key]) ** exponent,
            candidate=gettext(_CANDIDATE_NAMES[key]),
        )
        for key in learned_keys
    ]
    sentences: list[str] = [
        Message(
            "{score}, as a share of the best plain distance's: {ratios}",
            score=score_name,
            ratios=", ".join(ratios),
        )
    ]
    if losses[summary.selected_candidate] > min(losses.values()):
        sentences.append(
            Message(
                "The gain is too small to trust, so the simpler model, with {candidate}, is kept",
                candidate=gettext(_CANDIDATE_NAMES[summary.selected_candidate]),
            )
        )
    return sentences
