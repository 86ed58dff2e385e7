"""`tokmill count` as a whole process on two cores, against scripts; and the cost of starting."""

import tempfile
import timeit
from functools import partial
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
from tests.oracles import tiktoken_encoding


def count_seconds(*arguments: object, **env: str) -> float:
    return run_process(*TOKMILL, "count", "--workers", 2, *arguments, env=env).seconds


def against_scripts(tokenizer: str, samples: int) -> list[list[str]]:
    paths = sorted(corpora.folder().glob("*.parquet"))
    contenders = {
        "tokmill": lambda: count_seconds(*paths, "-t", corpora.spec(tokenizer)),
        "gigatoken": lambda: call_process(scripts.with_gigatoken, tokenizer, paths).seconds,
    }
    if tokenizer.endswith("_base"):
        contenders["tiktoken"] = lambda: (
            call_process(scripts.with_tiktoken, tokenizer, paths).seconds
        )
        contenders["pyarrow, only decoding"] = lambda: (
            call_process(scripts.only_decoding, paths).seconds
        )
    contenders["tokmill"]()  # the kernels and the tables are cached from here on
    found = medians(contenders, samples)
    ours = found.pop("tokmill")
    return [
        [tokenizer, name, f"{s:.2f}", f"{ours:.2f}", f"{s / ours:.2f}x"]
        for name, s in found.items()
    ]


def write_one_row(path: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"text": ["hello world"]}), path)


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
    peers.use_tokenizers_1()
    from tokenizers import Tokenizer

    return peers.timed(lambda: Tokenizer.from_file(path).compile().encode("a"))[0]


def starting(samples: int) -> list[list[str]]:
    one_row = WORK / "one-row.parquet"
    in_fresh_process(write_one_row, one_row)

    def pair(what: str, peer: str, ours: Any, theirs: Any) -> list[str]:
        found = medians({"ours": ours, "theirs": theirs}, samples)
        shown = (f"{found[name]:.3g}" for name in ("theirs", "ours"))
        return [what, peer, *shown, f"{found['ours'] / found['theirs']:.2f}"]

    def both(what: str, peer: str, function: Any, argument: object) -> list[str]:
        calls = (partial(in_fresh_process, function, name, argument) for name in ("tokmill", peer))
        return pair(what, peer, *calls)

    with tempfile.TemporaryDirectory() as empty:
        first_run = count_seconds(one_row, TOKMILL_CACHE_DIR=empty)
    return [
        ["The first run, which compiles (s)", "", "", f"{first_run:.1f}", ""],
        pair(
            "A job of one row (s)",
            "tiktoken",
            lambda: count_seconds(one_row),
            lambda: call_process(scripts.with_tiktoken, "o200k_base", [one_row]).seconds,
        ),
        *(
            both(f"`{m}('hello world')` (µs)", "tiktoken", short_call, m)
            for m in ("encode", "encode_ordinary")
        ),
        *(
            both(f"A second load of {name} (s)", "tokenizers", load, corpora.tokenizer_path(name))
            for name in ("qwen3", "llama3_1")
        ),
    ]


def run(samples: int) -> None:
    rows = [row for name in ("o200k_base", "qwen3") for row in against_scripts(name, samples)]
    headers = ["Tokenizer", "Script", "Its seconds", "tokmill's", "Speed ratio"]
    print_table("The three corpora, whole process, two cores", headers, rows)
    print_table(
        "Starting", ["What", "Peer", "Peer's", "tokmill's", "Time ratio"], starting(samples)
    )
