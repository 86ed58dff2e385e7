"""Encoding a whole Arrow column, in slices that threads share and Ctrl-C can stop between."""

import functools

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64, U32
from tokmill.base.threads import map_in_threads, usable_cores
from tokmill.bpe.engine import NO_ROOM, Engine, room_for
from tokmill.bpe.kernels.misses import InvalidUtf8Error
from tokmill.bpe.preparing.screen import Screen, screen_rows

_SLICE_BYTES = 1 << 21
_MOST_ROOM, _FEW_IDS = 1 << 28, 1 << 18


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


def rows_with_tokens(screen: Screen, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    marks = []
    for chunk in map(columns.plain_text, columns.chunks_of(column)):
        found = np.empty(len(chunk), np.int64)
        screen_rows(screen, *columns.text_rows(chunk), found)
        marks.append((found != 0) & columns.present(chunk))
    return _joined(marks, bool)


def _encode(
    engine: Engine, column: pa.Array | pa.ChunkedArray, threads: int | None, keep_ids: bool
) -> tuple[I64, U32, np.ndarray]:
    chunks = [columns.plain_text(chunk) for chunk in columns.chunks_of(column)]
    slices = [rows for chunk in chunks for rows in columns.text_rows(chunk).in_slices(_SLICE_BYTES)]
    try:
        if keep_ids and min(usable_cores() if threads is None else threads, len(slices)) == 1:
            counts, ids = _encode_in_place(engine, slices)
        else:
            encode = functools.partial(engine.encode_rows, keep_ids=keep_ids)
            results = map_in_threads(encode, slices, threads)
            counts, ids = [some for some, _ in results], [some for _, some in results]
    except InvalidUtf8Error:
        firsts = columns.running_totals(np.array([len(chunk) for chunk in chunks])).tolist()
        row = next(row for rows in map(columns.rows_not_utf8, chunks, firsts) for row in rows)
        raise InvalidUtf8Error(f"row {row} is not valid UTF-8") from None
    is_present = list(map(columns.present, chunks))
    return _joined(counts, np.int64), _joined(ids, np.uint32), _joined(is_present, bool)


def _encode_in_place(engine: Engine, slices: list[columns.TextRows]) -> tuple[list[I64], list[U32]]:
    """With one thread, each slice can write its ids where the last one's end."""
    size = sum(int(rows.offsets[-1] - rows.offsets[0]) for rows in slices)
    room, written = room_for(min(size, _MOST_ROOM)), 0
    counts, overflow = [], list[U32]()
    for rows in slices:
        some, ids = engine.encode_rows(rows, True, NO_ROOM if overflow else room[written:])
        counts.append(some)
        if overflow or written + len(ids) > len(room):
            overflow.append(ids)
        else:
            room[written : written + len(ids)] = ids  # free, if that is where they are
            written += len(ids)
    # A result of many ids is not worth copying, nor one of few worth its spare room.
    return counts, [room[:written] if written > _FEW_IDS else room[:written].copy(), *overflow]


def _joined(arrays: list[np.ndarray], kind: type) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate([np.zeros(0, kind), *arrays])
