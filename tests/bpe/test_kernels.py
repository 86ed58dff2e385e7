"""These tests compare each kernel with its naive twin."""

import functools
import itertools
import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokmill
from tests import texts
from tests.kernels import from_python
from tests.naive import bpe as naive
from tokmill.base.columns import TextRows
from tokmill.bpe.byte_level import patterns
from tokmill.bpe.kernel_engine import KernelEngine
from tokmill.bpe.kernels import cuts, merge, split, utf8
from tokmill.bpe.kernels.vocabulary import id_of
from tokmill.bpe.matching.dialect import compile_pattern
from tokmill.bpe.tables import vocabulary_from_ranks

SHORT_TEXTS = texts.random_texts(4, 12000, longest=14)
BYTES = {bytes([byte]): byte for byte in range(256)}


def regex_pieces(pattern, text):
    pieces = [text]
    for regex in (*pattern.isolated_first, pattern.regex):
        pieces = [part for piece in pieces for part in isolating_regex(regex).split(piece) if part]
    return pieces


@functools.cache
def isolating_regex(regex):
    """Compile a regex whose `split` keeps the matches too."""
    return compile_pattern(f"({regex})")


def kernel_pieces(pattern, text):
    data = text.encode()
    splitter = patterns.splitter_for(pattern)
    pieces = []
    start = 0
    while start < len(data):
        end = from_python(split.piece_end)(splitter, data, start, len(data))
        pieces.append(data[start:end].decode())
        start = end
    return pieces


def kernel_cuts(data, rules):
    mask, quick = from_python(cuts.find_cuts)(data + b"tail of another row", 0, len(data), rules)
    in_row = (1 << len(data)) - 1
    assert quick & in_row & ~mask == 0  # each quick cut is also a cut
    return [at for at in range(64) if mask >> at & 1]


@pytest.mark.parametrize("name", patterns.PATTERNS)
def test_scanner_splits_as_the_regex_does(name):
    pattern = patterns.PATTERNS[name]
    for text in texts.random_texts(1, 8000):
        assert kernel_pieces(pattern, text) == regex_pieces(pattern, text)


@pytest.mark.parametrize("name", patterns.PATTERNS)
def test_a_piece_splits_into_itself(name):
    pattern = patterns.PATTERNS[name]
    pieces = {
        piece for text in texts.random_texts(2, 5000) for piece in regex_pieces(pattern, text)
    }
    for piece in pieces:
        assert regex_pieces(pattern, piece) == [piece]


def test_cuts_are_those_that_the_rules_describe():
    for text in texts.random_texts(3, 3000):
        data = text.encode()[:64]
        for rule, offsets in naive.cuts(data).items():
            assert kernel_cuts(data, getattr(cuts, rule)) == offsets, (rule, data)


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        (name, rule)
        for name, pattern in patterns.PATTERNS.items()
        for rule in naive.CUT_RULES
        if pattern.cut_rules & getattr(cuts, rule)
    ],
)
def test_chunks_split_alone_as_they_do_in_context(name, rule):
    pattern = patterns.PATTERNS[name]
    texts_cut = 0
    for text in SHORT_TEXTS:
        data = text.encode()
        offsets = kernel_cuts(data, getattr(cuts, rule))
        if not offsets:
            continue
        texts_cut += 1
        pieces = []
        for start, end in itertools.pairwise([0, *offsets, len(data)]):
            pieces += regex_pieces(pattern, data[start:end].decode())
        assert pieces == regex_pieces(pattern, text)
    assert texts_cut > 80


def test_a_plain_word_is_one_piece_in_every_pattern():
    def is_plain_word(text):
        data = text.encode()
        return from_python(cuts.is_plain_word)(data + b"a", 0, len(data))

    candidates = set(SHORT_TEXTS) - {""}
    words = set(filter(is_plain_word, candidates))
    assert words == set(filter(re.compile(" ?[A-Z]*[a-z]*").fullmatch, candidates))
    for pattern in patterns.PATTERNS.values():
        assert all(regex_pieces(pattern, word) == [word] for word in words)


def test_utf8_check_agrees_with_python():
    edges = b"\x00a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    rng = random.Random(5)
    for _ in range(60000):
        # Most paddings put the bytes across the end of the kernel's first block.
        padding = b"a" * rng.choice([0, 7, 57, 58, 59, 60, 61, 62])
        data = padding + bytes(rng.choices(edges, k=rng.randint(1, 4)))
        is_valid = from_python(utf8.is_utf8)(data + b"\x80\x80", 0, len(data))
        assert is_valid == naive.is_utf8(data), data


@st.composite
def vocabularies(draw):
    """Draw ranks in any order, so that merges undercut one another and miss some tokens."""

    def slice_of(word, start, extra_bytes):
        return word[start % len(word) :][: 2 + extra_bytes]

    alphabet = draw(st.sampled_from(["ab", "abc", "a中文"]))
    words = st.text(alphabet, min_size=1, max_size=5).map(str.encode)
    slices = st.builds(slice_of, words, st.integers(0, 8), st.integers(0, 8))
    tokens = draw(st.lists(slices.filter(lambda token: len(token) > 1), unique=True, max_size=60))
    return alphabet, BYTES | {token: 300 + 2 * rank for rank, token in enumerate(tokens)}


@settings(max_examples=150)
@given(vocabularies(), st.randoms(use_true_random=True))
def test_merging_agrees_with_the_naive_loop_on_any_vocabulary(vocabulary, rng):
    alphabet, ranks = vocabulary
    tables = vocabulary_from_ranks(ranks)
    engine = KernelEngine(tables, patterns.ALREADY_SPLIT, cache_slots=64)
    pieces = [
        "".join(rng.choices(alphabet, k=size))
        for size in (1, 2, 3, 4, 5, 9, 15, 16, 17, 20, 33, 62, 63, 200)
    ]
    scratch = merge.new_scratch(1000)
    out = np.zeros(1000, np.uint32)
    for piece in pieces:
        expected = naive.merge(piece.encode(), ranks)
        for kernel in map(from_python, (merge.merge, merge.merge_by_tree)):
            count = kernel(tables, scratch, piece.encode(), out)
            symbols = out[:count].tolist()
            assert [from_python(id_of)(tables, symbol) for symbol in symbols] == expected
    # The second time, the pieces may come from the cache.
    rows = TextRows.joining([piece.encode() for piece in pieces * 2])
    _, ids = engine.encode_rows(rows, keep_ids=True)
    assert ids.tolist() == naive.encode(pieces, ranks) * 2


def test_a_run_whose_last_byte_decides_its_first_token():
    """Pairs have priority from the right, so no window joins until one spans the whole run."""
    # Walk among 101 characters, so that no pair of neighbours comes twice.
    walk = [0]
    for step in range(1, 100):
        walk += [(walk[-1] + step * n) % 101 for n in range(1, 102)]
    data = bytes(walk)
    pairs = [data[at : at + 2] for at in range(len(data) - 1)]
    assert len(set(pairs)) == len(pairs) > 9000
    ranks = BYTES | {pair: 256 + rank for rank, pair in enumerate(reversed(pairs))}
    engine = KernelEngine(vocabulary_from_ranks(ranks), patterns.ALREADY_SPLIT)
    for size in (len(data), len(data) - 1):
        unpaired = size % 2
        expected = list(data[:unpaired])
        expected += [ranks[data[at : at + 2]] for at in range(unpaired, size, 2)]
        assert engine.encode(data[:size].decode()) == expected


@pytest.mark.parametrize("slots", [32, 1024, 16384])
def test_ids_do_not_depend_on_the_size_of_the_cache(slots):
    usual = tokmill.get_encoding("o200k_base").engine
    tiny = KernelEngine(usual._vocabulary, usual._splitter, cache_slots=slots)
    runs = [mark * size + "\n" for mark in "-= " for size in range(1, 300)]
    documents = [*texts.real_documents(8), *texts.random_texts(6, 3000), *runs] * 2
    rows = TextRows.joining([document.encode() for document in documents])
    counts, ids = usual.encode_rows(rows, keep_ids=True)
    tiny_counts, _ = tiny.encode_rows(rows, keep_ids=False)
    _, tiny_ids = tiny.encode_rows(rows, keep_ids=True)
    assert np.array_equal(tiny_counts, counts)
    assert np.array_equal(tiny_ids, ids)
