"""A ledger: 10,000 simulated histories; and time and memory for many files and many groups."""

import collections
import json
import logging
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import TOKMILL, WORK, Process, in_fresh_process, print_table, run_process

HISTORIES = 10_000
INPUTS = WORK / "ledger"


def one_history(seed: int) -> collections.Counter[str]:
    from tests.runner.ledger import simulation

    logging.disable()
    in_memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
    with tempfile.TemporaryDirectory(dir=in_memory) as folder:
        try:
            return simulation.history(seed, Path(folder)) + collections.Counter(histories=1)
        except Exception as error:
            print(f"Seed {seed}: {error!r}", flush=True)
            return collections.Counter({"histories": 1, "FAILED": 1})


def write_inputs() -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    for name in ("alike", "year"):
        (INPUTS / name).mkdir(parents=True, exist_ok=True)
    start = json.dumps({"text": "The same long system prompt. " * 200}) + "\n"
    for number in range(5000):
        own = json.dumps({"text": "x" * number})
        (INPUTS / f"alike/{number}.jsonl").write_text(f"{start}{own}\n")
    for day in np.arange("2025-01", "2026-01", dtype="datetime64[D]"):
        rows = ({"text": "a call", "user": f"user-{n}", "at": str(day)} for n in range(2000))
        (INPUTS / f"year/{day}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    users = [f"user-{number}" for number in range(1_000_000)]
    pq.write_table(pa.table({"text": users, "user": users}), INPUTS / "million.parquet")
    (INPUTS / "complete").touch()


def scale() -> None:
    if not (INPUTS / "complete").exists():
        in_fresh_process(write_inputs)

    def count(name: str, *groups: str, is_first: bool = False) -> Process:
        if is_first:
            shutil.rmtree(WORK / "out", ignore_errors=True)
        grouping = (f"--group-by={group}" for group in groups)
        return run_process(
            *TOKMILL, "count", INPUTS / name, "-o", WORK / "out", "--missing=keep", *grouping
        )

    runs = {"5,000 files that start alike, first run": count("alike", is_first=True)}
    for path in (INPUTS / "alike").iterdir():
        path.touch()
    runs["The same, all touched"] = count("alike")
    runs["A million groups"] = count("million.parquet", "user", is_first=True)
    runs["A year of 2,000 users by day, first run"] = count("year", "user", "at:day", is_first=True)
    runs["The same, unchanged"] = count("year", "user", "at:day")
    rows = [[what, f"{ran.seconds:.1f}", f"{ran.peak_mb:.0f}"] for what, ran in runs.items()]
    print_table("A ledger at scale", ["Run", "Seconds", "Peak MB"], rows)


def simulate(seeds: range, workers: int | None = None) -> None:
    with ProcessPoolExecutor(workers) as pool:
        counts = sum(pool.map(one_history, seeds, chunksize=50), collections.Counter[str]())
    print_table("Simulated ledgers", ["What", "Count"], [[n, f"{c:,}"] for n, c in counts.items()])
    assert not counts["FAILED"]


def run(samples: int) -> None:
    scale()
    simulate(range(HISTORIES))
