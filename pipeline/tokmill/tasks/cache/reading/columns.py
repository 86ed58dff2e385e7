"""Requests that are read a column at a time: prompts and replies, and Mooncake's traces."""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.bpe.encoding import Encoding
from tokmill.inputs.batch import Batch
from tokmill.runner.grouping import sortable_column
from tokmill.serving import id_lists
from tokmill.serving.drafters.shared.requests import IdRows
from tokmill.tasks.cache.reading.requests import id_lists_of, table_of
from tokmill.tasks.drafts.sources import ids_of

TRACE_BLOCK = 512
TRACE_SIGN, TRACE_TIME = "hash_ids", "timestamp"
TRACE_COLUMNS = (TRACE_SIGN, TRACE_TIME, "input_length", "output_length", "block_size")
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
    hashes, models = batch.integer_lists(TRACE_SIGN), _models(batch)
    tokens = _counts(batch, "input_length", None)
    replies = _counts(batch, "output_length", 0)
    blocks = _counts(batch, "block_size", block_size or TRACE_BLOCK)
    times = batch.numbers(TRACE_TIME)
    milliseconds = np.where(columns.present(times), columns.to_numpy(times), 0)
    for row in np.flatnonzero(~(np.abs(milliseconds) <= _MOST_MILLISECONDS)).tolist():
        batch.reject(row, f"{TRACE_TIME} is not a number of milliseconds")

    values, offsets = id_lists.flattened(hashes)
    sizes = np.diff(offsets)
    for row in np.searchsorted(offsets, np.flatnonzero(~columns.present(values)), "right").tolist():
        batch.reject(row - 1, f"{TRACE_SIGN} holds a null")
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
