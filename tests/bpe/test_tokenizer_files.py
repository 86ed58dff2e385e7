"""These tests try each feature of tokenizer.json, on small tokenizers that are made here."""

import itertools
import json
import pickle
import random
import sys

import numpy as np
import pyarrow as pa
import pytest
import unicodedata2

import tokmill
from tests import oracles, texts
from tokmill.base.columns import TextRows
from tokmill.bpe.byte_level.patterns import PATTERNS
from tokmill.bpe.preparing.screen import screen_rows

VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
ALPHABET = [*map(chr, VISIBLE), *map(chr, range(256, 324))]
FLAGS = ["special", "normalized", "single_word", "lstrip", "rstrip"]
BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": True,
    "use_regex": True,
}
DOCUMENTS = [
    text for text in texts.random_texts(1, 1200, longest=25) if all(map(texts.is_stable, text))
]


def make_config(*steps, seed=0, without="", byte_level=None, model=None, **sections):
    """Make a byte-level tokenizer.json, with `steps` before its ByteLevel pre-tokenizer.

    Its merges are random, and some come twice. The order of its ids says nothing of theirs. It has
    no token for the bytes in `without`. The other arguments change its sections.
    """
    rng = random.Random(seed)
    parts = [character for character in "aAzsStT019'Ġ.,(ĊčĉÃ©ä¸Ń-" if character not in without]
    merges = []
    while len(merges) < 700:
        pool = parts if rng.random() < 0.5 else parts[:24]
        left, right = rng.choices(pool, k=2)
        merges.append([left, right])
        parts.append(left + right)
    tokens = sorted({*ALPHABET, *parts, "Ġthe", "the"} - set(without))
    rng.shuffle(tokens)
    vocab = {token: id_ for id_, token in enumerate(tokens)}
    if byte_level is None:
        byte_level = {"use_regex": not steps}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, BYTE_LEVEL | byte_level]},
        "decoder": BYTE_LEVEL,
        **sections,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges} | (model or {}),
    }


def split(regex, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: regex}, "behavior": behavior, "invert": invert}


def add_tokens(config, *tokens):
    """Add tokens to `config`. Each is given as its content, and then the flags that are set."""
    first_id = len(config["model"]["vocab"])
    for id_, (content, *set_flags) in enumerate(tokens, first_id):
        flags = {flag: flag in set_flags for flag in FLAGS}
        config["added_tokens"].append({"id": id_, "content": content, **flags})
    return config


@pytest.fixture
def load(tmp_path):
    def from_config(config):
        (tmp_path / "tokenizer.json").write_text(json.dumps(config))
        return tokmill.load_encoding(str(tmp_path))

    return from_config


def assert_agrees(ours, config, documents=DOCUMENTS):
    theirs = oracles.LibraryTokenizer(json.dumps(config))
    expected = list(map(theirs.ordinary, documents))
    assert list(map(ours.encode_ordinary, documents)) == expected
    assert ours.encode_arrow(pa.array(documents)).to_pylist() == expected
    assert ours.count_arrow(pa.array(documents)).to_pylist() == list(map(len, expected))
    allowing = [ours.encode(text, allowed_special="all") for text in documents]
    assert allowing == list(map(theirs.with_specials, documents))
    assert ours.encode_arrow(documents, allowed_special="all").to_pylist() == allowing
    counts = ours.count_arrow(documents, allowed_special="all")
    assert counts.to_pylist() == list(map(len, allowing))


@pytest.mark.parametrize("name", PATTERNS)
def test_every_pattern_matches_as_in_the_library(load, name):
    pattern = PATTERNS[name]
    config = make_config(*map(split, (*pattern.isolated_first, pattern.regex)))
    encoding = load(config)
    assert encoding.engine.name == ("tokenizers" if name in ("r50k", "cl100k") else "kernels")
    assert_agrees(encoding, config)


DIGITS = {"type": "Digits", "individual_digits": False}
FEATURES = {
    "plain": ("kernels", make_config()),
    "ignore_merges": ("kernels", make_config(model={"ignore_merges": True})),
    "prefix space": ("kernels", make_config(byte_level={"add_prefix_space": True})),
    "NFC": ("kernels", make_config(normalizer={"type": "NFC"})),
    "bytes with no token": ("kernels", make_config(without="z.ĄŃ")),
    "only the matches": ("kernels", make_config(split(PATTERNS["llama3"].regex, "Removed", True))),
    "no pattern": ("regex", make_config(byte_level={"use_regex": False})),
    "unknown pattern": ("regex", make_config(split(r"\p{L}{1,4}|\s\d"), without="z")),
    "empty matches": ("regex", make_config(split(r"(?=\p{Lu})|\d*"))),
    "sequence": ("regex", make_config(DIGITS, split(".", "Removed", kind="String"), byte_level={})),
    "line anchors": ("tokenizers", make_config(split(r"^a|\S$"))),
    "merged split": ("tokenizers", make_config(split(" ", "MergedWithNext"))),
    "Punctuation": ("tokenizers", make_config({"type": "Punctuation", "behavior": "Contiguous"})),
    "NFKC": ("kernels", make_config(normalizer={"type": "NFKC"})),
    "NFD": ("tokenizers", make_config(normalizer={"type": "NFD"})),
    "unk_token": ("tokenizers", make_config(without="z", model={"unk_token": "?"})),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_runs_exactly_on_the_engine_that_has_it(load, feature):
    engine, config = FEATURES[feature]
    encoding = load(config)
    assert encoding.engine.name == engine
    assert (encoding.engine.reason is not None) == (engine == "tokenizers")
    assert_agrees(encoding, config, [*DOCUMENTS, "the the", "aAzs" * 200])


@pytest.mark.parametrize("prefix_space", [False, True])
def test_added_tokens_with_every_flag(load, prefix_space):
    config = add_tokens(
        make_config(normalizer={"type": "NFC"}, byte_level={"add_prefix_space": prefix_space}),
        ("<s>", "special"),
        ("<mask>", "special", "lstrip", "normalized"),
        ("s><",),
        ("<a>",),
        ("a><", "normalized"),
        ("[y]", "normalized"),
        ("<a><b>", "rstrip"),
        ("[x]", "lstrip", "rstrip"),
        ("word", "single_word"),
        ("caf\xe9", "normalized"),
    )
    atoms = [token["content"] for token in config["added_tokens"]]
    atoms += ["cafe\u0301", " ", "  ", "\n", "\u3000", "a", "_", "é", "1", ".", "<", "<b>"]
    atoms.append("\u0338")  # in NFC this mark changes a `<` or `>` before it
    rng = random.Random(2)
    encoding = load(config)
    documents = ["".join(rng.choices(atoms, k=rng.randint(0, 14))) for _ in range(3000)]
    assert encoding.engine.name == "kernels"
    assert_agrees(encoding, config, documents)
    few_among_many = ["plain"] * 50
    few_among_many[::7] = documents[:8]
    assert_agrees(encoding, config, few_among_many)
    with pytest.raises(ValueError, match="disallowed special token '<s>'"):
        encoding.encode("a <s>")
    for first in range(0, 450, 3):
        text = "".join(documents[first : first + 3])
        ids = encoding.encode_ordinary(text)
        for size in range(len(text)):
            settled = encoding.engine.settled_ids(text[:size])
            assert settled == ids[: len(settled)]


@pytest.mark.parametrize("form", ["NFC", "NFKC"])
def test_the_screen_passes_only_text_that_is_in_the_normal_form(load, form):
    engine = load(make_config(normalizer={"type": form})).engine
    everything = [chr(code) for code in range(0x30000) if not 0xD800 <= code < 0xE000]
    marks = list(filter(unicodedata2.combining, everything))
    decomposed = [unicodedata2.normalize("NFD", character) for character in everything]
    rng = random.Random(3)
    cases = [
        *everything,
        *decomposed,
        *("বাংলা কে", "நான்"),
        *("x" + "".join(rng.choices(marks, k=2)) for _ in range(9000)),
    ]
    cases += [text[0] + unicodedata2.normalize("NFC", text[1:]) for text in decomposed]
    rows = TextRows.joining([case.encode() for case in cases])
    found = np.zeros(len(cases), np.int64)
    screen_rows(engine._screen, rows.text, rows.offsets, found)
    passed = list(itertools.compress(cases, found == 0))
    assert [unicodedata2.normalize(form, case) for case in passed] == passed
    assert len(passed) > 0.8 * len(cases)
    assert {"বাংলা কে", "நான்"} <= set(passed)


@pytest.mark.parametrize("feature", ["plain", "NFD"])
def test_truncation_and_padding_in_the_file_are_ignored(load, feature):
    _, config = FEATURES[feature]
    truncation = {"max_length": 128, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}
    padding = {"strategy": {"Fixed": 9999}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "a"}
    plain = load(config)
    with_limits = load(config | {"truncation": truncation, "padding": padding})
    assert with_limits.count(" ok" * 1000) == plain.count(" ok") * 1000
    assert with_limits.fingerprint == plain.fingerprint


@pytest.mark.parametrize("feature", ["plain", "unknown pattern", "NFD"])
def test_an_encoding_on_each_engine_pickles_without_its_file(load, tmp_path, feature):
    engine, config = FEATURES[feature]
    encoding = load(config)
    pickled = pickle.dumps(encoding)
    (tmp_path / "tokenizer.json").unlink()
    twin = pickle.loads(pickled)
    assert (twin.engine.name, twin.fingerprint) == (engine, encoding.fingerprint)
    assert twin.encode_arrow(DOCUMENTS) == encoding.encode_arrow(DOCUMENTS)


def test_a_file_with_a_bom_and_crlf(load, tmp_path):
    clean = load(make_config())
    text = "\ufeff" + json.dumps(make_config(), indent=1).replace("\n", "\r\n")
    (tmp_path / "other.json").write_bytes(text.encode())
    assert tokmill.load_encoding(tmp_path / "other.json").fingerprint == clean.fingerprint
    assert load(make_config(seed=1)).fingerprint != clean.fingerprint


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (make_config(model={"dropout": 0.1}), "dropout"),
        (make_config(model={"merges": [["no", "such"]]}), "refuses it"),
        ({"architectures": []}, "no `model`"),
        ({"model": {}, "added_tokens": [{}]}, "the key 'content' is missing"),
        ([], "not a tokenizer.json"),
    ],
)
def test_faulty_files_are_refused_by_name(load, config, cause):
    with pytest.raises(ValueError, match=rf"tokenizer\.json: .*{cause}"):
        load(config)


def test_without_the_extra_the_refusal_names_the_feature(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokmill.bpe.open_models.fallback_engine", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    _, config = FEATURES["NFD"]
    with pytest.raises(ValueError, match=r"the normalizer NFD.*`hub` extra"):
        load(config)
    with pytest.raises(ValueError, match="`hub` extra"):
        tokmill.load_encoding("owner/name")


def test_a_rank_file_needs_its_pattern_named():
    path = oracles.fill_tiktoken_cache() / "cl100k_base.tiktoken"
    assert tokmill.load_encoding(f"{path}:cl100k_base").encode("1234567") == [4513, 10961, 22]
    with pytest.raises(ValueError, match=r"how text is split\. Name its pattern"):
        tokmill.load_encoding(path)
    with pytest.raises(ValueError, match=r"'nonsense' is not a known pattern\. Name its pattern"):
        tokmill.load_encoding(f"{path}:nonsense")
    with pytest.raises(ValueError, match="not a rank file"):
        tokmill.load_encoding(f"{__file__}:cl100k")
    with pytest.raises(ValueError, match="not an encoding"):
        tokmill.load_encoding("models/tokenizer.json")
