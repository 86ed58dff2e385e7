"""This module makes blocks from a source that already comes as slices of a table."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.cells.json import JsonCells
from tokmill.inputs.format import Block, Shard, wanted_indices

# Rows whose values have no one Arrow type come as a list of dicts.
Slice: TypeAlias = pa.RecordBatch | list[dict[str, Any]]


def slice_blocks(slices: Iterable[Slice], shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
    first_row = 0
    for rows in slices:
        block_rows = shard.batch_rows
        stored_bytes = 0
        if not isinstance(rows, list):
            if shard.stored_bytes:
                stored_bytes = rows.nbytes  # which is close enough for a progress bar
            rows = rows.select(wanted_indices(rows.schema.names, columns))
            fitting_rows = shard.column_bytes * len(rows) // max(1, rows.nbytes)
            block_rows = max(1, min(block_rows, fitting_rows))
        # An empty slice gives a block too, which has the types of the columns.
        for start in range(0, max(1, len(rows)), block_rows):
            part = rows[start : start + block_rows]
            share = stored_bytes * len(part) // max(1, len(rows))
            yield Block(len(part), share, functools.partial(_batch, part, first_row))
            first_row += len(part)


def _batch(rows: Slice, first_row: int) -> Batch:
    if not isinstance(rows, list):
        return Batch(ArrowCells(rows), first_row)
    encoded = [msgspec.json.encode(row, enc_hook=_plain_value) for row in rows]
    offsets = np.cumsum([0, *map(len, encoded)])
    data = np.frombuffer(b"".join(encoded), np.uint8)
    starts = offsets[:-1].copy()  # the cells write to their starts, which must not be their ends
    return Batch(JsonCells(data, starts, offsets[1:]), first_row)


def _plain_value(value: Any) -> Any:
    """Convert what JSON has no type for: an array to a list, and anything else to text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
