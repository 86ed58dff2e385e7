"""This module computes one shard or a bundle of them, on as many threads as care to join in."""

import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokmill.inputs import contents, open_file
from tokmill.inputs.batch import Batch
from tokmill.inputs.contents import Hasher
from tokmill.inputs.format import Block
from tokmill.inputs.gathering import Gathered, gathered, joinable_runs
from tokmill.inputs.reading import Reading
from tokmill.runner.measuring import BatchResult, columns_read, measure
from tokmill.runner.recording import ComputedBatch, Piece, Recorder
from tokmill.runner.selection import Selection
from tokmill.runner.shard_tasks import Finished, ShardResult, ShardTask, are_tiny
from tokmill.runner.store import line_hashes, parts

_BATCHES_AHEAD = 3  # for each thread, of the oldest batch that is not done
# A shared batch may be so many times as large as a full block, since files seldom fill it well.
_BLOCKS_IN_A_SHARED_BATCH = 2


class ShardRun:
    """Threads cut blocks by turns, decode and measure side by side, and record in order.

    So even a file of one row group keeps all of them busy, and no result depends on their number.
    The tasks are the *members* of one bundle. Their small blocks are measured in one batch.
    """

    def __init__(
        self, tasks: Sequence[ShardTask], on_progress: Callable[[int], None] = lambda _: None
    ) -> None:
        bound = tasks[0].bound
        self._tasks = tasks
        self.can_be_joined = not (bound.spec.reads_files_whole or are_tiny(tasks))
        self._measuring = bound.for_shard()
        self._selection = Selection(bound.job, bound.metrics)
        self._hashers = list(map(_hasher_for, tasks))
        names = columns_read(bound, self._selection)
        self._readings = [
            _reading_for(task, names, hasher)
            for task, hasher in zip(tasks, self._hashers, strict=True)
        ]

        self._cutting = threading.Lock()  # guards `_blocks`
        self._blocks = enumerate(self._gathered_blocks())

        self._recording = threading.Condition()  # guards all that follows
        self._recorder = Recorder(tasks, on_progress)
        self._ready: dict[int, list[ComputedBatch]] = {}  # until those before are recorded
        self._next_to_record = 0
        self._threads = 0
        self._is_stopped = False
        self._is_finished = False

    def work(self) -> Finished:
        """Work until no batch is left. Only the last thread to leave gets the results."""
        with self._recording:
            self._threads += 1
        try:
            while not self._is_stopped:
                with self._cutting:
                    number, blocks = next(self._blocks, (0, None))
                if blocks is None:
                    break
                self._hand_in(number, self._compute(blocks))
        except BaseException:
            self.stop()
            raise
        with self._recording:
            self.can_be_joined = False
            self._threads -= 1
            if self._threads or self._is_stopped or self._is_finished:
                return []
            self._is_finished = True
        shards = self._recorder.finish(self._readings)
        return [
            (task, ShardResult(shard, hasher.contents() if hasher else None))
            for task, shard, hasher in zip(self._tasks, shards, self._hashers, strict=True)
        ]

    def stop(self) -> None:
        with self._recording:
            self._is_stopped = True
            self.can_be_joined = False
            self._recording.notify_all()

    def _gathered_blocks(self) -> Iterator[list[Gathered]]:
        bound = self._tasks[0].bound
        most_bytes = bound.spec.batch_bytes or open_file.CHUNK_BYTES
        if len(self._tasks) > 1:
            most_bytes *= _BLOCKS_IN_A_SHARED_BATCH
        return gathered(
            self._readings, bound.batch_rows, most_bytes if bound.lets_files_share else 0
        )

    def _compute(self, blocks: Sequence[Gathered]) -> list[ComputedBatch]:
        pieces = [self._decoded(member, block) for member, block in blocks]
        runs = joinable_runs([piece.batch for piece in pieces])
        return [self._measure(pieces[run]) for run in runs]

    def _decoded(self, member: int, block: Block) -> Piece:
        task = self._tasks[member]
        batch = block.decode()
        hashes = None
        if task.with_line_hashes:
            hashes = contents.line_hashes(block.spans) if block.spans else np.zeros(0, np.int64)
        if task.overlap and len(batch) and batch.rows[0] < task.overlap.rows:
            batch = batch.where(batch.rows >= task.overlap.rows)
            if hashes is not None and task.overlap.follows:  # The file before has the others.
                hashes = hashes[len(hashes) - len(batch) :]
        ending = contents.ending_of(block.spans, -1) if block.spans and hashes is not None else ()
        return Piece(member, batch, hashes, block.stored_bytes, ending)

    def _measure(self, pieces: Sequence[Piece]) -> ComputedBatch:
        """Measure pieces that can be joined, as one batch."""
        task = self._tasks[pieces[0].member]
        draw = task.narrowed.draw  # Only a lone shard has one.
        all_rows = Batch.joined([piece.batch for piece in pieces])
        drawn = self._selection.drawn(all_rows, draw)
        chosen = self._selection.choice.filtered(drawn)
        member_of_origin = np.array(list(dict.fromkeys(piece.member for piece in pieces)))
        members = member_of_origin[chosen.origin_codes]
        result = measure(
            self._measuring,
            self._selection,
            chosen,
            draw,
            with_rows=task.with_rows,
            members=members if len(self._tasks) > 1 else None,
        )
        if any(piece.line_hashes is not None for piece in pieces):
            result.tables[parts.LINE_HASHES] = _line_hash_table(pieces, all_rows, result)
        return ComputedBatch(pieces, member_of_origin[drawn.origin_codes], chosen, members, result)

    def _hand_in(self, number: int, computed: list[ComputedBatch]) -> None:
        """Record all batches whose turn has come. Wait if too many are ahead of a slow one."""
        with self._recording:
            self._ready[number] = computed
            while self._next_to_record in self._ready:
                for batch in self._ready.pop(self._next_to_record):
                    self._recorder.record(batch)
                self._next_to_record += 1
            self._recording.notify_all()
            self._recording.wait_for(
                lambda: self._is_stopped or len(self._ready) < _BATCHES_AHEAD * self._threads
            )


def _reading_for(task: ShardTask, names: Sequence[str], hasher: Hasher | None) -> Reading:
    bound = task.bound
    shard = task.shard._replace(batch_rows=bound.batch_rows, batch_bytes=bound.spec.batch_bytes)
    return Reading(task.file, shard, names, hasher)


def _hasher_for(task: ShardTask) -> Hasher | None:
    """Return a hasher if this shard is the one that finds its file's contents for the manifest."""
    options = task.bound.options
    is_trial = options.head or options.sample
    # A later shard of a log holds the lines that it has gained, so the contents are new.
    sees_new_contents = task.shard.number == 0 or task.file.format.can_grow
    if options.out and not is_trial and sees_new_contents:
        return Hasher(task.file, task.start)
    return None


def _line_hash_table(pieces: Sequence[Piece], all_rows: Batch, result: BatchResult) -> pa.Table:
    """Return the hashes of the rows that are lines. The items of a JSON document are not."""
    are_lines = [piece.line_count > 0 for piece in pieces]
    is_line = np.repeat(are_lines, [len(piece.batch) for piece in pieces])
    hashes = np.concatenate(
        [piece.line_hashes for piece in pieces if piece.line_hashes is not None]
    )
    logs = [piece for piece in pieces if piece.line_count]
    # A piece may also have the hashes of an overlap, which come before those of its rows.
    row_counts = [len(piece.batch) for piece in logs]
    piece_ends = np.cumsum([piece.line_count for piece in logs], dtype=np.int64)
    overlapping_lines = np.repeat(piece_ends - np.cumsum(row_counts, dtype=np.int64), row_counts)
    line_of_row = np.arange(len(overlapping_lines)) + overlapping_lines
    if len(result.is_null) == len(all_rows):  # so all rows were measured
        hashes[line_of_row] = line_hashes.shortened(
            hashes[line_of_row], all_rows.rows[is_line], result.is_null[is_line], row_counts
        )
    is_bad = np.zeros(len(all_rows), bool)
    is_bad[list(all_rows.rejections)] = True
    return line_hashes.table_of(hashes, line_of_row[is_bad[is_line]].tolist())
