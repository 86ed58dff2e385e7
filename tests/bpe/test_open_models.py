"""These tests compare real tokenizers with `tokenizers`, in whichever version is installed."""

import functools
import json
import os
import pickle
import random
import subprocess
import sys
from typing import NamedTuple

import pyarrow as pa
import pytest
from hypothesis import given, settings

import tokmill
from tests import texts
from tests.oracles import LibraryTokenizer

ENGINES = {
    "gpt2": "kernels",
    "roberta": "kernels",
    "smollm2": "kernels",
    "llama3_1": "kernels",
    "qwen3": "kernels",
    "deepseek_v3": "kernels",
    "command_r_plus": "kernels",
    "gemma3": "kernels",
    "llama2": "kernels",
    "t5": "tokenizers",
    "bert": "tokenizers",
}


class Family(NamedTuple):
    name: str
    ours: tokmill.Encoding
    theirs: LibraryTokenizer


@functools.lru_cache(1)
def load(folder):
    theirs = LibraryTokenizer((folder / "tokenizer.json").read_text())
    return Family(folder.name, tokmill.load_encoding(folder), theirs)


@pytest.fixture(scope="module", params=ENGINES)
def family(request, open_tokenizers):
    return load(open_tokenizers / request.param)


def test_the_engine_and_the_size(family):
    name, ours, theirs = family
    assert ours.engine.name == ENGINES[name]
    assert ours.n_vocab == max(theirs.tokenizer.get_vocab().values()) + 1


@settings(max_examples=150)
@given(text=texts.any_text)
def test_any_text(family, text):
    _, ours, theirs = family
    assert ours.encode_ordinary(text) == theirs.ordinary(text)
    assert ours.count(text) == len(theirs.ordinary(text))


def test_columns_with_added_tokens_among_tricky_text(family):
    _, ours, theirs = family
    rng = random.Random(1)
    added = [token["content"] for token in theirs.config["added_tokens"]]
    cut_short = added[-1][:-1]
    chosen = [*added[:8], *added[-14:], cut_short]
    tricky = texts.random_texts(2, 6000, longest=20)
    mixed = [
        before + rng.choice(chosen) + rng.choice(["", " ", *chosen]) + after
        for before, after in zip(tricky[:1500], tricky[1500:3000], strict=True)
    ]
    documents = tricky + mixed + texts.real_documents(6)
    rng.shuffle(documents)
    expected = list(map(theirs.ordinary, documents))
    assert ours.encode_arrow(pa.array([None, *documents])).to_pylist() == [None, *expected]
    assert ours.count_arrow(pa.array(documents)).to_pylist() == list(map(len, expected))
    expected = list(map(theirs.with_specials, mixed))
    assert [ours.encode(text, allowed_special="all") for text in mixed] == expected
    assert ours.encode_arrow(mixed, allowed_special="all").to_pylist() == expected


def test_every_token_and_character(family):
    name, ours, theirs = family
    if ENGINES[name] != "kernels":
        pytest.skip("the library is the engine")
    tokens = [token.decode(errors="ignore") for token in ours.token_byte_values()]
    # Versions of the library disagree on the characters of Unicode 17, and 0.2x on newer marks.
    cases = [case for case in texts.every_code_point()[:0x20000] if texts.is_stable(case[1])]
    for lines in (tokens, cases):
        documents = ["\n".join(lines[at : at + 500]) for at in range(0, len(lines), 500)]
        expected = list(map(theirs.ordinary, documents))
        assert ours.encode_arrow(pa.array(documents)).to_pylist() == expected


def test_decoding_truncating_and_pickling(family):
    name, ours, theirs = family
    text = "The café sold 1,234 cups of 抹茶. " * 20
    ids = ours.encode(text)
    assert ours.decode(ids) == theirs.tokenizer.decode(ids, skip_special_tokens=False)
    assert b"".join(ours.decode_tokens_bytes(ours.encode("it was sold"))).strip() == b"it was sold"
    assert ours.encode_ordinary(text, max_tokens=9) == ids[:9]
    start = ours.truncate(text, 9)
    assert text.startswith(start)
    assert 7 <= ours.count(start) <= 9
    with pytest.raises(KeyError):
        ours.decode_single_token_bytes(ours.n_vocab)
    if name != "gemma3":  # slow to load
        assert pickle.loads(pickle.dumps(ours)).encode(text) == ids


def test_a_job_names_its_engine_and_ends_documents(family, open_tokenizers, tokmill_cli, tmp_path):
    name, _, theirs = family
    (tmp_path / "in.jsonl").write_text('{"text": "Hello world"}\n')
    options = ["-o", tmp_path / "out", "-t", open_tokenizers / name, "--eos", "--json"]
    ran = tokmill_cli("tokenize", tmp_path / "in.jsonl", *options)
    assert ran.summary["tokenizer"]["engine"] == ENGINES[name]
    assert ran.summary["totals"]["tokens"] == len(theirs.ordinary("Hello world")) + 1


def test_a_hub_id_works_offline_once_it_is_cached(open_tokenizers, tmp_path):
    def ids_or_error(spec, **env):
        code = f"import tokmill; print(tokmill.load_encoding({spec!r}).encode('Hello world'))"
        env = os.environ | {"HF_HOME": str(tmp_path)} | env
        ran = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
        return json.loads(ran.stdout) if ran.stdout else ran.stderr.splitlines()[-1]

    assert "the hub did not give it" in ids_or_error("openai-community/gpt2", HF_HUB_OFFLINE="1")
    assert ids_or_error("openai-community/gpt2") == [15496, 995]
    assert ids_or_error("openai-community/gpt2", HF_HUB_OFFLINE="1") == [15496, 995]
