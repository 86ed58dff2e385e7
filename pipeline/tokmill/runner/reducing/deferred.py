"""Some rows are added to the tallies only after the reduce stage.

A row that has a duplicate key may not count, and a row with reduced metrics lacks their values.
A shard stores what such rows would add, and this module adds it up once the stage has given its
*output*: a table with a row for each output row, and the columns IS_DUPLICATE and the reduced
metrics. If some rows are totals that count only in part, it also has their remainders.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import GROUPS, Entries

IS_DUPLICATE = "#is_duplicate"

_REMAINDER = "#remainder:"
_ROW = "#row"
_CELL = "packed"


def packed(entries: Mapping[str, Entries], first_row: int) -> pa.Table:
    """Pack a batch's deferred entries into one cell, since each tally has its own columns.

    `first_row` is that of the batch, among the output rows of its shard.
    """
    tables = {
        name: table.append_column(_ROW, columns.to_arrow(rows + first_row))
        for name, (rows, table) in entries.items()
    }
    data = np.frombuffer(tally.pack(tables), np.uint8)
    cell = columns.to_arrow_text(data, np.array([0, len(data)])).view(pa.large_binary())
    return pa.Table.from_arrays([cell], [_CELL])


def unpacked(stored: Iterable[pa.Table]) -> Iterator[tuple[str, Entries]]:
    for cells in stored:
        for cell in cells[_CELL]:
            for name, table in tally.unpack(cell.as_buffer()).items():
                yield name, Entries(tally.numbers_of(table, _ROW), table.drop_columns(_ROW))


def duplicates_in(output: pa.Table) -> np.ndarray:
    """Return, for each row of the reduce stage's output, whether it is a duplicate."""
    return tally.numbers_of(output, IS_DUPLICATE).astype(bool)


def has_remainders(output: pa.Table) -> bool:
    return any(name.startswith(_REMAINDER) for name in output.column_names)


def remainder_name(tally_name: str, sum_name: str) -> str:
    """Name the column of the output that replaces this sum, wherever it is not null."""
    return f"{_REMAINDER}{tally_name}:{sum_name}"


def with_remainders(
    table: pa.Table, tally_name: str, output: pa.Table, rows: np.ndarray
) -> pa.Table:
    """Replace the sums of totals by their remainders. `rows` has each table row's output row."""
    if not has_remainders(output):
        return table
    import pyarrow.compute as pc

    remainders = set(output.column_names)
    for index, name in enumerate(table.column_names):
        if remainder_name(tally_name, name) in remainders:
            remainder = output[remainder_name(tally_name, name)].take(columns.to_arrow(rows))
            replaced = pc.coalesce(remainder.cast(table[name].type), table[name])
            table = table.set_column(index, name, replaced)
    return table


def tallies(
    stored: Iterable[pa.Table], output: pa.Table, summed: Iterable[str]
) -> dict[str, pa.Table]:
    """Add up a shard's deferred entries, given the reduce stage's output for that shard."""
    is_duplicate = duplicates_in(output)
    counts = ~is_duplicate
    reduced = {name: output[name] for name in summed if name in output.column_names}
    total = tally.Tallies()
    for name, entries in unpacked(stored):
        entries = Entries(entries.rows, with_remainders(entries.table, name, output, entries.rows))
        if name == GROUPS:
            settled = _settled_groups(entries, is_duplicate[entries.rows], reduced)
        else:
            settled = entries.where(counts)
        total.add({name: settled.tally()})
    return total.merged()


def _settled_groups(
    entries: Entries, is_duplicate: np.ndarray, reduced: Mapping[str, pa.Array]
) -> Entries:
    """Add the reduced metrics, and take the duplicates out of every sum but `rows`."""
    table = entries.table
    for name, column in reduced.items():
        table = table.append_column(name, column.take(columns.to_arrow(entries.rows)))
    for name in set(tally.sum_names(table)) - {"rows"}:
        counted = columns.null_unless(table[name].combine_chunks(), ~is_duplicate)
        table = table.set_column(table.column_names.index(name), name, counted)

    # An input row is counted at its first output row, and is a duplicate if all of those are.
    first_outputs = np.flatnonzero(tally.numbers_of(table, "rows"))
    duplicate_rows = np.zeros(len(table), bool)
    duplicate_rows[first_outputs] = np.logical_and.reduceat(is_duplicate, first_outputs)
    table = table.append_column("duplicate_rows", columns.to_arrow(duplicate_rows))
    return Entries(entries.rows, table)
