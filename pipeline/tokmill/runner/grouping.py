"""The columns of `--group-by` and `--keep`."""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs import column_types, timestamps
from tokmill.inputs.batch import Batch
from tokmill.runner.option_values import GroupBy


def can_group(group: GroupBy, kind: pa.DataType) -> bool:
    is_nested = pa.types.is_nested(getattr(kind, "storage_type", kind))
    return timestamps.holds_times(kind) if group.period else not is_nested


def sortable_column(batch: Batch, name: str) -> pa.Array:
    return _sortable(batch, name, kept_column(batch, name))


def group_keys(group: GroupBy, batch: Batch, clock: timestamps.Clock) -> pa.Array:
    if not group.period:
        return sortable_column(batch, group.column)
    return clock.periods(clock.times(batch, group.column), group.period)


def _sortable(batch: Batch, name: str, keys: pa.Array) -> pa.Array:
    """The keys in a type that Arrow can sort and print."""
    if isinstance(keys.type, pa.UuidType):
        return pa.array([key and str(key) for key in keys.to_pylist()], pa.string())
    if isinstance(keys, pa.ExtensionArray):
        return _sortable(batch, name, keys.storage)
    if columns.is_text(keys.type) and keys.type not in (pa.string(), pa.null()):
        return batch.valid_text(name, keys).cast(pa.string())
    if pa.types.is_floating(keys.type):  # NaN is how pandas writes a missing number
        keys = keys.cast(pa.float32()) if keys.type == pa.float16() else keys
        values = columns.to_numpy(keys) + 0.0  # -0.0 becomes 0.0
        return columns.to_arrow(values, columns.present(keys) & ~np.isnan(values))
    if pa.types.is_timestamp(keys.type):  # in UTC, which needs no table of zones
        return keys.cast(pa.timestamp(keys.type.unit))
    return keys


def kept_column(batch: Batch, name: str) -> pa.Array:
    column = batch.column(name)
    if (plain := column_types.plain_type(column.type)) != column.type:
        column = column.cast(plain)
    return batch.valid_text(name, column) if plain == pa.string() else column
