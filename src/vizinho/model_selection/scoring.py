"""Scores with scikit-learn's names, computed from totals that are accumulated over batches of queries.

Each array has one entry for each *setting*, that is, for each `VotingParams` that is scored.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from vizinho.i18n.messages import Message, check_choice
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.ranking import compute_average_precision, compute_roc_auc
from vizinho.prediction.regression import RegressionTargets
from vizinho.prediction.targets import Targets, concatenate_targets
from vizinho.prediction.voting import VoteTotals, decide_classes

ScoringName = Literal[
    "accuracy",
    "balanced_accuracy",
    "f1",
    "f1_micro",
    "f1_macro",
    "f1_weighted",
    "roc_auc",
    "roc_auc_ovr",
    "roc_auc_ovr_weighted",
    "average_precision",
    "neg_cost",
    "neg_log_loss",
    "neg_brier_score",
    "neg_mean_squared_error",
    "neg_root_mean_squared_error",
    "neg_mean_absolute_error",
    "r2",
]

#: Pairs of setting indices and their votes. The votes have one row for each query and setting, with the setting
#: varying fastest. Each setting occurs in exactly one pair.
SettingVotes = Iterable[tuple[list[int], VoteTotals]]

#: The scores that need the probabilities of all classes.
_RANKING_SCORES = {"roc_auc", "roc_auc_ovr", "roc_auc_ovr_weighted", "average_precision"}
#: The scores that do not depend on which class is predicted.
PROBABILITY_SCORES = frozenset({*_RANKING_SCORES, "neg_log_loss", "neg_brier_score"})
#: The scores that need two classes, each with its multiclass alternative.
_BINARY_SCORES = {"f1": "f1_macro", "roc_auc": "roc_auc_ovr", "average_precision": "roc_auc_ovr"}


class ScoreTotals(ABC):
    """Sufficient statistics for the scores of several settings. The totals of two batches are combined with `+`."""

    #: The exponent that converts a mean `compute_loss()` into the reported error: the error rate or the RMSE.
    ERROR_EXPONENT: ClassVar[float]
    #: The total weight of the queries, which is their number if they are unweighted.
    weight_sum: float
    #: The number of queries, and the sum of their sample weights without class weights.
    query_count: int
    sample_weight_sum: float
    #: The summed squared error of each setting. For classification, that is the Brier loss.
    squared_errors: NDArray[np.float64]

    def __add__(self, other: Self) -> Self:
        # Every attribute is either a sum or a list of batches, so `+` combines both kinds.
        total = copy(self)
        for name, value in vars(other).items():
            setattr(total, name, getattr(self, name) + value)
        return total

    @property
    def mean_sample_weight(self) -> float:
        """The mean sample weight of the queries, or 1 if that is 0. Dividing a sum by it removes the weights' scale."""
        return self.sample_weight_sum / self.query_count or 1.0

    @abstractmethod
    def compute_loss(self) -> float:
        """Return the first setting's summed loss: the misclassified weight, or the squared error."""


class ClassificationTotals(ScoreTotals):
    """The totals of a classifier. Only those that the scorer needs are computed."""

    ERROR_EXPONENT = 1

    def __init__(
        self,
        setting_votes: SettingVotes,
        y_train: ClassificationTargets,
        y_true: ClassificationTargets,
        neighborhoods: Neighborhoods,
        scorer: "Scorer",
    ) -> None:
        codes = y_true.codes
        weights = y_true.sample_weights
        if scorer.uses_class_weights:
            weights = weights * y_train.class_weights_by_code[codes]
        needs_ranking = scorer.name in _RANKING_SCORES
        is_leave_one_out = neighborhoods.queries.excluded_indices is not None and y_train.row_weights is None
        apply_costs = scorer.applies_costs and y_train.cost_matrix is not None
        predict = partial(_predict_classes, y_train, codes, is_leave_one_out, apply_costs, needs_ranking)
        y_pred, true_probabilities, squared_sums, *probabilities = _collect_by_setting(setting_votes, predict)

        # The arrays have the shape (settings, queries). `correct` and the other sums have one entry for each setting.
        correct_weights = (y_pred == codes) * weights
        self.weight_sum = weights.sum()
        self.query_count = len(codes)
        self.sample_weight_sum = y_true.sample_weights.sum()
        self.correct = correct_weights.sum(axis=1)
        # The Brier loss is sum((p - one_hot) ** 2) = sum(p ** 2) - 2 * p[true class] + 1.
        self.squared_errors = ((squared_sums - 2 * true_probabilities + 1) * weights).sum(axis=1)
        if scorer.name == "neg_cost":
            costs = (y_pred != codes) if y_train.cost_matrix is None else y_train.cost_matrix[codes, y_pred]
            self.costs = (costs * weights).sum(axis=1)
        elif scorer.name == "neg_log_loss":
            epsilon = np.finfo(np.float64).eps
            log_likelihoods = np.log(np.clip(true_probabilities, epsilon, 1 - epsilon))
            self.log_losses = -(log_likelihoods * weights).sum(axis=1)
        elif needs_ranking:
            self.batches = [(codes, probabilities[0], weights)]
        if scorer.name != "accuracy":
            class_count = len(y_true.labels)
            self.support = np.bincount(codes, weights, class_count)
            self.true_positives = _sum_by_class(codes, correct_weights, class_count)
            self.predicted = _sum_by_class(y_pred, np.broadcast_to(weights, y_pred.shape), class_count)

    def compute_loss(self) -> float:
        return (1 - self.compute_accuracy()[0]) * self.weight_sum

    def compute_accuracy(self) -> NDArray:
        return self.correct / self.weight_sum

    def compute_balanced_accuracy(self) -> NDArray:
        is_present = self.support > 0
        return (self.true_positives[:, is_present] / self.support[is_present]).mean(axis=1)

    def compute_binary_f1(self, positive_code: int) -> NDArray:
        return self._compute_f1_by_class()[:, positive_code]

    def compute_macro_f1(self) -> NDArray:
        class_counts = np.count_nonzero(self.support + self.predicted, axis=1)
        return self._compute_f1_by_class().sum(axis=1) / class_counts

    def compute_weighted_f1(self) -> NDArray:
        return self._compute_f1_by_class() @ self.support / self.weight_sum

    def compute_binary_auc(self, positive_code: int) -> NDArray:
        return self._compute_auc_by_class()[:, positive_code]

    def compute_macro_auc(self) -> NDArray:
        return self._average_auc(np.ones(len(self.support)))

    def compute_weighted_auc(self) -> NDArray:
        return self._average_auc(self.support)

    def compute_average_precision(self, positive_code: int) -> NDArray:
        is_member, weights = self._concatenate_labels()
        return np.array(
            [
                compute_average_precision(probabilities[:, positive_code], is_member[positive_code], weights)
                for probabilities in self._iter_probabilities()
            ]
        )

    def compute_brier_score(self) -> NDArray:
        # As in scikit-learn, the score of two classes is halved.
        divisor = 2 if len(self.support) == 2 else 1
        return self.squared_errors / self.weight_sum / divisor

    def _compute_f1_by_class(self) -> NDArray:
        return 2 * self.true_positives / np.maximum(self.support + self.predicted, np.finfo(float).tiny)

    def _compute_auc_by_class(self) -> NDArray:
        """Return one-vs-rest ROC AUCs of shape (settings, classes), with NaN for an absent class or the only class."""
        is_member, weights = self._concatenate_labels()
        return np.array(
            [
                [
                    compute_roc_auc(scores, is_positive, weights)
                    for scores, is_positive in zip(probabilities.T, is_member, strict=True)
                ]
                for probabilities in self._iter_probabilities()
            ]
        )

    def _average_auc(self, class_weights: NDArray) -> NDArray:
        is_present = self.support > 0
        weights = class_weights[is_present]
        return self._compute_auc_by_class()[:, is_present] @ weights / weights.sum()

    def _concatenate_labels(self) -> tuple[NDArray[np.bool_], NDArray]:
        """Return the class indicators of all batches, of shape (classes, queries), and the queries' weights."""
        codes, _, weights = zip(*self.batches, strict=True)
        return np.arange(len(self.support))[:, None] == np.concatenate(codes), np.concatenate(weights)

    def _iter_probabilities(self) -> Iterator[NDArray]:
        """Yield each setting's probabilities in all batches, of shape (queries, classes)."""
        for setting_index in range(len(self.correct)):
            yield np.concatenate([probabilities[setting_index] for _, probabilities, _ in self.batches])


class RegressionTotals(ScoreTotals):
    """The totals of a regressor."""

    ERROR_EXPONENT = 0.5

    def __init__(
        self,
        setting_votes: SettingVotes,
        y_train: RegressionTargets,
        y_true: RegressionTargets,
        neighborhoods: Neighborhoods,
        scorer: "Scorer",
    ) -> None:
        (means,) = _collect_by_setting(setting_votes, lambda votes, _: (y_train.compute_means(votes),))
        errors = neighborhoods.add_trend(means) - y_true.values
        weights = y_true.sample_weights[:, None]
        self.weight_sum = weights.sum()
        self.query_count = len(weights)
        self.sample_weight_sum = self.weight_sum
        self.batches = [y_true]
        # Both have the shape (settings, targets).
        self.target_squared_errors = (errors * errors * weights).sum(axis=1)
        self.target_absolute_errors = (np.abs(errors) * weights).sum(axis=1)
        self.squared_errors = self.target_squared_errors.sum(axis=1)

    def compute_loss(self) -> float:
        return self.compute_mse()[0] * self.weight_sum

    def compute_mse(self) -> NDArray:
        return self.target_squared_errors.mean(axis=1) / self.weight_sum

    def compute_rmse(self) -> NDArray:
        return np.sqrt(self.target_squared_errors / self.weight_sum).mean(axis=1)

    def compute_mae(self) -> NDArray:
        return self.target_absolute_errors.mean(axis=1) / self.weight_sum

    def compute_r2(self) -> NDArray:
        y_true = cast(RegressionTargets, concatenate_targets(self.batches))
        if len(y_true.values) < 2:
            return np.full(len(self.squared_errors), np.nan)
        total_sum_of_squares = y_true.sample_weights @ (y_true.values - y_true.means) ** 2
        has_variance = total_sum_of_squares > 0
        scores = 1 - self.target_squared_errors / np.where(has_variance, total_sum_of_squares, 1)
        # As in scikit-learn, a constant target scores 1 if it is predicted exactly, and 0 otherwise.
        return np.where(has_variance, scores, self.target_squared_errors == 0).mean(axis=1)


_CLASSIFICATION_SCORES: dict[str, Callable[..., NDArray]] = {
    "accuracy": ClassificationTotals.compute_accuracy,
    "balanced_accuracy": ClassificationTotals.compute_balanced_accuracy,
    "f1": ClassificationTotals.compute_binary_f1,
    "f1_micro": ClassificationTotals.compute_accuracy,
    "f1_macro": ClassificationTotals.compute_macro_f1,
    "f1_weighted": ClassificationTotals.compute_weighted_f1,
    "roc_auc": ClassificationTotals.compute_binary_auc,
    "roc_auc_ovr": ClassificationTotals.compute_macro_auc,
    "roc_auc_ovr_weighted": ClassificationTotals.compute_weighted_auc,
    "average_precision": ClassificationTotals.compute_average_precision,
    "neg_cost": lambda totals: -totals.costs / totals.weight_sum,
    "neg_log_loss": lambda totals: -totals.log_losses / totals.weight_sum,
    "neg_brier_score": lambda totals: -totals.compute_brier_score(),
}
_REGRESSION_SCORES: dict[str, Callable[..., NDArray]] = {
    "neg_mean_squared_error": lambda totals: -totals.compute_mse(),
    "neg_root_mean_squared_error": lambda totals: -totals.compute_rmse(),
    "neg_mean_absolute_error": lambda totals: -totals.compute_mae(),
    "r2": RegressionTotals.compute_r2,
}


class Scorer(NamedTuple):
    """A scoring function, for which higher is better."""

    name: str
    totals_class: type[ClassificationTotals] | type[RegressionTotals]
    #: Returns the score of each setting.
    compute_scores: Callable[[ScoreTotals], NDArray[np.float64]]
    #: Whether each query is weighted by the `class_weight` of its class.
    uses_class_weights: bool
    #: Whether the score is the default accuracy on imbalanced classes, where a few rows decide the ranking.
    is_noisy: bool = False
    #: Whether `costs` or `threshold` decides the predicted classes. Otherwise the largest vote does.
    applies_costs: bool = False

    def compute_totals(
        self, setting_votes: SettingVotes, y_train: Targets, y_true: Targets, neighborhoods: Neighborhoods
    ) -> ScoreTotals:
        """Return the totals of one batch of queries, whose targets are `y_true`."""
        # `make_scorer` chose the class that matches the type of the targets.
        return self.totals_class(setting_votes, cast(Any, y_train), cast(Any, y_true), neighborhoods, self)


def make_scorer(name: str | None, targets: Targets, *, use_class_weights: bool = False) -> Scorer:
    """Validate the `scoring` parameter and return its scorer.

    For None, that is the negative mean squared error or the accuracy. Only "neg_cost" depends on `costs` or
    `threshold`, so with any other score they have no effect on the selected model.
    """
    if isinstance(targets, ClassificationTargets):
        return _make_classification_scorer(name, targets, use_class_weights)
    if name is None:
        name = "neg_mean_squared_error"
    check_choice("scoring", name, _REGRESSION_SCORES)
    return Scorer(name, RegressionTotals, _REGRESSION_SCORES[name], use_class_weights)


def make_selection_scorer(name: str | None, targets: Targets) -> Scorer:
    """Return the scorer for automatic choices: the default score uses the class weights, and a named one does not."""
    return make_scorer(name, targets, use_class_weights=name is None)


def _make_classification_scorer(
    name: str | None, targets: ClassificationTargets, use_class_weights: bool
) -> Scorer:
    if targets.is_multioutput and name not in (None, "accuracy"):
        raise ValueError(
            Message("Several label columns are scored by their mean accuracy, and take no other {@scoring}.")
        )
    is_noisy = name is None and targets.is_imbalanced
    if name is None:
        name = "accuracy"
    check_choice("scoring", name, _CLASSIFICATION_SCORES)
    compute_scores = _CLASSIFICATION_SCORES[name]
    if name in _BINARY_SCORES:
        if targets.class_count != 2:
            raise ValueError(
                Message(
                    "{@scoring=} needs two classes, but y has {class_count}. Use {alternative!r}.",
                    scoring=name,
                    class_count=targets.class_count,
                    alternative=_BINARY_SCORES[name],
                )
            )
        compute_scores = partial(compute_scores, positive_code=targets.positive_code)
    applies_costs = name == "neg_cost"
    return Scorer(name, ClassificationTotals, compute_scores, use_class_weights, is_noisy, applies_costs)


def _predict_classes(
    y_train: ClassificationTargets,
    true_codes: NDArray,
    is_leave_one_out: bool,
    apply_costs: bool,
    return_probabilities: bool,
    votes: VoteTotals,
    setting_count: int,
) -> tuple[NDArray, ...]:
    """Return the predicted codes, the true classes' probabilities, and the sums of the squared probabilities.

    With `return_probabilities`, the probabilities of all classes follow.
    """
    decisions = decide_classes(
        votes,
        y_train.prior_counts,
        true_codes.repeat(setting_count),
        leave_one_out=is_leave_one_out,
        return_probabilities=return_probabilities or apply_costs,
    )
    y_pred = y_train.select_classes(decisions.probabilities) if apply_costs else decisions.predicted_codes
    arrays = (y_pred, decisions.true_probabilities, decisions.squared_sums)
    return (*arrays, decisions.probabilities) if return_probabilities else arrays


def _collect_by_setting(
    setting_votes: SettingVotes, predict: Callable[[VoteTotals, int], tuple[NDArray, ...]]
) -> list[NDArray]:
    """Apply `predict(votes, setting_count)`, and return its arrays in the shape (settings, queries, ...)."""
    all_indices: list[int] = []
    chunks = []
    for setting_indices, votes in setting_votes:
        all_indices += setting_indices
        setting_count = len(setting_indices)
        shape = (len(votes.weight_sums) // setting_count, setting_count)
        arrays = predict(votes, setting_count)
        chunks.append([array.reshape(shape + array.shape[1:]).swapaxes(0, 1) for array in arrays])
    order = np.argsort(all_indices)
    return [np.concatenate(parts)[order] for parts in zip(*chunks, strict=True)]


def _sum_by_class(codes: NDArray, weights: NDArray, class_count: int) -> NDArray:
    """Sum `weights`, of shape (settings, queries), by class code. The result has the shape (settings, classes)."""
    setting_count = len(weights)
    offsets = np.arange(setting_count)[:, None] * class_count
    sums = np.bincount((offsets + codes).ravel(), weights.ravel(), setting_count * class_count)
    return sums.reshape(setting_count, class_count)
