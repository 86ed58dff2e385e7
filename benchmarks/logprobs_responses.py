"""`tokmill logprobs` on a log of responses, against a loop that takes only their perplexity."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np

import tokmill
from benchmarks.harness import TOKMILL, WORK, call_process, medians, print_table, run_process

_REPLIES, _TOKENS, _TOP_K = 1000, 200, 5


def write_log(path: str) -> None:
    random, encoding = np.random.default_rng(0), tokmill.get_encoding("r50k_base")
    with Path(path).open("w", encoding="utf-8") as file:
        for _ in range(_REPLIES):
            logits = 4 * random.standard_normal((_TOKENS, 2000), np.float32)
            sampled = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
            result = tokmill.top_logprobs(logits, sampled, top_k=_TOP_K)
            choice = {"logprobs": {"content": tokmill.logprob_entries(result, encoding)}}
            print(json.dumps({"response": {"choices": [choice]}}), file=file)


def perplexity_in_a_loop(path: str) -> float:
    with Path(path).open(encoding="utf-8") as file:
        choices = (json.loads(line)["response"]["choices"][0] for line in file)
        logprobs = [entry["logprob"] for one in choices for entry in one["logprobs"]["content"]]
    return math.exp(-math.fsum(logprobs) / len(logprobs))


def run(samples: int) -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        call_process(write_log, log := Path(folder, "log.jsonl"))
        runs = {
            "tokmill, all figures": lambda: run_process(*TOKMILL, "logprobs", log, "--json"),
            "json.loads, the perplexity alone": lambda: call_process(perplexity_in_a_loop, log),
        }
        ours, theirs = (json.loads(one().stdout) for one in runs.values())
        assert math.isclose(ours["perplexity"], theirs, rel_tol=1e-9)
        seconds = medians(
            {name: lambda one=one: one().seconds for name, one in runs.items()}, samples
        )
        title = f"A log of {log.stat().st_size / 1e6:.0f} MB with the top {_TOP_K}, whole process"
    rows = [[name, f"{s:.2f}", f"{_REPLIES * _TOKENS / s:,.0f}"] for name, s in seconds.items()]
    print_table(title, ["", "s", "tokens a second"], rows)
