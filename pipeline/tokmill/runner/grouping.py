"""This module reads the columns of `--group-by` and `--keep`, in types that can be stored."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import UsageError
from tokmill.inputs import column_types, timestamps
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.timestamps import Clock, Times
from tokmill.runner.option_values import GroupBy
from tokmill.runner.store.statements import GroupedColumn

_MOST_BYTES_IN_COPIES = 256 << 20  # of one column of a batch

# By label, these are the input rows' values of the groups that are not metrics.
GroupValues = Mapping[str, pa.Array | Times]


def can_group(group: GroupBy, kind: pa.DataType) -> bool:
    if group.period:
        return timestamps.holds_times(kind)
    return not pa.types.is_nested(getattr(kind, "storage_type", kind))


def group_values(batch: Batch, groups: Iterable[GroupBy], clock: Clock) -> GroupValues:
    return {
        group.label: _values(batch, group.column, clock, is_time=bool(group.period))
        for group in groups
    }


def refuse_large_copies(
    label: str, keys: pa.Array, sources: I64, place_of: Callable[[int], str]
) -> None:
    """Refuse keys that would fill the memory, once each output row has a copy of its own.

    `sources` has the index of each output row's key. `place_of` names a key's file and row.
    """
    if not columns.is_text(keys.type) or np.diff(sources).all():  # No key is repeated.
        return
    sizes = np.diff(columns.text_rows(keys).offsets).astype(np.int64)
    copies = np.bincount(sources, minlength=len(keys))
    added_bytes = sizes * np.maximum(copies - 1, 0)
    if added_bytes.sum() <= _MOST_BYTES_IN_COPIES:
        return
    worst = int(added_bytes.argmax())
    raise UsageError(
        f"{place_of(worst)}: {label} is too long to group or mix by, since each of the row's "
        f"{copies[worst]:,} sequences would get a copy of its {sizes[worst]:,} bytes. Name a "
        "short column, such as an id or _file."
    )


def _values(batch: Batch, name: str, clock: Clock, *, is_time: bool) -> pa.Array | Times:
    return clock.times(batch, name) if is_time else sortable_column(batch, name)


def columns_to_store(
    batch: Batch, stored_columns: Iterable[GroupedColumn], grouped: GroupValues, clock: Clock
) -> dict[str, pa.Array]:
    """Return the grouped columns of `rows/`. One that no total depends on now rejects no row."""
    groups = map(GroupBy.parse, grouped)
    already_read = {(group.column, bool(group.period)): grouped[group.label] for group in groups}
    named = {}
    for name, column, is_time in stored_columns:
        values = already_read.get((column, is_time))
        if values is None:
            values = values_if_possible(batch.aside(), column, clock, is_time=is_time)
        named[name] = time_column(values) if isinstance(values, Times) else values
    return named


def values_if_possible(batch: Batch, name: str, clock: Clock, *, is_time: bool) -> pa.Array | Times:
    """Read a column to group by, or as times. One of a type that has no such values is null."""
    kind = batch.column(name).type
    if not can_group(GroupBy(name, name, "day" if is_time else None), kind):
        batch = Batch(ArrowCells(pa.nulls(len(batch))))
    return _values(batch, name, clock, is_time=is_time)


def as_texts(batch: Batch, group: GroupBy, clock: Clock) -> pa.Array:
    """Return each row's key in a group as text. A key that cannot be read is null."""
    values = values_if_possible(batch.aside(), group.column, clock, is_time=bool(group.period))
    if isinstance(values, Times):
        assert group.period
        return clock.periods(values, group.period)
    return column_types.as_texts(values).cast(pa.string())


def time_column(times: Times) -> pa.Array:
    return columns.to_arrow(times.values, times.is_known).view(pa.timestamp("us", "UTC"))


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
