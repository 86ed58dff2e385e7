"""This suite measures the speed and memory of `cache` on one thread.

It also times kvcache-simulator, and compares predicted hits with those in recorded logs.
"""

import shutil
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import (
    TOKMILL,
    WORK,
    call_process,
    in_fresh_process,
    medians,
    print_table,
    reference_data,
    run_process,
)

INPUTS = WORK / "cache"
TRACE = INPUTS / "trace.jsonl"
ID_COLUMNS = {"prompt_column": "prompt_ids", "reply_column": "reply_ids"}
BLOCK_SIZE = 16
# Each capacity is half as large again as the last, in whole blocks.
CAPACITIES = [int(32_768 * 1.5**step) // BLOCK_SIZE * BLOCK_SIZE for step in range(10)]

_TENANTS = 64
_CONCURRENT_TENANTS = 16
_ROWS_PER_GROUP = 4096
_SIMULATED_MODEL = "qwen3-8b"
_AGREEMENT_KEYS = (
    "requests",
    "both_miss",
    "both_hit",
    "equal_hits",
    "close_hits",
    "only_predicted",
    "only_logged",
    "unseen_hits",
)


def run(samples: int) -> None:
    reference = reference_data()
    agreement(reference / "calls/recorded.jsonl.zst")
    if not TRACE.exists():
        call_process(write_inputs, reference / "drafts/agent.parquet")
    speed(samples)
    against_the_simulator(samples)
    memory()


def write_inputs(recorded_agent: str) -> None:
    import numpy as np
    import pyarrow.parquet as pq

    import tokmill

    INPUTS.mkdir(parents=True, exist_ok=True)
    agents = _as_many_tenants(pq.read_table(recorded_agent, columns=list(ID_COLUMNS.values())))
    pq.write_table(agents, INPUTS / "agents.parquet", row_group_size=_ROWS_PER_GROUP)

    random_ids = np.random.default_rng(0).integers(0, 200_000, 10**8, np.int32)
    unrelated = _cut_into_requests(random_ids, prompt_tokens=2400, reply_tokens=100)
    pq.write_table(unrelated, INPUTS / "new.parquet", row_group_size=_ROWS_PER_GROUP)
    short = _cut_into_requests(random_ids[: 10**7], prompt_tokens=5, reply_tokens=5)
    pq.write_table(short, INPUTS / "short.parquet")

    # The trace is written last, so it shows that the inputs are complete.
    tokmill.cache(agents, block_size=BLOCK_SIZE, trace=TRACE, **ID_COLUMNS)


def _as_many_tenants(requests: Any) -> Any:
    """Copy the requests for each tenant, in other ids so that no two tenants share a prefix."""
    import numpy as np
    import pyarrow as pa

    def add_to_ids(column: Any, amount: int) -> Any:
        lists = column.combine_chunks()
        return pa.ListArray.from_arrays(lists.offsets, lists.values.to_numpy() + np.int32(amount))

    tables = []
    for tenant in range(_TENANTS):
        columns = [add_to_ids(column, tenant) for column in requests.columns]
        tables.append(pa.table(columns, requests.column_names))
    # Several tenants at a time send their requests by turns, so that capacity matters.
    rows = np.arange(_TENANTS * len(requests)).reshape(-1, _CONCURRENT_TENANTS, len(requests))
    return pa.concat_tables(tables).take(rows.swapaxes(1, 2).ravel())


def _cut_into_requests(ids: Any, prompt_tokens: int, reply_tokens: int) -> Any:
    import pyarrow as pa

    rows = ids.reshape(-1, prompt_tokens + reply_tokens)
    prompts = pa.FixedSizeListArray.from_arrays(rows[:, :prompt_tokens].ravel(), prompt_tokens)
    replies = pa.FixedSizeListArray.from_arrays(rows[:, prompt_tokens:].ravel(), reply_tokens)
    return pa.table({"prompt_ids": prompts, "reply_ids": replies})


def time_job(name: str, options: dict[str, Any]) -> tuple[float, int]:
    """Return the seconds from a file to its summary, and its prompt tokens."""
    import tokmill

    tokmill.cache(INPUTS / name, head=50, **options)  # loads the kernels
    start = time.perf_counter()
    summary = tokmill.cache(INPUTS / name, workers=1, **options).summary
    return time.perf_counter() - start, summary["totals"]["prompt_tokens"]


def speed(samples: int) -> None:
    rows = [
        _speed_row("agents", samples, policy="vllm", capacity=CAPACITIES),
        _speed_row("agents", samples, policy="sglang", capacity=CAPACITIES),
        _speed_row("agents", samples, policy="openai", model="gpt-4o"),
        _speed_row("agents", samples, policy="anthropic", model="claude-sonnet-4-5"),
        _speed_row("new", samples, policy="vllm", capacity=CAPACITIES),
    ]
    headers = ["traffic", "policy", "prompt tokens", "seconds", "million a second"]
    print_table("From ids in Parquet to the summary, on one thread", headers, rows)


def _speed_row(traffic: str, samples: int, **options: Any) -> list[str]:
    name = f"{traffic}.parquet"
    runs = sorted(in_fresh_process(time_job, name, options | ID_COLUMNS) for _ in range(samples))
    seconds, tokens = runs[samples // 2]  # the median run
    millions_per_second = tokens / seconds / 1e6
    return [
        traffic,
        options["policy"],
        f"{tokens:,}",
        f"{seconds:.2f}",
        f"{millions_per_second:.0f}",
    ]


def time_simulator() -> float:
    """Time the simulator's C++ core on the trace, for LRU alone. Compiling it is not timed."""
    from kvcache_sim.cpp_backend import ensure_cpp_simulator, run_cpp_sweep
    from kvcache_sim.trace import parse_trace_file

    ensure_cpp_simulator()
    start = time.perf_counter()
    trace = parse_trace_file(TRACE)
    sweep = run_cpp_sweep(
        trace,
        capacities=[capacity // BLOCK_SIZE for capacity in CAPACITIES],
        policies=["lru"],
        warmup_requests=trace.request_count // 2,
    )
    assert all(result.hitTokens for result in sweep.results.values())
    return time.perf_counter() - start


def _simulator_command() -> list[object]:
    """Return the command for the same capacities, which it takes as GiB of some model's cache."""
    from kvcache_sim import calculate_cache_size, load_models_data
    from kvcache_sim.calculator import models_by_id

    model = models_by_id(load_models_data())[_SIMULATED_MODEL]
    gib_per_token = calculate_cache_size(model, tokens=1).bytes_per_token / 2**30
    budgets = ",".join(str(capacity * gib_per_token) for capacity in CAPACITIES)
    command = [sys.executable, "-m", "kvcache_sim", "run", "--trace", TRACE, "--policies=lru"]
    return [*command, "--model", _SIMULATED_MODEL, "--format", "json", "--budgets-gib", budgets]


def against_the_simulator(samples: int) -> None:
    their_command = _simulator_command()
    capacity_flags = [f"--capacity={capacity}" for capacity in CAPACITIES]
    our_command = [*TOKMILL, "cache", TRACE, "--workers=1", *capacity_flags]
    assert len(run_process(*their_command).json()["points"]) == len(CAPACITIES)

    def time_our_function() -> float:
        seconds, _ = in_fresh_process(time_job, TRACE.name, {"capacity": CAPACITIES})
        return float(seconds)

    contenders = {
        "theirs in Python": lambda: in_fresh_process(time_simulator),
        "ours in Python": time_our_function,
        "theirs as commands": lambda: run_process(*their_command).seconds,
        "ours as commands": lambda: run_process(*our_command).seconds,
    }
    times = medians(contenders, samples)
    rows = []
    for label in ("in Python", "as commands"):
        theirs = times[f"theirs {label}"]
        ours = times[f"ours {label}"]
        rows.append([label, f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.1f}x"])
    title = f"Seconds from a trace of {TRACE.stat().st_size / 1e6:.0f} MB to ten capacities"
    print_table(title, ["", "kvcache-simulator", "tokmill", "ratio"], rows)


def memory() -> None:
    shutil.rmtree(INPUTS / "repeated", ignore_errors=True)
    for number in range(5):
        partition = INPUTS / f"repeated/copy={number}"  # Equal files in one folder may count once.
        partition.mkdir(parents=True)
        shutil.copyfile(INPUTS / "agents.parquet", partition / "agents.parquet")
    flags = ["--prompt-column=prompt_ids", "--reply-column=reply_ids", "--workers=1", "--json"]
    rows = []
    for name in ("agents.parquet", "repeated", "new.parquet", "short.parquet"):
        process = run_process(*TOKMILL, "cache", INPUTS / name, *flags)
        totals = process.json()["totals"]
        new_tokens = totals["prompt_tokens"] - totals["reusable_tokens"]
        figures = [totals["requests"], totals["prompt_tokens"], new_tokens, round(process.peak_mb)]
        rows.append([name, *(f"{figure:,}" for figure in figures)])
    print_table("Memory", ["input", "requests", "prompt tokens", "new ones", "peak MB"], rows)


def agreement(path: Path) -> None:
    rows = []
    for policy in ("openai", "anthropic"):
        summary = run_process(*TOKMILL, "cache", path, "--policy", policy, "--json").json()
        counts = [summary["agreement"].get(key) for key in _AGREEMENT_KEYS]
        rows.append([policy, *counts])
    title = "Predicted and logged hits of the recorded calls"
    print_table(title, ["policy", *_AGREEMENT_KEYS], rows)
