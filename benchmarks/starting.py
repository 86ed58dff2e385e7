"""This suite times first runs, which compile, and small calls once the code is stored."""

import json
import shlex
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import corpora, peers, scripts
from benchmarks.harness import (
    TOKMILL,
    WORK,
    Contender,
    call_process,
    in_fresh_process,
    medians,
    print_table,
    run_process,
)
from demo.tour import TOUR
from tests.oracles import tiktoken_encoding

Command = list[object]  # the words after `tokmill`

_ONE_ROW = WORK / "one-row.parquet"
_ONE_CALL = WORK / "one-call.jsonl"
_DEMO = WORK / "demo"
_TEMPORARY_FOLDER = "{folder}"  # stands in a command for the folder of that sample
_SHORT_CALLS = 20_000


def run(samples: int) -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    in_fresh_process(write_inputs)
    first_runs(samples)
    later_runs(samples)


def write_inputs() -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from demo.data import write_all

    write_all(_DEMO)
    pq.write_table(pa.table({"text": ["hello world"]}), _ONE_ROW)
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    _ONE_CALL.write_text(json.dumps({"model": "gpt-4o", "usage": usage}) + "\n")


def first_runs(samples: int) -> None:
    qwen3 = corpora.tokenizer_argument("qwen3")
    runs: dict[str, list[Command]] = {
        "`count` of one row": [["count", _ONE_ROW]],
        "The same with Qwen 3": [["count", _ONE_ROW, "-t", qwen3]],
        "A bill from usage": [["chat", _ONE_CALL]],
        "The demo's six jobs": demo_commands(),
        "`tokmill compile`": [["compile"]],
    }
    contenders: dict[str, Contender] = {
        label: partial(time_with_empty_cache, commands) for label, commands in runs.items()
    }
    contenders["imports"] = time_imports
    times = medians(contenders, samples)
    import_seconds = times.pop("imports")
    rows = [
        [label, f"{seconds:.1f}", f"{seconds / import_seconds:.0f}"]
        for label, seconds in times.items()
    ]
    headers = ["What", "Seconds", "Times the import of NumPy, pyarrow and Click"]
    print_table("First runs, with an empty cache, on two cores", headers, rows)


def demo_commands() -> list[Command]:
    commands: list[Command] = []
    for job, stop in TOUR.items():
        source, *flags = shlex.split(stop.arguments)
        commands.append([job, _DEMO / source, *flags, "--out", f"{_TEMPORARY_FOLDER}/{job}"])
    return commands


def time_with_empty_cache(commands: list[Command]) -> float:
    """Return the total seconds of the commands. They share one cache, which starts empty."""
    seconds = 0.0
    with tempfile.TemporaryDirectory() as folder:
        env = {"TOKMILL_CACHE_DIR": str(Path(folder, "kernels"))}
        for command in commands:
            words = [str(word).replace(_TEMPORARY_FOLDER, folder) for word in command]
            seconds += run_process(*TOKMILL, *words, env=env).seconds
    return seconds


def time_imports() -> float:
    return run_process(sys.executable, "-c", "import numpy, pyarrow, click").seconds


def later_runs(samples: int) -> None:
    rows = [*_command_rows(samples), *_library_rows(samples)]
    print_table("With stored code", ["What", "Peer", "Peer's", "tokmill's", "Time ratio"], rows)


def _command_rows(samples: int) -> list[list[str]]:
    def time_count() -> float:
        return run_process(*TOKMILL, "count", _ONE_ROW).seconds

    def time_bill() -> float:
        return run_process(*TOKMILL, "chat", _ONE_CALL).seconds

    def time_tiktoken() -> float:
        return call_process(scripts.with_tiktoken, "o200k_base", [_ONE_ROW]).seconds

    count = "`count` of one row (s)"
    imports = "Importing NumPy, pyarrow and Click"
    return [
        [count, imports, *_compared(time_count, time_imports, 5 * samples)],
        ["A bill of one call (s)", imports, *_compared(time_bill, time_imports, 5 * samples)],
        [count, "tiktoken and pyarrow", *_compared(time_count, time_tiktoken, samples)],
    ]


def _library_rows(samples: int) -> list[list[str]]:
    def row(label: str, peer: str, timer: Callable[[str, str], float], argument: str) -> list[str]:
        ours = partial(in_fresh_process, timer, "tokmill", argument)
        theirs = partial(in_fresh_process, timer, peer, argument)
        return [label, peer, *_compared(ours, theirs, samples)]

    rows = []
    for method in ("encode", "encode_ordinary"):
        rows.append(row(f"`{method}('hello world')` (µs)", "tiktoken", time_short_call, method))
    for name in ("qwen3", "llama3_1"):
        path = str(corpora.tokenizer_path(name))
        rows.append(row(f"A second load of {name} (s)", "tokenizers", time_loading, path))
    return rows


def _compared(ours: Contender, theirs: Contender, samples: int) -> list[str]:
    """Return three cells: the peer's median time, tokmill's, and their ratio."""
    ours()  # from here on, tokmill's code and tables are stored
    our_time, their_time = medians({"ours": ours, "theirs": theirs}, samples).values()
    return [f"{their_time:.3g}", f"{our_time:.3g}", f"{our_time / their_time:.2f}"]


def time_short_call(library: str, method: str) -> float:
    """Return the microseconds that one call takes on a short string."""
    import tokmill

    get_encoding = tokmill.get_encoding if library == "tokmill" else tiktoken_encoding
    namespace = {"call": getattr(get_encoding("o200k_base"), method)}
    totals = timeit.repeat("call('hello world')", globals=namespace, number=_SHORT_CALLS, repeat=5)
    return min(totals) / _SHORT_CALLS * 1e6


def time_loading(library: str, path: str) -> float:
    """Return the seconds from a tokenizer's file to its first token, without the imports."""
    if library == "tokmill":
        from tokmill import load_encoding

        seconds, _ = peers.timed(lambda: load_encoding(path).encode("a"))
    else:
        from tokenizers import Tokenizer

        seconds, _ = peers.timed(lambda: Tokenizer.from_file(path).compile().encode("a"))
    return seconds
