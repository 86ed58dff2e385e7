"""This module computes one shard, on as many threads as care to join in."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base.duplicate_keys import Role
from tokmill.base.errors import DataError, UsageError, writing_to
from tokmill.inputs import contents
from tokmill.inputs.batch import Batch
from tokmill.inputs.choosing.choice import Narrowed
from tokmill.inputs.contents import Contents, Hasher
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Shard
from tokmill.inputs.gathering import gathered
from tokmill.inputs.open_file import check_unchanged
from tokmill.inputs.reading import Reading
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.measuring import BatchResult, columns_read, measure
from tokmill.runner.selection import Selection
from tokmill.runner.store import line_hashes, parts
from tokmill.runner.store.bundles import BundleWriter
from tokmill.runner.store.manifest import Rejection, ShardFacts, StoredShard
from tokmill.runner.totals import estimates, tally

LISTED_REJECTIONS = 10
_BATCHES_AHEAD = 3  # for each thread, of the oldest batch that is not done


@dataclass(frozen=True)
class ShardTask:
    bound: BoundJob
    file: InputFile
    narrowed: Narrowed
    start: Contents | None  # what the file must still start with, since it replaces or extends that
    staging: Path | None  # None if it has no parts
    with_rows: bool
    with_line_hashes: bool

    @property
    def shard(self) -> Shard:
        return self.narrowed.shard


class ShardResult(NamedTuple):
    shard: StoredShard
    contents: Contents | None  # of the whole file, from the shard that hashed it


class _ComputedBlock(NamedTuple):
    all_rows: Batch
    chosen_rows: Batch
    result: BatchResult
    filtered_rows: int
    stored_bytes: int


class ShardRun:
    """Threads cut blocks by turns, decode and measure side by side, and record in order.

    So even a file of one row group keeps all of them busy, and no result depends on their number.
    """

    def __init__(
        self, task: ShardTask, on_progress: Callable[[int], None] = lambda _: None
    ) -> None:
        bound = task.bound
        self.task = task
        self.can_be_joined = not (bound.spec.reads_files_whole or task.file.is_tiny)
        self._measuring = bound.for_shard()
        self._selection = Selection(bound.job, bound.metrics)
        self._hasher = _hasher_for(task)
        shard = task.shard._replace(batch_rows=bound.batch_rows, batch_bytes=bound.spec.batch_bytes)
        names = columns_read(bound, self._selection)
        self._reading = Reading(task.file, shard, names, self._hasher)

        self._cutting = threading.Lock()  # guards `_blocks`
        lone_blocks = gathered([(task.file, self._reading)], most_rows=0, most_bytes=0)
        self._blocks = enumerate(only.block for (only,) in lone_blocks)

        self._recording = threading.Condition()  # guards all that follows
        self._recorder = _Recorder(task, on_progress)
        self._ready: dict[int, _ComputedBlock] = {}  # by number, until those before are recorded
        self._next_to_record = 0
        self._threads = 0
        self._is_stopped = False
        self._is_finished = False

    def work(self) -> ShardResult | None:
        """Work until no batch is left. The last thread to leave gets the result."""
        with self._recording:
            self._threads += 1
        try:
            while not self._is_stopped:
                with self._cutting:
                    number, block = next(self._blocks, (0, None))
                if block is None:
                    break
                self._hand_in(number, self._compute(block))
        except BaseException:
            self.stop()
            raise
        with self._recording:
            self.can_be_joined = False
            self._threads -= 1
            if self._threads or self._is_stopped or self._is_finished:
                return None
            self._is_finished = True
        shard = self._recorder.finish(self._reading)
        return ShardResult(shard, self._hasher.contents() if self._hasher else None)

    def stop(self) -> None:
        with self._recording:
            self._is_stopped = True
            self.can_be_joined = False
            self._recording.notify_all()

    def _compute(self, block: Block) -> _ComputedBlock:
        task = self.task
        draw = task.narrowed.draw
        all_rows = block.decode()
        chosen, filtered_rows = self._selection.chosen(all_rows, draw)
        result = measure(self._measuring, self._selection, chosen, draw, with_rows=task.with_rows)
        if task.with_line_hashes:
            result.tables[parts.LINE_HASHES] = _line_hash_table(block, all_rows, result)
        return _ComputedBlock(all_rows, chosen, result, filtered_rows, block.stored_bytes)

    def _hand_in(self, number: int, computed: _ComputedBlock) -> None:
        """Record all blocks whose turn has come. Wait if too many are ahead of a slow one."""
        with self._recording:
            self._ready[number] = computed
            while self._next_to_record in self._ready:
                self._recorder.record(self._ready.pop(self._next_to_record))
                self._next_to_record += 1
            self._recording.notify_all()
            self._recording.wait_for(
                lambda: self._is_stopped or len(self._ready) < _BATCHES_AHEAD * self._threads
            )


def _line_hash_table(block: Block, all_rows: Batch, result: BatchResult) -> pa.Table:
    if not block.spans:
        return line_hashes.table_of(np.zeros(0, np.int64))
    hashes = contents.line_hashes(block.spans)
    if len(result.is_null) == len(hashes):  # so all rows were measured
        hashes = line_hashes.shortened(hashes, all_rows.rows, result.is_null)
    return line_hashes.table_of(hashes, all_rows.rejections)


def _hasher_for(task: ShardTask) -> Hasher | None:
    """Return a hasher if this shard is the one that finds its file's contents for the manifest."""
    options = task.bound.options
    is_trial = options.head or options.sample
    # A later shard of a log holds the lines that it has gained, so the contents are new.
    sees_new_contents = task.shard.number == 0 or task.file.format.can_grow
    if options.out and not is_trial and sees_new_contents:
        return Hasher(task.file, task.start)
    return None


class _Recorder:
    """A recorder takes a shard's blocks in order, adds up their tallies and writes their parts."""

    def __init__(self, task: ShardTask, on_progress: Callable[[int], None]) -> None:
        self._task = task
        self._on_progress = on_progress
        self._options = task.bound.options
        self._facts = ShardFacts(name=task.file.name)
        self._writer = BundleWriter(
            task.staging,
            is_durable=bool(self._options.out),
            keep=self._options.keep,
            metrics=task.bound.metrics.row_schema.names,
        )
        self._filtered_rows = 0 if self._options.sample else task.narrowed.filtered_rows
        self._rejections: list[Rejection] = []
        required = task.bound.spec.required_columns
        # No row has had these yet.
        self._unseen_columns = [column for column in required if column.is_in_every_file]
        self._has_other_columns = False

    def record(self, block: _ComputedBlock) -> None:
        self._note_rejections(block.chosen_rows)
        self._note_columns(block.all_rows)
        self._filtered_rows += block.filtered_rows
        self._write(block.result)
        self._on_progress(block.stored_bytes)

    def _note_rejections(self, batch: Batch) -> None:
        file = self._task.file
        room = LISTED_REJECTIONS - len(self._rejections)
        for index in sorted(batch.rejections)[:room]:
            row = int(batch.rows[index])
            reason = batch.rejections[index]
            if self._options.on_bad_row == "fail":
                check_unchanged(file)  # a log that is emptied while it is read seems to be torn
                raise DataError(
                    f"{file.location}: row {row}: {reason}. "
                    "Mend it, or leave such rows out with --on-bad-row skip."
                )
            self._rejections.append(Rejection(file.name, row, reason))

    def _note_columns(self, batch: Batch) -> None:
        self._unseen_columns = [
            column
            for column in self._unseen_columns
            if not any(column.found(batch.has, batch.constants))
        ]
        if self._unseen_columns and not self._has_other_columns:
            self._has_other_columns = bool(batch.names())

    def _check_can_sample(self, keys: pa.Table) -> None:
        if self._options.sample and (tally.numbers_of(keys, "role") != Role.UNIQUE).any():
            raise UsageError(
                f"{self._task.file.location}: rows of this kind can repeat each other, and a "
                "sample would miss most repeats, and so estimate too much. Leave --sample out."
            )

    def _write(self, result: BatchResult) -> None:
        tables = result.tables
        if keys := tables.get(parts.DUPLICATE_KEYS):
            self._check_can_sample(keys)
        if self._facts.first_line is None and tables.get(parts.LINE_HASHES):
            self._facts.first_line = tables[parts.LINE_HASHES]["hash"][0].as_py()
        with self._reporting_write_errors():
            self._writer.add(result.rows, tables, result.tallies, result.deferred)

    def _reporting_write_errors(self) -> contextlib.AbstractContextManager[None]:
        return writing_to(self._options.out or self._task.staging or Path())

    def finish(self, reading: Reading) -> StoredShard:
        """Close the parts, and return the shard."""
        lacks_column = bool(self._unseen_columns) and self._has_other_columns
        if lacks_column and self._options.on_bad_row == "fail":
            column = self._unseen_columns[0]
            raise DataError(
                f"{self._task.file.location}: no row has the column {column.listed_names}, which "
                f"should hold {column.description}. "
                "Move the file out of the input, or count its rows as null with --on-bad-row skip."
            )
        self._add_own_tallies()
        with self._reporting_write_errors():
            bundle = self._writer.finish()
        self._facts.stopped = reading.stopped
        self._facts.unread_bytes = reading.unread_bytes
        is_faultless = not (self._rejections or lacks_column)
        return StoredShard(bundle, 0, self._rejections, is_faultless, self._facts)

    def _add_own_tallies(self) -> None:
        if self._filtered_rows:
            filtered = tally.of_numbers(filtered_rows=self._filtered_rows)
            self._writer.add_tallies({tally.FILTERED: filtered})
        if draw := self._task.narrowed.draw:
            self._writer.add_tallies({estimates.DRAWS: estimates.of_draw(draw)})
