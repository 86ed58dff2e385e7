"""`cache` on one thread: its speed and memory, against kvcache-simulator, and against logs."""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import (
    TOKMILL,
    WORK,
    call_process,
    folder_from,
    in_fresh_process,
    medians,
    print_table,
    run_process,
)

FOLDER = WORK / "cache"
TENANTS = 64  # each has its own copy of the recorded agent traffic, in other ids
IDS = {"prompt_column": "prompt_ids", "reply_column": "reply_ids"}
BLOCK = 16
CAPACITIES = [int(32_768 * 1.5**step) // BLOCK * BLOCK for step in range(10)]
_SIMULATED_MODEL = "qwen3-8b"


def run(samples: int) -> None:
    reference = folder_from("TOKMILL_REFERENCE_DATA")
    agreement(reference / "calls" / "recorded.jsonl.zst")
    if not (FOLDER / "trace.jsonl").exists():
        call_process(write_inputs, reference / "drafts" / "agent.parquet")
    speed(samples)
    against_the_simulator(samples)
    memory()


def write_inputs(source: str) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    import tokmill

    agent = pq.read_table(source, columns=list(IDS.values()))

    def of_tenant(tenant: int) -> Iterator[pa.Array]:
        for lists in (column.combine_chunks() for column in agent.columns):
            yield pa.ListArray.from_arrays(
                lists.offsets, lists.values.to_numpy() + np.int32(tenant)
            )

    tables = [pa.table(list(of_tenant(n)), agent.column_names) for n in range(TENANTS)]
    # Sixteen tenants send their requests by turns, so that capacity matters.
    order = np.arange(TENANTS * len(agent)).reshape(-1, 16, len(agent)).swapaxes(1, 2).ravel()
    table = pa.concat_tables(tables).take(order)
    FOLDER.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, FOLDER / "agents.parquet", row_group_size=4096)

    new = np.random.default_rng(0).integers(0, 200_000, 10**8, np.int32).reshape(-1, 2500)
    lists = (
        pa.FixedSizeListArray.from_arrays(p.ravel(), p.shape[1]) for p in np.split(new, [2400], 1)
    )
    pq.write_table(pa.table(list(lists), agent.column_names), FOLDER / "new.parquet", 4096)
    short = new[:4000].reshape(-1, 10)
    lists = (pa.FixedSizeListArray.from_arrays(p.ravel(), 5) for p in np.split(short, 2, 1))
    pq.write_table(pa.table(list(lists), agent.column_names), FOLDER / "short.parquet")
    tokmill.cache(table, block_size=BLOCK, trace=FOLDER / "trace.jsonl", **IDS)


def timed_job(name: str, options: dict[str, Any]) -> tuple[float, int]:
    """The seconds from a file to its summary once the kernels are loaded, and its prompt tokens."""
    import tokmill

    tokmill.cache(FOLDER / name, head=50, **options)
    start = time.perf_counter()
    summary = tokmill.cache(FOLDER / name, workers=1, **options).summary
    return time.perf_counter() - start, summary["totals"]["prompt_tokens"]


def speed(samples: int) -> None:
    rows, curve = [], {"capacity": CAPACITIES}
    for name, policy, more in [
        ("agents", "vllm", curve),
        ("agents", "sglang", curve),
        ("agents", "openai", {"model": "gpt-4o"}),
        ("agents", "anthropic", {"model": "claude-sonnet-4-5"}),
        ("new", "vllm", curve),
    ]:
        options = {"policy": policy, **more, **IDS}
        runs = sorted(
            in_fresh_process(timed_job, f"{name}.parquet", options) for _ in range(samples)
        )
        seconds, tokens = runs[samples // 2]
        rows.append(
            [name, policy, f"{tokens:,}", f"{seconds:.2f}", f"{tokens / seconds / 1e6:.0f}"]
        )
    headers = ["traffic", "policy", "prompt tokens", "seconds", "million a second"]
    print_table("From ids in Parquet to the summary, on one thread", headers, rows)


def timed_simulator() -> float:
    """With its C++ core, which is compiled first, and for LRU alone."""
    from kvcache_sim.cpp_backend import ensure_cpp_simulator, run_cpp_sweep
    from kvcache_sim.trace import parse_trace_file

    ensure_cpp_simulator()
    start = time.perf_counter()
    trace, blocks = parse_trace_file(FOLDER / "trace.jsonl"), [n // BLOCK for n in CAPACITIES]
    half = trace.request_count // 2
    swept = run_cpp_sweep(trace, capacities=blocks, policies=["lru"], warmup_requests=half)
    assert all(result.hitTokens for result in swept.results.values())
    return time.perf_counter() - start


def against_the_simulator(samples: int) -> None:
    from kvcache_sim import calculate_cache_size, load_models_data
    from kvcache_sim.calculator import models_by_id

    model = models_by_id(load_models_data())[_SIMULATED_MODEL]
    gib = calculate_cache_size(model, tokens=1).bytes_per_token / 2**30
    trace, curve = FOLDER / "trace.jsonl", {"capacity": CAPACITIES}
    theirs = [sys.executable, "-m", "kvcache_sim", "run", "--trace", trace, "--policies=lru"]
    theirs += ["--model", _SIMULATED_MODEL, "--format", "json", "--budgets-gib"]
    theirs.append(",".join(str(capacity * gib) for capacity in CAPACITIES))
    ours = [*TOKMILL, "cache", trace, "--workers=1", *(f"--capacity={n}" for n in CAPACITIES)]
    assert len(json.loads(run_process(*theirs).stdout)["points"]) == len(CAPACITIES)
    contenders = {
        "simulator": lambda: in_fresh_process(timed_simulator),
        "trace": lambda: in_fresh_process(timed_job, trace.name, curve)[0],
        "its command": lambda: run_process(*theirs).seconds,
        "our command": lambda: run_process(*ours).seconds,
    }
    seconds = list(medians(contenders, samples).values())
    rows = [
        [name, f"{peer:.2f}", f"{own:.2f}", f"{peer / own:.1f}x"]
        for name, (peer, own) in {"in Python": seconds[:2], "as commands": seconds[2:]}.items()
    ]
    title = f"Seconds from a trace of {trace.stat().st_size / 1e6:.0f} MB to ten capacities"
    print_table(title, ["", "kvcache-simulator", "tokmill", "ratio"], rows)


def memory() -> None:
    repeated = FOLDER / "repeated"
    repeated.mkdir(exist_ok=True)
    for path in (repeated / f"{n}.parquet" for n in range(5)):
        path.write_bytes((FOLDER / "agents.parquet").read_bytes())
    rows = []
    for name in "agents.parquet", "repeated", "new.parquet", "short.parquet":
        flags = (f"--{key.replace('_', '-')}={value}" for key, value in IDS.items())
        process = run_process(*TOKMILL, "cache", FOLDER / name, *flags, "--workers=1", "--json")
        totals = json.loads(process.stdout)["totals"]
        new = totals["prompt_tokens"] - totals["reusable_tokens"]
        figures = totals["requests"], totals["prompt_tokens"], new, round(process.peak_mb)
        rows.append([name, *(f"{figure:,}" for figure in figures)])
    print_table("Memory", ["input", "requests", "prompt tokens", "new ones", "peak MB"], rows)


def agreement(path: Path) -> None:
    names = ("requests", "both_miss", "both_hit", "equal_hits", "close_hits")
    names += ("only_predicted", "only_logged", "unseen_hits")
    rows = []
    for policy in "openai", "anthropic":
        ran = run_process(*TOKMILL, "cache", path, "--policy", policy, "--json")
        rows.append([policy, *map(json.loads(ran.stdout)["agreement"].get, names)])
    print_table("Predicted and logged hits of the recorded calls", ["policy", *names], rows)
