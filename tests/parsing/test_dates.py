import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from vizinho.parsing.dates import format_period_like, infer_dates, parse_date, parse_dates

JANUARY_31 = datetime(2024, 1, 31)


def parse_in_both_orders(texts):
    """Return a pair (day first, month first) for each text."""
    return parse_dates(pl.Series(texts, dtype=pl.String)).rows()


def test_unambiguous_formats_ignore_the_date_order():
    expected = {
        "2024-01-31": JANUARY_31,
        "2024/1/31": JANUARY_31,
        "31 Jan 2024": JANUARY_31,
        "31-JAN-24": JANUARY_31,
        "31 de janeiro de 2024": JANUARY_31,
        "January 31st, 2024": JANUARY_31,
        "1/MARÇO/1999": datetime(1999, 3, 1),
        "fev/2024": datetime(2024, 2, 1),
        "02/2024": datetime(2024, 2, 1),
        "2024-02": datetime(2024, 2, 1),
        "2024-01-31T10:20:30.5": JANUARY_31 + timedelta(hours=10, minutes=20, seconds=30.5),
        "2024-01-31 12:05 AM": JANUARY_31 + timedelta(minutes=5),
        "2024-01-31 12:05 pm": JANUARY_31 + timedelta(hours=12, minutes=5),
        "2024-01-31T00:00:00Z": JANUARY_31,
        "2024-01-31T05:30:00+05:30": JANUARY_31,
        "2024-01-30 21:00:00-0300": JANUARY_31,
    }
    assert parse_in_both_orders(list(expected)) == [(date, date) for date in expected.values()]

    # A value in memory is parsed by the same grammar, except that its year must have four digits.
    del expected["31-JAN-24"]
    for text, date in expected.items():
        parsed = parse_date(text)
        assert parsed == (date.replace(tzinfo=UTC) if parsed.tzinfo else date)


def test_numeric_dates_are_parsed_in_both_orders():
    assert parse_in_both_orders(["01/02/2026", "31.01.2024", "1/31/24", "22/12/70"]) == [
        (datetime(2026, 2, 1), datetime(2026, 1, 2)),
        (JANUARY_31, None),
        (None, JANUARY_31),
        (datetime(1970, 12, 22), None),
    ]


def test_invalid_dates_are_null():
    texts = [
        "2023-02-29",
        "31/04/2024",
        "13/13/2024",
        "1.2.10",
        "10-20",
        "2017.1/4",
        "1-2/2024",
        "0000-01-01",
        "9999-12-31T23:00-05:00",
        "10:30",
        "2024-01-31 25:00:00",
        None,
    ]
    assert parse_in_both_orders(texts) == [(None, None)] * len(texts)


@pytest.mark.parametrize(
    ("order", "date_format"), [("dmy", "%d/%m/%Y"), ("mdy", "%m-%d-%Y"), ("dmy", "%Y-%m-%d")]
)
def test_corrupted_dates_agree_with_strptime(order, date_format):
    rng = random.Random(0)
    texts = []
    expected = []
    for _ in range(3000):
        timestamp_format = date_format + rng.choice(["", " %H:%M", " %H:%M:%S", "T%H:%M:%S.%f"])
        timestamp = datetime(1900, 1, 1) + timedelta(seconds=rng.uniform(0, 6e9))
        characters = list(timestamp.strftime(timestamp_format))
        digit_index = rng.choice([index for index, character in enumerate(characters) if character.isdigit()])
        characters[digit_index] = rng.choice("0123456789")
        text = "".join(characters)
        texts.append(text)
        try:
            parsed = datetime.strptime(text, timestamp_format)
            expected.append(parsed if 1000 <= parsed.year < 3000 or date_format == "%Y-%m-%d" else None)
        except ValueError:
            expected.append(None)
    assert 100 < expected.count(None) < 1500
    assert parse_dates(pl.Series(texts))[order].to_list() == expected


def test_random_text_gives_null_or_a_date_in_range():
    rng = random.Random(1)
    # U+017F matches "s" in a case-insensitive pattern, but does not become "s" in lower case.
    tokens = ["2024", "1", "02", "13", "31", "00", *"//--. :", "jan", "\u017fep", "T", "é"]
    texts = ["".join(rng.choices(tokens, k=rng.randint(1, 8))) for _ in range(20_000)]
    dates = [date for pair in parse_in_both_orders(texts) for date in pair if date is not None]
    assert dates
    assert all(1000 <= date.year < 3000 for date in dates)


def test_iso_texts_agree_with_fromisoformat():
    texts = ["2024-01-31", "9999-12-31", "0001-01-01 14:30", "2024-01-31T14:30:05.25", "2024-01-31T05:30:00Z"]
    texts += ["2024-01-31T05:30:00+05:30", "2024-01-31 23:30-0300"]
    expected = [datetime.fromisoformat(text).isoformat() for text in texts]
    assert [date.isoformat() for date in map(parse_date, texts)] == expected


@pytest.mark.parametrize("text", ["20240131", "01/02/2024", "31/01/2024", "31-Jan-24", "2024-13", "2024", ""])
def test_parse_date_rejects_formats_that_depend_on_the_column(text):
    assert parse_date(text) is None


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["NA", "2024-01-31", "Jan 31, 2024"], [None, JANUARY_31, JANUARY_31]),
        (["2001-02", "2001-03"], [datetime(2001, 2, 1), datetime(2001, 3, 1)]),
        (["2001-02", "2002-03"], None),
        (["2024-01-31", "soon"], None),
        (["NA"], None),
    ],
)
def test_infer_dates_requires_a_whole_column_of_dates(texts, expected):
    assert infer_dates(texts) == expected


@pytest.mark.parametrize(
    "template",
    ["{year}Q{n}", "{year}-q{n}", "{year} Q{n}", "Q{n} {year}", "Q{n}-{year}", "{year}T{n}", "{n}T{year}"],
)
def test_quarters_are_their_first_days(template):
    labels = [template.format(year=1990, n=quarter) for quarter in (1, 2, 3, 4)]
    expected = [datetime(1990, month, 1) for month in (1, 4, 7, 10)]
    assert parse_in_both_orders(labels) == [(date, date) for date in expected]
    assert infer_dates(labels) == expected
    assert format_period_like(datetime(2001, 12, 20), labels[2]) == template.format(year=2002, n=1)


def test_statistical_months_are_dates_and_similar_codes_are_not():
    assert parse_date("1990M02") == parse_in_both_orders(["1990M02"])[0][0] == datetime(1990, 2, 1)
    assert format_period_like(datetime(2001, 11, 2), "1990M02") == "2001M11"
    codes = ["1990M13", "1990Q5", "Q1", "1200T1", "T12020"]
    assert parse_in_both_orders(codes) == [(None, None)] * len(codes)
    assert list(map(parse_date, codes)) == [None] * len(codes)
