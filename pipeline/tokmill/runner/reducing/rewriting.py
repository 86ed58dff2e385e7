"""This module replaces the parts of bundles, for the reduce stage."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from tokmill.inputs import column_types
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.reducing import deferred, rows
from tokmill.runner.reducing.deferred import Verdict
from tokmill.runner.reducing.placing import PlacedBundle, PlacedShard
from tokmill.runner.store import parts
from tokmill.runner.store.bundles import Bundle
from tokmill.runner.store.parts import Part
from tokmill.runner.store.store import Store
from tokmill.runner.totals import tally

_BYTES_TO_COMMIT = 32 << 20  # of new parts and tallies; until then, bundles share a transaction

_Tables = Iterable[tuple[str, pa.Table]]  # each after the kind of part that it goes to


class _Change(NamedTuple):
    """This is a bundle that has been rewritten, and is yet to be committed."""

    bundle: Bundle
    renamed: list[PlacedShard]
    written: dict[str, Part]
    replaced: dict[str, Part]
    reduced_tallies: bytes | None


class Rewriter:
    """A bundle that has been rewritten must be committed before it is rewritten again."""

    def __init__(self, bound: BoundJob, store: Store, bundles: Sequence[PlacedBundle]) -> None:
        self._bound = bound
        self._store = store
        self._metric_names = bound.metrics.row_schema.names
        kept_schemas = {
            f"{placed.shards[0].file.location} (shard {index})": placed.bundle.kept_schema
            for index, placed in enumerate(bundles)
        }
        self._kept_schema = column_types.common_schema(kept_schemas, or_text=True)
        self._changes: list[_Change] = []
        self._uncommitted_bytes = 0

    def has_outdated_rows(self, placed: PlacedBundle) -> bool:
        bundle = placed.bundle
        return parts.ROWS in bundle.parts and (
            bundle.facts.metrics != self._metric_names
            or bundle.kept_schema != self._kept_schema
            or bool(_renamed_shards(placed))
        )

    def refresh_rows(self, placed: PlacedBundle) -> None:
        """Rewrite a bundle's rows, under the verdict that it has."""
        self._replace(placed, self._rows(placed, Verdict.stored(placed.bundle, self._store)))

    def add_part(self, placed: PlacedBundle, kind: str, tables: Iterable[pa.Table]) -> None:
        self._replace(placed, ((kind, table) for table in tables))

    def apply(self, placed: PlacedBundle, verdict: Verdict) -> None:
        """Store a verdict with the tallies and rows that follow from it, unless it is unchanged."""
        bundle = placed.bundle
        metrics = self._bound.metrics
        earlier = Verdict.stored(bundle, self._store)
        if earlier and earlier.tables() == verdict.tables():
            return
        tallies = deferred.tallies(bundle, self._store, verdict, metrics.summed)
        tables: _Tables = verdict.tables().items()
        changes_rows = earlier or metrics.reduced or verdict.hidden().any()
        if changes_rows and parts.ROWS in bundle.parts:
            tables = itertools.chain(tables, self._rows(placed, verdict))
        self._replace(placed, tables, tally.pack(tallies))

    def _rows(
        self, placed: PlacedBundle, verdict: Verdict | None
    ) -> Iterator[tuple[str, pa.Table]]:
        yield from rows.updated(self._bound, self._store, placed, self._kept_schema, verdict)
        if parts.REJECTED in placed.bundle.parts and _renamed_shards(placed):
            for table in rows.rejected(self._store, placed):
                yield parts.REJECTED, table

    def _replace(
        self, placed: PlacedBundle, tables: _Tables, reduced_tallies: bytes | None = None
    ) -> None:
        """Write these tables as new parts, and make the bundle describe them."""
        bundle = placed.bundle
        written = self._write(tables)
        outdated = set(written)  # Some kinds of part are not written where they would be empty.
        renamed = []
        if parts.REDUCE_OUTPUT in written:
            outdated.add(parts.REMAINDERS)
        if parts.ROWS in written:
            outdated.add(parts.HIDDEN_ROWS)
            bundle.facts.metrics = self._metric_names
            bundle.kept_schema = self._kept_schema
            renamed = _renamed_shards(placed)
        for file, _, shard, _ in renamed:
            shard.facts.name = file.name
        replaced = {kind: bundle.parts.pop(kind) for kind in outdated.intersection(bundle.parts)}
        bundle.parts |= written

        self._changes.append(_Change(bundle, renamed, written, replaced, reduced_tallies))
        self._uncommitted_bytes += sum(part.size for part in written.values())
        self._uncommitted_bytes += len(reduced_tallies or b"")
        if self._uncommitted_bytes >= _BYTES_TO_COMMIT:
            self.commit()

    def _write(self, tables: _Tables) -> dict[str, Part]:
        is_durable = self._store.is_durable
        writers: dict[str, parts.PartWriter] = {}
        for kind, table in tables:
            if kind not in writers:
                writers[kind] = parts.PartWriter(self._store.staging, kind, is_durable=is_durable)
            writers[kind].write(table)
        return {kind: writer.finish() for kind, writer in writers.items()}

    def commit(self) -> None:
        """Commit the bundles that have been rewritten, and remove the parts that they had."""
        if not self._changes:
            return
        store = self._store
        store.sync_staging()
        with store.manifest.transaction():
            for change in self._changes:
                store.manifest.update_bundle(change.bundle, change.reduced_tallies)
                for placed in change.renamed:
                    store.manifest.update_shard(placed.file, placed.number)
        for change in self._changes:
            store.publish(change.written.items(), change.replaced.items())
        self._changes = []
        self._uncommitted_bytes = 0


def _renamed_shards(placed: PlacedBundle) -> list[PlacedShard]:
    """Return the shards whose rows have another `_file` than the name that it has today."""
    return [member for member in placed.shards if member.shard.facts.name != member.file.name]
