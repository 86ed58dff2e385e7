"""This suite measures a ledger's size and its time at scale, and simulates 10,000 histories."""

import json
import logging
import random
import shutil
import statistics
import tempfile
import uuid
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import transcripts
from benchmarks.harness import TOKMILL, WORK, FinishedProcess, print_table, run_process, write_once

HISTORIES = 10_000
INPUTS = WORK / "ledger"
BILL_FLAGS = ("--missing=keep", "--group-by=_time:day", "--json")
_LOGS = WORK / "ledger-logs"
_MILLION_CALLS = WORK / "ledger-million"
_OUT = WORK / "out"


def run(samples: int) -> None:
    sizes()
    at_scale()
    new_questions(samples)
    simulate(range(HISTORIES))


def sizes() -> None:
    """Bill each kind of log into a new ledger, and weigh the whole folder."""
    write_once(write_logs, _LOGS)
    inputs: dict[str, list[object]] = {
        "Transcripts, in 600 files": [_LOGS / "transcripts"],
        "The same, in one file": [_LOGS / "transcript.jsonl"],
        "Rows of usage, with ids": [_LOGS / "usage.jsonl", "--map=id=call"],
        "Rows of usage": [_LOGS / "usage.jsonl"],
    }
    rows = []
    for label, arguments in inputs.items():
        shutil.rmtree(_OUT, ignore_errors=True)
        summary = run_process(*TOKMILL, "chat", *arguments, "-o", _OUT, *BILL_FLAGS).json()
        calls = summary["totals"]["calls"]
        sizes = [f"{bytes_in(folder) / calls:.0f}" for folder in (_OUT / "rows", _OUT)]
        rows.append([label, f"{calls:,}", *sizes])
    headers = ["Log", "Calls", "In rows/", "In all (target: 150)"]
    print_table("Bytes that a ledger keeps for a call", headers, rows)


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def write_logs() -> None:
    transcripts.write_transcripts(_LOGS / "transcripts")
    with (_LOGS / "transcript.jsonl").open("wb") as whole:
        for path in sorted((_LOGS / "transcripts").rglob("*.jsonl")):
            whole.write(path.read_bytes())
    write_usage(_LOGS / "usage.jsonl", rows=200_000)


def write_usage(path: Path, rows: int) -> None:
    rng = random.Random(0)
    with path.open("w") as file:
        for number in range(rows):
            prompt = rng.randrange(100, 30_000)
            row = {
                "call": str(uuid.UUID(int=rng.getrandbits(128))),
                "timestamp": 1_780_000_000 + 10 * number + round(rng.random(), 3),
                "model": rng.choice(["gpt-4o", "gpt-4.1-mini", "gemini-2.5-flash"]),
                "usage": {
                    "prompt_tokens": prompt,
                    "completion_tokens": rng.randrange(2000),
                    "prompt_tokens_details": {"cached_tokens": rng.randrange(prompt)},
                },
            }
            print(json.dumps(row), file=file)


def write_inputs() -> None:
    _write_files_that_start_alike(INPUTS / "alike")
    _write_a_year_of_days(INPUTS / "year")
    _write_a_million_groups(INPUTS / "million.parquet")


def _write_files_that_start_alike(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shared_line = json.dumps({"text": "The same long system prompt. " * 200})
    for number in range(5000):
        distinct_line = json.dumps({"text": "x" * number})
        (folder / f"{number}.jsonl").write_text(f"{shared_line}\n{distinct_line}\n")


def _write_a_year_of_days(folder: Path) -> None:
    import numpy as np

    folder.mkdir(parents=True, exist_ok=True)
    users = [f"user-{number}" for number in range(2000)]
    for day in np.arange("2025-01", "2026-01", dtype="datetime64[D]"):
        rows = ({"text": "a call", "user": user, "at": str(day)} for user in users)
        (folder / f"{day}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def _write_a_million_groups(path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    users = [f"user-{number}" for number in range(1_000_000)]
    pq.write_table(pa.table({"text": users, "user": users}), path)


def _update_ledger(name: str, *flags: str) -> FinishedProcess:
    return run_process(*TOKMILL, "count", INPUTS / name, "-o", _OUT, "--missing=keep", *flags)


def _start_ledger(name: str, *flags: str) -> FinishedProcess:
    shutil.rmtree(_OUT, ignore_errors=True)
    return _update_ledger(name, *flags)


def at_scale() -> None:
    write_once(write_inputs, INPUTS)
    runs = {}
    runs["5,000 files that start alike, first run"] = _start_ledger("alike")
    for path in (INPUTS / "alike").iterdir():
        path.touch()
    runs["The same, all touched"] = _update_ledger("alike")
    runs["A million groups"] = _start_ledger("million.parquet", "--group-by=user")
    by_user_and_day = ("--group-by=user", "--group-by=at:day")
    runs["A year of 2,000 users by day, first run"] = _start_ledger("year", *by_user_and_day)
    runs["The same, unchanged"] = _update_ledger("year", *by_user_and_day)
    rows = [
        [label, f"{process.seconds:.1f}", f"{process.peak_mb:.0f}"]
        for label, process in runs.items()
    ]
    print_table("A ledger at scale", ["Run", "Seconds", "Peak MB"], rows)


def new_questions(samples: int) -> None:
    """Ask a ledger of a million calls, beside a bill of their log."""
    write_once(write_a_million_calls, _MILLION_CALLS)
    log = _MILLION_CALLS / "usage.jsonl"
    by_model = ("--group-by=model", "--json")
    commands: dict[str, list[object]] = {
        "A bill of the log, by model": [log, *by_model],
        "The ledger's first run, by day": [log, "-o", _OUT, *BILL_FLAGS],
        "The ledger as an input, by model": [_OUT, *by_model],
        "The same, for its last week": [_OUT, *by_model, "--since=2026-09-14"],
        "The ledger takes other groups and --reprice": [log, "-o", _OUT, *by_model, "--reprice"],
    }
    runs: dict[str, list[FinishedProcess]] = {label: [] for label in commands}
    for _ in range(samples):
        shutil.rmtree(_OUT, ignore_errors=True)
        for label, arguments in commands.items():
            runs[label].append(run_process(*TOKMILL, "chat", *arguments))
    times = {label: statistics.median(run.seconds for run in runs[label]) for label in runs}
    of_the_bill = next(iter(times.values()))
    rows = [
        [label, f"{seconds:.1f}", f"{seconds / of_the_bill:.2f}", f"{runs[label][0].peak_mb:.0f}"]
        for label, seconds in times.items()
    ]
    print_table("New questions", ["Run", "Seconds", "Against the bill", "Peak MB"], rows)


def write_a_million_calls() -> None:
    _MILLION_CALLS.mkdir(parents=True, exist_ok=True)
    write_usage(_MILLION_CALLS / "usage.jsonl", rows=1_000_000)


def simulate(seeds: range, workers: int | None = None) -> None:
    totals: Counter[str] = Counter()
    with ProcessPoolExecutor(workers) as pool:
        for events in pool.map(simulate_history, seeds, chunksize=50):
            totals += events
    rows = [[event, f"{count:,}"] for event, count in totals.items()]
    print_table("Simulated ledgers", ["What", "Count"], rows)
    assert totals["FAILED"] == 0


def simulate_history(seed: int) -> Counter[str]:
    """Run one history of the tests' simulation, and count what happened in it."""
    from tests.runner.ledger import simulation

    logging.disable()
    ram_disk = "/dev/shm" if Path("/dev/shm").is_dir() else None
    with tempfile.TemporaryDirectory(dir=ram_disk) as folder:
        try:
            return simulation.history(seed, Path(folder)) + Counter(histories=1)
        except Exception as error:
            print(f"Seed {seed}: {error!r}", flush=True)
            return Counter(histories=1, FAILED=1)
