"""This module stores entries, which are the rows of a table that each belong to an output row.

Each tally has its own columns, so the deferred entries of many tallies are packed into one cell.
Most of their columns are there several times, and those are stored once.
"""

import collections
import json
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs import column_types
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import Entries

ROW = "#row"  # the column that has each entry's output row

_CELL = "packed"
# A packed field that has one of these keys in its metadata does not hold its values plainly.
_SAME_AS = b"same as"  # it is null, and the value names a tally and a column that come before it
_STEPS = b"steps"  # it holds the differences between its numbers, which compress far better
_MULTIPLES = b"multiples"  # it counts a unit, in few bytes; the value is the unit and the type
_WHOLE_NUMBERS = "int64"  # that type, unless it is the precision and the scale of a decimal
_CODED = b"coded"  # A field with this key was given with a dictionary, and keeps that.


def as_table(entries: Entries) -> pa.Table:
    return entries.table.append_column(ROW, columns.to_arrow(entries.rows))


def from_table(table: pa.Table) -> Entries:
    return Entries(tally.numbers_of(table, ROW), table.drop_columns(ROW))


def joined(pieces: Iterable[Entries]) -> Entries:
    """Put at least one piece together, in the types that hold the values of all."""
    rows, tables = zip(*pieces, strict=True)
    return Entries(np.concatenate(rows), column_types.concatenated(tables))


def packed(entries: Mapping[str, Entries]) -> pa.Table:
    """Pack the entries of these tallies into a table of one cell."""
    packer = _Packer()
    tables = {name: packer.encoded(name, as_table(of_tally)) for name, of_tally in entries.items()}
    data = np.frombuffer(tally.pack(tables), np.uint8)
    cell = columns.to_arrow_text(data, np.array([0, len(data)])).view(pa.large_binary())
    return pa.Table.from_arrays([cell], [_CELL])


class _Packer:
    """A packer remembers the columns that it has encoded."""

    def __init__(self) -> None:
        # By type and length, these are the distinct columns, each with its value for _SAME_AS.
        self._seen: dict[tuple[pa.DataType, int], list[tuple[pa.Array, str]]]
        self._seen = collections.defaultdict(list)

    def encoded(self, tally_name: str, table: pa.Table) -> pa.Table:
        fields = []
        arrays = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            array, metadata = self._encoded_column(tally_name, name, tally.one_array(column))
            fields.append(pa.field(name, array.type, metadata=metadata))
            arrays.append(array)
        return pa.Table.from_arrays(arrays, schema=pa.schema(fields))

    def _encoded_column(
        self, tally_name: str, name: str, array: pa.Array
    ) -> tuple[pa.Array, dict[bytes, str] | None]:
        alike = self._seen[array.type, len(array)]
        for earlier, place in alike:
            if earlier.equals(array):
                return pa.nulls(len(array)), {_SAME_AS: place}
        alike.append((array, json.dumps([tally_name, name])))
        if name == ROW:
            return columns.to_arrow(np.diff(columns.to_numpy(array), prepend=0)), {_STEPS: ""}
        if (numbers := _natural_numbers(array)) is not None:
            return _as_multiples(array, numbers)
        if array.type == pa.string():
            return array.dictionary_encode(), None
        if pa.types.is_dictionary(array.type):
            return array, {_CODED: ""}
        return array, None


def _natural_numbers(array: pa.Array) -> np.ndarray | None:
    """Return integers, or unscaled decimals, with 0 for null. All must be from 0 to 2**63."""
    if array.null_count == len(array):
        return None
    if array.type == pa.int64():
        numbers = np.where(columns.present(array), columns.to_numpy(array), 0)
    elif pa.types.is_decimal128(array.type):
        words = np.frombuffer(array.buffers()[1], np.int64, 2 * (array.offset + len(array)))
        low, high = np.where(columns.present(array), words.reshape(-1, 2)[array.offset :].T, 0)
        numbers = np.where(high == 0, low, -1)
    else:
        return None
    return numbers if numbers.min() >= 0 else None


def _as_multiples(array: pa.Array, numbers: np.ndarray) -> tuple[pa.Array, dict[bytes, str]]:
    """A cost is some tokens times a rate, so most of its digits say nothing."""
    unit = int(np.gcd.reduce(numbers)) or 1
    multiples = numbers // unit
    narrow = multiples.astype(np.min_scalar_type(multiples.max()))
    kind = _WHOLE_NUMBERS if array.type == pa.int64() else [array.type.precision, array.type.scale]
    return columns.to_arrow(narrow, columns.present(array)), {_MULTIPLES: json.dumps([unit, kind])}


def _from_multiples(array: pa.Array, description: bytes) -> pa.Array:
    unit, kind = json.loads(description)
    numbers = columns.to_numpy(array).astype(np.int64) * unit
    whole_numbers = columns.to_arrow(numbers, columns.present(array))
    if kind == _WHOLE_NUMBERS:
        return whole_numbers
    validity, _ = whole_numbers.buffers()
    words = pa.py_buffer(np.stack([numbers, np.zeros_like(numbers)], axis=1).ravel())
    return pa.Array.from_buffers(pa.decimal128(*kind), len(array), [validity, words])


def unpacked(stored: Iterable[pa.Table]) -> Iterator[tuple[str, Entries]]:
    """Yield the entries that these cells hold, each piece after the name of its tally."""
    for cells in stored:
        for cell in cells[_CELL]:
            decoded: dict[str, dict[str, pa.ChunkedArray]] = {}  # by tally and column
            for name, table in tally.unpack(cell.as_buffer()).items():
                named = decoded.setdefault(name, {})
                for field, column in zip(table.schema, table.columns, strict=True):
                    named[field.name] = _decoded(field, column, decoded)
                yield name, from_table(pa.Table.from_arrays(list(named.values()), list(named)))


def _decoded(
    field: pa.Field, column: pa.ChunkedArray, earlier: Mapping[str, Mapping[str, pa.ChunkedArray]]
) -> pa.ChunkedArray:
    metadata = field.metadata or {}
    if _SAME_AS in metadata:
        tally_name, name = json.loads(metadata[_SAME_AS])
        return earlier[tally_name][name]
    if _STEPS in metadata:
        steps = columns.to_numpy(tally.one_array(column))
        return pa.chunked_array([columns.to_arrow(np.cumsum(steps))])
    if _MULTIPLES in metadata:
        return pa.chunked_array([_from_multiples(tally.one_array(column), metadata[_MULTIPLES])])
    if pa.types.is_dictionary(field.type) and _CODED not in metadata:
        return column.cast(field.type.value_type)
    return column


class Cursor:
    """A cursor hands out entries whose rows rise, a stretch of rows at a time."""

    def __init__(self, pieces: Iterable[Entries]) -> None:
        self._pieces = (piece for piece in pieces if len(piece.rows))
        self._rest: Entries | None = None  # of the last piece that was read

    def before(self, end_row: int) -> Entries | None:
        """Take the entries of all rows before this one. Return None if there are none."""
        taken = []
        while piece := self._rest or next(self._pieces, None):
            count = int(np.searchsorted(piece.rows, end_row))
            if count:
                taken.append(piece.sliced(0, count))
            self._rest = None
            if count < len(piece.rows):
                self._rest = piece.sliced(count, len(piece.rows))
                break
        return joined(taken) if taken else None

    def up_to(self, last_row: int) -> Entries | None:
        """Take the entries of all rows up to this one. The last of them can be taken once more."""
        taken = self.before(last_row + 1)
        if taken:
            last = taken.sliced(len(taken.rows) - 1, len(taken.rows))
            self._rest = joined([last, self._rest]) if self._rest else last
        return taken
