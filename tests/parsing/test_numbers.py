import math
import random
from decimal import Decimal

import polars as pl
import pytest

from vizinho.parsing.numbers import (
    THOUSANDS_SEPARATORS,
    NumberStyle,
    build_number_pattern,
    cast_numbers,
    detect_number_style,
    extract_unit,
    is_number,
    parse_numbers,
)

TEXT = pl.col("text")


def apply_expression(expression, texts):
    return pl.DataFrame({"text": texts}).select(expression).to_series().to_list()


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma", "style", "unit"),
    [
        ("3750", 3750, 3750, NumberStyle.INTEGER, ""),
        ("007", 7, 7, NumberStyle.ZERO_PADDED, ""),
        ("3.750", 3.75, 3750, NumberStyle.AMBIGUOUS_POINT, ""),
        ("R$8,000", 8000, 8, NumberStyle.AMBIGUOUS_COMMA, "R$"),
        ("R$ 8.000,00", None, 8000, NumberStyle.COMMA, "R$"),
        ("0.750", 0.75, None, NumberStyle.POINT, ""),
        ("1234.567", 1234.567, None, NumberStyle.POINT, ""),
        ("1.234.567", None, 1234567, NumberStyle.COMMA, ""),
        (",2", None, 0.2, NumberStyle.COMMA, ""),
        ("1 234,5 €", None, 1234.5, NumberStyle.COMMA, "€"),
        ("1'234.5", 1234.5, None, NumberStyle.POINT, ""),
        ("1.234E-2", 0.01234, None, NumberStyle.POINT, ""),
        ("12,5%", None, 12.5, NumberStyle.COMMA, "%"),
        ("\u22123 kg", -3, -3, NumberStyle.INTEGER, "kg"),
        ("-US$ 5", -5, -5, NumberStyle.INTEGER, "US$"),
        ("R$ -5", -5, -5, NumberStyle.INTEGER, "R$"),
        ("($1,200.50)", -1200.5, None, NumberStyle.POINT, "$"),
        ("12.5-", -12.5, None, NumberStyle.POINT, ""),
        ("-Inf", -math.inf, -math.inf, NumberStyle.INTEGER, ""),
    ],
)
def test_value_style_and_unit(text, with_point, with_comma, style, unit):
    assert apply_expression(parse_numbers(TEXT, "."), [text]) == [with_point]
    assert apply_expression(parse_numbers(TEXT, ","), [text]) == [with_comma]
    assert apply_expression(detect_number_style(TEXT), [text]) == [style]
    assert apply_expression(extract_unit(TEXT), [text]) == [unit]


def test_malformed_numbers_are_rejected():
    texts = [
        "",
        ".",
        "-",
        "1.2.3",
        "1,23,4",
        "12 34",
        "11th",
        "1-2",
        "--1",
        "(1",
        "1e",
        "0x1F",
        "10²",
        "٣",
        "1_0",
    ]
    assert apply_expression(is_number(TEXT), texts) == [False] * len(texts)


@pytest.mark.parametrize("decimal", [".", ","])
def test_formatted_numbers_round_trip_exactly(decimal):
    rng = random.Random(0)
    texts = []
    expected = []
    for _ in range(5000):
        magnitude = Decimal(rng.randrange(10 ** rng.randint(1, 15))).scaleb(-rng.randint(0, 6))
        group_separator = rng.choice(["", THOUSANDS_SEPARATORS[decimal], " ", "'"])
        digits = f"{magnitude:,f}".translate({ord(","): group_separator, ord("."): decimal})
        amount = rng.choice(["{}", "R$ {}", "${}", "{} €", "{}%", "{} kg"]).format(digits)
        template, sign = rng.choice([("{}", 1), ("+{}", 1), ("-{}", -1), ("({})", -1), ("{}-", -1)])
        texts.append(template.format(amount))
        expected.append(sign * float(magnitude))
    assert apply_expression(parse_numbers(TEXT, decimal), texts) == expected


@pytest.mark.parametrize("decimal", [".", ",", None])
def test_cast_agrees_with_the_grammar_on_random_text(decimal):
    rng = random.Random(1)
    tokens = [*"0123456789" * 2, *".,.,-+eE ()%'", "R$", "inf", "nan", "000"]
    texts = ["".join(rng.choices(tokens, k=rng.randint(1, 7))) for _ in range(30_000)]
    parsed_values = apply_expression(parse_numbers(TEXT, decimal or "."), texts)
    cast_values = apply_expression(cast_numbers(TEXT, decimal), texts)
    matches = apply_expression(TEXT.str.contains(build_number_pattern(decimal or ".")), texts)

    assert sum(value is not None for value in cast_values) > 3000
    disagreements = [
        text
        for text, cast_value, parsed_value in zip(texts, cast_values, parsed_values, strict=True)
        if cast_value not in (None, parsed_value)
    ]
    assert disagreements == []
    assert [value is not None for value in parsed_values] == matches
