"""This module reads the columns of `--group-by` and `--keep`, in types that can be stored."""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs import column_types, timestamps
from tokmill.inputs.batch import Batch
from tokmill.runner.option_values import GroupBy


def can_group(group: GroupBy, kind: pa.DataType) -> bool:
    if group.period:
        return timestamps.holds_times(kind)
    return not pa.types.is_nested(getattr(kind, "storage_type", kind))


def kept_column(batch: Batch, name: str) -> pa.Array:
    """Read a column in its plain type. Text that is not valid UTF-8 rejects its row."""
    column = batch.column(name)
    plain_type = column_types.plain_type(column.type)
    if plain_type != column.type:
        column = column.cast(plain_type)
    return batch.valid_text(name, column) if plain_type == pa.string() else column


def sortable_column(batch: Batch, name: str) -> pa.Array:
    """Read a column in a type that Arrow can sort and print."""
    return _sortable(batch, name, kept_column(batch, name))


def _sortable(batch: Batch, name: str, keys: pa.Array) -> pa.Array:
    if isinstance(keys.type, pa.UuidType):
        texts = [None if key is None else str(key) for key in keys.to_pylist()]
        return pa.array(texts, pa.string())
    if isinstance(keys, pa.ExtensionArray):
        return _sortable(batch, name, keys.storage)
    if columns.is_text(keys.type) and keys.type not in (pa.string(), pa.null()):
        return batch.valid_text(name, keys).cast(pa.string())
    if pa.types.is_floating(keys.type):
        return _sortable_floats(keys)
    if pa.types.is_timestamp(keys.type):  # in UTC, which needs no table of zones
        return keys.cast(pa.timestamp(keys.type.unit))
    return keys


def _sortable_floats(keys: pa.Array) -> pa.Array:
    if keys.type == pa.float16():
        keys = keys.cast(pa.float32())
    values = columns.to_numpy(keys) + 0.0  # -0.0 becomes 0.0
    # NaN is how pandas writes a missing number.
    return columns.to_arrow(values, columns.present(keys) & ~np.isnan(values))
