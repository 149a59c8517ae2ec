"""The complete fit from a `Dataset` to a `Predictor`, and its repetition in cross-validation folds."""

from collections.abc import Iterator
from dataclasses import replace

from vizinho.i18n.messages import Message
from vizinho.i18n.progress import ProgressCallback
from vizinho.model_selection.dependence import find_constraints, resolve_constraints
from vizinho.model_selection.distance_learning import learn_transformer
from vizinho.model_selection.folds import Fold, FoldSampler, make_fold_sampler, make_test_fold
from vizinho.model_selection.grid_search import GridPoint, GridSearch
from vizinho.model_selection.n_neighbors import select_n_neighbors
from vizinho.model_selection.prior_vote import fit_prior_vote
from vizinho.model_selection.scoring import make_selection_scorer
from vizinho.model_selection.splits import LeaveOneOut, get_fold_count, make_splits
from vizinho.prediction.dataset import Dataset
from vizinho.prediction.metadata import FitParams, SplitConstraints
from vizinho.prediction.predictor import Predictor
from vizinho.prediction.weighting import VotingParams, Weighting
from vizinho.preprocessing.extrapolation import find_time_features
from vizinho.preprocessing.neighbor_index import NeighborIndex
from vizinho.preprocessing.transformer import FeatureTransformer

#: The number of folds for a search that learns a distance, which is repeated in each. `cv="loo"` would use ten.
LEARNING_FOLD_COUNT = 3

#: Independent rows are refitted only until this many have been tested, so a large table is refitted once.
_SUFFICIENT_TEST_ROWS = 4_000
#: The limit on the test rows of each fold, or of all the folds together if the rows are dependent.
_MAX_TEST_ROWS = 10_000
#: Above this row count, the selection bias of a grid search is too small to justify repeating it in each fold.
_MAX_ROWS_TO_REPEAT_SEARCH = 2_000


def fit_predictor(
    dataset: Dataset,
    fit_params: FitParams,
    weighting: Weighting,
    thread_count: int,
    device: str,
    progress: bool | ProgressCallback = False,
) -> Predictor:
    """Learn the distance, index the rows, select k if `fit_params.k` is None, and fit any prior vote."""
    if fit_params.distance.metric == "precomputed":
        _check_precomputed(dataset, fit_params)
        dataset = dataset.with_constraints(SplitConstraints())
    # The predictor stores only the caller's constraints. Detected ones can be derived from its rows again.
    user_constraints = dataset.constraints
    needs_folds = fit_params.k is None or fit_params.has_prior_vote
    if needs_folds or fit_params.distance.needs_targets:
        dataset = resolve_constraints(dataset)

    transformer = learn_transformer(dataset, fit_params.distance, thread_count, progress=progress)
    if fit_params.distance.metric == "precomputed" and dataset.input_rows is not None:
        # Each column of a distance matrix is a training row, and is excluded with it.
        is_indexed = dataset.input_rows.invert_indices() >= 0
        transformer = replace(transformer, weights=is_indexed.astype(float))
    predictor = build_predictor(transformer, dataset, fit_params, weighting, thread_count, device)
    if user_constraints is not dataset.constraints:
        predictor = replace(predictor, constraints=user_constraints)
    if not needs_folds:
        return predictor
    return fit_voting_params(predictor, make_fold_sampler(predictor, thread_count, dataset), thread_count)


def fit_voting_params(predictor: Predictor, sample_folds: FoldSampler, thread_count: int) -> Predictor:
    """Select k, and then the prior's share of the vote, if `predictor.fit_params` leaves them to the fit."""
    if predictor.fit_params.k is None:
        predictor = select_n_neighbors(predictor, sample_folds, thread_count)
    if predictor.fit_params.has_prior_vote:
        predictor = fit_prior_vote(predictor, sample_folds, thread_count)
    return predictor


def build_predictor(
    transformer: FeatureTransformer,
    dataset: Dataset,
    fit_params: FitParams,
    weighting: Weighting,
    thread_count: int,
    device: str,
) -> Predictor:
    """Index the rows of `dataset` with a fitted `transformer`. If `fit_params.k` is None, k is set to 1."""
    if dataset.constraints is not None and dataset.constraints.times is not None:
        time_indices = find_time_features(dataset.X_encoded, dataset.constraints.times)
        transformer = replace(transformer, time_indices=time_indices)
    neighbors = NeighborIndex.build(transformer, dataset.X_encoded, thread_count, device, dataset.input_rows)
    voting_params = VotingParams(min(fit_params.k or 1, len(dataset)), weighting)
    return Predictor(neighbors, dataset.targets, voting_params, fit_params, constraints=dataset.constraints)


def iter_refitted_folds(predictor: Predictor, thread_count: int) -> Iterator[Fold]:
    """Yield folds for which the whole fit of `predictor`, with its grid search, is repeated without the test rows."""
    dataset = resolve_constraints(Dataset.from_predictor(predictor))
    if len(dataset) < 2:
        return
    device = predictor.neighbors.local_searcher.device
    key_names = find_constraints(dataset).keys
    tested_count = 0
    for split in make_splits(dataset, get_fold_count(key_names), max_test_rows=_MAX_TEST_ROWS):
        training_rows = dataset.take(split.get_train_indices(len(dataset)))
        fit_params, weighting = _repeat_grid_search(predictor, training_rows, thread_count, device)
        refitted = fit_predictor(training_rows, fit_params, weighting, thread_count, device)
        yield make_test_fold(refitted, dataset, split.test, thread_count)
        tested_count += len(split.test)
        if tested_count >= _SUFFICIENT_TEST_ROWS and not key_names:
            return


def with_cost_scoring(predictor: Predictor) -> Predictor:
    """Return `predictor` with the scoring "neg_cost", if it has `costs` or `threshold` and no other scoring."""
    if predictor.targets.decision_rule is None or predictor.fit_params.scoring is not None:
        return predictor
    return replace(predictor, fit_params=predictor.fit_params._replace(scoring="neg_cost"))


def _check_precomputed(dataset: Dataset, fit_params: FitParams) -> None:
    # A distance matrix supports leave-one-out, but not folds, which would have to remove its columns too.
    if dataset.constraints is not None and dataset.constraints.keys:
        raise ValueError(Message("{@metric=precomputed} does not support {@groups} or {@times}."))
    if fit_params.k is None and dataset.is_sparse:
        raise ValueError(
            Message("A sparse graph has too few neighbours for 'auto'. Give {@n_neighbors} or {@radius}.")
        )


def _repeat_grid_search(
    predictor: Predictor, dataset: Dataset, thread_count: int, device: str
) -> tuple[FitParams, Weighting]:
    """Return the parameters that the grid search behind `predictor` selects on `dataset`.

    Without such a search, or if `dataset` is too small or too large for it, return the parameters of `predictor`.
    """
    grid = predictor.fit_params.grid
    original_params = (predictor.fit_params, predictor.voting_params.weighting)
    if grid is None or len(predictor) > _MAX_ROWS_TO_REPEAT_SEARCH:
        return original_params
    # Each fold needs two test rows, and enough training rows for the smallest k.
    if len(dataset) < LEARNING_FOLD_COUNT * max(2, min(grid.k_values or [0])):
        return original_params

    # Leave-one-out needs only one neighbour search. With a learned distance or with groups it would need ten folds, so
    # fewer folds are used instead.
    has_groups = find_constraints(dataset).groups is not None
    needs_folds = has_groups or any(distance.needs_targets for distance in grid.distances)
    cv = LEARNING_FOLD_COUNT if needs_folds else LeaveOneOut()
    class_weight = dataset.targets.class_weight
    grid_points = [GridPoint(distance, class_weight) for distance in grid.distances]
    scoring = predictor.fit_params.scoring
    scorer = make_selection_scorer(scoring, dataset.targets)
    search = GridSearch(dataset, grid_points, cv, scorer, thread_count, device)
    settings, scores, _ = search.score_settings(grid.weightings, grid.k_values)

    distance_index, setting_index = divmod(scores.select_best(), len(settings))
    setting = settings[setting_index]
    distance = grid.distances[distance_index]
    return predictor.fit_params._replace(distance=distance, k=setting.k, grid=None), setting.weighting
