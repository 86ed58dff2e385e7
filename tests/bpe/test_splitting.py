"""The kernels that cut text into pieces agree with their naive twins."""

import random

import numpy as np
import pytest

from tests import texts
from tests.bpe.test_kernels import regex_pieces
from tests.naive import splitting as naive
from tokmill.base.columns import TextRows
from tokmill.bpe.byte_level import patterns
from tokmill.bpe.kernels import joins, split
from tokmill.bpe.matching import assembly, engine, machine, syntax
from tokmill.bpe.sentencepiece.join_tables import joins_of

ALPHABET = "ab é中🧭"  # it has characters of every size in UTF-8
CHARACTERS = [
    naive.Character("a"),
    naive.Character("b🧭"),
    naive.Character("aé中"),
    naive.Character("a ", is_negated=True),
]
BOUNDS = [(0, 1), (0, None), (1, None), (2, None), (2, 2), (1, 3)]


def coin(rng):
    return rng.random() < 0.5


def random_text(rng, longest):
    few_characters = rng.sample(ALPHABET, 3)
    return "".join(rng.choices(few_characters, k=rng.randint(0, longest)))


def random_pattern(rng, depth):
    branches = []
    for _ in range(rng.randint(1, 3)):
        parts = [random_part(rng, depth) for _ in range(rng.randint(1, 3))]
        branches.append(naive.Concatenation(parts))
    return naive.Alternation(branches)


def random_part(rng, depth):
    if rng.random() < 0.1:
        characters = rng.choices(CHARACTERS, k=rng.randint(1, 2))
        return naive.LookBehind(naive.Concatenation(characters), is_negated=coin(rng))
    is_group = depth > 0 and rng.random() < 0.3
    part = random_pattern(rng, depth - 1) if is_group else rng.choice(CHARACTERS)
    if coin(rng):
        least, most = rng.choice(BOUNDS)
        part = naive.Repeat(part, least, most, is_lazy=rng.random() < 0.3)
    if rng.random() < 0.15:
        return naive.Atomic(part)
    if rng.random() < 0.15:
        return naive.LookAhead(part, is_negated=coin(rng))
    return part


def pieces_on_machine(program, documents):
    """Return each document's pieces, each with whether it is kept."""
    text, offsets = TextRows.joining([document.encode() for document in ["other", *documents]])
    found = engine.split_on_machine(program, TextRows(text, offsets[1:]))
    piece_texts = map(bytes.decode, TextRows(text, found.bounds).rows())
    pieces = list(zip(piece_texts, map(bool, found.is_kept), strict=True))
    row_bounds = zip(found.first_pieces[:-1], found.first_pieces[1:], strict=True)
    return [pieces[first:last] for first, last in row_bounds]


@pytest.mark.parametrize("seed", range(3))
def test_split_rows(seed):
    rng = random.Random(seed)
    patterns_run = 0
    for _ in range(80):
        pattern = random_pattern(rng, depth=2)
        try:
            arrays = assembly._Assembler(syntax.parse(str(pattern))).arrays()
        except syntax.BeyondMachineError:  # it repeats something that may be empty
            continue
        patterns_run += 1
        keeps_matches = coin(rng)
        program = machine.PatternProgram(
            **arrays, keeps_matches=keeps_matches, keeps_rest=not keeps_matches
        )
        documents = [random_text(rng, longest=9) for _ in range(30)]
        for document, found in zip(documents, pieces_on_machine(program, documents), strict=True):
            pieces = naive.split_by_pattern(pattern, document)
            expected = [(piece.text, piece.is_match == keeps_matches) for piece in pieces]
            assert found == expected, (str(pattern), document)
    assert patterns_run > 40


def settled_text(splitter, text):
    data = text.encode()
    return data[: split.settled_end(splitter, data)].decode()


@pytest.mark.parametrize("name", patterns.PATTERNS)
def test_settled_end_with_a_pattern(name):
    pattern = patterns.PATTERNS[name]
    splitter = patterns.splitter_for(pattern)
    rng = random.Random(0)
    for whole in texts.random_texts(7, 400):
        start = whole[: rng.randint(0, len(whole))]
        settled = naive.settled_pieces(regex_pieces(pattern, start))
        assert settled_text(splitter, start) == "".join(settled), start
        assert regex_pieces(pattern, whole)[: len(settled)] == settled, (start, whole)


@pytest.mark.parametrize("seed", range(10))
def test_settled_end_with_joins(seed):
    rng = random.Random(seed)
    tokens = ["".join(rng.choices(ALPHABET, k=rng.randint(1, 4))) for _ in range(10)]
    splitter = split.without_pattern(joins_of(tokens))
    for _ in range(100):
        text = random_text(rng, longest=30)
        settled = naive.settled_pieces(naive.split_by_joins(tokens, text))
        assert settled_text(splitter, text) == "".join(settled), (tokens, text)


@pytest.mark.parametrize("words", [1, 8, 1 << 15])
def test_add_joined(words):
    rng = random.Random(words)
    for count in (0, 1, 40, 300):
        pairs = [rng.getrandbits(2 * joins.CODE_BITS) for _ in range(count)]
        table = np.zeros(words, np.int64)
        joins.add_joined(table, np.array(pairs, np.int64))
        bits = np.unpackbits(table.view(np.uint8), bitorder="little")
        assert np.flatnonzero(bits).tolist() == naive.hashed_slots(pairs, len(bits))
