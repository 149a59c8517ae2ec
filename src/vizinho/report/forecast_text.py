"""Describe how a model of a time series uses the time, and how it compares with the naive forecasts."""

from collections.abc import Sequence

from vizinho.i18n.formatting import format_value
from vizinho.i18n.language import gettext, gettext_noop
from vizinho.i18n.messages import Message
from vizinho.preprocessing.cycles import CYCLES
from vizinho.preprocessing.transformer import FeatureTransformer
from vizinho.report.evaluation_text import MEAN_DIGITS, NumberFormatter
from vizinho.report.sections import Table
from vizinho.report.summaries import BaselineKind, BaselineScores, RegressionSummary

#: The name of the seasonal baseline for each calendar cycle.
_SEASONAL_NAMES = {
    "day": gettext_noop("repeating the last day"),
    "week": gettext_noop("repeating the last week"),
    "year": gettext_noop("repeating the last year"),
}


def describe_cycles(column_name: str, components: Sequence[str | float], *, has_trend: bool) -> str:
    """Describe one entry of the parameter `cycles`.

    Each of `components` is the name of a calendar cycle such as "week", a numeric period, or "date" for the timestamp
    itself. With no components, the column is not part of the distance.
    """
    if components:
        names = ", ".join(map(_format_component, components))
        return Message("{name} is compared by {components}", name=column_name, components=names)
    if has_trend:
        return Message("{name} is used only for the trend", name=column_name)
    return Message("{name} is left out, as it does not help to forecast", name=column_name)


def describe_trend(transformer: FeatureTransformer) -> list[str]:
    """Return a sentence on the trend in time of a single target, or an empty list if there is no trend."""
    schema = transformer.schema
    if transformer.trend_slopes is None or schema.series is None:
        return []
    time_feature = schema.features[schema.series.time_index]
    slope = format_value(transformer.trend_slopes[0], digits=MEAN_DIGITS)
    if time_feature.kind == "numeric":
        rate = Message("{slope} per unit of {name:repr}", slope=slope, name=time_feature.name)
    else:
        rate = Message("{slope} per day", slope=slope)
    if not schema.series.key_indices:
        return [Message("The neighbours' targets are adjusted by a linear trend of {rate}", rate=rate)]
    return [
        Message(
            "The neighbours' targets are adjusted by a linear trend for each {names:list}, of {rate} on average",
            names=[schema.feature_names[index] for index in schema.series.key_indices],
            rate=rate,
        )
    ]


def format_baseline_name(baseline: BaselineScores) -> str:
    """Return a phrase such as "repeating the last week"."""
    if baseline.kind is BaselineKind.MEAN:
        return Message("always the mean")
    if baseline.kind is BaselineKind.LAST_VALUE:
        return Message("repeating the last value")
    if isinstance(baseline.season, str):
        return gettext(_SEASONAL_NAMES[baseline.season])
    return Message("repeating the last cycle of {period}", period=format_value(baseline.season))


def make_forecast_table(summary: RegressionSummary, format_error: NumberFormatter) -> Table:
    """Return the errors of the model and of each baseline. R² is omitted, since a trend alone makes it high."""
    table = Table(["", "RMSE", "MAE"])
    table.add_row(Message("this model"), format_error(summary.rmse.value), format_error(summary.mae.value))
    for baseline in summary.forecast_baselines:
        table.add_row(format_baseline_name(baseline), format_error(baseline.rmse), format_error(baseline.mae))
    return table


def describe_forecast_comparison(summary: RegressionSummary) -> str:
    """Compare the model with the most accurate baseline of a time series."""
    baseline = summary.best_forecast_baseline
    name = format_baseline_name(baseline)
    if summary.rmse.value >= baseline.rmse:
        return Message("This model is no more accurate than the best baseline, {name}", name=name)
    return Message(
        "This model's RMSE is {ratio:.0%} of that of the best baseline, {name}",
        ratio=summary.rmse.value / baseline.rmse,
        name=name,
    )


def _format_component(component: str | float) -> str:
    if component == "date":
        return Message("the date itself")
    if isinstance(component, str):
        return gettext(CYCLES[component].label)
    return Message("its phase in a cycle of {period}", period=format_value(component))
