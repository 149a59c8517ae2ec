"""Detect target leakage: a feature that determines the target, or features whose weighted sum equals it."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.i18n.messages import Message

#: Callers subsample a table to this many rows before they pass it to `find_leaks`.
LEAKAGE_SAMPLE_SIZE = 5_000

#: A smaller sample is not tested.
_MIN_ROW_COUNT = 20
#: A column leaks the target if it leaves less than this fraction of the target's variation unexplained.
_MAX_UNEXPLAINED_FRACTION = 0.05
#: Below this fraction, the leak is reported as complete.
_MAX_COMPLETE_LEAK_FRACTION = 0.02
#: If less disagreement than this is expected by chance, as when one class has nearly all the rows, observing
#: none may be sampling variance.
_MIN_EXPECTED_DISAGREEMENT = 10

#: A weighted sum equals the target, up to rounding, if its mean residual is below this fraction of the target's
#: spread. Terms with smaller standardized coefficients are not reported.
_ROUNDING_TOLERANCE = 2e-3
#: A sum is sought among at most this many columns, and only with `_MIN_ROWS_PER_TERM` rows for each.
_MAX_TERM_COUNT = 100
_MIN_ROWS_PER_TERM = 10
# The sum is fitted by trimmed least squares, so that a few mistyped rows do not hide it.
_REFIT_COUNT = 4
_INLIER_FRACTION = 0.8


class TargetLeak(NamedTuple):
    """One column that determines the target, or several whose weighted sum equals it."""

    #: The terms of a sum are in order of decreasing standardized coefficient.
    columns: list[str]
    unexplained_fraction: float = 0.0

    def format_warning(self, target_name: str) -> Message:
        """Return the warning to show, which suggests dropping the first column."""
        first_column, *other_columns = self.columns
        if self.unexplained_fraction < _MAX_COMPLETE_LEAK_FRACTION:
            finding = Message("leaks the target")
        else:
            finding = Message(
                "nearly determines the target: it explains {fraction:.0%} of it",
                fraction=1 - self.unexplained_fraction,
            )
        return Message(
            "column {drop[0]:repr} {finding}{others}. Unless it is known before {target:repr} is, "
            "the error is far too low: give {@drop=}.",
            drop=[first_column],
            finding=finding,
            others=Message(", together with {columns:list}", columns=other_columns) if other_columns else "",
            target=target_name,
        )


def find_leaks(X: pl.DataFrame, y: pl.Series) -> list[TargetLeak]:
    """Find the leaks in a sample of independent rows. `y` has no missing values, and is text for classification."""
    if len(X) < _MIN_ROW_COUNT:
        return []
    # If the table were sorted by target, rows that tie in a column would be adjacent to similar targets.
    permutation = np.random.default_rng(0).permutation(len(X))
    X = X[permutation]
    y = y[permutation]

    is_classification = y.dtype == pl.String
    target_ranks = y.rank("dense" if is_classification else "average").cast(pl.Float64).to_numpy()
    leaks = []
    for column in X:
        unexplained_fraction = _compute_unexplained_fraction(column, target_ranks, is_classification)
        if unexplained_fraction < _MAX_UNEXPLAINED_FRACTION:
            leaks.append(TargetLeak([column.name], unexplained_fraction))

    if not is_classification:
        numeric_columns = {
            column.name: column.cast(pl.Float64).to_numpy() for column in X if column.dtype.is_numeric()
        }
        terms = _find_sum_terms(numeric_columns, y.cast(pl.Float64).to_numpy())
        if len(terms) > 1:
            leaks.append(TargetLeak(terms))
    return leaks


def _compute_unexplained_fraction(column: pl.Series, target_ranks: NDArray, is_classification: bool) -> float:
    """Return how much the targets of rows adjacent in `column` disagree, relative to random pairs of rows.

    Return 1 if the sample is too small to tell.
    """
    sorted_rows = column.to_frame("value").with_row_index().sort("value", maintain_order=True)
    differences = np.diff(target_ranks[sorted_rows["index"].to_numpy()])
    if is_classification:
        _, class_sizes = np.unique(target_ranks, return_counts=True)
        class_fractions = class_sizes / len(target_ranks)
        disagreements = (differences != 0).astype(np.float64)
        chance_disagreement = 1 - class_fractions @ class_fractions
        # Even a column that separates the classes perfectly has a boundary between consecutive classes.
        unavoidable_disagreement = len(class_sizes) - 1
    else:
        disagreements = differences * differences
        chance_disagreement = 2 * target_ranks.var()
        unavoidable_disagreement = 0

    if column.dtype in (pl.String, pl.Boolean):
        # Categories have no order, so only rows of the same category are adjacent.
        values = sorted_rows["value"]
        is_same_category = values.eq_missing(values.shift())[1:]
        disagreements = disagreements[is_same_category.to_numpy()]
        unavoidable_disagreement = 0

    expected_disagreement = chance_disagreement * len(disagreements)
    # Require one compared pair for every two rows. If most categories occur once, the few pairs show nothing about
    # the other rows.
    has_enough_pairs = 2 * len(disagreements) >= len(target_ranks)
    if expected_disagreement < _MIN_EXPECTED_DISAGREEMENT or not has_enough_pairs:
        return 1.0
    return (disagreements.sum() - unavoidable_disagreement) / expected_disagreement


def _find_sum_terms(columns: dict[str, NDArray], target: NDArray) -> list[str]:
    """Return the columns of a weighted sum that equals `target` in most rows, largest term first."""
    if not 2 <= len(columns) <= min(_MAX_TERM_COUNT, len(target) // _MIN_ROWS_PER_TERM):
        return []
    # A term that is missing from a total usually counts as 0.
    standardized = np.nan_to_num(np.column_stack([*columns.values(), target]))
    standardized -= np.median(standardized, axis=0)
    scales = np.abs(standardized).mean(axis=0)
    standardized /= np.where(scales > 0, scales, 1)
    design = np.column_stack([standardized[:, :-1], np.ones(len(standardized))])
    response = standardized[:, -1]

    is_inlier = np.ones(len(response), bool)
    for _ in range(_REFIT_COUNT):
        coefficients = np.linalg.lstsq(design[is_inlier], response[is_inlier])[0]
        residuals = np.abs(design @ coefficients - response)
        is_inlier = residuals <= np.quantile(residuals, _INLIER_FRACTION)
    if residuals[is_inlier].mean() >= _ROUNDING_TOLERANCE * np.abs(response[is_inlier]).mean():
        return []

    names = list(columns)
    magnitudes = np.abs(coefficients[:-1])
    return [names[index] for index in np.argsort(-magnitudes) if magnitudes[index] > _ROUNDING_TOLERANCE]
