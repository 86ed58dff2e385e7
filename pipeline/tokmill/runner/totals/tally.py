"""A tally is a table of sums by key, and is what totals, groups and percentiles are made from.

Its key columns have names that start with "key:". All its other columns are sums. Tallies merge
exactly, so no result depends on how the rows were split.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs import column_types
from tokmill.runner.totals import adding

GROUPS = "groups"  # the tally of the row counts and the summed metrics, by `--group-by` key
FILTERED = "#filtered"  # the tally of the rows that conditions left out
LACKING = "#lacking:"  # before a label, the part of GROUPS that was stored without that column
MEMBER = "#member"  # in a bundle that shards share, the key that says whose a row is
ROW_COUNTS = ("rows", "null_rows", "rejected_rows", "duplicate_rows")
ROWS_AT_ONCE = 1 << 12  # that become Python objects

_KEY = "key:"
_ROWS_BEFORE_MERGING = 1 << 16
_ROWS_OF_OVERHEAD = 64  # a table costs about this much memory beyond its rows

Sums = Mapping[str, pa.Array | np.ndarray]


class Entries(NamedTuple):
    """Entries are rows of a tally that are yet to be added up."""

    rows: np.ndarray  # the output row that each belongs to
    table: pa.Table

    def where(self, is_chosen: np.ndarray) -> "Entries":
        """Keep the entries of the chosen output rows."""
        is_kept = is_chosen[self.rows]
        if is_kept.all():
            return self
        return Entries(self.rows[is_kept], self.table.filter(columns.to_arrow(is_kept)))

    def sliced(self, start: int, stop: int) -> "Entries":
        return Entries(self.rows[start:stop], self.table[start:stop])

    def tally(self) -> pa.Table:
        return _merged(self.table)


def value_counts_name(metric: str) -> str:
    """Name the tally that counts rows by their value of a ranked metric."""
    return f"values:{metric}"


def ungrouped(keys: Mapping[str, pa.Array], sums: Sums) -> pa.Table:
    """Return a table in the form of a tally, whose rows with equal keys are not yet merged."""
    named = {_KEY + name: column for name, column in keys.items()}
    for name, column in sums.items():
        named[name] = columns.to_arrow(column) if isinstance(column, np.ndarray) else column
    return pa.Table.from_arrays(list(named.values()), list(named))


def tally(keys: Mapping[str, pa.Array], sums: Sums) -> pa.Table:
    """Return a row for each distinct combination of keys, with its sums. Nulls add nothing."""
    return _merged(ungrouped(keys, sums))


def of_numbers(**sums: float) -> pa.Table:
    """Return a tally that has no keys, and these sums."""
    return ungrouped({}, {name: np.array([value]) for name, value in sums.items()})


def key_names(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if name.startswith(_KEY)]


def sum_names(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if not name.startswith(_KEY)]


def numbers_of(table: pa.Table, name: str) -> np.ndarray:
    """Return a column of numbers, with 0 for null."""
    column = one_array(table[name])
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    if column.null_count == len(column):
        return np.zeros(len(column), np.int64)
    return np.where(columns.present(column), columns.to_numpy(column), 0)


def has_any_key(table: pa.Table, names: Iterable[str]) -> bool:
    return any(table.schema.get_field_index(_KEY + name) >= 0 for name in names)


def with_key(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    """Replace the values of this key, if the tally has it."""
    index = table.schema.get_field_index(_KEY + name)
    return table.set_column(index, _KEY + name, values) if index >= 0 else table


def with_keys(table: pa.Table, keys: Mapping[str, pa.Array]) -> pa.Table:
    """Add keys that the tally does not have."""
    for name, values in keys.items():
        table = table.add_column(0, _KEY + name, values)
    return table


def without_keys(table: pa.Table, names: Iterable[str]) -> pa.Table:
    """Take off those of these keys that the tally has. Its other keys may then repeat."""
    return table.drop_columns([_KEY + name for name in names if has_any_key(table, [name])])


def of_members(table: pa.Table, members: np.ndarray) -> pa.Table:
    """Add the key MEMBER, with a value for each row."""
    return table.add_column(0, _KEY + MEMBER, columns.to_arrow(members))


def of_member(table: pa.Table, member: int) -> pa.Table:
    return of_members(table, np.full(len(table), member))


def without_members(table: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """Take the key MEMBER off, and return its values. Without it, all rows are the first's."""
    if not has_any_key(table, [MEMBER]):
        return table, np.zeros(len(table), np.int64)
    return table.drop_columns(_KEY + MEMBER), numbers_of(table, _KEY + MEMBER)


def key_of(table: pa.Table, name: str) -> pa.Array:
    return one_array(table[_KEY + name])


def merged_by(table: pa.Table, keys: Sequence[str], sums: Sequence[str] = ()) -> pa.Table:
    """Return the tally by only these of its keys. With no `sums`, it keeps them all."""
    kept = [_KEY + name for name in keys]
    has_other_keys = set(key_names(table)) != set(kept)
    table = table.select(kept + list(sums or sum_names(table)))
    return _merged(table) if has_other_keys or not kept else table


def regrouped(table: pa.Table, keys: Sequence[str], sums: Sequence[str] = ()) -> pa.Table:
    """Return what `merged_by` does, sorted by the keys with nulls last."""
    table = merged_by(table, keys, sums)
    order = [(name, "ascending") for name in key_names(table) if table[name].type != pa.null()]
    return table.sort_by(order) if order else table


def rows_of(table: pa.Table) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Return each row's keys and its sums."""
    keys = dicts_of(table, key_names(table))
    sums = dicts_of(table, sum_names(table))
    return list(zip(keys, sums, strict=True))


def each_row(table: pa.Table) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield what `rows_of` returns, in little memory."""
    for first in range(0, len(table), ROWS_AT_ONCE):
        yield from rows_of(table.slice(first, ROWS_AT_ONCE))


def dicts_of(table: pa.Table, names: Sequence[str]) -> list[dict[str, Any]]:
    """Return these columns of each row, without the prefix of keys."""
    if not names:
        return [{} for _ in range(len(table))]
    plain_names = [name.removeprefix(_KEY) for name in names]
    rows = zip(*map(_as_python, table.select(names).columns), strict=True)
    # This is `dict(zip(plain_names, row))` for each row, with no step of Python for each.
    return list(map(dict, map(zip, itertools.repeat(plain_names), rows)))


def _as_python(column: pa.ChunkedArray) -> Any:
    """Times become text, since Python's types cannot hold them all."""
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.string())
    return column.to_pylist()


class Tallies:
    """These are named tallies that grow. Floats are added in the order in which they were given."""

    def __init__(self) -> None:
        self._tables: dict[str, list[pa.Table]] = {}
        self._unmerged_rows: dict[str, int] = {}

    def add(self, tallies: Mapping[str, pa.Table], *, are_merged: bool = True) -> None:
        """Add a table to each of these tallies. Unless they `are_merged`, keys may repeat."""
        for name, table in tallies.items():
            tables = self._tables.setdefault(name, [])
            tables.append(table if tables or are_merged else _merged(table))
            unmerged_rows = self._unmerged_rows.get(name, 0) + len(table) + _ROWS_OF_OVERHEAD
            # Merging once the new rows outnumber the old keeps the whole work linear.
            if unmerged_rows > max(_ROWS_BEFORE_MERGING, 2 * len(tables[0])):
                self._tables[name] = [_merged_together(tables)]
                unmerged_rows = 0
            self._unmerged_rows[name] = unmerged_rows

    def merged(self) -> dict[str, pa.Table]:
        return {name: _merged_together(tables) for name, tables in self._tables.items()}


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


def _merged_together(tables: Sequence[pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return tables[0]
    merged = _merged(column_types.concatenated(tables))
    if len(merged) > _ROWS_BEFORE_MERGING:
        pa.default_memory_pool().release_unused()  # NumPy cannot use what Arrow keeps
    return merged


def _merged(table: pa.Table) -> pa.Table:
    """Merge the rows that have equal keys. Without keys, there is always exactly one row."""
    keys = key_names(table)
    # Columns are taken one at a time, so that a large table is never copied whole.
    groups = adding.group_numbers((one_array(table[name]) for name in keys), len(table))
    group_count = int(groups.max(initial=-1)) + 1 if keys else 1
    row_of_each_group = np.zeros(group_count, np.int64)
    row_of_each_group[groups] = np.arange(len(table))
    merged = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in keys:
            merged.append(adding.keys_at(one_array(column), row_of_each_group))
        else:
            merged.append(adding.sums_by_group(one_array(column), groups, group_count))
    return pa.Table.from_arrays(merged, table.column_names)


def one_array(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)
