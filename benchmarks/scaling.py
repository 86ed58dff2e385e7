"""This suite measures `tokmill count` with more workers, input, files and groups."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import corpora
from benchmarks.harness import (
    TOKMILL,
    WORK,
    FinishedProcess,
    medians,
    print_table,
    run_process,
    write_once,
)

INPUTS = WORK / "scaling"
_OUT = WORK / "out"
_COPIES = (1, 10)
_FILES = 1000
_ROWS_PER_FILE = 11
_GROUPS = 100_000


def run(samples: int) -> None:
    write_once(write_inputs, INPUTS)
    count("files", "--head", 1)  # the kernels are cached from here on
    more_workers(min(samples, 3))
    more_input()
    more_files_and_groups()


def write_inputs() -> None:
    import msgspec
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    prose = corpora.column("prose")
    short_rows = corpora.column(corpora.SHORT_ROWS)
    hundred_mb = pa.chunked_array([prose, corpora.column("code")[:3600]])
    lines = b"".join(msgspec.json.encode({"text": text}) + b"\n" for text in hundred_mb.to_pylist())

    (INPUTS / "files").mkdir(parents=True, exist_ok=True)
    for copies in _COPIES:
        _write_one_row_group(f"group-x{copies}", text=pa.chunked_array(hundred_mb.chunks * copies))
        (INPUTS / f"lines-x{copies}.jsonl").write_bytes(lines * copies)
        _copy_corpora(INPUTS / f"corpora-x{copies}", copies)
    _write_one_row_group("short-rows", text=pa.chunked_array([short_rows] * 30))
    _write_one_row_group("groups", text=short_rows, user=np.arange(len(short_rows)) % _GROUPS)
    for number in range(_FILES):
        texts = prose.slice(number * _ROWS_PER_FILE, _ROWS_PER_FILE)
        pq.write_table(pa.table({"text": texts}), INPUTS / f"files/{number}.parquet")


def _write_one_row_group(name: str, **columns: Any) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table(columns)
    pq.write_table(table, INPUTS / f"{name}.parquet", row_group_size=len(table), compression="zstd")


def _copy_corpora(folder: Path, copies: int) -> None:
    folder.mkdir(exist_ok=True)
    for number in range(copies):
        for path in corpora.folder().glob("*.parquet"):
            shutil.copy(path, folder / f"{number}-{path.name}")


def count(name: str, *options: object, workers: int = 2) -> FinishedProcess:
    return run_process(*TOKMILL, "count", INPUTS / name, "--json", "--workers", workers, *options)


def count_to_new_folder(name: str, *options: object) -> FinishedProcess:
    shutil.rmtree(_OUT, ignore_errors=True)
    return count(name, *options, "-o", _OUT)


def more_workers(samples: int) -> None:
    def time_count(name: str, workers: int) -> float:
        return count(name, workers=workers).seconds

    inputs = {
        "The corpora ten times, 1.8 GB": "corpora-x10",
        "30 million short rows in one row group, 1.5 GB": "short-rows.parquet",
    }
    rows = []
    for label, name in inputs.items():
        contenders = {
            "one worker": partial(time_count, name, workers=1),
            "two workers": partial(time_count, name, workers=2),
        }
        with_one, with_two = medians(contenders, samples).values()
        rows.append([label, f"{with_one:.2f}", f"{with_two:.2f}", f"{with_one / with_two:.2f}x"])
    print_table("Workers, seconds", ["Input", "One", "Two", "Speed ratio"], rows)


def more_input() -> None:
    inputs = {
        "The corpora, 178 MB": "corpora-x{copies}",
        "One row group, 100 MB": "group-x{copies}.parquet",
        "JSON Lines, 100 MB": "lines-x{copies}.jsonl",
    }
    rows = []
    for label, name in inputs.items():
        row = [label]
        for copies in _COPIES:
            process = count_to_new_folder(name.format(copies=copies))
            row.append(f"{process.peak_mb:.0f}")
        rows.append(row)
    print_table("Peak memory with two workers and --out, MB", ["Input", "Once", "Ten times"], rows)


def more_files_and_groups() -> None:
    runs = {
        "1,000 files, first run": count_to_new_folder("files"),
        "1,000 files, unchanged": count("files", "-o", _OUT),
        "A million rows in 100,000 groups": count_to_new_folder(
            "groups.parquet", "--group-by", "user"
        ),
    }
    rows = []
    for label, process in runs.items():
        computed_shards = process.json()["shards"]["computed"]
        rows.append([label, f"{process.seconds:.2f}", f"{process.peak_mb:.0f}", computed_shards])
    print_table("Files and groups", ["Run", "Seconds", "Peak MB", "Shards computed"], rows)
