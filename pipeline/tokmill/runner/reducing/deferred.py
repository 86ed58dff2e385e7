"""Some rows are added to the tallies only after the reduce stage.

A row that has a duplicate key may not count, and a row with reduced metrics lacks their values.
A bundle stores what such rows would add, and this module adds it up once the stage has given its
`Verdict`.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.batch import FILE_COLUMNS
from tokmill.runner.store import entries, omitted, parts
from tokmill.runner.store.bundles import Bundle
from tokmill.runner.store.store import Store
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import GROUPS, Entries

IS_DUPLICATE = "#is_duplicate"


class Verdict(NamedTuple):
    """This is what the reduce stage has found of one bundle's output rows."""

    output: pa.Table  # a row for each, with the columns IS_DUPLICATE and the reduced metrics
    # These are the totals that count only in part, with the columns that `remainder_name` names.
    remainders: Entries | None = None

    @classmethod
    def stored(cls, bundle: Bundle, store: Store) -> "Verdict | None":
        if parts.REDUCE_OUTPUT not in bundle.parts:
            return None
        output = pa.concat_tables(store.tables_of(bundle, parts.REDUCE_OUTPUT))
        if parts.REMAINDERS not in bundle.parts:
            return cls(output)
        remainders = pa.concat_tables(store.tables_of(bundle, parts.REMAINDERS))
        return cls(output, entries.from_table(remainders))

    def tables(self) -> dict[str, pa.Table]:
        """Return the tables that store it, by kind of part."""
        tables = {parts.REDUCE_OUTPUT: self.output}
        if self.remainders:
            tables[parts.REMAINDERS] = entries.as_table(self.remainders)
        return tables

    def duplicates(self) -> np.ndarray:
        return tally.numbers_of(self.output, IS_DUPLICATE).astype(bool)

    def hidden(self) -> np.ndarray:
        """Say for each row whether its own metrics are replaced, by nulls or by remainders."""
        is_hidden = self.duplicates()
        if self.remainders:
            is_hidden[self.remainders.rows] = True
        return is_hidden

    def with_remainders(self, table: pa.Table, tally_name: str, rows: I64) -> pa.Table:
        """Replace the sums of totals by their remainders. `rows` has each table row's own."""
        if not self.remainders:
            return table
        import pyarrow.compute as pc

        total_rows, remainders = self.remainders
        indices = np.minimum(np.searchsorted(total_rows, rows), len(total_rows) - 1)
        of_each_row = columns.to_arrow(indices, total_rows[indices] == rows)
        replacing = set(remainders.column_names)
        for index, name in enumerate(table.column_names):
            if remainder_name(tally_name, name) in replacing:
                remainder = remainders[remainder_name(tally_name, name)].take(of_each_row)
                replaced = pc.coalesce(remainder.cast(table[name].type), table[name])
                table = table.set_column(index, name, replaced)
        return table


def remainder_name(tally_name: str, sum_name: str) -> str:
    """Name the column of remainders that replaces this sum, wherever it is not null."""
    return f"{tally_name}:{sum_name}"


def tallies(
    bundle: Bundle, store: Store, verdict: Verdict, summed: Iterable[str]
) -> dict[str, pa.Table]:
    """Add up a bundle's deferred entries."""
    is_chosen = ~omitted.rows_of(bundle, store)
    stored = store.entries_of(bundle, parts.DEFERRED_SUMS)
    chosen = ((name, piece.where(is_chosen)) for name, piece in stored)
    return added_up(chosen, bundle, verdict, summed)


def added_up(
    pieces: Iterable[tuple[str, Entries]], bundle: Bundle, verdict: Verdict, summed: Iterable[str]
) -> dict[str, pa.Table]:
    """Add up some entries of a bundle's rows. Each piece comes after the name of its tally."""
    is_duplicate = verdict.duplicates()
    counts = ~is_duplicate
    reduced = {name: verdict.output[name] for name in summed if name in verdict.output.column_names}
    total = tally.Tallies()
    for name, (rows, stored) in pieces:
        table = verdict.with_remainders(stored, name, rows)
        if tally.has_any_key(table, FILE_COLUMNS):  # so it must follow when a file is renamed
            table = tally.of_members(table, bundle.members_of(rows))
        if name == GROUPS:
            settled = _settled_groups(Entries(rows, table), is_duplicate[rows], reduced)
        else:
            settled = Entries(rows, table).where(counts)
        total.add({name: settled.tally()})
    return total.merged()


def _settled_groups(
    groups: Entries, is_duplicate: np.ndarray, reduced: Mapping[str, pa.Array]
) -> Entries:
    """Add the reduced metrics, and take the duplicates out of every sum but `rows`."""
    named = dict(zip(groups.table.column_names, groups.table.columns, strict=True))
    for name, column in reduced.items():
        named[name] = column.take(columns.to_arrow(groups.rows))
    if is_duplicate.any():
        counting = columns.to_arrow(np.arange(len(is_duplicate)), ~is_duplicate)
        for name in {*tally.sum_names(groups.table), *reduced} - {"rows"}:
            named[name] = named[name].take(counting)

    # An input row is counted at its first output row, and is a duplicate if all of those are.
    first_outputs = np.flatnonzero(tally.numbers_of(groups.table, "rows"))
    duplicate_rows = np.zeros(len(is_duplicate), bool)
    duplicate_rows[first_outputs] = np.logical_and.reduceat(is_duplicate, first_outputs)
    named["duplicate_rows"] = columns.to_arrow(duplicate_rows)
    return Entries(groups.rows, pa.Table.from_arrays(list(named.values()), list(named)))
