"""The machine that runs unknown patterns, against `regex`."""

import random

import numpy as np
import pytest

import tokmill
from tests import oracles, texts
from tokmill.base.columns import TextRows
from tokmill.bpe.byte_level.patterns import PATTERNS, Split
from tokmill.bpe.matching import assembly, engine, syntax

KIMI = (
    r"[\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lo}\p{M}&&[^\p{Han}]]+"
    r"(?i:'s|'t|'re)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
OTHERS = [KIMI, r"\d{1,3}(?=(?:\d{3})*\b)", r"(?=(\d{3})+(?!\d))", r"(?i)[]s[:digit:]]+|\x{4E2D}."]


def program_for(split):
    arrays = assembly._Assembler(syntax.parse(split.regex)).arrays()
    return assembly.machine.PatternProgram(**arrays, keeps_matches=True, keeps_rest=False)


def assert_splits_alike(pattern, documents):
    split = Split(pattern, keeps_rest=False)
    rows = TextRows.joining([text.encode() for text in documents])
    ours, theirs = (
        engine.split_on_machine(program_for(split), rows),
        engine.split_by_library(split, rows),
    )
    assert all(map(np.array_equal, ours, theirs)), pattern


@pytest.mark.parametrize(
    "pattern", [*(PATTERNS[name].regex for name in ("cl100k", "o200k", "deepseek3")), *OTHERS]
)
def test_real_patterns(pattern):
    assert_splits_alike(pattern, texts.random_texts(1, 1500))


def random_pattern(rng, depth):
    def part():
        if rng.random() < 0.12:
            return rng.choice(["^", "$", "(?<=a)", "(?<!é)", "(?<=[ab]é)"])
        if depth and rng.random() < 0.4:
            opening = rng.choice(["(", "(?:", "(?>", "(?=", "(?!", "(?i:"])
            atom = f"{opening}{random_pattern(rng, depth - 1)})"
            if opening in ("(?=", "(?!"):
                return atom
        else:
            atom = rng.choice(["a", "b", "é", "[ab]", "[^a]", "."])
        times = rng.choice(["", "", "?", "*", "+", "{2}", "{1,3}", "{2,}"])
        return atom + times + rng.choice(["", "", "?", "+"]) * bool(times)

    branches = ("".join(part() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 3)))
    return "|".join(branches)


def test_random_patterns(monkeypatch):
    monkeypatch.setattr("tokmill.bpe.unicode.CODE_POINTS", 256)
    latin1 = "".join(map(chr, range(256)))
    monkeypatch.setattr("tokmill.bpe.matching.dialect._every_code_point", lambda: latin1)
    rng, ran = random.Random(2), 0
    documents = ["".join(rng.choices("aabbéA\n", k=rng.randint(0, 9))) for _ in range(40)]
    for _ in range(500):
        try:
            assert_splits_alike(random_pattern(rng, 2), documents)
            ran += 1
        except syntax.BeyondMachineError:
            pass
    assert ran > 300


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
    import tiktoken

    with pytest.raises(syntax.BeyondMachineError):
        engine.split_on_machine(program_for(Split(pattern)), TextRows.joining([text.encode()]))
    ranks = oracles.tiktoken_encoding("r50k_base")._mergeable_ranks
    parts = {"pat_str": pattern, "mergeable_ranks": ranks, "special_tokens": {}}
    assert tokmill.Encoding("", **parts).encode(text) == tiktoken.Encoding("", **parts).encode(text)
