"""Comparison of class labels across types, such as the integer 1 in training and the string "1" in a file."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.formatting import format_label
from vizinho.i18n.messages import Message


def check_distinct_labels(labels: Sequence[Hashable]) -> None:
    """Raise ValueError if two of the distinct `labels` are one value in two types, as "0" and 0 are."""
    texts = {label for label in labels if isinstance(label, str)}
    if not texts:
        return
    for label in labels:
        if isinstance(label, str):
            continue
        matches = texts.intersection([format_label(label), _format_canonical_label(label)])
        if matches:
            raise ValueError(
                Message(
                    "y has both {text!r} and {label!r}, which would be separate classes with the same name. Give "
                    "all the labels one type.",
                    text=min(matches),
                    label=label,
                )
            )


def _format_canonical_label(label: object) -> str:
    """Return the text of `label`, which is the same for 3 and 3.0."""
    return format_label(int(label) if isinstance(label, float) and label.is_integer() else label)


def match_labels(class_labels: NDArray, values: Sequence[Hashable]) -> tuple[list[str], NDArray[np.intp]]:
    """Encode `values` as codes of `class_labels`. A value that matches no class gets a new code.

    A value matches a label that equals it or, failing that, a label that has the same text. Return the display name of
    each code, and the code of each value.
    """
    if class_labels.dtype.kind in "mM":
        # At microsecond resolution, `tolist` returns datetime or timedelta objects rather than integers.
        class_labels = class_labels.astype(f"{class_labels.dtype.kind}8[us]")
    labels = class_labels.tolist()
    names = [format_label(label) for label in labels]
    codes_by_key: dict[Hashable, int] = {name: code for code, name in enumerate(names)}
    codes_by_key |= {label: code for code, label in enumerate(labels)}

    codes = []
    for value in values:
        name = _format_canonical_label(value)
        keys = [value, name]
        if isinstance(value, bool):
            keys += [name.lower(), name.upper()]
        code = next((codes_by_key[key] for key in keys if key in codes_by_key), None)
        if code is None:
            code = len(labels)
            labels.append(value)
            names.append(name)
        codes.append(code)

    # Distinct labels such as 1 and "1" need distinct names.
    name_counts = Counter(names)
    names = [
        repr(label) if name_counts[name] > 1 else name for label, name in zip(labels, names, strict=True)
    ]
    return names, np.array(codes, np.intp)
