"""Formatting of values, numbers and names for display, in the current language."""

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

from vizinho.i18n.language import gettext, gettext_noop, localize_number, ngettext

_MAX_TEXT_LENGTH = 40
_MAX_REPR_LENGTH = 60
_MAX_LIST_LENGTH = 5
_MAX_SUGGESTIONS = 3
#: From this magnitude on, a float is formatted with an exponent.
_MIN_EXPONENT_MAGNITUDE = 1e15

#: Phrases that are translated as a whole, because their adjective is inflected in other languages. In any other
#: phrase, such as "Manhattan distance", only the template is translated.
_INFLECTED_SETTINGS = {
    gettext_noop("Euclidean distance"),
    gettext_noop("cosine distance"),
    gettext_noop("learned distance"),
    gettext_noop("precomputed distance"),
    gettext_noop("uniform weights"),
    gettext_noop("1/distance weights"),
    gettext_noop("triangular weights"),
    gettext_noop("exponential weights"),
    gettext_noop("gaussian weights"),
    gettext_noop("rank weights"),
    gettext_noop("optimal weights"),
    gettext_noop("custom weights"),
    gettext_noop("standard scaling"),
    gettext_noop("range scaling"),
    gettext_noop("robust scaling"),
    gettext_noop("trimmed scaling"),
    gettext_noop("given scaling"),
    gettext_noop("no scaling"),
}
#: The metrics whose names are not proper names, and so are not capitalized.
_LOWERCASE_METRICS = ("cosine", "haversine", "learned", "nan_euclidean", "precomputed")


def escape_text(text: str, max_length: int | None = _MAX_TEXT_LENGTH) -> str:
    """Truncate `text` to `max_length` and escape its control characters, so that it is safe in a terminal or plot."""
    if max_length is not None and len(text) > max_length:
        text = text[: max_length - 1] + "…"
    return "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    if character.isprintable():
        return character
    if character == "\N{NO-BREAK SPACE}":
        return " "
    return repr(character)[1:-1]


def format_value(value: object, digits: int = 6) -> str:
    """Format a value, label or name. A float has `digits` significant digits, or more if its integer part does."""
    import numpy as np  # Deferred, because `vizinho --help` imports this module.

    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    if value is None:
        return gettext("missing")
    if isinstance(value, float | np.floating):
        if 10 ** (digits - 1) <= abs(float(value)) < _MIN_EXPONENT_MAGNITUDE:
            return format_number(value, ".0f")
        return format_number(value, f".{digits}g")
    return escape_text(format_label(value))


def format_label(value: object) -> str:
    """Return `str(value)`, or only the date if `value` is a timestamp at midnight."""
    if isinstance(value, dt.datetime) and value.time() == dt.time():
        return str(value.date())
    return str(value)


def format_number(value: object, format_spec: str = ",") -> str:
    """Format `value` by `format_spec`, with the separators of the current language."""
    return localize_number(format(value, format_spec))


def format_percent(fraction: float, decimals: int = 1) -> str:
    """Format `fraction` as a percentage. A positive one that would round to 0 is written as an upper bound."""
    format_spec = f".{decimals}%"
    resolution = 10.0**-decimals / 100
    if 0 < fraction < resolution / 2:
        return "<" + format_number(resolution, format_spec)
    return format_number(fraction, format_spec)


def format_count(count: int, singular: str, plural: str) -> str:
    """Format `count` followed by the noun that agrees with it."""
    return f"{format_number(count)} {ngettext(int(count), singular, plural)}"


def format_repr(value: object) -> str:
    """Return `repr(value)`, with a long string truncated."""
    if isinstance(value, str) and len(value) > _MAX_REPR_LENGTH:
        value = value[:_MAX_REPR_LENGTH] + "..."
    return repr(value)


def format_list(values: Collection[object], max_length: int = _MAX_LIST_LENGTH) -> str:
    """Format the first `max_length` values, followed by the number of omitted ones."""
    items = ", ".join(map(format_repr, islice(values, max_length)))
    omitted_count = len(values) - max_length
    if omitted_count <= 0:
        return items
    template = gettext("{items} and {omitted_count} more")
    return template.format(items=items, omitted_count=format_number(omitted_count))


def describe_weighting(weighting: object) -> str:
    """Return the display name of a `weights` parameter, such as "uniform weights"."""
    if callable(weighting):
        name = "custom"
    elif weighting == "distance":
        name = "1/distance"
    else:
        name = str(weighting)
    return _describe_setting(gettext_noop("{name} weights"), name)


def describe_metric(metric: str) -> str:
    """Return the display name of a metric, such as "Manhattan distance"."""
    name = metric if metric in _LOWERCASE_METRICS else metric.title()
    return _describe_setting(gettext_noop("{name} distance"), name)


def describe_scaling(scale: str | None) -> str:
    """Return the display name of a `scale` parameter, such as "standard scaling"."""
    return _describe_setting(gettext_noop("{name} scaling"), scale or "no")


def _describe_setting(template: str, name: str) -> str:
    message_id = template.format(name=name)
    if message_id in _INFLECTED_SETTINGS:
        return gettext(message_id)
    return gettext(template).format(name=name)


def find_similar_names(name: str, names: Collection[str]) -> list[str]:
    """Return the `names` closest to a misspelled `name`, ignoring case."""
    from difflib import get_close_matches

    names_by_key = {candidate.casefold(): candidate for candidate in names}
    keys = get_close_matches(name.casefold(), names_by_key, n=_MAX_SUGGESTIONS)
    return [names_by_key[key] for key in keys]


def shorten_names(values: Iterable[object], max_length: int) -> list[str]:
    """Format `values` as distinct names of about `max_length` characters at most.

    A long name is truncated at its end. Names that then collide lose their common prefix instead.
    """
    full_names = [
        escape_text(value, None) if isinstance(value, str) else format_value(value) for value in values
    ]
    short_names = [escape_text(name, max_length) for name in full_names]
    indices_by_name = defaultdict(list)
    for index, name in enumerate(short_names):
        indices_by_name[name].append(index)
    for indices in indices_by_name.values():
        if len(indices) > 1:
            distinct_names = _shorten_colliding_names([full_names[index] for index in indices], max_length)
            for index, name in zip(indices, distinct_names, strict=True):
                short_names[index] = name
    return short_names


def _shorten_colliding_names(names: list[str], max_length: int) -> list[str]:
    """Drop the common prefix of `names`, and number those that still collide."""
    prefix_length = 0
    for characters in zip(*names, strict=False):
        if len(set(characters)) > 1:
            break
        prefix_length += 1

    short_names: list[str] = []
    for position, name in enumerate(names, 1):
        start = min(prefix_length, len(name) - max_length + 1)
        suffix = "…" + name[start:] if start > 0 else name
        short_name = escape_text(suffix, max_length)
        if short_name in short_names:
            short_name += f" #{position}"
        short_names.append(short_name)
    return short_names


def normalize_name(name: str) -> str:
    """Split a snake_case or camelCase column name into lowercase words, separated by spaces."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().strip()


def natural_sort_key(label: str) -> tuple[list[str | tuple[int, str]], str]:
    """Return a sort key under which "class 2" precedes "class 10"."""
    key: list[str | tuple[int, str]] = []
    for index, token in enumerate(re.split("([0-9]+)", label)):
        is_number = index % 2 == 1
        if is_number:
            # Comparing by length and then by text avoids the limit of `int` on the number of digits.
            digits = token.lstrip("0")
            key.append((len(digits), digits))
        else:
            key.append(token)
    return key, label
