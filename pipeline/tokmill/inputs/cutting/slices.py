"""Blocks from a source that already comes as slices of a table."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.inputs.batch import BATCH_BYTES, Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.cells.json import JsonCells
from tokmill.inputs.format import Block, Shard, with_matches

Slice: TypeAlias = pa.RecordBatch | list[dict[str, Any]]


def slice_blocks(slices: Iterable[Slice], shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
    row = 0
    for rows in slices:
        step, size = shard.batch_rows, 0
        if not isinstance(rows, list):
            size = rows.nbytes if shard.stored_bytes else 0  # close enough for a progress bar
            rows = rows.select(wanted(rows.schema.names, columns))
            step = max(1, min(step, BATCH_BYTES * len(rows) // max(1, rows.nbytes)))
        for first in range(0, max(1, len(rows)), step):
            part = rows[first : first + step]
            yield Block(
                len(part),
                size * len(part) // max(1, len(rows)),
                functools.partial(_batch, part, row),
            )
            row += len(part)


def wanted(names: Sequence[Any], columns: Sequence[str]) -> list[int]:
    """The places of the top-level columns that these lie in. All, if none is asked for."""
    starts = tuple(f"{column}." for column in with_matches(columns, map(str, names)))
    return [
        place
        for place, name in enumerate(names)
        if not columns or any(start.startswith(f"{name}.") for start in starts)
    ]


def _batch(rows: Slice, first_row: int) -> Batch:
    if not isinstance(rows, list):
        return Batch(ArrowCells(rows), first_row)
    spelt = [msgspec.json.encode(row, enc_hook=_plain_value) for row in rows]
    offsets = np.cumsum([0, *map(len, spelt)])
    data = np.frombuffer(b"".join(spelt), np.uint8)
    return Batch(JsonCells(data, offsets[:-1].copy(), offsets[1:]), first_row)


def _plain_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
