"""The cost of starting: first runs, which compile, and small calls once the code is stored."""

import json
import shlex
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import corpora, peers, scripts
from benchmarks.harness import (
    TOKMILL,
    WORK,
    call_process,
    in_fresh_process,
    medians,
    print_table,
    run_process,
)
from demo.tour import TOUR
from tests.oracles import tiktoken_encoding

_ONE_ROW = WORK / "one-row.parquet"
_ONE_CALL = WORK / "one-call.jsonl"
_DEMO = WORK / "demo"


def write_inputs() -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from demo.data import write_all

    write_all(_DEMO)
    pq.write_table(pa.table({"text": ["hello world"]}), _ONE_ROW)
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    _ONE_CALL.write_text(json.dumps({"model": "gpt-4o", "usage": usage}) + "\n")


def demo_jobs() -> list[list[object]]:
    commands: list[list[object]] = []
    for job, stop in TOUR.items():
        source, *flags = shlex.split(stop.arguments)
        commands.append([job, _DEMO / source, *flags, "--out", "{folder}/" + job])
    return commands


def with_an_empty_cache(commands: list[list[object]]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        env = {"TOKMILL_CACHE_DIR": str(Path(folder, "kernels"))}
        placed = ([str(word).replace("{folder}", folder) for word in one] for one in commands)
        return sum(run_process(*TOKMILL, *command, env=env).seconds for command in placed)


def only_importing() -> float:
    return run_process(sys.executable, "-c", "import numpy, pyarrow, click").seconds


def first_runs(samples: int) -> None:
    runs: dict[str, list[list[object]]] = {
        "`count` of one row": [["count", _ONE_ROW]],
        "The same with Qwen 3": [["count", _ONE_ROW, "-t", corpora.spec("qwen3")]],
        "A bill from usage": [["chat", _ONE_CALL]],
        "The demo's six jobs": demo_jobs(),
        "`tokmill compile`": [["compile"]],
    }
    contenders = {name: partial(with_an_empty_cache, commands) for name, commands in runs.items()}
    seconds = medians({**contenders, "imports": only_importing}, samples)
    imports = seconds.pop("imports")
    rows = [[name, f"{own:.1f}", f"{own / imports:.0f}"] for name, own in seconds.items()]
    headers = ["What", "Seconds", "Times the import of NumPy, pyarrow and Click"]
    print_table("First runs, with an empty cache, on two cores", headers, rows)


def short_call(library: str, method: str) -> float:
    import tokmill

    load = tokmill.get_encoding if library == "tokmill" else tiktoken_encoding
    names = {"call": getattr(load("o200k_base"), method)}
    return min(timeit.repeat("call('hello world')", globals=names, number=20000, repeat=5)) * 50


def load(library: str, path: str) -> float:
    """Imports apart, until the first token."""
    if library == "tokmill":
        from tokmill import load_encoding

        return peers.timed(lambda: load_encoding(path).encode("a"))[0]
    from tokenizers import Tokenizer

    return peers.timed(lambda: Tokenizer.from_file(path).compile().encode("a"))[0]


def later_runs(samples: int) -> None:
    def pair(what: str, peer: str, ours: Any, theirs: Any, rounds: int = samples) -> list[str]:
        ours()  # from here on, its code and its tables are stored
        found = medians({"ours": ours, "theirs": theirs}, rounds)
        shown = (f"{found[name]:.3g}" for name in ("theirs", "ours"))
        return [what, peer, *shown, f"{found['ours'] / found['theirs']:.2f}"]

    def both(what: str, peer: str, function: Any, argument: object) -> list[str]:
        calls = (partial(in_fresh_process, function, name, argument) for name in ("tokmill", peer))
        return pair(what, peer, *calls)

    def count() -> float:
        return run_process(*TOKMILL, "count", _ONE_ROW).seconds

    def bill() -> float:
        return run_process(*TOKMILL, "chat", _ONE_CALL).seconds

    def with_tiktoken() -> float:
        return call_process(scripts.with_tiktoken, "o200k_base", [_ONE_ROW]).seconds

    imports = "Importing NumPy, pyarrow and Click"
    rows = [
        pair("`count` of one row (s)", imports, count, only_importing, 5 * samples),
        pair("A bill of one call (s)", imports, bill, only_importing, 5 * samples),
        pair("`count` of one row (s)", "tiktoken and pyarrow", count, with_tiktoken),
    ]
    for method in ("encode", "encode_ordinary"):
        rows.append(both(f"`{method}('hello world')` (µs)", "tiktoken", short_call, method))
    for name in ("qwen3", "llama3_1"):
        path = corpora.tokenizer_path(name)
        rows.append(both(f"A second load of {name} (s)", "tokenizers", load, path))
    print_table("With stored code", ["What", "Peer", "Peer's", "tokmill's", "Time ratio"], rows)


def run(samples: int) -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    in_fresh_process(write_inputs)
    first_runs(samples)
    later_runs(samples)
