"""These tests cut text into pieces that fit a limit of tokens."""

import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.oracles import tiktoken_encoding
from tokmill import get_encoding
from tokmill.bpe.chunks import cut

WORDS = st.sampled_from(["a", " river", "\n", "\n\n", " ", "🧭", "世界", "1234", "=" * 70, "é"])


def count(text):
    return len(tiktoken_encoding("o200k_base").encode_ordinary(text))


def pieces(text, *limits, **options):
    return [text[start:end] for start, end in cut(text, count, *limits, **options)]


@given(st.lists(WORDS, max_size=60).map("".join), st.integers(4, 20), st.integers(0, 3))
def test_pieces_fit_and_cover_the_text(text, limit, overlap):
    found = get_encoding("o200k_base").chunks(text, limit, overlap=overlap)
    assert all(start < end and count(text[start:end]) <= limit for start, end in found)
    if text:
        first_start, _ = found[0]
        _, last_end = found[-1]
        assert (first_start, last_end) == (0, len(text))
    else:
        assert not found
    for (previous_start, previous_end), (start, end) in itertools.pairwise(found):
        assert previous_start < start <= previous_end < end
        assert count(text[start:previous_end]) <= overlap
    if 0 < count(text) <= limit:
        assert len(found) == 1


def test_a_piece_ends_at_a_paragraph_or_else_a_line_or_else_a_word():
    words = "one two three four five six seven eight nine ten eleven twelve"
    assert pieces(f"{words}\n\na\nb c d e f", 16)[0] == f"{words}\n\n"
    assert pieces(f"{words}\nb c d e f", 16)[0] == f"{words}\n"
    assert pieces(f"a\n\n{words} antidisestablishment", 16)[1] == " antidisestablishment"
    assert pieces(words, 8, 2)[1].startswith(" seven eight nine")


def test_no_piece_ends_inside_what_is_kept_whole():
    found = pieces("ab<|mark|>" * 9, 9, keep_whole=re.compile(r"<\|mark\|>"))
    assert sum(piece.count("<|mark|>") for piece in found) == 9


@pytest.mark.parametrize("unit", ["word ", "x", " ", "世", "a\n\n", "=" * 3000 + "🧭" * 90])
def test_the_work_is_linear(unit):
    text = unit * (60_000 // len(unit))
    sizes_counted = []

    def count_and_record(part):
        sizes_counted.append(len(part))
        return count(part)

    found = cut(text, count_and_record, 100)
    assert sum(sizes_counted) < 16 * len(text)
    assert len(found) <= 1.5 * count(text) / 100 + 1


@pytest.mark.parametrize(("limits", "words"), [((0,), "1 or"), ((3, 3), "less"), ((1,), "alone")])
def test_limits_that_cannot_be_met_are_refused(limits, words):
    with pytest.raises(ValueError, match=words):
        pieces("a🧭", *limits)
