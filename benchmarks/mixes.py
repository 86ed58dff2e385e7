"""This suite measures the time and the peak memory of a mix, as the corpus and the total grow."""

import random
import shutil
import sysconfig
from pathlib import Path

from benchmarks.harness import TOKMILL, WORK, call_process, print_table, run_process

_FOLDER = WORK / "mixes"
_FILE_CHARACTERS = 100_000_000
_SOURCES = {"web": 80, "code": 19, "books": 1}  # the percentage of the rows that each has
_SHARES = ["--share=web=0.6", "--share=code=0.3", "--share=books=0.1"]


def run(samples: int) -> None:
    rows = []
    for typical_characters in (4000, 200):
        for files in (1, 10):
            shutil.rmtree(_FOLDER, ignore_errors=True)
            call_process(write_corpus, _FOLDER / "in", files, typical_characters)
            rows += _rows_of_corpus()
    shutil.rmtree(_FOLDER)
    headers = ["corpus, M tokens", "tokens in a row", "run", "seconds", "peak MB"]
    print_table("Megatron files from three sources", headers, rows)


def _rows_of_corpus() -> list[list[str]]:
    """Each run goes into the same folder, so only the first tokenizes."""
    runs = {
        "no mix": [],
        "--shuffle": ["--shuffle"],
        "a mix of 50M": ["--mix=source", *_SHARES, "--total-tokens=50M"],
        "a mix of 500M": ["--mix=source", *_SHARES, "--total-tokens=500M"],
    }
    command = [*TOKMILL, "tokenize", _FOLDER / "in", "--format=megatron", "--workers=2", "--json"]
    rows = []
    for name, flags in runs.items():
        process = run_process(*command, "-o", _FOLDER / "out", *flags)
        summary = process.json()
        tokens = summary["totals"]["tokens"]
        sizes = [f"{tokens / 1e6:.0f}", f"{tokens / summary['rows']:.0f}"]
        rows.append([*sizes, name, f"{process.seconds:.1f}", f"{process.peak_mb:.0f}"])
    return rows


def write_corpus(folder: str, files: int, typical_characters: int) -> None:
    """Write Parquet files whose documents are random stretches of Python's own library."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    library = "".join(module.read_text("utf-8") for module in modules)
    rng = random.Random(0)
    Path(folder).mkdir(parents=True)
    for number in range(files):
        texts = []
        for _ in range(_FILE_CHARACTERS // typical_characters):
            start = rng.randrange(len(library))
            texts.append(library[start : start + rng.randrange(2 * typical_characters)])
        sources = rng.choices(list(_SOURCES), list(_SOURCES.values()), k=len(texts))
        table = pa.table({"text": texts, "source": sources})
        pq.write_table(table, Path(folder, f"{number}.parquet"), row_group_size=5000)
