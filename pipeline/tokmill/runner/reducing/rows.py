"""Bringing stored rows up to date, with no input: a new name, wider types, or a verdict."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs import column_types
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.measuring import OWN_COLUMNS, STATUSES
from tokmill.runner.reducing.waiting import IS_DUPLICATE
from tokmill.runner.store import parts
from tokmill.runner.totals.tally import numbers_of


def renamed(path: Path, name: str) -> Iterator[pa.Table]:
    for table in parts.tables_of(path):
        yield _with(table, "_file", columns.repeated(name, len(table)))


def updated(
    bound: BoundJob, path: Path, name: str, kept: pa.Schema, verdict: pa.Table | None
) -> Iterator[pa.Table]:
    """A metric that the rows are older than is null."""
    metrics = {bound.options.stored_name(field.name): field for field in bound.metrics.row_schema}
    first = 0
    for table in renamed(path, name):
        new = [f.with_name(n) for n, f in metrics.items() if n not in table.column_names]
        table = column_types.cast(table, pa.schema([*kept, *new]))
        table = table.select([*OWN_COLUMNS, *sorted(bound.options.keep), *metrics])
        if verdict:
            own, first = verdict[first : first + len(table)], first + len(table)
            for metric in bound.metrics.reduced:
                table = _with(table, bound.options.stored_name(metric), own[metric])
            table = _marked(table, numbers_of(own, IS_DUPLICATE).astype(bool), list(metrics))
        yield table


def _marked(table: pa.Table, is_duplicate: np.ndarray, metrics: list[str]) -> pa.Table:
    if not is_duplicate.any():
        return table
    for name in metrics:
        table = _with(table, name, columns.null_unless(table[name].combine_chunks(), ~is_duplicate))
    statuses = pa.concat_arrays([*table["_status"].chunks, columns.repeated(STATUSES[-1], 1)])
    places = np.where(is_duplicate, len(table), np.arange(len(table)))
    return _with(table, "_status", statuses.take(columns.to_arrow(places)))


def _with(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)
