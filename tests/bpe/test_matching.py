"""These tests compare the machine that runs unknown patterns with `regex`."""

import random

import numpy as np
import pytest
import tiktoken

import tokmill
from tests import oracles, texts
from tokmill.base.columns import TextRows
from tokmill.bpe.byte_level.patterns import PATTERNS, Split
from tokmill.bpe.matching import assembly, engine, machine, syntax

KIMI = (
    r"[\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lo}\p{M}&&[^\p{Han}]]+"
    r"(?i:'s|'t|'re)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
OTHERS = [KIMI, r"\d{1,3}(?=(?:\d{3})*\b)", r"(?=(\d{3})+(?!\d))", r"(?i)[]s[:digit:]]+|\x{4E2D}."]


def program_for(split):
    """Assemble without the disk cache, and raise if the pattern is beyond the machine."""
    arrays = assembly._Assembler(syntax.parse(split.regex)).arrays()
    return machine.PatternProgram(**arrays, keeps_matches=True, keeps_rest=False)


def assert_splits_alike(pattern, documents):
    split = Split(pattern, keeps_rest=False)
    rows = TextRows.joining([text.encode() for text in documents])
    ours = engine.split_on_machine(program_for(split), rows)
    theirs = engine.split_by_library(split, rows)
    assert all(map(np.array_equal, ours, theirs)), pattern


@pytest.mark.parametrize(
    "pattern", [*(PATTERNS[name].regex for name in ("cl100k", "o200k", "deepseek3")), *OTHERS]
)
def test_real_patterns(pattern):
    assert_splits_alike(pattern, texts.random_texts(1, 1500))


def random_pattern(rng, depth):
    branches = []
    for _ in range(rng.randint(1, 3)):
        parts = [random_part(rng, depth) for _ in range(rng.randint(1, 3))]
        branches.append("".join(parts))
    return "|".join(branches)


def random_part(rng, depth):
    if rng.random() < 0.12:
        return rng.choice(["^", "$", "(?<=a)", "(?<!é)", "(?<=[ab]é)"])
    if depth > 0 and rng.random() < 0.4:
        opening = rng.choice(["(", "(?:", "(?>", "(?=", "(?!", "(?i:"])
        body = f"{opening}{random_pattern(rng, depth - 1)})"
        if opening in ("(?=", "(?!"):
            return body
    else:
        body = rng.choice(["a", "b", "é", "[ab]", "[^a]", "."])
    quantifier = rng.choice(["", "", "?", "*", "+", "{2}", "{1,3}", "{2,}"])
    lazy_or_possessive = rng.choice(["", "", "?", "+"])
    if not quantifier:
        return body
    return body + quantifier + lazy_or_possessive


def test_random_patterns(monkeypatch):
    # A pattern is assembled far sooner if Unicode has only 256 characters.
    monkeypatch.setattr("tokmill.bpe.unicode.CODE_POINTS", 256)
    latin1 = "".join(map(chr, range(256)))
    monkeypatch.setattr("tokmill.bpe.matching.dialect._every_code_point", lambda: latin1)
    rng = random.Random(2)
    documents = ["".join(rng.choices("aabbéA\n", k=rng.randint(0, 9))) for _ in range(40)]
    on_machine = 0
    for _ in range(500):
        try:
            assert_splits_alike(random_pattern(rng, 2), documents)
            on_machine += 1
        except syntax.BeyondMachineError:
            pass
    assert on_machine > 300


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"(\w)\1|\S|\s", "aabb hello"),
        (r"(?x) \w+ | \s", "two words"),
        (r"(?:ab|ba)+|.", "ab" * 40000),
        (r"\s+x|\S|\s", " " * 3000),
    ],
    ids=["back-reference", "flag", "deep stack", "much backtracking"],
)
def test_what_is_beyond_the_machine_still_has_tiktokens_ids(pattern, text):
    with pytest.raises(syntax.BeyondMachineError):
        engine.split_on_machine(program_for(Split(pattern)), TextRows.joining([text.encode()]))
    ranks = oracles.tiktoken_encoding("r50k_base")._mergeable_ranks
    parts = {"pat_str": pattern, "mergeable_ranks": ranks, "special_tokens": {}}
    assert tokmill.Encoding("", **parts).encode(text) == tiktoken.Encoding("", **parts).encode(text)
