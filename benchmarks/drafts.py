"""Replaying drafters on one thread, against a rescan at each step and at length; and the search."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import TOKMILL, folder_from, medians, print_table, run_process
from tokmill.serving.replay import replay_drafts
from tokmill.serving.specs import known_drafters, parse_specs

FILES = ("chat", "agent", "rag", "summary")
SWEEP = "vllm-ngram:min=1..4,max=4,k=1..10"
# The drafters that copy from their own request, with the min, max and k of the rescan for each.
RESCANS = {
    "vllm-ngram": (5, 5, 5),
    "vllm-ngram:min=2,max=4": (2, 4, 5),
    "vllm-ngram-gpu": (5, 5, 5),
    "hf-lookup": (1, 2, 10),
    "input-lookup": (1, 1, 3),
    "llamacpp-simple": (12, 12, 48),
    "llamacpp-map-k": (12, 12, 48),
    "llamacpp-map-k4v": (12, 12, 48),
}
NAMES = sorted(name for name, drafter in known_drafters().items() if not drafter.needs_draft_ids)


def run(samples: int) -> None:
    long_requests(samples)
    folder = folder_from("TOKMILL_REFERENCE_DATA") / "drafts"
    tables = [pq.read_table(folder / f"{name}.parquet") for name in FILES]
    against_rescanning(tables, samples)
    with_memory(tables, samples)
    whole_search(folder, samples)


def timed(work: Callable[..., object], *arguments: Any) -> Callable[[], float]:
    def sample() -> float:
        start = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - start

    return sample


def replayed_steps(tables: list[pa.Table], *specs: str) -> int:
    replays = (replay_drafts(t["prompt_ids"], t["reply_ids"], specs, threads=1) for t in tables)
    return sum(int(replay["steps"].to_numpy().sum()) for replay in replays)


def reply_tokens(tables: list[pa.Table]) -> int:
    return sum(len(table["reply_ids"].combine_chunks().flatten()) for table in tables)


@numba.njit  # type: ignore[untyped-decorator]
def _earliest_longest_match(history: Any, longest: int) -> tuple[int, int]:
    """Its length and end, by one Knuth-Morris-Pratt pass from the last token to the first."""
    borders = np.zeros(longest, np.int64)
    last, best, best_end, length = len(history) - 1, 0, 0, 0
    for back in range(1, len(history)):
        while length and history[last - back] != history[last - length]:
            length = borders[length - 1]
        length += history[last - back] == history[last - length]
        if length >= best:
            best, best_end = length, last - back + length
        if back < longest:
            borders[back] = length
        if length == longest:
            length = borders[longest - 1]
    return best, best_end


@numba.njit  # type: ignore[untyped-decorator]
def _rescanned_draft(history: Any, shortest: int, longest: int, k: int) -> Any:
    length, source = _earliest_longest_match(history, longest)
    return history[source : source + k] if length >= shortest else history[:0]


def _rescanned_steps(tokens: Any, at: int, shortest: int, longest: int, k: int) -> int:
    steps, at = 1, at + 1
    while at < len(tokens):
        draft, accepted = _rescanned_draft(tokens[:at], shortest, longest, k), 0
        most = min(len(draft), len(tokens) - at)
        while accepted < most and draft[accepted] == tokens[at + accepted]:
            accepted += 1
        steps, at = steps + 1, at + accepted + 1
    return steps


def against_rescanning(tables: list[pa.Table], samples: int) -> None:
    """vLLM calls its Numba drafter from Python at each step. The second peer compiles that too."""
    requests = [
        (np.concatenate([prompt.values, reply.values]), len(prompt))
        for table in tables
        for prompt, reply in zip(table["prompt_ids"], table["reply_ids"], strict=True)
    ]
    peers = (_rescanned_steps, numba.njit(_rescanned_steps))

    def rescanned_steps(peer: Callable[..., int], *setting: int) -> int:
        return sum(peer(*request, *setting) for request in requests)

    rows = []
    for spec, lengths in RESCANS.items():
        steps = replayed_steps(tables, spec)
        if spec.partition(":")[0] == "vllm-ngram":  # whose very rule the peers follow
            assert {rescanned_steps(peer, *lengths) for peer in peers} == {steps}
        contenders = {
            "replay": timed(replayed_steps, tables, spec),
            "looped": timed(rescanned_steps, peers[0], *lengths),
            "compiled": timed(rescanned_steps, peers[1], *lengths),
        }
        ours, *others = medians(contenders, samples).values()
        ratios = (f"{1e3 * other:.0f} ({other / ours:.0f}x)" for other in others)
        rows.append([f"`{spec}`", f"{1e3 * ours:.1f}", *ratios])
    headers = ["setting", "replay", "rescan, Python loop", "rescan, compiled loop"]
    print_table(f"ms for {reply_tokens(tables):,} reply tokens", headers, rows)


def with_memory(tables: list[pa.Table], samples: int) -> None:
    specs = [name for name in NAMES if parse_specs([name])[0].remembers] + [SWEEP]
    replayed_steps(tables, *specs)
    contenders = {f"`{spec}`": timed(replayed_steps, tables, spec) for spec in specs}
    rows = [
        [label, f"{1e3 * seconds:.0f}", f"{reply_tokens(tables) / seconds:,.0f}"]
        for label, seconds in medians(contenders, samples).items()
    ]
    title = "Drafters that remember earlier requests, and a sweep of 40 settings"
    print_table(title, ["drafter", "ms", "reply tokens/s"], rows)


def whole_search(folder: Path, samples: int) -> None:
    files = [folder / f"{name}.parquet" for name in FILES]
    job = (*TOKMILL, "drafts", *files, "--prompt-column=prompt_ids", "--reply-column=reply_ids")
    run_process(*job)
    contenders = {
        "one setting, `vllm-ngram`": lambda: run_process(*job, "--drafter=vllm-ngram").seconds,
        "the default search": lambda: run_process(*job).seconds,
    }
    seconds = medians(contenders, samples)
    least = min(seconds.values())
    rows = [[label, f"{one:.2f}", f"{one / least:.1f}"] for label, one in seconds.items()]
    print_table("The whole command, on all cores", ["job", "seconds", "times"], rows)


def long_requests(samples: int) -> None:
    random = np.random.default_rng(0)
    texts = {
        "one token": np.full(10**6, 7),
        "two tokens at random": random.integers(0, 2, 10**6),
        "Zipf": random.zipf(1.2, 10**6) % 200_000,
    }
    rows = []
    for name in NAMES:
        row = [f"`{name}`"]
        for text in texts.values():
            requests = (_halves(text[:size]) for size in (10**5, 10**6))
            short, long = (timed(replayed_steps, [request], name) for request in requests)
            short()
            less, more = medians({"short": short, "long": long}, samples).values()
            row.append(f"{1e3 * less:.1f} to {1e3 * more:.0f} ({more / less:.0f}x)")
        rows.append(row)
    title = "One request, half of it the reply: ms for 100,000 and 1,000,000 tokens"
    print_table(title, ["drafter", *texts], rows)


def _halves(text: np.ndarray) -> pa.Table:
    prompt, reply = np.split(text.astype(np.int32), 2)
    return pa.table({"prompt_ids": [prompt], "reply_ids": [reply]})
