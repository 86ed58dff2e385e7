"""These tests compare OpenAI's encodings with tiktoken's."""

import hashlib
import inspect
import random

import numpy as np
import pyarrow as pa
import pytest
import tiktoken
import unicodedata2
from hypothesis import given, settings
from tiktoken_ext import openai_public

import tokmill
from tests import texts
from tests.oracles import tiktoken_encoding
from tokmill.bpe import registry, unicode
from tokmill.bpe.matching import dialect

NAMES = tokmill.list_encoding_names()
ONE_OF_EACH_PATTERN = ["r50k_base", "cl100k_base", "o200k_base"]


def assert_same_ids(name, documents):
    ours = tokmill.get_encoding(name)
    theirs = tiktoken_encoding(name)
    expected = [theirs.encode_ordinary(document) for document in documents]
    assert ours.count_arrow(pa.array(documents)).to_pylist() == list(map(len, expected))
    encoded = ours.encode_arrow(pa.array(documents)).to_pylist()
    for document, got, wanted in zip(documents, encoded, expected, strict=True):
        assert got == wanted, document[:200]


@pytest.mark.parametrize("table", registry.TABLE_HASHES)
def test_tables_have_the_hashes_that_tiktoken_pins(table):
    digest = hashlib.sha256(registry.read_table(table)).hexdigest()
    assert digest == registry.TABLE_HASHES[table]
    assert f'expected_hash="{digest}"' in inspect.getsource(getattr(openai_public, table))


def test_categories_are_those_of_unicode_16():
    assert unicodedata2.unidata_version == "16.0.0"
    names, lengths = unicode.category_runs()
    expected = [unicodedata2.category(chr(code)) for code in range(unicode.CODE_POINTS)]
    assert np.repeat(names, lengths).tolist() == expected


@pytest.mark.parametrize(
    "atom",
    [
        r"\w",
        r"\d",
        r"\s",
        r"\pL",
        r"\P{N}",
        r"\p{Lowercase_Letter}",
        r"\p{LC}",
        r"\p{Han}",
        r"\p{scx=Latin}",
        r"\p{Lowercase}",
        r"\p{Extended_Pictographic}",
    ],
)
def test_classes_are_tiktokens_whichever_unicode_regex_follows(atom):
    """Unicode 17 changed five of these for characters that it already had."""
    # With a token for each byte, tiktoken's ids are the bytes of the text that the atom matches.
    ranks = {bytes([byte]): byte for byte in range(256)}
    oracle = tiktoken.Encoding("t", pat_str=atom, mergeable_ranks=ranks, special_tokens={})
    text = "".join(chr(code) for code in range(0x35000) if not 0xD800 <= code < 0xE000)
    matched = "".join(dialect.compile_pattern(atom).findall(text))
    assert matched == bytes(oracle.encode_ordinary(text)).decode()


@pytest.mark.parametrize("name", NAMES)
def test_definitions_are_equal(name):
    ours = tokmill.get_encoding(name)
    theirs = tiktoken_encoding(name)
    for attribute in (
        "_pat_str",
        "_special_tokens",
        "_mergeable_ranks",
        "special_tokens_set",
        "n_vocab",
        "max_token_value",
        "eot_token",
    ):
        assert getattr(ours, attribute) == getattr(theirs, attribute), attribute
    assert ours.token_byte_values() == theirs.token_byte_values()


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=200)
@given(text=texts.any_text)
def test_any_text(name, text):
    expected = tiktoken_encoding(name).encode_ordinary(text)
    assert tokmill.get_encoding(name).encode_ordinary(text) == expected
    assert tokmill.get_encoding(name).count(text) == len(expected)


@pytest.mark.parametrize("name", [*ONE_OF_EACH_PATTERN, "p50k_base"])
def test_columns_of_tricky_and_real_text(name):
    assert_same_ids(name, texts.random_texts(7, 20000, longest=80) + texts.real_documents())


@pytest.mark.parametrize("name", ONE_OF_EACH_PATTERN)
def test_text_made_of_the_vocabulary(name):
    """Tokens side by side, with parts of characters among them, try every junction and merge."""
    rng = random.Random(8)
    tokens = tiktoken_encoding(name).token_byte_values()
    beyond_ascii = [token for token in tokens if min(token) >= 0x80]
    joined = []
    for pool in (tokens, beyond_ascii):
        joined += [b"".join(rng.choices(pool, k=30)) for _ in range(2000)]
    assert_same_ids(name, [data.decode(errors="ignore") for data in tokens + joined])


@pytest.mark.parametrize("name", ONE_OF_EACH_PATTERN)
def test_every_code_point(name):
    ours = tokmill.get_encoding(name)
    theirs = tiktoken_encoding(name)
    cases = texts.every_code_point()
    for first in range(0, len(cases), 20000):
        text = "".join(cases[first : first + 20000])
        ids = ours.encode_arrow(pa.array([text])).values.to_numpy()
        assert np.array_equal(ids, theirs.encode_to_numpy(text)), f"near code point {first:#x}"


@pytest.mark.parametrize("name", ONE_OF_EACH_PATTERN)
def test_long_unbroken_runs(name):
    rng = random.Random(9)
    alphabets = [
        "ACGT",
        "a",
        "ab",
        " ",
        "-=",
        "0123456789",
        "\n ",
        "中文的一是不了人",
        "กาเรน",
        "aB+/9",
    ]
    # These lie around the sizes at which the kernels change their way of merging.
    sizes = [*range(58, 70), 127, 129, 511, 513, 1025, 9000, 30011]
    runs = ["".join(rng.choices(alphabet, k=size)) for alphabet in alphabets for size in sizes]
    assert_same_ids(name, runs)


@pytest.mark.parametrize(
    ("name", "text", "count"),
    [
        ("o200k_base", "-" * 200_000, 3125),
        ("r50k_base", " " * 10**6 + "x", 1_000_000),
        ("cl100k_base", " " * 10**6 + "x", 7814),
        ("o200k_base", " " * 10**6 + "x", 7814),
        ("r50k_base", "log: <|endoftext|> seen", 10),
    ],
    ids=lambda value: str(value)[:12],
)
def test_known_counts(name, text, count):
    assert tokmill.get_encoding(name).count(text) == count


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("r50k_base", "cut \ud83d", [8968, 20543]),
        ("r50k_base", "\u088f's", [156, 95, 237, 6, 82]),
        ("o200k_base", " I'\u017f", [3413, 70067]),
        ("cl100k_base", "1234567", [4513, 10961, 22]),
        ("o200k_base", "Parquet tokenizer", [1586, 18133, 99665]),
    ],
    ids=ascii,
)
def test_known_ids(name, text, ids):
    assert tokmill.get_encoding(name).encode(text) == ids


def test_a_megabyte_of_dna():
    text = "".join(random.Random(10).choices("ACGT", k=10**6))
    assert_same_ids("o200k_base", [text])


def test_five_million_distinct_words_leave_the_cache_its_size():
    encoding = tokmill.get_encoding("o200k_base")
    count = 5_000_000
    # Each word is a blank, and then its own number in five letters.
    words = np.full((count, 6), ord(" "), np.uint8)
    for digit in range(5):
        words[:, digit + 1] = np.arange(count) // 26**digit % 26 + ord("a")
    rows = pa.array([words[first : first + 1000].tobytes() for first in range(0, count, 1000)])
    counts = encoding.count_arrow(rows, threads=1).to_pylist()
    sample = [row.decode() for row in rows.to_pylist()[::100]]
    assert counts[::100] == [len(tiktoken_encoding("o200k_base").encode(row)) for row in sample]
    work, _ = encoding.engine._idle[-1]
    assert work.front.table.nbytes + work.cache.log.nbytes + work.cache.index.nbytes < 26e6
