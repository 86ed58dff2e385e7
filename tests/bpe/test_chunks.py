"""These tests cut text into pieces that fit a limit of tokens."""

import itertools
import random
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
    first, second = pieces(words, 8, 2)
    assert (first[-10:], second[:16]) == (" six seven", " six seven eight")


def test_no_piece_ends_inside_what_is_kept_whole():
    found = pieces("ab<|mark|>" * 9, 9, keep_whole=re.compile(r"<\|mark\|>"))
    assert sum(piece.count("<|mark|>") for piece in found) == 9


@pytest.mark.parametrize("mark", ["<|mark|>", "<|a mark|>"])
@pytest.mark.parametrize("overlap", range(1, 12))
def test_no_piece_starts_inside_what_is_kept_whole(mark, overlap):
    found = pieces(f"ab{mark}" * 9, 16, overlap, keep_whole=re.compile(re.escape(mark)))
    assert not any("|" in piece.replace(mark, "") for piece in found)


@pytest.mark.parametrize("seed", range(20))
def test_an_overlap_has_as_many_whole_words_as_fit(seed):
    rng = random.Random(seed)
    words = ["a", "river", "Stone,", "1234", "unbelievably", "déjà", "(x=1)"]
    text = "".join(rng.choice(words) + rng.choice("     \n") for _ in range(300))
    overlap = rng.randint(6, 25)
    found = cut(text, count, rng.randint(40, 60), overlap)
    assert len(found) > 5
    for (previous_start, end), (start, _) in itertools.pairwise(found):
        word_starts = [at for at in range(previous_start + 1, end) if text[at - 1].isspace()]
        fitting = [at for at in word_starts if count(text[at:end]) <= overlap]
        assert count(text[start:end]) <= overlap
        assert text[start] == " " or not text[start - 1].isalnum()
        assert start <= min(fitting)


@pytest.mark.parametrize(
    "unit", ["春眠不觉晓，处处闻啼鸟。", "吾輩は猫である。名前はまだ無い。", "aGVsbG8x"]
)
def test_text_without_blanks_overlaps_as_much(unit):
    text = "a title\n" + unit * 100
    found = cut(text, count, 60, 20)
    shared = [count(text[start:end]) for (_, end), (start, _) in itertools.pairwise(found)]
    assert 17 <= min(shared) <= max(shared) <= 20


def test_an_overlap_starts_inside_a_long_url_at_one_of_its_words():
    _, second = pieces(
        "see https://example.org/" + "river/stone/" * 5 + " now\n\n" + "a " * 9, 30, 8
    )
    assert second.startswith(("river/stone/", "stone/river/"))


def test_an_overlap_shrinks_to_make_room_for_a_long_character():
    assert pieces("a b c d e f🧭", 6, 5)[-2:] == [" b c d e f", " d e f🧭"]


@pytest.mark.parametrize("unit", ["word ", "x", " ", "世", "a\n\n", "=" * 3000 + "🧭" * 90])
@pytest.mark.parametrize("overlap", [0, 20])
def test_the_work_is_linear(unit, overlap):
    text = unit * (60_000 // len(unit))
    sizes_counted = []

    def count_and_record(part):
        sizes_counted.append(len(part))
        return count(part)

    found = cut(text, count_and_record, 100, overlap)
    assert sum(sizes_counted) < (24 if overlap else 16) * len(text)
    assert len(found) <= 1.5 * count(text) / (100 - overlap) + 1


@pytest.mark.parametrize(
    ("limit", "overlap", "words"),
    [(0, 0, "1 or"), (3, 3, "less"), (3, -1, "0 or"), (1, 0, "alone")],
)
def test_limits_that_cannot_be_met_are_refused(limit, overlap, words):
    with pytest.raises(ValueError, match=words):
        get_encoding("o200k_base").chunks("a🧭", limit, overlap=overlap)
