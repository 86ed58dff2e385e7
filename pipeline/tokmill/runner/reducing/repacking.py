"""This module makes a new bundle of the shards that others still have.

A shared bundle loses a member when a file is replaced or dropped. Its parts have that file's rows
until it is repacked. And each run of a ledger adds a bundle, whose fixed cost may outweigh its rows
until it is joined with others. Either kind is small, so it is read whole.
"""

import collections
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.reducing import rows
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.store import entries, parts
from tokmill.runner.store.bundles import Bundle, BundleFacts, BundleWriter, Member
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.runner.store.store import Store
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import Entries

_LOST = -1  # the new number of a member that is gone, or of one of its rows
_SMALL_BUNDLE_BYTES = 256 << 10
_SMALL_BUNDLE_ROWS = 1 << 15
BUNDLES_WORTH_JOINING = 8
_MOST_BUNDLES_JOINED = 128


def groups_to_repack(
    bound: BoundJob, store: Store, bundles: Sequence[PlacedBundle]
) -> list[list[PlacedBundle]]:
    """Return groups of bundles, each of which is to become one."""
    groups = []
    small = [placed for placed in bundles if _is_small(placed.bundle)]
    if bound.options.out and bound.lets_files_share and len(small) >= BUNDLES_WORTH_JOINING:
        by_layout = collections.defaultdict(list)
        for placed in small:
            by_layout[_layout_of(placed.bundle, store)].append(placed)
        for alike in by_layout.values():
            starts = range(0, len(alike) - BUNDLES_WORTH_JOINING + 1, _MOST_BUNDLES_JOINED)
            groups += [alike[start : start + _MOST_BUNDLES_JOINED] for start in starts]
    joined = {placed.bundle for group in groups for placed in group}
    others = [placed for placed in bundles if placed.bundle not in joined]
    return groups + [[placed] for placed in others if placed.has_lost_members]


def _is_small(bundle: Bundle) -> bool:
    stored_bytes = sum(part.size for part in bundle.parts.values())
    return stored_bytes < _SMALL_BUNDLE_BYTES and bundle.output_rows < _SMALL_BUNDLE_ROWS


def _layout_of(bundle: Bundle, store: Store) -> Hashable:
    """Return what bundles must have alike to be joined.

    What a bundle lacks tells which of its rows are older than a metric, and must go on telling it.
    """
    own_tallies, *_ = store.manifest.tallies(bundle)
    sums = frozenset(
        (name, *tally.sum_names(table))
        for name, table in tally.unpack(own_tallies).items()
        if name != tally.FILTERED
    )
    facts = bundle.facts
    column_kinds = frozenset(filter(parts.is_of_column, bundle.parts))
    return sums, tuple(facts.metrics), facts.statement, parts.OMITTED in bundle.parts, column_kinds


def repack(bound: BoundJob, store: Store, sources: Sequence[PlacedBundle]) -> None:
    """Replace these bundles, which have the same layout, by one that has no verdict yet."""
    writer = writer_like(bound, store, sources[0].bundle.facts)
    members: list[Member] = []
    for placed in sources:
        members += _Remnant(bound, store, placed, first_member=len(members)).add_to(writer)
    replace_bundles(store, sources, writer.finish(members))


def writer_like(bound: BoundJob, store: Store, facts: BundleFacts) -> BundleWriter:
    """Return a writer of a bundle that has the same metrics and the same statement."""
    return BundleWriter(
        store.staging,
        is_durable=store.is_durable,
        keep=bound.copied_columns,
        metrics=facts.metrics,
        statement=facts.statement,
    )


def replace_bundles(store: Store, sources: Sequence[PlacedBundle], bundle: Bundle) -> None:
    """Commit a bundle whose members are the shards of these others. It may share their parts."""
    store.sync_staging()
    with store.manifest.transaction():
        store.manifest.set(SettingKey.REDUCED, None)
        shards = [shard for placed in sources for shard in placed.shards]
        for member, (file, number, shard, _) in enumerate(shards):
            shard.bundle = bundle
            shard.member = member
            store.manifest.update_shard(file, number)
        unused = store.manifest.remove_if_unused(placed.bundle for placed in sources)
    replaced = [(kind, part) for kind, part in unused if part != bundle.parts.get(kind)]
    store.publish(bundle.parts.items(), replaced)


class _Remnant:
    """This is what is left of one bundle, with its members and its rows numbered anew."""

    def __init__(
        self, bound: BoundJob, store: Store, placed: PlacedBundle, first_member: int
    ) -> None:
        self._bound = bound
        self._store = store
        self._bundle = placed.bundle
        self._left = [shard.member for _, _, shard, _ in placed.shards]
        self._new_members = np.full(len(self._bundle.facts.members), _LOST)
        self._new_members[self._left] = first_member + np.arange(len(self._left))
        self._is_left = self._are_left(self._bundle.output_rows, parts.ROWS)  # by output row
        self._new_rows = np.where(self._is_left, np.cumsum(self._is_left) - 1, _LOST)

    def add_to(self, writer: BundleWriter) -> list[Member]:
        tables = self._tables()
        deferred_sums = self._entries(parts.DEFERRED_SUMS)
        details = self._entries(parts.DETAILS).get(parts.DETAILS)
        writer.add(int(self._is_left.sum()), tables, self._tallies(), deferred_sums, details)
        return [self._member(number, tables) for number in self._left]

    def _member(self, number: int, tables: Mapping[str, pa.Table]) -> Member:
        member = self._bundle.facts.members[number]
        has_lines = parts.LINE_HASHES in tables and member.lines is not None
        if not self._bundle.is_shared:  # so it has only counted its output rows
            rejected_rows = len(tables.get(parts.REJECTED, ()))
            member = Member(
                member.output_rows, rejected_rows, len(tables.get(parts.LINE_HASHES, ()))
            )
        return member if has_lines else member._replace(lines=None)

    def _are_left(self, row_count: int, kind: str) -> np.ndarray:
        """Say for each row of a part whether its member is left."""
        members = self._bundle.members_of(np.arange(row_count), kind)
        return np.asarray(self._new_members[members] != _LOST)

    def _tables(self) -> dict[str, pa.Table]:
        tables = {}
        if parts.ROWS in self._bundle.parts:
            stored = entries.joined(rows.original(self._bound, self._store, self._bundle))
            tables[parts.ROWS] = stored.where(self._is_left).table
        column_kinds = filter(parts.is_of_column, self._bundle.parts)
        for kind in (parts.REJECTED, parts.OMITTED, parts.LINE_HASHES, *column_kinds):
            if kind in self._bundle.parts:
                table = self._whole(kind)
                tables[kind] = table.filter(columns.to_arrow(self._are_left(len(table), kind)))
        if not tables.get(parts.REJECTED):  # `rejected/` has no empty parts
            tables.pop(parts.REJECTED, None)
        if parts.DUPLICATE_KEYS in self._bundle.parts:
            keys = self._whole(parts.DUPLICATE_KEYS)
            new_rows = self._new_rows[tally.numbers_of(keys, "row")]
            keys = keys.set_column(
                keys.column_names.index("row"), "row", columns.to_arrow(new_rows)
            )
            tables[parts.DUPLICATE_KEYS] = _without_lost(keys, new_rows)
        return tables

    def _whole(self, kind: str) -> pa.Table:
        return pa.concat_tables(self._store.tables_of(self._bundle, kind))

    def _tallies(self) -> dict[str, pa.Table]:
        own_tallies, *_ = self._store.manifest.tallies(self._bundle)
        tallies = {}
        for name, stored in tally.unpack(own_tallies).items():
            table, members = tally.without_members(stored)
            new_members = self._new_members[members]
            tallies[name] = _without_lost(tally.of_members(table, new_members), new_members)
        return tallies

    def _entries(self, kind: str) -> dict[str, Entries]:
        pieces = collections.defaultdict(list)
        for name, all_entries in self._store.entries_of(self._bundle, kind):
            left = all_entries.where(self._is_left)
            pieces[name].append(Entries(self._new_rows[left.rows], left.table))
        return {name: entries.joined(of_tally) for name, of_tally in pieces.items()}


def _without_lost(table: pa.Table, new_numbers: I64) -> pa.Table:
    return table.filter(columns.to_arrow(new_numbers != _LOST))
