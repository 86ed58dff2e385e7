"""This module adds the stored tallies of all shards together."""

from collections.abc import Sequence

import pyarrow as pa

from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.files import file_columns
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.measuring import measure
from tokmill.runner.reducing.stage import PlacedShard
from tokmill.runner.selection import Selection
from tokmill.runner.store.store import Store
from tokmill.runner.store.upgrades import upgraded_tallies
from tokmill.runner.totals import tally


def merged_tallies(
    bound: BoundJob, store: Store, shards: Sequence[PlacedShard]
) -> dict[str, pa.Table]:
    """Merge all shards' tallies, under each file's current name."""
    total = tally.Tallies()
    total.add({tally.FILTERED: tally.of_numbers(filtered_rows=0)})
    if all(placed.file.is_gone for placed in shards):
        total.add(_empty_tallies(bound))
    for placed in shards:
        name_keys = file_columns(placed.file.name)
        stored = list(map(tally.unpack, store.manifest.tallies(placed.file, placed.number)))
        for tallies in upgraded_tallies(stored, bound):
            total.add({name: tally.with_keys(table, name_keys) for name, table in tallies.items()})
    return total.merged()


def _empty_tallies(bound: BoundJob) -> dict[str, pa.Table]:
    """Measure no rows, so that each of the job's tallies exists even if no shard has it."""
    no_rows = Batch(ArrowCells(pa.nulls(0)))
    return measure(bound, Selection(bound.job, bound.metrics), no_rows, with_rows=False).tallies
