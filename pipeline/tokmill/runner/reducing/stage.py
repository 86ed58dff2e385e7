"""From complete shards to a store that agrees with itself, and to its tallies.

Each shard is brought up to date in a transaction of its own, and the key of what was reduced is
stored last. So a run that is killed here is taken up again, and rewrites only what is left.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs import column_types
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.job import Reduced, ReducingJob
from tokmill.runner.measuring import OWN_COLUMNS
from tokmill.runner.reducing import rows, waiting
from tokmill.runner.reducing.duplicates import Claims, repeats
from tokmill.runner.store import parts
from tokmill.runner.store.manifest import StoredFile, StoredShard
from tokmill.runner.store.parts import (
    DUPLICATE_KEYS,
    REDUCE_INPUT,
    REJECTED,
    ROWS,
    UNMARKED,
    VERDICT,
    WAITING,
)
from tokmill.runner.store.store import Store
from tokmill.runner.totals import tally


class PlacedShard(NamedTuple):
    file: StoredFile
    number: int
    shard: StoredShard
    span: slice  # of its output rows among all


def shards_of(store: Store) -> list[PlacedShard]:
    """In input order."""
    placed, first = [], 0
    for file in store.files():
        for number, shard in file.shards.items():
            placed.append(
                PlacedShard(file, number, shard, slice(first, first + shard.facts.output_rows))
            )
            first += shard.facts.output_rows
    return placed


class ReduceStage:
    def __init__(self, bound: BoundJob, store: Store) -> None:
        self._bound, self._store, self.shards = bound, store, shards_of(store)
        kept = {
            f"{p.file.location} (shard {n})": p.shard.kept_schema for n, p in enumerate(self.shards)
        }
        self._kept = column_types.common_schema(kept, or_text=True)

    def run(self) -> dict[str, Any]:
        """Gives the figures of `Job.reduce`."""
        store = self._store
        if any(map(self._is_outdated, self.shards)):
            store.withdraw_summary()
        earlier, key = store.setting("reduced") or {}, self._key()
        if earlier.get("key") != key or not store.has_job_files():
            earlier = {"key": key, "figures": self._reduce()}
            with store.manifest.transaction():
                store.manifest.set("reduced", earlier)
        for placed in filter(self._is_outdated, self.shards):
            self._update(placed, self._stored_verdict(placed.shard))
        store.tidy()  # a worker that was killed leaves its files
        return dict(earlier["figures"])

    def _key(self) -> str:
        """Changes whenever a shard comes, goes or moves, since their order decides."""
        order = [(placed.file.id, placed.number) for placed in self.shards]
        deciding = json.dumps(
            [order, self._bound.metrics.reduce_inputs, self._bound.spec.reduce_options], default=str
        )
        return hashlib.sha256(deciding.encode()).hexdigest()

    def _reduce(self) -> dict[str, Any]:
        store, total = self._store, self.shards[-1].span.stop if self.shards else 0
        store.withdraw_summary()
        with store.manifest.transaction():
            store.manifest.set("reduced", None)
        claiming = [placed for placed in self.shards if DUPLICATE_KEYS in placed.shard.parts]
        claims = [Claims(store.path_of(p.shard, DUPLICATE_KEYS), p.span.start) for p in claiming]
        is_repeat = repeats(claims, total, store.staging) if claims else np.zeros(total, bool)
        reduced = self._of_job(is_repeat)
        for placed in self.shards:
            if WAITING in placed.shard.parts:
                own = {waiting.IS_DUPLICATE: columns.to_arrow(is_repeat[placed.span])}
                for name in self._bound.metrics.reduced:
                    late = reduced.metrics[name][placed.span]
                    own[name] = late.cast(self._bound.metrics.row_schema.field(name).type)
                self._settle(placed, pa.Table.from_arrays(list(own.values()), list(own)))
        return dict(json.loads(json.dumps(dict(reduced.figures))))

    def _of_job(self, is_repeat: np.ndarray) -> Reduced:
        bound, store = self._bound, self._store

        def held(*names: str) -> Iterator[pa.RecordBatch]:
            for placed in self.shards:
                yield from self._held(
                    placed.shard, names or bound.metrics.reduce_inputs, is_repeat[placed.span]
                )

        if not (bound.metrics.reduce_inputs or store.setting("assembled")):
            return Reduced()
        workshop = Path(tempfile.mkdtemp(dir=store.staging))
        reduced = Reduced()
        if bound.metrics.reduce_inputs:
            assert isinstance(bound.job, ReducingJob), "only a ReducingJob can have reduce inputs"
            reduced = bound.job.reduce(held, workshop)
        store.take_job_files(workshop)
        shutil.rmtree(workshop)
        return reduced

    def _held(
        self, shard: StoredShard, names: tuple[str, ...], is_repeat: np.ndarray
    ) -> Iterator[pa.RecordBatch]:
        kind, stored = REDUCE_INPUT, list(names)
        if not self._bound.metrics.stores_reduce_input_apart:
            kind = UNMARKED if UNMARKED in shard.parts else ROWS
            stored = list(map(self._bound.options.stored_name, names))
        for table in parts.tables_of(self._store.path_of(shard, kind), stored):
            for batch in table.to_batches():
                counts, is_repeat = ~is_repeat[: len(batch)], is_repeat[len(batch) :]
                arrays = [columns.null_unless(column, counts) for column in batch.columns]
                yield pa.RecordBatch.from_arrays(arrays, list(names))

    def _settle(self, placed: PlacedShard, verdict: pa.Table) -> None:
        earlier = self._stored_verdict(placed.shard)
        if earlier is None or not earlier.equals(verdict):
            waited = parts.tables_of(self._store.path_of(placed.shard, WAITING))
            late = tally.pack(waiting.tallies(waited, verdict, self._bound.metrics.summed))
            changes_rows = (
                earlier is not None or self._bound.metrics.reduced or _has_repeats(verdict)
            )
            self._update(placed, verdict, late, changes_rows=bool(changes_rows))

    def _stored_verdict(self, shard: StoredShard) -> pa.Table | None:
        if VERDICT not in shard.parts:
            return None
        return pa.concat_tables(parts.tables_of(self._store.path_of(shard, VERDICT)))

    def _is_outdated(self, placed: PlacedShard) -> bool:
        shard, facts = placed.shard, placed.shard.facts
        if ROWS not in shard.parts:
            return False
        if facts.metrics is None:
            import pyarrow.parquet as pq

            stored = pq.read_schema(self._store.path_of(shard, ROWS)).names
            facts.metrics = stored[len(OWN_COLUMNS) + len(self._bound.options.keep) :]
        wanted = placed.file.name, self._bound.metrics.row_schema.names, self._kept
        return (facts.name, facts.metrics, shard.kept_schema) != wanted

    def _update(
        self,
        placed: PlacedShard,
        verdict: pa.Table | None,
        late_tallies: bytes | None = None,
        *,
        changes_rows: bool = True,
    ) -> None:
        """`late_tallies` come with a verdict that is new."""
        store, (file, number, shard, _) = self._store, placed
        tables: dict[str, Any] = {VERDICT: [verdict]} if late_tallies else {}
        if ROWS in shard.parts and changes_rows:
            source = store.path_of(shard, UNMARKED if UNMARKED in shard.parts else ROWS)
            tables[ROWS] = rows.updated(self._bound, source, file.name, self._kept, verdict)
            if UNMARKED not in shard.parts and verdict and _has_repeats(verdict):
                tables[UNMARKED] = parts.tables_of(source)
            if REJECTED in shard.parts and shard.facts.name != file.name:
                tables[REJECTED] = rows.renamed(store.path_of(shard, REJECTED), file.name)
            shard.facts.name, shard.facts.metrics = file.name, self._bound.metrics.row_schema.names
            shard.kept_schema = self._kept
        new = {kind: parts.written(some, store.staging, kind) for kind, some in tables.items()}
        old = [(kind, shard.parts[kind]) for kind in new if kind in shard.parts]
        shard.parts |= new
        store.sync_staging()
        with store.manifest.transaction():
            store.manifest.update_shard(file, number, late_tallies)
        store.publish(new.items(), old)


def _has_repeats(verdict: pa.Table) -> bool:
    return bool(tally.numbers_of(verdict, waiting.IS_DUPLICATE).any())
