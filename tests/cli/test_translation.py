import gettext
import os
from pathlib import Path

import pytest


@pytest.mark.parametrize("position", [0, 1, 4])
def test_language_option_works_at_any_position_and_for_one_run(vizinho, position):
    arguments = ["fit", vizinho.penguins, "--target", "species", "-k", "5"]
    output = vizinho(*arguments[:position], "--language", "pt", *arguments[position:]).stdout
    assert "Classificação de species em 3 classes" in output
    assert "55,8%" in output
    assert "55.8%" in vizinho(*arguments).stdout


def test_help_and_errors_are_translated(vizinho, monkeypatch):
    monkeypatch.setenv("VIZINHO_LANGUAGE", "pt")
    help_text = " ".join(vizinho("fit", "--help").stdout.split())
    for expected in (
        "Uso:",
        "Opções:",
        "A coluna a prever. [obrigatório]",
        "[padrão: ",
        "Mostra esta mensagem",
    ):
        assert expected in help_text
    assert "Acrescenta previsões a uma tabela." in vizinho("--help").stdout
    assert "Erro: Falta a opção '--target'." in vizinho("fit", "x.csv", code=2).stderr
    assert "Seria 'species'?" in vizinho("fit", vizinho.penguins, "--target", "specis", code=1).stderr
    assert "en ou pt" in vizinho("--language=fr", "--help", code=1).stderr


def test_translated_run_restores_global_gettext_state(vizinho, monkeypatch):
    monkeypatch.setenv("LANGUAGE", "de")
    domain = gettext.textdomain()
    assert "Comandos:" in vizinho("--language", "pt", "--help").stdout
    assert os.environ["LANGUAGE"] == "de"
    assert gettext.textdomain() == domain


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["fit", "--coverage", "x"], "'x' não é um número"),
        (["fit", "--condense-to", "1,000"], "'1,000' não é um número"),
        (["fit", "--scale", "x"], "'x' não está entre"),
        (["fit", "--json=1"], "A opção '--json' não aceita valor"),
        (["explain", "--top", "0"], "'0' não é um número inteiro"),
        (["impute", "-k", "x"], "'x' não é um número inteiro"),
        (["train"], "Não existe o comando 'train'"),
    ],
)
def test_usage_errors_are_translated(vizinho, arguments, expected):
    assert expected in vizinho("--language", "pt", *arguments, code=2).stderr


def test_json_and_output_files_do_not_depend_on_language(vizinho, model):
    def collect_outputs(*options):
        record = vizinho.run_json("fit", vizinho.penguins, "--target", "species", "-k", "5", *options)
        # These two entries are text for people, and are translated.
        record["warnings"] = len(record["warnings"])
        for column in record["columns"]:
            del column["reading"]
        vizinho("predict", model, vizinho.penguins, "-o", "predictions.csv", *options)
        vizinho("explain", model, vizinho.penguins, "--row", "all", "-o", "comparables.csv", *options)
        return record, Path("predictions.csv").read_bytes(), Path("comparables.csv").read_bytes()

    assert collect_outputs("--language", "pt") == collect_outputs()
