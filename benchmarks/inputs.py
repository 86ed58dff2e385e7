"""This suite times the reading of JSON Lines, CSV, many small files and a huge line.

It also checks how much of a file `--sample` reads, and how often its interval holds the total.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import corpora, scripts
from benchmarks.harness import (
    TOKMILL,
    WORK,
    FinishedProcess,
    call_process,
    in_fresh_process,
    medians,
    print_table,
    run_process,
    write_once,
)

INPUTS = WORK / "inputs"
_TINY_FILES = 2000
_ROWS_PER_TINY_FILE = 10
_SKEWED_ROWS = 200_000


class Skew(NamedTuple):
    """A row's length is lognormal, around a mean that is lognormal for each row group."""

    row_groups: int
    sigma_between: float
    sigma_within: float


_SKEWS = (Skew(2000, 1.0, 1.0), Skew(2000, 0.3, 1.5), Skew(20, 1.0, 1.5))


def run(samples: int) -> None:
    write_once(write_inputs, INPUTS)
    against_gigatoken(samples)
    on_two_workers(min(samples, 3))
    tiny_files(samples)
    huge_line()
    headers = ["Row groups", "Sigma between, within", "Covered", "Width", "Row groups read"]
    print_table("A 1% sample of skewed data", headers, in_fresh_process(sample_coverage))


def write_inputs() -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from pyarrow import csv

    for folder in ("tiny-jsonl", "tiny-parquet"):
        (INPUTS / folder).mkdir(parents=True, exist_ok=True)
    documents = pa.chunked_array([corpora.column(name) for name in corpora.CORPORA])
    short_rows = corpora.column(corpora.SHORT_ROWS)
    (INPUTS / "long.jsonl").write_bytes(_as_json_lines(documents))
    (INPUTS / "short.jsonl").write_bytes(_as_json_lines(short_rows) * 3)
    (INPUTS / "large.jsonl").write_bytes(_as_json_lines(documents) * 8)
    csv.write_csv(pa.table({"text": pa.chunked_array(documents.chunks * 8)}), INPUTS / "large.csv")

    # The same rows go into one file, and into many.
    tiny_rows = short_rows[: _TINY_FILES * _ROWS_PER_TINY_FILE]
    (INPUTS / "tiny.jsonl").write_bytes(_as_json_lines(tiny_rows))
    pq.write_table(pa.table({"text": tiny_rows}), INPUTS / "tiny.parquet")
    for number in range(_TINY_FILES):
        texts = tiny_rows.slice(number * _ROWS_PER_TINY_FILE, _ROWS_PER_TINY_FILE)
        (INPUTS / f"tiny-jsonl/{number}.jsonl").write_bytes(_as_json_lines(texts))
        pq.write_table(pa.table({"text": texts}), INPUTS / f"tiny-parquet/{number}.parquet")

    empty_lists = b"[]," * 40_000_000
    (INPUTS / "huge-line.jsonl").write_bytes(b'{"text":"a","other":[%s[]]}' % empty_lists)


def _as_json_lines(texts: Any) -> bytes:
    import msgspec

    rows = ({"id": number, "text": text} for number, text in enumerate(texts.to_pylist()))
    return msgspec.json.Encoder().encode_lines(rows)


def count(name: str, workers: int = 2) -> FinishedProcess:
    return run_process(*TOKMILL, "count", INPUTS / name, "--json", "--workers", workers)


def _compared(
    slower: Callable[[], FinishedProcess], faster: Callable[[], FinishedProcess], samples: int
) -> list[str]:
    """Return three cells: the median seconds of each process, and their ratio."""
    contenders = {"slower": lambda: slower().seconds, "faster": lambda: faster().seconds}
    slow, fast = medians(contenders, samples).values()
    return [f"{slow:.2f}", f"{fast:.2f}", f"{slow / fast:.2f}x"]


def against_gigatoken(samples: int) -> None:
    rows = []
    for name in ("long.jsonl", "short.jsonl"):
        theirs = partial(call_process, scripts.lines_with_gigatoken, INPUTS / name)
        ours = partial(count, name)
        assert theirs().json() == ours().json()["totals"]["tokens"]
        rows.append([name, *_compared(theirs, ours, samples)])
    print_table("JSON Lines, whole process", ["Input", "gigatoken, s", "tokmill, s", "Ratio"], rows)


def on_two_workers(samples: int) -> None:
    rows = []
    for name in ("large.jsonl", "large.csv"):
        one_worker = partial(count, name, workers=1)
        two_workers = partial(count, name, workers=2)
        rows.append([name, *_compared(one_worker, two_workers, samples)])
    print_table("One large file", ["Input", "One worker, s", "Two, s", "Ratio"], rows)


def tiny_files(samples: int) -> None:
    rows = []
    for extension in ("jsonl", "parquet"):
        many_files = partial(count, f"tiny-{extension}")
        one_file = partial(count, f"tiny.{extension}")
        rows.append([extension, *_compared(many_files, one_file, samples)])
    print_table("20,000 rows", ["Format", "In 2,000 files, s", "In one, s", "Ratio"], rows)


def huge_line() -> None:
    peak_mb = count("huge-line.jsonl").peak_mb
    print(f"\nA line of 120 MB with an unwanted field: {peak_mb:.0f} MB.")


def sample_coverage(seeds: int = 300) -> list[list[str]]:
    """Sample a skewed file with many seeds, and return a row of the table for each skew."""
    import numpy as np

    import tokmill

    rng = np.random.default_rng(0)
    path = INPUTS / "skewed.parquet"
    rows = []
    for skew in _SKEWS:
        total = _write_skewed_file(path, skew, rng)
        results = [tokmill.count(path, sample=0.01, seed=seed) for seed in range(seeds)]
        intervals = [result.summary["estimated_totals"]["tokens"] for result in results]
        lows = np.array([interval["low"] for interval in intervals])
        highs = np.array([interval["high"] for interval in intervals])
        coverage = np.mean((lows <= total) & (total <= highs))
        width = np.median((highs - lows) / total)
        sampled_rows = results[0].rows["_row"].to_numpy()
        row_groups_read = set(sampled_rows * skew.row_groups // _SKEWED_ROWS)
        rows.append(
            [
                f"{skew.row_groups:,}",
                f"{skew.sigma_between}, {skew.sigma_within}",
                f"{coverage:.1%}",
                f"{width:.0%}",
                f"{len(row_groups_read) / skew.row_groups:.1%}",
            ]
        )
    return rows


def _write_skewed_file(path: Path, skew: Skew, rng: Any) -> int:
    """Write rows that repeat one token, and return the number of tokens in the file."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows_per_group = _SKEWED_ROWS // skew.row_groups
    group_means = rng.lognormal(1, skew.sigma_between, skew.row_groups)
    row_factors = rng.lognormal(0, skew.sigma_within, _SKEWED_ROWS)
    lengths = np.ceil(np.repeat(group_means, rows_per_group) * row_factors).astype(int)
    table = pa.table({"text": [" x" * length for length in lengths]})
    pq.write_table(table, path, row_group_size=rows_per_group)
    return int(lengths.sum())
