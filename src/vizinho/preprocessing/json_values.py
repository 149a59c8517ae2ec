"""Type-preserving JSON serialization of labels, categories and parameters.

Strings, integers, finite floats, booleans, None and lists are stored as they are. Any other value is stored as an
object with a single key, which names its type.
"""

import datetime as dt
import math
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from vizinho.i18n.messages import Message


def to_json(value: Any) -> Any:
    """Convert `value` to the types that `json.dumps` accepts. `from_json` is the inverse."""
    match value:
        case np.datetime64() | np.timedelta64():
            # With nanosecond resolution, `item` would return an integer.
            return to_json(value.astype(f"{value.dtype.kind}8[us]").item())
        case np.generic():
            return to_json(value.item())
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | str() | int() | float():
            return value
        case Decimal():
            return {"decimal": str(value)}
        case bytes():
            return {"bytes": value.hex()}
        case dt.datetime():
            return {"datetime": value.isoformat()}
        case dt.date():
            return {"date": value.isoformat()}
        case dt.time():
            return {"time": value.isoformat()}
        case dt.timedelta():
            return {"duration": [value.days, value.seconds, value.microseconds]}
        case tuple():
            return {"tuple": to_json(list(value))}
        case _ if hasattr(value, "closed_left"):  # pandas.Interval, the category type of pandas.cut.
            return {"interval": to_json([value.left, value.right, value.closed])}
        case _ if hasattr(value, "items"):
            return {"mapping": [to_json([key, item]) for key, item in value.items()]}
        case Iterable():
            return [to_json(item) for item in value]
    raise TypeError(
        Message(
            "A model file holds no code, so it cannot store {value!r}. Use a named weighting, and text, numbers "
            "or dates as labels and categories.",
            value=value,
        )
    )


def from_json(serialized: Any) -> Any:
    """Return the value that `to_json` converted to `serialized`."""
    if isinstance(serialized, dict):
        ((type_name, content),) = serialized.items()
        return _DESERIALIZERS[type_name](content)
    if isinstance(serialized, list):
        return [from_json(item) for item in serialized]
    return serialized


def _deserialize_interval(arguments: list[object]) -> object:
    from pandas import Interval

    return Interval(*from_json(arguments))


_DESERIALIZERS: dict[str, Callable[[Any], object]] = {
    "float": float,
    "decimal": Decimal,
    "bytes": bytes.fromhex,
    "datetime": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "duration": lambda arguments: dt.timedelta(*arguments),
    "interval": _deserialize_interval,
    "tuple": lambda items: tuple(from_json(items)),
    "mapping": lambda pairs: dict(from_json(pairs)),
}
