"""Some rows of a batch as Python objects, without paying for the other rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.calls.json_values import without_nulls
from tokmill.inputs.batch import Batch
from tokmill.inputs.format import ArrowBatch


def present(batch: Batch, name: str) -> np.ndarray:
    if isinstance(batch, ArrowBatch):
        return columns.present(batch.column(name))
    return np.array([value is not None for value in batch.values(name)], bool)


def values(batch: Batch, name: str, is_wanted: np.ndarray | bool = True) -> dict[int, Any]:
    """By row, the values that are not null."""
    if not isinstance(batch, ArrowBatch):
        everything = batch.values(name)
        wanted = np.flatnonzero(np.broadcast_to(is_wanted, len(batch))).tolist()
        return {row: everything[row] for row in wanted if everything[row] is not None}
    column = batch.column(name)
    if not len(rows := np.flatnonzero(columns.present(column) & is_wanted)):
        return {}
    chosen = ArrowBatch(pa.record_batch([column.take(columns.to_arrow(rows))], [name]), 0, 0)
    read = chosen.values(name)
    for index, reason in chosen.rejections.items():
        batch.reject(int(rows[index]), reason)
    if pa.types.is_nested(column.type):
        read = without_nulls(read)
    return {row: value for row, value in zip(rows.tolist(), read, strict=True) if value is not None}
