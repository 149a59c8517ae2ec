"""The sentences above and below the table of one query's neighbors. Each `data` here holds a single query."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.formatting import (
    describe_metric,
    describe_weighting,
    format_percent,
    format_value,
    shorten_names,
)
from vizinho.i18n.language import gettext_noop
from vizinho.i18n.messages import Message
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.predictor import Predictor
from vizinho.report.explanation_data import ExplanationData

MAX_NAME_LENGTH = 40
#: The description of a vote names at most this many classes, and adds up the others.
MAX_NAMED_CLASSES = 4
#: The relative tolerance within which two vote totals are tied.
TIE_TOLERANCE = 1e-12

_SCALING_DESCRIPTIONS = {
    "standard": gettext_noop(
        "Each numeric column is standardised: its differences count in standard deviations."
    ),
    "range": gettext_noop("The differences in each numeric column count as shares of its range."),
    "robust": gettext_noop("The differences in each numeric column count in interquartile ranges."),
    "trimmed": gettext_noop(
        "The differences in each numeric column count in standard deviations, measured without its extreme values."
    ),
    "given": gettext_noop("The differences in each numeric column are divided by the spread that was given."),
}


def describe_prediction(data: ExplanationData) -> str:
    """Return the query's number and id, and its prediction."""
    query = str(data.query_numbers[0])
    if data.query_ids is not None and data.query_ids.values[0] is not None:
        query += f" ({format_value(data.query_ids.values[0])})"
    prediction = ", ".join(format_value(value) for value in data.predictions.flat)
    if data.target_name is not None:
        prediction = f"{format_value(data.target_name)} = {prediction}"
    return Message("Query {query}: predicted {prediction}", query=query, prediction=prediction)


def describe_vote(data: ExplanationData) -> str:
    """Describe how the neighbors' votes produce the prediction."""
    if not len(data.votes.row_indices):
        return Message(
            "The query has no observed predictor, so the prediction comes from the training targets as a whole."
        )
    if not data.votes.vote_shares.any():
        return Message(
            "No neighbour has a vote, so the prediction comes from the training targets as a whole."
        )
    predictor = data.predictor
    distance = describe_metric(predictor.transformer.metric_spec.name)
    weighting = describe_weighting(predictor.voting_params.weighting)
    settings = f"k = {predictor.voting_params.k}, {distance}, {weighting}"
    if isinstance(predictor.targets, ClassificationTargets):
        return _describe_class_vote(predictor.targets, data, settings)
    return _describe_mean(data, settings)


def describe_prior(data: ExplanationData) -> str:
    """Describe how the prior's share of the vote is divided between the classes."""
    targets = cast(ClassificationTargets, data.predictor.targets)
    return Message(
        "The prior is the vote of the training rows as a whole: {shares}.",
        shares=_format_class_shares(targets, data.prior_votes.vote_shares),
    )


def describe_distances(data: ExplanationData) -> list[str]:
    """Return sentences on how to interpret the query's distances."""
    transformer = data.predictor.transformer
    sentences: list[str] = []
    scaling = _get_scaling_name(data.predictor)
    if scaling in _SCALING_DESCRIPTIONS:
        sentences.append(Message(_SCALING_DESCRIPTIONS[scaling]))
    if transformer.time_trend is not None:
        sentences.append(Message("An adjustment includes the trend from that row's time to the query's."))
    elif transformer.trend_target_count:
        sentences.append(
            Message("An adjustment allows for the way in which the query differs from that row.")
        )
    clipped_names = transformer.find_clipped_features(data.X_encoded[0])
    if clipped_names:
        sentences.append(
            Message(
                "Beyond the training range, so the neighbours are those of its nearest end: {names:list}.",
                names=clipped_names,
            )
        )
    return sentences


def _get_scaling_name(predictor: Predictor) -> str | None:
    """Return the name of the scaling of the numeric features, or None if none is applied."""
    metric_spec = predictor.transformer.metric_spec
    params = predictor.fit_params.distance
    if metric_spec.uses_embedding or not len(predictor.transformer.numeric_indices):
        return None
    if params.has_explicit_scales:
        return "given"
    return metric_spec.fixed_scaling or params.scale_name


def _describe_mean(data: ExplanationData, settings: str) -> str:
    """Describe a regressor's prediction. `settings` names k, the metric and the weighting."""
    transformer = data.predictor.transformer
    if not transformer.trend_target_count:
        if np.ptp(data.votes.vote_shares) == 0:
            return Message("The neighbours' mean ({settings}).", settings=settings)
        return Message("The neighbours' weighted mean ({settings}).", settings=settings)
    if transformer.is_clipped(data.predictions[0]):
        return Message(
            "The neighbours' weighted mean, each with its adjustment, kept within the training range ({settings}).",
            settings=settings,
        )
    return Message("The neighbours' weighted mean, each with its adjustment ({settings}).", settings=settings)


def _format_class_shares(targets: ClassificationTargets, totals: NDArray[np.float64]) -> str:
    """List the classes' shares of the vote, largest first. `totals` is indexed by class code."""
    ranked_codes = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    named_codes = ranked_codes[:MAX_NAMED_CLASSES]
    other_codes = ranked_codes[MAX_NAMED_CLASSES:]
    labels = shorten_names(targets.labels[named_codes], MAX_NAME_LENGTH)
    shares = [
        Message("{share} for {label}", share=format_percent(totals[code]), label=label)
        for code, label in zip(named_codes, labels, strict=True)
    ]
    if len(other_codes):
        shares.append(Message("{share} for others", share=format_percent(totals[other_codes].sum())))
    return ", ".join(shares)


def _describe_class_vote(targets: ClassificationTargets, data: ExplanationData, settings: str) -> str:
    """Describe each class's share of the vote, and the decision rule or the tie-break if one applies."""
    totals = np.zeros(targets.class_count)
    for votes in (data.votes, data.prior_votes):
        totals += np.bincount(votes.targets, votes.vote_shares, targets.class_count)
    if targets.class_weight is not None:
        settings = Message("{settings}, class weights", settings=settings)

    shares = _format_class_shares(targets, totals)
    description = Message("Vote: {shares} ({settings}).", shares=shares, settings=settings)
    if targets.decision_rule is not None:
        return f"{description} {targets.decision_rule}."
    top_totals = np.sort(totals)[-2:]
    if len(top_totals) == 2 and np.isclose(top_totals[0], top_totals[1], rtol=TIE_TOLERANCE, atol=0):
        tie_rule = Message(
            "A tied vote goes to the class with the nearest neighbour, then to the larger class."
        )
        return f"{description} {tie_rule}"
    return description
