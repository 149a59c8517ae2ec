"""`auto_fit`'s `class_weight`, `costs` and `threshold`, in a form that means the same in every fold."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from vizinho.i18n.formatting import format_label
from vizinho.prediction.classification import ClassificationTargets
from vizinho.workflow.preparation import PreparedDataset


def resolve_decision_params(prepared: PreparedDataset, params: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `class_weight`, `costs` and `threshold` on the whole table, and return them with explicit labels.

    A fold may lack a class, or have a different minority class. So the returned `costs` name every true class, and the
    returned `threshold` names its class.
    """
    if prepared.source_name is not None:
        # The classes of a file are strings.
        params = {name: _convert_labels_to_strings(value) for name, value in params.items()}
    targets = replace(cast(ClassificationTargets, prepared.dataset.targets), **params)
    targets.check_parameters()
    return {**params, "costs": _make_cost_mapping(targets), "threshold": targets.named_threshold}


def _make_cost_mapping(targets: ClassificationTargets) -> dict[Any, dict[Any, float]] | None:
    """Return `{true label: {predicted label: cost}}`, without the errors that have the default cost of 1."""
    if targets.costs is None or targets.cost_matrix is None:
        return None
    labels = targets.labels.tolist()
    return {
        true_label: {
            predicted_label: cost
            for predicted_label, cost in zip(labels, row, strict=True)
            if cost != 1 or predicted_label == true_label
        }
        for true_label, row in zip(labels, targets.cost_matrix.tolist(), strict=True)
    }


def _convert_labels_to_strings(value: object) -> object:
    """Convert the keys of a mapping, and of the mappings nested in it. A key is a label or a tuple of labels."""
    if not isinstance(value, Mapping):
        return value
    converted: dict[object, object] = {}
    for key, item in value.items():
        string_key = tuple(map(format_label, key)) if isinstance(key, tuple) else format_label(key)
        converted[string_key] = _convert_labels_to_strings(item)
    return converted
