"""This module gives `reduce` each row's value in the `Spec.reduce_column`.

That column decides no shard's results, so a rerun may name another. Unless `rows/` shows it, a
bundle keeps it in a part of its own. A bundle that was stored without that part gains it from its
input, of which only the one column is read again.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import UsageError
from tokmill.inputs.batch import FILE_COLUMNS, Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.files import InputFile, file_columns, partitions_of
from tokmill.inputs.open_file import check_unchanged
from tokmill.runner import column_checks, grouping, layouts
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.reducing import rows
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.reducing.rewriting import Rewriter
from tokmill.runner.spec import REDUCE_COLUMN, ReduceColumn
from tokmill.runner.store import entries, parts, row_order
from tokmill.runner.store.manifest import StoredFile
from tokmill.runner.store.store import Store
from tokmill.runner.totals.tally import Entries, numbers_of


def added_to(
    tables: Iterable[pa.Table], bound: BoundJob, store: Store, placed: PlacedBundle
) -> Iterator[pa.Table]:
    """Add the column to tables that have all of a bundle's rows between them, in order."""
    values = entries.Cursor(_stored_values(bound, store, placed))
    end_row = 0
    for table in tables:
        end_row += len(table)
        taken = values.before(end_row)
        texts = taken.table[REDUCE_COLUMN] if taken else pa.nulls(0, pa.string())
        yield table.append_column(REDUCE_COLUMN, texts)


def _stored_values(bound: BoundJob, store: Store, placed: PlacedBundle) -> Iterator[Entries]:
    assert bound.spec.reduce_column
    group = bound.spec.reduce_column.group
    if bound.column_stored_apart:
        first_row = 0
        for table in store.tables_of(placed.bundle, parts.of_column(group.label)):
            yield Entries(first_row + np.arange(len(table)), table)
            first_row += len(table)
        return
    for row_numbers, values in _values_in_rows(bound, store, placed, group.column):
        batch = Batch(ArrowCells(pa.RecordBatch.from_arrays([values], [REDUCE_COLUMN])))
        texts = grouping.as_texts(batch, group._replace(column=REDUCE_COLUMN), bound.job.clock)
        yield Entries(row_numbers, _table_of(texts))


def _values_in_rows(
    bound: BoundJob, store: Store, placed: PlacedBundle, name: str
) -> Iterator[tuple[I64, pa.Array]]:
    """Read a column that follows from `rows/`, each stretch after the numbers of its rows."""
    if name in FILE_COLUMNS:  # The files may have other names by now than their rows say.
        by_member = [file_columns(file_name)[name] for file_name in placed.file_names]
        for row_numbers, _ in row_order.in_input_order(placed.bundle, store, ["_row"]):
            members = columns.to_arrow(placed.bundle.members_of(row_numbers))
            yield row_numbers, columns.to_arrow_strings(by_member).take(members)
        return
    stored_name = bound.options.stored_name(name) if name in bound.metrics.groupable else name
    for row_numbers, table in rows.original(bound, store, placed.bundle, [stored_name]):
        yield row_numbers, table[stored_name].combine_chunks()


def fill_in(
    bound: BoundJob, store: Store, bundles: Sequence[PlacedBundle], inputs: Sequence[InputFile]
) -> None:
    """Store the column for each bundle that lacks it. This changes no public file."""
    column = bound.column_stored_apart
    if not column:
        return
    kind = parts.of_column(column.group.label)
    lacking = [placed for placed in bundles if kind not in placed.bundle.parts]
    if not lacking:
        return
    laid_out = layouts.layouts_of(bound, inputs)
    column_checks.check_columns_exist(bound, laid_out)
    for file, layout in laid_out:
        column_checks.declared_schema(bound, file, layout)  # which refuses a nested column

    rereader = _Rereader(bound, column, {file.location: file for file in inputs})
    rewriter = Rewriter(bound, store, bundles)
    for placed in lacking:
        rewriter.add_part(placed, kind, map(_table_of, rereader.texts_of(placed, store)))
    rewriter.commit()


class _Rereader:
    """A rereader keeps its place in the last file, so a file of many shards is read only once."""

    def __init__(
        self, bound: BoundJob, column: ReduceColumn, by_location: Mapping[str, InputFile]
    ) -> None:
        self._bound = bound
        self._column = column
        self._by_location = by_location
        self._last_file: InputFile | None = None
        self._last_row = 0  # that was asked of it
        self._cursor = entries.Cursor(())

    def texts_of(self, placed: PlacedBundle, store: Store) -> Iterator[pa.Array]:
        """Yield the values of a bundle's output rows in order, in at least one array."""
        yield pa.nulls(0, pa.string())
        bundle = placed.bundle
        for row_numbers, table in row_order.in_input_order(bundle, store, ["_row"]):
            file_rows = numbers_of(table, "_row")
            members = bundle.members_of(row_numbers)
            for member in np.unique(members).tolist():
                start, end = np.searchsorted(members, [member, member + 1])
                yield self._texts_at(placed.shards[member].file, file_rows[start:end])

    def _texts_at(self, stored: StoredFile, file_rows: I64) -> pa.Array:
        """Return the values in these rows of a file. They rise, but may repeat."""
        file = self._by_location.get(stored.location)
        if stored.is_gone or file is None:
            return self._texts_without_input(stored, len(file_rows))
        if file is not self._last_file or file_rows[0] < self._last_row:
            self._last_file = file
            self._cursor = entries.Cursor(self._read(file))
        self._last_row = int(file_rows[-1])
        found = self._cursor.up_to(self._last_row)  # Its pieces may go on in the next stretch.
        if not (found and np.isin(file_rows, found.rows).all()):
            raise file.changed()
        check_unchanged(file)
        indices = np.searchsorted(found.rows, file_rows)
        texts = found.table[REDUCE_COLUMN].combine_chunks()
        grouping.refuse_large_copies(
            self._column.group.label,
            texts,
            indices,
            place_of=lambda index: f"{file.name}: row {found.rows[index]}",
        )
        return texts.take(columns.to_arrow(indices))

    def _read(self, file: InputFile) -> Iterator[Entries]:
        for file_rows, texts in layouts.texts_in(self._bound, file, self._column.group):
            yield Entries(file_rows, _table_of(texts))

    def _texts_without_input(self, stored: StoredFile, row_count: int) -> pa.Array:
        group, flag = self._column
        partition = partitions_of(stored.location).get(group.label)
        if partition is None:
            raise UsageError(
                f"{flag} {group}: {stored.location} is gone, and its rows were stored without "
                "that column. Put the file back, or give its rows up with --missing drop."
            )
        return columns.repeated(partition, row_count)


def _table_of(texts: pa.Array) -> pa.Table:
    return pa.Table.from_arrays([texts], [REDUCE_COLUMN])
