"""This module reads a bundle's rows back, in the forms in which a job and the runner met them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.batch import FILE_COLUMNS, Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.files import file_columns, partitions_of
from tokmill.runner import grouping
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.grouping import GroupValues
from tokmill.runner.job import StoredRows
from tokmill.runner.metrics import OWN_TIME
from tokmill.runner.reducing import rows as stored_parts
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.row_status import RowStatus
from tokmill.runner.store import entries, parts
from tokmill.runner.store.bundles import Bundle
from tokmill.runner.store.manifest import StoredFile
from tokmill.runner.store.statements import Statement
from tokmill.runner.store.store import Store
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import Entries


class Stretch(NamedTuple):
    """These are some of a bundle's rows, in order, as they were before any was hidden."""

    rows: I64  # their numbers in the bundle
    table: pa.Table  # with the columns of `rows/`
    details: Entries | None  # as in `StoredRows`; its rows count from the first of this stretch

    def where(self, is_chosen: np.ndarray) -> "Stretch":
        if is_chosen.all():
            return self
        details = self.details
        if details is not None:
            details = details.where(is_chosen)
            details = details._replace(rows=np.cumsum(is_chosen)[details.rows] - 1)
        table = self.table.filter(columns.to_arrow(is_chosen))
        return Stretch(self.rows[is_chosen], table, details)

    def sliced(self, start: int, end: int) -> "Stretch":
        details = self.details
        if details is not None:
            details = details.sliced(*np.searchsorted(details.rows, [start, end]))
            details = details._replace(rows=details.rows - start)
        return Stretch(self.rows[start:end], self.table[start:end], details)

    def column(self, name: str, kind: pa.DataType) -> pa.Array:
        """Return a column of `rows/`, or nulls if these rows are older than it."""
        if name not in self.table.column_names:
            return pa.nulls(len(self.rows), kind)
        return tally.one_array(self.table[name])

    def have(self, status: RowStatus) -> np.ndarray:
        import pyarrow.compute as pc

        label = columns.repeated(status.label, 1)[0]
        return columns.to_numpy(pc.equal(self.column("_status", pa.string()), label))

    def for_job(self, bound: BoundJob) -> StoredRows:
        metrics = {
            field.name: self.column(bound.options.stored_name(field.name), field.type)
            for field in bound.metrics.row_schema
        }
        return StoredRows(tally.numbers_of(self.table, "_row"), metrics, self.details)


def stretches_of(bound: BoundJob, store: Store, bundle: Bundle) -> Iterator[Stretch]:
    """Read a bundle a row group at a time. No input row's output rows are split among those."""
    if parts.ROWS not in bundle.parts:
        return
    cursor = entries.Cursor(piece for _, piece in store.entries_of(bundle, parts.DETAILS))
    for rows, table in stored_parts.original(bound, store, bundle):
        details = None
        if bundle.facts.statement.can_be_restated:
            found = cursor.before(int(rows.max(initial=-1)) + 1)
            details = found or Entries(rows[:0], pa.Table.from_arrays([], []))
            details = details._replace(rows=np.searchsorted(rows, details.rows))
        yield Stretch(rows, table, details)


def name_in_rows(bound: BoundJob, statement: Statement, column: str, is_time: bool) -> str | None:
    """Return the column of `rows/` that has an input column's values, if a bundle has one.

    With `is_time`, one that has only their times will do.
    """
    options = bound.options
    if column in options.keep:
        return column
    if stored := statement.column_for(column, is_time=is_time):
        return stored.name
    if is_time and column == options.time_column and OWN_TIME in bound.metrics.groupable:
        return options.stored_name(OWN_TIME)
    return None


def knows_column(
    bound: BoundJob, file: StoredFile, statement: Statement, column: str, *, is_time: bool
) -> bool:
    """Say whether a file's rows in a bundle of this statement have an input column's values."""
    is_in_path = column in FILE_COLUMNS or column in partitions_of(file.location)
    return is_in_path or bool(name_in_rows(bound, statement, column, is_time))


class InputRows:
    """These are the input rows that a stretch came from, as far as the folder knows them."""

    def __init__(self, bound: BoundJob, placed: PlacedBundle, stretch: Stretch) -> None:
        self._bound = bound
        self._placed = placed
        self._stretch = stretch
        members = placed.bundle.members_of(stretch.rows)
        file_rows = tally.numbers_of(stretch.table, "_row")
        is_first = (np.diff(file_rows, prepend=-1) != 0) | (np.diff(members, prepend=-1) != 0)
        self._first_outputs = np.flatnonzero(is_first)
        self._members = members[self._first_outputs]
        self.sources = np.cumsum(is_first) - 1  # the input row of each output row

    def __len__(self) -> int:
        return len(self._first_outputs)

    @property
    def members(self) -> I64 | None:
        """This has each row's member, if the bundle's tallies keep those apart."""
        return self._members if self._placed.bundle.is_shared else None

    def have(self, status: RowStatus) -> np.ndarray:
        return np.asarray(self._stretch.have(status)[self._first_outputs])

    def named(self, index: int) -> str:
        """Name a row, for a message."""
        file = self._placed.shards[self._members[index]].file
        return f"{file.location}: row {self._stretch.table['_row'][self._first_outputs[index]]}"

    def has_stored(self, column: str) -> bool:
        """Say whether a null in this column is the input's own, and not one for want of a value."""
        statement = self._placed.bundle.facts.statement
        return statement.can_be_restated and all(
            knows_column(self._bound, shard.file, statement, column, is_time=True)
            for shard in self._placed.shards
        )

    def batch(self, column: str | None, *, is_time: bool) -> Batch:
        """Return the rows as a batch that has this one column, or none. Bad rows are rejected."""
        cells = ArrowCells(pa.nulls(len(self)))
        if column:
            values = self._values(column, is_time)
            cells = ArrowCells(pa.RecordBatch.from_arrays([values], [column]))
        rejected = np.flatnonzero(self.have(RowStatus.REJECTED)).tolist()
        return Batch(cells, faults=dict.fromkeys(rejected, ""))

    def group_values(self) -> GroupValues:
        """A value that cannot be grouped by is null, since its row can no longer be mended."""
        values = {}
        for label, column, period in self._bound.input_groups():
            batch = self.batch(column, is_time=bool(period))
            clock = self._bound.job.clock
            values[label] = grouping.values_if_possible(batch, column, clock, is_time=bool(period))
        return values

    def _values(self, column: str, is_time: bool) -> pa.Array:
        statement = self._placed.bundle.facts.statement
        name = name_in_rows(self._bound, statement, column, is_time)
        if name and column not in FILE_COLUMNS:
            return self._stretch.column(name, pa.null()).take(columns.to_arrow(self._first_outputs))
        files = [shard.file for shard in self._placed.shards]
        texts = [
            (partitions_of(file.location) | file_columns(file.name)).get(column) for file in files
        ]
        is_given = np.array([text is not None for text in texts])
        if not is_given.any():
            return pa.nulls(len(self))
        by_member = columns.to_arrow_strings([text or "" for text in texts])
        return by_member.take(columns.to_arrow(self._members, is_given[self._members]))
