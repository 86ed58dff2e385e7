"""This module brings stored rows up to date without their input.

A file may have a new name, a kept column a wider type, or a row a new verdict. A duplicate counts
again if the row that it repeats is removed, so what a verdict hides is kept in a part of its own.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs import column_types
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.reducing.deferred import Verdict
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.row_status import OWN_COLUMNS, RowStatus
from tokmill.runner.store import entries, parts, row_order
from tokmill.runner.store.bundles import Bundle
from tokmill.runner.store.store import Store
from tokmill.runner.totals.tally import GROUPS, Entries

_STATUS = "_status"


def original(
    bound: BoundJob, store: Store, bundle: Bundle, names: list[str] | None = None
) -> Iterator[Entries]:
    """Read a bundle's rows, or these columns of them, as they were before any was hidden."""
    hidden_rows = entries.Cursor(_stored_hidden_rows(store, bundle))
    deferred_sums = store.entries_of(bundle, parts.DEFERRED_SUMS)
    groups = entries.Cursor(piece for name, piece in deferred_sums if name == GROUPS)
    for stored in row_order.in_input_order(bundle, store, names):
        if parts.HIDDEN_ROWS in bundle.parts and len(stored.rows):
            end_row = int(stored.rows[-1]) + 1
            stored = _restored(bound, stored, hidden_rows.before(end_row), groups.before(end_row))
        yield stored


def _stored_hidden_rows(store: Store, bundle: Bundle) -> Iterator[Entries]:
    """Read the part of hidden rows. One that does not number its rows has them all."""
    first_row = 0
    for table in store.tables_of(bundle, parts.HIDDEN_ROWS):
        if entries.ROW in table.column_names:
            yield entries.from_table(table)
        else:
            yield Entries(first_row + np.arange(len(table)), table)
        first_row += len(table)


def _restored(
    bound: BoundJob, stored: Entries, hidden: Entries | None, sums: Entries | None
) -> Entries:
    """Put back the hidden rows' own values. Their summed metrics are among the deferred sums."""
    stored_name = bound.options.stored_name
    if sums:
        summed = [name for name in _deferred_metrics(bound) if name in sums.table.column_names]
        own_sums = sums.table.select(summed).rename_columns(list(map(stored_name, summed)))
        stored = _with_values(stored, Entries(sums.rows, own_sums))
    if hidden:
        hideable = {_STATUS, *map(stored_name, bound.metrics.row_schema.names)}
        names = [name for name in hidden.table.column_names if name in hideable]
        stored = _with_values(stored, Entries(hidden.rows, hidden.table.select(names)))
    return stored


def _deferred_metrics(bound: BoundJob) -> list[str]:
    """Return the columns of `rows/` that a row which can be hidden has among its deferred sums."""
    metrics = bound.metrics
    summed = set(metrics.summed) - set(metrics.reduced)
    return [name for name in metrics.row_schema.names if name in summed]


def _with_values(stored: Entries, values: Entries) -> Entries:
    """Replace what is stored by these values, in each row and column that both have."""
    rows, table = stored
    indices = np.arange(len(rows))
    is_replaced = np.isin(rows, values.rows)
    indices[is_replaced] = len(rows) + np.searchsorted(values.rows, rows[is_replaced])
    for name in set(table.column_names).intersection(values.table.column_names):
        own = table[name]
        both = pa.chunked_array([*own.chunks, *values.table[name].cast(own.type).chunks], own.type)
        table = _with_column(table, name, both.take(columns.to_arrow(indices)))
    return Entries(rows, table)


def rejected(store: Store, placed: PlacedBundle) -> Iterator[pa.Table]:
    """Read a bundle's part of `rejected/`, with the names that its files have today."""
    first_row = 0
    for table in store.tables_of(placed.bundle, parts.REJECTED):
        members = placed.bundle.members_of(first_row + np.arange(len(table)), parts.REJECTED)
        yield _renamed(table, placed, members)
        first_row += len(table)


def _renamed(table: pa.Table, placed: PlacedBundle, members: I64) -> pa.Table:
    names = columns.to_arrow_strings(placed.file_names)
    return _with_column(table, "_file", names.take(columns.to_arrow(members)))


def updated(
    bound: BoundJob,
    store: Store,
    placed: PlacedBundle,
    kept_schema: pa.Schema,
    verdict: Verdict | None,
) -> Iterator[tuple[str, pa.Table]]:
    """Yield a bundle's rows as they should now be, and its hidden rows, each after its kind.

    A metric that the stored rows lack is null.
    """
    stored_name = bound.options.stored_name
    metrics = [field.with_name(stored_name(field.name)) for field in bound.metrics.row_schema]
    metric_names = [field.name for field in metrics]
    copied_names = [name for name in bound.copied_columns if name in kept_schema.names]
    marker = _Marker(bound, verdict) if verdict else None
    for rows, original_table in original(bound, store, placed.bundle):
        members = placed.bundle.members_of(rows)
        table = _renamed(original_table, placed, members)
        stored_names = set(table.column_names)
        lacking = [field for field in metrics if field.name not in stored_names]
        table = column_types.cast(table, pa.schema([*kept_schema, *lacking]))
        table = table.select([*OWN_COLUMNS, *copied_names, *metric_names])
        if marker:
            if hidden := marker.hidden(table, rows):
                yield parts.HIDDEN_ROWS, hidden
            table = marker.marked(table, rows, members)
        yield parts.ROWS, table


class _Marker:
    """A marker applies a verdict to a bundle's original rows, a row group at a time."""

    def __init__(self, bound: BoundJob, verdict: Verdict) -> None:
        self._metrics = bound.metrics
        self._stored_name = bound.options.stored_name
        self._verdict = verdict
        self._is_duplicate = verdict.duplicates()
        self._is_hidden = verdict.hidden()
        self._kept_elsewhere = {*_deferred_metrics(bound), *bound.metrics.reduced}

    def hidden(self, table: pa.Table, rows: I64) -> pa.Table:
        """Return what must be kept of the rows that the verdict hides."""
        metrics = [
            name for name in self._metrics.row_schema.names if name not in self._kept_elsewhere
        ]
        values = table.select([_STATUS, *map(self._stored_name, metrics)])
        return entries.as_table(Entries(rows, values).where(self._is_hidden))

    def marked(self, table: pa.Table, rows: I64, members: I64) -> pa.Table:
        """Fill in reduced metrics and remainders, and leave the duplicates only their status."""
        names = self._metrics.row_schema.names
        stored_names = list(map(self._stored_name, names))
        metrics = table.select(stored_names).rename_columns(names)
        for name in self._metrics.reduced:
            reduced = self._verdict.output[name].take(columns.to_arrow(rows))
            metrics = _with_column(metrics, name, reduced)
        metrics = self._verdict.with_remainders(metrics, GROUPS, rows)

        is_duplicate = self._is_duplicate[rows]
        others = table.drop_columns(stored_names)
        if is_duplicate.any():
            order = row_order.order_to_store(table, members)  # as every column is copied anyway
            others = _with_duplicate_status(others, is_duplicate).take(columns.to_arrow(order))
            metrics = metrics.take(columns.to_arrow(order, ~is_duplicate[order]))
        all_names = [*others.column_names, *stored_names]
        return pa.Table.from_arrays([*others.columns, *metrics.columns], all_names)


def _with_duplicate_status(table: pa.Table, is_duplicate: np.ndarray) -> pa.Table:
    # Each row takes its own status, or else the one that is put after them all.
    duplicate = columns.repeated(RowStatus.DUPLICATE.label, 1)
    statuses = pa.concat_arrays([*table[_STATUS].chunks, duplicate])
    indices = np.where(is_duplicate, len(table), np.arange(len(table)))
    return _with_column(table, _STATUS, statuses.take(columns.to_arrow(indices)))


def _with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, column)
