"""Reading JSON Lines, CSV, many small files and a huge line; what a sample reads and says."""

import functools
import json
from typing import Any

from benchmarks import corpora, scripts
from benchmarks.harness import (
    TOKMILL,
    WORK,
    Process,
    call_process,
    in_fresh_process,
    medians,
    print_table,
    run_process,
)

INPUTS = WORK / "inputs"


def write_inputs() -> None:
    import msgspec
    import pyarrow as pa
    import pyarrow.parquet as pq
    from pyarrow import csv

    def lines(column: Any) -> bytes:
        rows = ({"id": n, "text": text} for n, text in enumerate(column.to_pylist()))
        return msgspec.json.Encoder().encode_lines(rows)

    for folder in ("tiny-jsonl", "tiny-parquet"):
        (INPUTS / folder).mkdir(parents=True, exist_ok=True)
    long = pa.chunked_array([corpora.column(name) for name in ("prose", "code", "multilingual")])
    short = corpora.column(corpora.SHORT_ROWS)
    (INPUTS / "long.jsonl").write_bytes(lines(long))
    (INPUTS / "short.jsonl").write_bytes(lines(short) * 3)
    (INPUTS / "large.jsonl").write_bytes(lines(long) * 8)
    csv.write_csv(pa.table({"text": pa.chunked_array(long.chunks * 8)}), INPUTS / "large.csv")
    (INPUTS / "tiny.jsonl").write_bytes(lines(short[:20_000]))
    pq.write_table(pa.table({"text": short[:20_000]}), INPUTS / "tiny.parquet")
    for number in range(2000):
        some = short[10 * number :][:10]
        (INPUTS / f"tiny-jsonl/{number}.jsonl").write_bytes(lines(some))
        pq.write_table(pa.table({"text": some}), INPUTS / f"tiny-parquet/{number}.parquet")
    (INPUTS / "huge-line.jsonl").write_bytes(b'{"text":"a","other":[%s[]]}' % (b"[]," * 40_000_000))
    (INPUTS / "complete").touch()


def count(name: str, workers: int = 2) -> Process:
    return run_process(*TOKMILL, "count", INPUTS / name, "--json", "--workers", workers)


def ratio(what: str, slower: Any, faster: Any, samples: int) -> list[str]:
    found = medians({"a": lambda: slower().seconds, "b": lambda: faster().seconds}, samples)
    return [what, f"{found['a']:.2f}", f"{found['b']:.2f}", f"{found['a'] / found['b']:.2f}x"]


def against_gigatoken(samples: int) -> None:
    rows = []
    for name in ("long.jsonl", "short.jsonl"):
        script = functools.partial(call_process, scripts.lines_with_gigatoken, INPUTS / name)
        assert json.loads(script().stdout) == json.loads(count(name).stdout)["totals"]["tokens"]
        rows.append(ratio(name, script, functools.partial(count, name), samples))
    print_table("JSON Lines, whole process", ["Input", "gigatoken, s", "tokmill, s", "Ratio"], rows)


def on_two_workers(samples: int) -> None:
    rows = [
        ratio(name, *(functools.partial(count, name, n) for n in (1, 2)), min(samples, 3))
        for name in ("large.jsonl", "large.csv")
    ]
    print_table("One large file", ["Input", "One worker, s", "Two, s", "Ratio"], rows)


def tiny_files(samples: int) -> None:
    rows = [
        ratio(kind, *(functools.partial(count, f"tiny{sign}{kind}") for sign in "-."), samples)
        for kind in ("jsonl", "parquet")
    ]
    print_table("20,000 rows", ["Format", "In 2,000 files, s", "In one, s", "Ratio"], rows)
    print(f"\nA line of 120 MB with an unwanted field: {count('huge-line.jsonl').peak_mb:.0f} MB.")


def sample_coverage(seeds: int = 300) -> list[list[str]]:
    """Rows are lognormal, around a mean that is lognormal for each row group."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    import tokmill

    rng, rows = np.random.default_rng(0), []
    for groups, between, within in ((2000, 1.0, 1.0), (2000, 0.3, 1.5), (20, 1.0, 1.5)):
        means = np.repeat(rng.lognormal(1, between, groups), 200_000 // groups)
        sizes = np.ceil(means * rng.lognormal(0, within, len(means))).astype(int)
        table, path = pa.table({"text": [" x" * size for size in sizes]}), INPUTS / "skewed.parquet"
        pq.write_table(table, path, row_group_size=len(table) // groups)
        results = [tokmill.count(path, sample=0.01, seed=seed) for seed in range(seeds)]
        found = [result.summary["estimated_totals"]["tokens"] for result in results]
        covered = np.mean([one["low"] <= sizes.sum() <= one["high"] for one in found])
        width = np.median([(one["high"] - one["low"]) / sizes.sum() for one in found])
        read = len(set(results[0].rows["_row"].to_numpy() * groups // len(table))) / groups
        rows.append(
            [f"{groups:,}", f"{between}, {within}", f"{covered:.1%}", f"{width:.0%}", f"{read:.1%}"]
        )
    return rows


def run(samples: int) -> None:
    if not (INPUTS / "complete").exists():
        in_fresh_process(write_inputs)
    for suite in (against_gigatoken, on_two_workers, tiny_files):
        suite(samples)
    headers = ["Row groups", "Sigma between, within", "Covered", "Width", "Row groups read"]
    print_table("A 1% sample of skewed data", headers, in_fresh_process(sample_coverage))
