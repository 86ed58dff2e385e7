"""This module reads Mooncake's traces, which have a hash for each block of a prompt."""

import hashlib
import re

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.batch import Batch
from tokmill.serving import id_lists
from tokmill.serving.caches.analysis.request_table import (
    IDS_PER_TRACE_BLOCK,
    NUMBER_LISTS,
    array_of,
    id_lists_of,
    request_table,
)
from tokmill.serving.drafters.shared.requests import IdRows
from tokmill.tasks.cache.reading.by_column import at_rows, is_accepted, model_names

USUAL_BLOCK_SIZE = 512

HASHES = "hash_ids"  # A row that has this column is a row of a trace.
TIME = "timestamp"  # in milliseconds, from the start of the trace
_SIZE_OF_EACH_BLOCK = "block_tokens"
COLUMNS = (HASHES, TIME, "input_length", "output_length", "block_size", _SIZE_OF_EACH_BLOCK)

_MOST_TOKENS = 10**9
_MOST_MILLISECONDS = 10**15


def read_trace_rows(whole_batch: Batch, block_size: int | None) -> pa.RecordBatch:
    """Return a request for each row that has hashes."""
    is_trace_row = whole_batch.present(HASHES)
    batch = whole_batch.where(is_trace_row)
    hashes = _hashes(batch)
    models = model_names(batch)
    prompt_tokens = _token_counts(batch, "input_length", default=None)
    reply_tokens = _token_counts(batch, "output_length", default=0)
    block_sizes = _token_counts(batch, "block_size", default=block_size or USUAL_BLOCK_SIZE)
    milliseconds, has_time = _milliseconds(batch)
    _check_blocks(batch, hashes, prompt_tokens, block_sizes)

    rows = np.flatnonzero(is_accepted(batch))
    microseconds = np.rint(milliseconds[rows] * 1000).astype(np.int64)
    return request_table(
        np.flatnonzero(is_trace_row)[rows],
        model=at_rows(models, rows),
        time=columns.to_arrow(microseconds, has_time[rows]),
        prompt=_as_ids(at_rows(hashes, rows)),
        prompt_tokens=prompt_tokens[rows],
        trace_block=block_sizes[rows],
        unseen_tokens=reply_tokens[rows],
    )


def _hashes(batch: Batch) -> pa.Array:
    """Read each row's hashes as 64-bit numbers."""
    trial = batch.aside()
    numbers = trial.integer_lists(HASHES)
    if not trial.rejections:
        return numbers

    # Real hashes are written as unsigned numbers or as text, and must be read one by one.
    rows = []
    for row, hashes in enumerate(batch.values(HASHES)):
        if isinstance(hashes, list) and set(map(type, hashes)) <= {int, str}:
            words = [_as_64_bits(hashed) for hashed in hashes]
        else:
            batch.reject(row, f"{HASHES} is not a list of whole numbers or of text")
            words = []
        rows.append(np.array(words, np.uint64).view(np.int64))
    return array_of(rows, NUMBER_LISTS)


def _as_64_bits(hashed: int | str) -> int:
    """Give a number the same bits whether it is signed, unsigned or text. Hash anything else."""
    if re.fullmatch(r"-?\d{1,20}", str(hashed)) and -(2**63) <= int(hashed) < 2**64:
        return int(hashed) % 2**64
    return int.from_bytes(hashlib.blake2b(ascii(hashed).encode(), digest_size=8).digest())


def _as_ids(hashes: pa.Array) -> pa.Array:
    """Cut each hash into two halves, which stand for its block in the tree of ids."""
    values, offsets = id_lists.flattened(hashes)
    halves = columns.to_numpy(values).astype(np.int64, copy=False).view(np.int32)
    return id_lists_of(IdRows(halves, IDS_PER_TRACE_BLOCK * offsets))


def _token_counts(batch: Batch, name: str, default: int | None) -> I64:
    """Read a column of numbers of tokens. If there is no default, a row without one is rejected."""
    column = batch.integers(name)
    given = columns.to_numpy(column).astype(np.int64)
    counts = np.where(columns.present(column), given, -1 if default is None else default)
    for row in np.flatnonzero((counts < 0) | (counts > _MOST_TOKENS)).tolist():
        batch.reject(row, f"{name} is not a number of tokens from 0 to {_MOST_TOKENS:,}")
    return counts


def _milliseconds(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's time, and whether it has one."""
    column = batch.numbers(TIME)
    has_time = columns.present(column)
    milliseconds = np.where(has_time, columns.to_numpy(column), 0)
    is_in_range = np.abs(milliseconds) <= _MOST_MILLISECONDS  # NaN is not.
    for row in np.flatnonzero(~is_in_range).tolist():
        batch.reject(row, f"{TIME} is not a number of milliseconds")
    return milliseconds, has_time


def _check_blocks(batch: Batch, hashes: pa.Array, tokens: I64, block_sizes: I64) -> None:
    """Reject the rows that do not have one hash for each block of a single size."""
    for row in np.flatnonzero(batch.present(_SIZE_OF_EACH_BLOCK)).tolist():
        batch.reject(
            row, f"{_SIZE_OF_EACH_BLOCK} gives each block its own size, which is not supported"
        )

    _, offsets = id_lists.flattened(hashes)
    hash_counts = np.diff(offsets)
    block_counts = (tokens + block_sizes - 1) // np.maximum(block_sizes, 1)  # rounded up
    for row in np.flatnonzero((hash_counts != block_counts) | (block_sizes < 1)).tolist():
        batch.reject(
            row,
            f"{hash_counts[row]:,} {HASHES} for {tokens[row]:,} tokens are not one for each block "
            f"of {block_sizes[row]:,}; --block-size must be the trace's own",
        )
