"""This suite times the replay of drafters on one thread, and the whole search for a setting.

The replay is compared with a drafter that rescans at each step, and is tried on very long requests.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import (
    TOKMILL,
    Contender,
    medians,
    print_table,
    reference_data,
    run_process,
    seconds_of,
)
from benchmarks.rescanning import Setting, steps_in_compiled_loop, steps_in_python_loop
from tokmill.serving.replay import replay_drafts
from tokmill.serving.specs import known_drafters, parse_specs

FILES = ("chat", "agent", "rag", "summary")
SWEEP = "vllm-ngram:min=1..4,max=4,k=1..10"
# These drafters copy from their own request. Each is timed against a rescan of the same lengths.
RESCAN_SETTINGS = {
    "vllm-ngram": Setting(shortest_match=5, longest_match=5, draft_tokens=5),
    "vllm-ngram:min=2,max=4": Setting(shortest_match=2, longest_match=4, draft_tokens=5),
    "vllm-ngram-gpu": Setting(shortest_match=5, longest_match=5, draft_tokens=5),
    "hf-lookup": Setting(shortest_match=1, longest_match=2, draft_tokens=10),
    "input-lookup": Setting(shortest_match=1, longest_match=1, draft_tokens=3),
    "llamacpp-simple": Setting(shortest_match=12, longest_match=12, draft_tokens=48),
    "llamacpp-map-k": Setting(shortest_match=12, longest_match=12, draft_tokens=48),
    "llamacpp-map-k4v": Setting(shortest_match=12, longest_match=12, draft_tokens=48),
}
DRAFTERS = sorted(name for name, drafter in known_drafters().items() if not drafter.needs_draft_ids)


def run(samples: int) -> None:
    long_requests(samples)
    paths = [reference_data() / f"drafts/{name}.parquet" for name in FILES]
    tables = [pq.read_table(path) for path in paths]
    against_rescanning(tables, samples)
    drafters_that_remember(tables, samples)
    whole_search(paths, samples)


def replayed_steps(tables: list[pa.Table], *specs: str) -> int:
    steps = 0
    for table in tables:
        replay = replay_drafts(table["prompt_ids"], table["reply_ids"], specs, threads=1)
        steps += int(replay["steps"].to_numpy().sum())
    return steps


def replay_timer(tables: list[pa.Table], spec: str) -> Contender:
    return partial(seconds_of, replayed_steps, tables, spec)


def reply_tokens(tables: list[pa.Table]) -> int:
    return sum(len(table["reply_ids"].combine_chunks().flatten()) for table in tables)


def against_rescanning(tables: list[pa.Table], samples: int) -> None:
    requests = []
    for table in tables:
        for prompt, reply in zip(table["prompt_ids"], table["reply_ids"], strict=True):
            tokens = np.concatenate([prompt.values, reply.values])
            requests.append((tokens, len(prompt)))

    def rescanned_steps(count_steps: Callable[..., int], setting: Setting) -> int:
        return sum(count_steps(*request, *setting) for request in requests)

    rows = []
    for spec, setting in RESCAN_SETTINGS.items():
        steps = replayed_steps(tables, spec)
        # The rescan follows this drafter's own rule, so here the steps must be equal.
        if spec.partition(":")[0] == "vllm-ngram":
            assert rescanned_steps(steps_in_python_loop, setting) == steps
            assert rescanned_steps(steps_in_compiled_loop, setting) == steps
        contenders = {
            "replay": replay_timer(tables, spec),
            "Python loop": partial(seconds_of, rescanned_steps, steps_in_python_loop, setting),
            "compiled loop": partial(seconds_of, rescanned_steps, steps_in_compiled_loop, setting),
        }
        times = medians(contenders, samples)
        ours = times.pop("replay")
        rescans = [f"{1e3 * theirs:.0f} ({theirs / ours:.0f}x)" for theirs in times.values()]
        rows.append([f"`{spec}`", f"{1e3 * ours:.1f}", *rescans])
    headers = ["setting", "replay", "rescan, Python loop", "rescan, compiled loop"]
    print_table(f"ms for {reply_tokens(tables):,} reply tokens", headers, rows)


def drafters_that_remember(tables: list[pa.Table], samples: int) -> None:
    specs = [name for name in DRAFTERS if parse_specs([name])[0].remembers]
    specs.append(SWEEP)
    replayed_steps(tables, *specs)  # loads the kernels
    contenders = {spec: replay_timer(tables, spec) for spec in specs}
    rows = [
        [f"`{spec}`", f"{1e3 * seconds:.0f}", f"{reply_tokens(tables) / seconds:,.0f}"]
        for spec, seconds in medians(contenders, samples).items()
    ]
    title = "Drafters that remember earlier requests, and a sweep of 40 settings"
    print_table(title, ["drafter", "ms", "reply tokens/s"], rows)


def whole_search(paths: list[Path], samples: int) -> None:
    command = [*TOKMILL, "drafts", *paths, "--prompt-column=prompt_ids", "--reply-column=reply_ids"]
    run_process(*command)  # the kernels are cached from here on
    contenders = {
        "one setting, `vllm-ngram`": lambda: run_process(*command, "--drafter=vllm-ngram").seconds,
        "the default search": lambda: run_process(*command).seconds,
    }
    times = medians(contenders, samples)
    fastest = min(times.values())
    rows = [
        [label, f"{seconds:.2f}", f"{seconds / fastest:.1f}"] for label, seconds in times.items()
    ]
    print_table("The whole command, on all cores", ["job", "seconds", "times"], rows)


def long_requests(samples: int) -> None:
    rng = np.random.default_rng(0)
    texts = {
        "one token": np.full(1_000_000, 7),
        "two tokens at random": rng.integers(0, 2, 1_000_000),
        "Zipf": rng.zipf(1.2, 1_000_000) % 200_000,
    }
    rows = []
    for drafter in DRAFTERS:
        cells = [_growth_with_length(drafter, ids, samples) for ids in texts.values()]
        rows.append([f"`{drafter}`", *cells])
    title = "One request, half of it the reply: ms for 100,000 and 1,000,000 tokens"
    print_table(title, ["drafter", *texts], rows)


def _growth_with_length(drafter: str, ids: np.ndarray, samples: int) -> str:
    """Time a request of the first 100,000 ids and one of them all, and return the table's cell."""
    contenders = {
        "short": replay_timer([_as_one_request(ids[:100_000])], drafter),
        "long": replay_timer([_as_one_request(ids)], drafter),
    }
    contenders["short"]()  # loads the kernels
    short, long = medians(contenders, samples).values()
    return f"{1e3 * short:.1f} to {1e3 * long:.0f} ({long / short:.0f}x)"


def _as_one_request(ids: np.ndarray) -> pa.Table:
    prompt, reply = np.split(ids.astype(np.int32), 2)
    return pa.table({"prompt_ids": [prompt], "reply_ids": [reply]})
