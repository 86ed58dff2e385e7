"""The reduce stage takes complete shards, and leaves a store that agrees with itself.

Each shard is brought up to date in a transaction of its own, and the hash of what was reduced is
stored last. So a run that is killed here is taken up again, and rewrites only what is left.
"""

import functools
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs import column_types
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.job import Reduced, ReducingJob, TotallingJob
from tokmill.runner.reducing import deferred, rows
from tokmill.runner.reducing.duplicates import Duplicates, StoredKeys
from tokmill.runner.reducing.stated_totals import TotalsLeft, hold_totals
from tokmill.runner.store import parts
from tokmill.runner.store.manifest import StoredFile, StoredShard
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.runner.store.store import Store
from tokmill.runner.totals import tally

_NewParts = dict[str, Iterable[pa.Table]]  # the tables to write, by kind of part


class PlacedShard(NamedTuple):
    """This is a stored shard, with its position in the whole input."""

    file: StoredFile
    number: int  # within its file
    shard: StoredShard
    span: slice  # of its output rows, among those of all shards


def _placed_shards(store: Store) -> list[PlacedShard]:
    """Return all shards, in input order."""
    placed = []
    first_row = 0
    for file in store.files():
        for number, shard in file.shards.items():
            end_row = first_row + shard.facts.output_rows
            placed.append(PlacedShard(file, number, shard, slice(first_row, end_row)))
            first_row = end_row
    return placed


class ReduceStage:
    def __init__(self, bound: BoundJob, store: Store) -> None:
        self._bound = bound
        self._store = store
        self.shards = _placed_shards(store)
        kept_schemas = {
            f"{placed.file.location} (shard {index})": placed.shard.kept_schema
            for index, placed in enumerate(self.shards)
        }
        self._kept_schema = column_types.common_schema(kept_schemas, or_text=True)

    def run(self) -> dict[str, Any]:
        """Bring all shards up to date, and return the figures of the job's `reduce`."""
        store = self._store
        if any(map(self._has_outdated_rows, self.shards)):
            store.withdraw_summary()
        input_hash = self._hash_of_input()
        record = store.setting(SettingKey.REDUCED) or {}
        if record.get("key") != input_hash or not store.has_job_files():
            record = {"key": input_hash, "figures": self._reduce()}
            with store.manifest.transaction():
                store.manifest.set(SettingKey.REDUCED, record)
        for placed in self.shards:
            if self._has_outdated_rows(placed):
                output = self._stored_output(placed.shard)
                self._replace_parts(placed, self._refresh_rows(placed, output))
        store.tidy()  # a worker that was killed leaves its files
        return dict(record["figures"])

    def _hash_of_input(self) -> str:
        """The hash changes whenever a shard comes, goes or moves, since their order decides."""
        order = [(placed.file.id, placed.number) for placed in self.shards]
        deciding = [order, self._bound.metrics.reduce_inputs, self._bound.spec.reduce_options]
        return hashlib.sha256(json.dumps(deciding, default=str).encode()).hexdigest()

    def _reduce(self) -> dict[str, Any]:
        """Run the stage anew, and return the job's figures as they will be read back from JSON."""
        store = self._store
        store.withdraw_summary()
        with store.manifest.transaction():
            store.manifest.set(SettingKey.REDUCED, None)
        is_duplicate, remainders = self._find_duplicates()
        reduced = self._reduce_by_job(is_duplicate)
        for placed in self.shards:
            if parts.DEFERRED_SUMS in placed.shard.parts:
                output = self._output_for(placed.span, is_duplicate, reduced)
                self._store_output(placed, remainders.added_to(output, placed.span))
        return dict(json.loads(json.dumps(dict(reduced.figures))))

    def _find_duplicates(self) -> tuple[np.ndarray, TotalsLeft]:
        """Say which rows do not count, and what is left of the totals that count in part."""
        output_rows = self.shards[-1].span.stop if self.shards else 0
        stored = [
            StoredKeys(self._store.path_of(placed.shard, parts.DUPLICATE_KEYS), placed.span.start)
            for placed in self.shards
            if parts.DUPLICATE_KEYS in placed.shard.parts
        ]
        if not stored:
            return np.zeros(output_rows, bool), TotalsLeft()
        duplicates = Duplicates(stored, output_rows, self._store.staging)
        duplicates.find_copies()
        duplicates.find_covered()
        totals_left = self._hold_totals(duplicates)
        duplicates.find_needless_stand_ins()
        return duplicates.is_duplicate, totals_left

    def _hold_totals(self, duplicates: Duplicates) -> TotalsLeft:
        job = self._bound.job
        if not isinstance(job, TotallingJob):
            return TotalsLeft()
        deferred_sums = [
            (self._store.path_of(placed.shard, parts.DEFERRED_SUMS), placed.span)
            for placed in self.shards
            if parts.DEFERRED_SUMS in placed.shard.parts
        ]
        used_up, totals_left = hold_totals(job, duplicates.links(), deferred_sums)
        duplicates.is_duplicate[used_up] = True
        return totals_left

    def _reduce_by_job(self, is_duplicate: np.ndarray) -> Reduced:
        """Call the job's `reduce`, and replace the files that an earlier one wrote."""
        store = self._store
        reduces = bool(self._bound.metrics.reduce_inputs)
        if not (reduces or store.setting(SettingKey.JOB_FILES)):
            return Reduced()
        folder = Path(tempfile.mkdtemp(dir=store.staging))
        reduced = Reduced()
        if reduces:
            job = self._bound.job
            assert isinstance(job, ReducingJob), "only a ReducingJob can have reduce inputs"
            reduced = job.reduce(functools.partial(self._read_input, is_duplicate), folder)
        store.take_job_files(folder)
        shutil.rmtree(folder)
        return reduced

    def _read_input(self, is_duplicate: np.ndarray, /, *names: str) -> Iterator[pa.RecordBatch]:
        """Given `is_duplicate`, this is the `ReduceInput` that the job gets."""
        names = names or self._bound.metrics.reduce_inputs
        for placed in self.shards:
            remaining = is_duplicate[placed.span]  # for the rows that are yet to be read
            for batch in self._stored_input(placed.shard, names):
                counts = ~remaining[: len(batch)]
                remaining = remaining[len(batch) :]
                arrays = [columns.null_unless(column, counts) for column in batch.columns]
                yield pa.RecordBatch.from_arrays(arrays, list(names))

    def _stored_input(self, shard: StoredShard, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if self._bound.metrics.stores_reduce_input_apart:
            path = self._store.path_of(shard, parts.REDUCE_INPUT)
            stored_names = list(names)
        else:
            path = self._original_rows(shard)
            stored_names = [self._bound.options.stored_name(name) for name in names]
        for table in parts.tables_of(path, stored_names):
            yield from table.to_batches()

    def _original_rows(self, shard: StoredShard) -> Path:
        """Return the part in which even the duplicates have their metrics."""
        kind = parts.ORIGINAL_ROWS if parts.ORIGINAL_ROWS in shard.parts else parts.ROWS
        return self._store.path_of(shard, kind)

    def _output_for(self, span: slice, is_duplicate: np.ndarray, reduced: Reduced) -> pa.Table:
        """Return the stage's output for the rows of one shard."""
        metrics = self._bound.metrics
        output = {deferred.IS_DUPLICATE: columns.to_arrow(is_duplicate[span])}
        for name in metrics.reduced:
            output[name] = reduced.metrics[name][span].cast(metrics.row_schema.field(name).type)
        return pa.Table.from_arrays(list(output.values()), list(output))

    def _stored_output(self, shard: StoredShard) -> pa.Table | None:
        if parts.REDUCE_OUTPUT not in shard.parts:
            return None
        return pa.concat_tables(parts.tables_of(self._store.path_of(shard, parts.REDUCE_OUTPUT)))

    def _store_output(self, placed: PlacedShard, output: pa.Table) -> None:
        """Store a shard's output with the tallies and rows that follow, unless it is unchanged."""
        earlier = self._stored_output(placed.shard)
        if earlier is not None and earlier.equals(output):
            return
        metrics = self._bound.metrics
        deferred_sums = parts.tables_of(self._store.path_of(placed.shard, parts.DEFERRED_SUMS))
        tallies = deferred.tallies(deferred_sums, output, metrics.summed)
        new_parts: _NewParts = {parts.REDUCE_OUTPUT: [output]}
        changes_rows = earlier is not None or metrics.reduced or _hides_metrics(output)
        if changes_rows and parts.ROWS in placed.shard.parts:
            new_parts |= self._refresh_rows(placed, output)
        self._replace_parts(placed, new_parts, tally.pack(tallies))

    def _has_outdated_rows(self, placed: PlacedShard) -> bool:
        shard = placed.shard
        return parts.ROWS in shard.parts and (
            shard.facts.name != placed.file.name
            or shard.facts.metrics != self._bound.metrics.row_schema.names
            or shard.kept_schema != self._kept_schema
        )

    def _refresh_rows(self, placed: PlacedShard, output: pa.Table | None) -> _NewParts:
        """Return a shard's rows as they should now be, and make its facts describe those."""
        shard = placed.shard
        name = placed.file.name
        original = self._original_rows(shard)
        new_parts: _NewParts = {
            parts.ROWS: rows.updated(self._bound, original, name, self._kept_schema, output)
        }
        # A duplicate counts again if the row that it repeats is removed, so its metrics are kept.
        if parts.ORIGINAL_ROWS not in shard.parts and output and _hides_metrics(output):
            new_parts[parts.ORIGINAL_ROWS] = parts.tables_of(original)
        if parts.REJECTED in shard.parts and shard.facts.name != name:
            rejected = self._store.path_of(shard, parts.REJECTED)
            new_parts[parts.REJECTED] = rows.renamed(rejected, name)
        shard.facts.name = name
        shard.facts.metrics = self._bound.metrics.row_schema.names
        shard.kept_schema = self._kept_schema
        return new_parts

    def _replace_parts(
        self, placed: PlacedShard, new_parts: _NewParts, reduced_tallies: bytes | None = None
    ) -> None:
        """Write these parts, commit the shard with them, and remove those that they replace."""
        store = self._store
        shard = placed.shard
        written = {
            kind: parts.write_part(tables, store.staging, kind)
            for kind, tables in new_parts.items()
        }
        replaced = [(kind, shard.parts[kind]) for kind in written if kind in shard.parts]
        shard.parts |= written
        store.sync_staging()
        with store.manifest.transaction():
            store.manifest.update_shard(placed.file, placed.number, reduced_tallies)
        store.publish(written.items(), replaced)


def _hides_metrics(output: pa.Table) -> bool:
    """Tell whether any row's own metrics are replaced, by nulls or by remainders."""
    return bool(deferred.duplicates_in(output).any()) or deferred.has_remainders(output)
