"""This module adds the stored tallies of all shards together."""

from collections.abc import Sequence

import pyarrow as pa

from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.files import place_columns
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.measuring import measure
from tokmill.runner.reducing.stage import PlacedShard
from tokmill.runner.selection import Selection
from tokmill.runner.store.store import Store
from tokmill.runner.totals import budgets, tally


def merged_tallies(
    bound: BoundJob, store: Store, shards: Sequence[PlacedShard]
) -> dict[str, pa.Table]:
    """Merge all shards' tallies, under each file's current name.

    If a shard was stored before a metric existed, its rows count as outdated for that metric.
    """
    total, summed = tally.Tallies(), set(bound.metrics.summed) - set(bound.metrics.reduced)
    total.add({tally.FILTERED: tally.of_numbers(filtered_rows=0)})
    if all(placed.file.is_gone for placed in shards):
        nothing = Batch(ArrowCells(pa.nulls(0)))
        selection = Selection(bound.job, bound.metrics)
        total.add(measure(bound, selection, nothing, with_rows=False).tallies)
    for file, number, _, _ in shards:
        for tallies in map(tally.unpack, store.manifest.tallies(file, number)):
            groups = tallies[tally.GROUPS]
            for name in sorted(summed - set(groups.column_names)):
                groups = groups.append_column(budgets.OUTDATED + name, groups["rows"])
            place, tallies[tally.GROUPS] = place_columns(file.name), groups
            total.add({name: tally.with_keys(table, place) for name, table in tallies.items()})
    return total.merged()
