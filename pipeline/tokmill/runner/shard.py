"""Computing one shard, on as many threads as care to join in."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from tokmill.base.errors import DataError, writing_to
from tokmill.inputs.batch import Batch
from tokmill.inputs.contents import Contents, Hasher
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Position, Shard
from tokmill.inputs.reading import Reading
from tokmill.runner.job import Job
from tokmill.runner.measuring import Outcome, columns_read, measure
from tokmill.runner.store.parts import ROWS, Part, PartWriter
from tokmill.runner.totals import tally

LISTED_REJECTIONS = 10
_BATCHES_AHEAD = 3  # for each thread, of the oldest batch that is not done


class Rejection(NamedTuple):
    file: str
    row: int
    reason: str


@dataclass(frozen=True)
class ShardTask:
    job: Job
    file: InputFile
    shard: Shard
    staging: Path | None


@dataclass(frozen=True)
class ShardResult:
    tallies: bytes
    rejections: list[Rejection]  # the first few
    is_faultless: bool  # whether `--on-bad-row fail` would have let it through
    parts: dict[str, Part]
    kept_schema: pa.Schema
    contents: Contents | None  # of the whole file, from its first shard
    stopped: Position | None = None  # where the reading of a file that can grow ended
    unread_bytes: int = 0  # of its last line, if that was left for being half written


class ShardRun:
    """Threads cut blocks by turns, decode and measure side by side, and record in order.

    So even a file of one row group keeps all of them busy, and no result depends on their number.
    """

    def __init__(
        self, task: ShardTask, on_progress: Callable[[int], None] = lambda _: None
    ) -> None:
        self.task, self._on_progress = task, on_progress
        is_hashed = (
            task.job.options.out and task.shard.number == 0 and task.job.options.head is None
        )
        self._hasher = Hasher(task.file) if is_hashed else None
        shard = task.shard._replace(batch_rows=task.job.batch_rows)
        self._reading = Reading(task.file, shard, columns_read(task.job), self._hasher)
        self._blocks = enumerate(self._reading)
        self._cutting, self._recording = threading.Lock(), threading.Condition()
        self._ready: dict[int, tuple[Batch, Outcome, int]] = {}
        self._recorded = self._threads = 0
        self._is_stopped = self._is_finished = self._has_columns = False
        self._unseen = list(task.job.required_columns)  # the columns that no row has had so far
        self._job = task.job.for_shard()
        self.can_be_joined = not task.job.reads_files_whole
        self._tallies = tally.Tallies()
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
                batch = block.decode()
                outcome = measure(self._job, batch, with_rows=bool(self.task.staging))
                self._hand_in(number, batch, outcome, block.stored_bytes)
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

    def _hand_in(self, number: int, batch: Batch, outcome: Outcome, stored_bytes: int) -> None:
        with self._recording:
            self._ready[number] = batch, outcome, stored_bytes
            while self._recorded in self._ready:
                self._record(*self._ready.pop(self._recorded))
                self._recorded += 1
            self._recording.notify_all()
            self._recording.wait_for(
                lambda: self._is_stopped or len(self._ready) < _BATCHES_AHEAD * self._threads
            )

    def _record(self, batch: Batch, outcome: Outcome, stored_bytes: int) -> None:
        file, staging = self.task.file, self.task.staging
        for index in sorted(batch.rejections)[: LISTED_REJECTIONS - len(self._rejections)]:
            row, reason = int(batch.rows[index]), batch.rejections[index]
            if self.task.job.options.on_bad_row == "fail":
                raise DataError(
                    f"{file.location}: row {row}: {reason}. "
                    "Mend it, or leave such rows out with --on-bad-row skip."
                )
            self._rejections.append(Rejection(file.name, row, reason))
        self._unseen = [need for need in self._unseen if not any(map(batch.has, need.names))]
        self._has_columns = self._has_columns or bool(self._unseen and batch.names())
        self._tallies.add(outcome.tallies)
        if staging:
            with self._writing():
                for kind, table in outcome.tables.items():
                    self._writers.setdefault(kind, PartWriter(staging, kind)).write(table)
        self._on_progress(stored_bytes)

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        return writing_to(self.task.job.options.out or self.task.staging or Path())

    def _finish(self) -> ShardResult:
        lacks_column = bool(self._unseen and self._has_columns)
        if lacks_column and self.task.job.options.on_bad_row == "fail":
            raise DataError(
                f"{self.task.file.location}: no row has the column {self._unseen[0].names[0]}. "
                "Move the file out of the input, or count its rows as null with --on-bad-row skip."
            )
        with self._writing():
            parts = {kind: writer.finish() for kind, writer in self._writers.items()}
        written = self._writers[ROWS].schema if parts else ()
        return ShardResult(
            tally.pack(self._tallies.merged()),
            self._rejections,
            not (self._rejections or lacks_column),
            parts,
            pa.schema([field for field in written if field.name in self.task.job.options.keep]),
            self._hasher.contents() if self._hasher else None,
            self._reading.stopped,
            self._reading.unread_bytes,
        )
