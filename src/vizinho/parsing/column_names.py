"""Resolve the column names and positions that a user gives as options."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from numbers import Real

from vizinho.i18n.formatting import find_similar_names
from vizinho.i18n.messages import Message, Parameter, suggest_columns

#: A column's name, or its position.
type ColumnKey = str | int

_SPACING_AND_ACCENTS = re.compile(r"[\s_\u0300-\u036f]")
# A point or hyphen before a digit is significant: "lag-1" is not "lag1".
_PUNCTUATION_BETWEEN_WORDS = re.compile(r"(?<=\w)[.-](?=[^\W\d])")


class ColumnLookupError(ValueError):
    """An option refers to a column that does not exist, or to more than one."""


def find_columns(
    keys: ColumnKey | Iterable[ColumnKey] | None, names: Sequence[str], *, parameter: str | None = None
) -> list[str]:
    """Return the element of `names` that each key refers to.

    Parameters
    ----------
    keys : str, int, an iterable of those, or None
    names : sequence of str
        The table's column names.
    parameter : str, optional
        The Python parameter that holds `keys`, for a table in memory. A key is then an exact name or a
        position. Without it, `names` is the header of a file, and a key is matched as in `match_columns`.

    Raises
    ------
    ColumnLookupError
        If a key matches no column, or several.
    """
    if keys is None:
        return []
    if isinstance(keys, str | int | Real):
        keys = [keys]
    if parameter is not None:
        return [names[find_column_index(names, key, parameter)] for key in keys]

    requested = [str(key) for key in keys]
    matches = match_columns(requested, names)
    missing = [name for name in requested if name not in matches]
    if missing:
        unmatched_names = sorted(set(names) - set(matches.values()))
        hint = suggest_columns(missing[0], unmatched_names, names)
        raise ColumnLookupError(
            Message("it has no column {missing:list}. {hint}", missing=missing, hint=hint)
        )
    return [matches[name] for name in requested]


def find_column_index(names: Sequence[str], key: object, parameter: str) -> int:
    """Return the index in `names` of `key`, an exact name or a position. The error names `parameter`."""
    if str(key) in names:
        return names.index(str(key))
    if isinstance(key, Real) and not isinstance(key, bool):
        position = float(key)  # R passes every number as a float.
        if position.is_integer() and -len(names) <= position < len(names):
            return int(position) % len(names)

    hint = ""
    if find_similar_names(str(key), names):
        hint = " " + suggest_columns(str(key), names, names)
    raise ColumnLookupError(
        Message(
            "{parameter} names the column {key!r}, but the columns are {names:list}.{hint}",
            parameter=Parameter(parameter),
            key=key,
            names=names,
            hint=hint,
        )
    )


def match_columns(keys: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """Map each key to the element of `names` that it matches, and omit keys without a match.

    An exact match takes precedence. The remaining keys are matched regardless of case, accents and spacing.
    """
    keys = list(dict.fromkeys(keys))
    matches = {name: name for name in set(keys).intersection(names)}
    inexact_keys = [key for key in keys if key not in matches]
    if not inexact_keys:
        return matches

    unmatched_names = _group_by_folded_name(name for name in names if name not in matches)
    for folded_name, similar_keys in _group_by_folded_name(inexact_keys).items():
        candidates = unmatched_names.get(folded_name, [])
        if len(candidates) > 1:
            raise ColumnLookupError(
                Message(
                    "column {key:repr} could be any of {candidates:list}. Rename one.",
                    key=similar_keys[0],
                    candidates=candidates,
                )
            )
        if len(candidates) == len(similar_keys):
            matches[similar_keys[0]] = candidates[0]
    return matches


def split_column_names(keys: Collection[str], names: Sequence[str]) -> list[str]:
    """Split each key such as "age, sex" at its commas, unless the whole key matches one of `names`."""
    matches = match_columns(keys, names)
    split_keys = []
    for key in keys:
        if key in matches or "," not in key:
            split_keys.append(key)
        else:
            split_keys.extend(name.strip() for name in key.split(","))
    return split_keys


def fold_column_name(name: str) -> str:
    """Return a comparison key without case, accents or spacing: "Preço médio" equals "preco_medio"."""
    decomposed = unicodedata.normalize("NFKD", name).casefold()
    return _PUNCTUATION_BETWEEN_WORDS.sub("", _SPACING_AND_ACCENTS.sub("", decomposed))


def _group_by_folded_name(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[fold_column_name(name)].append(name)
    return groups
