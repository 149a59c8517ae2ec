import pytest

from vizinho.i18n.formatting import shorten_names


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["short", "a rather long name"], ["short", "a rather lo…"]),
        (["department of sales", "department of ships"], ["…nt of sales", "…nt of ships"]),
        (["x" * 20 + "a" + "y" * 20, "x" * 20 + "b" + "y" * 20], ["…ayyyyyyyyy…", "…byyyyyyyyy…"]),
        (["same", "same"], ["same", "same #2"]),
    ],
)
def test_shortened_names_are_distinct(names, expected):
    assert shorten_names(names, 12) == expected
