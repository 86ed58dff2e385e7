"""Counts against recorded bills, and the speed of plain conversations against the cookbook loop."""

import collections
import json
import random
import time
from pathlib import Path
from typing import Any

from benchmarks import harness

_KINDS = ("text", "name", "tools", "tool_calls", "response_format", "image", "other")
_TARGETS = {"text": 99, "tools": 94, "tool_calls": 97, "response_format": 89, "all": 96}
_CONVERSATIONS = 100_000


def run(samples: int) -> None:
    path = harness.folder_from("TOKMILL_REFERENCE_DATA") / "chat/billed.jsonl"
    recordings = [json.loads(line) for line in path.read_bytes().splitlines()]
    accuracy(recordings)
    speed(recordings, samples)


def accuracy(recordings: list[dict[str, Any]]) -> None:
    from tokmill.prompts.counting import count_request

    tallies: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for row in recordings:
        billed = row["usage"].get("prompt_tokens") or row["usage"]["input_tokens"]
        ours = count_request(row["request"], model=row["model"])
        cookbook = count_request(row["request"], model=row["model"], rules="cookbook")
        for kind in (row["kind"], "all"):
            tallies[kind].update(
                rows=1,
                exact=int(ours.tokens == billed),
                near=int(abs(ours.tokens - billed) <= 3),
                estimated=int(ours.estimated),
                cookbook=int(cookbook.tokens == billed),
            )

    def line(kind: str) -> list[str]:
        tally = tallies[kind]
        names = ("exact", "near", "estimated", "cookbook")
        shares = [f"{tally[name] / tally['rows']:.1%}" for name in names]
        return [
            kind,
            f"{tally['rows']:,}",
            *shares,
            f"{_TARGETS[kind]}%" if kind in _TARGETS else "",
        ]

    harness.print_table(
        "Requests whose count equals the billed prompt tokens",
        ["kind", "requests", "exact", "within 3", "marked estimated", "cookbook exact", "target"],
        [line(kind) for kind in (*_KINDS, "all") if kind in tallies],
    )


def speed(recordings: list[dict[str, Any]], samples: int) -> None:
    path = harness.WORK / "chat-conversations.parquet"
    _write_conversations(recordings, path)
    totals = set()

    def seconds_of(contender: Any) -> float:
        seconds, tokens = harness.in_fresh_process(contender, path)
        totals.add(tokens)
        return float(seconds)

    contenders = {
        "cookbook loop over tiktoken": lambda: seconds_of(time_cookbook),
        "tokmill chat": lambda: seconds_of(time_job),
    }
    medians = harness.medians(contenders, samples)
    if len(totals) != 1:
        raise AssertionError(f"the contenders' totals differ: {totals}")
    peer = medians["cookbook loop over tiktoken"]
    harness.print_table(
        f"{_CONVERSATIONS:,} plain conversations in Parquet ({totals.pop():,} tokens), one thread, "
        "from opening the file to the total",
        ["counter", "seconds", "times as fast"],
        [[name, f"{seconds:.2f}", f"{peer / seconds:.1f}"] for name, seconds in medians.items()],
    )


def _write_conversations(recordings: list[dict[str, Any]], path: Path) -> None:
    """Each message is a few lines of the recorded ones, so that no two conversations are alike."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    texts = (m.get("content") for row in recordings for m in row["request"].get("messages", ()))
    lines = sorted({line for text in texts if isinstance(text, str) for line in text.split("\n")})
    lines = [line for line in lines if 0 < len(line) < 400]
    rng = random.Random(0)

    def conversation() -> list[dict[str, str]]:
        roles = ["system", *["user", "assistant"] * rng.randrange(3), "user"]
        return [
            {"role": role, "content": "\n".join(rng.choices(lines, k=rng.randrange(1, 5)))}
            for role in roles
        ]

    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"messages": [conversation() for _ in range(_CONVERSATIONS)]})
    pq.write_table(table, path, row_group_size=20_000)


def time_cookbook(path: str) -> tuple[float, int]:
    import pyarrow.parquet as pq

    from tests.oracles import tiktoken_encoding

    encode = tiktoken_encoding("o200k_base").encode_ordinary
    start, total = time.perf_counter(), 0
    for batch in pq.ParquetFile(path).iter_batches(1024, use_threads=False):
        for messages in batch["messages"].to_pylist():
            total += 3
            for message in messages:
                total += 3 + len(encode(message["role"])) + len(encode(message["content"]))
    return time.perf_counter() - start, total


def time_job(path: str) -> tuple[float, int]:
    """The whole job, with its limits, costs and summary. Like the peer, it has loaded already."""
    from tokmill_jobs.chat.command import chat

    from tokmill.runner import runner

    arguments = [path, "--model", "gpt-4o", "--workers", "1"]
    job, options, *_ = chat.invocation(chat.make_context("chat", arguments).params)
    job.warm_up()
    start = time.perf_counter()
    summary = runner.run(job, options)
    return time.perf_counter() - start, summary["totals"]["prompt_tokens"]
