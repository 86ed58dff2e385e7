"""This module gives the `--keep` columns a value for each output row.

An input row can have thousands of output rows. If those are pieces of its text, each gets its own
piece in place of the whole. Any other cell is repeated, and the copies of a large one share memory.
"""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs import column_types
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import find_field
from tokmill.runner import grouping
from tokmill.runner.job import CutColumn

_MOST_COPIED_BYTES = 32 << 20  # of one column of a batch; beyond that, the copies share memory
_SHARED_BLOCK_BYTES = 64 << 10
_NOTABLE_BYTES = 10**9  # in the copies of one cell

_Column: TypeAlias = pa.Array | pa.ChunkedArray

_log = logging.getLogger(__name__)


def by_output_row(
    batch: Batch, kept: Mapping[str, pa.Array], sources: I64, cut: CutColumn | None
) -> dict[str, _Column]:
    """Spread columns that go by input row over the output rows, whose input rows are `sources`."""
    copies = np.bincount(sources, minlength=len(batch))
    if (copies == 1).all():
        return dict(kept)
    spread = {}
    for name, column in kept.items():
        path = _path_to_cut_text(batch, name, column, cut.name) if cut else None
        plain = _as_type(column, _without_views(column.type))
        if cut and path is not None:
            spread_column = _PiecePlacer(cut.pieces, sources).placed_in(plain, path)
        else:
            spread_column = _repeated(name, plain, sources, copies)
        spread[name] = _as_type(spread_column, column.type)
    return spread


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Arrow cannot take rows from views of text, which Polars has inside its structs and lists."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        list_of = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return list_of(kind.value_field.with_type(_without_views(kind.value_type)))
    if kind == pa.string_view():
        return pa.large_string()
    return pa.large_binary() if kind == pa.binary_view() else kind


def _as_type(column: _Column, kind: pa.DataType) -> _Column:
    return column if column.type == kind else column.cast(kind)


def _path_to_cut_text(batch: Batch, name: str, column: pa.Array, cut_name: str) -> str | None:
    """Return the dotted way from a kept column to the text that was cut, or None if there is none.

    It is empty if the column is that text.
    """
    outer_name = cut_name[: len(name)]
    rest = cut_name[len(name) :]
    if name.lower() != outer_name.lower() or rest[:1] not in ("", "."):
        return None
    # Names in another letter case are one column in a CSV file, and two in other formats.
    if name != outer_name and not column.equals(grouping.kept_column(batch.aside(), outer_name)):
        return None
    return rest.removeprefix(".")


class _PiecePlacer:
    """A placer puts each piece of a text where the whole was, and leaves the other rows alone."""

    def __init__(self, pieces: pa.Array, sources: I64) -> None:
        self._sources = sources
        self._is_cut = np.bincount(sources)[sources] > 1
        self._pieces = pieces.filter(columns.to_arrow(self._is_cut))

    def placed_in(self, column: pa.Array, path: str) -> pa.Array:
        """Return a column by output row, with the pieces at this path in it."""
        if not path:
            return self._with_cut_rows(column, self._pieces)
        if isinstance(column, pa.ExtensionArray):
            return column.type.wrap_array(self.placed_in(column.storage, path))
        if columns.is_text(column.type):
            return self._with_cut_rows(column, self._in_json(column, path))
        fields = find_field(column.type, path)
        if not fields:  # The text is in a column whose own name has the dot.
            return self._taken(column)
        step = fields[0].name
        rest = path.removeprefix(step).removeprefix(".")
        if pa.types.is_struct(column.type):
            return self._in_struct(column, step, rest)
        return self._in_list(column, int(step), rest)

    def _taken(self, column: pa.Array) -> pa.Array:
        return column.take(columns.to_arrow(self._sources))

    def _with_cut_rows(self, column: pa.Array, cut_rows: pa.Array) -> pa.Array:
        indices = self._sources.copy()
        indices[self._is_cut] = len(column) + np.arange(len(cut_rows))
        both = pa.concat_arrays([column, cut_rows.cast(column.type)])
        return both.take(columns.to_arrow(indices))

    def _in_struct(self, column: pa.Array, name: str, rest: str) -> pa.Array:
        children = [
            self.placed_in(child, rest) if field.name == name else self._taken(child)
            for field, child in zip(column.type, column.flatten(), strict=True)
        ]
        is_null = columns.to_arrow(~columns.present(column)[self._sources])
        return pa.StructArray.from_arrays(children, fields=list(column.type), mask=is_null)

    def _in_list(self, column: pa.Array, number: int, rest: str) -> pa.Array:
        items = column.flatten()
        sizes = columns.with_zeros(column.value_lengths()).astype(np.int64)
        first_items = columns.running_totals(sizes)[:-1]
        numbered_items = items.take(columns.to_arrow(first_items + number, sizes > number))
        new_items = self.placed_in(numbered_items, rest)

        # Each output row has its input row's items, but a cut one has a new item at that number.
        new_sizes = sizes[self._sources]
        offsets = columns.running_totals(new_sizes)
        shifts = first_items[self._sources] - offsets[:-1]
        indices = np.arange(offsets[-1]) + np.repeat(shifts, new_sizes)
        indices[offsets[:-1][self._is_cut] + number] = len(items) + np.flatnonzero(self._is_cut)
        values = pa.concat_arrays([items, new_items]).take(columns.to_arrow(indices))
        is_present = columns.present(column)[self._sources]
        return columns.to_arrow_lists(offsets, values, is_present).cast(column.type)

    def _in_json(self, column: pa.Array, path: str) -> pa.Array:
        """Return the JSON of each cut row's output rows, with their pieces at this path."""
        pieces = iter(self._pieces.to_pylist())
        rows, piece_counts = np.unique(self._sources[self._is_cut], return_counts=True)
        texts = []
        for row, piece_count in zip(rows.tolist(), piece_counts.tolist(), strict=True):
            value = _parsed(column[row].as_py())
            for _ in range(piece_count):
                _put(next(pieces), value, path)
                texts.append(column_types.as_text(value))
        # JSON may spell half a surrogate pair, which UTF-8 cannot.
        data, offsets = columns.TextRows.joining([text.encode(errors="replace") for text in texts])
        return columns.to_arrow_text(np.frombuffer(data, np.uint8), offsets)


def _parsed(cell: str | bytes | None) -> Any:
    """Return a cell's JSON value, or the cell itself if it is not JSON."""
    try:
        return json.loads(cell or "null")
    except ValueError:
        return cell


def _put(text: str, holder: Any, path: str) -> bool:
    """Replace the text at a dotted path in a JSON value, and say whether there was one."""
    keys: Sequence[Any] = ()
    if isinstance(holder, dict):
        keys = sorted(holder, key=lambda key: key != path)  # a key may have dots of its own
    elif isinstance(holder, list):
        keys = range(len(holder))
    for key in keys:
        if str(key) == path and isinstance(holder[key], str):
            holder[key] = text
            return True
        if path.startswith(f"{key}.") and _put(text, holder[key], path.removeprefix(f"{key}.")):
            return True
    return False


def _repeated(name: str, column: pa.Array, sources: I64, copies: I64) -> _Column:
    if column.nbytes * int(copies.max()) <= _MOST_COPIED_BYTES:
        return column.take(columns.to_arrow(sources))
    return pa.chunked_array(list(_shared_blocks(name, column, copies)), column.type)


def _shared_blocks(name: str, column: pa.Array, copies: I64) -> Iterator[pa.Array]:
    """Yield the repeated column in parts. One small block of a cell's copies stands for all."""
    next_row = 0
    for row in np.flatnonzero(copies != 1).tolist():
        if row > next_row:
            yield column[next_row:row]
        cell = column.slice(row, 1)
        wanted = int(copies[row])
        if cell.nbytes * wanted > _NOTABLE_BYTES:
            _log.warning(
                "--keep %s copies a cell of %s bytes to each of %s rows. To store less, leave it "
                "out, and find it in the input by _file and _row.",
                name,
                f"{cell.nbytes:,}",
                f"{wanted:,}",
            )
        block_rows = max(1, min(wanted, _SHARED_BLOCK_BYTES // max(1, cell.nbytes)))
        block = cell.take(columns.to_arrow(np.zeros(block_rows, np.int64)))
        for done in range(0, wanted, block_rows):
            yield block[: wanted - done]
        next_row = row + 1
    yield column[next_row:]
