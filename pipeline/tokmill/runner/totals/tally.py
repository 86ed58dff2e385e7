"""Sums by key that merge exactly: the one structure behind totals, groups and percentiles."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs import column_types

_KEY = "key:"
_ROWS_BEFORE_MERGING = 1 << 16


def tally(keys: Mapping[str, pa.Array], sums: Mapping[str, pa.Array | np.ndarray]) -> pa.Table:
    """A row for each distinct combination of keys, with its sums. Nulls add nothing."""
    named = {_KEY + name: column for name, column in keys.items()}
    for name, column in sums.items():
        named[name] = columns.to_arrow(column) if isinstance(column, np.ndarray) else column
    return _merged(pa.Table.from_arrays(list(named.values()), list(named)))


def key_of(table: pa.Table, name: str) -> pa.Array:
    return table[_KEY + name].combine_chunks()


def regrouped(table: pa.Table, keys: Sequence[str]) -> pa.Table:
    """The tally by only these of its keys, sorted by them with nulls last."""
    kept = [_KEY + name for name in keys]
    table = _merged(table.select(kept + [n for n in table.column_names if not n.startswith(_KEY)]))
    order = [(name, "ascending") for name in kept if table[name].type != pa.null()]
    return table.sort_by(order) if order else table


def rows_of(table: pa.Table) -> list[tuple[dict[str, object], dict[str, object]]]:
    """Each row's keys and its sums."""
    keys = [name for name in table.column_names if name.startswith(_KEY)]
    for index, field in enumerate(table.schema):
        if pa.types.is_temporal(field.type):  # Python's own types cannot hold all of these
            table = table.set_column(index, field.name, table[index].cast(pa.string()))
    return [({key[len(_KEY) :]: row.pop(key) for key in keys}, row) for row in table.to_pylist()]


class Tallies:
    """Named tallies that grow. Floats are added in the order in which they were given."""

    def __init__(self) -> None:
        self._tables: dict[str, list[pa.Table]] = {}
        self._unmerged_rows: dict[str, int] = {}

    def add(self, tallies: Mapping[str, pa.Table]) -> None:
        for name, table in tallies.items():
            tables = self._tables.setdefault(name, [])
            tables.append(table)
            # A table costs memory beyond its rows. Merging once the new rows outnumber the old
            # keeps the whole work linear.
            self._unmerged_rows[name] = self._unmerged_rows.get(name, 0) + len(table) + 64
            if self._unmerged_rows[name] > max(_ROWS_BEFORE_MERGING, 2 * len(tables[0])):
                self._tables[name], self._unmerged_rows[name] = [_concatenated(tables)], 0

    def merged(self) -> dict[str, pa.Table]:
        return {name: _concatenated(tables) for name, tables in self._tables.items()}


def pack(tallies: Mapping[str, pa.Table]) -> bytes:
    packed = {}
    for name, table in tallies.items():
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        packed[name] = sink.getvalue().to_pybytes()
    return msgspec.msgpack.encode(packed)


def unpack(packed: bytes) -> dict[str, pa.Table]:
    streams = msgspec.msgpack.decode(packed)
    return {name: pa.ipc.open_stream(stream).read_all() for name, stream in streams.items()}


def _concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return tables[0]
    return _merged(column_types.concatenated(tables))


def _merged(table: pa.Table) -> pa.Table:
    # Arrow's own `group_by` imports pandas where it is installed, and adds floats in any order.
    arrays = {name: _one_array(table[name]) for name in table.column_names}
    keys = [array for name, array in arrays.items() if name.startswith(_KEY)]
    groups = _group_numbers(keys, len(table))
    count = int(groups.max(initial=-1)) + 1 if keys else 1
    examples = np.zeros(count, np.int64)
    examples[groups] = np.arange(len(table))
    merged = [
        array.take(columns.to_arrow(examples))
        if name.startswith(_KEY)
        else _sum(array, groups, count)
        for name, array in arrays.items()
    ]
    return pa.Table.from_arrays(merged, list(arrays))


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def _group_numbers(keys: Iterable[pa.Array], rows: int) -> np.ndarray:
    """Equal for rows with equal keys, and counted from 0 in order of first appearance."""

    def codes(array: pa.Array) -> np.ndarray:
        encoded = array.dictionary_encode(null_encoding="encode")
        return columns.to_numpy(encoded.indices).astype(np.int64)

    numbers = None
    for key in keys:
        if key.type != pa.null():
            own = codes(key)
            numbers = own if numbers is None else codes(columns.to_arrow(numbers * rows + own))
    return np.zeros(rows, np.int64) if numbers is None else numbers


def _sum_decimals(array: pa.Array, groups: np.ndarray, count: int) -> pa.Array:
    """A decimal128 is an integer in four 32-bit digits: add each digit, then carry."""
    digits = np.frombuffer(array.buffers()[1] or b"", np.uint32, 4 * (array.offset + len(array)))
    digits = digits.reshape(-1, 4)[array.offset :] * columns.present(array)[:, None]
    sums = np.zeros((4, count), np.int64)
    for place in range(4):
        np.add.at(sums[place], groups, digits[:, place].astype(np.int64))
        sums[place] += sums[place - 1] >> 32 if place else 0
    data = pa.py_buffer(sums.T.astype(np.uint32, order="C").ravel())
    return pa.Array.from_buffers(pa.decimal128(38, array.type.scale), count, [None, data])


def _sum(array: pa.Array, groups: np.ndarray, count: int) -> pa.Array:
    if pa.types.is_decimal128(array.type):
        return _sum_decimals(array, groups, count)
    values = columns.to_numpy(array)
    kind = np.float64 if values.dtype.kind == "f" else np.int64
    if array.null_count:
        values = np.where(columns.present(array), values, 0)
    sums = np.zeros(count, kind)
    np.add.at(sums, groups, values.astype(kind, copy=False))
    return columns.to_arrow(sums)
