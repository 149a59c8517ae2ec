"""Cost-sensitive classification: cost matrices from `costs` and `threshold`, and the minimum-cost decision."""

from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message, Parameter
from vizinho.parsing.literals import parse_boolean_label

#: A probability that is this much below the threshold still reaches it: the difference is rounding error.
THRESHOLD_TOLERANCE = 1e-9
#: Expected costs within this fraction of the largest cost are tied.
_COST_TOLERANCE = 1e-12


def infer_positive_code(labels: Sequence[Hashable], class_sizes: NDArray) -> int:
    """Return the positive one of two classes: the true one of a pair of booleans, and otherwise the rarer."""
    booleans = [parse_boolean_label(label) for label in labels]
    if set(booleans) == {True, False}:
        return booleans.index(True)
    return 1 if class_sizes[1] <= class_sizes[0] else 0


def build_cost_matrix(costs: Any, labels: Sequence[Hashable]) -> NDArray[np.float64]:
    """Validate the `costs` parameter, and return the matrix of costs indexed by [true class, predicted class]."""
    class_count = len(labels)
    entries = []
    try:
        if isinstance(costs, Mapping):
            entries = _list_cost_entries(costs, labels)
            matrix = _fill_cost_matrix(entries, labels)
        else:
            matrix = np.array(costs, np.float64)
    except (TypeError, ValueError):
        raise _make_invalid_costs_error(costs, class_count) from None
    if matrix.shape != (class_count, class_count) or not np.isfinite(matrix).all() or matrix.min() < 0:
        raise _make_invalid_costs_error(costs, class_count)

    # A fold may lack a rare class, so an unknown label is an error only if some class has no cost.
    mentioned_labels = dict.fromkeys(label for true, predicted, _ in entries for label in (true, predicted))
    label_set = set(labels)
    unknown_labels = [label for label in mentioned_labels if label not in label_set]
    if unknown_labels and not label_set <= {true for true, _, _ in entries}:
        raise make_unknown_labels_error("costs", unknown_labels, labels)
    return matrix


def build_threshold_matrix(threshold: object, labels: Sequence[Hashable]) -> NDArray[np.float64]:
    """Return a cost matrix under which a class is predicted if its probability reaches a threshold.

    `threshold` must be a mapping `{label: probability}` with one item.
    """
    if len(labels) > 2:
        raise ValueError(
            Message(
                "{@threshold} needs two classes, but there are {class_count:,}. Use {@costs}.",
                class_count=len(labels),
            )
        )
    label = None
    probability = None
    if isinstance(threshold, Mapping) and len(threshold) == 1:
        ((label, probability),) = threshold.items()
    if not (isinstance(probability, Real) and 0 < float(probability) < 1):
        raise ValueError(
            Message(
                "{@threshold} must be a probability between 0 and 1, alone or for one class, not {value!r}.",
                value=threshold,
            )
        )
    if label not in labels:
        raise make_unknown_labels_error("threshold", [label], labels)

    positive = labels.index(label)
    negative = 1 - positive
    matrix = np.zeros((2, 2))
    matrix[negative, positive] = float(probability) - THRESHOLD_TOLERANCE
    matrix[positive, negative] = 1 - float(probability)
    return matrix


def select_min_cost_classes(probabilities: NDArray, cost_matrix: NDArray) -> NDArray[np.intp]:
    """Return each query's class of least expected cost. A tie goes to the more probable class."""
    expected_costs = probabilities @ cost_matrix
    tolerance = _COST_TOLERANCE * cost_matrix.max()
    is_minimal = expected_costs <= expected_costs.min(axis=1, keepdims=True) + tolerance
    return np.where(is_minimal, probabilities, -1).argmax(axis=1)


def make_unknown_labels_error(
    parameter: str, unknown_labels: Sequence[Hashable], labels: Sequence[Hashable]
) -> ValueError:
    """Return the error for a `parameter` that refers to labels that are not classes."""
    return ValueError(
        Message(
            "{parameter} names {unknown_labels:list}, but the classes are {labels:list}.",
            parameter=Parameter(parameter),
            unknown_labels=unknown_labels,
            labels=labels,
        )
    )


def _list_cost_entries(
    costs: Mapping[Any, Any], labels: Sequence[Hashable]
) -> list[tuple[Hashable, Hashable, float]]:
    """Flatten `costs` to a list of (true label, predicted label, cost).

    An item of `costs` has one of three forms: `true: cost`, `(true, predicted): cost` or `true: {predicted: cost}`.
    Entries of the first form come first in the result, so that those for a specific pair override them.
    """
    class_entries = []
    pair_entries = []
    for key, cost in costs.items():
        if isinstance(cost, Mapping):
            pair_entries += [(key, predicted, pair_cost) for predicted, pair_cost in cost.items()]
        elif isinstance(key, tuple) and key not in labels:
            true, predicted = key
            pair_entries.append((true, predicted, cost))
        else:
            class_entries += [(key, predicted, cost) for predicted in labels if predicted != key]
    return class_entries + pair_entries


def _fill_cost_matrix(
    entries: list[tuple[Hashable, Hashable, float]], labels: Sequence[Hashable]
) -> NDArray[np.float64]:
    """Return the matrix of `entries`. Other misclassifications cost 1, and unknown labels are skipped."""
    codes = {label: code for code, label in enumerate(labels)}
    matrix = 1 - np.eye(len(labels))
    for true, predicted, cost in entries:
        if true in codes and predicted in codes:
            matrix[codes[true], codes[predicted]] = cost
    return matrix


def _make_invalid_costs_error(costs: object, class_count: int) -> ValueError:
    return ValueError(
        Message(
            "{@costs} must map each true class to the cost of missing it, or each pair of a true and a "
            "predicted class to its cost, or be a {class_count} x {class_count} matrix of those. Costs are "
            "finite and not negative. It is {value!r}.",
            class_count=class_count,
            value=costs,
        )
    )
