"""Normalize text, and decide which spellings denote the same category."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

import polars as pl

from vizinho.parsing.literals import BOOLEAN_SPELLINGS

_INVISIBLE_CHARACTERS = r"[\x00\u200b\ufeff]"
_IRREGULAR_WHITESPACE = r"\s{2,}|[^\S ]"
#: The distance in Unicode from an ASCII character to its full-width form.
_FULL_WIDTH_OFFSET = 0xFEE0
_ASCII_BY_FULL_WIDTH = {
    chr(ord(character) + _FULL_WIDTH_OFFSET): character for character in "0123456789.,+-%/:"
}
_INTEGER_WRITTEN_AS_FLOAT = re.compile(r"^(-?\d+)[.,]0$")
#: One or two letters, or runs of repeated letters.
_CASE_SENSITIVE_CODE = re.compile(r"..?|(?:(.)\1+)+")
#: Bounds the backtracking of the pattern above.
_MAX_CODE_LENGTH = 12


def normalize_text(text: pl.Expr) -> pl.Expr:
    """Apply Unicode NFC, remove invisible characters, and collapse and strip whitespace."""
    # Unicode normalization is slow, and cannot change ASCII text.
    non_ascii = pl.when(text.str.len_bytes() != text.str.len_chars()).then(text)
    return (
        non_ascii.str.normalize("NFC")
        .fill_null(text)
        .str.replace_all(_INVISIBLE_CHARACTERS, "")
        .str.replace_all(_IRREGULAR_WHITESPACE, " ")
        .str.strip_chars()
    )


def normalize_value_text(text: pl.Expr) -> pl.Expr:
    """Apply `normalize_text`, and replace full-width digits and punctuation, for parsing numbers and dates."""
    return normalize_text(text.str.replace_many(_ASCII_BY_FULL_WIDTH))


def normalize_strings(strings: Iterable[str | None]) -> list[str]:
    """Apply `normalize_text` to Python strings. None becomes the empty string."""
    series = pl.Series(list(strings), dtype=pl.String)
    return pl.select(normalize_text(pl.lit(series)).fill_null("")).to_series().to_list()


def fold_category(text: str) -> str:
    """Return a comparison key without letter case, typographic variants or a trailing period."""
    return _fold_typography(text).casefold().removesuffix(".")


def group_by_key(strings: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    """Group `strings` by the value of `key`, in their original order."""
    groups = defaultdict(list)
    for string in strings:
        groups[key(string)].append(string)
    return dict(groups)


def merge_categories(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each normalized spelling in `counts` to the most frequent spelling of the same category."""
    categories: dict[str, str] = {}
    for folded, spellings in group_by_key(counts, fold_category).items():
        groups = [spellings]
        if len(spellings) > 1 and _is_case_sensitive(folded):
            groups = list(group_by_key(spellings, _fold_typography).values())
        for group in groups:
            most_frequent = min(group, key=lambda spelling: (-counts[spelling], spelling))
            categories.update(dict.fromkeys(group, most_frequent))
    return categories


def match_categories(spellings: Collection[str], categories: Collection[str]) -> dict[str, str]:
    """Map normalized `spellings` to the training `categories`, and omit those without a unique match."""
    normalized_categories = normalize_strings(categories)
    exact_matches = dict(zip(normalized_categories, categories, strict=True))
    exact_matches.update((category, category) for category in categories)
    category_groups = group_by_key(set(normalized_categories), fold_category)
    training_distinguishes_case = any(
        len(group) > 1 and _is_case_sensitive(folded) for folded, group in category_groups.items()
    )

    matches = {}
    for folded, variants in group_by_key(spellings, fold_category).items():
        candidates = category_groups.get(folded, [])
        distinguishes_case = training_distinguishes_case or len(variants) > 1
        for spelling in variants:
            if spelling in exact_matches:
                matches[spelling] = exact_matches[spelling]
            elif len(candidates) == 1 and not (distinguishes_case and _is_case_sensitive(folded)):
                matches[spelling] = exact_matches[candidates[0]]
    return matches


def _fold_typography(text: str) -> str:
    """Replace typographic variants ("m³" becomes "m3"), and drop the ".0" of an integer."""
    return _INTEGER_WRITTEN_AS_FLOAT.sub(r"\1", unicodedata.normalize("NFKC", text))


def _is_case_sensitive(folded: str) -> bool:
    """Return whether case may be significant, as in the genotypes Aa and AaBb or the ratings AAA and Aaa.

    `folded` is the output of `fold_category`.
    """
    if len(folded) > 1 and folded in BOOLEAN_SPELLINGS:
        return False
    letters = "".join(filter(str.isalpha, folded))
    return _CASE_SENSITIVE_CODE.fullmatch(letters[:_MAX_CODE_LENGTH]) is not None
