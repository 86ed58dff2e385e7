"""This module adds up the rows of a ledger whose input is gone, and so cannot be read again."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.runner.reducing import deferred
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.store.store import Store
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import GROUPS


def expired_groups(store: Store, bundles: Sequence[PlacedBundle]) -> pa.Table | None:
    """Return the tally by group of the files that are gone, or None if none is."""
    total = tally.Tallies()
    for placed in bundles:
        for table in _groups_of_gone_members(store, placed):
            total.add({GROUPS: table}, are_merged=False)
    return total.merged().get(GROUPS)


def _groups_of_gone_members(store: Store, placed: PlacedBundle) -> Iterator[pa.Table]:
    is_gone = np.array([shard.file.is_gone for shard in placed.shards])  # by member
    if not is_gone.any():
        return
    own, *of_reduce_stage = map(tally.unpack, store.manifest.tallies(placed.bundle))
    table, members = tally.without_members(own[GROUPS])
    yield table.filter(columns.to_arrow(is_gone[members]))

    if not is_gone.all():
        of_reduce_stage = [_deferred_tallies(store, placed, is_gone)]
    for tallies in of_reduce_stage:
        if GROUPS in tallies:
            table, _ = tally.without_members(tallies[GROUPS])
            yield table


def _deferred_tallies(
    store: Store, placed: PlacedBundle, is_gone: np.ndarray
) -> dict[str, pa.Table]:
    """Add the deferred rows up again, as if those that still have their input were duplicates."""
    bundle = placed.bundle
    verdict = deferred.Verdict.stored(bundle, store)
    if not verdict:
        return {}
    has_input = ~is_gone[bundle.members_of(np.arange(bundle.output_rows))]
    is_left_out = columns.to_arrow(verdict.duplicates() | has_input)
    output = pa.Table.from_arrays([is_left_out], [deferred.IS_DUPLICATE])
    return deferred.tallies(bundle, store, verdict._replace(output=output), ())
