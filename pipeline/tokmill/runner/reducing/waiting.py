"""What rows would add to the tallies, kept until it is known whether they count."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import GROUPS, Entries

IS_DUPLICATE = "#is_duplicate"  # a verdict's first column; the others are the late metrics

_ROW = "#row"


def packed(entries: Mapping[str, Entries], first_row: int) -> pa.Table:
    """One cell, since each tally has its own columns."""
    tables = {
        name: table.append_column(_ROW, columns.to_arrow(rows + first_row))
        for name, (rows, table) in entries.items()
    }
    data = np.frombuffer(tally.pack(tables), np.uint8)
    cell = columns.to_arrow_text(data, np.array([0, len(data)])).view(pa.large_binary())
    return pa.Table.from_arrays([cell], ["packed"])


def tallies(
    waited: Iterable[pa.Table], verdict: pa.Table, summed: Iterable[str]
) -> dict[str, pa.Table]:
    is_duplicate = tally.numbers_of(verdict, IS_DUPLICATE).astype(bool)
    late = {name: verdict[name] for name in summed if name in verdict.column_names}
    total, counts = tally.Tallies(), ~is_duplicate
    for cell in (cell for table in waited for cell in table["packed"]):
        for name, table in tally.unpack(cell.as_buffer()).items():
            entries = Entries(tally.numbers_of(table, _ROW), table.drop_columns(_ROW))
            if name == GROUPS:
                entries = _of_groups(entries, is_duplicate[entries.rows], late)
            else:
                entries = entries.where(counts)
            total.add({name: entries.tally()})
    return total.merged()


def _of_groups(entries: Entries, is_duplicate: np.ndarray, late: Mapping[str, pa.Array]) -> Entries:
    """A repeat is still one of `rows`. An input row is a repeat if all its output rows are."""
    table, is_first = entries.table, tally.numbers_of(entries.table, "rows").astype(bool)
    for name, column in late.items():
        table = table.append_column(name, column.take(columns.to_arrow(entries.rows)))
    for name in set(tally.sum_names(table)) - {"rows"}:
        counted = columns.null_unless(table[name].combine_chunks(), ~is_duplicate)
        table = table.set_column(table.column_names.index(name), name, counted)
    is_first[is_first] = np.logical_and.reduceat(is_duplicate, np.flatnonzero(is_first))
    return entries._replace(table=table.append_column("duplicate_rows", columns.to_arrow(is_first)))
