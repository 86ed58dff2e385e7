"""Requests that are read a column at a time: prompts and replies, and Mooncake's traces."""

import hashlib
import re

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.bpe.encoding import Encoding
from tokmill.inputs.batch import Batch
from tokmill.runner.grouping import sortable_column
from tokmill.serving import id_lists
from tokmill.serving.drafters.shared.requests import IdRows
from tokmill.tasks.cache.reading.requests import NUMBERS, array_of, id_lists_of, table_of
from tokmill.tasks.token_columns import ids_of

TRACE_BLOCK = 512
TRACE_SIGN, TRACE_TIME = "hash_ids", "timestamp"
_UNEVEN = "block_tokens"
TRACE_COLUMNS = (TRACE_SIGN, TRACE_TIME, "input_length", "output_length", "block_size", _UNEVEN)
_MOST_TOKENS = 10**9
_MOST_MILLISECONDS = 10**15


def pairs(
    batch: Batch, prompt_column: str, reply_column: str | None, encoding: Encoding
) -> pa.RecordBatch:
    """A prompt with no reply is still a request."""
    named = {"prompt": prompt_column} | ({"reply": reply_column} if reply_column else {})
    lists = {part: ids_of(batch, name, encoding) for part, name in named.items()}
    models = _models(batch)
    rows = _good_rows(batch, columns.present(lists["prompt"]))
    ids = {part: id_lists.id_rows(_at(some, rows)) for part, some in lists.items()}
    return table_of(
        rows,
        model=_at(models, rows),
        prompt_tokens=np.diff(ids["prompt"].offsets),
        **{part: id_lists_of(some) for part, some in ids.items()},
    )


def traces(batch: Batch, block_size: int | None) -> pa.RecordBatch:
    """Of the rows that have hash ids. Each of those has 64 bits, and so becomes two ids."""
    is_traced = batch.present(TRACE_SIGN)
    batch = batch.where(is_traced)
    hashes, models = _hashes(batch), _models(batch)
    tokens = _counts(batch, "input_length", None)
    replies = _counts(batch, "output_length", 0)
    blocks = _counts(batch, "block_size", block_size or TRACE_BLOCK)
    times = batch.numbers(TRACE_TIME)
    milliseconds = np.where(columns.present(times), columns.to_numpy(times), 0)
    for row in np.flatnonzero(~(np.abs(milliseconds) <= _MOST_MILLISECONDS)).tolist():
        batch.reject(row, f"{TRACE_TIME} is not a number of milliseconds")

    for row in np.flatnonzero(batch.present(_UNEVEN)).tolist():
        batch.reject(row, f"{_UNEVEN} gives each block its own size, which is not supported")
    sizes = np.diff(id_lists.flattened(hashes)[1])
    for row in np.flatnonzero(
        (sizes != -(-tokens // np.maximum(blocks, 1))) | (blocks < 1)
    ).tolist():
        batch.reject(
            row,
            f"{sizes[row]:,} {TRACE_SIGN} for {tokens[row]:,} tokens are not one for each block of "
            f"{blocks[row]:,}; --block-size must be the trace's own",
        )
    rows = _good_rows(batch, np.ones(len(batch), bool))
    values, offsets = id_lists.flattened(_at(hashes, rows))
    halves = columns.to_numpy(values).astype(np.int64, copy=False).view(np.int32)
    microseconds = np.rint(milliseconds[rows] * 1000).astype(np.int64)
    return table_of(
        np.flatnonzero(is_traced)[rows],
        model=_at(models, rows),
        time=columns.to_arrow(microseconds, columns.present(times)[rows]),
        prompt=id_lists_of(IdRows(halves, 2 * offsets)),
        prompt_tokens=tokens[rows],
        trace_block=blocks[rows],
        unseen_tokens=replies[rows],
    )


def _hashes(batch: Batch) -> pa.Array:
    """Real hashes are written as unsigned numbers or as text, and those take longer to read."""
    trial = batch.aside()
    numbers = trial.integer_lists(TRACE_SIGN)
    if not trial.rejections:
        return numbers
    rows = []
    for row, hashes in enumerate(batch.values(TRACE_SIGN)):
        is_valid = isinstance(hashes, list) and set(map(type, hashes)) <= {int, str}
        if not is_valid:
            batch.reject(row, f"{TRACE_SIGN} is not a list of whole numbers or of text")
        rows.append(np.array([*map(_word_of, hashes if is_valid else ())], np.uint64))
    return array_of([words.view(np.int64) for words in rows], NUMBERS)


def _word_of(hashed: int | str) -> int:
    """A number has the same 64 bits however it is written."""
    if re.fullmatch(r"-?\d{1,20}", str(hashed)) and -(2**63) <= int(hashed) < 2**64:
        return int(hashed) % 2**64
    return int.from_bytes(hashlib.blake2b(ascii(hashed).encode(), digest_size=8).digest())


def _counts(batch: Batch, name: str, default: int | None) -> np.ndarray:
    column = batch.integers(name)
    given = columns.to_numpy(column).astype(np.int64)
    counts = np.where(columns.present(column), given, -1 if default is None else default)
    for row in np.flatnonzero((counts < 0) | (counts > _MOST_TOKENS)).tolist():
        batch.reject(row, f"{name} is not a number of tokens from 0 to {_MOST_TOKENS:,}")
    return counts


def _models(batch: Batch) -> pa.Array:
    return sortable_column(batch, "model").cast(pa.string())


def _good_rows(batch: Batch, is_wanted: np.ndarray) -> np.ndarray:
    is_wanted[list(batch.rejections)] = False
    return np.flatnonzero(is_wanted)


def _at(column: pa.Array, rows: np.ndarray) -> pa.Array:
    return column if len(rows) == len(column) else column.take(columns.to_arrow(rows))
