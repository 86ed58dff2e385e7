"""This suite times `tokmill logprobs` on a log of responses.

The peer is a loop that takes only their perplexity.
"""

import json
import math
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import tokmill
from benchmarks.harness import TOKMILL, WORK, call_process, medians, print_table, run_process

_REPLIES = 1000
_TOKENS_PER_REPLY = 200
_VOCAB_SIZE = 2000
_TOP_K = 5


def run(samples: int) -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        log = Path(folder, "log.jsonl")
        call_process(write_log, log)
        megabytes = log.stat().st_size / 1e6
        run_ours = partial(run_process, *TOKMILL, "logprobs", log, "--json")
        run_loop = partial(call_process, perplexity_in_a_loop, log)
        assert math.isclose(run_ours().json()["perplexity"], run_loop().json(), rel_tol=1e-9)
        contenders = {
            "tokmill, all figures": lambda: run_ours().seconds,
            "json.loads, the perplexity alone": lambda: run_loop().seconds,
        }
        times = medians(contenders, samples)
    tokens = _REPLIES * _TOKENS_PER_REPLY
    rows = [[name, f"{seconds:.2f}", f"{tokens / seconds:,.0f}"] for name, seconds in times.items()]
    title = f"A log of {megabytes:.0f} MB with the top {_TOP_K}, whole process"
    print_table(title, ["", "s", "tokens a second"], rows)


def write_log(path: str) -> None:
    rng = np.random.default_rng(0)
    encoding = tokmill.get_encoding("r50k_base")
    with Path(path).open("w", encoding="utf-8") as file:
        for _ in range(_REPLIES):
            logits = 4 * rng.standard_normal((_TOKENS_PER_REPLY, _VOCAB_SIZE), np.float32)
            # The largest logit after Gumbel noise is a sample from the softmax.
            sampled_ids = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
            result = tokmill.top_logprobs(logits, sampled_ids, top_k=_TOP_K)
            choice = {"logprobs": {"content": tokmill.logprob_entries(result, encoding)}}
            print(json.dumps({"response": {"choices": [choice]}}), file=file)


def perplexity_in_a_loop(path: str) -> float:
    logprobs = []
    with Path(path).open(encoding="utf-8") as file:
        for line in file:
            choice = json.loads(line)["response"]["choices"][0]
            logprobs += [entry["logprob"] for entry in choice["logprobs"]["content"]]
    return math.exp(-math.fsum(logprobs) / len(logprobs))
