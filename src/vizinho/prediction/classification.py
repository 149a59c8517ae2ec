"""Class labels as targets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import fsum
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.formatting import format_percent, format_value
from vizinho.i18n.messages import Message
from vizinho.prediction.costs import (
    build_cost_matrix,
    build_threshold_matrix,
    infer_positive_code,
    make_unknown_labels_error,
    select_min_cost_classes,
)
from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.targets import (
    ClassWeight,
    Targets,
    TargetsMapper,
    TargetSummary,
    check_same_output_count,
    concatenate_targets,
    get_row_weight_arrays,
    restore_row_weights,
)
from vizinho.prediction.voting import ClassDecisions, VoteTotals, add_prior_vote, decide_classes
from vizinho.prediction.weighting import VotingParams
from vizinho.preprocessing.array_checks import Arrays, Record, State, check_saved, read_saved_indices
from vizinho.preprocessing.json_values import from_json, to_json
from vizinho.preprocessing.scalars import sort_values
from vizinho.search.tie_groups import SparseVotes, make_row_votes

#: Priors that are equal to this many decimals differ only by rounding, as under `class_weight="balanced"`.
_PRIOR_DECIMALS = 12
#: The classes are imbalanced if one has this fraction of the total weight.
_IMBALANCE_FRACTION = 0.8
#: `numeric_values` covers this many of the largest classes, and those that tie with them, up to the maximum.
_INDICATOR_COUNT = 5
_MAX_INDICATOR_COUNT = 20
#: With sample weights, `prior_counts` are integers that add up to about this. It also bounds a saved class size.
_MAX_PRIOR_COUNT = 2**40
#: The classifier's parameters that are fields of the targets, and keys of the model file.
_DECISION_PARAMETERS = ("class_weight", "costs", "threshold")
NO_CODES = np.empty(0, np.intp)


@dataclass(frozen=True, eq=False)
class ClassificationTargets(Targets):
    """Row i has the class `labels[codes[i]]`. A subset of the rows keeps all the labels."""

    labels: NDArray
    codes: NDArray[np.intp]
    class_weight: ClassWeight | None = None
    #: If the rows are a sample or a shard of a larger table, the size of each class in that table.
    full_class_sizes: NDArray[np.int64] | None = None
    #: The classifier's parameters of these names, as the user passed them. `cost_matrix` validates them.
    costs: Any = None
    threshold: Any = None
    row_weights: NDArray[np.float64] | None = None
    #: If true, each label is a tuple with one class for each output.
    is_multioutput: bool = False
    #: False for a model of format version 1 or 2, whose prediction sets have one threshold for all classes.
    calibrates_by_class: bool = True

    task = "classification"

    @property
    def encoded(self) -> NDArray[np.intp]:
        return self.codes

    @property
    def target_count(self) -> int:
        return 1

    @property
    def strata(self) -> NDArray[np.intp]:
        return self.codes

    @property
    def class_count(self) -> int:
        return len(self.labels)

    @property
    def is_binary(self) -> bool:
        return bool(np.count_nonzero(self.class_sizes) == 2)

    @property
    def numeric_values(self) -> NDArray[np.float64]:
        """The indicators of the largest classes."""
        sizes = np.bincount(self.codes)
        min_size = max(1, np.sort(sizes)[-_INDICATOR_COUNT:][0])
        largest_codes = np.flatnonzero(sizes >= min_size)[:_MAX_INDICATOR_COUNT]
        return (self.codes[:, None] == largest_codes).astype(np.float64)

    @cached_property
    def class_sizes(self) -> NDArray[np.int64]:
        """The number of rows of each class, in the full table if these rows represent one."""
        if self.full_class_sizes is not None:
            return self.full_class_sizes
        return np.bincount(self.codes, minlength=self.class_count)

    @cached_property
    def prior_counts(self) -> NDArray[np.int64]:
        """`class_sizes`; with sample weights, integers proportional to each class's total weight."""
        if self.row_weights is None or not self.row_weights.any():
            return self.class_sizes
        weight_sums = np.bincount(self.codes, self.row_weights, self.class_count)
        return np.rint(weight_sums / weight_sums.sum() * _MAX_PRIOR_COUNT).astype(np.int64)

    @cached_property
    def class_weights_by_code(self) -> NDArray[np.float64]:
        """The multiplier of each class's votes. Raises ValueError if `class_weight` is invalid."""
        if self.class_weight is None:
            return np.ones(self.class_count)
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            counts = self.prior_counts
            return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
        return _read_class_weight_mapping(self.class_weight, self.labels.tolist())

    @cached_property
    def prior(self) -> NDArray[np.float64]:
        """The class prior: each class's fraction of the total weight, including sample weights and class weights."""
        weight_sums = self.prior_counts * self.class_weights_by_code
        # Unlike `sum`, `fsum` does not depend on the order of the classes.
        return weight_sums / (fsum(weight_sums) or 1)

    @property
    def is_imbalanced(self) -> bool:
        """Whether one class has so much of the total weight that always predicting it is hard to beat."""
        weight_sums = self.prior_counts * self.class_weights_by_code
        return bool(weight_sums.max() >= _IMBALANCE_FRACTION * weight_sums.sum())

    @cached_property
    def positive_code(self) -> int | None:
        if self.class_count != 2:
            return None
        labels = self.labels.tolist()
        if isinstance(self.threshold, Mapping):
            for code, label in enumerate(labels):
                if label in self.threshold:
                    return code
        return infer_positive_code(labels, self.class_sizes)

    @cached_property
    def named_threshold(self) -> Any:
        """`threshold` as `{positive label: probability}`, so that a subset of the rows keeps the positive class."""
        if self.threshold is None or isinstance(self.threshold, Mapping) or self.positive_code is None:
            return self.threshold
        return {self.labels.tolist()[self.positive_code]: self.threshold}

    @cached_property
    def cost_matrix(self) -> NDArray[np.float64] | None:
        """The costs indexed by [true class, predicted class], or None if the most probable class is predicted."""
        if self.costs is not None and self.threshold is not None:
            raise ValueError(Message("{@costs} and {@threshold} both decide the class. Give one."))
        if self.threshold is not None and self.class_count > 1:
            return build_threshold_matrix(self.named_threshold, self.labels.tolist())
        if self.costs is not None:
            return build_cost_matrix(self.costs, self.labels.tolist())
        return None

    @property
    def decision_rule(self) -> str | None:
        if self.cost_matrix is None:
            return None
        if self.costs is not None:
            return Message("The class with the least expected cost is predicted")
        ((label, probability),) = self.named_threshold.items()
        return Message(
            "{label} is predicted from {threshold} of the vote on",
            label=format_value(label),
            threshold=format_percent(probability),
        )

    @cached_property
    def outputs(self) -> list[tuple[Self, NDArray[np.int32]]]:
        """For each output of multi-output labels: its own targets, and its class code for each of `labels`."""
        outputs = []
        for output_values in zip(*self.labels.tolist(), strict=True):
            output_labels = make_label_array(sort_values(list(set(output_values))))
            output = type(self)(output_labels, NO_CODES)
            code_map = output.encode_labels(make_label_array(list(output_values)))
            outputs.append(
                (output.with_rows(code_map[self.codes], self.row_weights), code_map.astype(np.int32))
            )
        return outputs

    def check_parameters(self) -> None:
        if self.is_multioutput and any(getattr(self, name) is not None for name in _DECISION_PARAMETERS):
            raise ValueError(
                Message("Several label columns take no {@class_weight}, {@costs} or {@threshold}.")
            )
        # These properties validate the parameters when they are first computed.
        _ = self.class_weights_by_code
        _ = self.cost_matrix

    def get_class_weights(self, encoded: NDArray) -> NDArray[np.float64]:
        return self.class_weights_by_code[encoded]

    def encode_labels(self, labels: NDArray) -> NDArray[np.intp]:
        """Return the class code of each of `labels`."""
        codes = {label: code for code, label in enumerate(self.labels.tolist())}
        return np.array([codes[label] for label in labels.tolist()], np.intp)

    def decode(self, encoded: NDArray) -> NDArray:
        return self.labels[encoded]

    def with_rows(self, encoded: NDArray, row_weights: NDArray | None = None) -> Self:
        return replace(self, codes=encoded, row_weights=row_weights, threshold=self.named_threshold)

    def take_representatives(self, rows: NDArray) -> Self:
        return replace(self.take(rows), full_class_sizes=self.class_sizes)

    def with_class_weight(self, class_weight: ClassWeight | None) -> Self:
        return replace(self, class_weight=class_weight)

    @classmethod
    def merge_partitions(cls, map_partitions: TargetsMapper) -> Self:
        summaries = map_partitions(attrgetter("labels", "class_sizes", *_DECISION_PARAMETERS))
        label_arrays, size_arrays, class_weights, costs, thresholds = zip(*summaries, strict=True)
        distinct_labels = sort_values(list({label for labels in label_arrays for label in labels.tolist()}))
        dtype = np.result_type(*{labels.dtype for labels in label_arrays})
        class_sizes = np.zeros(len(distinct_labels), np.int64)
        merged = cls(
            labels=np.fromiter(distinct_labels, dtype, len(distinct_labels)),
            codes=NO_CODES,
            class_weight=class_weights[0],
            full_class_sizes=class_sizes,
            costs=costs[0],
            threshold=thresholds[0],
        )
        for labels, sizes in zip(label_arrays, size_arrays, strict=True):
            class_sizes[merged.encode_labels(labels)] += sizes
        return merged

    def recode_like(self, merged: Self) -> Self:
        return merged.with_rows(merged.encode_labels(self.labels)[self.codes], self.row_weights)

    def append_rows(self, other: Self) -> Self:
        output_count = len(self.outputs) if self.is_multioutput else 1
        other_output_count = len(other.outputs) if other.is_multioutput else 1
        check_same_output_count(other_output_count, output_count)
        # `other` comes first, so that the result has its parameters.
        merged = self.merge_partitions(lambda function: [function(other), function(self)])
        merged = replace(merged, full_class_sizes=None, is_multioutput=self.is_multioutput)
        # Without rows there is no positive class yet, so recoding must not resolve the threshold.
        template = replace(merged, threshold=None)
        combined = concatenate_targets([self.recode_like(template), other.recode_like(template)])
        return replace(merged, codes=combined.codes, row_weights=combined.row_weights)

    def split_by_output(self, neighborhoods: Neighborhoods) -> list[tuple[Self, Neighborhoods]]:
        """Return each output's targets, with the votes of one multi-output search recoded to its classes."""
        votes = neighborhoods.tie_groups.votes
        results = []
        for output, code_map in self.outputs:
            # The unused entries at the end of `indices` are uninitialised, and may be out of range.
            output_codes = code_map.take(votes.indices, mode="clip")
            output_votes = votes._replace(indices=output_codes, column_count=output.class_count)
            results.append((output, neighborhoods.with_votes(output_votes)))
        return results

    def pair_outputs(
        self, neighborhoods: Neighborhoods, y_true: Self
    ) -> list[tuple[Self, Neighborhoods, Self]]:
        if not self.is_multioutput:
            return [(self, neighborhoods, y_true)]
        results = []
        for index, (output, output_neighborhoods) in enumerate(self.split_by_output(neighborhoods)):
            _, code_map = self.outputs[index]
            output_y_true = output.with_rows(code_map[y_true.codes].astype(np.intp), y_true.row_weights)
            results.append((output, output_neighborhoods, output_y_true))
        return results

    def make_votes(self) -> SparseVotes:
        return make_row_votes(self.codes[:, None], self.vote_weights[:, None], self.class_count)

    def compute_votes(
        self, neighborhoods: Neighborhoods, params: VotingParams, k_values: list[int] | None = None
    ) -> VoteTotals:
        totals = neighborhoods.compute_votes(params, k_values)
        if not params.prior_share:
            return totals
        return add_prior_vote(totals, self.prior, params.prior_share, np.arange(self.class_count))

    def predict_encoded(self, neighborhoods: Neighborhoods, params: VotingParams) -> NDArray[np.intp]:
        if self.cost_matrix is not None:
            return self.select_classes(self.predict_proba(neighborhoods, params))
        totals = neighborhoods.compute_votes(params)
        if params.prior_share:
            totals = add_prior_vote(totals, self.prior, params.prior_share, self._top_prior_codes)
        return self._decide_classes(neighborhoods, totals, return_probabilities=False).predicted_codes

    def predict_proba(self, neighborhoods: Neighborhoods, params: VotingParams) -> NDArray[np.float64]:
        """Return each class's fraction of the vote, of shape (queries, classes)."""
        totals = self.compute_votes(neighborhoods, params)
        return self._decide_classes(neighborhoods, totals, return_probabilities=True).probabilities

    def select_classes(self, probabilities: NDArray) -> NDArray[np.intp]:
        """Return the class codes that `predict_encoded` gives for these `probabilities`."""
        if self.cost_matrix is None:
            return probabilities.argmax(axis=1)
        return select_min_cost_classes(probabilities, self.cost_matrix)

    def make_summary_votes(self) -> SparseVotes:
        """Return votes with two blocks of `class_count` columns: row counts, and then sample weights."""
        columns = np.column_stack([self.codes, self.codes + self.class_count])
        values = np.column_stack([np.ones(len(self.codes)), self.sample_weights])
        return make_row_votes(columns, values, 2 * self.class_count)

    def summarize_omitted_ties(
        self, vote_sums: NDArray, group_size: int, listed_rows: NDArray
    ) -> TargetSummary:
        group_counts, group_weights = vote_sums.reshape(2, -1)
        listed = self.take(listed_rows)
        row_counts = group_counts.astype(np.int64) - np.bincount(listed.codes, minlength=self.class_count)
        listed_weights = np.bincount(listed.codes, listed.sample_weights, self.class_count)
        weight_sums = np.maximum(group_weights - listed_weights, 0)
        codes = np.flatnonzero(row_counts)
        return TargetSummary(row_counts[codes], weight_sums[codes], codes)

    def get_row_arrays(self) -> dict[str, NDArray]:
        return {"codes": self.codes.astype(np.int64)} | get_row_weight_arrays(self)

    def get_state(self) -> State:
        record: dict[str, Any] = {"labels": to_json(self.labels), "label_dtype": self.labels.dtype.str}
        if self.is_multioutput:
            record["several"] = True
        if self.calibrates_by_class:
            record["sets_by_class"] = True
        for name in _DECISION_PARAMETERS:
            record[name] = to_json(getattr(self, name))
        arrays = self.get_row_arrays()
        if self.full_class_sizes is not None:
            arrays["class_sizes"] = self.full_class_sizes
        return record, arrays

    @classmethod
    def restore(cls, record: Record, arrays: Arrays, row_count: int | None) -> Self:
        if row_count is None:
            row_count = 0
        labels = _restore_labels(record)
        full_class_sizes = None
        if "class_sizes" in arrays:
            full_class_sizes = read_saved_indices(arrays, "class_sizes", len(labels), _MAX_PRIOR_COUNT)
        targets = cls(
            labels=labels,
            codes=read_saved_indices(arrays, "codes", row_count, len(labels)),
            full_class_sizes=full_class_sizes,
            row_weights=restore_row_weights(arrays, row_count),
            is_multioutput=bool(record.get("several")),
            calibrates_by_class=bool(record.get("sets_by_class")),
            **{name: from_json(record.get(name)) for name in _DECISION_PARAMETERS},
        )
        check_saved(targets.class_sizes.any() and targets.class_weights_by_code.any(), "class weights")
        targets.check_parameters()
        return targets

    @cached_property
    def _top_prior_codes(self) -> NDArray[np.intp]:
        """The codes of the two classes with the largest prior.

        No other class can win without a neighbour's vote. The second can win in leave-one-out, where the query's own
        row is subtracted from the class counts that break ties.
        """
        return np.lexsort((-self.prior_counts, -self.prior.round(_PRIOR_DECIMALS)))[:2]

    def _decide_classes(
        self, neighborhoods: Neighborhoods, totals: VoteTotals, *, return_probabilities: bool
    ) -> ClassDecisions:
        excluded_indices = neighborhoods.queries.excluded_indices
        true_codes = NO_CODES
        if excluded_indices is not None:
            true_codes = self.codes[excluded_indices[neighborhoods.query_indices]]
        return decide_classes(
            totals,
            self.prior_counts,
            true_codes,
            # With sample weights, the prior counts are not numbers of rows, so one row cannot be subtracted.
            leave_one_out=excluded_indices is not None and self.row_weights is None,
            return_probabilities=return_probabilities,
        )


def make_label_array(labels: list[Any], dtype: np.dtype | None = None) -> NDArray:
    """Return `labels` as a 1-D array of `dtype`.

    If `dtype` is None or object, labels that are all int, all float or all bool get their NumPy dtype.
    """
    if dtype is None or dtype.kind == "O":
        is_homogeneous = set(map(type, labels)) in ({int}, {float}, {bool})
        dtype = np.array(labels).dtype if is_homogeneous else np.dtype(object)
        if dtype.kind == "f" and type(labels[0]) is int:
            # NumPy would round integers that share no integer dtype, such as 1 and 2**63.
            dtype = np.dtype(object)
    return np.fromiter(labels, dtype, len(labels))


def _read_class_weight_mapping(class_weight: object, labels: list[Any]) -> NDArray[np.float64]:
    """Validate a mapping from labels to weights, and return each class's weight. The default is 1."""
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            Message(
                "{@class_weight} must be None, 'balanced' or a mapping, not {value!r}.", value=class_weight
            )
        )
    # A fold may lack a rare class, so an unknown label is an error only if some class has no weight.
    unknown_labels = list(class_weight.keys() - set(labels))
    if unknown_labels and len(class_weight) - len(unknown_labels) < len(labels):
        raise make_unknown_labels_error("class_weight", unknown_labels, labels)
    weights = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError(
            Message(
                "{@class_weight} must be finite, not negative, and not all 0, but is {value!r}.",
                value=class_weight,
            )
        )
    return weights


def _restore_labels(record: Record) -> NDArray:
    values = from_json(record["labels"])
    dtype = np.dtype(record["label_dtype"])
    check_saved(dtype.kind in "biufmMOSU" and len(set(values)) == len(values), "labels")
    # The saved length of a string dtype is ignored, because a corrupt one could exhaust the memory.
    labels = np.array(values, dtype.kind) if dtype.kind in "SU" else np.fromiter(values, dtype, len(values))
    check_saved(labels.ndim == 1, "labels")
    return labels
