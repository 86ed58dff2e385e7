"""One timed call of tokmill or a peer. Each is run in a fresh process, so caches start empty.

Loading the tokenizer, and putting the text in the form that the call takes, are never timed.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks import corpora
from benchmarks.harness import folder_from


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _size(column: Any) -> int:
    import pyarrow.compute as pc

    return int(pc.sum(pc.binary_length(column)).as_py())


def _load_tokmill(tokenizer: str) -> Any:
    import pyarrow as pa

    import tokmill

    encoding = tokmill.load_encoding(corpora.spec(tokenizer))
    encoding.count_arrow(pa.array([""]))  # loads the kernels, and makes the empty cache
    return encoding


def count_arrow(tokenizer: str, text: str) -> tuple[float, int, int]:
    """Like all of these: the seconds, the tokens and the bytes."""
    encoding, column = _load_tokmill(tokenizer), corpora.column(text)
    seconds, counts = timed(lambda: encoding.count_arrow(column, threads=1))
    return seconds, counts.sum().as_py(), _size(column)


def encode_arrow(tokenizer: str, text: str) -> tuple[float, int, int]:
    encoding, column = _load_tokmill(tokenizer), corpora.column(text)
    seconds, ids = timed(lambda: encoding.encode_arrow(column, threads=1))
    return seconds, len(ids.values), _size(column)


def load_gigatoken(tokenizer: str) -> Any:
    import gigatoken

    path = corpora.tokenizer_path(tokenizer)
    return (
        gigatoken.Tokenizer.from_tiktoken if path.suffix == ".tiktoken" else gigatoken.Tokenizer
    )(path)


def gigatoken(tokenizer: str, text: str) -> tuple[float, int, int]:
    import awkward

    encoder, column = load_gigatoken(tokenizer), corpora.column(text)
    # Its fastest input: Arrow's own buffers for many short rows, and bytes objects for documents.
    if text == corpora.SHORT_ROWS:
        rows = awkward.from_arrow(column.cast("large_binary"))
    else:
        rows = [row.encode() for row in column.to_pylist()]
    encoder.encode_batch([b""], parallel=False)
    seconds, ids = timed(lambda: encoder.encode_batch(rows, parallel=False))
    return seconds, int(awkward.sum(awkward.num(ids))), _size(column)


def use_tokenizers_1() -> None:
    """It is installed apart, since transformers needs an earlier version."""
    sys.path.insert(0, str(folder_from("TOKMILL_TOKENIZERS_1")))


def tokenizers(tokenizer: str, text: str) -> tuple[float, int, int]:
    use_tokenizers_1()
    from tokenizers import Tokenizer

    encoder = Tokenizer.from_file(str(corpora.as_tokenizer_json(tokenizer))).compile()
    (row,) = corpora.column(text).to_pylist()
    encoder.encode("")
    seconds, encoded = timed(lambda: encoder.encode(row, add_special_tokens=False))
    return seconds, len(encoded.ids), len(row.encode())
