"""A row that states the total of other rows counts only for what those rows lack.

Its parts may be in any file, so this is settled in the reduce stage, from their deferred sums.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.duplicate_keys import Role
from tokmill.inputs import column_types
from tokmill.runner.job import HeldTotals, TotallingJob
from tokmill.runner.reducing import deferred
from tokmill.runner.reducing.duplicates import Links
from tokmill.runner.store import parts

_NO_ROWS = np.zeros(0, np.int64)


class TotalsLeft(NamedTuple):
    """These are the totals that count in part."""

    rows: I64 = _NO_ROWS  # among the output rows of all shards, rising
    remainders: Mapping[str, pa.Array] = {}  # by the name that they have in the stage's output

    def added_to(self, output: pa.Table, span: slice) -> pa.Table:
        """Add the remainders to the stage's output for a shard, if any of its rows has them."""
        first, last = np.searchsorted(self.rows, [span.start, span.stop])
        if first == last:
            return output
        positions = np.full(len(output), -1)
        positions[self.rows[first:last] - span.start] = np.arange(first, last)
        indices = columns.to_arrow(positions, positions >= 0)
        for name, remainder in self.remainders.items():
            output = output.append_column(name, remainder.take(indices))
        return output


def hold_totals(
    job: TotallingJob, links: Links, deferred_sums: Sequence[tuple[Path, slice]]
) -> tuple[I64, TotalsLeft]:
    """Return the rows of the totals whose parts lack nothing, and what is left of the others.

    `deferred_sums` has each shard's part of that kind, with the span of its output rows.
    """
    if not len(links.rows):
        return _NO_ROWS, TotalsLeft()
    tallies = _entries_of(links.rows, deferred_sums)
    is_duplicate, sums = job.remainders(HeldTotals(links.keys, links.roles, tallies))

    rows = links.rows[links.roles != Role.COVERS]
    counting = columns.to_arrow(np.flatnonzero(~is_duplicate))
    remainders = {
        deferred.remainder_name(tally_name, sum_name): remainder.take(counting)
        for tally_name, of_tally in sums.items()
        for sum_name, remainder in of_tally.items()
    }
    return rows[is_duplicate], TotalsLeft(rows[~is_duplicate], remainders)


def _entries_of(rows: I64, deferred_sums: Sequence[tuple[Path, slice]]) -> dict[str, pa.Table]:
    """Return each tally's entry for each of these rising rows, or nulls if it has none."""
    tables: dict[str, list[pa.Table]] = {}
    owners: dict[str, list[I64]] = {}
    for path, span in deferred_sums:
        first, last = np.searchsorted(rows, [span.start, span.stop])
        if first == last:
            continue
        is_wanted = np.zeros(span.stop - span.start, bool)
        is_wanted[rows[first:last] - span.start] = True
        for name, all_entries in deferred.unpacked(parts.tables_of(path)):
            entries = all_entries.where(is_wanted)
            tables.setdefault(name, []).append(entries.table)
            owners.setdefault(name, []).append(entries.rows + span.start)

    distinct_rows, positions_of_rows = np.unique_inverse(rows)
    aligned = {}
    for name, pieces in tables.items():
        entry_rows = np.concatenate(owners[name])
        entry_numbers = np.full(len(distinct_rows), -1)
        entry_numbers[np.searchsorted(distinct_rows, entry_rows)] = np.arange(len(entry_rows))
        entry_numbers = entry_numbers[positions_of_rows]
        indices = columns.to_arrow(entry_numbers, entry_numbers >= 0)
        aligned[name] = column_types.concatenated(pieces).take(indices)
    return aligned
