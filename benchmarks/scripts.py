"""These are the scripts that a user would write in place of `tokmill count`.

Each is timed as a whole process, so it imports only what it needs.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.peers import load_gigatoken
from tests.oracles import tiktoken_encoding

_THREADS = 2


def with_gigatoken(tokenizer: str, paths: list[str]) -> int:
    """Count tokens with gigatoken's own Parquet reader and its own threads."""
    import awkward
    import gigatoken

    ids = load_gigatoken(tokenizer).encode_files(gigatoken.ParquetFileSource(paths, column="text"))
    return int(awkward.sum(awkward.num(ids)))


def lines_with_gigatoken(path: str) -> int:
    """Count tokens with gigatoken's own JSON Lines reader."""
    import awkward
    import gigatoken

    ids = load_gigatoken("o200k_base").encode_files(gigatoken.JsonlFileSource([path], field="text"))
    return int(awkward.sum(awkward.num(ids)))


def with_tiktoken(tokenizer: str, paths: list[str]) -> int:
    """Count tokens with tiktoken, in batches that pyarrow reads."""
    import pyarrow.parquet as pq

    encoding = tiktoken_encoding(tokenizer)

    def batches() -> Iterator[Any]:
        for path in paths:
            yield from pq.ParquetFile(path).iter_batches(100, columns=["text"])

    def count_tokens(batch: Any) -> int:
        texts = batch["text"].to_pylist()
        return sum(len(encoding.encode_to_numpy(text, disallowed_special=())) for text in texts)

    with ThreadPoolExecutor(_THREADS) as pool:
        return sum(pool.map(count_tokens, batches()))


def only_decoding(paths: list[str]) -> int:
    """Decode the text and count only its rows. No counter of tokens can be faster."""
    import pyarrow.parquet as pq

    def count_rows(path: str) -> int:
        batches = pq.ParquetFile(path).iter_batches(500, columns=["text"], use_threads=False)
        return sum(map(len, batches))

    with ThreadPoolExecutor(_THREADS) as pool:
        return sum(pool.map(count_rows, paths))
