"""Scoring of many voting parameters from a single neighbour search."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from threading import Lock

from vizinho.jit.threads import make_slices
from vizinho.model_selection.folds import Fold
from vizinho.model_selection.scoring import Scorer, ScoreTotals, SettingVotes
from vizinho.prediction.neighborhoods import Neighborhoods
from vizinho.prediction.targets import Targets
from vizinho.prediction.voting import get_max_entry_count
from vizinho.prediction.weighting import VotingParams

#: The maximum number of vote entries that are computed at a time, so that they stay in the CPU cache.
_MAX_VOTE_ENTRIES = 1 << 16


def score_fold(
    fold: Fold,
    settings: Sequence[VotingParams],
    scorer: Scorer,
    thread_count: int,
    on_batch: Callable[[int], object] | None = None,
) -> ScoreTotals:
    """Predict the queries of `fold` with each of `settings`, and return the totals for `scorer`.

    `on_batch` is called with the number of queries in each finished batch.
    """
    predictor = fold.predictor
    # Holding out a large group can leave fewer than k training rows.
    max_k = predictor.neighbors.count_available_neighbors(fold.queries)
    settings = [setting._replace(k=min(setting.k, max_k)) for setting in settings]
    setting_groups = _group_settings(settings)
    lock = Lock()
    totals: ScoreTotals | None = None

    def add_batch(neighborhoods: Neighborhoods) -> None:
        nonlocal totals
        query_count = len(neighborhoods.query_indices)
        entry_count = max(get_max_entry_count(neighborhoods.tie_groups), query_count)
        chunk_size = max(1, _MAX_VOTE_ENTRIES // entry_count)
        chunks = [group[chunk] for group in setting_groups for chunk in make_slices(len(group), chunk_size)]
        outputs = predictor.targets.pair_outputs(neighborhoods, fold.y_true.take(neighborhoods.query_indices))
        output_totals = (
            scorer.compute_totals(_iter_votes(y_train, output, settings, chunks), y_train, y_true, output)
            for y_train, output, y_true in outputs
        )
        batch_totals = reduce(operator.add, output_totals)
        with lock:
            totals = batch_totals if totals is None else totals + batch_totals
            if on_batch is not None:
                on_batch(query_count)

    predictor.run_vote(fold.queries, add_batch, thread_count, params_list=settings)
    assert totals is not None, "a fold has at least one query"
    return totals


def _group_settings(settings: Sequence[VotingParams]) -> list[list[int]]:
    """Group the indices of the settings whose votes one pass over the neighbours computes, in ascending order of k."""
    groups: dict[object, list[int]] = {}
    for index in sorted(range(len(settings)), key=lambda index: settings[index].k):
        setting = settings[index]
        key = (setting.weighting, setting.prior_share) if setting.has_k_independent_weights else index
        groups.setdefault(key, []).append(index)
    return list(groups.values())


def _iter_votes(
    y_train: Targets, neighborhoods: Neighborhoods, settings: Sequence[VotingParams], chunks: list[list[int]]
) -> SettingVotes:
    """Yield each chunk of setting indices with its votes. The settings of a chunk differ only in k."""
    for setting_indices in chunks:
        k_values = [settings[index].k for index in setting_indices]
        yield setting_indices, y_train.compute_votes(neighborhoods, settings[setting_indices[-1]], k_values)
