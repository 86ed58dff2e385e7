"""Timed calls of tokmill or a peer. Each is run in a fresh process, so caches start empty.

Loading the tokenizer, and putting the text in the form that the call takes, are never timed.
"""

import time
from collections.abc import Callable
from typing import Any

from benchmarks import corpora
from tests.oracles import tiktoken_encoding

Passes = tuple[list[float], int]  # the MB a second of each, and the number of tokens


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _passes(call: Callable[[], Any], tokens: Callable[[Any], int], column: Any) -> Passes:
    """The second pass finds in its cache what the first has left there."""
    seconds, counts = [], set()
    for _ in range(2):
        taken, result = timed(call)
        seconds.append(taken)
        counts.add(int(tokens(result)))
        del result
    (count,) = counts
    return [_size(column) / taken / 1e6 for taken in seconds], count


def _size(column: Any) -> int:
    import pyarrow.compute as pc

    return int(pc.sum(pc.binary_length(column)).as_py())


def _load_tokmill(tokenizer: str) -> Any:
    import pyarrow as pa

    import tokmill

    encoding = tokmill.load_encoding(corpora.spec(tokenizer))
    encoding.count_arrow(pa.array([""]))  # loads the kernels, and makes the empty cache
    return encoding


def count_arrow(tokenizer: str, text: str) -> Passes:
    encoding, column = _load_tokmill(tokenizer), corpora.column(text)
    return _passes(
        lambda: encoding.count_arrow(column, threads=1), lambda n: n.sum().as_py(), column
    )


def encode_arrow(tokenizer: str, text: str) -> Passes:
    encoding, column = _load_tokmill(tokenizer), corpora.column(text)
    return _passes(
        lambda: encoding.encode_arrow(column, threads=1), lambda i: len(i.values), column
    )


def _with_unknown_pattern(library: Any, tokenizer: str) -> Any:
    """A group around one branch changes no match, but the kernels' scanner no longer knows it."""
    known = tiktoken_encoding(tokenizer)
    pattern = known._pat_str.replace(r"|\s+(?!\S)", r"|(?:\s+(?!\S))")
    assert pattern != known._pat_str
    return library.Encoding(
        "", pat_str=pattern, mergeable_ranks=known._mergeable_ranks, special_tokens={}
    )


def unknown_pattern(tokenizer: str, text: str) -> Passes:
    import tokmill

    encoding, column = _with_unknown_pattern(tokmill, tokenizer), corpora.sample(text)
    assert encoding.engine.name == "regex"
    encoding.count_arrow([""])
    return _passes(
        lambda: encoding.encode_arrow(column, threads=1), lambda i: len(i.values), column
    )


def tiktoken(tokenizer: str, text: str) -> Passes:
    encoding, column = tiktoken_encoding(tokenizer), corpora.sample(text)
    rows = column.to_pylist()
    return _passes(
        lambda: [encoding.encode_to_numpy(row, disallowed_special=()) for row in rows],
        lambda ids: sum(map(len, ids)),
        column,
    )


def load_gigatoken(tokenizer: str) -> Any:
    import gigatoken

    path = corpora.tokenizer_path(tokenizer)
    return (
        gigatoken.Tokenizer.from_tiktoken if path.suffix == ".tiktoken" else gigatoken.Tokenizer
    )(path)


def gigatoken(tokenizer: str, text: str) -> Passes:
    import awkward

    encoder, column = load_gigatoken(tokenizer), corpora.column(text)
    # Its fastest input: Arrow's own buffers for many short rows, and bytes objects for documents.
    if text == corpora.SHORT_ROWS:
        rows = awkward.from_arrow(column.cast("large_binary"))
    else:
        rows = [row.encode() for row in column.to_pylist()]
    encoder.encode_batch([b""], parallel=False)
    return _passes(
        lambda: encoder.encode_batch(rows, parallel=False),
        lambda ids: awkward.sum(awkward.num(ids)),
        column,
    )


def tokenizers(tokenizer: str, text: str) -> Passes:
    from tokenizers import Tokenizer

    encoder = Tokenizer.from_file(str(corpora.as_tokenizer_json(tokenizer))).compile()
    column = corpora.column(text)
    (row,) = column.to_pylist()
    encoder.encode("")
    return _passes(
        lambda: encoder.encode(row, add_special_tokens=False), lambda e: len(e.ids), column
    )
