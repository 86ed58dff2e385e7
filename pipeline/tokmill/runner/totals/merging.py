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
from tokmill.runner.restating import lacking, regrouping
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
    is_all_gone = all(shard.file.is_gone for placed in bundles for shard in placed.shards)
    if is_all_gone or not all(_is_as_measured_now(bound, placed) for placed in bundles):
        total.add(_empty_tallies(bound))
    for placed in bundles:
        all_tallies = _stored_tallies(bound, store, placed)
        has_groups = placed.bundle.facts.statement.has_groups_of(bound.statement)
        if not has_groups:
            all_tallies = regrouping.regrouped(bound, store, placed, all_tallies)
        for tallies in all_tallies:
            total.add(tallies, are_merged=has_groups and not placed.bundle.is_shared)
        for tallies in lacking.tallies_of(bound, placed, all_tallies):
            total.add(tallies, are_merged=False)
    return total.merged()


def _is_as_measured_now(bound: BoundJob, placed: PlacedBundle) -> bool:
    """Say whether a bundle's tallies are sure to have all of today's keys and sums."""
    statement = placed.bundle.facts.statement
    is_of_this_format = statement.can_be_restated == bound.statement.can_be_restated
    return is_of_this_format and statement.has_groups_of(bound.statement)


def _stored_tallies(
    bound: BoundJob, store: Store, placed: PlacedBundle
) -> list[dict[str, pa.Table]]:
    stored = list(map(tally.unpack, store.manifest.tallies(placed.bundle)))
    return [
        {name: _of_files(table, placed) for name, table in tallies.items()}
        for tallies in upgraded_tallies(stored, placed.bundle.facts.statement, bound)
    ]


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
