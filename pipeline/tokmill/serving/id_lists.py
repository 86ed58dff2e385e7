"""This module checks lists of token ids, in Arrow or in Python, and turns them into `IdRows`."""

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
LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)

_HIGHEST_ID = 2**31 - 1
# These faults go after the name of the list that has them.
_NOT_AN_ID = f"holds a value that is not a token id, a whole number from 0 to {_HIGHEST_ID:,}"
_TOO_LONG = f"is over the limit of {MOST_IDS:,} tokens"


def holds_ids(kind: pa.DataType) -> bool:
    """Say whether a column of this type can hold lists of ids. A column of only nulls can."""
    if not isinstance(kind, LIST_TYPES):
        return bool(kind == pa.null())
    return bool(pa.types.is_integer(kind.value_type) or kind.value_type == pa.null())


def flattened(lists: pa.Array) -> tuple[pa.Array, I64]:
    """Return the values of all lists, and each list's offset from 0. A null list is empty."""
    if lists.type == pa.null():
        return pa.nulls(0, pa.int32()), np.zeros(len(lists) + 1, np.int64)
    has_offsets = isinstance(lists, pa.ListArray | pa.LargeListArray)
    if has_offsets and len(lists) and not lists.null_count:
        stored_offsets = columns.to_numpy(lists.offsets).astype(np.int64)
        values = lists.values[stored_offsets[0] : stored_offsets[-1]]
        offsets = stored_offsets - stored_offsets[0]
    else:
        sizes = columns.to_numpy(pc.list_value_length(lists))
        values = lists.flatten()
        offsets = columns.running_totals(np.where(columns.present(lists), sizes, 0))
    if values.type == pa.null():
        values = values.cast(pa.int32())
    return values, offsets


def combined(chunks: Sequence[pa.Array]) -> pa.Array:
    """Join chunks of lists. Unlike Arrow's `combine_chunks`, this takes over 2**31 ids in all."""
    if not chunks:
        return pa.nulls(0)
    if len(chunks) == 1:
        return chunks[0]
    flat_chunks = [flattened(chunk) for chunk in chunks]
    all_values = pa.concat_arrays([values for values, _ in flat_chunks])
    sizes = np.concatenate([np.diff(offsets) for _, offsets in flat_chunks])
    is_present = np.concatenate([columns.present(chunk) for chunk in chunks])
    return columns.to_arrow_lists(columns.running_totals(sizes), all_values, is_present)


def bad_rows(lists: pa.Array) -> Iterator[tuple[int, str]]:
    """Yield the rows that `id_rows` must not be given, each with what is wrong with it."""
    values, offsets = flattened(lists)
    for row in np.flatnonzero(np.diff(offsets) > MOST_IDS).tolist():
        yield row, _TOO_LONG
    ids = columns.to_numpy(values)
    if values.null_count or not _are_in_range(ids):
        is_bad = ~columns.present(values) | (ids < 0) | (ids > _HIGHEST_ID)
        rows_of_bad_ids = np.searchsorted(offsets, np.flatnonzero(is_bad), "right") - 1
        for row in np.unique(rows_of_bad_ids).tolist():
            yield row, _NOT_AN_ID


def id_rows(lists: pa.Array) -> IdRows:
    """Convert lists in which `bad_rows` finds nothing. A null list becomes an empty row."""
    values, offsets = flattened(lists)
    return IdRows(columns.to_numpy(values).astype(np.int32, copy=False), offsets)


def checked_ids(values: Any) -> I32:
    """Convert one sequence of ids. A ValueError's message goes after the sequence's name."""
    if not isinstance(values, np.ndarray):
        values = list(values)
        for kind in set(map(type, values)):
            if kind is not int and not issubclass(kind, np.integer):  # So a bool is refused.
                raise ValueError(_NOT_AN_ID)
    ids = np.asarray(values)
    if ids.ndim != 1:
        raise ValueError(_NOT_AN_ID)
    is_integer = ids.dtype.kind in "iu"  # An empty list need not be: NumPy makes it of floats.
    if len(ids) and not (is_integer and _are_in_range(ids)):
        raise ValueError(_NOT_AN_ID)
    if len(ids) > MOST_IDS:
        raise ValueError(_TOO_LONG)
    return ids.astype(np.int32)


def joined(rows: Sequence[I32]) -> IdRows:
    """Copy separate arrays of ids into one `IdRows`."""
    sizes = np.fromiter(map(len, rows), np.int64, len(rows))
    return IdRows(np.concatenate([NO_IDS, *rows]), columns.running_totals(sizes))


def chosen(rows: IdRows, is_chosen: np.ndarray) -> IdRows:
    """Copy out the rows for which `is_chosen` is true."""
    sizes = np.diff(rows.offsets)
    all_ids = rows.ids[rows.offsets[0] : rows.offsets[-1]]
    chosen_ids = all_ids[np.repeat(is_chosen, sizes)]
    return IdRows(chosen_ids, columns.running_totals(sizes[is_chosen]))


def _are_in_range(ids: np.ndarray) -> bool:
    if ids.min(initial=0) < 0:
        return False
    is_narrow_type = np.iinfo(ids.dtype).max <= _HIGHEST_ID  # That saves a pass over the ids.
    return bool(is_narrow_type or ids.max(initial=0) <= _HIGHEST_ID)
