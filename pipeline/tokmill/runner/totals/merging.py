"""This module adds the stored tallies of all bundles together."""

from collections.abc import Sequence

import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.batch import FILE_COLUMNS, Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.files import file_columns
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.measuring import measure
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.selection import Selection
from tokmill.runner.store.store import Store
from tokmill.runner.store.upgrades import upgraded_tallies
from tokmill.runner.totals import tally


def merged_tallies(
    bound: BoundJob, store: Store, bundles: Sequence[PlacedBundle]
) -> dict[str, pa.Table]:
    """Merge all bundles' tallies, under each file's current name."""
    total = tally.Tallies()
    total.add({tally.FILTERED: tally.of_numbers(filtered_rows=0)})
    if all(shard.file.is_gone for placed in bundles for shard in placed.shards):
        total.add(_empty_tallies(bound))
    for placed in bundles:
        stored = list(map(tally.unpack, store.manifest.tallies(placed.bundle)))
        for tallies in upgraded_tallies(stored, bound):
            for name, table in tallies.items():
                total.add({name: _of_files(table, placed)}, are_merged=not placed.bundle.is_shared)
    return total.merged()


def _of_files(stored: pa.Table, placed: PlacedBundle) -> pa.Table:
    """Drop a tally's key of members, and set the keys that their files' names give."""
    table, members = tally.without_members(stored)
    if not tally.has_any_key(table, FILE_COLUMNS):
        return table
    by_member = list(map(file_columns, placed.file_names))
    for name in FILE_COLUMNS:
        values = columns.to_arrow_strings([of_member[name] for of_member in by_member])
        table = tally.with_key(table, name, values.take(columns.to_arrow(members)))
    return table


def _empty_tallies(bound: BoundJob) -> dict[str, pa.Table]:
    """Measure no rows, so that each of the job's tallies exists even if no shard has it."""
    no_rows = Batch(ArrowCells(pa.nulls(0)))
    return measure(bound, Selection(bound.job, bound.metrics), no_rows, with_rows=False).tallies
