"""This module brings stored rows up to date without their input.

A file may have a new name, a kept column a wider type, or a row new results from the reduce stage.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs import column_types
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.reducing import deferred
from tokmill.runner.row_status import OWN_COLUMNS, RowStatus
from tokmill.runner.store import parts
from tokmill.runner.totals.tally import GROUPS


def renamed(path: Path, file_name: str) -> Iterator[pa.Table]:
    """Read a part, with this name in its `_file` column."""
    for table in parts.tables_of(path):
        yield _with_column(table, "_file", columns.repeated(file_name, len(table)))


def updated(
    bound: BoundJob,
    path: Path,
    file_name: str,
    kept_schema: pa.Schema,
    reduce_output: pa.Table | None,
) -> Iterator[pa.Table]:
    """Read a part of `rows/` as it should now be. A metric that the part lacks is null."""
    stored_name = bound.options.stored_name
    metrics = [field.with_name(stored_name(field.name)) for field in bound.metrics.row_schema]
    metric_names = [field.name for field in metrics]
    first_row = 0
    for table in renamed(path, file_name):
        lacking = [field for field in metrics if field.name not in table.column_names]
        table = column_types.cast(table, pa.schema([*kept_schema, *lacking]))
        table = table.select([*OWN_COLUMNS, *sorted(bound.options.keep), *metric_names])
        if reduce_output:
            output = reduce_output.slice(first_row, len(table))
            for metric in bound.metrics.reduced:
                table = _with_column(table, stored_name(metric), output[metric])
            table = _with_remainders(table, bound, output)
            table = _with_duplicates_marked(table, deferred.duplicates_in(output), metric_names)
        first_row += len(table)
        yield table


def _with_remainders(table: pa.Table, bound: BoundJob, output: pa.Table) -> pa.Table:
    if not deferred.has_remainders(output):
        return table
    names = bound.metrics.row_schema.names
    stored_names = list(map(bound.options.stored_name, names))
    metrics = table.select(stored_names).rename_columns(names)
    metrics = deferred.with_remainders(metrics, GROUPS, output, np.arange(len(table)))
    for name, column in zip(stored_names, metrics.columns, strict=True):
        table = _with_column(table, name, column)
    return table


def _with_duplicates_marked(
    table: pa.Table, is_duplicate: np.ndarray, metric_names: Iterable[str]
) -> pa.Table:
    """Give the duplicates their status, and make their metrics null."""
    if not is_duplicate.any():
        return table
    for name in metric_names:
        counted = columns.null_unless(table[name].combine_chunks(), ~is_duplicate)
        table = _with_column(table, name, counted)
    # Each row takes its own status, or else the one that is put after them all.
    duplicate = columns.repeated(RowStatus.DUPLICATE.label, 1)
    statuses = pa.concat_arrays([*table["_status"].chunks, duplicate])
    indices = np.where(is_duplicate, len(table), np.arange(len(table)))
    return _with_column(table, "_status", statuses.take(columns.to_arrow(indices)))


def _with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)
