"""A row that states the total of other rows counts only for what those rows lack.

Its parts may be in any file, so this is settled in the reduce stage, from their deferred sums.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.duplicate_keys import Role
from tokmill.runner.job import HeldTotals, TotallingJob
from tokmill.runner.reducing import deferred
from tokmill.runner.reducing.duplicates import Links
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.store import entries, parts
from tokmill.runner.store.store import Store
from tokmill.runner.totals.tally import Entries

_NO_PLACES = np.zeros(0, np.int64)


class TotalsLeft(NamedTuple):
    """These are the totals that count in part."""

    places: I64 = _NO_PLACES  # rising
    remainders: pa.Table | None = None  # a row for each

    def of(self, placed: PlacedBundle) -> Entries | None:
        """Return the remainders of a bundle's rows, if it has any."""
        if not self.remainders:
            return None
        indices, rows = placed.find(self.places)
        return Entries(rows, self.remainders.take(columns.to_arrow(indices))) if len(rows) else None


def hold_totals(
    job: TotallingJob, links: Links, bundles: Sequence[PlacedBundle], store: Store
) -> tuple[I64, TotalsLeft]:
    """Return the places of the totals whose parts lack nothing, and what is left of the others."""
    if not len(links.places):
        return _NO_PLACES, TotalsLeft()
    tallies = _entries_at(links.places, bundles, store)
    is_duplicate, sums = job.remainders(HeldTotals(links.keys, links.roles, tallies))

    named = {
        deferred.remainder_name(tally_name, sum_name): remainder
        for tally_name, of_tally in sums.items()
        for sum_name, remainder in of_tally.items()
    }
    remainders = pa.Table.from_arrays(list(named.values()), list(named))
    places = links.places[links.roles != Role.COVERS]
    totals_left = TotalsLeft(
        places[~is_duplicate], remainders.filter(columns.to_arrow(~is_duplicate))
    )
    return places[is_duplicate], totals_left


def _entries_at(places: I64, bundles: Sequence[PlacedBundle], store: Store) -> dict[str, pa.Table]:
    """Return each tally's entry for each of these rising places, or nulls if it has none."""
    distinct_places, positions_of_places = np.unique_inverse(places)
    pieces = collections.defaultdict(list)  # by tally; their rows are places
    for placed in bundles:
        _, rows = placed.find(distinct_places)
        if not len(rows):
            continue
        is_wanted = np.zeros(placed.bundle.output_rows, bool)
        is_wanted[rows] = True
        for name, all_entries in store.entries_of(placed.bundle, parts.DEFERRED_SUMS):
            wanted = all_entries.where(is_wanted)
            pieces[name].append(Entries(placed.places_of(wanted.rows), wanted.table))

    aligned = {}
    for name in list(pieces):
        entry_places, table = entries.joined(pieces.pop(name))
        entry_numbers = np.full(len(distinct_places), -1)
        entry_numbers[np.searchsorted(distinct_places, entry_places)] = np.arange(len(table))
        entry_numbers = entry_numbers[positions_of_places]
        aligned[name] = table.take(columns.to_arrow(entry_numbers, entry_numbers >= 0))
    return aligned
