"""Sums by key that merge exactly: the one structure behind totals, groups and percentiles."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs import column_types

GROUPS, FILTERED = "groups", "#filtered"
ROW_COUNTS = ("rows", "null_rows", "rejected_rows", "duplicate_rows")
ROWS_AT_ONCE = 1 << 12  # that become Python objects

_KEY = "key:"
_ROWS_BEFORE_MERGING = 1 << 16

Sums = Mapping[str, pa.Array | np.ndarray]


class Entries(NamedTuple):
    """What is yet to be added up."""

    rows: np.ndarray  # the output row that each belongs to
    table: pa.Table

    def where(self, is_chosen: np.ndarray) -> "Entries":
        """Those of the chosen output rows."""
        if (is_own := is_chosen[self.rows]).all():
            return self
        return Entries(self.rows[is_own], self.table.filter(columns.to_arrow(is_own)))

    def tally(self) -> pa.Table:
        return _merged(self.table)


def value_counts_name(metric: str) -> str:
    return f"values:{metric}"


def ungrouped(keys: Mapping[str, pa.Array], sums: Sums) -> pa.Table:
    named = {_KEY + name: column for name, column in keys.items()}
    for name, column in sums.items():
        named[name] = columns.to_arrow(column) if isinstance(column, np.ndarray) else column
    return pa.Table.from_arrays(list(named.values()), list(named))


def tally(keys: Mapping[str, pa.Array], sums: Sums) -> pa.Table:
    """A row for each distinct combination of keys, with its sums. Nulls add nothing."""
    return _merged(ungrouped(keys, sums))


def of_numbers(**sums: float) -> pa.Table:
    return ungrouped({}, {name: np.array([value]) for name, value in sums.items()})


def key_names(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if name.startswith(_KEY)]


def sum_names(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if not name.startswith(_KEY)]


def numbers_of(table: pa.Table, name: str) -> np.ndarray:
    """One of its sums, with 0 for null."""
    column = _one_array(table[name])
    column = column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column
    if column.null_count == len(column):
        return np.zeros(len(column), np.int64)
    return np.where(columns.present(column), columns.to_numpy(column), 0)


def with_keys(table: pa.Table, values: Mapping[str, str]) -> pa.Table:
    """Those of these keys that it has get that one value."""
    for name, value in values.items():
        if (index := table.schema.get_field_index(_KEY + name)) >= 0:
            table = table.set_column(index, _KEY + name, columns.repeated(value, len(table)))
    return table


def key_of(table: pa.Table, name: str) -> pa.Array:
    return _one_array(table[_KEY + name])


def merged_by(table: pa.Table, keys: Sequence[str], sums: Sequence[str] = ()) -> pa.Table:
    """The tally by only these of its keys. No `sums` means all."""
    kept = [_KEY + name for name in keys]
    has_other_keys = set(key_names(table)) != set(kept)
    table = table.select(kept + list(sums or sum_names(table)))
    return _merged(table) if has_other_keys or not kept else table


def regrouped(table: pa.Table, keys: Sequence[str], sums: Sequence[str] = ()) -> pa.Table:
    """As `merged_by`, and sorted by the keys with nulls last."""
    table = merged_by(table, keys, sums)
    order = [(name, "ascending") for name in key_names(table) if table[name].type != pa.null()]
    return table.sort_by(order) if order else table


def rows_of(table: pa.Table) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each row's keys and its sums."""
    keys, sums = dicts_of(table, key_names(table)), dicts_of(table, sum_names(table))
    return list(zip(keys, sums, strict=True))


def each_row(table: pa.Table) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """As `rows_of`, in little memory."""
    for first in range(0, len(table), ROWS_AT_ONCE):
        yield from rows_of(table.slice(first, ROWS_AT_ONCE))


def dicts_of(table: pa.Table, names: Sequence[str]) -> list[dict[str, Any]]:
    """These columns of each row. Times are text, since Python's types cannot hold them all."""
    cells = (
        (column.cast(pa.string()) if pa.types.is_temporal(column.type) else column).to_pylist()
        for column in table.select(names).columns
    )
    rows = zip(*cells, strict=True) if names else [()] * len(table)
    return list(map(dict, map(zip, itertools.repeat([n.removeprefix(_KEY) for n in names]), rows)))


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


def unpack(packed: bytes | pa.Buffer) -> dict[str, pa.Table]:
    streams = msgspec.msgpack.decode(packed)
    return {name: pa.ipc.open_stream(stream).read_all() for name, stream in streams.items()}


def _concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return tables[0]
    merged = _merged(column_types.concatenated(tables))
    if len(merged) > _ROWS_BEFORE_MERGING:
        pa.default_memory_pool().release_unused()  # NumPy cannot use what Arrow keeps
    return merged


def _merged(table: pa.Table) -> pa.Table:
    # Arrow's own `group_by` imports pandas where it is installed, and adds floats in any order.
    keys = key_names(table)
    # A column at a time, so that a large table is never copied whole.
    groups = _group_numbers((_one_array(table[name]) for name in keys), len(table))
    count = int(groups.max(initial=-1)) + 1 if keys else 1
    examples = np.zeros(count, np.int64)
    examples[groups] = np.arange(len(table))
    merged = [
        _taken(_one_array(column), examples)
        if name in keys
        else _sum(_one_array(column), groups, count)
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    return pa.Table.from_arrays(merged, table.column_names)


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def _group_numbers(keys: Iterable[pa.Array], rows: int) -> np.ndarray:
    """Equal for rows with equal keys, and counted from 0 with no gaps."""
    numbers = None
    for key in keys:
        if key.type != pa.null():
            own = _numbered(key)
            # Sorting takes far less memory than a hash table of as many pairs.
            numbers = own if numbers is None else np.unique_inverse(numbers * rows + own)[1]
    return np.zeros(rows, np.int64) if numbers is None else numbers


def _numbered(key: pa.Array) -> np.ndarray:
    if _is_for_numpy(key):
        return np.unique_inverse(columns.to_numpy(key)).inverse_indices
    encoded = key.dictionary_encode(null_encoding="encode")
    return columns.to_numpy(encoded.indices).astype(np.int64)


def _taken(key: pa.Array, rows: np.ndarray) -> pa.Array:
    if _is_for_numpy(key):
        return columns.to_arrow(columns.to_numpy(key)[rows])
    return key.take(columns.to_arrow(rows))


def _is_for_numpy(key: pa.Array) -> bool:
    """A count with no groups has only such keys, and is spared importing Arrow's functions."""
    return bool(key.type == pa.int64() and not key.null_count)


def _sum_decimals(array: pa.Array, groups: np.ndarray, count: int) -> pa.Array:
    """A decimal128 is an integer in four 32-bit digits: add each digit, then carry."""
    words = np.frombuffer(array.buffers()[1] or b"", np.int64, 2 * (array.offset + len(array)))
    sums = np.zeros((4, count), np.int64)
    for place, word in zip((0, 2), words.reshape(-1, 2)[array.offset :].T, strict=True):
        if (word := word * columns.present(array) if array.null_count else word).any():
            np.add.at(sums[place], groups, word & 0xFFFFFFFF)
            np.add.at(sums[place + 1], groups, (word >> 32) & 0xFFFFFFFF)
    for place in range(1, 4):
        sums[place] += sums[place - 1] >> 32
    data = pa.py_buffer(sums.T.astype(np.uint32, order="C").ravel())
    return pa.Array.from_buffers(pa.decimal128(38, array.type.scale), count, [None, data])


def _sum(array: pa.Array, groups: np.ndarray, count: int) -> pa.Array:
    if pa.types.is_decimal128(array.type):
        return _sum_decimals(array, groups, count)
    values = np.zeros(len(array), bool) if array.type == pa.null() else columns.to_numpy(array)
    kind = np.float64 if values.dtype.kind == "f" else np.int64
    sums = np.zeros(count, kind)
    if array.null_count < len(array) and values.any():  # many counts of rows are all zeros
        values = np.where(columns.present(array), values, 0) if array.null_count else values
        np.add.at(sums, groups, values.astype(kind, copy=False))
    return columns.to_arrow(sums)
