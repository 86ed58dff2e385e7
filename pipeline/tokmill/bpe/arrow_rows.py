"""This module encodes an Arrow column in slices, which threads share and Ctrl-C stops between."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64, U32
from tokmill.base.threads import map_in_threads, usable_cores
from tokmill.bpe.engine import NO_BUFFER, EncodingEngine, new_id_buffer
from tokmill.bpe.kernels.misses import InvalidUtf8Error
from tokmill.bpe.preparing.screen import Screen, screen_rows

_SLICE_BYTES = 1 << 21
_LARGEST_BUFFER = 1 << 28  # in ids
# Up to this many ids are copied out of their buffer, to free it. More are not worth the copy.
_FEW_IDS = 1 << 18


class _EncodedColumn(NamedTuple):
    counts: I64
    ids: U32
    is_present: np.ndarray


def count_column(
    engine: EncodingEngine, column: pa.Array | pa.ChunkedArray, threads: int | None
) -> pa.Array:
    encoded = _encode(engine, column, threads, keep_ids=False)
    return columns.to_arrow(encoded.counts, encoded.is_present)


def encode_column(
    engine: EncodingEngine, column: pa.Array | pa.ChunkedArray, threads: int | None
) -> pa.Array:
    encoded = _encode(engine, column, threads, keep_ids=True)
    offsets = columns.running_totals(encoded.counts)
    return columns.to_arrow_lists(offsets, columns.to_arrow(encoded.ids), encoded.is_present)


def rows_with_tokens(screen: Screen, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return for each row whether it has one of the screen's tokens in it."""
    masks = []
    for chunk in map(columns.plain_text, columns.chunks_of(column)):
        rows = columns.text_rows(chunk)
        found = np.empty(len(chunk), np.int64)
        screen_rows(screen, rows.text, rows.offsets, found)
        masks.append((found != 0) & columns.present(chunk))
    return _concatenate(masks, bool)


def _encode(
    engine: EncodingEngine, column: pa.Array | pa.ChunkedArray, threads: int | None, keep_ids: bool
) -> _EncodedColumn:
    chunks = [columns.plain_text(chunk) for chunk in columns.chunks_of(column)]
    slices: list[columns.TextRows] = []
    for chunk in chunks:
        slices += columns.text_rows(chunk).in_slices(_SLICE_BYTES)
    try:
        if keep_ids and _threads_used(threads, len(slices)) == 1:
            counts, ids = _encode_into_one_buffer(engine, slices)
        else:
            encode = functools.partial(engine.encode_rows, keep_ids=keep_ids)
            results = map_in_threads(encode, slices, threads)
            counts = [slice_counts for slice_counts, _ in results]
            ids = [slice_ids for _, slice_ids in results]
    except InvalidUtf8Error:
        raise InvalidUtf8Error(f"row {_first_invalid_row(chunks)} is not valid UTF-8") from None
    return _EncodedColumn(
        counts=_concatenate(counts, np.int64),
        ids=_concatenate(ids, np.uint32),
        is_present=_concatenate([columns.present(chunk) for chunk in chunks], bool),
    )


def _threads_used(threads: int | None, slices: int) -> int:
    return min(usable_cores() if threads is None else threads, slices)


def _encode_into_one_buffer(
    engine: EncodingEngine, slices: list[columns.TextRows]
) -> tuple[list[I64], list[U32]]:
    """Encode on one thread, so that each slice can write its ids where the last one's end."""
    text_bytes = sum(int(rows.offsets[-1] - rows.offsets[0]) for rows in slices)
    buffer = new_id_buffer(min(text_bytes, _LARGEST_BUFFER))
    written = 0
    counts = []
    overflow: list[U32] = []  # the ids of the first slice that does not fit, and of all after it
    for rows in slices:
        unused = NO_BUFFER if overflow else buffer[written:]
        slice_counts, ids = engine.encode_rows(rows, True, unused)
        counts.append(slice_counts)
        if overflow or len(ids) > len(unused):
            overflow.append(ids)
        else:
            unused[: len(ids)] = ids  # this costs nothing if the engine wrote them there
            written += len(ids)
    buffered = buffer[:written]
    if written <= _FEW_IDS:
        buffered = buffered.copy()
    return counts, [buffered, *overflow]


def _first_invalid_row(chunks: list[pa.Array]) -> int:
    first_rows = columns.running_totals(np.array([len(chunk) for chunk in chunks])).tolist()
    invalid_by_chunk = map(columns.rows_not_utf8, chunks, first_rows)
    return next(row for rows in invalid_by_chunk for row in rows)


def _concatenate(arrays: list[np.ndarray], dtype: type) -> np.ndarray:
    """Join any number of arrays, even none. A single one is not copied."""
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate([np.zeros(0, dtype), *arrays])
