"""These tests run `logprobs` on llama.cpp's .kld files.

benchmarks/logprobs_llama.py compares the job with llama-perplexity itself.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from tests import files
from tests.naive import kld
from tokmill.inputs.cutting import dumps

_random = np.random.default_rng(0)
CHUNKS = 3
CONTEXT = 13
WIDTH = 2001  # Most of a row is floored, as in a real model.
ROW_BYTES = 4012  # in the file
BASE = 5 * _random.standard_normal((CHUNKS, CONTEXT, WIDTH), np.float32)
OTHER = BASE + 0.4 * _random.standard_normal(BASE.shape, np.float32)
# Each token is sampled from the logits of the position before it.
TEXT = np.roll((BASE + _random.gumbel(size=BASE.shape)).argmax(axis=2), 1, axis=1)
SCORED = kld.scored_positions(CONTEXT)
TOKENS = TEXT[:, CONTEXT // 2 + 1 :].ravel()


def scored(logits):
    """Return the rows that a .kld file keeps."""
    return logits[:, SCORED].reshape(-1, logits.shape[-1])


def at_tokens(logprobs):
    return logprobs[np.arange(len(TOKENS)), TOKENS]


@pytest.fixture
def logprobs(tokmill_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dumps, "SHARD_BYTES", 30_000)
    monkeypatch.setattr("tokmill.runner.bound_job.BATCH_ROWS", 4)
    kld.write(Path("base.kld"), BASE, TEXT)
    kld.write(Path("other.kld"), OTHER, TEXT)
    return lambda *arguments: tokmill_cli("logprobs", *arguments, "--json")


def test_the_rows_are_those_of_the_logits_before_they_were_stored(logprobs):
    options = "--against", "other.kld", "--keep", "chunk", "--keep", "position", "-o", "out"
    summary = logprobs("base.kld", *options).summary
    assert summary["shards"]["computed"] > 1
    assert summary["warnings"] == []
    rows = files.stored_rows(Path("out")).to_pydict()
    log_p = special.log_softmax(scored(BASE).astype(float), axis=1)
    log_q = special.log_softmax(scored(OTHER).astype(float), axis=1)
    p = np.exp(log_p)
    q = np.exp(log_q)
    expected = {
        "chunk": np.repeat(range(CHUNKS), len(SCORED)),
        "position": np.tile(SCORED, CHUNKS),
        "logprob": at_tokens(log_p),
        "rank": (log_p >= at_tokens(log_p)[:, None]).sum(axis=1),
        "top_logprobs": -np.sort(-log_p)[:, :5],
        "entropy": special.entr(p).sum(axis=1),
        "kl": special.rel_entr(p, q).sum(axis=1),
        "accept_prob": np.minimum(p, q).sum(axis=1),
    }
    for name, values in expected.items():
        # A step of the file is 2.4e-4. The entropy has to guess what lies below the floor too.
        error = 1e-3 if name == "entropy" else 3e-4
        assert np.array(rows[name]) == pytest.approx(values, abs=error), name
    stored_p = map(kld.stored_logprobs, scored(BASE))
    stored_q = map(kld.stored_logprobs, scored(OTHER))
    assert rows["kl"] == pytest.approx(list(map(kld.kl, stored_p, stored_q)), abs=3e-6)
    against_perplexity = np.exp(-at_tokens(log_q).mean())
    assert summary["against_perplexity"] == pytest.approx(against_perplexity, rel=1e-4)


def test_the_floor_of_a_large_vocabulary_does_not_reach_the_perplexity(logprobs):
    """A softmax of the stored row would give 2.03."""
    logits = np.full((1, 4, 262_144), -40, np.float32)
    logits[..., :2] = 0
    kld.write(Path("wide.kld"), logits, np.ones((1, 4), int))
    summary = logprobs("wide.kld").summary
    assert summary["perplexity"] == pytest.approx(2, 1e-6)
    assert summary["mean_entropy"] == pytest.approx(np.log(2), abs=1e-4)


@pytest.mark.parametrize("logits", [BASE[..., :8] / 5, np.zeros((3, 13, 8))], ids=["flat", "even"])
def test_rows_that_reach_no_floor(logprobs, logits):
    kld.write(Path("small.kld"), logits, TEXT % 8)
    summary = logprobs("small.kld", "--against", "small.kld").summary
    entropy = special.entr(special.softmax(scored(logits), 1)).sum(1).mean()
    assert summary["mean_entropy"] == pytest.approx(entropy, abs=1e-4)
    assert (summary["mean_kl"], summary["mean_accept_prob"], summary["warnings"]) == (0, 1, [])


def test_what_lies_below_the_floor_is_called_a_bound(logprobs):
    least_likely_text = np.roll(BASE.argmin(axis=2), 1, axis=1)
    kld.write(Path("base.kld"), BASE, least_likely_text)
    summary = logprobs("base.kld").summary
    assert summary["totals"]["floored_tokens"] == len(TOKENS)
    assert summary["warnings"][0].startswith("perplexity is a lower bound")
    kld.write(Path("far.kld"), -BASE, TEXT)
    assert "The KL is a lower bound" in logprobs("other.kld", "--against", "far.kld").stderr


def test_against_a_dump_in_either_place(logprobs):
    expected = logprobs("base.kld", "--against", "other.kld").summary
    np.save("base.npy", BASE[:, SCORED].copy())
    np.save("other.npy", scored(OTHER))
    for arguments in (
        ["base.kld", "--against", "other.npy"],
        ["base.npy", "--against", "other.kld", "--token-column", "other.kld"],
    ):
        summary = logprobs(*arguments).summary
        for name in "mean_kl", "perplexity", "against_perplexity":
            assert summary[name] == pytest.approx(expected[name], abs=3e-4)


@pytest.mark.parametrize("name", ["other.dat", "sub/other.dat"])
def test_files_by_any_name(logprobs, name):
    expected = logprobs("base.kld", "--against", "other.kld").summary
    Path("sub").mkdir()
    shutil.copy("base.kld", "base.dat")
    shutil.copy("other.kld", name)
    summary = logprobs("base.dat", "--against", name, "--input-format", "kld").summary
    assert summary["totals"] == expected["totals"]


def test_a_folder_gives_each_file_s_perplexity_and_outlives_its_input(logprobs):
    options = ".", "--group-by", "_file", "-o", "out", "--missing", "keep"
    expected = [logprobs(name).summary["perplexity"] for name in ("base.kld", "other.kld")]
    for _ in range(2):  # The second run finds the inputs gone.
        groups = logprobs(*options).summary["groups"]
        assert [group["perplexity"] for group in groups] == pytest.approx(expected)
        for path in Path().glob("*.kld"):
            path.unlink()


def test_files_of_different_texts_are_refused(logprobs):
    changed = TEXT.copy()
    changed[1, 2] += 1  # in the half that is only context
    kld.write(Path("other.kld"), OTHER, changed)
    logprobs("base.kld", "--against", "other.kld").refused(1, "first in chunk 1 at position 2")
    kld.write(Path("other.kld"), OTHER[:2], TEXT[:2])
    logprobs("base.kld", "--against", "other.kld").refused(1, "3 chunks of 13 tokens and 2 of 13")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[:-100], "its header describes"),
        (lambda data: data[:10], "cut short"),
        (lambda data: b"GGUF" + data[4:], "does not start with _logits_"),
        (lambda data: data[:12] + b"\xff" * 4 + data[16:], "a vocabulary of -1"),
        (lambda data: data[:-ROW_BYTES] + bytes(ROW_BYTES), "row 17: logits is damaged"),
        (lambda data: data[:-ROW_BYTES] + b"\xff" * ROW_BYTES, "row 17: logits has NaN"),
    ],
)
def test_damage_is_refused(logprobs, change, words):
    Path("base.kld").write_bytes(change(Path("base.kld").read_bytes()))
    logprobs("base.kld").refused(1, "base.kld", words)


def test_options_that_do_not_fit(logprobs):
    logprobs("base.kld", "--temperature", 2).refused(2, "--temperature")
    logprobs("base.kld", "--token-column", "token", "--shift").refused(2, "shifted already")
    np.save("base.npy", BASE)
    logprobs("base.kld", "base.npy").refused(2, "a run of its own")
