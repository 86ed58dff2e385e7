"""Of the rows that share a `--unique-by` key, the last counts, unless another stands higher.

A row's standing is read from the sums that it would add. So it is known for every stored row,
whether or not its input is still there.
"""

import enum
from collections.abc import Sequence

import numpy as np

from tokmill.base.array_types import I64
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.store import parts
from tokmill.runner.store.store import Store
from tokmill.runner.totals import tally


class Standing(enum.IntEnum):
    NULL = 0  # It has nothing to measure, so it neither displaces a row nor is displaced.
    FREE = 1  # A call that failed does not take back what an earlier try was charged.
    MEASURED = 2


# A row has a lower standing if it adds to one of these sums, where the job has it.
_STANDINGS_BY_SUM = {"free_rows": Standing.FREE, "null_rows": Standing.NULL}


class Standings:
    """This reads a bundle's sums only once one of its rows is asked after."""

    def __init__(self, bundles: Sequence[PlacedBundle], store: Store) -> None:
        self._bundles = bundles
        self._store = store
        self._is_read = np.zeros(len(bundles), bool)
        spans = sorted(
            (placed.span.start, placed.span.stop, number)
            for number, bundle in enumerate(bundles)
            for placed in bundle.shards
        )
        # These two go by shard, in input order.
        self._ends = np.array([end for _, end, _ in spans], np.int64)
        self._bundle_numbers = np.array([number for _, _, number in spans], np.int64)
        self._lowered = np.zeros(self._ends.max(initial=0), np.int8)  # by place: how far

    def of(self, places: I64) -> I64:
        """Return the standing of the row at each of these places."""
        shards = np.searchsorted(self._ends, places, side="right")
        is_wanted = np.zeros_like(self._is_read)
        is_wanted[self._bundle_numbers[shards]] = True
        for number in np.flatnonzero(is_wanted & ~self._is_read).tolist():
            self._read(self._bundles[number])
        self._is_read |= is_wanted
        return np.asarray(Standing.MEASURED - self._lowered[places], np.int64)

    def _read(self, placed: PlacedBundle) -> None:
        for name, (rows, table) in self._store.entries_of(placed.bundle, parts.DEFERRED_SUMS):
            if name != tally.GROUPS:
                continue
            for sum_name, standing in _STANDINGS_BY_SUM.items():
                if sum_name in tally.sum_names(table):
                    adds = tally.numbers_of(table, sum_name).astype(bool)
                    self._lowered[placed.places_of(rows[adds])] = Standing.MEASURED - standing
