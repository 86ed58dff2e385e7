"""The reduce stage takes complete shards, and leaves a store that agrees with itself.

Each bundle is brought up to date whole or not at all, and the hash of what was reduced is stored
last. So a run that is killed here is taken up again, and rewrites only what is left.
"""

import functools
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.batch import FILE_COLUMNS
from tokmill.inputs.files import InputFile
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.job import Reduced, ReduceInput, ReducingJob, TotallingJob
from tokmill.runner.reducing import deferred, placing, reduce_column, repacking, rows
from tokmill.runner.reducing.deferred import Verdict
from tokmill.runner.reducing.duplicates import Duplicates
from tokmill.runner.reducing.placing import PlacedBundle, PlacedShard
from tokmill.runner.reducing.rewriting import Rewriter
from tokmill.runner.reducing.shared_keys import SharedKeys
from tokmill.runner.reducing.stated_totals import TotalsLeft, hold_totals
from tokmill.runner.restating import stage as restating
from tokmill.runner.spec import REDUCE_COLUMN
from tokmill.runner.store import omitted, parts
from tokmill.runner.store.bundles import Bundle
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.runner.store.store import Store

_SHARED_BUNDLES_IN_MEMORY = 4  # The members of several may lie between each other.


class ReduceStage:
    def __init__(self, bound: BoundJob, store: Store, inputs: Sequence[InputFile]) -> None:
        self._bound = bound
        self._inputs = inputs
        self._store = store
        self.shards = placing.placed_shards(store.files())  # in input order
        self.bundles = placing.placed_bundles(self.shards)

    def run(self) -> dict[str, Any]:
        """Bring all bundles up to date, and return the figures of the job's `reduce`."""
        store = self._store
        self._repack()
        self._restate()
        reduce_column.fill_in(self._bound, store, self.bundles, self._inputs)
        rewriter = Rewriter(self._bound, store, self.bundles)
        if any(map(rewriter.has_outdated_rows, self.bundles)):
            store.withdraw_summary()
        input_hash = self._hash_of_input()
        record = store.setting(SettingKey.REDUCED) or {}
        if record.get("key") != input_hash or not store.has_job_files():
            record = {"key": input_hash, "figures": self._reduce(rewriter)}
            with store.manifest.transaction():
                store.manifest.set(SettingKey.REDUCED, record)
        for placed in filter(rewriter.has_outdated_rows, self.bundles):
            rewriter.refresh_rows(placed)
        rewriter.commit()
        store.tidy()  # a worker that was killed leaves its files
        return dict(record["figures"])

    def _repack(self) -> None:
        for sources in repacking.groups_to_repack(self._bound, self._store, self.bundles):
            self._store.withdraw_summary()
            repacking.repack(self._bound, self._store, sources)
        self.bundles = placing.placed_bundles(self.shards)

    def _restate(self) -> None:
        if outdated := restating.outdated(self._bound, self.bundles):
            restating.restate(self._bound, self._store, outdated)
            self.bundles = placing.placed_bundles(self.shards)

    def _hash_of_input(self) -> str:
        """The hash changes whenever a shard comes, goes or moves, since their order decides."""
        order = [(placed.file.id, placed.number) for placed in self.shards]
        bound = self._bound
        deciding = [order, bound.metrics.reduce_inputs, bound.spec.reduce_options]
        deciding.extend(sorted(bound.options.unique_by))
        if column := bound.spec.reduce_column:
            deciding.append(column.group.label)
            if column.group.column in FILE_COLUMNS:
                deciding.append([placed.file.name for placed in self.shards])
        return hashlib.sha256(json.dumps(deciding, default=str).encode()).hexdigest()

    def _reduce(self, rewriter: Rewriter) -> dict[str, Any]:
        """Run the stage anew, and return the job's figures as they will be read back from JSON."""
        store = self._store
        is_duplicate, totals_left = self._find_duplicates()
        read_input = functools.partial(self._read_input, is_duplicate)
        if isinstance(self._bound.job, ReducingJob):
            self._bound.job.prepare_to_reduce(read_input)
        store.withdraw_summary()
        with store.manifest.transaction():
            store.manifest.set(SettingKey.REDUCED, None)
        reduced = self._reduce_by_job(read_input)
        for placed in self._bundles_with(parts.DEFERRED_SUMS):
            output = self._output_for(placed, is_duplicate, reduced)
            rewriter.apply(placed, Verdict(output, totals_left.of(placed)))
        rewriter.commit()
        return dict(json.loads(json.dumps(dict(reduced.figures))))

    def _bundles_with(self, kind: str) -> list[PlacedBundle]:
        return [placed for placed in self.bundles if kind in placed.bundle.parts]

    def _find_duplicates(self) -> tuple[np.ndarray, TotalsLeft]:
        """Say which rows do not count, and what is left of the totals that count in part."""
        is_omitted = np.zeros(self.shards[-1].span.stop if self.shards else 0, bool)
        for placed in self._bundles_with(parts.OMITTED):
            omitted_rows = np.flatnonzero(omitted.rows_of(placed.bundle, self._store))
            is_omitted[placed.places_of(omitted_rows)] = True
        with_keys = self._bundles_with(parts.DUPLICATE_KEYS)
        if not with_keys:
            return np.zeros_like(is_omitted), TotalsLeft()
        with tempfile.TemporaryDirectory(dir=self._store.staging) as scratch:
            is_by_text = self._is_unique_by_text()
            keys = SharedKeys(with_keys, self._store, Path(scratch), is_keyed_by_text=is_by_text)
            duplicates = Duplicates(keys, is_left_out=is_omitted)
            duplicates.find_repeats()
            totals_left = self._hold_totals(keys, duplicates, is_omitted)
            duplicates.find_needless_stand_ins()
        return duplicates.is_duplicate & ~is_omitted, totals_left

    def _is_unique_by_text(self) -> bool:
        """Say whether `--unique-by` names only columns that the job measures."""
        measured = {column.usual_name for column in self._bound.spec.required_columns}
        unique_by = self._bound.options.unique_by
        return bool(unique_by) and measured.issuperset(unique_by)

    def _hold_totals(
        self, keys: SharedKeys, duplicates: Duplicates, is_omitted: np.ndarray
    ) -> TotalsLeft:
        """Let each total count for what it would if no row were omitted."""
        job = self._bound.job
        totals = duplicates.totals()
        if not (isinstance(job, TotallingJob) and len(totals)):
            return TotalsLeft()
        of_all_rows = duplicates
        if is_omitted.any():
            of_all_rows = Duplicates(keys, is_left_out=np.zeros_like(is_omitted))
            of_all_rows.find_repeats()
            duplicates.is_duplicate[totals] |= of_all_rows.is_duplicate[totals]
        used_up, totals_left = hold_totals(job, of_all_rows.links(), self.bundles, self._store)
        duplicates.is_duplicate[used_up] = True
        return totals_left

    def _reduce_by_job(self, read_input: ReduceInput) -> Reduced:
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
            reduced = job.reduce(read_input, folder)
        store.take_job_files(folder)
        shutil.rmtree(folder)
        return reduced

    def _read_input(self, is_duplicate: np.ndarray, /, *names: str) -> Iterator[pa.RecordBatch]:
        """Given `is_duplicate`, this is the `ReduceInput` that the job gets."""
        names = names or self._bound.metrics.reduce_inputs
        for placed, batches in self._input_by_shard(names):
            remaining = is_duplicate[placed.span]  # for the rows that are yet to be read
            for batch in batches:
                counts = ~remaining[: len(batch)]
                remaining = remaining[len(batch) :]
                arrays = [
                    column if name == REDUCE_COLUMN else columns.null_unless(column, counts)
                    for name, column in zip(names, batch.columns, strict=True)
                ]
                yield pa.RecordBatch.from_arrays(arrays, list(names))

    def _input_by_shard(
        self, names: Sequence[str]
    ) -> Iterator[tuple[PlacedShard, Iterable[pa.RecordBatch]]]:
        """Yield each shard with its rows. They share bundles if an earlier run did not reduce."""
        by_bundle = {placed.bundle: placed for placed in self.bundles}

        @functools.lru_cache(maxsize=_SHARED_BUNDLES_IN_MEMORY)
        def whole(bundle: Bundle) -> pa.Table:
            return pa.concat_tables(self._stored_input(by_bundle[bundle], names))

        for placed in self.shards:
            bundle = placed.shard.bundle
            if not bundle.is_shared:
                tables = self._stored_input(by_bundle[bundle], names)
            else:
                tables = iter([whole(bundle)[bundle.rows_of(placed.shard.member, parts.ROWS)]])
            yield placed, (batch for table in tables for batch in table.to_batches())

    def _stored_input(self, placed: PlacedBundle, names: Sequence[str]) -> Iterator[pa.Table]:
        if names[-1] == REDUCE_COLUMN:
            others = self._stored_input(placed, names[:-1])
            return reduce_column.added_to(others, self._bound, self._store, placed)
        bundle = placed.bundle
        metrics = self._bound.metrics
        if metrics.stores_reduce_input_apart and set(names) <= set(metrics.reduce_inputs):
            return self._store.tables_of(bundle, parts.REDUCE_INPUT, names)
        stored_names = [self._bound.options.stored_name(name) for name in names]
        return (table for _, table in rows.original(self._bound, self._store, bundle, stored_names))

    def _output_for(
        self, placed: PlacedBundle, is_duplicate: np.ndarray, reduced: Reduced
    ) -> pa.Table:
        """Return the `Verdict.output` of one bundle."""
        metrics = self._bound.metrics
        output = {deferred.IS_DUPLICATE: columns.to_arrow(placed.own(is_duplicate))}
        for name in metrics.reduced:
            (shard,) = placed.shards
            values = reduced.metrics[name][shard.span]
            output[name] = values.cast(metrics.row_schema.field(name).type)
        return pa.Table.from_arrays(list(output.values()), list(output))
