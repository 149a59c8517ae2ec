"""A model that is sharded over real worker processes gives the same results as a model on one machine."""

import os
import pickle
import shutil
import signal
import threading
from itertools import pairwise
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from estimators import golden_models
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from vizinho import EmptyRowWarning, KNNClassifier, KNNRegressor, ModelFileError, load, tune
from vizinho.distributed import dataset as sharded_dataset_module
from vizinho.distributed import searcher as searcher_module
from vizinho.distributed.dataset import ShardedDataset
from vizinho.distributed.order_statistics import find_keys_at_ranks
from vizinho.model_selection.folds import make_fold_sampler
from vizinho.prediction import dataset as dataset_module

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]

#: First row of each partition, by partition count. Of the seven, one is empty, two are smaller than k, and only the
#: last has the rare class.
PARTITION_STARTS = {1: [0], 2: [0, 1300], 7: [0, 1, 700, 700, 703, 1500, 2590]}


def to_dask(data, partition_count):
    bounds = pairwise([*PARTITION_STARTS[partition_count], len(data)])
    slices = [slice(start, stop) for start, stop in bounds]
    return dd.from_map(lambda rows: data.iloc[rows], slices, meta=data.iloc[:0])


def fit_sharded(estimator, X, y, partition_count):
    return estimator.fit(to_dask(X, partition_count), to_dask(y, partition_count))


def assert_same_results(model, expected, queries):
    assert model.n_neighbors_ == expected.n_neighbors_
    assert_array_equal(model.kneighbors(queries, 12), expected.kneighbors(queries, 12))
    assert_array_equal(model.predict(queries), expected.predict(queries))
    if isinstance(expected, KNNClassifier):
        assert_array_equal(model.classes_, expected.classes_)
        assert_array_equal(model.predict_proba(queries), expected.predict_proba(queries))


@pytest.mark.parametrize("partition_count", PARTITION_STARTS)
@pytest.mark.parametrize(
    "params",
    [
        {"metric": "euclidean"},
        {"metric": "manhattan", "n_neighbors": 3, "prior_vote": True},
        {"metric": "mahalanobis", "n_neighbors": 9, "weights": "triangular", "class_weight": "balanced"},
        {"metric": "gower", "n_neighbors": 40, "weights": "rank"},
    ],
    ids=lambda params: params["metric"],
)
def test_classifier_matches_local_model(client, table, partition_count, params):
    model = fit_sharded(KNNClassifier(**params), table.X, table.labels, partition_count)
    assert_same_results(model, KNNClassifier(**params).fit(table.X, table.labels), table.queries)


def test_regressor_matches_local_model_with_several_batches_and_merge_levels(client, table, monkeypatch):
    monkeypatch.setattr(searcher_module, "_MERGE_FAN_IN", 2)
    y = np.column_stack([table.values, -table.values])
    model = KNNRegressor().fit(to_dask(table.X, 7), y)
    expected = KNNRegressor().fit(table.X, y)

    monkeypatch.setattr(searcher_module, "_MAX_BATCH_SIZE", 50)
    empty_row = table.queries[:1].reindex([-1])
    with pytest.warns(EmptyRowWarning):
        assert_same_results(model, expected, pd.concat([table.queries, empty_row]))


def test_dask_arrays_with_different_chunks(client):
    X = np.random.default_rng(0).normal(size=(900, 12)).astype(np.float32)
    y = X[:, 0] * 3
    X_dask = da.from_array(X, (250, 5))
    model = KNNRegressor(4).fit(X_dask, da.from_array(y, 400))
    local_model = KNNRegressor(4).fit(X, y)
    assert model.predict(X_dask).chunks == ((250, 250, 250, 150),)
    assert_array_equal(model.predict(X_dask).compute(), local_model.predict(X))
    assert_allclose(
        local_model.predict_interval(X_dask).compute(), local_model.predict_interval(X), rtol=1e-15
    )


def test_order_statistics_match_numpy(client):
    rng = np.random.default_rng(0)
    limits = np.iinfo(np.int64)
    arrays = [rng.integers(limits.min, limits.max, 50), rng.integers(-3, 3, 40), np.array([limits.min])]
    futures = client.map(np.sort, arrays)
    all_keys = np.sort(np.concatenate(arrays))

    keys, count_below, count_through = find_keys_at_ranks(futures, np.arange(len(all_keys)))
    assert_array_equal(keys, all_keys)
    assert_array_equal(count_below, np.searchsorted(all_keys, all_keys))
    assert_array_equal(count_through, np.searchsorted(all_keys, all_keys, "right"))


def test_leave_one_out_sample_matches_local_model(client, table):
    sharded = fit_sharded(KNNClassifier(1), table.X, table.labels, 7).fitted_
    local = KNNClassifier(1).fit(table.X, table.labels).fitted_
    [fold] = ShardedDataset(sharded).sample_folds(300)
    [expected] = make_fold_sampler(local, 1)(300)
    assert_array_equal(fold.queries.points, expected.queries.points)
    assert_array_equal(fold.y_true.codes, expected.y_true.codes)
    # Among duplicates, the shards may exclude a different row, but it must equal the query.
    excluded_rows = local.neighbors.make_leave_one_out_queries(fold.queries.excluded_indices)
    assert_array_equal(excluded_rows.points, fold.queries.points)


@pytest.mark.parametrize(
    "dependence", ["duplicates", "jitter", "source", "groups", "times", "date column", "groups and times"]
)
@pytest.mark.parametrize("sample_size", [500, 10_000])
def test_folds_of_dependent_rows_match_local_model(client, dependence, sample_size):
    row_count = 1200
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    y = X["a"] + rng.normal(size=row_count).cumsum() / 5
    fit_params = {}
    if dependence in ("duplicates", "jitter", "source"):
        repeated_indices = np.arange(row_count) % 400
        X = X.iloc[repeated_indices].reset_index(drop=True)
        y = y.iloc[repeated_indices].reset_index(drop=True)
    if dependence == "jitter":
        X += rng.normal(size=X.shape) / 1000
    if dependence == "source":
        X["source"] = np.arange(row_count) // 400
    if dependence == "date column":
        X["day"] = pd.date_range("2020-01-01", periods=row_count)
    if "groups" in dependence:
        fit_params["groups"] = rng.integers(90, size=row_count)
    if "times" in dependence:
        fit_params["times"] = np.arange(row_count) // 3

    model = KNNRegressor().fit(dd.from_pandas(X, 3), dd.from_pandas(y, 3), **fit_params)
    local_model = KNNRegressor().fit(X, y, **fit_params)
    assert model.n_neighbors_ == local_model.n_neighbors_

    folds = list(ShardedDataset(model.fitted_).sample_folds(sample_size))
    expected_folds = list(make_fold_sampler(local_model.fitted_, 1)(sample_size))
    assert len(folds) > 1
    for fold, expected in zip(folds, expected_folds, strict=True):
        assert len(fold.predictor) == len(expected.predictor) < row_count
        assert_array_equal(
            fold.predictor.predict(fold.queries, 1), expected.predictor.predict(expected.queries, 1)
        )


@pytest.mark.parametrize(
    "params",
    [
        {"metric": "learned"},
        {"feature_weights": "learn"},
        {"n_components": 1},
    ],
    ids=str,
)
def test_learned_distance_matches_local_model(client, table, params, monkeypatch, tmp_path):
    # Learn from a sample of the rows, as for a large table.
    for module in (dataset_module, sharded_dataset_module):
        monkeypatch.setattr(module, "get_max_learning_rows", lambda schema: 900)
    classifier = fit_sharded(KNNClassifier(**params), table.X, table.labels, 7)
    assert_same_results(classifier, KNNClassifier(**params).fit(table.X, table.labels), table.queries)

    # With rounded targets, some rows are equal in everything but their group.
    y = table.values.round()
    groups = pd.Series(np.arange(len(y)) // 3)
    KNNRegressor(**params).fit(to_dask(table.X, 7), y, groups=to_dask(groups, 7)).save(tmp_path / "model.knn")
    expected = KNNRegressor(**params).fit(table.X, y, groups=groups)
    assert_same_results(load(tmp_path / "model.knn"), expected, table.queries)


@pytest.mark.parametrize("is_sharded", [False, True])
def test_dask_queries_are_lazy(client, table, is_sharded, tmp_path):
    local_model = KNNClassifier(7).fit(table.X, table.labels)
    model = fit_sharded(KNNClassifier(7), table.X, table.labels, 2) if is_sharded else local_model
    marker_path = tmp_path / "partition_was_read"

    def record_read(partition):
        marker_path.touch()
        return partition

    def run_queries(estimator, X):
        return estimator.predict(X), estimator.predict_proba(X), *estimator.kneighbors(X, 3)

    queries = to_dask(table.X, 7).map_partitions(record_read, meta=table.X.iloc[:0])
    lazy_results = run_queries(model, queries)
    assert not marker_path.exists()
    for result, expected in zip(da.compute(*lazy_results), run_queries(local_model, table.X), strict=True):
        assert_array_equal(result, expected)
    with pytest.raises(ValueError, match=r"lacks columns.*'size'"):
        model.predict(queries.drop(columns="size"))


def test_shuffled_source_keeps_targets_aligned(client):
    values = np.arange(400.0)
    frame = dd.from_pandas(pd.DataFrame({"x": values, "y": values}), npartitions=2)
    shuffled = frame.map_partitions(lambda partition: partition.sample(frac=1, ignore_index=True))
    model = KNNRegressor(1).fit(shuffled[["x"]], shuffled["y"])
    assert_array_equal(model.predict(values[:, None]), values)

    reversed_y = frame["y"].map_partitions(lambda partition: partition[::-1])
    with pytest.raises(ValueError, match="may not belong together"):
        KNNRegressor(1).fit(frame[["x"]], reversed_y)


def test_workers_start_no_threads(client):
    X = np.random.default_rng(0).normal(size=(20_000, 30))
    X_dask = da.from_array(X, (10_000, -1))
    for X_train in (X, X_dask):
        KNNRegressor(3, n_jobs=4).fit(X_train, X[:, 0]).predict(X_dask).compute()
    names_by_worker = client.run(lambda: [thread.name for thread in threading.enumerate()])
    for names in names_by_worker.values():
        assert not any(name.startswith("vizinho") for name in names)


def test_query_survives_worker_failure(client, table, monkeypatch):
    model = fit_sharded(KNNClassifier(9), table.X, table.labels, 7)
    searcher = model.fitted_.neighbors.searcher
    [[worker_address, *_]] = client.who_has(searcher.shards[:1]).values()
    worker_pid = client.run(os.getpid)[worker_address]
    build_search_graph = searcher.build_search_graph
    batch_count = 0

    def kill_worker_in_third_batch(*args):
        nonlocal batch_count
        batch_count += 1
        if batch_count == 3:
            os.kill(worker_pid, signal.SIGKILL)
        return build_search_graph(*args)

    monkeypatch.setattr(searcher_module, "_MAX_BATCH_SIZE", 20)
    monkeypatch.setattr(searcher, "build_search_graph", kill_worker_in_third_batch)
    expected = KNNClassifier(9).fit(table.X, table.labels).predict_proba(table.queries)
    assert_array_equal(model.predict_proba(table.queries), expected)
    assert worker_pid not in client.run(os.getpid).values()


def test_rebuilding_shard_from_changed_source_raises(client, tmp_path):
    source_path = tmp_path / "rows.npy"
    rows = np.arange(20.0)[:, None]
    np.save(source_path, rows)
    X = da.from_delayed(dask.delayed(np.load)(str(source_path)), rows.shape, float)
    model = KNNRegressor(1).fit(X, np.arange(20))
    [worker_addresses] = client.who_has(model.fitted_.neighbors.searcher.shards).values()

    np.save(source_path, -rows)
    client.restart_workers(list(worker_addresses))
    with pytest.raises(RuntimeError, match="source has changed"):
        model.predict([[3]])


@pytest.mark.parametrize(("estimator_class", "target"), [(KNNClassifier, "labels"), (KNNRegressor, "values")])
def test_saved_model_loads_on_cluster_of_different_size(
    client, single_worker_cluster, table, tmp_path, estimator_class, target
):
    y = getattr(table, target)
    path = tmp_path / "model.knn"
    fit_sharded(estimator_class(3), table.X, y, 2).save(path)
    fit_sharded(estimator_class(5), table.X, y, 7).save(path)
    # The first model's shards are removed, and the empty partition has none.
    assert len(list(Path(f"{path}.shards").iterdir())) == 6
    with Client(single_worker_cluster):
        assert_same_results(load(path), estimator_class(5).fit(table.X, y), table.queries)


def test_missing_or_replaced_shard_raises(client, table, tmp_path):
    path = tmp_path / "model.knn"
    fit_sharded(KNNClassifier(3), table.X, table.labels, 2).save(path)
    first_shard, second_shard = Path(f"{path}.shards").iterdir()

    with pytest.raises(FileNotFoundError, match=r"copy\.knn\.shards"):
        load(shutil.copy(path, tmp_path / "copy.knn"))
    shutil.copy(second_shard, first_shard)
    with pytest.raises(ModelFileError, match="not the shard"):
        load(path)
    first_shard.unlink()
    with pytest.raises(FileNotFoundError, match=first_shard.name):
        load(path)


def test_saving_local_model_over_sharded_model_removes_shards(client, table, tmp_path):
    path = tmp_path / "model.knn"
    fit_sharded(KNNClassifier(1), table.X, table.labels, 2).save(path)
    KNNClassifier(1).fit(table.X, table.labels).save(path)
    assert list(tmp_path.iterdir()) == [path]


def test_version_1_file_gives_recorded_results(client):
    model = load(golden_models.DIRECTORY / "version_1_sharded.knn")
    queries = pd.DataFrame({"x": [0.0, 12.0], "c": ["u", "w"]})
    assert model.predict_proba(queries).tolist() == [[0.75, 0.25], [0.25, 0.75]]
    assert model.kneighbors(queries, 2)[1].tolist() == [[0, 1], [5, 4]]


def test_version_2_file_gives_recorded_results(client):
    golden_models.check_version_2_model("sharded")


def test_invalid_training_input_raises(client, table):
    X = to_dask(table.X, 2)
    y = table.labels
    with pytest.raises(ValueError, match=r"scale.* does not work on shards"):
        KNNClassifier(scale="robust").fit(X, y)
    with pytest.raises(ValueError, match="2 partitions but y has 7"):
        KNNClassifier().fit(X, to_dask(y, 7))
    with pytest.raises(ValueError, match="2600 rows but y has 2599"):
        KNNClassifier().fit(X, y[1:])
    with pytest.raises(ValueError, match="only 2600"):
        KNNClassifier(2601).fit(X, y)
    with pytest.raises(TypeError, match="Dask collection"):
        tune(KNNClassifier(), X, y)

    X_mixed_types = dd.from_map(
        lambda value: pd.DataFrame({"a": [value] * 1300}), [1.5, "x"], enforce_metadata=False
    )
    with pytest.raises(ValueError, match="'a' has different kinds"):
        KNNClassifier().fit(X_mixed_types, y)


def test_methods_that_need_local_rows_raise(client, table):
    model = fit_sharded(KNNClassifier(3), table.X, table.labels, 2)
    for method, args in [
        (model.explain, [table.queries]),
        (model.predict, [None]),
        (model.predict_set, [table.queries]),
        (model.condense, []),
    ]:
        with pytest.raises(ValueError, match="on one machine"):
            method(*args)
    with pytest.raises(TypeError, match="save method"):
        pickle.dumps(model)


def test_fit_without_client_raises(table):
    with pytest.raises(RuntimeError, match=r"distributed\.Client"):
        KNNClassifier().fit(to_dask(table.X, 2), table.labels)


@pytest.mark.parametrize("is_sharded", [False, True])
def test_booleans_that_dask_converts_to_strings_match_those_in_memory(client, is_sharded):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"flag": rng.choice(np.array([True, False, None]), 90), "x": rng.random(90)})
    y = X["flag"].map(repr)
    X_dask = dd.from_pandas(X, npartitions=3)
    expected = KNNClassifier(3).fit(X, y).predict_proba(X)
    model = KNNClassifier(3).fit(X_dask if is_sharded else X, y)
    assert_array_equal(model.predict_proba(X), expected)
    assert_array_equal(model.predict_proba(X_dask).compute(), expected)
    assert_array_equal(model.predict(X_dask).compute(), y)


def test_trend_in_time_matches_one_machine(client):
    days = np.arange(2600)
    X = pd.DataFrame({"day": days // 2, "store": np.where(days % 2, "a", "b")})
    y = pd.Series(days * (1 + days % 2) + np.random.default_rng(0).normal(size=2600))
    estimator = KNNRegressor(time="day", trend="store")
    model = fit_sharded(clone(estimator), X, y, 2)
    queries = pd.DataFrame({"day": [2000, 2000], "store": ["a", "b"]})
    assert_same_results(model, estimator.fit(X, y), queries)
    assert_allclose(model.predict(queries), [8002, 4000], atol=1)


def test_boolean_labels_that_dask_converts_to_strings_match_those_in_memory(client):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(90), "flag": rng.choice(np.array([True, False, None]), 90)})
    labeled = table.dropna()
    labeled_dask = dd.from_pandas(table, npartitions=3).dropna()
    expected = KNNClassifier(3).fit(labeled[["x"]], labeled["flag"])
    model = KNNClassifier(3).fit(labeled_dask[["x"]], labeled_dask["flag"])
    assert_array_equal(model.predict_proba(table[["x"]]), expected.predict_proba(table[["x"]]))
    assert model.score(labeled[["x"]], labeled["flag"]) == expected.score(labeled[["x"]], labeled["flag"])
