"""Bills against recorded calls, and the speed of usage rows, agent logs and plain conversations."""

import collections
import json
import random
import time
from decimal import Decimal
from pathlib import Path
from typing import Any

from benchmarks import harness

_CONVERSATIONS = 100_000
_USAGE_ROWS = 1_000_000
_AGENT_BYTES = 200_000_000
_MODELS = ("gpt-4o", "gpt-5", "gpt-4.1-mini", "claude-sonnet-4-5", "gemini-2.5-flash")


def run(samples: int) -> None:
    folder = harness.folder_from("TOKMILL_REFERENCE_DATA")
    recordings = [
        json.loads(line) for line in (folder / "chat/billed.jsonl").read_bytes().splitlines()
    ]
    harness.WORK.mkdir(parents=True, exist_ok=True)
    bills(folder / "calls/recorded.jsonl.zst")
    logs(recordings, samples)
    speed(recordings, samples)


def bills(path: Path) -> None:
    import pyarrow as pa

    import tokmill

    tally = collections.Counter[str]()
    lines = pa.input_stream(path).read().splitlines()
    for row, line in zip(tokmill.chat(path).rows.to_pylist(), lines, strict=True):
        expected = json.loads(line)["expected"]
        if (cost := expected.get("logged_cost_usd") or expected["cost_usd"]) is None:
            tally["with no known price"] += 1
        elif row["cost_usd"] is not None and abs(row["cost_usd"] - Decimal(cost)) < 1e-10:
            tally["right"] += 1
        else:
            is_marked = row["estimated"] or row["cost_usd"] is None
            tally["wrong, and marked" if is_marked else "wrong, with no mark"] += 1
    names = ("right", "wrong, and marked", "wrong, with no mark", "with no known price")
    harness.print_table("Costs of recorded calls", names, [[f"{tally[n]:,}" for n in names]])


def logs(recordings: list[dict[str, Any]], samples: int) -> None:
    usage, agent = harness.WORK / "chat-usage.jsonl", harness.WORK / "chat-agent.jsonl"
    _write_usage(usage)
    _write_agent_log(recordings, agent)
    contenders = {
        "usage": lambda: float(harness.in_fresh_process(time_log, usage)),
        "usage peer": lambda: float(harness.in_fresh_process(time_genai_prices, usage)),
        "agent": lambda: float(harness.in_fresh_process(time_log, agent)),
        "agent peer": lambda: float(harness.in_fresh_process(time_parsing, agent)),
    }
    seconds, megabytes = harness.medians(contenders, samples), agent.stat().st_size / 1e6
    rows = [f"{_USAGE_ROWS / seconds[name]:,.0f} rows/s" for name in ("usage", "usage peer")]
    sizes = [f"{megabytes / seconds[name]:.0f} MB/s" for name in ("agent", "agent peer")]
    harness.print_table(
        "JSON Lines on two threads, from opening the file to the summary",
        ["log", "tokmill chat", "peer", "what the peer is", "target"],
        [
            [f"{_USAGE_ROWS:,} rows of usage", *rows, "a loop over genai-prices", "300,000 rows/s"],
            [f"{megabytes:.0f} MB of an agent's requests", *sizes, "json.loads alone", "80 MB/s"],
        ],
    )


def _write_usage(path: Path) -> None:
    rng = random.Random(0)
    with path.open("w") as file:
        for number in range(_USAGE_ROWS):
            sent, written = rng.randrange(100, 50_000), rng.randrange(2000)
            model, cached = rng.choice(_MODELS), rng.randrange(sent)
            usage: dict[str, Any] = {"prompt_tokens": sent, "completion_tokens": written}
            usage |= {
                "total_tokens": sent + written,
                "prompt_tokens_details": {"cached_tokens": cached},
            }
            if model.startswith("claude"):
                usage = {"input_tokens": sent - cached, "cache_read_input_tokens": cached}
                usage |= {"output_tokens": written, "service_tier": "standard"}
            when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1794312000 + number))
            print(json.dumps({"timestamp": when, "model": model, "usage": usage}), file=file)


def _write_agent_log(recordings: list[dict[str, Any]], path: Path) -> None:
    """Sessions of up to 40 steps. Each request repeats the last, with a call and its result."""
    lines, rng = _lines_of(recordings), random.Random(0)
    tools = [
        one
        for row in recordings
        if row["kind"] == "tools"
        for one in row["request"].get("tools", ())
    ]
    tools = list({one["function"]["name"]: one for one in tools if "function" in one}.values())

    def text(most: int) -> str:
        return "\n".join(rng.choices(lines, k=rng.randrange(1, most)))

    with path.open("w") as file:
        while file.tell() < _AGENT_BYTES:
            messages: list[Any] = [
                {"role": "system", "content": text(80)},
                {"role": "user", "content": text(8)},
            ]
            request = {"model": "gpt-4.1", "tools": rng.sample(tools, 10), "messages": messages}
            for step in range(rng.randrange(5, 40)):
                usage = {"prompt_tokens": 1000 * (step + 1), "completion_tokens": 50}
                print(json.dumps({"request": request, "usage": usage}), file=file)
                function = {"name": "search", "arguments": json.dumps({"query": text(3)})}
                call = {"id": f"call_{rng.random()}", "type": "function", "function": function}
                messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": text(60)})


def _lines_of(recordings: list[dict[str, Any]]) -> list[str]:
    texts = (m.get("content") for row in recordings for m in row["request"].get("messages", ()))
    lines = sorted({line for text in texts if isinstance(text, str) for line in text.split("\n")})
    return [line for line in lines if 0 < len(line) < 400]


def time_log(path: str, **options: Any) -> float:
    return _timed(path, **{"workers": 2} | options)[0]


def time_genai_prices(path: str) -> float:
    """Of a part of the file, scaled up to all of it."""
    import itertools

    import genai_prices

    sampled, start = 10_000, time.perf_counter()
    with Path(path).open() as file:
        for row in map(json.loads, itertools.islice(file, sampled)):
            provider = (
                "anthropic"
                if "claude" in row["model"]
                else "google"
                if "gemini" in row["model"]
                else "openai"
            )
            flavor = "default" if provider == "anthropic" else "chat"
            genai_prices.extract_usage(row, provider_id=provider, api_flavor=flavor).calc_price()
    return (time.perf_counter() - start) * _USAGE_ROWS / sampled


def time_parsing(path: str) -> float:
    start = time.perf_counter()
    with Path(path).open("rb") as file:
        collections.deque(map(json.loads, file), 0)
    return time.perf_counter() - start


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

    lines, rng = _lines_of(recordings), random.Random(0)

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
    return _timed(path, model="gpt-4o", workers=1)


def _timed(path: str, **options: Any) -> tuple[float, int]:
    """The whole job, with its limits, costs and summary. Like its peers, it has loaded already."""
    from tokmill.runner import runner
    from tokmill.tasks.chat import ChatOptions

    runner.run(ChatOptions(inputs=path, head=10, **options).job())
    job, start = ChatOptions(inputs=path, **options).job(), time.perf_counter()
    summary = runner.run(job).summary
    return time.perf_counter() - start, summary["totals"]["prompt_tokens"]
