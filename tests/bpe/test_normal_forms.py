"""The oracle is unicodedata2 16, which tokmill itself does not import."""

import random

import pytest
import unicodedata2

from tests.naive import normal_forms as naive
from tokmill.bpe.preparing.normal_forms import tables_of
from tokmill.bpe.preparing.normalizing import normalize

pytestmark = pytest.mark.parametrize("form", ["NFC", "NFKC"])

EVERYTHING = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
MARKS = list(filter(unicodedata2.combining, EVERYTHING))


def test_every_character_whole_and_decomposed(form):
    tables = tables_of(form)
    for separator in ("", " "):
        whole = separator.join(EVERYTHING)
        for text in (whole, unicodedata2.normalize("NFD", whole)):
            assert normalize(text, tables) == unicodedata2.normalize(form, text)


def test_random_neighbours(form):
    tables = tables_of(form)
    rng = random.Random(5)
    mapped = list(filter(unicodedata2.decomposition, EVERYTHING))
    for _ in range(4000):
        related = unicodedata2.normalize("NFKD", "".join(rng.choices(mapped, k=2)))
        alphabet = [*related * 2, *rng.choices(mapped, k=2), *rng.choices(MARKS, k=2)]
        alphabet += rng.sample("a가각\u1100\u1161\u11a8\u0301\u0323\u09c7\u09be", 3)
        text = "".join(rng.choices(alphabet, k=rng.randint(1, 9)))
        expected = unicodedata2.normalize(form, text)
        assert normalize(text, tables) == naive.normalize(text, form) == expected, ascii(text)


def test_long_runs_and_text_that_grows(form):
    tables = tables_of(form)
    marks = "".join(random.Random(3).choices([*MARKS, "\u0f73"], k=3000))
    for text in ("a" + marks, marks, "\ufdfa", "\ufdfa" * 50 + "plain" * 9, "\u0344"):
        assert normalize(text, tables) == unicodedata2.normalize(form, text)
    out_of_order = "x" + "\u0315\u0323" * 10**6
    in_order = "x" + "\u0323" * 10**6 + "\u0315" * 10**6
    assert normalize(out_of_order, tables) == in_order


def test_marks_of_later_versions_are_left_alone(form):
    """Unicode 17 gave U+1ACF the class 230, which would put it after the dot below."""
    assert normalize("a\u1acf\u0323", tables_of(form)) == "a\u1acf\u0323"
