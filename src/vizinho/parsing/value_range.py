"""Detection and description of values far outside a training range, for the file reader and the models."""

from datetime import datetime, timedelta
from typing import Any

from vizinho.i18n.formatting import format_number
from vizinho.i18n.messages import Message

#: A value is far outside a range if it exceeds an end by more than this fraction of the range's width.
_MARGIN_FRACTION = 0.5
_EPOCH = datetime(1970, 1, 1)


def compute_warning_limits(minimum: Any, maximum: Any) -> tuple[Any, Any]:
    """Return the lower and upper limit beyond which a value is reported. The arguments are scalars or arrays."""
    margin = (maximum - minimum) * _MARGIN_FRACTION
    return minimum - margin, maximum + margin


def describe_out_of_range_values(
    column_name: str, value_range: tuple[float, float], training_range: tuple[float, float], *, is_date: bool
) -> Message | None:
    """Return a warning if `value_range` extends far outside `training_range`. Dates are seconds since 1970."""
    format_bound = _format_date if is_date else _format_number
    minimum, maximum = value_range
    training_minimum, training_maximum = training_range
    lower_limit, upper_limit = compute_warning_limits(training_minimum, training_maximum)
    extremes = []
    if minimum < lower_limit:
        extremes.append(Message("down to {minimum}", minimum=format_bound(minimum)))
    if maximum > upper_limit:
        extremes.append(Message("up to {maximum}", maximum=format_bound(maximum)))
    if not extremes:
        return None
    return Message(
        "column {column:repr} has values {extremes}, far outside the training range of {minimum} to "
        "{maximum}. Predictions for those rows may be poor.",
        column=column_name,
        extremes=Message(" and ").join(extremes),
        minimum=format_bound(training_minimum),
        maximum=format_bound(training_maximum),
    )


def _format_number(value: float) -> str:
    return format_number(value, ".10g")


def _format_date(seconds: float) -> str:
    elapsed = min(timedelta(seconds=seconds), datetime.max - _EPOCH)
    return str(_EPOCH + elapsed).removesuffix(" 00:00:00")
