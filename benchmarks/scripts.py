"""What a user would write in place of `tokmill count`. Each is timed as a whole process."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.peers import load_gigatoken
from tests.oracles import tiktoken_encoding


def with_gigatoken(tokenizer: str, paths: list[str]) -> int:
    """Its own Parquet reader and its own threads."""
    import awkward
    import gigatoken

    ids = load_gigatoken(tokenizer).encode_files(gigatoken.ParquetFileSource(paths, column="text"))
    return int(awkward.sum(awkward.num(ids)))


def lines_with_gigatoken(path: str) -> int:
    """Its own JSON Lines reader."""
    import awkward
    import gigatoken

    ids = load_gigatoken("o200k_base").encode_files(gigatoken.JsonlFileSource([path], field="text"))
    return int(awkward.sum(awkward.num(ids)))


def with_tiktoken(tokenizer: str, paths: list[str]) -> int:
    import pyarrow.parquet as pq

    encoding = tiktoken_encoding(tokenizer)
    batches = (
        batch
        for path in paths
        for batch in pq.ParquetFile(path).iter_batches(100, columns=["text"])
    )

    def count(batch: "pq.RecordBatch") -> int:
        texts = batch["text"].to_pylist()
        return sum(len(encoding.encode_to_numpy(text, disallowed_special=())) for text in texts)

    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(count, batches))


def only_decoding(paths: list[str]) -> int:
    import pyarrow.parquet as pq

    def decode(path: str) -> int:
        return sum(
            map(len, pq.ParquetFile(path).iter_batches(500, columns=["text"], use_threads=False))
        )

    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(decode, paths))
