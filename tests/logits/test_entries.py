"""`logprob_entries` gives the JSON of an API, with any kind of decoder."""

import json
import math
import types

import pytest

import tokmill
from tokmill.logits.entries import logprob_entries
from tokmill.logits.logprobs import top_logprobs


def test_entries_have_the_shape_of_openai_and_ollama():
    result = top_logprobs([math.log(0.25), -math.inf, math.log(0.75)], 0, top_k=3)
    entries = logprob_entries(result, ["a", "b", "é"].__getitem__)
    a = {"token": "a", "logprob": pytest.approx(math.log(0.25)), "bytes": [97]}
    b = {"token": "b", "logprob": -9999.0, "bytes": [98]}
    e = {"token": "é", "logprob": pytest.approx(math.log(0.75)), "bytes": [195, 169]}
    assert json.loads(json.dumps(entries, allow_nan=False)) == [a | {"top_logprobs": [e, a, b]}]


def test_a_finite_mask_is_written_as_an_infinite_one():
    (entry,) = logprob_entries(top_logprobs([-math.inf, -3e38, 0], 0, top_k=3), chr)
    assert entry["logprob"] == -9999
    assert [top["logprob"] for top in entry["top_logprobs"]] == [0, -9999, -9999]


def test_bytes_join_up_across_tokens_and_padding_has_none():
    encoding = tokmill.get_encoding("r50k_base")
    ids = [*encoding.encode("🧭"), encoding.eot_token, 50_300]
    padded_logits = [[0] * 50_304] * len(ids)  # the vocabulary has only 50,257 tokens
    *pieces, end, padding = logprob_entries(top_logprobs(padded_logits, ids), encoding)
    assert b"".join(bytes(piece["bytes"]) for piece in pieces).decode() == "🧭"
    assert {piece["token"] for piece in pieces} == {"\ufffd"}
    assert end["token"] == "<|endoftext|>"
    assert padding["token"] == ""
    assert padding["bytes"] is None
    assert padding["top_logprobs"] == []


@pytest.mark.parametrize(
    "decoder",
    [
        {0: "x"}.get,
        {0: b"x"}.__getitem__,
        ["x"].__getitem__,
        types.SimpleNamespace(decode=lambda ids: "x" * ids.count(0)),
    ],
)
def test_any_decoder_may_lack_an_id(decoder):
    entries = logprob_entries(top_logprobs([[[1, 0]], [[0, 1]]]), decoder)
    assert [(entry["token"], entry["bytes"]) for entry in entries] == [("x", [120]), ("", None)]


def test_empty_input_gives_no_entries():
    assert logprob_entries(top_logprobs([], 0, top_k=5), chr) == []


def test_a_name_is_not_a_decoder():
    with pytest.raises(TypeError, match="an Encoding or a function, not str"):
        logprob_entries(top_logprobs([1.0]), "o200k_base")
