"""Computing one shard, on as many threads as care to join in."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.duplicate_keys import Role
from tokmill.base.errors import DataError, UsageError, writing_to
from tokmill.inputs.batch import Batch
from tokmill.inputs.choosing.choice import Narrowed
from tokmill.inputs.contents import Contents, Hasher, line_hashes
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Shard
from tokmill.inputs.open_file import check_unchanged
from tokmill.inputs.reading import Reading
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.measuring import Outcome, columns_read, measure
from tokmill.runner.reducing import waiting
from tokmill.runner.selection import Selection
from tokmill.runner.store.manifest import Facts, Rejection, StoredShard
from tokmill.runner.store.parts import DUPLICATE_KEYS, LINES, ROWS, WAITING, PartWriter, of_lines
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

    @property
    def shard(self) -> Shard:
        return self.narrowed.shard


class ShardResult(NamedTuple):
    shard: StoredShard
    tallies: bytes
    contents: Contents | None  # of the whole file, from the shard that hashed it


class _Done(NamedTuple):
    whole: Batch
    chosen: Batch
    outcome: Outcome
    filtered_rows: int
    stored_bytes: int


class ShardRun:
    """Threads cut blocks by turns, decode and measure side by side, and record in order.

    So even a file of one row group keeps all of them busy, and no result depends on their number.
    """

    def __init__(
        self, task: ShardTask, on_progress: Callable[[int], None] = lambda _: None
    ) -> None:
        self.task, self._on_progress = task, on_progress
        options, shard = (
            task.bound.options,
            task.shard._replace(
                batch_rows=task.bound.batch_rows, batch_bytes=task.bound.spec.batch_bytes
            ),
        )
        is_hashed = options.out and not (options.head or options.sample)
        is_first = shard.number == 0 or task.file.format.can_grow
        self._hasher = Hasher(task.file, task.start) if is_hashed and is_first else None
        self._keeps_lines = options.is_ledger and task.file.format.can_grow
        self._selection = Selection(task.bound.job, task.bound.metrics)
        names = columns_read(task.bound, self._selection)
        self._reading = Reading(task.file, shard, names, self._hasher)
        self._blocks = enumerate(self._reading)
        self._cutting, self._recording = threading.Lock(), threading.Condition()
        self._ready: dict[int, _Done] = {}
        self._recorded = self._threads = 0
        self._is_stopped = self._is_finished = self._has_columns = False
        self._unseen = list(
            task.bound.spec.required_columns
        )  # the columns that no row has had so far
        self._bound = task.bound.for_shard()
        self.can_be_joined = not (task.bound.spec.reads_files_whole or task.file.is_tiny)
        self._tallies, self._facts = tally.Tallies(), Facts(name=task.file.name)
        self._filtered_rows = 0 if options.sample else task.narrowed.filtered_rows
        self._rejections: list[Rejection] = []
        self._writers: dict[str, PartWriter] = {}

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
            self.can_be_joined, self._threads = False, self._threads - 1
            if self._threads or self._is_stopped or self._is_finished:
                return None
            self._is_finished = True
        return self._finish()

    def stop(self) -> None:
        with self._recording:
            self._is_stopped, self.can_be_joined = True, False
            self._recording.notify_all()

    def _compute(self, block: Block) -> _Done:
        whole, draw = block.decode(), self.task.narrowed.draw
        chosen, filtered_rows = self._selection.chosen(whole, draw)
        outcome = measure(self._bound, self._selection, chosen, draw, with_rows=self.task.with_rows)
        if self._keeps_lines:
            hashes = line_hashes(block.spans) if block.spans else np.zeros(0, np.int64)
            outcome.tables[LINES] = of_lines(hashes, whole.rejections)
        return _Done(whole, chosen, outcome, filtered_rows, block.stored_bytes)

    def _hand_in(self, number: int, done: _Done) -> None:
        with self._recording:
            self._ready[number] = done
            while self._recorded in self._ready:
                self._record(self._ready.pop(self._recorded))
                self._recorded += 1
            self._recording.notify_all()
            self._recording.wait_for(
                lambda: self._is_stopped or len(self._ready) < _BATCHES_AHEAD * self._threads
            )

    def _record(self, done: _Done) -> None:
        file, batch, outcome = self.task.file, done.chosen, done.outcome
        for index in sorted(batch.rejections)[: LISTED_REJECTIONS - len(self._rejections)]:
            row, reason = int(batch.rows[index]), batch.rejections[index]
            if self.task.bound.options.on_bad_row == "fail":
                check_unchanged(file)  # a log that is emptied while it is read seems to be torn
                raise DataError(
                    f"{file.location}: row {row}: {reason}. "
                    "Mend it, or leave such rows out with --on-bad-row skip."
                )
            self._rejections.append(Rejection(file.name, row, reason))
        has, partitions = done.whole.has, done.whole.constants
        self._unseen = [need for need in self._unseen if not any(need.found(has, partitions))]
        self._has_columns = self._has_columns or bool(self._unseen and done.whole.names())
        self._tallies.add(outcome.tallies)
        self._filtered_rows += done.filtered_rows
        self._write(outcome)
        self._facts.output_rows += outcome.rows
        self._on_progress(done.stored_bytes)

    def _write(self, outcome: Outcome) -> None:
        """In parts, output rows are numbered from the shard's first."""
        tables, first, options = outcome.tables, self._facts.output_rows, self.task.bound.options
        if claims := tables.get(DUPLICATE_KEYS):
            if options.sample and (tally.numbers_of(claims, "role") != Role.UNIQUE).any():
                raise UsageError(
                    f"{self.task.file.location}: rows of this kind can repeat each other, which "
                    "a sample would not show. Leave --sample out."
                )
            rows = columns.to_arrow(tally.numbers_of(claims, "row") + first)
            tables[DUPLICATE_KEYS] = claims.set_column(
                claims.column_names.index("row"), "row", rows
            )
        if outcome.waiting:
            tables[WAITING] = waiting.packed(outcome.waiting, first)
        if self._facts.first_line is None and tables.get(LINES):
            self._facts.first_line = tables[LINES]["hash"][0].as_py()
        with self._writing():
            for kind, table in tables.items():
                assert self.task.staging
                writer = PartWriter(self.task.staging, kind, is_durable=bool(options.out))
                self._writers.setdefault(kind, writer).write(table)

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        return writing_to(self.task.bound.options.out or self.task.staging or Path())

    def _finish(self) -> ShardResult:
        lacks_column = bool(self._unseen and self._has_columns)
        if lacks_column and self.task.bound.options.on_bad_row == "fail":
            raise DataError(
                f"{self.task.file.location}: no row has the column {self._unseen[0].spelt}. "
                "Move the file out of the input, or count its rows as null with --on-bad-row skip."
            )
        with self._writing():
            parts = {kind: writer.finish() for kind, writer in self._writers.items()}
        bound, facts = self.task.bound, self._facts
        written = self._writers[ROWS].schema if ROWS in parts else ()
        kept = pa.schema([field for field in written if field.name in bound.options.keep])
        facts.metrics = bound.metrics.row_schema.names
        facts.stopped, facts.unread_bytes = self._reading.stopped, self._reading.unread_bytes
        if self._filtered_rows:
            self._tallies.add({tally.FILTERED: tally.of_numbers(filtered_rows=self._filtered_rows)})
        if draw := self.task.narrowed.draw:
            self._tallies.add({estimates.DRAWS: estimates.of_draw(draw)})
        is_faultless = not (self._rejections or lacks_column)
        return ShardResult(
            StoredShard(parts, self._rejections, is_faultless, kept, facts),
            tally.pack(self._tallies.merged()),
            self._hasher.contents() if self._hasher else None,
        )
