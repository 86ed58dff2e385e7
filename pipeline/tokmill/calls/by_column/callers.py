"""This module reads who made each call from a row's own columns, such as `user_id`."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.calls.json_values import identifier
from tokmill.inputs.batch import Batch

# Of a field's columns, the first that has a value in a row is the one that counts.
CALLER_COLUMNS = {
    "project": ("project", "project_id", "projectId"),
    "session": ("session", "session_id", "sessionId", "conversation_id"),
    "user": ("user", "user_id", "userId", "metadata.user_id"),
}


def first_identifiers(batch: Batch, rows_by_column: Mapping[str, np.ndarray]) -> pa.Array:
    """Return each row's first identifier in these columns, as text, or null if it has none.

    A column is read only in the rows that its mask chooses. Cells that cannot be read are rejected
    in the batch, so give one that is set aside.
    """
    pieces: list[pa.Array] = []
    positions = np.full(len(batch), -1)  # of each row's identifier, in all the pieces together
    for column, is_chosen in rows_by_column.items():
        for rows, identifiers in _identifiers_in(batch, column, is_chosen & (positions < 0)):
            is_valid = columns.present(identifiers)
            start = sum(map(len, pieces))
            positions[rows[is_valid]] = start + np.flatnonzero(is_valid)
            pieces.append(identifiers)
    if not pieces:
        return pa.nulls(len(batch), pa.string())
    return pa.concat_arrays(pieces).take(columns.to_arrow(positions, positions >= 0))


def _identifiers_in(batch: Batch, column: str, only: np.ndarray) -> Iterator[tuple[I64, pa.Array]]:
    """Yield some rows and their identifiers, once for each type of cell that the column has."""
    declared = batch.declared(column)
    if declared is not None and pa.types.is_nested(declared.type):
        return
    is_left = only & batch.present(column)

    is_text = is_left & batch.is_text(column)
    if is_text.any():
        yield np.flatnonzero(is_text), _valid_text(batch.where(is_text).text(column))
        is_left &= ~is_text
    if not is_left.any():
        return

    counts = batch.counts(column)
    is_count = is_left & (counts >= 0)
    yield np.flatnonzero(is_count), columns.to_arrow(counts[is_count]).cast(pa.string())

    # Other numbers and UUIDs are rare enough to go through Python.
    texts = {}
    for row, cell in batch.by_row(column, is_left & ~is_count).items():
        if text := identifier(cell):
            texts[row] = text
    yield np.array(list(texts), np.int64), columns.to_arrow_strings(list(texts.values()))


def _valid_text(text: pa.Array) -> pa.Array:
    """Return the text as strings, with null for a cell that is empty or not UTF-8."""
    is_valid = np.diff(columns.text_rows(text).offsets) > 0
    is_valid[list(columns.rows_not_utf8(text))] = False
    return columns.null_unless(text, is_valid).cast(pa.string())
