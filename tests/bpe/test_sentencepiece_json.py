"""These tests compare each form of SentencePiece-style tokenizer.json with `tokenizers`."""

import json
import random

import pytest

import tokmill
from tests import oracles
from tests.bpe.test_tokenizer_files import DOCUMENTS, add_tokens, assert_agrees

MARK = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PREPEND = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, MARK]}


def metaspace(scheme, split=False):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def make_config(**sections):
    """Make random merges, several for some tokens. Most characters fall back on bytes."""
    rng = random.Random(0)
    characters = "▁aAzst019'.,(\néя中文🧭"
    tokens = list(characters)
    merges = []
    for _ in range(600):
        pool_size = rng.choice([len(characters), len(characters), 200])
        left, right = rng.choices(tokens[:pool_size], k=2)
        merges.append([left, right])
        tokens.append(left + right)
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    tokens = [*byte_tokens, *dict.fromkeys(tokens)]
    vocab = {token: id_ for id_, token in enumerate(tokens)}
    model = {"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": True}
    return {"version": "1.0", "added_tokens": [], "model": model} | sections


def load(folder, config):
    (folder / "tokenizer.json").write_text(json.dumps(config))
    return tokmill.load_encoding(folder)


@pytest.mark.parametrize(
    "sections",
    [
        {"normalizer": MARK},
        {"normalizer": PREPEND},
        {"pre_tokenizer": metaspace("first")},
        {"pre_tokenizer": metaspace("always", split=True)},
    ],
    ids=["Gemma", "Llama 2", "Mistral", "split at blanks"],
)
def test_each_way_of_adding_the_first_blank(tmp_path, sections):
    config = add_tokens(
        make_config(**sections), ("<s>", "special"), ("<b>",), ("<i>", "normalized")
    )
    rng = random.Random(1)
    atoms = ["<s>", "<b>", "<i>", " ", "▁", "a", "\n", "ß"]
    mixed = ["".join(rng.choices(atoms, k=rng.randint(1, 6))) for _ in range(500)]
    encoding = load(tmp_path, config)
    assert encoding.engine.name == "kernels"
    assert_agrees(encoding, config, DOCUMENTS + mixed)


def test_an_added_token_that_stands_only_in_the_config(tmp_path):
    config = make_config(normalizer=MARK)
    next_id = len(config["model"]["vocab"])
    listed = {str(next_id): {"content": "<think>", "normalized": False}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": listed}))
    encoding = load(tmp_path, config)
    assert_agrees(encoding, add_tokens(config, ("<think>",)), ["a<think> a", "<think"])


@pytest.mark.parametrize("name", ["gemma3", "llama2"])
def test_token_bytes_and_offsets_in_runs_of_blanks(open_tokenizers, name):
    ours = tokmill.load_encoding(open_tokenizers / name)
    theirs = oracles.LibraryTokenizer((open_tokenizers / name / "tokenizer.json").read_text())
    text = "def  f():\n" + " " * 40 + "return\t\t'é'   \n\n\n"
    ids = theirs.ordinary(text)
    parts = ours.decode_tokens_bytes(ids)
    prefix = " " if name == "llama2" else ""
    assert b"".join(parts).decode() == prefix + text
    encoded = theirs.tokenizer.encode(text, add_special_tokens=False)
    if hasattr(encoded, "offsets"):
        assert ours.decode_with_offsets(ids) == (text, [start for start, _ in encoded.offsets])
