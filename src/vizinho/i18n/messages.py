"""Translatable messages that keep their fields, so that each interface can render parameter names in its own syntax."""

import inspect
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Real
from string import Formatter
from typing import Any, NamedTuple, Self

from vizinho.i18n.formatting import find_similar_names, format_list, format_repr
from vizinho.i18n.language import gettext, localize_number

_CUSTOM_FORMATS: dict[str, Callable[[Any], str]] = {
    "repr": format_repr,
    "list": format_list,
    "all": lambda values: format_list(values, len(values)),
}
_BOOLEAN_LITERALS = {"True": True, "False": False}


class Parameter(NamedTuple):
    """A reference to a keyword parameter in a message. `value` is `...` if the message gives only the name."""

    name: str
    value: object = ...


#: Renders a parameter in an interface's syntax, such as `n_neighbors=5` or `-k 5`.
ParameterFormatter = Callable[[Parameter], str]


def format_keyword(parameter: Parameter) -> str:
    """Render `parameter` as a Python keyword argument."""
    if parameter.value is ...:
        return parameter.name
    return f"{parameter.name}={parameter.value!r}"


class Message(str):
    """A translated and formatted string that keeps its `template` and `fields`.

    The template is a gettext id in the syntax of `str.format`, with three more format specs: `repr` for a user's
    value, `list` for the first few of a collection, and `all` for a whole collection.

    A field that starts with `@` refers to a parameter: `{@metric}` gives its name, `{@metric=gower}` adds a fixed
    value, and `{@metric=}` adds the value of the field `metric`. A field's value may be a `Parameter` or a `Message`.

    Examples
    --------
    >>> message = Message("{@n_neighbors=} exceeds {row_count:,} rows.", n_neighbors=5000, row_count=1200)
    >>> message
    'n_neighbors=5000 exceeds 1,200 rows.'
    >>> render_message(message, lambda parameter: f"-k {parameter.value}")
    '-k 5000 exceeds 1,200 rows.'
    """

    template: str
    fields: dict[str, object]

    def __new__(cls, template: str, /, **fields: object) -> Self:
        text = _MessageFormatter(format_keyword).vformat(gettext(template), (), fields)
        message = super().__new__(cls, text)
        message.template = template
        message.fields = fields
        return message

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.template,), self.fields


def render_message(text: str, format_parameter: ParameterFormatter) -> str:
    """Render a `Message` again with `format_parameter`. A plain string is returned unchanged."""
    if not isinstance(text, Message):
        return text
    return _MessageFormatter(format_parameter).vformat(gettext(text.template), (), text.fields)


def prefix_source(source: str | None, text: str) -> str:
    """Prefix `text` with the name of the file that it concerns. `source` is None for a table in memory."""
    if source is None:
        return text
    return Message("{source}: {text}", source=source, text=text)


def suggest_columns(name: str, candidates: Collection[str], column_names: Collection[str]) -> str:
    """Return a hint for the unknown column `name`: the similar `candidates`, or else a list of `column_names`."""
    similar_names = find_similar_names(name, candidates)
    if similar_names:
        alternatives = Message(" or ").join(map(format_repr, similar_names))
        return Message("Is it {names}?", names=alternatives)
    return Message("Its columns are {names:list}.", names=column_names)


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    """Raise ValueError unless the `value` of the parameter `name` is one of `choices`."""
    if isinstance(value, str | None) and value in choices:
        return
    raise ValueError(
        Message(
            "{name} must be one of {choices:all}, not {value!r}.",
            name=Parameter(name),
            choices=list(choices),
            value=value,
        )
    )


def emit_warning(text: str, category: type[Warning]) -> None:
    """Issue a warning, attributed to the first caller outside vizinho and scikit-learn."""
    frame = inspect.currentframe()
    stack_level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(("vizinho.", "sklearn.")):
        frame = frame.f_back
        stack_level += 1
    warnings.warn(text, category, stacklevel=stack_level)


class _MessageFormatter(Formatter):
    """Implements the template syntax of `Message`."""

    def __init__(self, format_parameter: ParameterFormatter) -> None:
        self.format_parameter = format_parameter

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, str]:
        if not field_name.startswith("@"):
            return super().get_field(field_name, args, kwargs)
        name, equals_sign, literal = field_name.removeprefix("@").partition("=")
        if not equals_sign:
            return Parameter(name), name
        if not literal:
            return Parameter(name, kwargs.get(name)), name
        return Parameter(name, _BOOLEAN_LITERALS.get(literal, literal)), name

    def format_field(self, value: object, format_spec: str) -> str:
        if isinstance(value, Parameter):
            return self.format_parameter(value)
        if format_spec in _CUSTOM_FORMATS:
            return _CUSTOM_FORMATS[format_spec](value)
        if isinstance(value, Message):
            return render_message(value, self.format_parameter)
        if isinstance(value, Real):
            return localize_number(format(value, format_spec))
        return format(value, format_spec)
