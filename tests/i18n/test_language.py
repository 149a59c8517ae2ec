import pytest

from vizinho import Index, KNNClassifier, auto_fit, read_table, set_language
from vizinho.i18n.formatting import format_count, format_percent, format_value


@pytest.fixture
def portuguese():
    set_language("pt")


def test_portuguese_numbers_have_decimal_comma(portuguese):
    assert format_value(1234.5) == "1234,5"
    assert format_percent(0.0125, 2) == "1,25%"
    assert format_count(1200, "row", "rows") == "1.200 linhas"
    assert format_count(1, "row", "rows") == "1 linha"


def test_parameter_values_keep_python_syntax(portuguese):
    with pytest.raises(ValueError, match=r"^p=1\.5 não tem sentido"):
        Index([[0.0], [1.0]], metric="cosine", p=1.5)


def test_explanation_text_is_translated_but_frame_columns_are_not(monkeypatch):
    explanation = KNNClassifier(2).fit([[0.0], [1.5], [4.0]], list("aab")).explain([[1.0]])
    english_text = repr(explanation)
    english_columns = explanation.to_frame().columns

    monkeypatch.setenv("VIZINHO_LANGUAGE", "pt_BR.UTF-8")
    assert repr(explanation).startswith("Consulta 0: previsão a\nVotação: 100,0% para a")
    assert explanation.to_frame().columns == english_columns

    set_language("en")
    assert repr(explanation) == english_text


def test_numeric_notes_are_dropped_for_categorical_target_in_portuguese(portuguese, tmp_path):
    labels = ["1", "2", "3+"]
    path = tmp_path / "t.csv"
    path.write_text("x,y\n" + "".join(f"{index / 7},{labels[index % 3]}\n" for index in range(30)))
    with pytest.warns(UserWarning, match="extremos de escala"):
        read_table(path)
    notes = auto_fit(path, "y", n_neighbors=3).notes
    assert not any("extremos" in note for note in notes)


def test_unknown_language_raises():
    with pytest.raises(ValueError, match="must be en or pt"):
        set_language("fr")
