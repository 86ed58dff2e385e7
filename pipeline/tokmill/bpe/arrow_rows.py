"""Encoding a whole Arrow column, in slices that threads share and Ctrl-C can stop between."""

import functools

import numpy as np
import pyarrow as pa

from tokmill import columns
from tokmill.bpe.engine import Engine
from tokmill.bpe.kernels.misses import InvalidUtf8Error
from tokmill.jit.arrays import I64, U32
from tokmill.threads import map_in_threads

_SLICE_BYTES = 1 << 21


def count_column(
    engine: Engine, column: pa.Array | pa.ChunkedArray, threads: int | None
) -> pa.Array:
    counts, _, is_present = _encode(engine, column, threads, keep_ids=False)
    return columns.to_arrow(counts, is_present)


def encode_column(
    engine: Engine, column: pa.Array | pa.ChunkedArray, threads: int | None
) -> pa.Array:
    counts, ids, is_present = _encode(engine, column, threads, keep_ids=True)
    return columns.to_arrow_lists(columns.running_totals(counts), columns.to_arrow(ids), is_present)


def _encode(
    engine: Engine, column: pa.Array | pa.ChunkedArray, threads: int | None, keep_ids: bool
) -> tuple[I64, U32, np.ndarray]:
    chunks = [columns.plain_text(chunk) for chunk in columns.chunks_of(column)]
    slices = [rows for chunk in chunks for rows in columns.text_rows(chunk).in_slices(_SLICE_BYTES)]
    try:
        encode = functools.partial(engine.encode_rows, keep_ids=keep_ids)
        results = map_in_threads(encode, slices, threads)
    except InvalidUtf8Error:
        firsts = columns.running_totals(np.array([len(chunk) for chunk in chunks])).tolist()
        row = next(row for rows in map(columns.rows_not_utf8, chunks, firsts) for row in rows)
        raise InvalidUtf8Error(f"row {row} is not valid UTF-8") from None
    return (
        np.concatenate([np.zeros(0, np.int64), *(counts for counts, _ in results)]),
        np.concatenate([np.zeros(0, np.uint32), *(ids for _, ids in results)]),
        np.concatenate([np.zeros(0, bool), *map(columns.present, chunks)]),
    )
