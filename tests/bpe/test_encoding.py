"""These tests cover the interface of `Encoding`, and compare it with tiktoken's."""

import copy
import functools
import inspect
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import tiktoken
from hypothesis import given, settings
from hypothesis import strategies as st

import tokmill
from tests import texts
from tests.oracles import tiktoken_encoding


@pytest.fixture
def ours():
    return tokmill.get_encoding("cl100k_base")


@pytest.fixture
def theirs():
    return tiktoken_encoding("cl100k_base")


def custom_encodings(**changes):
    """Build the same variant of r50k_base with tokmill and with tiktoken."""
    base = tiktoken_encoding("r50k_base")
    parts = {
        "pat_str": base._pat_str,
        "mergeable_ranks": base._mergeable_ranks,
        "special_tokens": {},
        **changes,
    }
    return tokmill.Encoding("custom", **parts), tiktoken.Encoding("custom", **parts)


def outcome(call, *args, **kwargs):
    """Return a call's result, or as much of its error as the two libraries must share."""
    try:
        return call(*args, **kwargs)
    except ValueError as error:
        first_line, _, _ = str(error).partition("\n")
        return type(error), first_line
    except (KeyError, TypeError) as error:
        return type(error)


def parameters_of(function):
    return list(inspect.signature(function).parameters)


def test_every_public_name_and_parameter_of_tiktoken_exists(ours, theirs):
    for name in ("Encoding", "get_encoding", "encoding_for_model", "encoding_name_for_model"):
        assert parameters_of(getattr(tokmill, name)) == parameters_of(getattr(tiktoken, name))
    assert tokmill.list_encoding_names() == tiktoken.list_encoding_names()
    for name in dir(theirs):
        if name.startswith("_") or name == "encode_with_unstable":
            continue
        our_member = getattr(ours, name)
        their_member = getattr(theirs, name)
        if callable(their_member):
            assert set(parameters_of(their_member)) <= set(parameters_of(our_member))


SPECIALS = ["<|endoftext|>", "<|fim_prefix|>", "<|endofprompt|>"]
selections = st.one_of(st.just("all"), st.sets(st.sampled_from([*SPECIALS, "no such"])))


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from([*SPECIALS, "<|", "|>", " ", "a\n", "\ud83d", "no such"]), max_size=6),
    selections,
    selections,
)
def test_special_tokens_are_allowed_and_refused_alike(parts, allowed, disallowed):
    options = {"allowed_special": allowed, "disallowed_special": disallowed}
    ours = tokmill.get_encoding("cl100k_base")
    theirs = tiktoken_encoding("cl100k_base")
    text = "".join(parts)
    assert outcome(ours.encode, text, **options) == outcome(theirs.encode, text, **options)


def test_other_ways_to_encode(ours, theirs):
    documents = [*texts.real_documents(12), "", "a<|endoftext|>b", "\ud83e\udded"]
    assert ours.encode_ordinary_batch(documents) == theirs.encode_ordinary_batch(documents)
    options = {"allowed_special": "all", "num_threads": 3}
    assert ours.encode_batch(documents, **options) == theirs.encode_batch(documents, **options)
    assert outcome(ours.encode_batch, documents) == outcome(theirs.encode_batch, documents)
    assert ours.encode_batch([]) == []
    array = ours.encode_to_numpy("hello world")
    assert (array.dtype, array.tolist()) == (np.uint32, theirs.encode("hello world"))
    for token in ("hello", b" world", "<|endoftext|>", b"\xff", "not one token", b"\xff\xfe\xfd"):
        expected = outcome(theirs.encode_single_token, token)
        assert outcome(ours.encode_single_token, token) == expected
    for not_text in (None, b"bytes", 5):
        assert outcome(ours.encode, not_text) is TypeError
        assert outcome(ours.encode_ordinary, not_text) is TypeError


@given(text=texts.any_text, skipped=st.integers(0, 3))
def test_decoding(text, skipped):
    ours = tokmill.get_encoding("cl100k_base")
    theirs = tiktoken_encoding("cl100k_base")
    ids = theirs.encode(text + "<|endoftext|>", allowed_special="all")[skipped:]
    for method in ("decode", "decode_bytes", "decode_tokens_bytes", "decode_with_offsets"):
        assert outcome(getattr(ours, method), ids) == outcome(getattr(theirs, method), ids)
    for method in ("decode_batch", "decode_bytes_batch"):
        assert getattr(ours, method)([ids, []]) == getattr(theirs, method)([ids, []])
    assert ours.decode(np.array(ids, np.uint32), "ignore") == theirs.decode(ids, "ignore")


def test_unknown_ids_and_special_ids(ours):
    for method, argument in ((ours.decode, [1, 100256]), (ours.decode_single_token_bytes, 10**7)):
        with pytest.raises(KeyError, match="Invalid token"):
            method(argument)
    assert [ours.is_special_token(id_) for id_ in (5, 100257)] == [False, True]


def test_extending_an_encoding_as_tiktoken_documents_it(ours):
    extended = tokmill.Encoding(
        name="cl100k_im",
        pat_str=ours._pat_str,
        mergeable_ranks=ours._mergeable_ranks,
        special_tokens={**ours._special_tokens, "<|im_start|>": 100264},
    )
    assert extended.engine.name == "kernels"
    assert extended.encode("<|im_start|>hi", allowed_special="all") == [100264, 6151]
    assert extended.fingerprint != ours.fingerprint


@pytest.mark.parametrize(
    "pattern",
    [
        r"\w+|\s+|[^\w\s]",
        r"\p{L}+|\d{2}",  # skips the rest
        r"[\p{Lu}\p{Lt}]\p{Ll}*|\P{N}|\pN+$|(.)",
        r"(?i:'s)|[\p{Han}]+|[\p{L}&&[^\p{Han}]]+|\S|\s+(?!\S)|\s",
        r"\b.{1,3}|[[:alpha:]|]+|\x{20}+|[^\W\d]+|\D\z|\S",
    ],
)
def test_a_custom_pattern_goes_through_regex_with_unicode_16(pattern):
    ours, theirs = custom_encodings(pat_str=pattern)
    assert ours.engine.name == "regex"
    # Unicode 17 added U+088F and U+323B0 as letters, and took `ʕ` out of the lower-case ones.
    changed_in_17 = "a\u088fb \U000323b0中 Aʕa 12\n"
    documents = [*texts.random_texts(11, 1500), changed_in_17, "é||é"]
    expected = [theirs.encode(document) for document in documents]
    assert ours.encode_arrow(pa.array(documents)).to_pylist() == expected
    assert ours.encode_ordinary(changed_in_17, max_tokens=4) == theirs.encode(changed_in_17)[:4]
    assert ours.count(ours.truncate(changed_in_17, 4)) <= 4


def test_faults_in_a_custom_encoding():
    def make(ranks, pattern=r"\w+", **options):
        return tokmill.Encoding(
            "x", pat_str=pattern, mergeable_ranks=ranks, special_tokens={}, **options
        )

    huge_id = 4_000_000_000
    assert make({b"a": 0, b"ab": huge_id}).encode("ab aab") == [huge_id, 0, huge_id]
    with pytest.raises(ValueError, match="no token for"):
        make({b"a": 0}).encode("b")
    with pytest.raises(ValueError, match="2 have the rank 0"):
        make({b"a": 0, b"b": 0})
    with pytest.raises(ValueError, match="cannot compile"):
        make({b"a": 0}, pattern="(")
    with pytest.raises(AssertionError, match="0 to 1, but the number of tokens is 1"):
        make({b"a": 0}, explicit_n_vocab=2)


def test_pickling(ours):
    assert pickle.loads(pickle.dumps(ours)) is ours
    custom, _ = custom_encodings(special_tokens={"<s>": 60000})
    for twin in (pickle.loads(pickle.dumps(custom)), copy.deepcopy(custom)):
        assert (twin.name, twin.fingerprint) == (custom.name, custom.fingerprint)
        assert twin.encode("<s>hi", allowed_special="all") == [60000, 5303]


@pytest.mark.parametrize("name", ["r50k_base", "cl100k_base", "o200k_base"])
def test_what_is_settled_stays_whatever_follows(name):
    encoding = tokmill.get_encoding(name)
    for text in [*texts.random_texts(12, 600, longest=16), "中ABC\ud835\udc1a"]:
        ids = encoding.encode_ordinary(text)
        for size in range(len(text)):
            settled = encoding.engine.settled_ids(text[:size])
            assert settled == ids[: len(settled)]


@settings(max_examples=300)
@given(text=st.one_of(texts.any_text, st.just("a\ud83db \ud83e\udded c")), limit=st.integers(0, 30))
def test_truncation_gives_a_true_prefix_that_fits(text, limit):
    encoding = tokmill.get_encoding("o200k_base")
    ids = encoding.encode_ordinary(text)
    start = encoding.truncate(text, limit)
    assert encoding.encode_ordinary(text, max_tokens=limit) == ids[:limit]
    assert text.startswith(start)
    assert encoding.count(start) <= limit
    assert (start == text) == (len(ids) <= limit)


def test_truncation_keeps_whole_characters(ours):
    prefixes = [ours.truncate("go 🧭", limit) for limit in range(5)]
    assert prefixes == ["", "go", "go ", "go ", "go 🧭"]
    with pytest.raises(ValueError, match="0 or more"):
        ours.truncate("go", -1)


@pytest.mark.parametrize("unit", ["hello world ", "中文，"])
def test_truncation_stops_early(ours, unit, monkeypatch):
    encode = ours.engine.encode
    sizes = []

    def encode_and_record(text):
        sizes.append(len(text))
        return encode(text)

    monkeypatch.setattr(ours.engine, "encode", encode_and_record)
    assert ours.encode_ordinary(unit * 10**6, max_tokens=50) == encode(unit * 100)[:50]
    assert ours.count(ours.truncate(unit * 10**6, 50)) == 50
    assert max(sizes) < 1000


ROWS = ["hello world", None, "", "中文 <|endoftext|>", "longer than twelve bytes, for a view"]
TEXT_TYPES = ["string", "large_string", "string_view", "binary", "large_binary", "binary_view"]


@pytest.mark.parametrize(
    "make",
    [
        *(functools.partial(pa.array, type=pa.type_for_alias(name)) for name in TEXT_TYPES),
        lambda rows: pa.array(rows, pa.string()).dictionary_encode(),
        lambda rows: pa.array(rows, pa.string()).dictionary_encode(null_encoding="encode"),
        lambda rows: pa.array(["before"] * 11 + rows + ["after"])[11:-1],
        lambda rows: pa.chunked_array([rows[:2], [], rows[2:]], pa.string()),
    ],
    ids=[*TEXT_TYPES, "dictionary", "dictionary with null", "slice", "chunks"],
)
@pytest.mark.parametrize("rows", [ROWS, [], [None]], ids=len)
def test_arrow_columns_of_every_kind(ours, theirs, make, rows):
    expected = [None if row is None else theirs.encode_ordinary(row) for row in rows]
    counts = ours.count_arrow(make(rows))
    ids = ours.encode_arrow(make(rows))
    ids.validate(full=True)
    assert (counts.type, ids.type) == (pa.int64(), pa.list_(pa.uint32()))
    assert ids.to_pylist() == expected
    assert counts.to_pylist() == [None if row is None else len(row) for row in expected]


def test_odd_and_faulty_arrays(ours):
    def two_strings(offsets, data, validity=None):
        buffers = [validity, pa.py_buffer(np.array(offsets, np.int32)), pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.string(), 2, buffers)

    first_is_null = pa.py_buffer(bytes([0b10]))
    garbage_under_a_null = two_strings([0, 2, 4], b"\xff\xffhi", first_is_null)
    assert ours.encode_arrow(garbage_under_a_null).to_pylist() == [None, [6151]]
    assert ours.count_arrow(pa.nulls(2)).to_pylist() == [None, None]
    with pytest.raises(ValueError, match="corrupt"):
        ours.count_arrow(two_strings([0, 900, 4], b"abcd"))
    with pytest.raises(ValueError, match="row 0 is not valid UTF-8"):  # one character in two rows
        ours.count_arrow(two_strings([0, 1, 2], "é".encode()))
    with pytest.raises(ValueError, match="row 2 is not valid UTF-8"):
        ours.count_arrow(pa.chunked_array([[b"a"], [b"ok", b"caf\xe9 \xff", b"x"]]))
    for wrong in (pa.array([1]), "text"):
        with pytest.raises(TypeError):
            ours.count_arrow(wrong)


@pytest.mark.parametrize("buffer_size", [10, 5000, 10**9])
def test_ids_that_outgrow_their_buffer(ours, theirs, monkeypatch, buffer_size):
    monkeypatch.setattr("tokmill.bpe.arrow_rows._SLICE_BYTES", 300)
    monkeypatch.setattr("tokmill.bpe.arrow_rows._LARGEST_BUFFER", buffer_size)
    documents = texts.random_texts(14, 600)
    ids = ours.encode_arrow(pa.array(documents), threads=1)
    assert ids.to_pylist() == theirs.encode_ordinary_batch(documents)


def test_threads_share_one_encoding(ours):
    documents = texts.real_documents(20)
    expected = [ours.encode_ordinary(document) for document in documents]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ours.encode_ordinary, documents * 3)) == expected * 3
    column = pa.array(documents * 12)
    assert ours.encode_arrow(column, threads=3) == ours.encode_arrow(column, threads=1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_encoding(ours):
    column = pa.array(texts.real_documents(20) * 8)
    is_done = threading.Event()
    expected = ours.count_arrow(column)

    def keep_busy():
        while not is_done.is_set():
            ours.count_arrow(column, threads=2)

    def check():
        assert ours.count_arrow(column, threads=2) == expected

    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
        child.start()
        child.join(120)
    finally:
        is_done.set()
        busy.join()
    assert child.exitcode == 0
