"""From lists of token ids, in Arrow or in Python, to the rows that drafters read."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokmill.base import columns
from tokmill.base.array_types import I32, I64
from tokmill.serving.drafters.shared.requests import IdRows

MOST_IDS = 1 << 26  # in a prompt or a reply
NO_IDS = np.empty(0, np.int32)
_HIGHEST_ID = 2**31 - 1
_NOT_AN_ID = f"holds a value that is not a token id, a whole number from 0 to {_HIGHEST_ID:,}"
_TOO_LONG = f"is over the limit of {MOST_IDS:,} tokens"
LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def holds_ids(kind: pa.DataType) -> bool:
    if not isinstance(kind, LIST_TYPES):
        return bool(kind == pa.null())
    return bool(pa.types.is_integer(kind.value_type) or kind.value_type == pa.null())


def combined(chunks: Sequence[pa.Array]) -> pa.Array:
    """Unlike Arrow's `combine_chunks`, it takes over 2**31 ids in all."""
    if len(chunks) <= 1:
        return chunks[0] if chunks else pa.nulls(0)
    values, offsets = zip(*map(flattened, chunks), strict=True)
    sizes = np.concatenate([np.diff(part) for part in offsets])
    present = np.concatenate([columns.present(chunk) for chunk in chunks])
    return columns.to_arrow_lists(columns.running_totals(sizes), pa.concat_arrays(values), present)


def bad_rows(lists: pa.Array) -> Iterator[tuple[int, str]]:
    """The rows that `id_rows` must not be given, each with what is wrong."""
    values, offsets = flattened(lists)
    for row in np.flatnonzero(np.diff(offsets) > MOST_IDS).tolist():
        yield row, _TOO_LONG
    ids = columns.to_numpy(values)
    if values.null_count or not _are_ids(ids):
        is_bad = ~columns.present(values) | (ids < 0) | (ids > _HIGHEST_ID)
        for row in np.unique(np.searchsorted(offsets, np.flatnonzero(is_bad), "right")).tolist():
            yield row - 1, _NOT_AN_ID


def id_rows(lists: pa.Array) -> IdRows:
    """A null row is empty."""
    values, offsets = flattened(lists)
    return IdRows(columns.to_numpy(values).astype(np.int32, copy=False), offsets)


def checked_ids(values: Any) -> I32:
    """One sequence of ids. ValueError says what is wrong, and lacks only a subject."""
    if not isinstance(values, np.ndarray):
        values = list(values)
        if not all(kind is int or issubclass(kind, np.integer) for kind in set(map(type, values))):
            raise ValueError(_NOT_AN_ID)
    ids = np.asarray(values)
    if ids.ndim != 1 or (len(ids) and not (ids.dtype.kind in "iu" and _are_ids(ids))):
        raise ValueError(_NOT_AN_ID)
    if len(ids) > MOST_IDS:
        raise ValueError(_TOO_LONG)
    return ids.astype(np.int32)


def joined(rows: Sequence[I32]) -> IdRows:
    sizes = np.fromiter(map(len, rows), np.int64, len(rows))
    return IdRows(np.concatenate([NO_IDS, *rows]), columns.running_totals(sizes))


def chosen(rows: IdRows, is_chosen: np.ndarray) -> IdRows:
    sizes = np.diff(rows.offsets)
    ids = rows.ids[rows.offsets[0] : rows.offsets[-1]][np.repeat(is_chosen, sizes)]
    return IdRows(ids, columns.running_totals(sizes[is_chosen]))


def _are_ids(ids: np.ndarray) -> bool:
    can_be_too_high = np.iinfo(ids.dtype).max > _HIGHEST_ID
    return ids.min(initial=0) >= 0 and not (can_be_too_high and ids.max(initial=0) > _HIGHEST_ID)


def flattened(lists: pa.Array) -> tuple[pa.Array, I64]:
    if lists.type == pa.null():
        return pa.nulls(0, pa.int32()), np.zeros(len(lists) + 1, np.int64)
    if isinstance(lists, pa.ListArray | pa.LargeListArray) and len(lists) and not lists.null_count:
        offsets = columns.to_numpy(lists.offsets).astype(np.int64)
        values, offsets = lists.values[offsets[0] : offsets[-1]], offsets - offsets[0]
    else:
        sizes = columns.to_numpy(pc.list_value_length(lists)) * columns.present(lists)
        values, offsets = lists.flatten(), columns.running_totals(sizes)
    return values.cast(pa.int32()) if values.type == pa.null() else values, offsets
