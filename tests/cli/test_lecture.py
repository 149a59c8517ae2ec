"""The two tables of the k-NN lecture, as a student types them."""

import io
from math import sqrt

import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from vizinho import auto_fit, load

POINTS = (
    "Ponto;x1;x2;Classe\n1;3;4;Azul\n2;4;2;Laranja\n3;2;2;Laranja\n4;5;5;Azul\n5;1;4;Azul\n6;5;3;Laranja\n"
)
POINT_QUERY = "x1;x2\n3;3\n"
VOTES = [(1, "Azul", 1), (3, "Laranja", 2 / 3), (5, "Laranja", 3 / 5)]
PEOPLE = "Pessoa;Idade;Salário\nA;31;8.000\nB;60;5.100\n"
PERSON_QUERY = "Idade;Salário\n30;5.000\n"
UNSCALED_DISTANCES = {"B": sqrt(30**2 + 100**2), "A": sqrt(1 + 3000**2)}
SCALED_DISTANCES = {"A": sqrt(0.1**2 + 1.5**2), "B": sqrt(3**2 + 0.05**2)}


def read_output(result):
    return pl.read_csv(io.StringIO(result.stdout))


@pytest.mark.parametrize(("k", "label", "probability"), VOTES)
def test_vote_of_the_six_points(vizinho, write_file, k, label, probability):
    vizinho("fit", write_file(POINTS), "--target", "Classe", "-k", k, "--scale", "none", "--model", "m.knn")
    output = read_output(vizinho("predict", "m.knn", write_file(POINT_QUERY, "query.csv")))
    assert output["prediction"].item() == label
    assert output[f"p_{label}"].item() == pytest.approx(probability)


def test_order_of_the_six_points(vizinho, write_file):
    options = ["-k", 3, "--scale", "none", "--ids", "--model", "m.knn"]
    vizinho("fit", write_file(POINTS), "--target", "Classe", *options)
    query = write_file(POINT_QUERY, "query.csv")
    output = read_output(vizinho("explain", "m.knn", query, "--top", 6, "--output", "-"))
    assert output["Ponto"].to_list() == [1, 2, 3, 6, 5, 4]
    assert_allclose(output["distance"] ** 2, [1, 2, 2, 4, 5, 8])


@pytest.mark.parametrize("read", [str, lambda path: pd.read_csv(path, sep=";")], ids=["file", "pandas"])
@pytest.mark.parametrize(("k", "label", "probability"), VOTES)
def test_six_points_in_python(write_file, read, k, label, probability):
    model = auto_fit(read(write_file(POINTS)), "Classe", n_neighbors=k, scale=None).model
    assert model.predict([[3, 3]]).tolist() == [label]
    assert model.predict_proba([{"x1": 3, "x2": 3}]).max() == pytest.approx(probability)
    _, indices = model.kneighbors([[3, 3]], 6)
    assert (indices[0] + 1).tolist() == [1, 2, 3, 6, 5, 4]


def test_search_on_the_six_points_ignores_the_counter(vizinho, write_file):
    vizinho("fit", write_file(POINTS), "--target", "Classe", "--model", "m.knn")
    assert [column.name for column in load("m.knn").origin_.features] == ["x1", "x2"]


@pytest.mark.parametrize(
    ("options", "distances"),
    [
        (["--scale", "none"], UNSCALED_DISTANCES),
        (["--scale-by", "Idade=10", "--scale-by", "Salário=2000"], SCALED_DISTANCES),
    ],
)
def test_scaling_changes_the_nearest_person(vizinho, write_file, options, distances):
    command = ["fit", write_file(PEOPLE), "--target", "Pessoa", "-k", 1, "--decimal", ","]
    vizinho(*command, *options, "--model", "m.knn")
    query = write_file(PERSON_QUERY, "query.csv")
    output = read_output(vizinho("explain", "m.knn", query, "--top", 2, "--output", "-"))
    assert output["Pessoa"].to_list() == list(distances)
    assert_allclose(output["distance"], list(distances.values()))


@pytest.mark.parametrize(("scale", "distances"), [(None, UNSCALED_DISTANCES), ([10, 2000], SCALED_DISTANCES)])
def test_two_people_in_python(write_file, scale, distances):
    model = auto_fit(write_file(PEOPLE), "Pessoa", n_neighbors=1, scale=scale, decimal=",").model
    assert model.predict([[30, 5000]]).tolist() == list(distances)[:1]
    assert_allclose(model.kneighbors([[30, 5000]], 2)[0][0], list(distances.values()))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--scale-by", "x1=2.000", "--scale-by", "x2=1"], "x1=2.000 is ambiguous"),
        (["--cost", "Azul=1,000"], "--cost Azul=1,000 is ambiguous"),
        (["--scale-by", "x1=2", "--scale", "range"], "either --scale or --scale-by"),
        (["--scale-by", "x1=2"], "for each numeric column"),
    ],
)
def test_invalid_numbers_in_options_are_refused(vizinho, write_file, options, expected):
    assert expected in vizinho.run_failing("fit", write_file(POINTS), "--target", "Classe", *options)
