"""`save` and `load`: round trips, corrupt files, and files from earlier releases."""

import copy
import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from estimators import golden_models
from estimators.helpers import save_and_load
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

import vizinho
from vizinho import KNNClassifier, KNNRegressor, ModelFileError, NearestNeighbors, load, read_table
from vizinho.files.model import read_arrays, write_arrays

ROOT = Path(__file__).parents[2]
PENGUINS = read_table(ROOT / "examples" / "penguins.csv").drop_nulls("body_mass_g")
X = PENGUINS.drop("species")
X_NUMERIC = X.drop("island", "sex")
SPECIES = PENGUINS["species"]

VERSION_2_MODELS = ["plain", "learned_weights", "embedding", "cycles", "radius", "outliers"]
EARLIER_DEFAULT_MODELS = [
    "cosine",  # Standardised.
    "sparse",  # Standardised.
    "zero_weights",  # Rows of weight 0 are neighbours.
    "duplicate_outliers",  # Duplicates take the distance to the nearest distinct row, and a constant column is ignored.
    "haversine",  # The column named "longitude" comes first, and is the latitude.
    "codes",  # -999 is missing.
    "round_codes",  # 999 is missing.
]

#: Values of the wrong type or range, to put anywhere in a model's JSON record.
RECORD_REPLACEMENTS = [
    *[None, True, -1, 0, 10**6, 10**30, 0.5],
    *["", "gower", "nominal", "U999999999"],
    *[[], [[]], {}, {"date": 3}],
]
#: Changes of shape, dtype or values, to apply to any of a model's arrays.
ARRAY_MUTATIONS = [
    lambda array: array[1:],
    lambda array: array[:0],
    lambda array: array[..., None],
    lambda array: array.T,
    lambda array: array.astype(np.float32),
    lambda array: array * 0,
    lambda array: array * np.nan,
    lambda array: -array,
    lambda array: array + 10**6,
]


@pytest.fixture
def model_path(tmp_path):
    path = tmp_path / "model.knn"
    KNNClassifier(3).fit(X[::8], SPECIES[::8]).save(path)
    return path


@pytest.mark.parametrize(
    ("params", "table"),
    [
        ({}, X),
        ({"metric": "gower", "weights": "gaussian", "class_weight": {"Adelie": 2.0}}, X),
        ({"metric": "mahalanobis", "class_weight": "balanced"}, X),
        ({"metric": "minkowski", "p": 1.5, "scale": "robust", "ordinal": {"sex": ["male", "female"]}}, X),
        ({"metric": "cosine", "scale": None}, X_NUMERIC),
        ({"metric": "chebyshev", "feature_weights": {"year": 0}, "categorical": ["year"]}, X),
        ({"n_components": 2}, np.asfortranarray(X_NUMERIC.to_numpy(), np.float32)),
        ({"feature_weights": "learn", "n_neighbors": 5}, X),
    ],
)
def test_round_trip_is_bit_exact(tmp_path, params, table):
    model = KNNClassifier(**params).fit(table[::2], SPECIES[::2])
    model.save(tmp_path / "first.knn")
    loaded = load(tmp_path / "first.knn")
    assert loaded.get_params() == model.get_params()
    assert loaded.predict_proba(table).tobytes() == model.predict_proba(table).tobytes()
    assert loaded.kneighbors(table)[0].tobytes() == model.kneighbors(table)[0].tobytes()
    loaded.save(tmp_path / "second.knn")
    assert (tmp_path / "second.knn").read_bytes() == (tmp_path / "first.knn").read_bytes()


@pytest.mark.parametrize(
    "class_name",
    [
        "KNNClassifier",
        "KNNRegressor",
        "RadiusClassifier",
        "RadiusRegressor",
        "NearestNeighbors",
        "KNNTransformer",
        "KNNImputer",
        "LocalOutlierFactor",
    ],
)
def test_round_trip_keeps_estimator_class(tmp_path, class_name):
    estimator_class = getattr(vizinho, class_name)
    model = estimator_class(1).fit([[0], [1], [3]], [0, 1, 1])
    assert type(save_and_load(model, tmp_path)) is estimator_class


def test_round_trip_keeps_condensation_and_calibration(tmp_path):
    model = KNNClassifier(5, class_weight="balanced").fit(X, SPECIES).condense(30)
    loaded = save_and_load(model, tmp_path)
    assert repr(loaded.condensation_) == repr(model.condensation_)
    assert_array_equal(loaded.kneighbors(X)[1], model.kneighbors(X)[1])
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(loaded.predict_set(X), model.predict_set(X))


@pytest.mark.parametrize("targets", [["year"], ["year", "body_mass_g"]])
def test_set_params_after_fit_does_not_change_saved_model(tmp_path, targets):
    model = KNNRegressor(4).fit(X.drop(targets), X[targets].to_numpy().squeeze())
    model.set_params(n_neighbors=9, metric="gower")
    assert_array_equal(save_and_load(model, tmp_path).predict_interval(X), model.predict_interval(X))


def test_loaded_model_is_independent_of_its_file(model_path):
    model = load(model_path)
    expected = model.predict_proba(X)
    model_path.write_bytes(bytes(100))
    assert_array_equal(model.predict_proba(X), expected)


def test_safetensors_reads_model_file(model_path):
    assert_array_equal(safetensors.numpy.load_file(model_path)["cells"][:, 1], X[::8, "bill_length_mm"])


def test_failed_save_keeps_existing_file(model_path):
    original = model_path.read_bytes()
    with pytest.raises(TypeError, match="holds no code"):
        KNNClassifier(1, weights=np.exp).fit([[0], [1]], [0, 1]).save(model_path)
    with pytest.raises(NotFittedError):
        KNNClassifier().save(model_path)
    assert model_path.read_bytes() == original
    assert list(model_path.parent.iterdir()) == [model_path]


@pytest.mark.parametrize(
    "content",
    [b"", b"a,b\n1,2\n", pickle.dumps({}), safetensors.numpy.save({"w": np.zeros(3)})],
    ids=["empty", "csv", "pickle", "safetensors"],
)
def test_other_file_format_raises(model_path, content):
    model_path.write_bytes(content)
    with pytest.raises(ModelFileError, match="not a vizinho model"):
        load(model_path)


def test_newer_format_version_raises(model_path):
    model_path.write_bytes(model_path.read_bytes().replace(rb"\"version\": 3", rb"\"version\": 4"))
    with pytest.raises(ModelFileError, match=r"version 4.*Upgrade"):
        load(model_path)


def test_truncation_or_bit_flip_raises(model_path):
    original = model_path.read_bytes()
    rng = np.random.default_rng(0)
    for position in rng.integers(len(original), size=300):
        flipped = bytearray(original)
        flipped[position] ^= 1 << rng.integers(8)
        for corrupt in (original[:position], flipped):
            model_path.write_bytes(corrupt)
            with pytest.raises(ModelFileError):
                load(model_path)


@pytest.mark.parametrize(
    ("name", "values"),
    [("cell_starts", [0, 3_000_000, 0, 0]), ("cell_starts", [0, 1, 2, 9]), ("cell_columns", [0, 1, 7])],
)
def test_out_of_range_sparse_indices_raise(tmp_path, name, values):
    path = tmp_path / "model.knn"
    NearestNeighbors(1).fit(sparse.eye(3)).save(path)
    record, arrays = read_arrays(path)
    write_arrays(path, record, arrays | {name: np.array(values)})
    with pytest.raises(ModelFileError):
        load(path)


def iter_json_slots(node):
    """Yield `(container, key)` for every value nested in `node`."""
    if isinstance(node, dict | list):
        keys = node if isinstance(node, dict) else range(len(node))
        for key in keys:
            yield node, key
            yield from iter_json_slots(node[key])


def mutate_model(record, arrays, rng):
    """Return copies of `record` and `arrays` with one random value replaced, or one array changed or removed."""
    record = copy.deepcopy(record)
    arrays = dict(arrays)
    if rng.random() < 0.5:
        slots = list(iter_json_slots(record))
        container, key = slots[rng.integers(len(slots))]
        container[key] = RECORD_REPLACEMENTS[rng.integers(len(RECORD_REPLACEMENTS))]
    else:
        name = rng.choice(sorted(arrays))
        arrays[name] = ARRAY_MUTATIONS[rng.integers(len(ARRAY_MUTATIONS))](arrays[name])
        if rng.random() < 0.1:
            del arrays[name]
    return record, arrays


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda: KNNClassifier(3, metric="mahalanobis").fit(X[::4], SPECIES[::4]).condense(20),
        lambda: KNNRegressor(3, feature_weights="learn", n_components=2).fit(X[::8], X[::8, "year"]),
    ],
    ids=["classifier", "regressor"],
)
def test_edited_file_with_valid_checksum_raises_or_predicts(tmp_path, fit_model):
    path = tmp_path / "model.knn"
    fit_model().save(path)
    record, arrays = read_arrays(path)
    rng = np.random.default_rng(0)
    trial_count = 400
    rejection_count = 0
    for _ in range(trial_count):
        write_arrays(path, *mutate_model(record, arrays, rng))
        with warnings.catch_warnings(action="ignore"):
            try:
                y_pred = load(path).predict(X[:6])
            except ModelFileError:
                rejection_count += 1
            except ValueError as error:
                # The edit changed a column's name or type, so the queries no longer match the model.
                assert "column" in str(error).lower()  # noqa: PT017
            else:
                assert len(y_pred) == 6
    assert trial_count / 3 < rejection_count < trial_count


def test_version_1_file_gives_recorded_results():
    """`vizinho fit` wrote the file from every fourth penguin, with the options in version_1.json."""
    model = load(golden_models.DIRECTORY / "version_1.knn")
    expected = json.loads((golden_models.DIRECTORY / "version_1.json").read_text())
    queries = X[1::40]
    assert model.origin_.target.name == "species"
    assert model.kneighbors(queries)[0].tolist() == expected["distances"]
    assert model.predict_proba(queries).tolist() == expected["probabilities"]
    assert model.predict_set(queries).tolist() == expected["sets"]


@pytest.mark.parametrize("name", VERSION_2_MODELS)
def test_version_2_file_gives_recorded_results(name):
    golden_models.check_version_2_model(name)


@pytest.mark.parametrize("name", EARLIER_DEFAULT_MODELS)
def test_version_2_file_keeps_earlier_defaults(name):
    golden_models.check_version_2_model(name, "version_2_defaults")


@pytest.mark.parametrize("name", VERSION_2_MODELS + EARLIER_DEFAULT_MODELS)
def test_version_2_file_is_saved_again_unchanged(name, tmp_path):
    path = golden_models.DIRECTORY / f"version_2_{name}.knn"
    load(path).save(tmp_path / "model.knn")
    record, arrays = read_arrays(tmp_path / "model.knn")
    expected_record, expected_arrays = read_arrays(path)
    # The estimator may have gained parameters, which have no effect until it is fitted again.
    assert record.pop("params").items() >= expected_record.pop("params").items()
    assert record == expected_record
    assert arrays.keys() == expected_arrays.keys()
    for array_name, expected in expected_arrays.items():
        assert_array_equal(arrays[array_name], expected, strict=True)
