"""This suite checks the costs of recorded calls, and times `chat` on four kinds of input.

They are rows of usage, an agent's whole requests, a folder of transcripts, and plain conversations.
"""

import collections
import itertools
import json
import shutil
import time
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import chat_inputs, transcripts
from benchmarks.chat_inputs import CONVERSATIONS, USAGE_ROWS, JsonObject
from benchmarks.harness import (
    TOKMILL,
    WORK,
    in_fresh_process,
    medians,
    print_table,
    reference_data,
    run_process,
)

_RIGHT = "right"
_WRONG_AND_MARKED = "wrong, and marked"
_WRONG_WITHOUT_MARK = "wrong, with no mark"
_NO_KNOWN_PRICE = "with no known price"
_OUTCOMES = (_RIGHT, _WRONG_AND_MARKED, _WRONG_WITHOUT_MARK, _NO_KNOWN_PRICE)

_GENAI_PRICES_ROWS = 10_000  # it is too slow to be timed on all of them
# The cookbook's recipe adds these to the tokens of the text.
_TOKENS_PER_MESSAGE = 3
_TOKENS_PER_REPLY = 3


def run(samples: int) -> None:
    folder = reference_data()
    lines = (folder / "chat/billed.jsonl").read_bytes().splitlines()
    recordings = [json.loads(line) for line in lines]
    WORK.mkdir(parents=True, exist_ok=True)
    check_costs(folder / "calls/recorded.jsonl.zst")
    on_logs(recordings, samples)
    on_transcripts(samples)
    on_conversations(recordings, samples)


def check_costs(path: Path) -> None:
    import pyarrow as pa

    import tokmill

    lines = pa.input_stream(path).read().splitlines()
    outcomes: collections.Counter[str] = collections.Counter()
    for row, line in zip(tokmill.chat(path).rows.to_pylist(), lines, strict=True):
        outcomes[_outcome(row, json.loads(line)["expected"])] += 1
    cells = [f"{outcomes[outcome]:,}" for outcome in _OUTCOMES]
    print_table("Costs of recorded calls", _OUTCOMES, [cells])


def _outcome(row: JsonObject, expected: JsonObject) -> str:
    expected_cost = expected.get("logged_cost_usd") or expected["cost_usd"]
    cost = row["cost_usd"]
    if expected_cost is None:
        return _NO_KNOWN_PRICE
    if cost is not None and abs(cost - Decimal(expected_cost)) < 1e-10:
        return _RIGHT
    if cost is None or row["estimated"]:
        return _WRONG_AND_MARKED
    return _WRONG_WITHOUT_MARK


def on_logs(recordings: list[JsonObject], samples: int) -> None:
    usage_log = WORK / "chat-usage.jsonl"
    agent_log = WORK / "chat-agent.jsonl"
    chat_inputs.write_usage_log(usage_log)
    chat_inputs.write_agent_log(recordings, agent_log)
    contenders = {
        "usage": partial(in_fresh_process, time_log, usage_log),
        "usage peer": partial(in_fresh_process, time_genai_prices, usage_log),
        "agent": partial(in_fresh_process, time_log, agent_log),
        "agent peer": partial(in_fresh_process, time_parsing, agent_log),
    }
    seconds = medians(contenders, samples)

    usage_row = [
        f"{USAGE_ROWS:,} rows of usage",
        f"{USAGE_ROWS / seconds['usage']:,.0f} rows/s",
        f"{USAGE_ROWS / seconds['usage peer']:,.0f} rows/s",
        "a loop over genai-prices",
        "300,000 rows/s",
    ]
    megabytes = agent_log.stat().st_size / 1e6
    agent_row = [
        f"{megabytes:.0f} MB of an agent's requests",
        f"{megabytes / seconds['agent']:.0f} MB/s",
        f"{megabytes / seconds['agent peer']:.0f} MB/s",
        "json.loads alone",
        "80 MB/s",
    ]
    title = "JSON Lines on two threads, from opening the file to the summary"
    headers = ["log", "tokmill chat", "peer", "what the peer is", "target"]
    print_table(title, headers, [usage_row, agent_row])


def time_log(path: str) -> float:
    seconds, _ = _time_chat(path, workers=2)
    return seconds


def time_genai_prices(path: str) -> float:
    """Time the pricing of the first rows, and scale that up to the whole file."""
    import genai_prices

    start = time.perf_counter()
    with Path(path).open() as file:
        for line in itertools.islice(file, _GENAI_PRICES_ROWS):
            row = json.loads(line)
            provider = _provider_of(row["model"])
            flavor = "default" if provider == "anthropic" else "chat"
            genai_prices.extract_usage(row, provider_id=provider, api_flavor=flavor).calc_price()
    return (time.perf_counter() - start) * USAGE_ROWS / _GENAI_PRICES_ROWS


def _provider_of(model: str) -> str:
    if "claude" in model:
        return "anthropic"
    if "gemini" in model:
        return "google"
    return "openai"


def time_parsing(path: str) -> float:
    start = time.perf_counter()
    with Path(path).open("rb") as file:
        for line in file:
            json.loads(line)
    return time.perf_counter() - start


def on_transcripts(samples: int, folder: Path | None = None) -> None:
    """Time the command on a folder of Claude Code's transcripts, or else on made-up ones."""
    if not folder:
        folder = WORK / "chat-transcripts"
        in_fresh_process(transcripts.write_transcripts, folder)
    files = sorted(folder.rglob("*.jsonl"), key=lambda path: path.stat().st_size)
    peer = "msgspec decodes every line"
    contenders = {peer: partial(in_fresh_process, time_decoding, folder)}
    for workers, is_stored in itertools.product((1, 2), (False, True)):
        name = f"tokmill chat --workers {workers}" + (" --out" if is_stored else "")
        contenders[name] = partial(_cpu_after_start, folder, files[0], workers, is_stored=is_stored)
    seconds = medians(contenders, samples)
    megabytes = sum(path.stat().st_size for path in files) / 1e6
    title = f"{megabytes:.0f} MB of transcripts in {len(files)} files"
    headers = ["reader", "CPU seconds after start-up", "times msgspec's (target: 2.5)"]
    rows = [[name, f"{cpu:.2f}", f"{cpu / seconds[peer]:.1f}"] for name, cpu in seconds.items()]
    print_table(title, headers, rows)


def _cpu_after_start(folder: Path, smallest_file: Path, workers: int, *, is_stored: bool) -> float:
    """Start-up is taken to be all that a run on the smallest file takes."""
    out = WORK / "chat-transcripts-out"
    flags = ["--json", "--workers", workers, *(["--out", out] if is_stored else [])]

    def cpu_seconds(path: Path) -> float:
        shutil.rmtree(out, ignore_errors=True)
        return run_process(*TOKMILL, "chat", path, *flags).cpu_seconds

    return cpu_seconds(folder) - cpu_seconds(smallest_file)


def time_decoding(folder: str) -> float:
    import msgspec

    decode = msgspec.json.Decoder().decode
    start = time.process_time()
    for path in Path(folder).rglob("*.jsonl"):
        with path.open("rb") as file:
            for line in file:
                decode(line)
    return time.process_time() - start


def on_conversations(recordings: list[JsonObject], samples: int) -> None:
    path = WORK / "chat-conversations.parquet"
    chat_inputs.write_conversations(recordings, path)
    token_totals = set()

    def sample(timer: Callable[[str], tuple[float, int]]) -> float:
        seconds, tokens = in_fresh_process(timer, path)
        token_totals.add(tokens)
        return float(seconds)

    peer = "cookbook loop over tiktoken"
    contenders = {
        peer: partial(sample, time_cookbook),
        "tokmill chat": partial(sample, time_conversations),
    }
    times = medians(contenders, samples)
    if len(token_totals) != 1:
        raise AssertionError(f"the contenders' totals differ: {token_totals}")
    title = (
        f"{CONVERSATIONS:,} plain conversations in Parquet ({token_totals.pop():,} tokens), "
        "one thread, from opening the file to the total"
    )
    rows = [
        [name, f"{seconds:.2f}", f"{times[peer] / seconds:.1f}"] for name, seconds in times.items()
    ]
    print_table(title, ["counter", "seconds", "times as fast"], rows)


def time_cookbook(path: str) -> tuple[float, int]:
    """Count by the recipe of OpenAI's cookbook. Return the seconds and the prompt tokens."""
    import pyarrow.parquet as pq

    from tests.oracles import tiktoken_encoding

    encode = tiktoken_encoding("o200k_base").encode_ordinary
    tokens = 0
    start = time.perf_counter()
    for batch in pq.ParquetFile(path).iter_batches(1024, use_threads=False):
        for messages in batch["messages"].to_pylist():
            tokens += _TOKENS_PER_REPLY
            for message in messages:
                text_tokens = len(encode(message["role"])) + len(encode(message["content"]))
                tokens += _TOKENS_PER_MESSAGE + text_tokens
    return time.perf_counter() - start, tokens


def time_conversations(path: str) -> tuple[float, int]:
    return _time_chat(path, model="gpt-4o", workers=1)


def _time_chat(path: str, **options: Any) -> tuple[float, int]:
    """Return the seconds of the whole job, with its limits, costs and summary, and its tokens."""
    from tokmill.runner import runner
    from tokmill.tasks.chat import ChatOptions

    # The peers have loaded before they are timed, so a short run loads tokmill too.
    runner.run(ChatOptions(inputs=path, head=10, **options).job())
    job = ChatOptions(inputs=path, **options).job()
    start = time.perf_counter()
    summary = runner.run(job).summary
    return time.perf_counter() - start, summary["totals"]["prompt_tokens"]
