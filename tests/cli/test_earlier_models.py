"""The commands read later files as the models of earlier releases expect."""

import polars as pl
import pytest
from estimators import golden_models
from numpy.testing import assert_allclose


@pytest.mark.parametrize("name", ["codes", "round_codes", "cosine", "zero_weights"])
def test_version_2_model_gives_recorded_probabilities(vizinho, name):
    model_path = golden_models.DIRECTORY / f"version_2_{name}.knn"
    result = vizinho("predict", model_path, golden_models.DIRECTORY / "version_2_defaults_queries.csv")
    probabilities = pl.read_csv(result.stdout.encode()).select("p_north", "p_south").to_numpy()
    expected = golden_models.read_results(name, "version_2_defaults")["outputs"]["predict_proba"]
    assert_allclose(probabilities, expected)
