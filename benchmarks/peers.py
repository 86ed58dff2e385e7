"""Each function here times one way to encode a text, by tokmill or by a peer.

Each is meant to run in a fresh process, so that caches start empty. Loading the tokenizer, and
putting the text in the form that the call takes, are never timed.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks import corpora
from tests.oracles import tiktoken_encoding

PASSES = 2  # the second pass finds in the cache what the first has left there


class Measurement(NamedTuple):
    mb_per_second: list[float]  # for each pass
    tokens: int


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return a call's seconds and its result, so that freeing the result is not timed."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _measure(
    column: Any, *, call: Callable[[], Any], tokens_in: Callable[[Any], int]
) -> Measurement:
    """Time a call that encodes all of `column`. `tokens_in` counts the tokens of its result."""
    pass_seconds = []
    token_counts = set()
    for _ in range(PASSES):
        seconds, result = timed(call)
        pass_seconds.append(seconds)
        token_counts.add(int(tokens_in(result)))
        del result  # the next pass must not have to allocate beside it
    (tokens,) = token_counts
    size = _text_bytes(column)
    return Measurement([size / seconds / 1e6 for seconds in pass_seconds], tokens)


def _text_bytes(column: Any) -> int:
    import pyarrow.compute as pc

    return int(pc.sum(pc.binary_length(column)).as_py())


def _load_tokmill(tokenizer: str) -> Any:
    import pyarrow as pa

    import tokmill

    encoding = tokmill.load_encoding(corpora.tokenizer_argument(tokenizer))
    encoding.count_arrow(pa.array([""]))  # loads the kernels, and makes the empty cache
    return encoding


def _measure_encode_arrow(encoding: Any, column: Any) -> Measurement:
    return _measure(
        column,
        call=lambda: encoding.encode_arrow(column, threads=1),
        tokens_in=lambda ids: len(ids.values),
    )


def count_arrow(tokenizer: str, text: str) -> Measurement:
    encoding = _load_tokmill(tokenizer)
    column = corpora.column(text)
    return _measure(
        column,
        call=lambda: encoding.count_arrow(column, threads=1),
        tokens_in=lambda counts: counts.sum().as_py(),
    )


def encode_arrow(tokenizer: str, text: str) -> Measurement:
    encoding = _load_tokmill(tokenizer)
    return _measure_encode_arrow(encoding, corpora.column(text))


def _load_with_unknown_pattern(tokenizer: str) -> Any:
    """Put a group around one branch. That changes no match, but the scanner no longer knows it."""
    import tokmill

    original = tiktoken_encoding(tokenizer)
    pattern = original._pat_str.replace(r"|\s+(?!\S)", r"|(?:\s+(?!\S))")
    assert pattern != original._pat_str
    return tokmill.Encoding(
        "", pat_str=pattern, mergeable_ranks=original._mergeable_ranks, special_tokens={}
    )


def unknown_pattern(tokenizer: str, text: str) -> Measurement:
    encoding = _load_with_unknown_pattern(tokenizer)
    column = corpora.sample(text)
    assert encoding.engine.name == "regex"
    encoding.count_arrow([""])
    return _measure_encode_arrow(encoding, column)


def tiktoken(tokenizer: str, text: str) -> Measurement:
    encoding = tiktoken_encoding(tokenizer)
    column = corpora.sample(text)
    rows = column.to_pylist()
    return _measure(
        column,
        call=lambda: [encoding.encode_to_numpy(row, disallowed_special=()) for row in rows],
        tokens_in=lambda ids_by_row: sum(len(ids) for ids in ids_by_row),
    )


def load_gigatoken(tokenizer: str) -> Any:
    import gigatoken

    path = corpora.tokenizer_path(tokenizer)
    if path.suffix == ".tiktoken":
        return gigatoken.Tokenizer.from_tiktoken(path)
    return gigatoken.Tokenizer(path)


def gigatoken(tokenizer: str, text: str) -> Measurement:
    import awkward

    encoder = load_gigatoken(tokenizer)
    column = corpora.column(text)
    # It gets its fastest input: Arrow's buffers for short rows, and bytes objects for documents.
    if text == corpora.SHORT_ROWS:
        rows = awkward.from_arrow(column.cast("large_binary"))
    else:
        rows = [row.encode() for row in column.to_pylist()]
    encoder.encode_batch([b""], parallel=False)
    return _measure(
        column,
        call=lambda: encoder.encode_batch(rows, parallel=False),
        tokens_in=lambda ids: awkward.sum(awkward.num(ids)),
    )


def tokenizers(tokenizer: str, text: str) -> Measurement:
    """Time tokenizers 1.0 on a text that has a single row."""
    from tokenizers import Tokenizer

    encoder = Tokenizer.from_file(str(corpora.as_tokenizer_json(tokenizer))).compile()
    column = corpora.column(text)
    (row,) = column.to_pylist()
    encoder.encode("")
    return _measure(
        column,
        call=lambda: encoder.encode(row, add_special_tokens=False),
        tokens_in=lambda encoded: len(encoded.ids),
    )
