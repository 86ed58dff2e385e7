"""Peak memory and speed of `tokmill logprobs`, with rows of 0.5 MB and with ten times as many."""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import TOKMILL, WORK, in_fresh_process, print_table, run_process
from benchmarks.logprobs import TOP_K, WIDTH, random_logits, require

_SIZES = 200, 2000


def write_inputs(folder: str, rows: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from safetensors.numpy import save_file

    logits = random_logits(rows)
    np.save(Path(folder, "logits.npy"), logits)
    save_file({"logits": logits}, Path(folder, "logits.safetensors"))
    table = pa.table({"logits": pa.FixedSizeListArray.from_arrays(logits.ravel(), WIDTH)})
    pq.write_table(table, Path(folder, "logits.parquet"), use_dictionary=False)


def run(samples: int) -> None:
    require("safetensors")
    WORK.mkdir(parents=True, exist_ok=True)
    cells: dict[str, list[str]] = {}
    for rows in _SIZES:
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            in_fresh_process(write_inputs, folder, rows)
            logits = f"{folder}/logits"
            inputs = {name: [logits + name] for name in (".parquet", ".npy", ".safetensors")}
            inputs[".npy --against"] = [f"{logits}.npy", "--against", f"{logits}.safetensors"]
            for name, arguments in inputs.items():
                command = (
                    *TOKMILL,
                    "logprobs",
                    *arguments,
                    "--top-k",
                    TOP_K,
                    "--workers",
                    2,
                    "--json",
                )
                runs = [run_process(*command) for _ in range(samples)]
                assert all(json.loads(one.stdout)["scored_rows"] == rows for one in runs)
                peak, seconds = np.median([(one.peak_mb, one.seconds) for one in runs], axis=0)
                cells.setdefault(name, []).extend([f"{peak:.0f}", f"{seconds:.2f}"])
    headers = [f"{rows:,} rows: {unit}" for rows in _SIZES for unit in ("peak MB", "s")]
    title = "tokmill logprobs on two threads, whole process"
    print_table(title, ["input", *headers], [[name, *own] for name, own in cells.items()])
