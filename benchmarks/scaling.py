"""More workers, more input, more files and more groups: time and peak memory of `tokmill count`."""

import functools
import json
import shutil
from pathlib import Path

from benchmarks import corpora
from benchmarks.harness import (
    TOKMILL,
    WORK,
    Process,
    in_fresh_process,
    medians,
    print_table,
    run_process,
)

INPUTS = WORK / "scaling"


def write_inputs() -> None:
    import msgspec
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    prose, code, short = map(corpora.column, ("prose", "code", corpora.SHORT_ROWS))
    hundred_mb = pa.chunked_array([prose, code[:3600]])
    lines = b"".join(msgspec.json.encode({"text": t}) + b"\n" for t in hundred_mb.to_pylist())

    def one_row_group(name: str, column: pa.ChunkedArray, **others: np.ndarray) -> None:
        table, path = pa.table({"text": column, **others}), INPUTS / f"{name}.parquet"
        pq.write_table(table, path, row_group_size=len(table), compression="zstd")

    (INPUTS / "files").mkdir(parents=True, exist_ok=True)
    for times in (1, 10):
        one_row_group(f"group-x{times}", pa.chunked_array(hundred_mb.chunks * times))
        (INPUTS / f"lines-x{times}.jsonl").write_bytes(lines * times)
        (INPUTS / f"corpora-x{times}").mkdir(exist_ok=True)
        for copy in range(times):
            for path in corpora.folder().glob("*.parquet"):
                shutil.copy(path, INPUTS / f"corpora-x{times}/{copy}-{path.name}")
    one_row_group("short-rows", pa.chunked_array([short] * 30))
    one_row_group("groups", short, user=np.arange(len(short)) % 100_000)
    for number in range(1000):
        pq.write_table(
            pa.table({"text": prose[11 * number :][:11]}), INPUTS / f"files/{number}.parquet"
        )
    (INPUTS / "complete").touch()


def count(name: str, *options: object, workers: int = 2) -> Process:
    return run_process(*TOKMILL, "count", INPUTS / name, "--json", "--workers", workers, *options)


def fresh_out() -> Path:
    shutil.rmtree(WORK / "out", ignore_errors=True)
    return WORK / "out"


def run(samples: int) -> None:
    if not (INPUTS / "complete").exists():
        in_fresh_process(write_inputs)
    count("files", "--head", 1)

    def seconds(name: str, workers: int) -> float:
        return count(name, workers=workers).seconds

    rows = []
    for what, name in (
        ("The corpora ten times, 1.8 GB", "corpora-x10"),
        ("30 million short rows in one row group, 1.5 GB", "short-rows.parquet"),
    ):
        contenders = {str(n): functools.partial(seconds, name, n) for n in (1, 2)}
        one, two = medians(contenders, min(samples, 3)).values()
        rows.append([what, f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}x"])
    print_table("Workers, seconds", ["Input", "One", "Two", "Speed ratio"], rows)

    rows = [
        [what, *(f"{count(name.format(n), '-o', fresh_out()).peak_mb:.0f}" for n in (1, 10))]
        for what, name in (
            ("The corpora, 178 MB", "corpora-x{}"),
            ("One row group, 100 MB", "group-x{}.parquet"),
            ("JSON Lines, 100 MB", "lines-x{}.jsonl"),
        )
    ]
    print_table("Peak memory with two workers and --out, MB", ["Input", "Once", "Ten times"], rows)

    runs = {
        "1,000 files, first run": count("files", "-o", fresh_out()),
        "1,000 files, unchanged": count("files", "-o", WORK / "out"),
        "A million rows in 100,000 groups": count(
            "groups.parquet", "--group-by", "user", "-o", fresh_out()
        ),
    }
    rows = [
        [
            what,
            f"{ran.seconds:.2f}",
            f"{ran.peak_mb:.0f}",
            json.loads(ran.stdout)["shards"]["computed"],
        ]
        for what, ran in runs.items()
    ]
    print_table("Files and groups", ["Run", "Seconds", "Peak MB", "Shards computed"], rows)
