"""Model files that earlier code wrote, with the results that it gave for them.

The version 2 files were written at commit 7a44c8a. Those in version_2.json are of four columns of every sixth penguin
and a synthetic date. Those in version_2_defaults.json are of a random table, and rely on defaults that have since
changed. Each file records its own parameters. Never regenerate them: they stand for the files that users already have.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl
from numpy.testing import assert_allclose, assert_array_equal

from vizinho import load

DIRECTORY = Path(__file__).parents[1] / "golden"


def read_results(name, collection):
    """Return the results that `<collection>.json` records for the model `name`."""
    return json.loads((DIRECTORY / f"{collection}.json").read_text())[name]


def check_version_2_model(name, collection="version_2"):
    """Assert that `version_2_<name>.knn` gives the results in `<collection>.json`."""
    expected = read_results(name, collection)
    queries = pl.read_csv(DIRECTORY / f"{collection}_queries.csv", try_parse_dates=True)
    model = load(DIRECTORY / f"version_2_{name}.knn")
    assert type(model).__name__ == expected["estimator"]

    distances, indices = model.kneighbors(queries, 2)
    _assert_results_equal(distances, expected["distances"])
    _assert_results_equal(indices, expected["indices"])
    for method, expected_result in expected["outputs"].items():
        _assert_results_equal(getattr(model, method)(queries), expected_result)


def _assert_results_equal(result, expected):
    if result.dtype == np.float64:
        # The last bits of `exp`, `sin` and `cos` depend on the platform's math library.
        assert_allclose(result, expected, rtol=1e-12)
    else:
        assert_array_equal(result, expected)
