"""This suite measures the peak memory and speed of `tokmill logprobs` on rows of 0.5 MB.

Each format is read with few rows, and with ten times as many.
"""

import collections
import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import TOKMILL, WORK, in_fresh_process, print_table, require, run_process
from benchmarks.logprobs import TOP_K, VOCAB_SIZE, random_logits

_ROW_COUNTS = (200, 2000)


def run(samples: int) -> None:
    require("safetensors")
    WORK.mkdir(parents=True, exist_ok=True)
    headers = ["input"]
    cells_by_input = collections.defaultdict(list)
    for row_count in _ROW_COUNTS:
        headers += [f"{row_count:,} rows: peak MB", f"{row_count:,} rows: s"]
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            in_fresh_process(write_inputs, folder, row_count)
            for label, arguments in _arguments_by_input(folder).items():
                cells_by_input[label] += _measure(arguments, row_count, samples)
    rows = [[label, *cells] for label, cells in cells_by_input.items()]
    print_table("tokmill logprobs on two threads, whole process", headers, rows)


def write_inputs(folder: str, row_count: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from safetensors.numpy import save_file

    logits = random_logits(row_count)
    np.save(Path(folder, "logits.npy"), logits)
    save_file({"logits": logits}, Path(folder, "logits.safetensors"))
    table = pa.table({"logits": pa.FixedSizeListArray.from_arrays(logits.ravel(), VOCAB_SIZE)})
    pq.write_table(table, Path(folder, "logits.parquet"), use_dictionary=False)


def _arguments_by_input(folder: str) -> dict[str, list[str]]:
    return {
        ".parquet": [f"{folder}/logits.parquet"],
        ".npy": [f"{folder}/logits.npy"],
        ".safetensors": [f"{folder}/logits.safetensors"],
        ".npy --against": [f"{folder}/logits.npy", "--against", f"{folder}/logits.safetensors"],
    }


def _measure(arguments: list[str], row_count: int, samples: int) -> list[str]:
    """Return two cells: the median peak MB, and the median seconds."""
    command = [*TOKMILL, "logprobs", *arguments, "--top-k", TOP_K, "--workers", 2, "--json"]
    processes = [run_process(*command) for _ in range(samples)]
    assert all(process.json()["scored_rows"] == row_count for process in processes)
    peak_mb = statistics.median(process.peak_mb for process in processes)
    seconds = statistics.median(process.seconds for process in processes)
    return [f"{peak_mb:.0f}", f"{seconds:.2f}"]
