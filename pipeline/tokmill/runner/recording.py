"""This module takes measured batches in order, and makes stored shards of them."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base.array_types import I64
from tokmill.base.duplicate_keys import Role
from tokmill.base.errors import DataError, UsageError, writing_to
from tokmill.inputs.batch import Batch
from tokmill.inputs.open_file import check_unchanged
from tokmill.inputs.reading import Reading
from tokmill.runner.measuring import BatchResult
from tokmill.runner.shard_tasks import ShardTask
from tokmill.runner.store import parts
from tokmill.runner.store.bundles import BundleWriter, Member
from tokmill.runner.store.manifest import Rejection, ShardFacts, StoredShard
from tokmill.runner.totals import estimates, tally

LISTED_REJECTIONS = 10


class Piece(NamedTuple):
    """A piece is one decoded block."""

    member: int  # the number of its shard in the bundle
    batch: Batch
    line_hashes: I64 | None  # None if its shard keeps none
    stored_bytes: int
    ending: Sequence[int] = ()  # of its last line, if it has line hashes

    @property
    def line_count(self) -> int:
        return 0 if self.line_hashes is None else len(self.line_hashes)


class ComputedBatch(NamedTuple):
    pieces: Sequence[Piece]  # that were joined to make it
    drawn_members: I64  # the member of each row that is in the sample, or of every row
    chosen: Batch  # those of them that meet the conditions
    chosen_members: I64
    result: BatchResult


class Recorder:
    """A recorder notes what each member of a bundle has, and writes the parts that they share."""

    def __init__(self, tasks: Sequence[ShardTask], on_progress: Callable[[int], None]) -> None:
        first = tasks[0]
        self._first_task = first
        self._options = first.bound.options
        self._on_progress = on_progress
        self._members = list(map(_MemberNotes, tasks))
        self._writer = BundleWriter(
            first.staging,
            is_durable=bool(self._options.out),
            keep=first.bound.copied_columns,
            metrics=first.bound.metrics.row_schema.names,
            statement=first.bound.statement,
        )
        # These two go by member.
        self._output_rows = np.zeros(len(tasks), np.int64)
        self._filtered_rows = np.zeros(len(tasks), np.int64)
        if not self._options.sample:
            self._filtered_rows += [task.narrowed.filtered_rows for task in tasks]

    def record(self, computed: ComputedBatch) -> None:
        chosen = computed.chosen
        for index in sorted(chosen.rejections):
            member = self._members[computed.chosen_members[index]]
            member.note_rejection(int(chosen.rows[index]), chosen.rejections[index])
        for piece in computed.pieces:
            self._members[piece.member].note_piece(piece)
        self._filtered_rows += self._counts_of(computed.drawn_members)
        self._filtered_rows -= self._counts_of(computed.chosen_members)
        self._output_rows += self._counts_of(computed.chosen_members[computed.result.sources])
        self._write(computed.result)
        self._on_progress(sum(piece.stored_bytes for piece in computed.pieces))

    def _counts_of(self, members: I64) -> I64:
        return np.bincount(members, minlength=len(self._members))

    def _write(self, result: BatchResult) -> None:
        if keys := result.tables.get(parts.DUPLICATE_KEYS):
            self._check_can_sample(keys)
        with self._reporting_write_errors():
            self._writer.add(
                len(result.sources), result.tables, result.tallies, result.deferred, result.details
            )

    def _check_can_sample(self, keys: pa.Table) -> None:
        if self._options.sample and (tally.numbers_of(keys, "role") != Role.UNIQUE).any():
            raise UsageError(
                f"{self._first_task.file.location}: rows of this kind can repeat each other, and a "
                "sample would miss most repeats, and so estimate too much. Leave --sample out."
            )

    def _reporting_write_errors(self) -> contextlib.AbstractContextManager[None]:
        return writing_to(self._options.out or self._first_task.staging or Path())

    def finish(self, readings: Sequence[Reading]) -> list[StoredShard]:
        """Close the parts, and return each member's shard."""
        sizes = []
        for notes, output_rows in zip(self._members, self._output_rows.tolist(), strict=True):
            notes.check_columns()
            sizes.append(Member(output_rows, notes.rejected_rows, notes.lines))
        self._add_own_tallies()
        with self._reporting_write_errors():
            bundle = self._writer.finish(sizes)
        return [
            StoredShard(bundle, number, notes.rejections, notes.is_faultless, notes.facts(reading))
            for number, (notes, reading) in enumerate(zip(self._members, readings, strict=True))
        ]

    def _add_own_tallies(self) -> None:
        members = np.flatnonzero(self._filtered_rows)
        if len(members):
            filtered = tally.ungrouped({}, {"filtered_rows": self._filtered_rows[members]})
            if len(self._members) > 1:
                filtered = tally.of_members(filtered, members)
            self._writer.add_tallies({tally.FILTERED: filtered})
        if draw := self._first_task.narrowed.draw:  # Only a lone shard has one.
            self._writer.add_tallies({estimates.DRAWS: estimates.of_draw(draw)})


class _MemberNotes:
    """These say what one shard's rows have shown so far. They refuse what the options forbid."""

    def __init__(self, task: ShardTask) -> None:
        self.rejections: list[Rejection] = []  # the first few
        self.rejected_rows = 0
        self.lines = 0 if task.with_line_hashes else None
        self._file = task.file
        self._must_be_faultless = task.bound.options.on_bad_row == "fail"
        self._first_line: int | None = None
        self._ending: Sequence[int] = ()
        self._overlap = task.overlap
        # The columns are asked of a file as a whole, and not of the few lines that it has gained.
        required = () if task.follows_counted_rows else task.bound.spec.required_columns
        # No row has had these yet.
        self._unseen_columns = [column for column in required if column.is_in_every_file]
        self._has_other_columns = False

    @property
    def is_faultless(self) -> bool:
        return not (self.rejections or self._lacks_column)

    @property
    def _lacks_column(self) -> bool:
        return bool(self._unseen_columns) and self._has_other_columns

    def note_rejection(self, row: int, reason: str) -> None:
        if self._must_be_faultless:
            check_unchanged(self._file)  # a log that is emptied while it is read seems to be torn
            raise DataError(
                f"{self._file.location}: row {row}: {reason}. "
                "Mend it, or leave such rows out with --on-bad-row skip."
            )
        self.rejected_rows += 1
        if len(self.rejections) < LISTED_REJECTIONS:
            self.rejections.append(Rejection(self._file.name, row, reason))

    def note_piece(self, piece: Piece) -> None:
        batch = piece.batch
        self._unseen_columns = [
            column
            for column in self._unseen_columns
            if not any(column.found(batch.has, batch.constants))
        ]
        if self._unseen_columns and not self._has_other_columns:
            self._has_other_columns = bool(batch.names())
        self._ending = piece.ending or self._ending
        if piece.line_hashes is not None and len(piece.line_hashes):
            if not self.lines:
                self._first_line = int(piece.line_hashes[0])
            self.lines = (self.lines or 0) + len(piece.line_hashes)

    def check_columns(self) -> None:
        if self._lacks_column and self._must_be_faultless:
            column = self._unseen_columns[0]
            raise DataError(
                f"{self._file.location}: no row has the column {column.listed_names}, which "
                f"should hold {column.description}. "
                "Move the file out of the input, or count its rows as null with --on-bad-row skip."
            )

    def facts(self, reading: Reading) -> ShardFacts:
        return ShardFacts(
            name=self._file.name,
            stopped=reading.stopped,
            unread_bytes=reading.unread_bytes,
            first_line=self._first_line,
            ending=list(self._ending),
            overlap=self._overlap,
        )
